//! The daemon on each node.
//!
//! The `supervisor` turns volumes and the mount table into one job per volume, and passes on
//! wake-ups. Each volume has a `worker`, which runs one `pass` at a time and posts the result on
//! the `board`. Between passes its `sampler` watches how full the volume is. The `reporter`, the `server` and the metrics all read from there.

mod assign;
mod board;
mod credentials;
mod job;
mod kubelet;
mod metrics;
mod pass;
mod reporter;
mod sampler;
mod server;
mod supervisor;
mod verdict;
mod volumes;
mod worker;

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

pub use credentials::TlsSettings;
use tokio::sync::{Semaphore, watch};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::transport::Uri;

use crate::{
    cluster,
    grow::{self, NodeRules},
    host::{self, Host},
    model::{Bytes, ModeLimits},
    rpc::{self, Listener},
    telemetry::{self, Health},
};

/// How long a shutdown waits for work that writes nothing: a measurement, or the last report.
const GRACE: Duration = Duration::from_secs(2);

pub struct Config {
    pub source: VolumeSource,
    pub settings: Settings,
    pub listen: Option<SocketAddr>,
    /// Without it, gRPC is held to loopback.
    pub tls: Option<TlsSettings>,
    pub health_listen: Option<SocketAddr>,
}

pub enum VolumeSource {
    Paths(Vec<PathBuf>),
    Cluster { coordinator: Uri },
}

pub struct Settings {
    pub node: NodeRules,
    /// Empty without Kubernetes.
    pub node_name: String,
    pub modes: ModeLimits,
    pub lvm_reserve: Bytes,
    pub autoresizer_annotations: bool,
    pub grow_idle: bool,
    pub interval: Duration,
    pub rescan_interval: Option<Duration>,
    pub max_parallel: usize,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Host(#[from] host::Error),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Rpc(#[from] rpc::Error),
    #[error(transparent)]
    Health(#[from] telemetry::ListenError),
    #[error("a part of the agent stopped: {0}")]
    Stopped(#[from] tokio::task::JoinError),
}

/// What every part of the agent shares.
struct Context {
    host: Arc<Host>,
    settings: Settings,
    board: Arc<board::Board>,
    metrics: metrics::Metrics,
    slots: Semaphore,
    /// Holds a token for each step under way.
    steps: TaskTracker,
    workers: TaskTracker,
    shutdown: CancellationToken,
}

pub async fn run(host: Arc<Host>, config: Config, shutdown: CancellationToken) -> Result<(), Error> {
    let board = Arc::new(board::Board::default());
    let (metrics, registry) = metrics::Metrics::new(board.clone());
    let context = Arc::new(Context {
        host,
        slots: Semaphore::new(config.settings.max_parallel),
        settings: config.settings,
        board,
        metrics,
        steps: TaskTracker::new(),
        workers: TaskTracker::new(),
        shutdown: shutdown.clone(),
    });
    // This waits for no volume to be known, since that takes an API server.
    let recovering = context.clone();
    let token = context.steps.token();
    tokio::task::spawn_blocking(move || {
        grow::finish_abandoned_steps(&recovering.host);
        drop(token);
    });
    let health = Health::new();
    if let Some(address) = config.health_listen {
        telemetry::serve(address, health.clone(), registry).await?;
    }

    let mut parts = tokio::task::JoinSet::<Result<(), Error>>::new();
    let credentials = config.tls.map(|settings| Arc::new(credentials::Credentials::new(settings)));
    let mut address = None;
    if let Some(wanted) = config.listen {
        let listener = Listener::bind(wanted, credentials.as_ref().map(|credentials| credentials.server())).await?;
        address = Some(listener.address);
        let serving = server::serve(listener, context.clone());
        parts.spawn(async { Ok(serving.await?) });
    }
    let (publish, volumes) = watch::channel(None);
    let finished = CancellationToken::new();
    let mut reporter = None;
    match config.source {
        VolumeSource::Paths(paths) => drop(publish.send_replace(Some(volumes::watched(paths)))),
        VolumeSource::Cluster { coordinator } => {
            let node = context.settings.node_name.clone();
            let cluster = cluster::config().await?;
            let client = cluster::client(&cluster)?;
            if let Some(credentials) = credentials.clone() {
                parts.spawn(credentials.follow_authority(client.clone()));
            }
            parts.spawn(volumes::follow_cluster(cluster, client, node.clone(), publish.clone()));
            let link = reporter::Link { node, address, coordinator, credentials };
            reporter = Some(tokio::spawn(reporter::run(context.clone(), link, finished.clone())));
        }
    }
    parts.spawn(supervisor::run(context.clone(), volumes, health.clone()));

    let result = tokio::select! {
        () = shutdown.cancelled() => Ok(()),
        Some(ended) = parts.join_next() => ended.unwrap_or_else(|panic| Err(panic.into())),
    };
    shutdown.cancel();
    health.set_ready(false);
    context.steps.close();
    context.workers.close();
    if !context.steps.is_empty() {
        tracing::info!(steps = context.steps.len(), "finishing the steps in hand before stopping");
    }
    context.steps.wait().await;
    let _ = tokio::time::timeout(GRACE, context.workers.wait()).await;
    finished.cancel();
    if let Some(reporter) = reporter {
        let _ = tokio::time::timeout(GRACE, reporter).await;
    }
    result
}
