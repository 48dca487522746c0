//! The fleet file's errors, and the bounds of its schemas.

use serde_json::{Value, json};

use super::{A_TO_B, RAW, check, fleet};
use crate::support::World;

#[test]
fn an_error_names_its_line_and_its_fix() {
    let world = World::new();
    world.write("remote.json", r#"{"items": {"$ref": "https://a.test/s"}}"#);
    world.write("broken.json", "{");
    world.write("tree.json", r##"{"anyOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}}]}"##);
    world.write("anchor.json", r##"{"$anchor": "top", "items": {"$ref": "#top"}}"##);
    world.write("inner.json", r#"{"items": {"$id": "inner"}}"#);
    let channel = |more: &str| format!("{A_TO_B}{more}");
    let cases = [
        ("[[nevr]]".to_owned(), 5, "did you mean `never`?"),
        ("[capabilities]".into(), 5, "belongs in an agent's manifest"),
        ("[agents.c]".into(), 5, "add config = "),
        ("[agents.c]\nconfig = 'gone.toml'".into(), 6, "cannot read"),
        ("[agents.'c d']".into(), 5, "letters, digits"),
        ("[limits]\nmax_memory_mb = 1".into(), 6, "unknown key"),
        ("[[channels]]\nfrom = 'a'\nto = 'bb'".into(), 7, "the nearest is `b`"),
        ("[[channels]]\nfrom = 'a'\nto = 'a'".into(), 7, "name another agent"),
        (channel(A_TO_B), 10, "keep one"),
        (channel("filtr = 'ask'"), 8, "did you mean `filter`?"),
        (channel("filter = 'schema'"), 8, "schema:FILE.json"),
        (channel("filter = ['ask', 'schema:remote.json']"), 8, "outside its own file"),
        (channel("filter = 'schema:broken.json'"), 8, "not valid JSON"),
        (channel("filter = 'schema:tree.json'"), 8, "refers to itself"),
        (channel("filter = 'schema:anchor.json'"), 8, "no path in it"),
        (channel("filter = 'schema:inner.json'"), 8, "an inner `$id`"),
        (channel("max_message_kb = 2000"), 8, "from 1 to 1024"),
        ("[[never]]\nfrom = './raw'".into(), 6, "write \"read:./raw\""),
        ("[[never]]\nfrom = 'read:raw'\nto = 'b'".into(), 7, "write \"agent:b\""),
        ("[[never]]\nfrom = 'read:raw'\nto = 'read:x'".into(), 7, "cannot name `read:`"),
        (format!("{RAW}unless = ['shema']"), 8, "use \"schema\""),
    ];
    for (rest, line, words) in cases {
        fleet(&world, &["", ""], &rest);
        check(&world, &[]).code(2).stdout_is("").stderr_has(&format!("fleet.toml:{line}:")).stderr_has(words);
    }
    fleet(
        &world,
        &["[[models]]\napi = 'openai'\nurl = 'http://localhost:9000'"],
        "[limits]\nmax_cost_usd = 1",
    );
    check(&world, &[]).code(2).stderr_has("has no price");
    fleet(&world, &["\nnetwrk = 1"], "");
    check(&world, &[]).code(2).stderr_has("a.toml:2:");
    fleet(&world, &["capabilities.fs_write = ['b.toml']", ""], "");
    check(&world, &[]).code(2).stderr_has("could rewrite this");
    for (key, words) in [
        ("unguarded = true", "remove that key"),
        ("backend = 'landlock'", "use the native backend"),
        ("nested = 'mounts'", "use nested = \"userns\""),
    ] {
        fleet(&world, &[&format!("agent.{key}")], "");
        check(&world, &[]).code(2).stderr_has("[agents.a]").stderr_has(words);
    }
    world.stockade(&["audit", "--config", "fleet.toml"]).output().code(2).stderr_has("stockade fleet check");
}

#[test]
fn a_byte_order_mark_and_crlf_are_accepted() {
    let world = World::new();
    fleet(&world, &["", ""], &format!("{A_TO_B}filter = 'schema:s.json'\n"));
    world.write("s.json", "\u{feff}{\r\n\"type\": \"null\"}");
    world.write("fleet.toml", format!("\u{feff}{}", world.read("fleet.toml").replace('\n', "\r\n")));
    assert_eq!(check(&world, &["--json"]).code(0).json()["channels"][0]["max_bytes"], 4);
}

#[test]
fn a_schema_counts_only_if_it_bounds_everything() {
    let world = World::new();
    let never = "[[never]]\nfrom = 'agent:a'\nto = 'agent:b'\nunless = ['schema']";
    fleet(&world, &["", ""], &format!("{A_TO_B}filter = 'schema:s.json'\n{never}"));
    let bound = |schema: &Value| {
        world.write("s.json", schema.to_string());
        check(&world, &["--json"]).json()["never"][0]["relies_on"][0]["max_bytes"].as_u64()
    };
    let text = json!({"type": "string", "maxLength": 2});
    let object = json!({"type": "object", "properties": {"k": text}, "additionalProperties": false});
    // Each with its longest message.
    let bounded = [
        (text.clone(), json!("\u{1}\u{1}")),
        (object.clone(), json!({"k": "\u{1}\u{1}"})),
        (json!({"type": "integer", "minimum": -99, "maximum": 5}), json!(-99.0)),
        (json!({"type": "number", "minimum": -1, "maximum": 1}), json!(-2.2250738585072014e-308)),
        (json!({"type": "array", "maxItems": 2, "items": {"enum": ["a", "bc"]}}), json!(["bc", "bc"])),
        (json!({"$ref": "#/$defs/t", "$defs": {"t": text}}), json!("\u{1}\u{1}")),
        (json!({"anyOf": [{"type": "null"}, text]}), json!("\u{1}\u{1}")),
    ];
    for (schema, longest) in bounded {
        let length = longest.to_string().len() as u64;
        assert!(bound(&schema).is_some_and(|bound| (length..length + 2).contains(&bound)), "{schema}");
    }
    let with = |key: &str, value: Value| {
        let mut schema = object.clone();
        schema[key] = value;
        schema
    };
    let unbounded = [
        json!(true),
        json!({"maxLength": 2}),
        json!({"type": ["string", "array"], "maxLength": 2}),
        json!({"type": "integer", "maximum": 5}),
        json!({"type": "array", "items": text}),
        json!({"type": "array", "maxItems": 1, "items": text, "prefixItems": [true]}),
        json!({"anyOf": [true, text]}),
        json!({"$ref": "#/$defs/any", "const": 1, "$defs": {"any": {}}}),
        with("additionalProperties", text.clone()),
        with("patternProperties", json!({".": true})),
        with("$schema", json!("http://json-schema.org/draft-06/schema#")),
    ];
    for schema in unbounded {
        assert_eq!(bound(&schema), None, "{schema}");
    }
}
