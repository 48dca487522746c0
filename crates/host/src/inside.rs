//! The two halves of a survey for a box that is started from inside another. The files are looked at in the
//! parent's box, with its program's rights. The supervisor then looks at none.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stockade_policy::{Caller, Grant, Place, Policy, Rules};

use crate::disk::{Disk, Kind};
use crate::layout::{Layout, built_in};
use crate::toolchains::Toolchains;
use crate::{CommandError, Error, Purpose, Survey, command, env, programs, survey};

/// The box's own files, as `stockade run` finds them there.
pub struct Inside {
    caller: Caller,
    disk: Disk,
    /// Each link that was followed, with its target.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub warnings: Vec<String>,
}

/// The programs of a policy.
pub struct Programs {
    /// The path to start the command by, and its file.
    pub command: Result<(PathBuf, PathBuf), CommandError>,
    pub listed: Option<Vec<Grant<PathBuf>>>,
}

impl Inside {
    pub fn new(caller: &Caller) -> Inside {
        let mut caller = caller.clone();
        // No link here can lead out of the box, so none is looked up in the record of who made it.
        caller.env.insert("XDG_STATE_HOME".into(), "/dev/.stockade".into());
        Inside { disk: Disk::new(&caller), caller, links: BTreeMap::new(), warnings: Vec::new() }
    }

    /// What a box takes from its caller's environment, but for the home.
    pub fn env(&self, policy: &Policy) -> BTreeMap<OsString, OsString> {
        let mut env = env::base(&self.caller, &self.caller.home, "");
        env.retain(|name, _| name != "HOME" && name != "USER");
        env::pass(&mut env, &self.caller, policy.agent.pass_env.iter().map(String::as_str));
        env
    }

    /// Where a path leads, and whether anything is there. With `make`, a missing folder is made if it can be.
    pub fn locate(&mut self, path: &Path, make: bool) -> Result<(PathBuf, bool), Error> {
        let found = self.disk.resolve_trusted(path)?;
        self.links.extend(found.links);
        let may_write = |folder| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
        let made = || {
            found.path.ancestors().find(|folder| self.disk.has(folder)).is_some_and(may_write)
                && self.disk.make_folder(&found.path, 0o777).is_ok()
        };
        let exists = found.kind != Kind::Missing || make && made();
        Ok((found.path, exists))
    }

    /// `name` is the command's first word, and `env` the child's environment.
    pub fn programs(
        &mut self,
        policy: &Policy,
        name: &Path,
        env: &BTreeMap<OsString, OsString>,
    ) -> Result<Programs, Error> {
        let (caller, search) = (&self.caller, env::search_path(env, &self.caller));
        let mut layout = Layout::new(caller, &self.disk, Purpose::Report);
        let exec = policy.capabilities.exec.as_ref();
        let mut toolchains = exec.map(|_| Toolchains::show(&mut layout)).unwrap_or_default();
        // What the child will see is for the supervisor to say.
        let mut layout = Layout::new(caller, &self.disk, Purpose::Report);
        layout.set("/", Place::Write, &built_in("the parent"));
        layout.granted.push("/".into());
        let command = command::find(&mut layout, &mut toolchains, name, &search);
        let context = programs::Context { toolchains: &toolchains, search: &search, cwd: &caller.cwd };
        let file = command.as_ref().ok().map(|(path, file)| (path.as_path(), file.as_path()));
        let listed = exec.map(|exec| programs::list(&mut layout, &context, exec, file)).transpose()?;
        self.warnings.append(&mut layout.warnings);
        if let Ok((path, _)) = &command {
            self.locate(path, false)?;
        }
        Ok(Programs { command, listed })
    }
}

impl Survey {
    /// For rules that were worked out from a parent's. That one goes on watching the real folders.
    pub fn of_child(
        rules: Rules,
        cwd: PathBuf,
        program: PathBuf,
        env: BTreeMap<OsString, OsString>,
        caller: &Caller,
    ) -> Survey {
        Survey {
            home_files: survey::home_files(&rules.view, &rules.policy),
            rules,
            cwd,
            warnings: Vec::new(),
            program: Ok(program),
            env,
            review: true,
            scratch: None,
            unguarded: Vec::new(),
            repositories: Vec::new(),
            named: Vec::new(),
            state: caller.state_dir(),
        }
    }
}
