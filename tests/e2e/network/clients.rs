//! W15: real clients, most of which ignore the proxy variables, against real servers.

use super::*;

/// Checks that the last run made connections to `target` alone, each with bytes both ways.
fn assert_recorded(world: &World, target: &str) {
    let (opened, closed) = (world.targets("host", "allow"), closings(world, "host"));
    assert!(!opened.is_empty() && opened.iter().all(|opened| opened == target), "{opened:?}");
    assert_eq!(opened.len(), closed.len());
    assert!(closed.iter().map(counts).all(|(sent, received)| sent > 0 && received > 0), "{closed:#?}");
}

/// A script outside the box, run by a user that is not root and has a name, as these servers require.
fn as_service(world: &World, script: &str) -> Cmd {
    let passwd = world.write(&format!("{}/passwd", world.outside), "service:x:1234:1234::/:/bin/sh\n");
    let enter = format!(
        "mount -n --bind {passwd} /etc/passwd && exec setpriv --inh-caps -all --ambient-caps -all \"$@\""
    );
    let unshare = ["unshare", "--mount", "--map-user=1234", "--map-group=1234", "--keep-caps"];
    world.host(&["sh", "-ec", script]).under(&["sh", "-c", &enter, "-"]).under(&unshare).cwd(&world.outside)
}

#[test]
fn w15_node_fetch() {
    let (world, server) = (World::new(), Server::http("hello"));
    allow(&world, &["api.test"], &[("api.test", server.port)]);
    let script =
        "fetch(process.argv[1]).then(r => r.text()).then(console.log, e => console.log(e.cause.code))";
    world.run(&[], &["node", "-e", script, "http://api.test/"]).ok().stdout_is("hello\n");
    assert_recorded(&world, "api.test:80");
    world.run(&[], &["node", "-e", script, "http://other.test/"]).output().code(123).stdout_is("ENOTFOUND\n");
}

#[test]
fn w15_curl_over_tls_with_and_without_the_proxy() {
    let world = World::new();
    let make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=api.test \
                -addext subjectAltName=DNS:api.test -keyout ../outside/key -out cert";
    world.host_sh(make).ok();
    let mut server = world
        .host_sh("exec openssl s_server -accept 127.0.0.1:0 -cert cert -key ../outside/key -www")
        .spawn();
    server.expect("ACCEPT 127.0.0.1:");
    allow(&world, &["api.test"], &[("api.test", server.expect("\n").parse().unwrap())]);
    for curl in CURLS {
        world.sh(&[], &format!("{curl} --cacert cert https://api.test/")).ok().stdout_has("s_server");
        assert_recorded(&world, "api.test:443");
    }
}

#[test]
fn w15_psql() {
    let world = World::new();
    let script = r#"PATH=$PATH:$(ls -d /usr/lib/postgresql/*/bin | tail -1)
        initdb --no-sync --auth trust -D data >/dev/null
        exec postgres -D data -h 127.0.0.1 -p 15432 -k '' -c dynamic_shared_memory_type=mmap 2>&1"#;
    let mut server = as_service(&world, script).spawn();
    server.expect("ready to accept connections");
    allow(&world, &["db.test:5432"], &[("db.test", 15432)]);
    let psql = ["psql", "-h", "db.test", "-U", "service", "-Atc", "select 6 * 7", "postgres"];
    let output = world.run(&[], &psql).output();
    // Killed outright, it would leave its System V segment behind.
    server.signal(Signal::INT);
    server.finish();
    output.code(0).stdout_is("42\n");
    assert_recorded(&world, "db.test:5432");
}

#[test]
fn w15_ssh() {
    let world = World::new();
    let script = format!(
        "for key in host ../work/id; do ssh-keygen -q -t ed25519 -N '' -f $key; done
         echo \"git.test $(cat host.pub)\" >../work/known
         exec {} -De -f /dev/null -h $PWD/host -o ListenAddress=127.0.0.1:2222 -o PidFile=none \
             -o StrictModes=no -o AuthorizedKeysFile={}/id.pub 2>&1",
        which("sshd"),
        world.workspace
    );
    let mut server = as_service(&world, &script).spawn();
    server.expect("Server listening");
    allow(&world, &["git.test:22"], &[("git.test", 2222)]);
    let ssh =
        "echo hello | ssh -i id -o BatchMode=yes -o UserKnownHostsFile=known service@git.test tr a-z A-Z";
    world.sh(&[], ssh).ok().stdout_is("HELLO\n");
    assert_recorded(&world, "git.test:22");
}
