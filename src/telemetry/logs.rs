//! Logs go to standard error.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn init_logs(format: LogFormat, level: Level) {
    // Libraries stay at warnings: below that they log whole requests.
    let filter = Targets::new()
        .with_target("volgrow", level)
        .with_default(level.min(Level::WARN));
    let logs = fmt::layer().with_writer(stderr).with_target(false);
    let logs = match format {
        LogFormat::Text => logs
            .with_ansi(stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .boxed(),
        LogFormat::Json => logs
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(logs)
        .with(filter)
        .init();
}
