//! The vocabulary that every other module shares. No I/O, and no other module's types.
//!
//! A volume is a [`Stack`]: a filesystem (absent in Block mode) over a tree of [`Device`]s whose
//! leaves are disks. Growth is a list of [`Step`]s. Whatever stands in its way is a [`Finding`].

pub mod annotations;
mod backoff;
pub mod capacity;
mod filesystem;
mod lvm;
mod mode;
mod policy;
pub mod quantity;
mod reason;
mod report;
mod size;
mod stack;
mod step;
mod table;
pub mod text;
pub mod values;

pub use annotations::{Annotations, Sources};
pub use backoff::{Backoff, jittered};
pub use filesystem::{Btrfs, BtrfsMember, BtrfsProfile, Ext, Filesystem, Format, Sample, Usage, Xfs};
pub use lvm::{GroupMember, Intent, LogicalVolume, LvLayout, PhysicalVolume, PoolTrouble};
pub use mode::{Mode, ModeLimits};
pub use policy::{Autogrow, Ceiling};
pub use reason::{Finding, Reason};
pub use report::{Growth, Hardware, Phase, Report, Shortage, Sizes};
pub use size::Bytes;
pub use stack::{
    Crypt, CryptKey, Device, DeviceId, Disk, Layer, Need, Raid, RaidMember, Row, Stack, Tool, Unsupported,
};
pub use step::{Action, ExtentRange, Step};
pub use table::{Contents, Damage, Entry, Flaw, Neighbour, Partition, Scheme, Table};
