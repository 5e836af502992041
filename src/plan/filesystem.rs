//! How much of a device each filesystem can use.
//!
//! The tools drop a last group that is too small and still exit 0. The same arithmetic here keeps
//! such a gain from being planned, and so from being tried for ever.

use super::{Draft, check_fits};
use crate::model::{Action, BtrfsProfile, Bytes, Device, Ext, Filesystem, Finding, Format, Reason, Stack};

const SMALLEST_GAIN: Bytes = Bytes::MIB;
const XFS_SMALLEST_GROUP: u64 = 64;
/// The data blocks that resize2fs wants in a last group, beyond its metadata.
const EXT_SMALLEST_GROUP: u64 = 50;

struct Reach {
    size: Bytes,
    /// The limit of the format that keeps it below the device's size.
    limit: Option<&'static str>,
}

pub(super) fn plan(
    draft: &mut Draft,
    filesystem: &Filesystem,
    devices: &[Device],
    projected: &[Bytes],
) -> Result<Bytes, Finding> {
    let kind = filesystem.name();
    let mut total = Bytes(0);
    for ((device, room), size) in devices.iter().zip(projected).zip(filesystem.sizes()) {
        check_fits(&format!("The {kind} filesystem"), size, device)?;
        let reach = reach(&filesystem.format, size, *room);
        total = total + draft.grow(device, &device.name, size, reach.size, Action::Filesystem(kind));
        if let Some(limit) = reach.limit {
            let message = format!("{kind} on {} cannot pass {}: {limit}.", device.name, reach.size);
            draft.limit(Reason::FormatLimitReached, message);
        }
    }
    Ok(total)
}

pub(super) fn obstacle(filesystem: &Filesystem) -> Option<Finding> {
    let kind = filesystem.name();
    let (reason, message) = match &filesystem.format {
        // First, because errors are a common cause of a read-only mount.
        Format::Ext(Ext { has_errors: true, .. }) => (
            Reason::FilesystemErrors,
            format!(
                "The {kind} filesystem has recorded errors, so the kernel will not grow it. Unmount it and run e2fsck."
            ),
        ),
        Format::Ext(Ext { offline_only: Some(cause), .. }) => (
            Reason::UnsupportedFilesystem,
            format!("This {kind} filesystem cannot grow while mounted, because {cause}. Unmount it and run resize2fs."),
        ),
        _ if filesystem.read_only => (
            Reason::ReadOnly,
            format!("The {kind} filesystem is mounted read-only. Mount it read-write to let it grow."),
        ),
        _ => return None,
    };
    Some(Finding::new(reason, message))
}

/// What the volume offers now, and whether its filesystem has taken all that it can.
pub(super) fn capacity(stack: &Stack) -> (Bytes, bool) {
    let Some(filesystem) = &stack.filesystem else {
        return (stack.device_size(), true);
    };
    let mut settled = true;
    let mut shares = Vec::new();
    for (device, size) in stack.devices.iter().zip(filesystem.sizes()) {
        let reach = reach(&filesystem.format, size, device.size);
        settled &= reach.size == size;
        shares.push(if reach.size == size && reach.limit.is_none() { device.size } else { size.min(device.size) });
    }
    (holds(stack, shares), settled)
}

/// What the volume can hold with so much of each of its devices.
pub(super) fn holds(stack: &Stack, shares: Vec<Bytes>) -> Bytes {
    match (stack.filesystem.as_ref().map(|filesystem| &filesystem.format), &shares[..]) {
        // Uneven devices may hold more than this, but never less.
        (Some(Format::Btrfs(btrfs)), [first, _, ..]) if let BtrfsProfile::Spread { copies, parity } = btrfs.profile => {
            let smallest = shares.iter().copied().fold(*first, Ord::min);
            Bytes(smallest.times((shares.len() as u64).saturating_sub(parity)).0 / copies)
        }
        _ => shares.into_iter().sum(),
    }
}

/// The size that a filesystem of `size` would grow to on a device of `room`.
fn reach(format: &Format, size: Bytes, room: Bytes) -> Reach {
    let (largest, limit) = match format {
        Format::Ext(ext) => ext_reach(ext, room),
        Format::Xfs(xfs) => {
            let blocks = room.count(xfs.block_size);
            let last_group = blocks % xfs.blocks_per_group;
            (xfs.block_size.times(if last_group < XFS_SMALLEST_GROUP { blocks - last_group } else { blocks }), None)
        }
        Format::Btrfs(btrfs) => (room.floor(btrfs.sector_size), None),
    };
    Reach { size: if largest >= size + SMALLEST_GAIN { largest } else { size }, limit }
}

fn ext_reach(ext: &Ext, room: Bytes) -> (Bytes, Option<&'static str>) {
    const U32_MAX: u64 = u32::MAX as u64;
    let descriptors_per_block = ext.block_size.0 / ext.descriptor_size;
    let blocks_in = |groups: u64| groups.saturating_mul(ext.blocks_per_group).saturating_add(ext.first_data_block);
    let limits = [
        // The kernel corrupts the filesystem if asked to pass this one.
        (!ext.is_64bit).then_some((U32_MAX, "it lacks the 64bit feature, which `resize2fs -b` adds while unmounted")),
        Some((
            blocks_in(U32_MAX / ext.inodes_per_group),
            "it would have more than 2^32 inodes; move the data to a filesystem made with fewer inodes per byte",
        )),
        (!ext.meta_bg).then_some((
            blocks_in((ext.blocks_per_group - ext.first_data_block) * descriptors_per_block),
            "its group descriptors would outgrow a block group; move the data to a filesystem made with meta_bg",
        )),
    ];
    // resize2fs uses whole pages.
    let wanted = room.floor(ext.block_size.max(Bytes(4096))).count(ext.block_size);
    let limit = limits.into_iter().flatten().filter(|(most, _)| *most < wanted).min();
    let blocks = limit.map_or(wanted, |(most, _)| most);

    let data_blocks = blocks.saturating_sub(ext.first_data_block);
    let groups = data_blocks.div_ceil(ext.blocks_per_group);
    let mut metadata = 2 + (ext.inodes_per_group * ext.inode_size).div_ceil(ext.block_size.0);
    if has_superblock_copy(ext, groups.saturating_sub(1)) {
        metadata += 1 + groups.div_ceil(descriptors_per_block) + ext.reserved_descriptor_blocks;
    }
    let last_group = data_blocks % ext.blocks_per_group;
    let usable = if last_group < metadata + EXT_SMALLEST_GROUP { blocks - last_group } else { blocks };
    (ext.block_size.times(usable), limit.map(|(_, cause)| cause))
}

fn has_superblock_copy(ext: &Ext, group: u64) -> bool {
    !ext.sparse_super || group <= 1 || [3u64, 5, 7].into_iter().any(|base| base.pow(group.ilog(base)) == group)
}
