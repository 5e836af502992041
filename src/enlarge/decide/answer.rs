//! What an Expansion is told. It follows from the disk's record, so a new leader says the same as the last one.

use super::{SIZE_SLACK, hold, moves::awaits_provider};
use crate::{
    enlarge::{
        case::Applicant,
        record::{Call, Intent, Record},
    },
    expansion::{Answer, Expansion, Progress},
    model::{
        AddedSpace, DiskLeg, VolumeId,
        fact::enlarger::{Advice, Obstacle, Place},
    },
};

/// `leg` is the Expansion's, and `record` is that of its disk. `applicant` is its first, while it has one.
///
/// `namespace` is volgrow's own.
pub fn answer(
    expansion: &Expansion,
    leg: &DiskLeg,
    applicant: Option<&Applicant>,
    record: &Record,
    namespace: &str,
) -> Answer {
    let mut answer = Answer::default();
    let intent = record.intent.as_ref();
    if let Some(intent) = intent.filter(|intent| supplies(intent, expansion, leg)) {
        answer.since = Some(intent.at);
        answer.added = Some(AddedSpace {
            disk: record.disk.clone(),
            from_bytes: intent.from_bytes,
            to_bytes: intent.to_bytes,
        });
    } else if intent.is_none() && record.provider_disk.is_none() && expansion.is_open() {
        // The record may have been deleted. Space that was bought is still the volume's to take, until that consent lapses.
        if let Some(earlier) = expansion
            .answer
            .as_ref()
            .filter(|earlier| earlier.added.is_some())
        {
            (answer.added, answer.since) = (earlier.added.clone(), earlier.since);
        }
    }

    let Some(applicant) = applicant else {
        return answer;
    };
    if !applicant.has_consent {
        let obstacle = Obstacle::AwaitsApproval(applicant.plan());
        answer.stage = Some(hold::stage(&obstacle));
        answer.message = obstacle.message(&record.disk, record.place());
        answer.plan = Some(applicant.plan_id());
        return answer;
    }
    answer.question = record.question.as_ref().map(|question| question.id.clone());
    if let Some((stage, message)) = stage(record) {
        let advice = advice(&applicant.volume, record, namespace);
        let advice: String = advice.iter().map(|advice| format!(" {advice}")).collect();
        answer.stage = Some(stage);
        answer.message = message + &advice;
        answer.plan = (stage == Progress::ProviderRefused).then(|| applicant.plan_id());
        if stage == Progress::Enlarging {
            answer.since = intent.map(|intent| intent.at);
        }
    }
    answer
}

/// Whether the intent may have reached the provider, and is for this Expansion and not for an earlier one of its volumes.
fn supplies(intent: &Intent, expansion: &Expansion, leg: &DiskLeg) -> bool {
    let mut volumes = intent.volumes.iter();
    // The provider's size, from which an intent starts, may be a little above the node's.
    intent.call != Call::NotMade
        && (leg.from_bytes..=leg.from_bytes + SIZE_SLACK).contains(&intent.from_bytes)
        && volumes.any(|volume| expansion.is_for(&volume.name, &volume.uid))
}

fn advice(volume: &VolumeId, record: &Record, namespace: &str) -> Vec<Advice> {
    // A host's answers are read only by its agent.
    let Some(hold) = record
        .hold
        .as_ref()
        .filter(|_| record.place() == Place::Cluster)
    else {
        return Vec::new();
    };
    let read = hold.detail.is_some().then(|| Advice::ReadRecord {
        namespace: namespace.to_owned(),
        name: record.name(),
    });
    let retry = (hold.stage == Progress::ProviderRefused).then(|| Advice::Retry(volume.clone()));
    read.into_iter().chain(retry).collect()
}

fn stage(record: &Record) -> Option<(Progress, String)> {
    if let Some(hold) = &record.hold {
        return Some((hold.stage, hold.message.clone()));
    }
    let obstacle = awaits_provider(record.intent.as_ref()?);
    Some((
        hold::stage(&obstacle),
        obstacle.message(&record.disk, record.place()),
    ))
}
