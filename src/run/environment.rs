//! The program's environment: a little of the caller's, ours, and then the manifest's.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::net::Ipv4Addr;
use std::path::PathBuf;

use stockade_host::Survey;
use stockade_policy::{Api, Found, Rules, Subject, Verdict};
use stockade_services::{GATEWAY, LOCAL_PORT, MCP_PATH, PROXY_PORT};

use crate::error::Result;

pub type Environment = BTreeMap<OsString, OsString>;

/// The box's own servers, and the host's declared ports, are reached directly.
const NO_PROXY: &str = "localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8,.localhost,stockade";

/// What the box shows in place of a key. It is worth nothing outside the box, or after the run.
pub fn token() -> Result<String> {
    let mut bytes = [0; 16];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    // Claude Code knows a key by its last 20 characters, and asks about each new one.
    Ok(format!("{:032x}-stockade-box-run-key", u128::from_ne_bytes(bytes)))
}

pub fn for_box(survey: &Survey, run: &str, token: &str, goal: Option<OsString>) -> Result<Environment> {
    at_address(GATEWAY, survey, run, token, goal)
}

/// As [`for_box`], for a program that finds the services at `address`.
pub fn at_address(
    address: Ipv4Addr,
    survey: &Survey,
    run: &str,
    token: &str,
    goal: Option<OsString>,
) -> Result<Environment> {
    let agent = &survey.rules.policy.agent;
    let mut env = survey.env.clone();
    let mut set = |name: &str, value: OsString| env.insert(name.into(), value);
    set("STOCKADE_RUN", run.into());
    set("STOCKADE_AGENT", agent.name.clone().unwrap_or_default().into());
    set("STOCKADE_GOAL", goal.unwrap_or_default());
    set("STOCKADE_RUN_TOKEN", token.into());
    set("STOCKADE_MCP_URL", format!("http://{address}:{LOCAL_PORT}{MCP_PATH}").into());
    for route in &survey.rules.policy.models {
        let (provider, path) = match route.api {
            Api::Openai => ("OPENAI", "/v1"),
            Api::Anthropic => ("ANTHROPIC", ""),
        };
        set(&format!("{provider}_BASE_URL"), format!("http://{address}:{LOCAL_PORT}{path}").into());
        set(&format!("{provider}_API_KEY"), token.into());
        if route.api == Api::Openai {
            // That SDK uploads each conversation to a fixed host, where the token is no key.
            set("OPENAI_AGENTS_DISABLE_TRACING", "1".into());
        }
    }
    let mut direct = format!("{NO_PROXY},{address}");
    if survey.rules.is_bare() {
        direct = format!("{direct},{}", rustix::system::uname().nodename().to_string_lossy());
    }
    let proxy = format!("http://{address}:{PROXY_PORT}");
    for (name, value) in [("HTTP_PROXY", &*proxy), ("HTTPS_PROXY", &proxy), ("NO_PROXY", &direct)] {
        set(name, value.into());
        set(&name.to_lowercase(), value.into());
    }
    // The manifest's values see the variables above and not each other, so their order cannot matter.
    let known = variables(survey, &env);
    let own = agent.env.iter().map(|(name, value)| Ok((name.into(), value.expand(&known)?)));
    let mut own: Environment = own.collect::<Result<_>>()?;
    env.append(&mut own);
    if let Some(folders) = env.get_mut(OsStr::new("PATH"))
        && !survey.rules.is_bare()
        && !crate::inner::is_on(folders)
    {
        *folders = with_itself(folders, &survey.rules);
    }
    Ok(env)
}

/// Adds the box's stockade to a `PATH`. It comes last, where it slows the search for no other program, unless an
/// installed copy that may not run would be found first.
fn with_itself(folders: &OsStr, rules: &Rules) -> OsString {
    let is_refused = |folder: &PathBuf| {
        let copy = folder.join("stockade").canonicalize();
        copy.is_ok_and(|copy| rules.decide(&Subject::Exec(copy), Found::InBox).verdict != Verdict::Allow)
    };
    let mut folders: Vec<_> = std::env::split_paths(folders).collect();
    let before = rules.programs.as_ref().and_then(|_| folders.iter().position(is_refused));
    folders.insert(before.unwrap_or(folders.len()), crate::inner::FOLDER.into());
    folders.iter().map(|folder| folder.as_os_str()).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// What `${NAME}` can name in a manifest: the environment, and the folder that the program starts in.
pub fn variables(survey: &Survey, env: &Environment) -> Environment {
    let mut variables = env.clone();
    variables.insert("PWD".into(), survey.cwd.clone().into());
    variables
}
