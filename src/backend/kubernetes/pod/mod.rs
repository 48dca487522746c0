//! `stockade pod`: what runs in the pod, outside the box.
//!
//! The first container waits while `receive` takes in the files, the ticket and the keys. In the second, `keep`
//! runs the supervisor. It and the client share two files and no socket, which `attach` copies to and fro.

mod journal;
mod keeper;

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::thread;

use stockade_held::Luggage;
use stockade_policy::Caller;

use self::journal::Tail;
use super::wire::{self, CHUNK, Ticket};
use crate::error::{Error, Result};
use crate::run::sources::HANDED;

pub const OWN: &str = "/.stockade";
pub const PROGRAM: &str = "/.stockade/stockade";
/// In memory.
pub const PRIVATE: &str = "/.stockade-private";
/// The first container fills it. The second has each granted place at its own path.
pub const FILES: &str = "/.stockade-files";
/// Only the first container has it.
pub const KEYS: &str = "/.stockade-keys";
const HOME: &str = "/.stockade/home";
const TICKET: &str = "/.stockade-private/ticket";
const JOURNAL: &str = "/.stockade/journal";
const INBOX: &str = "/.stockade/inbox";

pub const ENV: [(&str, &str); 4] = [
    ("HOME", HOME),
    ("XDG_STATE_HOME", "/.stockade/state"),
    ("XDG_CONFIG_HOME", "/.stockade/config"),
    (HANDED, "1"),
];

/// The first container. It gives up if nothing arrives for some minutes.
pub const AWAIT: &str = "trap 'exit 1' TERM; cd /.stockade; idle=0; until [ -e received ]; do \
    if [ -s arriving ]; then : >arriving; idle=0; fi; idle=$((idle + 1)); \
    [ $idle -lt 900 ] || { echo 'no client sent the run'; exit 1; }; sleep 0.2 || sleep 1; done";
/// Takes `$1` bytes as our binary, which takes the rest.
pub const RECEIVE: &str =
    "cd /.stockade && head -c \"$1\" >stockade && chmod 755 stockade && exec ./stockade pod receive";

#[derive(clap::Subcommand)]
pub enum Command {
    Receive,
    Keep,
    Attach {
        /// Where to read from
        #[arg(long)]
        journal: u64,
        /// Where to write from [default: the end]
        #[arg(long)]
        inbox: Option<u64>,
    },
}

pub fn run(command: Command, caller: &Caller) -> Result<u8> {
    if caller.var(HANDED).is_none() {
        return Err(Error::new("`stockade pod` is for stockade's own use, in the pod of a run"));
    }
    match command {
        Command::Receive => receive(),
        Command::Keep => keeper::keep(caller),
        Command::Attach { journal, inbox } => attach(journal, inbox),
    }
    .map(|()| 0)
}

fn receive() -> Result<()> {
    let confirm = || io::stdout().write_all(b"\n");
    confirm()?;
    let mut input = BufReader::with_capacity(CHUNK, Arriving);
    let (mut ticket, _): (Ticket, _) = wire::decode(&mut input, u32::MAX as usize)?;
    Luggage::unpack(&mut input, Path::new(FILES))?;
    for entry in fs::read_dir(KEYS).into_iter().flatten() {
        let entry = entry?;
        // The rest is how kubelet keeps the volume.
        if !entry.file_name().as_bytes().starts_with(b".") {
            ticket.env.push((entry.file_name(), OsStringExt::from_vec(fs::read(entry.path())?)));
        }
    }
    fs::create_dir_all(HOME)?;
    fs::write(Path::new(HOME).join(".gitconfig"), &ticket.git_settings)?;
    fs::write(TICKET, wire::encode(&ticket))?;
    [JOURNAL, INBOX].into_iter().try_for_each(|path| fs::write(path, ""))?;
    confirm()?;
    // The container's end would cut the confirmation off, so the client hangs up first.
    io::copy(&mut input, &mut io::sink())?;
    Ok(fs::write(Path::new(OWN).join("received"), "")?)
}

/// Standard input, which tells the first container that the client is still there.
struct Arriving;

impl Read for Arriving {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mark = Path::new(OWN).join("arriving");
        if !mark.metadata().is_ok_and(|file| file.len() > 0) {
            fs::write(mark, "\n")?;
        }
        io::stdin().read(buffer)
    }
}

/// First says where in the inbox it writes. It ends with its input.
fn attach(journal: u64, inbox: Option<u64>) -> Result<()> {
    let mut to = File::options().write(true).open(INBOX)?;
    let at = to.seek(inbox.map_or(SeekFrom::End(0), SeekFrom::Start))?;
    let (mut from, mut output) = (Tail::open(JOURNAL, journal)?, io::stdout());
    output.write_all(&at.to_le_bytes()).and_then(|()| output.flush())?;
    thread::Builder::new().spawn(move || copy(&mut from, &mut output))?;
    Ok(copy(&mut io::stdin(), &mut to)?)
}

/// Passes on each piece as it comes.
fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(buffer.get(..count).unwrap_or_default())?;
        to.flush()?;
    }
    Ok(())
}
