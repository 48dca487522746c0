//! Finds the GraphQL documents in an HTTP request. Whatever a server might read in another way is refused.

use hyper::Method;
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, UPGRADE};
use hyper::http::request::Parts;
use serde_json::{Map, Value};
use stockade_policy::RootField;
use tokio::sync::Semaphore;

use super::buffer::Buffered;
use super::document::Fields;
use super::overrides::form_text;
use super::{Unread, json};

const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_BATCH: usize = 100;
const JSON: &str = "application/json";
const DOCUMENT: &str = "application/graphql";
const PERSISTED: &str = "a persisted query cannot be checked; send the query's text, and no id or hash";

/// A parsed body is many times its size, so one is parsed at a time.
static PARSERS: Semaphore = Semaphore::const_new(1);

enum Form {
    Query(String),
    Json,
    Document,
}

pub(super) async fn read(head: &mut Parts, body: &mut Buffered) -> Result<Vec<RootField>, Unread> {
    let form = form(head)?;
    while body.read().await? {
        if matches!(form, Form::Query(_)) && !body.bytes().is_empty() {
            return Err("GraphQL by GET takes no body".into());
        } else if body.bytes().len() > MAX_BODY_BYTES {
            return Err("the GraphQL request is larger than 2 MiB".into());
        }
    }
    let bytes = body.take();
    *body = Buffered::whole(bytes.clone());
    let permit = PARSERS.acquire().await.map_err(|_| Unread::Busy)?;
    let parse = move || {
        let _permit = permit;
        let mut fields = Fields::default();
        match form {
            Form::Query(query) => add_request(&mut fields, from_query(&query)?)?,
            Form::Document => {
                fields.add(str::from_utf8(&bytes).map_err(|_| "the query is not UTF-8")?, &Map::new())?
            }
            Form::Json => match json::parse(&bytes)? {
                Value::Array(batch) if (1..=MAX_BATCH).contains(&batch.len()) => {
                    batch.into_iter().try_for_each(|request| add_request(&mut fields, request))?;
                }
                Value::Array(_) => return Err("a batch holds 1 to 100 requests".into()),
                request => add_request(&mut fields, request)?,
            },
        }
        Ok(fields.found)
    };
    tokio::task::spawn_blocking(parse).await.unwrap_or(Err(Unread::Busy))
}

fn form(head: &mut Parts) -> Result<Form, Unread> {
    let query = head.uri.query().unwrap_or_default();
    if head.headers.contains_key(UPGRADE) {
        return Err("GraphQL over a WebSocket cannot be checked; send it by POST".into());
    } else if head.headers.get_all(CONTENT_ENCODING).iter().any(|coding| coding != "identity") {
        return Err("a compressed GraphQL request cannot be checked".into());
    } else if head.method == Method::GET {
        return Ok(Form::Query(query.to_owned()));
    } else if !query.is_empty() {
        return Err("GraphQL by POST takes no query in its URL".into());
    }
    let mut types = head.headers.get_all(CONTENT_TYPE).iter().map(HeaderValue::as_bytes);
    let is_document = types.any(|name| name.split(|byte| *byte == b';').next() == Some(DOCUMENT.as_bytes()));
    // The server is told how we read the body. As a form, or in another charset, it could say something else.
    head.headers.insert(CONTENT_TYPE, HeaderValue::from_static(if is_document { DOCUMENT } else { JSON }));
    Ok(if is_document { Form::Document } else { Form::Json })
}

fn from_query(query: &str) -> Result<Value, &'static str> {
    let mut request = Map::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        // Some servers also split a query at `;`.
        if pair.contains(';') || request.insert(form_text(name), form_text(value).into()).is_some() {
            return Err("the URL has a `;`, or the same parameter twice");
        }
    }
    Ok(request.into())
}

fn add_request(fields: &mut Fields, request: Value) -> Result<(), Unread> {
    let Value::Object(mut request) = request else { return Err("a GraphQL request is a JSON object".into()) };
    let (variables, extensions) =
        (object(request.remove("variables"))?, object(request.remove("extensions"))?);
    // Every operation is checked, whichever is named.
    request.remove("operationName");
    let query = request.remove("query");
    if extensions.keys().any(|key| key.to_ascii_lowercase().starts_with("persisted")) {
        return Err(PERSISTED.into());
    }
    match query {
        Some(Value::String(query)) if request.is_empty() => fields.add(&query, &variables),
        Some(Value::String(_)) => {
            Err("a GraphQL request may hold only query, variables, operationName and extensions".into())
        }
        None if !request.is_empty() => Err(PERSISTED.into()),
        _ => Err("the GraphQL request has no query".into()),
    }
}

/// An object, which may be left out or written as a string.
fn object(value: Option<Value>) -> Result<Map<String, Value>, &'static str> {
    let value = match value {
        Some(Value::String(text)) if !text.is_empty() => json::parse(text.as_bytes())?,
        None | Some(Value::String(_)) => Value::Null,
        Some(value) => value,
    };
    match value {
        Value::Null => Ok(Map::new()),
        Value::Object(object) => Ok(object),
        _ => Err("variables and extensions are JSON objects"),
    }
}
