//! Whom we trust to vouch for a server: the system's roots, and the manifest's `ca_files`.

use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor as verify_chain;
use rustls::client::verify_server_name;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;

/// Nothing is read until the first server needs verifying.
pub(crate) struct Roots {
    extra: Vec<u8>,
    config: OnceCell<Arc<ClientConfig>>,
}

impl Roots {
    /// `extra` is PEM.
    pub(crate) fn new(extra: Vec<u8>) -> Roots {
        Roots { extra, config: OnceCell::new() }
    }

    pub(super) async fn config(&self) -> io::Result<Arc<ClientConfig>> {
        let load = || async {
            let extra = self.extra.clone();
            spawn_blocking(move || config(&extra)).await?.map_err(io::Error::other)
        };
        self.config.get_or_try_init(load).await.cloned()
    }
}

/// The certificates in a PEM file, as PEM, without whatever else it holds, such as a private key.
/// `None` if there is none, or one cannot be read.
pub fn certificates_in(pem: &[u8]) -> Option<String> {
    let mut text = String::new();
    for certificate in CertificateDer::pem_slice_iter(pem) {
        let certificate = certificate.ok()?;
        RootCertStore::empty().add(certificate.clone()).ok()?;
        let lines = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n");
        text += "-----BEGIN CERTIFICATE-----\n";
        text.extend(lines);
        text += "-----END CERTIFICATE-----\n";
    }
    (!text.is_empty()).then_some(text)
}

fn config(extra: &[u8]) -> Result<Arc<ClientConfig>, Error> {
    let named: Vec<_> = CertificateDer::pem_slice_iter(extra).flatten().collect();
    let mut roots = RootCertStore::empty();
    // A root that cannot be read vouches for nobody, and the servers that needed it fail with the fix.
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots.add_parsable_certificates(named.iter().cloned());
    let provider = super::provider();
    let verifier = Verifier { roots, named, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(Arc::new(
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth(),
    ))
}

/// The usual checks, with one addition: a server may present a certificate that is itself in `ca_files`.
/// `openssl req -x509` marks a self-signed certificate as an authority, which rustls refuses from a server.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    named: Vec<CertificateDer<'static>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(certificate)?;
        match verify_chain(&parsed, &self.roots, chain, now, self.algorithms.all) {
            // The dates are checked before this, and have errors of their own.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if format!("{cause:?}").contains("CaUsedAsEndEntity") =>
            {
                if !self.named.contains(certificate) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
            }
            result => result?,
        }
        verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
