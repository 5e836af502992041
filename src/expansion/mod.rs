//! The record of one need: who asked and why, the route, each stage with its time, and the result.
//!
//! Nothing here does I/O or reads a clock. In a cluster the record is a custom resource, and on a host it is a file.
//! It has two halves, each with one writer. The [`Spec`] is the coordinator's, and the [`Answer`] is the enlarger's.
//! Both are stored: fields and values may be added, never changed.

mod answer;
mod past;
mod retention;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub use self::{
    answer::{Answer, Progress, bought_space},
    past::past_growths,
    retention::Retention,
};
use crate::model::{Bytes, Cause, Change, Growth, Route, Supplier, VolumeId, text::digest};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Expansion {
    pub name: String,
    /// The version of the stored object, which a write must name. It is empty for one that is not stored yet.
    #[serde(skip)]
    pub version: String,
    pub spec: Spec,
    #[serde(rename = "status", default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<Answer>,
    /// What an administrator has approved: a plan's ID, a space and a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// Empty on a host.
    pub node: String,
    /// What the node's agent called the filesystem.
    pub filesystem: String,
    /// The volumes on that filesystem, in the order of their names, and at most [`Self::MAX_VOLUMES`].
    pub volumes: Vec<Volume>,
    pub cause: Cause,
    /// The deepest one that is asked, or was used. `None` where the layers under the filesystem had the space already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub supplier: Option<Supplier>,
    /// The need, and who is to supply it. `None` for a growth that needed nobody.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub route: Option<Route>,
    /// The volume's size before. For [`Cause::Pool`] it is the pool's, or the disk's until the pool's is known.
    pub from_bytes: Bytes,
    /// The size that is aimed for, or, once it has grown, the size that was reached.
    pub to_bytes: Bytes,
    /// All of the volume's disks together, when a larger one was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disks_bytes: Option<Bytes>,
    /// Oldest first. The last one is where the need stands.
    pub stages: Vec<Reached>,
    /// The enlarger's last question that a coordinator has seen while it had the agent, and the agent had this need.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirms: Option<String>,
    /// The raise of the claim's request. It is recorded here before it is made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub raise: Option<RequestRaise>,
    /// The enlarger made it wait, as for an approval or a budget. Its times then say nothing of the provider's speed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub was_held: bool,
}

/// A PV or a watched path that lies on the filesystem.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Volume {
    pub name: VolumeId,
    /// A PV that was made again under the same name is another volume. It is empty for a path.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub uid: String,
    /// That of its claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reached {
    pub stage: Stage,
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// The agent has the need.
    Needed,
    /// The claim's request was raised, and its driver has yet to act.
    Raised,
    /// The node sees the larger disk, and the filesystem has yet to grow into it.
    Supplied,
    /// A result: the space has arrived.
    Grown,
    /// A result: the need went away, or another Expansion met it.
    Withdrawn,
    /// A result: the disk was enlarged, but the filesystem did not grow into it in time.
    Unused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestRaise {
    pub to_bytes: Bytes,
    /// The filesystem's size at the time, by statfs.
    pub statfs_bytes: Bytes,
    /// The claim was seen to have it. If it is lower later, someone lowered it.
    pub made: bool,
    /// When it was made, or else recorded.
    pub at: Timestamp,
    /// Set where an operator's resource is raised: to how many claims that gives this size.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<u32>,
}

impl RequestRaise {
    pub fn is_of_today(&self, now: Timestamp) -> bool {
        now.duration_since(self.at) < SignedDuration::from_hours(24)
    }
}

impl Spec {
    /// With the longest names that Kubernetes allows, this many still fit in one object.
    pub const MAX_VOLUMES: usize = 2000;

    /// The API server turns a larger number into a float.
    pub const MAX_BYTES: Bytes = Bytes(i64::MAX.unsigned_abs());

    pub fn stage(&self) -> Stage {
        self.stages.last().map_or(Stage::Needed, |last| last.stage)
    }

    /// Adds a stage, unless that is where the need stands.
    pub fn reach(&mut self, stage: Stage, at: Timestamp) {
        if self.stages.last().is_none_or(|last| last.stage != stage) {
            self.stages.push(Reached { stage, at });
        }
    }

    /// Adds those of `volumes` that it does not list yet.
    pub fn include(&mut self, volumes: impl IntoIterator<Item = Volume>) {
        self.volumes.extend(volumes);
        self.volumes
            .sort_by(|left, right| left.key().cmp(&right.key()));
        self.volumes
            .dedup_by(|left, right| left.key() == right.key());
        self.volumes.truncate(Self::MAX_VOLUMES);
    }
}

impl Route {
    /// What tells this need from the next one of its filesystem: its cause, whom it asks, and from which size. How much
    /// it asks for may change meanwhile. `None` if it asks nobody.
    pub fn ask(&self) -> Option<String> {
        let cause = self.need.cause;
        let of_disk = self
            .disk()
            .map(|leg| format!("{cause:?} disk {} {}", leg.disk.label, leg.from_bytes.0));
        of_disk.or_else(|| Some(format!("{cause:?} claim {}", self.claim()?.statfs_bytes.0)))
    }

    pub fn is_same_ask(&self, other: &Self) -> bool {
        self.ask() == other.ask()
    }
}

impl Volume {
    /// What tells it from every other volume, past or present.
    pub fn key(&self) -> (&VolumeId, &str) {
        (&self.name, &self.uid)
    }
}

/// When an approval was given, by the clock of whoever gave it.
pub fn approved_at(approval: &str) -> Option<Timestamp> {
    approval.split_once(' ')?.1.parse().ok()
}

impl Expansion {
    /// The finished record of a growth that needed nobody. Its name follows from the growth, so it is made once.
    pub fn of_growth(node: &str, filesystem: &str, volumes: Vec<Volume>, growth: &Growth) -> Self {
        let [began, at] =
            [growth.began, growth.at].map(|time| Timestamp::try_from(time).unwrap_or_default());
        let mut spec = Spec {
            node: node.to_owned(),
            filesystem: filesystem.to_owned(),
            volumes: Vec::new(),
            cause: growth.cause,
            supplier: growth.supplier,
            route: None,
            from_bytes: growth.from,
            to_bytes: growth.to,
            disks_bytes: None,
            stages: Vec::new(),
            confirms: None,
            raise: None,
            was_held: false,
        };
        spec.include(volumes);
        spec.reach(Stage::Needed, began.min(at));
        spec.reach(Stage::Grown, at);
        let id = digest(&format!("{node} {filesystem} {} {at}", growth.to.0));
        Self::new(format!("growth-{id}"), spec)
    }

    pub fn new(name: String, spec: Spec) -> Self {
        Self {
            name,
            version: String::new(),
            spec,
            answer: None,
            approval: None,
        }
    }

    /// When the need was first seen.
    pub fn began(&self) -> Timestamp {
        let first = self.spec.stages.first();
        first.map(|first| first.at).unwrap_or_default()
    }

    /// When it got its result. `None` while it is open.
    pub fn ended(&self) -> Option<Timestamp> {
        let last = self.spec.stages.last()?;
        matches!(last.stage, Stage::Grown | Stage::Withdrawn | Stage::Unused).then_some(last.at)
    }

    pub fn is_open(&self) -> bool {
        self.ended().is_none()
    }

    /// Its raise of a request, if that counts against a budget or the day's total. One that was never made does not.
    pub fn raise_of_today(&self, now: Timestamp) -> Option<Change> {
        let raise = self
            .spec
            .raise
            .filter(|raise| raise.made || self.is_open())?;
        let change = Change {
            at: raise.at,
            gain: self.cost_of(raise),
        };
        raise.is_of_today(now).then_some(change)
    }

    /// What a raise adds to all the claims that it reaches.
    pub fn cost_of(&self, raise: RequestRaise) -> Bytes {
        self.change_by(raise)
            .gain
            .times(raise.claims.unwrap_or(1).into())
    }

    pub fn change_by(&self, raise: RequestRaise) -> Change {
        Change {
            at: raise.at,
            gain: raise.to_bytes.saturating_sub(self.spec.from_bytes),
        }
    }

    /// The route, for as long as its supplier has yet to act.
    pub fn asks(&self) -> Option<&Route> {
        let route = self.spec.route.as_ref();
        route.filter(|_| self.spec.stage() == Stage::Needed)
    }

    /// Whether it is about this very volume. A path's `uid` is empty.
    pub fn is_for(&self, name: &VolumeId, uid: &str) -> bool {
        let volumes = &self.spec.volumes;
        let found = volumes.binary_search_by(|volume| volume.key().cmp(&(name, uid)));
        found.is_ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable_and_is_written_the_same() {
        let stored = r#"{"name":"need-1","spec":{"node":"a","filesystem":"f","volumes":[{"name":"pv","uid":"u","namespace":"n","claim":"c"},{"name":"a:/data"}],"cause":"Filling","supplier":"claim","route":{"need":{"cause":"Filling","atLeastBytes":2,"preferredBytes":2,"isWhole":false},"legs":[{"supplier":"claim","toBytes":2,"statfsBytes":1}]},"fromBytes":1,"toBytes":2,"disksBytes":1,"stages":[{"stage":"Needed","at":"2026-01-02T03:04:05Z"},{"stage":"Raised","at":"2026-01-02T03:04:06Z"}],"confirms":"q","raise":{"toBytes":2,"statfsBytes":1,"made":true,"at":"2026-01-02T03:04:06Z"}},"approval":"p 2026-01-02T03:04:05Z"}"#;
        let read: Expansion = serde_json::from_str(stored).unwrap();

        assert_eq!(serde_json::to_string(&read).unwrap(), stored);
        assert!(read.is_open() && read.asks().is_none());
        assert!(read.is_for(&"a:/data".to_owned().into(), ""));
        assert!(!read.is_for(&"pv".to_owned().into(), "made-again"));
    }
}
