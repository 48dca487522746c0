//! Random fleets, each held against a simulation that shares no code with the check.
//!
//! The simulation moves a mark between boxes, single files and single servers until nothing changes. What a box may
//! read, write or reach is asked of the rules that a run of it would enforce.

use std::collections::BTreeSet;
use std::path::Path;

use fastrand::Rng;
use stockade_host::Purpose;
use stockade_policy::fleet::{Change, Findings, Fleet};
use stockade_policy::{Caller, Found, Place, Policy, Subject, Verdict};

use crate::support::World;

const FOLDERS: &[&str] = &["d", "d/raw", "d/raw/deep", "d/a", "d/a/in", "d/b", "e", "e/c", "f"];
/// To `d/a`, `d/raw` and `e/c`.
const LINKS: &[&str] = &["to-a", "to-raw", "f/to-c"];
const RULES: &[&str] =
    &["a.test", "x.a.test", "*.a.test", "*.x.a.test", "b.test", "*", "localhost:7001", "127.0.0.1:7002"];
const SERVERS: &[&str] = &[
    "a.test:443",
    "x.a.test:443",
    "y.a.test:443",
    "z.x.a.test:443",
    "b.test:443",
    "c.test:443",
    "127.0.0.1:7001",
    "127.0.0.1:7002",
];
const FILTERS: &[&str] = &["", "", "scrub", "ask", "schema:tight.json", "schema:loose.json"];

/// Entries of `[capabilities]`, by key.
type Grants = Vec<(&'static str, String)>;

#[derive(Clone, Debug, Default)]
struct Agent {
    grants: Grants,
    /// The name of its persistent home.
    home: Option<&'static str>,
    asks: bool,
    tool: Option<Grants>,
    /// A delegate, with the name of its persistent home.
    child: Option<&'static str>,
}

#[derive(Clone, Debug)]
struct Case {
    agents: Vec<Agent>,
    channels: Vec<(usize, usize, &'static str)>,
    unless: Vec<&'static str>,
    /// The rule is about `b.test` alone.
    is_narrow: bool,
}

fn grants(rng: &mut Rng, most: usize) -> Grants {
    let path =
        |rng: &mut Rng| if rng.u8(..5) == 0 { rng.choice(LINKS) } else { rng.choice(FOLDERS) }.unwrap();
    let grant = |rng: &mut Rng| match rng.u8(..12) {
        0..4 => ("fs_read", format!("./{}", path(rng))),
        4..7 => ("fs_write", format!("./{}", path(rng))),
        7..9 => ("fs_hide", format!("./{}", path(rng))),
        _ => ("network", rng.choice(RULES).unwrap().to_string()),
    };
    let all: BTreeSet<_> = (0..rng.usize(1..=most)).map(|_| grant(rng)).collect();
    all.into_iter().collect()
}

impl Case {
    fn random(rng: &mut Rng) -> Case {
        let agent = |rng: &mut Rng| Agent {
            grants: [grants(rng, 3), Vec::from_iter((rng.u8(..10) == 0).then(|| ("publish", "7001".into())))]
                .concat(),
            home: (rng.u8(..4) == 0).then(|| rng.choice(["one", "two"]).unwrap()),
            asks: rng.u8(..15) == 0,
            tool: (rng.u8(..6) == 0).then(|| grants(rng, 2)),
            child: (rng.u8(..6) == 0).then(|| rng.choice(["one", "two"]).unwrap()),
        };
        let mut agents: Vec<_> = (0..rng.usize(2..6)).map(|_| agent(rng)).collect();
        // Most agents get either the data or a way out, so that routes are long.
        let is_data = |path: &str| path == "./d" || path.contains("raw");
        for (number, agent) in agents.iter_mut().enumerate().filter(|_| rng.u8(..5) > 0) {
            agent.grants.retain(|(key, entry)| if number == 0 { *key != "network" } else { !is_data(entry) });
            if number == 0 && !agent.grants.iter().any(|(_, entry)| is_data(entry)) {
                agent.grants.push(("fs_read", "./d/raw".into()));
            }
        }
        let pairs = (0..agents.len()).flat_map(|from| (0..agents.len()).map(move |to| (from, to)));
        let mut channel =
            |(from, to)| (from != to && rng.u8(..4) == 0).then(|| (from, to, *rng.choice(FILTERS).unwrap()));
        let channels = pairs.filter_map(&mut channel).collect();
        let unless = ["schema", "scrub", "ask"].into_iter().filter(|_| rng.bool()).collect();
        Case { agents, channels, unless, is_narrow: rng.bool() }
    }

    fn write(&self, world: &World) {
        let mut fleet = String::new();
        for (number, agent) in self.agents.iter().enumerate() {
            let mut text = manifest(&agent.grants, agent.home, agent.asks);
            if let Some(tool) = &agent.tool {
                text += &format!("[tools.t]\ncommand = ['true']\n[tools.t.capabilities]\n{}", lists(tool));
            }
            if let Some(home) = agent.child {
                world.write(&format!("{home}.toml"), manifest(&Vec::new(), Some(home), false));
                text += &format!("[delegates.c]\nconfig = '{home}.toml'\n");
            }
            world.write(&format!("a{number}.toml"), text);
            fleet += &format!("[agents.a{number}]\nconfig = 'a{number}.toml'\n");
        }
        for (from, to, filter) in &self.channels {
            let filter = if filter.is_empty() { String::new() } else { format!("filter = '{filter}'\n") };
            fleet += &format!("[[channels]]\nfrom = 'a{from}'\nto = 'a{to}'\n{filter}");
        }
        let to = if self.is_narrow { "host:b.test" } else { "outside" };
        world.write(
            "fleet.toml",
            fleet + &format!("[[never]]\nfrom = 'read:./d/raw'\nto = '{to}'\nunless = {:?}\n", self.unless),
        );
    }

    fn check(&self, world: &World, caller: &Caller) -> Findings {
        self.write(world);
        let fleet = Fleet::load(Path::new("fleet.toml"), caller).unwrap();
        let parties = fleet.parties();
        fleet.check(
            &parties,
            &stockade_host::footprints(&fleet, &parties, caller, (1000, 1000)).unwrap(),
            caller,
        )
    }

    /// No run of the fleet as it was last written would be refused for showing more than the check counted.
    fn would_start(caller: &Caller) {
        let fleet = Fleet::load(Path::new("fleet.toml"), caller).unwrap();
        let footprints = stockade_host::footprints(&fleet, &fleet.parties(), caller, (1000, 1000)).unwrap();
        for (agent, member) in fleet.agents.iter().enumerate() {
            let survey = stockade_host::survey(member.policy.clone(), caller, 1000, 1000, Purpose::Report);
            footprints.sight(agent).admit(&survey.unwrap().rules.view).unwrap();
        }
    }

    /// Whether the mark gets out, and which agents get it.
    fn simulate(&self, world: &World, caller: &Caller) -> (bool, BTreeSet<String>) {
        let mut moves: Vec<(String, String)> = Vec::new();
        for (number, agent) in self.agents.iter().enumerate() {
            let name = format!("a{number}");
            moves.extend(self.moves_of(
                &name,
                &manifest(&agent.grants, agent.home, agent.asks),
                world,
                caller,
            ));
            let tool = agent.tool.iter().map(|grants| ("tool", manifest(grants, None, false)));
            let child = agent.child.map(|home| ("child", manifest(&Vec::new(), Some(home), false)));
            for (kind, text) in tool.chain(child) {
                let own = format!("{kind} of {name}");
                moves.extend(self.moves_of(&own, &text, world, caller));
                moves.extend([(name.clone(), own.clone()), (own, name.clone())]);
            }
        }
        for (from, to, filter) in &self.channels {
            if !self.unless.iter().any(|kind| filter.starts_with(kind) && !filter.contains("loose")) {
                moves.push((format!("a{from}"), format!("a{to}")));
            }
        }
        let mut marked = BTreeSet::from(["d/raw".to_owned(), "d/raw/deep".to_owned()]);
        while let Some((_, to)) =
            moves.iter().find(|(from, to)| marked.contains(from) && !marked.contains(to))
        {
            marked.insert(to.clone());
        }
        let agents = (0..self.agents.len()).map(|number| format!("a{number}"));
        (marked.contains("out"), agents.filter(|name| marked.contains(name)).collect())
    }

    fn moves_of(&self, name: &str, manifest: &str, world: &World, caller: &Caller) -> Vec<(String, String)> {
        let policy = Policy::parse(manifest, Path::new("simulated.toml"), caller).unwrap();
        let rules = stockade_host::survey(policy, caller, 1000, 1000, Purpose::Report).unwrap().rules;
        let may = |subject: String| {
            let verdict = rules.decide(&Subject::parse(&subject, caller).unwrap(), Found::InBox).verdict;
            matches!(verdict, Verdict::Allow | Verdict::Ask)
        };
        let (mut moves, pair) = (Vec::new(), |from: &str, to: &str| (from.to_owned(), to.to_owned()));
        for folder in FOLDERS {
            let file = world.path(&format!("{folder}/file"));
            let place = rules.view.covering(Path::new(&file)).map(|(_, entry)| &entry.place);
            moves.extend(matches!(place, Some(Place::Read | Place::Write)).then(|| pair(folder, name)));
            moves.extend(matches!(place, Some(Place::Write)).then(|| pair(name, folder)));
        }
        for server in SERVERS {
            if may(format!("host:{server}")) || *server == "127.0.0.1:7001" && may("publish:7001".into()) {
                moves.extend([pair(name, server), pair(server, name)]);
                moves.extend((!self.is_narrow || *server == "b.test:443").then(|| pair(name, "out")));
            }
        }
        for entry in rules.view.entries.values() {
            if let Place::Kept(home) = &entry.place {
                moves.extend([pair(name, home.to_str().unwrap()), pair(home.to_str().unwrap(), name)]);
            }
        }
        moves
    }

    /// The check takes a read grant inside a write grant to be writable, and so may find more.
    fn is_exact(&self, world: &World) -> bool {
        let real = |path: &str| std::fs::canonicalize(world.path(path)).unwrap();
        self.agents.iter().flat_map(|agent| agent.tool.iter().chain([&agent.grants])).all(|grants| {
            let of = |key: &'static str| grants.iter().filter(move |it| it.0 == key).map(|it| real(&it.1));
            !of("fs_read").any(|inner| of("fs_write").any(|outer| inner.starts_with(outer)))
        })
    }

    /// Does what the words say.
    fn apply(&mut self, change: &Change) {
        let number = |name: &str| usize::from(name.as_bytes()[1] - b'0');
        let (own, words) = (number(&change.agent), change.fix.split(' ').collect::<Vec<_>>());
        let agent = &mut self.agents[own];
        match words[..] {
            ["remove", entry, "from", key] if change.key != "channels" => {
                let grants =
                    if change.agent.contains('/') { agent.tool.as_mut().unwrap() } else { &mut agent.grants };
                grants.remove(grants.iter().position(|it| it.0 == key && it.1 == entry).unwrap());
            }
            ["remove", "[tools.t]"] => agent.tool = None,
            ["remove", "[delegates.c]"] => agent.child = None,
            ["set", "home", ..] if change.agent.contains('/') => agent.child = None,
            ["set", "home", ..] => agent.home = None,
            ["set", "on_denial", ..] => agent.asks = false,
            _ => {
                let to = number(change.subject.strip_prefix("agent:").unwrap());
                let at = self.channels.iter().position(|it| (it.0, it.1) == (own, to)).unwrap();
                match words[..] {
                    ["put", "a", "filter", "\"scrub\"", ..] => self.channels[at].2 = "scrub",
                    ["put", "a", "filter", "\"ask\"", ..] => self.channels[at].2 = "ask",
                    ["put" | "bound", ..] => self.channels[at].2 = "schema:tight.json",
                    _ => _ = self.channels.remove(at),
                }
            }
        }
    }

    /// Each fleet that lacks one thing of this one.
    fn smaller(&self) -> Vec<Case> {
        let mut all = Vec::new();
        let mut edit = |edit: &dyn Fn(&mut Case)| edit(all.push_mut(self.clone()));
        (0..self.channels.len()).for_each(|at| edit(&|case| _ = case.channels.remove(at)));
        for (own, agent) in self.agents.iter().enumerate() {
            (0..agent.grants.len()).for_each(|at| edit(&|case| _ = case.agents[own].grants.remove(at)));
            edit(&|case| case.agents[own].home = None);
            edit(&|case| case.agents[own].asks = false);
            edit(&|case| case.agents[own].tool = None);
            edit(&|case| case.agents[own].child = None);
        }
        all
    }
}

fn lists(grants: &Grants) -> String {
    let list = |key: &str| {
        let entries = grants.iter().filter(|it| it.0 == key).map(|it| it.1.as_str());
        let entries: Vec<_> =
            entries.map(|it| if key == "publish" { it.into() } else { format!("'{it}'") }).collect();
        if entries.is_empty() { String::new() } else { format!("{key} = [{}]\n", entries.join(", ")) }
    };
    ["fs_read", "fs_write", "fs_hide", "network", "publish"].map(list).concat()
}

fn manifest(grants: &Grants, home: Option<&str>, asks: bool) -> String {
    let home = home.map(|name| format!("name = '{name}'\nhome = 'persistent'\n")).unwrap_or_default();
    let on_denial = if asks { "ask" } else { "fail" };
    format!(
        "[agent]\ncommand = ['true']\n{home}[policy]\non_denial = '{on_denial}'\n[capabilities]\n{}",
        lists(grants)
    )
}

fn world() -> (World, Caller) {
    let world = World::new();
    FOLDERS.iter().for_each(|folder| _ = world.write(&format!("{folder}/file"), ""));
    for (link, target) in LINKS.iter().zip(["d/a", "d/raw", "../e/c"]) {
        world.symlink(target, link);
    }
    world.write("tight.json", r#"{"type": "boolean"}"#);
    world.write("loose.json", r#"{"type": "string"}"#);
    let env = [("PATH".into(), "/usr/bin".into())].into();
    let caller = Caller { cwd: world.workspace.clone().into(), home: world.home.clone().into(), env };
    (world, caller)
}

#[test]
fn the_check_misses_no_route_that_a_simulation_finds_and_its_cut_works_and_is_the_smallest() {
    let ((world, caller), mut rng) = (world(), Rng::with_seed(8));
    let (mut held, mut keys, mut tried_smaller) = (0, BTreeSet::<&str>::new(), 0);
    for _ in 0..250 {
        let case = Case::random(&mut rng);
        let (ruling, (gets_out, marked)) =
            (case.check(&world, &caller).never.remove(0), case.simulate(&world, &caller));
        Case::would_start(&caller);
        let reaches = BTreeSet::from_iter(ruling.reaches.iter().cloned());
        assert!(
            reaches.is_superset(&marked) && !(gets_out && ruling.holds),
            "missed: {case:#?}\n{ruling:#?}"
        );
        if case.is_exact(&world) {
            assert_eq!((reaches, ruling.holds), (marked, !gets_out), "made up: {case:#?}\n{ruling:#?}");
        }
        held += usize::from(ruling.holds);
        keys.extend(ruling.route.iter().map(|step| step.key));
        assert_eq!(ruling.cut.is_empty(), ruling.holds);
        for cut in [&ruling.cut, &ruling.cut_between].into_iter().filter(|cut| !cut.is_empty()) {
            let mut mended = case.clone();
            cut.iter().for_each(|change| mended.apply(change));
            let holds = mended.check(&world, &caller).holds() && !mended.simulate(&world, &caller).0;
            assert!(holds, "the cut does not work: {case:#?}\n{cut:#?}");
        }
        if ruling.cut.len() > 1 && tried_smaller < 15 {
            tried_smaller += 1;
            let better = case.smaller().into_iter().find(|case| case.check(&world, &caller).holds());
            assert!(better.is_none(), "one change does: {case:#?}\n{better:#?}\n{ruling:#?}");
        }
    }
    assert!(
        (40..210).contains(&held) && tried_smaller >= 10,
        "{held} held, {tried_smaller} needed several changes"
    );
    let kinds = ["channels", "fs_read", "fs_write", "home", "network", "on_denial", "publish", "tools"];
    assert!(keys.is_superset(&kinds.into()), "{keys:?}");
}
