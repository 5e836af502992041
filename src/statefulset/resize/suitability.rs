//! Whether a StatefulSet can be replaced now, and which of its templates is meant.

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::{ResourceExt, api::DynamicObject};

use crate::{
    cluster::Halt,
    model::{Bytes, text::quoted},
    statefulset::objects::Set,
};

pub fn typed(set: &DynamicObject) -> Result<StatefulSet, Halt> {
    set.clone().try_parse().map_err(|error| {
        Halt::Failed(format!(
            "cannot read the StatefulSet {}: {error}",
            set.name_any()
        ))
    })
}

pub fn choose_template(set: &Set, wanted: Option<&str>) -> Result<(String, Bytes), Halt> {
    let matching: Vec<_> = set
        .templates
        .iter()
        .filter(|(name, _)| wanted.is_none_or(|wanted| wanted == name))
        .collect();
    let names = set
        .templates
        .iter()
        .map(|(name, _)| name.as_str())
        .collect::<Vec<_>>()
        .join(", ");
    match matching[..] {
        [(name, requirements)] => Ok((name.clone(), requirements.size)),
        _ if names.is_empty() => Err(Halt::Refused(format!(
            "the StatefulSet {} has no volumeClaimTemplates",
            set.name
        ))),
        _ => Err(Halt::Refused(format!(
            "choose one of the templates of {} with --template: {names}",
            set.name
        ))),
    }
}

/// A new set knows only one revision, so it would replace any pod that has another. Pods need not be ready:
/// a full volume may be why they are not.
pub fn check_steady(set: &StatefulSet) -> Result<(), Halt> {
    let (spec, status) = (
        set.spec.clone().unwrap_or_default(),
        set.status.clone().unwrap_or_default(),
    );
    let is_rolling = spec
        .update_strategy
        .and_then(|strategy| strategy.type_)
        .as_deref()
        != Some("OnDelete");
    let obstacle = if set.metadata.deletion_timestamp.is_some() {
        "is being deleted"
    } else if status.observed_generation < set.metadata.generation
        || status.updated_replicas.unwrap_or(0) < status.replicas
        || (is_rolling && status.replicas > 0 && status.current_revision != status.update_revision)
        || Some(status.replicas) > spec.replicas
    {
        &format!(
            "is in the middle of a rollout; try again when `kubectl rollout status -n {} {}` says that it is complete",
            quoted(&set.namespace().unwrap_or_default()),
            quoted(&format!("statefulset/{}", set.name_any()))
        )
    } else if status.collision_count > Some(0) {
        "has had a revision hash collision, so creating it again could replace its pods; resize each claim"
    } else {
        return Ok(());
    };
    Err(Halt::Refused(format!(
        "the StatefulSet {} {obstacle}",
        set.name_any()
    )))
}
