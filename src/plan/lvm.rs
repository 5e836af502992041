//! Every PV under a volume is resized. A group's only volume then gets the new extents, and no others.

use std::collections::BTreeMap;

use super::{Draft, check_fits, demand};
use crate::model::{
    Action, Bytes, Device, DeviceId, ExtentRange, Finding, Intent, LogicalVolume, LvLayout, Reason, Step,
};

pub(super) fn plan(
    draft: &mut Draft,
    device: &Device,
    volume: &LogicalVolume,
    below: &[Bytes],
) -> Result<Bytes, Finding> {
    if volume.shared {
        let message =
            format!("The volume group of {} is shared with other hosts. Grow it by hand, on all of them.", volume.name);
        return Err(Finding::new(Reason::SharedDevice, message));
    }
    let extent = volume.extent_size;
    let mut reach = Vec::new();
    for ((physical, lower), room) in volume.physical.iter().zip(&device.below).zip(below) {
        check_fits("The LVM physical volume", extent.times(physical.extents), lower)?;
        let room = if draft.policy.demand_only { Bytes(0) } else { *room };
        reach.push(room.saturating_sub(physical.overhead).count(extent).max(physical.extents));
    }
    if draft.halted {
        return Ok(device.size);
    }
    let mut size = draft.grow(device, &volume.name, device.size, volume.size, Action::LogicalVolume(Vec::new()));

    let stripes = match volume.layout {
        LvLayout::Striped(stripes) if volume.only_volume && !draft.policy.driver_owned => Some(stripes),
        _ => None,
    };
    let mut owed = if stripes.is_some() { owed(volume, &reach) } else { Vec::new() };
    let mut tagged = volume.intent.clone();
    if volume.physical.iter().zip(&reach).any(|(physical, extents)| *extents > physical.extents) {
        tag(draft, device, volume, size, &owed, &mut tagged);
    }
    for (index, (physical, extents)) in volume.physical.iter().zip(&reach).enumerate() {
        let (from, to) = (extent.times(physical.extents), extent.times(*extents));
        draft.grow(device, &physical.path, from, to, Action::PhysicalVolume(index));
    }
    let mut free = free_extents(volume, &reach);
    while let Some(ranges) = stripes.and_then(|stripes| take(&mut owed, stripes)) {
        for range in &ranges {
            let left = free.entry(volume.physical[range.physical].device).or_default();
            *left = left.saturating_sub(range.count);
        }
        let gain = extent.times(ranges.iter().map(|range| range.count).sum());
        size = draft.grow(device, &volume.name, size, size + gain, Action::LogicalVolume(ranges));
    }
    tag(draft, device, volume, size, &owed, &mut tagged);

    if let (Some(stripes), false) = (stripes, owed.is_empty()) {
        let waiting = extent.times(owed.iter().map(|range| range.count).sum());
        let message = format!(
            "{} has {stripes} stripes, and {waiting} of new space is waiting for its match. Enlarge its other disks by the same amount.",
            volume.name
        );
        draft.limit(Reason::WaitingForDisk, message);
    }
    if let LvLayout::Thin { pool, trouble: Some(trouble), .. } = &volume.layout {
        let message = format!(
            "The thin pool {pool} under {} {trouble}. See `lvs -a`, then extend or repair the pool.",
            volume.name
        );
        draft.halt(Reason::ThinPoolUnhealthy, message);
    }
    Ok(demand::allocate(draft, device, volume, size, free.into_values().collect()))
}

/// What each PV of the group has to give, once those under the volume have `reach` extents.
fn free_extents(volume: &LogicalVolume, reach: &[u64]) -> BTreeMap<DeviceId, u64> {
    let gained = |device| {
        let resized = volume.physical.iter().zip(reach).find(|(physical, _)| physical.device == device);
        resized.map_or(0, |(physical, extents)| extents - physical.extents)
    };
    let members = volume.group.iter().filter(|member| member.allocatable);
    members.map(|member| (member.device, member.free_extents + gained(member.device))).collect()
}

/// The free extents that are new, or will be once each PV has `reach` of them.
fn owed(volume: &LogicalVolume, reach: &[u64]) -> Vec<ExtentRange> {
    let ranges = volume.physical.iter().zip(reach).enumerate().map(|(index, (physical, end))| {
        let marked = volume.intent.0.get(&physical.uuid).map_or(physical.extents, |first| physical.extents.min(*first));
        let first = marked.max(physical.allocated_end);
        ExtentRange { physical: index, first, count: end.saturating_sub(first) }
    });
    ranges.filter(|range| range.count > 0).collect()
}

/// Takes the extents for one `lvextend` out of `owed`: the same number from one PV per stripe.
fn take(owed: &mut Vec<ExtentRange>, stripes: usize) -> Option<Vec<ExtentRange>> {
    if stripes == 1 {
        return (!owed.is_empty()).then(|| std::mem::take(owed));
    }
    owed.sort_by_key(|range| (std::cmp::Reverse(range.count), range.physical));
    let count = owed.get(stripes - 1)?.count;
    let taken = owed[..stripes].iter().map(|range| ExtentRange { count, ..*range }).collect();
    for range in &mut owed[..stripes] {
        range.first += count;
        range.count -= count;
    }
    owed.retain(|range| range.count > 0);
    Some(taken)
}

/// Brings the volume's tags into line with `owed`.
fn tag(
    draft: &mut Draft,
    device: &Device,
    volume: &LogicalVolume,
    size: Bytes,
    owed: &[ExtentRange],
    tagged: &mut Intent,
) {
    let intent = Intent(owed.iter().map(|range| (volume.physical[range.physical].uuid.clone(), range.first)).collect());
    if intent != *tagged {
        tagged.clone_from(&intent);
        draft.steps.push(Step {
            device: device.id,
            name: volume.name.clone(),
            from: size,
            to: size,
            action: Action::LvmIntent(intent),
        });
    }
}
