//! Measures a filesystem by its own geometry. statfs leaves out metadata, so it cannot say whether to grow.

pub(super) mod btrfs_chunks;
mod btrfs_metadata;
pub mod limits;
pub mod quota;
pub mod superblock;
pub mod xfs;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use nix::sys::statvfs::{FsFlags, Statvfs, fstatvfs};
use procfs::KernelVersion;

use super::{
    Context, Error, Host, Result,
    block::{device::OpenDevice, sysfs::Block},
    ioctl,
    process::{
        kernel,
        mounts::Mount,
        tool::{self, Version},
    },
};
use crate::model::{
    Btrfs, BtrfsMember, BtrfsProfile, Bytes, DeviceId, Ext, Filesystem, Format, Sample, Tool, Usage,
};

/// A mounted filesystem, and the devices that it is on.
pub fn measure(host: &Host, mount: &Mount) -> Result<(Filesystem, Vec<Block>)> {
    let kind = supported_kind(mount)?;
    // Reading the device may hang, and an open mount could not be unmounted meanwhile. So the superblock of ext is
    // read before the mount is opened, and the copies of XFS after it is closed.
    let root;
    let (uuid, mut format, blocks) = match kind {
        "btrfs" => {
            root = mount.open()?;
            btrfs(host, &root)?
        }
        "xfs" => {
            root = mount.open()?;
            xfs(&root, Block::new(mount.filesystem)?)?
        }
        _ => {
            let found = ext(host, Block::new(mount.filesystem)?)?;
            root = mount.open()?;
            found
        }
    };
    // The use comes second. If the filesystem grew in between, the other order would show its new size with
    // its old free space, and a request would take its extents twice.
    let counts = statfs(&root, mount)?;
    drop(root);
    if let Format::Xfs(found) = &mut format {
        found.has_outdated_copies = xfs::has_outdated_copies(host, &blocks[0], uuid, found);
    }
    let sample = read_sample(&counts, mount);
    let filesystem = Filesystem {
        uuid,
        mount_point: Some(host.path_on_node(&mount.point)),
        read_only: counts.flags().contains(FsFlags::ST_RDONLY),
        usage: Some(sample.usage),
        statfs_size: Some(sample.size),
        format,
    };
    Ok((filesystem, blocks))
}

/// The devices that a mounted filesystem is on, found without reading them.
pub fn devices(mount: &Mount) -> Result<Vec<Block>> {
    if supported_kind(mount)? != "btrfs" {
        return Ok(vec![Block::new(mount.filesystem)?]);
    }
    let info = ioctl::btrfs_info(&mount.open()?).doing("read the btrfs geometry")?;
    Block::all_in(&btrfs_directory(info.uuid).join("devices"))
}

fn supported_kind(mount: &Mount) -> Result<&str> {
    match mount.kind.as_str() {
        kind @ ("ext2" | "ext3" | "ext4" | "xfs" | "btrfs") => Ok(kind),
        kind => Err(Error::Unsupported(format!(
            "{kind} is not one of ext2, ext3, ext4, XFS and btrfs"
        ))),
    }
}

pub fn sample(mount: &Mount) -> Result<Sample> {
    match mount.is_block_backed() {
        true => sample_through(&mount.open()?, mount),
        false => sample_through(&mount.open_for_statfs()?, mount),
    }
}

/// With no check that the path still is that mount. It can show that a closer look is needed.
///
/// It takes one system call. For btrfs it takes five, and one more for each device.
pub fn glance(mount: &Mount) -> Result<Sample> {
    if mount.kind == "btrfs" {
        return sample_through(&mount.open_unchecked()?, mount);
    }
    let counts = nix::sys::statvfs::statvfs(&mount.point)
        .doing(format_args!("statfs {}", mount.point.display()))?;
    Ok(read_sample(&counts, mount))
}

fn sample_through(root: &File, mount: &Mount) -> Result<Sample> {
    let mut sample = read_sample(&statfs(root, mount)?, mount);
    if mount.kind == "btrfs" {
        sample.metadata = btrfs_metadata::usage(root).doing("read the use of btrfs metadata")?;
    }
    Ok(sample)
}

fn statfs(root: &File, mount: &Mount) -> Result<Statvfs> {
    fstatvfs(root).doing(format_args!("statfs {}", mount.point.display()))
}

fn read_sample(counts: &Statvfs, mount: &Mount) -> Sample {
    // Other filesystems with no device have no limit on inodes, and fill those fields with whatever they like.
    let counts_inodes =
        mount.is_block_backed() || matches!(mount.kind.as_str(), "nfs" | "nfs4" | "tmpfs");
    let bytes = |blocks| Bytes(counts.fragment_size()).times(blocks);
    let used = bytes(counts.blocks().saturating_sub(counts.blocks_free()));
    Sample {
        size: bytes(counts.blocks()),
        usage: Usage {
            used,
            available: bytes(counts.blocks_available()),
        },
        inodes: if counts_inodes { counts.files() } else { 0 },
        free_inodes: counts.files_free(),
        metadata: None,
    }
}

fn xfs(root: &File, block: Block) -> Result<(u128, Format, Vec<Block>)> {
    let (uuid, found) = ioctl::xfs_geometry(root).doing("read the XFS geometry")?;
    Ok((uuid, Format::Xfs(found), vec![block]))
}

fn ext(host: &Host, block: Block) -> Result<(u128, Format, Vec<Block>)> {
    let mut found = superblock::read_ext(&OpenDevice::cached(host, &block)?)?.ok_or_else(|| {
        Error::Changed(format!(
            "{} no longer holds an ext filesystem",
            block.display_name()
        ))
    })?;
    if let Format::Ext(ext) = &mut found.format {
        if !Path::new("/sys/fs/ext4").join(block.kernel_name()).exists() {
            ext.offline_only = Some("the ext2 driver serves it, not the ext4 driver");
        }
        add_limits_of_this_node(host, ext);
    }
    Ok((found.uuid, found.format, vec![block]))
}

/// Notes what this node's resize2fs and kernel can do with the filesystem's features.
pub fn add_limits_of_this_node(host: &Host, ext: &mut Ext) {
    ext.has_unlimited_descriptors = ext.meta_bg
        && tool::version(host, Tool::Resize2fs, &[])
            .is_ok_and(|version| version >= Version(1, 47, 2));
    ext.kernel_misplaces_descriptors =
        !ext.has_resize_inode && !host.ext4_resize_is_fixed && !kernel::has_ext4_resize_fix();
    // Linux 6.1 and 6.2 mended how bigalloc grows, the latter for 1 KiB blocks.
    let mended_in = KernelVersion::new(6, if ext.block_size == Bytes(1024) { 2 } else { 1 }, 0);
    ext.needs_newer_kernel = ext.blocks_per_cluster > 1
        && !KernelVersion::current().is_ok_and(|kernel| kernel >= mended_in);
}

fn btrfs(host: &Host, root: &File) -> Result<(u128, Format, Vec<Block>)> {
    let info = ioctl::btrfs_info(root).doing("read the btrfs geometry")?;
    let directory = btrfs_directory(info.uuid);
    let blocks = Block::all_in(&directory.join("devices"))?;
    let incomplete = || {
        Error::Unsupported(
            "this btrfs has a device that is missing, a seed, or being replaced".to_owned(),
        )
    };
    if blocks.len() as u64 != info.devices {
        return Err(incomplete());
    }
    let mut members: Vec<BtrfsMember> = Vec::new();
    for block in &blocks {
        // Only the device's own superblock ties it to an ID: the path that btrfs recalls may be stale.
        let id = match superblock::read_btrfs(&OpenDevice::cached(host, block)?)? {
            Some(superblock::Superblock {
                format: Format::Btrfs(own),
                uuid,
                ..
            }) if uuid == info.uuid || blocks.len() == 1 => own.members[0].id,
            _ => return Err(incomplete()),
        };
        let device = ioctl::btrfs_device(root, id).doing("read a btrfs device's size")?;
        members.push(BtrfsMember {
            id,
            size: device.size,
        });
    }
    let btrfs = Btrfs {
        sector_size: info.sector_size,
        members,
        profile: btrfs_profile(&directory)?,
    };
    Ok((info.uuid, Format::Btrfs(btrfs), blocks))
}

pub(super) fn btrfs_directory(uuid: u128) -> PathBuf {
    Path::new("/sys/fs/btrfs").join(uuid_text(uuid))
}

pub fn is_btrfs_on(mount: &Mount, device: DeviceId) -> bool {
    devices(mount).is_ok_and(|blocks| blocks.iter().any(|block| block.id == device))
}

/// The costliest profile in use for data.
fn btrfs_profile(directory: &Path) -> Result<BtrfsProfile> {
    let profiles = [
        ("raid1c4", 4, 0),
        ("raid1c3", 3, 0),
        ("raid10", 2, 0),
        ("raid1", 2, 0),
        ("dup", 2, 0),
        ("raid6", 1, 2),
        ("raid5", 1, 1),
        ("raid0", 1, 0),
    ];
    for (name, copies, parity) in profiles {
        for usage in ["data", "mixed"] {
            let path = directory.join("allocation").join(usage).join(name);
            if path.try_exists().doing(path.display())? {
                return Ok(BtrfsProfile::Spread { copies, parity });
            }
        }
    }
    Ok(BtrfsProfile::Single)
}

/// The devices of each mounted btrfs. The mount table names only one of them, and only by path.
pub fn btrfs_device_sets() -> Vec<Vec<DeviceId>> {
    let directories = fs::read_dir("/sys/fs/btrfs")
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path().join("devices"));
    let sets = directories.filter_map(|directory| Block::all_in(&directory).ok());
    sets.map(|blocks| blocks.iter().map(|block| block.id).collect())
        .collect()
}

pub(super) fn uuid_text(uuid: u128) -> String {
    let hex = format!("{uuid:032x}");
    format!(
        "{}-{}-{}-{}-{}",
        &hex[..8],
        &hex[8..12],
        &hex[12..16],
        &hex[16..20],
        &hex[20..]
    )
}

/// Has btrfs overwrite this empty file's blocks as other filesystems do, so that a later write takes no new space.
pub fn overwrite_in_place(file: &std::fs::File) {
    use nix::sys::statfs::{BTRFS_SUPER_MAGIC, fstatfs};
    if fstatfs(file).is_ok_and(|found| found.filesystem_type() == BTRFS_SUPER_MAGIC) {
        // If it fails, writes work for as long as there is space.
        let _ = ioctl::forbid_copy_on_write(file);
    }
}
