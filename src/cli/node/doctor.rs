//! `doctor` on a host with no Kubernetes.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    unistd::{AccessFlags, access},
};

use super::{
    all::{Sweep, is_passed_over},
    options::NodeOptions,
    paths::locate,
    verdict::Verdict,
    watch::PathOptions,
};
use crate::{
    agent::standalone::{
        books::{self, Shelf},
        checks,
        claim::Claim,
        machine::ForThisMachine,
    },
    cli::{
        Exit, Stop,
        checkup::{Checkup, kernel_problem},
        enlarging::EnlargingOptions,
    },
    enlarge::metered::Metered,
    expansion::Progress,
    grants::snapshots_paths_first,
    grow::{self, NodeRules},
    host::Host,
    model::{Bytes, Reason, text::quoted},
    plan::Constraints,
    state_dir::StateDir,
};

const WOULD_ENLARGE: &str = "it would enlarge the disks of the paths";

/// The agent's own flags, so that its command line can be checked before it is run.
#[derive(clap::Args)]
pub struct AgentOptions {
    #[command(flatten)]
    watched: PathOptions,
    #[command(flatten)]
    enlarging: EnlargingOptions,
    #[command(flatten)]
    node: NodeOptions,
}

impl AgentOptions {
    pub fn are_given(&self) -> bool {
        self.enlarging.names_provider()
            || self.watched.paths().map_or(true, |paths| !paths.is_empty())
    }
}

/// With no paths it checks every filesystem that has a block device.
pub async fn check(
    agent: AgentOptions,
    mut paths: Vec<PathBuf>,
    state_dir: &Path,
) -> Result<Exit, Stop> {
    let (node, watched) = (&agent.node, agent.watched.watched(false)?);
    let is_asked = agent.enlarging.names_provider();
    // With --watch this is the agent's command line, and the agent's rules hold for it.
    let provider = match watched.paths.is_empty() {
        true => agent.enlarging.open()?,
        false => {
            let enlarging = agent.watched.enlarging(agent.enlarging, false)?;
            enlarging.map(|own| (own.provider, own.limits))
        }
    };
    if paths.is_empty() {
        paths = watched.paths;
    }
    let (host, rules) = node.open()?;
    let mut checkup = Checkup::default();
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").map_err(Stop::failed)?;
    checkup.add(
        "kernel",
        &format!("Linux {}", release.trim()),
        kernel_problem(release.trim()),
    );
    if let Err(fault) = node.check_keys() {
        checkup.add("keys", "", [format!("{fault}. Name a key that exists.")]);
        return checkup.conclude();
    }

    let sweep = Sweep {
        node,
        reserve: Bytes(0),
        grows: false,
    };
    let verdicts = match paths[..] {
        [] => sweep.run(&host, &rules)?,
        _ => sweep.plan_each(&paths),
    };
    for verdict in &verdicts {
        check_filesystem(&mut checkup, verdict, paths.is_empty());
    }
    let state = StateDir(state_dir.to_owned());
    check_state(&mut checkup, &state);
    check_books(&mut checkup, &host, &state, is_asked);
    if let Some((provider, limits)) = provider {
        // Only a filesystem that has just answered is measured in this process.
        let answered = paths
            .iter()
            .zip(&verdicts)
            .filter(|(_, verdict)| verdict.before_bytes.is_some());
        let rules = NodeRules {
            allow_node_filesystem: true,
            ..rules
        };
        let disk_of = |(path, _): (&PathBuf, _)| {
            let target = locate(&host, &rules, path).ok()?.target;
            checks::disk_of(
                &host,
                &grow::discover(&host, &target, &Constraints::default()).ok()?,
            )
        };
        let disks: Vec<_> = answered.filter_map(disk_of).collect();
        let machine = ForThisMachine(Metered {
            provider,
            timeout: limits.call_timeout,
            metrics: Default::default(),
        });
        let problems =
            checks::problems(&machine, &disks, snapshots_paths_first(&watched.flags)).await;
        let well = match disks[..] {
            [] => "it takes the credentials. Name the paths to have their disks checked too",
            _ => WOULD_ENLARGE,
        };
        checkup.add("provider", well, problems);
    } else if is_asked {
        let problem = "It is named, but no disk would be enlarged. Add --enlarge.";
        checkup.add("provider", "", [problem.to_owned()]);
    }
    checkup.conclude()
}

fn check_filesystem(checkup: &mut Checkup, verdict: &Verdict, is_one_of_all: bool) {
    let lacks_something =
        verdict.has(Reason::MissingTool) || verdict.has(Reason::MissingCapability);
    let is_barred = verdict.exit() != Exit::Success && !(is_one_of_all && is_passed_over(verdict));
    let mut findings = verdict
        .findings
        .iter()
        .map(|finding| format!("{}: {}: {}", verdict.path, finding.reason, finding.message));
    if lacks_something || is_barred || verdict.findings.is_empty() {
        checkup.add(
            "filesystem",
            &format!(
                "{} has the tools and the rights that growing it takes",
                verdict.path
            ),
            findings,
        );
    } else if let Some(first) = findings.next() {
        checkup.note("filesystem", &first);
    }
}

fn check_state(checkup: &mut Checkup, state: &StateDir) {
    let directory = state.0.to_string_lossy();
    if !state.0.exists() {
        return checkup.note(
            "agent",
            &format!("{directory} does not exist, so no agent has recorded a growth there."),
        );
    }
    let errors = state
        .read()
        .map_or_else(|error| vec![error], |contents| contents.unreadable);
    let problems = errors.iter().map(|error| {
        format!("volgrow {error}. Mend that, or remove the file: it holds only history.")
    });
    checkup.add("history", &format!("{directory} can be read"), problems);
    let paused = state.paused_since().map(|since| {
        format!(
            "The agent has been paused since {since:.0}. Run `volgrow resume --state-dir {}`.",
            quoted(&directory)
        )
    });
    checkup.add("pause", "the agent is not paused", paused);
}

/// What an agent that enlarges has on record. `asks_provider` means that this command makes its own check of the provider.
fn check_books(checkup: &mut Checkup, host: &Host, state: &StateDir, asks_provider: bool) {
    let shelf = Shelf::new(host, state, Claim::new(false));
    let books = match shelf.read() {
        Ok(books) => books,
        Err(books::Error::Read(_, cause)) if cause.kind() == ErrorKind::PermissionDenied => {
            return checkup.note("enlarger", "Only root may read what the agent has bought.");
        }
        Err(error) => {
            return checkup.add(
                "enlarger",
                "",
                [format!("No disk is enlarged, because volgrow {error}.")],
            );
        }
    };
    if !shelf.has_buyer() {
        if books.problems.is_some() {
            checkup.note(
                "enlarger",
                "An agent has had --enlarge here, and none that has it is running.",
            );
        }
        return;
    }
    let holds = books
        .records
        .values()
        .filter_map(|record| record.hold.as_ref());
    let stuck = holds
        .filter(|hold| hold.stage != Progress::Enlarging)
        .map(|hold| {
            let detail = hold
                .detail
                .as_ref()
                .map(|detail| format!(" The cause: {detail}."));
            format!("{}{}", hold.message, detail.unwrap_or_default())
        });
    let is_read_only = access(&state.0, AccessFlags::W_OK) == Err(Errno::EROFS);
    let unwritable = is_read_only.then(|| {
        format!("No disk is enlarged, because {} is read-only. Mend its filesystem, or give the agent another --state-dir.", state.0.display())
    });
    checkup.add(
        "enlarger",
        "the agent is running, and no disk is held back",
        unwritable.into_iter().chain(stuck),
    );
    match books.problems {
        _ if asks_provider => {}
        None => checkup.add("provider", "", ["The agent has recorded no check of its provider. If it has not just started, its log says why.".to_owned()]),
        Some(problems) => {
            let advised = |problem| format!("{problem} The agent checks again within ten minutes, and when it starts.");
            checkup.add("provider", WOULD_ENLARGE, problems.into_iter().map(advised));
        }
    }
}
