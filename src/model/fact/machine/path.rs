//! Why a path leads to no volume that may be grown.

use std::path::PathBuf;

use crate::model::Reason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PathFact {
    /// It cannot be made absolute.
    Invalid {
        path: PathBuf,
        error: String,
    },
    Missing(PathBuf),
    OnNoMountInView(PathBuf),
    NotAMountPoint {
        path: PathBuf,
        within: PathBuf,
    },
    /// It is on a filesystem of this `kind`, which has no block device.
    NotBlockBacked {
        path: PathBuf,
        kind: String,
        /// What it was mounted from, or where an overlay keeps its changes.
        source: PathBuf,
    },
    /// It is a Block volume's path, and names no block device.
    NotABlockDevice(PathBuf),
    OnNodeFilesystem(PathBuf),
    /// `--all` came upon one of the node's own filesystems.
    NodeFilesystemPassedOver,
    /// It is a link or a device node that a tenant could replace.
    Unsafe(PathBuf),
    /// This link has been changed since the volume was located.
    LinkChanged(PathBuf),
    /// It names a device that is not mounted. The device has not been read.
    NotMounted {
        path: PathBuf,
        on_top: Option<OnTop>,
    },
    /// It names a device that has been read, and holds no filesystem that volgrow grows.
    HoldsNoFilesystem {
        path: PathBuf,
        contents: DeviceContents,
        on_top: Option<OnTop>,
    },
    /// `grow` was also given this other path, which is unusable for this reason.
    OtherArgumentUnusable {
        path: PathBuf,
        reason: Reason,
    },
}

/// The partitions or volumes that lie on a device. One of them is probably what was meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OnTop {
    Mounted(Vec<MountedDevice>),
    /// The names of all of them, where none is mounted.
    NotMounted(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountedDevice {
    pub device: String,
    pub mount_point: PathBuf,
}

/// What a device holds in place of a filesystem that volgrow grows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceContents {
    ThinPool,
    PhysicalVolume,
    Luks,
    PartitionTable,
    /// A format by blkid's name for it.
    Other(String),
    Unknown,
}

impl PathFact {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Invalid { .. }
            | Self::Missing(_)
            | Self::OnNoMountInView(_)
            | Self::NotAMountPoint { .. }
            | Self::NotMounted { .. }
            | Self::HoldsNoFilesystem { .. } => Reason::NotMounted,
            Self::NotBlockBacked { .. } | Self::NotABlockDevice(_) => Reason::NotBlockBacked,
            Self::OnNodeFilesystem(_) | Self::NodeFilesystemPassedOver => Reason::NodeFilesystem,
            Self::Unsafe(_) => Reason::UnsafePath,
            Self::LinkChanged(_) => Reason::VolumeChanged,
            Self::OtherArgumentUnusable { reason, .. } => *reason,
        }
    }
}
