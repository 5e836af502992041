//! The connection to the API server, and watches that outlive it.

use std::{fmt::Debug, time::Duration};

use futures::{Stream, StreamExt};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Api, Client, Config, Resource,
    client::ConfigExt,
    runtime::{watcher, watcher::Event},
};
use serde::de::DeserializeOwned;
use tower::{BoxError, ServiceBuilder};

use crate::{model::Backoff, telemetry::causes};

const RESPONSE_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the cluster; set KUBECONFIG, or run in a pod ({0})")]
    Config(#[from] kube::config::InferConfigError),
    #[error("cannot use the cluster's configuration: {0}")]
    Client(#[from] kube::Error),
    #[error("the kubeconfig's tls-server-name is invalid")]
    ServerName,
}

pub async fn config() -> Result<Config, Error> {
    Ok(Config::infer().await?)
}

/// One HTTP/2 connection. kube's own client speaks HTTP/1.1, which takes a connection per watch.
pub fn client(config: &Config) -> Result<Client, Error> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let mut tls = HttpsConnectorBuilder::new()
        .with_tls_config(config.rustls_client_config()?)
        .https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(
            name.try_into().map_err(|_| Error::ServerName)?,
        ));
    }
    let http = legacy::Client::builder(TokioExecutor::new())
        .timer(TokioTimer::new())
        // The pool would take a connection that carries only watches for idle, and open another.
        .pool_idle_timeout(None)
        .http2_keep_alive_interval(Duration::from_secs(30))
        .http2_keep_alive_timeout(Duration::from_secs(15))
        .build(tls.enable_all_versions().wrap_connector(tcp));
    let service = ServiceBuilder::new()
        .timeout(RESPONSE_DEADLINE)
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

pub fn watch<K>(
    api: Api<K>,
    config: watcher::Config,
) -> impl Stream<Item = Event<K>> + Send + use<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    persist::<K, _>(watcher(api, config), |event| !matches!(event, Event::Init))
}

/// One object by name; `None` while it does not exist.
pub fn watch_one<K>(api: Api<K>, name: &str) -> impl Stream<Item = Option<K>> + Send + use<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    persist::<K, _>(watcher::watch_object(api, name), |_| true)
}

/// Waits out errors. An item that `shows_contact` ends the back-off.
fn persist<K: Resource<DynamicType = ()>, T: Send>(
    results: impl Stream<Item = watcher::Result<T>> + Send,
    shows_contact: fn(&T) -> bool,
) -> impl Stream<Item = T> + Send {
    let backoff = Backoff::new(Duration::from_millis(500), Duration::from_secs(10));
    futures::stream::unfold(
        (Box::pin(results), backoff),
        move |(mut results, mut backoff)| async move {
            loop {
                match results.next().await? {
                    Ok(item) => {
                        if shows_contact(&item) {
                            backoff.reset();
                        }
                        return Some((item, (results, backoff)));
                    }
                    Err(error) => {
                        tracing::warn!(kind = %K::kind(&()), error = causes(&error), "watch interrupted");
                        tokio::time::sleep(backoff.next_delay()).await;
                    }
                }
            }
        },
    )
}
