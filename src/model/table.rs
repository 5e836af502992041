//! Partition tables. Positions are in the disk's own sectors.

use std::fmt;

use super::Bytes;

/// A partition as the kernel has it, and the table on its disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition {
    pub number: u32,
    pub start: Bytes,
    /// A device-mapper device made by kpartx, rather than one of the kernel's own partitions.
    pub mapped: bool,
    /// `Err` says what is wrong with it.
    pub table: Result<Table, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Gpt,
    Mbr,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    pub scheme: Scheme,
    pub sector_size: Bytes,
    /// Everything about the table itself that growth must leave as it is.
    pub layout: String,
    /// One past the last sector that a partition may use, once a backup GPT is at the disk's end.
    pub usable_end: u64,
    pub entries: Vec<Entry>,
    /// The sectors that chain an MBR's logical partitions.
    pub boot_records: Vec<u64>,
    /// A write of this table was cut short, and must be done again.
    pub unfinished: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub number: u32,
    pub start: u64,
    pub sectors: u64,
    /// An MBR's extended partition, which contains the logical ones.
    pub extended: bool,
    /// Type, UUID, name and flags, in sfdisk's notation.
    pub attributes: String,
}

impl Entry {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.sectors)
    }
}

impl Table {
    pub fn entry(&self, number: u32) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.number == number)
    }

    /// The extended partition around a logical one.
    pub fn container_of(&self, entry: &Entry) -> Option<&Entry> {
        self.entries.iter().find(|other| other.extended && entry.number > 4)
    }

    /// This table after one entry has been given a new length.
    pub fn resized(&self, number: u32, sectors: u64) -> Self {
        let mut table = Self { unfinished: false, ..self.clone() };
        for entry in table.entries.iter_mut().filter(|entry| entry.number == number) {
            entry.sectors = sectors;
        }
        table
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gpt => "GPT",
            Self::Mbr => "MBR",
        })
    }
}

/// Enough to write the table again by hand.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}; sector-size: {}", self.layout, self.sector_size.0)?;
        for entry in &self.entries {
            write!(f, "; {}: start={}, size={}, {}", entry.number, entry.start, entry.sectors, entry.attributes)?;
        }
        Ok(())
    }
}
