//! `enlarger`.

use std::{env, net::SocketAddr, path::PathBuf, time::Duration};

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use tokio::runtime::Builder;
use tonic::transport::Uri;

use super::{
    Exit, Stop,
    daemon::until_signalled,
    values::{address, period, url},
};
use crate::{
    enlarge::{
        Limits,
        kubernetes::{self, Settings},
        provider::{AnyProvider, Aws, Exec, Gce, Https, Proxmox},
    },
    model::{Bytes, values},
    rpc,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// What enlarges the disks. gce is experimental
    #[arg(long, env = "VOLGROW_PROVIDER")]
    provider: Kind,
    /// No disk is made larger than this, such as 2Ti
    #[arg(long, env = "VOLGROW_MAX_DISK_SIZE", value_name = "SIZE", value_parser = values::size)]
    max_disk_size: Bytes,
    /// The most that all disks together gain in any 24 hours. Requests and autogrow each have this much [default: --max-disk-size]
    #[arg(long, env = "VOLGROW_MAX_DAILY_GROWTH", value_name = "SIZE", value_parser = values::size)]
    max_daily_growth: Option<Bytes>,
    /// No disk is given more snapshots than this
    #[arg(
        long,
        env = "VOLGROW_MAX_SNAPSHOTS",
        default_value = "10",
        value_name = "COUNT"
    )]
    max_snapshots: u32,
    /// Also serve the paths of agents that have --enlarge
    #[arg(long, env = "VOLGROW_NODE_PATHS", value_parser = BoolishValueParser::new())]
    node_paths: bool,
    /// Only say, in the log and in events, what would be done
    #[arg(long, env = "VOLGROW_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
    /// How long one call to the provider may take
    #[arg(long, env = "VOLGROW_PROVIDER_TIMEOUT", default_value = "60s", value_name = "DURATION", value_parser = period)]
    provider_timeout: Duration,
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
    options: ProviderOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Exec,
    Aws,
    Gce,
    Proxmox,
}

#[derive(clap::Args)]
#[command(
    next_help_heading = "Providers",
    after_help = "aws reads AWS_REGION, AWS_ENDPOINT_URL and its credentials from where the AWS CLI does."
)]
struct ProviderOptions {
    /// The program for exec
    #[arg(
        long,
        env = "VOLGROW_EXEC",
        required_if_eq("provider", "exec"),
        value_name = "PROGRAM"
    )]
    exec: Option<PathBuf>,
    /// Such as https://pve.example.com:8006
    #[arg(long, env = "VOLGROW_PROXMOX_URL", required_if_eq("provider", "proxmox"), value_name = "URL", value_parser = endpoint)]
    proxmox_url: Option<String>,
    /// A file that holds USER@REALM!NAME=SECRET
    #[arg(
        long,
        env = "VOLGROW_PROXMOX_TOKEN_FILE",
        required_if_eq("provider", "proxmox"),
        value_name = "FILE"
    )]
    proxmox_token_file: Option<PathBuf>,
    /// The cluster's own CA, which is /etc/pve/pve-root-ca.pem there [default: the system's CAs]
    #[arg(long, env = "VOLGROW_PROXMOX_CA_FILE", value_name = "FILE")]
    proxmox_ca_file: Option<PathBuf>,
    /// The project that the nodes are in
    #[arg(
        long,
        env = "VOLGROW_GCE_PROJECT",
        required_if_eq("provider", "gce"),
        value_name = "ID"
    )]
    gce_project: Option<String>,
    /// Compute Engine's API
    #[arg(long, env = "VOLGROW_GCE_URL", default_value = "https://compute.googleapis.com/compute/v1", value_name = "URL", value_parser = endpoint)]
    gce_url: String,
}

/// A token goes with every call, so plain HTTP is only for this machine.
fn endpoint(text: &str) -> Result<String, &'static str> {
    let is_safe = |url: &Uri| url.scheme_str() == Some("https") || rpc::is_loopback(url);
    match is_safe(&url(text)?) {
        true => Ok(text
            .trim_end_matches('/')
            .trim_end_matches("/api2/json")
            .to_owned()),
        false => Err("it must start with https://"),
    }
}

/// The first of these variables that is set.
fn variable(names: [&str; 2]) -> Option<String> {
    names
        .into_iter()
        .filter_map(|name| env::var(name).ok())
        .find(|value| !value.is_empty())
}

impl ProviderOptions {
    fn open(self, kind: Kind) -> Result<AnyProvider, Stop> {
        Ok(match kind {
            Kind::Exec => {
                let program = self.exec.unwrap_or_default();
                let cannot_run =
                    |error| Stop::usage(format!("cannot run {}: {error}", program.display()));
                nix::unistd::access(&program, nix::unistd::AccessFlags::X_OK)
                    .map_err(cannot_run)?;
                AnyProvider::Exec(Exec {
                    program: std::path::absolute(program).map_err(Stop::usage)?,
                })
            }
            Kind::Aws => {
                let ca_file = env::var_os("AWS_CA_BUNDLE").filter(|file| !file.is_empty());
                AnyProvider::Aws(Aws::new(
                    Https::new(ca_file.map(PathBuf::from)),
                    variable(["AWS_ENDPOINT_URL_EC2", "AWS_ENDPOINT_URL"]),
                ))
            }
            Kind::Gce => AnyProvider::Gce(Gce::new(
                Https::default(),
                self.gce_url,
                self.gce_project.unwrap_or_default(),
            )),
            Kind::Proxmox => AnyProvider::Proxmox(Proxmox {
                https: Https::new(self.proxmox_ca_file),
                url: self.proxmox_url.unwrap_or_default(),
                token_file: self.proxmox_token_file.unwrap_or_default(),
            }),
        })
    }
}

pub fn run(arguments: Arguments) -> Result<Exit, Stop> {
    let provider = arguments.options.open(arguments.provider)?;
    let settings = Settings {
        limits: Limits {
            max_disk_size: arguments.max_disk_size,
            max_daily_growth: arguments
                .max_daily_growth
                .unwrap_or(arguments.max_disk_size),
            max_snapshots: arguments.max_snapshots,
            dry_run: arguments.dry_run,
            call_timeout: arguments.provider_timeout,
        },
        pod_name: arguments.pod_name,
        serves_paths: arguments.node_paths,
        namespace: arguments.install_namespace,
        health_listen: arguments.health_listen,
    };
    until_signalled(&mut Builder::new_current_thread(), |shutdown| {
        kubernetes::run(provider, settings, shutdown)
    })
}
