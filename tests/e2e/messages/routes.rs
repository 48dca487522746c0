//! Ways around the check that agents can make for themselves, once it has passed.

use super::scene::{Scene, channel, said};

const NEVER: &str = "[[never]]\nfrom = 'read:./raw'\nto = 'agent:b'\n";
/// A tool server whose `get` gives the file that its argument names.
const SERVER: &str = r#"
import json, sys
for request in map(json.loads, sys.stdin):
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "tools": [{"name": "get", "inputSchema": {}}]}
    if request["method"] == "tools/call":
        result = {"content": [], "structuredContent": {"text": open(sys.argv[1]).read()}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"#;

const GET: &str = r#"
link = http.client.HTTPConnection(os.environ["STOCKADE_MCP_URL"].split("/")[2])
body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "get"}}
link.request("POST", "/mcp", json.dumps(body), {"Authorization": "Bearer " + os.environ["STOCKADE_RUN_TOKEN"]})
print(link.getresponse().read())
"#;

fn scene(a: &str, b: &str, rest: &str) -> Scene {
    let top = "TOP = os.path.normpath(os.environ['CUES'] + '/../..')\n";
    let scene =
        Scene::new(&[("a", &format!("{top}{a}")), ("b", &format!("{top}{b}"))], &format!("{NEVER}{rest}"));
    scene.write("raw/data", "SECRET");
    scene
}

#[test]
fn a_link_made_during_the_run_leads_no_tool_server_to_what_the_check_did_not_count() {
    let b = &format!("list(messages())\n{GET}");
    let cases = [
        ("", "fs_read = ['pub', 'code']", "pub"),
        ("os.rename('pub', 'old'); os.symlink('raw', 'pub')", "fs_read = ['pub', 'code']", "pub"),
        ("os.remove('secret'); os.symlink('pub', 'secret')", "fs_read = ['.'], fs_hide = ['secret']", "raw"),
    ];
    for (swap, grants, folder) in cases {
        let scene = scene(swap, b, &channel("a", "b", ""));
        scene.write("pub/data", "public");
        scene.symlink("raw", "secret");
        let (server, file) = (scene.write("code/server.py", SERVER), scene.path(&format!("{folder}/data")));
        scene.grant("a", "fs_write = ['.']\nfs_hide = ['raw']");
        let command = format!("command = ['{}', '-BS', '{server}', '{file}']", crate::support::PYTHON);
        scene.grant("b", &format!("[tools.t]\n{command}\ncapabilities = {{ {grants} }}"));
        let output = scene.fleet().output().stdout_lacks("SECRET");
        match swap {
            "" => output.code(0).stdout_has("public"),
            _ => output.stderr_has("raw, which the fleet's check did not count"),
        };
    }
}

#[test]
fn nor_can_an_agent_lead_its_own_tool_server_to_what_is_hidden_from_it() {
    for swap in ["", "os.rename('pub', 'old'); os.symlink('raw', 'pub')"] {
        let scene = scene(&format!("{swap}\n{GET}"), "", "");
        // A file that the command named would be held in place, as the tool's code.
        let file = format!("{:?}", scene.write("pub/data", "public"));
        let server = scene.write("code/server.py", SERVER.replace("sys.argv[1]", &file));
        let command = format!("command = ['{}', '-BS', '{server}']", crate::support::PYTHON);
        let tool = format!("[tools.t]\n{command}\ncapabilities.fs_read = ['pub', 'code']");
        scene.grant("a", &format!("fs_write = ['.']\nfs_hide = ['raw']\n{tool}"));
        let output = scene.stockade(&["run", "--config", "a.toml"]).ok().stdout_lacks("SECRET");
        assert_eq!(output.stdout.contains("public"), swap.is_empty(), "{output}");
    }
}

#[test]
fn no_box_makes_a_named_pipe_that_a_reader_of_its_folder_could_write_to() {
    let b = r#"
import subprocess
os.mkfifo("/tmp/own")
script = f"mkfifo {TOP}/inbox/inner && echo made"
subprocess.run(["stockade", "run", "--write", f"{TOP}/inbox", "--", "sh", "-c", script], cwd=f"{TOP}/inbox")
open(f"{TOP}/inbox/file", "w").close()
try:
    os.mkfifo(f"{TOP}/inbox/pipe")
except PermissionError:
    print("refused")
"#;
    let scene = scene("", b, "");
    scene.grant("a", "fs_read = ['raw', 'inbox']");
    scene.grant("b", "fs_write = ['inbox']");
    assert_eq!(said(&scene.fleet().output().stderr_has(": Permission denied"), "b"), ["refused"]);
    assert_eq!(scene.list("inbox"), ["file"]);
    scene.stockade(&["run", "--config", "b.toml"]).ok().stdout_is("made\n");
}

#[test]
fn the_file_that_takes_the_fleets_output_is_on_a_route() {
    let scene = scene("print(open(f'{TOP}/raw/data').read())", "", "");
    scene.grant("a", "fs_read = ['raw']");
    scene.grant("b", "fs_read = ['.']\nfs_hide = ['raw']");
    let run = |rest: &str| scene.host_sh(&format!("\"$STOCKADE\" fleet run fleet.toml {rest}")).output();
    run("> log").code(125).stderr_has("a prints it, and the fleet's output goes to ./log");
    run("2> log").code(125);
    assert!(scene.read("log").contains("send the fleet's output to a file that no agent can read"));
    run(&format!("> {}/log 2> /dev/null", scene.outside)).code(0);
}

#[test]
fn no_agent_can_change_what_anothers_approver_runs() {
    let scene = scene("", "", "");
    let approver = scene.executable(&format!("{}/bin/approve", scene.outside), "#!/bin/sh\necho approve\n");
    scene.grant("b", &format!("[policy]\napprover = ['{approver}']"));
    scene.fleet().ok();
    scene.grant("a", &format!("fs_write = ['{}/bin']", scene.outside));
    scene.fleet().output().code(125).stderr_has("which a boxed program can change");
}
