//! Finds what in a request is not text: pictures, sound and files.

use serde_json::Value;

use super::shape::{Object, Place, is_set, word};

/// What a request holds.
#[derive(Default)]
pub struct Media {
    /// The first thing that cannot be read as text, in words.
    pub first: Option<&'static str>,
    /// One is given by a URL, which the provider would fetch.
    pub fetched: bool,
}

impl Media {
    pub fn of(request: &Value) -> Media {
        let mut media = Media::default();
        media.search(request, Place::Request);
        media
    }

    fn search(&mut self, value: &Value, place: Place) {
        match value {
            _ if place == Place::Data => {}
            Value::Array(items) => items.iter().for_each(|item| self.search(item, place)),
            Value::Object(object) => {
                let kind = word(object, "type");
                if let Some(what) = by_type(object, kind) {
                    self.first.get_or_insert(what);
                    // A part's own `url`, as some servers take it.
                    self.fetched |= object.get("url").is_some_and(is_remote);
                }
                let place = place.of(kind);
                for (name, field) in object.iter().filter(|(_, field)| is_set(field)) {
                    if place != Place::Variables {
                        self.field(name, field);
                    }
                    self.search(field, place.field(name));
                }
            }
            _ => {}
        }
    }

    /// Parts of an unknown type are known by their fields.
    fn field(&mut self, name: &str, field: &Value) {
        let (what, fetched) = match name {
            "image_url" | "images" => (PICTURE, is_remote(field)),
            "audio_url" | "input_audio" => (SOUND, is_remote(field)),
            "video_url" => (VIDEO, is_remote(field)),
            // Some servers take a URL where the API has a file's id or its bytes.
            "file_url" | "file_uri" | "document_url" | "file_data" | "inline_data" => {
                (FILE, is_remote(field))
            }
            // An id alone is no file: citations hold them too.
            "file_id" if is_remote(field) => (FILE, true),
            "source" => match field.as_object() {
                Some(source) if matches!(word(source, "type"), "base64" | "file" | "url") => {
                    (FILE, source.get("url").is_some_and(is_remote))
                }
                _ => return,
            },
            _ => return,
        };
        self.first.get_or_insert(what);
        self.fetched |= fetched;
    }
}

const PICTURE: &str = "a picture";
const SOUND: &str = "sound";
const VIDEO: &str = "a video";
const FILE: &str = "a file";

fn by_type(object: &Object, kind: &str) -> Option<&'static str> {
    match kind {
        "image" | "image_url" | "image_file" | "input_image" | "computer_screenshot" => Some(PICTURE),
        "image_generation_call" => object.get("result").is_some_and(is_set).then_some(PICTURE),
        "audio" | "audio_url" | "input_audio" => Some(SOUND),
        "video" | "video_url" | "input_video" => Some(VIDEO),
        "file" | "input_file" | "container_upload" | "base64" => Some(FILE),
        "document" => (!object.get("source").and_then(Value::as_object).is_some_and(is_text)).then_some(FILE),
        _ => None,
    }
}

/// A document given as plain text is screened as any other text.
fn is_text(source: &Object) -> bool {
    matches!(word(source, "type"), "text" | "content")
}

/// Whether a picture's or file's address is anything but the thing itself, as a `data:` URL or in base64.
fn is_remote(address: &Value) -> bool {
    match address {
        Value::String(text) => !text.starts_with("data:") && (text.contains(':') || text.contains('.')),
        Value::Array(items) => items.iter().any(is_remote),
        Value::Object(object) => ["url", "data"].iter().any(|name| object.get(*name).is_some_and(is_remote)),
        _ => false,
    }
}

/// Whether an Embeddings `input` holds token numbers, which are text that cannot be read here.
pub fn is_tokens(input: &Value) -> bool {
    input.as_array().is_some_and(|items| items.iter().any(|item| item.is_number() || is_tokens(item)))
}
