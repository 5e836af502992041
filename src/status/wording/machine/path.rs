//! What to tell someone whose path leads to no volume that may be grown.
//!
//! Formatting is never advised. A device with no signature may still hold plain dm-crypt or a database's raw data.

use crate::model::{
    fact::machine::{DeviceContents, OnTop, PathFact},
    text::printable,
};

const MOUNT_IT: &str = "Mount the volume, and name its mount point or its device.";

pub(super) fn words(fact: &PathFact) -> String {
    match fact {
        PathFact::Invalid { path, error } => format!("{path:?}: {error}"),
        PathFact::Missing(path) => format!("{} does not exist. {MOUNT_IT}", path.display()),
        PathFact::OnNoMountInView(path) => format!(
            "{} is on no mount that is in view. {MOUNT_IT}",
            path.display()
        ),
        PathFact::NotAMountPoint { path, within } => format!(
            "{} is not a mount point, but a directory of the filesystem at {}. If a volume belongs there, mount it. Otherwise name that filesystem.",
            path.display(),
            within.display()
        ),
        PathFact::NotBlockBacked { path, kind, source } => {
            let source = printable(&source.to_string_lossy(), 256);
            let cure = match kind.as_str() {
                "overlay" if source.starts_with('/') => format!(
                    "It keeps its changes in {source}, so grow the filesystem that holds that directory, where that is mounted."
                ),
                "overlay" => "It is read-only.".to_owned(),
                "tmpfs" => "It is in memory: remount it with a larger size.".to_owned(),
                _ => format!("Resize it where {source} is served."),
            };
            format!(
                "{} is on {kind}, which has no block device to grow into. {cure}",
                path.display()
            )
        }
        PathFact::NotABlockDevice(path) => format!(
            "{} is not a block device. Point the PV at one.",
            path.display()
        ),
        PathFact::OnNodeFilesystem(path) => format!(
            "{} is on the node's root or kubelet filesystem. If a disk should be mounted there, mount it; to grow the node's own, pass --allow-node-filesystem.",
            path.display()
        ),
        PathFact::NodeFilesystemPassedOver => {
            "This is one of the node's own filesystems. To grow it, pass --allow-node-filesystem."
                .to_owned()
        }
        PathFact::Unsafe(path) => format!(
            "{} is a link or device on a data filesystem, where a tenant could redirect it. Use the real path, or a link on the node's own filesystem.",
            path.display()
        ),
        PathFact::LinkChanged(link) => format!(
            "{} now leads elsewhere, so the volume was left alone. Try again.",
            link.display()
        ),
        PathFact::NotMounted {
            path,
            on_top: Some(on_top),
        } => {
            format!(
                "{} holds no filesystem itself. {}",
                path.display(),
                what_to_name(on_top)
            )
        }
        PathFact::NotMounted { path, on_top: None } => format!(
            "{} is not mounted, and volgrow grows filesystems only online. Unless another machine uses it, it can grow once it is mounted.",
            path.display()
        ),
        PathFact::HoldsNoFilesystem {
            path,
            contents,
            on_top,
        } => {
            let next = on_top
                .as_ref()
                .map_or_else(|| what_to_do(contents).to_owned(), what_to_name);
            format!("{} {}. {next}", path.display(), describe(contents))
        }
        PathFact::OtherArgumentUnusable { path, .. } => format!(
            "Nothing was grown, because of the argument {}. Mend that, or leave it out.",
            path.display()
        ),
    }
}

/// Words that follow the device's name.
fn describe(contents: &DeviceContents) -> String {
    match contents {
        DeviceContents::ThinPool => "is an LVM thin pool, or a part of one".to_owned(),
        DeviceContents::PhysicalVolume => "is an LVM physical volume".to_owned(),
        DeviceContents::Luks => "is encrypted with LUKS".to_owned(),
        DeviceContents::PartitionTable => "holds a partition table".to_owned(),
        DeviceContents::Other(format) => format!(
            "holds {}, which volgrow does not grow",
            printable(format, 64)
        ),
        DeviceContents::Unknown => {
            "has no filesystem that volgrow knows: none of ext2, ext3, ext4, XFS and btrfs"
                .to_owned()
        }
    }
}

/// The cure where nothing lies on the device that could be named instead.
fn what_to_do(contents: &DeviceContents) -> &'static str {
    match contents {
        DeviceContents::ThinPool => "Name the mount point of a thin volume in it.",
        DeviceContents::PhysicalVolume => "Name the mount point of a logical volume in its group.",
        DeviceContents::Luks => "Open it, mount what it holds, and name that.",
        DeviceContents::PartitionTable => {
            "If it is a virtual machine's disk, run volgrow in that machine."
        }
        DeviceContents::Other(_) => "Use that format's own tools.",
        DeviceContents::Unknown => {
            "It may still hold data. Name the mount point of the filesystem that is to grow."
        }
    }
}

fn what_to_name(on_top: &OnTop) -> String {
    match on_top {
        OnTop::Mounted(mounts) => {
            let points: Vec<_> = mounts
                .iter()
                .map(|mount| format!("{} (on {})", mount.mount_point.display(), mount.device))
                .collect();
            format!(
                "Name what is mounted from it instead: {}.",
                points.join(", ")
            )
        }
        OnTop::NotMounted(names) => format!(
            "Nothing that lies on it is mounted. If one of these has a filesystem of this machine's, mount and name that: {}.",
            names.join(", ")
        ),
    }
}
