use std::path::{Path, PathBuf};

use fastrand::Rng;
use stockade_policy::{Entry, Found, Grant, Origin, Place, Rules, Subject, Verdict};

use super::grant::grant;
use crate::inner::wire::{Request, Text, Word};

fn path(random: &mut Rng) -> PathBuf {
    let parts = (0..random.usize(1..4)).map(|_| if random.bool() { "a" } else { "b" });
    Path::new("/").join(parts.collect::<PathBuf>())
}

/// Whether the box reads, and whether it writes, a file that it shares with the host.
fn reach(rules: &Rules, path: &Path) -> [bool; 2] {
    let is_shared = |entry: &Entry| matches!(entry.place, Place::Read | Place::Write | Place::Guarded);
    let shared = rules.view.covering(path).is_some_and(|(_, entry)| is_shared(entry));
    [Subject::Read, Subject::Write]
        .map(|subject| shared && rules.decide(&subject(path.into()), Found::InBox).verdict == Verdict::Allow)
}

#[test]
fn no_chain_of_requests_gains_a_path_or_frees_a_pin() {
    let (mut random, mut granted) = (Rng::with_seed(8), 0);
    for _ in 0..2000 {
        let mut parent = Rules::default();
        parent.view.home = "/home".into();
        let mut set =
            |path, place| parent.view.entries.insert(path, Entry { place, origin: Origin::Flag("--x") });
        set("/usr".into(), Place::System);
        for _ in 0..5 {
            let places = [Place::Write, Place::Write, Place::Read, Place::Guarded, Place::Hidden];
            set(path(&mut random), random.choice(places).unwrap());
        }
        let all = parent.view.entries.clone();
        let is_mask = |path: &Path| all.get(path).is_some_and(|entry| entry.place == Place::Hidden);
        parent.view.entries.retain(|path, _| !path.ancestors().skip(1).any(is_mask));
        parent.view.pins.insert(path(&mut random));
        for _ in 0..3 {
            let mut paths =
                || (0..random.usize(..2)).map(|_| path(&mut random).into()).collect::<Vec<Text>>();
            let request = Request {
                command: vec![Word::Plain(Text::default())],
                fs_read: paths(),
                fs_write: paths(),
                fs_hide: paths(),
                file: Text("/usr/bin/true".into()),
                cwd: path(&mut random).into(),
                here: random.bool(),
                ..Request::default()
            };
            let Ok((child, _)) = grant(&parent, &request).unwrap() else { continue };
            granted += 1;
            for probe in (0..30).map(|_| path(&mut random).join("file")) {
                let (has, may) = (reach(&child, &probe), reach(&parent, &probe));
                assert!(
                    has[0] <= may[0] && has[1] <= may[1],
                    "{probe:?}\n{:?}\n{:?}",
                    parent.view,
                    child.view
                );
            }
            for asked in request.fs_write.iter().filter(|_| request.fs_hide.is_empty()) {
                assert!(reach(&child, asked.path())[1], "{:?}\n{:?}\n{:?}", asked.0, parent.view, child.view);
            }
            for pin in parent.view.pins.iter().filter(|pin| reach(&child, pin.parent().unwrap())[1]) {
                assert!(child.view.pins.contains(pin) || child.view.entries.contains_key(pin));
            }
            parent = child;
        }
    }
    assert!(granted > 1000, "{granted}");
}

#[test]
fn a_name_leads_to_a_private_address_only_if_the_parents_does() {
    for (declared, verdict) in
        [("*", Verdict::Deny), ("*.a.test", Verdict::Deny), ("x.a.test", Verdict::Allow)]
    {
        let (mut rules, origin) = (Rules::default(), Origin::Flag("--host"));
        rules.view.home = "/home".into();
        rules.view.entries.insert("/usr".into(), Entry { place: Place::System, origin: origin.clone() });
        rules.policy.capabilities.network.push(Grant { value: declared.parse().unwrap(), origin });
        let request = Request {
            command: vec![Word::Plain(Text::default())],
            file: Text("/usr/bin/true".into()),
            cwd: Text("/".into()),
            network: vec!["x.a.test".into()],
            ..Request::default()
        };
        for _ in 0..2 {
            rules = grant(&rules, &request).unwrap().ok().unwrap().0;
            let dial =
                |to: [u8; 4]| rules.decide_address(&"x.a.test".parse().unwrap(), 443, to.into()).verdict;
            assert_eq!([dial([93, 184, 216, 34]), dial([192, 168, 0, 9])], [Verdict::Allow, verdict]);
        }
    }
}
