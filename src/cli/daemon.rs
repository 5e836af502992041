//! What the daemons share: serving flags, and the process around them.

use std::net::{Ipv4Addr, SocketAddr};

use clap::builder::BoolishValueParser;
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use super::{Exit, Stop, values::address};
use crate::rpc;

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct ServerOptions {
    /// Where to serve gRPC [default: port 7460 for the coordinator, any free port for a node's agent]
    #[arg(long, env = "VOLGROW_LISTEN", value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "VOLGROW_HEALTH_LISTEN", value_name = "ADDR", value_parser = address)]
    pub health_listen: Option<SocketAddr>,
    /// The namespace that volgrow is installed in
    #[arg(
        long,
        env = "VOLGROW_INSTALL_NAMESPACE",
        default_value = "volgrow",
        value_name = "NAME"
    )]
    pub install_namespace: String,
    /// Speak gRPC without TLS or authentication, for trials. Only on loopback addresses
    #[arg(long, env = "VOLGROW_INSECURE_LOOPBACK", value_parser = BoolishValueParser::new())]
    pub insecure_loopback: bool,
}

impl ServerOptions {
    pub fn grpc_address(&self, default_port: u16) -> Result<SocketAddr, Stop> {
        if self.insecure_loopback {
            return loopback(
                self.listen
                    .unwrap_or((Ipv4Addr::LOCALHOST, default_port).into()),
            );
        }
        Ok(self
            .listen
            .unwrap_or((Ipv4Addr::UNSPECIFIED, default_port).into()))
    }
}

pub fn loopback(address: SocketAddr) -> Result<SocketAddr, Stop> {
    if address.ip().is_loopback() {
        Ok(address)
    } else {
        Err(Stop::usage(rpc::Error::NotLoopback(address.to_string())))
    }
}

pub fn until_signalled<E: std::error::Error + 'static>(
    runtime: &mut Builder,
    daemon: impl AsyncFnOnce(CancellationToken) -> Result<(), E>,
) -> Result<Exit, Stop> {
    let runtime = runtime.enable_all().build().map_err(Stop::failed)?;
    let result = runtime.block_on(async {
        let shutdown = CancellationToken::new();
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let (mut signals, shutdown) = (signal(kind).map_err(Stop::failed)?, shutdown.clone());
            tokio::spawn(async move { signals.recv().await.map(|()| shutdown.cancel()) });
        }
        tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
        daemon(shutdown).await.map_err(Stop::failed)
    });
    // A thread that is stuck reading a dead disk must not keep the process alive.
    runtime.shutdown_background();
    result.map(|()| Exit::Success)
}
