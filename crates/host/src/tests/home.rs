use std::ffi::OsStr;

use super::*;

#[test]
fn version_1_homes_keep_their_names() {
    let name = crate::home::kept_name(Some("my agent/.."), Path::new("/srv/app"));
    assert_eq!(name, include_str!("../../fixtures/homes-v1").trim_end());
}

#[test]
fn a_persistent_home_is_per_agent_and_workspace() {
    let mut tree = Tree::new();
    let home = |tree: &Tree, name: &str| match tree
        .entry(&tree.survey(&format!("[agent]\nname = '{name}'\nhome = 'persistent'")), "home")
    {
        Some(Place::Kept(folder)) => folder,
        other => panic!("{other:?}"),
    };
    let first = home(&tree, "a");
    assert!(first.is_dir() && first.starts_with(tree.path("state/stockade/homes/v1")));
    assert_eq!(first, home(&tree, "a"));
    assert_ne!(first, home(&tree, "b"));
    tree.caller.cwd = tree.path("home");
    assert_ne!(first, home(&tree, "a"));
}

#[test]
fn a_program_in_the_persistent_home_can_be_the_command() {
    let tree = Tree::new();
    let manifest = "[agent]\nhome = 'persistent'\ncommand = ['tool']\nenv = { PATH = '${HOME}/bin' }";
    let survey = tree.survey(manifest);
    let (Some(Place::Kept(kept)), Err(_)) = (tree.entry(&survey, "home"), &survey.program) else { panic!() };
    let kept = kept.display();
    tree.program(&format!("{kept}/lib/real"), "").link(&format!("{kept}/bin/tool"), "@/home/lib/real");
    assert_eq!(tree.survey(manifest).program, Ok(tree.path("home/bin/tool")));
}

#[test]
fn any_home_works() {
    let mut tree = Tree::new();
    tree.link("linked", "home").file("file", "");
    let fallback = ("/home/agent", "/home/agent");
    for (home, (variable, real)) in [
        ("@/linked", ("@/linked", "@/home")),
        ("@/missing", ("@/missing", "@/missing")),
        ("/", fallback),
        ("", fallback),
        ("relative", fallback),
        ("/usr/sbin", fallback),
        ("/dev/null", fallback),
        ("@/file", fallback),
    ] {
        tree.caller.home = tree.text(home).into();
        let survey = tree.survey("");
        assert_eq!(survey.env[OsStr::new("HOME")], *tree.text(variable));
        assert_eq!(survey.rules.view.home, Path::new(&tree.text(real)));
        assert!(tree.allows(&survey, Subject::Write, tree.text(variable) + "/new"), "{home}");
    }
}

#[test]
fn w7_writes_beside_a_grant_fail_except_in_dot_folders() {
    let tree = Tree::new();
    let survey = tree.survey("fs_write = ['.', '~/code/app', '~/.cache/tool']");
    for (path, allowed) in
        [("beside", false), ("home/code/x", false), ("home/.cache/x", true), ("home/x", true)]
    {
        assert_eq!(tree.allows(&survey, Subject::Write, path), allowed, "{path}");
    }
    assert!(tree.allows(&survey, Subject::Write, "/tmp/new"));
}

#[test]
fn nothing_of_ours_is_written_through_a_grant() {
    let tree = Tree::new();
    assert_eq!(tree.survey("").home_files[0].0, Path::new(".gitconfig"));
    assert_eq!(tree.survey("fs_write = ['~']").home_files, []);
    tree.refuses("fs_write = ['~']\n[agent]\nhome = 'persistent'", &["real home"]);
    for grant in ["~", "~/.tool", "~/.tool/config/inner"] {
        let manifest = format!("fs_write = ['{grant}']\n[agent]\nfiles = {{ '~/.tool/config' = 'x' }}");
        tree.refuses(&manifest, &["@/home/.tool/config", "files"]);
    }
}

#[test]
fn the_program_starts_where_the_caller_stands_only_if_that_is_granted() {
    let tree = Tree::new();
    assert_eq!(tree.survey("fs_read = ['@']").cwd, tree.path("work"));
    for manifest in ["", "fs_read = ['@']\nfs_hide = ['.']"] {
        let survey = tree.survey(manifest);
        assert_eq!(
            (survey.cwd.to_str(), tree.entry(&survey, "/work")),
            (Some("/work"), Some(Place::Scratch))
        );
    }
    assert_eq!(tree.survey("fs_hide = ['/work']").cwd, Path::new("/work-1"));
}
