//! Asking, labels and the breaker.

use stockade_policy::{Entry, Found, Labels, Leak, Origin, Place, Rules, Subject, Verdict};

use crate::{caller, rules};

pub fn subject(text: &str) -> Subject {
    Subject::parse(text, &caller()).unwrap()
}

pub fn tripped() -> Labels {
    Labels { private: Some("read:/crm".into()), untrusted: Some("host:evil.test:443".into()) }
}

pub fn show(rules: &mut Rules, path: &str, place: Place) {
    rules.view.entries.insert(path.into(), Entry { place, origin: Origin::Flag("--read") });
}

#[track_caller]
fn expect(rules: &Rules, labels: &Labels, cases: &[(&str, Verdict)]) {
    for (text, verdict) in cases {
        let subject = subject(text);
        let decision = rules.breaker(labels, &subject, rules.decide(&subject, Found::InBox));
        assert_eq!(decision.verdict, *verdict, "{text}: {}", decision.reason);
    }
}

#[test]
fn ask_holds_what_is_allowed_and_never_allows_more() {
    let rules = rules(
        "policy.ask = ['host:*.test', 'tool:*', 'http:POST https://b.example/pulls']
         capabilities.network = ['a.test', 'b.example']
         http = [{ host = 'api.test', allow = ['GET /ok'] }]
         tools.mail = { command = ['mail'], allow = ['send'], prefix = 'm_' }",
    );
    let cases = [
        ("host:a.test:443", Verdict::Ask),
        ("host:a.test", Verdict::Allow),
        ("host:c.test:443", Verdict::Deny),
        ("http:GET https://api.test/ok", Verdict::Allow),
        ("http:GET https://api.test/other", Verdict::Deny),
        ("http:POST https://b.example/pulls", Verdict::Ask),
        ("http:POST https://b.example/x/../%70ulls", Verdict::Ask),
        ("http:POST https://b.example/x/..%2fpulls", Verdict::Ask),
        ("http:GET https://b.example/pulls", Verdict::Allow),
        ("tool:m_send", Verdict::Ask),
        ("tool:m_read", Verdict::Deny),
        ("tool:send", Verdict::Deny),
        ("tool:stockade_could", Verdict::Allow),
    ];
    expect(&rules, &Labels::default(), &cases);
    let inspects = |host: &str| rules.inspects(&host.parse().unwrap(), 443);
    assert!(inspects("b.example") && !inspects("a.test"));
}

#[test]
fn with_ask_an_undeclared_host_waits_and_a_grant_covers_that_host_and_port_alone() {
    let rules = rules("policy = { on_denial = 'ask', quiet = ['host:ads.test'] }");
    let cases = [
        ("host:a.test:443", Verdict::Ask),
        ("host:a.test", Verdict::Allow),
        ("host:ads.test:443", Verdict::Deny),
        ("host:224.0.0.1:443", Verdict::Deny),
    ];
    expect(&rules, &Labels::default(), &cases);
    expect(&rules, &tripped(), &[("host:a.test:443", Verdict::Deny)]);
    let host = "a.test".parse().unwrap();
    let granted = rules.granting(&host, 443);
    let cases = [
        ("http:POST https://a.test/x", Verdict::Allow),
        ("host:a.test:22", Verdict::Deny),
        ("host:b.test:443", Verdict::Deny),
    ];
    expect(&granted, &Labels::default(), &cases);
    assert_eq!(granted.decide_address(&host, 443, [9, 9, 9, 9].into()).verdict, Verdict::Allow);
    assert_eq!(granted.decide_address(&host, 443, [127, 0, 0, 1].into()).verdict, Verdict::Deny);
}

#[test]
fn no_server_can_pass_for_a_built_in_tool() {
    let rules = rules("tools.a.command = ['a']\ntools.b = { command = ['b'], prefix = 'stock' }");
    assert_eq!(rules.decide_tool(&rules.policy.tools[0], "could").verdict, Verdict::Allow);
    assert_eq!(rules.decide_tool(&rules.policy.tools[0], "stockade_could").verdict, Verdict::Deny);
    assert_eq!(rules.decide_tool(&rules.policy.tools[1], "ade_could").verdict, Verdict::Deny);
}

#[test]
fn a_tripped_breaker_leaves_only_may_receive() {
    let mut rules = rules(
        "capabilities = { network = ['*.test'], publish = [3000, 3001] }
         flow.may_receive = ['host:git.test', 'http:POST https://api.test/in/**', 'tool:read_*', 'publish:3001']
         tools.a.command = ['a']
         models = [{ api = 'openai', allow = ['far'], private_data = false }, { api = 'openai', allow = ['near'] }]",
    );
    show(&mut rules, "/run/agent.sock", Place::Socket);
    show(&mut rules, "/tmp", Place::Scratch);
    let cases = [
        ("host:git.test:443", Verdict::Allow),
        ("http:PUT https://git.test/x", Verdict::Allow),
        ("host:paste.test:443", Verdict::Deny),
        ("host:api.test:443", Verdict::Allow),
        ("http:POST https://api.test/in/1", Verdict::Allow),
        ("http:POST https://api.test/in/..%2fout", Verdict::Deny),
        ("http:POST https://api.test/out", Verdict::Deny),
        ("tool:read_page", Verdict::Allow),
        ("tool:send_mail", Verdict::Ask),
        ("tool:stockade_request", Verdict::Allow),
        ("model:far", Verdict::Deny),
        ("model:near", Verdict::Allow),
        ("publish:3000", Verdict::Deny),
        ("publish:3001", Verdict::Allow),
        ("socket:/run/agent.sock", Verdict::Deny),
        ("socket:/tmp/own.sock", Verdict::Allow),
    ];
    expect(&rules, &tripped(), &cases);
    for half in [Labels { private: None, ..tripped() }, Labels { untrusted: None, ..tripped() }] {
        expect(&rules, &half, &cases.map(|(text, _)| (text, Verdict::Allow)));
    }
    let reason = rules.breaker_for_route(&tripped(), &rules.policy.models[0], "near").unwrap().reason;
    assert!(reason.contains("read:/crm") && reason.contains("host:evil.test:443"), "{reason}");
}

#[test]
fn a_reply_confers_the_labels_of_its_source() {
    let rules = rules(
        "[flow]
         assume = 'honest'
         private = ['host:127.0.0.1:5432', 'http:GET https://wiki.test/hr/**', 'read:/crm', 'host:db.test']
         trusted = ['host:*.test', 'tool:*']
         untrusted = ['host:forum.test', 'read:/inbox']
         [tools]
         crm = { command = ['a'], allow = ['crm'], capabilities.fs_read = ['/crm/2026'] }
         mail = { command = ['a'], allow = ['mail'], capabilities = { fs_read = ['/'], fs_hide = ['/crm'] } }
         sql = { command = ['a'], allow = ['sql'], capabilities.network = ['db.test:5432'] }
         plain = { command = ['a'], allow = ['plain'], capabilities.fs_read = ['/crm-docs'] }",
    );
    assert_eq!(rules.labels_at_start(), Labels::default());
    for (source, private, untrusted) in [
        ("host:localhost:5432", true, true),
        ("host:localhost:5433", false, true),
        ("host:localhost", false, false),
        ("http:GET https://wiki.test/hr/pay", true, false),
        ("http:GET https://wiki.test/menu", false, false),
        ("http:GET https://forum.test/", false, true),
        ("tool:crm", true, false),
        ("tool:sql", true, false),
        ("tool:mail", false, true),
        ("tool:plain", false, false),
        ("tool:stockade_denials", false, false),
        ("model:any", false, false),
    ] {
        let labels = rules.labels_from(&subject(source));
        assert_eq!((labels.private.is_some(), labels.untrusted.is_some()), (private, untrusted), "{source}");
    }
}

#[test]
fn the_meter_sees_into_all_but_may_receive_and_refuses_what_it_cannot() {
    let rules = rules(
        "leak.watch = ['src']\nflow.may_receive = ['host:git.test', 'publish:2']\ncapabilities.publish = [1, 2]",
    );
    let inspects = |host: &str| rules.inspects(&host.parse().unwrap(), 443);
    assert!(inspects("paste.test") && !inspects("git.test"));
    expect(&rules, &Labels::default(), &[("publish:1", Verdict::Deny), ("publish:2", Verdict::Allow)]);
    let limit = |max_bytes, max_percent| Leak { watch: Vec::new(), max_bytes, max_percent }.limit(1_000_000);
    assert_eq!([limit(None, None), limit(None, Some(0.5)), limit(Some(9), Some(0.5))], [1024, 5000, 9]);
}

#[test]
fn each_model_of_a_list_with_commas_must_be_allowed_and_any_may_ask() {
    let rules = rules("models = [{ api = 'openai', allow = ['gpt-*'] }]\npolicy.ask = ['model:gpt-big']");
    let cases = [
        ("model:gpt-4,other", Verdict::Deny),
        ("model:gpt-4,gpt-5", Verdict::Allow),
        ("model:gpt-4,gpt-big", Verdict::Ask),
    ];
    expect(&rules, &Labels::default(), &cases);
}

#[test]
fn a_request_is_held_back_under_every_name_and_scheme_of_its_host() {
    let rules = rules(
        "capabilities.network = ['localhost:8080', 'b.test']
         policy.ask = ['http:POST http://localhost:8080/x', 'http:POST https://b.test/pulls']
         flow.private = ['http:GET http://127.0.0.1:8080/crm/**', 'http:https://b.test/hr']
         flow.may_receive = ['http:POST https://b.test/in']",
    );
    let cases = [
        ("http:POST http://127.0.0.1:8080/x", Verdict::Ask),
        ("http:POST http://[::1]:8080/x", Verdict::Ask),
        ("http:POST http://127.0.0.1:8080/y", Verdict::Allow),
        ("http:POST http://b.test/pulls", Verdict::Ask),
        ("http:POST http://b.test:443/pulls", Verdict::Ask),
    ];
    expect(&rules, &Labels::default(), &cases);
    for source in ["http:GET http://localhost:8080/crm/1", "http:GET http://b.test/hr"] {
        assert!(rules.labels_from(&subject(source)).private.is_some(), "{source}");
    }
    // What lets data through is taken as written.
    let cases =
        [("http:POST https://b.test/in", Verdict::Allow), ("http:POST http://b.test/in", Verdict::Deny)];
    expect(&rules, &tripped(), &cases);
}
