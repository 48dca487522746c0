//! Each limit binds, and the same work passes under a roomier one. All the load here is bounded.

use crate::support::{Output, PYTHON, World};

fn limit(world: &World, key: &str, value: u32) {
    world.manifest(format!("[capabilities]\nfs_write = ['work']\n[limits]\n{key} = {value}\n"));
}

#[track_caller]
fn assert_stopped_by(world: &World, key: &str, output: Output) -> Output {
    let output = output.code(124).stderr_has(key);
    let limits = world.events_of("limit");
    assert!(limits.iter().any(|event| event["target"] == key && event["stopped"] == true), "{limits:?}");
    output
}

#[test]
fn max_wall_sec_stops_a_program_that_ignores_signals() {
    let world = World::new();
    limit(&world, "max_wall_sec", 1);
    assert_stopped_by(&world, "max_wall_sec", world.sh(&[], "trap '' TERM INT HUP; sleep 300").output());
    world.sh(&["--timeout", "300"], "sleep 1.2; echo done").ok().stdout_is("done\n");
}

#[test]
fn max_wall_sec_holds_while_nobody_reads_the_output() {
    let world = World::new();
    let config = world.manifest("[limits]\nmax_wall_sec = 1\nmax_output_kb = 100000\n");
    let script = format!(
        "($STOCKADE run --config {config} -- yes; echo $? > status) | until test -s status; do sleep 0.05; done"
    );
    world.host_sh(&script).ok().stderr_has("max_wall_sec");
    assert_eq!(world.read("status"), "124\n");
}

#[test]
fn max_output_kb_counts_stdout_and_stderr_together() {
    let world = World::new();
    limit(&world, "max_output_kb", 4);
    let print = |bytes: u32| {
        world.sh(&[], &format!("head -c 2048 /dev/zero; head -c {bytes} /dev/zero >&2")).output()
    };
    print(2048).code(0);
    let output = assert_stopped_by(&world, "max_output_kb", print(2049));
    assert_eq!(output.stdout.matches('\0').count() + output.stderr.matches('\0').count(), 4096);
}

/// 256 MB taken in this way is stopped at a limit of 128, and 32 MB is not.
fn assert_memory_counts(way: &str) {
    let world = World::new();
    let hog = world.compile("hog", include_str!("probes/hog.c"));
    let way = way.replace('~', &world.home);
    limit(&world, "max_memory_mb", 128);
    assert_stopped_by(&world, "max_memory_mb", world.run(&[], &[&hog, &way, "256", "30"]).output());
    world.run(&[], &[&hog, &way, "32", "1"]).ok().stdout_is("held\n");
}

#[test]
fn max_memory_mb_counts_the_heap() {
    assert_memory_counts("heap");
    assert_memory_counts("undumpable");
}

#[test]
fn max_memory_mb_counts_all_processes_together() {
    assert_memory_counts("processes");
}

#[test]
fn max_memory_mb_counts_shared_mappings() {
    assert_memory_counts("shared");
}

#[test]
fn max_memory_mb_counts_a_memfd() {
    assert_memory_counts("memfd");
}

#[test]
fn max_memory_mb_counts_system_v_segments() {
    assert_memory_counts("sysv");
}

#[test]
fn max_memory_mb_counts_scratch_files() {
    for file in ["/tmp/big", "/dev/shm/big", "~/big"] {
        assert_memory_counts(file);
    }
}

#[test]
fn max_memory_mb_does_not_count_address_space_shared_pages_or_files_on_disk() {
    let world = World::new();
    let hog = world.compile("hog", include_str!("probes/hog.c"));
    for (way, megabytes) in [("reserved", "30720"), ("forked", "64"), (&world.path("big"), "160")] {
        world.run(&["--memory-mb", "128"], &[&hog, way, megabytes, "1"]).ok().stdout_is("held\n");
    }
    assert_stopped_by(
        &world,
        "max_memory_mb",
        world.run(&["--memory-mb", "32"], &[&hog, "forked", "64", "30"]).output(),
    );
}

#[test]
fn max_cpu_sec_counts_work_and_not_waiting() {
    let world = World::new();
    limit(&world, "max_cpu_sec", 1);
    world.write("spin.py", "import sys, time\nwhile time.process_time() < float(sys.argv[1]): pass\n");
    for script in
        [format!("exec {PYTHON} spin.py 5"), format!("for i in $(seq 25); do {PYTHON} spin.py 0.2; done")]
    {
        assert_stopped_by(&world, "max_cpu_sec", world.sh(&[], &script).output());
    }
    world.sh(&[], &format!("sleep 1.5; {PYTHON} spin.py 0.1")).ok();
}

#[test]
fn max_file_mb_caps_a_file() {
    let world = World::new();
    limit(&world, "max_file_mb", 1);
    for script in ["exec head -c 2M /dev/zero > big", "head -c 2M /dev/zero > big"] {
        assert_stopped_by(&world, "max_file_mb", world.sh(&[], script).output());
        assert_eq!(world.read("big").len(), 1 << 20);
    }
    world.sh(&[], "head -c 1M /dev/zero > big").ok();
}

#[test]
fn max_record_mb_stops_a_run_that_floods_its_record() {
    let world = World::new();
    let flood = "for i in $(seq 10000); do : > ~/$i; done";
    limit(&world, "max_record_mb", 1);
    assert_stopped_by(&world, "max_record_mb", world.sh(&[], flood).output());
    limit(&world, "max_record_mb", 100);
    world.sh(&[], flood).ok();
}

/// Prints how many times, up to 100, a call succeeded, and the error that ended it.
fn repeat(world: &World, call: &str) -> Output {
    let script = format!(
        "import errno, os, signal
count = 0
try:
    while count < 100: {call}; count += 1
    print(count)
except OSError as error: print(count, errno.errorcode[error.errno])"
    );
    world.run(&[], &[PYTHON, "-c", &script]).ok()
}

#[test]
fn max_processes_makes_fork_fail() {
    let world = World::new();
    let fork = "os.fork() or signal.pause()";
    limit(&world, "max_processes", 20);
    repeat(&world, fork).stdout_is("19 EAGAIN\n");
    limit(&world, "max_processes", 200);
    repeat(&world, fork).stdout_is("100\n");
}

#[test]
fn max_open_files_makes_open_fail() {
    let world = World::new();
    let open = "os.open('/dev/null', os.O_RDONLY)";
    limit(&world, "max_open_files", 64);
    repeat(&world, open).stdout_is("61 EMFILE\n");
    limit(&world, "max_open_files", 200);
    repeat(&world, open).stdout_is("100\n");
}

#[test]
fn the_program_cannot_raise_its_limits() {
    let world = World::new();
    world.manifest("[limits]\nmax_open_files = 64\nmax_processes = 20\nmax_file_mb = 1\n");
    let script = "ulimit -n 65 || echo files; ulimit -u 100 || echo processes; ulimit -f 2048 || echo size";
    world.run(&[], &["bash", "-c", script]).ok().stdout_is("files\nprocesses\nsize\n");
    world.host(&["bash", "-c", script]).ok().stdout_is("");
}

#[test]
fn a_caller_with_lower_limits_than_the_defaults_can_still_run() {
    let script = "ulimit -n 256; $STOCKADE run -- sh -c 'ulimit -n'";
    World::new().host_sh(script).ok().stdout_is("256\n");
}
