//! What a supervisor hands to the supervisor of a tool's box. That one reads no manifest: any may have changed.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::process::{self, Pid, Signal};
use serde::{Deserialize, Serialize};
use stockade_host::Survey;
use stockade_policy::{
    Agent, Caller, Capabilities, Grant, Host, Limits, Network, Observe, OnDenial, Origin, Pin, Policy, Role,
    Source, Template, ToolServer, Transport,
};

use crate::error::{Error, Result};
use crate::output;

/// Both ends are one binary, so this has no version.
#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    pub(super) table: String,
    pub parent: String,
    parent_pid: i32,
    /// The file for its words to the user.
    pub(super) words: OsString,
    /// The file and the line of the table.
    origin: (OsString, u32),
    pub(super) cwd: OsString,
    /// In place of the caller's `PATH`.
    pub(super) search_path: OsString,
    /// As a manifest spells them.
    pub(super) command: Vec<String>,
    pub(super) env: BTreeMap<String, String>,
    pass_env: Vec<String>,
    fs_read: Vec<OsString>,
    pub(super) fs_write: Vec<OsString>,
    fs_hide: Vec<OsString>,
    sockets: Vec<OsString>,
    exec: Option<Vec<OsString>>,
    network: Vec<String>,
    devices: Vec<String>,
    /// The files of keys, and the parent's trace.
    pub(super) withheld: Vec<OsString>,
    /// The code of every tool, with its table's name.
    pub(super) shielded: Vec<(OsString, String)>,
    sources: Vec<OsString>,
    resolve: Vec<(String, IpAddr, Option<u16>)>,
    ca_files: Vec<OsString>,
    proxy: Option<String>,
    /// Memory, processor time, processes, open files, file size, record size.
    limits: [u64; 6],
    max_upload_kb: Option<u64>,
    observe: String,
    strict: bool,
}

impl Order {
    /// Its own capabilities, with the run's `[network]` and limits. `None` for a remote server.
    pub(super) fn new(policy: &Policy, table: &ToolServer, level: Observe) -> Option<Order> {
        let Transport::Stdio { command, env, pass_env, capabilities, folder } = &table.transport else {
            return None;
        };
        let paths =
            |grants: &Vec<Grant<PathBuf>>| grants.iter().map(|grant| grant.value.clone().into()).collect();
        let (limits, pins) = (&policy.limits, policy.network.resolve.iter());
        Some(Order {
            table: table.name.clone(),
            parent: String::new(),
            parent_pid: process::getpid().as_raw_pid(),
            words: OsString::new(),
            origin: match &table.origin {
                Origin::Manifest { file, line } => (file.as_os_str().into(), *line),
                _ => Default::default(),
            },
            cwd: folder.into(),
            search_path: OsString::new(),
            command: command.iter().map(Template::written).collect(),
            env: env.iter().map(|(name, value)| (name.clone(), value.written())).collect(),
            pass_env: pass_env.clone(),
            fs_read: paths(&capabilities.fs_read),
            fs_write: paths(&capabilities.fs_write),
            fs_hide: paths(&capabilities.fs_hide),
            sockets: paths(&capabilities.sockets),
            exec: capabilities.exec.as_ref().map(paths),
            network: capabilities.network.iter().map(|rule| rule.value.to_string()).collect(),
            devices: capabilities.devices.iter().map(|device| device.value.clone()).collect(),
            withheld: Vec::new(),
            shielded: Vec::new(),
            sources: policy.sources.iter().map(|source| source.path.clone().into()).collect(),
            resolve: pins.map(|(name, pin)| (name.to_string(), pin.value.address, pin.value.port)).collect(),
            ca_files: paths(&policy.network.ca_files),
            proxy: policy.network.proxy.as_ref().map(|proxy| proxy.value.clone()),
            limits: [
                limits.max_memory_mb,
                limits.max_cpu_sec,
                limits.max_processes,
                limits.max_open_files,
                limits.max_file_mb,
                limits.max_record_mb,
            ],
            max_upload_kb: limits.max_upload_kb,
            observe: level.to_string(),
            strict: policy.on_denial == OnDenial::Abort,
        })
    }

    pub fn caller(&self, parents: &Caller) -> Caller {
        let mut caller = Caller { cwd: self.cwd.clone().into(), ..parents.clone() };
        caller.env.insert("PATH".into(), self.search_path.clone());
        caller
    }

    pub fn policy(&self) -> Result<Policy> {
        fn grant<T>(order: &Order, value: T) -> Grant<T> {
            Grant {
                value,
                origin: Origin::Manifest { file: Path::new(&order.origin.0).into(), line: order.origin.1 },
            }
        }
        let paths = |paths: &Vec<OsString>| {
            paths.iter().map(|path| grant(self, PathBuf::from(path))).collect::<Vec<_>>()
        };
        let ours = |path: &OsString| Grant {
            value: path.into(),
            origin: Origin::BuiltIn("kept from every box".into()),
        };
        let pin = |(name, address, port): &(String, IpAddr, Option<u16>)| match name.parse() {
            Ok(Host::Name(name)) => Some((name, grant(self, Pin { address: *address, port: *port }))),
            _ => None,
        };
        let env = self.env.iter().map(|(name, value)| Ok((name.clone(), Template::parse(value)?)));
        let source = |path: &OsString| Source { path: path.into(), bytes: Vec::new(), role: Role::Manifest };
        let [max_memory_mb, max_cpu_sec, max_processes, max_open_files, max_file_mb, max_record_mb] =
            self.limits;
        Ok(Policy {
            agent: Agent {
                name: Some(format!("tools.{}", self.table)),
                command: self.command.iter().map(|word| Ok(Template::parse(word)?)).collect::<Result<_>>()?,
                env: env.collect::<Result<_>>()?,
                pass_env: self.pass_env.clone(),
                ..Agent::default()
            },
            capabilities: Capabilities {
                fs_read: paths(&self.fs_read),
                fs_write: paths(&self.fs_write),
                fs_hide: paths(&self.fs_hide).into_iter().chain(self.withheld.iter().map(ours)).collect(),
                sockets: paths(&self.sockets),
                exec: self.exec.as_ref().map(paths),
                network: self
                    .network
                    .iter()
                    .map(|rule| Ok(grant(self, rule.parse()?)))
                    .collect::<Result<_>>()?,
                devices: self.devices.iter().map(|device| grant(self, device.clone())).collect(),
                publish: Vec::new(),
            },
            limits: Limits {
                max_memory_mb,
                max_cpu_sec,
                max_processes,
                max_open_files,
                max_file_mb,
                max_record_mb,
                max_upload_kb: self.max_upload_kb,
                ..Limits::default()
            },
            on_denial: if self.strict { OnDenial::Abort } else { OnDenial::Warn },
            observe: Observe::from_word(&self.observe).unwrap_or_default(),
            network: Network {
                resolve: self.resolve.iter().filter_map(pin).collect(),
                ca_files: paths(&self.ca_files),
                proxy: self.proxy.clone().map(|proxy| grant(self, proxy)),
                ..Network::default()
            },
            sources: self.sources.iter().map(source).collect(),
            ..Policy::default()
        })
    }

    /// A tool that writes files must not rewrite a tool for the agent.
    pub fn shield(&self, survey: &mut Survey) {
        super::code::shield(&mut survey.rules, &self.shielded);
    }

    /// Turns a fix for a manifest into one for this table, where no flag reaches.
    pub fn rewording(&self) -> impl Fn(&str) -> String + use<> {
        let table = self.table.clone();
        move |fix| {
            let step = |step: &str| match step.split_once(", or pass --").map_or(step, |(keys, _)| keys) {
                step if step.contains("add \"") && !step.contains(" under [") => {
                    format!("{step}, in capabilities under [tools.{table}]")
                }
                step => step.to_owned(),
            };
            fix.split("; then ").map(step).collect::<Vec<_>>().join("; then ")
        }
    }

    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let json = serde_json::to_vec(self)?;
        Ok([&(json.len() as u64).to_ne_bytes()[..], &json].concat())
    }
}

/// Takes the order off the front of standard input, and leaves the rest for the server.
pub fn receive() -> Result<Order> {
    const MAX_ORDER_BYTES: u64 = 64 << 20;
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let (mut input, mut length) = (File::from(io::stdin().as_fd().try_clone_to_owned()?), [0; 8]);
    input.read_exact(&mut length)?;
    let mut json = Vec::new();
    input.take(u64::from_ne_bytes(length).min(MAX_ORDER_BYTES)).read_to_end(&mut json)?;
    let order = serde_json::from_slice::<Order>(&json).ok();
    // A parent that died before this process asked to die with it has left it to another.
    let order = order.filter(|order| process::getppid() == Pid::from_raw(order.parent_pid));
    let order = order.ok_or_else(|| Error::new("--tool-box is for stockade's own use"))?;
    // The agent reads standard error, and our words name the host's files.
    output::divert(File::create_new(&order.words)?);
    Ok(order)
}
