//! A program in `ask` waits in its exec.

use super::{all_waiting, listed, refusal, touch_asks, waiting};
use crate::support::{PYTHON, Signal, World, wait_until};

#[test]
fn a_program_waits_at_every_level_of_observation_with_or_without_an_exec_list() {
    for observe in ["off", "light", "all"] {
        for list in [&[][..], &["--exec", "touch"]] {
            let world = touch_asks(&format!("observe = '{observe}'\non_denial = 'warn'"));
            let run = world.sh(list, "touch yes; touch no; echo $?").spawn();
            waiting(&world).approve(&[]).ok();
            waiting(&world).decline(&[]).ok();
            run.finish().code(0).stdout_is("126\n");
            assert_eq!(world.list("."), ["yes"], "{observe} {list:?}");
            assert_eq!(world.targets("exec", "ask").len(), 2);
        }
    }
}

#[test]
fn ask_allows_nothing_that_the_exec_list_denies() {
    let world = touch_asks("");
    world.sh(&["--exec", "cat"], "touch a; true").output().code(123).stderr_has("--exec /usr/bin/touch");
    assert!(world.targets("exec", "ask").is_empty());
}

#[test]
fn other_work_goes_on_and_steps_are_answered_in_any_order() {
    let world = touch_asks("");
    let script = "touch a & touch b & read _; mkdir c && echo done > c/d && cat c/d; wait";
    let mut run = world.sh(&[], script).spawn();
    let steps = all_waiting(&world, 2);
    run.send("\n").expect("done\n");
    steps[1].approve(&[]).ok();
    let name = &steps[1].text("detail")[6..7];
    wait_until("the approved program", || world.exists(name));
    assert_eq!(world.list("."), [name, "c"]);
    steps[0].approve(&[]).ok();
    run.finish().code(0);
}

#[test]
fn a_killed_caller_withdraws_its_step() {
    let world = touch_asks("on_denial = 'warn'");
    let mut run = world.sh(&[], "touch a & read _; kill $!; wait; read _; true").spawn();
    let step = waiting(&world);
    run.send("\n");
    wait_until("the step to go", || listed(&world).is_empty());
    step.approve(&[]).output().code(1);
    run.finish().code(0);
    assert!(refusal(&world).contains("the program stopped waiting") && !world.exists("a"));
}

#[test]
fn a_run_whose_own_command_waits_can_be_interrupted() {
    let world = touch_asks("");
    let run = world.run(&[], &["touch", "a"]).spawn();
    waiting(&world);
    run.signal(Signal::INT);
    run.finish().code(130);
}

#[test]
fn a_program_waits_however_it_is_reached() {
    let world = touch_asks("");
    world.symlink("/usr/bin/touch", "link");
    world.executable("script", "#!/usr/bin/touch made\n");
    world.executable("outer", "#!./script\n");
    let loader = ["/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1"];
    let loader = loader.into_iter().find(|path| world.exists(path)).unwrap();
    let ways = [
        "./link made".to_owned(),
        "./script".to_owned(),
        "./outer".to_owned(),
        "env touch made".to_owned(),
        format!("{loader} --argv0 other ./link made"),
        format!("{PYTHON} -c \"import os; os.execve(os.open('link', 0), ['x', 'made'], {{}})\""),
    ];
    let run = world
        .sh(&[], &ways.iter().map(|way| format!("{way}; rm made || exit 9\n")).collect::<String>())
        .spawn();
    for way in &ways {
        let step = waiting(&world);
        assert!(step["subject"] == "exec:/usr/bin/touch" && !world.exists("made"), "{way}: {}", *step);
        step.approve(&[]).ok();
    }
    run.finish().code(0);
    world.sh(&[], &format!("{loader} /usr/bin/true")).ok();
}

#[test]
fn a_name_that_is_only_a_link_waits_too() {
    let world = World::new();
    world.symlink("/usr/bin/true", "deploy");
    world.manifest("[capabilities]\nfs_write = ['work']\n[policy]\nask = ['exec:deploy']");
    let run = world.sh(&[], "/usr/bin/true && ./deploy").spawn();
    let step = waiting(&world);
    assert_eq!(step["subject"], format!("exec:{}/deploy", world.workspace));
    step.approve(&[]).ok();
    run.finish().code(0);
}

#[test]
fn g13_an_exec_that_changes_while_it_waits_is_refused() {
    let source = r#"
        #include <pthread.h>
        #include <stdio.h>
        #include <unistd.h>
        static char name[] = "shown";
        static void *change(void *how) {
            getchar();
            if (*(char *)how == 'a') name[0] = 'S';
            if (*(char *)how == 'f' && chdir("sub")) return 0;
            if (*(char *)how == 'p') fclose(fopen("script", "a+")), truncate("script", 17);
            puts("ready"), fflush(stdout);
            return 0;
        }
        int main(int count, char **words) {
            pthread_t thread;
            pthread_create(&thread, 0, change, words[1]);
            execl(words[2], "touch", name, (char *)0);
            return 9;
        }"#;
    let world = touch_asks("");
    let program = world.compile("changes", source);
    world.mkdir("sub");
    let script = world.executable("script", "#!/usr/bin/touch\n# more\n");
    for (how, status) in [("arguments", 9), ("folder", 9), ("program", 9), ("nothing", 0)] {
        let mut run = world.run(&[], &[&program, how, &script]).spawn();
        let step = waiting(&world);
        run.send("\n").expect("ready");
        step.approve(&[]).ok();
        run.finish().code(status);
        assert_eq!(world.exists("shown"), status == 0);
        assert!(!world.exists("Shown") && !world.exists("sub/shown"));
        assert!(status == 0 || refusal(&world).contains("changed while it waited"));
    }
}

#[test]
fn arguments_that_cannot_be_shown_whole_are_refused() {
    let world = touch_asks("");
    for words in ["$(seq 20000)", "$(for i in $(seq 11); do printf '%0100000d ' 1; done)"] {
        world.sh(&[], &format!("touch -c {words}; true")).output().code(123);
        assert!(refusal(&world).contains("too many to show"));
    }
}
