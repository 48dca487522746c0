//! Real clients trust an inspected host, and `ca_files`, with no flag.

use super::{Ca, Https, Speaks, inspected, manifest, rules};
use crate::support::{PYTHON, World, on_landlock, own_mounts};

/// Serves the files below `../outside`.
fn file_server(world: &World, ca: &Ca, names: &str) -> Https {
    let script = "
        const path = 'ROOT' + req.url.split('?')[0].replace(/\\/$/, '/index.html');
        if (path.endsWith('.html')) res.setHeader('content-type', 'text/html');
        require('fs').readFile(path, (error, bytes) => res.writeHead(error ? 404 : 200).end(bytes));";
    Https::start(world, ca, names, &script.replace("ROOT", &world.outside))
}

/// A world in which `api.test` is inspected, and serves the files below `../outside`.
fn registry() -> (World, Https) {
    let world = World::new();
    let ca = Ca::new(&world);
    let server = file_server(&world, &ca, "api.test");
    manifest(&world, "", &(rules("api.test") + &ca.network(&[&server])));
    (world, server)
}

/// Runs each client against an inspected host, and against a tunnelled one whose issuer is in `ca_files`.
#[track_caller]
fn check_clients(files: &[(&str, &str)], clients: &[&str]) {
    let world = World::new();
    let ca = Ca::new(&world);
    let server = file_server(&world, &ca, "api.test tunnel.test");
    manifest(&world, "'tunnel.test'", &(rules("api.test") + &ca.network(&[&server])));
    world.write("../outside/hello", "hello\n");
    world.write("../outside/info/refs", format!("{}\trefs/heads/hello\n", "1".repeat(40)));
    for (path, text) in files {
        world.write(path, text);
    }
    for client in clients {
        let script =
            format!("for host in api.test tunnel.test; do url=https://$host/hello; {client} || exit; done");
        let output = world.sh(&[], &script).ok();
        let notice = |line: &str| on_landlock() && line.starts_with("Picked up JAVA_TOOL_OPTIONS: ");
        assert!(output.stderr.lines().all(notice), "{output}");
        assert_eq!(output.stdout.matches("hello").count(), 2, "{output}");
        assert_ne!(world.targets("http", "allow"), [""; 0], "{client}");
    }
}

#[test]
fn w18_curl_git_python_node_and_aws_verify() {
    let python = |code: &str| format!("{PYTHON} -c 'import sys; url = sys.argv[1]; {code}' $url");
    let strict = "import ssl, urllib.request as u; c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT";
    let aws = "import botocore.session as s, botocore.config as c; \
        s3 = s.Session().create_client(\"s3\", \"x\", endpoint_url=url[:-6], config=c.Config(signature_version=__import__(\"botocore\").UNSIGNED, s3={\"addressing_style\": \"path\"})); \
        print(s3.get_object(Bucket=\"info\", Key=\"refs\")[\"Body\"].read())";
    check_clients(
        &[],
        &[
            "curl -sS $url",
            "env -i /usr/bin/curl -sS $url",
            "git ls-remote https://$host/",
            &python(&format!("{strict}; print(u.urlopen(url, context=c).read())")),
            &python("import requests; print(requests.get(url).text)"),
            &python(aws),
            "node -e 'fetch(process.argv[1]).then(reply => reply.text()).then(console.log)' $url",
        ],
    );
}

#[test]
fn w18_java_verifies() {
    let source = r#"class Get { public static void main(String[] url) throws Exception {
        java.net.URI.create(url[0]).toURL().openStream().transferTo(System.out);
        // Some build tools open the store themselves, which checks its sum.
        var file = new java.io.File(System.getProperty("java.home"), "lib/security/cacerts");
        if (java.security.KeyStore.getInstance(file, "changeit".toCharArray()).size() < 50) System.exit(1);
    } }"#;
    check_clients(&[("Get.java", source)], &["{ test -f Get.class || javac Get.java; } && java Get $url"]);
}

#[test]
fn w18_go_verifies() {
    let source = r#"package main
        import ("io"; "net/http"; "os")
        func main() { reply, err := http.Get(os.Args[1]); if err != nil { panic(err) }; io.Copy(os.Stdout, reply.Body) }"#;
    check_clients(&[("get.go", source)], &["{ test -f get || go build get.go; } && ./get $url"]);
}

#[test]
fn w18_our_certificates_pass_strict_checks() {
    let (world, _api) = inspected(Speaks::Both, "res.end()");
    let script = "openssl s_client -connect api.test:443 </dev/null 2>/dev/null | openssl x509 >leaf.pem
        openssl verify -x509_strict -purpose sslserver -verify_hostname api.test leaf.pem && openssl x509 -in leaf.pem -noout -text";
    let output = world.sh(&[], script).ok().stdout_has("leaf.pem: OK").stdout_has("stockade, for one run");
    output.stdout_has("X509v3 Key Usage").stdout_has("Authority Key Identifier");
    // Each run has an authority of its own, and no key is left anywhere.
    world.sh(&[], "! openssl verify leaf.pem && ! grep -rs PRIVATE /etc/stockade $SSL_CERT_FILE").ok();
    let signing_key = format!("{}/stockade/keys/receipts-v1.pem\n", world.state);
    world.host(&["grep", "-rl", "PRIVATE KEY", &world.state]).ok().stdout_is(&signing_key);
}

#[test]
fn the_systems_roots_still_count_inside_and_upstream() {
    let world = World::new();
    let ca = Ca::new(&world);
    let server = Https::start(&world, &ca, "api.test tunnel.test", "res.end('hello ')");
    let network = ca.network(&[&server]).replace(&format!("'{}'", ca.file), "");
    manifest(&world, "'tunnel.test'", &(rules("api.test") + &network));
    let run = world.sh(&[], "curl -sS https://api.test/ https://tunnel.test/");
    run.clone().output().code(60).stdout_has("ca_files");
    let bundle = world.write("../bundle.pem", world.read(&ca.file));
    own_mounts(run, &format!("mount --bind {bundle} /etc/ssl/certs/ca-certificates.crt"))
        .ok()
        .stdout_is("hello hello ");
}

#[test]
fn ca_files_hand_in_only_certificates_and_nothing_is_added_without_need() {
    let world = World::new();
    let script = "echo \"[$SSL_CERT_FILE]\"; cat /etc/stockade/ca.pem";
    world.sh(&["--host", "api.test"], script).output().code(1).stdout_is("[]\n");

    let (certificate, key) = Ca::new(&world).issue(&world, "api.test");
    world.write("../both.pem", world.read(&key) + &world.read(&certificate));
    world.manifest("network.ca_files = ['both.pem']");
    world.sh(&[], "cat /etc/stockade/ca.pem").ok().stdout_is(&world.read(&certificate));

    world.write("../both.pem", world.read(&key));
    world.sh(&[], "true").output().code(125).stderr_has("holds no certificate");
    world.write("../both.pem", world.read(&certificate) + &"\n".repeat(4 << 20));
    world.sh(&[], "true").output().code(125).stderr_has("is over 4 MiB");
    world.manifest("network.ca_files = ['missing.pem']");
    world.sh(&[], "true").output().code(125).stderr_has("missing.pem");
}

#[test]
fn trust_is_set_up_also_when_the_hosts_etc_is_granted() {
    let (world, _api) = inspected(Speaks::Both, "res.end('hello')");
    let fetch = "fetch('https://api.test').then(reply => reply.text()).then(console.log)";
    for grant in ["/etc", "/"] {
        world.run(&["--read", grant], &["node", "-e", fetch]).ok().stdout_is("hello\n");
    }
}

#[track_caller]
fn check_fetched(world: &World, path: &str) {
    assert!(
        world.targets("http", "allow").contains(&format!("GET https://api.test/{path}")),
        "{:#?}",
        world.events()
    );
    assert_eq!(world.denials(), [""; 0]);
}

#[test]
fn w18_npm_installs_through_an_inspected_host() {
    let (world, _server) = registry();
    world.write("../outside/package/package.json", r#"{ "name": "sum", "version": "1.0.0" }"#);
    world.write("../outside/package/index.js", "module.exports = (a, b) => a + b;\n");
    world.host_sh("tar czf sum.tgz package").cwd(&world.outside).ok();
    let version =
        r#"{ "name": "sum", "version": "1.0.0", "dist": { "tarball": "https://api.test/sum.tgz" } }"#;
    world.write("../outside/sum", format!(r#"{{ "name": "sum", "dist-tags": {{ "latest": "1.0.0" }}, "versions": {{ "1.0.0": {version} }} }}"#));
    world.write("package.json", "{}");
    let script = "npm install --no-audit --registry https://api.test sum && node -p '\"sum is \" + require(\"sum\")(2, 3)'";
    world.sh(&[], script).ok().stdout_has("sum is 5");
    check_fetched(&world, "sum.tgz");
}

#[test]
fn w18_pip_installs_through_an_inspected_host() {
    let (world, _server) = registry();
    let (info, wheel) = ("../outside/wheel/adder-1.0.dist-info", "adder-1.0-py3-none-any.whl");
    world.write("../outside/wheel/adder.py", "print('sum is', 2 + 3)\n");
    world.write(&format!("{info}/METADATA"), "Metadata-Version: 2.1\nName: adder\nVersion: 1.0\n");
    world.write(&format!("{info}/WHEEL"), "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n");
    world.write(&format!("{info}/RECORD"), "");
    world.host_sh(&format!("cd wheel && {PYTHON} -m zipfile -c ../{wheel} *")).cwd(&world.outside).ok();
    world.write(
        "../outside/simple/adder/index.html",
        format!("<!DOCTYPE html><a href='/{wheel}'>{wheel}</a>"),
    );
    let install =
        "python3 -m pip install --disable-pip-version-check -i https://api.test/simple --target libs adder";
    world.sh(&[], &format!("{install} && python3 libs/adder.py")).ok().stdout_has("sum is 5");
    check_fetched(&world, wheel);
}

#[test]
fn w18_cargo_installs_through_an_inspected_host() {
    let (world, _server) = registry();
    let package = |name: &str| format!("[package]\nname = '{name}'\nversion = '1.0.0'\nedition = '2021'\n");
    world.write("../outside/sum-1.0.0/Cargo.toml", package("sum"));
    world.write("../outside/sum-1.0.0/src/lib.rs", "pub const FIVE: u8 = 5;\n");
    let sum =
        world.host_sh("tar czf sum.crate sum-1.0.0 && sha256sum sum.crate").cwd(&world.outside).ok().stdout;
    world.write("../outside/config.json", r#"{ "dl": "https://api.test/{crate}.crate" }"#);
    let entry = format!(
        r#"{{"name":"sum","vers":"1.0.0","deps":[],"cksum":"{}","features":{{}},"yanked":false}}"#,
        &sum[..64]
    );
    world.write("../outside/3/s/sum", entry);
    world.write(".cargo/config.toml", "[registries.local]\nindex = 'sparse+https://api.test/'\n");
    world.write(
        "Cargo.toml",
        package("app") + "[dependencies]\nsum = { version = '1', registry = 'local' }\n",
    );
    world.write("src/main.rs", r#"fn main() { println!("sum is {}", sum::FIVE) }"#);
    world.run(&[], &["cargo", "run"]).ok().stdout_is("sum is 5\n");
    check_fetched(&world, "sum.crate");
}
