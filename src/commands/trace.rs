//! `stockade trace`: a run's events, as they are stored or as OpenTelemetry spans.

mod otlp;
mod spans;

use std::io::{self, BufWriter, Write};
use std::num::NonZeroU64;

use stockade_policy::Caller;
use stockade_record::{Break, Chain, Run, Store};

use self::spans::Tree;
use crate::error::{Error, Result};
use crate::output;

const BUFFER: usize = 64 * 1024;

#[derive(clap::Args)]
pub struct Args {
    /// An id, the start of one, or `last`
    run: String,
    /// Print one JSON array, not JSON Lines
    #[arg(long)]
    json: bool,
    /// What to print
    #[arg(long, value_enum, default_value = "jsonl")]
    format: Format,
    /// With `--format otlp`: print one request for each N spans, a line each
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroU64>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// The stored lines
    Jsonl,
    /// OpenTelemetry spans, as an OTLP/JSON export request
    Otlp,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let run = Store::new(&caller.state_dir()).find(&args.run)?;
    if args.format == Format::Otlp {
        return otlp(&run, args.batch.map_or(u64::MAX, u64::from));
    } else if args.batch.is_some() {
        return Err(Error::new("--batch splits only OTLP").hint("add --format otlp"));
    }
    let mut reader = run.read()?;
    let mut out = BufWriter::with_capacity(BUFFER, io::stdout().lock());
    let mut opened = false;
    while let Some(line) = reader.next_line()? {
        let parts: [&[u8]; 2] = match (args.json, &line.entry) {
            (false, _) => [line.bytes, b"\n"],
            (true, Some(_)) => {
                [if std::mem::replace(&mut opened, true) { b",\n" } else { b"[\n" }, line.bytes]
            }
            (true, None) => continue,
        };
        if !still_read(parts.iter().try_for_each(|part| out.write_all(part)))? {
            return Ok(0);
        }
    }
    let end = match (args.json, opened) {
        (false, _) => "",
        (true, false) => "[]\n",
        (true, true) => "\n]\n",
    };
    still_read(out.write_all(end.as_bytes()).and_then(|()| out.flush()))?;

    let chain = reader.chain();
    if chain.torn && !run.is_live()? {
        output::note("the record's last line was never finished, and is left out");
    }
    Ok(chain_status(run.id(), chain))
}

fn otlp(run: &Run, batch: u64) -> Result<u8> {
    let out = BufWriter::with_capacity(BUFFER, io::stdout().lock());
    let mut tree = Tree::new(out, &run.overview(), batch);
    let mut reader = run.read()?;
    while let Some(line) = reader.next_line()? {
        if !still_read(line.entry.map_or(Ok(()), |entry| tree.add(&entry)))? {
            return Ok(0);
        }
    }
    still_read(tree.finish(reader.chain().broken.is_none()))?;
    Ok(chain_status(run.id(), reader.chain()))
}

/// False once the reader has left, as `head` does.
fn still_read(written: io::Result<()>) -> Result<bool> {
    match written {
        Ok(()) => Ok(true),
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(cause) => Err(Error::new(format!("cannot write to stdout: {cause}"))),
    }
}

/// The exit status for a record that has been read to its end. A broken chain is also said on stderr.
pub(super) fn chain_status(run: &str, chain: &Chain) -> u8 {
    let Some(Break { line, reason }) = chain.broken else { return 0 };
    output::note(&format!(
        "the record of run {run} is BROKEN at line {line}: {reason}. It was changed or damaged; do not trust it"
    ));
    1
}
