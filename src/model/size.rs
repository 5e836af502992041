//! Sizes, always in bytes.

use std::{fmt, iter::Sum, ops::Add};

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bytes(pub u64);

impl Bytes {
    pub const MIB: Self = Self(1 << 20);
    pub const GIB: Self = Self(1 << 30);

    pub const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// sysfs and device-mapper count in 512-byte units, whatever the disk's sector size.
    pub const fn from_kernel_sectors(count: u64) -> Self {
        Self(count.saturating_mul(512))
    }

    pub const fn kernel_sectors(self) -> u64 {
        self.0 / 512
    }

    pub const fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }

    /// How many whole `unit`s fit.
    pub const fn count(self, unit: Self) -> u64 {
        self.0 / unit.0
    }

    pub const fn floor(self, unit: Self) -> Self {
        unit.times(self.count(unit))
    }

    pub const fn ceil(self, unit: Self) -> Self {
        unit.times(self.0.div_ceil(unit.0))
    }

    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for Bytes {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self(0), Add::add)
    }
}

/// For people. Rounds down, so that it never shows more than there is.
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let power = self.0.max(1).ilog2() / 10;
        let hundredths = (u128::from(self.0) * 100) >> (power * 10);
        let number = format!("{}.{:02}", hundredths / 100, hundredths % 100);
        let number = number.trim_end_matches('0').trim_end_matches('.');
        f.pad(&format!("{number} {}", UNITS[power as usize]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn display_rounds_down() {
        for (bytes, text) in [
            (0, "0 B"),
            (1000, "1000 B"),
            (10 << 30, "10 GiB"),
            (3 << 29, "1.5 GiB"),
            ((2 << 30) - 1, "1.99 GiB"),
            (u64::MAX, "15.99 EiB"),
        ] {
            assert_eq!(Bytes(bytes).to_string(), text);
        }
    }
}
