//! `agent`.

use std::{num::NonZeroU16, path::PathBuf, time::Duration};

use clap::{ArgGroup, builder::BoolishValueParser};
use tokio::runtime::Builder;
use tonic::transport::Uri;

use super::{
    options::{NodeOptions, size_or_none},
    watch::PathOptions,
};
use crate::{
    agent,
    cli::{
        Exit, Stop,
        daemon::{ServerOptions, until_signalled},
        enlarging::EnlargingOptions,
        values::{period, url},
    },
    grants::Flags,
    model::{Bytes, Mode, ModeLimits},
    rpc::{self, MAX_VOLUMES_PER_NODE},
    state_dir::{self, StateDir},
};

#[derive(clap::Args)]
#[command(group(ArgGroup::new("volumes").required(true).multiple(true).args(["watch", "node_name"])))]
pub struct Arguments {
    /// Manage the PVs of this Kubernetes node
    #[arg(long, env = "VOLGROW_NODE_NAME", requires = "coordinator", value_name = "NODE", value_parser = node_name)]
    node_name: Option<String>,
    /// Where to report, such as https://volgrow-coordinator.volgrow.svc:7460
    #[arg(long, env = "VOLGROW_COORDINATOR", requires = "node_name", value_name = "URL", value_parser = url)]
    coordinator: Option<Uri>,
    /// The ServiceAccount token that proves this node to the coordinator
    #[arg(
        long,
        env = "VOLGROW_TOKEN_FILE",
        default_value = "/var/run/secrets/volgrow/token",
        value_name = "FILE"
    )]
    token_file: PathBuf,
    /// The mode of a PV for which neither it nor its class sets one: auto, manual or off
    #[arg(
        long,
        env = "VOLGROW_DEFAULT_MODE",
        default_value = "manual",
        value_name = "MODE"
    )]
    default_mode: Mode,
    /// A cap on the mode of every volume
    #[arg(
        long,
        env = "VOLGROW_MAX_MODE",
        default_value = "auto",
        value_name = "MODE"
    )]
    max_mode: Mode,
    /// Briefly mount a bound device volume that no pod has mounted, to grow it
    #[arg(long, env = "VOLGROW_GROW_IDLE", value_parser = BoolishValueParser::new())]
    grow_idle: bool,
    /// What requests and autogrow leave free in each volume group and thin pool, such as 10Gi
    #[arg(long, env = "VOLGROW_LVM_RESERVE", default_value = "0", value_name = "SIZE", value_parser = size_or_none)]
    lvm_reserve: Bytes,
    /// Also honour pvc-autoresizer's annotations on CSI claims. The coordinator needs this flag too
    #[arg(long, env = "VOLGROW_PVC_AUTORESIZER_ANNOTATIONS", value_parser = BoolishValueParser::new())]
    pvc_autoresizer_annotations: bool,
    /// How often every volume is measured even if no event comes
    #[arg(long, env = "VOLGROW_INTERVAL", default_value = "60s", value_name = "DURATION", value_parser = period)]
    interval: Duration,
    /// How often SCSI and NVMe disks are asked for their size; 0 for never
    #[arg(long, env = "VOLGROW_RESCAN_INTERVAL", default_value = "30s", value_name = "DURATION", value_parser = period_or_never)]
    rescan_interval: Duration,
    /// How many volumes are worked on at once, not counting those that are stuck
    #[arg(
        long,
        env = "VOLGROW_MAX_PARALLEL",
        default_value = "8",
        value_name = "COUNT"
    )]
    max_parallel: NonZeroU16,
    /// Where each growth and each purchase is recorded on a host with no Kubernetes
    #[arg(long, env = "VOLGROW_STATE_DIR", default_value = state_dir::DEFAULT, value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    paths: PathOptions,
    #[command(flatten)]
    enlarging: EnlargingOptions,
    #[command(flatten)]
    server: ServerOptions,
    #[command(flatten)]
    node: NodeOptions,
}

fn node_name(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=253).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    is_valid
        .then(|| text.to_owned())
        .ok_or("not a Kubernetes node name")
}

fn period_or_never(text: &str) -> Result<Duration, String> {
    if matches!(text, "0" | "0s" | "off") {
        Ok(Duration::ZERO)
    } else {
        period(text)
    }
}

fn check_coordinator_url(url: &Uri, insecure_loopback: bool) -> Result<(), Stop> {
    match (insecure_loopback, url.scheme_str()) {
        (true, _) if !rpc::is_loopback(url) => {
            Err(Stop::usage(rpc::Error::NotLoopback(url.to_string())))
        }
        (true, Some("https")) => Err(Stop::usage(
            "with --insecure-loopback, --coordinator must start with http://",
        )),
        (false, Some("http")) => Err(Stop::usage(
            "--coordinator must start with https://, or else pass --insecure-loopback",
        )),
        _ => Ok(()),
    }
}

pub fn run(arguments: Arguments) -> Result<Exit, Stop> {
    // One setting serves every node, and not all of them have keys.
    if let Err(fault) = arguments.node.check_keys() {
        tracing::warn!("{fault}");
    }
    let (host, node) = arguments.node.open()?;
    let server = arguments.server;
    let in_cluster = arguments.coordinator.is_some();
    let watched = arguments.paths.watched(in_cluster)?;
    let enlarging = arguments.paths.enlarging(arguments.enlarging, in_cluster)?;
    if enlarging.is_some() && arguments.max_mode == Mode::Manual {
        return Err(Stop::usage(
            "with --max-mode manual each enlargement needs approval, which only a cluster can give. To see what would be bought, use --dry-run",
        ));
    }
    let (listen, tls) = match &arguments.coordinator {
        Some(coordinator) => {
            check_coordinator_url(coordinator, server.insecure_loopback)?;
            let tls = agent::TlsSettings {
                namespace: server.install_namespace.clone(),
                token_file: arguments.token_file,
            };
            (
                Some(server.grpc_address(0)?),
                (!server.insecure_loopback).then_some(tls),
            )
        }
        None if server.listen.is_some() && !server.insecure_loopback => {
            return Err(Stop::usage(
                "with --watch there is no cluster to give certificates, so --listen needs --insecure-loopback",
            ));
        }
        None => (
            server.listen.map(|_| server.grpc_address(0)).transpose()?,
            None,
        ),
    };
    let settings = agent::Settings {
        node,
        node_name: arguments.node_name.unwrap_or_default(),
        flags: Flags {
            modes: ModeLimits {
                default: arguments.default_mode,
                max: arguments.max_mode,
            },

            lvm_reserve: arguments.lvm_reserve,
            autoresizer_annotations: arguments.pvc_autoresizer_annotations,
            is_paused: false,
        },
        grow_idle: arguments.grow_idle,
        interval: arguments.interval,
        rescan_interval: Some(arguments.rescan_interval).filter(|interval| !interval.is_zero()),
        max_parallel: arguments.max_parallel.get().into(),
    };
    let config = agent::Config {
        namespace: server.install_namespace.clone(),
        watched,
        coordinator: arguments.coordinator,
        state_dir: StateDir(arguments.state_dir),
        enlarging,
        settings,
        listen,
        tls,
        health_listen: server.health_listen,
    };
    // Every volume may be stuck at once, each on a thread.
    let mut runtime = Builder::new_current_thread();
    until_signalled(
        runtime.max_blocking_threads(MAX_VOLUMES_PER_NODE),
        |shutdown| agent::run(host, config, shutdown),
    )
}
