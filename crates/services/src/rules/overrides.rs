//! Headers and parameters that have a server take a request for another one.

use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use stockade_policy::http_method;

use super::Unread;

const METHOD_HEADERS: [&str; 3] = ["x-http-method-override", "x-http-method", "x-method-override"];
const METHOD_PARAMETERS: [&str; 3] = ["_method", ".method", "$httpmethod"];
const PATH_HEADERS: [&str; 3] = ["x-original-url", "x-rewrite-url", "x-override-url"];

/// The other method that the request may be taken for.
pub(super) fn method(head: &Parts) -> Result<Option<String>, Unread> {
    // CGI spells both a dash and an underscore as an underscore.
    let is_among =
        |name: &str, names: &[&str]| name.starts_with('x') && names.contains(&&*name.replace('_', "-"));
    if head.headers.keys().any(|name| is_among(name.as_str(), &PATH_HEADERS)) {
        return Err("a header such as X-Original-URL would replace the path".into());
    }
    let headers = head.headers.iter().filter(|(name, _)| is_among(name.as_str(), &METHOD_HEADERS));
    let in_headers = headers.map(|(_, value)| String::from_utf8_lossy(value.as_bytes()).into_owned());
    let pairs =
        head.uri.query().unwrap_or_default().split(['&', ';']).filter_map(|pair| pair.split_once('='));
    let in_query = pairs.filter_map(|(name, value)| {
        let name = form_text(name).trim().to_ascii_lowercase();
        (METHOD_PARAMETERS.contains(&&*name) || is_among(&name, &METHOD_HEADERS)).then(|| form_text(value))
    });
    let mut named = in_headers.chain(in_query).map(|name| http_method(name.trim()).ok());
    match named.next() {
        None => Ok(None),
        Some(Some(first)) if named.all(|other| other.as_ref() == Some(&first)) => Ok(Some(first)),
        Some(_) => Err("it overrides its method, and not with the name of one method".into()),
    }
}

/// Decodes a name or a value of a query.
pub(super) fn form_text(text: &str) -> String {
    percent_decode_str(&text.replace('+', " ")).decode_utf8_lossy().into_owned()
}
