//! The user's own `kubectl`, so that their contexts and login plugins work. Nothing in the workspace steers it.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockade_policy::{Caller, Entry, Origin, Place, Policy, Rules, View};

use crate::error::{Error, Result};
use crate::run::outside::Outside;

const KUBECONFIG: &str = "KUBECONFIG";
const TIMEOUT: &str = "--request-timeout=60s";

/// Where a run is. It is fixed at the start, so that `kubectl config use-context` does not lose the run.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cluster {
    pub kubeconfig: Option<String>,
    pub context: Option<String>,
    pub namespace: Option<String>,
}

#[derive(Clone)]
pub struct Kubectl {
    program: OsString,
    env: Vec<(OsString, OsString)>,
    pub cluster: Cluster,
}

/// The files and folders that may hold the user's login.
pub fn config_files(caller: &Caller) -> Vec<PathBuf> {
    let listed = caller.var(KUBECONFIG).into_iter().flat_map(std::env::split_paths);
    let listed = listed.filter(|path| !path.as_os_str().is_empty()).map(|path| caller.cwd.join(path));
    listed.chain([caller.home.join(".kube")]).collect()
}

/// Rules that only say what a box could write.
pub fn rules_over(writable: impl IntoIterator<Item = PathBuf>) -> Rules {
    let entry = |path| (path, Entry { place: Place::Write, origin: Origin::Flag("--write") });
    let view = View { entries: writable.into_iter().map(entry).collect(), ..View::default() };
    Rules { policy: Policy::default(), view, programs: None }
}

impl Kubectl {
    pub fn find(rules: &Rules, caller: &Caller) -> Result<Kubectl> {
        let command = Outside::new(rules, caller).program("kubectl").ok_or_else(|| {
            Error::new("the kubernetes backend needs kubectl, and finds none")
                .hint("install it on your PATH, outside the workspace and the folders in fs_write")
        })?;
        let env: Vec<(OsString, OsString)> =
            command.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))).collect();
        // Without it kubectl would turn to another cluster.
        if let Some(list) = caller.var(KUBECONFIG)
            && (env.iter().all(|(name, _)| name != KUBECONFIG)
                || std::env::split_paths(list).any(|path| path.is_relative() && !path.as_os_str().is_empty()))
        {
            let error =
                Error::new("$KUBECONFIG is relative, or leads into the workspace or a folder in fs_write");
            return Err(
                error.hint("a kubeconfig can run programs: keep it elsewhere, and give its whole path")
            );
        }
        let text = |name| caller.var(name).map(|value| value.to_string_lossy().into_owned());
        let cluster = Cluster {
            kubeconfig: text(KUBECONFIG),
            context: text("STOCKADE_KUBE_CONTEXT"),
            namespace: text("STOCKADE_KUBE_NAMESPACE"),
        };
        Ok(Kubectl { program: command.get_program().into(), env, cluster })
    }

    fn current_context(&self) -> Option<String> {
        let asked = || self.ask(&["config", "current-context"], b"").ok().map(|name| name.trim().to_owned());
        self.cluster.context.clone().or_else(asked)
    }

    /// In a pod, kubectl needs no context.
    pub fn has_cluster(&self) -> bool {
        self.env.iter().any(|(name, _)| name == "KUBERNETES_SERVICE_HOST") || self.current_context().is_some()
    }

    /// The first call, and the only one in which a login plugin has the terminal.
    pub fn logged_in(mut self) -> Result<Kubectl> {
        self.cluster.context = self.current_context();
        // Such a kubectl would try localhost:8080.
        if !self.has_cluster() {
            let error = Error::new("kubectl has no current context, so there is no cluster to run on");
            return Err(error.hint("choose one with `kubectl config use-context`, or set KUBECONFIG"));
        }
        let mut command = self.command(&["auth", "can-i", "create", "pods", "--subresource=exec"]);
        if io::stdin().is_terminal() && io::stderr().is_terminal() {
            command.stdin(Stdio::inherit()).stderr(Stdio::inherit());
        }
        let output = command.output()?;
        match output.stdout.as_slice() {
            _ if output.status.success() => Ok(self),
            [b'n', b'o', ..] => Err(Error::new(
                "you may not exec into pods in this namespace, and a run needs that",
            )
            .hint("set STOCKADE_KUBE_NAMESPACE to another, or ask for the role in docs/kubernetes.md")),
            _ => Err(Error::new(format!("cannot reach the cluster: {}", last_words(&output.stderr)))
                .hint("`kubectl get pods` must work; STOCKADE_KUBE_CONTEXT chooses another context")),
        }
    }

    fn command(&self, words: &[&str]) -> Command {
        let Cluster { kubeconfig, context, namespace } = &self.cluster;
        let mut command = Command::new(&self.program);
        command.current_dir("/").env_clear().envs(self.env.iter().cloned()).env_remove(KUBECONFIG);
        command.envs(kubeconfig.iter().map(|list| (KUBECONFIG, list)));
        command.args(context.iter().map(|name| format!("--context={name}")));
        command.args(namespace.iter().map(|name| format!("--namespace={name}"))).args(words);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        stockade_sandbox::unblock_signals_in(&mut command);
        command
    }

    /// In a group of its own, so that Ctrl-C reaches only us.
    fn apart(&self, words: &[&str]) -> Command {
        let mut command = self.command(words);
        command.stdin(Stdio::piped()).process_group(0);
        command
    }

    /// For a stream, which would never end by itself. It dies with the calling thread.
    pub fn spawn(&self, words: &[&str]) -> io::Result<std::process::Child> {
        let mut command = self.apart(words);
        stockade_sandbox::end_with_this_thread(&mut command);
        command.spawn()
    }

    /// One request. `input` is the only way that a key takes.
    pub fn ask(&self, words: &[&str], input: &[u8]) -> Result<String> {
        // With any such flag, kubectl in a pod no longer turns to its service account.
        let timeout = self.cluster.context.is_some().then_some(TIMEOUT);
        let mut child = self.apart(&[words, timeout.as_slice()].concat()).spawn()?;
        // If it ends without reading, it says why.
        let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input));
        let output = child.wait_with_output()?;
        match output.status.success() {
            true => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
            false => Err(Error::new(last_words(&output.stderr))),
        }
    }

    /// `Null` if there is no such object.
    pub fn get(&self, words: &[&str]) -> Result<Value> {
        let text = self.ask(&[&["get", "--output=json", "--ignore-not-found"], words].concat(), b"")?;
        Ok(if text.trim().is_empty() { Value::Null } else { serde_json::from_str(&text)? })
    }
}

/// kubectl logs each attempt before it gives its verdict.
pub fn last_words(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let is_log = |line: &&str| {
        line.starts_with(['E', 'W', 'I']) && line.get(1..5).is_some_and(|day| day.parse::<u16>().is_ok())
    };
    let lines: Vec<_> = text.lines().filter(|line| !is_log(line) && !line.is_empty()).take(10).collect();
    if lines.is_empty() { "kubectl failed".to_owned() } else { lines.join("\n  ") }
}

/// The text at a JSON pointer, or none.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}
