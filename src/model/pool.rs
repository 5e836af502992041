//! How full a thin pool is, and what the kernel says of its health.

use std::fmt;

use super::{Bytes, DeviceId, values::scale};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PoolStatus {
    /// The device that holds the pool's target.
    pub device: DeviceId,
    pub trouble: Option<PoolTrouble>,
    /// Both are empty for a pool that has failed.
    pub data: Fill,
    pub metadata: Fill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fill {
    pub used: Bytes,
    pub size: Bytes,
}

impl Fill {
    /// A pool that runs out fails the writes of every volume in it, so it is named well before that.
    pub const FILLING_PERCENT: u64 = 85;

    pub fn free(self) -> Bytes {
        self.size.saturating_sub(self.used)
    }

    /// How much more may be used before it counts as filling.
    pub fn margin(self) -> Bytes {
        Bytes(scale(self.size.0, Self::FILLING_PERCENT, 100)).saturating_sub(self.used)
    }

    pub fn is_filling(self) -> bool {
        self.size > Bytes(0) && self.margin() == Bytes(0)
    }

    /// Rounded up, as `df` does.
    pub fn percent(self) -> u64 {
        scale(self.used.0, 100, self.size.0.max(1))
    }
}

impl PoolStatus {
    /// Whether the two call for the same findings.
    pub fn is_like(&self, other: &Self) -> bool {
        let gist = |pool: &Self| {
            (
                pool.trouble,
                [pool.data, pool.metadata].map(|fill| (fill.size, fill.is_filling())),
            )
        };
        gist(self) == gist(other)
    }
}

/// What the kernel says is wrong with a thin pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolTrouble {
    Failed,
    NeedsCheck,
    OutOfData,
    ReadOnly,
}

impl fmt::Display for PoolTrouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Failed => "has failed",
            Self::NeedsCheck => "needs a metadata check",
            Self::OutOfData => "is out of data space",
            Self::ReadOnly => "has gone read-only, usually for lack of metadata space",
        })
    }
}
