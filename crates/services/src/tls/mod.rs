//! TLS on both sides: our certificates towards the box, and verified connections to servers.

mod authority;
mod keystore;
mod roots;

use std::io;
use std::sync::Arc;

use rustls::CertificateError as Bad;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use stockade_policy::Host;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

pub use self::authority::Authority;
pub use self::keystore::java_keystore;
pub(crate) use self::roots::Roots;
pub use self::roots::certificates_in;
use crate::Shared;
use crate::dial::DIAL_TIMEOUT;

pub(crate) const HTTP1: &[u8] = b"http/1.1";
pub(crate) const HTTP2: &[u8] = b"h2";
/// The type of the record that opens every TLS connection.
pub(crate) const HANDSHAKE_RECORD: u8 = 22;

/// Starts TLS with `host` over `stream`. Its certificate must lead to the system's roots or to `ca_files`.
/// The error's kind is `Unsupported` if the server speaks none of the protocols in `alpn`.
pub(crate) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
    shared: &Shared,
    host: &Host,
    stream: S,
    alpn: &[&[u8]],
) -> io::Result<TlsStream<S>> {
    let name = match host {
        Host::Name(name) => ServerName::try_from(name.to_string()).map_err(io::Error::other)?,
        Host::Address(address) => ServerName::from(*address),
    };
    let connector = TlsConnector::from(shared.roots.config().await?);
    let protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
    match timeout(DIAL_TIMEOUT, connector.with_alpn(protocols).connect(name, stream)).await {
        Ok(result) => result.map_err(explain),
        Err(_) => {
            Err(io::Error::other(format!("no TLS handshake within {} seconds", DIAL_TIMEOUT.as_secs())))
        }
    }
}

/// What TLS itself objected to, if that is why a stream failed.
pub(crate) fn objection(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn explain(error: io::Error) -> io::Error {
    io::Error::other(match objection(&error) {
        Some(rustls::Error::InvalidCertificate(Bad::UnknownIssuer | Bad::BadSignature)) => {
            "the server's certificate is from an issuer that this machine does not trust; \
             if you do, add the issuer's certificate to ca_files, under [network]"
                .to_owned()
        }
        Some(rustls::Error::InvalidCertificate(cause)) => format!(
            "the server's certificate is not valid: {}; \
             the server needs a current one for this name, from the system's roots or ca_files",
            flaw(cause)
        ),
        Some(rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol)) => {
            return io::Error::new(
                io::ErrorKind::Unsupported,
                "the server does not speak this version of HTTP",
            );
        }
        _ => format!("the TLS handshake failed: {error}"),
    })
}

/// It quotes nothing from the certificate: the box reads this, and takes on no label for it.
fn flaw(cause: &Bad) -> String {
    match cause {
        Bad::NotValidForNameContext { expected, .. } => {
            format!("it is not valid for name {}", expected.to_str())
        }
        Bad::ExpiredContext { .. } | Bad::NotValidYetContext { .. } | Bad::Other(_) => cause.to_string(),
        _ => format!("{cause:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, which docs/inspection.md says")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
