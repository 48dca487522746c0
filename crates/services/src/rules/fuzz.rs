//! GraphQL requests and git pushes.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]

use std::sync::LazyLock;

use stockade_policy::{Content, Rules, Url, Verdict, http_method};

use super::buffer::Buffered;
use super::{graphql, judge, push};
use crate::fuzz::{block_on, drain, pieces, policy, request, sizes};

static RULES: LazyLock<Rules> = LazyLock::new(|| {
    let manifest = "git = [{ repo = 'a.test/o/r', push = ['refs/heads/agent/*'] }]
        [[http]]
        host = 'a.test'
        allow = ['GET /ok/**']
        graphql = { path = '/graphql', queries = ['repo'], mutations = ['open'], arguments = { owner = 'o' } }";
    Rules { policy: policy(manifest), ..Rules::default() }
});

/// A body means the same in any pieces, and is passed on as it came. Only what the rules name is allowed.
pub fn rules(data: &[u8]) {
    let Some(request) = request(data) else { return };
    let (head, body) = request.into_parts();
    let Ok(method) = http_method(head.method.as_str()) else { return };
    let url: Url = format!("https://a.test{}", head.uri.path()).parse().unwrap();
    block_on(async {
        let mut decisions = Vec::new();
        for size in sizes(body) {
            let (mut head, mut buffered, mut push) = (head.clone(), Buffered::new(pieces(body, size)), None);
            let decision = judge(&RULES, &method, &url, &mut head, &mut buffered, &mut push).await.ok();
            if let Some(decision) = &decision {
                push.inspect(|push: &push::Push| drop(push.rejection(decision)));
                assert_eq!(head.uri.path(), url.path);
                assert_eq!(drain(buffered.into_body()).await, (body.to_vec(), true));
            }
            decisions.push(decision);
        }
        // How far gzip is read past the commands depends on the pieces, and it may be broken there.
        if !head.headers.contains_key("content-encoding") {
            assert!(decisions.iter().all(|decision| *decision == decisions[0]), "{decisions:#?}");
        }
        if decisions[0].as_ref().is_none_or(|decision| decision.verdict != Verdict::Allow) {
            return;
        }
        let (mut head, mut whole) = (head, Buffered::new(pieces(body, usize::MAX)));
        let content = match (&*method, &*url.path) {
            (_, "/graphql") => Content::Fields(graphql::read(&mut head, &mut whole).await.unwrap()),
            ("POST", "/o/r.git/git-receive-pack") => {
                Content::Refs(push::read(&head.headers, &mut whole).await.unwrap().updates)
            }
            _ => Content::Unread,
        };
        assert!(match content {
            Content::Fields(fields) => fields
                .iter()
                .all(|field| { ["repo", "open"].contains(&&*field.name) || field.name.starts_with("__") }),
            Content::Refs(updates) => updates.iter().all(|it| it.name().starts_with("refs/heads/agent/")),
            Content::Unread => true,
        });
    });
}
