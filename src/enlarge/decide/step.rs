//! From a disk as its provider has just described it to the next call.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{Limits, size};
use crate::{
    cluster::Stage,
    enlarge::{
        need::Case,
        provider::{Description, Failure},
        record::{Beneficiary, Call, Intent, Record, Snapshot, later, new_id, since},
    },
    model::Bytes,
};

/// After this, an enlargement that the node has not seen is no longer ordinary.
const USUAL_WAIT: Duration = Duration::from_secs(600);
/// A snapshot whose reply was lost may take this long to show in the provider's lists.
const SNAPSHOT_RETRY: Duration = Duration::from_secs(10);
/// How far the provider's time for a change may lie before the enlarger's own.
const CLOCK_SLACK: Duration = Duration::from_secs(120);

/// What a decision within a round rests on, besides the record.
pub struct Moment<'a> {
    pub case: &'a Case,
    pub limits: Limits,
    pub now: Timestamp,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// The record now has a hold, and the round is over.
    Hold,
    /// The record now names the next call. Store it, and describe the disk again.
    Store,
    Snapshot {
        id: String,
    },
    Enlarge {
        id: String,
        to: Bytes,
    },
}

/// A disk with no serial number or WWN gets a new record when its device is renumbered. What was begun for it must not
/// be billed again, so this finds the latest of the node's `intents` that is still open for it, unless the record has that.
pub fn intent_to_adopt<'a>(
    record: &Record,
    disk: &Description,
    case: &Case,
    intents: &'a [Intent],
) -> Option<&'a Intent> {
    let is_asking = |volume: &Beneficiary| case.needs.iter().any(|need| need.volume == volume.name);
    let is_open = |intent: &&Intent| {
        intent.provider_disk == disk.id
            && intent.from_bytes >= case.measured()
            && intent.volumes.iter().any(is_asking)
    };
    let own = record.intent.as_ref().filter(is_open);
    let latest = intents
        .iter()
        .filter(is_open)
        .max_by_key(|intent| intent.at);
    latest.filter(|latest| own.is_none_or(|own| own.at < latest.at))
}

pub fn step(record: &mut Record, disk: &Description, moment: &Moment) -> Step {
    record
        .intent
        .take_if(|intent| intent.provider_disk != disk.id);
    if follow_call(record, disk, moment) {
        return Step::Hold;
    }
    record
        .intent
        .take_if(|intent| intent.from_bytes != disk.size.max(moment.case.measured()));
    if let Err((stage, message)) = check_disk(record, disk, moment) {
        moment.hold(record, stage, message);
        return Step::Hold;
    }
    if let Some(until) = size::next_change(record, disk, moment.now) {
        let message = format!(
            "The provider allows no more changes to disk {} until {until:.0}. It is enlarged then.",
            record.disk
        );
        moment.hold(record, Stage::BudgetSpent, message);
        record.hold.iter_mut().for_each(|hold| hold.until = until);
        return Step::Hold;
    }

    let before = record.intent.clone();
    let intent = match intend(record, disk, moment) {
        Ok(intent) => record.intent.insert(intent),
        Err(message) => {
            moment.hold(record, Stage::LimitReached, message);
            return Step::Hold;
        }
    };
    let call = match &intent.snapshot {
        Some(snapshot) if !snapshot.is_taken => Step::Snapshot {
            id: snapshot.id.clone(),
        },
        _ => {
            intent.call = Call::Begun;
            Step::Enlarge {
                id: intent.id.clone(),
                to: intent.to_bytes,
            }
        }
    };
    if record.intent == before {
        call
    } else {
        Step::Store
    }
}

/// Looks at what came of a call that may have been made. Returns whether the record now has a hold.
fn follow_call(record: &mut Record, disk: &Description, moment: &Moment) -> bool {
    let Some(intent) = record
        .intent
        .clone()
        .filter(|intent| intent.call != Call::NotMade)
    else {
        return false;
    };
    if disk.size >= intent.to_bytes {
        record.accept(moment.now);
    } else if intent.call != Call::Accepted {
        return false;
    } else if let Some(why) = why_undone(&intent, disk, moment.now) {
        record.retract();
        after_enlarge(record, Err(Failure::Refused(why)), moment);
        return true;
    }
    await_node(record, moment);
    true
}

/// Why an enlargement that was accepted, and has not happened, never will.
fn why_undone(intent: &Intent, disk: &Description, now: Timestamp) -> Option<String> {
    let is_overdue = disk.busy.is_none() && since(intent.at, now) > USUAL_WAIT;
    let silence = || format!("it accepted the call, but the disk still has {}", disk.size);
    // For a moment the provider may still show the failure of an earlier change.
    let failure = disk
        .failure
        .clone()
        .filter(|failure| since(failure.begun, intent.at) < CLOCK_SLACK);
    failure
        .map(|failure| failure.words)
        .or_else(|| is_overdue.then(silence))
}

fn await_node(record: &mut Record, moment: &Moment) {
    let Some(intent) = &record.intent else { return };
    let fact = format!(
        "The provider is enlarging disk {} from {} to {}",
        record.disk, intent.from_bytes, intent.to_bytes
    );
    if since(intent.at, moment.now) > USUAL_WAIT {
        let message = format!(
            "{fact}, but the node has long not seen that. Look at the disk there, and try `kubectl volgrow rescan`."
        );
        moment.hold(record, Stage::Delayed, message);
    } else {
        let message = format!("{fact}. The volume follows once the node sees that.");
        moment.hold(record, Stage::Enlarging, message);
    }
}

/// Fails unless the provider and the node agree on the disk, and the disk can be changed now.
fn check_disk(record: &Record, disk: &Description, moment: &Moment) -> Result<(), (Stage, String)> {
    let measured = moment.case.measured();
    let sizes = format!(
        "The provider gives disk {} {}, but its node measures {measured}.",
        record.disk, disk.size
    );
    if disk.size > measured + Bytes::MIB {
        Err((
            Stage::Delayed,
            format!("{sizes} It is not enlarged until the node has seen that space."),
        ))
    } else if disk.size + Bytes::GIB <= measured {
        // Less than that may be the storage's rounding.
        Err((
            Stage::ProviderRefused,
            format!("{sizes} They may not mean the same disk, so it is left alone."),
        ))
    } else if let Some(busy) = &disk.busy {
        Err((
            Stage::Delayed,
            format!(
                "Disk {} cannot be changed yet: {busy}. It is enlarged after that.",
                record.disk
            ),
        ))
    } else {
        Ok(())
    }
}

/// The intent for the case as it stands. `Err` says which limit forbids any.
fn intend(record: &Record, disk: &Description, moment: &Moment) -> Result<Intent, String> {
    let (case, limits, earlier) = (moment.case, moment.limits, record.intent.as_ref());
    let is_current =
        |intent: &&Intent| intent.case == case.digest() && intent.to_bytes <= limits.max_disk_size;
    if let Some(intent) = earlier.filter(is_current) {
        return Ok(intent.clone());
    }
    let (to_bytes, volumes) = size::choose(record, disk, moment)?;
    // A call that may be under way is seen through before more is asked for.
    if let Some(intent) =
        earlier.filter(|intent| intent.call == Call::Begun && intent.to_bytes <= to_bytes)
    {
        return Ok(intent.clone());
    }
    // The disk has not changed since an earlier intent's snapshot, so that one serves.
    let mut snapshot = earlier.and_then(|intent| intent.snapshot.clone());
    snapshot.take_if(|_| !case.snapshots_first);
    if case.snapshots_first && snapshot.is_none() {
        let count = disk.snapshots.unwrap_or(record.snapshots);
        if count >= limits.max_snapshots {
            return Err(format!(
                "Disk {} has {count} snapshots by volgrow, which is the enlarger's --max-snapshots. Raise that, or delete some where the provider counts them.",
                record.disk
            ));
        }
        snapshot = Some(Snapshot {
            id: new_id(),
            is_taken: false,
        });
    }

    Ok(Intent {
        id: new_id(),
        provider_disk: disk.id.clone(),
        from_bytes: disk.size.max(case.measured()),
        to_bytes,
        case: case.digest(),
        volumes,
        snapshot,
        call: earlier.map_or(Call::NotMade, |intent| intent.call),
        refusals: earlier.map_or(0, |intent| intent.refusals),
        at: moment.now,
    })
}

pub fn after_snapshot(record: &mut Record, answer: Result<(), Failure>, moment: &Moment) {
    match answer {
        Ok(()) => {
            let snapshot = record
                .intent
                .iter_mut()
                .flat_map(|intent| &mut intent.snapshot);
            snapshot.for_each(|snapshot| snapshot.is_taken = true);
            (record.snapshots, record.hold) = (record.snapshots.saturating_add(1), None);
        }
        Err(failure) => {
            moment.fail(record, "snapshot", &failure);
            let earliest = later(moment.now, SNAPSHOT_RETRY);
            record
                .hold
                .iter_mut()
                .for_each(|hold| hold.until = hold.until.max(earliest));
        }
    }
}

/// `answer` holds the size that the provider says the disk has or will have.
pub fn after_enlarge(record: &mut Record, answer: Result<Bytes, Failure>, moment: &Moment) {
    let Some(intent) = &mut record.intent else {
        return;
    };
    match answer {
        Ok(size) => {
            // Storage may round a size up, and the volumes are then to grow into that too.
            intent.to_bytes = size.clamp(intent.to_bytes, intent.to_bytes + Bytes::GIB);
            record.accept(moment.now);
            await_node(record, moment);
        }
        Err(failure) => {
            if matches!(failure, Failure::Refused(_)) {
                // A provider may answer a repeated ID with the same refusal for ever.
                (intent.id, intent.call) = (new_id(), Call::Refused);
                intent.refusals = intent.refusals.saturating_add(1);
            }
            moment.fail(record, "enlarge", &failure);
        }
    }
}
