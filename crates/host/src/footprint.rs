//! What many boxes would find of the host's files. It errs towards more, and looks at what they share only once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use stockade_policy::fleet::{Fleet, Footprint, Footprints, Granted, Party};
use stockade_policy::{Caller, Grant, Home, Place, Rules, Template, Transport, View};

use crate::disk::{Disk, Kind};
use crate::error::shown;
use crate::layout::{Layout, is_hosts};
use crate::toolchains::{Toolchains, mise_settings};
use crate::{Error, Purpose, command, env, foresee, git, home, home_labels, system};

/// `uid` and `gid` are as for [`crate::survey`]. Nothing on disk changes.
pub fn footprints(
    fleet: &Fleet,
    parties: &[Party],
    caller: &Caller,
    (uid, gid): (u32, u32),
) -> Result<Footprints, Error> {
    let disk = Disk::new(caller);
    let mut layout = Layout::new(caller, &disk, Purpose::Report);
    let home = home::add(&mut layout, &Default::default())?;
    system::add(&mut layout, system::user_name(caller), uid, gid);
    env::show_terminal(&mut layout);
    let mut toolchains = Toolchains::show(&mut layout);
    let real = |path: &Path| disk.resolve(path).ok().map(|found| found.path);
    let mut env = env::base(caller, &home, system::user_name(caller));
    env.append(&mut toolchains.env);
    env.insert("PWD".into(), caller.cwd.clone().into());
    let mut finder = Finder {
        caller,
        disk: &disk,
        env,
        cwd: real(&caller.cwd).unwrap_or_default(),
        sources: fleet.all_sources().filter_map(|source| real(&source.path)).collect(),
        bare: layout.view,
        programs: BTreeMap::new(),
    };
    let mut each: Vec<Footprint> = Vec::new();
    for party in parties {
        let mut footprint = finder.footprint(party)?;
        // A delegate keeps its parent's hides. A tool server does not.
        let parent = party.parent.filter(|_| party.tool.is_none()).and_then(|parent| each.get(parent));
        footprint.hidden.extend(parent.iter().flat_map(|parent| &parent.hidden).cloned());
        each.push(footprint);
    }
    // Parts of these are copied into every box.
    let copied = git::identity_sources(caller).into_iter().chain([mise_settings(caller)]);
    let common = hosts_in(&finder.bare).cloned().chain(copied.filter_map(|file| real(&file))).collect();
    Ok(Footprints { common, each, output: Vec::new() })
}

fn hosts_in(view: &View) -> impl Iterator<Item = &PathBuf> {
    view.entries.iter().filter(|(_, entry)| is_hosts(&entry.place)).map(|(path, _)| path)
}

struct Finder<'a> {
    caller: &'a Caller,
    disk: &'a Disk,
    env: env::Env,
    cwd: PathBuf,
    /// The files that decide what the fleet does.
    sources: BTreeSet<PathBuf>,
    /// Of a box with no grant.
    bare: View,
    /// What each command brings, by its first word and its search path.
    programs: BTreeMap<(PathBuf, Vec<PathBuf>), Vec<PathBuf>>,
}

impl Finder<'_> {
    fn footprint(&mut self, party: &Party) -> Result<Footprint, Error> {
        let (granted, mut footprint) = (party.capabilities(), Footprint::default());
        for hide in &granted.fs_hide {
            let Ok(found) = self.disk.resolve(&hide.value) else { continue };
            match found.kind {
                Kind::Missing => {
                    footprint.unmasked.push(Grant { value: found.path, origin: hide.origin.clone() })
                }
                _ => footprint.hidden.push(found.path),
            }
        }
        let cwd = match party.tool.map(|server| &server.transport) {
            Some(Transport::Stdio { folder, .. }) => {
                self.disk.resolve(folder).map(|it| it.path).unwrap_or_default()
            }
            _ => self.cwd.clone(),
        };
        for (key, grants) in [("fs_read", &granted.fs_read), ("fs_write", &granted.fs_write)] {
            for grant in grants {
                let granted = self.grant(grant, key == "fs_write", &cwd);
                footprint.grants.push(granted.map_err(|error| error.in_grant(key, &grant.origin))?);
            }
        }
        footprint.program = self.program(party);
        if party.tool.is_none() && party.policy.agent.home == Home::Persistent {
            let mut layout = Layout::new(self.caller, self.disk, Purpose::Report);
            home::add(&mut layout, party.policy)?;
            let rules = Rules { policy: party.policy.clone(), view: layout.view, programs: None };
            if let Some(Place::Kept(home)) = rules.view.entries.get(&rules.view.home).map(|it| &it.place) {
                footprint.home = Some((home.clone(), home_labels(&rules)?));
            }
        }
        Ok(footprint)
    }

    fn grant(&self, grant: &Grant<PathBuf>, writes: bool, cwd: &Path) -> Result<Granted, Error> {
        let path = self.disk.resolve_trusted(&grant.value)?.path;
        if writes && self.sources.contains(&path) {
            let cause = "the agent could rewrite this, and with it what the fleet may do";
            return Err(Error::path(&path, cause, format!("remove {} from fs_write", shown(&grant.value))));
        }
        // Worktrees of one repository share its git folder.
        let around = cwd.ancestors().take_while(|folder| folder.starts_with(&path));
        let worktrees = around
            .chain([path.as_path()])
            .filter(|it| !matches!(self.disk.kind(&it.join(".git")), Kind::Missing | Kind::Folder));
        let linked: Vec<_> = worktrees.filter_map(|it| git::find(it, self.caller)?.linked_folder()).collect();
        Ok(Granted { written: grant.clone(), real: [vec![path], linked].concat(), writes })
    }

    fn program(&mut self, party: &Party) -> Vec<PathBuf> {
        let agent = &party.policy.agent;
        let (commands, own, passed) = match party.tool.map(|server| &server.transport) {
            Some(Transport::Stdio { command, env, pass_env, .. }) => ([command, command], env, pass_env),
            _ => ([&agent.command, &agent.goal_command], &agent.env, &agent.pass_env),
        };
        let mut env = self.env.clone();
        env::pass(&mut env, self.caller, passed.iter().map(String::as_str));
        let env = env::with_agents(&env, &stockade_policy::Agent { env: own.clone(), ..Default::default() });
        let search = env::search_path(&env, self.caller);
        let names = commands.into_iter().filter_map(|words| Template::expand(words.first()?, &env).ok());
        let mut brought = BTreeSet::new();
        for name in names.map(PathBuf::from) {
            let found = self.programs.entry((name.clone(), search.clone())).or_insert_with(|| {
                let mut layout = Layout::new(self.caller, self.disk, Purpose::Report);
                layout.view.clone_from(&self.bare);
                if command::find(&mut layout, &mut Toolchains::default(), &name, &search).is_err() {
                    foresee::show_command(&mut layout, &name);
                }
                hosts_in(&layout.view)
                    .filter(|path| !self.bare.entries.contains_key(*path))
                    .cloned()
                    .collect()
            });
            brought.extend(found.iter().cloned());
        }
        brought.into_iter().collect()
    }
}
