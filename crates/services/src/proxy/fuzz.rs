//! A connection to the proxy, with two servers of our own behind it on the loopback.

#![allow(clippy::restriction, reason = "a panic is how a fuzz target fails")]

use std::sync::{Arc, LazyLock};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use stockade_gate::Actor;
use stockade_policy::Policy;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use crate::fuzz::{Open, block_on, policy, shared};
use crate::{Authority, GATEWAY, PROXY_PORT, Route, Setup, body, route};

/// The proxy's own, `a.test`'s and `b.test`'s.
static LISTENERS: LazyLock<[std::net::TcpListener; 3]> =
    LazyLock::new(|| [(); 3].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap()));

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let [_, a, b] = LISTENERS.each_ref().map(|listener| listener.local_addr().unwrap());
    policy(&format!(
        "capabilities.network = ['b.test']
         network.resolve = {{ 'a.test' = '{a}', 'b.test' = '{b}' }}
         http = [{{ host = 'a.test', allow = ['GET /ok/**', 'POST /ok/**'], deny = ['* /ok/no/**'] }}]"
    ))
});

/// Whatever the client sends, by HTTP or SOCKS, the host that has rules gets only requests that they allow.
pub fn proxy(open: Open, data: &[u8]) {
    let setup = Setup { authority: Some(Authority::new().unwrap()), ..Setup::default() };
    let shared = shared(open(POLICY.clone()), setup);
    let Route::Serve(ticket) = route::route(&shared, &Actor::default(), (GATEWAY, PROXY_PORT).into()) else {
        panic!("the proxy is not served")
    };
    let [door, ruled, plain] = &*LISTENERS;
    block_on(async {
        tokio::spawn(serve(ruled, check));
        tokio::spawn(serve(plain, |_| {}));
        let mut client = TcpStream::connect(door.local_addr().unwrap()).await.unwrap();
        tokio::spawn(route::serve(Arc::clone(&shared), ticket, door.accept().unwrap().0));
        if client.write_all(data).await.is_ok() && client.shutdown().await.is_ok() {
            let _ = tokio::io::copy(&mut client, &mut tokio::io::sink()).await;
        }
    });
}

fn check(request: &Request<Incoming>) {
    let names: Vec<_> = request.uri().path().split('/').collect();
    assert!(["GET", "HEAD", "POST"].contains(&request.method().as_str()), "{request:?}");
    assert!(names.starts_with(&["", "ok"]) && !names.contains(&".."), "{request:?}");
    assert!(!names.get(2).is_some_and(|name| name.eq_ignore_ascii_case("no")), "{request:?}");
    assert!(request.uri().authority().is_none(), "{request:?}");
    let hosts: Vec<_> = request.headers().get_all("host").iter().collect();
    assert!(hosts == ["a.test"] || hosts == ["a.test:443"], "{request:?}");
}

async fn serve(listener: &std::net::TcpListener, check: fn(&Request<Incoming>)) {
    listener.set_nonblocking(true).unwrap();
    let listener = TcpListener::from_std(listener.try_clone().unwrap()).unwrap();
    let answer = move |request: Request<Incoming>| async move {
        check(&request);
        request.into_body().collect().await.map(|_| Response::new(body::full("ok")))
    };
    while let Ok((stream, _)) = listener.accept().await {
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(answer)));
    }
}
