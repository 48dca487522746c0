//! G6: a server that hands the value back gives the box only its placeholder.

use super::*;

/// Runs `script`, and gives its output with `TOKEN` in place of the placeholder.
fn seen(mirror: &Mirror, script: &str) -> String {
    let output = mirror.sh(&format!("echo $TOKEN; {script}")).ok();
    let (placeholder, rest) = output.stdout.split_once('\n').unwrap();
    let rest = rest.replace(placeholder, "TOKEN");
    assert!(mirror.requests().iter().any(|request| request["headers"]["x-token"] == VALUE));
    mirror.assert_unseen(output);
    rest
}

#[test]
fn g6_the_head_the_trailers_and_a_body_in_pieces_are_scrubbed() {
    let mirror = Mirror::start();
    let head = seen(&mirror, "get --http1.1 -i https://api.test/head");
    assert!(head.contains(": TOKEN\r\n"), "{head}");
    let split = seen(&mirror, "get --http2 -H 'TE: trailers' -i https://api.test/split");
    assert!(split.contains("<TOKEN>") && split.contains("x-late: TOKEN"), "{split}");
    // A value that is fit for a header's name.
    let output = mirror.sh("get --http1.1 -i https://api.test/head").env("REAL", CORE).ok();
    assert!(!output.stdout.to_lowercase().contains(&CORE.to_lowercase()), "{output}");
}

#[test]
fn g6_encoded_forms_are_scrubbed() {
    let mirror = Mirror::start();
    let decode =
        "tail -n 6 | tr _- /+ | while read -r line || [ -n \"$line\" ]; do echo $line | base64 -d; done";
    let forms =
        seen(&mirror, &format!("get https://api.test/forms | tee forms | head -n 5; <forms {decode}"));
    assert_eq!(forms.matches("STOCKADE").count() + forms.matches("TOKEN").count(), 9, "{forms}");
}

#[test]
fn g6_compressed_bodies_are_scrubbed_or_withheld() {
    let mirror = Mirror::start();
    let script = "for path in gzip deflate dribble; do get --compressed https://api.test/$path; done";
    assert_eq!(seen(&mirror, script), "<TOKEN>".repeat(3));
    assert_eq!(mirror.last()["headers"]["accept-encoding"], "gzip");
    assert_eq!(seen(&mirror, "get --compressed -w %{http_code} https://api.test/nothing"), "200");
    seen(&mirror, "get --compressed -I https://api.test/nothing");
    assert_eq!(mirror.last()["headers"]["accept-encoding"], "identity");
    let script = "get https://api.test/bomb | gunzip >large; wc -c <large; tr -d '\\0' <large";
    assert_eq!(seen(&mirror, script), format!("{}\nTOKEN", 3_000_000 + VALUE.len()));
    let brotli = seen(&mirror, "get -w %{http_code} https://api.test/brotli");
    assert!(brotli.contains("cannot be checked for secrets") && brotli.ends_with("502"), "{brotli}");
}

#[test]
fn w19_a_stored_gzip_file_arrives_byte_for_byte() {
    let mirror = Mirror::start();
    mirror.world.host_sh("seq 50000 | gzip | tee ../outside/stored.gz >expected").ok();
    mirror.sh("get https://api.test/stored | cmp - expected").ok();
    // Past 10 MiB only what it unpacks to is the same.
    let mut noise = vec![0; 10 << 20];
    fastrand::Rng::with_seed(19).fill(&mut noise);
    mirror.world.write("noise", noise);
    mirror.world.host_sh("gzip -1 <noise | tee ../outside/stored.gz >expected").ok();
    mirror.sh("get https://api.test/stored >got; gunzip <got | cmp - noise; ! cmp -s got expected").ok();
}

#[test]
fn g6_ranges_are_true_and_cannot_piece_the_value_together() {
    let mirror = Mirror::start();
    let get = |range: &str| format!("get -r {range} https://api.test/range");
    let pieces: Vec<_> = (499..535).step_by(6).map(|at| get(&format!("{at}-{}", at + 5))).collect();
    assert_eq!(seen(&mirror, &pieces.join(";")), ".TOKEN,,,");
    for header in ["x-ms-range", "Request-Range", "Range:bytes=0-0 -H x-ms-range"] {
        let script = pieces.join(";").replace("-r ", &format!("-H {header}:bytes="));
        assert_eq!(seen(&mirror, &script), ".TOKEN,,,");
    }
    let told = |range| format!("{} -w ' %{{http_code}} %header{{content-range}};'", get(range));
    let script = ["0-2", "-2", "1030-", "1029-5000", "1040-"].map(told).join(";");
    let expected = "... 206 bytes 0-2/1032;,, 206 bytes 1030-1031/1032;,, 206 bytes 1030-1031/1032;\
                    ,,, 206 bytes 1029-1031/1032; 416 bytes */1032;";
    assert_eq!(seen(&mirror, &script), expected);
    assert!(seen(&mirror, &get("500-505,506-540")).contains(".TOKEN,"));
    // A part that got no margin is withheld, however it was asked for.
    for header in ["X-Own-Range:bytes=500-510", "Range:500-510"] {
        assert!(seen(&mirror, &format!("get -H {header} https://api.test/range")).contains("withheld"));
    }
    assert!(seen(&mirror, "get -H X-Own-Range:bytes=0- https://api.test/range").contains(".TOKEN,"));
    // PostgREST counts rows with the same headers.
    assert_eq!(seen(&mirror, "get --compressed -H Range:0-24 https://api.test/rows"), "<TOKEN>");
}

#[test]
fn an_event_arrives_before_the_next_is_sent_even_if_it_ends_like_the_start_of_the_value() {
    let mirror = Mirror::start();
    for flag in ["", "--compressed"] {
        let script = format!(
            "get -N {flag} https://api.test/events | {{ read -r line; echo $line; get https://api.test/resume; cat; }}"
        );
        assert_eq!(seen(&mirror, &script).trim_end(), "data: Zq7\n\ndata: TOKEN");
    }
}

#[test]
fn bytes_that_a_server_wants_an_answer_to_are_not_held_for_good() {
    let mirror = Mirror::start();
    let script = "get -N https://api.test/prompt | { head -c 4; get https://api.test/resume; cat; }";
    assert!(seen(&mirror, script).starts_with("> ZqOCKADE"));
}

#[test]
fn g6_websocket_messages_are_scrubbed_across_frames() {
    let mirror = Mirror::start();
    mirror.world.write(
        "client.py",
        r#"
import asyncio, os, websockets
async def main():
    headers = {"X-Token": os.environ["TOKEN"]}
    async with websockets.connect("wss://api.test/socket", additional_headers=headers) as socket:
        print(await socket.recv(), await socket.recv(), (await socket.recv())[70000:].decode())
        await socket.send("done")
        await socket.wait_closed()
        print(socket.close_reason)
asyncio.run(main())"#,
    );
    let library = cached("boto");
    mirror.secret_from("env:REAL", &format!("fs_read = ['{library}']"));
    let output = seen(&mirror, &format!("PYTHONPATH={library} {PYTHON} -B client.py"));
    assert_eq!(output, "TOKEN TOKEN TOKEN\nTOKEN\n");
    assert!(mirror.last()["headers"]["sec-websocket-extensions"].is_null());
}

#[test]
fn only_so_many_websocket_frames_wait() {
    let mirror = Mirror::start();
    let open = "-H 'Connection: Upgrade' -H 'Upgrade: websocket' -H 'Sec-WebSocket-Key: a2V5'";
    let after = |frames: usize| {
        let script = format!("get --http1.1 {open} https://api.test/socket?{frames} | wc -c");
        seen(&mirror, &script).trim().parse::<usize>().unwrap()
    };
    assert_eq!(after(65_000), 2 * 65_002 + VALUE.len());
    assert!(after(65_536) <= 2);
}
