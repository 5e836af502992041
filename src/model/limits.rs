//! Limits inside a filesystem that volgrow does not raise, and that a larger device does not lift.

use super::Ceiling;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// The most that the volume can hold: a project quota on the whole filesystem, or a btrfs quota group.
    pub volume: Option<Ceiling>,
    /// Past this size, a larger filesystem is of no use.
    pub filesystem: Option<Ceiling>,
    pub inodes: Option<InodeLimit>,
}

/// What bounds a filesystem's inodes, where that is not simply its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InodeLimit {
    /// XFS makes inodes from free space as it needs them, up to a share of its size.
    XfsShare,
    /// A project quota on the whole filesystem.
    Quota,
}
