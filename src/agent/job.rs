//! All that a pass needs to know about one volume.

use crate::{
    grow::{Pass, Target},
    model::{Action, Autogrow, Bytes, DeviceId, Finding, Mode, Shortage, Stack, text::digest},
    plan::{Cause, Demand, Constraints, Supply, plan},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub name: String,
    pub uid: String,
    pub path: String,
    pub node: String,
    pub request: Option<Bytes>,
    pub target: Result<Target, Finding>,
    /// The device of a volume that is not mounted.
    pub idle_device: Option<DeviceId>,
    /// With the claim's request as its demand, while that is unmet.
    pub policy: Constraints,
    /// `Err` means off, and says why.
    pub mode: Result<Mode, Finding>,
    pub role: Role,
    pub autogrow: Option<Watch>,
    /// An annotation that cannot be read.
    pub fault: Option<Finding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The volume has its space to itself.
    Owner,
    /// Others use the filesystem too, so its size is not this volume's capacity.
    Sharer,
    /// A Block volume for which nobody set a mode: its size is published, and nothing is written.
    Follower,
    /// An attached volume for which nobody set a mode: nothing is published or written.
    Bystander,
    /// A bystander for as long as the volume's driver expands it.
    StandingBack,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Watch {
    pub rule: Autogrow,
    pub supply: Supply,
    /// Nobody chose `manual`. Turning autogrow on is approval enough for what it does.
    pub unattended: bool,
    /// A CSI claim's capacity, which its next request must exceed.
    pub stated: Option<Bytes>,
}

impl Role {
    pub fn may_write(self) -> bool {
        matches!(self, Self::Owner | Self::Sharer)
    }
}

impl Job {
    /// What an approval must name: this plan, for this very PV.
    pub fn plan_id(&self, pass: &Pass) -> String {
        digest(&format!("{} {}", self.uid, pass.plan.id(&pass.stack)))
    }

    /// `None` where the node cannot end a shortage itself.
    pub fn policy_against(&self, shortage: Option<Shortage>) -> Option<Constraints> {
        let watch = self.autogrow.as_ref().filter(|watch| watch.supply == Supply::Node)?;
        let ceiling = Some(watch.rule.ceiling.clone());
        let demand = Demand { size: shortage?.wanted, cause: Cause::Shortage, ceiling, node: self.node.clone() };
        Some(Constraints { demand: Some(demand), ..self.policy.clone() })
    }

    /// A request that is large enough goes before a shortage, but one that cannot be met does not hold it up.
    pub fn policy_for(&self, stack: &Stack, shortage: Option<Shortage>) -> Constraints {
        let Some(against) = self.policy_against(shortage) else { return self.policy.clone() };
        let size = |policy: &Constraints| policy.demand.as_ref().map(|demand| demand.size);
        let allocates = |policy| plan(stack, policy).steps.iter().any(|step| step.action == Action::Allocation);
        if size(&self.policy) >= size(&against) && (allocates(&self.policy) || !allocates(&against)) {
            return self.policy.clone();
        }
        against
    }
}
