//! What a bad manifest is told.

use crate::manifest::FULL;
use crate::parse;

#[track_caller]
pub fn refused(text: impl Into<Vec<u8>>, words: &str) {
    let error = parse(text).unwrap_err().to_string();
    assert!(error.contains(words), "no {words:?} in:\n{error}");
}

#[test]
fn an_error_shows_the_file_the_line_and_the_fix() {
    let error = parse("[capabilities]\nfs_wirte = [\".\"]\n").unwrap_err();
    let expected = r#"unknown key `fs_wirte` in [capabilities]
 --> /project/stockade.toml:2:1
  |
2 | fs_wirte = ["."]
  | ^^^^^^^^
  hint: did you mean `fs_write`?"#;
    assert_eq!(error.to_string(), expected);
}

#[test]
fn a_misplaced_key_is_sent_to_its_table() {
    for (text, words) in [
        ("fs_read = []", "`fs_read` belongs under [capabilities]"),
        ("[agent]\nmax_wall_secs = 1", "`max_wall_sec` belongs under [limits]"),
        ("[agent]\nextends = []", "before the first table"),
        ("[capabilites]", "did you mean [capabilities]?"),
        ("[Agent]", "did you mean [agent]?"),
        ("[limits]\ntimeout = 1", "did you mean `max_wall_sec`?"),
        ("[capabilities]\nfs-read = []", "did you mean `fs_read`?"),
        ("network = ['a.example']", "belongs under [capabilities]"),
        ("[network]\nzzz = 1", "`resolve`"),
        ("zzz = 1", "[agent], [capabilities], [limits], [policy], [flow], [leak], [network]"),
        ("[[agent]]", "write [agent]"),
        ("[agent]\ncommand = ['a']\nmodel_command = ['b']", "two names for one key"),
    ] {
        refused(text, words);
    }
}

#[test]
fn a_delegate_needs_its_manifest() {
    refused("[delegates.a]", "[delegates.a] needs `config`");
}

#[test]
fn a_slip_is_named() {
    let capabilities = [
        ("fs_read = [“.”]", "curly quotes"),
        ("fs_read\u{a0}= []", "U+00A0"),
        (r#"fs_read = ["C:\Users"]"#, "write paths with /"),
        (r#"fs_read = [".\build"]"#, "backslash"),
        (r"fs_read = ['src\lib']", "backslash"),
        ("fs_read = ['C:/src']", "Windows drive"),
        ("fs_read = [' src']", "white space"),
        ("fs_read = 'a, b'", r#"write fs_read = ["a", "b"]"#),
        ("fs_read = ['a, b']", "several paths"),
        ("fs_read = ['']", "cannot be empty"),
        ("fs_read = ['$HOME/x']", "${HOME}"),
        ("fs_read = ['~you/x']", "another user's home"),
        ("fs_read = ['${GONE}/x']", "${GONE} is unset or empty"),
        ("fs_write = ['${EMPTY}/']", "${EMPTY} is unset or empty"),
        ("fs_write = ['${DATA']", "variable's name"),
        (r#"fs_write = ["a\u0000"]"#, "NUL"),
        ("fs_hide = ['**/.env']", "glob"),
        ("fs_hide = ['.env.{a,b}']", "glob"),
        ("exec = ['*']", "remove the key"),
        ("exec = ['git status']", "without arguments"),
        ("network = ['https://github.com/acme']", "write \"github.com\" if you mean all of it"),
        ("network = ['https://me@github.com']", "user name"),
        ("network = ['10.0.0.0/8']", "range of addresses"),
        ("network = ['a.example, b.example']", "not one host"),
        ("network = ['localhost']", "needs a port"),
        ("network = ['0.0.0.0:80']", "not the address of one host"),
        ("network = ['a.example:0']", "not a port"),
        ("network = ['api*.example']", "whole first part"),
        ("network = ['.example.com']", "\"*.example.com\""),
        ("network = ['gopher://a.example']", "no known port"),
        ("devices = ['../sda']", "not a device"),
        ("devices = ['pts/0']", "never handed in"),
        ("publish = ['3000']", "write 3000 without quotes"),
        ("publish = [65536]", "from 1 to 65535"),
        ("publish = 3000", "write publish = [3000]"),
        ("exec = []\n[agent]\nnested = 'mounts'", "cannot be enforced"),
        ("exec = []\nexec = []", "once"),
    ];
    capabilities.iter().for_each(|(line, words)| refused(format!("[capabilities]\n{line}"), words));
    for (text, words) in [
        ("agent.command = 'make test'", r#"write command = ["make", "test"]"#),
        ("agent.command = []", "empty"),
        ("agent.command = ['sh', '-c', 'echo ${A:-b}']", "`$${`"),
        ("agent.name = '../x'", "agent's name"),
        ("agent.env = { PORT = 80 }", "put it in quotes"),
        ("agent.pass_env = ['AWS_*']", "in full"),
        ("agent.files = { '~/../x' = '' }", "box's home"),
        ("agent.files = { '~//etc/x' = '' }", "box's home"),
        ("agent.files = { '~/a' = '', '~/a/b' = '' }", "cannot both be files"),
        ("limits.max_wall_sec = '300'", "write 300 without quotes"),
        ("limits.max_wall_sec = 1.5", "whole number"),
        ("limits.max_wall_sec = 0", "from 1 to"),
        ("limits.max_memory_mb = -1", "from 1 to"),
        ("limits.max_file_mb = 9223372036854775807", "from 1 to"),
        ("limits.max_file_mb = 99999999999999999999", "overflow"),
        ("policy.observe = false", "use \"light\" or \"off\" or \"all\""),
        ("policy.quiet = ['telemetry.example']", "KIND:TARGET"),
        ("[network.resolve]\napi.test = '127.0.0.1'", "dots in quotes"),
        ("network.resolve = { 'api.test' = 'b.test' }", "not an address"),
        ("[agent]\rname = 'a'\r", "carriage return"),
    ] {
        refused(text, words);
    }
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    refused(utf16("\u{feff}[agent]"), "UTF-16");
    refused(utf16("[agent]"), "UTF-16");
    refused(*b"\n# caf\xe9", "stockade.toml:2 is not valid UTF-8");
    refused(format!("capabilities.publish = [{}]", "1,".repeat(2000)), "more than 1024 entries");
    refused(format!("a = {}", "[".repeat(100_000)), "not valid TOML");
}

#[test]
fn g10_a_mangled_manifest_never_panics_and_its_error_is_printable() {
    let mut rng = fastrand::Rng::with_seed(3);
    let pieces = [
        "\"", "'", "[", "]", "{", "=", "\n", "\r", "\t", ".", "\\", "${", "*", "~", "é", "🦀", "\x1b[2J",
        "\\u001b", "\\u202e", "\u{202e}", "\u{9b}", "\0",
    ];
    let (mut good, mut bad) = (0, 0);
    for _ in 0..3000 {
        let mut bytes = FULL.as_bytes().to_vec();
        for _ in 0..rng.usize(1..3) {
            let at = rng.usize(..=bytes.len());
            let end = (at + rng.usize(..3)).min(bytes.len());
            match rng.u8(..8) {
                0 => bytes.truncate(at),
                1 => drop(bytes.splice(at..end, [rng.u8(..)])),
                _ => drop(bytes.splice(at..end, rng.choice(pieces).unwrap().bytes())),
            }
        }
        let Err(error) = parse(bytes) else {
            good += 1;
            continue;
        };
        let text = error.to_string();
        assert!(!text.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'), "{text:?}");
        assert!(text.contains("stockade.toml"), "{text}");
        bad += 1;
    }
    assert!(good > 100 && bad > 100, "{good} good, {bad} bad");
}

#[test]
fn a_bad_tool_server_approval_or_flow_is_refused_with_its_line_and_its_fix() {
    for (text, words) in [
        ("[tools.a]", "add command = ["),
        ("[tools]\ncommand = ['a']", "write [tools.NAME]"),
        ("[tools.'a b']\ncommand = ['a']", "ASCII letters"),
        ("[tools.a]\ncommand = 'srv --stdio'", r#"write command = ["srv", "--stdio"]"#),
        ("[tools.a]\ncommand = ['a']\nargs = ['b']", "did you mean `command`?"),
        ("[tools.a]\ncommand = ['a']\nurl = 'https://a.test'", "keep one"),
        ("[tools.a]\ncommand = ['a']\nkey = 'env:K'", "pass_env"),
        ("[tools.a]\ncommand = ['a']\nfs_read = ['.']", "belongs under `capabilities`"),
        ("[tools.a]\nurl = 'https://a.test'\ncapabilities = {}", "a remote server has no box"),
        ("[tools.a]\nurl = 'a.test/mcp'", "starts with https://"),
        ("[tools.a]\nurl = 'https://a.test/mcp?k=1'", "env:NAME"),
        ("[tools.a]\nurl = 'https://a.test'\nkey = 'hunter2'", "says where a key comes from"),
        ("[tools.a]\ncommand = ['a']\ncapabilities.fs_raed = []", "did you mean `fs_read`?"),
        ("[tools.a]\ncommand = ['a']\ncapabilities.publish = [1]", "publishes no port"),
        ("[tools.a]\ncommand = ['a']\nallow = ['tool:x']", "write \"x\""),
        ("[tools.a]\ncommand = ['a']\nprefix = 'stockade_'", "another prefix"),
        ("policy.ask = ['write:.']", "it takes tool:, http:, host:, exec:, model:"),
        ("policy.ask = ['send_mail']", "write KIND:TARGET"),
        ("policy.ask = ['exec:git push']", "write \"exec:git\""),
        ("policy.ask_timeout_sec = -1", "from 0 to"),
        ("policy.ask_timeout_sec = '10'", "write 10 without quotes"),
        ("policy.approver = 'ask me'", r#"write approver = ["ask", "me"]"#),
        ("policy.approver = ['./missing']", "relative paths start at /project"),
        ("policy.approver = ['hook', '${API_KEY}']", "read the variable itself"),
        ("flow.private = ['./customers']", "write \"read:./customers\""),
        ("flow.private = ['write:./out']", "name a path with read:"),
        ("flow.trusted = ['read:.']", "unless `untrusted` names them"),
        ("flow.may_receive = ['exec:git']", "it takes host:"),
        ("flow.assume = 'nice'", "\"hostile\" or \"honest\""),
        ("leak.watch = ['src/*.rs']", "paths are not globs"),
        ("leak.max_percent = 101", "from 0 to 100"),
        ("leak.max_percent = nan", "from 0 to 100"),
        ("leak.max_percent = '5%'", "no %"),
    ] {
        refused(text, words);
        refused(text, "/project/stockade.toml:");
    }
    let error = parse("leak.max_bytes = 1").unwrap().check_whole().unwrap_err().to_string();
    assert!(error.contains("stockade.toml:1) watches nothing") && error.contains("add watch"), "{error}");
}
