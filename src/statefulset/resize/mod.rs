//! Raises claims' requests and, for a StatefulSet, brings their template along. All is checked before anything changes.

mod claims;
mod set;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client, ResourceExt, api::ListParams};

use self::{claims::Raise, set::Replacement};
use super::objects::split_claim_name;
use crate::{
    cluster::{Halt, attempt, required},
    model::Bytes,
};

pub struct Resize {
    raise: Raise,
    set: Option<Replacement>,
}

impl Resize {
    pub async fn of_claim(client: &Client, name: &str, size: Bytes) -> Result<Self, Halt> {
        let claim =
            required(Api::<PersistentVolumeClaim>::default_namespaced(client.clone()).get(name))
                .await?;
        Ok(Self {
            raise: Raise::check(client, vec![claim], size).await?,
            set: None,
        })
    }

    pub async fn of_set(
        client: &Client,
        name: &str,
        template: Option<&str>,
        size: Bytes,
    ) -> Result<Self, Halt> {
        let set = Replacement::check(client, name, template, size).await?;
        let all = Api::<PersistentVolumeClaim>::default_namespaced(client.clone());
        // Those beyond the present replicas too: a scale-up would use them again.
        let is_its = |claim: &PersistentVolumeClaim| {
            claim.metadata.deletion_timestamp.is_none()
                && split_claim_name(&claim.name_any(), name)
                    .is_some_and(|(template, _)| template == set.template)
        };
        let claims = required(all.list(&ListParams::default()))
            .await?
            .into_iter()
            .filter(is_its)
            .collect();
        Ok(Self {
            raise: Raise::check(client, claims, size).await?,
            set: Some(set),
        })
    }

    pub fn steps(&self) -> Vec<String> {
        self.raise
            .steps()
            .chain(self.set.iter().flat_map(Replacement::steps))
            .collect()
    }

    pub fn claim_names(&self) -> Vec<String> {
        self.raise.names()
    }

    pub async fn run(&self) -> Result<(), Halt> {
        let run = async {
            self.raise.run().await?;
            match &self.set {
                Some(set) => set.run().await,
                None => Ok(()),
            }
        };
        run.await
            .map_err(|halt| Halt::Failed(format!("{halt}. Run the same command again to finish.")))
    }
}

/// A server-side dry run, whose rejection is a refusal. That an object exists is checked last, and is no obstacle.
async fn rehearse<T>(what: &str, call: impl Future<Output = kube::Result<T>>) -> Result<(), Halt> {
    match attempt(call).await? {
        Err(status) if status.code >= 500 => Err(Halt::Failed(status.message)),
        Err(status) if !status.is_already_exists() => Err(Halt::Refused(format!(
            "the API server would not {what}: {}",
            status.message
        ))),
        _ => Ok(()),
    }
}
