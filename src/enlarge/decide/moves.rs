//! From a disk as its provider has just described it to the next call.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{
    Limits, SIZE_SLACK, budget,
    hold::failed_call,
    identity::ledger_name,
    size,
    snapshot::{self, SNAPSHOT_LIFE},
};
use crate::{
    enlarge::{
        case::Case,
        ledger::{DAY, Ledger, Order, Purchase},
        provider::{Description, Failure},
        record::{Call, Intent, Record, later, new_id, since},
    },
    model::{
        Bytes, capacity,
        fact::enlarger::{Obstacle, ProviderCall},
    },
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

/// What a round does next.
#[derive(Clone, Debug, PartialEq)]
pub enum Move {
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
pub fn next_move(record: &mut Record, disk: &Description, moment: &Moment) -> Move {
    if follow_call(record, disk, moment) || await_other_call(record, moment) {
        return Move::Hold;
    }
    record
        .intent
        .take_if(|intent| intent.from_bytes != disk.size.max(moment.case.measured()));
    let intent = check_disk(record, disk, moment).and_then(|()| intend(record, disk, moment));
    let mut intent = match intent {
        Ok(intent) => intent,
        Err(obstacle) => {
            moment.hold(record, &obstacle);
            return Move::Hold;
        }
    };
    let call = match &intent.snapshot {
        Some(wanted) if !snapshot::exists(wanted, disk, moment) => Move::Snapshot {
            id: wanted.id.clone(),
        },
        _ => {
            intent.call = Call::Begun;
            Move::Enlarge {
                id: intent.id.clone(),
                to: intent.to_bytes,
            }
        }
    };
    let before = record.intent.replace(intent);
    if record.intent == before {
        call
    } else {
        Move::Store
    }
}

/// What must be in the ledger before the move is made. `None` unless it is a call.
pub fn purchase(
    next: &Move,
    record: &Record,
    disk: &Description,
    now: Timestamp,
) -> Option<Purchase> {
    let (life, call) = match next {
        Move::Hold | Move::Store => return None,
        // Otherwise many disks could be given a snapshot for an allowance that only one of them can have.
        Move::Snapshot { .. } => (SNAPSHOT_LIFE, None),
        Move::Enlarge { id, .. } => (DAY, Some(id.clone())),
    };
    let intent = record.intent.as_ref()?;
    let request_bytes = intent.request_bytes.unwrap_or_default();
    Some(Purchase {
        id: intent.purchase().to_owned(),
        until: later(now, life),
        request_bytes,
        autogrow_bytes: intent.gain().saturating_sub(request_bytes),
        storage: disk.storage.as_ref().map(Into::into),
        order: Some(Order {
            disk: ledger_name(record, disk),
            from_bytes: intent.from_bytes,
            to_bytes: intent.to_bytes,
            max_bytes: intent.max_bytes,
            snapshot: intent.snapshot.clone(),
            call,
        }),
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
        take_surplus(record, disk.size);
        record.accept(moment.now);
    } else if intent.call != Call::Accepted {
        return false;
    } else if let Some(why) = why_undone(&intent, disk, moment.now) {
        record.retract();
        after_refusal(record, &why, moment);
        return true;
    }
    await_node(record, moment);
    true
}

/// Waits out a call that came with an intent from another record. Returns whether the record now has a hold.
fn await_other_call(record: &mut Record, moment: &Moment) -> bool {
    let Some(intent) = &mut record.intent else {
        return false;
    };
    if !intent.is_calling(moment.limits.call_timeout, moment.now) {
        intent.called_at = None;
        return false;
    }
    let obstacle = awaits_provider(intent);
    moment.hold(record, &obstacle);
    true
}

pub fn awaits_provider(intent: &Intent) -> Obstacle {
    Obstacle::AwaitsProvider {
        resize: intent.resize(),
        with_snapshot: intent
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| !snapshot.is_taken),
    }
}

/// Lets the volumes have what the provider has added by rounding the disk's size up to `size`, within their ceilings.
pub fn take_surplus(record: &mut Record, size: Bytes) {
    let is_usable = |intent: &Intent| {
        // After a refusal, a larger disk is more likely someone else's doing.
        matches!(intent.call, Call::Begun | Call::Accepted)
            && size > intent.to_bytes
            && !capacity::is_overstated(intent.max_bytes.max(intent.to_bytes), size)
    };
    if record.intent.as_ref().is_some_and(is_usable) {
        record.round_up(size);
    }
}

/// Why an enlargement that was accepted, and has not happened, never will.
fn why_undone(intent: &Intent, disk: &Description, now: Timestamp) -> Option<Obstacle> {
    let is_overdue = disk.busy.is_none() && since(intent.at, now) > USUAL_WAIT;
    // For a moment the provider may still show the failure of an earlier change.
    let failure = disk
        .failure
        .clone()
        .filter(|failure| since(failure.begun, intent.at) < CLOCK_SLACK);
    match failure {
        Some(failure) => Some(Obstacle::CallRefused {
            call: ProviderCall::Enlarge,
            words: failure.words,
        }),
        None => is_overdue.then_some(Obstacle::NeverEnlarged { size: disk.size }),
    }
}

fn await_node(record: &mut Record, moment: &Moment) {
    let Some(intent) = &record.intent else { return };
    let resize = intent.resize();
    let obstacle = if since(intent.at, moment.now) > USUAL_WAIT {
        let volume = moment.case.applicants[0].volume.clone();
        Obstacle::NodeOverdue { resize, volume }
    } else {
        Obstacle::AwaitsNode(resize)
    };
    moment.hold(record, &obstacle);
}

/// Fails unless the provider and the node agree on the disk, and the disk can be changed now.
fn check_disk(record: &Record, disk: &Description, moment: &Moment) -> Result<(), Obstacle> {
    let (provider, measured) = (disk.size, moment.case.measured());
    if provider > measured + SIZE_SLACK {
        Err(Obstacle::NodeBehind { provider, measured })
    } else if provider + Bytes::GIB <= measured {
        // Less than that may be the storage's rounding.
        Err(Obstacle::SizesDisagree { provider, measured })
    } else if let Some(words) = disk.busy.clone() {
        Err(Obstacle::Busy { words })
    } else if let Some(until) = budget::next_change(record, disk, moment.now) {
        Err(Obstacle::BudgetSpent { until })
    } else {
        Ok(())
    }
}

/// The intent for the case as it stands. An earlier one is held to today's limits like a new one.
fn intend(record: &Record, disk: &Description, moment: &Moment) -> Result<Intent, Obstacle> {
    let (case, earlier) = (moment.case, record.intent.as_ref());
    let choice = size::choose(record, disk, moment)?;
    let snapshot = snapshot::choose(record, disk, moment)?;
    let node_disk = Some(case.applicants[0].leg.disk.clone());
    let still_serves = |intent: &&Intent| {
        let is_current = intent.case == case.digest() && intent.to_bytes <= choice.greatest;
        // A call that may be under way is seen through before more is asked for.
        is_current || (intent.call == Call::Begun && intent.to_bytes <= choice.to)
    };
    if let Some(intent) = earlier.filter(still_serves) {
        return Ok(Intent {
            node_disk,
            max_bytes: choice.ceiling,
            request_bytes: Some(choice.request_bytes.min(intent.gain())),
            snapshot,
            ..intent.clone()
        });
    }
    Ok(Intent {
        id: new_id(),
        purchase: Some(earlier.map_or_else(new_id, |intent| intent.purchase().to_owned())),
        provider_disk: disk.id.clone(),
        node_disk,
        from_bytes: disk.size.max(case.measured()),
        to_bytes: choice.to,
        max_bytes: choice.ceiling,
        is_surplus_checked: false,
        request_bytes: Some(choice.request_bytes),
        case: case.digest(),
        volumes: choice.volumes,
        snapshot,
        call: earlier.map_or(Call::NotMade, |intent| intent.call),
        called_at: None,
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

/// For a dry run: puts a hold in place of the intent that was about to be recorded.
pub fn rehearse(record: &mut Record, moment: &Moment) {
    let Some(intent) = record.intent.take() else {
        return;
    };
    let obstacle = Obstacle::WouldEnlarge {
        resize: intent.resize(),
        with_snapshot: intent.snapshot.is_some(),
        provider_disk: intent.provider_disk,
    };
    moment.hold(record, &obstacle);
}

/// `answer` holds the size that the provider says the disk has or will have.
pub fn after_enlarge(record: &mut Record, answer: Result<Bytes, Failure>, moment: &Moment) {
    match answer.map_err(|failure| failed_call(ProviderCall::Enlarge, failure)) {
        Ok(size) => {
            take_surplus(record, size);
            record.accept(moment.now);
            await_node(record, moment);
        }
        Err(refusal @ Obstacle::CallRefused { .. }) => after_refusal(record, &refusal, moment),
        Err(obstacle) => moment.hold(record, &obstacle),
    }
}

fn after_refusal(record: &mut Record, refusal: &Obstacle, moment: &Moment) {
    if let Some(intent) = &mut record.intent {
        // A provider may answer a repeated ID with the same refusal for ever.
        intent.purchase = Some(intent.purchase().to_owned());
        (intent.id, intent.call) = (new_id(), Call::Refused);
        intent.refusals = intent.refusals.saturating_add(1);
    }
    moment.hold(record, refusal);
}
