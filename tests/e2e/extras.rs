//! What is made from the binary's own tables: completions, man pages, and the docs' reference.

use std::fs;

use crate::support::{CHECKOUT, World};

#[test]
fn each_shell_completes_from_what_extras_writes() {
    let world = World::new();
    world.stockade(&["extras", "share"]).ok();
    let bash =
        "source share/bash-completion/completions/stockade; COMP_WORDS=(stockade run --revi); COMP_CWORD=2
                _stockade stockade --revi run; echo $COMPREPLY";
    world.host(&["bash", "-c", bash]).ok().stdout_is("--review\n");
    let fish = "source share/fish/vendor_completions.d/stockade.fish; complete -C 'stockade fleet ch'";
    world.host(&["fish", "--no-config", "-c", fish]).ok().stdout_has("check");
    world.host(&["zsh", "-n", "share/zsh/site-functions/_stockade"]).ok();
    let zsh = world.read("share/zsh/site-functions/_stockade");
    world.stockade(&["completions", "zsh"]).ok().stdout_is(&zsh);
}

#[test]
fn extras_writes_man_pages_the_schema_and_a_profile_for_the_path_given() {
    let world = World::new();
    world.stockade(&["extras", "share", "--program", "/opt/bin/stockade"]).ok();
    let man = |page| world.host(&["man", "-M", &world.path("share/man"), page]).ok();
    man("stockade").stdout_has("stockade-run(1)");
    man("stockade-agent-set").stdout_has("--write");
    world.stockade(&["schema"]).ok().stdout_is(&world.read("share/stockade/stockade.schema.json"));
    assert!(world.read("share/stockade/apparmor").contains("profile stockade \"/opt/bin/stockade\""));

    world.write("file", "");
    world.stockade(&["extras", "file"]).output().code(2).stderr_has("cannot write in file");
}

/// Adds the help of this command, and of each below it.
fn add_help(world: &World, command: &[&str], page: &mut String) {
    let help = world.stockade(&[command, &["-h"]].concat()).ok().stdout;
    let lines: Vec<_> = help.lines().map(str::trim_end).filter(|line| !line.contains("-h, --help")).collect();
    let text = lines.join("\n").trim_end().trim_end_matches("Options:").trim_end().to_owned();
    *page += &format!("\n## `{}`\n\n```text\n{text}\n```\n", [&["stockade"], command].concat().join(" "));
    let below =
        lines.iter().skip_while(|line| **line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in below.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help") {
        add_help(world, &[command, &[name]].concat(), page);
    }
}

#[test]
fn the_reference_is_what_the_binary_says() {
    let mut page = "# Command reference\n\nThis page is generated from `stockade --help`. [Commands](commands.md) explains \
                    them, and `stockade schema`\nlists the keys of a [manifest](manifest.md).\n"
        .to_owned();
    add_help(&World::new(), &[], &mut page);
    let path = format!("{CHECKOUT}/docs/reference.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == page, "run `UPDATE_DOCS=1 cargo test --test e2e extras::`");
}

#[test]
fn each_manifest_in_the_docs_loads() {
    let pages = fs::read_dir(format!("{CHECKOUT}/docs")).unwrap().map(|page| page.unwrap().path());
    let pages = pages.filter(|page| page.extension().is_some_and(|it| it == "md"));
    let mut count = 0;
    for page in pages.chain([format!("{CHECKOUT}/README.md").into()]) {
        for block in fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let (text, world) = (block.split_once("```").unwrap().0, World::new());
            // The files that it names.
            for name in text.split(['"', ':']).filter(|word| word.ends_with(".toml")) {
                world.write(name, "agent.command = ['true']");
            }
            world.write("summary.json", r#"{"enum": [1]}"#);
            world.mkdir("raw");
            fs::copy("/etc/ssl/certs/ca-certificates.crt", world.path("corp-ca.pem")).unwrap();
            world.write("example.toml", text);
            let words: &[&str] = match text.contains("[agents.") {
                true => &["fleet", "check", "example.toml"],
                false => &["audit", "--config", "example.toml"],
            };
            let output = world
                .stockade(words)
                .env("PROXY_PASSWORD", "x")
                .env("SSH_AUTH_SOCK", &world.path("s"))
                .output();
            assert_eq!(output.status, Some(0), "{}\n{text}\n{}", page.display(), output.stderr);
            count += 1;
        }
    }
    assert!(count > 25);
}
