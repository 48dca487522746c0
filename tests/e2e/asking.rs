//! Connections, HTTP requests and model calls that wait for a person.

use serde_json::json;

use crate::approvals::{all_waiting, listed, waiting};
use crate::breaker::scene::Scene;
use crate::gateway::provider::{KEY, Provider};
use crate::requests::git::{Forge, PASSWORD};
use crate::support::{PYTHON, Server, World, is_root, wait_until};

/// Through the proxy, SOCKS, and the box's DNS.
const WAYS: [&str; 3] = ["", "-x socks5h://198.18.0.1:3128", "--noproxy '*'"];
const PULLS: &str = "ask = ['http:POST https://sink.test/pulls', 'http:POST http://plain.test/pulls']";

#[test]
fn a_host_in_ask_waits_undialled_on_every_way_while_other_work_goes_on() {
    let scene = Scene::new();
    scene.rules("", "ask = ['host:plain.test']", "");
    for (round, way) in WAYS.into_iter().enumerate() {
        let fetch = format!("curl -sf {way} http://plain.test/ || printf refused");
        let script =
            format!("({fetch}; {fetch}) >out & read _; curl -s {way} https://ours.test/; wait; cat out");
        let mut run = scene.world.sh(&[], &script).spawn();
        let step = waiting(&scene.world);
        assert_eq!(
            [&step["subject"], &step["detail"]],
            ["host:plain.test:80", "a connection to plain.test:80"]
        );
        run.send("\n").expect("ok");
        assert_eq!(scene.plain.connections(), round);
        step.approve(&[]).ok();
        waiting(&scene.world).decline(&[]).ok();
        run.finish().code(0).stdout_is("okokrefused");
        assert_eq!(scene.plain.connections(), round + 1);
    }
}

#[test]
fn an_undeclared_host_is_granted_once_or_for_the_run_inspected_or_not() {
    let scene = Scene::new();
    scene.world.write("src/a", "watched");
    for (way, tables) in [(WAYS[0], ""), (WAYS[2], ""), (WAYS[1], "[leak]\nwatch = ['work/src']")] {
        scene.rules("", "", tables);
        let script = format!("for n in 1 2 3 4; do curl -sf {way} https://other.test/ || printf no; done");
        let run = scene.world.sh(&["--ask"], &script).spawn();
        waiting(&scene.world).approve(&[]).ok();
        waiting(&scene.world).decline(&[]).ok();
        waiting(&scene.world).approve(&["--for", "run"]).ok();
        run.finish().code(123).stdout_is("oknookok");
    }
    assert_eq!(scene.https.lines().len(), 9);
}

#[test]
fn g4_an_undeclared_name_is_looked_up_only_once_it_is_approved() {
    let world = World::new();
    let approver = "if grep -q public.yes; then echo approve; else echo decline; fi";
    world.manifest(format!("[policy]\napprover = ['/bin/sh', '-c', '{approver}']"));
    let user: &[&str] = if is_root() { &[] } else { &["--map-current-user", "--keep-caps"] };
    let path = format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap());
    let fetch =
        |way| format!("for name in no yes; do curl -sf {way} http://public.$name.test/ || printf no; done");
    let run = world.sh(&["--ask"], &WAYS.map(fetch).join("\n")).env("PATH", &path);
    let run = run.under(&[PYTHON, "-c", include_str!("network/resolver.py")]);
    let report = run.under(&[&["unshare", "--net", "--mount"], user].concat()).ok().json();
    assert_eq!(
        [&report["stdout"], &report["asked"]],
        [&json!("noyes".repeat(3)), &json!(["public.yes.test"])]
    );
}

#[test]
fn only_the_hosts_own_loopback_ports_are_asked_about() {
    let (scene, server) = (Scene::new(), Server::http("host"));
    let script = format!(
        "inner = socket.create_server(('127.0.0.1', 3062))
socket.create_connection(('app.localhost', 3062))
say(post(http.client.HTTPConnection('127.0.0.1', {}), '/', '')[1])",
        server.port
    );
    scene.rules("", "", "");
    let run = scene.python_with(&["--ask"], &script).spawn();
    waiting(&scene.world).approve(&[]).ok();
    run.finish().code(0).stdout_is("host\n");
}

#[test]
fn g13_a_request_is_shown_whole_without_its_secret_and_approved_once() {
    let scene = Scene::new();
    scene.rules("", PULLS, "[secrets.TOKEN]\nfrom = 'env:REAL'\nhosts = ['sink.test']");
    let script = r#"echo "$TOKEN" >token
        post() { curl -s -A agent -H "Authorization: Bearer $TOKEN" --data-binary "$1" 'https://sink.test/pulls?draft=1'; }
        curl -s https://sink.test/pulls; post 'title=a'; post 'title=a'; printf '\377\0' | post @-"#;
    let run = scene.world.sh(&[], script).env("REAL", PASSWORD).spawn();
    let step = waiting(&scene.world);
    let (head, body) = step.text("detail").split_once("\n\n").unwrap();
    let (line, headers) = head.split_once('\n').unwrap();
    assert_eq!((line, body), ("POST https://sink.test/pulls?draft=1", "title=a"));
    assert_eq!(scene.https.lines(), ["GET /pulls"]);
    step.approve(&[]).ok();
    let again = waiting(&scene.world);
    assert_eq!(again["detail"], step["detail"]);
    again.decline(&["--reason", "one is enough"]).ok();
    let binary = waiting(&scene.world);
    assert!(binary.text("detail").ends_with("2 bytes, in base64)\n\n/wA="));
    binary.decline(&[]).ok();
    run.finish().code(0).stdout_has("okokstockade: denied").stdout_has("one is enough");

    assert_eq!(scene.https.lines(), ["GET /pulls", "POST /pulls?draft=1"]);
    let sent = scene.https.requests().remove(1);
    let arrived = sent["headers"].as_object().unwrap().iter().filter(|(name, _)| !name.starts_with(':'));
    assert!(!head.contains(PASSWORD) && json!(sent).to_string().contains(PASSWORD));
    let shown = headers.replace(scene.world.read("token").trim(), PASSWORD);
    // The server of a secret is told which compressions can be checked for it.
    for (name, value) in arrived.filter(|(name, _)| *name != "accept-encoding") {
        assert!(
            shown.lines().any(|line| line == format!("{name}: {}", value.as_str().unwrap())),
            "{name}: {shown}"
        );
    }
}

#[test]
fn a_request_cannot_pass_unseen_by_its_size_or_its_spelling() {
    let scene = Scene::new();
    scene.rules("", &format!("{PULLS}\nask_timeout_sec = 0"), "");
    let script = "curl -so /dev/null -w '%{http_code} ' --path-as-is";
    let requests =
        ["-d a https://sink.test/x/../pulls", "'https://sink.test/pulls?_method=POST'", "https://sink.test/"];
    let all = requests.map(|request| format!("{script} {request}")).join("\n");
    scene.world.sh(&[], &all).ok().stdout_is("403 403 200 ");
    scene.rules("", PULLS, "");
    let large = "head -c 1100000 /dev/zero | curl -s --data-binary @- https://sink.test/pulls";
    scene.world.sh(&[], large).ok().stdout_has("too large to show");
    assert_eq!(scene.https.lines(), ["GET /"]);
}

#[test]
fn a_client_that_hangs_up_withdraws_its_step() {
    let (scene, provider) = (Scene::new(), Provider::usual());
    let ask = PULLS.replace(']', ", 'host:page.test', 'model:m', 'tool:send_mail']");
    scene.rules("", &ask, &(provider.route("main", "openai", "") + &scene.mail_tool()));
    let call = r#"-H "x-api-key: $OPENAI_API_KEY" -d '{"model":"m","messages":[]}' $OPENAI_BASE_URL/chat/completions"#;
    let mut clients = WAYS.map(|way| format!("{way} https://page.test/")).to_vec();
    clients.extend(["--http2", "--http1.1"].map(|way| format!("{way} -d a https://sink.test/pulls")));
    clients.extend([WAYS[0], WAYS[2]].map(|way| format!("{way} -d a http://plain.test/pulls")));
    clients.extend(["", "--noproxy ''"].map(|way| format!("{way} {call}")));
    for (tool, arguments) in
        [("send_mail", "{}"), ("stockade_request", r#"{"host":"new.test","reason":"a"}"#)]
    {
        let call = format!(
            r#"{{"id":1,"method":"tools/call","params":{{"name":"{tool}","arguments":{arguments}}}}}"#
        );
        let call = format!(r#"-H "x-api-key: $STOCKADE_RUN_TOKEN" -d '{call}' $STOCKADE_MCP_URL"#);
        clients.extend(["", "--noproxy ''"].map(|way| format!("{way} {call}")));
    }
    let starts: String =
        clients.iter().map(|client| format!("curl -s {client} & all=\"$all $!\"\n")).collect();
    let mut run = scene
        .world
        .sh(&[], &format!("{starts}read _; kill $all; read _; true"))
        .env("PROVIDER_KEY", KEY)
        .spawn();
    all_waiting(&scene.world, clients.len());
    run.send("\n");
    wait_until("the steps to be withdrawn", || listed(&scene.world).is_empty());
    run.finish().code(0);
    scene.assert_all_refusals_have(&["the program stopped waiting"]);
    assert_eq!((scene.https.lines().len(), scene.plain.connections(), provider.seen().len()), (0, 0, 0));
}

#[test]
fn a_client_that_only_stops_sending_keeps_its_step() {
    let scene = Scene::new();
    scene.rules("", "ask = ['host:raw.test:7000', 'http:POST http://plain.test/pulls']", "");
    let script = "
import time
def half_closed(to, data):
    stream = socket.create_connection(to)
    stream.sendall(data)
    stream.shutdown(socket.SHUT_WR)
    return stream
raw, gone = half_closed(('raw.test', 7000), b'hello'), half_closed(('raw.test', 7000), b'gone')
web = half_closed(('198.18.0.1', 3128), b'POST http://plain.test/pulls HTTP/1.1\\r\\nContent-Length: 0\\r\\n\\r\\n')
input()
time.sleep(0.3)
gone.close()
say(raw.recv(99).decode(), web.recv(12).decode())";
    let mut run = scene.python(script).spawn();
    all_waiting(&scene.world, 3);
    run.send("\n");
    wait_until("the closed one to be withdrawn", || listed(&scene.world).len() == 2);
    for _ in 0..2 {
        waiting(&scene.world).approve(&[]).ok();
    }
    run.finish().code(0).stdout_is("hello HTTP/1.1 200\n");
    assert_eq!(scene.echoed(), "hello");
}

#[test]
fn a_git_push_waits_and_its_refusal_reads_as_gits_own() {
    let forge = Forge::new(
        "[[git]]\nrepo = 'git.test/acme/app'\npush = ['refs/heads/agent/*']
         [policy]\non_denial = 'warn'\nask = ['http:POST https://git.test/**/git-receive-pack']",
    );
    let script = "git clone -q https://git.test/acme/app.git && cd app && git commit -qm next --allow-empty
        git push origin HEAD:agent/no; git push origin HEAD:main; git push origin HEAD:agent/yes; git ls-remote";
    std::thread::scope(|threads| {
        let run = threads.spawn(|| forge.sh(script));
        let step = waiting(&forge.world);
        let (head, body) = step.text("detail").split_once("\n\n").unwrap();
        assert!(head.contains("refs/heads/agent/no") && !body.is_empty(), "{head}");
        step.decline(&["--reason", "not that"]).ok();
        waiting(&forge.world).approve(&[]).ok();
        let output = run.join().unwrap().code(0).stderr_has("remote rejected").stderr_has("not that");
        output.stdout_has("agent/yes").stdout_lacks("agent/no");
    });
}

#[test]
fn a_graphql_request_that_the_rules_allow_waits() {
    let scene = Scene::new();
    let rules = "[[http]]\nhost = 'sink.test'\n[http.graphql]\npath = '/graphql'\nmutations = ['open']";
    scene.rules("", "ask = ['http:POST https://sink.test/graphql']", rules);
    let script = "for field in ['close', 'open']:
    body = json.dumps({'query': 'mutation { %s }' % field}).encode()
    say(fetch('https://sink.test/graphql', body, {'Content-Type': 'application/json'})[0])";
    let run = scene.python(script).spawn();
    let step = waiting(&scene.world);
    step.approve(&[]).ok();
    run.finish().code(0).stdout_is("403\n200\n");
    let sent = scene.https.requests().remove(0);
    assert_eq!(step.text("detail").split_once("\n\n").unwrap().1, sent["body"]);
}

#[test]
fn a_model_call_its_token_count_and_its_fallback_each_wait() {
    let (scene, spare) = (Scene::new(), Provider::usual());
    let broken = Provider::new(|_, reply| reply.json(500, &json!({})));
    let routes = broken.route("main", "openai", "fallback = 'spare'") + &spare.route("spare", "openai", "");
    scene.rules("", "ask = ['model:m']", &routes);
    let script =
        "say(model('to ann@corp.io')[0], model('no')[0], model('', 'responses/input_tokens', input='no')[0])";
    let run = scene.python(script).spawn();
    for (provider, name) in [(&broken, "`main`"), (&spare, "`spare`")] {
        let step = waiting(&scene.world);
        let (head, body) = step.text("detail").split_once("\n\n").unwrap();
        assert!(head.contains(name) && !head.contains(KEY) && provider.seen().is_empty(), "{head}");
        step.approve(&[]).ok();
        wait_until("the call", || provider.seen().len() == 1);
        assert_eq!(body, provider.seen()[0].text);
    }
    waiting(&scene.world).decline(&[]).ok();
    waiting(&scene.world).decline(&[]).ok();
    run.finish().code(0).stdout_is("200 403 403\n");
    assert_eq!((broken.seen().len(), spare.seen().len()), (1, 1));
}
