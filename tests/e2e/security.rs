//! `docs/security.md` names the test of each guard.

use std::process::Command;

use crate::support::CHECKOUT;

fn fits(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        None => pattern == name,
        Some((start, rest)) => name
            .strip_prefix(start)
            .is_some_and(|name| (0..=name.len()).any(|skipped| fits(rest, &name[skipped..]))),
    }
}

fn lines_of(command: &mut Command) -> Vec<String> {
    let output = command.current_dir(CHECKOUT).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
}

#[test]
fn every_test_that_the_page_names_exists() {
    let ours = lines_of(Command::new("/proc/self/exe").arg("--list"));
    let mut names =
        Vec::from_iter(ours.iter().filter_map(|line| line.strip_suffix(": test")).map(str::to_owned));
    for (start, folders) in [("", &["crates", "src"][..]), ("cluster::", &["tests/cluster"])] {
        let lines =
            lines_of(Command::new("grep").args(["-rhFA1", "--include=*.rs", "#[test]"]).args(folders));
        let tests = lines.iter().filter_map(|line| line.trim().strip_prefix("fn ")?.split_once('('));
        names.extend(tests.map(|(name, _)| format!("{start}{name}")));
    }
    let page = std::fs::read_to_string(format!("{CHECKOUT}/docs/security.md")).unwrap();
    let guards = page.split("\n## ").find(|section| section.starts_with("Guards")).unwrap();
    let cells = guards.lines().filter_map(|row| Some(row.strip_suffix(" |")?.rsplit_once("| ")?.1));
    let cells = Vec::from_iter(cells.filter(|cell| *cell != "Tests"));
    assert!(cells.len() >= 14);
    for pattern in cells.iter().flat_map(|cell| cell.split(", ")).map(|pattern| pattern.trim_matches('`')) {
        assert!(names.iter().any(|name| fits(pattern, name)), "no test is named {pattern}");
    }
}
