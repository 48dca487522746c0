//! `stockade fleet check`: what it finds, and how it says so.

mod file;
mod simulation;

use serde_json::{Value, json};

use crate::support::{Output, World};

const RAW: &str = "[[never]]\nfrom = 'read:./raw'\nto = 'outside'\n";
const READS_RAW: &str = "capabilities.fs_read = ['raw']\n";
const PUBLISHES: &str = "capabilities.network = ['blog.test']\n";
const A_TO_B: &str = "[[channels]]\nfrom = 'a'\nto = 'b'\n";

/// Agents `a`, `b` and so on, with these manifests.
pub fn fleet(world: &World, manifests: &[&str], rest: &str) {
    world.write("raw/rows", "secret");
    let mut text = String::new();
    for (name, manifest) in ('a'..).zip(manifests) {
        world.write(&format!("{name}.toml"), manifest);
        text += &format!("[agents.{name}]\nconfig = '{name}.toml'\n");
    }
    world.write("fleet.toml", text + rest);
}

fn check(world: &World, flags: &[&str]) -> Output {
    world.stockade(&[&["fleet", "check", "fleet.toml"], flags].concat()).output()
}

/// The steps of the first rule's route.
#[track_caller]
fn route(world: &World, manifests: &[&str], rest: &str) -> Vec<String> {
    fleet(world, manifests, rest);
    let output = check(world, &["--json"]);
    let steps = output.json()["never"][0]["route"].as_array().unwrap().clone();
    output.code(i32::from(!steps.is_empty()));
    steps.iter().map(|step| step["text"].as_str().unwrap().into()).collect()
}

#[test]
fn the_shortest_route_is_told_with_the_smallest_change_and_a_bounded_schema_mends_it() {
    let world = World::new();
    let manifests: [&str; 3] = [
        &format!("{READS_RAW}capabilities.fs_write = ['work/out']"),
        "capabilities.fs_read = ['work']",
        PUBLISHES,
    ];
    let rest =
        |filter: &str| format!("{RAW}unless = ['schema']\n[[channels]]\nfrom = 'b'\nto = 'c'\n{filter}");
    fleet(&world, &manifests, &rest(""));
    check(&world, &[]).code(1).stderr_is("").stdout_is(
        "broken: read:./raw can get to outside  (fleet.toml:7)
  1. a reads ./raw  (a.toml:1)
  2. a writes it to ./work/out  (a.toml:2)
  3. b reads ./work/out, inside ./work  (b.toml:1)
  4. b sends it to c in a message  (fleet.toml:11)
  5. c sends it to host:blog.test  (c.toml:1)
  the smallest change that cuts every route:
    b: put a filter \"schema:FILE\" on its channel to c, or remove that  (fleet.toml:11)

together the agents may:
  host:blog.test    c
  read:./raw        a
  read:./work       b
  write:./work/out  a
",
    );
    assert!(!world.exists("work"));
    let graph = check(&world, &["--mermaid"]).code(1).stdout_has("flowchart LR\n  n0[\"a\"]");
    graph.stdout_has("n1 ==>|\"message\"| n2").stdout_has("n3[(\"./work/out\")]").stdout_has("n0 ==> n3");

    fleet(&world, &manifests, &rest("filter = 'schema:s.json'\nmax_messages = 3"));
    world.write("s.json", r#"{"type": "string"}"#);
    check(&world, &[])
        .code(1)
        .stdout_has("b: bound ./s.json (# needs `maxLength`), or remove its channel to c");
    world.write("s.json", r#"{"type": "string", "maxLength": 10}"#);
    let relied = "relies on schema:./s.json, from b to c: up to 62 bytes a message, and 186 in a run";
    check(&world, &[]).code(0).stdout_has("the data stays with a, b\n").stdout_has(relied);
}

#[test]
fn each_kind_of_grant_carries_data_and_its_look_alike_does_not() {
    let world = World::new();
    world.write("kept.toml", "agent = { command = ['true'], home = 'persistent' }");
    world.executable("code/b.sh", "#!/bin/sh\n");
    let model = |more: &str| {
        format!("[[models]]\nname = 'local'\napi = 'openai'\nurl = 'http://localhost:9000/v1'\n{more}")
    };
    let (plain, hosted) = (model(""), model("hosted_tools = ['code_interpreter']"));
    let secret = |from: &str| format!("[secrets.KEY]\nfrom = '{from}'\nhosts = ['blog.test']");
    let command = secret(&format!("command:cat {}", world.path("keys/one")));
    let proxied = "capabilities.network = ['x.test']\nnetwork.proxy = 'http://localhost:9000'";
    let remote = "[tools.wiki]\nurl = 'https://wiki.test/mcp'";
    let writes = |path: &str| format!("capabilities.fs_write = ['{path}']");
    let pin = |port: u16| {
        format!(
            "network.resolve.'x.test' = '127.0.0.1:{port}'\n[[http]]\nhost = 'x.test'\nallow = ['GET /**']"
        )
    };
    #[rustfmt::skip]
    let cases: &[(&str, &str, &str, &str)] = &[
        // What `a` has; what `b` has to get the data; what it has in vain, or `-`; the step.
        ("capabilities.sockets = ['s']", "capabilities.sockets = ['s']", "capabilities.sockets = ['t']", "b gets it from ./s, through socket:"),
        ("capabilities.devices = ['gpu']", "capabilities.devices = ['nvidia0']", "capabilities.devices = ['kvm']", "b gets it from device:gpu"),
        ("capabilities.publish = [9000]", &plain, "capabilities.publish = [9001]", "b gets it from host:localhost:9000, through model:local"),
        ("capabilities.publish = [9000]", &pin(9000), &pin(9001), "b gets it from host:localhost:9000, through host:x.test"),
        (proxied, "capabilities.publish = [9000]", "capabilities.publish = [9001]", "a sends it to host:localhost:9000, through host:x.test"),
        (&hosted, &hosted, "-", "through tool:code_interpreter at localhost:9000"),
        (&plain, "capabilities.publish = [9000]", &plain, "a sends it to host:localhost:9000, through model:local"),
        (remote, remote, &remote.replace("wiki.test", "other.test"), "b gets it from host:wiki.test, through tool:*"),
        ("capabilities.network = ['10.0.0.1:22']", "policy.on_denial = 'ask'", "[[http]]\nhost = 'x.test'\nallow = ['GET /**']", "through any host that a person grants"),
        (&writes("code"), "agent.command = ['./code/b.sh']", "agent.command = ['sh']", "b runs ./code/b.sh"),
        (&writes("/usr/lib"), "", "-", "as every box may"),
        (&writes("../config/git"), "", "-", "as every box may"),
        (&writes("../config/mise"), "", "-", "as every box may"),
        (&writes("keys"), &secret("file:keys/one"), &secret("file:other/one"), "b takes a key from ./keys/one"),
        (&writes("keys"), &command, &secret("command:echo x"), "b takes a key from ./keys/one"),
        ("agent = { name = 'x', home = 'persistent' }", "agent = { name = 'x', home = 'persistent' }", "agent.home = 'persistent'", "b has the same home"),
        ("agent = { name = 'delegates.d', home = 'persistent' }", "agent.home = 'persistent'\n[delegates.d]\nconfig = 'kept.toml'", "agent.home = 'persistent'\n[delegates.e]\nconfig = 'kept.toml'", "b/d has the same home"),
    ];
    let never = "[[never]]\nfrom = 'read:./raw'\nto = 'agent:b'\n";
    for (sender, receiver, bystander, step) in cases {
        let steps =
            |b: &str| route(&world, &[&format!("{READS_RAW}{sender}"), &format!("{PUBLISHES}{b}")], never);
        let found = steps(receiver).join("\n");
        assert!(found.contains(step), "{sender}\n{receiver}\n{found}");
        assert!(*bystander == "-" || steps(bystander).is_empty(), "{sender}\n{bystander}");
    }
}

#[test]
fn an_agent_that_could_not_start_is_refused_before_any_other_has() {
    let world = World::new();
    let first = "agent.command = ['touch', 'started']\ncapabilities.fs_write = ['.']";
    let run = || world.stockade(&["fleet", "run", "fleet.toml"]).output();
    world.write("child.toml", format!("agent.command = ['true']\n{PUBLISHES}"));
    let parent = "agent.command = ['true']\n[delegates.d]\nconfig = 'child.toml'";

    fleet(&world, &[first, parent], "");
    check(&world, &[]).code(2).stderr_has("[agents.b]: [delegates.d]").stderr_has("blog.test");
    run().code(125).stderr_has("it asks for more than its parent has");
    fleet(&world, &[first, "agent.goal_command = ['true']"], "");
    run().code(125).stderr_has("[agents.b]: there is no command to run");
    assert!(!world.exists("started"));

    fleet(&world, &[first, &format!("{PUBLISHES}{parent}")], "");
    check(&world, &[]).code(0);
    run().code(0);
    assert!(world.exists("started"));
}

#[test]
fn a_delegate_is_held_to_its_parent_as_that_will_run() {
    let world = World::new();
    let program = world.executable(&format!("{}/agent", world.outside), "#!/bin/sh\necho ran\n");
    world.write("child.toml", format!("agent.command = ['{program}']\ncapabilities.fs_read = ['missing']"));
    let parent = format!("agent = {{ command = ['true'], goal_command = ['{program}'] }}");
    let parent = format!("{parent}\n[delegates.d]\nconfig = 'child.toml'");
    fleet(&world, &[&parent], "goal = 'work'");
    world.stockade(&["fleet", "run", "fleet.toml"]).ok().stdout_has("ran");
    fleet(&world, &[&parent], "goal = 'work'\n[agents.b]\nconfig = 'a.toml'");
    check(&world, &[]).code(2).stderr_has("[agents.b]: [delegates.d]").stderr_has(&program);
}

#[test]
fn worktrees_of_one_repository_share_its_git_folder() {
    let world = World::new();
    world.host_sh("git init -q main && cd main && git -c user.name=a -c user.email=a@a.test commit -qm a --allow-empty && git worktree add -q ../one && git worktree add -q ../two").ok();
    let (a, b) = (
        format!("{READS_RAW}capabilities.fs_write = ['one']"),
        format!("{PUBLISHES}capabilities.fs_read = ['two']"),
    );
    assert_eq!(route(&world, &[&a, &b], RAW)[2], "b reads ./main/.git, the git folder of ./two");
}

#[test]
fn git_has_a_copy_of_what_it_tracks_wherever_that_is_hidden() {
    let world = World::new();
    let a =
        |hidden: &str| format!("{PUBLISHES}capabilities.fs_read = ['.']\ncapabilities.fs_hide = [{hidden}]");
    world.write("draw/raw/rows", "");
    world.write("raw.txt", "");
    world.host_sh("git init -q && git add .").ok();
    assert!(route(&world, &[&a("'raw'")], RAW).is_empty());
    world.host_sh("git add raw").ok();
    assert_eq!(route(&world, &[&a("'raw'")], RAW)[0], "a reads ./.git, inside ., where git keeps a copy");
    assert!(route(&world, &[&a("'raw', '.git'")], RAW).is_empty());
}

#[test]
fn the_copy_is_found_from_a_linked_worktree_and_a_submodule() {
    let world = World::new();
    let script = "git init -q main && cd main && mkdir data && echo x > data/rows && git add . \
        && git -c user.name=a -c user.email=a@a.test commit -qm a && git worktree add -q ../linked \
        && git init -q ../outer && cd ../outer && git -c protocol.file.allow=always submodule -q add ../main sub";
    world.host_sh(script).ok();
    for (data, git) in
        [("linked/data", "main/.git"), ("linked", "main/.git"), ("outer/sub/data", "outer/.git")]
    {
        let (a, rule) = (format!("{PUBLISHES}capabilities.fs_read = ['{git}']"), RAW.replace("raw", data));
        assert!(route(&world, &[&a], &rule)[0].contains("where git keeps a copy"), "{data}");
    }
}

#[test]
fn a_file_that_the_users_git_config_includes_is_read_by_every_box() {
    let world = World::new();
    let a = format!("{READS_RAW}capabilities.fs_write = ['dotfiles']");
    assert!(route(&world, &[&a, PUBLISHES], RAW).is_empty());
    for key in ["includeIf.gitdir:/elsewhere/.path", "core.excludesFile"] {
        world.host_sh(&format!("rm -f ~/.gitconfig; git config --global {key} $PWD/dotfiles/ignore")).ok();
        assert_eq!(route(&world, &[&a, PUBLISHES], RAW)[2], "b reads ./dotfiles/ignore, as every box may");
    }
}

#[test]
fn a_home_that_held_any_private_data_may_hold_this_data() {
    let world = World::new();
    let kept = "agent = { name = 'x', home = 'persistent' }\n";
    assert!(route(&world, &[&format!("{kept}{PUBLISHES}")], RAW).is_empty());
    world.write("crm/rows", "");
    let private = "capabilities.fs_read = ['crm', 'raw']\nflow.private = ['read:./crm', 'read:./raw']";
    world.write("earlier.toml", format!("{kept}{private}"));
    world.run(&["--config", "earlier.toml"], &["true"]).ok();
    assert!(
        route(&world, &[&format!("{kept}{PUBLISHES}")], RAW)[0].contains("an earlier run left private data")
    );
}

#[test]
fn a_hide_counts_only_where_a_run_would_mask_it() {
    let world = World::new();
    let a = format!("{READS_RAW}capabilities.fs_write = ['all/out']");
    let b = format!("{PUBLISHES}capabilities.fs_read = ['all']\ncapabilities.fs_hide = ['all/out']");
    assert_eq!(route(&world, &[&a, &b], RAW).len(), 4);
    check(&world, &[]).stderr_has("hides nothing while ./all/out does not exist");
    world.mkdir("all/out");
    assert!(route(&world, &[&a, &b], RAW).is_empty());
}

#[test]
fn except_names_a_way_out_whole_and_what_it_names_still_carries_data_to_others() {
    let world = World::new();
    let breaks = |b: &str, except: &str| {
        !route(&world, &[READS_RAW, b], &format!("{A_TO_B}{RAW}except = ['{except}']")).is_empty()
    };
    let model = "[[models]]\nname = 'local'\napi = 'openai'\nurl = 'http://localhost:9000'\nallow = ['tiny']";
    for except in ["model:local", "model:tiny", "host:localhost:9000", "agent:b"] {
        assert!(!breaks(model, except), "{except}");
    }
    assert!(
        breaks(model, "model:other")
            && breaks(&format!("{model}\nhosted_tools = ['web_search']"), "model:local")
    );
    assert!(breaks("capabilities.network = ['*.corp.test']", "host:git.corp.test"));
    let tool = "[tools.mail]\ncommand = ['true']\nallow = ['send']\ncapabilities.network = ['mail.test']";
    assert!(breaks(tool, "tool:read") && !breaks(tool, "tool:send"));

    let (a, b) =
        (format!("{READS_RAW}capabilities.network = ['git.corp.test']"), "capabilities.network = ['*']");
    let steps = route(&world, &[&a, b], &format!("{RAW}except = ['host:git.corp.test']"));
    assert_eq!(steps[2], "b gets it from host:git.corp.test, through host:*");
    let steps = route(
        &world,
        &[READS_RAW, "capabilities.fs_write = ['site']"],
        &format!("{A_TO_B}[[never]]\nfrom = 'agent:a'\nto = 'write:site/blog'"),
    );
    assert_eq!(
        steps,
        ["a holds the data", "a sends it to b in a message", "b writes it to ./site/blog, inside ./site"]
    );
}

#[test]
fn a_rule_that_can_never_apply_draws_a_warning() {
    let world = World::new();
    fleet(
        &world,
        &[READS_RAW, PUBLISHES],
        "[[never]]\nfrom = 'read:./rwa'\nto = 'host:blgo.test'\nexcept = ['model:x']",
    );
    check(&world, &[]).code(2).stderr_has("rwa names nothing that exists").stderr_has("correct its spelling");
    world.mkdir("rwa");
    let output = check(&world, &[]).code(0).stderr_has("rwa, which no agent can touch; check its spelling");
    output.stderr_has("host:blgo.test, which no agent is granted").stderr_has("model:x, which no agent");
    fleet(&world, &[READS_RAW], "");
    check(&world, &[]).code(0).stderr_has("no [[never]]");
}

#[test]
fn private_data_joins_a_way_out_unless_a_filter_releases_all_of_it() {
    let world = World::new();
    let report = |private: &str| -> Value {
        let a = format!("capabilities.fs_read = ['raw', 'crm']\nflow.private = [{private}]");
        fleet(&world, &[&a, PUBLISHES], &format!("{A_TO_B}filter = 'ask'\n{RAW}unless = ['ask']"));
        check(&world, &["--json"]).code(0).json()
    };
    let released = report("'read:./raw'");
    assert_eq!((&released["joins"], &released["channels"][0]["clears_private"]), (&json!([]), &json!(true)));
    let kept = report("'read:./raw', 'read:./crm'");
    assert_eq!(
        (&kept["joins"][0]["agent"], &kept["channels"][0]["clears_private"]),
        (&json!("b"), &json!(false))
    );
    assert_eq!(kept["joins"][0]["ways_out"], json!([{"subject": "host:blog.test", "tripped": "closed"}]));
    check(&world, &[]).stdout_has("can meet in b:\n  private    read:./crm\n");
}

#[test]
fn a_filter_that_releases_files_does_not_clear_an_agents_private_words() {
    let world = World::new();
    for (more, clears) in [("", true), (", 'agent:c'", false)] {
        let a = format!("{READS_RAW}flow.private = ['read:./raw'{more}]");
        let rest =
            format!("{A_TO_B}filter = 'ask'\n[[channels]]\nfrom = 'c'\nto = 'a'\n{RAW}unless = ['ask']");
        fleet(&world, &[&a, PUBLISHES, ""], &rest);
        assert_eq!(check(&world, &["--json"]).code(0).json()["channels"][0]["clears_private"], clears);
    }
    check(&world, &[]).stdout_has("65536 bytes a message, and any number of them");
}

#[test]
fn within_names_each_agent_that_exceeds_the_ceiling() {
    let world = World::new();
    fleet(&world, &[READS_RAW, PUBLISHES], RAW);
    world.write("top.toml", format!("{READS_RAW}{PUBLISHES}"));
    check(&world, &["--within", "top.toml"]).code(0).stdout_has("the fleet stays within top.toml");
    world.write("top.toml", READS_RAW);
    check(&world, &["--within", "top.toml"])
        .code(1)
        .stdout_has("b is allowed more than top.toml\n  host:blog.test:443");
    let report = check(&world, &["--within", "top.toml", "--json"]).code(1).json();
    assert_eq!(
        [&report["holds"], &report["within"], &report["escapes"][0]["agent"]],
        [&json!(true), &json!(false), &json!("b")]
    );
}

#[test]
fn within_adds_up_the_agents_budgets_unless_the_fleet_has_a_lower_one() {
    let world = World::new();
    world.write("top.toml", "limits = { max_steps = 10, max_wall_sec = 60 }");
    let beyond = |own: &str, shared: &str| -> Vec<Value> {
        fleet(&world, &[own, own], shared);
        let report = check(&world, &["--within", "top.toml", "--json"]).json();
        report["escapes"].as_array().unwrap().iter().map(|it| it["agent"].clone()).collect()
    };
    let own = |steps: u8| format!("limits = {{ max_steps = {steps}, max_wall_sec = 60 }}");
    assert!(beyond(&own(5), "").is_empty());
    assert_eq!(beyond(&own(6), ""), ["the fleet"]);
    check(&world, &["--within", "top.toml"]).code(1).stdout_has("add up to 12, and the ceiling's is 10");
    assert_eq!(beyond(&own(6), "[limits]\nmax_steps = 11"), ["the fleet"]);
    assert_eq!(beyond(&own(11), ""), ["a", "b"]);
    assert!(beyond("", "[limits]\nmax_steps = 10\nmax_wall_sec = 60").is_empty());
}

/// A fleet whose route leads through a folder with this name.
pub fn through_folder(world: &World, name: &str) {
    world.mkdir(name);
    world.symlink(name, "drop");
    let (a, b) = (format!("{READS_RAW}capabilities.fs_write = ['drop']"), "capabilities.fs_read = ['drop']");
    fleet(world, &[&a, b, PUBLISHES], &format!("[[channels]]\nfrom = 'b'\nto = 'c'\n{RAW}"));
}

#[test]
fn a_folders_name_stays_text() {
    let world = World::new();
    through_folder(&world, "\"]<b>\x1b[2J\nclick n0");
    for flags in [&[][..], &["--json"], &["--mermaid"]] {
        check(&world, flags).code(1).stdout_has("2J").stdout_lacks("\x1b").stdout_lacks("\nclick");
    }
    check(&world, &["--mermaid"]).stdout_has("./#34;#93;#60;b#62;");
}
