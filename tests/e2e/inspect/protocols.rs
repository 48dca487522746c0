//! What HTTP can carry goes through an inspected host whole, and as it comes.

use super::{Ca, Https, Speaks, inspected, manifest, node, python, rules};
use crate::support::World;

const HELLO: &str = "res.end('hello ')";
/// Answers with as many megabytes as the path says, without holding them.
const MEGABYTES: &str = "
    let left = Number(req.url.slice(1));
    const block = Buffer.alloc(1e6, 'x');
    res.setHeader('content-length', left * 1e6);
    const more = () => { while (left-- > 0) if (!res.write(block)) return res.once('drain', more); res.end(); };
    more();";

#[test]
fn w17_one_connection_carries_several_requests_and_both_tables_count() {
    for (speaks, scheme) in [(Speaks::Plain, "http"), (Speaks::Http1, "https")] {
        let world = World::new();
        let ca = Ca::new(&world);
        let api = Https::speaking(speaks, &world, &ca, "api.test", HELLO);
        let tables = ["a", "b"].map(|path| format!("[[http]]\nhost = 'api.test'\nallow = ['GET /{path}']\n"));
        manifest(&world, "", &(tables.concat() + &ca.network(&[&api])));
        let urls = format!("{scheme}://api.test/[a-c] {scheme}://api.test/a");
        let output =
            world.sh(&[], &format!("curl -sw '%{{stderr}}%{{http_code}}/%{{num_connects}} ' {urls}")).ok();
        output.stderr_has("200/1 200/0 403/0 200/0 ");
        assert_eq!(api.lines(), ["GET /a", "GET /b", "GET /a"]);
        assert!(api.requests().iter().all(|request| request["connection"] == 1));
        let [opened, closed] = &world.events_of("host")[..] else { panic!("{:#?}", world.events_of("host")) };
        assert_eq!(closed["closes"], opened["seq"]);
        assert!(closed["bytes_sent"].as_u64() > Some(150) && closed["bytes_received"].as_u64() > Some(150));
    }
}

#[test]
fn either_version_of_http_reaches_a_server_of_either() {
    let many = "
        const session = require('http2').connect('https://api.test');
        const get = n => new Promise(done => session.request({ ':path': '/' + n, cookie: ['a=1', 'b=2'] })
            .on('response', head => done(head[':status'])).resume());
        Promise.all([...Array(20).keys()].map(get)).then(all => { console.log(...new Set(all)); session.close(); });";
    for (speaks, http1, http2) in
        [(Speaks::Http1, "1.1", "1.1"), (Speaks::Http2, "2.0", "2.0"), (Speaks::Both, "1.1", "2.0")]
    {
        let (world, api) = inspected(speaks, HELLO);
        let curl = "curl -sS -w '%{http_version} ' https://api.test/";
        let natural = http2.trim_end_matches(".0");
        world
            .sh(&[], &format!("{curl} --http1.1; {curl}"))
            .ok()
            .stdout_is(&format!("hello 1.1 hello {natural} "));
        node(&world, many).ok().stdout_is("200\n");
        let requests = api.requests();
        assert_eq!((requests.len(), &requests[0]["version"]), (22, &http1.into()), "{speaks:?}");
        for request in &requests[2..] {
            assert_eq!(
                (&request["version"], &request["headers"]["cookie"]),
                (&http2.into(), &"a=1; b=2".into())
            );
        }
        // Each connection to the server has its own pair of events.
        let connections: std::collections::BTreeSet<_> =
            requests[2..].iter().map(|r| r["connection"].as_u64()).collect();
        let closed = world.events_of("host").iter().filter(|event| event["closes"].is_u64()).count();
        assert!(closed >= connections.len() && (http2 == "1.1" || closed == 1), "{closed} {connections:?}");
    }
}

#[test]
fn w19_trailers_pass_in_both_directions() {
    let script = "res.setHeader('trailer', 'grpc-status'); res.write('data'); res.addTrailers({ 'grpc-status': '7' }); res.end()";
    let client = "
        const session = require('http2').connect('https://api.test');
        const head = { ':method': 'POST', ':path': '/', te: 'trailers', trailer: 'x-sum' };
        const request = session.request(head, { waitForTrailers: true });
        request.on('wantTrailers', () => request.sendTrailers({ 'x-sum': '3' }));
        request.on('trailers', end => console.log(end['grpc-status'])).on('close', () => session.close()).resume().end('abc');";
    for speaks in [Speaks::Http2, Speaks::Http1] {
        let (world, api) = inspected(speaks, script);
        node(&world, client).ok().stdout_is("7\n");
        let request = &api.requests()[0];
        assert_eq!(
            [&request["trailers"]["x-sum"], &request["headers"]["te"], &request["body"]],
            ["3", "trailers", "abc"]
        );
        world
            .sh(&[], "curl -s --http1.1 --raw -H 'TE: trailers' https://api.test/")
            .ok()
            .stdout_has("grpc-status: 7");
    }
}

#[test]
fn w19_a_websocket_keeps_the_frame_that_came_with_the_101() {
    let talk = r#"
def talk(stream, path):
    head = b'Host: api.test\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n\r\n'
    print(status(stream, b'GET %s HTTP/1.1\r\n' % path + head), until(stream, b'first'), end=' ')
    stream.sendall(b'\x81\x06\r\n\r\nhi')
    print(until(stream, b'hi'))
"#;
    let heard = "101 b'\\x81\\x05first' b'\\x81\\x06\\r\\n\\r\\nhi'\n";
    let (world, _api) = inspected(Speaks::Both, HELLO);
    python(&world, &format!("{talk}talk(secure(), b'/'); talk(proxy(), b'wss://api.test/')"))
        .ok()
        .stdout_is(&heard.repeat(2));
    let (world, _api) = inspected(Speaks::Plain, HELLO);
    python(&world, &format!("{talk}talk(plain(port=80), b'/')")).ok().stdout_is(heard);
}

#[test]
fn w19_a_large_upload_and_a_gzip_body_arrive_whole() {
    let script =
        "res.setHeader('content-encoding', 'gzip'); res.end(require('zlib').gzipSync('squeezed '.repeat(3)))";
    let (world, api) = inspected(Speaks::Both, script);
    let mut noise = vec![0; 50_000_000];
    fastrand::Rng::with_seed(19).fill(&mut noise);
    world.write("noise", noise);
    let curl = "curl -sS --compressed https://api.test/up";
    let script =
        format!("{curl} --http1.1 -T noise && {curl} --http2 -T noise && {curl} --http1.1 -T - <noise");
    world.sh(&[], &script).ok().stdout_is(&"squeezed ".repeat(9));
    let sum = world.host_sh("sha256sum noise").ok().stdout;
    let sums: Vec<_> = api.requests().iter().map(|request| request["sha256"].clone()).collect();
    assert_eq!(sums, [&sum[..64]; 3]);
}

#[test]
fn an_event_arrives_before_the_next_is_sent() {
    let script = "
        if (req.url == '/next') { state.stream.end('data: two\\n\\n'); return res.end(); }
        (state.stream = res).writeHead(200, { 'content-type': 'text/event-stream' }).write('data: one\\n\\n');";
    let (world, _api) = inspected(Speaks::Both, script);
    for version in ["--http1.1", "--http2"] {
        let script = format!(
            "curl -sN {version} https://api.test/ | {{ read -r one; curl -s https://api.test/next; echo $one; cat; }}"
        );
        world.sh(&[], &script).ok().stdout_is("data: one\n\ndata: two\n\n");
    }
}

#[test]
fn only_the_server_tells_a_client_to_continue() {
    let (world, api) = inspected(Speaks::Http1, HELLO);
    let script = r#"
head = b'PUT %s HTTP/1.1\r\nHost: api.test\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n'
stream = secure()
print(status(stream, head % b'/yes'), status(stream, b'ok'), status(secure(), head % b'/no-thanks'), status(secure(), head % b'/secret/a'))"#;
    python(&world, script).ok().stdout_is("100 200 413 403\n");
    assert_eq!(api.lines(), ["PUT /yes"]);
}

#[test]
fn a_reply_may_end_with_its_connection_but_not_be_cut_short() {
    let script = "
        const head = req.url == '/cut' ? 'HTTP/1.1 200 OK\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n4\\r\\n' : 'HTTP/1.0 200 OK\\r\\n\\r\\n';
        req.socket.write(head + 'body', () => req.socket.destroy());";
    let (world, _api) = inspected(Speaks::Http1, script);
    world.sh(&[], "curl -sS https://api.test/a https://api.test/b").ok().stdout_is("bodybody");
    world.sh(&[], "! curl -sS https://api.test/cut").ok();
    assert!(world.events_of("host")[1]["error"].is_string());
}

#[test]
fn only_a_get_is_sent_again_when_a_kept_connection_closes_under_it() {
    let script = "req.socket.used ? req.socket.destroy() : (req.socket.used = true, res.end())";
    let (world, api) = inspected(Speaks::Http1, script);
    let script = r"
stream = secure()
print(*(status(stream, b'%s HTTP/1.1\r\nHost: api.test\r\n\r\n' % line) for line in (b'GET /a', b'GET /b', b'POST /c')))";
    python(&world, script).ok().stdout_is("200 200 closed\n");
    assert_eq!(api.lines(), ["GET /a", "GET /b", "GET /b", "POST /c"]);
}

#[test]
fn a_slow_reader_gets_a_whole_download_in_either_version() {
    let (world, _api) = inspected(Speaks::Both, MEGABYTES);
    let script = "for v in 1.1 2; do curl -sS --http$v https://api.test/30 | { sleep 0.3; wc -c; }; done";
    world.sh(&[], script).ok().stdout_is("30000000\n30000000\n");
}

#[test]
fn a_client_that_hangs_up_cancels_its_request() {
    let script = "
        if (req.url == '/wait') return res.on('close', () => state.cancelled = true).write('waiting');
        const look = () => state.cancelled ? (state.cancelled = false, res.end(' cancelled ')) : setTimeout(look, 5);
        look();";
    let (world, _api) = inspected(Speaks::Both, script);
    let script = r"
import subprocess
for version in '--http1.1', '--http2':
    curl = subprocess.Popen(['curl', '-sN', version, 'https://api.test/wait'], stdout=-1)
    print(curl.stdout.read(7).decode(), end='', flush=True)
    curl.kill()
    subprocess.run(['curl', '-s', 'https://api.test/'])";
    python(&world, script).ok().stdout_is(&"waiting cancelled ".repeat(2));
}

#[test]
fn every_way_leads_to_the_model_gateway() {
    let world = World::new();
    let script = "for how in '--noproxy 198.18.0.1' '' -p '-x socks5://198.18.0.1:3128'; do
        curl -so /dev/null -w '%{http_code} ' $how -d {} http://198.18.0.1:8484/v1/messages; done";
    world.sh(&[], script).ok().stdout_is(&"401 ".repeat(4));
}

#[test]
fn a_gigabyte_passes_in_flat_memory() {
    let (world, _api) = inspected(Speaks::Http1, MEGABYTES);
    let get = |megabytes| {
        format!("curl -sS -o /dev/null -w '%{{size_download}}\\n' https://api.test/{megabytes}; read _")
    };
    let mut running = world.sh(&[], &format!("{}; {}", get(20), get(1000))).spawn();
    let status = format!("/proc/{}/status", running.pid());
    let mut peak_kb_after = |bytes: &str| {
        running.expect(bytes);
        let status = world.read(&status);
        running.send("\n");
        let line = status.lines().find(|line| line.starts_with("VmHWM:")).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap()
    };
    let (small, large) = (peak_kb_after("20000000\n"), peak_kb_after("1000000000\n"));
    assert!(large < small + 4096, "{small} kB, then {large} kB");
    running.finish().code(0);
}

#[test]
fn every_way_to_an_inspected_host_meets_its_rules() {
    let world = World::new();
    let ca = Ca::new(&world);
    let secure = Https::start(&world, &ca, "secure.test localhost 127.0.0.1", HELLO);
    let plain = Https::speaking(Speaks::Plain, &world, &ca, "plain.test", HELLO);
    let hosts = [
        "secure.test",
        "plain.test",
        &format!("localhost:{}", secure.port),
        &format!("localhost:{}", plain.port),
    ];
    manifest(&world, "", &(hosts.map(rules).concat() + &ca.network(&[&secure, &plain])));

    let mut ways = Vec::new();
    let ports =
        ["https://secure.test", "https://secure.test:80", "http://plain.test", "http://plain.test:443"]
            .map(String::from);
    let local = ["localhost", "127.0.0.1"]
        .map(|host| [format!("https://{host}:{}", secure.port), format!("http://{host}:{}", plain.port)]);
    for url in ports.iter().chain(local.as_flattened()) {
        for how in
            ["--noproxy '*'", "--noproxy ''", "--noproxy '' -p", "--noproxy '' -x socks5h://198.18.0.1:3128"]
        {
            ways.push(format!("{how} {url}"));
        }
    }
    ways.push("-x socks5://198.18.0.1:3128 https://secure.test".into());
    let curl = "curl -sS -o /dev/null -w '%{http_code} '";
    let script: String =
        ways.iter().map(|way| format!("{curl} {way}/open; {curl} {way}/secret/a\n")).collect();
    world.sh(&[], &script).ok().stdout_is(&"200 403 ".repeat(ways.len()));
    // axios sends the proxy a whole https:// URL.
    let whole = "for path in b'open', b'secret/a': print(status(proxy(), b'GET https://secure.test/%s HTTP/1.1\\r\\n\\r\\n' % path))";
    python(&world, whole).ok().stdout_is("200\n403\n");
    assert_eq!([secure.lines(), plain.lines()].concat(), vec!["GET /open"; ways.len() + 1]);
}
