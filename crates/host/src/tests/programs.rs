use super::*;
use crate::{CommandError, interpreter};

fn command(tree: &Tree, name: &str) -> Survey {
    tree.survey(&format!("fs_write = ['.']\n[agent]\ncommand = ['{name}']"))
}

/// Each listed path inside the tree, with its origin where that is built in.
fn listed(tree: &Tree, manifest: &str) -> Vec<String> {
    let programs = tree.survey(manifest).rules.programs.unwrap();
    let lines = programs.iter().filter_map(|grant| {
        let path = grant.value.strip_prefix(&tree.root).ok()?.display();
        Some(match &grant.origin {
            stockade_policy::Origin::BuiltIn(why) => format!("{path}: {why}"),
            _ => path.to_string(),
        })
    });
    lines.collect()
}

#[test]
fn the_first_line_is_read_as_the_kernel_reads_it() {
    let read = |head: &str| {
        interpreter(head.as_bytes()).map(|(program, argument)| format!("{}|{argument:?}", program.display()))
    };
    assert_eq!(read("#!/bin/sh\nx y").unwrap(), "/bin/sh|None");
    assert_eq!(read("#! \t/usr/bin/env  -S a b \t\n").unwrap(), "/usr/bin/env|Some(\"-S a b\")");
    assert_eq!(read("#!/bin/sh\r\n").unwrap(), "/bin/sh\r|None");
    assert_eq!(read("#!sh\0 x").unwrap(), "sh|None");
    assert_eq!(
        read(&format!("#!/a {}", "x".repeat(300))).unwrap(),
        format!("/a|Some({:?})", "x".repeat(250))
    );
    for head in ["", "#", "#!", "#!  \n", " #!/bin/sh", "\x7fELF", &format!("#!/{}", "a".repeat(300))] {
        assert_eq!(read(head), None, "{head:?}");
    }
}

#[test]
fn the_command_is_found_as_a_shell_finds_it() {
    let mut tree = Tree::new();
    tree.file("a/tool", "").folder("b/tool").program("c/real", "").link("c/tool", "real").file("a/data", "");
    tree.set("PATH", "@/a:@/b:@/c").program("work/local", "");
    assert_eq!(command(&tree, "tool").program, Ok(tree.path("c/tool")));
    assert_eq!(command(&tree, "./local").program, Ok(tree.path("work/local")));
    assert_eq!(tree.survey("").program, Err(CommandError::Missing));
    for name in ["local", "./gone", "ls -l"] {
        assert!(matches!(command(&tree, name).program, Err(CommandError::NotFound { .. })), "{name}");
    }
    for name in ["data", "@/b"] {
        assert!(matches!(command(&tree, name).program, Err(CommandError::NotExecutable { .. })), "{name}");
    }
    let survey = tree.survey("[agent]\ncommand = ['${TOOL}']\nenv = { PATH = '@/work', TOOL = 'local' }");
    assert_eq!(survey.program, Ok(tree.path("work/local")));
    let hidden = tree.survey("fs_hide = ['@/a', '@/c/real']\n[agent]\ncommand = ['tool']");
    assert!(hidden.program.unwrap_err().to_string().contains("hidden"));
}

#[test]
fn a_command_from_outside_brings_its_packages_and_interpreter() {
    let tree = Tree::new();
    tree.program("app/node_modules/a/cli/cli.js", "#!/usr/bin/env -S @/node/bin/node -x\n");
    tree.link("app/node_modules/.bin/cli", "../a/cli/cli.js").file("app/node_modules/dep/index.js", "");
    tree.program("node/bin/node", "").file("node/lib/a", "").file("app/.env", "");
    let survey = command(&tree, "@/app/node_modules/.bin/cli");
    tree.check_reads(&survey, &["app/node_modules/dep/index.js", "node/lib/a"], &["app/.env"]);

    tree.program("loose/tool", "").file("loose/other", "");
    tree.check_reads(&command(&tree, "@/loose/tool"), &["loose/tool"], &["loose/other"]);
}

#[test]
fn g8_a_script_in_the_workspace_brings_nothing() {
    let tree = Tree::new();
    tree.program("work/run", "#!@/private/bin/tool\n").program("private/bin/tool", "");
    tree.check_reads(&command(&tree, "./run"), &[], &["private/bin/tool"]);
}

#[test]
fn the_list_holds_every_match_the_command_and_their_interpreters() {
    let mut tree = Tree::new();
    tree.program("a/tool", "#!/usr/bin/env lang\n").program("b/real", "").link("b/tool", "real");
    tree.program("a/lang", "#!@/a/tool\n").program("a/main", "").program("a/other", "");
    tree.set("PATH", "@/a:@/b");
    let list = listed(&tree, "exec = ['tool']\n[agent]\ncommand = ['main']");
    assert_eq!(list, ["a/tool", "b/real", "a/main: the command", "a/lang: interpreter of tool"]);
    assert_eq!(tree.survey("").rules.programs, None);
    assert_eq!(tree.survey("exec = []").rules.programs, Some(Vec::new()));
}

#[test]
fn a_missing_path_is_listed_only_where_the_program_can_make_it() {
    let tree = Tree::new();
    tree.program("unseen/tool", "");
    let manifest =
        "fs_write = ['.']\nexec = ['./target', '~/built', '@/gone', '@/unseen/tool', 'no-such-tool']";
    assert_eq!(listed(&tree, manifest), ["work/target", "home/built"]);
    assert_eq!(tree.survey(manifest).warnings.len(), 3);
    assert!(!tree.path("work/target").exists());
}

#[test]
fn helpers_bring_their_own_helpers() {
    let mut tree = Tree::new();
    for name in ["cargo", "rustc", "gcc-13", "ld", "curl"] {
        tree.program(&format!("kit/bin/{name}"), "");
    }
    tree.set("PATH", "@/kit/bin").link("kit/bin/cc", "gcc-13").folder("kit/libexec/gcc");
    let helpers = ["kit/bin/rustc", "work/target", "kit/bin/gcc-13", "kit/libexec/gcc", "kit/bin/ld"];
    let list = listed(&tree, "fs_write = ['.']\nexec = ['cargo']");
    assert_eq!(list[1..], helpers.map(|path| format!("{path}: helper of cargo")));

    tree.link("work/target", "@/kit/bin");
    assert!(!tree.allows(&tree.survey("fs_write = ['.']\nexec = ['cargo']"), Subject::Exec, "kit/bin/curl"));
}

#[test]
fn a_shim_brings_its_real_program_and_few_tools() {
    let mut tree = Tree::new();
    tree.program("env/shims/python3", "#!/usr/bin/env bash\n").folder("env/libexec").folder("env/pyenv.d");
    tree.program("env/versions/3.12.1/bin/python3", "").program("env/versions/3.12.1/bin/other", "");
    tree.set("PATH", "@/env/shims:/usr/bin:/bin").file("env/version", "3.12.1\n");
    let runs = |path| tree.allows(&tree.survey("fs_write = ['.']\nexec = ['python3']"), Subject::Exec, path);
    for path in ["env/versions/3.12.1/bin/python3", "/bin/bash", "/usr/bin/readlink"] {
        assert!(runs(path), "{path}");
    }
    for path in ["env/versions/3.12.1/bin/other", "/bin/cat", "/bin/ls", "/usr/bin/id", "/bin/sed"] {
        assert!(!runs(path), "{path}");
    }
    tree.file("work/.python-version", "3.12\n");
    assert!(runs("/bin/sed"));
}
