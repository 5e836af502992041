//! What an agent proves itself with, and how it knows the coordinator. All of it can change while it runs.

use std::{error::Error, path::PathBuf, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use parking_lot::Mutex;
use rustls::{ServerConfig, sign::CertifiedKey};
use tokio::sync::watch;

use crate::{
    cluster::{self, CA_CONFIG_MAP, CA_KEY},
    rpc::{
        ServerTls, certificates,
        tls::{self, ClientTls, Trust},
        v1,
    },
};

pub struct TlsSettings {
    pub namespace: String,
    pub token_file: PathBuf,
}

pub struct Credentials {
    settings: TlsSettings,
    trust: watch::Sender<Option<Trust>>,
    identity: Mutex<Option<Arc<CertifiedKey>>>,
    server: watch::Sender<Option<Arc<ServerConfig>>>,
}

impl Credentials {
    pub fn new(settings: TlsSettings) -> Self {
        Self {
            settings,
            trust: watch::Sender::new(None),
            identity: Mutex::new(None),
            server: watch::Sender::new(None),
        }
    }

    pub fn server(&self) -> ServerTls {
        self.server.subscribe()
    }

    /// Follows the CA that the coordinator publishes.
    pub async fn follow_authority(
        self: Arc<Self>,
        client: Client,
    ) -> Result<(), crate::agent::error::Error> {
        let namespace = &self.settings.namespace;
        let mut updates = cluster::watch_one(
            Api::<ConfigMap>::namespaced(client, namespace),
            CA_CONFIG_MAP,
        )
        .boxed();
        while let Some(update) = updates.next().await {
            let pem = update
                .and_then(|config_map| config_map.data?.remove(CA_KEY))
                .unwrap_or_default();
            let trusted =
                Trust::new(&pem, &cluster::coordinator_name(namespace)).and_then(|trust| {
                    self.trust.send_replace(Some(trust));
                    self.reload()
                });
            if let Err(error) = trusted {
                tracing::info!(namespace, config_map = CA_CONFIG_MAP, %error, "waiting for the coordinator to publish its CA");
            }
        }
        Ok(())
    }

    /// Waits until a CA is known.
    pub async fn client(&self) -> Result<ClientTls, tls::Error> {
        let trust = self
            .trust
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|trust| trust.clone());
        trust.ok_or(tls::Error::NoAuthority)?.agent_client()
    }

    /// A new certificate to go with the token, unless the token is still `last`. The kubelet renews it hourly.
    pub fn renew(
        &self,
        last: &str,
    ) -> Result<Option<v1::Credentials>, Box<dyn Error + Send + Sync>> {
        let path = &self.settings.token_file;
        let token = std::fs::read_to_string(path)
            .map_err(|error| format!("read {}: {error}", path.display()))?
            .trim()
            .to_owned();
        if token == last {
            return Ok(None);
        }
        let identity = certificates::self_signed()?;
        let certificate = identity.end_entity_cert()?.to_vec();
        *self.identity.lock() = Some(identity);
        self.reload()?;
        Ok(Some(v1::Credentials { token, certificate }))
    }

    fn reload(&self) -> Result<(), tls::Error> {
        let identity = self.identity.lock();
        if let (Some(identity), Some(trust)) = (&*identity, &*self.trust.borrow()) {
            self.server
                .send_replace(Some(trust.agent_server(identity.clone())?));
        }
        Ok(())
    }
}
