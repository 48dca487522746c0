//! What inspection refuses, and its bounds.

use super::servers::certificate;
use super::{Ca, Https, Speaks, assert_refusals, inspected, manifest, node, python, refusals, rules};
use crate::support::World;

const HELLO: &str = "res.end('hello')";
/// Python that sends HTTP/2 frames by hand, and returns the first head, reset or farewell.
const FRAMES: &str = r#"
def frame(kind, flags, number, body): return len(body).to_bytes(3, 'big') + bytes([kind, flags]) + number.to_bytes(4, 'big') + body
def answer(frames):
    context = ssl.create_default_context()
    context.set_alpn_protocols(['h2'])
    stream = context.wrap_socket(plain(), server_hostname='api.test')
    stream.sendall(b'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n' + frame(4, 0, 0, b'') + frames)
    reader = stream.makefile('rb')
    while True:
        head = reader.read(9)
        body = reader.read(int.from_bytes(head[:3], 'big'))
        if head[3] in (1, 3, 7): return head[3], int.from_bytes(head[5:], 'big'), body
post = b'\x83\x87\x84\x01\x08api.test'
"#;

#[test]
fn g5_target_sni_and_host_must_agree() {
    let (world, api) = inspected(Speaks::Both, HELLO);
    let script = r#"
def ask(target, host): return status(secure(), b'GET %s HTTP/1.1\r\n%s\r\n\r\n' % (target, host))
print(ask(b'/ok', b'Host: API.test.:443'), ask(b'/', b'Host: other.test'), ask(b'/', b'Host: api.test:444'),
      ask(b'https://third.test/', b'Host: api.test'), ask(b'/', b'Host: api.test\r\nHost: other.test'),
      ask(b'/', b'Host: api.test@other.test'), ask(b'http://api.test/', b'Host: api.test'),
      status(proxy(), b'GET https://api.test/ HTTP/1.1\r\nHost: fourth.test\r\n\r\n'))
try: secure(name='fifth.test')
except OSError: print('no handshake')"#;
    python(&world, script).ok().stdout_is("200 403 403 403 400 400 400 403\nno handshake\n");
    let named = ["Host header names other.test", "api.test:444", "URL names third.test", "fourth.test"];
    assert_refusals(
        &world,
        &[named, ["several Host", "no valid host", "scheme", "handshake names fifth.test"]].concat(),
    );

    let script = "
        const session = require('http2').connect('https://api.test');
        const get = head => new Promise(done => session.request(head).on('response', head => done(head[':status'])).resume());
        const heads = [{ ':path': '/ok' }, { ':authority': 'other.test' }, { ':authority': 'api.test', host: 'other.test' }];
        Promise.all(heads.map(get)).then(all => { console.log(...all); session.close(); });";
    node(&world, script).ok().stdout_is("200 403 403\n");
    assert_eq!(api.lines(), ["GET /ok"; 2]);
    assert_eq!(api.requests()[0]["headers"]["host"], "api.test");
}

#[test]
fn g5_ambiguous_framing_is_refused() {
    let (world, api) = inspected(Speaks::Http1, HELLO);
    let script = r#"
for framing in (b'Transfer-Encoding: chunked', b'Content-Length: 5\r\nTransfer-Encoding: chunked',
                b'Transfer-Encoding: chunked\r\nContent-Length: 5', b'Transfer-Encoding: gzip, chunked',
                b'Content-Length: 5\r\nContent-Length: 0', b'Content-Length: +5', b'Transfer-Encoding : chunked',
                b'X: y\r\n Content-Length: 5'):
    request = b'POST https://api.test/ HTTP/1.1\r\nHost: api.test\r\n%s\r\n\r\n0\r\n\r\n' % framing
    print(status(secure(), request), status(proxy(), request))"#;
    python(&world, script).ok().stdout_is(&format!("200 200\n{}", "400 400\n".repeat(7)));
    assert_eq!(api.lines(), ["POST /"; 2]);
    assert!(refusals(&world).len() >= 7);
}

#[test]
fn g5_an_http2_length_cannot_mislead_an_http1_server() {
    let (world, api) = inspected(Speaks::Http1, HELLO);
    let script = r#"
def passes(headers, body):
    fields = b''.join(bytes([0, len(name)]) + name + bytes([len(value)]) + value for name, value in headers)
    return answer(frame(1, 4 if body else 5, 1, post + fields) + (body and frame(0, 1, 1, body)))[2][:1] == b'\x88'
length = lambda value: (b'content-length', value)
print(passes([length(b'2')], b'ok'), passes([length(b'2')], b''), passes([length(b'0')], b'no'),
      passes([length(b'2'), length(b'0')], b'no'), passes([length(b'+2')], b'no'),
      passes([(b'transfer-encoding', b'chunked')], b'0\r\n\r\n'), passes([(b'a', b'b\r\n\r\nGET /')], b''))"#;
    python(&world, &[FRAMES, script].concat()).ok().stdout_is(&format!("True{}\n", " False".repeat(6)));
    assert_eq!(api.lines(), ["POST /"]);
}

#[test]
fn g5_a_body_that_the_server_may_ignore_ends_its_connection() {
    let (world, api) = inspected(Speaks::Http1, HELLO);
    world.sh(&[], "curl -s -X GET -d 'GET /secret/a' https://api.test/ --next -d x https://api.test/").ok();
    let connection: Vec<_> =
        api.requests().iter().map(|request| request["headers"]["connection"].clone()).collect();
    assert_eq!(connection, ["close".into(), serde_json::Value::Null]);
}

#[test]
fn g5_a_tunnel_cannot_ask_for_another_site_at_its_address() {
    let world = World::new();
    let ca = Ca::new(&world);
    let shared = Https::start(&world, &ca, "api.test cdn.test other.test", HELLO);
    let network = format!("'cdn.test', 'localhost:{}'", shared.port);
    manifest(&world, &network, &(rules("api.test") + &ca.network(&[&shared])));
    let script = format!(
        r#"
def ask(stream, name):
    try: return status(secure(stream, name), b'GET /secret/%s HTTP/1.1\r\nHost: a\r\n\r\n' % name.encode())
    except OSError: return 'closed'
def connect():
    stream = proxy()
    status(stream, b'CONNECT cdn.test:443 HTTP/1.1\r\n\r\n')
    return stream
for way in connect, lambda: plain('cdn.test'), lambda: plain('localhost', {}):
    print(*(ask(way(), name) for name in ('cdn.test', 'other.test', 'api.test')))
print(status(connect(), b'\x15\x03\x03\x00\x02\x01\x5a\x16\x03\x01'))"#,
        shared.port
    );
    python(&world, &script).ok().stdout_is("200 closed closed\n200 closed closed\n200 200 closed\nclosed\n");
    assert!(!shared.lines().contains(&"GET /secret/api.test".into()));
    let names = ["names other.test", "names api.test"];
    assert_refusals(&world, &[names, names, ["names api.test", "cannot be read"]].concat());
}

#[test]
fn g5_a_plain_tunnel_cannot_open_with_a_request_for_an_inspected_host() {
    let world = World::new();
    let ca = Ca::new(&world);
    let shared = Https::speaking(Speaks::Plain, &world, &ca, "api.test cdn.test", HELLO);
    manifest(&world, "'cdn.test'", &(rules("api.test") + &ca.network(&[&shared])));
    let script =
        "for host in cdn.test API.test; do curl -sp -H \"Host: $host\" http://cdn.test/secret/$host; done";
    world.sh(&[], script).output().code(56).stdout_is("hello");
    assert_eq!(shared.lines(), ["GET /secret/cdn.test"]);
    assert_refusals(&world, &["Host header names api.test"]);
}

#[test]
fn an_inspected_host_stays_inspected_beside_a_wildcard() {
    let world = World::new();
    let ca = Ca::new(&world);
    let api = Https::start(&world, &ca, "api.test open.test", HELLO);
    manifest(&world, "'*', 'api.test'", &(rules("api.test") + &ca.network(&[&api])));
    let script = "for host in open.test api.test API.TEST.; do curl -so /dev/null -w '%{http_code} ' https://$host/secret/a; done";
    world.sh(&[], script).ok().stdout_is("200 403 403 ");
}

#[test]
fn only_http_and_websocket_pass() {
    let (world, api) = inspected(Speaks::Both, HELLO);
    let script = r#"
upgrade = b'GET /%s HTTP/1.1\r\nHost: api.test\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\n'
print(status(plain(), b'SSH-2.0-OpenSSH_9.2\r\n'), status(plain(), b'\0\0\0\x08\x04\xd2\x16\x2f'),
      status(plain(), b'PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n'), status(secure(), b'\0binary\r\n\r\n'),
      status(secure(), b'CONNECT api.test:443 HTTP/1.1\r\n\r\n'), status(secure(), upgrade % (b'a', b'SPDY/3.1')),
      status(secure(), upgrade % (b'b', b'websocket, h2c')), status(secure(), upgrade % (b'c', b'h2c')))"#;
    python(&world, script).ok().stdout_is("400 closed 400 400 403 403 403 200\n");
    let unread = ["not HTTP/1", "not HTTP/1", "not HTTP/1", "speaks another protocol"];
    let changes = ["tunnel inside", "change to another", "change to another", "goes on as HTTP/1.1"];
    assert_refusals(&world, &[unread, changes].concat());
    assert_eq!(api.lines(), ["GET /c"]);
    assert!(api.requests()[0]["headers"]["upgrade"].is_null());
}

#[test]
fn a_client_that_rejects_our_certificate_is_explained() {
    let (world, api) = inspected(Speaks::Both, HELLO);
    let other = world.write("other.pem", world.read(&Ca::new(&world).file));
    let output = world.run(&[], &["curl", "--cacert", &other, "https://api.test/"]).output().code(60);
    output.stderr_has("$SSL_CERT_FILE");
    assert_refusals(&world, &["may not trust the run's certificate authority"]);
    assert_eq!(api.lines(), [""; 0]);
}

#[test]
fn a_server_must_prove_its_name() {
    let world = World::new();
    let ca = Ca::new(&world);
    let self_signed = |name: &str| certificate(&world, &["-addext", &format!("subjectAltName=DNS:{name}")]);
    let (listed, misnamed) = (self_signed("listed.test"), self_signed("else.test"));
    let files = format!("ca_files = ['{}', '{}', ", listed.0, misnamed.0);
    let identities = [
        ("good.test", ca.issue(&world, "good.test"), "hello"),
        ("listed.test", listed, "hello"),
        (
            "stranger.test",
            Ca::new(&world).issue(&world, "stranger.test"),
            "add the issuer's certificate to ca_files",
        ),
        ("unlisted.test", self_signed("unlisted.test"), "add the issuer's certificate to ca_files"),
        ("wrong.test", ca.issue(&world, "else.test"), "not valid for name"),
        ("misnamed.test", misnamed, "not valid for name"),
    ];
    for (name, identity, answer) in identities {
        let server = Https::presenting(identity, Speaks::Both, &world, name, HELLO);
        manifest(&world, "", &(rules(name) + &ca.network(&[&server]).replace("ca_files = [", &files)));
        let output =
            world.sh(&[], &format!("curl -s https://{name}/; curl -s --http1.1 https://{name}/")).ok();
        assert_eq!(output.stdout.matches(answer).count(), 2, "{output}");
        assert!(!output.stdout.contains("else.test"), "{output}");
        let failed = world
            .events_of("host")
            .iter()
            .any(|event| event["error"].as_str().is_some_and(|e| e.contains(answer)));
        assert_eq!((server.lines().is_empty(), failed), (answer != "hello", answer != "hello"), "{name}");
    }
}

#[test]
fn a_502_holds_none_of_the_servers_words() {
    // From its second connection on, it answers a request with SETTINGS and a GOAWAY that says OBEY.
    let script = "const frames = Buffer.from('000000040000000000' + '00000c070000000000000000000000000b4f424559', 'hex');
        req.stream.session.server.removeAllListeners('secureConnection').on('secureConnection', socket =>
            socket.on('error', () => {}).on('data', bytes => bytes.includes('LAST') && socket.write(frames)));
        res.end()";
    let (world, _api) = inspected(Speaks::Http2, script);
    let both = "curl -s https://api.test/; curl -s --http1.1 -d LAST https://api.test/";
    world.sh(&[], both).ok().stdout_has("excessive load").stdout_lacks("OBEY");
}

#[test]
fn g14_every_denial_comes_in_json_if_asked_and_names_no_file_of_the_hosts() {
    let scene = crate::breaker::scene::Scene::new();
    let provider = crate::gateway::provider::Provider::usual();
    let tables = "[[http]]\nhost = 'sink.test'\nallow = ['* /**']\ndeny = ['GET /no']
        [secrets.TOKEN]\nfrom = 'env:PROVIDER_KEY'\nhosts = ['sink.test']\n";
    scene.rules("", "", &format!("{tables}{}", provider.route("main", "openai", "allow = ['other']")));
    let script = "
for method, path, headers in [('GET', '/no', {}), ('GET', '/', {'Host': 'page.test'}), ('TRACE', '/', {'A': os.environ['TOKEN']})]:
    c = connect('sink.test')
    c.request(method, path, None, headers | {'Accept': 'application/json'})
    say(json.load(c.getresponse())['message'])
say(fetch('https://sink.test/no')[1], model('hello')[1])";
    let said = scene.python(script).ok().stdout_lacks("box.toml").stdout;
    assert_eq!(
        ["stockade: denied", "(the manifest, line "].map(|part| said.matches(part).count()),
        [4, 3],
        "{said}"
    );
}

#[test]
fn heads_and_streams_have_bounds() {
    let (world, api) = inspected(
        Speaks::Both,
        "if (req.url == '/big') for (const n of 'abcdefgh') res.setHeader(n, 'x'.repeat(9000)); res.end()",
    );
    let script = r#"
def ask(path, headers=b''): return status(secure(), b'GET %s HTTP/1.1\r\nHost: api.test\r\n%s\r\n' % (path, headers))
print(ask(b'/', b'A: b\r\n' * 255), ask(b'/', b'A: b\r\n' * 256), ask(b'/', b'A: %s\r\n' % (b'b' * 66000)), ask(b'/big'))"#;
    python(&world, script).ok().stdout_is("200 431 431 502\n");
    assert_refusals(&world, &["over 64 KiB or 256 headers"; 2]);

    // A client that ignores the bounds: 101 requests that never end, then one with a long head.
    let script = r#"
print(answer(b''.join(frame(1, 4, 2 * n + 1, post) for n in range(101))))
long = b'\0\x01a\x7f\x81\x7c' + b'b' * 16000
print(*(answer(frame(1, 1, 1, post) + frame(9, 0, 1, long) * n + frame(9, 4, 1, b''))[2][:1] == b'\x88' for n in (3, 5)))"#;
    python(&world, &[FRAMES, script].concat())
        .ok()
        .stdout_is("(3, 201, b'\\x00\\x00\\x00\\x07')\nTrue False\n");
    assert_eq!(api.lines(), ["GET /", "GET /big", "POST /"]);
}

#[test]
fn inspected_connections_and_their_streams_count_towards_the_boxs() {
    let (world, _api) = inspected(Speaks::Both, HELLO);
    let script = r#"
import resource, subprocess
resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
def curl(version): subprocess.run(['curl', '-so/dev/null', '-w%{http_code} ', version, 'https://api.test/'])
held = [proxy() for _ in range(2047)]
curl('--http2')
try: held += [proxy(), proxy()]
except PermissionError: print('full')"#;
    python(&world, script).ok().stdout_is("503 full\n");
    assert!(refusals(&world).iter().any(|reason| reason.contains("2048 connections")));
}
