//! The coordinator's certificate: read from its Secret, renewed there, and its CA published for agents.

use std::{error::Error, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use rustls::{ServerConfig, sign::CertifiedKey};
use serde_json::json;
use tokio::sync::watch;

use crate::{
    cluster::{self, CA_CONFIG_MAP, CA_KEY, TLS_SECRET},
    rpc::{
        certificates::{self, Bundle},
        tls::{self, Trust},
    },
    telemetry::causes,
};

const RENEW_AT: &str = "volgrow.io/renew-at";
const RETRY: Duration = Duration::from_secs(2);
/// Also how soon the expiry of a user's certificate is logged.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----\n";

pub struct TlsSettings {
    pub namespace: String,
    /// A Secret that someone else keeps current. Without one, the coordinator fills its own.
    pub user_secret: Option<String>,
    pub lifetime: Duration,
}

pub struct Keeper {
    secrets: Api<Secret>,
    config_maps: Api<ConfigMap>,
    settings: TlsSettings,
    pub identity: watch::Sender<Option<Arc<CertifiedKey>>>,
    pub server: watch::Sender<Option<Arc<ServerConfig>>>,
}

type Failure = Box<dyn Error + Send + Sync>;

impl Keeper {
    pub fn new(client: &Client, settings: TlsSettings) -> Self {
        Self {
            secrets: Api::namespaced(client.clone(), &settings.namespace),
            config_maps: Api::namespaced(client.clone(), &settings.namespace),
            settings,
            identity: watch::Sender::new(None),
            server: watch::Sender::new(None),
        }
    }

    pub async fn run(self) {
        let name = self.settings.user_secret.as_deref().unwrap_or(TLS_SECRET);
        let mut secrets = cluster::watch_one(self.secrets.clone(), name).boxed();
        let mut config_maps = cluster::watch_one(self.config_maps.clone(), CA_CONFIG_MAP).boxed();
        let (Some(mut secret), Some(mut config_map)) =
            (secrets.next().await, config_maps.next().await)
        else {
            return;
        };
        let mut last_problem = String::new();
        loop {
            let wait = self
                .reconcile(secret.as_ref(), config_map.as_ref())
                .await
                .inspect(|_| last_problem.clear())
                .unwrap_or_else(|error| {
                    let problem = causes(&*error);
                    if problem != last_problem {
                        tracing::warn!(
                            secret = name,
                            error = problem,
                            "cannot bring the certificate up to date; any earlier one stays in use"
                        );
                    }
                    last_problem = problem;
                    RETRY
                });
            tokio::select! {
                Some(changed) = secrets.next() => secret = changed,
                Some(changed) = config_maps.next() => config_map = changed,
                () = tokio::time::sleep(wait) => {}
            }
        }
    }

    /// Returns how long it may be until the next look.
    async fn reconcile(
        &self,
        secret: Option<&Secret>,
        config_map: Option<&ConfigMap>,
    ) -> Result<Duration, Failure> {
        let missing = |what| {
            format!(
                "the {what} does not exist in the namespace {}",
                self.settings.namespace
            )
        };
        let (secret, config_map) = (
            secret.ok_or_else(|| missing("Secret"))?,
            config_map.ok_or_else(|| missing("ConfigMap volgrow-ca"))?,
        );
        let part = |key| {
            secret
                .data
                .as_ref()
                .and_then(|data| data.get(key))
                .map(|bytes| String::from_utf8_lossy(&bytes.0).into_owned())
        };
        let [authorities, certificate, key] =
            [CA_KEY, "tls.crt", "tls.key"].map(|key| part(key).unwrap_or_default());
        let name = cluster::coordinator_name(&self.settings.namespace);
        let identity = certificates::identity(&certificate, &key).and_then(|identity| {
            Trust::new(&authorities, &name)?
                .check(&identity)
                .map(|()| identity)
        });

        let mut wait = LONGEST_WAIT;
        if self.settings.user_secret.is_none() {
            let renew_at = secret
                .annotations()
                .get(RENEW_AT)
                .and_then(|text| text.parse::<Timestamp>().ok());
            let left = renew_at
                .and_then(|due| Duration::try_from(due.duration_since(Timestamp::now())).ok());
            match left.filter(|_| identity.is_ok()) {
                Some(left) => wait = wait.min(left),
                None => {
                    return self
                        .renew(secret, &authorities, &name)
                        .await
                        .map(|()| RETRY);
                }
            }
        }
        let identity = identity.map_err(|error| {
            format!(
                "it needs ca.crt, tls.key, and a tls.crt for {name} as server and client: {error}"
            )
        })?;
        // Agents learn of a new CA before they meet a certificate from it.
        if config_map.data.as_ref().and_then(|data| data.get(CA_KEY)) != Some(&authorities) {
            let patch = json!({ "metadata": { "resourceVersion": config_map.resource_version() }, "data": { CA_KEY: authorities } });
            self.config_maps
                .patch(CA_CONFIG_MAP, &PatchParams::default(), &Patch::Merge(patch))
                .await?;
        }
        if self
            .identity
            .borrow()
            .as_ref()
            .is_none_or(|current| current.cert != identity.cert)
        {
            self.server
                .send_replace(Some(tls::coordinator_server(identity.clone())?));
            self.identity.send_replace(Some(identity));
            tracing::info!("certificate loaded");
        }
        Ok(wait)
    }

    /// Only writes the Secret. The watch brings it back, to this coordinator and to any other.
    async fn renew(
        &self,
        secret: &Secret,
        old_authorities: &str,
        name: &str,
    ) -> Result<(), Failure> {
        let Bundle {
            authorities,
            certificate,
            key,
        } = certificates::issue(name, self.settings.lifetime)?;
        // The previous CA stays, for a coordinator that has yet to see this.
        let previous = old_authorities
            .split_inclusive(END_OF_CERTIFICATE)
            .next()
            .filter(|pem| certificates::authorities(pem).is_ok());
        let patch = json!({
            "metadata": {
                "resourceVersion": secret.resource_version(),
                "annotations": { RENEW_AT: Timestamp::now() + self.settings.lifetime * 2 / 3 },
            },
            "stringData": { CA_KEY: authorities + previous.unwrap_or_default(), "tls.crt": certificate, "tls.key": key },
        });
        self.secrets
            .patch(TLS_SECRET, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }
}
