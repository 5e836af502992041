//! `enlarger`.

use std::net::SocketAddr;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use tokio::runtime::Builder;

use super::{Exit, Stop, daemon::until_signalled, enlarging::EnlargingOptions, values::address};
use crate::enlarge::kubernetes::{self, Settings};

#[derive(clap::Args)]
#[command(mut_arg("provider", |flag| flag.required(true)))]
pub struct Arguments {
    /// Also serve the paths of agents that have --enlarge
    #[arg(long, env = "VOLGROW_NODE_PATHS", value_parser = BoolishValueParser::new())]
    node_paths: bool,
    /// The namespace that volgrow is installed in
    #[arg(
        long,
        env = "VOLGROW_INSTALL_NAMESPACE",
        default_value = "volgrow",
        value_name = "NAME"
    )]
    install_namespace: String,
    /// Its name in the election. A replica that restarts under the leader's name leads at once [default: a random one]
    #[arg(long, env = "VOLGROW_POD_NAME", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pod_name: Option<String>,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "VOLGROW_HEALTH_LISTEN", value_name = "ADDR", value_parser = address)]
    health_listen: Option<SocketAddr>,
    #[command(flatten)]
    enlarging: EnlargingOptions,
}

pub fn run(arguments: Arguments) -> Result<Exit, Stop> {
    let (provider, limits) = arguments.enlarging.open()?.expect("--provider is required");
    let settings = Settings {
        limits,
        pod_name: arguments.pod_name,
        serves_paths: arguments.node_paths,
        namespace: arguments.install_namespace,
        health_listen: arguments.health_listen,
    };
    until_signalled(&mut Builder::new_current_thread(), |shutdown| {
        kubernetes::run(provider, settings, shutdown)
    })
}
