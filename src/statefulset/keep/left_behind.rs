//! Pure: the warning on a new claim that did not get the volume which was kept for its name.
//!
//! A volume can be reserved only once its claim has gone, and Kubernetes may bind the next claim before that. The pod
//! then starts empty, so the claim is where its owner must learn that the data still exists.

use crate::{
    cluster::{ClaimKey, events::Notice},
    model::text::{digest, quoted},
    statefulset::{
        objects::{Pv, Pvc},
        record::Standing,
        snapshot::Snapshot,
    },
};

pub fn warning<'a>(snapshot: &'a Snapshot, volume: &Pv) -> Option<(&'a Pvc, Notice)> {
    let record = volume
        .record()
        .filter(|record| record.left_behind && record.state == Standing::Released)?;
    let (owner, set) = (record.claim.as_ref()?, record.set.as_ref()?);
    // A later namespace of the same name may be another tenant's.
    let is_same_namespace =
        snapshot.namespace_uid(&owner.namespace)? == record.namespace_uid.as_ref()?;
    let key = ClaimKey {
        namespace: owner.namespace.clone(),
        name: owner.name.clone(),
    };
    let claim = snapshot.claims.get(&key)?;
    if !is_same_namespace || !volume.is_released() || claim.is_deleting || claim.uid == owner.uid {
        return None;
    }
    let cure = if volume.is_enough_for(&claim.requirements) {
        format!(
            "To go back to that data, run `kubectl volgrow reattach -n {} {}`, which deletes nothing.",
            quoted(&key.namespace),
            quoted(&format!("statefulset/{}", set.name))
        )
    } else {
        "It lacks the size or modes that this claim asks for. To go back to that data, install the set with its former ones, and reattach the volume.".to_owned()
    };
    let message = format!(
        "This claim did not get the data that its name had before the StatefulSet {} was installed again. That is kept in pv/{}, which has been Released since {}. {cure}",
        set.name, volume.name, record.since
    );
    let notice = Notice {
        id: digest(&format!("{} {message}", claim.uid)),
        warning: true,
        reason: "KeptDataNotAttached".to_owned(),
        message,
    };
    Some((claim, notice))
}
