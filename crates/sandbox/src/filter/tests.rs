//! Runs the compiled filter for both architectures in a small BPF interpreter.

use super::*;

fn filters() -> Vec<Filter> {
    let mut filters = Vec::new();
    for arch in [Arch::X86_64, Arch::Aarch64] {
        for (strict, watching) in [(false, Watching::Needed), (true, Watching::All)] {
            let mut rules = bare::rules(strict, !strict);
            rules.extend(watched::rules(watching, strict, false));
            filters.push(Filter { rules, arch, hear_refusals: strict });
        }
        for nesting in [Nesting::None, Nesting::Userns, Nesting::Mounts] {
            for (watching, strict) in
                [(Watching::Needed, false), (Watching::Light, false), (Watching::All, true)]
            {
                let mut rules = if strict { watched::shared_folders() } else { Vec::new() };
                rules.extend(table::rules(nesting, strict, !strict));
                rules.extend(watched::renames().into_iter().filter(|_| strict));
                rules.extend(watched::rules(watching, strict, false));
                filters.push(Filter { rules, arch, hear_refusals: watching > Watching::Needed });
            }
        }
    }
    filters
}

fn run(code: &[Instruction], call: &libc::seccomp_data) -> u32 {
    let (mut at, mut value) = (0, 0);
    loop {
        let step = &code[at];
        let branch = |taken| usize::from(if taken { step.jt } else { step.jf });
        at += 1 + match u32::from(step.code) {
            libc::BPF_RET => return step.k,
            0x20 => {
                value = match step.k {
                    0 => call.nr as u32,
                    4 => call.arch,
                    offset => call.args[(offset as usize - 16) / 8] as u32,
                };
                0
            }
            0x05 => step.k as usize,
            0x15 => branch(value == step.k),
            0x35 => branch(value >= step.k),
            0x45 => branch(value & step.k != 0),
            other => panic!("unknown instruction {other:#x}"),
        };
    }
}

/// Long enough that branches cannot reach their targets.
fn random_filter(random: &mut fastrand::Rng) -> Filter {
    let known = Vec::from_iter(filters().iter().flat_map(|filter| &filter.rules).map(|rule| rule.call));
    let rule = |_| {
        let count = random.usize(..4);
        let test = |_| {
            let kind =
                random.choice([Test::AnyBit as fn(u8, u32) -> Test, Test::NoBit, Test::Is, Test::IsNot]);
            kind.unwrap()(random.u8(..6), random.choice([0, 1, 2, 6, 16]).unwrap())
        };
        let tests = Vec::from_iter((0..count).map(test));
        let action = Action::Refuse { errno: random.i32(1..40), name: None };
        Rule { call: *random.choice(&known).unwrap(), tests, action }
    };
    Filter { rules: (0..300).map(rule).collect(), arch: Arch::X86_64, hear_refusals: false }
}

#[test]
fn the_compiled_filter_does_what_the_rules_say() {
    let mut random = fastrand::Rng::with_seed(7);
    let telling =
        [0, 1, 2, 6, 10, 16, 0o100, 0o2755, 0o4755, 0x1000, 0x5412, 0x1000_0000, 0x2000_0000, -100i64 as u64];
    let long = Vec::from_iter((0..10).map(|_| random_filter(&mut random)));
    assert!(long.iter().all(|filter| filter.compile().iter().any(|step| step.code == 0x05)));
    for filter in filters().into_iter().chain(long) {
        let code = filter.compile();
        for number in (0..520).chain([0x3fff_ffff, 0x4000_0000, 0x4000_0001, u32::MAX]) {
            for _ in 0..40 {
                let args = [(); 6].map(|()| random.choice(telling).unwrap() ^ (random.u64(..) << 32));
                let arch = if random.u8(..20) == 0 { 0x4000_0003 } else { filter.arch.audit() };
                let call = libc::seccomp_data { nr: number as i32, arch, instruction_pointer: 0, args };
                let expected = match filter.classify(&call) {
                    None => libc::SECCOMP_RET_ALLOW,
                    Some((_, Action::Refuse { errno, name })) if name.is_none() || !filter.hear_refusals => {
                        libc::SECCOMP_RET_ERRNO | errno as u32
                    }
                    Some(_) => libc::SECCOMP_RET_USER_NOTIF,
                };
                assert_eq!(run(&code, &call), expected, "call {number} with {args:x?} on {:?}", filter.arch);
            }
        }
    }
}

#[test]
fn the_numbers_match_an_independent_table() {
    for call in filters().iter().flat_map(|filter| &filter.rules).map(|rule| rule.call) {
        let x86_64 = call.name.parse::<syscalls::x86_64::Sysno>().ok().map(|known| known.id() as u32);
        let name = if call.name == "newfstatat" { "fstatat" } else { call.name };
        let aarch64 = name.parse::<syscalls::aarch64::Sysno>().ok().map(|known| known.id() as u32);
        assert_eq!(
            (call.number(Arch::X86_64), call.number(Arch::Aarch64)),
            (x86_64, aarch64),
            "{}",
            call.name
        );
    }
}

#[test]
fn no_box_can_listen_to_its_own_calls_once_the_supervisor_has_gone() {
    for filter in filters() {
        let (nr, arch) = (calls::seccomp.number(filter.arch).unwrap() as i32, filter.arch.audit());
        let install = |flags| {
            let args = [1, flags, 0, 0, 0, 0];
            run(&filter.compile(), &libc::seccomp_data { nr, arch, instruction_pointer: 0, args })
        };
        assert_eq!(install(8 | 16), libc::SECCOMP_RET_ERRNO | libc::EBUSY as u32);
        assert_eq!(install(1), libc::SECCOMP_RET_ALLOW);
    }
}
