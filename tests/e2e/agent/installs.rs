//! Each way that an agent gets installed. A local `node_modules/.bin` is what the other tests use.

use super::{KEY, installed};
use crate::support::{World, own_mounts};

/// `setup` lays out the install. The agent must then start by its name, and from a shell if it is on `PATH`.
#[track_caller]
fn check(profile: &str, setup: &str, folder: Option<&str>, says: &str) {
    let world = World::new();
    let path = std::env::var("PATH").unwrap();
    let node = path.split(':').find(|folder| std::path::Path::new(folder).join("node").exists()).unwrap();
    let first = folder.map(|folder| format!("{}/{folder}:", world.home)).unwrap_or_default();
    let script = format!("{profile} --version");
    let commands = [vec![profile, "--version"], vec!["sh", "-c", &script]];
    // The packages are large, so they are mounted in place of being copied.
    let place = r#"place() { mkdir -p "$(dirname "$2")"; [ -d "$1" ] && mkdir -p "$2" || touch "$2"; mount --bind "$1" "$2"; }"#;
    for command in &commands[..if folder.is_some() { 2 } else { 1 }] {
        let run = world
            .run(&["--profile", profile], command)
            .env("PATH", &format!("{first}/usr/bin:/usr/sbin:/bin:{node}"))
            .env("PACKAGES", &installed("agents/node_modules"))
            .env("ANTHROPIC_API_KEY", KEY)
            .env("OPENAI_API_KEY", KEY);
        own_mounts(run, &format!("{place}\n{setup}")).ok().stdout_has(says);
    }
}

#[test]
fn a_global_npm_install_under_any_prefix() {
    for prefix in [".npm-global", ".local"] {
        let setup = format!(
            "place $PACKAGES/@openai ~/{prefix}/lib/node_modules/@openai; mkdir -p ~/{prefix}/bin
             ln -sf ../lib/node_modules/@openai/codex/bin/codex.js ~/{prefix}/bin/codex"
        );
        check("codex", &setup, Some(&format!("{prefix}/bin")), "codex-cli");
    }
}

#[test]
fn the_native_installers_link_on_the_path_or_not() {
    let setup = "place $PACKAGES/.bin/claude ~/.local/share/claude/versions/2.1.0; mkdir -p ~/.local/bin
                 ln -sf ~/.local/share/claude/versions/2.1.0 ~/.local/bin/claude";
    check("claude", setup, Some(".local/bin"), "Claude Code");
    check("claude", setup, None, "Claude Code");
}

#[test]
fn a_standalone_package_inside_the_agents_own_folder() {
    let setup = "place $PACKAGES/@openai/codex-linux-*/vendor/* ~/.codex/packages/1; mkdir -p ~/.local/bin
                 ln -sf ~/.codex/packages/1/bin/codex ~/.local/bin/codex";
    check("codex", setup, Some(".local/bin"), "codex-cli");
}
