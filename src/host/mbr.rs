//! MBR tables, with their chain of logical partitions.

use super::{Fields, Result, table::Sectors};
use crate::model::{Entry, Scheme, Table};

const MOST_LOGICAL: usize = 256;

#[derive(Clone, Copy)]
struct Slot {
    bootable: bool,
    kind: u8,
    start: u64,
    sectors: u64,
}

pub struct BootRecord {
    id: u32,
    slots: [Slot; 4],
}

impl Slot {
    fn is_used(&self) -> bool {
        self.sectors > 0
    }

    fn is_extended(&self) -> bool {
        self.is_used() && matches!(self.kind, 0x05 | 0x0f | 0x85)
    }

    fn entry(&self, number: u32, base: u64) -> Entry {
        let attributes = format!("type={:x}{}", self.kind, if self.bootable { ", bootable" } else { "" });
        Entry { number, start: base + self.start, sectors: self.sectors, extended: self.is_extended(), attributes }
    }
}

impl BootRecord {
    pub fn parse(sector: &[u8]) -> Option<Self> {
        let slot = |index: usize| {
            let bytes = &sector[446 + 16 * index..];
            Slot {
                bootable: bytes[0] == 0x80,
                kind: bytes[4],
                start: bytes.le32(8).into(),
                sectors: bytes.le32(12).into(),
            }
        };
        (sector.get(510..512)? == [0x55, 0xaa]).then(|| Self { id: sector.le32(440), slots: std::array::from_fn(slot) })
    }

    /// How many sectors it says that a GPT covers.
    pub fn protected_sectors(&self) -> Option<u64> {
        self.slots.iter().find(|slot| slot.kind == 0xee).map(|slot| slot.sectors)
    }

    pub fn is_hybrid(&self) -> bool {
        self.protected_sectors().is_some() && self.slots.iter().filter(|slot| slot.kind != 0).count() > 1
    }
}

pub fn read(disk: &mut Sectors, record: &BootRecord) -> Result<Result<Table, String>> {
    let damaged = |fault: &str| Ok(Err(fault.to_owned()));
    if disk.peek(1, 8)?.is_some_and(|start| start == super::gpt::SIGNATURE) {
        return damaged("is an MBR with a GPT behind it");
    }
    let mut entries: Vec<_> = record
        .slots
        .iter()
        .zip(1..)
        .filter(|(slot, _)| slot.is_used())
        .map(|(slot, number)| slot.entry(number, 0))
        .collect();
    let mut containers = record.slots.iter().filter(|slot| slot.is_extended());
    let (container, None) = (containers.next(), containers.next()) else {
        return damaged("has two extended partitions");
    };

    let mut boot_records = Vec::new();
    let mut next = container.map(|container| container.start);
    let mut number = 5;
    while let (Some(sector), Some(container)) = (next, container) {
        if boot_records.contains(&sector)
            || boot_records.len() == MOST_LOGICAL
            || sector >= container.start + container.sectors
        {
            return damaged("has a chain of logical partitions that loops or leaves its container");
        }
        let Some(link) = disk.read(sector, 512)?.as_deref().and_then(BootRecord::parse) else {
            if boot_records.is_empty() {
                break;
            }
            return damaged("has a broken chain of logical partitions");
        };
        boot_records.push(sector);
        let [logical, onward, ..] = link.slots;
        if logical.is_extended()
            || (onward.is_used() && !onward.is_extended())
            || link.slots[2..].iter().any(Slot::is_used)
        {
            return damaged("has an extended boot record of an unusual layout");
        }
        if logical.is_used() {
            entries.push(logical.entry(number, sector));
            number += 1;
        }
        next = onward.is_used().then_some(container.start + onward.start);
    }
    Ok(Ok(Table {
        scheme: Scheme::Mbr,
        sector_size: disk.size,
        layout: format!("label: dos; label-id: {:#010x}", record.id),
        usable_end: disk.count,
        entries,
        boot_records,
        unfinished: false,
    }))
}
