//! `statefulset-controller`.

use std::{net::SocketAddr, time::Duration};

use tokio::runtime::Builder;

use super::{
    Exit, Stop,
    daemon::until_signalled,
    values::{address, period},
};
use crate::statefulset::{Delays, controller};

#[derive(clap::Args)]
pub struct Arguments {
    /// How long the cluster must call for more replicas before a StatefulSet gets them
    #[arg(long, env = "VOLGROW_SCALE_UP_DELAY", default_value = "30s", value_name = "DURATION", value_parser = period)]
    scale_up_delay: Duration,
    /// How long it must call for fewer, before each scale-down
    #[arg(long, env = "VOLGROW_SCALE_DOWN_DELAY", default_value = "5m", value_name = "DURATION", value_parser = period)]
    scale_down_delay: Duration,
    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "VOLGROW_HEALTH_LISTEN", value_name = "ADDR", value_parser = address)]
    health_listen: Option<SocketAddr>,
}

pub fn run(arguments: &Arguments) -> Result<Exit, Stop> {
    let delays = Delays {
        up: arguments.scale_up_delay,
        down: arguments.scale_down_delay,
    };
    until_signalled(&mut Builder::new_current_thread(), |shutdown| {
        controller::run(delays, arguments.health_listen, shutdown)
    })
}
