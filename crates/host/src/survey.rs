//! Turns a policy into the rules for a box on this machine.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stockade_policy::{Caller, Entry, Origin, Place, Policy, Rules, View};

use crate::disk::Disk;
use crate::git::{self, Repository};
use crate::layout::{Layout, is_hosts};
use crate::toolchains::Toolchains;
use crate::{
    CommandError, Error, command, devices, env, foresee, grants, home, programs, repositories, system,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A box is about to start: missing write grants and the persistent home are made.
    Run,
    /// Nothing on disk changes.
    Report,
    /// As `Report`, but as if all that the policy names existed. Such rules are for judging, never for a box.
    Foresee,
}

pub struct Survey {
    pub rules: Rules,
    /// Where the program starts.
    pub cwd: PathBuf,
    pub warnings: Vec<String>,
    /// The absolute path to start the command by. Its links are kept, since programs go by their name.
    pub program: Result<PathBuf, CommandError>,
    /// What the box takes from the caller's environment.
    pub env: BTreeMap<OsString, OsString>,
    /// Files to write into the box's home if they are missing, by their path below it.
    pub home_files: Vec<(PathBuf, Vec<u8>)>,
    /// Whether the box writes to stand-ins, so that the real folders need no watch.
    pub review: bool,
    /// For a box with no mounts, the folder that holds its scratch space.
    pub scratch: Option<PathBuf>,
    /// What [`Survey::drop_guards`] has left writable, though it takes effect outside the box.
    pub unguarded: Vec<PathBuf>,
    pub(crate) repositories: Vec<Repository>,
    pub(crate) named: Vec<PathBuf>,
    pub(crate) state: PathBuf,
}

impl Survey {
    /// Where the box would see its trace, at this canonical path, it gets an empty file that it cannot change
    /// or move, and that its git ignores.
    pub fn shield_trace(&mut self, file: &Path) {
        let view = &mut self.rules.view;
        let Some((root, entry)) = view.covering(file).filter(|(_, entry)| is_hosts(&entry.place)) else {
            return;
        };
        let between =
            file.ancestors().skip(1).take_while(|folder| folder.starts_with(root) && *folder != root);
        let pins: Vec<_> = between.filter(|_| entry.place == Place::Write).map(Path::to_owned).collect();
        view.pins.extend(pins);
        view.entries.insert(file.to_owned(), Entry { place: Place::File(Vec::new()), origin: Origin::TRACE });
        git::ignore(view, file);
    }
}

/// `uid` and `gid` are the program's, inside the box. This runs no program.
pub fn survey(
    policy: Policy,
    caller: &Caller,
    uid: u32,
    gid: u32,
    purpose: Purpose,
) -> Result<Survey, Error> {
    let disk = Disk::new(caller);
    let mut layout = Layout::new(caller, &disk, purpose);
    let capabilities = &policy.capabilities;

    // What the user asked for comes first. The later steps add only where that leaves room.
    grants::hide_key_files(&mut layout, &policy);
    grants::add(&mut layout, capabilities)?;
    if purpose == Purpose::Foresee {
        foresee::show_missing(&mut layout, capabilities.fs_read.iter().cloned());
    }
    let home = home::add(&mut layout, &policy)?;
    let user = system::user_name(caller);
    let mut env = env::base(caller, &home, user);
    devices::add(&mut layout, capabilities, &mut env)?;
    system::add(&mut layout, user, uid, gid);
    env::show_terminal(&mut layout);
    let mut toolchains = Toolchains::show(&mut layout);
    env.append(&mut toolchains.env);
    env::pass(&mut env, caller, policy.agent.pass_env.iter().map(String::as_str));

    let box_env = env::with_agents(&env, &policy.agent);
    let search = env::search_path(&box_env, caller);
    let name = policy.agent.command.first().map(|word| word.expand(&box_env).map(PathBuf::from));
    let name = name.transpose().map_err(|error| Error::Policy(Box::new(error)))?;
    let command = match &name {
        Some(name) => command::find(&mut layout, &mut toolchains, name, &search),
        None => Err(CommandError::Missing),
    };
    if let (Some(name), Err(_), Purpose::Foresee) = (&name, &command, purpose) {
        foresee::show_command(&mut layout, name);
    }
    let cwd = home::start_folder(&mut layout, &policy);
    layout.mask();
    let repositories = repositories::add(&mut layout, &cwd)?;
    repositories::add_identity(&mut layout, &cwd);
    grants::guard_sources(&mut layout, &policy.sources);
    layout.finish();

    let context = programs::Context { toolchains: &toolchains, search: &search, cwd: &cwd };
    let file = command.as_ref().ok().map(|(path, file)| (path.as_path(), file.as_path()));
    let listed = capabilities.exec.as_ref().map(|exec| programs::list(&mut layout, &context, exec, file));
    let programs = listed.transpose()?;

    layout.warnings.extend(policy.idle_entries());
    home::check_files(&layout, &policy.agent)?;
    let home_files = home_files(&layout.view, &policy);
    let mut survey = Survey {
        cwd,
        warnings: layout.warnings,
        program: command.map(|(path, _)| path),
        env,
        home_files,
        review: false,
        scratch: None,
        unguarded: Vec::new(),
        repositories,
        named: layout.named,
        state: caller.state_dir(),
        rules: Rules { policy, view: layout.view, programs },
    };
    if purpose == Purpose::Foresee {
        foresee::finish(&mut survey, caller, name)?;
    }
    if survey.rules.is_bare() {
        crate::bare::adapt(&mut survey, &disk, purpose)?;
    }
    Ok(survey)
}

pub(crate) fn home_files(view: &View, policy: &Policy) -> Vec<(PathBuf, Vec<u8>)> {
    // npm looks for updates unless this file is recent, and in a fresh home that would be a denial each run.
    [(".gitconfig", git::HOME_CONFIG), (".npm/_update-notifier-last-checked", b"")]
        .map(|(path, content)| (PathBuf::from(path), content.to_vec()))
        .into_iter()
        .filter(|(path, _)| home::can_hold(view, path) && !policy.agent.files.contains_key(path))
        .collect()
}
