//! The flags that name a provider and bound what is bought from it. The enlarger and a host's agent take the same ones.

use std::{env, path::PathBuf, time::Duration};

use clap::builder::BoolishValueParser;
use tonic::transport::Uri;

use super::{
    Stop,
    values::{period, url},
};
use crate::{
    enlarge::{
        Limits,
        provider::{AnyProvider, Aws, Cinder, Exec, Gce, Https, Proxmox, Vsphere, VsphereAccount},
    },
    model::{Bytes, values},
    rpc,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Enlarging disks")]
pub struct EnlargingOptions {
    /// What enlarges the disks. aws and cinder find their settings where their own tools do. gce is experimental
    #[arg(
        long,
        env = "VOLGROW_PROVIDER",
        ignore_case = true,
        requires = "max_disk_size"
    )]
    provider: Option<Kind>,
    /// No disk is made larger than this, such as 2Ti
    #[arg(long, env = "VOLGROW_MAX_DISK_SIZE", requires = "provider", value_name = "SIZE", value_parser = values::size)]
    max_disk_size: Option<Bytes>,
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
    /// Buy nothing, and only say what would be bought. Volumes still grow into the space that is there
    #[arg(long, env = "VOLGROW_DRY_RUN", value_parser = BoolishValueParser::new())]
    pub dry_run: bool,
    /// How long one call to the provider may take
    #[arg(long, env = "VOLGROW_PROVIDER_TIMEOUT", default_value = "60s", value_name = "DURATION", value_parser = period)]
    provider_timeout: Duration,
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
    /// Such as https://vcenter.example.com
    #[arg(long, env = "VOLGROW_VSPHERE_URL", required_if_eq("provider", "vsphere"), value_name = "URL", value_parser = endpoint)]
    vsphere_url: Option<String>,
    /// Such as volgrow@vsphere.local
    #[arg(
        long,
        env = "VOLGROW_VSPHERE_USER",
        required_if_eq("provider", "vsphere"),
        value_name = "NAME"
    )]
    vsphere_user: Option<String>,
    /// A file that holds that user's password
    #[arg(
        long,
        env = "VOLGROW_VSPHERE_PASSWORD_FILE",
        required_if_eq("provider", "vsphere"),
        value_name = "FILE"
    )]
    vsphere_password_file: Option<PathBuf>,
    /// vCenter's own CA [default: the system's CAs]
    #[arg(long, env = "VOLGROW_VSPHERE_CA_FILE", value_name = "FILE")]
    vsphere_ca_file: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    Exec,
    Aws,
    Gce,
    Proxmox,
    Cinder,
    Vsphere,
}

/// A token goes with every call, so plain HTTP is only for this machine.
fn endpoint(text: &str) -> Result<String, &'static str> {
    let is_safe = |url: &Uri| url.scheme_str() == Some("https") || rpc::is_loopback(url);
    match is_safe(&url(text)?) {
        true => Ok(text
            .trim_end_matches('/')
            .trim_end_matches("/api2/json")
            .trim_end_matches("/sdk")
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

impl EnlargingOptions {
    pub fn names_provider(&self) -> bool {
        self.provider.is_some()
    }

    /// `None` without `--provider`. Credentials are read only when a call needs them.
    pub fn open(self) -> Result<Option<(AnyProvider, Limits)>, Stop> {
        let Some((kind, max_disk_size)) = self.provider.zip(self.max_disk_size) else {
            return Ok(None);
        };
        let limits = Limits {
            max_disk_size,
            max_daily_growth: self.max_daily_growth.unwrap_or(max_disk_size),
            max_snapshots: self.max_snapshots,
            dry_run: self.dry_run,
            call_timeout: self.provider_timeout,
        };
        Ok(Some((self.open_provider(kind)?, limits)))
    }

    fn open_provider(self, kind: Kind) -> Result<AnyProvider, Stop> {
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
            Kind::Cinder => AnyProvider::Cinder(Cinder::default()),
            Kind::Vsphere => AnyProvider::Vsphere(Vsphere::new(VsphereAccount {
                https: Https::new(self.vsphere_ca_file),
                url: self.vsphere_url.unwrap_or_default(),
                user: self.vsphere_user.unwrap_or_default().trim().to_owned(),
                password_file: self.vsphere_password_file.unwrap_or_default(),
            })),
            Kind::Proxmox => AnyProvider::Proxmox(Proxmox {
                https: Https::new(self.proxmox_ca_file),
                url: self.proxmox_url.unwrap_or_default(),
                token_file: self.proxmox_token_file.unwrap_or_default(),
            }),
        })
    }
}
