//! Compiles a filter's rules to classic BPF, as a binary search on the call's number.

use std::collections::BTreeMap;

use libc::{
    BPF_ABS, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, sock_filter,
};

use super::{Action, FOREIGN, Filter, Rule, Test, UNKNOWN, calls};

// Offsets in `struct seccomp_data`. Both architectures put an argument's low half first.
const NUMBER: u32 = 0;
const ARCH: u32 = 4;
const ARGS: u32 = 16;

impl Filter {
    pub(crate) fn compile(&self) -> Vec<sock_filter> {
        let mut by_number = BTreeMap::<u32, Vec<&Rule>>::new();
        for rule in &self.rules {
            if let Some(number) = rule.call.number(self.arch) {
                by_number.entry(number).or_default().push(rule);
            }
        }
        let mut code = vec![
            load(ARCH),
            jump(BPF_JEQ, self.arch.audit(), 1, 0),
            self.finish(FOREIGN),
            load(NUMBER),
            jump(BPF_JGE, calls::FIRST_X32, 0, 1),
            self.finish(FOREIGN),
            jump(BPF_JGT, calls::LAST_KNOWN, 0, 1),
            self.finish(UNKNOWN),
        ];
        code.extend(self.search(&Vec::from_iter(by_number)));
        code
    }

    fn search(&self, calls: &[(u32, Vec<&Rule>)]) -> Vec<sock_filter> {
        match calls.split_at(calls.len() / 2) {
            (_, []) => vec![allow()],
            ([], [(number, rules), ..]) => {
                let mut body: Vec<_> = rules.iter().flat_map(|rule| self.rule(rule)).collect();
                // A call has a handful of short rules, so the jump fits.
                body.insert(0, jump(BPF_JEQ, *number, 0, body.len() as u8));
                body.push(allow());
                body
            }
            (low, high @ [(middle, _), ..]) => {
                let low = self.search(low);
                let branch = match u8::try_from(low.len()) {
                    Ok(near) => vec![jump(BPF_JGE, *middle, near, 0)],
                    Err(_) => vec![jump(BPF_JGE, *middle, 0, 1), jump(BPF_JA, low.len() as u32, 0, 0)],
                };
                [branch, low, self.search(high)].concat()
            }
        }
    }

    /// Finishes if all the rule's tests hold, and otherwise falls through.
    fn rule(&self, rule: &Rule) -> Vec<sock_filter> {
        let mut code = vec![self.finish(rule.action)];
        for &test in rule.tests.iter().rev() {
            let past = code.len() as u8;
            let (index, branch) = match test {
                Test::AnyBit(index, mask) => (index, jump(BPF_JSET, mask, 0, past)),
                Test::NoBit(index, mask) => (index, jump(BPF_JSET, mask, past, 0)),
                Test::Is(index, value) => (index, jump(BPF_JEQ, value, 0, past)),
                Test::IsNot(index, value) => (index, jump(BPF_JEQ, value, past, 0)),
            };
            code.splice(..0, [load(ARGS + 8 * u32::from(index)), branch]);
        }
        code
    }

    fn finish(&self, action: Action) -> sock_filter {
        let result = match action {
            Action::Refuse { errno, name } if name.is_none() || !self.hear_refusals => {
                libc::SECCOMP_RET_ERRNO | errno as u32
            }
            _ => libc::SECCOMP_RET_USER_NOTIF,
        };
        sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: result }
    }
}

fn allow() -> sock_filter {
    sock_filter { code: BPF_RET as u16, jt: 0, jf: 0, k: libc::SECCOMP_RET_ALLOW }
}

fn load(offset: u32) -> sock_filter {
    sock_filter { code: (BPF_LD | BPF_W | BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

fn jump(kind: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    sock_filter { code: (BPF_JMP | kind) as u16, jt: if_true, jf: if_false, k: value }
}
