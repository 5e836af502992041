//! Block devices as the kernel has them: finding them, reading them, and learning that a disk has grown.

pub mod backlog;
pub mod blank;
pub(super) mod capacity;
pub mod device;
pub mod hardware;
pub mod identity;
pub mod rescan;
pub mod sysfs;
pub mod tuning;
pub mod uevent;
