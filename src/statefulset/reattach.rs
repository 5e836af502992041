//! The two ways on for a volume whose claim has gone: to another claim, or back to its reclaim policy.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Namespace};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{
    Change, Inventory, KEEP, KEPT, Pv, claim_name,
    objects::{Set, split_claim_name},
    record::{Record, Standing, insist_on_keeping, now},
    rival::{Rival, make_way},
};
use crate::{
    cluster::{ClaimKey, Halt, required},
    model::{quantity, text::quoted},
};

#[derive(Clone, Copy)]
pub enum Origin<'a> {
    Volume(&'a str),
    Claim(&'a str),
    Set(&'a str),
}

pub struct Request<'a> {
    pub origin: Origin<'a>,
    pub from_namespace: Option<&'a str>,
    /// A new name for the claim, or for the set.
    pub to: Option<&'a str>,
    pub replicas: Option<i32>,
}

pub struct Plan<'a> {
    pub changes: Vec<Change<'a>>,
    pub warnings: Vec<String>,
    /// What is left for the user to do after the changes.
    pub next_step: Option<String>,
}

/// The volumes that hold this origin's data.
fn find<'a>(
    inventory: &'a Inventory,
    origin: Origin,
    namespace: &str,
) -> Result<Vec<(&'a Pv, Record)>, Halt> {
    let is_from = |(volume, record): &(&Pv, Record)| {
        let owner = record
            .claim
            .as_ref()
            .filter(|owner| owner.namespace == namespace);
        match origin {
            Origin::Volume(name) => volume.name == name,
            Origin::Claim(name) => owner.is_some_and(|owner| owner.name == name),
            Origin::Set(name) => {
                owner.is_some_and(|owner| split_claim_name(&owner.name, name).is_some())
                    && record.set.as_ref().is_none_or(|set| set.name == name)
            }
        }
    };
    let found: Vec<_> = inventory
        .volumes
        .iter()
        .map(|volume| (volume, Record::of(volume, now())))
        .filter(is_from)
        .collect();
    match found
        .iter()
        .find(|(volume, _)| volume.kept == Some(Err(())))
    {
        Some((volume, _)) => Err(unreadable(volume)),
        None => Ok(found),
    }
}

fn describe(origin: Origin, namespace: &str) -> String {
    match origin {
        Origin::Volume(name) => format!("called {name}"),
        Origin::Claim(name) => format!("from the claim {namespace}/{name}"),
        Origin::Set(name) => format!("from the StatefulSet {namespace}/{name}"),
    }
}

pub async fn plan<'a>(inventory: &'a Inventory, request: Request<'_>) -> Result<Plan<'a>, Halt> {
    let (client, namespace) = (&inventory.client, inventory.client.default_namespace());
    let from = request.from_namespace.unwrap_or(namespace);
    let mut by_claim = candidates_by_claim(inventory, &request, from)?;
    let is_installed_again = by_claim.iter().any(|(name, candidates)| {
        inventory.claims.contains_key(&inventory.key(name))
            && candidates.iter().any(|(_, record)| record.left_behind)
    });
    // Such a set gets only what it missed, and not what it had given up before.
    if is_installed_again {
        by_claim.retain(|_, candidates| {
            candidates.retain(|(_, record)| record.left_behind);
            !candidates.is_empty()
        });
    }
    let target = required(Api::<Namespace>::all(client.clone()).get(namespace)).await?;
    let (mut changes, mut warnings, mut in_the_way) = (Vec::new(), Vec::new(), Vec::new());
    if let (Origin::Set(old), false) = (request.origin, is_installed_again) {
        let new = request.to.unwrap_or(old);
        let set =
            required(Api::<StatefulSet>::default_namespaced(client.clone()).get_opt(new)).await?;
        let replicas = set
            .map(|set| Set::from(&set).replicas())
            .or(request.replicas);
        let names = by_claim
            .keys()
            .filter_map(|name| split_claim_name(name, new));
        let found = names
            .map(|(_, ordinal)| ordinal)
            .collect::<BTreeSet<_>>()
            .len();
        warnings.extend(compare_replicas(
            found,
            by_claim.values().flatten().map(|(_, record)| record),
            new,
            replicas,
        ));
    }
    for (name, candidates) in by_claim {
        let key = inventory.key(&name);
        let chosen = choose(candidates, &key)?;
        let rival = Rival::of(&chosen, &key, inventory, request.origin);
        let (volume, mut record) = chosen;
        inventory.holder(&key, |name| {
            name == volume.name || rival.is_some_and(|rival| rival.volume.name == name)
        })?;
        if inventory
            .claims
            .get(&key)
            .is_some_and(|claim| !volume.is_enough_for(&claim.requirements))
        {
            return Err(Halt::Refused(format!(
                "pv/{} lacks the size or modes that the claim {key} asks for",
                volume.name
            )));
        }
        if let Some(rival) = rival {
            changes.push(rival.keep_its_volume()?);
            in_the_way.extend(rival.objects(&record));
        }
        record.waits_behind = rival.map(|rival| rival.claim.uid.clone());
        if volume.reserved_for() == Some(&key) {
            changes.push(Change::new(
                volume,
                format_args!("already reserved for {key}"),
                None,
            ));
            continue;
        }
        if record.state != Standing::Reserved {
            warnings.push(format!(
                "pv/{} may hold older data than the other replicas had.",
                volume.name
            ));
        }
        let patch = insist_on_keeping(
            volume,
            record.reserve(volume, &key, target.uid().unwrap_or_default(), now()),
        );
        changes.push(Change::new(
            volume,
            format_args!("reserve it for {key}"),
            Some(patch),
        ));
    }
    Ok(Plan {
        changes,
        warnings,
        next_step: make_way(namespace, in_the_way),
    })
}

pub(super) fn unreadable(volume: &Pv) -> Halt {
    Halt::Refused(format!(
        "pv/{} has a {KEPT} that this version cannot read",
        volume.name
    ))
}

/// A volume whose claim has gone, with what is recorded of it.
pub(super) type Candidate<'a> = (&'a Pv, Record);

/// The volumes that could be reattached, by the name of the claim that each would get.
fn candidates_by_claim<'a>(
    inventory: &'a Inventory,
    request: &Request,
    from: &str,
) -> Result<BTreeMap<String, Vec<Candidate<'a>>>, Halt> {
    let mut by_claim = BTreeMap::<String, Vec<_>>::new();
    for (volume, record) in find(inventory, request.origin, from)? {
        let Some(owner) = record
            .claim
            .as_ref()
            .filter(|_| volume.is_released() || volume.reserved_for().is_some())
        else {
            continue;
        };
        if owner.namespace != from {
            let advice = format!(
                "pass -n {0}, or --from-namespace {0} to move its data",
                quoted(&owner.namespace)
            );
            return Err(Halt::Refused(format!(
                "pv/{} came from another namespace: {advice}",
                volume.name
            )));
        }
        let name = match (request.origin, request.to) {
            (Origin::Set(old), Some(new)) => split_claim_name(&owner.name, old)
                .map(|(template, ordinal)| claim_name(template, new, ordinal)),
            (_, to) => to.map(str::to_owned),
        };
        by_claim
            .entry(name.unwrap_or_else(|| owner.name.clone()))
            .or_default()
            .push((volume, record));
    }
    if by_claim.is_empty() {
        return Err(Halt::Refused(format!(
            "there is no Released volume {}",
            describe(request.origin, from)
        )));
    }
    Ok(by_claim)
}

/// One that is reserved already goes before the others. Beyond that, only a person can choose.
fn choose<'a>(mut candidates: Vec<Candidate<'a>>, key: &ClaimKey) -> Result<Candidate<'a>, Halt> {
    if candidates
        .iter()
        .any(|(volume, _)| volume.reserved_for().is_some())
    {
        candidates.retain(|(volume, _)| volume.reserved_for().is_some());
    }
    let [chosen] = <[_; 1]>::try_from(candidates).map_err(|several| {
        let each: Vec<_> = several
            .iter()
            .map(|(volume, record)| format!("pv/{} (since {})", volume.name, record.since))
            .collect();
        Halt::Refused(format!(
            "{} could each be {key}; reattach the right one by its own name",
            each.join(" and ")
        ))
    })?;
    Ok(chosen)
}

fn compare_replicas<'a>(
    found: usize,
    records: impl Iterator<Item = &'a Record>,
    set: &str,
    replicas: Option<i32>,
) -> Option<String> {
    let had = records
        .max_by_key(|record| record.since)
        .and_then(|record| record.set.as_ref())
        .map(|set| set.replicas);
    let differs = |count: i32| usize::try_from(count) != Ok(found);
    match (replicas, had) {
        (Some(replicas), _) if differs(replicas) => Some(format!(
            "the number of replicas differs: there are volumes for {found}, and {set} has {replicas}."
        )),
        (_, Some(had)) if differs(had) => Some(format!(
            "the number of replicas differs: there are volumes for {found}, and their set had {had}."
        )),
        (None, _) => Some(format!(
            "there are volumes for {found} replicas, so give {set} that many."
        )),
        _ => None,
    }
}

pub fn plan_release<'a, 'o>(
    inventory: &'a Inventory,
    origins: impl Iterator<Item = Origin<'o>>,
) -> Result<Vec<Change<'a>>, Halt> {
    let (mut kept, namespace) = (BTreeMap::new(), inventory.client.default_namespace());
    for origin in origins {
        // A name stands for a volume only beyond doubt, and not once that has been promised to another claim.
        let is_meant = |(volume, record): &(&Pv, Record)| {
            let owner = record
                .claim
                .as_ref()
                .map(|owner| (&owner.namespace, &owner.name));
            let has_moved = volume
                .reserved_for()
                .is_some_and(|key| Some((&key.namespace, &key.name)) != owner);
            volume.kept.is_some()
                && match origin {
                    Origin::Volume(_) => true,
                    Origin::Claim(_) => !has_moved,
                    Origin::Set(_) => !has_moved && record.set.is_some(),
                }
        };
        let found: Vec<_> = find(inventory, origin, namespace)?
            .into_iter()
            .filter(is_meant)
            .collect();
        if found.is_empty() {
            return Err(Halt::Refused(format!(
                "there is no kept volume {}",
                describe(origin, namespace)
            )));
        }
        kept.extend(
            found
                .into_iter()
                .map(|(volume, record)| (&volume.name, (volume, record))),
        );
    }
    let change = |(volume, record): (&'a Pv, Record)| {
        let size = quantity::format(volume.capacity.unwrap_or_default());
        let data = record.claim.as_ref().map(|owner| {
            format!(
                "the {size} volume and the data of {}/{}",
                owner.namespace, owner.name
            )
        });
        let effect = match (record.former_policy.as_str(), data) {
            ("Retain", _) | (_, None) => "nothing is deleted now".to_owned(),
            (_, Some(data)) if volume.is_released() || volume.reserved_for().is_some() => {
                format!("this DELETES {data}, at once")
            }
            (_, Some(data)) => format!("deleting its claim will then delete {data}"),
        };
        let reservation = volume
            .reserved_for()
            .map(|key| format!("drop its reservation for {key}, and "))
            .unwrap_or_default();
        let what = format!(
            "{reservation}set its reclaim policy back to {}; {effect}",
            record.former_policy
        );
        let mut patch = record.give_back(volume, now());
        // Or its class would have it kept again.
        patch["metadata"]["annotations"][KEEP] = json!("false");
        Change::new(volume, what, Some(patch))
    };
    Ok(kept.into_values().map(change).collect())
}
