//! Decides a StatefulSet's replicas from the size of the cluster. No I/O.

pub(super) mod rule;
mod storage;

use std::{
    cmp::Ordering,
    collections::HashMap,
    time::{Duration, Instant},
};

use self::rule::{Rule, Size};
use super::{
    PROPORTIONAL,
    objects::{MAX_REPLICAS, Set},
    snapshot::{Machine, Snapshot},
};
use crate::{
    cluster::events::Notice,
    model::text::{digest, printable},
};

const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct Delays {
    pub up: Duration,
    pub down: Duration,
}

#[derive(Default)]
pub struct Decision {
    pub replicas: Option<i32>,
    /// With `replicas`, it is posted once they are set.
    pub notice: Option<Notice>,
}

/// For how long the cluster has called for a change in one direction.
struct Trend {
    /// The replicas and the annotation that it started from.
    basis: (i32, String),
    since: Instant,
    /// The count nearest to the present one that was called for in that time.
    target: i32,
}

pub struct Scaler {
    delays: Delays,
    /// By the set's UID. A restart only makes the wait start over.
    trends: HashMap<String, Trend>,
    /// The version of a set with claims whose scale-up the watch has yet to show, and when that was decided.
    unseen: Option<(String, Instant)>,
}

fn size<'a>(nodes: impl Iterator<Item = &'a Machine>) -> Size {
    let (nodes, millicores) = nodes.fold((0, 0), |(count, sum), node| {
        (count + 1, node.millicores.saturating_add(sum))
    });
    Size {
        nodes,
        cores: millicores.div_ceil(1000).try_into().unwrap_or(u32::MAX),
    }
}

fn tell(
    set: &Set,
    replicas: Option<i32>,
    warning: bool,
    reason: &str,
    message: String,
) -> Decision {
    let id = digest(&format!(
        "{} {:?} {message}",
        set.uid,
        replicas.map(|_| &set.version)
    ));
    Decision {
        replicas,
        notice: Some(Notice {
            id,
            warning,
            reason: reason.to_owned(),
            message,
        }),
    }
}

impl Scaler {
    pub fn new(delays: Delays) -> Self {
        Self {
            delays,
            trends: HashMap::new(),
            unseen: None,
        }
    }

    pub fn decide<'a>(&mut self, snapshot: &'a Snapshot, now: Instant) -> Vec<(&'a Set, Decision)> {
        let mut earlier = std::mem::take(&mut self.trends);
        let sizes = (
            size(snapshot.nodes.values().filter(|node| node.is_schedulable)),
            size(snapshot.nodes.values()),
        );
        self.unseen.take_if(|(version, at)| {
            now.saturating_duration_since(*at) > WRITE_TIMEOUT
                || snapshot.sets.values().all(|set| set.version != *version)
        });
        let decide = |set: &'a Set| {
            let decision = self.one(
                snapshot,
                set,
                set.proportional.as_deref()?,
                sizes,
                earlier.remove(&set.uid),
                now,
            );
            // Such sets take turns, since the next must see which volumes the last one took.
            if decision.replicas > Some(set.replicas()) && !set.templates.is_empty() {
                if self.unseen.is_some() {
                    return None;
                }
                self.unseen = Some((set.version.clone(), now));
                self.trends.remove(&set.uid);
            }
            Some((set, decision))
        };
        snapshot
            .sets
            .values()
            .filter(|set| !set.is_deleting)
            .filter_map(decide)
            .collect()
    }

    fn one(
        &mut self,
        snapshot: &Snapshot,
        set: &Set,
        text: &str,
        sizes: (Size, Size),
        trend: Option<Trend>,
        now: Instant,
    ) -> Decision {
        let rule = match Rule::parse(text) {
            Ok(rule) => rule,
            Err(fault) => {
                let message = format!(
                    "{PROPORTIONAL} cannot be read, so the replicas stay as they are: {}.",
                    printable(&fault, 600)
                );
                return tell(set, None, true, "InvalidPolicy", message);
            }
        };
        let targets_it = |target: &Option<(String, String)>| {
            target
                .as_ref()
                .is_some_and(|(namespace, name)| (namespace, name) == (&set.namespace, &set.name))
        };
        if let Some(((_, name), _)) = snapshot
            .autoscalers
            .iter()
            .filter(|(_, target)| targets_it(target))
            .min()
        {
            let message = format!(
                "The HorizontalPodAutoscaler {name} targets this set, so {PROPORTIONAL} is ignored."
            );
            return tell(set, None, true, "LeftToAutoscaler", message);
        }
        let (present, wanted) = (set.replicas(), rule.replicas(sizes.0, sizes.1));
        if wanted > MAX_REPLICAS {
            let message = format!(
                "{PROPORTIONAL} calls for more than {MAX_REPLICAS} replicas, so they stay as they are."
            );
            return tell(set, None, true, "InvalidPolicy", message);
        }
        let (basis, direction) = ((present, text.to_owned()), wanted.cmp(&present));
        if direction == Ordering::Equal {
            return Decision::default();
        }
        let trend =
            trend.filter(|trend| trend.basis == basis && trend.target.cmp(&present) == direction);
        let mut trend = trend.unwrap_or(Trend {
            basis,
            since: now,
            target: wanted,
        });
        trend.target = if wanted > present {
            trend.target.min(wanted)
        } else {
            trend.target.max(wanted)
        };
        let (target, waited) = (trend.target, now.saturating_duration_since(trend.since));
        self.trends.insert(set.uid.clone(), trend);
        match direction {
            Ordering::Greater if waited >= self.delays.up => scale_up(snapshot, set, target),
            Ordering::Less if waited >= self.delays.down => scale_down(set, &rule, target),
            _ => Decision::default(),
        }
    }
}

fn scaled(set: &Set, replicas: i32) -> Decision {
    let message = format!(
        "Scaled from {} to {replicas} replicas, to fit the cluster.",
        set.replicas()
    );
    tell(set, Some(replicas), false, "Scaled", message)
}

fn scale_up(snapshot: &Snapshot, set: &Set, target: i32) -> Decision {
    match if set.templates.is_empty() {
        target
    } else {
        storage::reachable(snapshot, set, target)
    } {
        replicas if replicas > set.replicas() => scaled(set, replicas),
        replicas => {
            let message = format!(
                "The cluster calls for {target} replicas, but the set stays at {replicas}: no more static volumes could bind. Add PVs that fit its volumeClaimTemplates."
            );
            tell(set, None, true, "NotEnoughVolumes", message)
        }
    }
}

fn scale_down(set: &Set, rule: &Rule, target: i32) -> Decision {
    let obstacle = match set {
        Set { templates, .. } if templates.is_empty() => return scaled(set, target),
        Set {
            deletes_claims_when_scaled: true,
            ..
        } => "its whenScaled policy is Delete, so a scale-down would delete data",
        _ if !rule.allow_scale_down => {
            r#"it has claims, and its annotation lacks "allowScaleDown": true"#
        }
        Set {
            is_all_ready: false,
            ..
        } => "not all of them are ready",
        _ => return scaled(set, set.replicas() - 1),
    };
    let message = format!(
        "The cluster calls for {target} replicas, but the set stays at {}: {obstacle}.",
        set.replicas()
    );
    tell(set, None, false, "NotScaledDown", message)
}
