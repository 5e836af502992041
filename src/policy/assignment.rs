//! What the agent is to do for one volume, and the plans that follow from that.

use super::{
    OtherRaises,
    directory::{Directory, Standing},
    shortage::Supply,
};
use crate::{
    model::{
        Action, AddedSpace, Autogrow, Bytes, Ceiling, Finding, Limits, Mode, Reason, Shortage,
        Stack, text::digest,
    },
    plan::{Cause, Consent, Constraints, Demand, Plan, plan},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub name: String,
    pub uid: String,
    pub node: String,
    /// The claim's request, met or not. `None` where there is no claim.
    pub request: Option<Bytes>,
    /// Its demand is the claim's request, while that is unmet.
    pub constraints: Constraints,
    /// `Err` means off, and says why.
    pub mode: Result<Mode, Finding>,
    pub role: Role,
    pub autogrow: Option<AutogrowRule>,
    /// Set where the enlarger may be asked for a larger disk: how large that may make the volume.
    pub enlarge: Option<Ceiling>,
    pub added: Option<AddedSpace>,
    /// Nobody chose `manual`. Turning autogrow on, or letting a pool be extended, is approval enough for what that does.
    pub unattended: bool,
    /// Set for a PV that is a directory on a shared filesystem.
    pub directory: Option<Box<Directory>>,
    /// It is a path that every node is told to watch, and that this one need not have.
    pub may_be_absent: bool,
    /// The PV names a device, so the kubelet runs a resize of its own whenever the PV is raised.
    pub kubelet_resizes: bool,
    /// What is wrong with its annotations.
    pub remarks: Vec<Finding>,
    /// Someone has set a mode, turned autogrow on or raised the request, and so expects it to grow.
    pub is_meant_to_grow: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The volume has its space to itself.
    Owner,
    /// Others use the filesystem too, so its size is not this volume's capacity.
    Sharer,
    /// A Block volume for which nobody set a mode: its size is published, and nothing is written.
    PublishOnly,
    /// An attached volume for which nobody set a mode: nothing is published or written.
    Unmanaged,
    /// Its CSI driver is expanding it, and until that is over it is treated as unmanaged.
    DriverExpanding,
}

/// Autogrow as it applies to this volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AutogrowRule {
    pub rule: Autogrow,
    pub supply: Supply,
    /// A CSI claim's capacity, which its next request must exceed.
    pub stated: Option<Bytes>,
}

/// What may be written to a volume's devices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Permit {
    Never(Finding),
    /// Only a plan that someone has approved.
    OnApproval,
    /// That, and what autogrow or a filling pool needs from the volume's group.
    DemandOnly,
    All,
}

/// A volume as it was just found.
#[derive(Clone, Debug)]
pub struct Observation {
    pub stack: Stack,
    pub shortage: Option<Shortage>,
    /// A directory's request that an earlier pass found to be met. It stays met, whatever is written afterwards.
    pub met_request: Option<Bytes>,
    pub limits: Limits,
    pub other_raises: OtherRaises,
}

impl Observation {
    /// The shortage, with no more wanted than the volume could use.
    pub(super) fn shortage_within_limits(&self) -> Option<Shortage> {
        let mut shortage = self.shortage?;
        if let Some(limit) = &self.limits.filesystem {
            shortage.wanted = shortage.wanted.min(limit.size);
        }
        Some(shortage)
    }
}

impl Role {
    /// Why a volume in this role is not written to. `None` if it may be.
    pub fn refusal(self) -> Option<Finding> {
        let (reason, message) = match self {
            Self::Owner | Self::Sharer => return None,
            Self::DriverExpanding => (
                Reason::DriverExpanding,
                "The volume's CSI driver is expanding it.",
            ),
            Self::PublishOnly => (
                Reason::Disabled,
                "The layers under this Block volume could grow. Some software keeps metadata at a device's end, so they do only if volgrow.io/mode is set on the PV or its class.",
            ),
            Self::Unmanaged => (
                Reason::Disabled,
                "An attached volume follows its disk only if volgrow.io/mode is set on the PV or its class.",
            ),
        };
        Some(Finding::new(reason, message))
    }
}

impl Assignment {
    pub fn permit(&self) -> Permit {
        if let Some(refusal) = self.role.refusal() {
            return Permit::Never(refusal);
        }
        let autogrows_here = self
            .autogrow
            .as_ref()
            .is_some_and(|autogrow| autogrow.supply == Supply::Node);
        let takes_extents = autogrows_here || self.constraints.pool_ceiling.is_some();
        match &self.mode {
            Err(off) => Permit::Never(off.clone()),
            Ok(Mode::Auto) => Permit::All,
            Ok(Mode::Manual) if takes_extents && self.unattended => Permit::DemandOnly,
            Ok(Mode::Manual) => Permit::OnApproval,
            Ok(Mode::Off) => Permit::Never(Finding::new(Reason::Disabled, "The mode is off.")),
        }
    }

    /// As [`Self::permit`], but whoever let a disk be enlarged has also consented to growing into its new space.
    pub(super) fn permit_on(&self, stack: &Stack) -> Permit {
        let has_arrived = |added: &AddedSpace| {
            stack.disks().any(|disk| {
                disk.label() == added.disk
                    && disk.size > added.from_bytes
                    && disk.size <= added.to_bytes
            })
        };
        match self.permit() {
            Permit::OnApproval | Permit::DemandOnly
                if self.enlarge.is_some() && self.added.as_ref().is_some_and(has_arrived) =>
            {
                Permit::All
            }
            permit => permit,
        }
    }

    /// Whether its disks may be asked for their size, and rescanned.
    pub fn may_rescan(&self) -> bool {
        self.mode.is_ok() && !matches!(self.role, Role::Unmanaged | Role::DriverExpanding)
    }

    /// Everything that there is to do, whether or not it is permitted.
    pub fn plan(&self, observation: &Observation) -> Plan {
        plan(&observation.stack, &self.constraints_for(observation))
    }

    /// What an approval must name: this plan, for this very PV.
    pub fn plan_id(&self, stack: &Stack, plan: &Plan) -> String {
        digest(&format!("{} {}", self.uid, plan.id(stack)))
    }

    /// With the shortage as their demand. `None` where the node cannot end it itself.
    pub(super) fn constraints_against(&self, observation: &Observation) -> Option<Constraints> {
        let autogrow = self
            .autogrow
            .as_ref()
            .filter(|autogrow| autogrow.supply == Supply::Node)?;
        let limit = observation.limits.filesystem.as_ref();
        let demand = Demand {
            size: observation
                .shortage_within_limits()
                .filter(|shortage| shortage.inode_limit.is_none())?
                .wanted,
            cause: Cause::Shortage,
            ceiling: Some(autogrow.rule.ceiling.or_lower(limit).clone()),
            node: self.node.clone(),
            consent: match self.permit() {
                Permit::All => Consent::Everything,
                Permit::DemandOnly => Consent::FreeSpace,
                Permit::OnApproval | Permit::Never(_) => Consent::Nothing,
            },
        };
        Some(Constraints {
            demand: Some(demand),
            quota: None,
            ..self.constraints.clone()
        })
    }

    /// A request that is large enough goes before a shortage, but one that cannot be met does not hold it up.
    pub fn constraints_for(&self, observation: &Observation) -> Constraints {
        let for_request = &self.constraints_for_request(observation);
        let Some(for_shortage) = self.constraints_against(observation) else {
            return for_request.clone();
        };
        let size =
            |constraints: &Constraints| constraints.demand.as_ref().map(|demand| demand.size);
        let allocates = |constraints| {
            plan(&observation.stack, constraints)
                .steps
                .iter()
                .any(|step| step.action == Action::Allocation)
        };
        let is_barred = for_request
            .demand
            .as_ref()
            .is_some_and(|demand| demand.barring_ceiling().is_some());
        if !is_barred
            && size(for_request) >= size(&for_shortage)
            && (allocates(for_request) || !allocates(&for_shortage))
        {
            return for_request.clone();
        }
        // A quota whose request the filesystem already has room for need not wait for the shortage to end.
        let quota = for_request.quota.filter(|_| for_request.demand.is_none());
        Constraints {
            quota,
            ..for_shortage
        }
    }

    fn constraints_for_request(&self, observation: &Observation) -> Constraints {
        match self.standing(observation) {
            Some(Standing { demand, quota, .. }) => Constraints {
                demand,
                quota,
                ..self.constraints.clone()
            },
            None => Constraints {
                demand: self.request_within_limits(observation),
                ..self.constraints.clone()
            },
        }
    }

    /// The claim's unmet request, with the volume's limit as its ceiling where that is the lower.
    pub(super) fn request_within_limits(&self, observation: &Observation) -> Option<Demand> {
        let demand = self.constraints.demand.clone()?;
        let ceilings = demand.ceiling.iter().chain(&observation.limits.volume);
        Some(Demand {
            ceiling: ceilings.min_by_key(|ceiling| ceiling.size).cloned(),
            ..demand
        })
    }

    /// Where a directory's request stands. `None` for any other volume.
    pub(super) fn standing(&self, observation: &Observation) -> Option<Standing> {
        Some(
            self.directory
                .as_ref()?
                .standing(observation, &self.constraints),
        )
    }
}
