//! HTTP, GraphQL and git rules.

mod fixes;
pub mod git;
mod github;
mod graphql;
mod http;

use crate::inspect::{Ca, Https};
use crate::support::{Output, World};

/// A world whose `api.test` answers `ok` to everything.
pub struct Api {
    pub world: World,
    pub server: Https,
    network: String,
}

impl Api {
    pub fn new(tables: &str) -> Api {
        let world = World::new();
        let ca = Ca::new(&world);
        let server = Https::start(&world, &ca, "api.test other.test", "res.end('ok')");
        let api = Api { network: ca.network(&[&server]), world, server };
        api.rules(tables);
        api
    }

    /// Sets the manifest, and returns its path.
    pub fn rules(&self, tables: &str) -> String {
        self.world.manifest(format!("{tables}\n{}", self.network))
    }

    /// Makes each request, given as curl's arguments, from one curl. Returns `STATUS BODY` for each.
    pub fn curl(&self, flags: &[&str], requests: &[Vec<String>]) -> Vec<String> {
        let mut command = vec!["curl"];
        for request in requests {
            command.extend(["-sSg", "--path-as-is", "-w", "<%{http_code}>\x1e"]);
            command.extend(request.iter().map(String::as_str).chain(["--next"]));
        }
        command.pop();
        let output = self.world.run(flags, &command).output();
        let reply =
            |text: &str| text.rsplit_once('<').map(|(body, status)| format!("{} {body}", &status[..3]));
        let replies: Vec<_> = output.stdout.split('\x1e').filter_map(reply).collect();
        if replies.len() != requests.len() {
            output.fail("expected a reply to each request");
        }
        replies
    }

    /// Each request must get a reply that holds its text.
    #[track_caller]
    pub fn expect(&self, cases: &[(Vec<String>, &str)]) {
        let requests: Vec<_> = cases.iter().map(|(request, _)| request.clone()).collect();
        for ((request, wanted), reply) in cases.iter().zip(self.curl(&[], &requests)) {
            assert!(reply.contains(wanted), "{:.300}: expected {wanted:?} in {reply:?}", request.join(" "));
            assert_eq!(reply.starts_with("403"), *wanted != OK, "{reply}");
        }
    }

    pub fn could(&self, subject: &str) -> Output {
        self.world
            .stockade(&["could", subject, "--config", &format!("{}/box.toml", self.world.root)])
            .output()
    }
}

const OK: &str = "200 ok";

/// curl's arguments for `METHOD /PATH` on `api.test`.
pub fn request(line: &str, more: &[&str]) -> Vec<String> {
    let (method, path) = line.split_once(' ').unwrap();
    let url = format!("https://api.test{path}");
    ["-X", method, &url].iter().chain(more).map(|word| word.to_string()).collect()
}
