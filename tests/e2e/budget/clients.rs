//! Real agents and SDKs ask once, and no more, when a budget is spent.

use crate::agent::{KEY, Provider, installed};
use crate::support::World;

/// No call fits, and its figure looks like a status that clients retry.
const LIMIT: &str = "limits.max_tokens = 500";

/// Asks each API in both ways, with the SDK's retries as they come.
const SDKS: &str = r#"
import anthropic, openai
text = "word " * 1000
chat = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
for create, request in [
    (openai.OpenAI().chat.completions.create, chat),
    (openai.OpenAI().responses.create, {"model": "m", "input": text}),
    (anthropic.Anthropic().messages.create, chat),
]:
    for stream in (False, True):
        try:
            create(stream=stream, **request)
        except (openai.BadRequestError, anthropic.BadRequestError) as error:
            print("max_tokens is spent" in str(error))
"#;

#[test]
fn the_official_packages_do_not_retry_a_spent_budget() {
    let (world, provider) = (World::new(), crate::gateway::provider::Provider::usual());
    world.manifest(format!("{LIMIT}\n{}", provider.routes("")));
    let run = world.run(&[], &["python", "-c", SDKS]).env("PROVIDER_KEY", KEY);
    run.env("PATH", &format!("{}:/usr/bin:/bin", installed("sdks/bin"))).ok().stdout_is(&"True\n".repeat(6));
    assert_eq!((refusals(&world), provider.seen().len()), (6, 0));
}

fn refusals(world: &World) -> usize {
    world.events_of("model").iter().filter(|event| event["verdict"] == "deny").count()
}

fn gives_up(profile: &str, variable: &str, calls: usize) {
    let (world, provider) = (World::new(), Provider::asking_for("true"));
    world.manifest(format!("extends = ['{profile}']\ncapabilities.fs_write = ['work']\n{LIMIT}"));
    let run = provider.serves(world.run(&["--goal", "go"], &[])).env(variable, KEY);
    let output = run.output().code(124).stderr_has("of 500 tokens");
    assert_eq!((refusals(&world), provider.requests().len()), (calls, 0), "{output}");
}

#[test]
fn claude_code_does_not_retry_a_spent_budget() {
    gives_up("claude", "ANTHROPIC_API_KEY", 1);
}

#[test]
fn codex_does_not_retry_a_spent_budget() {
    gives_up("codex", "OPENAI_API_KEY", 1);
}

#[test]
fn opencode_does_not_retry_a_spent_budget() {
    // The other call is for a title.
    gives_up("opencode", "OPENAI_API_KEY", 2);
}

#[test]
fn pi_does_not_retry_a_spent_budget() {
    gives_up("pi", "ANTHROPIC_API_KEY", 1);
}
