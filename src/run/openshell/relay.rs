//! The far end, inside the sandbox: it lays out the files, starts the program, and carries its bytes to the door.
//!
//! It has the program's own rights and knows nothing that the program may not, so nothing here is trusted.

use std::fs;
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::thread;

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group};
use stockade_held::Luggage;
use stockade_policy::Caller;
use stockade_services::{LOCAL_PORT, PROXY_PORT, RELAY};

use super::wire::{self, Channel, Environment, Order, Report};
use crate::error::{Error, Result};

#[derive(clap::Args)]
pub struct Args {
    folder: PathBuf,
    door: String,
    proxy: Option<String>,
}

struct Way {
    args: Args,
    token: String,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let token = caller.var(wire::TOKEN_VARIABLE).unwrap_or_default().to_string_lossy().into_owned();
    let prefix = wire::prefix(&args.folder);
    let way = Arc::new(Way { args, token });
    let [control, files, stdin, stdout, stderr] = Channel::OWN.map(|channel| way.dial(channel));
    let (control, files) = (control?, files?);
    let text =
        caller.env.iter().filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into())));
    wire::send(&control, &Environment::from_iter(text))?;
    let mut orders = BufReader::new(control.try_clone()?);
    let order: Order = wire::receive(&mut orders, u64::MAX)?;

    let below = |path: &Path| wire::below(&prefix, path);
    fs::create_dir(&prefix)?;
    let luggage = Luggage::unpack(&mut BufReader::new(&files), &prefix)?;
    let cwd = below(order.cwd.as_ref());
    fs::create_dir_all(&cwd)?;
    for file in &order.files {
        let at = below(&file.at);
        fs::create_dir_all(at.parent().unwrap_or(&prefix))?;
        if file.replace || !at.exists() {
            fs::write(at, &file.content)?;
        }
    }
    let far = luggage.watch(&prefix)?;
    for port in [PROXY_PORT, LOCAL_PORT] {
        way.forward(RELAY, port, Channel::Service(port))?;
    }
    for &port in &order.ports {
        way.forward(Ipv4Addr::LOCALHOST, port, Channel::Local(port))?;
    }

    rustix::process::set_child_subreaper(Some(getpid()))?;
    let (program, words) = order.command.split_first().ok_or(Error::new("there is no command"))?;
    let mut command = Command::new(program);
    command.args(words).env_clear().envs(order.env).current_dir(cwd).process_group(0);
    let started = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let (report, copies) = match started {
        Ok(child) => attend(child, orders, [stdin?, stdout?, stderr?])?,
        Err(cause) => {
            drop((stdout, stderr));
            let found = cause.kind() != io::ErrorKind::NotFound;
            (Report::NotStarted { found, cause: cause.to_string() }, Vec::new())
        }
    };
    wire::send(&control, &report)?;
    let mut back = BufWriter::new(&files);
    far.give_back(&mut back)?;
    back.flush()?;
    copies.into_iter().for_each(|copy| drop(copy.join()));
    // What is still on its way would be lost with the sandbox's last process.
    let _ = (&files).read(&mut [0]);
    Ok(match report {
        Report::Exited(status) => status,
        Report::Signalled(signal) => 128 | signal,
        Report::NotStarted { found, .. } => 127 - u8::from(found),
    })
}

/// Waits for the program, and then ends all that it left behind.
fn attend(
    mut child: Child,
    mut orders: BufReader<TcpStream>,
    [mut stdin, stdout, stderr]: [TcpStream; 3],
) -> Result<(Report, Vec<thread::JoinHandle<()>>)> {
    let pid = Pid::from_child(&child);
    if let Some(mut pipe) = child.stdin.take() {
        thread::spawn(move || wire::copy(&mut stdin, &mut pipe));
    }
    let pipes = [child.stdout.take().map(OwnedFd::from), child.stderr.take().map(OwnedFd::from)];
    let copy = |(pipe, mut to): (OwnedFd, TcpStream)| {
        thread::spawn(move || drop(wire::copy(&mut fs::File::from(pipe), &mut to)))
    };
    let copies = pipes.into_iter().flatten().zip([stdout, stderr]).map(copy).collect();
    thread::spawn(move || {
        while let Ok(signal) = wire::receive(&mut orders, wire::MAX_REPORT) {
            let _ = Signal::from_named_raw(signal).map(|signal| kill_process_group(pid, signal));
        }
        // The supervisor is gone.
        let _ = kill_process_group(pid, Signal::KILL);
    });
    // Orphans are ours to reap, too.
    let status = loop {
        match rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))? {
            Some((ended, status)) if ended == pid => {
                break std::process::ExitStatus::from_raw(status.as_raw());
            }
            _ => {}
        }
    };
    let _ = kill_process_group(pid, Signal::KILL);
    while rustix::process::wait(WaitOptions::NOHANG).is_ok() {
        children().for_each(|child| _ = kill_process(child, Signal::KILL));
    }
    let signalled = || Report::Signalled(status.signal().unwrap_or_default() as u8);
    Ok((status.code().map_or_else(signalled, |code| Report::Exited(code as u8)), copies))
}

fn children() -> impl Iterator<Item = Pid> {
    let ours = getpid().as_raw_nonzero().to_string();
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let stat = fs::read(entry.path().join("stat")).ok()?;
        let is_ours = String::from_utf8_lossy(&stat).rsplit_once(") ")?.1.split(' ').nth(1)? == ours;
        Pid::from_raw(entry.file_name().to_str()?.parse().ok().filter(|_| is_ours)?)
    })
}

impl Way {
    fn dial(&self, channel: Channel) -> io::Result<TcpStream> {
        let Args { door, proxy, .. } = &self.args;
        let mut stream = TcpStream::connect(proxy.as_ref().unwrap_or(door))?;
        stream.set_nodelay(true)?;
        if proxy.is_some() {
            stream.write_all(format!("CONNECT {door} HTTP/1.1\r\nHost: {door}\r\n\r\n").as_bytes())?;
            let (mut head, mut byte) = (Vec::new(), [0]);
            while !head.ends_with(b"\r\n\r\n") {
                stream.read_exact(&mut byte)?;
                head.extend(byte);
            }
            if head.split(|byte| *byte == b' ').nth(1).is_none_or(|status| !status.starts_with(b"200")) {
                return Err(io::Error::other(format!("the sandbox's proxy refused {door}")));
            }
        }
        stream.write_all(channel.hello(&self.token).as_bytes())?;
        Ok(stream)
    }

    fn forward(self: &Arc<Way>, address: Ipv4Addr, port: u16, channel: Channel) -> Result<()> {
        let listener = TcpListener::bind((address, port)).map_err(|cause| {
            Error::new(format!("cannot listen on {address}:{port} in the sandbox: {cause}"))
        })?;
        let way = Arc::clone(self);
        thread::spawn(move || {
            for inside in listener.incoming().flatten() {
                let way = Arc::clone(&way);
                let _ = thread::Builder::new().spawn(move || join(&inside, &way.dial(channel)?));
            }
        });
        Ok(())
    }
}

fn join(inside: &TcpStream, outside: &TcpStream) -> io::Result<()> {
    let pass = |mut from: &TcpStream, mut to: &TcpStream| match wire::copy(&mut from, &mut to) {
        Ok(()) => drop(to.shutdown(Shutdown::Write)),
        // A clean end could pass for a whole reply.
        Err(_) => {
            let _ = rustix::net::sockopt::set_socket_linger(to, Some(std::time::Duration::ZERO));
            let _ = to.shutdown(Shutdown::Read);
        }
    };
    inside.set_nodelay(true)?;
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, || pass(inside, outside))?;
        pass(outside, inside);
        Ok(())
    })
}
