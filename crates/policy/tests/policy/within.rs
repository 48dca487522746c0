//! The ceiling check, held against asking `decide` about everything in a small world.

use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use fastrand::Rng;
use stockade_policy::{Concern, Entry, Found, Grant, Host, Origin, Place, Rights, Rules, Subject, Verdict};

use crate::rules;

const PLACES: &[Place] = &[
    Place::System,
    Place::Read,
    Place::Write,
    Place::Write,
    Place::Guarded,
    Place::Hidden,
    Place::Scratch,
    Place::Sealed,
    Place::Socket,
];
#[rustfmt::skip]
const RULES: &[&str] = &[
    "*", "*:22", "*:443", "*.example", "*.a.example", "*.a.example:22", "*.localhost", "a.example", "a.example:443",
    "a.example:80", "b.a.example", "b.a.example:22", "any-host.example", "localhost:22", "localhost:80", "127.0.0.1",
    "127.0.0.1:22", "[::1]:22", "10.0.0.1", "10.0.0.1:22", "8.8.8.8",
];
#[rustfmt::skip]
const HOSTS: &[&str] = &[
    "example", "a.example", "b.a.example", "c.a.example", "c.b.a.example", "z.example", "z.test", "any-host.example",
    "z.localhost", "localhost", "127.0.0.1", "::1", "10.0.0.1", "8.8.8.8", "9.9.9.9",
];
const PINS: &[&str] = &["127.0.0.1", "127.0.0.1:22", "10.0.0.1", "8.8.8.8"];
/// What DNS might say of a name.
const ANSWERS: &[&str] = &["9.9.9.9", "10.9.9.9", "127.0.0.1", "169.254.0.9"];
const DEVICES: &[&str] = &["gpu", "kvm", "dri/card0", "nvidia0", "net/tun"];

/// Each part has a seed of its own, so two sides can be alike in all but a few.
fn side(seeds: &[u64; 12]) -> Rules {
    let mut parts = seeds.iter().map(|seed| Rng::with_seed(*seed));
    let mut part = || parts.next().unwrap();
    let some = |rng: &mut Rng, among: &[&'static str], most| -> Vec<&str> {
        (0..rng.usize(..=most)).map(|_| *rng.choice(among).unwrap()).collect()
    };
    let network =
        [some(&mut part(), RULES, 2), some(&mut part(), RULES, 2), some(&mut part(), RULES, 1)].concat();
    let (devices, publish) = (some(&mut part(), DEVICES, 2), some(&mut part(), &["80", "81"], 1).join(","));
    let mut text =
        format!("[capabilities]\nnetwork = {network:?}\ndevices = {devices:?}\npublish = [{publish}]\n");
    let mut rng = part();
    text += "[network.resolve]\n";
    for name in ["a.example", "c.a.example"] {
        text.extend(some(&mut rng, PINS, 1).iter().map(|pin| format!("{name:?} = {pin:?}\n")));
    }
    text += &format!("[agent]\nnested = {:?}\n", part().choice(["none", "userns", "mounts"]).unwrap());

    let mut rules = rules(&text);
    let origin = |rng: &mut Rng| Origin::Manifest { file: Path::new("/m").into(), line: rng.u32(1..4) };
    let path = |rng: &mut Rng| -> PathBuf {
        ["/"].into_iter().chain((0..rng.usize(1..=3)).map(|_| rng.choice(["a", "b"]).unwrap())).collect()
    };
    for mut rng in [part(), part(), part(), part()] {
        for _ in 0..rng.usize(..=2) {
            let entry = Entry { place: rng.choice(PLACES).unwrap().clone(), origin: origin(&mut rng) };
            rules.view.entries.insert(path(&mut rng), entry);
        }
    }
    let mut rng = part();
    let listed =
        (0..rng.usize(..3)).map(|_| Grant { value: path(&mut rng), origin: origin(&mut rng) }).collect();
    rules.programs = Some(listed).filter(|_| rng.u8(..4) > 0);
    rules
}

fn subjects() -> Vec<Subject> {
    let mut paths = vec![PathBuf::from("/")];
    for depth in 1..=4 {
        let parents: Vec<_> = paths.iter().filter(|path| path.iter().count() == depth).cloned().collect();
        paths.extend(parents.iter().flat_map(|parent| ["a", "b", "z"].map(|name| parent.join(name))));
    }
    let kinds = [Subject::Read, Subject::Write, Subject::Exec, Subject::Socket];
    let mut all: Vec<_> = paths.iter().flat_map(|path| kinds.map(|kind| kind(path.clone()))).collect();
    for host in HOSTS {
        let ports = [None, Some(22), Some(80), Some(443), Some(9)];
        all.extend(ports.map(|port| Subject::Host { host: host.parse().unwrap(), port }));
    }
    all.extend(DEVICES.iter().chain(&["kfd"]).map(|name| Subject::Device((*name).into())));
    all.extend([80, 81].map(Subject::Publish));
    all.extend(["unshare", "mount", "ptrace"].map(|name| Subject::Syscall(name.into())));
    all
}

/// Whether `decide` allows it. For a file or a socket, that means the host's own.
fn allows(rules: &Rules, subject: &Subject) -> bool {
    let place = subject.path().and_then(|path| rules.view.covering(path)).map(|(_, entry)| &entry.place);
    let is_hosts = matches!(place, Some(Place::System | Place::Read | Place::Write | Place::Guarded));
    let decide = |found| rules.decide(subject, found).verdict == Verdict::Allow;
    match subject {
        Subject::Read(_) | Subject::Write(_) | Subject::Exec(_) => is_hosts && decide(Found::HostOnly),
        Subject::Socket(_) => decide(Found::HostOnly),
        _ => decide(Found::InBox),
    }
}

/// Where a connection to `host` may end up.
fn ends(rules: &Rules, host: &Host, port: u16) -> Vec<SocketAddr> {
    let may = |address: &IpAddr| rules.decide_address(host, port, *address).verdict == Verdict::Allow;
    match (rules.pinned(host, port), host) {
        (Some(pin), _) => [pin].into_iter().filter(|pin| may(&pin.ip())).collect(),
        (None, Host::Address(_)) => Vec::new(),
        (None, Host::Name(_)) => {
            let answers = ANSWERS.iter().map(|address| address.parse().unwrap());
            answers.filter(may).map(|address| SocketAddr::new(address, port)).collect()
        }
    }
}

/// Where `host` leads under `rules`, and not under `ceiling`.
fn ends_beyond(rules: &Rules, ceiling: &Rules, host: &Host, port: u16) -> Vec<Subject> {
    let bound = ends(ceiling, host, port);
    let beyond = ends(rules, host, port).into_iter().filter(|end| !bound.contains(end));
    let beyond = beyond.map(|end| Subject::Host { host: end.ip().into(), port: Some(end.port()) });
    beyond.filter(|address| rules.pinned(host, port).is_none() || !allows(ceiling, address)).collect()
}

fn gets_out(rules: &Rules, ceiling: &Rules, subject: &Subject) -> bool {
    let by_address = matches!(subject, Subject::Host { host, port: Some(port) }
        if !ends_beyond(rules, ceiling, host, *port).is_empty());
    allows(rules, subject) && !allows(ceiling, subject) || by_address
}

/// The box may also run what it puts into its own space, and reach an address by way of a pin.
fn is_true(rules: &Rules, ceiling: &Rules, printed: &Subject) -> bool {
    let runs = |rules: &Rules| rules.decide(printed, Found::InBox).verdict == Verdict::Allow;
    let by_pin = rules.policy.network.resolve.keys().any(|name| {
        let beyond = |port| ends_beyond(rules, ceiling, &Host::Name(name.clone()), port);
        [22, 80, 443].into_iter().any(|port| beyond(port).contains(printed))
    });
    gets_out(rules, ceiling, printed) || by_pin || printed.kind() == "exec" && runs(rules) && !runs(ceiling)
}

#[test]
fn it_never_passes_a_manifest_that_allows_more_and_all_that_it_prints_escapes() {
    let (subjects, mut passed, mut failed) = (subjects(), 0, 0);
    for seed in 0..2500 {
        let mut rng = Rng::with_seed(seed);
        let mut seeds = [0; 12].map(|_| rng.u64(..));
        let manifest = side(&seeds);
        assert_eq!(manifest.escapes(&manifest, Rights::Root), [], "seed {seed}: not within itself");
        for _ in 0..rng.usize(1..=2) {
            seeds[rng.usize(..12)] = rng.u64(..);
        }
        let ceiling = side(&seeds);
        let context = || format!("seed {seed}\n{manifest:?}\n{ceiling:?}");

        let escapes = manifest.escapes(&ceiling, Rights::User);
        if escapes.is_empty() {
            passed += 1;
            let missed = subjects.iter().find(|subject| gets_out(&manifest, &ceiling, subject));
            assert_eq!(missed, None, "{}", context());
        } else {
            failed += 1;
        }
        for escape in escapes {
            match escape.what {
                Concern::Subject(subject) => {
                    assert!(is_true(&manifest, &ceiling, &subject), "{subject} stays inside: {}", context());
                    assert_eq!(Subject::parse(&subject.to_string(), &crate::caller()).unwrap(), subject);
                }
                Concern::Key(key) => {
                    assert_eq!(key, "agent.nested");
                    assert!(manifest.policy.agent.nested > ceiling.policy.agent.nested);
                }
            }
        }
    }
    assert!(passed > 500 && failed > 500, "{passed} passed and {failed} failed");
}

pub fn escapes(manifest: &str, ceiling: &str) -> Vec<String> {
    let escapes = rules(manifest).escapes(&rules(ceiling), Rights::User);
    let name = |what| match what {
        Concern::Subject(subject) => subject.to_string(),
        Concern::Key(key) => key.to_owned(),
    };
    escapes.into_iter().map(|escape| name(escape.what)).collect()
}

#[test]
fn each_looser_setting_is_named_by_its_key_and_a_tighter_one_passes() {
    for (key, loose, tight) in [
        ("agent.nested", "agent.nested = 'userns'", ""),
        ("agent.nested", "agent.nested = 'mounts'", "agent.nested = 'userns'"),
        ("agent.home", "agent.home = 'persistent'", ""),
        ("agent.pass_env", "agent.pass_env = ['CI', 'TOKEN']", "agent.pass_env = ['CI']"),
        ("network.loopback", "", "network.loopback = 'services'"),
        ("policy.on_denial", "policy.on_denial = 'warn'", ""),
        ("policy.on_denial", "", "policy.on_denial = 'abort'"),
        ("policy.observe", "policy.observe = 'off'", ""),
        ("policy.observe", "", "policy.observe = 'all'"),
        ("policy.quiet", "policy.quiet = ['host:*']", ""),
        ("limits.max_wall_sec", "", "limits.max_wall_sec = 60"),
        ("limits.max_output_kb", "limits.max_output_kb = 2", "limits.max_output_kb = 1"),
        ("limits.max_memory_mb", "limits.max_memory_mb = 2049", ""),
        ("limits.max_cpu_sec", "", "limits.max_cpu_sec = 1"),
        ("limits.max_processes", "", "limits.max_processes = 100"),
        ("limits.max_open_files", "", "limits.max_open_files = 100"),
        ("limits.max_file_mb", "", "limits.max_file_mb = 1"),
        ("limits.max_record_mb", "", "limits.max_record_mb = 1"),
        ("limits.max_upload_kb", "", "limits.max_upload_kb = 1"),
        ("limits.max_steps", "limits.max_steps = 2", "limits.max_steps = 1"),
        ("limits.max_tokens", "", "limits.max_tokens = 1"),
        ("limits.max_cost_usd", "limits.max_cost_usd = 0.51", "limits.max_cost_usd = 0.5"),
        ("limits.max_cost_usd_per_day", "", "limits.max_cost_usd_per_day = 1"),
        ("limits.max_cost_usd_per_month", "", "limits.max_cost_usd_per_month = 1"),
        ("network.ca_files", "network.ca_files = ['ca.pem']", ""),
    ] {
        assert_eq!(escapes(loose, tight), [key], "{loose} within {tight}");
        assert_eq!(escapes(tight, loose), [""; 0], "{tight} within {loose}");
    }
}

#[test]
fn hosts_are_compared_by_what_they_can_reach() {
    let long = format!("*.{}example", format!("{}.", "a".repeat(60)).repeat(4));
    let cases: [(&str, &str, &[&str]); 7] = [
        ("*.a.example:443", "*.example", &[]),
        ("a.example", "a.example:443", &["host:a.example:80"]),
        ("*.example", "a.example", &["host:any-host.example:443"]),
        ("a.example", "*", &["host:a.example:443"]),
        ("localhost:22", "127.0.0.1:22", &["host:[::1]:22"]),
        ("10.0.0.1:22", "*:22", &["host:10.0.0.1:22"]),
        (&long, "a.example", &["capabilities.network"]),
    ];
    for (manifest, ceiling, expected) in cases {
        let [manifest, ceiling] =
            [manifest, ceiling].map(|host| format!("capabilities.network = ['{host}']"));
        assert_eq!(escapes(&manifest, &ceiling), expected, "{manifest} within {ceiling}");
    }
    let plain = "capabilities.network = ['a.example:443']";
    let pinned = format!("{plain}\nnetwork.resolve.'a.example' = '127.0.0.1:22'");
    assert_eq!(escapes(&pinned, plain), ["host:127.0.0.1:22"]);
    assert_eq!(escapes(plain, &pinned), ["host:a.example:443"]);
}

#[test]
fn roots_grant_inside_a_system_folder_shows_more_than_the_folder() {
    let showing = |path: &str, place| {
        let mut rules = Rules::default();
        rules.view.entries.insert(path.into(), Entry { place, origin: Origin::Flag("--read") });
        rules
    };
    let (manifest, ceiling) = (showing("/etc/shadow", Place::Read), showing("/etc", Place::System));
    assert_eq!(manifest.escapes(&ceiling, Rights::User), []);
    let escapes = manifest.escapes(&ceiling, Rights::Root);
    assert_eq!(escapes[0].what, Concern::Subject(Subject::Read("/etc/shadow".into())));
}
