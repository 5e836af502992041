//! The daemon on each node.
//!
//! `source` says which volumes there are and where they lie, and the `supervisor` gives each filesystem a `job` and a
//! task that takes its `passes`. `events` wakes the tasks that a change may concern. A pass runs a [`crate::worker`]
//! against `linux`, and `post`s its reports on the `board`. The `link` to the coordinator and the `metrics` read from
//! there. Between passes, `sampling` takes the workers' samples. With no Kubernetes, `standalone` takes the coordinator's place.

mod board;
mod context;
mod error;
mod events;

mod handle;
mod job;
mod link;
mod linux;
mod metrics;
mod mount_table_throttle;
mod passes;
mod post;

mod sampling;
mod source;
mod stall;
pub mod standalone;
mod supervisor;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use context::Context;
pub use context::Settings;
pub use error::Error;
pub use link::credentials::TlsSettings;
use link::{credentials::Credentials, reporter, server};
pub use source::paths::Watched;
use tokio::{
    sync::{Notify, Semaphore, watch},
    task::{JoinHandle, JoinSet},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::transport::Uri;

use crate::{
    cluster, grow,
    host::Host,
    rpc::Listener,
    state_dir::StateDir,
    telemetry::{self, Health},
};

/// How long a shutdown waits for work that writes nothing: a measurement, or the last report.
const GRACE: Duration = Duration::from_secs(2);

pub struct Config {
    pub watched: Watched,
    /// `None` without Kubernetes.
    pub coordinator: Option<Uri>,
    /// volgrow's own, which holds the Expansions.
    pub namespace: String,
    /// Where growths are recorded if there is no coordinator.
    pub state_dir: StateDir,
    /// Set for a host that enlarges its own disks.
    pub enlarging: Option<standalone::Enlarging>,
    pub settings: Settings,
    pub listen: Option<SocketAddr>,
    /// Without it, gRPC is held to loopback.
    pub tls: Option<TlsSettings>,
    pub health_listen: Option<SocketAddr>,
}

pub async fn run(
    host: Arc<Host>,
    config: Config,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let board = Arc::new(board::Board::default());
    let (metrics, mut registry) = metrics::Metrics::new(board.clone(), &config.settings.node_name);
    if let Some(enlarging) = &config.enlarging {
        enlarging.metrics.register(&mut registry);
    }
    let context = Arc::new(Context {
        host,
        slots: Semaphore::new(config.settings.max_parallel),
        sample_scheduled: Notify::new(),
        job_outdated: Notify::new(),
        disk_awaited: Notify::new(),
        settings: config.settings,
        board,
        metrics,

        steps: TaskTracker::new(),
        workers: TaskTracker::new(),
        shutdown: shutdown.clone(),
    });
    finish_abandoned_steps(context.clone());
    let health = Health::new();
    if let Some(address) = config.health_listen {
        telemetry::serve(address, health.clone(), registry).await?;
    }

    let mut parts = JoinSet::<Result<(), Error>>::new();
    let credentials = config
        .tls
        .map(|settings| Arc::new(Credentials::new(settings)));
    let mut address = None;
    if let Some(wanted) = config.listen {
        let listener = Listener::bind(
            wanted,
            credentials.as_ref().map(|credentials| credentials.server()),
        )
        .await?;
        address = Some(listener.address);
        let serving = server::serve(listener, context.clone());
        parts.spawn(async { Ok(serving.await?) });
    }
    let (publish, volumes) = watch::channel(None);
    let finished = CancellationToken::new();
    let reporter = match config.coordinator {
        None => {
            let own = (config.watched, config.state_dir, config.enlarging);
            standalone::start(&context, own, publish.clone(), &mut parts, finished.clone()).await?
        }
        Some(coordinator) => {
            let node = context.settings.node_name.clone();
            let cluster = cluster::config().await?;
            let client = cluster::client(&cluster)?;
            if let Some(credentials) = credentials.clone() {
                parts.spawn(credentials.follow_authority(client.clone()));
            }
            let link = reporter::Link {
                node: node.clone(),
                paths: config.watched.names().collect(),
                address,
                coordinator,
                credentials,
                has_connected: CancellationToken::new(),
            };
            parts.spawn(source::cluster::follow(
                cluster,
                client,
                node,
                config.namespace,
                config.watched,
                link.has_connected.clone(),
                publish.clone(),
            ));
            tokio::spawn(reporter::run(context.clone(), link, finished.clone()))
        }
    };
    parts.spawn(sampling::run(context.clone()));
    parts.spawn(supervisor::run(context.clone(), volumes, health.clone()));

    let result = tokio::select! {
        () = shutdown.cancelled() => Ok(()),
        Some(ended) = parts.join_next() => ended.unwrap_or_else(|panic| Err(panic.into())),
    };
    health.set_ready(false);
    stop(&context, &finished, reporter).await;
    result
}

/// This waits for no volume to be known, since that takes an API server.
fn finish_abandoned_steps(context: Arc<Context>) {
    let token = context.steps.token();
    tokio::task::spawn_blocking(move || {
        grow::finish_abandoned_steps(&context.host);
        drop(token);
    });
}

/// Lets every step in hand end, and then has what is left reported, or on a host recorded.
async fn stop(context: &Context, finished: &CancellationToken, reporter: JoinHandle<()>) {
    context.shutdown.cancel();
    context.steps.close();
    context.workers.close();
    if !context.steps.is_empty() {
        tracing::info!(
            steps = context.steps.len(),
            "finishing the steps in hand before stopping"
        );
    }
    context.steps.wait().await;
    let _ = tokio::time::timeout(GRACE, context.workers.wait()).await;
    finished.cancel();
    let _ = tokio::time::timeout(GRACE, reporter).await;
}
