//! `agent` and `coordinator`: their flags, and the process around them.

use std::{
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU16,
    path::PathBuf,
    time::Duration,
};

use clap::{ArgGroup, builder::BoolishValueParser};
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;
use tonic::transport::Uri;

use super::{Exit, Stop, node_options::NodeOptions};
use crate::{
    agent, coordinator,
    model::{Mode, ModeLimits},
    rpc::{MOST_VOLUMES_PER_NODE, Transport},
};

const COORDINATOR_PORT: u16 = 7460;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("volumes").required(true).args(["watch", "node_name"])))]
pub struct AgentArguments {
    /// Grow these mount points or devices, with no Kubernetes. The variable separates them with commas
    #[arg(long, env = "VOLGROW_WATCH", num_args = 1.., value_delimiter = ',', value_name = "PATH")]
    watch: Vec<PathBuf>,
    /// Manage the PVs of this Kubernetes node
    #[arg(long, env = "VOLGROW_NODE_NAME", requires = "coordinator", value_name = "NODE", value_parser = node_name)]
    node_name: Option<String>,
    /// Where to report, such as http://127.0.0.1:7460
    #[arg(long, env = "VOLGROW_COORDINATOR", conflicts_with = "watch", value_name = "URL", value_parser = url)]
    coordinator: Option<Uri>,
    /// The mode of a PV for which neither it nor its class sets one: auto, manual or off
    #[arg(long, env = "VOLGROW_DEFAULT_MODE", default_value = "manual", value_name = "MODE")]
    default_mode: Mode,
    /// A cap on the mode of every volume
    #[arg(long, env = "VOLGROW_MAX_MODE", default_value = "auto", value_name = "MODE")]
    max_mode: Mode,
    /// Briefly mount a bound device volume that no pod has mounted, to grow it
    #[arg(long, env = "VOLGROW_GROW_IDLE", value_parser = BoolishValueParser::new())]
    grow_idle: bool,
    /// How often every volume is measured even if no event comes
    #[arg(long, env = "VOLGROW_INTERVAL", default_value = "60s", value_name = "DURATION", value_parser = period)]
    interval: Duration,
    /// How often SCSI and NVMe disks are asked for their size; 0 for never
    #[arg(long, env = "VOLGROW_RESCAN_INTERVAL", default_value = "30s", value_name = "DURATION", value_parser = period_or_never)]
    rescan_interval: Duration,
    /// How many volumes are worked on at once, not counting those that are stuck
    #[arg(long, env = "VOLGROW_MAX_PARALLEL", default_value = "8", value_name = "COUNT")]
    max_parallel: NonZeroU16,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    node: NodeOptions,
}

#[derive(clap::Args)]
pub struct CoordinatorArguments {
    #[command(flatten)]
    server: ServerOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
struct ServerOptions {
    /// Where to serve gRPC [default: port 7460 for the coordinator, any free port for a node's agent]
    #[arg(long, env = "VOLGROW_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "VOLGROW_HEALTH_LISTEN", value_name = "ADDR")]
    health_listen: Option<SocketAddr>,
    /// Speak gRPC without TLS or authentication, for trials. Only on loopback addresses
    #[arg(long, env = "VOLGROW_INSECURE_LOOPBACK", value_parser = BoolishValueParser::new())]
    insecure_loopback: bool,
}

impl ServerOptions {
    fn grpc(&self, default_port: u16) -> Result<(SocketAddr, Transport), Stop> {
        if !self.insecure_loopback {
            return Err(Stop::usage("gRPC is served only on loopback, without TLS: pass --insecure-loopback"));
        }
        let address = self.listen.unwrap_or((Ipv4Addr::LOCALHOST, default_port).into());
        Transport::InsecureLoopback.check_address(address).map_err(Stop::usage)?;
        Ok((address, Transport::InsecureLoopback))
    }
}

fn node_name(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=253).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    is_valid.then(|| text.to_owned()).ok_or("not a Kubernetes node name")
}

fn url(text: &str) -> Result<Uri, &'static str> {
    let is_complete = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    text.parse().ok().filter(is_complete).ok_or("write it as http://HOST:PORT or https://HOST:PORT")
}

fn period_or_never(text: &str) -> Result<Duration, String> {
    if matches!(text, "0" | "0s" | "off") { Ok(Duration::ZERO) } else { period(text) }
}

fn period(text: &str) -> Result<Duration, String> {
    let period = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(365 * 24 * 3600);
    allowed.contains(&period).then_some(period).ok_or_else(|| "must be between 100ms and a year".to_owned())
}

pub fn agent(arguments: AgentArguments) -> Result<Exit, Stop> {
    let (host, node) = arguments.node.open()?;
    let serves_grpc = arguments.node_name.is_some() || arguments.server.listen.is_some();
    let listen = serves_grpc.then(|| arguments.server.grpc(0)).transpose()?;
    let source = match (arguments.node_name, arguments.coordinator, &listen) {
        (Some(node), Some(coordinator), Some((_, transport))) => {
            transport.check_url(&coordinator).map_err(Stop::usage)?;
            agent::VolumeSource::Cluster { node, coordinator, transport: transport.clone() }
        }
        _ => agent::VolumeSource::Paths(
            arguments.watch.iter().map(std::path::absolute).collect::<Result<_, _>>().map_err(Stop::usage)?,
        ),
    };
    let settings = agent::Settings {
        node,
        modes: ModeLimits { default: arguments.default_mode, max: arguments.max_mode },
        grow_idle: arguments.grow_idle,
        interval: arguments.interval,
        rescan_interval: Some(arguments.rescan_interval).filter(|interval| !interval.is_zero()),
        max_parallel: arguments.max_parallel.get().into(),
    };
    let config = agent::Config { source, settings, listen, health_listen: arguments.server.health_listen };
    // Every volume may be stuck at once, each on a thread.
    let mut runtime = Builder::new_current_thread();
    until_signalled(runtime.max_blocking_threads(MOST_VOLUMES_PER_NODE), |shutdown| agent::run(host, config, shutdown))
}

pub fn coordinator(arguments: CoordinatorArguments) -> Result<Exit, Stop> {
    let (listen, transport) = arguments.server.grpc(COORDINATOR_PORT)?;
    let config = coordinator::Config { listen, transport, health_listen: arguments.server.health_listen };
    until_signalled(Builder::new_multi_thread().worker_threads(2), |shutdown| coordinator::run(config, shutdown))
}

fn until_signalled<E: std::error::Error + 'static>(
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
