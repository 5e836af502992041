//! Reserves free PVs for claims by name, which is all that an operator's claim template leaves to go by.

use std::collections::HashSet;

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::{
    Change, Inventory, KEPT, PINNED, Pv,
    record::{Owner, Record, claim_ref, insist_on_keeping},
};
use crate::cluster::{self, ClaimKey, Halt, guard};

/// Equal for PVs of one node, whether or not the coordinator has labelled them.
fn node(volume: &Pv) -> String {
    let values = volume
        .affinity
        .iter()
        .flat_map(|term| term.match_expressions.iter().chain(&term.match_fields))
        .flatten();
    values
        .flat_map(|wanted| wanted.values.iter().flatten().map(String::as_str))
        .collect::<Vec<_>>()
        .join(",")
}

/// Any use changes a PV's phase, so while this holds the volume has no data from after its pinning.
fn mark(volume: &Pv) -> String {
    volume.phase_since.map_or_else(
        || "unused".to_owned(),
        |since| format!("unused since {since}"),
    )
}

/// `matching` has the names of the PVs that the selector picks.
pub fn plan<'a>(
    inventory: &'a Inventory,
    claims: &[String],
    matching: &HashSet<String>,
) -> Result<Vec<Change<'a>>, Halt> {
    let mut chosen = Vec::new();
    let mut open = Vec::new();
    for key in claims.iter().map(|claim| inventory.key(claim)) {
        match inventory.holder(&key, |name| matching.contains(name))? {
            Some(volume) => chosen.push(Change::new(
                volume,
                format_args!("already pinned to {key}"),
                None,
            )),
            None => open.push(key),
        }
    }
    let mut free: Vec<_> = inventory
        .volumes
        .iter()
        .filter(|volume| volume.is_free() && matching.contains(&volume.name))
        .collect();
    if free.len() < open.len() {
        let (needed, found) = (open.len(), free.len());
        return Err(Halt::Refused(format!(
            "too few volumes: {needed} more are needed, and of the {} that match the selector {found} are Available",
            matching.len()
        )));
    }
    // A claim that exists binds at once, and that cannot be taken back if a later pin fails.
    open.sort_by_key(|key| inventory.claims.contains_key(key));
    for key in open {
        let requirements = inventory.claims.get(&key).map(|claim| &claim.requirements);
        let sibling = sibling_node(inventory, &key);
        let crowding = |volume: &Pv| {
            chosen
                .iter()
                .filter(|other| node(other.volume) == node(volume))
                .count()
        };
        let fitting = (0..free.len()).filter(|index| {
            requirements.is_none_or(|requirements| free[*index].is_enough_for(requirements))
        });
        let best = fitting
            .min_by_key(|index| (Some(node(free[*index])) != sibling, crowding(free[*index])));
        let unfit = || {
            Halt::Refused(format!(
                "no matching volume has the size and modes that the claim {key} asks for"
            ))
        };
        let volume = free.remove(best.ok_or_else(unfit)?);

        let mut patch = guard(&volume.uid, &volume.version);
        patch["metadata"]["annotations"][PINNED] = json!(mark(volume));
        patch["spec"]["claimRef"] = claim_ref(&key, None);
        let shared = if crowding(volume) > 0 {
            ", on a node that another of these has too"
        } else {
            ""
        };
        let change = Change::new(volume, format_args!("pinned to {key}{shared}"), Some(patch));
        chosen.push(Change {
            undo: Some(unpin(volume)),
            ..change
        });
    }
    Ok(chosen)
}

/// One replica's volumes must share a node: that of `data-db-0` is the place for `wal-db-0`.
fn sibling_node(inventory: &Inventory, key: &ClaimKey) -> Option<String> {
    let (_, replica) = key
        .name
        .split_once('-')
        .filter(|(_, replica)| replica.contains('-'))?;
    let is_sibling = |volume: &&Pv| {
        volume.claim.as_ref().is_some_and(|(other, _)| {
            other.namespace == key.namespace
                && other
                    .name
                    .split_once('-')
                    .is_some_and(|(_, rest)| rest == replica)
        })
    };
    inventory
        .volumes
        .iter()
        .filter(|volume| !volume.is_released())
        .find(is_sibling)
        .map(node)
}

fn unpin(volume: &Pv) -> Value {
    let mut patch = guard(&volume.uid, &volume.version);
    patch["metadata"]["annotations"][PINNED] = Value::Null;
    patch["spec"]["claimRef"] = Value::Null;
    patch
}

pub fn plan_undo<'a>(inventory: &'a Inventory, claims: &[String]) -> Result<Vec<Change<'a>>, Halt> {
    let (mut changes, now) = (Vec::new(), super::record::now());
    for key in claims.iter().map(|claim| inventory.key(claim)) {
        for volume in inventory
            .volumes
            .iter()
            .filter(|volume| volume.claim.as_ref().is_some_and(|(own, _)| *own == key))
        {
            let mut record = Record::of(volume, now);
            changes.push(if volume.is_released() {
                Change::new(volume, "holds data, and stays Released", None)
            } else if volume.reserved_for().is_none() {
                return Err(Halt::Refused(format!(
                    "pv/{} is bound to the claim {key}, and in use",
                    volume.name
                )));
            } else if volume.kept == Some(Err(())) {
                return Err(Halt::Refused(format!(
                    "pv/{} has a {KEPT} that this version cannot read",
                    volume.name
                )));
            } else if volume.pinned == Some(mark(volume)) && record.claim.is_none() {
                Change::new(
                    volume,
                    format_args!("no longer pinned to {key}"),
                    Some(unpin(volume)),
                )
            } else {
                // No claim has the PV's own UID.
                let unknown = Owner {
                    namespace: key.namespace.clone(),
                    name: key.name.clone(),
                    uid: volume.uid.clone(),
                };
                record.claim.get_or_insert(unknown);
                let what = format!(
                    "no longer reserved for {key}; it may hold data, so it is left Released"
                );
                Change::new(
                    volume,
                    what,
                    Some(insist_on_keeping(
                        volume,
                        record.leave_released(volume, now),
                    )),
                )
            });
        }
    }
    Ok(changes)
}

/// Without what servers and volgrow's daemons write, so that it can go into Git.
pub fn manifest(volume: PersistentVolume) -> PersistentVolume {
    let ObjectMeta {
        name,
        mut labels,
        mut annotations,
        ..
    } = volume.metadata;
    let is_written = |key: &str| {
        [cluster::NODE, cluster::STATUS, KEPT]
            .iter()
            .chain(&cluster::DISK_LABELS)
            .any(|own| *own == key)
            || [
                "kubectl.kubernetes.io/last-applied-configuration",
                "pv.kubernetes.io/bound-by-controller",
            ]
            .contains(&key)
    };
    labels
        .iter_mut()
        .chain(&mut annotations)
        .for_each(|map| map.retain(|key, _| !is_written(key)));
    let mut spec = volume.spec;
    // It is applied with no guard, and again at every sync. With Delete, a late one could cost the volume's data.
    spec.iter_mut()
        .for_each(|spec| spec.persistent_volume_reclaim_policy = Some("Retain".to_owned()));
    if let Some(claim) = spec.as_mut().and_then(|spec| spec.claim_ref.as_mut()) {
        (claim.uid, claim.resource_version) = (None, None);
    }
    PersistentVolume {
        metadata: ObjectMeta {
            name,
            labels,
            annotations,
            ..ObjectMeta::default()
        },
        spec,
        status: None,
    }
}
