//! `stockade verify`: checks a receipt, and a record against it. It writes nothing and asks nobody.

mod report;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stockade_policy::Caller;
use stockade_record::{Attested, Break, Envelope, PublicKey, Reader, Store};

use super::receipt::{FORMAT, PREDICATE_TYPE, STATEMENT_TYPE};
use crate::error::{Error, Result};
use crate::output;

const MAX_RECEIPT: u64 = 64 << 20;
const MAX_KEY: u64 = 4096;

#[derive(clap::Args)]
pub struct Args {
    /// The receipt, or `-` for standard input
    file: PathBuf,
    /// Accept only a receipt signed with this public key, as `stockade key` prints it
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// The run's record, as `stockade trace` prints it [default: this machine's, if it has the run]
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The record of a run below it, such as a fleet's agent; may be repeated [default: as --record]
    #[arg(long, value_name = "FILE")]
    child_record: Vec<PathBuf>,
    /// Accept the receipt of a run that has no keyed seal, as earlier releases left them
    #[arg(long)]
    allow_unsealed: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Outcome {
    valid: bool,
    /// Why it is not valid.
    problem: Option<String>,
    /// Of the key that the signature fits.
    keyid: Option<String>,
    pinned: bool,
    own_key: bool,
    /// Where the record that was compared came from: `file` or `store`.
    record_checked: Option<&'static str>,
    /// The runs below it whose records were compared, and those whose records were not at hand.
    children_checked: Vec<String>,
    children_unchecked: Vec<String>,
    /// Only once the signature fits.
    statement: Option<Value>,
}

/// The part of the predicate that the checks read.
#[derive(Deserialize)]
struct Claim {
    run: String,
    record: Attested,
    #[serde(default)]
    children: Vec<Child>,
}

#[derive(Deserialize)]
struct Child {
    run: String,
    /// `None` if the receipt vouches for nothing of it.
    record: Option<Attested>,
    #[serde(default)]
    children: Vec<Child>,
}

enum Stop {
    Invalid(String),
    /// The check could not be made.
    Failed(Error),
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let mut outcome = Outcome::default();
    match check(&args, &Store::new(&caller.state_dir()), &mut outcome) {
        Ok(()) => outcome.valid = true,
        Err(Stop::Invalid(problem)) => outcome.problem = Some(problem),
        Err(Stop::Failed(error)) => return Err(error),
    }
    match args.json {
        true => output::json(&outcome)?,
        false => output::print(&report::text(&outcome))?,
    }
    if outcome.valid && !outcome.pinned && args.json {
        output::note("warning: the key was not pinned; pass --key FILE");
    }
    Ok(u8::from(!outcome.valid))
}

fn check(args: &Args, store: &Store, outcome: &mut Outcome) -> std::result::Result<(), Stop> {
    let pinned = args.key.as_deref().map(public_key).transpose()?;
    let given = args.record.as_deref().map(|path| open(path).map(|file| Reader::new(file, path.into())));
    let given = given.transpose()?;
    let bytes = read(&args.file, MAX_RECEIPT + 1)?;
    if bytes.len() as u64 > MAX_RECEIPT {
        return Err(invalid("it is larger than any receipt"));
    }
    let (envelope, payload) = Envelope::open(&bytes).map_err(Stop::Invalid)?;

    // Unless the key is pinned, it has to come out of the statement before anything vouches for that.
    let named = || PublicKey::from_pem(&Unsigned::read(&payload)?);
    let key =
        pinned.or_else(named).ok_or_else(|| invalid("its payload is not a receipt that names a key"))?;
    if !envelope.is_signed(&payload, &key) {
        return Err(invalid(match pinned {
            Some(_) => "it is not signed with the pinned key: another key signed it, or it was changed",
            None => "its signature does not fit: it was changed after it was signed",
        }));
    }
    let own = store.key_if_any().ok().flatten().and_then(|own| own.public().ok());
    (outcome.keyid, outcome.pinned, outcome.own_key) = (Some(key.id()), pinned.is_some(), own == Some(key));

    let statement = serde_json::from_slice(&payload).map_err(|_| invalid("its payload is not JSON"))?;
    let claim = claim(outcome.statement.insert(statement))?;
    let reader = match given {
        Some(reader) => Some(("file", Ok(reader))),
        None => store.get(&claim.run).map(|run| ("store", run.read())),
    };
    if let Some((from, reader)) = reader {
        outcome.record_checked = Some(from);
        compare(reader.map_err(|error| invalid(error.to_string()))?, &claim.record)?;
    }
    check_children(&claim.children, &args.child_record, store, outcome)?;
    // Whoever rewrites a record can also make it look like one of those.
    if claim.record.sealed == 0 && !args.allow_unsealed {
        return Err(invalid(
            "its run has no keyed seal, so the record may have been rewritten before it was signed; \
             if an earlier release of stockade ran it, --allow-unsealed accepts that",
        ));
    }
    Ok(())
}

fn check_children(
    children: &[Child],
    files: &[PathBuf],
    store: &Store,
    outcome: &mut Outcome,
) -> std::result::Result<(), Stop> {
    let (mut signed, mut next) = (Vec::new(), Vec::from_iter(children));
    while let Some(child) = next.pop() {
        signed.extend(child.record.as_ref().map(|record| (&child.run, record)));
        next.extend(&child.children);
    }
    for path in files {
        let mut reader = Reader::new(open(path)?, path.into());
        while reader.next_line().map_err(|error| invalid(error.to_string()))?.is_some() {}
        let found = signed.iter().position(|(_, record)| record.head == reader.head());
        let found = found.ok_or_else(|| {
            invalid(format!("{} is no signed record of a child run, or is given twice", path.display()))
        });
        let (run, record) = signed.swap_remove(found?);
        compare(reader, record).map_err(|stop| stop.of_child(run))?;
        outcome.children_checked.push(run.clone());
    }
    for (run, record) in signed {
        let Some(kept) = store.get(run) else {
            outcome.children_unchecked.push(run.clone());
            continue;
        };
        let reader = kept.read().map_err(|error| invalid(error.to_string()));
        reader.and_then(|reader| compare(reader, record)).map_err(|stop| stop.of_child(run))?;
        outcome.children_checked.push(run.clone());
    }
    Ok(())
}

/// All that is read of a payload before its signature is checked.
#[derive(Deserialize)]
struct Unsigned {
    predicate: Signer,
}

#[derive(Deserialize)]
struct Signer {
    public_key: String,
}

impl Unsigned {
    fn read(payload: &[u8]) -> Option<String> {
        serde_json::from_slice::<Unsigned>(payload).ok().map(|unsigned| unsigned.predicate.public_key)
    }
}

fn claim(statement: &Value) -> std::result::Result<Claim, Stop> {
    let text = |pointer| statement.pointer(pointer).and_then(Value::as_str);
    let format = text("/predicateType").and_then(|kind| kind.strip_prefix(PREDICATE_TYPE)?.parse().ok());
    let other = || invalid("it is signed, but is not a stockade receipt");
    match format.filter(|_| text("/_type") == Some(STATEMENT_TYPE)) {
        Some(FORMAT) => {}
        Some(later) if later > FORMAT => {
            let message =
                format!("the receipt is in format {later}, and this stockade reads format {FORMAT}");
            return Err(Error::new(message).hint("upgrade stockade").into());
        }
        _ => return Err(other()),
    }
    let claim = statement.get("predicate").and_then(|predicate| Claim::deserialize(predicate).ok());
    claim.filter(|claim| text("/subject/0/digest/sha256") == Some(&claim.record.sha256)).ok_or_else(other)
}

/// Each line holds the hash of the one before, so a whole chain with the signed head is the signed record.
fn compare(mut reader: Reader, signed: &Attested) -> std::result::Result<(), Stop> {
    while reader.next_line().map_err(|error| invalid(error.to_string()))?.is_some() {}
    let chain = reader.chain();
    Err(invalid(match chain.broken {
        Some(Break { line, reason }) => format!("the record is BROKEN at line {line}: {reason}"),
        None if chain.events != signed.events => format!(
            "the record has {} events, and the receipt was signed for {}: some were dropped or added",
            chain.events, signed.events
        ),
        None if reader.head() != signed.head => {
            "the record is not the one that was signed: it was rewritten, or is another run's".into()
        }
        None if chain.torn && !signed.torn => "text was added after the record's last event".into(),
        None => return Ok(()),
    }))
}

/// Takes what `stockade key` prints, with or without `--json`.
fn public_key(path: &Path) -> Result<PublicKey> {
    let bytes = read(path, MAX_KEY)?;
    let text = serde_json::from_slice::<Signer>(&bytes)
        .map_or_else(|_| String::from_utf8_lossy(&bytes).into_owned(), |signer| signer.public_key);
    PublicKey::from_pem(&text).ok_or_else(|| {
        Error::new(format!("{} is not an Ed25519 public key in PEM", path.display()))
            .hint("`stockade key` prints it, on the machine that signs")
    })
}

fn open(path: &Path) -> Result<File> {
    let file = match path == Path::new("-") {
        true => rustix::stdio::stdin().try_clone_to_owned().map(File::from),
        false => File::open(path),
    };
    file.map_err(|cause| Error::new(format!("cannot open {}: {cause}", path.display())))
}

fn read(path: &Path, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = open(path)?.take(most).read_to_end(&mut bytes);
    read.map(|_| bytes).map_err(|cause| Error::new(format!("cannot read {}: {cause}", path.display())))
}

fn invalid(problem: impl Into<String>) -> Stop {
    Stop::Invalid(problem.into())
}

impl Stop {
    fn of_child(self, run: &str) -> Stop {
        match self {
            Stop::Invalid(problem) => invalid(format!("in its child run {run}, {problem}")),
            failed => failed,
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}
