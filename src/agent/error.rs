//! Why the agent stops.

use crate::{cluster, host, rpc, telemetry};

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
    #[error(transparent)]
    StateDir(#[from] super::standalone::claim::Taken),
    #[error("cannot start the enlarger: {0}")]
    Runtime(std::io::Error),
    #[error("a part of the agent stopped: {0}")]
    Stopped(#[from] tokio::task::JoinError),
}
