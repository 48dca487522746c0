//! Compiles a filter's rules to classic BPF, as a binary search on the call's number.
//!
//! The kernel translates the code at every start, in a time that grows with its length. So neighbouring
//! numbers that end alike are one span, and branches share their returns.

use libc::{BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, SECCOMP_RET_ALLOW};
use serde::{Deserialize, Serialize};

use super::{Action, FOREIGN, Filter, Test, UNKNOWN, calls};

// Offsets in `struct seccomp_data`. Both architectures put an argument's low half first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGS: u32 = 16;
/// A branch skips at most 255 instructions, and one more may come between to reach its other target.
const REACH: usize = 254;

/// The kernel's `struct sock_filter`.
#[derive(Serialize, Deserialize)]
#[repr(C)]
pub(crate) struct Instruction {
    pub(super) code: u16,
    pub(super) jt: u8,
    pub(super) jf: u8,
    pub(super) k: u32,
}

/// The numbers from `first` up to the next span's.
struct Span<'a> {
    first: u32,
    /// The result of the first whose tests all hold.
    cases: Vec<(&'a [Test], u32)>,
    otherwise: u32,
}

impl Filter {
    pub(crate) fn compile(&self) -> Vec<Instruction> {
        let mut code = Code::default();
        let search = code.search(&self.spans());
        let native = code.load_before(NUMBER, search);
        let foreign = code.finish(self.result(FOREIGN));
        let check = code.branch(BPF_JEQ, self.arch.audit(), native, foreign);
        code.load_before(ARCH, check);
        code.0.reverse();
        code.0
    }

    fn spans(&self) -> Vec<Span<'_>> {
        let plain = |first, otherwise| Span { first, cases: Vec::new(), otherwise };
        let mut rules =
            Vec::from_iter(self.rules.iter().filter_map(|it| Some((it.call.number(self.arch)?, it))));
        rules.sort_by_key(|(number, _)| *number);
        let mut rules = rules.into_iter().peekable();
        let known = (0..=calls::LAST_KNOWN).map(|number| {
            let (mut cases, mut otherwise) = (Vec::new(), None);
            while let Some((_, rule)) = rules.next_if(|(its, _)| *its == number) {
                match (otherwise, &*rule.tests) {
                    (Some(_), _) => {}
                    (None, []) => otherwise = Some(self.result(rule.action)),
                    (None, tests) => cases.push((tests, self.result(rule.action))),
                }
            }
            Span { first: number, cases, otherwise: otherwise.unwrap_or(SECCOMP_RET_ALLOW) }
        });
        let others = [
            plain(calls::LAST_KNOWN + 1, self.result(UNKNOWN)),
            plain(calls::FIRST_X32, self.result(FOREIGN)),
        ];
        let mut spans = Vec::<Span>::new();
        for span in known.chain(others) {
            let goes_on = |last: &Span| last.cases == span.cases && last.otherwise == span.otherwise;
            if !spans.last().is_some_and(goes_on) {
                spans.push(span);
            }
        }
        spans
    }

    fn result(&self, action: Action) -> u32 {
        match action {
            Action::Refuse { errno, name } if name.is_none() || !self.hear_refusals => {
                libc::SECCOMP_RET_ERRNO | errno as u32
            }
            _ => libc::SECCOMP_RET_USER_NOTIF,
        }
    }
}

/// Instructions from the last to the first. Jumps only go forward, so each target is there before its jump.
#[derive(Default)]
struct Code(Vec<Instruction>);

/// An instruction, by how many follow it.
#[derive(Clone, Copy)]
struct Label(usize);

impl Code {
    fn search(&mut self, spans: &[Span]) -> Label {
        match spans.split_at(spans.len() / 2) {
            (_, []) => self.finish(libc::SECCOMP_RET_KILL_PROCESS),
            ([], [span, ..]) => {
                let otherwise = self.finish(span.otherwise);
                span.cases.iter().rfold(otherwise, |next, (tests, result)| self.case(tests, *result, next))
            }
            (low, high @ [middle, ..]) => {
                let (high, low) = (self.search(high), self.search(low));
                self.branch(BPF_JGE, middle.first, high, low)
            }
        }
    }

    fn case(&mut self, tests: &[Test], result: u32, otherwise: Label) -> Label {
        let all_hold = self.finish(result);
        tests.iter().rfold(all_hold, |holds, &test| {
            let (index, branch) = match test {
                Test::AnyBit(index, mask) => (index, self.branch(BPF_JSET, mask, holds, otherwise)),
                Test::NoBit(index, mask) => (index, self.branch(BPF_JSET, mask, otherwise, holds)),
                Test::Is(index, value) => (index, self.branch(BPF_JEQ, value, holds, otherwise)),
                Test::IsNot(index, value) => (index, self.branch(BPF_JEQ, value, otherwise, holds)),
            };
            self.load_before(ARGS + 8 * u32::from(index), branch)
        })
    }

    fn finish(&mut self, result: u32) -> Label {
        let known = self.0.iter().rposition(|it| u32::from(it.code) == BPF_RET && it.k == result).map(Label);
        known.filter(|&it| self.distance(it) < REACH).unwrap_or_else(|| self.push(BPF_RET, result, 0, 0))
    }

    fn branch(&mut self, kind: u32, value: u32, if_true: Label, if_false: Label) -> Label {
        let (if_true, if_false) = (self.within(REACH, if_true), self.within(REACH, if_false));
        self.push(BPF_JMP | kind, value, self.distance(if_true) as u8, self.distance(if_false) as u8)
    }

    fn load_before(&mut self, offset: u32, next: Label) -> Label {
        self.within(0, next);
        self.push(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
    }

    /// `target`, or a long jump to it.
    fn within(&mut self, most: usize, target: Label) -> Label {
        match self.distance(target) {
            far if far > most => self.push(BPF_JMP | BPF_JA, far as u32, 0, 0),
            _ => target,
        }
    }

    /// How many instructions the next one has to skip.
    fn distance(&self, to: Label) -> usize {
        self.0.len() - 1 - to.0
    }

    fn push(&mut self, code: u32, k: u32, jt: u8, jf: u8) -> Label {
        self.0.push(Instruction { code: code as u16, jt, jf, k });
        Label(self.0.len() - 1)
    }
}
