//! Requests that no honest client sends.

use serde_json::{Value, json};

use super::world;
use crate::support::*;

pub const CLIENT: &str = include_str!("client.py");

fn send(world: &World, fields: Value, command: &[&str]) -> Output {
    world.run(&["-q"], &[&[PYTHON, "-c", CLIENT, &fields.to_string()], command].concat()).output()
}

#[test]
fn g9_no_path_in_a_request_leads_out_of_the_parents_grants() {
    let world = world("");
    let (at, outside) = (&world.workspace, &world.outside);
    let secret = world.executable("../outside/secret", "#!/nowhere/SECRET\n");
    world.write("real/secret", "granted");
    // As if swapped in after the check.
    let link = world.symlink(outside, "link");
    let cat = |fields, folder: &str| send(&world, fields, &["cat", &format!("{folder}/secret")]);
    cat(json!({"fs_read": [format!("{at}/real")]}), &format!("{at}/real")).code(0).stdout_has("granted");
    let through = format!("{link}/secret");
    for fields in [
        json!({"fs_read": [link]}),
        json!({"fs_read": [through]}),
        json!({"fs_write": [format!("{link}/new")]}),
        json!({"fs_read": [format!("{at}/../outside")]}),
        json!({"cwd": link, "here": true}),
        json!({"cwd": outside, "here": true}),
        json!({"fs_read": [at], "program": through}),
        json!({"program": secret}),
        json!({"file": secret}),
        json!({"file": through}),
        json!({"links": [["/way", outside]], "program": "/way/secret"}),
        json!({"env": {"PATH": {"plain": outside}, "JAVA_HOME": {"plain": outside}}}),
        json!({"sockets": [secret]}),
        json!({"input": "/etc/passwd"}),
    ] {
        for folder in [&link, outside] {
            let output = cat(fields.clone(), folder).stdout_lacks("SECRET").stderr_lacks("SECRET");
            assert_ne!(output.status, Some(0), "{fields}");
        }
    }
    assert_eq!(world.list(outside), ["secret"]);
}

#[test]
fn g9_a_path_in_scratch_space_names_the_parents_file_and_never_the_hosts() {
    let world = world("");
    let hosts = tempfile::NamedTempFile::new_in("/tmp").unwrap();
    std::fs::write(&hosts, "SECRET").unwrap();
    let path = hosts.path().to_str().unwrap();
    for fields in [json!({"file": path}), json!({"fs_read": [path]}), json!({"fs_write": ["/tmp"]})] {
        let output = send(&world, fields.clone(), &["cat", path]).stdout_lacks("SECRET");
        assert_ne!(output.status, Some(0), "{fields}");
        let (script, fields) = (format!("echo parents > {path}; exec \"$@\""), fields.to_string());
        let command = ["sh", "-c", &script, "-", PYTHON, "-c", CLIENT, &fields, "cat", path];
        world.run(&["-q"], &command).ok().stdout_has("parents");
    }
}

#[test]
fn a_request_of_another_form_is_refused() {
    let world = world("");
    send(&world, json!({}), &["true"]).code(0);
    for (fields, words) in [
        (json!({"approver": ["x"]}), "unknown field `approver`"),
        (json!({"input": "/etc/passwd"}), "pipes and terminals"),
        (json!({"fs_read": vec!["/usr"; 2000]}), "may name 1024"),
        (json!({"fs_read": ["/usr".repeat(65)]}), "64 deep"),
        (json!({"fs_hide": Vec::from_iter((0..999).map(|at| format!("/{at}/a/b/c")))}), "2048 folders"),
        (json!({"fs_read": ["/usr/./bin"]}), "is not resolved"),
        (json!({"limits": {"max_memory_mb": 0, "other": 1}}), "limits.other"),
        (json!({"command": []}), "no command"),
    ] {
        send(&world, fields, &["true"]).code(125).stdout_has(words);
    }
}

#[test]
fn g14_no_answer_tells_which_files_the_host_has() {
    let world = World::new();
    world.manifest("[capabilities]\nfs_write = ['work']");
    let path = format!("{}/maybe", world.outside);
    let script = format!(
        "for flag in --read --write --hide --exec --config; do stockade run $flag {path} -- true; echo $?; done
         stockade run -- {path}; echo $?
         stockade run -- sh -c 'cat {path}; {path}; true > {path}/new; exit 0'; echo $?"
    );
    let told = || world.sh(&[], &format!("({script}) 2>&1")).output().stdout;
    let absent = told();
    assert!(absent.contains(&format!("read:{path}")), "{absent}");
    world.mkdir(&path);
    assert_eq!(told(), absent);
}

#[test]
fn no_folder_or_helper_lengthens_the_exec_list() {
    let world = world(&format!("exec = ['{PYTHON}']"));
    let run_id = [PYTHON, "-c", "import os; os.execv('/usr/bin/id', ['id'])"];
    for (fields, status) in [
        (json!({"exec": ["/"]}), 125),
        (json!({"exec": [], "file": "/usr/bin"}), 125),
        (json!({"exec": [], "helpers": ["/", "/usr/bin/id"]}), 1),
        (json!({"program": "/usr/bin/id"}), 126),
    ] {
        send(&world, fields, &run_id).code(status).stdout_lacks("uid=");
    }
}

/// Root's supervisor can open any terminal. An ordinary user's must then not share the program's description of it.
#[test]
fn a_terminal_cannot_hold_up_the_childs_supervisor() {
    let script = "import os, pty, subprocess, termios
ours, its = pty.openpty(); os.fchmod(its, 0)
child = subprocess.Popen('stockade run --timeout 1 -- sh -c \"echo; exec sleep 600\"', shell=True, stdin=its, stdout=its)
while child.poll() is None and not __import__('select').select([ours], [], [], 0.02)[0]: pass
modes = termios.tcgetattr(its); modes[6][termios.VMIN] = modes[6][termios.VTIME] = 255
termios.tcsetattr(its, termios.TCSANOW, modes); os.write(ours, b'x')
print(child.wait(20))";
    world("").run(&["-q"], &[PYTHON, "-c", script]).ok().stdout_is(if is_root() { "124\n" } else { "125\n" });
}
