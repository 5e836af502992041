//! Pure: from a measured stack to the steps that would grow it, or to why there are none.
//!
//! Each layer first plans what is beneath it, then itself, from the sizes that those layers would
//! reach. Every step carries an explicit size, larger than the present one.

mod allocation;
mod beneath;
mod filesystem;
mod group;
mod lvm;
mod mapper;
mod obstacles;
mod outlook;
mod partition;
mod partition_blockers;
mod pass;
mod pool;
mod pool_growth;
mod quota;
mod shortfall;
#[cfg(test)]
pub mod tests;

pub use allocation::{extendable_volume, spare};

pub use outlook::{Outlook, outlook, with_larger_disk};
pub use pass::{Pass, Scope};
pub use quota::QuotaRaise;

use self::{obstacles::obstacles, outlook::Supposed};
use crate::model::{
    Action, Bytes, Cause, Ceiling, Device, DeviceId, Finding, Findings, Layer, Need, PoolShortage,
    Reason, Severity, Stack, Step, Want, capacity,
    fact::layer::LayerFact,
    fact::{Afterwards, Exhausted, SpaceFact},
    text::digest,
};

/// What a plan must meet and respect, beyond what the stack itself shows.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Constraints {
    /// Devices that are other volumes, in Block mode. Their contents are not ours to write.
    pub foreign: Vec<DeviceId>,
    /// A CSI driver keeps the books on its LVs, so none is extended.
    pub driver_owned: bool,
    /// What is asked for from above. With none, the volume only follows its disks.
    pub need: Option<Need>,
    /// The most that extents may make the volume for that need.
    pub ceiling: Option<Ceiling>,
    /// Only free space may be taken, for the need or for a pool: nothing below the LV is written.
    pub free_space_only: bool,
    /// What a need leaves free in a group or a thin pool.
    pub reserve: Bytes,
    /// A thin pool in the stack may be extended this far.
    pub pool_ceiling: Option<Ceiling>,
    /// What a pool that is filling fast is to have.
    pub pool_shortage: Option<PoolShortage>,
    pub quota: Option<QuotaRaise>,
    /// The enlarger may be asked for a larger disk, so keys are tried before any step needs them.
    pub may_enlarge: bool,
    /// A person is to approve the plan, so it may have steps that volgrow would not take on its own judgement.
    pub will_be_reviewed: bool,
    /// Disks that report a larger size than the kernel has. Only a plan that is shown, and not run, counts on those.
    pub unseen: Vec<(DeviceId, Bytes)>,
    /// For the facts that say what would end a wait. It shapes no step.
    pub afterwards: Afterwards,
}

impl Constraints {
    /// Whether a person has named the size. All of the group's physical volumes then count as part of the stack.
    pub fn is_sized(&self) -> bool {
        self.need.is_some_and(|need| need.cause == Cause::Command)
    }

    /// The size that a person has named, unless that is `max`.
    fn named_size(&self) -> Option<Bytes> {
        self.need
            .filter(|need| need.cause == Cause::Command && need.is_whole)
            .map(|need| need.preferred)
    }

    /// The size that a device has, or would have after a rescan.
    pub fn size_of(&self, device: &Device) -> Bytes {
        let reported = self.unseen.iter().find(|(id, _)| *id == device.id);
        reported.map_or(device.size, |(_, size)| device.size.max(*size))
    }

    /// The ceiling, if it rules out the whole need.
    pub fn barring_ceiling(&self) -> Option<&Ceiling> {
        self.ceiling.as_ref().filter(|ceiling| {
            self.need
                .is_some_and(|need| need.is_barred_by(ceiling.size))
        })
    }

    /// The same constraints with nothing asked for from above.
    pub fn without_need(&self) -> Self {
        Self {
            need: None,
            ceiling: None,
            ..self.clone()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// What holds growth back, or will once the disk grows, and whatever else someone should know.
    pub findings: Findings,
    pub wants: Vec<Want>,
    /// One of the findings holds growth back now.
    pub refused: bool,
    /// The size of the top layer after the steps.
    pub projected: Bytes,
    /// What the volume offers now: the devices that its filesystem fills, or else the filesystem.
    pub capacity: Bytes,
    /// The filesystem has taken all of its devices that it can.
    pub settled: bool,
}

impl Plan {
    /// Names these steps on these devices, so that an approval cannot apply to anything else.
    pub fn id(&self, stack: &Stack) -> String {
        let disks: Vec<_> = stack.disks().map(|disk| disk.size).collect();
        digest(&format!("{} {disks:?} {:?}", stack.identity(), self.steps))
    }
}

/// A plan in the making. A layer returns `Err` to forbid every write, and calls `limit` where it
/// stops short but the other layers can carry on.
struct Draft<'a> {
    constraints: &'a Constraints,
    /// The LV that can meet a need, and the headers above it.
    supplier: Option<(DeviceId, Bytes)>,
    /// The filesystem's device, if it has only one.
    top: Option<DeviceId>,
    /// How many bytes of device the filesystem takes for each byte of data.
    copies: u64,
    steps: Vec<Step>,
    findings: Findings,
    wants: Vec<Want>,
    /// Some layer stops short of the space that it has, or of the need.
    is_limited: bool,
    /// A need lacks space, or the layers above could not use it.
    is_short: bool,
    /// What is said of each unsupported layer that has no new space. It becomes a limit once space is wanted.
    dormant: Vec<Finding>,
    supposed: Supposed<'a>,
    /// Nothing more is planned above this point.
    halted: bool,
}

impl Draft<'_> {
    fn limit(&mut self, fact: impl Into<Finding>) {
        self.findings.push(fact.into());
        self.is_limited = true;
    }

    /// For a trouble that holds no step back.
    fn warn(&mut self, fact: impl Into<Finding>) {
        self.findings.push(fact.into());
    }

    fn note(&mut self, fact: impl Into<Finding>) {
        self.findings
            .push(fact.into().with_severity(Severity::Note));
    }

    /// Says that the need lacks space, unless another limit would keep new space from reaching the volume.
    fn lacks_space(&mut self, need: Need, source: Exhausted, wants: Vec<Want>) {
        for finding in std::mem::take(&mut self.dormant) {
            self.limit(finding);
        }
        self.is_short = true;
        // A person who asks for a size is told what the group lacks, whatever else holds one of its disks back.
        if !self.is_limited || (source != Exhausted::Disk && self.constraints.is_sized()) {
            self.wants.extend(wants.clone());
            self.limit(SpaceFact::Lacks {
                need,
                source,
                wants,
                afterwards: self.constraints.afterwards.clone(),
            });
        }
    }

    fn halt(&mut self, fact: impl Into<Finding>) {
        self.limit(fact);
        self.halted = true;
    }

    /// Plans a step if it gains anything, and returns the size that results.
    fn grow(
        &mut self,
        device: &Device,
        name: &str,
        from: Bytes,
        to: Bytes,
        action: Action,
    ) -> Bytes {
        if to <= from || self.halted {
            return from;
        }
        self.steps.push(Step {
            device: device.id,
            name: name.to_owned(),
            from,
            to,
            action,
        });
        to
    }

    /// Plans `device` and all below it, and returns the size that it would reach.
    fn device(&mut self, device: &Device) -> Result<Bytes, Finding> {
        let planned_before = self.steps.len();
        let below = device
            .below
            .iter()
            .map(|lower| self.device(lower))
            .collect::<Result<Vec<_>, _>>()?;
        if self.constraints.free_space_only && self.supplier.is_some_and(|(id, _)| id == device.id)
        {
            self.steps.truncate(planned_before);
        }
        match &device.layer {
            Layer::Disk(_) => Ok(self.constraints.size_of(device) + self.supposed.gain_of(device)),
            Layer::Partition(partition) => partition::plan(self, device, partition, below[0]),
            Layer::Multipath => mapper::multipath(self, device, &below),
            Layer::Crypt(crypt) => mapper::crypt(self, device, crypt, below[0]),
            Layer::Lvm(volume) => lvm::plan(self, device, volume, &below),
            Layer::Unsupported {
                kind,
                has_new_space,
            } => {
                let fact = LayerFact::Unsupported {
                    device: device.name.clone(),
                    layer: kind.clone(),
                };
                if *has_new_space {
                    self.limit(fact);
                } else {
                    self.dormant.push(fact.into());
                }
                Ok(device.size)
            }
        }
    }

    fn stack(&mut self, stack: &Stack) -> Result<Bytes, Finding> {
        obstacles::check_own(stack, &self.constraints.foreign)?;
        // The layers above would fill an LV that someone has made larger than the ceiling.
        let ceiling = self.constraints.ceiling.as_ref();
        let is_within = |(lv, headers)| {
            stack.device(lv).is_some_and(|lv| {
                ceiling.is_none_or(|ceiling| lv.size <= ceiling.size.times(self.copies) + headers)
            })
        };
        self.halted = self.constraints.free_space_only && !self.supplier.is_some_and(is_within);
        let mut sizes = stack
            .devices
            .iter()
            .map(|device| self.device(device))
            .collect::<Result<Vec<_>, _>>()?;
        shortfall::cap(self, stack, &mut sizes);
        let projected = match &stack.filesystem {
            Some(mounted) => filesystem::plan(self, mounted, &stack.devices, &sizes)?,
            None => sizes.iter().copied().sum(),
        };
        let holds = filesystem::holds(stack, sizes);
        if self.supplier.is_none() {
            shortfall::wait_for_disk(self, stack, holds);
        }
        quota::plan(self, stack, holds);
        let Some(need) = self.constraints.need else {
            if self.constraints.free_space_only {
                self.steps
                    .retain(|step| matches!(step.action, Action::Pool(_)));
                return Ok(stack.size());
            }
            return Ok(projected);
        };
        self.is_short |= self.is_limited
            && capacity::is_overstated(projected, need.preferred.times(self.copies));
        Ok(projected)
    }
}

/// What the volume offers now, as in [`Plan::capacity`].
pub fn capacity(stack: &Stack) -> Bytes {
    filesystem::capacity(stack).0
}

pub fn plan(stack: &Stack, constraints: &Constraints) -> Plan {
    let planned = attempt(stack, constraints, Supposed::Nothing);
    let allocates = planned
        .steps
        .iter()
        .any(|step| step.action == Action::Allocation);
    let (Some(need), true) = (constraints.need, planned.refused && allocates) else {
        return planned;
    };

    // Extents cannot be taken back, so none is taken that the layers above could not use.
    let with = |lesser: Constraints| {
        // A directory's quota rises only together with the room for it.
        let quota = constraints.quota.filter(|_| need.cause != Cause::Request);
        attempt(stack, &Constraints { quota, ..lesser }, Supposed::Nothing)
    };
    let without = with(constraints.without_need());
    let stops_at_format =
        planned.findings.has(Reason::FormatLimitReached) && !need.is_met_by(planned.projected);
    let instead = match need.cause {
        _ if without.projected == planned.projected => without,
        Cause::Request if stops_at_format => without,
        Cause::Filling if stops_at_format => with(Constraints {
            need: Some(need.up_to(planned.projected)),
            ..constraints.clone()
        }),
        _ => return planned,
    };
    Plan {
        steps: instead.steps,
        projected: instead.projected,
        ..planned
    }
}

fn attempt(stack: &Stack, constraints: &Constraints, supposed: Supposed) -> Plan {
    let (capacity, settled) = filesystem::capacity(stack);
    let supplier = allocation::supplier(stack).filter(|_| !constraints.driver_owned);
    let mut draft = Draft {
        constraints,
        supplier: supplier.map(|(volume, headers)| (volume.id, headers)),
        top: match &stack.devices[..] {
            [only] => Some(only.id),
            _ => None,
        },
        copies: stack
            .filesystem
            .as_ref()
            .map_or(1, |mounted| mounted.copies()),
        steps: Vec::new(),
        findings: Findings::default(),
        wants: Vec::new(),
        is_limited: false,
        is_short: false,
        dormant: Vec::new(),
        supposed,
        halted: false,
    };
    let reached = draft.stack(stack);
    let obstacles = obstacles(stack, &draft.steps);
    let is_barred = reached.is_err()
        || (!obstacles.is_empty() && !draft.steps.is_empty())
        || (draft.is_short && constraints.named_size().is_some());

    let mut findings = draft.findings;
    findings.extend(obstacles);
    findings.extend(reached.clone().err());
    findings.extend(
        draft
            .dormant
            .into_iter()
            .map(|finding| finding.with_severity(Severity::Note)),
    );
    Plan {
        steps: if is_barred { Vec::new() } else { draft.steps },
        findings,
        wants: draft.wants,
        refused: is_barred || draft.is_limited,
        capacity,
        settled: settled && reached.is_ok(),
        projected: reached
            .ok()
            .filter(|_| !is_barred)
            .unwrap_or_else(|| stack.size()),
    }
}
