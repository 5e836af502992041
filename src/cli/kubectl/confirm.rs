//! Asks before a change that cannot be taken back.

use std::io::{Write, stderr, stdin};

use clap::builder::BoolishValueParser;

use crate::cli::{Exit, Stop, print};

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask
    #[arg(short, long, env = "VOLGROW_YES", value_parser = BoolishValueParser::new())]
    yes: bool,
    /// Show the plan and have the API server check it, but change nothing
    #[arg(long, env = "VOLGROW_DRY_RUN", value_parser = BoolishValueParser::new())]
    dry_run: bool,
}

impl Consent {
    /// `false` ends a dry run.
    pub async fn is_given(&self, warning: &'static str) -> Result<bool, Stop> {
        if self.dry_run {
            return print("This was a dry run, so nothing was changed.\n").map(|()| false);
        }
        ask(warning, self.yes).await.map(|()| true)
    }
}

/// Off the runtime's thread, which may have a port-forward to keep alive.
pub async fn ask(warning: &'static str, already_agreed: bool) -> Result<(), Stop> {
    if already_agreed {
        return Ok(());
    }
    let answer = tokio::task::spawn_blocking(move || {
        let _ = write!(stderr(), "{warning} Go ahead? [y/N] ");
        stdin().lines().next()?.ok()
    });
    match answer
        .await
        .ok()
        .flatten()
        .unwrap_or_default()
        .trim()
        .to_ascii_lowercase()
        .as_str()
    {
        "y" | "yes" => Ok(()),
        _ => Err(Stop(
            Exit::Refused,
            "not approved, so nothing was changed".to_owned(),
        )),
    }
}
