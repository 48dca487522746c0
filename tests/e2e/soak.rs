//! The soaks and faults of `tests/soak`, at small sizes. `scripts/soak` runs them in full.

use crate::support::{CHECKOUT, PYTHON, STOCKADE, World};

fn passes(cases: &[&str]) {
    let driver = format!("{CHECKOUT}/tests/soak/run.py");
    let mut words = vec![PYTHON, "-B", &driver, STOCKADE, "--quick"];
    words.extend(cases.iter().flat_map(|case| ["--only", case]));
    let output = World::new().host(&words).ok();
    assert_eq!(output.stdout.lines().filter(|line| line.starts_with("ok ")).count(), cases.len());
}

#[test]
fn many_runs_boxes_and_connections_leave_nothing_over() {
    passes(&["runs_in_a_row", "boxes_at_once", "connections_in_one_box"]);
}

#[test]
fn a_killed_supervisor_or_a_full_disk_leaves_a_record_that_opens() {
    passes(&["supervisor_killed", "disk_full"]);
}

#[test]
fn an_upstream_that_resets_or_stalls_is_told_clearly() {
    passes(&["upstream_resets", "upstream_stalls"]);
}

#[test]
fn a_program_that_forks_or_allocates_without_end_is_stopped() {
    passes(&["program_forks", "program_allocates"]);
}

#[test]
fn a_program_that_floods_us_is_stopped() {
    passes(&["program_floods_its_output", "program_floods_the_record", "program_floods_the_services"]);
}
