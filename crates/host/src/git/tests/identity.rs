//! What of the user's git config reaches the box.

use std::fs;

use super::super::{glob, identity};
use super::Site;

/// Writes the box's files to `config` and `ignore`, and lists the former as git reads it.
fn box_config(site: &Site, hidden: &[&str]) -> String {
    let files = identity(&site.caller(), &site.path("w"), &site.paths(hidden));
    fs::write(site.path("config"), &files[0].1).unwrap();
    fs::write(site.path("ignore"), &files[1].1).unwrap();
    site.sh("git config --file ../config --list")
}

#[test]
fn name_and_preferences_come_in_and_nothing_else() {
    let site = Site::new();
    site.sh(r#"g() { git config --global "$@"; }
        g user.name 'Zoë "Z" O'; g pull.rebase true; g include.path more; g user.signingkey SECRET; g commit.gpgsign true
        g credential.helper SECRET; g url.https://SECRET@h/.insteadOf h:; g http.extraHeader SECRET; g core.pager SECRET
        git config --file ~/more user.email z@example.com"#);
    let listed = box_config(&site, &[]);
    assert!(
        listed.starts_with("user.name=Zoë \"Z\" O\npull.rebase=true\nuser.email=z@example.com\n"),
        "{listed}"
    );
    assert!(!listed.contains("SECRET") && !listed.contains("sign"), "{listed}");
}

#[test]
fn conditional_includes_hold_when_git_says_so() {
    let site = Site::new();
    site.sh(
        "git remote add o https://example.com/acme/app; git config --file ~/work user.email work@example.com",
    );
    let root = site.root.display();
    #[rustfmt::skip]
    let conditions = [
        &format!("gitdir:{root}/"), &format!("gitdir:{root}/w"), &format!("gitdir:{root}/*/.git"), "gitdir:w/", "gitdir:W/",
        "gitdir/i:W/", "gitdir:~/", "gitdir:./", "gitdir:[u-x]/.g?t", "gitdir:[!w]/.git", "gitdir:/*/.git", "gitdir:/**/.git",
        "hasconfig:remote.*.url:https://example.com/acme/**", "hasconfig:remote.*.url:https://example.com/*", "other:x",
    ];
    for condition in conditions {
        fs::write(site.path("home/.gitconfig"), format!("[includeIf \"{condition}\"]\npath = work\n"))
            .unwrap();
        let for_git = !site.sh("git config user.email || true").is_empty();
        assert_eq!(box_config(&site, &[]).contains("work@"), for_git, "{condition}");
    }
}

#[test]
fn a_file_that_includes_itself_ends() {
    let site = Site::new();
    let text = format!("[user]\nname = n\n[include]\n{}", "path = .gitconfig\n".repeat(50));
    fs::write(site.path("home/.gitconfig"), text).unwrap();
    let files = identity(&site.caller(), &site.path("w"), &[]);
    assert!(files[0].1.starts_with(b"[user]") && files[0].1.len() < 4096);
}

#[test]
fn a_pattern_full_of_stars_ends() {
    assert!(!glob::matches(format!("{}b", "*a".repeat(200)).as_bytes(), "a".repeat(400).as_bytes()));
}

#[test]
fn ignored_and_hidden_files_are_excluded_and_no_others() {
    let site = Site::new();
    site.sh("mkdir -p ~/.config/git sub; printf '# note\\n*.swp' > ~/.config/git/ignore
        touch a.swp .env sub/.env 'sub/[a] *' 'sub/a b'");
    box_config(&site, &["w/.env", "w/sub/[a] *", "home/other"]);
    let untracked = site.sh("git -c core.excludesFile=../ignore ls-files --others --exclude-standard");
    assert_eq!(untracked, "sub/.env\nsub/a b\n");
    assert!(!site.read("ignore").contains("note"));
}

#[test]
fn g9_an_ignore_file_that_leads_to_a_key_is_not_copied() {
    let site = Site::new();
    site.sh("mkdir -p ~/.config/git; echo SECRET > ~/key; ln -s ~/key ~/.config/git/ignore");
    box_config(&site, &[]);
    assert_eq!(site.read("ignore"), "");
}
