//! How `reattach` gives a kept volume back to a name whose present claim is bound to another.

use serde_json::json;

use super::{
    Change, Inventory, KEEP, Pv,
    objects::{Pvc, split_claim_name},
    reattach::{Candidate, Origin, unreadable},
    record::{Record, now},
};
use crate::{
    cluster::{ClaimKey, Halt},
    model::text::quoted,
};

/// A later claim of the same name that was bound to another volume before it could be given the kept one.
#[derive(Clone, Copy)]
pub struct Rival<'a> {
    pub claim: &'a Pvc,
    pub volume: &'a Pv,
}

impl<'a> Rival<'a> {
    /// A volume competes with a bound claim only if it was left behind, or if the user names that very volume.
    pub fn of(
        (kept, record): &Candidate,
        key: &ClaimKey,
        inventory: &'a Inventory,
        origin: Origin,
    ) -> Option<Self> {
        let owner = record.claim.as_ref()?;
        let is_its_name = owner.namespace == key.namespace && owner.name == key.name;
        let is_meant = record.left_behind || matches!(origin, Origin::Volume(_));
        let claim = inventory
            .claims
            .get(key)
            .filter(|_| is_its_name && is_meant)?;
        let name = claim.volume.as_ref().filter(|name| **name != kept.name)?;
        let volume = inventory.volumes.iter().find(|other| other.name == *name)?;
        volume.serves(key).then_some(Self { claim, volume })
    }

    /// Its claim is about to be deleted, and whatever was written since the reinstall must outlast that.
    pub fn keep_its_volume(self) -> Result<Change<'a>, Halt> {
        let volume = self.volume;
        if volume.kept == Some(Err(())) {
            return Err(unreadable(volume));
        }
        let is_kept = volume.policy == "Retain" && volume.keep.as_deref() == Some("true");
        let mut patch = Record::of(volume, now()).store(volume);
        patch["metadata"]["annotations"][KEEP] = json!("true");
        Ok(Change::new(
            volume,
            format_args!("keep it, with what {} has written to it", self.claim.key),
            (!is_kept).then_some(patch),
        ))
    }

    /// Its claim, and the pod that holds that. `record` is the kept volume's.
    pub fn objects(self, record: &Record) -> impl Iterator<Item = String> + use<> {
        let claim = &self.claim.key.name;
        let pod = record.set.as_ref().and_then(|set| {
            let (_, ordinal) = split_claim_name(claim, &set.name)?;
            Some(format!("pod/{}-{ordinal}", set.name))
        });
        [format!("pvc/{claim}")].into_iter().chain(pod)
    }
}

/// A bound claim cannot be given another volume. volgrow deletes no claim, so it says how.
pub fn make_way(namespace: &str, mut objects: Vec<String>) -> Option<String> {
    // The claims go first, or a pod could start again on one that is about to go.
    objects.sort_by_key(|object| (object.starts_with("pod/"), object.clone()));
    objects.dedup();
    let objects: Vec<_> = objects.iter().map(|object| quoted(object)).collect();
    (!objects.is_empty()).then(|| {
        format!(
            "The present claims still have other volumes, which stay kept. To change over, have them and their pods made again: `kubectl delete -n {} --ignore-not-found {}`.",
            quoted(namespace),
            objects.join(" ")
        )
    })
}
