//! Rules, secrets and scrubbing together, with each version of HTTP on each side.

use super::{CORE, VALUE};
use crate::inspect::{Ca, Https, Speaks};
use crate::support::{Output, World};

const ECHO: &str = r#"
    const token = req.headers['x-token'], text = `<${token}>`, zlib = require('zlib');
    const whole = (status, head, bytes) => res.writeHead(status, { ...head, 'content-length': bytes.length }).end(bytes);
    const slowly = (head, bytes, at = 0) => {
        if (!at) res.writeHead(200, head);
        at < bytes.length ? res.write(bytes.slice(at, at + 5), () => setTimeout(slowly, 2, head, bytes, at + 5)) : res.end();
    };
    const gzip = { 'content-encoding': 'gzip' }, [first, last] = (req.headers.range ?? '').match(/\d+/g) ?? [];
    const part = text.slice(first, Number(last) + 1);
    ({
        '/graphql': () => whole(200, {}, text),
        '/head': () => res.writeHead(204, { 'x-seen': text }).end(),
        '/pieces': () => slowly({}, text),
        '/sized': () => slowly({ 'content-length': text.length }, text),
        '/gzip': () => whole(200, gzip, zlib.gzipSync(text)),
        '/dribble': () => slowly(gzip, zlib.gzipSync(text)),
        '/large': () => whole(200, {}, `${'.'.repeat(16001)}${text}`.repeat(40)),
        '/trailer': () => { res.setHeader('trailer', 'x-late'); res.write(text); res.addTrailers({ 'x-late': text }); res.end(); },
        '/range': () => whole(206, { 'content-range': `bytes ${first}-${Number(first) + part.length - 1}/${text.length}` }, part),
        '/grpc': () => whole(200, { 'grpc-encoding': 'gzip' }, zlib.gzipSync(text)),
        '/pause': () => { state.paused = () => res.end(text.slice(3)); res.writeHead(200, { 'content-length': text.length }).write(text.slice(0, 3)); },
        '/resume': () => { state.paused(); res.end(); },
    })[req.url]();
"#;

const RULES: &str = "
    [policy]\non_denial = 'warn'
    [secrets.TOKEN]\nfrom = 'env:REAL'\nhosts = ['api.test']
    [[http]]\nhost = 'api.test'\nallow = ['GET /*']\ngraphql = { queries = ['viewer'] }\n";

/// Runs `script`, where `get PATH` is curl with the placeholder. In the output, that reads `TOKEN`.
fn run(world: &World, version: &str, script: &str) -> Output {
    let get = format!(r#"get() {{ curl -sS {version} -H "X-Token: $TOKEN" https://api.test/"$@"; }}"#);
    let script = format!(r#"{get}; {{ {script}; }} | sed "s/$TOKEN/TOKEN/g""#);
    world.sh(&["--quiet"], &script).env("REAL", VALUE).ok().stdout_lacks(CORE).stderr_lacks("curl:")
}

#[test]
fn g6_the_value_goes_out_and_never_comes_back_in_either_version() {
    for speaks in [Speaks::Http2, Speaks::Http1] {
        let world = World::new();
        let ca = Ca::new(&world);
        let api = Https::speaking(speaks, &world, &ca, "api.test", ECHO);
        world.manifest(RULES.to_owned() + &ca.network(&[&api]));
        for version in ["--http2", "--http1.1"] {
            let script = r#"
                for path in pieces sized gzip dribble; do get $path --compressed; done
                get graphql -d '{"query":"{viewer{login}}"}'
                for range in 0-8 9-17 18-26 27-99; do get range -r $range; done
                get large | tr -d .; get head -w '%header{x-seen}'"#;
            run(&world, version, script).stdout_is(&"<TOKEN>".repeat(47));
            run(&world, version, "get trailer -i --raw -H 'TE: trailers'").stdout_has("x-late: <TOKEN>");
            let refused = r#"get grpc; get graphql -d '{"query":"{secrets}"}'; get head -X DELETE"#;
            run(&world, version, refused)
                .stdout_has("its messages are compressed")
                .stdout_has("query secrets is not in queries")
                .stdout_has("denied DELETE");
        }
        let requests = api.requests();
        assert_eq!(requests.len(), 26);
        assert!(requests.iter().all(|request| request["headers"]["x-token"] == VALUE));
        world.host(&["grep", "-r", CORE, &world.state]).output().code(1);
    }
}

#[test]
fn g6_a_body_of_known_length_that_stalls_in_the_value_gives_none_of_it() {
    let world = World::new();
    let ca = Ca::new(&world);
    let api = Https::start(&world, &ca, "api.test", ECHO);
    world.manifest(RULES.to_owned() + &ca.network(&[&api]));
    let script =
        "get pause -ND ~/head & until test -s ~/head; do sleep 0.05; done; sleep 0.4; get resume; wait";
    run(&world, "--http2", script).stdout_is("<TOKEN>");
}
