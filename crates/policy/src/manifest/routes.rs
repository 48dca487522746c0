//! Reads `[[models]]`.

use super::entry::{Entry, Part, part};
use super::field::Field;
use super::keys::Kind;
use super::{sources, values};
use crate::text::is_unsafe;
use crate::{
    Api, Caller, Error, KeySource, ModelRoute, Money, PersonalData, Policy, Price, Template, Url, keylike,
};

const MAX_NAME: usize = 64;
/// With the bound on a model's name, this bounds the time of one match.
const MAX_GLOB: usize = 256;

/// What people copy along from a `curl` example.
const ENDPOINTS: &[&str] = &["/chat/completions", "/v1/messages", "/responses", "/embeddings"];

#[rustfmt::skip]
pub(super) const PARTS: &[Part] = &[
    part("name", Kind::Text, "The route's name, in records and for `fallback`."),
    part("api", Kind::Choice(Api::WORDS), "The protocol that the provider speaks.").needed("\"openai\", or \"anthropic\""),
    part("url", Kind::Text, "The base URL, as the provider's SDK takes it. Absent: the provider's own."),
    part("key", Kind::Sources, "Where the key comes from: env:NAME, file:PATH or command:LINE. Of a list, the first that is set."),
    part("optional", Kind::Switch(false), "Whether the route is left out when none of its env: keys is set."),
    part("fallback", Kind::Text, "The route to try on a connection error, a 429 or a 5xx."),
    part("allow", Kind::List, "The models that it takes, as globs. Absent: any."),
    part("price", Kind::Table(PRICE), "US dollars for a million tokens."),
    part("personal_data", Kind::Choice(PersonalData::WORDS), "What becomes of personal data. Pictures and files need \"allow\"."),
    part("private_data", Kind::Switch(true), "Whether private data may go to this provider."),
    part("hosted_tools", Kind::List, "The provider's own tools that a call may use, as globs."),
];

const PRICE: &[Part] = &[
    part("input", Kind::Usd, "For input.").needed("2.5"),
    part("output", Kind::Usd, "For output.").needed("10.0"),
    part("cache_read", Kind::Usd, "For input read from the cache. Absent: as `input`."),
    part(
        "cache_write",
        Kind::Usd,
        "For input written to the cache. Absent: as `input`, times 1.25 for anthropic.",
    ),
];

/// A file's routes replace all before them. A profile's yield to a file's, and join those of other profiles,
/// unless they are `[]`.
pub(super) fn set(policy: &mut Policy, field: &Field) -> Result<(), Error> {
    let is_profile = field.origin().is_built_in();
    if is_profile && !policy.declared_models.iter().all(|route| route.origin.is_built_in()) {
        return Ok(());
    }
    let (declared, in_use) = read(field)?;
    let stays = |old: &ModelRoute| {
        is_profile && !declared.is_empty() && declared.iter().all(|new| new.name != old.name)
    };
    policy.models.retain(stays);
    policy.declared_models.retain(stays);
    policy.models.splice(..0, in_use);
    policy.declared_models.splice(..0, declared);
    Ok(())
}

/// All the routes, and those in use.
fn read(field: &Field) -> Result<(Vec<ModelRoute>, Vec<ModelRoute>), Error> {
    let tables = field.tables()?;
    let entries =
        tables.iter().map(|table| Entry::new("[[models]]", table, PARTS)).collect::<Result<Vec<_>, _>>()?;
    let mut taken = Vec::new();
    for entry in &entries {
        match entry.map("name", |field| field.read(name))? {
            Some(name) if taken.contains(&name) => {
                let error = Error::new(format!("two routes are named `{name}`"));
                return Err(entry.at("name", error.hint("give each route a name of its own")));
            }
            name => taken.extend(name),
        }
    }
    let (mut routes, mut unset) = (Vec::new(), Vec::new());
    for entry in &entries {
        let route = route(entry, &mut taken)?;
        if is_left_out(entry, &route, field.caller)? {
            unset.push(route.name.clone());
        }
        routes.push(route);
    }
    for (entry, route) in entries.iter().zip(&routes) {
        check_fallback(route, &routes).map_err(|error| entry.at("fallback", error))?;
    }
    let declared = routes.clone();
    for name in unset {
        let next = routes.extract_if(.., |route| route.name == name).last().and_then(|route| route.fallback);
        for route in routes.iter_mut().filter(|route| route.fallback.as_ref() == Some(&name)) {
            route.fallback.clone_from(&next);
        }
    }
    Ok((declared, routes))
}

fn route(entry: &Entry, taken: &mut Vec<String>) -> Result<ModelRoute, Error> {
    let api = entry.need("api")?.choice(Api::WORDS, Api::from_word)?;
    let own_url = match api {
        Api::Openai => "https://api.openai.com/v1",
        Api::Anthropic => "https://api.anthropic.com",
    };
    let written = entry.map("url", |field| field.read(|text| filled_url(text, field.caller)))?;
    let personal_data = |field: &Field| field.choice(PersonalData::WORDS, PersonalData::from_word);
    Ok(ModelRoute {
        name: entry.map("name", |field| field.read(name))?.unwrap_or_else(|| new_name(api, taken)),
        api,
        url: written.map_or_else(|| url(own_url), Ok)?,
        key: entry.map("key", sources::one_or_more)?.unwrap_or_default(),
        fallback: entry.map("fallback", |field| field.read(name))?,
        allow: entry.map("allow", |field| field.each(glob))?,
        price: entry.map("price", |field| price(field, api))?,
        personal_data: entry.map("personal_data", personal_data)?.unwrap_or_default(),
        private_data: entry.map("private_data", Field::switch)?.unwrap_or(true),
        hosted_tools: entry.each("hosted_tools", glob)?,
        origin: entry.origin(),
    })
}

fn is_left_out(entry: &Entry, route: &ModelRoute, caller: &Caller) -> Result<bool, Error> {
    if entry.map("optional", Field::switch)? != Some(true) {
        return Ok(false);
    }
    if route.key.is_empty() || !route.key.iter().all(|key| matches!(key, KeySource::Env(_))) {
        let error = Error::new("`optional` needs a `key` whose sources are all env:NAME");
        return Err(entry.at("optional", error.hint("remove it, or take the key from a variable")));
    }
    Ok(!route.key.iter().any(|key| matches!(key, KeySource::Env(name) if caller.var(name).is_some())))
}

fn name(text: &str) -> Result<String, Error> {
    let name = text.trim();
    if name.is_empty() || name.len() > MAX_NAME || name.contains(is_unsafe) {
        return Err(Error::new("this cannot be a route's name")
            .hint(format!("use 1 to {MAX_NAME} bytes of visible text")));
    }
    Ok(name.to_owned())
}

/// `openai`, then `openai-2`.
fn new_name(api: Api, taken: &mut Vec<String>) -> String {
    let mut names = std::iter::once(api.to_string()).chain((2..).map(|number| format!("{api}-{number}")));
    let name = names.find(|name| !taken.contains(name)).unwrap_or_default();
    taken.push(name.clone());
    name
}

/// A URL is shown and recorded, so it may take no key from a variable.
fn filled_url(text: &str, caller: &Caller) -> Result<Url, Error> {
    match Template::parse(text)?.variables().find(|name| keylike::name(name)) {
        Some(name) => {
            Err(Error::new(format!("{name} looks like a key, and a route's `url` cannot hold one"))
                .hint(format!("write key = \"env:{name}\"")))
        }
        None => url(&values::fill(text, caller)?),
    }
}

fn url(text: &str) -> Result<Url, Error> {
    let text = text.trim();
    if text.contains('@') && !text.contains("/@") {
        return Err(Error::new("a route's `url` cannot carry a user name or a password")
            .hint("put the key in a variable, and write key = \"env:NAME\""));
    }
    if text.contains(['?', '#']) {
        return Err(Error::new("a route's `url` cannot have a query").hint("end it before the `?` or `#`"));
    }
    if let Some(endpoint) = ENDPOINTS.iter().find(|endpoint| text.trim_end_matches('/').ends_with(*endpoint))
    {
        return Err(Error::new("a route's `url` is the base of all its endpoints")
            .hint(format!("remove {endpoint} from its end")));
    }
    if !text.contains("://") {
        return Err(Error::new("a route's `url` starts with https:// or http://")
            .hint("write it as the provider's SDK takes it: \"https://llm.example/v1\""));
    }
    let Url { site, path } = text.parse()?;
    Ok(Url { site, path: path.trim_end_matches('/').to_owned() })
}

pub(super) fn glob(text: &str) -> Result<String, Error> {
    match text.trim() {
        glob if glob.is_empty() || glob.len() > MAX_GLOB || glob.contains(is_unsafe) => {
            Err(Error::new(format!("a name here is 1 to {MAX_GLOB} bytes of visible text")))
        }
        glob if glob.contains(',') => Err(Error::new(format!("`{glob}` looks like several names"))
            .hint("give each name as an entry of its own")),
        glob => Ok(glob.to_owned()),
    }
}

fn price(field: &Field, api: Api) -> Result<Price, Error> {
    let entry = Entry::new("`price`", field, PRICE)?;
    let input = entry.need("input")?.usd()?;
    let surcharge = if api == Api::Anthropic { input.0.div_ceil(4) } else { 0 };
    Ok(Price {
        input,
        output: entry.need("output")?.usd()?,
        cache_read: entry.map("cache_read", Field::usd)?.unwrap_or(input),
        cache_write: entry.map("cache_write", Field::usd)?.unwrap_or(Money(input.0 + surcharge)),
    })
}

fn check_fallback(route: &ModelRoute, routes: &[ModelRoute]) -> Result<(), Error> {
    let next = |route: &ModelRoute| routes.iter().find(|other| Some(&other.name) == route.fallback.as_ref());
    let Some(name) = &route.fallback else { return Ok(()) };
    let Some(fallback) = next(route) else {
        let others: Vec<_> = routes.iter().map(|other| &*other.name).filter(|it| *it != route.name).collect();
        let hint = match others.as_slice() {
            [] => format!("add a [[models]] table with name = \"{name}\" to this file, or remove `fallback`"),
            _ => format!("the other routes are `{}`", others.join("`, `")),
        };
        return Err(Error::new(format!("there is no route `{name}` to fall back to")).hint(hint));
    };
    if fallback.api != route.api {
        return Err(Error::new(format!(
            "the fallback `{name}` has api = \"{}\", and this route has \"{}\"",
            fallback.api, route.api
        ))
        .hint("calls are not translated; name a route with the same api"));
    }
    let mut chain = std::iter::successors(Some(fallback), |route| next(route)).take(routes.len());
    if chain.any(|later| later.name == route.name) {
        return Err(Error::new(format!("`fallback` goes round in a cycle, back to `{}`", route.name))
            .hint("remove `fallback` from the last route to try"));
    }
    Ok(())
}
