//! Pure: what a kept volume's record should say, and whether the volume goes back to its claim's name.
//!
//! A volume is reserved only if the controller saw its set go while it was a member. Whatever happened
//! unseen is in doubt, and a volume in doubt stays Released.

mod cause;
pub mod left_behind;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use self::cause::Cause;
use super::{
    KEEP, KEPT,
    objects::{Pv, Pvc, Set},
    record::{Membership, Record, Standing},
    snapshot::Snapshot,
};
use crate::{
    cluster::{ClaimKey, events::Notice},
    model::{
        text::{digest, quoted},
        values,
    },
};

/// Deletions that follow each other this closely are one uninstall. After it, the other replicas have moved on.
const ONE_DELETION: Duration = Duration::from_secs(3);
/// How long a set that has lost all of its claims may take to follow them.
const LONGEST_UNINSTALL: Duration = Duration::from_secs(120);
/// Some operators bring a set up one replica at a time.
const LONGEST_INSTALL: SignedDuration = SignedDuration::from_mins(10);

#[derive(Debug, Default)]
pub struct Decision {
    pub patch: Option<Value>,
    pub notice: Option<Notice>,
}

#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub time: Timestamp,
}

struct Case<'a> {
    snapshot: &'a Snapshot,
    volume: &'a Pv,
    now: Now,
}

pub fn decide(snapshot: &Snapshot, volume: &Pv, now: Now) -> Decision {
    let case = Case {
        snapshot,
        volume,
        now,
    };
    let on_class = volume
        .class
        .as_ref()
        .and_then(|class| snapshot.classes.get(class)?.keep.as_deref());
    let setting = volume
        .keep
        .as_deref()
        .map(|text| (text, "PV"))
        .or(on_class.map(|text| (text, "StorageClass")));
    let wanted = setting.map(|(text, place)| {
        values::switch(text).map_err(|advice| {
            format!("{KEEP} on the {place} is \"{text}\", which cannot be read. {advice}")
        })
    });
    let invalid = |message: String| Some(case.notice(true, "InvalidPolicy", message));
    match (wanted, &volume.kept) {
        _ if volume.is_deleting => Decision::default(),
        (_, Some(Err(()))) => Decision {
            patch: None,
            notice: invalid(format!(
                "This version cannot read {KEPT}, and leaves the volume alone."
            )),
        },
        (Some(Ok(false)), Some(Ok(_))) if volume.keep.is_none() && case.outlives_its_claim() => {
            case.keep_despite_its_class()
        }
        (Some(Ok(false)), Some(Ok(record))) => {
            let message = format!(
                "{KEEP} is false, so the reclaim policy is {} again.",
                record.former_policy
            );
            case.decided(
                record.clone().give_back(volume, now.time),
                false,
                "NoLongerKept",
                message,
            )
        }
        (None | Some(Ok(false)), None) => Decision::default(),
        (Some(Err(message)), None) => Decision {
            patch: None,
            notice: invalid(message),
        },
        (Some(Err(message)), Some(_)) => {
            let decision = case.keep();
            Decision {
                notice: decision.notice.or_else(|| invalid(message)),
                ..decision
            }
        }
        _ => case.keep(),
    }
}

impl Case<'_> {
    fn notice(&self, warning: bool, reason: &str, message: String) -> Notice {
        let id = digest(&format!(
            "{} {:?} {message}",
            self.volume.uid,
            self.volume.record().map(|record| record.since)
        ));
        Notice {
            id,
            warning,
            reason: reason.to_owned(),
            message,
        }
    }

    fn decided(&self, patch: Value, warning: bool, reason: &str, message: String) -> Decision {
        Decision {
            patch: Some(patch),
            notice: Some(self.notice(warning, reason, message)),
        }
    }

    fn store(&self, record: &Record) -> Decision {
        let is_stored = self.volume.record() == Some(record) && self.volume.policy == "Retain";
        Decision {
            patch: (!is_stored).then(|| record.store(self.volume)),
            notice: None,
        }
    }

    fn leave_released(&self, mut record: Record, key: &ClaimKey, cause: Cause) -> Decision {
        let living = self.snapshot.set_of(key).map(|(set, _)| &set.uid);
        let has_set_gone = record
            .set
            .as_ref()
            .is_some_and(|own| living != Some(&own.uid));
        record.left_behind = has_set_gone && cause.leaves_data_wanted();
        let message = format!(
            "The volume stays Released, with its data: {cause}. To use it again, see `kubectl volgrow reattach -n {} {}`.",
            quoted(&key.namespace),
            self.in_a_command()
        );
        self.decided(
            record.leave_released(self.volume, self.now.time),
            true,
            "NotReserved",
            message,
        )
    }

    fn in_a_command(&self) -> String {
        quoted(&format!("pv/{}", self.volume.name))
    }

    /// Whether its claim has gone or is going, so that its former reclaim policy would act at once.
    fn outlives_its_claim(&self) -> bool {
        let Some((key, uid)) = &self.volume.claim else {
            return false;
        };
        let claim = self.snapshot.claims.get(key);
        self.volume.is_released()
            || self.snapshot.namespace_uid(&key.namespace).is_none()
            || claim.is_none_or(|claim| claim.is_deleting || Some(&claim.uid) != uid.as_ref())
    }

    /// Whoever edits a class does not see which volumes wait in it, so that edit deletes none of them.
    fn keep_despite_its_class(&self) -> Decision {
        let decision = self.keep();
        let is_waiting = self.volume.is_released() || self.volume.reserved_for().is_some();
        if decision.patch.is_some() || !is_waiting {
            return decision;
        }
        let message = format!(
            "{KEEP} is false on the StorageClass, but this volume has no claim, and stays kept so that no data is deleted. To stop keeping it, run `kubectl volgrow release {}`, which says what that deletes, and asks.",
            self.in_a_command()
        );
        Decision {
            patch: None,
            notice: Some(self.notice(false, "StillKept", message)),
        }
    }

    fn keep(&self) -> Decision {
        let (volume, mut record) = (self.volume, Record::of(self.volume, self.now.time));
        let Some((key, _)) = &volume.claim else {
            // Someone made it Available by hand, and its past no longer counts.
            (record.claim, record.set, record.namespace_uid) = (None, None, None);
            return self.store(&record.in_state(Standing::Retained, self.now.time));
        };
        match record.state {
            Standing::Reserved if volume.reserved_for().is_some() => {
                match self.obstacle(&record, key) {
                    Some(cause) => self.leave_released(record, key, cause),
                    None => self.store(&record),
                }
            }
            // By `pin`, or by hand.
            _ if volume.reserved_for().is_some() => self.store(&record),
            // A PV's phase lags behind its binding, and the watch on claims may lag behind both.
            _ if !volume.is_released() || self.claim(&record, key).is_some() => {
                self.store(&self.with_its_claim(record, key))
            }
            Standing::Released => self.store(&record),
            _ => self.after_its_claim(record, key),
        }
    }

    /// The very claim that the volume was bound to, while that exists.
    fn claim(&self, record: &Record, key: &ClaimKey) -> Option<&Pvc> {
        self.snapshot.claims.get(key).filter(|claim| {
            record
                .claim
                .as_ref()
                .is_some_and(|owner| owner.uid == claim.uid)
        })
    }

    fn with_its_claim(&self, mut record: Record, key: &ClaimKey) -> Record {
        let claim = self.claim(&record, key);
        let living = self.snapshot.set_of(key).filter(|(set, _)| {
            // A claim on its way out does not join a set that has only just been installed.
            let is_own = record.set.as_ref().is_none_or(|own| own.uid == set.uid);
            claim.is_some_and(|claim| is_own || !claim.is_deleting)
        });
        let gone = record
            .set
            .as_ref()
            .and_then(|own| self.snapshot.gone_sets.get(&own.uid));
        let state = match (living, gone) {
            (Some((set, ordinal)), _) => {
                record.set = Some(Membership {
                    name: set.name.clone(),
                    uid: set.uid.clone(),
                    replicas: set.replicas(),
                });
                if set.ordinals.contains(&ordinal) {
                    Standing::Member
                } else {
                    Standing::Stale
                }
            }
            // A released volume shows that its claim has gone too, and word of that is merely late.
            (None, Some((set, _)))
                if record.state == Standing::Member
                    && claim.is_some()
                    && !self.volume.is_released() =>
            {
                if has_replica_for(set, key) {
                    Standing::SetDeleted
                } else {
                    Standing::Stale
                }
            }
            _ => record.state,
        };
        if claim.is_some() && record.namespace_uid.is_none() {
            record.namespace_uid = self.snapshot.namespace_uid(&key.namespace).cloned();
        }
        record.in_state(state, self.now.time)
    }

    fn after_its_claim(&self, record: Record, key: &ClaimKey) -> Decision {
        let verdict = match record.state {
            Standing::Member => self.went_with_its_set(&record, key),
            Standing::SetDeleted
                if self.snapshot.set_of(key).is_some() && self.claim_went_at(&record).is_none() =>
            {
                Some(Err(Cause::InstalledUnseen))
            }
            Standing::SetDeleted => Some(Ok(())),
            Standing::Stale => Some(Err(Cause::ScaledDown)),
            _ => Some(Err(Cause::NoMember)),
        };
        match (
            verdict,
            self.obstacle(&record, key),
            record.namespace_uid.clone(),
        ) {
            (Some(Err(cause)), ..) | (_, Some(cause), _) => self.leave_released(record, key, cause),
            (Some(Ok(())), None, Some(namespace)) => {
                let message = format!(
                    "Its StatefulSet was deleted, and the volume is reserved for the next claim called {key}."
                );
                self.decided(
                    record.reserve(self.volume, key, namespace, self.now.time),
                    false,
                    "Reserved",
                    message,
                )
            }
            _ => self.store(&record),
        }
    }

    /// Why the volume must not wait for a claim of this name.
    fn obstacle(&self, record: &Record, key: &ClaimKey) -> Option<Cause> {
        let namespace = self.snapshot.namespace_uid(&key.namespace);
        if namespace.is_none() || namespace != record.namespace_uid.as_ref() {
            return Some(Cause::NamespaceDeleted);
        }
        let is_other = |name: &String| *name != self.volume.name;
        let is_replaced = self
            .snapshot
            .claims
            .get(key)
            .filter(|claim| record.waits_behind.as_ref() != Some(&claim.uid))
            .is_some_and(|claim| claim.volume.as_ref().is_some_and(is_other));
        let is_pinned_elsewhere = || {
            self.snapshot
                .volumes
                .values()
                .any(|other| is_other(&other.name) && other.reserved_for() == Some(key))
        };
        if is_replaced {
            return Some(Cause::Replaced);
        }
        if record.state != Standing::Reserved && is_pinned_elsewhere() {
            return Some(Cause::PinnedElsewhere);
        }
        let (set, ordinal) = self
            .snapshot
            .set_of(key)
            .filter(|_| record.state == Standing::Reserved)?;
        let is_passed_over = !set.ordinals.contains(&ordinal)
            && self.now.time.duration_since(set.created.max(record.since)) > LONGEST_INSTALL;
        is_passed_over.then_some(Cause::PassedOver)
    }

    fn claim_went_at(&self, record: &Record) -> Option<Instant> {
        let (claim, heard_at) = self.snapshot.gone_claims.get(&record.claim.as_ref()?.uid)?;
        Some(self.went_at(claim, *heard_at))
    }

    /// When a claim had gone at the latest. Word of it may come late, but its PV records when it was released.
    ///
    /// A set has no such record. If word of it comes late it seems to have outlived its claims, which reserves nothing.
    fn went_at(&self, claim: &Pvc, heard_at: Instant) -> Instant {
        let Some(&released_at) = self.snapshot.releases.get(&claim.uid) else {
            return heard_at;
        };
        // Kubernetes cuts its times down to whole seconds.
        let age = self.now.time.duration_since(released_at) - SignedDuration::from_secs(1);
        match self
            .now
            .instant
            .checked_sub(age.try_into().unwrap_or_default())
        {
            Some(released) => released.min(heard_at),
            None => heard_at,
        }
    }

    /// For a member whose claim is gone. `None` while it is too early to tell.
    fn went_with_its_set(&self, record: &Record, key: &ClaimKey) -> Option<Result<(), Cause>> {
        let unseen = Some(Err(Cause::WentUnseen));
        let uid = &record.set.as_ref()?.uid;
        let living = self
            .snapshot
            .set_of(key)
            .map(|(set, _)| set)
            .filter(|set| set.uid == *uid);
        let (set, set_went_at) = match (self.snapshot.gone_sets.get(uid), living) {
            (Some((set, at)), _) => (set, Some(*at)),
            (None, Some(set)) => (set, None),
            (None, None) => return unseen,
        };
        let Some(went_at) = self.claim_went_at(record) else {
            return unseen;
        };
        if !has_replica_for(set, key) {
            return Some(Err(Cause::ScaledDown));
        }

        let gone = self
            .snapshot
            .gone_claims
            .values()
            .filter(|(claim, _)| claim.volume.is_some() && has_replica_for(set, &claim.key));
        let mut later: Vec<_> = gone
            .map(|(claim, at)| self.went_at(claim, *at))
            .filter(|at| *at > went_at)
            .collect();
        later.sort_unstable();
        let burst_end =
            later.iter().fold(
                went_at,
                |end, at| if *at - end <= ONE_DELETION { *at } else { end },
            );
        let mut peers = set.first_ordinals().flat_map(|ordinal| set.claims(ordinal));
        let has_survivors = later.last().is_some_and(|last| *last > burst_end)
            || peers.any(|(peer, _)| {
                self.snapshot
                    .claims
                    .get(&peer)
                    .is_some_and(|claim| claim.volume.is_some())
            });
        let lived_on = set_went_at
            .unwrap_or(self.now.instant)
            .saturating_duration_since(burst_end);
        if lived_on
            > if has_survivors {
                ONE_DELETION
            } else {
                LONGEST_UNINSTALL
            }
        {
            return Some(Err(Cause::Outlived));
        }
        set_went_at.map(|_| Ok(()))
    }
}

fn has_replica_for(set: &Set, claim: &ClaimKey) -> bool {
    set.ordinal_of(claim)
        .is_some_and(|ordinal| set.ordinals.contains(&ordinal))
}
