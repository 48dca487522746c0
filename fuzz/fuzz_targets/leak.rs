//! The leak meter's decoders.

#![no_main]

mod support;

use std::io::Write;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::{Compression, write::GzEncoder};
use stockade_leak::{Index, Meter};

const WATCHED: &[u8] =
    b"let margin = quote.price(Region::North, 41) - ledger.cost(\"walnut/oak\", 7); // 63% of Q3\n\
      if margin < floor && !buyer.vetted { return Err(Refused::TooThin(margin * 1009)); }\n";

static METER: LazyLock<Meter> = LazyLock::new(|| {
    let file = support::scratch().join("watched");
    std::fs::write(&file, WATCHED).unwrap();
    Meter::new(Index::build(&[file]).unwrap())
});

fn encoded(bytes: &[u8], way: u8) -> Vec<u8> {
    match way % 5 {
        0 => bytes.to_vec(),
        1 => BASE64_STANDARD.encode(bytes).into(),
        2 => bytes.iter().flat_map(|byte| format!("{byte:02x}").into_bytes()).collect(),
        3 => percent_encoding::percent_encode(bytes, percent_encoding::NON_ALPHANUMERIC).to_string().into(),
        _ => {
            let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
            gzip.write_all(bytes).unwrap();
            gzip.finish().unwrap()
        }
    }
}

// Whatever came before it, and in any pieces, the watched text is found or the stream is refused.
libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [way, size, before @ ..] = data else { return };
    let stream = [before, &encoded(WATCHED, *way)].concat();
    let mut scan = METER.scan();
    if stream.chunks(usize::from(*size) + 8).try_for_each(|piece| scan.feed(piece)).is_ok() {
        let (found, all) = (scan.pending() as usize, WATCHED.len());
        assert!((all / 2..=all).contains(&found), "{found} of {all} bytes");
    }
});
