//! Makes PVs and claims say what the agents measured. It holds no policy and keeps no state.
//!
//! Watches and reports flow into one `reconciler`. For each PV that they touch it calls `decide`,
//! which is pure, and hands the result to `write`. Every write names the object's UID and
//! resourceVersion, so two coordinators at once are safe.

mod agents;
mod decide;
mod metrics;
mod placement;
mod queue;
mod reconciler;
mod server;
mod write;

use std::net::SocketAddr;

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster,
    rpc::{self, Transport},
    telemetry::{self, Health},
};

pub struct Config {
    pub listen: SocketAddr,
    pub transport: Transport,
    pub health_listen: Option<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Rpc(#[from] rpc::Error),
    #[error(transparent)]
    Health(#[from] telemetry::ListenError),
}

pub async fn run(config: Config, shutdown: CancellationToken) -> Result<(), Error> {
    let client = cluster::client(&cluster::config().await?)?;
    let (metrics, registry) = metrics::Metrics::new();
    let health = Health::new();
    if let Some(address) = config.health_listen {
        telemetry::serve(address, health.clone(), registry).await?;
    }
    let listener = config.transport.listen(config.listen).await?;
    let (messages, inbox) = mpsc::channel(256);
    // Nothing needs finishing: whichever coordinator comes next is told everything again.
    tokio::select! {
        served = server::serve(listener, messages, shutdown.clone()) => Ok(served?),
        () = reconciler::run(client, inbox, metrics, health) => Ok(()),
        () = shutdown.cancelled() => Ok(()),
    }
}
