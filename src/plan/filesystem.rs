//! How much of a device each filesystem can use.
//!
//! The tools drop a last group that is too small and still exit 0. The same arithmetic here keeps
//! such a gain from being planned, and so from being tried for ever.

use super::{Draft, check_fits};
use crate::model::{
    Action, BtrfsProfile, Bytes, Device, Ext, Filesystem, Finding, Format, Reason, Stack, Step,
    Xfs, text::quoted,
};

const SMALLEST_GAIN: Bytes = Bytes::MIB;
const XFS_SMALLEST_GROUP: u64 = 64;
/// The data blocks that resize2fs wants in a last group, beyond its metadata.
const EXT_SMALLEST_GROUP: u64 = 50;
/// Past this many groups XFS mounts slowly. CoreOS makes its root filesystem again at that point.
const XFS_MAX_GROUPS: u64 = 400;
/// The kernel refuses to resize a btrfs device to less.
const BTRFS_SMALLEST_SIZE: Bytes = Bytes::mib(256);

/// A limit of a filesystem's format, or of its tools.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    ExtBlocks,
    ExtInodes,
    ExtDescriptors,
    ExtKernelFault,
    BtrfsTooSmall,
}

impl Limit {
    /// `first` is what must be done before the filesystem is resized by hand.
    fn cause_and_cure(self, device: &str, first: &str) -> String {
        match self {
            Self::ExtBlocks => format!(
                "it lacks the 64bit feature. To add that, unmount it, run `e2fsck -fp {device}`, `tune2fs -O extent {device}` and `resize2fs -b {device}`, and mount it again"
            ),
            Self::ExtInodes => {
                "it would have more than 2^32 inodes. Move the data to a filesystem made with fewer inodes per byte".to_owned()
            }
            Self::ExtDescriptors => {
                "its group descriptors would outgrow a block group, which resize2fs allows only from 1.47.2 and with meta_bg. Move the data to a filesystem made with larger blocks".to_owned()
            }
            Self::ExtKernelFault => format!(
                "it has no resize_inode, and a kernel without the fix for CVE-2024-35807 would write over file data. Boot a kernel that has the fix; if this one has, pass --ext4-resize-is-fixed. Or {first}unmount it, run `e2fsck -fp {device}` and `resize2fs {device}`, and mount it again"
            ),
            Self::BtrfsTooSmall => {
                format!("the kernel resizes btrfs only to {BTRFS_SMALLEST_SIZE} or more. Enlarge the disk that far")
            }
        }
    }
}

struct Reach {
    size: Bytes,
    /// The limit of the format that keeps it below the device's size.
    limit: Option<Limit>,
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
        total = total
            + draft.grow(
                device,
                &device.name,
                size,
                reach.size,
                Action::Filesystem(kind),
            );
        // A growth writes the copies anyway.
        if filesystem.has_outdated_copies()
            && reach.size == size
            && !filesystem.read_only
            && !draft.halted
        {
            draft.steps.push(Step {
                device: device.id,
                name: device.name.clone(),
                from: size,
                to: size,
                action: Action::XfsCopies,
            });
        }
        if let Some(limit) = reach.limit {
            let message = format!(
                "{kind} on {} cannot pass {}: {}.",
                device.name,
                reach.size,
                limit.cause_and_cure(&quoted(&device.name), &enlarge_first(device, *room))
            );
            draft.limit(Reason::FormatLimitReached, message);
        }
        if let Format::Xfs(xfs) = &filesystem.format
            && let Some(message) = too_many_groups(xfs, reach.size)
        {
            draft.note(Reason::ManyAllocationGroups, message);
        }
    }
    Ok(total)
}

/// Words to put before advice to resize by hand, which does nothing until the device is larger.
fn enlarge_first(device: &Device, room: Bytes) -> String {
    if room > device.size {
        format!("enlarge {} to {room} by hand, then ", device.name)
    } else {
        String::new()
    }
}

/// XFS keeps the size of its allocation groups for life, so growth only adds more of them.
fn too_many_groups(xfs: &Xfs, size: Bytes) -> Option<String> {
    const LARGEST_GROUP: Bytes = Bytes(1 << 40);
    let group = xfs.block_size.times(xfs.blocks_per_group);
    let count = size.0.div_ceil(group.0);
    // A filesystem that was made this large has as many, and could do no better.
    (count > XFS_MAX_GROUPS && group.times(2) <= LARGEST_GROUP).then(|| format!(
        "At {size} this XFS has {count} allocation groups, since it was made much smaller. That makes mounts and allocation slow. When convenient, copy the data to a filesystem made at this size."
    ))
}

/// `top` is the device that the filesystem is on, and `steps` are those that the obstacle holds back.
pub(super) fn obstacle(filesystem: &Filesystem, top: &Device, steps: &[Step]) -> Option<Finding> {
    let (kind, device) = (filesystem.name(), quoted(&top.name));
    let grows_top =
        |step: &&Step| step.device == top.id && matches!(step.action, Action::Filesystem(_));
    let first = enlarge_first(
        top,
        steps
            .iter()
            .find(grows_top)
            .map_or(top.size, |step| step.to),
    );
    let (reason, message) = match &filesystem.format {
        // First, because errors are a common cause of a read-only mount.
        Format::Ext(Ext {
            has_errors: true, ..
        }) => (
            Reason::FilesystemErrors,
            format!(
                "The {kind} filesystem has errors, so the kernel will not grow it. Unmount it, run `e2fsck -f {device}`, and mount it again."
            ),
        ),
        Format::Ext(Ext {
            offline_only: Some(cause),
            ..
        }) => (
            Reason::UnsupportedFilesystem,
            format!(
                "This {kind} filesystem cannot grow while mounted, because {cause}. Instead, {first}unmount it, run `e2fsck -fp {device}` and `resize2fs {device}`, and mount it again."
            ),
        ),
        Format::Ext(Ext {
            needs_newer_kernel: true,
            ..
        }) => (
            Reason::UnsupportedFilesystem,
            format!(
                "This {kind} filesystem has bigalloc, which this kernel may corrupt when it grows, and resize2fs will not grow offline. Boot Linux 6.2 or later."
            ),
        ),
        _ if filesystem.read_only => {
            let point = filesystem
                .mount_point
                .as_ref()
                .map_or(device, |point| quoted(&point.to_string_lossy()));
            (
                Reason::ReadOnly,
                format!(
                    "The {kind} filesystem is mounted read-only. If that is not on purpose, run `mount -o remount,rw {point}` to let it grow."
                ),
            )
        }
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
        shares.push(if reach.size == size && reach.limit.is_none() {
            device.size
        } else {
            size.min(device.size)
        });
    }
    (holds(stack, shares), settled)
}

/// What the volume can hold with so much of each of its devices.
pub(super) fn holds(stack: &Stack, shares: Vec<Bytes>) -> Bytes {
    match (
        stack
            .filesystem
            .as_ref()
            .map(|filesystem| &filesystem.format),
        &shares[..],
    ) {
        // Uneven devices may hold more than this, but never less.
        (Some(Format::Btrfs(btrfs)), [first, ..])
            if let BtrfsProfile::Spread { copies, parity } = btrfs.profile =>
        {
            let smallest = shares.iter().copied().fold(*first, Ord::min);
            Bytes(
                smallest
                    .times((shares.len() as u64).saturating_sub(parity))
                    .0
                    / copies,
            )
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
            (
                xfs.block_size.times(if last_group < XFS_SMALLEST_GROUP {
                    blocks - last_group
                } else {
                    blocks
                }),
                None,
            )
        }
        Format::Btrfs(_) if room < BTRFS_SMALLEST_SIZE && room >= size + SMALLEST_GAIN => {
            (size, Some(Limit::BtrfsTooSmall))
        }
        Format::Btrfs(btrfs) => (room.floor(btrfs.sector_size), None),
    };
    Reach {
        size: if largest >= size + SMALLEST_GAIN {
            largest
        } else {
            size
        },
        limit,
    }
}

fn ext_reach(ext: &Ext, room: Bytes) -> (Bytes, Option<Limit>) {
    const U32_MAX: u64 = u32::MAX as u64;
    let descriptors_per_block = ext.block_size.0 / ext.descriptor_size;
    let blocks_in = |groups: u64| {
        groups
            .saturating_mul(ext.blocks_per_group)
            .saturating_add(ext.first_data_block)
    };
    let limits = [
        // The kernel corrupts the filesystem if asked to pass this one.
        (!ext.is_64bit).then_some((U32_MAX, Limit::ExtBlocks)),
        Some((blocks_in(U32_MAX / ext.inodes_per_group), Limit::ExtInodes)),
        (!ext.has_unlimited_descriptors).then_some((
            blocks_in((ext.blocks_per_group - ext.first_data_block) * descriptors_per_block),
            Limit::ExtDescriptors,
        )),
        most_groups_despite_kernel(ext).map(|groups| (blocks_in(groups), Limit::ExtKernelFault)),
    ];
    // resize2fs uses whole pages, and whole clusters.
    let wanted = room
        .floor(
            ext.block_size
                .times(ext.blocks_per_cluster)
                .max(Bytes(4096)),
        )
        .count(ext.block_size);
    let limit = limits
        .into_iter()
        .flatten()
        .filter(|(most, _)| *most < wanted)
        .min();
    let blocks = limit.map_or(wanted, |(most, _)| most - most % ext.blocks_per_cluster);

    let data_blocks = blocks.saturating_sub(ext.first_data_block);
    let groups = data_blocks.div_ceil(ext.blocks_per_group);
    let mut metadata = 2 + (ext.inodes_per_group * ext.inode_size).div_ceil(ext.block_size.0);
    if has_superblock_copy(ext, groups.saturating_sub(1)) {
        metadata += 1 + groups.div_ceil(descriptors_per_block) + ext.reserved_descriptor_blocks;
    }
    let last_group = data_blocks % ext.blocks_per_group;
    // The kernel also wants a whole cluster of data there.
    let smallest_group = metadata + EXT_SMALLEST_GROUP.max(ext.blocks_per_cluster + 1);
    let usable = if last_group < smallest_group {
        blocks - last_group
    } else {
        blocks
    };
    (ext.block_size.times(usable), limit.map(|(_, cause)| cause))
}

/// How many groups the filesystem can be given on a kernel that has CVE-2024-35807. `None` if any number is safe.
///
/// Without `resize_inode`, growth switches to the `meta_bg` layout from the next block of descriptors on. If it adds a
/// group to an earlier block, such a kernel copies that block to where `meta_bg` would have it: the start of the last
/// group that the first block describes. With `resize_inode`, the kernel fills the last block before it switches.
fn most_groups_despite_kernel(ext: &Ext) -> Option<u64> {
    let per_block = ext.block_size.0 / ext.descriptor_size;
    let groups = ext
        .blocks
        .saturating_sub(ext.first_data_block)
        .div_ceil(ext.blocks_per_group);
    let first_meta_bg = if ext.meta_bg {
        ext.first_meta_bg
    } else {
        groups.div_ceil(per_block)
    };
    (ext.kernel_misplaces_descriptors && groups / per_block < first_meta_bg)
        .then_some(groups.max(per_block - 1))
}

fn has_superblock_copy(ext: &Ext, group: u64) -> bool {
    !ext.sparse_super
        || group <= 1
        || [3u64, 5, 7]
            .into_iter()
            .any(|base| base.pow(group.ilog(base)) == group)
}
