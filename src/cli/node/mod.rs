//! The commands that touch a node's disks. They exist only on Linux.

mod agent;
mod all;
pub mod doctor;
mod hints;
mod local;
mod names;
pub mod options;
mod parallel;
mod paths;
mod progress;
mod sizing;
mod verdict;
mod watch;

use std::path::PathBuf;

use super::{Exit, Stop};
use crate::{
    host::{Host, block::blank, mapper::lvm::labels},
    model::DeviceId,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a volume's layers, and the steps that would grow it. Writes nothing
    #[command(
        after_help = "Examples:\n  volgrow plan /mnt/data\n  volgrow plan -o json /dev/sdb1 /mnt/logs\n  volgrow plan --all"
    )]
    Plan(local::Arguments),
    /// Rescan a volume's disks and grow every layer above them, online
    #[command(
        after_help = "Examples:\n  volgrow grow /mnt/data\n  volgrow grow --by 10Gi /srv\n  volgrow grow --size max --allow-node-filesystem /"
    )]
    Grow(local::Arguments),
    /// Grow volumes as their disks grow: given paths, a Kubernetes node's PVs, or both
    #[command(
        after_help = "Examples:\n  volgrow agent --watch /mnt/data /mnt/logs\n  volgrow agent --watch /srv --autogrow --max-size 500Gi\n  volgrow agent --watch /srv --autogrow --max-size 500Gi --enlarge --provider aws --max-disk-size 1Ti"
    )]
    Agent(Box<agent::Arguments>),
    #[command(name = labels::COMMAND, hide = true)]
    ReadLabels(Devices),
    #[command(name = blank::COMMAND, hide = true)]
    FindBlank(Devices),
}

/// What a process that only reads devices is given.
#[derive(clap::Args)]
pub struct Devices {
    host_root: PathBuf,
    #[arg(value_parser = |text: &str| text.parse::<DeviceId>().map_err(|()| "not MAJOR:MINOR"))]
    devices: Vec<DeviceId>,
}

impl Devices {
    fn read_with(&self, print: fn(&Host, &[DeviceId])) -> Result<Exit, Stop> {
        print(
            &Host::new(&self.host_root, None).map_err(Stop::failed)?,
            &self.devices,
        );
        Ok(Exit::Success)
    }
}

pub fn run(command: Command) -> Result<Exit, Stop> {
    match command {
        Command::Plan(arguments) => local::run(&arguments, local::Verb::Plan),
        Command::Grow(arguments) => local::run(&arguments, local::Verb::Grow),
        Command::Agent(arguments) => agent::run(*arguments),
        Command::ReadLabels(devices) => devices.read_with(labels::print),
        Command::FindBlank(devices) => devices.read_with(blank::print),
    }
}
