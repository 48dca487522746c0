//! Where keys come from, the tables for secrets and requests, and that no error repeats a key.

use std::fs;

use stockade_policy::{Caller, KeySource, Policy, Role};

use crate::errors::refused;
use crate::{caller, parse, rules};

#[test]
fn g6_no_error_repeats_a_key_or_a_password() {
    for key in ["hunter2-made-up", "ghp_madeup0123456789"] {
        let route = "[[models]]\napi = 'openai'";
        for text in [
            format!("{route}\nkey = '{key}'"),
            format!("{route}\nkey = {key}"),
            format!("{route}\nkey = \"{key}"),
            format!("{route}\nkey = 'env:{key}'"),
            format!("{route}\nkey = ['env:A',\n  '{key}']"),
            format!("{route}\nkey = ['env:A', '{key}']"),
            format!("{route}\napi_key = '{key}'"),
            format!("{route}\nurl = 'https://me:{key}@a.test'"),
            format!("{route}\nurl = 'https://a.test/v1?key={key}'"),
            format!("models = [{{ api = 'other', key = '{key}' }}]"),
            format!("[secrets]\nANY = '{key}'"),
            format!("[secrets.A]\nfrom = '{key}'\nhosts = ['a.test']"),
            format!("[secrets.A]\nvalue = '{key}'"),
            format!("[network]\nproxy = 'socks5://me:{key}@a.test'"),
            format!("[network]\nproxy = 'me:{key}@a.test:x'"),
            format!("[network]\nproxy = 'http://me:{key}'"),
            format!("[network]\nproxy = ['http://me:{key}@a.test']"),
            format!("[network]\nproxi = 'http://me:{key}@a.test'"),
            format!("[network]\nproxy = http://me:{key}@a.test"),
        ] {
            let error = parse(text.as_str()).unwrap_err().to_string();
            assert!(!error.contains("made") && error.contains("stockade.toml:"), "{text}\n{error}");
        }
    }
    let policy = parse("network.proxy = 'http://me:made-up${EMPTY:-}@proxy.test:3128'").unwrap();
    assert_eq!(policy.proxy_shown().unwrap(), "http://proxy.test:3128, with credentials (from $EMPTY)");
    assert!(!format!("{policy:?}").contains("made-up"));
}

#[test]
fn a_bad_secret_or_rule_is_told_its_fix() {
    let secret = "[secrets.A]\nfrom = 'env:B'\nhosts = ['a.test']";
    for (text, words) in [
        ("[secrets.A]\nfrom = 'GH_TOKEN'", "write \"env:GH_TOKEN\""),
        ("[secrets.A]\nfrom = '${GH_TOKEN}'", "write \"env:GH_TOKEN\""),
        ("[secrets.A]\nfrom = 'env:A'", "[secrets.A] needs `hosts`"),
        ("[secrets.A]\nfrom = 'env:A'\nhost = []", "did you mean `hosts`?"),
        ("[secrets.A]\nfrom = 'env:A'\nhosts = []", "for no host"),
        ("[secrets.A]\nfrom = 'env:A'\nhosts = ['*']", "to anybody"),
        ("[secrets.A]\nfrom = 'command:./gone.sh'", "`./gone.sh`, which is not a file"),
        ("[secrets]\nfrom = 'env:A'", "write [secrets.NAME]"),
        ("[[secrets]]\nfrom = 'env:A'", "write [secrets.NAME]"),
        ("[secrets.https_proxy]", "cannot be a secret"),
        ("[secrets.'A-B']", "not a variable's name"),
        (&format!("agent.pass_env = ['B']\n{secret}"), "would hand B into the box"),
        (&format!("agent.pass_env = ['A']\n{secret}"), "set A in the box"),
        (&format!("agent.env.A = 'x'\n{secret}"), "set A in the box"),
        (&format!("models = [{{ api = 'openai' }}]\n{}", secret.replace('A', "OPENAI_API_KEY")), "the route"),
        ("[http]\nhost = 'a.test'", "[[http]], with two brackets"),
        ("[http.graphql]", "[[http]], with two brackets"),
        ("[[http]]\nallow = []", "add host = "),
        ("[[http]]\nhost = 'a.test'\n[http.graphql]\nmutation = []", "did you mean `mutations`?"),
        ("[[git]]\nurl = 'a.test/b'", "did you mean `repo`?"),
        ("[[git]]\nrepo = 'a.test/b'\npush = 'refs/heads/a'", "write push = [\"refs/heads/a\"]"),
    ] {
        refused(text, words);
    }
}

#[test]
fn rules_declare_their_hosts_and_secrets_do_not() {
    let rules = rules(
        "capabilities.network = ['plain.test']\n[[http]]\nhost = 'api.test'\n[[git]]\nrepo = 'git.test:8443/a/b'\n\
         [secrets.A]\nfrom = 'env:A'\nhosts = ['*.keyed.test']",
    );
    let declared = rules.policy.capabilities.network.iter().map(|rule| rule.value.to_string());
    assert_eq!(declared.collect::<Vec<_>>(), ["plain.test", "api.test", "git.test:8443"]);
    let inspects = |host: &str, port| rules.inspects(&host.parse().unwrap(), port);
    assert!(inspects("api.test", 443) && inspects("git.test", 8443) && inspects("a.keyed.test", 443));
    assert!(!inspects("plain.test", 443) && !inspects("git.test", 443) && !inspects("keyed.test", 443));
}

#[test]
fn g8_a_command_names_its_scripts_by_whole_paths_and_they_are_pulled_in() {
    let temp = tempfile::tempdir().unwrap();
    let folder = temp.path().to_str().unwrap();
    fs::create_dir(temp.path().join("bin")).unwrap();
    for file in ["bin/key", "my key.sh", "token"] {
        fs::write(temp.path().join(file), file).unwrap();
    }
    for (line, meant, scripts) in [
        ("bin/key x", "@/bin/key x", &["bin/key"][..]),
        ("sh './my key.sh'|./bin/key", "sh '@/my key.sh'|@/bin/key", &["my key.sh", "bin/key"]),
        ("sh \"${PWD}/bin/key\"", "sh @/bin/key", &["bin/key"]),
        ("sh @/bin/key", "sh @/bin/key", &["bin/key"]),
        ("gh auth token bin/key", "gh auth token bin/key", &[]),
        ("/bin/sh -c 'echo \"a  b\"'", "/bin/sh -c 'echo \"a  b\"'", &[]),
    ] {
        let text = format!("[secrets.A]\nhosts = ['a.test']\nfrom = {:?}", format!("command:{line}"));
        let caller = Caller { cwd: folder.into(), ..caller() };
        let policy = Policy::parse(text.replace('@', folder), "a.toml".as_ref(), &caller).unwrap();
        assert_eq!(policy.secrets[0].from, KeySource::Command(meant.replace('@', folder)));
        let pulled_in = policy.sources_of(Role::Script).map(|script| str::from_utf8(&script.bytes).unwrap());
        assert_eq!(pulled_in.collect::<Vec<_>>(), scripts);
    }
}
