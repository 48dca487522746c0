//! The request of a run inside a box: a line of JSON for each box in a chain.

#![no_main]

#[path = "../../src/error.rs"]
#[allow(unused, reason = "only a part is called")]
mod error;
#[path = "../../src/run/inner/grant.rs"]
#[allow(unused, reason = "only a part is called")]
mod grant;
#[path = "../../src/inner"]
#[allow(unused, reason = "only a part is called")]
mod inner {
    pub mod wire;
}
#[path = "../../src/run/inner/view.rs"]
#[allow(unused, reason = "only a part is called")]
mod view;

use std::path::Path;
use std::sync::LazyLock;

use stockade_policy::{Caller, Entry, Found, Origin, Place, Policy, Rules, Subject, Verdict};

static FIRST: LazyLock<Rules> = LazyLock::new(|| {
    let manifest = "capabilities.network = ['*.a.test', 'b.test:8']\nlimits.max_steps = 9";
    let policy = Policy::parse(manifest, "/box.toml".as_ref(), &Caller::default()).unwrap();
    let mut rules = Rules { policy, ..Rules::default() };
    let places = [
        ("/usr", Place::System),
        ("/tmp", Place::Scratch),
        ("/h", Place::Scratch),
        ("/r", Place::Read),
        ("/r/w", Place::Write),
        ("/w", Place::Write),
        ("/w/g", Place::Guarded),
        ("/w/h", Place::Hidden),
        ("/w/h/r", Place::Read),
        ("/w/r", Place::Read),
        ("/l", Place::Link("/w".into())),
        ("/s", Place::Socket),
    ];
    rules.view.entries =
        places.map(|(path, place)| (path.into(), Entry { place, origin: Origin::Flag("") })).into();
    rules.view.home = "/h".into();
    rules
});

/// How much a box may do with what the parent has at `path`: nothing, read it, or write it.
/// A child's mounts are taken from its parent's, so a parent can share its scratch space.
fn reach(rules: &Rules, path: &Path, is_parent: bool) -> u8 {
    match rules.view.covering(path).map(|(_, entry)| &entry.place) {
        Some(Place::Scratch) if is_parent => 2,
        Some(Place::Write | Place::Socket | Place::Device | Place::Kept(_)) => 2,
        Some(Place::Read | Place::Guarded | Place::System) => 1,
        _ => 0,
    }
}

// No child gets a path, a host or a limit beyond its parent's.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parent = FIRST.clone();
    for line in data.split(|byte| *byte == b'\n') {
        let Ok(request) = serde_json::from_slice(line) else { return };
        let Ok(Ok((child, _))) = grant::grant(&parent, &request) else { return };
        for path in parent.view.entries.keys().chain(child.view.entries.keys()) {
            assert!(
                reach(&child, path, false) <= reach(&parent, path, true),
                "{path:?} in {:#?}",
                child.view
            );
        }
        for host in ["a.test", "x.a.test", "b.test", "c.test"] {
            for port in [8, 443] {
                let subject = Subject::Host { host: host.parse().unwrap(), port: Some(port) };
                let allows = |rules: &Rules| rules.decide(&subject, Found::InBox).verdict == Verdict::Allow;
                assert!(allows(&child) <= allows(&parent), "{subject}");
            }
        }
        let (has, may) = (&child.policy.limits, &parent.policy.limits);
        assert!(has.max_memory_mb <= may.max_memory_mb && has.max_steps.unwrap() <= may.max_steps.unwrap());
        parent = child;
    }
});
