//! What a volume is told. It follows from the record alone, so that every replica says the same.

use crate::{
    cluster::{Enlargement, Stage},
    enlarge::{
        need::Need,
        record::{Call, Record},
    },
    model::{AddedSpace, Bytes},
};

/// `record` is that of the disk which the volume asks for, or has been given. `None` if there is nothing to say.
pub fn note(volume: &str, need: Option<&Need>, record: Option<&Record>) -> Option<Enlargement> {
    let mut note = Enlargement {
        added: record.and_then(|record| added(volume, record)),
        ..Enlargement::default()
    };
    match (need, record) {
        (Some(need), _) if !need.has_consent() => {
            note.stage = Some(Stage::AwaitingApproval);
            note.plan = Some(need.plan());
            note.message = format!(
                "The mode is manual. Approve this plan, or set volgrow.io/mode to auto: enlarge disk {} from {} to {}.",
                need.request.disk.label,
                need.request.from_bytes,
                need.request.to_bytes.ceil(Bytes::GIB)
            );
        }
        (Some(need), Some(record)) => {
            note.question = record.question.as_ref().map(|question| question.id.clone());
            if let Some((stage, message)) = stage(record) {
                note.plan = (stage == Stage::ProviderRefused).then(|| need.plan());
                (note.stage, note.message) = (Some(stage), message);
            }
        }
        _ => {}
    }
    if note.added.is_some() || note.stage == Some(Stage::Enlarging) {
        note.since = record.and_then(|record| Some(record.intent.as_ref()?.at));
    }
    (note != Enlargement::default()).then_some(Enlargement {
        version: Enlargement::VERSION,
        ..note
    })
}

/// The record that speaks for a volume which lies on `disks` and asks for nothing.
///
/// Several may have an intent for it. Replicas that chose differently would overwrite each other's note without end, and
/// the coordinator's writes to the PV would never get their turn.
pub fn last_giver<'a>(
    volume: &str,
    uid: &str,
    disks: &[String],
    records: impl Iterator<Item = &'a Record>,
) -> Option<&'a Record> {
    let ranked = records.filter_map(|record| {
        let intent = record.intent.as_ref()?;
        let mut volumes = intent.volumes.iter();
        let is_for_it = volumes.any(|known| known.name == volume && known.uid == uid);
        let (is_called, is_present) = (intent.call != Call::NotMade, disks.contains(&record.disk));
        is_for_it.then(|| ((is_called, is_present, intent.at, record.name()), record))
    });
    let best = ranked.max_by(|(left, _), (right, _)| left.cmp(right));
    best.map(|(_, record)| record)
}

fn added(volume: &str, record: &Record) -> Option<AddedSpace> {
    let intent = record.intent.as_ref()?;
    let is_for_it = intent
        .volumes
        .iter()
        .any(|beneficiary| beneficiary.name == volume);
    (is_for_it && intent.call != Call::NotMade).then(|| AddedSpace {
        disk: record.disk.clone(),
        from_bytes: intent.from_bytes,
        to_bytes: intent.to_bytes,
    })
}

fn stage(record: &Record) -> Option<(Stage, String)> {
    if let Some(hold) = &record.hold {
        return Some((hold.stage, hold.message.clone()));
    }
    let intent = record.intent.as_ref()?;
    let first = match &intent.snapshot {
        Some(snapshot) if !snapshot.is_taken => "snapshot and ",
        _ => "",
    };
    let message = format!(
        "Waiting for the provider to {first}enlarge disk {} from {} to {}.",
        record.disk, intent.from_bytes, intent.to_bytes
    );
    Some((Stage::Enlarging, message))
}
