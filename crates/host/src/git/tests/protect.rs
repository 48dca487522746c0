//! What is granted, guarded and pinned before a run.

use stockade_policy::{Place, View};

use super::super::find;
use super::{Site, entry};
use crate::Purpose;

fn guarded(site: &Site, paths: &[&str]) -> Vec<String> {
    site.places(&site.view(paths), Place::Guarded)
}

#[test]
fn a_plain_repository() {
    let site = Site::new();
    let view = site.view(&["w"]);
    assert_eq!(site.places(&view, Place::Guarded), ["w/.git/hooks"]);
    assert_eq!(Vec::from_iter(view.pins), site.paths(&["w/.git", "w/.git/objects", "w/.git/refs"]));
    assert!(find(&site.path("home"), &site.caller()).is_none());
}

#[test]
fn a_bare_repository() {
    let site = Site::new();
    site.sh("git init -q --bare ../bare");
    assert_eq!(guarded(&site, &["bare"]), ["bare/hooks"]);
}

#[test]
fn missing_hooks_are_made_for_a_run_only() {
    let site = Site::new();
    site.sh("rm -r .git/hooks .git/HEAD");
    let reported = site.try_view(&["w"], Purpose::Report).unwrap();
    assert!(!site.path("w/.git/hooks").exists());
    assert_eq!(site.view(&["w"]), reported);
    assert!(site.path("w/.git/hooks").is_dir());
}

#[test]
fn hooks_paths_link_targets_and_includes() {
    let site = Site::new();
    site.sh("mkdir -p tools/hooks scripts mine .git/hooks/pre-push.d; touch scripts/a scripts/b scripts/c shared nested
        ln -s ../../scripts/a .git/hooks/pre-commit; ln -s ../../../scripts/b .git/hooks/pre-push.d/b
        git config --global core.hooksPath mine; git config includeIf.onbranch:other.path ../shared
        git config --file shared include.path nested; git config --file nested core.hooksPath tools/hooks");
    let all =
        ["w/.git/hooks", "w/mine", "w/nested", "w/scripts/a", "w/scripts/b", "w/shared", "w/tools/hooks"];
    assert_eq!(guarded(&site, &["w"]), all);
    assert!(site.view(&["w"]).pins.is_superset(&site.paths(&["w/scripts", "w/tools"]).into_iter().collect()));
    for named in all {
        let others: Vec<_> = all.into_iter().filter(|path| *path != named).collect();
        assert_eq!(guarded(&site, &["w", named]), others);
    }
    assert_eq!(guarded(&site, &["w", "w/.git", "w/scripts"]), all);
}

#[test]
fn the_users_own_config_in_a_workspace_of_dotfiles() {
    let site = Site::new();
    site.sh("touch gitconfig; ln -s ../w/gitconfig ~/.gitconfig");
    assert_eq!(guarded(&site, &["w"]), ["w/.git/hooks", "w/gitconfig"]);
}

#[test]
fn submodules() {
    let site = Site::with_submodule();
    site.sh("git clone -q ../origin own; git submodule -q add ../origin own");
    let all = ["w/.git/hooks", "w/.git/modules/lib/one/hooks", "w/lib/one/.git", "w/own/.git/hooks"];
    assert_eq!(guarded(&site, &["w"]), all);
    site.sh("rm .gitmodules");
    assert_eq!(guarded(&site, &["w"]), all[..3]);
}

#[test]
fn a_named_config_is_no_mount_point() {
    let site = Site::new();
    assert_eq!(site.places(&site.view(&["w", "w/.git/config"]), Place::Write), ["w"]);
}

#[test]
fn a_config_that_cannot_be_read_stops_the_run() {
    for spoil in ["echo '[' >> .git/config", "rm .git/config; mkfifo .git/config"] {
        let site = Site::new();
        site.sh(spoil);
        let message = site.try_view(&["w"], Purpose::Run).unwrap_err().to_string();
        assert!(message.contains(".git/config") && message.contains("fs_write"), "{message}");
        assert_eq!(guarded(&site, &["w", "w/.git/config"]), ["w/.git/hooks"]);
    }
}

#[test]
fn a_linked_worktree_gets_its_git_folder_with_its_own_access() {
    let site = Site::new();
    site.sh("git worktree add -q ../linked");
    let view = site.view(&["linked"]);
    assert_eq!(site.places(&view, Place::Write), ["linked", "w/.git"]);
    assert_eq!(site.places(&view, Place::Guarded), ["linked/.git", "w/.git/hooks"]);

    let extended = |entries: &[(&str, Place)]| {
        let entries = entries.iter().map(|(path, place)| (site.path(path), entry(place.clone()))).collect();
        let mut view = View { entries, ..View::default() };
        find(&site.path("linked"), &site.caller()).unwrap().extend(&mut view, &[], Purpose::Run).unwrap();
        view.covering(&site.path("w/.git")).map(|(_, entry)| entry.place.clone())
    };
    assert_eq!(extended(&[("linked", Place::Read)]), Some(Place::Read));
    assert_eq!(extended(&[("linked", Place::Write), ("w/.git", Place::Read)]), Some(Place::Read));
    assert_eq!(extended(&[("linked", Place::Write), ("w", Place::Hidden)]), Some(Place::Hidden));
    assert_eq!(extended(&[("linked/below", Place::Write)]), None);
}

#[test]
fn a_submodule_as_the_workspace_gets_only_its_own_git_folder() {
    let site = Site::with_submodule();
    assert_eq!(
        site.places(&site.view(&["w/lib/one"]), Place::Write),
        ["w/.git/modules/lib/one", "w/lib/one"]
    );
}

#[test]
fn g8_a_forged_pointer_gains_nothing() {
    let site = Site::with_submodule();
    site.sh("git worktree add -q ../linked");
    let fake =
        "mkdir -p f/worktrees/x; cp $ROOT/w/.git/HEAD f/worktrees/x; echo $PWD/.git > f/worktrees/x/gitdir
        echo 'gitdir: f/worktrees/x' > .git";
    for forgery in [
        "echo gitdir: $ROOT/w/.git > .git",
        "echo gitdir: $ROOT/w/.git/worktrees/linked > .git",
        "echo gitdir: $ROOT/w/.git/modules/lib/one > .git",
        "echo gitdir: $ROOT/home > .git",
        "ln -s ../linked/.git .git",
        "ln -s ../w/.git .git",
        &format!("{fake}; echo $ROOT/w/.git > f/worktrees/x/commondir"),
        // The other worktree's `.git`, or the worktree itself, as a link that leads here.
        "cp ../linked/.git .git; ln -sf ../forged/.git ../linked/.git",
        "echo gitdir: $ROOT/w/.git/worktrees/linked > .git; rm -r ../linked; ln -s forged ../linked",
    ] {
        site.sh(&format!("rm -rf ../forged; mkdir ../forged; cd ../forged; {forgery}"));
        let view = site.view(&["forged"]);
        assert!(view.entries.keys().all(|path| path.starts_with(site.path("forged"))), "{forgery}: {view:?}");
    }
}

#[test]
fn g8_a_changed_commondir_gains_nothing() {
    let site = Site::new();
    site.sh("git worktree add -q ../linked; git init -q ../other; echo $ROOT/other/.git > .git/worktrees/linked/commondir");
    assert_eq!(site.places(&site.view(&["linked"]), Place::Write), ["linked"]);
}
