//! PVs, claims and StatefulSets, cut down to what binding and membership depend on.

use std::ops::{Deref, Range};

use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{PersistentVolume, PersistentVolumeClaim},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
    jiff::Timestamp,
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::{KEEP, KEPT, PINNED, PROPORTIONAL, record::Record};
use crate::{
    cluster::{self, ClaimKey, Labels, Volume},
    model::{Bytes, text::printable},
};

#[derive(Clone, Debug, Default)]
pub struct Pv {
    pub volume: Volume,
    pub phase: String,
    pub phase_since: Option<Timestamp>,
    pub is_deleting: bool,
    pub policy: String,
    pub labels: Labels,
    pub access_modes: Vec<String>,
    pub keep: Option<String>,
    pub pinned: Option<String>,
    /// `Err` for one that this version cannot read.
    pub kept: Option<Result<Record, ()>>,
}

#[derive(Clone, Debug, Default)]
pub struct Pvc {
    pub key: ClaimKey,
    pub uid: String,
    /// The PV that it names, whether or not binding is complete.
    pub volume: Option<String>,
    pub is_deleting: bool,
    pub requirements: Requirements,
}

/// What a claim, or a template for claims, asks of a volume.
#[derive(Clone, Debug, Default)]
pub struct Requirements {
    /// `None` means the default class.
    pub class: Option<String>,
    pub size: Bytes,
    pub access_modes: Vec<String>,
    pub is_block: bool,
    pub selector: Option<LabelSelector>,
}

#[derive(Clone, Debug, Default)]
pub struct Set {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: String,
    pub created: Timestamp,
    pub is_deleting: bool,
    pub ordinals: Range<i32>,
    pub templates: Vec<(String, Requirements)>,
    /// Every replica is there and ready, and no others.
    pub is_all_ready: bool,
    pub deletes_claims_when_scaled: bool,
    pub proportional: Option<String>,
}

/// Any tenant can write a larger number, and loops must end.
pub const MAX_REPLICAS: i32 = 10_000;

pub fn claim_name(template: &str, set: &str, ordinal: i32) -> String {
    format!("{template}-{set}-{ordinal}")
}

/// The template and the ordinal, if a set of this name could have a claim of that name.
pub fn split_claim_name<'a>(claim: &'a str, set: &str) -> Option<(&'a str, i32)> {
    let (rest, ordinal) = claim.rsplit_once('-')?;
    let (template, ordinal) = (
        rest.strip_suffix(set)?.strip_suffix('-')?,
        ordinal.parse().ok()?,
    );
    (claim_name(template, set, ordinal) == claim).then_some((template, ordinal))
}

impl From<PersistentVolume> for Pv {
    fn from(mut volume: PersistentVolume) -> Self {
        let status = volume.status.take().unwrap_or_default();
        let (annotations, spec) = (volume.annotations(), volume.spec.as_ref());
        Self {
            phase: status.phase.unwrap_or_default(),
            phase_since: status.last_phase_transition_time.map(|time| time.0),
            is_deleting: volume.metadata.deletion_timestamp.is_some(),
            policy: spec
                .and_then(|spec| spec.persistent_volume_reclaim_policy.clone())
                .unwrap_or_default(),
            labels: volume.labels().clone(),
            access_modes: spec
                .and_then(|spec| spec.access_modes.clone())
                .unwrap_or_default(),
            keep: annotations.get(KEEP).map(|text| printable(text, 64)),
            pinned: annotations.get(PINNED).cloned(),
            kept: annotations
                .get(KEPT)
                .map(|text| Record::parse(text).ok_or(())),
            volume: volume.into(),
        }
    }
}

impl Deref for Pv {
    type Target = Volume;

    fn deref(&self) -> &Volume {
        &self.volume
    }
}

impl Pv {
    pub fn record(&self) -> Option<&Record> {
        self.kept.as_ref()?.as_ref().ok()
    }

    /// Any claim could have it.
    pub fn is_free(&self) -> bool {
        self.claim.is_none()
            && !self.is_deleting
            && matches!(self.phase.as_str(), "Available" | "Pending")
    }

    /// Its claim has gone. `Failed` is a released volume that its policy could not reclaim.
    pub fn is_released(&self) -> bool {
        self.reserved_for().is_none()
            && self.claim.is_some()
            && matches!(self.phase.as_str(), "Released" | "Failed")
    }

    /// It waits for a claim of this name, and no other can have it.
    pub fn reserved_for(&self) -> Option<&ClaimKey> {
        self.claim
            .as_ref()
            .filter(|(_, uid)| uid.as_deref().is_none_or(str::is_empty))
            .map(|(key, _)| key)
    }

    /// Whether it is bound to, or reserved for, a claim of this name.
    pub fn serves(&self, key: &ClaimKey) -> bool {
        !self.is_released() && self.claim.as_ref().is_some_and(|(own, _)| own == key)
    }

    /// What Kubernetes checks even of a reserved volume.
    pub fn is_enough_for(&self, requirements: &Requirements) -> bool {
        self.capacity >= Some(requirements.size)
            && self.is_block == requirements.is_block
            && requirements
                .access_modes
                .iter()
                .all(|mode| self.access_modes.contains(mode))
    }

    pub fn has_labels_for(&self, requirements: &Requirements) -> bool {
        let matches = |selector| {
            Selector::try_from(selector).is_ok_and(|selector| selector.matches(&self.labels))
        };
        requirements.selector.clone().is_none_or(matches)
    }
}

impl From<&PersistentVolumeClaim> for Requirements {
    fn from(claim: &PersistentVolumeClaim) -> Self {
        let spec = claim.spec.clone().unwrap_or_default();
        let beta_class = claim
            .annotations()
            .get("volume.beta.kubernetes.io/storage-class")
            .cloned();
        Self {
            class: beta_class.or(spec.storage_class_name),
            size: cluster::storage(
                spec.resources
                    .and_then(|resources| resources.requests)
                    .as_ref(),
            )
            .unwrap_or_default(),
            access_modes: spec.access_modes.unwrap_or_default(),
            is_block: spec.volume_mode.as_deref() == Some("Block"),
            selector: spec.selector,
        }
    }
}

impl Pvc {
    pub fn keyed(claim: PersistentVolumeClaim) -> (ClaimKey, Self) {
        let key = ClaimKey {
            namespace: claim.namespace().unwrap_or_default(),
            name: claim.name_any(),
        };
        let slim = Self {
            key: key.clone(),
            uid: claim.uid().unwrap_or_default(),
            is_deleting: claim.metadata.deletion_timestamp.is_some(),
            requirements: Requirements::from(&claim),
            volume: claim
                .spec
                .and_then(|spec| spec.volume_name)
                .filter(|name| !name.is_empty()),
        };
        (key, slim)
    }
}

impl From<&StatefulSet> for Set {
    fn from(set: &StatefulSet) -> Self {
        let (spec, status) = (
            set.spec.clone().unwrap_or_default(),
            set.status.clone().unwrap_or_default(),
        );
        let (first, replicas) = (
            spec.ordinals
                .and_then(|ordinals| ordinals.start)
                .unwrap_or(0),
            spec.replicas.unwrap_or(1),
        );
        let when_scaled = spec
            .persistent_volume_claim_retention_policy
            .and_then(|policy| policy.when_scaled);
        Self {
            namespace: set.namespace().unwrap_or_default(),
            name: set.name_any(),
            uid: set.uid().unwrap_or_default(),
            version: set.resource_version().unwrap_or_default(),
            created: set
                .creation_timestamp()
                .map(|time| time.0)
                .unwrap_or_default(),
            is_deleting: set.metadata.deletion_timestamp.is_some(),
            ordinals: first..first.saturating_add(replicas),
            templates: spec
                .volume_claim_templates
                .iter()
                .flatten()
                .map(|claim| (claim.name_any(), claim.into()))
                .collect(),
            is_all_ready: status.observed_generation >= set.metadata.generation
                && status.replicas == replicas
                && status.ready_replicas.unwrap_or(0) == replicas,
            deletes_claims_when_scaled: when_scaled.as_deref() == Some("Delete"),
            proportional: set.annotations().get(PROPORTIONAL).cloned(),
        }
    }
}

impl Set {
    pub fn replicas(&self) -> i32 {
        self.ordinals.end - self.ordinals.start
    }

    /// Its ordinals, for a loop.
    pub fn first_ordinals(&self) -> Range<i32> {
        self.ordinals.start..self.ordinals.start + self.replicas().min(MAX_REPLICAS)
    }

    /// One replica's claims.
    pub fn claims(&self, ordinal: i32) -> impl Iterator<Item = (ClaimKey, &Requirements)> {
        self.templates.iter().map(move |(template, requirements)| {
            (
                ClaimKey {
                    namespace: self.namespace.clone(),
                    name: claim_name(template, &self.name, ordinal),
                },
                requirements,
            )
        })
    }

    /// The ordinal of a claim of this set's, which may be beyond its replicas.
    pub fn ordinal_of(&self, claim: &ClaimKey) -> Option<i32> {
        let (template, ordinal) = split_claim_name(&claim.name, &self.name)?;
        (claim.namespace == self.namespace
            && self.templates.iter().any(|(name, _)| name == template))
        .then_some(ordinal)
    }
}
