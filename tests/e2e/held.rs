//! `diff`, `apply` and `discard`. Most tests fill the layer themselves, so that each runs on both kinds.

mod apply;
mod diff;
mod hostile;
mod killed;

use std::path::{Path, PathBuf};

use stockade_held::{Holding, How};

use crate::support::{Cmd, World, own_mounts};

const BOTH: [How; 2] = [How::Overlay, How::Copy];

/// Runs `test` on each kind of layer, in a workspace that the shell script `setup` has filled.
fn on_both(setup: &str, test: impl Fn(&World, How)) {
    for how in BOTH {
        println!("with {how:?}");
        test(&filled(setup), how);
    }
}

fn filled(setup: &str) -> World {
    let world = World::new();
    sh(&world, setup).ok();
    world
}

fn sh(world: &World, script: &str) -> Cmd {
    let git =
        "git() { command git -c user.name=a -c user.email=a@example.org -c init.defaultBranch=main \"$@\"; }";
    world.host_sh(&format!("set -e; umask 022; {git}; {script}"))
}

/// A run that has ended, and whose changes are about to be made.
struct Held<'a> {
    world: &'a World,
    folder: PathBuf,
    holding: Holding,
    mount: String,
}

impl<'a> Held<'a> {
    fn begin(world: &'a World, how: How, spared: &[&str]) -> Held<'a> {
        let folder = PathBuf::from(world.mkdir(&format!("{}/stockade/runs/7k3mqz", world.state)));
        std::fs::write(folder.join("record.jsonl"), "").unwrap();
        let mut holding = Holding::begin(&folder).unwrap();
        let spared: Vec<PathBuf> = spared.iter().map(|path| world.path(path).into()).collect();
        let layer = holding.add(Path::new(&world.workspace), how, &spared).unwrap();
        let (real, upper, work) = (&world.workspace, layer.upper.display(), layer.work.display());
        let mount = match how {
            How::Overlay => format!(
                "mount -t overlay -o userxattr,lowerdir={real},upperdir={upper},workdir={work} x {real}"
            ),
            How::Copy => format!("mount --bind {upper} {real}"),
        };
        Held { world, folder, holding, mount }
    }

    /// Runs a script that sees the layer in place of the workspace.
    fn program(self, script: &str) -> Held<'a> {
        own_mounts(sh(self.world, &format!("cd {}; {script}", self.world.workspace)), &self.mount).ok();
        self
    }

    /// Runs a script on the real workspace.
    fn user(self, script: &str) -> Held<'a> {
        sh(self.world, script).ok();
        self
    }

    fn finish(self) -> PathBuf {
        self.holding.finish().unwrap();
        self.folder
    }
}

/// Holds what `script` does, and returns the run's folder.
fn hold(world: &World, how: How, script: &str) -> PathBuf {
    Held::begin(world, how, &[]).program(script).finish()
}

/// Every name, kind, mode, link target and content in the workspace.
fn tree(world: &World) -> String {
    let script = "find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec md5sum {} + | sort";
    String::from_utf8_lossy(&world.host_sh(script).env("LC_ALL", "C").ok().stdout_bytes).into_owned()
}

/// `KIND PATH` for each change that `diff` lists.
fn listed(world: &World) -> Vec<String> {
    let changes = world.stockade(&["diff", "last", "--json"]).ok().json();
    let line = |change: &serde_json::Value| {
        let path = change["path"].as_str().unwrap().replace(&format!("{}/", world.workspace), "");
        format!("{} {path}", change["kind"].as_str().unwrap())
    };
    changes.as_array().unwrap().iter().map(line).collect()
}

fn apply(world: &World, args: &[&str]) -> Cmd {
    world.stockade(&[&["apply", "last"], args].concat())
}
