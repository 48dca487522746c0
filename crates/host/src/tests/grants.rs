use std::os::unix::net::UnixListener;

use super::*;

#[test]
fn w3_a_grant_works_by_its_real_path_and_as_written() {
    let tree = Tree::new();
    tree.file("data/é ü/notes", "").link("a/one", "../b/two").link("b/two", "@/data/é ü").file("b/other", "");
    let survey = tree.survey("fs_read = ['@/a/one']");
    assert_eq!(tree.entry(&survey, "data/é ü"), Some(Place::Read));
    tree.check_reads(&survey, &["a/one/notes", "data/é ü/notes"], &["b/other"]);
}

#[test]
fn a_folder_that_a_path_enters_and_leaves_exists_but_is_empty() {
    let tree = Tree::new();
    tree.file("side/secret", "").folder("data");
    let survey = tree.survey("fs_read = ['@/side/../data']");
    tree.check_reads(&survey, &["side", "data"], &["side/secret"]);
}

#[test]
fn g1_a_missing_read_grant_is_skipped_alone() {
    let tree = Tree::new();
    tree.file("notes", "");
    let survey = tree.survey("fs_read = ['@/gone', '@/notes']");
    assert!(matches!(&survey.warnings[..], [warning] if warning.contains("gone does not exist")));
    assert_eq!((tree.entry(&survey, "gone"), tree.entry(&survey, "notes")), (None, Some(Place::Read)));
}

#[test]
fn a_missing_write_grant_is_made_but_not_by_a_report() {
    let tree = Tree::new();
    tree.link("dangling", "made/deep").file("file", "");
    let manifest = "fs_write = ['@/dangling', '@/state']\n[agent]\nhome = 'persistent'";
    let report = tree.try_survey(manifest, Purpose::Report).unwrap();
    assert_eq!(tree.entry(&report, "made/deep"), Some(Place::Write));
    assert!(!tree.path("made").exists() && !tree.path("state").exists());
    tree.survey(manifest);
    assert!(tree.path("made/deep").is_dir());
    tree.refuses("fs_write = ['@/file/below']", &["fs_write", "cannot be made"]);
}

#[test]
fn w5_only_a_change_of_access_gets_an_entry() {
    let tree = Tree::new();
    tree.folder("work/a").folder("work/b/ro/more").folder("work/b/ro/rw");
    let survey = tree.survey("fs_write = ['.', 'a', 'b/ro/rw']\nfs_read = ['.', 'b/ro', 'b/ro/more']");
    let places =
        ["work", "work/a", "work/b/ro", "work/b/ro/more", "work/b/ro/rw"].map(|at| tree.entry(&survey, at));
    assert_eq!(places, [Some(Place::Write), None, Some(Place::Read), None, Some(Place::Write)]);
    assert_eq!(survey.rules.view.pins, [tree.path("work/b")].into());
}

#[test]
fn the_root_is_its_top_level_without_the_boxs_own_folders() {
    let tree = Tree::new();
    let survey = tree.survey("fs_read = ['/']");
    let places = ["/", "/etc", "/usr", "/proc", "/dev", "/tmp", "/sys"].map(|at| tree.entry(&survey, at));
    let expected = [Place::System, Place::System, Place::Proc, Place::Dev, Place::Scratch, Place::Sealed];
    assert_eq!((&places[0], &places[1..]), (&None, &expected.map(Some)[..]));
    assert!(matches!(tree.entry(&survey, "/etc/passwd"), Some(Place::File(_))));
    assert_eq!(tree.entry(&survey, "/etc/mtab"), None);
}

#[test]
fn grants_that_cannot_work_are_refused_with_the_fix() {
    let tree = Tree::new();
    let _server = UnixListener::bind(tree.path("socket")).unwrap();
    tree.link("sneak", "/proc/self/cwd").link("loop", "loop");
    tree.refuses("fs_read = ['/proc/1']", &["/proc of its own"]);
    tree.refuses("fs_read = ['@/sneak']", &["/proc of its own"]);
    tree.refuses("fs_write = ['/dev/null']", &["devices"]);
    tree.refuses("fs_write = ['/sys/kernel']", &["fs_read"]);
    tree.refuses("fs_read = ['@/socket']", &["sockets"]);
    tree.refuses("fs_read = ['@/loop']", &["links"]);
    tree.refuses("fs_read = ['@/state/stockade/runs']", &["stockade's own"]);
    tree.refuses("fs_write = ['~/.config/stockade']", &["stockade's own"]);
    tree.refuses("fs_hide = ['/']", &["cannot be hidden"]);
}

#[test]
fn our_own_folders_are_hidden_and_cannot_be_forged() {
    let tree = Tree::new();
    let survey = tree.survey("fs_write = ['@']");
    for folder in ["state/stockade", "home/.config/stockade"] {
        assert_eq!(tree.entry(&survey, folder), Some(Place::Hidden));
        assert!(tree.path(folder).is_dir());
    }
    assert_eq!(survey.rules.view.pins, ["state", "home", "home/.config"].map(|pin| tree.path(pin)).into());
}

#[test]
fn a_hidden_file_is_masked_and_held_in_place_with_the_links_to_it() {
    let tree = Tree::new();
    tree.file("work/config/deep/.env", "").link("work/links/env", "../config/deep/.env");
    let survey = tree.survey("fs_write = ['.']\nfs_hide = ['links/env', 'missing/.env', '@/unseen']");
    assert_eq!(tree.entry(&survey, "work/config/deep/.env"), Some(Place::Hidden));
    let pins = ["work/config", "work/config/deep", "work/links", "work/links/env"];
    assert_eq!(survey.rules.view.pins, pins.map(|pin| tree.path(pin)).into());
    assert!(tree.entry(&survey, "work/missing/.env").is_none() && !tree.path("work/missing").exists());
}

#[test]
fn hiding_beats_grants_and_toolchains_below_it() {
    let mut tree = Tree::new();
    tree.set("PATH", "@/home/bin").file("home/notes/a", "").program("home/bin/tool", "");
    let survey = tree.survey("fs_read = ['@', '~/notes']\nfs_hide = ['~']");
    tree.check_reads(&survey, &["work"], &["home/notes/a", "home/bin/tool"]);
    assert_eq!(tree.entry(&survey, "home"), Some(Place::Scratch));
    assert!(survey.warnings[0].contains("stays hidden"));
}

#[test]
fn the_manifest_is_guarded_unless_it_is_named() {
    let tree = Tree::new();
    tree.file("work/conf/real.toml", "").link("work/box.toml", "conf/real.toml");
    let survey = tree.survey("fs_write = ['.']");
    assert_eq!(tree.entry(&survey, "work/conf/real.toml"), Some(Place::Guarded));
    assert_eq!(survey.rules.view.pins, ["work/box.toml", "work/conf"].map(|pin| tree.path(pin)).into());
    assert!(tree.allows(&tree.survey("fs_write = ['.', 'box.toml']"), Subject::Write, "work/box.toml"));
}

#[test]
fn a_socket_is_handed_in_with_the_variable_that_names_it() {
    let mut tree = Tree::new();
    let _servers = ["agent", "other"].map(|name| UnixListener::bind(tree.path(name)).unwrap());
    tree.set("SSH_AUTH_SOCK", "@/link").link("link", "agent").file("file", "");
    let survey = tree.survey("sockets = ['@/agent']");
    assert_eq!(tree.entry(&survey, "agent"), Some(Place::Socket));
    assert_eq!(tree.entry(&survey, "link"), Some(Place::Link("agent".into())));
    assert_eq!(survey.env[std::ffi::OsStr::new("SSH_AUTH_SOCK")], tree.path("link"));
    assert!(!tree.survey("sockets = ['@/other']").env.keys().any(|name| name == "SSH_AUTH_SOCK"));
    tree.refuses("sockets = ['@/file']", &["not a socket"]);
    tree.refuses("sockets = ['@/gone']", &["no such socket"]);
    tree.refuses("sockets = ['@/agent']\nfs_hide = ['@/agent']", &["hidden"]);
}

#[test]
fn devices_are_character_devices_that_exist_and_are_no_terminals() {
    let tree = Tree::new();
    assert_eq!(tree.entry(&tree.survey("devices = ['null']"), "/dev/null"), None);
    tree.refuses("devices = ['no-such-device']", &["no such device"]);
    let is_terminal = |path| crate::devices::is_terminal(rustix::fs::stat(path).unwrap().st_rdev);
    assert_eq!(["/dev/tty", "/dev/ptmx", "/dev/zero"].map(is_terminal), [true, true, false]);
}

#[test]
fn the_small_etc_holds_no_secrets() {
    let tree = Tree::new();
    let survey = tree.survey("fs_read = ['/etc/resolv.conf']");
    for secret in
        ["shadow", "ssl/private/key", "pki/tls/private/key", "ssh/key", "maven/settings.xml", "npmrc"]
    {
        assert_eq!(survey.rules.view.covering(&Path::new("/etc").join(secret)), None, "{secret}");
    }
    let resolver = Place::File(b"nameserver 198.18.0.1\n".into());
    assert_eq!(tree.entry(&survey, "/etc/resolv.conf"), Some(resolver));
}

#[test]
fn w13_the_box_always_has_a_user_name() {
    let mut tree = Tree::new();
    for (user, name) in
        [("ada", "ada"), ("", "agent"), ("root", "agent"), ("a:0:0\nb", "agent"), ("-x", "agent")]
    {
        let survey = tree.set("USER", user).survey("");
        let Some(Place::File(passwd)) = tree.entry(&survey, "/etc/passwd") else { panic!("no passwd") };
        assert!(passwd.starts_with(tree.text(&format!("{name}:x:1000:1000::@/home:")).as_bytes()));
        assert_eq!(survey.env[std::ffi::OsStr::new("USER")], name);
    }
}

#[test]
fn only_harmless_and_named_variables_pass() {
    let mut tree = Tree::new();
    tree.set("TOKEN", "x").set("LC_SECRET", "x").set("TMPDIR", "x").set("LANG", "C").set("CI", "1");
    let survey = tree.survey("[agent]\npass_env = ['CI', 'UNSET']");
    assert_eq!(survey.env.keys().collect::<Vec<_>>(), ["CI", "HOME", "LANG", "PATH", "USER"]);
}
