//! Carries out a decision: the claim's status and request, then the events, then the PV.
//!
//! Only taking a PV from its agent comes before those, so that no other write's failure leaves it growing.
//! The claim comes next because the kubelet acts on a PV that is larger than its claim. The PV
//! comes last because its status records that the events were made.

use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use super::{decide::Writes, metrics::Metrics};
use crate::{
    cluster::{
        self, Claim, Volume,
        events::{self, Notice},
        guard,
    },
    model::{
        Bytes, quantity,
        text::{digest, printable},
    },
    telemetry::causes,
};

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
    /// Someone else was first, and the watch is about to say what they did.
    Overtaken,
    /// With the API server's words.
    Refused(String),
    Passing,
}

impl Writer {
    pub async fn write(&self, volume: &Volume, claim: Option<&Claim>, mut writes: Writes) -> Written {
        let mut written = Written::default();
        let options = cluster::patch_options(false);
        let withdrawn;
        let mut volume = volume;
        if let Some(label) = writes.node_label.take_if(|_| volume.node_label.is_some()) {
            match self.patch_volume(volume, &Writes { node_label: Some(label), ..Writes::default() }).await {
                Ok(updated) => written.volume = updated,
                Err(_) => return Written { failed: true, ..written },
            }
            withdrawn = written.volume.clone();
            volume = withdrawn.as_ref().unwrap_or(volume);
        }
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
        if let Some((claim, size)) = written.claim.clone().as_ref().or(claim).zip(writes.request) {
            writes.notices.extend(self.raise(volume, claim, size, &options, &mut written).await);
        }
        for notice in &writes.notices {
            let on_claim = async { Some(self.announce(volume, Some(claim?), notice).await) };
            let (on_volume, on_claim) = tokio::join!(self.announce(volume, None, notice), on_claim);
            if on_volume == Err(Failure::Passing) || on_claim == Some(Err(Failure::Passing)) {
                written.undelivered.push(notice.clone());
                written.failed = true;
            }
        }
        match self.patch_volume(volume, &writes).await {
            Ok(updated) => {
                if let Some(capacity) = writes.capacity {
                    tracing::info!(volume = volume.name, capacity = quantity::format(capacity), "published");
                }
                written.volume = updated.or(written.volume);
            }
            Err(_) => written.failed = true,
        }
        written
    }

    /// The PV as it then stands. `None` if `writes` has nothing for it.
    async fn patch_volume(&self, volume: &Volume, writes: &Writes) -> Result<Option<Volume>, Failure> {
        let Some(patch) = volume_patch(volume, writes) else { return Ok(None) };
        let (api, options) = (Api::<PersistentVolume>::all(self.client.clone()), cluster::patch_options(false));
        let updated = self.call("volume", volume, api.patch(&volume.name, &options, &Patch::Merge(patch))).await?;
        Ok(Some(updated.into()))
    }

    async fn raise(
        &self,
        volume: &Volume,
        claim: &Claim,
        size: Bytes,
        options: &PatchParams,
        written: &mut Written,
    ) -> Option<Notice> {
        let (api, size) = (
            Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &claim.key.namespace),
            quantity::format(size),
        );
        let mut patch = guard(&claim.uid, &claim.version);
        patch["spec"]["resources"]["requests"]["storage"] = json!(size);
        let answer = self.call("request", volume, api.patch(&claim.key.name, options, &Patch::Merge(patch))).await;
        let warning = answer.is_err();
        let (reason, outcome) = match answer {
            Ok(updated) => {
                written.claim = Some(updated.into());
                ("RequestRaised", format!("was raised to {size}."))
            }
            Err(Failure::Refused(why)) => {
                ("RequestRefused", format!("cannot be raised to {size}: {}", printable(&why, 700)))
            }
            Err(_) => {
                written.failed = true;
                return None;
            }
        };
        Some(Notice {
            id: digest(&format!("{} {reason} {size}", claim.uid)),
            warning,
            reason: reason.to_owned(),
            message: format!("The filesystem is running short, and the claim's request {outcome}"),
        })
    }

    async fn announce(&self, volume: &Volume, claim: Option<&Claim>, notice: &Notice) -> Result<(), Failure> {
        let object = match claim {
            Some(Claim { key, uid, .. }) => {
                events::about::<PersistentVolumeClaim>(Some(&key.namespace), &key.name, uid)
            }
            None => events::about::<PersistentVolume>(None, &volume.name, &volume.uid),
        };
        match self.call("event", volume, events::post(&self.client, object, notice)).await {
            // An API server that has just started forbids everything until it has read its roles.
            Err(Failure::Refused(why)) if why.contains("cannot create resource") => Err(Failure::Passing),
            answer => answer,
        }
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
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 404 | 409) => {
                self.metrics.wrote(kind, "conflict");
                return Err(Failure::Overtaken);
            }
            Ok(Err(kube::Error::Api(status))) if matches!(status.code, 400 | 403 | 422) => {
                (Failure::Refused(status.message.clone()), status.message)
            }
            Ok(Err(error)) => (Failure::Passing, causes(&error)),
            Err(_) => (Failure::Passing, "the API server did not answer in time".to_owned()),
        };
        self.metrics.wrote(kind, "error");
        tracing::warn!(volume = volume.name, kind, error, "cannot write");
        Err(failure)
    }
}

fn claim_patch(claim: &Claim, writes: &Writes) -> Option<Value> {
    let mut patch = guard(&claim.uid, &claim.version);
    if let Some(capacity) = writes.claim_capacity {
        patch["status"]["capacity"]["storage"] = quantity::format(capacity).into();
    }
    match &writes.condition {
        Some(Some(condition)) => {
            patch["status"]["conditions"] = json!([{
                "type": cluster::ONLINE_GROWTH,
                "status": if condition.status { "True" } else { "False" },
                "reason": condition.reason,
                "message": condition.message,
                "lastTransitionTime": condition.since,
            }]);
        }
        Some(None) => patch["status"]["conditions"] = json!([{ "type": cluster::ONLINE_GROWTH, "$patch": "delete" }]),
        None => {}
    }
    patch.get("status").is_some().then_some(patch)
}

fn volume_patch(volume: &Volume, writes: &Writes) -> Option<Value> {
    let unchanged = guard(&volume.uid, &volume.version);
    let mut patch = unchanged.clone();
    if let Some(label) = &writes.node_label {
        patch["metadata"]["labels"][cluster::NODE] = json!(label);
    }
    for (key, value) in cluster::DISK_LABELS.into_iter().zip(writes.disk_labels.iter().flatten()) {
        patch["metadata"]["labels"][key] = json!(value);
    }
    if let Some(status) = &writes.status {
        patch["metadata"]["annotations"][cluster::STATUS] =
            status.as_ref().map(serde_json::to_string).transpose().ok()?.into();
    }
    if let Some(capacity) = writes.capacity {
        patch["spec"]["capacity"]["storage"] = quantity::format(capacity).into();
    }
    (patch != unchanged).then_some(patch)
}
