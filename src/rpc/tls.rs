//! Who trusts whom.
//!
//! | Call | The server proves itself by | The client proves itself by |
//! |---|---|---|
//! | agent to coordinator | a certificate for the coordinator's name, from the CA | a token, inside the stream |
//! | coordinator to agent | the certificate that the agent sent over that stream | the coordinator's certificate |

use std::sync::Arc;

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, RootCertStore,
    ServerConfig, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::{
        NoServerSessionStorage, ParsedCertificate, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::TLS13,
};

pub use super::certificates::Error;
use super::certificates::provider;

/// A client's settings, with the name that it expects.
pub type ClientTls = (Arc<ClientConfig>, ServerName<'static>);

/// How to recognise the coordinator.
#[derive(Clone, Debug)]
pub struct Trust {
    authorities: Arc<RootCertStore>,
    name: ServerName<'static>,
    clients: Arc<dyn ClientCertVerifier>,
}

impl Trust {
    pub fn new(authorities_pem: &str, coordinator_name: &str) -> Result<Self, Error> {
        let authorities = super::certificates::authorities(authorities_pem)?;
        let clients =
            WebPkiClientVerifier::builder_with_provider(authorities.clone(), provider().into())
                .build()
                .map_err(|_| Error::NoAuthority)?;
        Ok(Self {
            authorities,
            name: coordinator_name.to_owned().try_into()?,
            clients,
        })
    }

    /// Whether agents would accept `identity`, both as a server and as a client.
    pub fn check(&self, identity: &CertifiedKey) -> Result<(), Error> {
        let (leaf, now) = (identity.end_entity_cert()?, UnixTime::now());
        let parsed = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.authorities,
            &identity.cert[1..],
            now,
            algorithms().all,
        )?;
        Ok(self
            .verify_client_cert(leaf, &identity.cert[1..], now)
            .map(drop)?)
    }

    pub fn agent_client(&self) -> Result<ClientTls, Error> {
        let config = client()?
            .with_root_certificates(self.authorities.clone())
            .with_no_client_auth();
        Ok((with_http2(config), self.name.clone()))
    }

    pub fn agent_server(&self, identity: Arc<CertifiedKey>) -> Result<Arc<ServerConfig>, Error> {
        server(identity, Arc::new(self.clone()))
    }
}

pub fn coordinator_server(identity: Arc<CertifiedKey>) -> Result<Arc<ServerConfig>, Error> {
    server(identity, WebPkiClientVerifier::no_client_auth())
}

pub fn coordinator_client(
    identity: Arc<CertifiedKey>,
    agent_certificate: &[u8],
) -> Result<ClientTls, Error> {
    let config = client()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Pinned(agent_certificate.to_vec())))
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    Ok((with_http2(config), "volgrow-agent".try_into()?))
}

fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

fn client() -> Result<rustls::ConfigBuilder<ClientConfig, rustls::WantsVerifier>, Error> {
    Ok(ClientConfig::builder_with_provider(provider().into()).with_protocol_versions(&[&TLS13])?)
}

fn with_http2(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.alpn_protocols = vec![b"h2".to_vec()];
    Arc::new(config)
}

fn server(
    identity: Arc<CertifiedKey>,
    clients: Arc<dyn ClientCertVerifier>,
) -> Result<Arc<ServerConfig>, Error> {
    let mut config = ServerConfig::builder_with_provider(provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(clients)
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    config.alpn_protocols = vec![b"h2".to_vec()];
    // A resumed session would skip the check of the client's certificate.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    Ok(Arc::new(config))
}

/// The three methods that both kinds of verifier share: the peer must hold its certificate's key.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            verify_tls12_signature(message, certificate, signature, &algorithms())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, rustls::Error> {
            verify_tls13_signature(message, certificate, signature, &algorithms())
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            algorithms().supported_schemes()
        }
    };
}

impl ClientCertVerifier for Trust {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    /// The name matters too: a user's CA may also sign for others.
    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let verified = self.clients.verify_client_cert(leaf, chain, now)?;
        verify_server_name(&ParsedCertificate::try_from(leaf)?, &self.name).map(|()| verified)
    }

    verify_signatures!();
}

#[derive(Debug)]
struct Pinned(Vec<u8>);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if **leaf == self.0 {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(CertificateError::UnknownIssuer.into())
        }
    }

    verify_signatures!();
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::{super::certificates, *};

    const NAME: &str = "volgrow-coordinator.volgrow.svc";

    fn issue(name: &str) -> (String, Arc<CertifiedKey>) {
        let bundle = certificates::issue(name, Duration::from_secs(60)).unwrap();
        (
            bundle.authorities,
            certificates::identity(&bundle.certificate, &bundle.key).unwrap(),
        )
    }

    /// Whether both sides complete a handshake.
    async fn shake(server: Arc<ServerConfig>, (client, name): ClientTls) -> bool {
        let (near, far) = tokio::io::duplex(1 << 16);
        let accept = tokio_rustls::TlsAcceptor::from(server).accept(far);
        let (accepted, connected) = tokio::join!(
            accept,
            tokio_rustls::TlsConnector::from(client).connect(name, near)
        );
        accepted.is_ok() && connected.is_ok()
    }

    #[tokio::test]
    async fn only_the_coordinator_can_call_an_agent() {
        let ((authority, coordinator), (shared_authority, bystander)) =
            (issue(NAME), issue("other.volgrow.svc"));
        let trust = Trust::new(&(authority + &shared_authority), NAME).unwrap();
        let agent = certificates::self_signed().unwrap();
        let call = |caller| {
            shake(
                trust.agent_server(agent.clone()).unwrap(),
                coordinator_client(caller, &agent.cert[0]).unwrap(),
            )
        };

        assert!(call(coordinator).await);
        assert!(!call(agent.clone()).await, "an agent's own certificate");
        assert!(!call(bystander).await, "another name from a trusted CA");
        assert!(!call(issue(NAME).1).await, "the right name from another CA");
    }

    #[tokio::test]
    async fn neither_side_talks_to_an_impostor() {
        let (authority, coordinator) = issue(NAME);
        let trust = Trust::new(&authority, NAME).unwrap();
        assert!(
            shake(
                coordinator_server(coordinator.clone()).unwrap(),
                trust.agent_client().unwrap()
            )
            .await
        );
        assert!(
            !shake(
                coordinator_server(issue(NAME).1).unwrap(),
                trust.agent_client().unwrap()
            )
            .await
        );

        let (agent, impostor) = (
            certificates::self_signed().unwrap(),
            certificates::self_signed().unwrap(),
        );
        assert!(
            !shake(
                trust.agent_server(impostor).unwrap(),
                coordinator_client(coordinator, &agent.cert[0]).unwrap()
            )
            .await
        );
    }
}
