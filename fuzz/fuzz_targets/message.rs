//! A fleet's messages and output: a JSON Schema, then what an agent sends or prints, with a NUL before each.

#![no_main]

#[path = "../../src/error.rs"]
#[allow(unused, reason = "only a part is called")]
mod error;
#[path = "../../src/fleet/filter.rs"]
mod filter;
#[path = "../../src/fleet/output.rs"]
mod output;
mod support;

use std::fs::{self, File};
use std::os::fd::AsFd;

use filter::Filters;
use stockade_policy::fleet::{Filter, Fleet};
use support::{assert_printable, caller, read};

const FLEET: &str = "agents = { a.config = 'a.toml', b.config = 'a.toml' }
    channels = [{ from = 'a', to = 'b', filter = 'schema:s.json' }, { from = 'b', to = 'a', filter = 'scrub' }]";

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let (caller, mut parts) = (caller(), data.split(|byte| *byte == 0));
    let printed = caller.cwd.join("printed");
    output::relay("a | ", data, File::create(&printed).unwrap().as_fd()).unwrap();
    let printed = fs::read_to_string(printed).unwrap();
    assert!(printed.lines().all(|line| line.starts_with("a | ")));
    assert_printable(&printed.replace('\t', " "));

    for (name, bytes) in
        [("fleet.toml", FLEET.as_bytes()), ("a.toml", b""), ("s.json", parts.next().unwrap())]
    {
        fs::write(caller.cwd.join(name), bytes).unwrap();
    }
    let Some(mut fleet) = read(Fleet::load("fleet.toml".as_ref(), &caller)) else { return };
    // The filter would enforce the bound that is under test.
    let Filter::Schema(schema) = &mut fleet.channels[0].filters[0] else { unreachable!() };
    let bound = schema.max_bytes.take().unwrap_or(u64::MAX);
    let (Ok(checked), Ok(scrubbed)) = (Filters::new(&fleet.channels[0]), Filters::new(&fleet.channels[1]))
    else {
        return;
    };
    for message in parts.filter_map(|part| str::from_utf8(part).ok()) {
        let _ = scrubbed.pass(message);
        if let Ok(passed) = checked.pass(message) {
            assert!(passed.len() as u64 <= bound, "{passed} is over {bound} bytes");
            assert_eq!(checked.pass(&passed).unwrap(), passed);
        }
    }
});
