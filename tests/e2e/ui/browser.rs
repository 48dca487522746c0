//! The page in headless Chromium. `browser.cjs` has what the person does.

use serde_json::json;

use super::Page;
use crate::support::{CHECKOUT, PYTHON, Server, World, which};

/// Markup, an escape code, and a bidi override.
const NASTY: &str = "<img src=x onerror=alert(1)>\x1b[2J\u{202e}txt";

const AGENT: &str = r#"
import json, os, subprocess, sys, urllib.request
headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "Content-Type": "application/json"}
body = json.dumps({"model": "m", "max_tokens": 50, "messages": []}).encode()
urllib.request.urlopen(urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body, headers)).read()
subprocess.run(["sh", "-c", "echo > /etc/passwd"])
subprocess.run(["basename", sys.argv[1]])
open(sys.argv[1], "w").write(sys.argv[1] + "\n")
open("unwanted", "w")
print(subprocess.run(["curl", "-s", "http://a.test/", "http://a.test/", "http://b.test/"], capture_output=True, text=True).stdout)
"#;

/// Plays the scene of that name in `browser.cjs`.
fn browse(world: &World, scene: &str, page: &Page, next_door: u16) {
    let modules = std::fs::canonicalize(format!("{CHECKOUT}/.cache/playwright/node_modules"))
        .expect("run scripts/setup");
    let script = world.write("../browser.cjs", include_str!("browser.cjs"));
    let next_door = format!("http://127.0.0.1:{next_door}/");
    let browser = world.host(&["node", &script, scene, &which("chromium"), &page.url, &next_door]);
    browser
        .env("NODE_PATH", modules.to_str().unwrap())
        .env("TMPDIR", &world.outside)
        .ok()
        .stdout_is("done\n");
}

#[test]
fn a_person_approves_declines_applies_and_discards_and_sees_the_programs_text_as_text() {
    let call =
        json!({"type": "tool_use", "id": "toolu_7", "name": "<b>Bash</b>", "input": {"command": NASTY}});
    let usage = json!({"input_tokens": 100_000, "output_tokens": 20});
    let provider = Server::http(&json!({"type": "message", "content": [call], "usage": usage}).to_string());
    let (world, site, neighbour) = (World::new(), Server::http("fetched "), Server::http("hello"));
    world.manifest(format!(
        "[agent]\nname = 'helper'\n[capabilities]\nfs_write = ['work']\n[policy]\nask = ['exec:basename']\n\
         [limits]\nmax_cost_usd = 2\nmax_cost_usd_per_month = 9\n[network]\nresolve = {{ 'a.test' = '127.0.0.1:{}' }}\n\
         [[models]]\napi = 'anthropic'\nurl = 'http://127.0.0.1:{}'\nprice = {{ input = 3, output = 0 }}\n",
        site.port, provider.port
    ));
    let page = Page::open(&world, &[]);
    let run = world.run(&["--review", "--ask"], &[PYTHON, "-c", AGENT, NASTY]).spawn();

    browse(&world, "tour", &page, neighbour.port);

    run.finish().code(123).stdout_has(&format!("{NASTY}\nfetched fetched ")).stdout_has("not that one");
    assert_eq!((world.list("."), world.read(NASTY)), (vec![NASTY.to_owned()], format!("{NASTY}\n")));
    let seen = neighbour.requests().remove(0);
    assert!(seen.contains("GET / ") && !seen.contains(&page.token) && !seen.contains("Referer"), "{seen}");
}

#[test]
fn a_person_adds_a_host_to_the_manifest_applies_all_and_is_warned_and_no_site_can_frame_the_page() {
    let (world, site) = (World::new(), Server::http("fetched"));
    let manifest = world.manifest(format!(
        "[capabilities]\nfs_write = ['work']\n[network]\nresolve = {{ 'a.test' = '127.0.0.1:{}' }}\n",
        site.port
    ));
    world.sh(&["--review"], "echo theirs > mine # altered").ok();
    world.write("mine", "mine\n");
    let page = Page::open(&world, &[]);
    let record = format!("{}/stockade/runs/{}/record.jsonl", world.state, page.newest());
    world.write(&record, world.read(&record).replace("# altered", "# changed"));
    let run = world.sh(&["--review", "--ask"], "curl -s a.test > file; echo 'use node' > .envrc").spawn();

    browse(&world, "grants", &page, site.port);

    run.finish().code(0);
    assert_eq!(["file", ".envrc", "mine"].map(|name| world.read(name)), ["fetched", "use node\n", "mine\n"]);
    assert!(world.read(&manifest).contains(r#"network = ["a.test"]"#), "{}", world.read(&manifest));
}

#[test]
fn a_fleets_route_is_drawn_and_a_folders_name_stays_text() {
    let world = World::new();
    crate::fleet_check::through_folder(&world, NASTY);
    browse(&world, "fleet", &Page::open(&world, &["--fleet", "fleet.toml"]), 0);
}
