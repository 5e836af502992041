//! The PVs and one namespace's claims as a command finds them, and its changes to those PVs.

use std::collections::{HashMap, HashSet};

use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::Value;

use super::objects::{Pv, Pvc};
use crate::{
    cluster::{ClaimKey, Halt, attempt, guard, patch_options, required},
    model::text::quoted,
};

pub struct Inventory {
    pub(super) client: Client,
    /// In order of name.
    pub(super) volumes: Vec<Pv>,
    pub(super) claims: HashMap<ClaimKey, Pvc>,
}

pub struct Change<'a> {
    pub(super) volume: &'a Pv,
    pub description: String,
    /// `None` where the volume is as it should be.
    pub patch: Option<Value>,
    /// Takes a reservation back if a later change fails.
    pub(super) undo: Option<Value>,
}

impl<'a> Change<'a> {
    pub(super) fn new(volume: &'a Pv, what: impl std::fmt::Display, patch: Option<Value>) -> Self {
        Self {
            volume,
            description: format!("pv/{}: {what}", volume.name),
            patch,
            undo: None,
        }
    }
}

impl Inventory {
    pub async fn read(client: Client) -> Result<Self, Halt> {
        let claims = Api::<PersistentVolumeClaim>::default_namespaced(client.clone());
        let claims = required(claims.list(&ListParams::default()))
            .await?
            .into_iter()
            .map(Pvc::keyed)
            .collect();
        let volumes =
            required(Api::<PersistentVolume>::all(client.clone()).list(&ListParams::default()))
                .await?;
        let mut volumes: Vec<_> = volumes.into_iter().map(Pv::from).collect();
        volumes.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(Self {
            client,
            volumes,
            claims,
        })
    }

    /// The names of the PVs with these labels.
    pub async fn select(&self, selector: &str) -> Result<HashSet<String>, Halt> {
        let matching = required(
            self.api()
                .list_metadata(&ListParams::default().labels(selector)),
        )
        .await?;
        Ok(matching.iter().map(ResourceExt::name_any).collect())
    }

    pub(super) fn key(&self, claim: &str) -> ClaimKey {
        ClaimKey {
            namespace: self.client.default_namespace().to_owned(),
            name: claim.to_owned(),
        }
    }

    /// Refuses if the claim has, or is promised, a volume that `is_acceptable` rejects.
    pub(super) fn holder(
        &self,
        key: &ClaimKey,
        is_acceptable: impl Fn(&str) -> bool,
    ) -> Result<Option<&Pv>, Halt> {
        let named = self
            .claims
            .get(key)
            .and_then(|claim| claim.volume.as_deref());
        if let Some(other) = named.filter(|name| !is_acceptable(name)) {
            return Err(Halt::Refused(format!(
                "the claim {key} is already bound elsewhere, to pv/{other}"
            )));
        }
        let mut serving = self
            .volumes
            .iter()
            .filter(|volume| volume.serves(key) || Some(&*volume.name) == named);
        match serving.clone().find(|volume| !is_acceptable(&volume.name)) {
            Some(other) => Err(Halt::Refused(format!(
                "pv/{} is already reserved for the claim {key}; `kubectl volgrow pin --undo -n {} {}` drops that, and keeps its data",
                other.name,
                quoted(&key.namespace),
                quoted(&key.name)
            ))),
            None => Ok(serving.next()),
        }
    }

    fn api(&self) -> Api<PersistentVolume> {
        Api::all(self.client.clone())
    }

    async fn write(&self, change: &Change<'_>, dry_run: bool) -> Result<PersistentVolume, Halt> {
        let (api, name) = (self.api(), &change.volume.name);
        let Some(patch) = &change.patch else {
            return required(api.get(name)).await;
        };
        attempt(api.patch(name, &patch_options(dry_run), &Patch::Merge(patch)))
            .await?
            .map_err(|status| {
                let cause = if status.is_conflict() {
                    "it has changed meanwhile; try again"
                } else {
                    &status.message
                };
                Halt::Failed(format!("cannot change pv/{name}: {cause}"))
            })
    }

    /// The PVs as they would be, by server-side dry run.
    pub async fn check(&self, changes: &[Change<'_>]) -> Result<Vec<PersistentVolume>, Halt> {
        futures::future::try_join_all(changes.iter().map(|change| self.write(change, true))).await
    }

    pub async fn apply(&self, changes: &[Change<'_>]) -> Result<Vec<PersistentVolume>, Halt> {
        let mut written = Vec::new();
        for change in changes {
            match self.write(change, false).await {
                Ok(volume) => written.push(volume),
                Err(failure) => {
                    let mut standing = Vec::new();
                    for earlier in changes[..written.len()]
                        .iter()
                        .filter(|earlier| earlier.patch.is_some())
                    {
                        if self.take_back(earlier).await.is_none() {
                            standing.push(earlier.description.as_str());
                        }
                    }
                    let rest = match &standing[..] {
                        [] => "Nothing was left changed".to_owned(),
                        _ => format!("These changes stand: {}", standing.join("; ")),
                    };
                    return Err(Halt::Failed(format!("{failure}. {rest}.")));
                }
            }
        }
        Ok(written)
    }

    /// Unless a claim has bound the volume meanwhile.
    async fn take_back(&self, change: &Change<'_>) -> Option<()> {
        let (api, mut undo) = (self.api(), change.undo.clone()?);
        let volume = Pv::from(required(api.get(&change.volume.name)).await.ok()?);
        volume.reserved_for()?;
        for (key, value) in guard(&change.volume.uid, &volume.version)["metadata"].as_object()? {
            undo["metadata"][key] = value.clone();
        }
        required(api.patch(&volume.name, &patch_options(false), &Patch::Merge(undo)))
            .await
            .ok()
            .map(drop)
    }
}
