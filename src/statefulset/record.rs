//! The `volgrow.io/kept` annotation, and the patches that go with it. It is stored in clusters: fields may be
//! added, never changed.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{KEEP, KEPT, PINNED, Pv};
use crate::{
    cluster::{ClaimKey, guard},
    model::values,
};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    version: u32,
    pub former_policy: String,
    pub state: Standing,
    /// When it entered that state.
    pub since: Timestamp,
    /// The claim whose data the volume holds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Owner>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set: Option<Membership>,
    /// The namespace of the claim that it serves. A later one of the same name has another UID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_uid: Option<String>,
    /// Its set went, and the next set of that name did not get the volume, or will not by itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_behind: bool,
    /// The UID of a claim that has the reserved name and another volume. The reservation is for the claim after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waits_behind: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// It has no claim, or one that is no StatefulSet's.
    Retained,
    /// Its claim is that of a present replica.
    Member,
    /// Its set went on without it.
    Stale,
    /// It was a member when its set went.
    SetDeleted,
    Reserved,
    /// It stays so until someone reattaches or releases it.
    Released,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    pub name: String,
    pub uid: String,
    pub replicas: i32,
}

impl Record {
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text)
            .ok()
            .filter(|record: &Self| record.version == VERSION)
    }

    /// The volume's own, or a first one.
    pub fn of(volume: &Pv, now: Timestamp) -> Self {
        let first = || Self {
            version: VERSION,
            former_policy: volume.policy.clone(),
            state: Standing::Retained,
            since: now,
            claim: None,
            set: None,
            namespace_uid: None,
            left_behind: false,
            waits_behind: None,
        };
        let mut record = volume.record().cloned().unwrap_or_else(first);
        if let Some((key, Some(uid))) = volume
            .claim
            .as_ref()
            .filter(|_| volume.reserved_for().is_none())
            && record.claim.as_ref().is_none_or(|owner| owner.uid != *uid)
        {
            let claim = Some(Owner {
                namespace: key.namespace.clone(),
                name: key.name.clone(),
                uid: uid.clone(),
            });
            record = Self {
                claim,
                former_policy: record.former_policy,
                ..first()
            };
        }
        record
    }

    pub fn in_state(self, state: Standing, now: Timestamp) -> Self {
        Self {
            since: if state == self.state { self.since } else { now },
            state,
            ..self
        }
    }

    /// Stores this record, and retains the volume.
    pub fn store(&self, volume: &Pv) -> Value {
        let mut patch = guard(&volume.uid, &volume.version);
        patch["metadata"]["annotations"] =
            json!({ KEPT: serde_json::to_string(self).ok(), PINNED: null });
        patch["spec"]["persistentVolumeReclaimPolicy"] = json!("Retain");
        patch
    }

    pub fn reserve(
        self,
        volume: &Pv,
        claim: &ClaimKey,
        namespace_uid: String,
        now: Timestamp,
    ) -> Value {
        let mut patch = Self {
            namespace_uid: Some(namespace_uid),
            ..self.in_state(Standing::Reserved, now)
        }
        .store(volume);
        patch["spec"]["claimRef"] = claim_ref(claim, None);
        // With this mark, Kubernetes would free the volume if the claim were bound to another.
        patch["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"] = Value::Null;
        patch
    }

    /// Drops a reservation. A reference to a claim that is gone is what makes a volume Released.
    pub fn leave_released(self, volume: &Pv, now: Timestamp) -> Value {
        let former_claim = self.former_claim(volume);
        let mut patch = Self {
            waits_behind: None,
            ..self.in_state(Standing::Released, now)
        }
        .store(volume);
        if let Some(former_claim) = former_claim {
            patch["spec"]["claimRef"] = former_claim;
        }
        patch
    }

    /// Ends the keeping.
    pub fn give_back(self, volume: &Pv, now: Timestamp) -> Value {
        let policy = json!(self.former_policy);
        let mut patch = self.leave_released(volume, now);
        patch["metadata"]["annotations"][KEPT] = Value::Null;
        patch["spec"]["persistentVolumeReclaimPolicy"] = policy;
        patch
    }

    /// `None` unless the volume is reserved with data in it.
    fn former_claim(&self, volume: &Pv) -> Option<Value> {
        let owner = volume.reserved_for().and(self.claim.as_ref())?;
        let key = ClaimKey {
            namespace: owner.namespace.clone(),
            name: owner.name.clone(),
        };
        Some(claim_ref(&key, Some(&owner.uid)))
    }
}

/// For a command's patch. Under a `false`, its own or its class's, the controller would give the volume back.
pub fn insist_on_keeping(volume: &Pv, mut patch: Value) -> Value {
    if volume.kept.is_none()
        || volume
            .keep
            .as_deref()
            .is_some_and(|text| values::switch(text) == Ok(false))
    {
        patch["metadata"]["annotations"][KEEP] = json!("true");
    }
    patch
}

/// In whole seconds, as Kubernetes keeps time.
pub fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

/// For a merge patch.
pub fn claim_ref(claim: &ClaimKey, uid: Option<&str>) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": claim.namespace, "name": claim.name,
        "uid": uid, "resourceVersion": null,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable_and_a_later_one_is_not_guessed_at() {
        let stored = r#"{"version":1,"formerPolicy":"Delete","state":"SetDeleted","since":"2026-01-02T03:04:05Z","claim":{"namespace":"db","name":"data-pg-0","uid":"a"},"set":{"name":"pg","uid":"b","replicas":3},"namespaceUid":"c"}"#;
        assert_eq!(
            serde_json::to_string(&Record::parse(stored).unwrap()).unwrap(),
            stored
        );
        assert_eq!(Record::parse(&stored.replace(":1,", ":2,")), None);
    }
}
