//! What the enlarger remembers of one disk. It is stored as JSON: fields may be added, never changed.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::case::Applicant;
use crate::{
    expansion::Progress,
    model::{
        Bytes, DiskIdentity, VolumeId,
        fact::enlarger::{Place, Resize},
        text::digest,
    },
};

/// An enlarger that writes version 1 takes part in no election. It leaves alone a disk whose record has this version.
const VERSION: u32 = 2;
/// More than any provider allows within its window.
const CHANGES_KEPT: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub node: String,
    /// Its label.
    pub disk: String,
    /// Which disk that was when its provider last described it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_disk: Option<String>,
    pub question: Option<Question>,
    pub intent: Option<Intent>,
    pub hold: Option<Hold>,
    /// Oldest first.
    pub changes: Vec<Change>,
    pub snapshots: u32,
    /// By a PV's UID: how large the space that was added for it could have made it.
    #[serde(alias = "reached")]
    pub bought_sizes: BTreeMap<String, Bytes>,
}

/// Asks the coordinators whether the disk's node still has an agent with these needs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub id: String,
    pub at: Timestamp,
}

/// One enlargement, from before its first call until the volumes have grown into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Intent {
    /// The `requestId` of the call that enlarges.
    pub id: String,
    /// Its ID in the ledger, which stays when the call gets a new one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purchase: Option<String>,
    /// What the provider calls the disk.
    pub provider_disk: String,
    /// What the node calls it, so that the provider can be asked about it when no volume applies any more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_disk: Option<DiskIdentity>,
    pub from_bytes: Bytes,
    /// The size to ask for, or else the one that the provider has rounded that up to.
    pub to_bytes: Bytes,
    /// The greatest size within the volumes' ceilings. They take what the provider gives up to this.
    #[serde(default)]
    pub max_bytes: Bytes,
    /// The node has measured more than `to_bytes`, and the provider has been asked about that.
    #[serde(default)]
    pub is_surplus_checked: bool,
    /// The part of the gain that is for claims' requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_bytes: Option<Bytes>,
    /// The digest of the case that it was sized for.
    pub case: String,
    pub volumes: Vec<Beneficiary>,
    pub snapshot: Option<Snapshot>,
    pub call: Call,
    /// When a snapshot or an enlargement was asked for whose answer is not recorded yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub called_at: Option<Timestamp>,
    pub refusals: u32,
    /// When it was recorded, or else when the provider accepted it.
    pub at: Timestamp,
}

/// A volume that an enlargement is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Beneficiary {
    pub name: VolumeId,
    pub uid: String,
    /// All of its disks together, before the enlargement.
    pub disk_bytes: Bytes,
    /// Its entry in [`Record::bought_sizes`] before the enlargement, and after it.
    #[serde(alias = "reached")]
    pub size_before: Bytes,
    #[serde(alias = "reaches")]
    pub size_after: Bytes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// The `requestId` of its call, which the snapshot is tagged with.
    pub id: String,
    pub is_taken: bool,
    /// When its ID was made, so it is no older than this. One whose age is not known counts as old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub begun: Option<Timestamp>,
    /// How many snapshots the provider counted then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count_before: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    NotMade,
    /// It may have reached the provider.
    Begun,
    /// The provider said no. A program that ends badly may still have done its work.
    Refused,
    Accepted,
}

/// Why the provider is not called now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub stage: Progress,
    /// What volumes are told, and so what tenants read.
    pub message: String,
    /// The provider's words, which go nowhere but here and to the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    pub at: Timestamp,
    pub until: Timestamp,
    /// How many holds of this stage came just before it.
    pub repeats: u32,
    /// The digest of the case that it answers.
    pub case: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub at: Timestamp,
    pub from_bytes: Bytes,
    pub to_bytes: Bytes,
}

pub fn name(node: &str, disk: &str) -> String {
    format!("volgrow-disk-{}", digest(&format!("{node} {disk}")))
}

/// A random UUID, which is the form that Compute Engine wants of a request's ID.
pub fn new_id() -> String {
    let digits = |count| -> String { (0..count).map(|_| fastrand::digit(16)).collect() };
    format!(
        "{}-{}-4{}-8{}-{}",
        digits(8),
        digits(4),
        digits(3),
        digits(3),
        digits(12)
    )
}

/// Zero if `then` is still to come.
pub fn since(then: Timestamp, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

impl Intent {
    pub fn purchase(&self) -> &str {
        self.purchase.as_deref().unwrap_or(&self.id)
    }

    pub fn resize(&self) -> Resize {
        Resize {
            from: self.from_bytes,
            to: self.to_bytes,
        }
    }

    pub fn gain(&self) -> Bytes {
        self.to_bytes.saturating_sub(self.from_bytes)
    }

    /// Whether a call may still be under way. Its caller may have died since, or may also take itself for the leader.
    pub fn is_calling(&self, call_timeout: Duration, now: Timestamp) -> bool {
        self.called_at
            .is_some_and(|at| since(at, now) < call_timeout)
    }

    /// A PV that was made again under the same name is another volume.
    pub fn is_for(&self, volume: &VolumeId, uid: &str) -> bool {
        let mut volumes = self.volumes.iter();
        volumes.any(|known| known.name == *volume && known.uid == uid)
    }

    /// Version 1 kept no time for a snapshot or a call. `had_worker` means that a replica was talking to the provider.
    fn fill_in_times(&mut self, had_worker: bool) {
        // A time that is still to come is corrected to the moment at which it is first seen.
        self.called_at = had_worker.then_some(Timestamp::MAX);
        // After a refusal the intent may be much newer than its snapshot.
        if let Some(snapshot) = self.snapshot.as_mut().filter(|_| self.refusals == 0) {
            snapshot.begun.get_or_insert(self.at);
        }
    }
}

impl Beneficiary {
    /// `part` is the volume's part of what the disk gains.
    pub fn new(applicant: &Applicant, size_before: Bytes, part: Bytes) -> Self {
        Self {
            name: applicant.volume.clone(),
            uid: applicant.uid.clone(),
            disk_bytes: applicant.disk_bytes,
            size_before,
            size_after: size_before + part,
        }
    }
}

impl Record {
    pub fn new(node: &str, disk: &str) -> Self {
        Self {
            version: VERSION,
            node: node.to_owned(),
            disk: disk.to_owned(),
            ..Self::default()
        }
    }

    /// `None` if it is no record, or that of a later release.
    pub fn parse(text: &str) -> Option<Self> {
        let stored: Value = serde_json::from_str(text).ok()?;
        let mut record = Self::deserialize(&stored).ok()?;
        if record.version == 1 {
            record.version = VERSION;
            if let Some(intent) = &mut record.intent {
                intent.fill_in_times(stored["worker"].is_string());
            }
        }
        (record.version == VERSION).then_some(record)
    }

    pub fn name(&self) -> String {
        name(&self.node, &self.disk)
    }

    /// Whether it may change with time alone.
    pub fn is_open(&self) -> bool {
        self.intent.is_some() || self.hold.is_some() || self.question.is_some()
    }

    /// A host's records name no node.
    pub fn place(&self) -> Place {
        match self.node.is_empty() {
            true => Place::Host,
            false => Place::Cluster,
        }
    }

    /// Whether it has nothing that is worth keeping.
    pub fn is_blank(&self) -> bool {
        *self
            == Self {
                provider_disk: self.provider_disk.clone(),
                ..Self::new(&self.node, &self.disk)
            }
    }

    /// Takes in the changes and snapshots that the same disk has had under another name.
    pub fn add_history_of(&mut self, other: &Self) {
        self.snapshots = self.snapshots.max(other.snapshots);
        self.changes.extend(other.changes.iter().cloned());
        // A disk only grows, so its sizes put the changes in order, and tell one that both records have.
        self.changes.sort_by_key(|change| change.from_bytes);
        self.changes.dedup_by_key(|change| change.from_bytes);
        self.changes
            .drain(..self.changes.len().saturating_sub(CHANGES_KEPT));
    }

    /// Takes in that the provider has the intent's call. A second time changes nothing.
    pub fn accept(&mut self, now: Timestamp) {
        let Some(intent) = self
            .intent
            .as_mut()
            .filter(|intent| intent.call != Call::Accepted)
        else {
            return;
        };
        (intent.call, intent.called_at, intent.at) = (Call::Accepted, None, now);
        self.changes.push(Change {
            at: now,
            from_bytes: intent.from_bytes,
            to_bytes: intent.to_bytes,
        });
        self.changes
            .drain(..self.changes.len().saturating_sub(CHANGES_KEPT));
        self.count_bought_sizes();
    }

    /// Takes [`Self::accept`] back, for an enlargement that then failed.
    pub fn retract(&mut self) {
        self.changes.pop();
        for volume in self.intent.iter().flat_map(|intent| &intent.volumes) {
            self.bought_sizes
                .entry(volume.uid.clone())
                .and_modify(|size| *size = volume.size_before);
        }
    }

    /// Takes in that the provider has made the intent's disk `size`, which is more than was asked for.
    pub fn round_up(&mut self, size: Bytes) {
        let Some(intent) = &mut self.intent else {
            return;
        };
        let surplus = size.saturating_sub(intent.to_bytes);
        intent.to_bytes = size;
        for volume in &mut intent.volumes {
            volume.size_after = volume.size_after + surplus;
        }
        if intent.call == Call::Accepted {
            self.changes
                .last_mut()
                .into_iter()
                .for_each(|change| change.to_bytes = size);
            self.count_bought_sizes();
        }
    }

    fn count_bought_sizes(&mut self) {
        let volumes = self.intent.iter().flat_map(|intent| &intent.volumes);
        for volume in volumes.filter(|volume| !volume.uid.is_empty()) {
            self.bought_sizes
                .insert(volume.uid.clone(), volume.size_after);
        }
    }

    /// Corrects what was written by a clock that ran ahead. Nothing that is recorded can have happened later than `now`.
    pub fn correct_times(&mut self, now: Timestamp) {
        let mut times: Vec<_> = self
            .changes
            .iter_mut()
            .map(|change| &mut change.at)
            .collect();
        times.extend(self.question.as_mut().map(|question| &mut question.at));
        times.extend(self.hold.as_mut().map(|hold| &mut hold.at));
        if let Some(intent) = &mut self.intent {
            times.push(&mut intent.at);
            times.extend(&mut intent.called_at);
            times.extend(
                intent
                    .snapshot
                    .iter_mut()
                    .flat_map(|snapshot| &mut snapshot.begun),
            );
        }
        times.retain(|time| **time > now);
        let was_ahead = !times.is_empty();
        times.into_iter().for_each(|time| *time = now);
        // The hold's end was reckoned from those times. If its cause still stands, the next round finds that.
        self.hold.take_if(|_| was_ahead);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = r#"{"version":1,"node":"n","disk":"d","worker":"w 1","question":null,"intent":{"id":"i","providerDisk":"vol-1","fromBytes":1,"toBytes":2,"case":"c","volumes":[{"name":"pv","uid":"u","diskBytes":1,"reached":1,"reaches":2}],"snapshot":{"id":"s","isTaken":true},"call":"Begun","refusals":0,"at":"2026-01-02T03:04:05Z"},"hold":{"stage":"Delayed","message":"m","at":"2026-01-02T03:04:05Z","until":"2026-01-02T03:04:06Z","repeats":0,"case":"c"},"changes":[{"at":"2026-01-01T00:00:00Z","fromBytes":0,"toBytes":1}],"snapshots":1,"reached":{"u":1}}"#;
    const VERSION_2: &str = r#"{"version":2,"node":"n","disk":"d","question":null,"intent":{"id":"i","providerDisk":"vol-1","fromBytes":1,"toBytes":2,"maxBytes":0,"isSurplusChecked":false,"case":"c","volumes":[{"name":"pv","uid":"u","diskBytes":1,"sizeBefore":1,"sizeAfter":2}],"snapshot":{"id":"s","isTaken":true,"begun":"2026-01-02T03:04:05Z"},"call":"Begun","calledAt":"9999-12-30T22:00:00.999999999Z","refusals":0,"at":"2026-01-02T03:04:05Z"},"hold":{"stage":"Delayed","message":"m","at":"2026-01-02T03:04:05Z","until":"2026-01-02T03:04:06Z","repeats":0,"case":"c"},"changes":[{"at":"2026-01-01T00:00:00Z","fromBytes":0,"toBytes":1}],"snapshots":1,"boughtSizes":{"u":1}}"#;

    #[test]
    fn versions_1_and_2_open_whole_and_a_later_one_is_not_guessed_at() {
        for stored in [VERSION_1, VERSION_2] {
            let written = serde_json::to_string(&Record::parse(stored));
            assert_eq!(written.unwrap(), VERSION_2);
        }
        let later = VERSION_2.replace("\"version\":2", "\"version\":3");
        assert_eq!(Record::parse(&later), None);
    }
}
