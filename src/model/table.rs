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
    pub table: Result<Table, Damage>,
    /// The kernel's other partitions that start behind this one. The table may no longer have them.
    pub neighbours: Vec<Neighbour>,
}

/// Another of the kernel's partitions on the same disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Neighbour {
    pub number: u32,
    pub name: String,
    pub start: Bytes,
    pub contents: Contents,
}

/// What a neighbouring partition holds, as far as the node knows without reading it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    Unknown,
    Swap {
        active: bool,
    },
    /// A mounted filesystem that the machine can start without. This and the rest are in words for people,
    /// such as "ext4, mounted at /home".
    Files(String),
    /// What the machine needs in order to start or to run pods.
    System(String),
    /// Anything else, such as a member of a volume group, or a filesystem that is not mounted.
    Other(String),
}

/// Why a table cannot be used. Each holds words that complete "The partition table on DISK ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Damage {
    /// One copy of a GPT is whole, and the rest can be written again from it.
    Partial {
        fault: &'static str,
        /// As [`Table::boot_entry`].
        boot_entry: Option<u32>,
    },
    /// The same beside a hybrid MBR, which tools may take for the only table.
    PartialHybrid(&'static str),
    /// Nothing on the disk says where the partitions are.
    Lost(&'static str),
    /// Only a person can tell what was meant.
    Ambiguous(&'static str),
}

/// Why a table that tells where its partitions are must still not be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    /// A GPT whose MBR has an entry that a growth would leave too short, or would write over.
    Hybrid,
    /// A GPT whose backup is missing or corrupt, or differs from the primary copy.
    BadBackup,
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
    /// An MBR has code before its entries, so a BIOS may boot from it.
    pub has_boot_code: bool,
    /// A write of this table was cut short, and must be done again.
    pub unfinished: bool,
    pub flaw: Option<Flaw>,
    /// The entry of a GPT's protective MBR that has the boot flag, without which some BIOSes skip the disk.
    pub boot_entry: Option<u32>,
    /// The partitions that a GPT's MBR lists beside its protective entries, by their numbers there.
    pub hybrid_entries: Vec<Entry>,
    /// What lies between a GPT's last usable sector and its backup.
    pub unusable_end: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub number: u32,
    pub start: u64,
    pub sectors: u64,
    /// An MBR's extended partition, which contains the logical ones.
    pub extended: bool,
    pub purpose: Purpose,
    /// Type, UUID, name and flags, in sfdisk's notation.
    pub attributes: String,
}

/// What a partition is for, by its type and flags. The words are for people, such as "EFI system partition".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A filesystem of the user's, or other partitions.
    Data,
    Swap,
    /// A part of something larger, which may not be running.
    Member(&'static str),
    /// The machine may need it to start or to recover, although nothing has it open.
    System(&'static str),
    Unknown,
}

impl Entry {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.sectors)
    }
}

impl Table {
    /// Smaller gaps are alignment, not free space that someone hopes to use.
    pub const NOTABLE_GAP: Bytes = Bytes::mib(4);

    /// The space behind `entry` that no partition takes, next to it or not.
    pub fn free_behind(&self, entry: &Entry) -> Bytes {
        let behind = self
            .entries
            .iter()
            .filter(|other| !other.extended && other.start > entry.start);
        let taken = behind.fold(entry.end(), |sum, other| sum.saturating_add(other.sectors));
        self.sector_size
            .times(self.usable_end.saturating_sub(taken))
    }

    pub fn entry(&self, number: u32) -> Option<&Entry> {
        self.entries.iter().find(|entry| entry.number == number)
    }

    /// The entries of a hybrid MBR that keep `own` from growing: its own, and any in or behind it that the GPT lacks.
    pub fn hybrid_obstacles(&self, own: &Entry) -> impl Iterator<Item = &Entry> {
        self.hybrid_entries.iter().filter(move |listed| {
            let covers = |other: &Entry| {
                other != own && other.start <= listed.start && listed.end() <= other.end()
            };
            listed.end() > own.start && !self.entries.iter().any(covers)
        })
    }

    /// The extended partition around a logical one.
    pub fn container_of(&self, entry: &Entry) -> Option<&Entry> {
        self.entries
            .iter()
            .find(|other| other.extended && entry.number > 4)
    }

    /// This table after one entry has been given a new length, and its container has made room for that.
    pub fn resized(&self, number: u32, sectors: u64) -> Self {
        let mut table = Self {
            unfinished: false,
            ..self.clone()
        };
        for entry in table
            .entries
            .iter_mut()
            .filter(|entry| entry.number == number)
        {
            entry.sectors = sectors;
        }
        if let Some(entry) = table
            .entry(number)
            .filter(|entry| table.container_of(entry).is_some())
        {
            let end = entry.end();
            for container in table.entries.iter_mut().filter(|other| other.extended) {
                container.sectors = container.sectors.max(end.saturating_sub(container.start));
            }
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
            write!(
                f,
                "; {}: start={}, size={}, {}",
                entry.number, entry.start, entry.sectors, entry.attributes
            )?;
        }
        Ok(())
    }
}
