//! The commands that touch a node's disks. They exist only on Linux.

mod agent;
mod local;
mod options;
mod outcome;
mod progress;

use super::{Exit, Stop};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show a volume's layers, and the steps that would grow it. Writes nothing
    #[command(
        after_help = "Examples:\n  volgrow plan /mnt/data\n  volgrow plan -o json /dev/sdb1 /mnt/logs"
    )]
    Plan(local::Arguments),
    /// Rescan a volume's disks and grow every layer above them, online
    #[command(after_help = "Example:\n  volgrow grow /mnt/data")]
    Grow(local::Arguments),
    /// Grow volumes as their disks grow: given paths, or a Kubernetes node's PVs
    #[command(after_help = "Example:\n  volgrow agent --watch /mnt/data /mnt/logs")]
    Agent(Box<agent::Arguments>),
}

pub fn run(command: Command) -> Result<Exit, Stop> {
    match command {
        Command::Plan(arguments) => local::run(&arguments, local::Verb::Plan),
        Command::Grow(arguments) => local::run(&arguments, local::Verb::Grow),
        Command::Agent(arguments) => agent::run(*arguments),
    }
}
