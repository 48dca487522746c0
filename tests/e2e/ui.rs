//! `stockade ui`: who is served, and what the page's requests do.

mod browser;
mod large;

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::approvals::{listed, waiting};
use crate::support::{PATIENCE, Running, Server, World};

struct Page {
    url: String,
    port: u16,
    token: String,
    server: Running,
}

impl Page {
    fn open(world: &World, flags: &[&str]) -> Page {
        let mut server = world.stockade(&[&["ui"], flags].concat()).spawn();
        let url = server.expect("\n");
        let (port, token) = url.strip_prefix("http://127.0.0.1:").unwrap().split_once("/?token=").unwrap();
        Page { port: port.parse().unwrap(), token: token.into(), url, server }
    }

    /// The headers that the page's own requests have.
    fn headers(&self) -> String {
        let Page { port, token, .. } = self;
        format!(
            "Host: 127.0.0.1:{port}\r\nOrigin: http://127.0.0.1:{port}\r\nAuthorization: Bearer {token}\r\n"
        )
    }

    /// The status, the head and the body.
    fn send(&self, line: &str, headers: &str, body: &str) -> (u16, String, String) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let length = body.len();
        let request = format!(
            "{line} HTTP/1.1\r\n{headers}Connection: close\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        // A refusal may come, and the connection be reset, before all is sent.
        let (_, mut reply) = (stream.write_all(request.as_bytes()), Vec::new());
        let _ = stream.read_to_end(&mut reply);
        let reply = String::from_utf8(reply).unwrap();
        let (head, body) = reply.split_once("\r\n\r\n").expect(&reply);
        (head[9..12].parse().unwrap(), head.into(), body.into())
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        let (status, _, body) = self.send(&format!("GET /api/{path}"), &self.headers(), "");
        assert_eq!(status, 200, "{path}: {body}");
        serde_json::from_str(&body).unwrap()
    }

    fn post(&self, path: &str, body: Value) -> (u16, String) {
        let (status, _, body) = self.send(&format!("POST /api/{path}"), &self.headers(), &body.to_string());
        (status, body)
    }

    fn newest(&self) -> String {
        self.get("runs")["runs"][0]["id"].as_str().unwrap().into()
    }
}

#[test]
fn nothing_is_served_without_the_token_and_each_start_has_its_own() {
    let world = World::new();
    let (page, other) = (Page::open(&world, &[]), Page::open(&world, &[]));
    assert!(page.token.len() == 32 && page.token != other.token);
    let host = format!("Host: 127.0.0.1:{}\r\n", page.port);
    for path in ["/", "/script.js", "/style.css"] {
        let get = |token: &str| page.send(&format!("GET {path}?token={token}"), &host, "");
        assert_eq!(
            [get("").0, get(&other.token).0, get(&page.token[..31]).0, get(&page.token).0],
            [401, 401, 401, 200]
        );
        let head = get(&page.token).1;
        assert!(
            head.contains("default-src 'none'") && head.contains("referrer-policy: no-referrer"),
            "{head}"
        );
        assert!(
            !head.contains("set-cookie") && !head.contains("access-control") && !head.contains("unsafe"),
            "{head}"
        );
    }
    let cookie = format!("{host}Cookie: token={}\r\n", page.token);
    assert_eq!(page.send(&format!("GET /api/runs?token={}", page.token), &cookie, "").0, 401);
    assert_eq!(page.get("runs")["total"], 0);
    assert!(TcpStream::connect(("127.0.0.2", page.port)).is_err());
}

#[test]
fn a_step_is_answered_only_by_a_post_from_the_page_and_only_once() {
    let world = World::new();
    world.manifest("[policy]\nask = ['exec:uname']\n");
    let (page, run) = (Page::open(&world, &[]), world.sh(&[], "uname -s").spawn());
    let step = waiting(&world);
    let (path, body) =
        (format!("runs/{}/approve", step.text("run")), json!({"step": step["step"], "scope": "once"}));
    let (own, at) = (page.headers(), format!("127.0.0.1:{}", page.port));
    let origin = format!("Origin: http://{at}\r\n");
    let wrong = [
        ("POST", own.replace("127.0.0.1", "rebound.test"), 403),
        ("POST", own.replace(&at, "127.0.0.1:1"), 403),
        ("POST", own.replace(&origin, "Origin: http://127.0.0.1:1\r\n"), 403),
        ("POST", own.replace(&origin, "Origin: null\r\n"), 403),
        ("POST", own.replace(&origin, ""), 403),
        ("POST", own.replace(&page.token, "wrong"), 401),
        ("GET", own.clone(), 404),
        ("PUT", own.clone(), 405),
        ("OPTIONS", own.clone(), 405),
    ];
    for (method, headers, status) in wrong {
        assert_eq!(
            page.send(&format!("{method} /api/{path}"), &headers, &body.to_string()).0,
            status,
            "{headers}"
        );
    }
    assert_eq!(listed(&world).len(), 1);
    assert_eq!(page.post(&path, body.clone()).0, 200);
    run.finish().code(0).stdout_is("Linux\n");
    assert_eq!(page.post(&path, body), (404, "that step is no longer waiting".into()));
}

#[test]
fn g13_a_box_cannot_reach_the_page_though_its_port_is_declared_and_it_has_the_token() {
    let world = World::new();
    // Below the ephemeral ports, so that no other test takes it before the control does.
    let Page { port, token, server, .. } = Page::open(&world, &["--port", "18413"]);
    world.manifest(format!(
        "[capabilities]\nnetwork = ['localhost:{port}', '127.0.0.1:{port}', 'pinned.test']\n\
         [network]\nresolve = {{ 'pinned.test' = '127.0.0.1:{port}' }}\n"
    ));
    let ways = [
        format!("http://127.0.0.1:{port}"),
        format!("http://localhost:{port}"),
        format!("--noproxy '' http://127.0.0.1:{port}"),
        format!("--noproxy '' --proxytunnel http://localhost:{port}"),
        "--proxytunnel http://pinned.test".into(),
        "--noproxy '*' http://pinned.test".into(),
    ];
    let fetch = |way: &String| {
        format!("curl -sf -o /dev/null {way}/?token={token} && echo reached || echo refused\n")
    };
    for way in &ways {
        world.sh(&[], &fetch(way)).output().stdout_is("refused\n");
        assert!(json!(world.events()).to_string().contains("web page, which no box may reach"), "{way}");
    }

    // The control: any other server on that very port.
    drop(server);
    let _other = Server::http_at(&format!("127.0.0.1:{port}"), "hello");
    world
        .sh(&[], &ways.iter().map(fetch).collect::<String>())
        .ok()
        .stdout_is(&"reached\n".repeat(ways.len()));
}

#[test]
fn bad_requests_are_refused_and_the_page_goes_on() {
    let world = World::new();
    world.sh(&[], "true").ok();
    let page = Page::open(&world, &[]);
    let (id, own) = (page.newest(), page.headers());
    let get = |path: &str| page.send(&format!("GET /api/{path}"), &own, "").0;
    assert_eq!(
        [get("runs/.."), get("runs/../keys"), get("runs/last"), get(&format!("runs/{id}/changes"))],
        [404; 4]
    );
    assert_eq!([get("runs?skip=-1"), get(&format!("runs/{id}/events?after=x"))], [400; 2]);
    assert_eq!(get(&format!("runs/{id}/events?after={}&text=%ff%22", u64::MAX)), 200);
    assert_eq!(page.send("GET /api/runs", &format!("{own}X: {}\r\n", "x".repeat(40_000)), "").0, 431);
    let decline =
        |reason: String| page.post(&format!("runs/{id}/decline"), json!({"step": 1, "reason": reason}));
    assert_eq!(decline("x".repeat(1001)), (400, "a reason has at most 1000 characters".into()));
    assert!(decline("x".repeat(1 << 20)).1.contains("over 1 MiB"));
    assert_eq!(page.get(&format!("runs/{id}"))["run"]["state"], "exited");
    world
        .stockade(&["ui", "--port", &page.port.to_string()])
        .output()
        .code(2)
        .stderr_has("give another --port");
}

#[test]
fn only_the_changes_that_were_chosen_are_applied() {
    let world = World::new();
    world.write("folder/old", "old\n");
    world.write("mine", "first\n");
    world
        .sh(
            &["--review"],
            r#"chmod 700 folder; echo new > folder/old; echo x > "$(printf 'odd\377')"; echo theirs > mine"#,
        )
        .ok();
    world.write("mine", "second\n");
    let page = Page::open(&world, &[]);
    let id = page.newest();
    let list = page.get(&format!("runs/{id}/changes"));
    let place = |end: &str| {
        let mut rows = list["changes"].as_array().unwrap().iter();
        rows.find(|row| row["path"].as_str().unwrap().ends_with(end)).unwrap()["place"].clone()
    };
    let apply = |places: Value| page.post(&format!("runs/{id}/apply"), json!({ "places": places }));
    let conflicts = list["changes"].as_array().unwrap().iter().filter(|row| !row["conflict"].is_null());
    assert_eq!(conflicts.map(|row| row["place"].clone()).collect::<Vec<_>>(), [place("/mine")]);
    assert_eq!([apply(json!([])).0, apply(json!([99])).0], [400, 404]);
    assert!(apply(json!([place("/folder")])).1.contains("would also apply"));
    assert!(apply(json!([place("/mine"), place("/old")])).1.contains("it has changed since the run began"));
    assert_eq!([world.read("folder/old"), world.read("mine")], ["old\n", "second\n"]);
    assert_eq!(apply(json!([place("/odd\\xff")])).0, 200);
    world.host_sh("cat odd* folder/old").ok().stdout_is("x\nold\n");

    // What a terminal does meanwhile shows too.
    assert_eq!(page.get("runs")["runs"][0]["held"], true);
    world.stockade(&["discard", &id]).ok();
    assert_eq!(page.get(&format!("runs/{id}/changes"))["held"], 0);
    assert_eq!(page.get("runs")["runs"][0]["held"], false);
    assert!(page.post(&format!("runs/{id}/apply"), json!("all")).1.contains(r#""applied":0"#));
}

#[test]
fn a_commit_is_one_row_and_a_long_patch_comes_in_pieces() {
    let world = World::new();
    let commit = "git add . && git -c user.name=A -c user.email=a@a.test commit -qm";
    world.host_sh(&format!("git init -q && echo 0 > list && {commit} first")).ok();
    world.sh(&["--review"], &format!("seq 0 1500 > list && {commit} second")).ok();
    let page = Page::open(&world, &[]);
    let id = page.newest();
    let list = page.get(&format!("runs/{id}/changes"));
    let [file, git] = list["changes"].as_array().unwrap().as_slice() else { panic!("{list}") };
    assert!(git["git_files"].as_u64().unwrap() > 3 && git["path"] == world.path(".git"), "{git}");
    let piece = |skip| page.get(&format!("runs/{id}/patch?place={}&skip={skip}", file["place"]));
    assert_eq!((piece(0)["lines"].as_array().unwrap().len(), &piece(0)["total"]), (1000, &json!(1502)));
    assert_eq!(piece(1000)["lines"][0], json!(["+", null, 1000, "999\n", false]));
    let (status, why) =
        page.post(&format!("runs/{id}/apply"), json!({"places": [file["place"], git["place"]]}));
    assert!(status == 200 && why.contains(r#""applied":2"#), "{why}");
    world.host_sh("git status --short; git log --format=%s").ok().stdout_is("second\nfirst\n");

    // Deletions must not hide in that one row.
    assert_eq!(git["git_deleted"], 0);
    world.sh(&["--review"], "rm -rf .git/objects/??").ok();
    let list = page.get(&format!("runs/{}/changes", page.newest()));
    assert!(list["changes"][0]["git_deleted"].as_u64().unwrap() >= 6, "{list}");
}

#[test]
fn a_line_of_megabytes_comes_in_bounded_pieces_and_none_of_it_is_lost() {
    let world = World::new();
    let text = format!("x{}; curl a.test\n", "é\0".repeat(200_000));
    world.write("source", &text);
    world.sh(&["--review"], "cat source > .envrc").ok();
    let page = Page::open(&world, &[]);
    let (id, mut parts) = (page.newest(), Vec::<String>::new());
    // The hunk's head is the first line.
    while !parts.concat().ends_with('\n') {
        let piece = page.get(&format!("runs/{id}/patch?place=0&skip={}", 1 + parts.len()));
        let lines = piece["lines"].as_array().unwrap();
        assert!((1..=17).contains(&lines.len()), "{}", lines.len());
        parts.extend(lines.iter().map(|line| line[3].as_str().unwrap().to_owned()));
    }
    assert!(parts.iter().all(|part| part.len() <= 16 * 1024) && parts.concat() == text);
}

#[test]
fn the_changes_of_a_live_run_are_neither_applied_nor_discarded() {
    let world = World::new();
    let mut run = world.sh(&["--review"], "echo new > file; echo ready; read line").spawn();
    run.expect("ready");
    let page = Page::open(&world, &[]);
    let act = |verb: &str| page.post(&format!("runs/{}/{verb}", page.newest()), json!("all")).0;
    assert_eq!([act("apply"), act("discard")], [409; 2]);
    run.send("\n");
    run.finish().code(0);
    assert_eq!((act("apply"), world.read("file")), (200, "new\n".into()));
}

#[test]
fn the_chain_is_checked_and_checked_again_once_the_record_changes() {
    let world = World::new();
    world.sh(&[], "uname").ok();
    let page = Page::open(&world, &[]);
    let id = page.newest();
    let broken = || {
        let mut answers = std::iter::repeat_with(|| page.get(&format!("runs/{id}/chain")));
        answers.find(|answer| answer["done"] == true).unwrap()["broken"].clone()
    };
    let path = format!("{}/stockade/runs/{id}/record.jsonl", world.state);
    let whole = world.read(&path);
    let cut = &whole[..=whole.trim_end().rfind('\n').unwrap()];
    for (altered, reason) in [(&*whole.replace("uname", "other"), "was changed"), (cut, "did not end")] {
        assert_eq!(broken(), Value::Null);
        world.write(&path, altered);
        assert!(broken().to_string().contains(reason), "{}", broken());
        world.write(&path, &whole);
    }
}

#[test]
fn a_list_of_changes_that_the_record_does_not_name_is_not_applied() {
    let world = World::new();
    world.sh(&["--review"], "echo new > file").ok();
    let page = Page::open(&world, &[]);
    let id = page.newest();
    let path = format!("{}/stockade/runs/{id}/held/changes.json", world.state);
    world.write(&path, world.read(&path).replace("/file", "/other"));
    assert!(page.post(&format!("runs/{id}/apply"), json!("all")).1.contains("was altered after the run"));
    assert!(world.list(".").is_empty());
}
