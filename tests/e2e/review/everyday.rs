//! Everyday tools under review.

use super::{Way, apply, host};
use crate::support::{PYTHON, World};

pub fn repository(way: Way) -> World {
    let world = way.world();
    world.write("../home/.gitconfig", "[user]\nname = Zoë Example\nemail = zoe@example.com\n");
    host(
        &world,
        "git init -qb main; mkdir -p src/deep; echo x > src/deep/file; git add -A; git commit -qm first",
    );
    world
}

#[test]
fn git_moves_commits_packs_and_adds_worktrees() {
    for way in Way::BOTH {
        let world = repository(way);
        let script = "test -z \"$(git status --porcelain)\"; git mv src lib; git commit -qm moved
            git branch -m main trunk; git remote add o https://example.com/a.git; git gc -q --prune=now
            git worktree add -q tree; git -C tree commit -q --allow-empty -m third; git worktree remove tree";
        way.review(&world, &[], script);
        apply(&world);
        let after = host(
            &world,
            "git fsck --strict; git status --porcelain; git log --format=%s tree; git remote; ls lib",
        );
        assert_eq!(after, "third\nmoved\nfirst\no\ndeep\n");
    }
}

#[test]
fn a_linked_worktree_holds_its_git_folder_too() {
    let world = repository(Way::Overlay);
    host(&world, "git worktree add -q ../linked");
    let script = "git mv src lib && git commit -qm moved";
    world.sh(&["--review"], script).cwd(&world.path("../linked")).ok();
    assert_eq!(host(&world, "git log --format=%s linked; ls ../linked"), "first\nsrc\n");
    apply(&world);
    assert_eq!(
        host(&world, "git log --format=%s linked; git -C ../linked status --porcelain"),
        "moved\nfirst\n"
    );
}

#[test]
fn a_renamed_folder_keeps_all_that_it_had() {
    let world = World::new();
    let make = "mkdir -p d/closed/in d/fixed; echo x > d/closed/in/file; echo y > d/fixed/file; mkfifo d/pipe
        ln -s nowhere d/link; chmod 444 d/fixed/file; chmod 2555 d/fixed; touch -d 2001-01-01 d d/*/ d/fixed/file";
    host(
        &world,
        &format!("{make}; {PYTHON} -c \"import os; os.setxattr('d/closed', 'user.note', b'kept')\""),
    );
    let list = "find . -printf '%p %y %m %l %T@\\n' | sort";
    let before = host(&world, &format!("cd d; {list}"));
    // `mv` would fall back on copying, so this calls rename itself.
    let rename = "import os; os.chmod('d/closed', 0); os.rename('d', 'e'); os.chmod('e/closed', 0o755)
assert os.getxattr('e/closed', 'user.note') == b'kept' and os.listdir() == ['e']";
    for flags in [&[][..], &["--trace", "../trace"], &["--strict"]] {
        Way::Overlay
            .review(&world, flags, &format!("{PYTHON} -ISc \"{rename}\"; cd e; {list}"))
            .stdout_is(&before);
    }
    world.manifest("[capabilities]\nfs_write = ['work']\n[policy]\nobserve = 'off'\n");
    Way::Overlay.review(&world, &[], &format!("{PYTHON} -ISc \"{rename}\""));
}

#[test]
fn a_folder_too_deep_to_rebuild_stays_whole_and_mv_still_moves_it() {
    let world = World::new();
    for depth in [0, 1, 50, 140] {
        world.write(&format!("d/{}file", "d/".repeat(depth)), "x");
    }
    let count = "find . | wc -l";
    let script = format!("! {PYTHON} -ISc \"import os; os.rename('d', 'e')\"; {count}; mv d e; {count}");
    Way::Overlay
        .review(&world, &[], &script)
        .stdout_is(&host(&world, count).repeat(2))
        .stderr_has("cross-device");
}

#[test]
fn a_write_to_a_hard_link_shows_under_its_other_names() {
    let world = World::new();
    world.write("a", "x\n");
    Way::Overlay.review(&world, &[], "ln a b; echo y >> b; cat a").stdout_is("x\ny\n");
    host(&world, "ln a b");
    Way::Copy.review(&world, &[], "echo y >> b; cat a").stdout_is("x\ny\n");
}

#[test]
fn cargo_and_npm_build_over_what_an_earlier_build_left() {
    let world = World::new();
    world.write("Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[workspace]\n");
    world.write("src/main.rs", "fn main() { println!(\"one\") }");
    world.write("package/package.json", r#"{"name": "dep", "version": "1.0.0"}"#);
    world.write("package/index.js", "console.log('three')");
    world.write("package.json", "{}");
    let install = "tar czf dep-$V.tgz package; npm install --silent --offline --no-audit ./dep-$V.tgz";
    // Without its hard links, the tree gets an overlay as a large one does.
    host(
        &world,
        &format!("cargo build -q --offline; V=1; {install}; cp -rp target t; rm -r target; mv t target"),
    );
    let script = format!(
        "sed -i s/one/two/ src/main.rs; cargo run -q --offline; sed -i 's/three/four/; s/1.0.0/2.0.0/' package/*
        V=2; {install}; node node_modules/dep"
    );
    Way::Overlay.review(&world, &[], &script).stdout_is("two\nfour\n");
}
