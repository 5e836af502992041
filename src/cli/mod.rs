//! The command line: arguments, output and exit codes.

mod daemons;
mod local;
mod node_options;
mod outcome;
mod progress;
mod tree;

use std::{fmt::Display, io::Write, process::ExitCode};

use clap::{Parser, Subcommand};

use crate::telemetry::{LogFormat, init_logs};

/// Grows every layer under a volume when its disk is enlarged, with no restart.
#[derive(Parser)]
#[command(
    name = "volgrow",
    version,
    after_help = "Exit status: 0 grown or nothing to do, 1 failed, 2 usage, 3 refused."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How logs are written to standard error
    #[arg(long, global = true, env = "VOLGROW_LOG_FORMAT", default_value = "text", help_heading = "Logging")]
    log_format: LogFormat,
    /// The least severe level of log to write: error, warn, info, debug or trace
    #[arg(
        long,
        global = true,
        env = "VOLGROW_LOG_LEVEL",
        default_value = "info",
        value_name = "LEVEL",
        help_heading = "Logging"
    )]
    log_level: tracing::Level,
}

#[derive(Subcommand)]
enum Command {
    /// Show a volume's layers, and the steps that would grow it. Writes nothing
    #[command(after_help = "Examples:\n  volgrow plan /mnt/data\n  volgrow plan -o json /dev/sdb1 /mnt/logs")]
    Plan(local::Arguments),
    /// Rescan a volume's disks and grow every layer above them, online
    #[command(after_help = "Example:\n  volgrow grow /mnt/data")]
    Grow(local::Arguments),
    /// Grow volumes as their disks grow: given paths, or a Kubernetes node's PVs
    #[command(after_help = "Example:\n  volgrow agent --watch /mnt/data /mnt/logs")]
    Agent(daemons::AgentArguments),
    /// Publish what the agents measure to PVs and claims
    Coordinator(daemons::CoordinatorArguments),
}

/// Ordered by which one wins over several paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Success,
    Refused,
    Failed,
    Usage,
}

/// Ends a command with a message on standard error.
struct Stop(Exit, String);

impl Stop {
    fn usage(message: impl Display) -> Self {
        Self(Exit::Usage, message.to_string())
    }

    fn failed(error: impl std::error::Error + 'static) -> Self {
        Self(Exit::Failed, crate::telemetry::causes(&error))
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with no more than a C compiler")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let arguments = Arguments::parse();
    init_logs(arguments.log_format, arguments.log_level);
    let result = match arguments.command {
        Command::Plan(arguments) => local::run(&arguments, local::Verb::Plan),
        Command::Grow(arguments) => local::run(&arguments, local::Verb::Grow),
        Command::Agent(arguments) => daemons::agent(arguments),
        Command::Coordinator(arguments) => daemons::coordinator(arguments),
    };
    let exit = result.unwrap_or_else(|Stop(exit, message)| {
        let _ = writeln!(std::io::stderr(), "error: {message}");
        exit
    });
    ExitCode::from(match exit {
        Exit::Success => 0,
        Exit::Failed => 1,
        Exit::Usage => 2,
        Exit::Refused => 3,
    })
}

/// Writes to standard output. A reader that has gone away, such as `head`, is no error.
fn print(text: &str) -> Result<(), Stop> {
    match std::io::stdout().write_all(text.as_bytes()).and_then(|()| std::io::stdout().flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Stop::failed(error)),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_flag_has_its_variable() {
        let root = Arguments::command();
        for flag in root.get_subcommands().chain([&root]).flat_map(clap::Command::get_arguments) {
            let expected = flag.get_long().map(|name| format!("VOLGROW_{}", name.to_uppercase().replace('-', "_")));
            assert_eq!(flag.get_env().and_then(|name| name.to_str()), expected.as_deref());
        }
        root.debug_assert();
    }
}
