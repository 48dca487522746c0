//! The gateway's own errors, in the shape that the client's SDK expects.

use hyper::header::{CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::http::request::Parts;
use hyper::{Response, StatusCode};
use serde_json::{Value, json};
use stockade_gate::{Actor, Gate};
use stockade_policy::{Api, Decision, Host, Site, Subject, Url};

use crate::body::{self, Body};
use crate::denial::without_host_paths;
use crate::{GATEWAY, LOCAL_PORT};

pub(crate) struct Fault {
    status: StatusCode,
    pub(super) reason: String,
    fix: Option<String>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    /// A guard's denial, still to be recorded.
    Refused,
    /// The same, but it does not fail the run: a provider would have refused it too.
    Harmless,
    /// The gate's denial, which it has recorded.
    Denied,
    Spent,
    /// The provider's failure, which is no denial.
    Provider,
}

impl Fault {
    pub(super) fn refused(status: StatusCode, reason: impl Into<String>) -> Fault {
        Fault { status, reason: reason.into(), fix: None, kind: Kind::Refused }
    }

    pub(super) fn harmless(status: StatusCode, reason: impl Into<String>) -> Fault {
        Fault { kind: Kind::Harmless, ..Fault::refused(status, reason) }
    }

    pub(super) fn malformed(reason: impl Into<String>) -> Fault {
        Fault::harmless(StatusCode::BAD_REQUEST, reason)
    }

    pub(super) fn denied(decision: Decision) -> Fault {
        Fault {
            kind: Kind::Denied,
            fix: decision.fix,
            ..Fault::refused(StatusCode::FORBIDDEN, decision.reason)
        }
    }

    /// Its status is 400, because SDKs retry 429, and Codex retries 402 and 403 too. The figures are left to the
    /// record: pi retries any error whose text holds `500` or `429`, as "of 5000 tokens" does.
    pub(super) fn spent(mut decision: Decision) -> Fault {
        if let Some((which, _figures)) = decision.reason.split_once(": ") {
            decision.reason = which.to_owned().into();
        }
        Fault { status: StatusCode::BAD_REQUEST, kind: Kind::Spent, ..Fault::denied(decision) }
    }

    pub(super) fn provider(reason: impl Into<String>) -> Fault {
        Fault { kind: Kind::Provider, ..Fault::refused(StatusCode::BAD_GATEWAY, reason) }
    }

    pub(super) fn fix(self, fix: impl Into<String>) -> Fault {
        Fault { fix: Some(fix.into()), ..self }
    }

    /// Records a denial that the gate does not know of yet.
    pub(super) fn record(&self, gate: &Gate, actor: &Actor, head: &Parts) {
        if matches!(self.kind, Kind::Refused | Kind::Harmless) {
            let site = Site { tls: false, host: Host::Address(GATEWAY.into()), port: LOCAL_PORT };
            let url = Url::new(site.clone(), head.uri.path()).unwrap_or(Url { site, path: "/".into() });
            let subject = Subject::Http { method: head.method.to_string(), url };
            gate.refuse(actor, &subject, &self.reason, self.fix.as_deref(), self.kind == Kind::Harmless);
        }
    }

    pub(super) fn response(&self, api: Api) -> Response<Body> {
        let mut response = json_response(self.status, &self.json(api));
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        } else if self.kind != Kind::Provider {
            response.headers_mut().insert("x-should-retry", HeaderValue::from_static("false"));
        }
        response
    }

    pub(super) fn json(&self, api: Api) -> Value {
        let fix = self.fix.as_ref().map(|fix| format!(" (fix: {fix})")).unwrap_or_default();
        let message = without_host_paths(&format!("stockade: {}{fix}", self.reason));
        let (anthropic, openai, code) = match self.status.as_u16() {
            _ if self.kind == Kind::Spent => {
                ("billing_error", "insufficient_quota", Some("insufficient_quota"))
            }
            401 => ("authentication_error", "invalid_request_error", Some("invalid_api_key")),
            403 => ("permission_error", "permission_error", None),
            404 => ("not_found_error", "invalid_request_error", None),
            413 => ("request_too_large", "invalid_request_error", None),
            429 => ("rate_limit_error", "rate_limit_error", Some("rate_limit_exceeded")),
            500.. => ("api_error", "server_error", None),
            _ => ("invalid_request_error", "invalid_request_error", None),
        };
        match api {
            Api::Anthropic => json!({"type": "error", "error": {"type": anthropic, "message": message}}),
            Api::Openai => {
                json!({"error": {"message": message, "type": openai, "param": null, "code": code}})
            }
        }
    }
}

pub(super) fn json_response(status: StatusCode, value: &Value) -> Response<Body> {
    let mut response = Response::new(body::full(value.to_string()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
