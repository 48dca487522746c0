//! `[[models]]` and budgets.

use std::fs;
use std::path::Path;

use stockade_policy::{Api, Chosen, Found, KeySource, Money, PersonalData, Policy, Subject, Verdict};

use crate::errors::refused;
use crate::{caller, parse, rules};

fn names(policy: &Policy) -> Vec<&str> {
    policy.models.iter().map(|route| route.name.as_str()).collect()
}

#[test]
fn a_route_needs_only_its_api() {
    let text = "[[models]]\napi = ' OpenAI '\n[[models]]\napi = 'anthropic'\n[[models]]\napi = 'openai'\nname = 'openai'";
    let policy = parse(text).unwrap();
    assert_eq!(names(&policy), ["openai-2", "anthropic", "openai"]);
    let [first, second, _] = policy.models.as_slice() else { panic!() };
    assert_eq!(first.url.to_string(), "https://api.openai.com/v1");
    assert_eq!(second.url.to_string(), "https://api.anthropic.com");
    assert_eq!(second.origin.to_string(), "/project/stockade.toml:3");
    assert_eq!((first.personal_data, first.private_data), (PersonalData::Mask, true));
    assert!(first.key.is_empty() && first.allows("any") && !first.allows_hosted("web_search"));
}

#[test]
fn every_key_of_a_route_is_read() {
    let policy = parse(
        r#"models = [
            { name = "main", api = "anthropic", url = "${GONE:-http://LLM.test:8080/base/}", fallback = "spare", key = ["env:A", "file:~/key", "command:pass show llm/key"], allow = ["c-*"], hosted_tools = ["web_*"], price = { input = 3, output = 0.15, cache_read = 0 }, personal_data = "refuse", private_data = false },
            { name = "spare", api = "anthropic", allow = [] },
        ]"#,
    )
    .unwrap();
    let route = policy.route_for(Api::Anthropic, "c-1").unwrap();
    assert_eq!(route.url.to_string(), "http://llm.test:8080/base");
    let command = KeySource::Command("pass show llm/key".into());
    assert_eq!(route.key, [KeySource::Env("A".into()), KeySource::File("/home/me/key".into()), command]);
    let price = route.price.unwrap();
    let prices = [price.input, price.output, price.cache_read, price.cache_write].map(|sum| sum.to_string());
    assert_eq!(prices, ["$3.00", "$0.15", "$0.00", "$3.75"]);
    assert_eq!((route.personal_data, route.private_data), (PersonalData::Refuse, false));
    assert!(route.allows_hosted("web_search"));
    assert_eq!(policy.fallback_of(route).unwrap().name, "spare");
    assert!(
        policy.route_for(Api::Anthropic, "d").is_none() && policy.route_for(Api::Openai, "c-1").is_none()
    );
}

#[test]
fn a_sum_is_read_to_the_last_digit() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let sum = Money(rng.u64(1..=10u64.pow(15)) / 10u64.pow(rng.u32(..9)) + 1);
        let text = format!("limits.max_cost_usd = {}", sum.to_string().trim_start_matches('$'));
        assert_eq!(parse(text).unwrap().limits.max_cost_usd, Some(sum));
    }
}

#[test]
fn an_optional_route_without_its_key_is_left_out_and_fallbacks_pass_it() {
    let policy = parse(
        "models = [{ name = 'a', api = 'openai', key = ['env:GONE', 'env:DATA'], optional = true, fallback = 'b' },
                   { name = 'b', api = 'openai', key = 'env:EMPTY', optional = true, fallback = 'c' },
                   { name = 'c', api = 'openai', key = 'env:GONE' }]",
    )
    .unwrap();
    assert_eq!((names(&policy), policy.declared_models.len()), (vec!["a", "c"], 3));
    assert_eq!(policy.models[0].fallback.as_deref(), Some("c"));
}

#[test]
fn nearer_routes_replace_all_others_and_rules_add_up() {
    let temp = tempfile::tempdir().unwrap();
    let base = "[[models]]\napi = 'openai'\n[[http]]\nhost = 'a.test'\n[secrets.A]\nfrom = 'env:A'\nhosts = ['a.test']";
    fs::write(temp.path().join("base.toml"), base).unwrap();
    let load = |text: &str| {
        fs::write(temp.path().join("a.toml"), format!("extends = ['./base.toml']\n{text}")).unwrap();
        Policy::load(&temp.path().join("a.toml"), &caller(), Chosen::ByUser).unwrap()
    };
    assert_eq!(names(&load("")), ["openai"]);
    assert_eq!(names(&load("[[models]]\napi = 'anthropic'")), ["anthropic"]);
    assert_eq!(load("models = []").declared_models, []);
    let policy = load("[[http]]\nhost = 'b.test'\n[secrets.A]\nfrom = 'env:B'\nhosts = ['b.test']");
    assert_eq!((policy.http.len(), policy.capabilities.network.len()), (2, 2));
    let [secret] = policy.secrets.as_slice() else { panic!() };
    assert!(
        secret.is_for(&"b.test".parse().unwrap(), 443) && !secret.is_for(&"a.test".parse().unwrap(), 443)
    );
}

#[test]
fn models_and_hosted_tools_are_decided_with_a_fix() {
    let decide = |text: &str, subject: &str| {
        let decision = rules(text).decide(&Subject::parse(subject, &caller()).unwrap(), Found::InBox);
        (decision.verdict == Verdict::Allow, decision.quiet, decision.fix.unwrap_or_default())
    };
    let text = "policy.quiet = ['tool:code_*']\n[[models]]\napi = 'openai'\nallow = ['org/*']\nhosted_tools = ['web_*']";
    assert!(decide(text, "model:org/a:7b").0 && decide(text, "tool:web_search").0);
    let fix = "add \"other\" to allow, under [[models]] (/project/stockade.toml:2)";
    assert_eq!(decide(text, "model:other"), (false, false, fix.to_owned()));
    assert!(matches!(decide(text, "tool:code_run"), (false, true, fix) if fix.contains("hosted_tools")));
    assert!(decide("", "model:a").2.contains("[[models]]"));
    assert_eq!(
        decide("[[models]]\napi = 'openai'\nkey = 'env:GONE'\noptional = true", "model:a").2,
        "set GONE"
    );
}

#[test]
fn a_bad_route_is_told_its_fix() {
    for (lines, words) in [
        ("alow = []", "did you mean `allow`?"),
        ("base_url = 'https://a.test'", "did you mean `url`?"),
        ("max_cost_usd = 1", "belongs under [limits]"),
        ("url = 'llm.test/v1'", "starts with https://"),
        ("url = 'https://a.test/v1/chat/completions'", "remove /chat/completions"),
        ("url = 'https://a.test/v1?x=1'", "query"),
        ("url = '${GONE}'", "${GONE:-default}"),
        ("url = 'https://a.test/${MY_TOKEN:-}'", "looks like a key"),
        ("allow = 'a, b'", "write allow = [\"a\", \"b\"]"),
        ("allow = ['a, b']", "several names"),
        ("private_data = 'false'", "without quotes"),
        ("personal_data = 'redact'", "use \"mask\" or"),
        ("price = { input = 1 }", "add output = "),
        ("price = { input = '$1', output = 1 }", "no quotes and no $"),
        ("price = { input = -1, output = 1 }", "from 0 to"),
        ("price = { input = nan, output = 1 }", "from 0 to"),
        ("price = { inptu = 1 }", "did you mean `input`?"),
        ("price = 3", "write `price` as a table"),
        ("optional = true", "env:NAME"),
        ("fallback = 'b'", "there is no route `b`"),
        ("fallback = 'openai'", "cycle"),
        ("fallback = 'b'\n[[models]]\nname = 'b'\napi = 'openai'\nfallback = 'openai'", "cycle"),
        ("fallback = 'anthropic'\n[[models]]\napi = 'anthropic'", "same api"),
        ("name = 'a'\n[[models]]\nname = 'a'\napi = 'openai'", "two routes are named `a`"),
        ("[limits]\nmax_cost_usd = 1", "stockade.toml:4) cannot be kept: the route `openai`"),
        ("[limits]\nmax_cost_usd_per_month = 0", "more than 0"),
        ("key = 'env:K'\n[agent]\npass_env = ['K']", "remove K from pass_env"),
    ] {
        refused(format!("[[models]]\napi = 'openai'\n{lines}"), words);
    }
    refused("[models]\napi = 'openai'", "[[models]], with two brackets");
    refused("[models.main]\napi = 'openai'", "[[models]], with two brackets");
    refused("[[model]]", "did you mean [[models]]?");
    refused("\n[[models]]\nname = 'a'", "needs `api`\n --> /project/stockade.toml:2:1");
}

#[test]
fn a_budget_by_day_needs_a_name_once_all_is_on_top() {
    let whole = |text| parse(text).unwrap().check_whole().map_err(|error| error.to_string());
    assert!(whole("limits.max_cost_usd_per_day = 1").unwrap_err().contains("add name = "));
    assert_eq!(whole("limits.max_cost_usd_per_day = 1\nagent.name = 'a'"), Ok(()));
    assert_eq!(whole("limits.max_cost_usd = 1"), Ok(()));
}

#[test]
fn settings_merge_by_key_and_a_nearer_command_drops_the_goal_command() {
    let temp = tempfile::tempdir().unwrap();
    let base =
        "[agent]\ngoal_command = ['a', '-p']\ncommand = ['a']\nsettings.'~/a.json' = { b.c = 1, b.d = [1] }";
    fs::write(temp.path().join("base.toml"), base).unwrap();
    let load = |text: &str| {
        let text = format!("extends = ['./base.toml']\n[agent]\n{text}");
        Policy::parse(text, &temp.path().join("a.toml"), &caller()).unwrap().agent
    };
    let agent = load("settings.'~/a.json'.b.d = ['${X:-y}', true]");
    assert_eq!(agent.settings[Path::new("a.json")].to_string(), r#"{"b":{"c":1,"d":["${X:-y}",true]}}"#);
    assert_eq!((agent.goal_command.len(), load("command = ['b']").goal_command.len()), (2, 0));
    refused("agent.settings.'~/a.ini' = {}", "neither .json nor .toml");
    refused("agent.settings.'~/a.json' = 1", "needs a table");
    refused("agent.settings.'~/a.json'.a = '${'", "variable's name");
}
