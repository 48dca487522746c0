//! `stockade_delegate`: starts a child with a goal, and waits for its result.

use std::borrow::Cow;
use std::io;
use std::os::fd::OwnedFd;

use serde_json::json;
use stockade_policy::{Delegate, Subject};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::oneshot;

use super::builtin::{Answer, Asked, Builtin, Parameter};
use super::call::refusal;
use crate::{Shared, asking};

/// The kernel takes a variable or an argument of twice this.
const MAX_GOAL_BYTES: usize = 64 << 10;
/// Of a longer stream, the end is kept.
const MAX_OUTPUT_BYTES: usize = 64 << 10;
const MAX_ERROR_BYTES: usize = 8 << 10;

/// Runs delegates, each in a box of its own.
pub trait Delegates: Send + Sync {
    /// The boxed program gets to read the error.
    fn start(&self, name: &str, goal: &str) -> io::Result<Delegation>;
}

/// A child that is starting.
pub struct Delegation {
    pub stdout: OwnedFd,
    pub stderr: OwnedFd,
    /// Its run, if it began one, and its status. By then the gate has its labels.
    pub ended: oneshot::Receiver<(Option<String>, u8)>,
    /// Dropping this ends the child.
    pub life: Box<dyn Send + Sync>,
}

pub(super) const TOOL: Builtin = Builtin {
    name: "stockade_delegate",
    describe,
    parameters: &[
        Parameter::text("agent", "The name of the delegate"),
        Parameter::text("goal", "What it is to do. It knows nothing else of this conversation"),
    ],
    read_only: false,
    run: |asked| Box::pin(delegate(asked)),
};

fn describe(shared: &Shared) -> Option<Cow<'static, str>> {
    let line = |Delegate { name, description, .. }: &Delegate| match description {
        Some(description) => format!("\n- {name}: {description}"),
        None => format!("\n- {name}"),
    };
    let all: String = shared.gate.rules().policy.delegates.iter().map(line).collect();
    let what =
        "Has another agent work on a goal in a box of its own, and waits for its exit status and its output.";
    (!all.is_empty()).then(|| format!("{what} The delegates are:{all}").into())
}

async fn delegate(asked: Asked<'_>) -> Answer {
    let (name, gate) = (asked.text("agent")?, &asked.shared.gate);
    let goal = asked.arguments.get::<String>("goal");
    let goal = goal.filter(|goal| goal.len() <= MAX_GOAL_BYTES && !goal.contains('\0'));
    let goal =
        goal.ok_or_else(|| format!("`goal` must be a string of up to {MAX_GOAL_BYTES} bytes, with no NUL"))?;
    let subject = Subject::Agent(name.clone());
    // The child has this run's labels and its leak meter, so the goal has not left anything yet.
    let pending = gate.hold(asked.actor, &subject, gate.decide(&subject), || goal.clone());
    asking::wait(pending).await.map_err(|denial| refusal(&subject, &denial))?;
    let unstarted = |cause: io::Error| format!("{subject} cannot start: {cause}");
    let delegates = asked.shared.mcp.tools.delegates.as_ref().ok_or("this run starts no children")?;
    let Delegation { stdout, stderr, ended, life: _life } =
        delegates.start(&name, &goal).map_err(unstarted)?;
    let (output, errors, ended) =
        tokio::join!(tail(stdout, MAX_OUTPUT_BYTES), tail(stderr, MAX_ERROR_BYTES), ended);
    let Ok((Some(run), status)) = ended else {
        return Err(format!("{subject} did not start; the user is told why when this run ends"));
    };
    if !gate.heard(&subject) || gate.is_stopped() {
        return Err("the run is being stopped, so the result is withheld".into());
    }
    let ((output, output_cut), (errors, errors_cut)) =
        (output.map_err(unstarted)?, errors.map_err(unstarted)?);
    Ok(json!({
        "agent": name, "run": run, "status": status, "output": output, "errors": errors,
        "truncated": output_cut || errors_cut,
    }))
}

/// The last `most` bytes of a stream, and whether there were more.
async fn tail(stream: OwnedFd, most: usize) -> io::Result<(String, bool)> {
    let (mut stream, mut kept, mut is_cut) = (Receiver::from_owned_fd(stream)?, Vec::new(), false);
    let mut buffer = vec![0; most];
    loop {
        let count = stream.read(&mut buffer).await?;
        if count == 0 {
            return Ok((String::from_utf8_lossy(&kept).into_owned(), is_cut));
        }
        kept.extend_from_slice(buffer.get(..count).unwrap_or_default());
        is_cut |= kept.len() > most;
        kept.drain(..kept.len().saturating_sub(most));
    }
}
