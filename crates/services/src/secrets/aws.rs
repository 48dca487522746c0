//! Signs again, with the real key, a request that was signed with a placeholder (AWS Signature Version 4).

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningInstructions,
    SigningSettings, UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use hyper::Uri;
use hyper::body::Body as _;
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use percent_encoding::percent_decode_str;
use stockade_gate::digest;
use tokio::task::spawn_blocking;

use super::Entry;
use super::forms::{Forms, percent};
use super::held::{self, MAX_HELD_BYTES};
use super::request::Refusal;
use crate::body::{self, Body};

const ALGORITHM: &str = "AWS4-HMAC-SHA256";
/// The signer panics on a URI that grows past 64 KiB as it is encoded.
const MAX_URI_BYTES: usize = 16 * 1024;
/// What a presigned URL's query says about its own signature.
const FIELDS: [&str; 6] = [
    "X-Amz-Algorithm",
    "X-Amz-Credential",
    "X-Amz-Date",
    "X-Amz-Expires",
    "X-Amz-SignedHeaders",
    "X-Amz-Signature",
];

/// Whether a secret of this name is a signing key, which no honest client sends.
pub(super) fn only_signs(name: &str) -> bool {
    name.contains("SECRET_ACCESS_KEY")
}

/// What a request says about its signature.
struct Claim {
    key_id: String,
    region: String,
    service: String,
    headers: String,
    signature: String,
    time: SystemTime,
    /// Only a presigned URL has it.
    expires: Option<Duration>,
}

pub(super) struct Signer<'a> {
    key: &'a Entry,
    /// The hash of the body, or the word that stands for it.
    payload: String,
}

/// Finds which of `secrets` is to sign this request, if any. Call it before the request is changed.
pub(super) async fn examine<'a>(
    head: &Parts,
    body: Body,
    secrets: &[&'a Entry],
) -> Result<(Body, Option<Signer<'a>>), Refusal> {
    let Some(credential) = credential(head).filter(|_| !secrets.is_empty()) else { return Ok((body, None)) };
    let key_id = secrets.iter().find(|entry| credential.contains(&entry.placeholder));
    let Some(claim) = Claim::of(head) else {
        return if key_id.is_some() { Err(unreadable()) } else { Ok((body, None)) };
    };
    let (body, payload) = match header_text(head, "x-amz-content-sha256") {
        Some(payload) => (body, payload.to_owned()),
        None if claim.expires.is_some() && claim.is_s3() => (body, "UNSIGNED-PAYLOAD".to_owned()),
        None => hash(body).await?,
    };
    if key_id.is_some() && head.uri.path_and_query().is_some_and(|url| url.as_str().len() > MAX_URI_BYTES) {
        return Err(unreadable());
    }
    let made_it = |entry: &&&Entry| {
        claim.sign(head, &entry.placeholder, &payload).is_some_and(|(_, made)| made == claim.signature)
    };
    // A client may have signed a header that speaks only of its connection to us. Then the name has to do.
    let mut named = secrets.iter().filter(|entry| key_id.is_some() && only_signs(&entry.secret.name));
    let by_name = named.next().filter(|_| named.next().is_none());
    let Some(key) = secrets.iter().find(made_it).or(by_name) else {
        let reason = "the key id is a placeholder, but no secret for this host made the signature".into();
        let fix = "declare the secret key too, as [secrets.AWS_SECRET_ACCESS_KEY], with the same hosts";
        return if key_id.is_some() { Err(Refusal { reason, fix }) } else { Ok((body, None)) };
    };
    if payload.starts_with("STREAMING-AWS4-") {
        return Err(Refusal {
            reason: "each chunk of the body has a signature of its own, which stockade cannot make again"
                .into(),
            fix: "turn off chunked or payload signing in the client",
        });
    }
    Ok((body, Some(Signer { key, payload })))
}

impl Signer<'_> {
    /// The new signature is as good as the key for this one request, so it is added to `forms`.
    pub(super) fn sign(self, head: &mut Parts, forms: &mut Forms) -> Result<(), Refusal> {
        let claim = Claim::of(head).ok_or_else(unreadable)?;
        let (changes, signature) = claim.sign(head, &self.key.value, &self.payload).ok_or_else(unreadable)?;
        forms.add(&signature, &claim.signature);
        let (headers, fields) = changes.into_parts();
        for new in headers {
            head.headers.insert(new.name(), HeaderValue::try_from(new.value()).map_err(|_| unreadable())?);
        }
        if !fields.is_empty() {
            let fields =
                fields.iter().map(|(name, value)| format!("{name}={}", percent(&**value, "-._~", true)));
            let query: Vec<_> = other_fields(head).map(str::to_owned).chain(fields).collect();
            let uri = Uri::try_from(format!("{}?{}", head.uri.path(), query.join("&")));
            head.uri = uri.map_err(|_| unreadable())?;
        }
        Ok(())
    }
}

fn unreadable() -> Refusal {
    Refusal {
        reason: format!(
            "its AWS signature cannot be made again: that takes a well-formed {ALGORITHM}, \
             and a URL of at most {MAX_URI_BYTES} bytes"
        ),
        fix: "have the client use Signature Version 4, not 2 or 4A",
    }
}

async fn hash(body: Body) -> Result<(Body, String), Refusal> {
    if body.is_end_stream() {
        return Ok((body, digest(&[])));
    }
    let refusal = || Refusal {
        reason: format!(
            "its body is needed whole for signing, and broke off or is over {MAX_HELD_BYTES} bytes"
        ),
        fix: "have the client send the header x-amz-content-sha256",
    };
    let bytes = held::hold(body).await.map_err(|_| refusal())?;
    let body = body::full(bytes.clone());
    Ok((body, spawn_blocking(move || digest(&bytes)).await.map_err(|_| refusal())?))
}

/// The text that holds the key id, in any version of AWS's signatures.
fn credential(head: &Parts) -> Option<String> {
    let authorization = header_text(head, header::AUTHORIZATION.as_str());
    let authorization = authorization.filter(|text| text.starts_with("AWS4-") || text.starts_with("AWS "));
    authorization
        .map(str::to_owned)
        .or_else(|| field(head, "X-Amz-Credential").or(field(head, "AWSAccessKeyId")))
}

fn header_text<'a>(head: &'a Parts, name: &str) -> Option<&'a str> {
    head.headers.get(name)?.to_str().ok()
}

fn field(head: &Parts, name: &str) -> Option<String> {
    let value = head.uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(percent_decode_str(value).decode_utf8().ok()?.into_owned())
}

/// The query, without [`FIELDS`].
fn other_fields(head: &Parts) -> impl Iterator<Item = &str> {
    let pairs = head.uri.query().unwrap_or_default().split('&');
    pairs.filter(|pair| !pair.is_empty() && !FIELDS.contains(&pair.split('=').next().unwrap_or_default()))
}

impl Claim {
    fn of(head: &Parts) -> Option<Claim> {
        let signed =
            header_text(head, header::AUTHORIZATION.as_str()).and_then(|a| a.strip_prefix(ALGORITHM));
        let part = |name: &str| match signed {
            Some(parts) => parts
                .split(',')
                .find_map(|part| Some(part.trim().strip_prefix(name)?.strip_prefix('=')?.into())),
            None => field(head, &format!("X-Amz-{name}")),
        };
        let (date, expires) = match signed {
            Some(_) => (header_text(head, "x-amz-date")?.to_owned(), None),
            None if part("Algorithm")? != ALGORITHM => return None,
            None => (part("Date")?, Some(Duration::from_secs(part("Expires")?.parse().ok()?))),
        };
        let time = Offset::UTC.to_timestamp(DateTime::strptime("%Y%m%dT%H%M%SZ", date).ok()?).ok()?;
        let credential = part("Credential")?;
        let ["aws4_request", service, region, _, key_id] = *credential.rsplitn(5, '/').collect::<Vec<_>>()
        else {
            return None;
        };
        Some(Claim {
            key_id: key_id.into(),
            region: region.into(),
            service: service.into(),
            headers: part("SignedHeaders")?,
            signature: part("Signature")?,
            time: SystemTime::UNIX_EPOCH + Duration::from_secs(time.as_second().try_into().ok()?),
            expires,
        })
    }

    fn is_s3(&self) -> bool {
        self.service.starts_with("s3")
    }

    /// Signs what the claim covers with `key`. Gives the changes to the request, and the signature.
    fn sign(&self, head: &Parts, key: &str, payload: &str) -> Option<(SigningInstructions, String)> {
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        settings.expires_in = self.expires;
        if self.expires.is_some() {
            settings.signature_location = SignatureLocation::QueryParams;
        }
        let mut path = head.uri.path().to_owned();
        if self.is_s3() {
            // S3 signs the object's name in one spelling, however the request spells it.
            path = percent(percent_decode_str(&path).collect::<Vec<_>>(), "-._~/", true);
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let uri = format!("https://host{path}?{}", other_fields(head).collect::<Vec<_>>().join("&"));
        let is_signed = |name: &str| name == "host" || self.headers.split(';').any(|signed| signed == name);
        let headers = head.headers.iter().filter(|(name, _)| is_signed(name.as_str()));
        let headers =
            headers.map(|(name, value)| Some((name.as_str(), str::from_utf8(value.as_bytes()).ok()?)));
        let headers: Vec<_> = headers.collect::<Option<_>>()?;
        let scope = self.key_id.len() + self.region.len() + self.service.len();
        if uri.len() + scope + self.headers.len() > MAX_URI_BYTES {
            return None;
        }
        let identity = Credentials::new(&self.key_id, key, None, None, "stockade").into();
        let params = SigningParams::builder().identity(&identity).region(&self.region).name(&self.service);
        let params = params.time(self.time).settings(settings).build().ok()?.into();
        let payload = SignableBody::Precomputed(payload.to_owned());
        let request = SignableRequest::new(head.method.as_str(), uri, headers.into_iter(), payload).ok()?;
        Some(sign(request, &params).ok()?.into_parts())
    }
}

#[cfg(test)]
mod tests {
    use hyper::Request;

    use super::*;

    #[test]
    fn no_claim_makes_the_signer_panic() {
        let mut random = fastrand::Rng::with_seed(4);
        let long = "é!".repeat(2500);
        let odd = ["", "s3", "/", "%", "%FF", "%0A", "é", "+", "=", ";", "&", "..", "*", "0", &long];
        let dates = ["20270105T100000Z", "99991230T000000Z", "19700101T000000Z", "00010101T000000Z", "2027"];
        let mut signed = 0;
        for _ in 0..400 {
            let (date, presigned) = (dates[random.usize(..dates.len())], random.bool());
            let mut any = || odd[random.usize(..odd.len())];
            let credential = format!("Credential={}/x/{}/{}/aws4_request", any(), any(), any());
            let (headers, path) =
                (format!("SignedHeaders=a;{}", any()), format!("/{}{}?{}", any(), any(), any()));
            let request = Request::builder().header("a", any()).header("x-amz-date", date);
            let request = if presigned {
                let fixed =
                    format!("X-Amz-Algorithm={ALGORITHM}&X-Amz-Date={date}&X-Amz-Expires={}", u64::MAX);
                request.uri(format!("{path}&{fixed}&X-Amz-{credential}&X-Amz-{headers}&X-Amz-Signature=0"))
            } else {
                let request = request.uri(if any() == "*" { "*" } else { &path });
                request.header("authorization", format!("{ALGORITHM} {credential}, {headers}, Signature=0"))
            };
            let Ok((head, ())) = request.body(()).map(Request::into_parts) else { continue };
            signed += Claim::of(&head).and_then(|claim| claim.sign(&head, "key", any())).iter().count();
        }
        assert!(signed > 50, "{signed}");
    }
}
