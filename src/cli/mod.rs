//! The command line: arguments, output and exit codes.

mod checkup;
mod coordinator;
mod daemon;
mod enlarger;
mod enlarging;
mod kubectl;
#[cfg(target_os = "linux")]
mod node;
mod plugin;
mod statefulset_controller;
mod tree;
mod values;
mod variables;

use std::{fmt::Display, io::Write, process::ExitCode};

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::{
    cluster::Halt,
    telemetry::{LogFormat, init_logs},
};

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
    #[arg(
        long,
        global = true,
        env = "VOLGROW_LOG_FORMAT",
        default_value = "text",
        help_heading = "Logging"
    )]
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
    #[command(flatten)]
    Cluster(Box<kubectl::Command>),
    #[cfg(target_os = "linux")]
    #[command(flatten)]
    Node(node::Command),
    /// Publish what the agents measure to PVs and claims
    Coordinator(coordinator::Arguments),
    /// Have a cloud or a hypervisor enlarge the disks that volumes need
    Enlarger(Box<enlarger::Arguments>),
    /// Keep volumes for reinstalled StatefulSets, and fit their replicas to the cluster
    StatefulsetController(statefulset_controller::Arguments),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(volgrow completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Print this program's version
    Version,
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

impl From<Halt> for Stop {
    fn from(halt: Halt) -> Self {
        match halt {
            Halt::Refused(message) => Self(Exit::Refused, message),
            Halt::Failed(message) => Self(Exit::Failed, message),
        }
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    crate::cluster::install_tls_provider(crate::rpc::certificates::provider());
    let words: Vec<_> = std::env::args_os().collect();
    let is_run_as = |name: &str| {
        words
            .first()
            .is_some_and(|own| own.as_encoded_bytes().ends_with(name.as_bytes()))
    };
    if is_run_as(plugin::COMPLETER) {
        let _ = print(&plugin::complete(Arguments::command(), words));
        return ExitCode::SUCCESS;
    }
    let command = Arguments::command().bin_name(if is_run_as(plugin::NAME) {
        "kubectl volgrow"
    } else {
        "volgrow"
    });
    let words = plugin::verb_first(&command, words);
    let slips = variables::slips(
        &command,
        std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()),
    );
    let matches = command.try_get_matches_from(words);
    let arguments = matches
        .and_then(|matches| Arguments::from_arg_matches(&matches))
        .unwrap_or_else(|error| {
            // A misspelt variable may be the very cause.
            slips
                .iter()
                .for_each(|slip| remark(format_args!("warning: {slip}")));
            error.exit()
        });
    init_logs(arguments.log_format, arguments.log_level);
    slips.iter().for_each(|slip| tracing::warn!("{slip}"));
    let result = match arguments.command {
        Command::Cluster(command) => kubectl::run(*command),
        #[cfg(target_os = "linux")]
        Command::Node(command) => node::run(command),
        Command::Coordinator(arguments) => coordinator::run(arguments),
        Command::Enlarger(arguments) => enlarger::run(*arguments),
        Command::StatefulsetController(arguments) => statefulset_controller::run(&arguments),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "volgrow", &mut script);
            print(&String::from_utf8_lossy(&script)).map(|()| Exit::Success)
        }
        Command::Version => print(&Arguments::command().render_version()).map(|()| Exit::Success),
    };
    let exit = result.unwrap_or_else(|Stop(exit, message)| {
        remark(format_args!("error: {message}"));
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
    match std::io::stdout()
        .write_all(text.as_bytes())
        .and_then(|()| std::io::stdout().flush())
    {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(Stop::failed(error)),
        _ => Ok(()),
    }
}

/// Writes a line to standard error, which keeps it out of output that a program reads.
fn remark(text: impl Display) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_flag_has_its_variable_unless_it_widens_an_approval() {
        let root = Arguments::command();
        let flags = root.get_subcommands().chain([&root]).flat_map(|command| {
            command
                .get_arguments()
                .map(move |flag| (command.get_name(), flag))
        });
        for (command, flag) in flags {
            let widens = |name: &&str| {
                command == "approve" && ["all", "all-namespaces", "selector"].contains(name)
            };
            let expected = flag
                .get_long()
                .filter(|name| !widens(name))
                .map(|name| format!("VOLGROW_{}", name.to_uppercase().replace('-', "_")));
            assert_eq!(
                flag.get_env().and_then(|name| name.to_str()),
                expected.as_deref()
            );
        }
        root.debug_assert();
    }
}
