//! The first process of a bare box. It adopts the program's orphans, and kills them all when the program
//! ends or the supervisor does.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Component, Path};

use rustix::fs::{CWD, FileType, OFlags};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Signal};

use crate::channel::{Build, Channel, Go, Next, Report};
use crate::error::{Result, Step};
use crate::init::{self, Init};
use crate::mounts::{create, make, remove};
use crate::plan::{Plan, Source};
use crate::{identity, program, sys, tree};

/// Unlike PID 1, this process would die or stop of these, and a terminal's are past Landlock's check.
const BLOCKED: [Signal; 11] = {
    use Signal as S;
    [S::CHILD, S::HUP, S::INT, S::QUIT, S::TERM, S::TSTP, S::TTIN, S::TTOU, S::IO, S::USR1, S::USR2]
};

/// The whole life of init, whose standard input is its channel to the supervisor.
pub(crate) fn main() {
    let Ok(channel) = io::stdin().as_fd().try_clone_to_owned().map(Channel::from) else { return };
    let last = start(&channel).and_then(|(init, build)| {
        init.serve(&channel).step("watch the program").inspect_err(|_| {
            init::kill_the_rest();
            remove_scratch(&build.plan);
        })
    });
    let _ = channel.send(&last.map_or_else(Report::Failed, Report::Ended), &[]);
}

/// The supervisor may be dead. If not, it removes what this leaves.
fn remove_scratch(plan: &Plan) {
    let _ = plan.bare.as_ref().map(std::fs::remove_dir_all);
}

fn start(channel: &Channel) -> Result<(Init, Build)> {
    sys::block_only(&BLOCKED);
    process::setsid().step("leave the caller's session")?;
    // Under another name, so that `pkill -9 stockade` leaves it to end the box.
    init::forget_caller(c"box-init")?;
    process::set_child_subreaper(Some(process::getpid())).step("adopt the program's orphans")?;
    rustix::thread::set_no_new_privs(true).step("drop capabilities")?;
    super::confine::scope_signals()?;

    let (Next::<Build>::Build(build), mut fds) = channel.receive().step("receive the plan")? else {
        return Err(Errno::INVAL).step("receive the plan");
    };
    let errands = Channel::from(fds.take().step("receive the plan")?);
    identity::drop_capabilities().step("drop capabilities")?;
    furnish(&build.plan)?;
    let open_terminal = || init::open_terminal(Path::new("/dev/ptmx"));
    let pty = build.on_terminal.contains(&true).then(open_terminal).transpose().step("open a terminal")?;
    let mut streams = init::streams(&build, pty.as_ref(), &mut fds)?;
    if let (Some(_), Some(input)) = (&build.input_file, streams.first_mut()) {
        *input = init::reopen(input, input).step("hand standard input to the box")?;
    }
    let handed = streams.first().into_iter().chain(pty.as_ref().map(|(master, _)| master));
    let handed: Vec<_> = handed.map(AsFd::as_fd).collect();
    let children = sys::signalfd(&[Signal::CHILD]).step("watch the program")?;
    let terminal = pty.as_ref().map(|(_, terminal)| terminal.as_fd());
    let Go { filter } =
        channel.receive().inspect_err(|_| remove_scratch(&build.plan)).step("receive the filter")?.0;
    // Not in our memory: we must be free to end the box while the program's first exec waits.
    let program = sys::spawn(&|| {
        let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        program::become_program(&build.plan, &filter, channel, &streams, terminal, &handed)
    });
    let program = program.step("start the program")?;
    // Landlock keeps the program from reading us too, so a failure is no reason to leave it behind.
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
    Ok((Init { program, children, errands, terminal: pty.map(|(_, terminal)| terminal) }, build))
}

/// Writes the files and links that belong in the box's own folders.
fn furnish(plan: &Plan) -> Result<()> {
    for mount in &plan.mounts {
        let step = format_args!("put {} in the box", mount.at.display());
        let Source::Link(target) = &mount.source else { continue };
        let Some((folder, name)) = parent(plan, &mount.at).step(step)? else { continue };
        if tree::handle(&folder, name).and_then(tree::file_type).is_ok_and(FileType::is_symlink) {
            remove(&folder, name).step(step)?;
        }
        // What an earlier run keeps under that name stays.
        match rustix::fs::symlinkat(target, &folder, name) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error).step(step),
        }
    }
    for file in &plan.home_files {
        let write = || {
            let (folder, name) = parent(plan, &file.at)?.ok_or(Errno::XDEV)?;
            if file.replace {
                remove(&folder, name)?;
            }
            match create(folder, name, &file.content, 0o600) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists && !file.replace => Ok(()),
                result => result,
            }
        };
        write().step(format_args!("write {} in the box", file.at.display()))?;
    }
    Ok(())
}

/// Makes and opens the folder that holds `at`, if that is in the box's own space. No link is followed.
fn parent<'p>(plan: &Plan, at: &'p Path) -> io::Result<Option<(OwnedFd, &'p Path)>> {
    let mut own =
        plan.mounts.iter().filter(|mount| matches!(mount.source, Source::Scratch | Source::Kept(_)));
    let found = own.find_map(|mount| Some((&mount.at, at.parent()?.strip_prefix(&mount.at).ok()?)));
    let Some(((top, below), name)) = found.zip(at.file_name()) else { return Ok(None) };
    let mut folder = tree::handle(CWD, top)?;
    for part in below.components() {
        let Component::Normal(part) = part else { return Err(Errno::INVAL.into()) };
        make(&folder, Path::new(part), FileType::Directory)?;
        folder = tree::open(&folder, Path::new(part), OFlags::PATH | OFlags::DIRECTORY)?;
    }
    Ok(Some((folder, Path::new(name))))
}
