//! What the enlarger remembers of one disk. It is stored in a ConfigMap: fields may be added, never changed.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::{ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};

use crate::{
    cluster::{NODE, Stage, node_label},
    model::{Bytes, text::digest},
};

/// Selects the enlarger's ConfigMaps.
pub const RECORDS: &str = "app.kubernetes.io/name=volgrow,app.kubernetes.io/component=disk";
const KEY: &str = "record.json";
const VERSION: u32 = 1;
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
    /// The replica that is calling the provider. It changes this every few seconds while it lives.
    pub worker: Option<String>,
    pub question: Option<Question>,
    pub intent: Option<Intent>,
    pub hold: Option<Hold>,
    /// Oldest first.
    pub changes: Vec<Change>,
    pub snapshots: u32,
    /// By a PV's UID: how large the space that was added for it could have made it.
    pub reached: BTreeMap<String, Bytes>,
}

/// Asks the coordinators whether the disk's node still has an agent, and so whether its requests are fresh.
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
    pub from_bytes: Bytes,
    pub to_bytes: Bytes,
    /// The part of the gain that is for claims' requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request_bytes: Option<Bytes>,
    /// The digest of the case that it was sized for.
    pub case: String,
    pub volumes: Vec<Beneficiary>,
    pub snapshot: Option<Snapshot>,
    pub call: Call,
    pub refusals: u32,
    /// When it was recorded, or else when the provider accepted it.
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Beneficiary {
    pub name: String,
    pub uid: String,
    /// All of its disks together, before the enlargement.
    pub disk_bytes: Bytes,
    /// Its entry in [`Record::reached`] before the enlargement, and after it.
    pub reached: Bytes,
    pub reaches: Bytes,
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
    pub stage: Stage,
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

/// A record as the API server has it.
#[derive(Clone, Debug)]
pub struct Stored {
    /// Empty if there is no ConfigMap yet.
    pub version: String,
    /// `None` if this release cannot read it. Its disk is then left alone.
    pub record: Option<Record>,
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
}

impl Beneficiary {
    /// A PV that was made again under the same name is another volume.
    pub fn is(&self, name: &str, uid: &str) -> bool {
        self.name == name && self.uid == uid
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

    pub fn parse(text: &str) -> Option<Self> {
        let record: Self = serde_json::from_str(text).ok()?;
        (record.version == VERSION).then_some(record)
    }

    pub fn name(&self) -> String {
        name(&self.node, &self.disk)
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
        (intent.call, intent.at) = (Call::Accepted, now);
        self.changes.push(Change {
            at: now,
            from_bytes: intent.from_bytes,
            to_bytes: intent.to_bytes,
        });
        self.changes
            .drain(..self.changes.len().saturating_sub(CHANGES_KEPT));
        let claimed = intent
            .volumes
            .iter()
            .filter(|volume| !volume.uid.is_empty());
        self.reached
            .extend(claimed.map(|volume| (volume.uid.clone(), volume.reaches)));
    }

    /// Takes [`Self::accept`] back, for an enlargement that then failed.
    pub fn retract(&mut self) {
        self.changes.pop();
        for volume in self.intent.iter().flat_map(|intent| &intent.volumes) {
            self.reached
                .entry(volume.uid.clone())
                .and_modify(|reached| *reached = volume.reached);
        }
    }

    /// `version` is that of the ConfigMap which it replaces, or empty.
    pub fn to_config_map(&self, version: &str) -> ConfigMap {
        let node = node_label(&self.node);
        let labels = RECORDS.split(',').filter_map(|label| label.split_once('='));
        let labels = labels.chain([(NODE, node.as_str())]);
        let text = serde_json::to_string(self).expect("a record is plain data");
        ConfigMap {
            metadata: ObjectMeta {
                name: Some(self.name()),
                resource_version: Some(version.to_owned()).filter(|version| !version.is_empty()),
                labels: Some(
                    labels
                        .map(|(key, value)| (key.to_owned(), value.to_owned()))
                        .collect(),
                ),
                ..ObjectMeta::default()
            },
            data: Some([(KEY.to_owned(), text)].into()),
            ..ConfigMap::default()
        }
    }
}

impl Stored {
    pub fn keyed(object: ConfigMap) -> (String, Self) {
        let text = object.data.as_ref().and_then(|data| data.get(KEY));
        let stored = Self {
            version: object.resource_version().unwrap_or_default(),
            record: text
                .and_then(|text| Record::parse(text))
                .filter(|record| record.name() == object.name_any()),
        };
        (object.name_any(), stored)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable_and_a_later_one_is_not_guessed_at() {
        let stored = r#"{"version":1,"node":"n","disk":"d","worker":"w 1","question":{"id":"q","at":"2026-01-02T03:04:05Z"},"intent":{"id":"i","providerDisk":"vol-1","fromBytes":1,"toBytes":2,"case":"c","volumes":[{"name":"pv","uid":"u","diskBytes":1,"reached":1,"reaches":2}],"snapshot":{"id":"s","isTaken":true},"call":"Begun","refusals":0,"at":"2026-01-02T03:04:05Z"},"hold":{"stage":"Delayed","message":"m","at":"2026-01-02T03:04:05Z","until":"2026-01-02T03:04:06Z","repeats":0,"case":"c"},"changes":[{"at":"2026-01-01T00:00:00Z","fromBytes":0,"toBytes":1}],"snapshots":1,"reached":{"u":1}}"#;
        assert_eq!(
            serde_json::to_string(&Record::parse(stored)).unwrap(),
            stored
        );
        assert_eq!(
            Record::parse(&stored.replace(":1,\"node", ":2,\"node")),
            None
        );
    }
}
