//! What inspection itself refuses, before any rule is asked.

use std::fmt::Display;

use hyper::StatusCode;
use stockade_gate::Actor;

use crate::Shared;
use crate::route::Target;

pub(crate) struct Refusal {
    pub(super) status: StatusCode,
    pub(super) reason: String,
    pub(super) fix: &'static str,
    /// It is refused only because the host is inspected.
    pub(super) unreadable: bool,
    /// Honest clients do this too, so it never fails a run.
    pub(super) quiet: bool,
}

impl Refusal {
    pub(super) fn new(reason: impl Display, fix: &'static str) -> Refusal {
        Refusal {
            status: StatusCode::FORBIDDEN,
            reason: reason.to_string(),
            fix,
            unreadable: false,
            quiet: false,
        }
    }

    /// A request that a server might read differently than we do.
    pub(crate) fn malformed(reason: impl Display) -> Refusal {
        let fix = "have the program send a well-formed request";
        Refusal { status: StatusCode::BAD_REQUEST, ..Refusal::new(reason, fix) }
    }

    /// Something that no rule could be applied to.
    pub(super) fn unreadable(what: impl Display) -> Refusal {
        let refusal = Refusal::new(
            format!("{what}, and an inspected host takes only HTTP and WebSocket"),
            "use HTTP, or take this host and port out of [[http]], [[git]] and [secrets] and list it in network",
        );
        Refusal { unreadable: true, ..refusal }
    }

    /// `source` names another site than the one that the connection is to.
    pub(super) fn other_site(source: &str, named: impl Display) -> Refusal {
        Refusal::new(
            format!("{source} names {named}, which is not where the connection goes"),
            "have the program connect to the host that it names; resolve, under [network], can give that an address",
        )
    }

    pub(super) fn certificate(what: impl Display) -> Refusal {
        Refusal::new(
            format!("{what}: it may not trust the run's certificate authority"),
            "have it trust the file that $SSL_CERT_FILE names; a client that pins certificates cannot use an inspected host",
        )
    }

    pub(super) fn quiet(self) -> Refusal {
        Refusal { quiet: true, ..self }
    }

    pub(super) fn record(&self, shared: &Shared, actor: &Actor, target: &Target) {
        shared.gate.refuse(actor, &target.subject(), &self.reason, Some(self.fix), self.quiet);
    }
}
