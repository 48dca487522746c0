//! What the program in a pod cannot get.

use crate::{SERVERS, Site};

const KEY: &str = "made-up-key-0123456789";

#[test]
fn hidden_files_and_keys_are_out_of_the_programs_reach() {
    let site = Site::new();
    site.write("shown", "a shown text\n");
    site.write(".env", "a private text\n");
    site.write("key", KEY);
    site.write("../notes/today", "a note\n");
    let login = site.kubectl(&["config", "view", "--raw"]).ok().stdout;
    let login = site.write("../notes/login", format!("# a private text\n{login}"));
    site.symlink(&site.write("../outside/file", "a private text\n"), "link");
    site.manifest(
        r#"
        agent.pass_env = ["PASSED"]
        capabilities = { fs_write = ["work"], fs_read = ["notes"], fs_hide = ["work/.env"] }
        policy.on_denial = "warn"
        secrets.TOKEN = { from = "file:work/key", hosts = ["api.test"] }
        "#,
    );
    let script = "cat shown ../notes/* .env key link /proc/[0-9]*/environ; env; ls /.stockade/ /.stockade-*/; \
        cat /.stockade/journal; echo x >>/.stockade/inbox || echo no inbox; echo x >../notes/today || echo read-only; \
        kill -0 1 || echo no signal; echo x >.env; echo started; read -r word";
    let mut run = site
        .sh(&[], script)
        .env("KUBECONFIG", &login)
        .env("PASSED", "yes")
        .env("UNPASSED", "a private text")
        .spawn();
    run.expect("started");

    // The pod as its administrator sees it.
    let pod = site.kubectl(&["get", "pods", "-o", "name"]).ok().stdout;
    let script = format!(
        "grep -rsl -e 'a private text' -e {KEY} -e 'a shown text' {} /.stockade-* /.stockade/state /tmp; ls /var/run/secrets",
        site.root
    );
    let found = site.kubectl(&["exec", pod.trim(), "-c", "agent", "--", "sh", "-c", &script]).output();
    found.stdout_is(&format!("{}\n", site.path("shown"))).stderr_has("No such file");
    site.kubectl(&["get", "jobs,pods,events", "-o", "json"]).ok().stdout_lacks(KEY);
    let secret = "go-template={{range .items}}{{range .data}}{{base64decode .}}{{end}}{{end}}";
    site.kubectl(&["get", "secrets", "-o", secret]).ok().stdout_is(KEY);

    run.send("go\n");
    let output = run
        .finish()
        .code(0)
        .stdout_has("a shown text\na note\n")
        .stdout_has("PASSED=yes")
        .stdout_has("TOKEN=");
    let output = output.stdout_has("no inbox\nread-only\nno signal\n").stderr_has("nothing is held");
    output
        .stdout_lacks("a private text")
        .stdout_lacks(KEY)
        .stdout_lacks("ticket")
        .stdout_lacks("STOCKADE_KEY");
}

#[test]
fn only_a_declared_address_is_reached() {
    let site = Site::new();
    site.write("../outside/index.html", "served");
    let words =
        [crate::support::PYTHON, "-um", "http.server", "--bind", "127.0.0.1", "-d", &site.outside, "8003"];
    let mut server = site.host(&words).spawn();
    server.expect("Serving");
    let address = format!("{SERVERS}:8003");
    let script = format!("curl -s {address}; curl -s --noproxy '*' {address}; true");
    site.sh(&["--host", &address], &script).ok().stdout_is("servedserved");
    site.sh(&[], &script).ok().stdout_lacks("served");
    assert_eq!(site.denials(), [format!("host:{address}")]);
}

#[test]
fn a_tools_code_cannot_be_changed_or_moved_aside() {
    let site = Site::new();
    site.write("tools/own/server.py", "");
    site.write("tools/other", "");
    let notes = site.write("../notes/today", "a private text");
    site.manifest(
        r#"
        capabilities.fs_write = ["work"]
        policy.on_denial = "warn"
        tools.own = { command = ["python3", "work/tools/own/server.py"], capabilities.fs_read = ["work/tools/own", "notes"] }
        "#,
    );
    let script = format!(
        "echo x >tools/own/server.py || echo unchanged; mv tools aside || echo unmoved; \
         cat {notes} /.stockade-files{notes}; python3 -c 'import os; os.rename(\"tools/other\", \"other\")'"
    );
    site.sh(&[], &script).ok().stdout_is("unchanged\nunmoved\n").stderr_has("holds 2 changes");
}

#[test]
fn ask_holds_a_program_by_the_file_that_the_image_has() {
    let site = Site::new();
    site.manifest("policy = { ask = ['exec:true'], ask_timeout_sec = 0 }");
    // There `true` is a link to busybox.
    let script = "import os; os.execv('/bin/busybox', ['true'])";
    site.run(&[], &["python3", "-c", script]).output().code(1).stderr_has("PermissionError");
    assert_eq!(site.denials(), ["exec:/bin/busybox"]);
}
