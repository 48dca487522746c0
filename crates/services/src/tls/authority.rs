//! The run's own certificate authority. Its key is made in memory and is never written anywhere.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::NoServerSessionStorage;
use stockade_policy::Host;

use crate::body::BoxError;
use crate::lock;

/// A wildcard lets the program invent names. Past this many, the oldest certificate is made again when needed.
const MAX_CERTIFICATES: usize = 256;
/// Allows for a clock that is set back during the run.
const BACKDATED: Duration = Duration::from_secs(24 * 3600);
/// Browsers refuse a certificate that lasts much longer.
const LIFE: Duration = Duration::from_secs(365 * 24 * 3600);

/// Signs a certificate for each inspected host. Only this run's box trusts it.
pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    issued: Mutex<VecDeque<(Host, ServerConfig)>>,
}

impl Authority {
    pub fn new() -> io::Result<Authority> {
        let mut params = dated(CertificateParams::default(), "stockade, for one run");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = KeyPair::generate().and_then(|key| CertifiedIssuer::self_signed(params, key));
        Ok(Authority { issuer: issuer.map_err(io::Error::other)?, issued: Mutex::default() })
    }

    /// The certificate that the box must trust, as PEM.
    pub fn certificate(&self) -> String {
        self.issuer.pem()
    }

    /// What it takes to answer as `host`, in the first of the protocols in `alpn` that the client speaks.
    pub(crate) fn answer_as(&self, host: &Host, alpn: &[&[u8]]) -> io::Result<Arc<ServerConfig>> {
        let mut issued = lock(&self.issued);
        let mut config = match issued.iter().find(|(known, _)| known == host) {
            Some((_, config)) => config.clone(),
            None => {
                let config = self.issue(host).map_err(io::Error::other)?;
                issued.truncate(MAX_CERTIFICATES - 1);
                issued.push_front((host.clone(), config.clone()));
                config
            }
        };
        config.alpn_protocols = alpn.iter().map(|protocol| protocol.to_vec()).collect();
        Ok(Arc::new(config))
    }

    fn issue(&self, host: &Host) -> Result<ServerConfig, BoxError> {
        // Clients go by the alternative name. The common name has no room for a long host.
        let mut params = dated(CertificateParams::new([host.to_string()])?, "inspected by stockade");
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let mut config = ServerConfig::builder_with_provider(super::provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
        // Over loopback a resumed handshake saves next to nothing, so we keep no sessions for the program.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }
}

fn dated(mut params: CertificateParams, name: &str) -> CertificateParams {
    let now = SystemTime::now();
    (params.not_before, params.not_after) = ((now - BACKDATED).into(), (now + LIFE).into());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_certificates_are_kept() {
        let authority = Authority::new().unwrap();
        let resolver = |n: usize| {
            let config = authority.answer_as(&format!("h{n}.test").parse().unwrap(), &[]).unwrap();
            Arc::clone(&config.cert_resolver)
        };
        let first = resolver(0);
        assert!(Arc::ptr_eq(&first, &resolver(0)));
        (1..=MAX_CERTIFICATES).for_each(|n| drop(resolver(n)));
        assert!(!Arc::ptr_eq(&first, &resolver(0)));
        assert_eq!(lock(&authority.issued).len(), MAX_CERTIFICATES);
    }
}
