//! Turns a policy into the rules for a box on this machine.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stockade_policy::{Caller, Entry, Place, Policy, Rules};

use crate::disk::Disk;
use crate::git::{self, Repository};
use crate::layout::{Layout, built_in, is_hosts};
use crate::toolchains::Toolchains;
use crate::{CommandError, Error, command, devices, env, grants, home, programs, repositories, system};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A box is about to start: missing write grants and the persistent home are made.
    Run,
    /// Nothing on disk changes.
    Report,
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
    pub(crate) repositories: Vec<Repository>,
    pub(crate) named: Vec<PathBuf>,
    pub(crate) state: PathBuf,
}

impl Survey {
    /// Where the box would see this canonical file of ours, it gets an empty one that it cannot change or move.
    pub fn shield(&mut self, file: &Path, what: &'static str) {
        let view = &mut self.rules.view;
        let Some((root, entry)) = view.covering(file).filter(|(_, entry)| is_hosts(&entry.place)) else {
            return;
        };
        let between =
            file.ancestors().skip(1).take_while(|folder| folder.starts_with(root) && *folder != root);
        let pins: Vec<_> = between.filter(|_| entry.place == Place::Write).map(Path::to_owned).collect();
        view.pins.extend(pins);
        view.entries
            .insert(file.to_owned(), Entry { place: Place::File(Vec::new()), origin: built_in(what) });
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
    grants::add(&mut layout, capabilities)?;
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
    let command = match policy.agent.command.first() {
        Some(word) => {
            let name = word.expand(&box_env).map_err(|error| Error::Policy(Box::new(error)))?;
            command::find(&mut layout, &mut toolchains, Path::new(&name), &search)
        }
        None => Err(CommandError::Missing),
    };
    let cwd = home::start_folder(&mut layout);
    layout.mask();
    let repositories = repositories::add(&mut layout, &cwd)?;
    repositories::add_identity(&mut layout, &cwd);
    grants::guard_sources(&mut layout, &policy.sources);
    layout.finish();

    let context = programs::Context { toolchains: &toolchains, search: &search, cwd: &cwd };
    let file = command.as_ref().ok().map(|(path, file)| (path.as_path(), file.as_path()));
    let listed = capabilities.exec.as_ref().map(|exec| programs::list(&mut layout, &context, exec, file));
    let programs = listed.transpose()?;

    home::check_files(&layout, &policy.agent)?;
    let config = Path::new(".gitconfig");
    let is_wanted = home::can_hold(&layout, config) && !policy.agent.files.contains_key(config);
    let home_files = is_wanted.then(|| (config.to_owned(), git::HOME_CONFIG.to_vec())).into_iter().collect();
    Ok(Survey {
        cwd,
        warnings: layout.warnings,
        program: command.map(|(path, _)| path),
        env,
        home_files,
        repositories,
        named: layout.named,
        state: caller.state_dir(),
        rules: Rules { policy, view: layout.view, programs },
    })
}
