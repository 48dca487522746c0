//! Compares what two boxes may do with the host's files, sockets and programs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Concern, Escape, Rights, allows, unused};
use crate::{Entry, Found, Origin, Place, Rules, Subject};

/// What a box gets of the host's file at one path, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Access {
    None,
    /// As an unprivileged user.
    Public,
    Read,
    Write,
}

fn access(rules: &Rules, path: &Path, rights: Rights) -> Access {
    let allowed = |subject: fn(PathBuf) -> Subject| allows(rules, &subject(path.into()), Found::HostOnly);
    match rules.view.covering(path).map(|(_, entry)| &entry.place) {
        Some(Place::System) if rights == Rights::Root && allowed(Subject::Read) => Access::Public,
        Some(Place::System | Place::Read | Place::Guarded | Place::Write) if allowed(Subject::Read) => {
            if allowed(Subject::Write) {
                Access::Write
            } else {
                Access::Read
            }
        }
        // The box's own, or a device, which goes by its name.
        _ => Access::None,
    }
}

/// A file name that neither side speaks of.
fn other_name(sides: [&Rules; 2]) -> String {
    let programs = sides.iter().flat_map(|rules| rules.programs.iter().flatten().map(|grant| &grant.value));
    let paths = sides.iter().flat_map(|rules| rules.view.entries.keys()).chain(programs);
    unused("any-file", &paths.map(|path| path.to_string_lossy().into_owned()).collect::<Vec<_>>())
}

pub(super) fn paths(rules: &Rules, ceiling: &Rules, rights: Rights) -> Vec<Escape> {
    let other = other_name([rules, ceiling]);
    let points: BTreeSet<_> = rules.view.entries.keys().chain(ceiling.view.entries.keys()).collect();
    let mut escapes = Vec::new();
    // Parents come first. What one rule opens is told once, at the top.
    let mut told: Vec<(&Path, Access, &Origin)> = Vec::new();
    for path in points {
        let Some((_, Entry { place, origin })) = rules.view.covering(path) else { continue };
        let bound = ceiling.view.covering(path).map(|(_, entry)| entry);
        if *place == Place::Socket && bound.is_none_or(|entry| entry.place != Place::Socket) {
            escapes.push(Escape::of(
                Subject::Socket(path.clone()),
                "the ceiling does not declare it",
                origin,
            ));
        }
        let (has, may) = (access(rules, path, rights), access(ceiling, path, rights));
        let is_told = |(top, level, by): &(&Path, Access, &Origin)| {
            path.starts_with(top) && *level >= has && *by == origin
        };
        if has <= may || told.iter().any(is_told) {
            continue;
        }
        told.push((path, has, origin));
        // The ceiling's box may have a folder of that name, without the host's files in it.
        let is_own = ceiling.view.entries.get(path).is_some_and(|entry| is_own_folder(&entry.place));
        let is_shell = may == Access::None && (is_own || ceiling.view.leads_to_entry(path));
        let example = if is_shell { path.join(&other) } else { path.clone() };
        if may == Access::None || has == Access::Read {
            escapes.push(Escape::of(Subject::Read(example.clone()), why_not(bound, Access::Read), origin));
        }
        if has == Access::Write {
            escapes.push(Escape::of(Subject::Write(example), why_not(bound, has), origin));
        }
    }
    for pin in &ceiling.view.pins {
        let Some((at, Entry { place: Place::Write, origin })) = rules.view.covering(pin) else { continue };
        let is_told = told.iter().any(|(path, ..)| path.starts_with(pin) || pin.starts_with(path));
        if at != pin && !rules.view.pins.contains(pin) && !is_told {
            let reason = "the ceiling keeps it from being renamed, as it leads to something protected";
            escapes.push(Escape::of(Subject::Write(pin.clone()), reason, origin));
        }
    }
    escapes
}

fn is_own_folder(place: &Place) -> bool {
    matches!(place, Place::Scratch | Place::Kept(_) | Place::Sealed)
}

fn why_not(bound: Option<&Entry>, wanted: Access) -> String {
    let Some(Entry { place, origin }) = bound else { return "the ceiling does not grant it".into() };
    match place {
        Place::Hidden => format!("the ceiling hides it ({origin})"),
        Place::Guarded => format!("the ceiling guards it ({origin})"),
        Place::System if wanted == Access::Read => {
            "this grant reads it as root, and the ceiling only as an unprivileged user".into()
        }
        Place::Read | Place::System => format!("the ceiling lets it only be read ({origin})"),
        Place::Sealed => "the ceiling does not grant it".into(),
        _ => "the ceiling does not grant the host's, and gives the box one of its own".into(),
    }
}

/// Only the lists are compared: a program that the ceiling does not even show escapes as a read.
pub(super) fn programs(rules: &Rules, ceiling: &Rules) -> Vec<Escape> {
    if ceiling.programs.is_none() {
        return Vec::new();
    }
    let other = other_name([rules, ceiling]);
    let bounded = Rules { programs: ceiling.programs.clone(), ..rules.clone() };
    let gets_out = |path: &Path| {
        let subject = Subject::Exec(path.into());
        allows(rules, &subject, Found::InBox) && !allows(&bounded, &subject, Found::InBox)
    };
    // The first thing at or below `top` that only the manifest may run.
    let example = |top: &Path| {
        let entries = rules.view.entries.keys().filter(|path| path.starts_with(top));
        let places = [top].into_iter().chain(entries.map(PathBuf::as_path));
        places.flat_map(|path| [path.to_owned(), path.join(&other)]).find(|path| gets_out(path))
    };

    let Some(listed) = &rules.programs else {
        let usual = Some(Path::new("/usr/bin").join(&other)).filter(|path| gets_out(path));
        let escape = |path| Escape {
            what: Concern::Subject(Subject::Exec(path)),
            reason: "with no exec list any program may run, and the ceiling has a list".into(),
            origin: None,
        };
        return usual.or_else(|| example(Path::new("/"))).map(escape).into_iter().collect();
    };
    let escape = |program: &crate::Grant<PathBuf>| {
        // A bare name is that of a program which this machine lacks. Only the same name is sure to cover it.
        let path = if program.value.is_relative() {
            let mut bound = ceiling.programs.iter().flatten();
            let is_covered = bound.any(|other| other.value == program.value || other.value == Path::new("/"));
            (!is_covered).then(|| program.value.clone())
        } else {
            example(&program.value)
        };
        Some(Escape::of(Subject::Exec(path?), "it is not on the ceiling's exec list", &program.origin))
    };
    listed.iter().filter_map(escape).collect()
}
