//! Carries out a decision: the claim's status, then the events, then the PV.
//!
//! The claim comes first because the kubelet acts on a PV that is larger than its claim. The PV
//! comes last because its status records that the events were made.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference, PersistentVolume, PersistentVolumeClaim},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::{
    decide::{Notice, Writes},
    metrics::Metrics,
};
use crate::{
    cluster::{self, Claim, Volume},
    model::quantity,
    telemetry::causes,
};

const MANAGER: &str = "volgrow";
const DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Writer {
    pub client: Client,
    pub metrics: Metrics,
}

/// The objects as they stand after the writes that succeeded.
#[derive(Default)]
pub struct Written {
    pub volume: Option<Volume>,
    pub claim: Option<Claim>,
    /// Events to try again. The PV does not wait for them.
    pub undelivered: Vec<Notice>,
    pub failed: bool,
}

#[derive(PartialEq)]
enum Failure {
    /// Another attempt would fare no better.
    Final,
    Passing,
}

impl Writer {
    pub async fn write(&self, volume: &Volume, claim: Option<&Claim>, writes: Writes) -> Written {
        let mut written = Written::default();
        let options = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
        if let Some((claim, patch)) = claim.and_then(|claim| Some((claim, claim_patch(claim, &writes)?))) {
            let api = Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &claim.key.namespace);
            // Strategic, so that the conditions of others are merged with ours and not replaced.
            match self
                .call("claim", volume, api.patch_status(&claim.key.name, &options, &Patch::Strategic(patch)))
                .await
            {
                Ok(updated) => written.claim = Some(updated.into()),
                Err(_) => return Written { failed: true, ..written },
            }
        }
        for notice in &writes.notices {
            let on_claim = async { Some(self.announce(volume, Some(claim?), notice).await) };
            let (on_volume, on_claim) = tokio::join!(self.announce(volume, None, notice), on_claim);
            if on_volume == Err(Failure::Passing) || on_claim == Some(Err(Failure::Passing)) {
                written.undelivered.push(notice.clone());
                written.failed = true;
            }
        }
        if let Some(patch) = volume_patch(volume, &writes) {
            let api = Api::<PersistentVolume>::all(self.client.clone());
            match self.call("volume", volume, api.patch(&volume.name, &options, &Patch::Merge(patch))).await {
                Ok(updated) => written.volume = Some(updated.into()),
                Err(_) => written.failed = true,
            }
        }
        if let (Some(capacity), Some(_)) = (writes.capacity, &written.volume) {
            tracing::info!(volume = volume.name, capacity = quantity::format(capacity), "published");
        }
        written
    }

    async fn announce(&self, volume: &Volume, claim: Option<&Claim>, notice: &Notice) -> Result<(), Failure> {
        let (kind, namespace, name, uid) = match claim {
            Some(claim) => ("PersistentVolumeClaim", Some(claim.key.namespace.clone()), &claim.key.name, &claim.uid),
            None => ("PersistentVolume", None, &volume.name, &volume.uid),
        };
        let api = Api::<Event>::namespaced(self.client.clone(), namespace.as_deref().unwrap_or("default"));
        let prefix = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta {
                name: Some(format!("{prefix}.{}{}", notice.id, u8::from(claim.is_some()))),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                api_version: Some("v1".to_owned()),
                kind: Some(kind.to_owned()),
                namespace,
                name: Some(name.clone()),
                uid: Some(uid.clone()),
                ..ObjectReference::default()
            },
            type_: Some(if notice.warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(notice.reason.clone()),
            message: Some(notice.message.clone()),
            source: Some(EventSource { component: Some(MANAGER.to_owned()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        self.call("event", volume, api.create(&PostParams::default(), &event)).await.map(drop)
    }

    async fn call<T>(
        &self,
        kind: &'static str,
        volume: &Volume,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, Failure> {
        let (failure, error) = match tokio::time::timeout(DEADLINE, request).await {
            Ok(Ok(value)) => {
                self.metrics.wrote(kind, "ok");
                return Ok(value);
            }
            // Someone else was first, and the watch is about to say what they did.
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
                self.metrics.wrote(kind, "conflict");
                return Err(Failure::Final);
            }
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 403 | 422) => {
                (Failure::Final, status.message)
            }
            Ok(Err(error)) => (Failure::Passing, causes(&error)),
            Err(_) => (Failure::Passing, "the API server did not answer in time".to_owned()),
        };
        self.metrics.wrote(kind, "error");
        tracing::warn!(volume = volume.name, kind, error, "cannot write");
        Err(failure)
    }
}

fn guard(uid: &str, version: &str) -> Value {
    json!({ "metadata": { "uid": uid, "resourceVersion": version } })
}

fn claim_patch(claim: &Claim, writes: &Writes) -> Option<Value> {
    let mut patch = guard(&claim.uid, &claim.version);
    if let Some(capacity) = writes.claim_capacity {
        patch["status"]["capacity"]["storage"] = quantity::format(capacity).into();
    }
    if let Some(condition) = &writes.condition {
        patch["status"]["conditions"] = json!([{
            "type": cluster::ONLINE_GROWTH,
            "status": if condition.status { "True" } else { "False" },
            "reason": condition.reason,
            "message": condition.message,
            "lastTransitionTime": condition.since,
        }]);
    }
    patch.get("status").is_some().then_some(patch)
}

fn volume_patch(volume: &Volume, writes: &Writes) -> Option<Value> {
    let unchanged = guard(&volume.uid, &volume.version);
    let mut patch = unchanged.clone();
    if let Some(label) = &writes.node_label {
        patch["metadata"]["labels"][cluster::NODE] = json!(label);
    }
    if let Some(status) = &writes.status {
        patch["metadata"]["annotations"][cluster::STATUS] = serde_json::to_string(status).ok()?.into();
    }
    if let Some(capacity) = writes.capacity {
        patch["spec"]["capacity"]["storage"] = quantity::format(capacity).into();
    }
    (patch != unchanged).then_some(patch)
}
