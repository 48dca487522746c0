//! `stockade could`: whether the box would allow one thing, by which rule, and if not, what to add.

use serde_json::json;
use stockade_host::Purpose;
use stockade_policy::{
    Agent, Attempt, Backend, Caller, Decision, Effect, Found, Labels, Origin, Place, Policy, Rules, Subject,
    Verdict, concealed, printable, shell_word,
};

use crate::backend::{self, openshell};
use crate::error::{Error, Result};
use crate::manifest::ManifestArgs;
use crate::output;

const WOULD_ASK: u8 = 3;
/// A manifest's line is shown up to this many characters.
const MAX_LINE: usize = 200;

#[derive(clap::Args)]
pub struct Args {
    /// read:PATH, write:PATH, exec:PROGRAM, host:NAME[:PORT], socket:PATH, publish:PORT, device:NAME, syscall:NAME,
    /// 'http:METHOD URL', model:NAME, tool:NAME or agent:NAME
    subject: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    manifest: ManifestArgs,
}

pub fn run(args: Args, caller: &Caller) -> Result<u8> {
    let subject = Subject::parse(&args.subject, caller)?;
    if let Subject::Syscall(name) = &subject {
        check_call(name)?;
    }
    let (uid, gid) = stockade_sandbox::box_ids();
    let policy = args.manifest.load(caller, &[])?;
    backend::check(&policy)?;
    if matches!(subject, Subject::Syscall(_)) && policy.agent.backend == Backend::Openshell {
        return Err(backend::cannot_enforce(&policy, "a rule on system calls", openshell::UNSEEN)
            .hint("OpenShell has a filter of its own; pass --backend native to ask about stockade's"));
    }
    let mut survey = stockade_host::survey(policy, caller, uid, gid, Purpose::Report)?;
    crate::run::tools::foresee(&mut survey, caller)?;
    crate::run::family::delegates::settle(&mut survey, caller, Purpose::Report)?;
    survey.foresee_guards()?;
    survey.warnings.extend(subject.path().and(openshell::caveat(&survey.rules.policy)));
    survey.warnings.iter().for_each(|warning| output::note(&format!("warning: {warning}")));
    let rules = &survey.rules;
    let (subject, found) = match stockade_host::locate(rules, caller, subject) {
        // A fresh box listens nowhere, so a socket that it can see is the host's.
        (socket @ Subject::Socket(_), Found::InBox) => (socket, Found::HostOnly),
        located => located,
    };
    let kept = stockade_host::home_labels(rules)?;
    let mut labels = rules.labels_at_start();
    labels.merge(&kept);
    let now = decide(rules, &labels, &subject, found);
    let worst = rules.outlook(&kept).worst();
    let later = Some(decide(rules, &worst, &subject, found)).filter(|later| later.verdict != now.verdict);
    let confers = rules.labels_from(&connection(rules, &subject).unwrap_or_else(|| subject.clone()));
    let confers =
        if matches!(now.verdict, Verdict::Allow | Verdict::Ask) { confers } else { Labels::default() };
    let verdict = now.verdict;
    let mut answer = if verdict == Verdict::Absent { once_it_exists(rules, &subject, now) } else { now };
    // The fix for a file names its folder. For a folder, the user means that folder.
    if let (Subject::Write(folder), Verdict::Deny) = (&subject, answer.verdict)
        && folder.is_dir()
        && let Some(fix) = rules.decide(&Subject::Write(folder.join("FILE")), Found::HostOnly).fix
        && !fix.contains("/FILE")
    {
        answer.fix = Some(fix);
    }

    let renaming = Attempt { effect: Effect::Name, program: None };
    let is_write = matches!(subject, Subject::Write(_));
    let pinned = is_write
        && verdict == Verdict::Allow
        && rules.decide_attempt(&subject, found, renaming).verdict == Verdict::Deny;

    let allowed = answer.verdict == Verdict::Allow;
    if args.json {
        let (file, line) = match &answer.origin {
            Some(Origin::Manifest { file, line }) => (Some(file.to_string_lossy()), Some(line)),
            _ => (None, None),
        };
        output::json(&json!({
            "subject": subject.to_string(), "kind": subject.kind(), "target": subject.target(),
            "allowed": allowed, "verdict": verdict, "reason": answer.reason, "fix": answer.fix, "quiet": answer.quiet,
            "pinned": pinned, "tripped": labels.tripped(), "once_tripped": later.map(|later| later.verdict),
            "private": confers.private.is_some(),
            "origin": answer.origin.as_ref().map(Origin::to_string), "file": file, "line": line,
        }))?;
    } else {
        let mut text = describe(&subject, &answer, verdict, pinned, &rules.policy);
        if confers.private.is_some() && labels.private.is_none() {
            text += "  note: its reply makes the run hold private data\n";
        }
        if let (Some(later), Some(private), Some(words)) = (later, worst.private, worst.untrusted) {
            let what =
                if later.verdict == Verdict::Ask { "makes this wait for a person" } else { "closes this" };
            let note = format!(
                "the breaker {what} once the run holds private data ({private}) and has read somebody else's words ({words})"
            );
            text += &format!("  note: {}\n", printable(&note));
        }
        output::print(&text)?;
    }
    Ok(match answer.verdict {
        Verdict::Allow => 0,
        Verdict::Ask => WOULD_ASK,
        Verdict::Deny | Verdict::Absent => 1,
    })
}

/// What a run with these labels would make of it. A name or a request is of no use without its connection.
fn decide(rules: &Rules, labels: &Labels, subject: &Subject, found: Found) -> Decision {
    let judge = |subject: &Subject| rules.breaker(labels, subject, rules.decide(subject, found));
    let mut decision = judge(subject);
    if decision.verdict == Verdict::Allow {
        let first = connection(rules, subject).map(|connection| judge(&connection));
        decision = first.filter(|first| first.verdict != Verdict::Allow).unwrap_or(decision);
    }
    if decision.verdict == Verdict::Ask && rules.policy.ask_timeout_sec == 0 {
        decision.verdict = Verdict::Deny;
        decision.reason =
            format!("{}, and ask_timeout_sec = 0 leaves no time to ask", decision.reason).into();
        decision.fix.get_or_insert("raise ask_timeout_sec in [policy]".into());
    }
    decision
}

/// The connection that a request needs, or that a bare name stands for: on the first port that is declared for it.
fn connection(rules: &Rules, subject: &Subject) -> Option<Subject> {
    let (host, port) = match subject {
        Subject::Http { url, .. } => (&url.site.host, url.site.port),
        Subject::Host { host, port: None } => {
            let mut declared = rules.policy.capabilities.network.iter().map(|rule| &rule.value);
            let port =
                declared.find_map(|rule| rule.ports().first().filter(|port| rule.covers(host, **port)));
            (host, port.copied().unwrap_or(443))
        }
        _ => return None,
    };
    Some(Subject::Host { host: host.clone(), port: Some(port) })
}

/// A misspelt call is refused by no rule, and "yes" would mislead.
fn check_call(name: &str) -> Result<()> {
    let is_listed = Agent { backend: Backend::Landlock, ..Agent::default() }
        .refused_calls()
        .any(|(refused, _)| refused == name);
    if is_listed
        || name.parse::<syscalls::x86_64::Sysno>().is_ok()
        || name.parse::<syscalls::aarch64::Sysno>().is_ok()
    {
        return Ok(());
    }
    Err(Error::new(format!("`{}` is not a system call", printable(name)))
        .hint("`stockade audit` lists those that are refused"))
}

/// The question is about the rules, so a missing path is judged as it will be once somebody has made it.
fn once_it_exists(rules: &Rules, subject: &Subject, absent: Decision) -> Decision {
    let Some(path) = subject.path().filter(|path| path.is_absolute()) else {
        return Decision { reason: "there is no such program on the box's PATH".into(), ..absent };
    };
    let place = rules.view.covering(path).map(|(_, entry)| &entry.place);
    let made_by_box = matches!((subject, place), (Subject::Write(_), Some(Place::Scratch | Place::Kept(_))));
    rules.decide(subject, if made_by_box { Found::InBox } else { Found::HostOnly })
}

fn describe(subject: &Subject, answer: &Decision, verdict: Verdict, pinned: bool, policy: &Policy) -> String {
    let word = match answer.verdict {
        Verdict::Allow => "yes",
        Verdict::Ask => "ask",
        Verdict::Deny | Verdict::Absent => "no",
    };
    let mut lines = vec![format!("{word}: {subject}"), format!("  why:  {}", answer.reason)];
    let is_news =
        |origin: &&Origin| !matches!(origin, Origin::BuiltIn(what) if answer.reason.contains(&**what));
    if let Some(origin) = answer.origin.as_ref().filter(is_news) {
        let line = manifest_line(origin, policy).map(|line| format!(": {line}")).unwrap_or_default();
        lines.push(format!("  by:   {origin}{line}"));
    }
    lines.extend(answer.fix.iter().map(|fix| format!("  fix:  {fix}")));
    if verdict == Verdict::Absent && answer.verdict != Verdict::Absent {
        let what = if matches!(subject, Subject::Write(_)) { "its folder" } else { "it" };
        lines.push(format!("  note: {what} does not exist now"));
    }
    if let (Subject::Write(path), Some(fix)) = (subject, &answer.fix)
        && path.symlink_metadata().is_err()
        && fix.ends_with(&*shell_word(&path.to_string_lossy()))
    {
        lines.push(
            "  note: a missing grant is made as a folder; if this is to be a file, create it first"
                .to_owned(),
        );
    }
    if pinned {
        lines.push("  note: it cannot be moved, replaced or removed".to_owned());
    }
    if answer.quiet {
        lines.push("  note: this denial is expected, and would not fail a run".to_owned());
    }
    lines.iter().map(|line| printable(line).into_owned() + "\n").collect()
}

fn manifest_line(origin: &Origin, policy: &Policy) -> Option<String> {
    let Origin::Manifest { file, line } = origin else { return None };
    let source = policy.sources.iter().find(|source| source.path == **file)?;
    let text = String::from_utf8_lossy(&source.bytes);
    let line = text.trim_start_matches('\u{feff}').lines().nth((*line as usize).checked_sub(1)?)?;
    Some(concealed(line.trim()).chars().take(MAX_LINE).collect())
}
