//! The user is told that a step waits.

use super::{all_waiting, touch_asks, waiting};

#[test]
fn a_log_gets_the_command_to_type_even_under_quiet_and_at_a_bounded_rate() {
    let world = touch_asks("");
    let mut run = world.host_sh("exec \"$STOCKADE\" run -q --config ../box.toml -- sh -c 'for i in $(seq 30); do touch $i & done; wait' 2>&1").spawn();
    let steps = all_waiting(&world, 30);
    run.expect(&format!("`stockade approve {} {}`", steps[0].text("run"), steps[0]["step"]));
    world.stockade(&["stop", "last"]).ok();
    assert!(run.finish().stdout.matches("waits for you").count() < 15);
}

#[test]
fn a_terminal_that_shows_lines_gets_a_line_of_its_own() {
    let world = touch_asks("");
    let mut run = world.sh(&[], "printf working; read _; touch a").on_terminal();
    run.expect("working");
    run.send("\x04");
    assert_eq!(run.expect("stockade: step"), "\r\n");
    run.expect("or decline\r\n");
    waiting(&world).approve(&[]).ok();
    run.finish().code(0).stdout_lacks("\x1b");
}

#[test]
fn a_drawn_screen_gets_a_bell_and_a_title_between_its_sequences() {
    for start in ["stty -echo -icanon", r"stty -echo; printf '\033[?1049h'"] {
        let world = touch_asks("");
        let script = format!(r"{start}; printf '<\033[3'; read _; touch a & read _; printf '1m>'; wait");
        let mut run = world.sh(&[], &script).on_terminal();
        run.expect("<\x1b[3");
        run.send("\n");
        let step = waiting(&world);
        // Time for a notice that did not wait for the sequence's end to show itself.
        std::thread::sleep(std::time::Duration::from_millis(200));
        run.send("\n");
        assert_eq!(run.expect("\x1b[22;2t").trim_end_matches('>'), "1m");
        let text =
            format!("stockade: step {} waits; see `stockade approvals {}`", step["step"], step.text("run"));
        assert_eq!(run.expect(&format!("\x1b]2;{text}\x07\x1b]9;{text}\x07\x07")), "");
        step.approve(&[]).ok();
        run.expect("\x1b[23;2t");
        run.finish().code(0).stdout_lacks("waits for you");
    }
}
