//! Growth that is asked for from above: by a claim's request, or by a filesystem that is running short.
//!
//! An LV meets it from its group. Any other volume can only say which disk to enlarge.

use super::{Constraints, Draft};
use crate::model::{
    Action, Bytes, Ceiling, Device, Layer, LogicalVolume, LvLayout, Reason, Stack, Want, capacity,
    quantity, values::scale,
};

/// A message has room for this many disks.
const MAX_DISKS_NAMED: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Demand {
    /// The capacity that is wanted.
    pub size: Bytes,
    pub cause: Cause,
    pub ceiling: Option<Ceiling>,
    /// These two only shape messages.
    pub node: String,
    pub consent: Consent,
}

/// What may be done about a demand with no further approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consent {
    Everything,
    /// Taking what a group or a pool has free, but not growing into a larger disk.
    FreeSpace,
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Met whole or not at all, so that a mistaken one does not empty the group.
    Request { stated: Bytes },
    /// Any part of it helps.
    Shortage,
}

impl Demand {
    fn is_met_by(&self, capacity: Bytes) -> bool {
        match self.cause {
            Cause::Request { .. } => !capacity::is_overstated(capacity, self.size),
            Cause::Shortage => capacity >= self.size,
        }
    }

    fn fact(&self) -> String {
        let size = quantity::format(self.size);
        match self.cause {
            Cause::Request { .. } => format!("The claim requests {size}"),
            Cause::Shortage => format!("The filesystem is running short and should have {size}"),
        }
    }

    /// Tells what ends the wait. Kubernetes lets a request be lowered, but not as far as the capacity.
    fn unmet(&self, obstacle: &str, wants: &[Want]) -> String {
        let needs_disk = wants.iter().any(|want| matches!(want, Want::Disk { .. }));
        let sequel = match self.consent {
            Consent::Everything => "and the volume follows",
            Consent::FreeSpace if !needs_disk => "and the volume follows",
            Consent::FreeSpace | Consent::Nothing => {
                "and then approve the plan that results, or set volgrow.io/mode to auto"
            }
        };
        let mut message = format!(
            "{}{obstacle}. On node {}, {}, {sequel}.",
            self.fact(),
            self.node,
            cure(wants)
        );
        if let Cause::Request { stated } = self.cause {
            let least = quantity::format(stated + Bytes::MIB);
            message += &format!(
                " If the request is a mistake, lower it to {least} (Kubernetes 1.32 or later)."
            );
        }
        message
    }
}

/// The LV whose size decides the volume's, and the headers that lie between the two.
pub(super) fn supplier(stack: &Stack) -> Option<(&Device, Bytes)> {
    let [top] = &stack.devices[..] else {
        return None;
    };
    let (mut device, mut headers) = (top, Bytes(0));
    loop {
        match &device.layer {
            Layer::Lvm(_) => return Some((device, headers)),
            Layer::Crypt(crypt) => {
                (device, headers) = (device.below.first()?, headers + crypt.offset)
            }
            Layer::Disk(_) | Layer::Partition(_) | Layer::Multipath | Layer::Unsupported { .. } => {
                return None;
            }
        }
    }
}

/// The LV that a request or autogrow would extend, if there is one.
pub fn extendable_volume<'a>(
    stack: &'a Stack,
    constraints: &Constraints,
) -> Option<&'a LogicalVolume> {
    let (device, _) = supplier(stack).filter(|_| !constraints.driver_owned)?;
    if let Layer::Lvm(volume) = &device.layer {
        Some(volume)
    } else {
        None
    }
}

/// Extends the supplier from `size`. `free` has the extents that each physical volume will have to give.
pub(super) fn allocate(
    draft: &mut Draft,
    device: &Device,
    volume: &LogicalVolume,
    size: Bytes,
    mut free: Vec<u64>,
) -> Bytes {
    let constraints = draft.constraints;
    let (Some(demand), Some((_, headers))) = (
        &constraints.demand,
        draft.supplier.filter(|(id, _)| *id == device.id),
    ) else {
        return size;
    };
    let copies = draft.copies;
    let capacity_at = |size: Bytes| Bytes(size.saturating_sub(headers).0 / copies);
    let size_for = |capacity: Bytes| capacity.times(copies) + headers;
    if demand.is_met_by(capacity_at(size)) {
        return size;
    }
    let extent = volume.extent_size;
    free.sort_unstable_by(|left, right| right.cmp(left));
    let (stripes, spare, placeable) = match &volume.layout {
        LvLayout::Thin {
            pool_size,
            promised,
            ..
        } => (1, pool_size.saturating_sub(*promised), None),
        LvLayout::Striped(1) => (1, extent.times(free.iter().sum()), None),
        // Each stripe needs a physical volume of its own.
        LvLayout::Striped(stripes) => (
            *stripes as u64,
            extent.times(free.iter().sum()),
            Some(free.get(stripes - 1).copied().unwrap_or(0)),
        ),
    };
    let unit = extent.times(stripes);
    let usable = spare.saturating_sub(constraints.reserve).floor(unit);
    let usable = placeable.map_or(usable, |extents| usable.min(unit.times(extents)));

    let wanted = size_for(demand.size.ceil(Bytes::MIB))
        .saturating_sub(size)
        .ceil(unit);
    let allowed = demand
        .ceiling
        .as_ref()
        .map(|ceiling| size_for(ceiling.size).saturating_sub(size).floor(unit));
    let needed = allowed.map_or(wanted, |allowed| allowed.min(wanted));
    let gain = if needed <= usable || demand.cause == Cause::Shortage {
        needed.min(usable)
    } else {
        Bytes(0)
    };

    if gain < needed {
        let lacking = (needed + constraints.reserve)
            .saturating_sub(spare)
            .max(needed.saturating_sub(usable))
            .ceil(unit);
        let wants = wants_for_extents(device, volume, lacking);
        let message = demand.unmet(
            &out_of_extents(device, volume, spare, constraints.reserve),
            &wants,
        );
        draft.lacks_space(Reason::NoFreeExtents, message, wants);
    } else if let Some(ceiling) = &demand.ceiling
        && needed < wanted
        && !demand.is_met_by(capacity_at(size + gain))
    {
        draft.limit(
            Reason::PolicyLimitReached,
            ceiling.reached(&demand.fact()).message,
        );
    }
    draft.grow(device, &volume.name, size, size + gain, Action::Allocation)
}

/// The obstacle, as a clause.
fn out_of_extents(device: &Device, volume: &LogicalVolume, spare: Bytes, reserve: Bytes) -> String {
    let group = volume.group_name();
    let reserved = if reserve.0 > 0 {
        format!(", of which {reserve} is held in reserve")
    } else {
        String::new()
    };
    match &volume.layout {
        LvLayout::Thin { pool, .. } => format!(
            ", but the thin pool {group}/{pool} (on disk {}) has {spare} that is not promised to a volume{reserved}",
            device.first_disk().label()
        ),
        LvLayout::Striped(_) => {
            format!(", but the volume group {group} has {spare} free{reserved}")
        }
    }
}

fn wants_for_extents(device: &Device, volume: &LogicalVolume, lacking: Bytes) -> Vec<Want> {
    let group = volume.group_name().to_owned();
    match &volume.layout {
        LvLayout::Thin {
            pool,
            pool_size,
            promised,
            ..
        } => {
            let to_bytes = (*pool_size).max(*promised) + lacking;
            vec![Want::Pool {
                pool: format!("{group}/{pool}"),
                from_bytes: *pool_size,
                to_bytes,
            }]
        }
        LvLayout::Striped(stripes) => {
            let disks = device
                .below
                .iter()
                .map(Device::first_disk)
                .take(if *stripes == 1 { 1 } else { usize::MAX });
            let each = Bytes(lacking.0 / *stripes as u64);
            let larger = disks.map(|disk| larger_disk(disk, disk.size + each));
            larger
                .chain([Want::Extents {
                    group,
                    bytes: lacking,
                }])
                .collect()
        }
    }
}

/// For a volume with no supplier, whose steps will leave it with `capacity`.
pub(super) fn wait_for_disk(draft: &mut Draft, stack: &Stack, capacity: Bytes) {
    let Some(demand) = draft
        .constraints
        .demand
        .as_ref()
        .filter(|demand| !demand.is_met_by(capacity))
    else {
        return;
    };
    let wants = match &stack.devices[..] {
        _ if stack.logical_volumes().next().is_some() => Vec::new(),
        [device] => {
            // Tables and headers that rounding hides today, it will hide then too.
            let lacking = demand
                .size
                .saturating_sub(capacity::figure(capacity, None))
                .times(draft.copies);
            vec![larger_disk(
                device.first_disk(),
                device.first_disk().size + lacking,
            )]
        }
        devices => {
            let disks = devices.iter().map(Device::first_disk);
            disks
                .map(|disk| larger_disk(disk, Bytes(scale(disk.size.0, demand.size.0, capacity.0))))
                .collect()
        }
    };
    draft.lacks_space(Reason::WaitingForDisk, demand.unmet("", &wants), wants);
}

fn larger_disk(disk: &Device, size: Bytes) -> Want {
    Want::Disk {
        disk: disk.label(),
        from_bytes: disk.size,
        to_bytes: size.ceil(Bytes::MIB),
    }
}

/// What to do, as a clause. Extents are left out, since the disks that would supply them are named.
fn cure(wants: &[Want]) -> String {
    let named = wants
        .iter()
        .filter(|want| !matches!(want, Want::Extents { .. }));
    let mut parts: Vec<_> = named.map(Want::to_string).collect();
    if parts.is_empty() {
        return "extend the logical volume by hand, since it is not directly under the filesystem"
            .to_owned();
    }
    if parts.len() > MAX_DISKS_NAMED {
        parts.truncate(MAX_DISKS_NAMED - 1);
        parts.push("its other disks alike".to_owned());
    }
    parts.join(" and ")
}
