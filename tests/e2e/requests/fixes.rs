//! Each fix that a refusal prints, applied as printed, ends that denial.

use toml_edit::{DocumentMut, Item, Value};

use super::git::Forge;
use super::graphql::query;
use super::{Api, OK, request};
use crate::support::World;

/// Edits the manifest as a person would who follows the fix in `text`.
#[track_caller]
fn apply(world: &World, text: &str) {
    let fix = text
        .split_once("fix: ")
        .unwrap_or_else(|| panic!("no fix in {text}"))
        .1
        .lines()
        .next()
        .unwrap()
        .trim();
    let mut manifest = world.read("../box.toml");
    for step in fix.split("; then ") {
        if let Some(table) = step.strip_prefix("add a table: ") {
            manifest += &format!("\n{}\n", table.replacen(" with ", "\n", 1).replacen(" and ", "\n", 1));
            continue;
        }
        let mut document: DocumentMut = manifest.parse().unwrap();
        let words: Vec<_> = step.split('"').collect();
        let (entry, place) = (words[1], words[2].split([' ', ',']).collect::<Vec<_>>());
        let (name, id) = if step.contains("[[git]]") { ("git", "repo") } else { ("http", "host") };
        let tables: Vec<_> = document[name].as_array_of_tables_mut().unwrap().iter_mut().collect();
        let mut tables = tables.into_iter();
        if step.starts_with("remove") {
            let lists = tables.filter_map(|table| table.get_mut(place[2])?.as_array_mut());
            lists.for_each(|list| list.retain(|value| value.as_str() != Some(entry)));
        } else {
            let table = tables.find(|table| table[id].as_str() == place.last().copied()).unwrap();
            let table = if step.contains("[http.graphql]") {
                table["graphql"].as_table_mut().unwrap()
            } else {
                table
            };
            let list = table.entry(place[2]).or_insert(Item::Value(Value::Array(Default::default())));
            list.as_array_mut().unwrap().push(entry);
        }
        manifest = document.to_string();
    }
    world.manifest(manifest);
}

#[test]
fn each_fix_for_a_request_ends_its_denial_and_little_else() {
    let tables = "[[git]]\nrepo = 'other.test/a'\n\
        [[http]]\nhost = 'api.test'\nallow = ['GET /a']\ndeny = ['* /no/**', 'PUT /no/x']\n\
        [http.graphql]\nqueries = ['repository']\narguments = { owner = 'acme' }\n";
    let api = Api::new(tables);
    for refused in [
        request("POST /b/c?d", &[]),
        request("GET /**/*", &[]),
        request("GET /x%2fy;z/%22%5c'${A}%1b%ff/", &[]),
        request("PUT /no/x", &[]),
        request("GET /a", &["-H", "X-HTTP-Method-Override: DELETE"]),
        vec!["https://other.test/release.zip".into()],
        query("query A { viewer { id } } mutation B { a b }"),
        query("{ repository(owner: \"other\") { id } }"),
        query("{ repository { id } organization(owner: \"x\") { id } }"),
    ] {
        api.rules(tables);
        apply(&api.world, &api.curl(&[], std::slice::from_ref(&refused))[0]);
        api.expect(&[
            (refused, OK),
            (request("GET /z/z", &[]), "no rule"),
            (query("{ z }"), "not in queries"),
        ]);
    }
}

#[test]
fn each_fix_for_git_ends_its_denial() {
    let forge = Forge::new("[[git]]\nrepo = 'git.test/acme/app'");
    let clone = "git clone -q https://git.test/acme/other.git && cd other";
    for script in [clone, &format!("{clone} && git tag v1 && git push origin v1 HEAD:new :agent/old")] {
        apply(&forge.world, &forge.sh(script).stderr);
        forge.sh(script).code(0);
    }
}
