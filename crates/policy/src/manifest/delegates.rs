//! Reads `[delegates.NAME]`, and the manifests that they name.

use std::fs;
use std::path::PathBuf;

use super::entry::{Entry, Part, part};
use super::field::Field;
use super::file::{self, File};
use super::keys::Kind;
use super::{Chosen, Loader, tools, values};
use crate::{Caller, Delegate, Error, MAX_GENERATIONS, Policy, Role, Source};

/// In a whole family, counting a manifest each time that it is named.
const MAX_DELEGATES: usize = 64;

#[rustfmt::skip]
pub(super) const PARTS: &[Part] = &[
    part("config", Kind::Text, "The child's manifest.").needed("\"tester.toml\""),
    part("description", Kind::Text, "What the child is good for, as the parent's model is told."),
];

/// The way from the first manifest down to the one that is being read.
#[derive(Default)]
pub(super) struct Lineage {
    /// Real paths.
    above: Vec<PathBuf>,
    count: usize,
}

/// Until [`load`], a delegate's policy holds only the path of its manifest.
pub(super) fn set(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    for table in field.entries("write [delegates.NAME] on a line of its own, with `config` below")? {
        if !table.is_table() {
            let error = Error::new("a delegate needs a name");
            return Err(table.at_name(error.hint("write [delegates.NAME], with `config` below")));
        }
        let name = table.read_name(|text| tools::word(text, "a delegate's name", 1))?;
        let title = format!("[delegates.{name}]");
        let entry = Entry::new(&title, &table, PARTS)?;
        let path = entry.need("config")?.read(|text| values::path(text, field.folder(), field.caller))?;
        let sources = vec![Source { path, bytes: Vec::new(), role: Role::Manifest }];
        policy.delegates.retain(|old| old.name != name);
        policy.delegates.push(Delegate {
            description: entry.map("description", |field| field.read(|text| Ok(text.to_owned())))?,
            policy: Box::new(Policy { sources, ..Policy::default() }),
            origin: entry.origin(),
            name,
        });
    }
    Ok(())
}

/// Reads each child's manifest. Its files join the parent's, so that they are trusted and guarded with them.
pub(super) fn load(
    policy: &mut Policy,
    caller: &Caller,
    chosen: Chosen,
    lineage: &mut Lineage,
) -> Result<(), Error> {
    let Policy { delegates, sources, .. } = policy;
    let real = |source: &Source| fs::canonicalize(&source.path).unwrap_or_else(|_| source.path.clone());
    let Some(own) = sources.first().filter(|_| !delegates.is_empty()) else { return Ok(()) };
    lineage.above.push(real(own));
    for Delegate { name, policy, origin, .. } in delegates {
        let Some(mut source) = policy.sources.pop() else { continue };
        let at = |error: Error| Error {
            message: Error::new(format!("[delegates.{name}] ({origin}): {}", error.message)).message,
            ..error
        };
        lineage.count += 1;
        if lineage.above.contains(&real(&source)) {
            let error = Error::new(format!("delegation goes round, back to {}", source.path.display()));
            return Err(at(error.hint("give the child a manifest of its own, without this table")));
        } else if lineage.above.len() > MAX_GENERATIONS || lineage.count > MAX_DELEGATES {
            let bounds =
                format!("{MAX_GENERATIONS} generations deep, and name {MAX_DELEGATES} children in all");
            return Err(at(Error::new(format!("delegation may go {bounds}")).hint("remove some of them")));
        }
        source.bytes = file::read(&source.path).map_err(at)?;
        let file = File::new(source, chosen == Chosen::ByFolder).map_err(at)?;
        **policy = Loader { caller, chosen, files: Vec::new() }.finish_in(file, lineage).map_err(at)?;
        policy.check_whole().map_err(at)?;
        if policy.agent.command.is_empty() && policy.agent.goal_command.is_empty() {
            let error = Error::new("its manifest names no program");
            return Err(at(error.hint("add command = [\"PROGRAM\"] there, under [agent]")));
        }
        for source in &policy.sources {
            if sources.iter().all(|known| known.path != source.path) {
                let role = if source.role == Role::Manifest { Role::Delegate } else { source.role };
                sources.push(Source { role, ..source.clone() });
            }
        }
    }
    lineage.above.pop();
    Ok(())
}
