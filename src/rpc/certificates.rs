//! Makes and reads certificates.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};

/// Nodes' clocks differ.
const BACKDATING: Duration = Duration::from_secs(3600);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
    #[error("cannot read PEM: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Name(#[from] rustls::pki_types::InvalidDnsNameError),
    #[error("there is no CA certificate")]
    NoAuthority,
}

pub fn provider() -> CryptoProvider {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds with no more than a C compiler"
    )]
    rustls::crypto::ring::default_provider()
}

/// The three parts of a TLS Secret, as PEM.
pub struct Bundle {
    pub authorities: String,
    pub certificate: String,
    pub key: String,
}

/// A certificate for the coordinator, from a new authority. The authority's key is dropped here:
/// it signs once, so there is none to steal.
pub fn issue(name: &str, lifetime: Duration) -> Result<Bundle, Error> {
    let now = SystemTime::now();
    let parameters = |common_name: &str, names: Vec<String>| {
        let mut parameters = CertificateParams::new(names)?;
        parameters
            .distinguished_name
            .push(DnType::CommonName, common_name);
        (parameters.not_before, parameters.not_after) =
            ((now - BACKDATING).into(), (now + lifetime).into());
        Ok::<_, Error>(parameters)
    };
    let mut authority = parameters(&format!("volgrow CA {:08x}", fastrand::u32(..)), Vec::new())?;
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

    let mut leaf = parameters("volgrow coordinator", vec![name.to_owned()])?;
    leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    leaf.extended_key_usages = vec![
        ExtendedKeyUsagePurpose::ServerAuth,
        ExtendedKeyUsagePurpose::ClientAuth,
    ];
    let key = KeyPair::generate()?;
    Ok(Bundle {
        authorities: authority.pem(),
        certificate: leaf.signed_by(&key, &authority)?.pem(),
        key: key.serialize_pem(),
    })
}

/// An agent's. Nothing vouches for it but the report stream that it is sent over.
pub fn self_signed() -> Result<Arc<CertifiedKey>, Error> {
    let made = rcgen::generate_simple_self_signed(["volgrow-agent".to_owned()])?;
    identity(&made.cert.pem(), &made.signing_key.serialize_pem())
}

pub fn identity(certificate: &str, key: &str) -> Result<Arc<CertifiedKey>, Error> {
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>()?;
    Ok(Arc::new(CertifiedKey::from_der(
        chain,
        PrivateKeyDer::from_pem_slice(key.as_bytes())?,
        &provider(),
    )?))
}

pub fn authorities(pem: &str) -> Result<Arc<RootCertStore>, Error> {
    let mut store = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(pem.as_bytes()) {
        store.add(certificate?)?;
    }
    if store.is_empty() {
        Err(Error::NoAuthority)
    } else {
        Ok(Arc::new(store))
    }
}
