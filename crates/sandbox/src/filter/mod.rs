//! The seccomp filter. One list of rules is both compiled for the kernel and read by the observer, so
//! the two agree on what each call is.

mod bare;
mod bpf;
mod calls;
mod table;
#[cfg(test)]
mod tests;
mod watched;

use crate::plan::{Nesting, Plan, Source, Watching};
pub(crate) use bare::{Duty, What};
pub(crate) use bpf::Instruction;
pub(crate) use calls::Arch;
use calls::Syscall;
pub use table::SET_ID;
pub(crate) use watched::{Follow, Operand, Shape};

/// A condition on the low 32 bits of an argument, which are all that the kernel reads of these.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Test {
    AnyBit(u8, u32),
    NoBit(u8, u32),
    Is(u8, u32),
    IsNot(u8, u32),
}

impl Test {
    fn holds(self, args: &[u64; 6]) -> bool {
        let arg = |index: u8| args.get(usize::from(index)).map_or(0, |&arg| arg as u32);
        match self {
            Self::AnyBit(index, mask) => arg(index) & mask != 0,
            Self::NoBit(index, mask) => arg(index) & mask == 0,
            Self::Is(index, value) => arg(index) == value,
            Self::IsNot(index, value) => arg(index) != value,
        }
    }
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Action {
    /// Ends the call with an errno. Given a name, the refusal is worth a record.
    Refuse {
        errno: i32,
        name: Option<&'static str>,
    },
    Watch(Shape),
}

/// The first rule whose call and tests fit decides. A call that fits none is allowed.
#[derive(Debug)]
struct Rule {
    call: Syscall,
    tests: Vec<Test>,
    action: Action,
}

const FOREIGN: Action = Action::Refuse { errno: libc::ENOSYS, name: Some(table::FOREIGN_ABI) };
/// A call newer than our tables looks as it would on an older kernel.
const UNKNOWN: Action = Action::Refuse { errno: libc::ENOSYS, name: None };

pub(crate) struct Filter {
    rules: Vec<Rule>,
    arch: Arch,
    hear_refusals: bool,
}

impl Filter {
    pub(crate) fn new(plan: &Plan, idmapped: bool) -> Self {
        let mut rules = if idmapped { watched::shared_folders() } else { Vec::new() };
        rules.extend(match plan.bare {
            Some(_) => bare::rules(rustix::process::geteuid().is_root(), crate::confine::guards_sockets()),
            None => table::rules(plan.nesting, idmapped, plan.own_servers),
        });
        if plan.mounts.iter().any(|mount| mount.source == Source::Overlay) {
            rules.extend(watched::renames());
        }
        rules.extend(watched::rules(plan.watching, plan.programs.is_some(), plan.holds_programs));
        Self { rules, arch: Arch::NATIVE, hear_refusals: plan.watching > Watching::Needed }
    }

    pub(crate) fn hears_all_execs(&self) -> bool {
        self.hear_refusals
    }

    /// The call's name and what is done with it. `None` if it is simply allowed.
    pub(crate) fn classify(&self, call: &libc::seccomp_data) -> Option<(&'static str, Action)> {
        let number = call.nr as u32;
        if call.arch != self.arch.audit() || number >= calls::FIRST_X32 {
            return Some((table::FOREIGN_ABI, FOREIGN));
        }
        if number > calls::LAST_KNOWN {
            return Some(("unknown", UNKNOWN));
        }
        self.rules
            .iter()
            .filter(|rule| rule.call.number(self.arch) == Some(number))
            .find(|rule| rule.tests.iter().all(|test| test.holds(&call.args)))
            .map(|rule| (rule.call.name, rule.action))
    }
}

/// A system call that fails in the box, always or with certain arguments.
#[derive(Debug, Clone, Copy)]
pub struct RefusedCall {
    pub name: &'static str,
    pub reason: &'static str,
}

pub fn refused_calls(nesting: Nesting) -> Vec<RefusedCall> {
    table::listing(nesting)
}

/// Those that a box with no namespaces refuses as well.
pub fn refused_when_bare() -> Vec<RefusedCall> {
    let mut calls: Vec<_> = bare::GROUPS.iter().flat_map(table::Group::listing).collect();
    calls.dedup_by_key(|call| call.name);
    calls
}
