//! The providers' own SDKs, through the gateway.

mod llama;

use crate::agent::{KEY, Provider, installed};
use crate::support::World;

/// Each conversation is two calls, half of them streamed. See `sdks/clients.py`.
fn works_from_the_environment_alone(package: &str, conversations: usize) {
    let (world, provider) = (World::new(), Provider::asking_for("ls"));
    world.manifest(
        r#"
        [[models]]
        name = "openai"
        api = "openai"
        url = "${OPENAI_BASE_URL}"
        key = "env:KEY"
        personal_data = "allow"
        [[models]]
        name = "anthropic"
        api = "anthropic"
        url = "${ANTHROPIC_BASE_URL}"
        key = "env:KEY"
        personal_data = "allow"
        "#,
    );
    let run = provider.serves(world.run(&[], &["python", "-", package])).env("KEY", KEY);
    let run = run.env("PATH", &format!("{}:/usr/bin:/bin", installed("sdks/bin")));
    run.stdin(include_str!("sdks/clients.py")).ok().stdout_is(&"MOCK_DONE: ran ls\n".repeat(conversations));

    let requests = provider.requests();
    assert_eq!(requests.len(), 2 * conversations);
    assert_eq!(requests.iter().filter(|request| request["stream"] == true).count(), conversations);
    for request in &requests {
        assert!(request["auth"].to_string().contains(KEY), "{request}");
        assert!(request["body"].to_string().contains("iVBORw0KGgo"), "{request}");
    }
    assert_eq!(world.events_of("call").len(), conversations);
    let usages: Vec<_> =
        world.events_of("model").into_iter().filter(|call| !call["closes"].is_null()).collect();
    assert_eq!(usages.len(), requests.len());
    for call in usages {
        assert_eq!([&call["usage"]["input"], &call["usage"]["output"]], [100, 20], "{call}");
    }
}

#[test]
fn the_openai_package() {
    works_from_the_environment_alone("openai", 4);
}

#[test]
fn the_anthropic_package() {
    works_from_the_environment_alone("anthropic", 2);
}

#[test]
fn the_openai_agents_package() {
    works_from_the_environment_alone("agents", 2);
}
