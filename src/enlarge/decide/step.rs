//! From a disk as its provider has just described it to the next call.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{
    Limits, budget,
    hold::Obstacle,
    size,
    snapshot::{self, SNAPSHOT_LIFE},
};
use crate::{
    cluster::Stage,
    enlarge::{
        ledger::{DAY, Ledger, Purchase},
        need::{Case, subject},
        provider::{Description, Failure},
        record::{Call, Intent, Record, later, new_id, since},
    },
    model::Bytes,
};

/// After this, an enlargement that the node has not seen is no longer ordinary.
const USUAL_WAIT: Duration = Duration::from_secs(600);
/// How far the provider's time for a change may lie before the enlarger's own.
const CLOCK_SLACK: Duration = Duration::from_secs(120);

/// What a decision within a round rests on, besides the record.
pub struct Moment<'a> {
    pub case: &'a Case,
    /// Those of the same node.
    pub other_records: &'a [Record],
    pub ledger: &'a Ledger,
    /// The ID of a snapshot that the provider has confirmed in this very round.
    pub snapshot_just_taken: Option<&'a str>,
    pub limits: Limits,
    pub now: Timestamp,
}

#[derive(Clone, Debug, PartialEq)]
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

/// The record must have been made that of `disk`, by [`super::recognise`].
pub fn step(record: &mut Record, disk: &Description, moment: &Moment) -> Step {
    if follow_call(record, disk, moment) {
        return Step::Hold;
    }
    record
        .intent
        .take_if(|intent| intent.from_bytes != disk.size.max(moment.case.measured()));
    let intent = check_disk(record, disk, moment).and_then(|()| intend(record, disk, moment));
    let mut intent = match intent {
        Ok(intent) => intent,
        Err(obstacle) => {
            moment.hold(record, obstacle);
            return Step::Hold;
        }
    };
    let call = match &intent.snapshot {
        Some(wanted) if !snapshot::exists(wanted, disk, moment) => Step::Snapshot {
            id: wanted.id.clone(),
        },
        _ => {
            intent.call = Call::Begun;
            Step::Enlarge {
                id: intent.id.clone(),
                to: intent.to_bytes,
            }
        }
    };
    let before = record.intent.replace(intent);
    if record.intent == before {
        call
    } else {
        Step::Store
    }
}

/// What must be in the ledger before the step is taken. `None` unless it is a call.
pub fn purchase(
    step: &Step,
    record: &Record,
    disk: &Description,
    now: Timestamp,
) -> Option<Purchase> {
    let life = match step {
        Step::Hold | Step::Store => return None,
        // Otherwise many disks could be given a snapshot for an allowance that only one of them can have.
        Step::Snapshot { .. } => SNAPSHOT_LIFE,
        Step::Enlarge { .. } => DAY,
    };
    let intent = record.intent.as_ref()?;
    let gain = intent.to_bytes.saturating_sub(intent.from_bytes);
    let request_bytes = intent.request_bytes.unwrap_or_default();
    Some(Purchase {
        id: intent.purchase().to_owned(),
        until: later(now, life),
        request_bytes,
        autogrow_bytes: gain.saturating_sub(request_bytes),
        storage: disk.storage.as_ref().map(Into::into),
    })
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
            "{fact}, but the node has long not seen that. Look at the disk there, and try `kubectl volgrow rescan {}`.",
            subject(&moment.case.needs[0].volume)
        );
        moment.hold(record, Obstacle::new(Stage::Delayed, message));
    } else {
        let message = format!("{fact}. The volume follows once the node sees that.");
        moment.hold(record, Obstacle::new(Stage::Enlarging, message));
    }
}

/// Fails unless the provider and the node agree on the disk, and the disk can be changed now.
fn check_disk(record: &Record, disk: &Description, moment: &Moment) -> Result<(), Obstacle> {
    let (name, measured) = (&record.disk, moment.case.measured());
    let sizes = format!(
        "The provider gives disk {name} {}, but its node measures {measured}.",
        disk.size
    );
    if disk.size > measured + Bytes::MIB {
        let message = format!("{sizes} It is not enlarged until the node has seen that space.");
        Err(Obstacle::new(Stage::Delayed, message))
    } else if disk.size + Bytes::GIB <= measured {
        // Less than that may be the storage's rounding.
        let message = format!("{sizes} They may not mean the same disk, so it is left alone.");
        Err(Obstacle::new(Stage::ProviderRefused, message))
    } else if let Some(busy) = &disk.busy {
        let message = format!("Disk {name} is busy at its provider. It is enlarged after that.");
        Err(Obstacle::new(Stage::Delayed, message).with_detail(busy))
    } else if let Some(until) = budget::next_change(record, disk, moment.now) {
        let message = format!(
            "The provider allows no more changes to disk {name} until {until:.0}. It is enlarged then."
        );
        Err(Obstacle {
            ends: Some(until),
            ..Obstacle::new(Stage::BudgetSpent, message)
        })
    } else {
        Ok(())
    }
}

/// The intent for the case as it stands. An earlier one is held to today's limits like a new one.
fn intend(record: &Record, disk: &Description, moment: &Moment) -> Result<Intent, Obstacle> {
    let (case, earlier) = (moment.case, record.intent.as_ref());
    let choice = size::choose(record, disk, moment)?;
    let snapshot = snapshot::choose(record, disk, moment)?;
    let still_serves = |intent: &&Intent| {
        let is_current = intent.case == case.digest() && intent.to_bytes <= choice.greatest;
        // A call that may be under way is seen through before more is asked for.
        is_current || (intent.call == Call::Begun && intent.to_bytes <= choice.to)
    };
    if let Some(intent) = earlier.filter(still_serves) {
        let gain = intent.to_bytes.saturating_sub(intent.from_bytes);
        return Ok(Intent {
            request_bytes: Some(choice.request_bytes.min(gain)),
            snapshot,
            ..intent.clone()
        });
    }
    Ok(Intent {
        id: new_id(),
        purchase: Some(earlier.map_or_else(new_id, |intent| intent.purchase().to_owned())),
        provider_disk: disk.id.clone(),
        from_bytes: disk.size.max(case.measured()),
        to_bytes: choice.to,
        request_bytes: Some(choice.request_bytes),
        case: case.digest(),
        volumes: choice.volumes,
        snapshot,
        call: earlier.map_or(Call::NotMade, |intent| intent.call),
        refusals: earlier.map_or(0, |intent| intent.refusals),
        at: moment.now,
    })
}

/// For a round that ends with no enlargement asked for: takes back its word that one may have been.
pub fn without_call(record: &mut Record, before: &Record) {
    let intent = record.intent.iter_mut();
    for intent in intent.filter(|intent| intent.call == Call::Begun) {
        let earlier = before.intent.as_ref();
        let earlier = earlier.filter(|earlier| earlier.purchase() == intent.purchase());
        intent.call = earlier.map_or(Call::NotMade, |earlier| earlier.call);
    }
}

/// For a dry run: turns the intent that was about to be recorded into words.
pub fn rehearse(record: &mut Record, moment: &Moment) {
    let Some(intent) = record.intent.take() else {
        return;
    };
    let first = intent.snapshot.map_or("", |_| "snapshot and ");
    let message = format!(
        "Would {first}enlarge disk {} from {} to {}.",
        record.disk, intent.from_bytes, intent.to_bytes
    );
    let detail = format!("The provider calls it {}", intent.provider_disk);
    let obstacle = Obstacle::new(Stage::WouldEnlarge, message).with_detail(&detail);
    moment.hold(record, obstacle);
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
                intent.purchase = Some(intent.purchase().to_owned());
                (intent.id, intent.call) = (new_id(), Call::Refused);
                intent.refusals = intent.refusals.saturating_add(1);
            }
            moment.fail(record, "enlarge", &failure);
        }
    }
}
