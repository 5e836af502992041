//! What a volume is told. It follows from the record alone, so that every replica says the same.

use crate::{
    cluster::{Enlargement, Stage, Volume},
    enlarge::{
        need::{Need, subject},
        record::{Call, Record},
    },
    model::{AddedSpace, Bytes, text::quoted},
};

/// `record` is that of the disk which the volume asks for, or has been given. `None` if there is nothing to say.
///
/// `namespace` is volgrow's own.
pub fn note(
    volume: &Volume,
    need: Option<&Need>,
    record: Option<&Record>,
    namespace: &str,
) -> Option<Enlargement> {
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
                (note.stage, note.message) =
                    (Some(stage), message + &advice(need, record, namespace));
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
        let is_for_it = volumes.any(|known| known.is(volume, uid));
        let (is_called, is_present) = (intent.call != Call::NotMade, disks.contains(&record.disk));
        is_for_it.then(|| ((is_called, is_present, intent.at, record.name()), record))
    });
    let best = ranked.max_by(|(left, _), (right, _)| left.cmp(right));
    best.map(|(_, record)| record)
}

fn added(volume: &Volume, record: &Record) -> Option<AddedSpace> {
    let intent = record.intent.as_ref()?;
    let is_for_it = intent
        .volumes
        .iter()
        .any(|beneficiary| beneficiary.is(&volume.name, &volume.uid));
    (is_for_it && intent.call != Call::NotMade).then(|| AddedSpace {
        disk: record.disk.clone(),
        from_bytes: intent.from_bytes,
        to_bytes: intent.to_bytes,
    })
}

/// The commands that follow a hold's message. They take an administrator's rights.
fn advice(need: &Need, record: &Record, namespace: &str) -> String {
    let mut advice = String::new();
    let Some(hold) = &record.hold else {
        return advice;
    };
    if hold.detail.is_some() {
        advice += &format!(
            " An administrator finds the details with `kubectl -n {} describe configmap {}`.",
            quoted(namespace),
            quoted(&record.name())
        );
    }
    if hold.stage == Stage::ProviderRefused {
        advice += &format!(
            " Once the cause is mended, `kubectl volgrow approve {}` has it tried again at once.",
            subject(&need.volume)
        );
    }
    advice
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
