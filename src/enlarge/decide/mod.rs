//! Pure: every rule about when a provider is called, and for what. Nothing here does I/O or reads a clock.
//!
//! [`next`] says whether a disk is due for a round with its provider. Within a round, [`next_move`] turns each fresh
//! description of the disk into the next call, and [`answer`] says what each volume is told meanwhile.

mod answer;
mod budget;
mod hold;
mod identity;
mod moves;
mod share;
mod size;
mod snapshot;
#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

pub use self::{
    answer::answer,
    hold::failed_call,
    identity::{check_names, recognise},
    moves::{
        Moment, Move, after_enlarge, next_move, purchase, rehearse, take_surplus, without_call,
    },
    snapshot::after_snapshot,
};
use super::{
    case::{Case, Sighting},
    record::{Beneficiary, Call, Hold, Intent, Question, Record, new_id, since},
};
use crate::{
    expansion::Progress,
    model::{Bytes, VolumeId},
};

/// How long after a question its confirmation still shows that a need is fresh.
const QUESTION_LIFE: Duration = Duration::from_secs(15);
/// How long a disk waits for more of its volumes to ask.
///
/// Claims are often raised one after another by one command, and a provider may allow only one change in hours. Nothing
/// in the cluster tells that another is about to be raised. A claim that comes later gets an enlargement of its own.
const GATHERING: Duration = Duration::from_secs(1);
/// How long an intent outlasts its volumes' interest, so that an agent's restart causes no second snapshot.
const INTENT_LIFE: Duration = Duration::from_secs(3600);

/// How much less than its provider a node may measure of the same disk. A hypervisor that encrypts a disk keeps its header.
const SIZE_SLACK: Bytes = Bytes::mib(16);

/// Those of the enlarger's flags that bear on what it may do.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub max_disk_size: Bytes,
    /// For requests, and as much again for autogrow.
    pub max_daily_growth: Bytes,
    pub max_snapshots: u32,
    /// How long one call to the provider may take.
    pub call_timeout: Duration,
    pub dry_run: bool,
}

/// What is due for one disk.
#[derive(Debug, PartialEq)]
pub enum Next {
    Wait,
    /// The record has changed, and the provider is not needed.
    Store,
    /// There is nothing to remember.
    Remove,
    /// Volumes apply for the disk, and nothing holds it.
    Round,
    /// The node measures more than was bought. The provider is to be asked whether it rounded the size up.
    CheckSurplus,
}

/// Brings the record up to date with the case, and says what is due then.
///
/// `sighting` finds what a node last said of the volume with this name and UID. `started` is when this enlarger did.
pub fn next(
    record: &mut Record,
    case: &Case,
    sighting: impl Fn(&VolumeId, &str) -> Option<Sighting>,
    limits: Limits,
    (started, now): (Timestamp, Timestamp),
) -> Next {
    let stored = record.clone();
    let is_wanted = !case.applicants.is_empty();
    if is_wanted {
        record.correct_times(now);
    }
    let sighting = |volume: &Beneficiary| sighting(&volume.name, &volume.uid);
    let is_arriving = settle(record, case, sighting, now);
    if is_arriving && has_unchecked_surplus(record, sighting) {
        return Next::CheckSurplus;
    }
    // New settings, a new approval, another disk or a restart may each have mended the cause.
    let may_be_mended = |hold: &Hold| {
        !matches!(hold.stage, Progress::Enlarging | Progress::Delayed)
            && (hold.case != case.digest() || hold.at < started)
    };
    let is_held = (record.hold.as_ref())
        .is_some_and(|hold| hold.until > now && !(is_wanted && may_be_mended(hold)));
    if !is_wanted {
        // A spent budget can hold for hours, and the next disk of this name may be another one.
        record
            .hold
            .take_if(|hold| !is_held || hold.stage == Progress::BudgetSpent);
    }
    // Two that look for a snapshot at once would both find none. A write would keep the caller from recording its answer.
    let is_calling =
        (record.intent.as_ref()).is_some_and(|intent| intent.is_calling(limits.call_timeout, now));
    if !is_wanted || is_arriving || is_held || is_calling {
        record.question = None;
    } else if case.is_first_hand || limits.dry_run || ask(record, case, now) {
        // A dry run answers no Expansion, so it can put no question, and takes each need as fresh.
        record.question = None;
        return Next::Round;
    }

    if record.is_blank() {
        Next::Remove
    } else if *record == stored {
        Next::Wait
    } else {
        Next::Store
    }
}

/// Ends an intent that has run its course. Returns whether its space is at the node, and on its way to the volumes.
fn settle(
    record: &mut Record,
    case: &Case,
    sighting: impl Fn(&Beneficiary) -> Option<Sighting>,
    now: Timestamp,
) -> bool {
    let Some(intent) = record.intent.clone() else {
        return false;
    };
    let has_measured = |volume: &Beneficiary| {
        let expected = volume.disk_bytes + intent.gain();
        // All of a volume's disks together also rise when it spreads over another one.
        case.measured() != intent.from_bytes
            && sighting(volume).is_some_and(|seen| seen.disk_bytes >= expected)
    };
    let is_measured = intent.call != Call::NotMade
        && (case.measured() > intent.from_bytes || intent.volumes.iter().any(has_measured));
    let is_old = since(intent.at, now) > INTENT_LIFE;
    if !is_measured {
        record
            .intent
            .take_if(|_| is_old && case.applicants.is_empty());
        return false;
    }
    record.accept(now);
    record.hold = None;
    let mut sightings = intent.volumes.iter().filter_map(&sighting);
    let is_arriving = sightings.any(|seen| is_growing(&seen, &intent))
        && !(is_old && intent.call == Call::Accepted);
    record.intent.take_if(|_| !is_arriving);
    is_arriving
}

fn has_unchecked_surplus(
    record: &Record,
    sighting: impl Fn(&Beneficiary) -> Option<Sighting>,
) -> bool {
    let Some(intent) = &record.intent else {
        return false;
    };
    let has_surplus = |volume: &Beneficiary| {
        let expected = volume.disk_bytes + intent.gain();
        sighting(volume).is_some_and(|seen| seen.disk_bytes > expected)
    };
    !intent.is_surplus_checked
        && intent.node_disk.is_some()
        && intent.volumes.iter().any(has_surplus)
}

/// Whether the volume has yet to take the intent's space. Until then it needs the consent that the intent carries.
fn is_growing(seen: &Sighting, intent: &Intent) -> bool {
    match seen.asks_from.is_empty() {
        true => seen.may_yet_grow,
        false => seen.asks_from.contains(&intent.from_bytes),
    }
}

/// Puts a question if none is open, and returns whether the needs are confirmed as fresh.
fn ask(record: &mut Record, case: &Case, now: Timestamp) -> bool {
    if let Some(question) = &record.question {
        let age = since(question.at, now);
        let answers = case
            .applicants
            .iter()
            .filter(|applicant| applicant.confirms.as_ref() == Some(&question.id));
        let (answered, asked) = (answers.count(), case.applicants.len());
        let may_gather = case.has_quiet_neighbour
            && case
                .applicants
                .iter()
                .all(|applicant| applicant.need.is_whole);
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
