//! The commands for a cluster, which kubectl also runs as `kubectl volgrow`.

mod connection;
mod entry;
mod live;
mod status;
mod volume;

use super::{Exit, Stop};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List volumes with their sizes, and what holds any of them back
    #[command(
        after_help = "Examples:\n  kubectl volgrow status -A\n  kubectl volgrow status -n db -l app=postgres -o wide --watch"
    )]
    Status(status::Arguments),
    /// Show a volume's live stack, its disks, and what would happen next
    #[command(
        after_help = "Examples:\n  kubectl volgrow describe -n db pvc/data-0\n  kubectl volgrow describe pv/local-7"
    )]
    Describe(volume::Arguments),
    /// Ask a volume's disks for their size now, and grow it if its mode is auto
    #[command(after_help = "Example:\n  kubectl volgrow rescan -n db pvc/data-0")]
    Rescan(volume::Arguments),
    /// Show the plan of a volume in manual mode, and run it once you agree
    #[command(
        after_help = "Examples:\n  kubectl volgrow approve -n db pvc/data-0\n  kubectl volgrow approve -n db pvc/data-0 --plan 3f9c2a71d04be658"
    )]
    Approve(volume::ApproveArguments),
}

pub fn run(command: Command) -> Result<Exit, Stop> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Stop::failed)?;
    runtime.block_on(async {
        match command {
            Command::Status(arguments) => status::run(arguments).await,
            Command::Describe(arguments) => volume::describe(arguments).await,
            Command::Rescan(arguments) => volume::rescan(arguments).await,
            Command::Approve(arguments) => volume::approve(arguments).await,
        }
    })
}
