//! Runs that go well.

use serde_json::json;

use crate::support::{CHECKOUT, PYTHON};
use crate::{IMAGE, SERVERS, Site, eventually};

#[test]
fn an_agent_calls_a_model_uses_a_tool_waits_is_refused_and_returns_a_change() {
    let site = Site::new();
    let (provider, log) = (format!("{CHECKOUT}/tests/mock_provider.py"), site.path("../provider.log"));
    let mut provider =
        site.host(&[PYTHON, &provider, "--command", "true", "--port", "8001", "--log", &log]).spawn();
    provider.expect("8001");
    site.write("agent.py", include_str!("agent.py"));
    site.write("../tool/server.py", include_str!("../e2e/tools/server.py"));
    let notes = site.write("../tool/notes", "the tool's notes");
    site.manifest(format!(
        r#"
        agent = {{ command = ["python3", "agent.py"], env = {{ NOTES = "{notes}" }} }}
        capabilities.fs_write = ["work"]
        policy.ask = ["tool:echo"]
        network.resolve = {{ "model.test" = "{SERVERS}" }}
        models = [{{ name = "main", api = "openai", url = "http://model.test:8001/v1", key = "env:KEY" }}]
        tools.own = {{ command = ["python3", "tool/server.py"], capabilities.fs_read = ["tool"] }}
        "#
    ));
    let mut run = site.run(&["--goal", "Say hello"], &[]).env("KEY", "made-up-key-0123456789").spawn();
    run.expect("the model answered\nthe tool's notes\n");
    let step =
        eventually("a waiting step", || site.stockade(&["approvals", "--json"]).ok().json().get(0).cloned());
    assert_eq!(step["subject"], "tool:echo");
    let id = step["run"].as_str().unwrap();
    assert!(site.runs().iter().any(|run| run["id"] == id && run["state"] == "running"));
    site.stockade(&["show", id]).ok().stdout_has("small");
    site.stockade(&["approve", id, &step["step"].to_string()]).ok();
    let output = run.finish().code(123).stdout_has("{\"approved\": \"yes\"}\nrefused with 403\n");
    output.stderr_has("undeclared.test:80").stderr_has(&format!("run {id} holds 1 change"));

    assert!(site.read(&log).contains("made-up-key-0123456789"), "the provider gets the real key");
    assert!(!site.exists("answer.txt"));
    let receipt = site.receipt(id);
    assert_eq!(
        json!([receipt["backend"], receipt["status"], receipt["lacks"]]),
        json!(["kubernetes", 123, []])
    );
    assert_eq!(receipt["held"]["changes"][0]["path"], site.path("answer.txt"));
    assert_eq!(receipt["spend"]["calls"], 1);
    assert_eq!(receipt["children"][0]["agent"], "tools.own");
    let by = site.events_of("approval")[0]["by"].to_string();
    assert!(by.contains(&format!("uid {}", rustix::process::geteuid().as_raw())), "{by}");
    site.stockade(&["apply", id]).ok();
    assert!(site.read("answer.txt").len() > 1);
    site.is_cleaned_up();
}

#[test]
fn streams_stay_apart_and_the_status_is_the_programs() {
    let site = Site::new();
    let mut rng = fastrand::Rng::with_seed(9);
    let input: Vec<u8> = (0..1_500_000).map(|_| rng.u8(..)).collect();
    let output = site.sh(&["--quiet"], "cat; echo words >&2; exit 7").stdin(&input).output().code(7);
    assert!(output.stderr_is("words\n").stdout_bytes == input);
    site.run(&[], &["no-such-program"]).output().code(127).stderr_has("no-such-program");
    assert_eq!(site.runs().len(), 1);
    site.sh(&["--timeout", "1"], "sleep 100").output().code(124).stderr_has("max_wall_sec");
    let endless = format!("$STOCKADE run --quiet --backend kubernetes --image {IMAGE} -- yes | head -n 1");
    site.connected(site.host_sh(&endless)).ok().stdout_is("y\n");
    site.is_cleaned_up();
}

#[test]
fn git_works_in_the_pod_and_its_commit_comes_back() {
    let site = Site::new();
    site.write("../home/.gitconfig", "[user]\nname = Tester\nemail = tester@example.com\n");
    site.host_sh("git init -q . && echo 1 >kept && echo 2 >gone && git add . && git commit -qm first").ok();
    let script = "echo >/tmp/scratch && git rm -q gone && echo 3 >>kept && git commit -qam second && ! echo x >.git/hooks/pre-commit";
    let trace = site.path("../trace.jsonl");
    site.manifest("capabilities.fs_write = ['work']\npolicy.on_denial = 'warn'");
    site.sh(&["--trace", &trace], script).ok().stderr_lacks("unguarded");
    assert!(site.read(&trace).contains(r#""kind":"read""#) && site.read(&trace).contains(r#""kind":"exit""#));
    site.stockade(&["apply", "last"]).ok();
    site.host_sh("git status --short; git log --format='%an %s'")
        .ok()
        .stdout_is("Tester second\nTester first\n");
    assert!(!site.exists(".git/hooks/pre-commit"));
}

#[test]
fn twenty_runs_at_once_finish() {
    let site = Site::alone();
    let script = |number| format!("echo started; read -r word; echo $word {number} | tee made-{number}");
    let mut runs: Vec<_> = (0..20).map(|number| site.sh(&[], &script(number)).spawn()).collect();
    let running =
        || site.runs().iter().filter(|run| run["state"] == "running" && run["cwd"].is_string()).count();
    eventually("all to run together", || (running() == 20).then_some(()));
    for run in &mut runs {
        run.send("go\n");
    }
    for (number, run) in runs.into_iter().enumerate() {
        run.finish().code(0).stdout_is(&format!("started\ngo {number}\n"));
    }
    for run in site.runs() {
        site.stockade(&["apply", run["id"].as_str().unwrap()]).ok();
    }
    assert_eq!(site.list(".").len(), 20);
    site.is_cleaned_up();
}

#[test]
fn the_fleet_example_passes_over_three_pods() {
    let site = Site::new();
    // The site has to be where a pod can reach it, and a busy node is slow to start one.
    let moved = format!("s/localhost:8471/{SERVERS}:8002/; s/8471/8002/; /^max_wall_sec/d");
    site.host_sh(&format!("cp -r {CHECKOUT}/examples/fleet/. . && sed -i '{moved}' *.toml server.py")).ok();
    let mut server = site.host(&[PYTHON, "server.py"]).spawn();
    eventually("the site", || std::net::TcpStream::connect("127.0.0.1:8002").ok());
    let fleet = |file| site.stockade(&["fleet", "run", file, "--backend", "kubernetes", "--image", IMAGE]);
    fleet("leaky.toml").output().stderr_has("fails its check");
    fleet("fleet.toml").ok().stdout_has("published: ");
    server.expect("customers placed");
    let receipt = site.receipt("last");
    let children = receipt["children"].as_array().unwrap();
    assert_eq!((children.len(), &receipt["lacks"]), (3, &json!([])));
    for child in children {
        assert_eq!(site.receipt(child["run"].as_str().unwrap())["backend"], "kubernetes");
    }
    site.is_cleaned_up();
}

#[test]
fn the_exported_objects_pass_the_restricted_profile() {
    let site = Site::new();
    site.manifest(
        r#"
        capabilities = { fs_write = ["work"], network = ["*.example.com", "db.example:5432", "192.0.2.7:80"] }
        models = [{ name = "main", api = "openai", url = "https://llm.example/v1", key = "env:KEY" }]
        "#,
    );
    let yaml =
        site.stockade(&["export", "kubernetes", "--config", "../box.toml", "--image", IMAGE]).ok().stdout;
    let create = |objects: &str| {
        site.kubectl(&["create", "--dry-run=server", "--warnings-as-errors", "--validate=strict", "-f", "-"])
            .stdin(objects)
    };
    create(&yaml)
        .ok()
        .stdout_has("job.batch/")
        .stdout_has("networkpolicy.")
        .stdout_has("secret/")
        .stderr_is("");
    let looser = yaml.replace("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true");
    create(&looser).output().code(1).stderr_has("restricted");
}

#[test]
fn the_role_in_the_manual_is_enough() {
    let site = Site::new();
    let manual = site.read(&format!("{CHECKOUT}/docs/kubernetes.md"));
    let role = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    site.kubectl(&["create", "-f", "-"]).stdin(role).ok();
    // This cluster lets a kubeconfig act as another user.
    let config = site.kubectl(&["config", "view", "--raw"]).ok().stdout;
    let config = site.write("../kubeconfig", config.replace("    token:", "    as: tester\n    token:"));
    site.manifest("secrets.TOKEN = { from = 'env:KEY', hosts = ['api.test'] }");
    let run =
        || site.sh(&["--quiet"], "echo ran").env("KEY", "made-up-key-0123456789").env("KUBECONFIG", &config);
    run().output().code(125).stderr_has("you may not exec into pods");
    site.kubectl(&["create", "rolebinding", "tester", "--role=stockade", "--user=tester"]).ok();
    run().ok().stdout_is("ran\n").stderr_is("");
    site.is_cleaned_up();
}
