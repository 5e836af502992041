//! The enlarger's writes: its records, its ledger, and its notes on volumes.

use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, PersistentVolume},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PostParams, Preconditions},
};
use serde_json::json;

use super::{
    Context,
    ledger::{self, Ledger},
    record::{Record, Stored},
    reread,
};
use crate::{
    cluster::{
        self, APPROVED_ENLARGEMENT, ENLARGEMENT, Enlargement, Halt, Volume, WriteFailure, Writer,
        paths,
    },
    model::NodePath,
};

/// The place of one disk's record.
pub struct Slot {
    pub writer: Writer,
    /// `None` in a dry run, whose records are only kept in memory.
    api: Option<Api<ConfigMap>>,
    pub stored: Stored,
}

impl Slot {
    pub fn new(context: &Context, writer: &Writer, stored: Stored) -> Self {
        Self {
            writer: writer.clone(),
            api: (!context.limits.dry_run)
                .then(|| Api::namespaced(writer.client.clone(), &context.namespace)),
            stored,
        }
    }

    /// Fails if anyone else has written the record since this slot's version.
    pub async fn save(&mut self, record: &Record) -> Result<(), WriteFailure> {
        let Some(api) = &self.api else {
            self.stored.record = Some(record.clone());
            return Ok(());
        };
        let name = record.name();
        let request = put(api, record.to_config_map(&self.stored.version));
        (_, self.stored) = Stored::keyed(self.writer.call("record", &name, request).await?);
        Ok(())
    }

    pub async fn remove(&self, name: &str) -> Result<(), WriteFailure> {
        let Some(api) = &self.api else { return Ok(()) };
        let options = DeleteParams::default().preconditions(Preconditions {
            resource_version: Some(self.stored.version.clone()),
            uid: None,
        });
        self.writer
            .call("record", name, api.delete(name, &options))
            .await
            .map(drop)
    }
}

/// Replaces the version that `object` names, or creates it if it names none.
async fn put(api: &Api<ConfigMap>, object: ConfigMap) -> kube::Result<ConfigMap> {
    let options = PostParams::default();
    match object.metadata.resource_version {
        Some(_) => api.replace(&object.name_any(), &options, &object).await,
        None => api.create(&options, &object).await,
    }
}

/// Fails if anyone else has written the ledger since `version`.
pub async fn save_ledger(
    writer: &Writer,
    context: &Context,
    ledger: &Ledger,
    version: &str,
) -> Result<(), WriteFailure> {
    let api = Api::namespaced(writer.client.clone(), &context.namespace);
    let request = put(&api, ledger.to_config_map(version));
    writer.call("ledger", ledger::NAME, request).await.map(drop)
}

/// Gives back the allowance of a purchase that did not happen.
pub async fn cancel_purchase(
    writer: &Writer,
    context: &Context,
    id: &str,
) -> Result<(), WriteFailure> {
    loop {
        let stored = reread::ledger(&writer.client, &context.namespace).await;
        let stored = stored.map_err(unread)?;
        let Some(mut ledger) = stored.ledger.filter(|_| !stored.version.is_empty()) else {
            return Ok(());
        };
        ledger.cancel(id);
        match save_ledger(writer, context, &ledger, &stored.version).await {
            Err(WriteFailure::Conflict) => {}
            written => return written,
        }
    }
}

/// A read that a write depends on has failed, so that write is to be tried again.
pub fn unread(error: Halt) -> WriteFailure {
    tracing::warn!(%error, "cannot read the cluster");
    WriteFailure::Transient
}

/// Puts a note on a PV or on a path's Lease. With the last note goes the approval, which is then spent.
pub async fn write_note(
    writer: Writer,
    namespace: String,
    volume: Volume,
    note: Option<Enlargement>,
    keeps_approval: bool,
) -> Result<(), WriteFailure> {
    let text = note.map(|note| json!(note).to_string());
    let mut patch = json!({ "metadata": { "annotations": { ENLARGEMENT: text } } });
    if !keeps_approval {
        patch["metadata"]["annotations"][APPROVED_ENLARGEMENT] = json!(null);
    }
    let (client, options) = (writer.client.clone(), cluster::patch_options(false));
    if let Some(path) = NodePath::parse(&volume.name) {
        let (api, name) = (
            Api::<Lease>::namespaced(client, &namespace),
            paths::lease_name(path),
        );
        return writer
            .call(
                "path",
                &volume.name,
                api.patch(&name, &options, &Patch::Merge(patch)),
            )
            .await
            .map(drop);
    }
    patch["metadata"]["uid"] = json!(volume.uid);
    let api = Api::<PersistentVolume>::all(client);
    writer
        .call(
            "volume",
            &volume.name,
            api.patch(&volume.name, &options, &Patch::Merge(patch)),
        )
        .await
        .map(drop)
}
