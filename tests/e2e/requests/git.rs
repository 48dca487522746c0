//! Real git, against git's own server.

use crate::inspect::{Ca, Https};
use crate::support::{Output, World};

pub const PASSWORD: &str = "correct-horse-battery-staple";
const AGENT: &str = "[[git]]\nrepo = 'git.test/acme/app'\npush = ['refs/heads/agent/*']\n";
const CLONE: &str =
    "git clone -q https://git.test/acme/app.git && cd app && git commit -qm next --allow-empty";

/// Serves `acme/app` and `acme/other`, each with two commits on `main` and on `agent/old`.
pub fn serve(world: &World, ca: &Ca, name: &str) -> Https {
    world.write(&format!("{}/.gitconfig", world.home), "[user]\nname = A\nemail = a@example.test\n");
    let script = "git init -qb main seed && cd seed && git commit -qm 1 --allow-empty && git commit -qm 2 --allow-empty
        git branch agent/old && git clone -q --bare . ../acme/app.git && cd ../acme
        git -C app.git config receive.advertisePushOptions true && git -C app.git config receive.certNonceSeed 1
        cp -r app.git other.git";
    world.host_sh(script).cwd(&world.outside).ok();
    Https::start(
        world,
        ca,
        name,
        &include_str!("git.js")
            .replace("ROOT'", &format!("{}'", world.outside))
            .replace("PASSWORD", PASSWORD),
    )
}

pub struct Forge {
    pub world: World,
    server: Https,
    rest: String,
}

impl Forge {
    pub fn new(tables: &str) -> Forge {
        let world = World::new();
        let ca = Ca::new(&world);
        let server = serve(&world, &ca, "git.test");
        let rest = format!(
            "[capabilities]\nfs_write = ['work']\n[secrets.TOKEN]\nfrom = 'env:REAL'\nhosts = ['git.test']\n{}",
            ca.network(&[&server])
        );
        world.manifest(format!("{tables}\n{rest}"));
        Forge { world, server, rest }
    }

    fn rules(&self, tables: &str) {
        self.world.manifest(format!("{tables}\n{}", self.rest));
    }

    /// Runs a script in scratch space, where git has the placeholder for a password.
    pub fn sh(&self, script: &str) -> Output {
        let login = "echo \"https://agent:$TOKEN@git.test\" >~/.git-credentials
            export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=credential.helper GIT_CONFIG_VALUE_0=store; cd /tmp";
        self.world.sh(&[], &format!("{login}\n{script}")).env("REAL", PASSWORD).output()
    }

    /// Each branch of `acme/app`, with its last commit's subject.
    fn branches(&self) -> String {
        let list = ["git", "for-each-ref", "--format=%(refname:short)=%(subject)"];
        self.world
            .host(&list)
            .cwd(&format!("{}/acme/app.git", self.world.outside))
            .ok()
            .stdout
            .trim()
            .replace('\n', " ")
    }

    fn pushes(&self) -> usize {
        self.server
            .lines()
            .iter()
            .filter(|line| line.starts_with("POST") && line.contains("receive-pack"))
            .count()
    }
}

#[test]
fn git_clones_and_pushes_its_own_branch_and_is_refused_elsewhere_without_the_password() {
    let forge = Forge::new(AGENT);
    let show = "env; cat ~/.git-credentials .git/config; cat /proc/[0-9]*/environ; true";
    let output = forge.sh(&format!(
        "export GIT_TRACE_CURL=1 GIT_TRACE_REDACT=0; {CLONE} && git push origin HEAD:agent/x && ({show})"
    ));
    output.code(0).stdout_has("TOKEN=").stdout_lacks(PASSWORD).stderr_lacks(PASSWORD);
    assert!(forge.world.events_of("http").iter().any(|event| event["reason"] == "push refs/heads/agent/x"));

    forge
        .sh(&format!("{CLONE} && git push origin main HEAD:agent/y"))
        .code(1)
        .stderr_has("! [remote rejected] main -> main (stockade: refs/heads/main is not in push)")
        .stderr_has("! [remote rejected] HEAD -> agent/y")
        .stderr_has("remote:   fix: add \"refs/heads/main\" to push");
    assert_eq!(forge.world.denials(), ["http:POST https://git.test/acme/app.git/git-receive-pack"]);
    for command in ["clone https://git.test/acme/other.git", "push https://git.test/acme/other HEAD:agent/x"]
    {
        let output = forge.sh(&format!("{CLONE} && git {command}")).code(128);
        output
            .stderr_has("remote: stockade: denied GET")
            .stderr_has("no [[git]] table names git.test/acme/other");
    }
    assert_eq!(forge.branches(), "agent/old=2 agent/x=next main=2");
    assert_eq!(forge.pushes(), 1);
    assert!(forge.server.lines().iter().all(|line| !line.contains("other")));
    forge.world.host(&["grep", "-r", PASSWORD, &forge.world.state, &forge.world.workspace]).output().code(1);
}

#[test]
fn w21_fetching_works_under_fetch_only_rules_and_a_push_is_refused() {
    let forge = Forge::new("[[git]]\nrepo = 'https://git.test/acme/app.git'");
    let script = "set -e; git -c protocol.version=0 clone -q https://git.test/acme/app zero
        git -c protocol.version=2 clone -q --depth 1 https://git.test/acme/app.git/ two; git -C two fetch -q --unshallow";
    forge.sh(script).code(0);
    forge
        .sh(&format!("{CLONE} && git push origin HEAD:agent/x"))
        .code(1)
        .stderr_has("[remote rejected] HEAD -> agent/x");
    forge.sh("curl -fsd 0000 https://git.test/acme/app.git/git-receive-pack").code(0);
    assert_eq!(forge.pushes(), 0);
    let could = |path: &str| {
        let subject = format!("http:POST https://git.test/acme/app.git/{path}");
        forge.world.stockade(&["could", &subject, "--config", "../box.toml"]).output()
    };
    could("git-upload-pack").code(0);
    could("git-receive-pack").code(1).stdout_has("may only be fetched");
}

#[test]
fn deleting_a_ref_takes_delete() {
    let forge = Forge::new(AGENT);
    let delete = format!("{CLONE} && git push origin :agent/old");
    forge
        .sh(&delete)
        .code(1)
        .stderr_has("[remote rejected] agent/old (stockade: refs/heads/agent/old is not in delete)");
    assert_eq!(forge.branches(), "agent/old=2 main=2");
    forge.rules(&format!("{AGENT}[[git]]\nrepo = 'git.test/acme/*'\ndelete = ['refs/heads/agent/*']"));
    forge.sh(&delete).code(0);
    assert_eq!(forge.branches(), "main=2");
}

#[test]
fn large_shallow_and_signed_pushes_and_push_options_are_read() {
    let forge = Forge::new(AGENT);
    let script = |to: &str| {
        format!(
            "git clone -q --depth 1 https://git.test/acme/app && cd app && git commit -qm small --allow-empty
            ssh-keygen -qt ed25519 -N '' -f ../key; git config gpg.format ssh; git config user.signingKey /tmp/key
            git -c protocol.version=0 push -o ci.skip origin HEAD:{to}options
            git push --signed -o a=b origin HEAD:{to}signed
            head -c 3000000 /dev/urandom >big; git add big; git commit -qm large
            git push origin HEAD:{to}large; git -c http.version=HTTP/1.1 push origin HEAD:{to}chunked"
        )
    };
    let output = forge.sh(&script("not/")).code(1);
    assert_eq!(output.stderr.matches("! [remote rejected]").count(), 4, "{output}");
    assert_eq!(forge.pushes(), 0);
    forge.sh(&script("agent/")).code(0);
    let wanted =
        "agent/chunked=large agent/large=large agent/old=2 agent/options=small agent/signed=small main=2";
    assert_eq!(forge.branches(), wanted);
}

#[test]
fn a_wide_allow_opens_no_push_however_it_is_sent() {
    let forge = Forge::new(&format!("{AGENT}[[http]]\nhost = 'git.test'\nallow = ['* /**']"));
    let script = format!(
        r#"{CLONE}
        body() {{ line="$(printf %040d 0) $(git rev-parse HEAD) $1"
            printf '%04x%s\0report-status0000' $((${{#line}} + 18)) "$line"; echo HEAD | git pack-objects -q --revs --stdout; }}
        send() {{ path=$1; shift; curl -s -u "agent:$TOKEN" -H Content-Type:application/x-git-receive-pack-request \
            --data-binary @- "$@" "https://git.test/acme/$path"; }}
        body refs/heads/agent/zip | gzip | send app/git-receive-pack -H Content-Encoding:gzip
        body refs/heads/zip | gzip | send app/git-receive-pack -H Content-Encoding:gzip
        body refs/heads/agent/../x | send app/git-receive-pack
        body refs/heads/x | send app/Git-Receive-Pack
        body refs/heads/x | send 'app/git-receive-pack;x'
        body refs/heads/agent/x | send other/git-receive-pack"#
    );
    let output = forge
        .sh(&script)
        .code(123)
        .stdout_has("ok refs/heads/agent/zip")
        .stdout_has("ng refs/heads/zip stockade");
    output
        .stdout_has("not a ref")
        .stdout_has("git sends no such request")
        .stdout_has("no [[git]] table names");
    assert_eq!(forge.pushes(), 1);
    assert_eq!(forge.branches(), "agent/old=2 agent/zip=next main=2");
}

#[test]
fn large_files_take_an_http_rule() {
    let forge = Forge::new(AGENT);
    let script = format!(
        "{CLONE}; git lfs install --local; git lfs track big; echo data >big; git add .; git commit -qm lfs
        git push origin HEAD:agent/x"
    );
    forge.sh(&script).code(1).stderr_has("allow = [\"POST /acme/app.git/info/lfs/objects/batch\"]");
    forge.rules(&format!("{AGENT}[[http]]\nhost = 'git.test'\nallow = ['* /acme/app.git/info/lfs/**']"));
    forge.sh(&script).code(0);
    assert!(
        forge
            .server
            .requests()
            .iter()
            .any(|request| request["method"] == "PUT" && request["body"] == "data\n")
    );
}
