//! PVs and claims. Whole objects are large, and thousands are kept in memory.

use k8s_openapi::{
    api::core::v1::{NodeSelectorTerm, PersistentVolume, PersistentVolumeClaim},
    apimachinery::pkg::{api::resource::Quantity, apis::meta::v1::Time},
};
use kube::ResourceExt;
use std::collections::BTreeMap;

use super::{MODE, NODE, ONLINE_GROWTH, STATUS, Status};
use crate::model::{Bytes, quantity};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    pub name: String,
    pub uid: String,
    pub version: String,
    /// `None` for a kind of volume that volgrow does not manage.
    pub source: Option<Source>,
    pub affinity: Vec<NodeSelectorTerm>,
    pub class: Option<String>,
    /// With its UID, once it is bound.
    pub claim: Option<(ClaimKey, Option<String>)>,
    pub capacity: Option<Bytes>,
    pub mounts_read_only: bool,
    pub mode: Option<String>,
    pub node_label: Option<String>,
    pub status: Option<Status>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Local(String),
    LocalBlock(String),
    HostPath(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClaimKey {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub key: ClaimKey,
    pub uid: String,
    pub version: String,
    /// The PV that it is bound to.
    pub volume: Option<String>,
    pub request: Option<Bytes>,
    pub capacity: Option<Bytes>,
    pub mode: Option<String>,
    pub condition: Option<Condition>,
}

/// `volgrow.io/OnlineGrowth`.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub status: bool,
    pub reason: String,
    pub message: String,
    pub since: Option<Time>,
}

fn storage(resources: Option<&BTreeMap<String, Quantity>>) -> Option<Bytes> {
    quantity::parse(&resources?.get("storage")?.0)
}

impl From<PersistentVolume> for Volume {
    fn from(mut volume: PersistentVolume) -> Self {
        let spec = volume.spec.take().unwrap_or_default();
        let source = match (spec.local, spec.host_path, spec.volume_mode.as_deref() == Some("Block")) {
            (Some(local), _, true) => Some(Source::LocalBlock(local.path)),
            (Some(local), _, false) => Some(Source::Local(local.path)),
            (None, Some(host), false) => Some(Source::HostPath(host.path)),
            _ => None,
        };
        let beta_class = volume.annotations().get("volume.beta.kubernetes.io/storage-class").cloned();
        Self {
            name: volume.name_any(),
            uid: volume.uid().unwrap_or_default(),
            version: volume.resource_version().unwrap_or_default(),
            source,
            affinity: spec
                .node_affinity
                .and_then(|affinity| affinity.required)
                .map(|required| required.node_selector_terms)
                .unwrap_or_default(),
            class: beta_class.or(spec.storage_class_name),
            claim: spec
                .claim_ref
                .and_then(|claim| Some((ClaimKey { namespace: claim.namespace?, name: claim.name? }, claim.uid))),
            capacity: storage(spec.capacity.as_ref()),
            mounts_read_only: spec
                .mount_options
                .iter()
                .flatten()
                .flat_map(|options| options.split(','))
                .any(|option| option == "ro"),
            mode: volume.annotations().get(MODE).cloned(),
            node_label: volume.labels().get(NODE).cloned(),
            status: volume.annotations().get(STATUS).and_then(|text| Status::parse(text)),
        }
    }
}

impl From<PersistentVolumeClaim> for Claim {
    fn from(mut claim: PersistentVolumeClaim) -> Self {
        let (spec, status) = (claim.spec.take().unwrap_or_default(), claim.status.take().unwrap_or_default());
        let condition = status.conditions.into_iter().flatten().find(|condition| condition.type_ == ONLINE_GROWTH);
        Self {
            key: ClaimKey { namespace: claim.namespace().unwrap_or_default(), name: claim.name_any() },
            uid: claim.uid().unwrap_or_default(),
            version: claim.resource_version().unwrap_or_default(),
            volume: spec.volume_name.filter(|_| status.phase.as_deref() == Some("Bound")),
            request: storage(spec.resources.and_then(|resources| resources.requests).as_ref()),
            capacity: storage(status.capacity.as_ref()),
            mode: claim.annotations().get(MODE).cloned(),
            condition: condition.map(|condition| Condition {
                status: condition.status == "True",
                reason: condition.reason.unwrap_or_default(),
                message: condition.message.unwrap_or_default(),
                since: condition.last_transition_time,
            }),
        }
    }
}

impl Claim {
    pub fn keyed(self) -> (ClaimKey, Self) {
        (self.key.clone(), self)
    }
}

impl Volume {
    /// Whether `claim` is the one that this PV is given to, and not a later one of the same name.
    pub fn belongs_to(&self, claim: &Claim) -> bool {
        self.claim
            .as_ref()
            .is_some_and(|(key, uid)| *key == claim.key && uid.as_ref().is_none_or(|uid| *uid == claim.uid))
    }

    /// Whether binding is complete, on both sides.
    pub fn is_bound_to(&self, claim: &Claim) -> bool {
        self.belongs_to(claim) && claim.volume.as_ref() == Some(&self.name)
    }
}
