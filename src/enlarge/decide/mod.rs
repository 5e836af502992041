//! Pure: every rule about when a provider is called, and for what. Nothing here does I/O or reads a clock.
//!
//! [`next`] says whether a disk is due for a round with its provider. Within a round, [`step`] turns each fresh
//! description of the disk into the next call, and [`note`] says what each volume is told meanwhile.

mod budget;
mod hold;
mod identity;
mod note;
mod share;
mod size;
mod snapshot;
mod step;
#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

pub use self::{
    hold::Obstacle,
    identity::{check_names, recognise},
    note::{last_giver, note},
    snapshot::after_snapshot,
    step::{Moment, Step, after_enlarge, purchase, rehearse, step, without_call},
};
use super::{
    need::Case,
    record::{Beneficiary, Call, Intent, Question, Record, new_id, since},
};
use crate::{
    cluster::{Stage, Status},
    model::{Bytes, Phase, Reason},
};

/// An answer to an older question no longer shows that a request is fresh.
const QUESTION_LIFE: Duration = Duration::from_secs(15);
/// Claims are often raised together, and their disk should then be enlarged once.
const GATHERING: Duration = Duration::from_secs(1);
/// How long an intent outlasts its volumes' interest, so that an agent's restart causes no second snapshot.
const INTENT_LIFE: Duration = Duration::from_secs(3600);

/// Those of the enlarger's flags that bear on what it may do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_disk_size: Bytes,
    /// For requests, and as much again for autogrow.
    pub max_daily_growth: Bytes,
    pub max_snapshots: u32,
    pub dry_run: bool,
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Wait,
    Store(Box<Record>),
    /// There is nothing to remember.
    Remove,
    Round,
}

/// `status_of` finds a volume's status by its name. `started` is when this process did.
pub fn next<'a>(
    stored: &Record,
    case: &Case,
    status_of: impl Fn(&str) -> Option<&'a Status>,
    (started, now): (Timestamp, Timestamp),
) -> Next {
    let mut record = Record {
        worker: None,
        ..stored.clone()
    };
    let is_arriving = settle(&mut record, case, status_of, now);
    if let Some(hold) = &mut record.hold {
        // New settings, a new approval, another disk or a restart may each have mended the cause.
        let may_lift = !matches!(hold.stage, Stage::Enlarging | Stage::Delayed);
        if may_lift && !case.needs.is_empty() && (hold.case != case.digest() || hold.at < started) {
            // This is stored, so that a replica which has not restarted sees it the same way.
            hold.until = hold.until.min(hold.at);
        }
    }
    let is_held = record
        .hold
        .as_ref()
        .is_some_and(|hold| hold.until > now.max(hold.at));
    if case.needs.is_empty() {
        // A spent budget can hold for hours, and the next disk of this name may be another one.
        record
            .hold
            .take_if(|hold| !is_held || hold.stage == Stage::BudgetSpent);
    }
    if case.needs.is_empty() || is_arriving || is_held {
        record.question = None;
    } else if ask(&mut record, case, now) {
        return Next::Round;
    }

    if record.is_blank() {
        Next::Remove
    } else if record == *stored {
        Next::Wait
    } else {
        Next::Store(Box::new(record))
    }
}

/// Ends an intent that has run its course. Returns whether its space is at the node, and on its way to the volumes.
fn settle<'a>(
    record: &mut Record,
    case: &Case,
    status_of: impl Fn(&str) -> Option<&'a Status>,
    now: Timestamp,
) -> bool {
    let Some(intent) = record.intent.clone() else {
        return false;
    };
    let has_measured = |volume: &Beneficiary| {
        let expected = volume.disk_bytes + intent.to_bytes.saturating_sub(intent.from_bytes);
        // All of a volume's disks together also rise when it spreads over another one.
        case.measured() != intent.from_bytes
            && status_of(&volume.name).is_some_and(|status| status.disk_bytes >= Some(expected))
    };
    let is_measured = intent.call != Call::NotMade
        && (case.measured() > intent.from_bytes || intent.volumes.iter().any(has_measured));
    let is_old = since(intent.at, now) > INTENT_LIFE;
    if !is_measured {
        record.intent.take_if(|_| is_old && case.needs.is_empty());
        return false;
    }
    record.accept(now);
    record.hold = None;
    let mut statuses = intent
        .volumes
        .iter()
        .filter_map(|volume| status_of(&volume.name));
    let is_arriving = statuses.any(|status| is_growing(status, &intent))
        && !(is_old && intent.call == Call::Accepted);
    record.intent.take_if(|_| !is_arriving);
    is_arriving
}

/// Whether the volume has yet to take the intent's space. Until then it needs the consent that the intent carries.
fn is_growing(status: &Status, intent: &Intent) -> bool {
    match &status.disk_request {
        Some(request) => request.from_bytes == intent.from_bytes,
        None if status.has(Reason::AgentMissing) => true,
        None => matches!(
            status.phase,
            Phase::Growing | Phase::AwaitingApproval | Phase::Failed
        ),
    }
}

/// Puts a question if none is open, and returns whether the needs are confirmed as fresh.
fn ask(record: &mut Record, case: &Case, now: Timestamp) -> bool {
    if let Some(question) = &record.question {
        let age = since(question.at, now);
        let answers = case
            .needs
            .iter()
            .filter(|need| need.confirms.as_ref() == Some(&question.id));
        let (answered, asked) = (answers.count(), case.needs.len());
        let may_gather =
            case.has_quiet_neighbour && case.needs.iter().all(|need| need.request.is_whole);
        if answered == 0 {
            // The question stays open however long the agent is away, so that waiting costs no writes.
            return false;
        } else if age <= QUESTION_LIFE {
            return age >= GATHERING || (answered == asked && !may_gather);
        }
    }
    record.question = Some(Question {
        id: new_id(),
        at: now,
    });
    false
}
