//! The commands for a cluster, which kubectl also runs as `kubectl volgrow`.

mod answer;
mod approve;
mod confirm;
mod connection;
mod doctor;
mod enlargement;
mod entry;
mod history;
mod kept;
mod live;
mod look_up;
mod output;
mod paths;
mod pause;
mod pin;
mod raise;
mod resize;
mod status;
mod subject;
mod volume;

use super::{Exit, Stop};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List volumes with their sizes, and what holds any of them back
    #[command(
        after_help = "Examples:\n  kubectl volgrow status -A\n  kubectl volgrow status -n db -l app=postgres -o wide --watch\n  kubectl volgrow status --paths\n  kubectl volgrow status -A --attention --sort-by full\n  kubectl volgrow status -A --disks"
    )]
    Status(status::Arguments),
    /// Show a volume's live stack, its disks, and what would happen next
    #[command(
        after_help = "Examples:\n  kubectl volgrow describe -n db pvc/data-0\n  kubectl volgrow describe pv/local-7\n  kubectl volgrow describe node/worker-1"
    )]
    Describe(volume::Arguments),
    /// List past and running growths: when, why, who supplied the space, how much, and how long it took
    #[command(
        after_help = "Examples:\n  kubectl volgrow history -A\n  kubectl volgrow history -n db pvc/data-0 -o json\n  volgrow history --state-dir /var/lib/volgrow /srv/data"
    )]
    History(history::Arguments),
    /// Ask a volume's disks for their size now, and grow it if its mode is auto
    #[command(after_help = "Example:\n  kubectl volgrow rescan -n db pvc/data-0")]
    Rescan(volume::Arguments),
    /// Show the plans of volumes in manual mode, and run them once you agree
    #[command(
        after_help = "Examples:\n  kubectl volgrow approve -n db pvc/data-0\n  kubectl volgrow approve -n db pvc/data-0 --plan 3f9c2a71d04be658\n  kubectl volgrow approve -n db statefulset/postgres\n  kubectl volgrow approve -A -l app=postgres"
    )]
    Approve(approve::Arguments),
    /// Raise the request of a claim, or of all of a StatefulSet's claims and their template
    #[command(
        after_help = "Examples:\n  kubectl volgrow resize -n db pvc/data-0 20Gi\n  kubectl volgrow resize -n db statefulset/postgres 20Gi --template data --wait\n  kubectl volgrow resize -n db pvc/data-0 --by 5Gi"
    )]
    Resize(resize::Arguments),
    /// Check an install or a host from end to end, and give the cure for each problem. Writes nothing
    #[command(after_help = "Examples:\n  kubectl volgrow doctor\n  volgrow doctor /srv/data")]
    Doctor(Box<doctor::Arguments>),
    /// Stop every new write to a disk and every billed call, until `resume`. Measuring goes on
    #[command(
        after_help = "Examples:\n  kubectl volgrow pause\n  volgrow pause --state-dir /var/lib/volgrow"
    )]
    Pause(pause::Arguments),
    /// End a pause
    Resume(pause::Arguments),
    /// Reserve chosen PVs for claims that do not exist yet
    #[command(
        after_help = "Examples:\n  kubectl volgrow pin -n db --selector role=postgres --statefulset pg --template data --replicas 3\n  kubectl volgrow pin -n db --undo data-pg-0"
    )]
    Pin(pin::Arguments),
    /// Give Released volumes to claims again, with their data
    #[command(
        after_help = "Examples:\n  kubectl volgrow reattach -n db statefulset/pg --to pg2\n  kubectl volgrow reattach -n db pv/local-7 --to data-pg-0"
    )]
    Reattach(kept::ReattachArguments),
    /// Give kept volumes back to their former reclaim policy, which may delete their data
    #[command(
        after_help = "Examples:\n  kubectl volgrow release pv/local-7\n  kubectl volgrow release -n db statefulset/pg"
    )]
    Release(kept::ReleaseArguments),
}

pub fn run(command: Command) -> Result<Exit, Stop> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(Stop::failed)?;
    runtime.block_on(async {
        match command {
            Command::Status(arguments) => status::run(arguments).await,
            Command::Describe(arguments) => volume::describe(arguments).await,
            Command::History(arguments) => history::run(arguments).await,
            Command::Rescan(arguments) => volume::rescan(arguments).await,
            Command::Approve(arguments) => approve::run(arguments).await,
            Command::Resize(arguments) => resize::run(arguments).await,
            Command::Doctor(arguments) => doctor::run(*arguments).await,
            Command::Pause(arguments) => pause::set(arguments, true).await,
            Command::Resume(arguments) => pause::set(arguments, false).await,
            Command::Pin(arguments) => pin::run(arguments).await,
            Command::Reattach(arguments) => kept::reattach(arguments).await,
            Command::Release(arguments) => kept::release(arguments).await,
        }
    })
}
