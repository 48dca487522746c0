//! Restates the rules as a plan for the sandbox. Each entry of the view becomes one mount, so what is
//! decided and what is enforced cannot drift apart.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use stockade_host::Survey;
use stockade_policy::{Loopback, Nested, Observe, Place, Rules};
use stockade_sandbox::{HomeFile, Limits, Mount, Nesting, Plan, Source, Watching};

use super::environment::{self, Environment};
use super::settings;
use crate::error::Result;

pub fn for_box(survey: &Survey, program: &Path, env: Environment, level: Observe) -> Result<Plan> {
    let Rules { policy, view, .. } = &survey.rules;
    let variables = environment::variables(survey, &env);
    let home_file =
        |path: &Path, content, replace| HomeFile { at: view.own_home().join(path), content, replace };
    let mut home_files: Vec<_> =
        survey.home_files.iter().map(|(path, content)| home_file(path, content.clone(), false)).collect();
    for (path, text) in &policy.agent.files {
        home_files.push(home_file(path, text.expand(&variables)?.into_vec(), true));
    }
    for (path, wanted) in
        policy.agent.settings.iter().filter(|(path, _)| !policy.agent.files.contains_key(*path))
    {
        home_files.extend(settings::files(view, path, wanted, &variables)?);
    }
    let limits = &policy.limits;
    Ok(Plan {
        bare: survey.scratch.clone(),
        mounts: view
            .entries
            .iter()
            .map(|(at, entry)| Mount { at: at.clone(), source: source(&entry.place) })
            .collect(),
        pins: view.pins.iter().cloned().collect(),
        home_files,
        programs: programs(&survey.rules),
        holds_programs: super::held::any_asks(policy),
        program: program.into(),
        args: policy.agent.command.iter().map(|word| Ok(word.expand(&variables)?)).collect::<Result<_>>()?,
        env: env.into_iter().collect(),
        cwd: survey.cwd.clone(),
        own_servers: policy.network.loopback == Loopback::Open,
        host_pipes: !policy.in_fleet,
        nesting: nesting(policy.agent.nested),
        watching: match level {
            Observe::Off => Watching::Needed,
            Observe::Light => Watching::Light,
            Observe::All => Watching::All,
        },
        limits: Limits {
            // One page over, so that a full scratch space is past the limit and the run says so.
            scratch_bytes: (limits.max_memory_mb << 20) + 4096,
            cpu_seconds: limits.max_cpu_sec,
            processes: limits.max_processes,
            open_files: limits.max_open_files,
            file_bytes: limits.max_file_mb << 20,
            output_bytes: limits.max_output_kb.map(|kb| kb << 10),
        },
    })
}

fn nesting(nested: Nested) -> Nesting {
    match nested {
        Nested::None => Nesting::None,
        Nested::Userns => Nesting::Userns,
        Nested::Mounts => Nesting::Mounts,
    }
}

fn source(place: &Place) -> Source {
    match place {
        Place::System => Source::System,
        Place::Read => Source::Host { writable: false },
        Place::Write => Source::Host { writable: true },
        Place::Guarded => Source::ReadOnly,
        Place::Hidden => Source::Mask,
        Place::Scratch => Source::Scratch,
        Place::Kept(folder) => Source::Kept(folder.clone()),
        Place::Sealed => Source::Sealed,
        Place::File(content) => Source::File(content.clone()),
        Place::Link(target) => Source::Link(target.clone()),
        Place::Proc => Source::Proc,
        Place::Dev => Source::Dev,
        Place::Device => Source::Device,
        Place::Socket => Source::Socket,
    }
}

/// Landlock's rules hang on inodes, and a build replaces those. So where the program can write a listed
/// path, and could put anything there anyway, Landlock allows the whole writable place and the observer
/// alone keeps to the path.
fn programs(rules: &Rules) -> Option<Vec<PathBuf>> {
    let widen = |path: &Path| match rules.view.covering(path) {
        Some((place, entry)) if matches!(entry.place, Place::Write | Place::Scratch | Place::Kept(_)) => {
            place.to_owned()
        }
        _ => path.to_owned(),
    };
    Some(rules.programs.as_ref()?.iter().map(|program| widen(&program.value)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_policy_explains_exactly_the_calls_that_the_filter_refuses() {
        for nested in [Nested::None, Nested::Userns, Nested::Mounts] {
            let mut explained: Vec<_> =
                stockade_policy::Agent { nested, ..Default::default() }.refused_calls().collect();
            let mut refused: Vec<_> = stockade_sandbox::refused_calls(nesting(nested))
                .iter()
                .map(|call| (call.name, call.reason))
                .collect();
            explained.sort_unstable();
            refused.sort_unstable();
            assert_eq!(explained, refused);
        }
        let agent =
            stockade_policy::Agent { backend: stockade_policy::Backend::Landlock, ..Default::default() };
        let explained = agent.refused_calls().skip(stockade_policy::Agent::default().refused_calls().count());
        let refused = stockade_sandbox::refused_when_bare().into_iter().map(|call| (call.name, call.reason));
        assert_eq!(Vec::from_iter(explained), Vec::from_iter(refused));
    }
}
