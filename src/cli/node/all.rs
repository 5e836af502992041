//! `plan --all` and `grow --all`.
//!
//! Each filesystem gets a process of its own, so that one on a dead disk does not keep this process from ending.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use super::{options::NodeOptions, parallel, verdict::Verdict};
use crate::{
    cli::{Exit, Stop, tree::Columns},
    grow::{Locator, NodeRules},
    host::{
        Host,
        process::child::{self, Ending, TimeLimit},
    },
    model::{
        Bytes, Finding, Reason,
        fact::machine::{MachineFact, PathFact},
        text::printable,
    },
};

const PLAN_TIMEOUT: Duration = Duration::from_secs(15);
/// A large filesystem may take longer. Its process is then left to finish.
const GROW_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Sweep<'a> {
    pub node: &'a NodeOptions,
    pub reserve: Bytes,
    pub grows: bool,
}

impl Sweep<'_> {
    pub fn run(&self, host: &Host, rules: &NodeRules) -> Result<Vec<Verdict>, Stop> {
        let locator =
            Locator::new(host, rules).map_err(|cause| Stop(Exit::Failed, cause.message()))?;
        let filesystems: Vec<_> = locator.all_filesystems().into_iter().collect();
        let one = |(path, is_node): &(PathBuf, bool)| {
            let planned = self.in_child("plan", path, PLAN_TIMEOUT)?;
            if *is_node && !rules.allow_node_filesystem {
                let why = PathFact::NodeFilesystemPassedOver.into();
                return Ok(planned.left_alone(why, self.grows));
            }
            if self.grows {
                self.in_child("grow", path, GROW_TIMEOUT)
            } else {
                Ok(planned)
            }
        };
        Ok(parallel::map(&filesystems, |filesystem| {
            one(filesystem).unwrap_or_else(|cause| Verdict::unmeasured(&filesystem.0, cause))
        }))
    }

    /// Only plans, and only for these.
    pub fn plan_each(&self, paths: &[PathBuf]) -> Vec<Verdict> {
        parallel::map(paths, |path| {
            let planned = self.in_child("plan", path, PLAN_TIMEOUT);
            planned.unwrap_or_else(|cause| Verdict::unmeasured(path, cause))
        })
    }

    fn in_child(
        &self,
        command: &'static str,
        path: &Path,
        timeout: Duration,
    ) -> Result<Verdict, Finding> {
        let failed = |error: io::Error| MachineFact::ChildFailed {
            command,
            error: error.to_string(),
        };
        let mut volgrow = child::volgrow();
        volgrow
            .args([command, "--output=json", "--allow-node-filesystem"])
            .arg(format!("--lvm-reserve={}", self.reserve.0))
            .args(self.node.to_arguments())
            .arg(path)
            .env_remove("VOLGROW_ALL")
            .env_remove("VOLGROW_HOST_ROOT")
            .env_remove("VOLGROW_KUBELET_DIR");
        let (printed, ending) =
            child::run(&mut volgrow, TimeLimit::InAll(timeout)).map_err(failed)?;
        if let Ending::StillRunning(_) = ending {
            let after = timeout;
            return Err(MachineFact::ChildUnfinished { command, after }.into());
        }
        let [verdict] = serde_json::from_str(&printed).map_err(|error| failed(error.into()))?;
        Ok(verdict)
    }
}

/// Nearly every machine has such a filesystem, so they do not count for the exit status.
pub fn is_passed_over(verdict: &Verdict) -> bool {
    let is_foreign = verdict.has(Reason::UnsupportedFilesystem) && verdict.before_bytes.is_none();
    is_foreign || verdict.has(Reason::NodeFilesystem)
}

pub fn table(verdicts: &[Verdict], has_grown: bool) -> String {
    let gain = if has_grown { "GAINED" } else { "CAN GAIN" };
    let header = [
        "PATH",
        "TYPE",
        "SIZE",
        gain,
        "FROM",
        "MORE WITH --size",
        "BLOCKED BY",
    ]
    .map(str::to_owned);
    let row = |verdict: &Verdict| {
        let sizes = verdict.before_bytes.zip(verdict.after_bytes);
        let gain = sizes
            .map(|(before, after)| after.saturating_sub(before))
            .filter(|gain| *gain > Bytes(0));
        let reasons: Vec<_> = verdict
            .findings
            .iter()
            .map(|finding| finding.reason.as_str())
            .collect();
        let cells = [
            Some(printable(&verdict.path, 4096)),
            verdict.filesystem.clone(),
            sizes.map(|(before, after)| if has_grown { after } else { before }.to_string()),
            gain.map(|gain| gain.to_string()),
            gain.map(|_| verdict.disks.join(",")),
            verdict
                .spare
                .as_ref()
                .map(|spare| format!("{} in {}", spare.bytes, spare.source)),
            (!reasons.is_empty()).then(|| reasons.join(",")),
        ];
        cells
            .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
            .to_vec()
    };
    let lines: Vec<_> = [header.to_vec()]
        .into_iter()
        .chain(verdicts.iter().map(row))
        .collect();
    let mut text = Columns::default().align(&lines);
    for verdict in verdicts.iter().filter(|verdict| {
        !verdict.has(Reason::UnsupportedFilesystem) || verdict.before_bytes.is_some()
    }) {
        for finding in &verdict.findings {
            text += &format!(
                "\n{}: {}: {}\n",
                printable(&verdict.path, 4096),
                finding.reason,
                finding.message
            );
        }
    }
    text
}
