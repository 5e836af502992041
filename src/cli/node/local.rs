//! `plan` and `grow`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::builder::BoolishValueParser;

use super::{
    all,
    hints::{Hints, Named},
    names,
    options::NodeOptions,
    parallel,
    paths::{check_together, first_unusable, locate},
    progress::Progress,
    sizing::Sizing,
    verdict::Verdict,
};
use crate::{
    cli::{Exit, Stop, print, remark},
    grow::{self, Location, Target},
    host::{Host, block::rescan},
    model::{Finding, Stack},
    plan::{self, Constraints, Pass, Scope},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// A mount point; or a mounted filesystem by its device, VG/LV, UUID=..., LABEL=..., or disk and partition number
    #[arg(
        required_unless_present = "all",
        conflicts_with = "all",
        value_name = "PATH"
    )]
    paths: Vec<PathBuf>,
    /// Every mounted filesystem that has a block device, once each
    #[arg(long, env = "VOLGROW_ALL", value_parser = BoolishValueParser::new())]
    all: bool,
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
    sizing: Sizing,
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

/// What is the same for every path.
struct Command<'a> {
    host: &'a Arc<Host>,
    sizing: &'a Sizing,
    verb: Verb,
    progress: &'a Progress,
    hints: &'a Hints<'a>,
}

pub fn run(arguments: &Arguments, verb: Verb) -> Result<Exit, Stop> {
    arguments.node.check_keys().map_err(Stop::usage)?;
    let (host, rules) = &arguments.node.open()?;
    let verdicts = if arguments.all {
        let sweep = all::Sweep {
            node: &arguments.node,
            reserve: arguments.sizing.lvm_reserve,
            grows: verb == Verb::Grow,
        };
        sweep.run(host, rules)?
    } else {
        if verb == Verb::Grow {
            grow::finish_abandoned_steps(host);
        }
        let named = names::read(host, rules, &arguments.paths)?;
        let paths: Vec<_> = named
            .iter()
            .map(|argument| argument.meant.clone())
            .collect();
        let located = parallel::map(&paths, |path| locate(host, rules, path));
        check_together(&paths, &located, &arguments.sizing)?;
        arguments.sizing.note().inspect(|note| remark(note));
        let volumes: Vec<_> = paths.iter().zip(located).collect();
        let obstacle = first_unusable(&volumes).filter(|_| verb == Verb::Grow);
        let hints = Hints {
            host,
            rules,
            verb,
            sizing: &arguments.sizing,
            node: &arguments.node,
        };
        let mut verdicts = Progress::show(|progress| {
            let command = Command {
                host,
                sizing: &arguments.sizing,
                verb,
                progress,
                hints: &hints,
            };
            parallel::map(&volumes, |(path, located)| {
                match (located, obstacle.clone()) {
                    (Err(cause), _) => Verdict::unmeasured(path, cause.clone())
                        .with_sentences(hints.for_holders(path, cause)),
                    (Ok(_), Some(obstacle)) => Verdict::unmeasured(path, obstacle),
                    (Ok(location), None) => command
                        .on(path, location)
                        .unwrap_or_else(|cause| Verdict::unmeasured(path, cause)),
                }
            })
        });
        for (verdict, argument) in verdicts.iter_mut().zip(named) {
            verdict.path = argument.given.to_string_lossy().into_owned();
        }
        verdicts
    };
    print(&match arguments.output {
        Output::Text if arguments.all => all::table(&verdicts, verb == Verb::Grow),
        Output::Text => verdicts
            .iter()
            .map(Verdict::text)
            .collect::<Vec<_>>()
            .join("\n"),
        Output::Json => serde_json::to_string_pretty(&verdicts).map_err(Stop::failed)? + "\n",
    })?;
    let counted = verdicts
        .iter()
        .filter(|verdict| !arguments.all || !all::is_passed_over(verdict));
    Ok(counted.map(Verdict::exit).max().unwrap_or(Exit::Success))
}

impl Command<'_> {
    fn on(&self, path: &Path, location: &Location) -> Result<Verdict, Finding> {
        let host = self.host;
        let target = &location.target;
        let (before, mut stack) = self.measure(target)?;
        let Some(constraints) = self.sizing.constraints(plan::capacity(&stack)) else {
            return Ok(Verdict::large_enough(path, &stack));
        };
        if constraints.is_sized() {
            // The group's other physical volumes are part of the stack now, and their disks may be silent too.
            stack = grow::discover(host, target, &constraints)?;
            if self.verb == Verb::Grow {
                rescan::refresh_and_wait(host, grow::silent_disks_of(&stack)?);
                stack = grow::discover(host, target, &constraints)?;
            }
        }
        let before = if constraints.is_sized() {
            stack.clone()
        } else {
            before
        };
        let volume = Named { path, location };
        let take_all = self.hints.take_all(volume);
        if self.verb == Verb::Plan {
            let unseen = rescan::unseen_sizes(host, grow::silent_disks_of(&stack)?);
            let constraints = Constraints {
                unseen,
                ..constraints
            };
            if !constraints.unseen.is_empty() {
                // The steps that it brings may need a key.
                stack = grow::discover(host, target, &constraints)?;
            }
            let rescan = stack
                .disks()
                .find(|disk| constraints.size_of(disk) > disk.size);
            let rescan = rescan.map(|disk| {
                format!(
                    "The kernel has yet to see that {} has {}, so grow would rescan it first.",
                    disk.name,
                    constraints.size_of(disk)
                )
            });
            let pass = Pass::measured(stack, &constraints);
            let more = self.hints.for_more_space(volume, &pass, &constraints);
            return Ok(Verdict::planned(path, pass, &constraints, &take_all)
                .with_sentences(rescan.into_iter().chain(more)));
        }
        let pass = Pass::measured(stack, &constraints);
        let pass = grow::run(
            host,
            target,
            &constraints,
            pass,
            Scope::Everything,
            self.progress,
        );
        let more = self.hints.for_more_space(volume, &pass, &constraints);
        Ok(Verdict::ran(path, &before, pass, &constraints, &take_all)
            .with_sentences(more)
            .noting_kubelet(location.on_kubelet_filesystem))
    }

    /// The stack as it was found, and as it is once `grow` has rescanned its disks.
    fn measure(&self, target: &Target) -> Result<(Stack, Stack), Finding> {
        let (host, constraints) = (self.host, &Constraints::default());
        if self.verb == Verb::Plan {
            return grow::discover(host, target, constraints).map(|stack| (stack.clone(), stack));
        }
        // A disk that has lost its size cannot be measured until it has been rescanned.
        let before = grow::discover_to_grow(host, target, constraints);
        let disks = grow::silent_disks(target)?;
        let stack = if disks.is_empty() {
            before.clone()?
        } else {
            rescan::refresh_and_wait(host, disks);
            grow::discover(host, target, constraints)?
        };
        Ok((before.unwrap_or_else(|_| stack.clone()), stack))
    }
}
