//! A model call from start to end: screened, reserved, sent, and sent elsewhere if its route fails.

use std::time::Duration;

use bytes::Bytes;
use hyper::Response;
use stockade_gate::{ModelCall, Refusal, Reservation};
use stockade_policy::{Decision, ModelRoute, Subject, Verdict};

use super::meter::Meter;
use super::prompt::Prompt;
use super::upstream::{self, Outcome};
use super::{Asked, Endpoint, Fault, intake, leave, reply, size, target};
use crate::asking;
use crate::body::Body;

/// How often a call asks again, while calls in flight hold the rest of a budget.
const BUSY_PAUSE: Duration = Duration::from_millis(20);
/// Caps to try in turn when a provider finds ours above what its model can write.
const LOWER_CAPS: [u64; 4] = [8192, 4096, 2048, 1024];

pub(super) async fn answer(
    asked: &Asked<'_>,
    endpoint: Endpoint,
    body: Body,
) -> Result<Response<Body>, Fault> {
    let text = intake::read(&asked.shared.gateway.room, &asked.head.headers, body).await?;
    let mut prompt = Prompt::new(asked, endpoint, &text, None).await?;
    clear(asked, &mut prompt).await?;
    if is_count(endpoint) {
        let decision = asked.shared.gate.decide(&Subject::Model(prompt.model.clone()));
        hold(asked, &mut prompt, decision).await?;
        return try_routes(asked, text, prompt, None).await?.pass_on();
    }
    let mut meter = Meter::new(&asked.shared.gateway, reserve(asked, &mut prompt).await?, &prompt);
    let hides_usage = prompt.hides_usage;
    match try_routes(asked, text, prompt, Some(&mut meter)).await? {
        Outcome::Accepted(response) => reply::relay(asked.shared, meter, hides_usage, response).await,
        Outcome::Rejected(response) => {
            meter.unused(Some(response.status()), None);
            Outcome::Rejected(response).pass_on()
        }
        Outcome::Unanswered(failure) => {
            if failure.sent {
                meter.settle(Some(&failure.cause));
            } else {
                meter.unused(None, Some(&failure.cause));
            }
            Outcome::Unanswered(failure).pass_on()
        }
    }
}

/// The breaker, the leak meter and hosted tools. It comes before the budget, which a refusal must not cost.
async fn clear(asked: &Asked<'_>, prompt: &mut Prompt) -> Result<(), Fault> {
    let is_read = asked.shared.leak.is_some() || !prompt.hosted.is_empty();
    let body = if is_read { prompt.encode(asked.shared, None).await? } else { Bytes::new() };
    let (route, path) = (&prompt.route, target::path_of(prompt.endpoint));
    leave::to_send(asked, route, &prompt.model, path, &body).await?;
    leave::to_host_tools(asked, &prompt.hosted, || leave::shown(asked, route, path, &body)).await
}

/// Records `decision`, waits if it asks, and gives the `seq` of the step that allows the call.
async fn hold(asked: &Asked<'_>, prompt: &mut Prompt, decision: Decision) -> Result<u64, Fault> {
    let asks = decision.verdict == Verdict::Ask;
    let body = if asks { prompt.encode(asked.shared, None).await? } else { Bytes::new() };
    let detail = || leave::shown(asked, &prompt.route, target::path_of(prompt.endpoint), &body);
    let pending =
        asked.shared.gate.hold(asked.actor, &Subject::Model(prompt.model.clone()), decision, detail);
    Ok(asking::wait(pending).await.map_err(Fault::denied)?.seq)
}

async fn reserve(asked: &Asked<'_>, prompt: &mut Prompt) -> Result<Reservation, Fault> {
    let mut approved = None;
    loop {
        let call = ModelCall {
            route: &prompt.route,
            model: &prompt.model,
            endpoint: target::path_of(prompt.endpoint),
            input_likely: prompt.size.input.likely,
            input_most: prompt.size.input.most,
            max_output: prompt.size.max_output,
            least_output: prompt.size.least_output,
            choices: prompt.size.choices,
            masked: prompt.masked.clone(),
            approved,
        };
        match asked.shared.gate.reserve(asked.actor, &call) {
            Ok(reservation) => return Ok(reservation),
            Err(Refusal::Ask(decision)) => approved = Some(hold(asked, prompt, decision).await?),
            Err(Refusal::Denied(decision)) => return Err(Fault::denied(decision)),
            Err(Refusal::Spent(decision)) => return Err(Fault::spent(decision)),
            Err(Refusal::Busy) => tokio::time::sleep(BUSY_PAUSE).await,
        }
    }
}

/// Made anew from the program's bytes: each route has its own say in what it may be sent. An approval
/// named the first route, so it does not cover this one.
async fn for_spare(
    asked: &Asked<'_>,
    endpoint: Endpoint,
    text: &Bytes,
    spare: &ModelRoute,
) -> Result<Prompt, Fault> {
    let mut prompt = Prompt::new(asked, endpoint, text, Some(spare)).await?;
    clear(asked, &mut prompt).await?;
    let allowed = asking::decision(Verdict::Allow, "", None);
    let decision = asked.shared.gate.rules().asked(&Subject::Model(prompt.model.clone()), allowed);
    if decision.verdict == Verdict::Ask {
        hold(asked, &mut prompt, decision).await?;
    }
    Ok(prompt)
}

/// Tries the prompt's route, then its fallbacks. Nothing has gone to the box when this returns.
async fn try_routes(
    asked: &Asked<'_>,
    text: Bytes,
    mut prompt: Prompt,
    mut meter: Option<&mut Meter>,
) -> Result<Outcome, Fault> {
    let policy = &asked.shared.gate.rules().policy;
    let cap = meter.as_ref().and_then(|meter| meter.cap());
    let (api, model) = (prompt.route.api, prompt.model.clone());
    let chain = std::iter::successors(policy.fallback_of(&prompt.route), |route| policy.fallback_of(route));
    let spares: Vec<_> = chain.take(policy.models.len()).collect();
    let mut outcome = attempt(asked, &mut prompt, cap).await?;
    let endpoint = prompt.endpoint;
    drop(prompt);
    for spare in spares.into_iter().filter(|spare| spare.api == api && spare.allows(&model)) {
        let Some(cause) = outcome.cause_to_fall_back() else { break };
        match for_spare(asked, endpoint, &text, spare).await {
            Ok(mut prompt) => {
                if let Some(meter) = &mut meter {
                    meter.fall_back(spare, &cause);
                }
                outcome = attempt(asked, &mut prompt, cap).await?;
            }
            Err(fault) => fault.record(&asked.shared.gate, asked.actor, asked.head),
        }
    }
    Ok(outcome)
}

async fn attempt(asked: &Asked<'_>, prompt: &mut Prompt, mut cap: Option<u64>) -> Result<Outcome, Fault> {
    loop {
        let body = prompt.encode(asked.shared, cap).await?;
        let outcome = upstream::send(asked, &prompt.route, target::path_of(prompt.endpoint), body).await;
        // What a hosted tool found may be anywhere in the reply.
        let ran = matches!(outcome, Outcome::Accepted(_)) && !is_count(prompt.endpoint);
        if ran && !prompt.hosted.iter().all(|(tool, _)| asked.shared.gate.heard(tool)) {
            return Err(Fault::provider("the run's labels cannot be kept"));
        }
        // The request had no cap and would have passed, so a refusal of ours must not reach the program.
        let ours = cap.filter(|_| prompt.size.max_output.is_none() && refuses_cap(&outcome));
        cap = ours.and_then(|cap| LOWER_CAPS.into_iter().find(|lower| *lower < cap));
        if cap.is_none() {
            return Ok(outcome);
        }
    }
}

fn is_count(endpoint: Endpoint) -> bool {
    matches!(endpoint, Endpoint::CountMessages | Endpoint::CountResponses)
}

fn refuses_cap(outcome: &Outcome) -> bool {
    let Outcome::Rejected(reply) = outcome else { return false };
    let names = |key: &&str| memchr::memmem::find(reply.body(), key.as_bytes()).is_some();
    matches!(reply.status().as_u16(), 400 | 422) && size::CAPS.iter().any(names)
}
