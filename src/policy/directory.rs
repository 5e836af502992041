//! The request of a PV that is a directory on a shared filesystem, and its project quota.
//!
//! A raise by N bytes is met once the whole request fits in the filesystem, and N bytes are free there beyond what
//! [other raises](super::raises) have just been given.
//! Where the directory has a quota, that must be raised as well.

use super::{Observation, raises::Room};
use crate::{
    model::{
        Bytes, Ceiling, Finding, Quota, Reason, Stack, Usage,
        annotations::{GROW_SHARED, MAX_SIZE, PROJECT_ID},
        capacity::is_overstated,
        quantity,
        values::scale,
    },
    plan::{self, Cause, Consent, Constraints, Demand, QuotaRaise, extendable_volume, spare},
};

/// Added to what a request lacks. Filesystems drop a last group that is too small, and writers carry on meanwhile.
const MARGIN: Bytes = Bytes::mib(32);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Directory {
    /// The claim's capacity. `None` unless a claim is bound, and an administrator has set a mode that is not `off`.
    pub stated: Option<Bytes>,
    /// The claim's request. One that is above the ceiling counts as not raised.
    pub asked: Option<Bytes>,
    /// How large extents may make the filesystem. `Err` is a clause that says why none may be taken.
    pub extents: Result<Ceiling, String>,
    /// How far its quota may be raised. `None` without consent.
    pub quota_ceiling: Option<Bytes>,
    /// The project ID on record.
    pub project: Option<u32>,
    /// Another PV on the filesystem that has the same one on record.
    pub project_rival: Option<String>,
    /// It is the top directory of its filesystem.
    pub is_whole: bool,
    pub node: String,
    pub consent: Consent,
}

/// Where a directory's request stands.
#[derive(Debug, Default)]
pub struct Standing {
    /// The capacity that the PV and the claim may show.
    pub granted: Option<Bytes>,
    /// Set while the filesystem lacks the room, and may be given more.
    pub demand: Option<Demand>,
    pub quota: Option<QuotaRaise>,
    /// What keeps the request from being met, where the plan would not say.
    pub obstacle: Option<Finding>,
    /// Set while a raise is weighed against the free space.
    pub room: Option<Room>,
}

impl Directory {
    /// The capacity and the request, while that is the larger.
    pub fn raise(&self) -> Option<(Bytes, Bytes)> {
        self.stated
            .zip(self.asked)
            .filter(|(stated, asked)| asked > stated)
    }

    pub fn quota_raise(&self) -> Option<QuotaRaise> {
        Some(QuotaRaise {
            project: self.project?,
            to: self.raise()?.1,
            ceiling: self.quota_ceiling?,
        })
    }

    /// The directory's quota, if it is the one on record and no other directory's.
    pub fn trusted_quota(&self, stack: &Stack) -> Option<Quota> {
        stack.quota.filter(|quota| {
            Some(quota.project) == self.project && self.quota_doubt(stack).is_none()
        })
    }

    /// A directory's owner can give it any project ID, and would then have another's quota raised and published.
    pub fn quota_doubt(&self, stack: &Stack) -> Option<Finding> {
        let quota = stack.quota?;
        let (now, cure) = (
            quota.project,
            format!("and remove {PROJECT_ID} from the PV"),
        );
        let message = match (self.project, &self.project_rival) {
            (Some(recorded), _) if recorded != now => format!(
                "The directory's project ID has changed from {recorded} to {now}, so its quota is neither raised nor published. Change it back, or check that the new one is meant {cure}."
            ),
            (Some(_), Some(rival)) => format!(
                "The PV {rival} has project ID {now} too, so the quota is neither raised nor published. Give each directory a project of its own, {cure}."
            ),
            _ if quota.is_shared && quota.limit().is_some() => format!(
                "Another directory has project ID {now} too, so the quota is neither raised nor published. Give this one a project of its own, {cure}."
            ),
            _ => return None,
        };
        Some(Finding::new(Reason::UnsafeQuota, message))
    }

    /// Puts back a quota that is lower than the claim already shows, as after a power cut. That needs no new room.
    fn quota_repair(&self, limit: Bytes, capacity: Bytes) -> Option<QuotaRaise> {
        let to = self.stated?.min(self.asked?);
        (is_overstated(limit, to) && to <= capacity).then_some(QuotaRaise {
            project: self.project?,
            to,
            ceiling: self.quota_ceiling?,
        })
    }

    pub fn standing(&self, observation: &Observation, constraints: &Constraints) -> Standing {
        let (stack, others) = (&observation.stack, observation.other_raises);
        let capacity = plan::capacity(stack);
        let limit = stack.quota.and_then(|quota| quota.limit());
        let is_in_doubt =
            self.quota_doubt(stack).is_some() || (limit.is_some() && self.project.is_none());
        let (Some(usage), false) = (stack.usage(), is_in_doubt) else {
            return Standing::default();
        };
        let mut standing = Standing {
            granted: self.stated.filter(|_| limit.is_none()),
            ..Standing::default()
        };
        standing.quota = limit.and_then(|limit| self.quota_repair(limit, capacity));
        let (Some((stated, asked)), None) = (self.raise(), standing.quota) else {
            return standing;
        };
        if let Some(fixed) = observation
            .limits
            .volume
            .as_ref()
            .filter(|fixed| fixed.size < asked)
        {
            standing.obstacle =
                Some(fixed.reached(&format!("The claim requests {}", quantity::format(asked))));
            return standing;
        }
        if let Some(limit) = limit {
            if limit >= asked && limit <= capacity {
                return standing;
            }
            if limit < asked && self.quota_ceiling.is_none() {
                standing.obstacle = Some(quota_needs_consent(asked, limit));
                return standing;
            }
            if limit < asked {
                standing.quota = self.quota_raise();
            } else {
                // A quota that is larger than its filesystem holds nothing back, and is not published.
                standing.granted = Some(stated);
            }
        }
        let lacking_beside = |others: Bytes| {
            let free_needed = asked.saturating_sub(stated) + others;
            asked
                .saturating_sub(usage.used + usage.available)
                .max(free_needed.saturating_sub(usage.available))
        };
        if lacking_beside(others.met) == Bytes(0) || observation.met_request == Some(asked) {
            standing.granted = standing.granted.map(|_| asked);
            standing.room = Some(Room::Enough);
            return standing;
        }
        standing.room = Some(if lacking_beside(Bytes(0)) == Bytes(0) {
            Room::OnlyAlone
        } else {
            Room::Lacking
        });
        let size_beside = |others| size_with_room_for(lacking_beside(others), capacity, usage);
        let (own, for_all) = (
            size_beside(others.met),
            size_beside(others.met + others.waiting),
        );
        // One growth serves every raise that waits, unless asking for all of that would leave this one unmet too.
        let in_group = extendable_volume(stack, constraints)
            .map(|volume| capacity + spare(volume, constraints));
        let bounds = self
            .extents
            .iter()
            .map(|ceiling| ceiling.size)
            .chain(in_group);
        let is_bounded = bounds
            .into_iter()
            .any(|bound| (own..for_all).contains(&bound));
        let demand = Demand {
            size: if is_bounded { own } else { for_all },
            cause: Cause::Directory {
                request: asked,
                stated,
            },
            ceiling: self.extents.clone().ok(),
            node: self.node.clone(),
            consent: self.consent,
        };
        match (&self.extents, extendable_volume(stack, constraints)) {
            (Err(why), Some(volume)) => {
                let message = format!(
                    "{}. Free some space in it, or extend {} by hand. For volgrow to do that, {why}.",
                    demand.fact(),
                    volume.name
                );
                (standing.obstacle, standing.quota) =
                    (Some(Finding::new(Reason::SharedFilesystem, message)), None);
            }
            _ => standing.demand = Some(demand),
        }
        standing
    }
}

fn quota_needs_consent(asked: Bytes, limit: Bytes) -> Finding {
    let message = format!(
        "The claim requests {}, but the directory's quota is {limit}. Raise that by hand, or set {GROW_SHARED} and {MAX_SIZE} on the PV or its class.",
        quantity::format(asked)
    );
    Finding::new(Reason::SharedFilesystem, message)
}

/// The capacity at which a filesystem has `lacking` more to offer. Its metadata and root's reserve take a share of that.
fn size_with_room_for(lacking: Bytes, capacity: Bytes, usage: Usage) -> Bytes {
    let offered = (usage.used + usage.available)
        .0
        .clamp(capacity.0 / 2, capacity.0 / 20 * 19);
    let gain = Bytes(scale(lacking.0, capacity.0, offered)) + MARGIN;
    // A coarse figure keeps the volume's status from changing with every write to the filesystem.
    let unit = Bytes((capacity.0 / 512).next_power_of_two()).max(MARGIN);
    capacity + gain.ceil(unit)
}
