//! `plan` and `grow`.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use super::{options::NodeOptions, outcome::Outcome, progress::Progress};
use crate::{
    cli::{Exit, Stop, print},
    grow::{self, Locator, NodeRules, Trust},
    host::{Host, rescan},
    model::{Finding, Reason},
    plan::{Constraints, Pass, Scope},
};

const MAX_AT_ONCE: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// A mount point, or the device of a mounted filesystem
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Output format
    #[arg(
        short,
        long,
        env = "VOLGROW_OUTPUT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    output: Output,
    #[command(flatten)]
    node: NodeOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Plan,
    Grow,
}

pub fn run(arguments: &Arguments, verb: Verb) -> Result<Exit, Stop> {
    arguments.node.check_keys().map_err(Stop::usage)?;
    let (host, rules) = arguments.node.open()?;
    if verb == Verb::Grow {
        grow::finish_abandoned_steps(&host);
    }
    let next = AtomicUsize::new(0);
    let mut outcomes = Progress::show(|progress| {
        let work = || {
            let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let paths = indices.map_while(|index| Some((index, arguments.paths.get(index)?)));
            let outcome = |path| {
                one(&host, &rules, path, verb, progress)
                    .unwrap_or_else(|finding| Outcome::unmeasured(path, finding))
            };
            paths
                .map(|(index, path)| (index, outcome(path)))
                .collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let workers: Vec<_> = (0..arguments.paths.len().min(MAX_AT_ONCE))
                .map(|_| scope.spawn(work))
                .collect();
            let results = workers.into_iter().map(|worker| {
                worker
                    .join()
                    .unwrap_or_else(|cause| std::panic::resume_unwind(cause))
            });
            results.flatten().collect::<Vec<_>>()
        })
    });
    outcomes.sort_by_key(|(index, _)| *index);
    let outcomes: Vec<_> = outcomes.into_iter().map(|(_, outcome)| outcome).collect();
    print(&match arguments.output {
        Output::Text => outcomes
            .iter()
            .map(Outcome::text)
            .collect::<Vec<_>>()
            .join("\n"),
        Output::Json => serde_json::to_string_pretty(&outcomes).map_err(Stop::failed)? + "\n",
    })?;
    Ok(outcomes
        .iter()
        .map(Outcome::exit)
        .max()
        .unwrap_or(Exit::Success))
}

fn one(
    host: &Arc<Host>,
    rules: &NodeRules,
    path: &Path,
    verb: Verb,
    progress: &Progress,
) -> Result<Outcome, Finding> {
    let absolute = std::path::absolute(path)
        .map_err(|error| Finding::new(Reason::NotMounted, format!("{path:?}: {error}")))?;
    let location = Locator::new(host, rules)?.filesystem(&absolute, Trust::Everything)?;
    let target = location
        .require_formatted(host, path)?
        .require_direct(host, path)?
        .target;
    let constraints = Constraints::default();
    if verb == Verb::Plan {
        return Ok(Outcome::planned(
            path,
            Pass::measured(grow::discover(host, &target, &constraints)?, &constraints),
        ));
    }
    // A disk that has lost its size cannot be measured until it has been rescanned.
    let before = grow::discover_to_grow(host, &target, &constraints);
    let disks = grow::silent_disks(&target)?;
    let stack = if disks.is_empty() {
        before.clone()?
    } else {
        rescan::refresh_and_wait(host, disks);
        grow::discover(host, &target, &constraints)?
    };
    let before = before.unwrap_or_else(|_| stack.clone());
    let pass = grow::run(
        host,
        &target,
        &constraints,
        Pass::measured(stack, &constraints),
        Scope::Everything,
        progress,
    );
    Ok(Outcome::ran(path, &before, pass))
}
