//! What a request to a model may carry, as the provider sees it.

mod echo;
mod hosted;
mod personal;

use serde_json::{Value, json};

use crate::gateway::provider::{Provider, client, statuses};
use crate::support::World;

const CHAT: &str = "chat/completions";
const RESPONSES: &str = "responses";
const MESSAGES: &str = "messages";

struct Scene {
    world: World,
    provider: Provider,
}

/// What came of one run.
struct Calls {
    statuses: Vec<u64>,
    replies: Vec<String>,
    /// The requests that reached the provider, without their `model`.
    seen: Vec<Value>,
}

impl Scene {
    fn new() -> Scene {
        Scene { world: World::new(), provider: Provider::new(echo::answer) }
    }

    /// Makes the calls in one run, on routes that have `settings`. The run must end with `status`.
    #[track_caller]
    fn call(&self, settings: &str, status: i32, requests: &[(&str, Value)]) -> Calls {
        let routes = ["openai", "anthropic"].map(|api| self.provider.route(api, api, settings));
        self.run(&routes.concat(), status, requests)
    }

    #[track_caller]
    fn run(&self, manifest: &str, status: i32, requests: &[(&str, Value)]) -> Calls {
        self.world.manifest(manifest);
        let earlier = self.provider.seen().len();
        let request = |(path, body): &(&str, Value)| {
            let mut body = body.clone();
            body.as_object_mut().unwrap().entry("model").or_insert("m".into());
            json!({"path": format!("/v1/{path}"), "body": body})
        };
        let requests: Vec<_> = requests.iter().map(request).collect();
        let answers = client(&self.world, &requests).output().code(status).json();
        let answers = answers.as_array().unwrap();
        Calls {
            statuses: statuses(answers),
            replies: answers.iter().map(|answer| answer["text"].as_str().unwrap().into()).collect(),
            seen: self.provider.seen()[earlier..].iter().map(|seen| without_model(&seen.body)).collect(),
        }
    }
}

fn without_model(request: &Value) -> Value {
    let mut request = request.clone();
    request.as_object_mut().unwrap().shift_remove("model");
    request
}

impl Calls {
    #[track_caller]
    fn all_refused(&self, naming: &str) {
        assert_eq!(self.seen, [] as [Value; 0]);
        for (status, reply) in self.statuses.iter().zip(&self.replies) {
            assert!((400..500).contains(status) && reply.contains(naming), "{status} {reply}");
        }
    }

    #[track_caller]
    fn all_passed_whole(&self, requests: &[(&str, Value)]) {
        assert_eq!(self.statuses, vec![200; requests.len()], "{:?}", self.replies);
        for (seen, (_, request)) in self.seen.iter().zip(requests) {
            assert_eq!(*seen, without_model(request));
        }
    }
}

/// A request in which the user says `content`, with `more` fields.
fn saying(path: &'static str, content: Value, more: Value) -> (&'static str, Value) {
    let list = if path.starts_with(RESPONSES) { "input" } else { "messages" };
    let mut request = json!({list: [{"role": "user", "content": content}]});
    if path == MESSAGES {
        request["max_tokens"] = 100.into();
    }
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    (path, request)
}
