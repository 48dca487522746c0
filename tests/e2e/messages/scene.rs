//! A fleet of Python scripts.

use std::ops::Deref;

use serde_json::Value;

use crate::support::{Cmd, Output, PYTHON, World};

const PRELUDE: &str = include_str!("prelude.py");

pub struct Scene(World);

impl Scene {
    /// `agents` are names with scripts. `rest` goes on in the fleet file.
    pub fn new(agents: &[(&str, &str)], rest: &str) -> Scene {
        let scene = Scene(World::new());
        scene.mkdir("code/cues");
        for (name, script) in agents {
            scene.write(&format!("code/{name}.py"), format!("{PRELUDE}\n{script}\n"));
            scene.grant(name, "");
        }
        let tables = agents.iter().map(|(name, _)| format!("[agents.{name}]\nconfig = \"{name}.toml\"\n"));
        scene.write("fleet.toml", tables.collect::<String>() + rest);
        scene
    }

    /// Writes an agent's manifest anew. `more` goes on in `[capabilities]`.
    pub fn grant(&self, name: &str, more: &str) {
        let code = self.path("code");
        self.write(
            "base.toml",
            format!("[agent]\nenv = {{ CUES = \"{code}/cues\" }}\n[capabilities]\nfs_read = [\"code\"]\n"),
        );
        let command = format!("command = [\"{PYTHON}\", \"-BS\", \"{code}/{name}.py\"]");
        let manifest = format!("extends = [\"./base.toml\"]\n[agent]\n{command}\n[capabilities]\n{more}\n");
        self.write(&format!("{name}.toml"), manifest);
    }

    pub fn fleet(&self) -> Cmd {
        self.stockade(&["fleet", "run", "fleet.toml"])
    }

    /// Lets each `cue(name)` return.
    pub fn cue(&self, name: &str) {
        self.write(&format!("code/cues/{name}"), "");
    }

    pub fn runs(&self) -> Vec<Value> {
        self.stockade(&["runs", "--json"]).ok().json().as_array().unwrap().clone()
    }

    /// The newest run of that agent, as `runs` lists it.
    pub fn run_of(&self, agent: &str) -> Value {
        self.runs().into_iter().find(|run| run["agent"] == agent).unwrap()
    }

    pub fn id_of(&self, agent: &str) -> String {
        self.run_of(agent)["id"].as_str().unwrap().into()
    }
}

impl Deref for Scene {
    type Target = World;

    fn deref(&self) -> &World {
        &self.0
    }
}

/// A `[[channels]]` table, in which `more` goes on.
pub fn channel(from: &str, to: &str, more: &str) -> String {
    format!("[[channels]]\nfrom = \"{from}\"\nto = \"{to}\"\n{more}\n")
}

/// The lines that `agent` printed.
pub fn said<'a>(output: &'a Output, agent: &str) -> Vec<&'a str> {
    let lines = output.stdout.lines().filter_map(|line| line.split_once(" | "));
    lines.filter(|(name, _)| name.trim_end() == agent).map(|(_, text)| text).collect()
}
