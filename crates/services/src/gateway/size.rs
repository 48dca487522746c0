//! How many tokens a request may take, in and out, and how to make it take fewer.

use serde_json::{Map, Value};
use stockade_policy::ModelRoute;

use super::json::Lenient;
use super::{Endpoint, Fault};

/// Every key by which some server takes an output cap, and a number of replies.
pub(super) const CAPS: [&str; 5] =
    ["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict"];
const CHOICES: [&str; 3] = ["n", "best_of", "n_cmpl"];
const MAX_CHOICES: u64 = 128;
/// The smallest `budget_tokens` that Messages takes. The cap must be above it.
const LEAST_THINKING: u64 = 1024;
/// The smallest cap that Responses takes.
const LEAST_RESPONSE: u64 = 16;

/// Providers scale a picture down, so its tokens do not follow its bytes.
const PICTURE: Tokens = Tokens { likely: 1600, most: 8000 };
/// Of an encoded file or of sealed reasoning, about this many bytes make a token.
const ENCODED_BYTES_PER_TOKEN: u64 = 16;

#[derive(Clone, Copy, Default)]
pub(super) struct Tokens {
    pub(super) likely: u64,
    pub(super) most: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Size {
    pub(super) input: Tokens,
    /// The cap that the request sets, for each choice.
    pub(super) max_output: Option<u64>,
    pub(super) least_output: u64,
    pub(super) choices: u64,
}

impl std::ops::AddAssign for Tokens {
    fn add_assign(&mut self, other: Tokens) {
        self.likely = self.likely.saturating_add(other.likely);
        self.most = self.most.saturating_add(other.most);
    }
}

impl Size {
    /// `stored` is what a request is taken to bring back, if it names input that the provider keeps.
    pub(super) fn of(endpoint: Endpoint, body: &Value, stored: u64) -> Result<Size, Fault> {
        let is_number = |key: &&&str| matches!(body.at(key), Value::Null | Value::Number(_));
        if let Some(key) = CAPS.iter().chain(&CHOICES).find(|key| !is_number(key)) {
            return Err(Fault::malformed(format!("`{key}` must be a number")));
        }
        let choices = CHOICES.iter().filter_map(|key| body.number(key)).fold(1, u64::max);
        if choices > MAX_CHOICES {
            return Err(Fault::malformed(format!("a call may ask for {MAX_CHOICES} choices at most")));
        }
        let mut input = tokens(body, true);
        if ["previous_response_id", "conversation"].iter().any(|key| !body.at(key).is_null()) {
            input += Tokens { likely: stored, most: stored };
        }
        let max_output = asked_cap(endpoint, body);
        let least = match endpoint {
            Endpoint::Responses => LEAST_RESPONSE,
            Endpoint::Messages if body.at("thinking").number("budget_tokens").is_some() => LEAST_THINKING + 1,
            _ => 1,
        };
        Ok(Size { input, max_output, least_output: least.min(max_output.unwrap_or(least)), choices })
    }
}

/// The keys that this API itself has for its cap.
fn own_caps(endpoint: Endpoint) -> &'static [&'static str] {
    match endpoint {
        Endpoint::Chat => &["max_tokens", "max_completion_tokens"],
        Endpoint::Responses => &["max_output_tokens"],
        Endpoint::Messages => &["max_tokens"],
        Endpoint::Embeddings | Endpoint::CountMessages | Endpoint::CountResponses => &[],
    }
}

/// We cannot know which of several caps a server heeds, so the largest counts. To some, 0 and -1 mean none.
fn asked_cap(endpoint: Endpoint, body: &Value) -> Option<u64> {
    let is_set = |key: &&&str| !body.at(key).is_null();
    if own_caps(endpoint).is_empty() {
        return Some(0);
    }
    own_caps(endpoint).iter().find(is_set)?;
    CAPS.iter()
        .filter(is_set)
        .try_fold(0, |most, key| Some(body.number(key).filter(|cap| *cap > 0)?.max(most)))
}

/// Makes the request ask for `cap` tokens at most.
pub(super) fn cap(endpoint: Endpoint, route: &ModelRoute, body: &mut Value, cap: u64) {
    let own = own_caps(endpoint);
    if own.is_empty() || asked_cap(endpoint, body).is_some_and(|asked| asked <= cap) {
        return;
    }
    let is_over =
        |key: &&str| !body.at(key).is_null() && !body.number(key).is_some_and(|n| (1..=cap).contains(&n));
    let mut keys: Vec<&str> = CAPS.into_iter().filter(is_over).collect();
    if own.iter().all(|key| body.at(key).is_null()) {
        keys.extend(if is_openai(route, body.text("model")) { own.last() } else { own.first() });
    }
    let too_much_thought = body.at("thinking").number("budget_tokens").is_some_and(|budget| budget >= cap);
    let Some(fields) = body.as_object_mut() else { return };
    fields.extend(keys.into_iter().map(|key| (key.to_owned(), cap.into())));
    if too_much_thought && let Some(Value::Object(thinking)) = fields.get_mut("thinking") {
        thinking.insert("budget_tokens".into(), (cap / 2).max(LEAST_THINKING).into());
    }
}

/// OpenAI's newer models refuse `max_tokens`, while many other servers ignore `max_completion_tokens`.
fn is_openai(route: &ModelRoute, model: &str) -> bool {
    let host = route.url.site.host.to_string();
    let is_numbered =
        |family| model.strip_prefix(family).is_some_and(|rest| rest.starts_with(char::is_numeric));
    [".openai.com", ".azure.com"].iter().any(|end| host.ends_with(end))
        || is_numbered("gpt-")
        || is_numbered("o")
}

/// No token is shorter than a byte. `in_content` holds while `value` is where an API has its own parts:
/// anywhere else, such as in a tool's input, what looks like a picture is read as text.
fn tokens(value: &Value, in_content: bool) -> Tokens {
    let mut sum = Tokens { likely: 1, most: 2 };
    match value {
        Value::String(text) => sum += text_tokens(text),
        Value::Array(items) => items.iter().for_each(|item| sum += tokens(item, in_content)),
        Value::Object(fields) => sum += object_tokens(fields, in_content),
        Value::Number(number) => sum.most += number.to_string().len() as u64,
        Value::Null | Value::Bool(_) => {}
    }
    sum
}

fn object_tokens(fields: &Map<String, Value>, in_content: bool) -> Tokens {
    let kind = fields.get("type").and_then(Value::as_str).filter(|_| in_content);
    let mut sum = Tokens::default();
    for (key, value) in fields {
        let is_content =
            matches!(key.as_str(), "messages" | "input" | "content" | "output") && value.is_array();
        sum += match (kind, key.as_str()) {
            (Some("image"), "source") | (Some("image_url" | "input_image"), "image_url" | "file_id") => {
                PICTURE
            }
            (Some("document"), "source") if value.text("type") == "base64" => encoded_tokens(value),
            (Some("file" | "input_file" | "input_audio"), "file" | "file_data" | "input_audio")
            | (Some("reasoning" | "thinking"), "encrypted_content" | "signature") => encoded_tokens(value),
            _ => tokens(value, in_content && is_content),
        };
        sum += Tokens { likely: key.len() as u64 / 8, most: key.len() as u64 };
    }
    sum
}

fn encoded_tokens(value: &Value) -> Tokens {
    let most = tokens(value, false).most;
    Tokens { likely: most / ENCODED_BYTES_PER_TOKEN, most }
}

/// Words take about a token for four bytes. Digits, signs and other scripts take more.
pub(super) fn text_tokens(text: &str) -> Tokens {
    let bytes = text.len() as u64;
    // Summed as bytes and without branches, so that many are tested at once.
    let is_dense = |byte: &u8| u8::from(!byte.is_ascii_lowercase() & (*byte != b' '));
    let dense: u64 =
        text.as_bytes().chunks(128).map(|block| u64::from(block.iter().map(is_dense).sum::<u8>())).sum();
    Tokens { likely: (bytes + dense).div_ceil(4), most: bytes }
}
