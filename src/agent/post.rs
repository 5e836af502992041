//! How a filesystem's entries on the board change. Only its own task calls these, so no report overtakes another.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use super::{
    board::{Board, Figures, VolumeEntry},
    handle::Handle,
    job::Job,
};
use crate::{
    model::{
        Finding, Findings, Hardware, Phase, Reason, Report, Severity, Sizes, fact::VolumeFact,
    },
    worker::{self, Outcome},
};

/// The board, as one filesystem's task writes to it.
#[derive(Clone, Copy)]
pub struct Post<'a> {
    pub board: &'a Board,
    pub handle: &'a Handle,
    pub job: &'a Job,
}

impl Post<'_> {
    /// Returns whether the filesystem now waits for its disk.
    pub fn outcome(self, outcome: Outcome, hardware: Option<&Hardware>) -> bool {
        let Outcome {
            situation,
            mut reports,
            ..
        } = outcome;
        let waits_for_disk = situation.as_ref().map_or_else(
            |cause| cause.reason == Reason::MeasureFailed,
            |situation| situation.waits_for_disk(),
        );
        self.board.update_filesystem(self.handle, |entry| {
            entry.waits_for_disk = waits_for_disk;
            entry.awaited_space = situation
                .as_ref()
                .ok()
                .and_then(|situation| situation.awaited_space());
            if situation.is_err() {
                entry.devices.clear();
            }
            if self.job.target.is_err() {
                entry.silent_disks.clear();
            }
        });
        self.each_member(|member, entry| {
            let situation = situation
                .as_ref()
                .ok()
                .filter(|situation| situation.tasks.of(member).is_some());
            entry.figures = situation.map(|situation| Figures {
                situation: situation.clone(),
                member,
            });
            Some(Report {
                hardware: hardware.cloned(),
                ..reports[member].take()?
            })
        });
        waits_for_disk
    }

    /// Says that a step through this member's path is taking long. A retry of one that failed says nothing new until it has
    /// ended, and the other members keep their findings.
    pub fn growing(self, through: usize) {
        self.each_member(|member, entry| {
            let last = entry.report.as_deref()?;
            let is_retry =
                last.phase() == Phase::Failed && !last.findings.has(Reason::Unresponsive);
            if member != through {
                let is_concerned = self.job.assignment.grants.members[member]
                    .refusal()
                    .is_none();
                return is_concerned.then(|| Report {
                    is_growing: true,
                    sizes: unpublished_sizes(last),
                    ..last.clone()
                });
            }
            (!is_retry).then(|| Report {
                is_growing: true,
                findings: Findings::default(),
                wants: Vec::new(),
                routes: Vec::new(),
                sizes: unpublished_sizes(last),
                ..last.clone()
            })
        });
    }

    /// Says that the filesystem has not answered, and keeps what was last measured.
    pub fn unresponsive(self) {
        self.without_measurement(VolumeFact::DoesNotAnswer.into());
    }

    pub fn panicked(self) {
        self.without_measurement(VolumeFact::AgentBug.into());
    }

    fn without_measurement(self, cause: Finding) {
        self.each_member(|member, entry| {
            let last = entry.report.as_deref();
            Some(Report {
                sizes: last.and_then(unpublished_sizes),
                growths: last.map(|last| last.growths.clone()).unwrap_or_default(),
                ..worker::unmeasured(&self.job.assignment, member, &cause)
            })
        });
    }

    /// Gives each member the report that `report` returns, if any, unless the member has gone or moved since.
    fn each_member(self, mut report: impl FnMut(usize, &mut VolumeEntry) -> Option<Report>) {
        let (assignment, mut volumes, mut has_news) =
            (&self.job.assignment, self.board.volumes(), false);
        for (index, (member, whereabouts)) in assignment
            .members
            .iter()
            .zip(&self.job.whereabouts)
            .enumerate()
        {
            let is_its = |entry: &&mut VolumeEntry| {
                std::ptr::eq(&*entry.worker, self.handle) && entry.uid == member.volume.uid()
            };
            let Some(entry) = volumes
                .get_mut(member.volume.name())
                .filter(is_its)
                .filter(|_| !assignment.is_new[index])
            else {
                continue;
            };
            if let Some(report) = report(index, entry) {
                has_news |= replace(
                    entry,
                    Report {
                        path: whereabouts.path.clone(),
                        holds_kubelet: whereabouts.holds_kubelet,
                        ..report
                    },
                );
            }
        }
        if has_news {
            self.board.announce();
        }
    }
}

fn unpublished_sizes(last: &Report) -> Option<Sizes> {
    last.sizes.clone().map(|sizes| Sizes {
        publish: false,
        ..sizes
    })
}

/// Returns whether the report says something new. It is then stamped later than the last, even if the clock is set back.
fn replace(entry: &mut VolumeEntry, mut report: Report) -> bool {
    let last = entry.report.as_deref();
    report.observed_at = last.map_or(SystemTime::UNIX_EPOCH, |last| last.observed_at);
    if last == Some(&report) {
        return false;
    }
    let is_new = |finding: &&Finding| {
        last.is_none_or(|last| !last.findings.iter().any(|known| known == *finding))
    };
    for finding in report.findings.iter().filter(is_new) {
        let (volume, reason, message) = (&report.name, finding.reason, finding.message());
        let is_chosen = matches!(
            reason,
            Reason::AwaitingApproval | Reason::Disabled | Reason::DriverExpanding
        );
        // The enlarger warns if it cannot supply the disk.
        let is_asked_for = report.routes.iter().any(|route| route.disk().is_some());
        if is_asked_for && reason == Reason::RunningShort {
            continue;
        }
        let is_in_hand =
            is_asked_for && matches!(reason, Reason::WaitingForDisk | Reason::NoFreeExtents);
        if finding.severity == Severity::Note || is_chosen || is_in_hand {
            tracing::info!(volume, %reason, "{message}");
        } else {
            tracing::warn!(volume, %reason, "{message}");
        }
    }
    report.observed_at = SystemTime::now().max(report.observed_at + Duration::from_millis(1));
    entry.report = Some(Arc::new(report));
    true
}
