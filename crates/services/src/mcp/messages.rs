//! `stockade_send` and `stockade_receive`.

use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::json;
use stockade_policy::{Decision, Labels, Rules, Subject, Verdict, toml_string};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::builtin::{Answer, Asked, Builtin, Parameter};
use super::call::refusal;
use crate::asking::{self, Client};
use crate::mail::Mailbox;
use crate::mail::wire::{Letter, Marks, Outcome, Refusal, Up};
use crate::{leak, lock};

/// Less than MCP clients wait for a tool.
const DEFAULT_WAIT_SEC: f64 = 25.0;
const MAX_WAIT_SEC: f64 = 3600.0;
const GONE: &str = "the program stopped waiting";

pub(super) const SEND: Builtin = Builtin {
    name: "stockade_send",
    describe: |shared| shared.mcp.mailbox().map(|mailbox| about_sending(mailbox).into()),
    parameters: &[
        Parameter::text("to", "The receiver's name"),
        Parameter { name: "message", kind: "", required: true, description: "Text, or any JSON value" },
        TIMEOUT,
    ],
    read_only: false,
    run: |asked| Box::pin(async move { Call::new(asked)?.send().await }),
};

pub(super) const RECEIVE: Builtin = Builtin {
    name: "stockade_receive",
    describe: |shared| shared.mcp.mailbox().map(|mailbox| about_receiving(mailbox).into()),
    parameters: &[
        Parameter { required: false, ..Parameter::text("from", "Take only this agent's messages") },
        TIMEOUT,
    ],
    read_only: false,
    run: |asked| Box::pin(async move { Call::new(asked)?.receive().await }),
};

const TIMEOUT: Parameter = Parameter {
    name: "timeout_sec",
    kind: "number",
    required: false,
    description: "How long to wait, from 0 to 3600; 25 unless given",
};

struct Call<'a> {
    asked: Asked<'a>,
    mailbox: &'a Mailbox,
    patience: Duration,
}

/// Withdraws a send whose call is dropped before the hub has answered.
struct Posted<'a>(&'a Mailbox, u64);

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        let Posted(mailbox, id) = *self;
        let was_waiting = lock(&mailbox.state).posted.remove(&id).is_some();
        if was_waiting {
            mailbox.tell(&Up::Withdraw { id });
        }
    }
}

fn about_sending(mailbox: &Mailbox) -> String {
    let mut words = format!(
        "Sends a message to another agent of your fleet, in which you are `{}`. It waits while that one's queue is full.",
        mailbox.name
    );
    for (channel, _) in mailbox.outgoing.values() {
        words += &format!(" You can send to `{}`, up to {} bytes", channel.to, channel.max_bytes);
        words.extend(channel.schemas.iter().map(|schema| format!(", fitting the JSON Schema {schema}")));
        words += ".";
    }
    words + if mailbox.outgoing.is_empty() { " No channel leads from you." } else { "" }
}

fn about_receiving(mailbox: &Mailbox) -> String {
    let senders = if mailbox.senders.is_empty() { "none".into() } else { mailbox.senders.join(", ") };
    format!(
        "Waits for the next message from another agent of your fleet. `status` is `message`, with its true sender in \
         `from`; or `timeout`, and then you may call again; or `ended`, when no more can come. Those that can send \
         to you: {senders}."
    )
}

/// The decision on sending along a channel. The breaker closes none, as the labels go along.
pub(super) fn declared(rules: &Rules, receiver: &Subject) -> Decision {
    rules.asked(receiver, asking::decision(Verdict::Allow, "a channel leads there", None))
}

impl<'a> Call<'a> {
    fn new(asked: Asked<'a>) -> Result<Call<'a>, String> {
        let what = format!("a number from 0 to {MAX_WAIT_SEC}");
        let seconds = asked.optional("timeout_sec", &what)?.unwrap_or(DEFAULT_WAIT_SEC);
        if !(0.0..=MAX_WAIT_SEC).contains(&seconds) {
            return Err(format!("`timeout_sec` must be {what}"));
        }
        let mailbox = asked.shared.mcp.mailbox().ok_or("this run is in no fleet")?;
        Ok(Call { asked, mailbox, patience: Duration::from_secs_f64(seconds) })
    }

    fn refuse(&self, subject: &Subject, Refusal { reason, fix }: Refusal) -> String {
        self.asked.shared.gate.refuse(self.asked.actor, subject, &reason, fix.as_deref(), false);
        refusal(subject, &asking::decision(Verdict::Deny, reason, fix))
    }

    fn no_channel(&self, subject: &Subject, from: &str, to: &str) -> String {
        let (from, to) = (toml_string(from), toml_string(to));
        let fix =
            Some(format!("add a [[channels]] table with from = {from} and to = {to} to the fleet file"));
        self.refuse(subject, Refusal { reason: format!("the fleet has no channel from {from} to {to}"), fix })
    }

    async fn send(&self) -> Answer {
        let Call { asked: ref asked @ Asked { shared, actor, .. }, mailbox, patience } = *self;
        let (to, message) =
            (&asked.text("to")?, asked.arguments.raw("message").ok_or("`message` is missing or null")?);
        let (gate, subject, message) = (&shared.gate, Subject::Agent(to.into()), message.get().to_owned());
        let (channel, places) =
            mailbox.outgoing.get(to).ok_or_else(|| self.no_channel(&subject, &mailbox.name, to))?;
        if message.len() > channel.max_bytes {
            let reason = format!("the message is over the channel's {} bytes", channel.max_bytes);
            let fix = Some("send it in parts, or raise max_message_kb in its [[channels]] table".into());
            return Err(self.refuse(&subject, Refusal { reason, fix }));
        }
        let ended = || format!("ended: {to} has ended, so nothing was sent");
        let place = while_wanted(timeout(patience, places.acquire())).await?;
        let place =
            place.map_err(|_| format!("full: the queue to {to} is full, so nothing was sent; try again"));
        let place = place?.map_err(|_| ended())?;

        let allowed = async {
            asking::wait(gate.hold(actor, &subject, declared(gate.rules(), &subject), || message.clone()))
                .await?;
            leak::clear(shared, actor, &subject, message.as_bytes()).await
        };
        allowed.await.map_err(|denial| refusal(&subject, &denial))?;

        let Labels { private, untrusted } = gate.labels();
        let marks = Marks { private: private.is_some(), untrusted: untrusted.is_some() };
        let (id, (answer, outcome)) = (mailbox.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        lock(&mailbox.state).posted.insert(id, answer);
        let _posted = Posted(mailbox, id);
        place.forget();
        mailbox.tell(&Up::Send { id, to: to.into(), message, marks });
        match while_wanted(outcome).await? {
            Ok(Outcome::Sent { number }) => Ok(json!({ "status": "sent", "to": to, "number": number })),
            Ok(Outcome::Refused(refusal)) => Err(self.refuse(&subject, refusal)),
            Ok(Outcome::ReceiverEnded) | Err(_) => Err(ended()),
        }
    }

    async fn receive(&self) -> Answer {
        let (mailbox, deadline) = (self.mailbox, Instant::now() + self.patience);
        let from = self.asked.optional::<String>("from", "an agent's name")?;
        // Models fill in what they were to leave out.
        let from = from.as_deref().filter(|from| !from.is_empty());
        let is_wanted = |sender: &String| from.is_none_or(|from| from == sender);
        if let Some(from) = from.filter(|_| !mailbox.senders.iter().any(is_wanted)) {
            return Err(self.no_channel(&Subject::Agent(from.into()), from, &mailbox.name));
        }
        loop {
            let news = mailbox.news.notified();
            // From here to the reply nothing waits, so a message is taken only for a client that is there.
            if Client::current().is_gone() {
                return Err(GONE.into());
            }
            let next = {
                let mut state = lock(&mailbox.state);
                let at = state.inbox.iter().position(|letter| is_wanted(&letter.from));
                let is_over =
                    mailbox.senders.iter().filter(|it| is_wanted(it)).all(|it| state.ended.contains(it));
                at.and_then(|at| state.inbox.remove(at)).ok_or(is_over)
            };
            match next {
                Ok(letter) => return self.open(&letter),
                Err(true) => return Ok(json!({ "status": "ended" })),
                Err(false) if while_wanted(timeout_at(deadline, news)).await?.is_ok() => {}
                Err(false) => return Ok(json!({ "status": "timeout" })),
            }
        }
    }

    /// Its labels are the run's before the box has a byte of it.
    fn open(&self, letter: &Letter) -> Answer {
        let (gate, Letter { from, number, marks, .. }) = (&self.asked.shared.gate, letter);
        let cause = |is_marked: bool| is_marked.then(|| format!("a message from agent:{from}"));
        let mut labels = Labels { private: cause(marks.private), untrusted: cause(marks.untrusted) };
        labels.merge(&gate.rules().labels_from(&Subject::Agent(from.clone())));
        if !gate.label(&labels) {
            return Err("the run's labels could not be kept, so the message is withheld".into());
        }
        self.mailbox.tell(&Up::Taken { from: from.clone() });
        Ok(json!({ "status": "message", "from": from, "number": number, "message": letter.value() }))
    }
}

async fn while_wanted<T>(work: impl Future<Output = T>) -> Result<T, String> {
    tokio::select! {
        biased;
        done = work => Ok(done),
        () = Client::current().hangs_up() => Err(GONE.into()),
    }
}
