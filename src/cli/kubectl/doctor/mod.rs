//! `doctor`: checks an install from end to end, writes nothing, and gives the cure for each problem.

mod install;
mod rights;
mod volumes;

use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use super::{connection::LiveOptions, pause};
use crate::cli::{Exit, Stop, checkup::Checkup};

#[derive(clap::Args)]
pub struct Arguments {
    /// Check these mount points of this host, in place of a cluster
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Check this host and all of its filesystems. That is the default where there is no kubeconfig
    #[arg(long, env = "VOLGROW_HOST", value_parser = BoolishValueParser::new())]
    host: bool,
    /// That of the host's agent. It implies --host [default: /var/lib/volgrow]
    #[arg(long, env = "VOLGROW_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    cluster: LiveOptions,
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    agent: crate::cli::node::doctor::AgentOptions,
}

pub async fn run(arguments: Arguments) -> Result<Exit, Stop> {
    let options = &arguments.cluster;
    if arguments.host
        || arguments.state_dir.is_some()
        || !arguments.paths.is_empty()
        || arguments.names_agent()
        || options.api.names_no_cluster().await
    {
        return arguments.on_host().await;
    }
    let client = options.api.client().await?;
    let mut checkup = Checkup::default();
    let leases = install::check(&mut checkup, options, &client).await?;
    rights::check(&mut checkup, &options.install_namespace, &client).await?;
    let paused = pause::since(options, &client).await?;
    checkup.add("pause", "volgrow is not paused", paused.map(pause::notice));
    let wants_enlarger = volumes::check(&mut checkup, options, &client).await?;
    install::check_enlarger(&mut checkup, options, &client, &leases, wants_enlarger).await?;
    checkup.conclude()
}

#[cfg(target_os = "linux")]
impl Arguments {
    fn names_agent(&self) -> bool {
        self.agent.are_given()
    }

    async fn on_host(self) -> Result<Exit, Stop> {
        let state_dir = self
            .state_dir
            .unwrap_or_else(|| crate::state_dir::DEFAULT.into());
        crate::cli::node::doctor::check(self.agent, self.paths, &state_dir).await
    }
}

#[cfg(not(target_os = "linux"))]
impl Arguments {
    fn names_agent(&self) -> bool {
        false
    }

    async fn on_host(self) -> Result<Exit, Stop> {
        Err(Stop::usage(
            "only a Linux host can be checked. For a cluster, set KUBECONFIG",
        ))
    }
}
