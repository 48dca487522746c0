//! The record and the store, through the crate's public interface.

#![allow(clippy::indexing_slicing, clippy::unwrap_used, reason = "a panic is how a test fails")]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stockade_record::{Chain, Ending, Error, Event, Fault, MAX_TEXT, Run, State, Store, Verdict, Writer};
use tempfile::TempDir;

fn store() -> (TempDir, Store) {
    let state = tempfile::tempdir().unwrap();
    let store = Store::new(&state.path().join("stockade"));
    (state, store)
}

fn started(store: &Store, max_bytes: u64) -> Writer {
    let mut writer = store.create(max_bytes).unwrap();
    writer.append(&mut Event { command: vec!["true".into()], ..Event::new("start", "true") }).unwrap();
    writer
}

fn step<'a>(kind: &'a str, target: &'a str, verdict: Verdict) -> Event<'a> {
    Event { verdict: Some(verdict), ..Event::new(kind, target) }
}

fn exit() -> Event<'static> {
    Event { status: Some(0), ending: Some(Ending::Exited), denials: Some(0), ..Event::new("exit", "0") }
}

fn record(folder: &Path) -> PathBuf {
    folder.join("record.jsonl")
}

fn stored(folder: &Path) -> Vec<Value> {
    fs::read_to_string(record(folder))
        .unwrap()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Every event's target, and what the reader made of the chain.
fn read(run: &Run) -> Result<(Vec<String>, Chain), Error> {
    let (mut reader, mut targets) = (run.read()?, Vec::new());
    while let Some(line) = reader.next_line()? {
        targets.extend(line.entry.map(|entry| entry.event.target.into_owned()));
    }
    Ok((targets, reader.chain().clone()))
}

fn sha256(line: &str) -> String {
    Sha256::digest(line).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Puts a run in the store that the writer did not make.
fn plant(state: &TempDir, id: &str, text: &str) -> PathBuf {
    let folder = state.path().join("stockade/runs").join(id);
    fs::create_dir_all(&folder).unwrap();
    fs::write(record(&folder), text).unwrap();
    folder
}

/// Stamps and chains events as the docs describe, with no help from the crate.
fn chained(time: &str, events: &[Value]) -> String {
    let (mut text, mut prev) = (String::new(), "0".repeat(64));
    for (index, event) in events.iter().enumerate() {
        let mut line = json!({"v": 1, "seq": index + 1, "time": time, "prev": prev});
        line.as_object_mut().unwrap().extend(event.as_object().unwrap().clone());
        prev = sha256(&line.to_string());
        text += &format!("{line}\n");
    }
    text
}

fn random_text(rng: &mut fastrand::Rng) -> String {
    let awkward =
        ['"', '\\', '\n', '\0', '\x1b', '\x7f', '\u{9b}', '\u{202e}', '\u{2028}', 'é', '😀', '/', 'a'];
    (0..rng.usize(..12)).map(|_| rng.choice(awkward).unwrap()).collect()
}

/// A finished run of random events, and their targets.
fn random_run(store: &Store, rng: &mut fastrand::Rng) -> (Run, Vec<String>) {
    let mut writer = started(store, u64::MAX);
    let targets: Vec<_> = (0..rng.usize(1..6)).map(|_| random_text(rng)).collect();
    for target in &targets {
        let kind = rng.choice(["read", "write", "host"]).unwrap();
        let verdict = rng.choice([Verdict::Allow, Verdict::Deny, Verdict::Absent]).unwrap();
        writer.append(&mut step(kind, target, verdict)).unwrap();
    }
    writer.append(&mut exit()).unwrap();
    (store.find(writer.id()).unwrap(), [vec!["true".into()], targets, vec!["0".into()]].concat())
}

#[test]
fn a_line_has_the_documented_fields_and_hashes_the_one_before() {
    let (_state, store) = store();
    let mut writer = started(&store, u64::MAX);
    writer.append(&mut step("host", "example.com:443", Verdict::Deny)).unwrap();

    let text = fs::read_to_string(record(writer.folder())).unwrap();
    let lines: Vec<_> = text.lines().collect();
    let events = stored(writer.folder());
    let (time, id, prev) = (events[1]["time"].as_str().unwrap(), writer.id(), sha256(lines[0]));
    let fields = r#""turn":0,"kind":"host","target":"example.com:443","verdict":"deny""#;
    assert_eq!(
        lines[1],
        format!(r#"{{"v":1,"seq":2,"time":"{time}","run":"{id}",{fields},"prev":"{prev}"}}"#)
    );
    assert_eq!(time.replace(|c: char| c.is_ascii_digit(), "9"), "9999-99-99T99:99:99.999Z");
    assert_eq!(events[0]["prev"], "0".repeat(64));
}

#[test]
fn only_the_owner_can_read_a_run() {
    let (_state, store) = store();
    let writer = started(&store, u64::MAX);
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!(writer.folder().ancestors().take(3).map(mode).collect::<Vec<_>>(), [0o700; 3]);
    assert_eq!(["record.jsonl", "seal"].map(|name| mode(&writer.folder().join(name))), [0o600; 2]);
}

#[test]
fn only_harmless_reads_wait() {
    let (_state, store) = store();
    let mut writer = started(&store, u64::MAX);
    let mut lines_after = |kind, verdict| {
        writer.append(&mut step(kind, "/a", verdict)).unwrap();
        stored(writer.folder()).len()
    };
    assert_eq!(lines_after("read", Verdict::Allow), 1);
    assert_eq!(lines_after("read", Verdict::Absent), 1);
    assert_eq!(lines_after("read", Verdict::Deny), 4);
    assert_eq!(lines_after("write", Verdict::Allow), 5);
    assert_eq!(lines_after("read", Verdict::Allow), 5);
    writer.flush().unwrap();
    assert_eq!(stored(writer.folder()).len(), 6);
}

#[test]
fn a_full_record_still_takes_its_limit_and_its_exit() {
    let (_state, store) = store();
    let mut writer = started(&store, 1000);
    let fault = (0..10).find_map(|_| writer.append(&mut step("write", "/a", Verdict::Allow)).err());
    assert_eq!(fault, Some(Fault::TooLarge));
    assert!(fs::metadata(record(writer.folder())).unwrap().len() <= 1000);
    writer.append(&mut Event::new("limit", "max_record_mb")).unwrap();
    writer.append(&mut exit()).unwrap();

    let (targets, chain) = read(&store.find("last").unwrap()).unwrap();
    assert!(targets.ends_with(&["max_record_mb".into(), "0".into()]));
    assert_eq!(chain.broken, None);
}

#[test]
fn an_event_that_could_not_be_read_back_is_refused() {
    let (_state, store) = store();
    let mut writer = started(&store, u64::MAX);
    let mut event = Event { answer: Some("a".repeat(1 << 20).into()), ..Event::new("approval", "long") };
    assert!(matches!(writer.append(&mut event), Err(Fault::Io(_))));
    writer.append(&mut exit()).unwrap();
    drop(writer);
    let (targets, chain) = read(&store.find("last").unwrap()).unwrap();
    assert_eq!((targets, chain.broken), (vec!["true".into(), "0".into()], None));
}

#[test]
fn the_largest_event_is_cut_marked_and_read_back() {
    let (_state, store) = store();
    let mut writer = store.create(u64::MAX).unwrap();
    let huge = "\x01".repeat(100_000);
    let text = || Some(huge.as_str().into());
    let mut event = Event {
        program: text(),
        syscall: text(),
        target_hex: text(),
        reason: text(),
        fix: text(),
        error: text(),
        agent: text(),
        cwd: text(),
        manifest: text(),
        backend: text(),
        command: vec![String::new(); 100_000],
        layers: vec![huge.clone(); 3],
        ..Event::new(&huge, "€".repeat(100_000))
    };
    writer.append(&mut event.clone()).unwrap();
    writer.append(&mut event).unwrap();
    assert_eq!(stored(writer.folder())[0]["truncated"], true);

    let run = store.find("last").unwrap();
    let (targets, chain) = read(&run).unwrap();
    assert_eq!((targets, chain.broken), (vec!["€".repeat(MAX_TEXT / 3); 2], None));
    assert_eq!(run.overview().problem, None);
}

#[test]
fn a_path_that_is_not_utf8_keeps_its_bytes() {
    let (_state, store) = store();
    let mut writer = started(&store, u64::MAX);
    writer.append(&mut Event::at("write", Path::new(OsStr::from_bytes(b"/\xc3\xa9\xff")))).unwrap();
    let event = &stored(writer.folder())[1];
    assert_eq!([&event["target"], &event["target_hex"]], [r"/é\xff", "2fc3a9ff"]);
}

#[test]
fn any_text_comes_back_whole_and_is_stored_without_raw_controls() {
    let (_state, store) = store();
    for seed in 0..100 {
        let (run, targets) = random_run(&store, &mut fastrand::Rng::with_seed(seed));
        let events = targets.len() as u64;
        assert_eq!(
            read(&run).unwrap(),
            (targets, Chain { events, torn: false, broken: None }),
            "seed {seed}"
        );
        let text = fs::read_to_string(record(run.folder())).unwrap();
        let raw = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}' || c == '\u{2028}';
        assert!(!text.contains(raw), "seed {seed}");
    }
}

#[test]
fn any_change_drop_or_reorder_shows() {
    let (_state, store) = store();
    for seed in 0..600 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (run, _) = random_run(&store, &mut rng);
        let bytes = fs::read(record(run.folder())).unwrap();
        let mut lines: Vec<_> = bytes.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
        let at = rng.usize(..lines.len());
        let (other, column) = ((at + rng.usize(1..lines.len())) % lines.len(), rng.usize(..lines[at].len()));
        match seed % 7 {
            0 => lines[at][column] ^= rng.u8(1..),
            1 => lines[at].insert(column, rng.u8(..)),
            2 => drop(lines.remove(at)),
            3 => lines.swap(at, other),
            4 => lines.insert(other, lines[at].clone()),
            5 => lines.truncate(at),
            _ => lines.push(vec![rng.u8(..)]),
        }
        fs::write(record(run.folder()), lines.concat()).unwrap();
        match read(&run) {
            Ok((_, chain)) => assert!(chain.broken.is_some(), "seed {seed}"),
            Err(error) => assert!(matches!(error, Error::Newer { .. }), "seed {seed}: {error}"),
        }
        run.remove().unwrap();
    }
}

#[test]
fn a_crash_at_any_byte_leaves_a_record_that_opens() {
    let (_state, store) = store();
    let (run, targets) = random_run(&store, &mut fastrand::Rng::with_seed(7));
    let bytes = fs::read(record(run.folder())).unwrap();
    fs::write(run.folder().join("seal"), "").unwrap();
    let file = fs::File::options().write(true).open(record(run.folder())).unwrap();
    for length in (0..bytes.len()).rev() {
        file.set_len(length as u64).unwrap();
        let whole = bytes[..length].iter().filter(|&&byte| byte == b'\n').count();
        let chain =
            Chain { events: whole as u64, torn: length > 0 && bytes[length - 1] != b'\n', broken: None };
        assert_eq!(read(&run).unwrap(), (targets[..whole].to_vec(), chain), "{length} bytes");
        assert_eq!(run.overview().state, State::Crashed, "{length} bytes");
    }
}

#[test]
fn an_endless_line_is_a_break_and_reading_goes_on() {
    let (state, store) = store();
    let text = chained("2027-01-05T10:00:00Z", &[json!({"kind": "start", "target": "true"})]);
    plant(&state, "222222", &format!("{}\n{text}", "x".repeat(3 << 20)));
    let (targets, chain) = read(&store.find("2").unwrap()).unwrap();
    assert_eq!((targets, chain.broken.unwrap().line), (vec!["true".to_owned()], 1));
}

#[test]
fn the_fixture_of_format_1_opens() {
    let store = Store::new(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1"));
    let run = store.find("7k3m").unwrap();
    let overview = serde_json::to_value(run.overview()).unwrap();
    let expected = json!({
        "id": "7k3mqz", "start": "2027-01-05T10:00:00.123Z", "duration_ms": 1500, "state": "denied", "status": 123,
        "denials": 1, "agent": "builder", "command": ["sh", "-c", "make all"], "cwd": "/srv/app",
    });
    assert_eq!(overview, expected);

    // Each field is still known, and still written the same way.
    let mut reader = run.read().unwrap();
    while let Some(line) = reader.next_line().unwrap() {
        let mut fields: Value = serde_json::from_slice(line.bytes).unwrap();
        fields
            .as_object_mut()
            .unwrap()
            .retain(|name, _| !["v", "seq", "time", "run", "prev"].contains(&&**name));
        assert_eq!(serde_json::to_value(line.entry.unwrap().event).unwrap(), fields);
    }
    assert_eq!(*reader.chain(), Chain { events: 10, torn: false, broken: None });
}

#[test]
fn unknown_fields_kinds_and_words_are_read_but_a_newer_format_is_refused_by_name() {
    let (state, store) = store();
    let time = "2027-01-05T10:00:00Z";
    let later = json!({"kind": "tool", "target": "send_mail", "verdict": "defer", "extra": {"to": ["a"]}});
    plant(&state, "222222", &chained(time, &[later, json!({"kind": "exit", "ending": "evicted"})]));
    let (targets, chain) = read(&store.find("2").unwrap()).unwrap();
    assert_eq!((targets, chain.broken), (vec!["send_mail".into(), String::new()], None));

    plant(&state, "333333", "{\"v\":2,\"seq\":\"a\"}\n");
    let error = read(&store.find("3").unwrap()).unwrap_err().to_string();
    assert!(error.contains("record format 2") && error.contains("upgrade"), "{error}");
}

#[test]
fn runs_are_listed_newest_first_and_found_by_id_prefix_or_last() {
    let (state, store) = store();
    assert!(matches!(store.find("last"), Err(Error::Empty(_))));
    for (id, day) in [("bb2222", 2), ("bb3333", 3), ("cc2222", 1)] {
        plant(&state, id, &chained(&format!("2020-01-0{day}T10:00:00Z"), &[json!({"kind": "start"})]));
    }
    let ids: Vec<_> = store.list().unwrap().into_iter().map(|(_, overview)| overview.id).collect();
    assert_eq!(ids, ["bb3333", "bb2222", "cc2222"]);
    for (name, id) in [("last", "bb3333"), ("c", "cc2222"), ("BB2", "bb2222"), ("bb2222", "bb2222")] {
        assert_eq!(store.find(name).unwrap().id(), id);
    }
    assert!(store.find("bb").unwrap_err().to_string().contains("bb2222, bb3333"));
    for name in ["", "x", "..", "bb2222/../cc2222", "bb22222"] {
        assert!(matches!(store.find(name), Err(Error::NotFound(_))), "{name:?}");
    }
}

#[test]
fn damaged_runs_are_listed_and_removed_and_strangers_are_left_alone() {
    let (state, store) = store();
    let damaged = plant(&state, "222222", "not json\n");
    let fifo = record(&plant(&state, "333333", ""));
    fs::remove_file(&fifo).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, &fifo, rustix::fs::Mode::RWXU).unwrap();
    let notes = plant(&state, "notes", "mine");
    std::os::unix::fs::symlink(&notes, notes.with_file_name("444444")).unwrap();
    std::os::unix::fs::symlink(&notes, damaged.join("link")).unwrap();

    let runs = store.list().unwrap();
    assert_eq!(runs.iter().map(|(_, overview)| overview.state).collect::<Vec<_>>(), [State::Unreadable; 2]);
    runs.iter().for_each(|(run, _)| run.remove().unwrap());
    assert!(store.list().unwrap().is_empty());
    assert_eq!(fs::read_to_string(record(&notes)).unwrap(), "mine");
}

#[test]
fn a_run_that_is_being_set_up_is_not_removed_and_one_that_never_starts_leaves_nothing() {
    let (state, store) = store();
    drop(store.create(u64::MAX).unwrap());
    assert!(store.list().unwrap().is_empty());

    fs::remove_file(record(&plant(&state, "222222", ""))).unwrap();
    assert!(matches!(store.find("2").unwrap().remove(), Err(Error::Running(_))));
}

#[test]
fn a_state_folder_that_cannot_be_made_names_the_cure() {
    let (state, store) = store();
    fs::write(state.path().join("stockade"), "").unwrap();
    assert!(store.create(u64::MAX).unwrap_err().to_string().contains("XDG_STATE_HOME"));
}

#[test]
fn a_writer_that_looks_up_its_own_run_keeps_its_lock() {
    let (_state, store) = store();
    let writer = started(&store, u64::MAX);
    let run = store.get(writer.id()).unwrap();
    assert_eq!(run.overview().state, State::Running);
    assert!(store.is_live(run.id()) && run.supervisor().unwrap().is_none() && run.read().is_ok());
    let inode = format!(":{} ", run.folder().join("seal").metadata().unwrap().ino());
    let open = fs::read_dir("/proc/self/fdinfo").unwrap().flatten();
    let facts: String = open.filter_map(|file| fs::read_to_string(file.path()).ok()).collect();
    assert!(facts.lines().any(|line| line.starts_with("lock:") && line.contains(&inode)));
    drop(writer);
    assert_eq!(run.overview().state, State::Crashed);
}
