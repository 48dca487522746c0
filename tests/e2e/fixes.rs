//! Every fix, taken from the record and applied as printed, lets the real box do what it denied.

use std::collections::BTreeMap;
use std::os::unix::net::UnixListener;

use crate::support::{Cmd, PYTHON, STOCKADE, Server, World, is_root};

/// Words of bash, for names that a shell or a manifest could misread. The last is not UTF-8.
const NAMES: &[&str] =
    &["plain", r#"$'a b\'c"d\\e '"#, "'${HOME}$x*[`,'", r"$'\n\e[1m\u202e!é'", r"$'caf\351'"];

/// What a fix may start with, before the part that can be applied.
const ADVICE: &[&str] = &[
    "write to the workspace instead, or ",
    "run debuggers outside the box; for a leak checker, ",
    "change it from outside the box, or ",
    "the change to core.pager was undone: make it outside the box, between runs, or ",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Manifest,
    Flags,
}

/// A user, with a manifest and a command line to edit.
struct User {
    world: World,
    /// The entries of each list in `[capabilities]`, as TOML.
    lists: BTreeMap<String, Vec<String>>,
    /// Other lines, with dotted keys.
    settings: BTreeMap<String, String>,
    /// As typed into bash.
    flags: String,
    /// What `$N` is in scripts.
    name: &'static str,
    /// A command that stockade runs under.
    wrapper: Vec<&'static str>,
}

impl User {
    fn new(name: &'static str) -> User {
        let (lists, settings) = Default::default();
        let mut user =
            User { world: World::new(), lists, settings, flags: String::new(), name, wrapper: vec![] };
        user.grant("fs_write", &["."]);
        user.settings.insert("policy.observe".into(), "'all'".into());
        user
    }

    fn grant(&mut self, key: &str, paths: &[&str]) {
        let entry = |path: &&str| format!("{:?}", self.world.path(path).trim_end_matches("/."));
        self.lists.entry(key.into()).or_default().extend(paths.iter().map(entry));
    }

    fn prepare(&self, script: &str) {
        self.world.host(&["bash", "-ec", &format!("N={}; {script}", self.name)]).ok();
    }

    fn run(&self, script: &str) -> Cmd {
        let lists =
            self.lists.iter().map(|(key, list)| format!("capabilities.{key} = [{}]\n", list.join(", ")));
        let settings = self.settings.iter().map(|(key, value)| format!("{key} = {value}\n"));
        let manifest = self.world.manifest(lists.chain(settings).collect::<String>());
        let line = format!("exec \"$0\" run --config {manifest} {} -- bash -ec \"$1\"", self.flags);
        let script = format!("N={}; {script}", self.name);
        self.world.host(&["bash", "-c", &line, STOCKADE, &script]).under(&self.wrapper)
    }

    /// The fix for the first denial that `script` meets.
    #[track_caller]
    fn fix_for(&self, script: &str) -> String {
        let output = self.run(script).output();
        let events = self.world.events();
        let denial = events.iter().find(|event| event["verdict"] == "deny" && event["quiet"] != true);
        match denial.and_then(|event| event["fix"].as_str()) {
            Some(fix) => fix.to_owned(),
            None => output.fail(&format!("expected a denial with a fix, not {denial:?}")),
        }
    }

    #[track_caller]
    fn apply(&mut self, fix: &str, form: Form) {
        let fix = ADVICE.iter().find_map(|advice| fix.strip_prefix(advice)).unwrap_or(fix);
        for step in fix.split("; then ") {
            let step = match (step.split_once(", or pass "), form) {
                (Some((edit, _)), Form::Manifest) => edit,
                (Some((edit, _)), Form::Flags) => &step[edit.len() + ", or ".len()..],
                (None, _) => step,
            };
            self.take(step);
        }
    }

    #[track_caller]
    fn take(&mut self, step: &str) {
        let inside = |start, end| step.strip_prefix(start).and_then(|rest: &str| rest.split_once(end));
        if let Some(flags) = step.strip_prefix("pass ") {
            self.flags += &format!(" {flags}");
        } else if let Some(flag) = step.strip_prefix("leave out ") {
            assert!(self.flags.contains(flag), "{flag} is not in {}", self.flags);
            self.flags = self.flags.replace(flag, "");
        } else if let Some(command) = step.strip_prefix("run `").and_then(|rest| rest.strip_suffix('`')) {
            self.prepare(command);
        } else if let Some((entry, _)) = inside("remove the entry for ", " from fs_hide (") {
            self.lists.get_mut("fs_hide").unwrap().retain(|hidden| hidden != entry);
        } else if let Some((pin, "")) = inside("add ", " to resolve, under [network]") {
            self.settings.insert("network.resolve".into(), format!("{{ {pin} }}"));
        } else if let Some((entries, keys)) = inside("add ", " to ") {
            for key in keys.split(" (").next().unwrap().split(" and to ") {
                self.lists.entry(key.into()).or_default().push(entries.into());
            }
        } else if let Some((line, table)) = inside("set ", " under [").or(inside("set ", " in [")) {
            let (key, value) = line.split_once(" = ").unwrap();
            self.settings.insert(format!("{}.{key}", table.trim_end_matches(']')), value.into());
        } else {
            panic!("cannot follow this step of a fix: {step}");
        }
    }
}

/// In each form: `script` is denied, and passes with no denial once its one fix is applied.
#[track_caller]
fn mended_for(names: &[&'static str], setup: impl Fn(&mut User), script: &str) {
    for name in names {
        for form in [Form::Manifest, Form::Flags] {
            let mut user = User::new(name);
            setup(&mut user);
            let fix = user.fix_for(script);
            println!("{form:?}: {fix}");
            user.apply(&fix, form);
            user.run(script).ok();
            if !fix.contains(", or pass ") {
                break;
            }
        }
    }
}

#[track_caller]
fn mended(setup: impl Fn(&mut User), script: &str) {
    mended_for(&NAMES[..1], setup, script);
}

fn made(script: &str) -> impl Fn(&mut User) {
    move |user| user.prepare(script)
}

/// The same, with grants on top.
fn made_with(script: &str, grants: &[(&str, &[&str])]) -> impl Fn(&mut User) {
    move |user| {
        user.prepare(script);
        grants.iter().for_each(|(key, paths)| user.grant(key, paths));
    }
}

#[test]
fn a_read() {
    mended_for(NAMES, made("echo x > ../outside/\"$N\""), "read < ../outside/\"$N\"");
    mended(made("echo x > ~/notes"), "cat ~/notes");
    mended(made("echo x > ../outside/real; ln -s outside ../link"), "cat ../link/real");
    mended(made("echo x > file"), "cat ../outside/../work/file");
}

#[test]
fn a_write_in_a_folder_of_its_own() {
    mended_for(NAMES, made("mkdir ../\"$N\""), "echo x > ../\"$N\"/new");
    let file = "mkdir ../outside/in; echo x > ../outside/in/file";
    for script in ["echo y >> $F", "rm $F", "mv $F $F.old", "sed -i s/x/y/ $F", "mkdir $F.d", "ln -s a $F.l"]
    {
        let script = format!("F=../outside/in/file; {script}");
        mended(made_with(file, &[("fs_read", &["../outside"])]), &script);
    }
}

/// The folder above the workspace holds the home, so no fix names it.
#[test]
fn a_write_in_a_folder_that_is_too_wide_to_grant() {
    mended_for(NAMES, made(":"), "echo x > ../\"$N\"");
    mended_for(&NAMES[..3], made(":"), "mkdir -p ../\"$N\"");
    mended(made("echo x > ../old"), "echo y >> ../old");
    mended(made("mkdir ~/.ssh"), "echo x >> ~/.ssh/known_hosts");
    let user = User::new("plain");
    assert_eq!(user.fix_for("ln -s a ../link"), "use a granted folder, or do that from outside the box");
}

#[test]
fn a_write_to_what_has_a_grant_of_its_own() {
    let files = "echo x > file; echo x > ../outside/file";
    for script in ["echo y > file", "rm file", "echo y > ../outside/file", "rm ../outside/file"] {
        mended(made_with(files, &[("fs_read", &["file", "../outside/file"])]), script);
    }
    let replace = "echo y > new; mv new ../outside/file";
    mended(made_with(files, &[("fs_write", &["../outside/file"])]), replace);
}

#[test]
fn a_hidden_path() {
    let files = "mkdir -p in/deep ../outside/in; echo x | tee in/deep/file ../outside/in/file";
    for script in ["cat in/deep/file", "echo y > in/deep/file", "unlink in/deep/file"] {
        mended(made_with(files, &[("fs_hide", &["in"])]), script);
        mended(made_with(files, &[("fs_hide", &["in", "in/deep/file"])]), script);
        mended(made_with(files, &[("fs_hide", &["in"]), ("fs_read", &["in/deep"])]), script);
    }
    for script in ["cat ../outside/in/file", "echo y > ../outside/in/file"] {
        mended(made_with(files, &[("fs_hide", &["../outside/in"])]), script);
        mended(made_with(files, &[("fs_hide", &["../outside/in"]), ("fs_read", &["../outside"])]), script);
    }
    let by_flag = |user: &mut User| {
        user.prepare(files);
        user.flags = format!("--hide {}", user.world.path("in"));
    };
    mended(by_flag, "cat in/deep/file");
}

#[test]
fn what_is_guarded() {
    let repository = || made("git init -q; git init -q ../outside");
    mended(repository(), "echo true > .git/hooks/pre-commit");
    mended(repository(), "git config core.pager less");
    mended(repository(), "echo '# note' >> ../outside/.git/config");
    let sees_manifest = |user: &mut User| user.grant("fs_write", &[&user.world.root.clone()]);
    mended(sees_manifest, "echo >> ../box.toml");
}

#[test]
fn a_git_config_that_was_missing() {
    let setup = made("git init -q; git config extensions.worktreeConfig true");
    mended(setup, "git config --worktree core.pager less");
}

#[test]
fn a_program() {
    let (program, script) = ("cp /usr/bin/true", "printf '#!/bin/sh\\n' | install /dev/stdin");
    let listing = |make: String, hidden: &'static [&'static str]| {
        move |user: &mut User| {
            user.prepare(&make);
            user.grant("exec", &[]);
            user.grant("fs_hide", hidden);
        }
    };
    mended(listing(":".into(), &[]), "/usr/bin/true");
    mended_for(NAMES, listing(format!("{program} \"$N\""), &[]), "./\"$N\"");
    mended_for(NAMES, listing(format!("{program} ../outside/\"$N\""), &[]), "../outside/\"$N\"");
    for make in [program, script] {
        mended(made(&format!("{make} ../outside/tool")), "../outside/tool");
        mended(listing(format!("{make} tool"), &[]), "./tool");
        mended(listing(format!("{make} tool"), &["tool"]), "./tool");
        mended(listing(format!("{make} ../outside/tool"), &[]), "../outside/tool");
        mended(listing(format!("{make} ../outside/tool; ln -s outside/tool ../link"), &[]), "../link");
    }
}

/// The fix names the file that `gcc` leads to, which may have a target and a version in its name.
#[test]
fn a_compiler_comes_with_its_helpers() {
    let setup = |user: &mut User| {
        user.prepare("echo 'int main(void) { return 0; }' > a.c");
        user.grant("exec", &[]);
    };
    mended(setup, "gcc a.c");
}

#[test]
fn a_program_that_the_run_makes() {
    let setup = |user: &mut User| user.grant("exec", &["/usr/bin/cp", "/usr/bin/rm"]);
    for folder in [".", "/tmp", "~"] {
        mended(
            setup,
            &format!(
                "trap 'rm {folder}/just-made' EXIT; cp /usr/bin/true {folder}/just-made; {folder}/just-made"
            ),
        );
    }
}

#[test]
fn a_host() {
    let server = Server::http("");
    let port = server.port;
    let pinned = |user: &mut User| {
        user.settings.insert("network.resolve".into(), format!("{{ 'a.test' = '127.0.0.1:{port}' }}"));
    };
    for curl in ["curl -sf --noproxy '' -x $http_proxy", "curl -sf --noproxy '*'"] {
        mended(pinned, &format!("{curl} http://a.test/"));
        mended(made(":"), &format!("{curl} http://localhost:{port}/"));
        let other_port = |user: &mut User| {
            pinned(user);
            user.flags = "--host a.test".into();
        };
        mended(other_port, &format!("{curl} http://a.test:8080/"));
    }

    // A lookup names no port, so the fix says where one goes.
    let (mut user, script) = (User::new("plain"), "curl -sf --noproxy '*' http://a.test:8080/");
    pinned(&mut user);
    let fix = user.fix_for(script);
    assert!(fix.contains("with :PORT, unless that is 443 or 80"), "{fix}");
    user.apply(&fix.replace("a.test", "a.test:8080"), Form::Manifest);
    user.run(script).ok();
}

#[test]
fn a_name_that_leads_to_an_address_of_the_hosts() {
    for (rule, name) in [("*.wild.test", "private.wild.test"), ("loopback.test", "loopback.test")] {
        let setup = |user: &mut User| {
            let namespaces: &[&str] = if is_root() { &[] } else { &["--map-current-user", "--keep-caps"] };
            let beside = [PYTHON, "-c", include_str!("network/resolver.py")];
            let path = ["sh", "-c", "PATH=$PATH:/usr/sbin:/sbin exec \"$@\"", "-"];
            user.wrapper = [&path[..], &["unshare", "--net", "--mount"], namespaces, &beside].concat();
            user.flags = format!("--host '{rule}'");
        };
        for form in [Form::Manifest, Form::Flags] {
            let (mut user, script) = (User::new("plain"), format!("curl -sf http://{name}/"));
            setup(&mut user);
            user.apply(&user.fix_for(&script), form);
            let report = user.run(&script).ok().json();
            assert!(report["status"] == 0 && report["stdout"] == "yes", "{report}");
        }
    }
}

#[test]
fn the_boxs_own_ports() {
    let closed = |user: &mut User| _ = user.settings.insert("network.loopback".into(), "'services'".into());
    let program =
        "from socket import *; s = create_server((\"127.0.0.1\", 0)); create_connection(s.getsockname())";
    mended(closed, &format!("{PYTHON} -c '{program}'"));
}

#[test]
fn a_socket() {
    for (folder, hidden) in [("../outside", &[][..]), (".", &[]), ("../outside", &["../outside"])] {
        let mut user = User::new("plain");
        let path = user.world.path(&format!("{folder}/a 'b'.sock"));
        let _listener = UnixListener::bind(&path).unwrap();
        user.grant("fs_hide", hidden);
        let script =
            format!("{PYTHON} -c \"import socket; socket.socket(socket.AF_UNIX).connect(\\\"{path}\\\")\"");
        user.apply(&user.fix_for(&script), Form::Manifest);
        user.run(&script).ok();
    }
}

#[test]
fn a_look_at_a_socket() {
    let mut user = User::new("plain");
    let path = user.world.path("../outside/a.sock");
    let _listener = UnixListener::bind(&path).unwrap();
    let (script, subject) = (format!("test -S {path}"), format!("read:{path}"));
    let fix = user.fix_for(&script);
    assert_eq!(user.world.stockade(&["could", "--json", &subject]).output().json()["fix"], fix);
    user.apply(&fix, Form::Manifest);
    user.run(&script).ok();
}

/// Whether a user may open a device is up to the machine, so this only looks for it.
#[test]
fn a_device() {
    let mut user = User::new("plain");
    user.apply(&user.fix_for(": < /dev/fuse"), Form::Manifest);
    user.run("test -c /dev/fuse").ok();
}

#[test]
fn a_system_call_or_the_boxs_proc() {
    mended(made(":"), "unshare --user true");
    mended(made(":"), "echo deny > /proc/self/setgroups || true");
    let in_userns = |user: &mut User| _ = user.settings.insert("agent.nested".into(), "'userns'".into());
    mended(in_userns, "unshare --map-current-user --mount true");
}

#[test]
fn a_leak_checker() {
    mended(made("echo 'int main() {}' | cc -fsanitize=address -x c -"), "./a.out");
}
