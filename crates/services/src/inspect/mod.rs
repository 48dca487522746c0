//! Requests to inspected hosts. However the program reached one, each request takes [`Session::pipeline`].

mod batched;
mod expect;
mod front;
mod refusal;
mod request;
mod stream;
mod tunnelled;
mod upstream;

use std::io;
use std::sync::{Arc, Mutex};

use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use stockade_gate::Actor;
use stockade_policy::Site;
use tokio::io::{AsyncRead, AsyncWrite};

pub(crate) use self::front::serve;
pub(crate) use self::refusal::Refusal;
pub(crate) use self::tunnelled::check_opening;
use self::upstream::Upstreams;
use crate::body::{self, Body};
use crate::connection::{Connection, Failure};
use crate::outgoing::Outgoing;
use crate::proxy::message;
use crate::route::Target;
use crate::{Shared, denial, executor, leak, lock, rules, secrets};

/// The requests that one connection from the program makes of one site.
pub(crate) struct Session {
    shared: Arc<Shared>,
    actor: Actor,
    pub(crate) site: Site,
    upstreams: Upstreams,
    /// The server's end of a WebSocket, from its `101` until the program has been sent that.
    websocket: Mutex<Option<Upgraded>>,
    /// The request that opened it.
    opener: Mutex<Option<Outgoing>>,
}

/// How a request ends early.
enum Stop {
    Reply(Box<Response<Body>>),
    /// A kept connection closed under the request. Doing the same to the client lets it decide, as
    /// it would without us, whether the request is safe to send again.
    HangUp,
}

impl From<Response<Body>> for Stop {
    fn from(reply: Response<Body>) -> Stop {
        Stop::Reply(Box::new(reply))
    }
}

impl Session {
    /// `connection` is the gate's leave to reach `site`. Nothing is dialled yet.
    pub(crate) fn new(shared: Arc<Shared>, site: Site, connection: Connection) -> Session {
        let actor = connection.actor.clone();
        let upstreams = Upstreams::new(connection);
        Session { shared, actor, site, upstreams, websocket: Mutex::default(), opener: Mutex::default() }
    }

    /// Answers one request. An error ends its connection, or its HTTP/2 stream, with no reply.
    pub(crate) async fn answer(&self, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let wants_json = denial::wants_json(request.headers());
        match self.pipeline(request.map(body::boxed)).await {
            Ok(response) => Ok(response),
            Err(Stop::Reply(reply)) if wants_json => Ok(denial::as_json(*reply)),
            Err(Stop::Reply(reply)) => Ok(*reply),
            Err(Stop::HangUp) => Err(io::ErrorKind::ConnectionReset.into()),
        }
    }

    async fn pipeline(&self, mut request: Request<Body>) -> Result<Response<Body>, Stop> {
        let Session { shared, actor, .. } = self;
        let site = request::prepare(self, &mut request).map_err(|refusal| self.refuse(&refusal))?;
        let (request, outgoing) = rules::check(shared, actor, &site, request).await?;
        let (request, scrub) = secrets::reveal(shared, actor, &site, request).await?;
        executor::stay_awake();
        let response = upstream::exchange(self, request).await.map_err(|stop| match outgoing.refusal() {
            Some(denial) => message::failed(&self.target(), Failure::Denied(denial.clone())).into(),
            None => stop,
        })?;
        if !shared.gate.heard(&outgoing.subject) {
            return Err(Stop::HangUp);
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            *lock(&self.opener) = Some(outgoing);
        }
        executor::stay_awake();
        Ok(scrub.response(response).await)
    }

    pub(crate) fn is_websocket(&self) -> bool {
        lock(&self.opener).is_some()
    }

    /// Carries the WebSocket that the last reply opened, to its end.
    pub(crate) async fn join_websocket(&self, inside: impl AsyncRead + AsyncWrite + Unpin) {
        let opened = lock(&self.opener).take().zip(lock(&self.websocket).take());
        let Some(outside) = opened.map(|(opener, outside)| opener.guard(TokioIo::new(outside))) else {
            return;
        };
        // The server's errors are recorded where they arise, and the program's are its own business.
        let _ = secrets::join_upgraded(&self.shared, &self.site, inside, outside).await;
    }

    fn target(&self) -> Target {
        Target { host: self.site.host.clone(), port: self.site.port }
    }

    fn record(&self, refusal: &Refusal) {
        let (reason, fix) = self.explain(refusal);
        self.shared.gate.refuse(&self.actor, &self.target().subject(), &reason, Some(&fix), refusal.quiet);
    }

    /// The reason and the fix, which depend on why the host is inspected.
    fn explain(&self, refusal: &Refusal) -> (String, String) {
        let (Session { shared, site, .. }, subject) = (self, self.target().subject());
        let (mut reason, mut fix) = (refusal.reason.clone(), refusal.fix.to_owned());
        if refusal.unreadable && leak::covers(shared, &subject) {
            reason = reason.replace(
                "an inspected host takes only HTTP and WebSocket",
                "the leak meter inspects only HTTP",
            );
            fix = leak::exemption(&subject);
        } else if refusal.unreadable && !shared.gate.rules().inspects(&site.host, site.port) {
            fix = format!("add \"{subject}\" to may_receive, under [flow], if private data may go there");
        }
        (reason, fix)
    }

    /// Records the refusal, and puts it in words for the program.
    pub(crate) fn refuse(&self, refusal: &Refusal) -> Response<Body> {
        self.record(refusal);
        let (reason, fix) = self.explain(refusal);
        let mut reply = denial::reply(&self.site, &reason, Some(&fix));
        *reply.status_mut() = refusal.status;
        if refusal.status == StatusCode::BAD_REQUEST { message::last(reply) } else { reply }
    }
}
