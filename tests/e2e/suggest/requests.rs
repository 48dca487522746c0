//! Suggestions for manifests with request rules, secrets and model routes.

use super::{NONE, list, strict, suggest, tighten, traced};
use crate::gateway::provider::{KEY, Provider};
use crate::requests::Api;

const TABLES: &str = "[capabilities]\nnetwork = ['*.test']\n\
    [secrets.TOKEN]\nfrom = 'file:token'\nhosts = ['api.test', 'unused.test']\n\
    [[git]]\nrepo = 'api.test/app'\n\
    [[http]]\nhost = 'api.test'\nallow = ['GET /few/**', 'DELETE /**', '* /many/**'] # ours\ndeny = ['* /few/no']\n\
    [http.graphql]\nqueries = ['a']\n";

#[test]
fn allow_lists_shrink_and_the_other_tables_stay() {
    let (api, provider) = (Api::new(""), Provider::usual());
    let world = &api.world;
    world.write("../token", "made-up-token-1234");
    world.write("../key", KEY);
    let route =
        provider.route("main", "openai", "allow = ['m*', 'other']").replace("env:PROVIDER_KEY", "file:key");
    api.rules(&format!("{TABLES}{route}"));
    let script = r#"set -e; curl -sf 'https://api.test/few/[1-2]' 'https://api.test/many/a/b/[1-9]/x'
        curl -sf https://api.test/graphql -d '{"query":"{a}"}'
        curl -sf -H "Authorization: Bearer $OPENAI_API_KEY" $OPENAI_BASE_URL/chat/completions \
            --json '{"model":"m","messages":[{"role":"user","content":"hello"}]}'"#;
    traced(world, &[], script).ok();
    tighten(world, &[]).stderr_has("dropped  http.allow").stderr_lacks("through `extends`");
    let tight = world.read("../tight.toml");
    for part in [
        "allow = [\"GET /few/1\", \"GET /few/2\", \"GET /many/a/b/**\"] # ours\ndeny = ['* /few/no']",
        "[secrets.TOKEN]\nfrom = 'file:token'",
        "[[git]]",
        "queries = ['a']",
        "allow = [\"m\"]",
    ] {
        assert!(tight.contains(part), "{part} in {tight}");
    }
    assert_eq!(list(world, "network"), NONE);
    strict(world, script).ok();
    strict(world, "curl https://api.test/few/3").output().code(123);

    world.mkdir("../elsewhere");
    suggest(world, &["--output", "../elsewhere/box.toml"]).ok();
    world.stockade(&["run", "--config", "../elsewhere/box.toml", "--", "sh", "-c", script]).ok();
}

#[test]
fn denied_requests_are_advice_and_only_plain_ones_are_added() {
    let api = Api::new(&format!("{TABLES}[[git]]\nrepo = 'other.test/app'"));
    let world = &api.world;
    world.write("../token", "made-up-token-1234");
    let plain = "curl -sf -X PUT https://api.test/new; curl -sf https://other.test/file";
    let rest = r#"curl -s https://api.test/few/no; curl -s https://api.test/graphql -d '{"query":"{b}"}'"#;
    traced(world, &[], &format!("{plain}; {rest}")).output().code(123);
    suggest(world, &[])
        .ok()
        .stdout_has("#   http:PUT https://api.test/new (denied): add \"PUT /new\" to allow")
        .stdout_has("remove \"* /few/no\" from deny")
        .stdout_has("add \"b\" to queries");
    tighten(world, &["--include-denied"]);
    strict(world, plain).ok();
    strict(world, rest).output().code(123);
}
