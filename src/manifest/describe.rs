//! Routes and rules in words, for `audit` and for the question of trust.

use stockade_policy::{
    GitRule, GraphqlRule, HttpRule, ModelRoute, Origin, Policy, Price, Template, shell_line,
};

pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}

pub fn command(words: &[Template]) -> Option<String> {
    (!words.is_empty()).then(|| shell_line(words.iter().map(Template::written)))
}

pub fn approver(policy: &Policy) -> Option<String> {
    (!policy.approver.is_empty())
        .then(|| shell_line(policy.approver.iter().map(|word| word.to_string_lossy())))
}

/// A route's settings but for its name, its URL and its key.
pub fn route_settings(route: &ModelRoute) -> Vec<(&'static str, String)> {
    let ModelRoute {
        name: _,
        api: _,
        url: _,
        key: _,
        origin: _,
        fallback,
        allow,
        price,
        personal_data,
        private_data,
        hosted_tools,
    } = route;
    let price = price.map(|Price { input, output, cache_read, cache_write }| {
        format!("{input} in, {output} out, {cache_read} cache read, {cache_write} cache write, for a million")
    });
    [
        ("allow", Some(allow.as_ref().map_or("any model".to_owned(), list))),
        ("personal_data", Some(personal_data.to_string())),
        ("private_data", (!private_data).then(|| private_data.to_string())),
        ("hosted_tools", (!hosted_tools.is_empty()).then(|| list(hosted_tools))),
        ("fallback", fallback.clone()),
        ("price", price),
    ]
    .into_iter()
    .filter_map(|(key, value)| Some((key, value?)))
    .collect()
}

/// A route on one line, without its key.
pub fn route(route: &ModelRoute) -> String {
    let settings: String =
        route_settings(route).iter().map(|(key, value)| format!("; {key}: {value}")).collect();
    format!("{}: {} at {}{settings}", route.name, route.api, route.url)
}

/// A line for each thing that the table says.
pub fn http(rule: &HttpRule) -> Vec<(String, &Origin)> {
    let HttpRule { host, allow, deny, graphql, origin } = rule;
    let mut lines = Vec::new();
    for (verb, patterns) in [("allow", allow), ("deny", deny)] {
        lines.extend(patterns.iter().map(|it| (format!("{host}: {verb} {}", it.value), &it.origin)));
    }
    if let Some(GraphqlRule { path, queries, mutations, arguments }) = graphql {
        let arguments = list(arguments.iter().map(|(name, value)| format!("{name} = {value}")));
        let (queries, mutations) = (list(queries), list(mutations));
        let fields = format!("queries: {queries}; mutations: {mutations}; arguments: {arguments}");
        lines.push((format!("{host}: GraphQL at {path}; {fields}"), origin));
    }
    if lines.is_empty() {
        lines.push((format!("{host}: allow nothing"), origin));
    }
    lines
}

pub fn git(rule: &GitRule) -> String {
    let GitRule { repo, push, delete, origin: _ } = rule;
    format!("{repo}: fetch; push: {}; delete: {}", list(push), list(delete))
}
