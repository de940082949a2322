//! The certificate authority with which the cache answers HTTPS. Each process makes its own, and its
//! key is only ever in that process's memory.

use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    /// Every host's certificate is for this key.
    server_key: KeyPair,
}

impl Authority {
    pub fn get() -> Result<&'static Self> {
        static AUTHORITY: LazyLock<Result<Authority, rcgen::Error>> = LazyLock::new(Authority::new);
        AUTHORITY.as_ref().map_err(|error| anyhow!("cannot make a certificate: {error}"))
    }

    fn new() -> Result<Self, rcgen::Error> {
        let mut params = CertificateParams::default();
        // A client looks an issuer up by its name, and a saved container may hold an earlier one.
        let name = format!("drydock download cache {}", uuid::Uuid::new_v4().simple());
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate()?)?;
        Ok(Self { issuer, server_key: KeyPair::generate()? })
    }

    /// Its certificate, for a container to trust.
    pub fn pem(&self) -> String {
        self.issuer.pem()
    }

    /// Accepts TLS connections as `host`.
    pub fn acceptor(&self, host: &str) -> Result<TlsAcceptor> {
        let mut params = CertificateParams::new([host.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, "drydock download cache");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 insists on this.
        params.use_authority_key_identifier_extension = true;
        // Some clients refuse two certificates with one issuer and one serial number.
        params.serial_number = Some(uuid::Uuid::new_v4().as_bytes().to_vec().into());
        let certificate = params.signed_by(&self.server_key, &self.issuer)?;
        let key = PrivatePkcs8KeyDer::from(self.server_key.serialize_der());
        let provider = Arc::new(crate::tls::provider());
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.der().clone()], key.into())?;
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config).into())
    }
}
