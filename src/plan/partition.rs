//! A partition grows into the free space directly behind it, and nowhere else.

use super::{Draft, check_fits};
use crate::model::{Action, Bytes, Device, Entry, Finding, Partition, Reason, Scheme, Table};

/// An MBR holds sector numbers in 32 bits.
const MBR_END: u64 = u32::MAX as u64;
/// Smaller gaps are alignment, not free space that someone hopes to use.
const NOTABLE_GAP: Bytes = Bytes::mib(4);

pub(super) fn plan(
    draft: &mut Draft,
    device: &Device,
    partition: &Partition,
    disk_size: Bytes,
) -> Result<Bytes, Finding> {
    let disk = &device.below[0];
    check_fits(&format!("Partition {}", device.name), partition.start + device.size, disk)?;
    let damaged = |fault: &str| {
        let message = format!(
            "The partition table on {0} {fault}. volgrow repairs nothing: look at it with `sfdisk --verify {0}`.",
            disk.name
        );
        Finding::new(Reason::PartitionTableDamaged, message)
    };
    let table = partition.table.as_ref().map_err(|fault| damaged(fault))?;
    let sector = table.sector_size;
    for entry in &table.entries {
        check_fits(&format!("Partition {}", entry.number), sector.times(entry.end()), disk)?;
    }
    if let Some(fault) = fault(table) {
        return Err(damaged(&fault));
    }
    let entry = table
        .entry(partition.number)
        .filter(|entry| {
            !entry.extended
                && sector.times(entry.start) == partition.start
                && sector.times(entry.sectors) >= device.size
        })
        .ok_or_else(|| damaged(&format!("disagrees with the kernel about partition {}", partition.number)))?;

    let disk_end = table.usable_end + disk_size.count(sector).saturating_sub(disk.size.count(sector));
    let table_end = if table.scheme == Scheme::Mbr { disk_end.min(MBR_END) } else { disk_end };
    let behind = occupied_behind(table, entry);
    let end = behind.first().map_or(table_end, |(start, _)| table_end.min(*start));
    // An odd size would leave a device with 4K encryption sectors unable to open.
    let reach = sector.times(end.saturating_sub(entry.start)).floor(Bytes::MIB);

    let out_of_reach = sector.times(widest_gap(&behind, disk_end));
    if out_of_reach > NOTABLE_GAP {
        let message = format!(
            "{} has {out_of_reach} free, but another partition lies between that and {}. volgrow moves nothing: move or remove that partition.",
            disk.name, device.name
        );
        draft.limit(Reason::PartitionBlocked, message);
    } else if behind.is_empty() && sector.times(disk_end - table_end) > NOTABLE_GAP {
        let message = format!(
            "The MBR on {} cannot address more than {}. Convert it to GPT.",
            disk.name,
            sector.times(MBR_END + 1)
        );
        draft.limit(Reason::FormatLimitReached, message);
    }
    // The entry is larger than the kernel's partition where a growth was cut short between them.
    Ok(draft.grow(device, &device.name, device.size, reach.max(sector.times(entry.sectors)), Action::Partition))
}

/// Everything in use behind `entry`, as (start, end), in order.
fn occupied_behind(table: &Table, entry: &Entry) -> Vec<(u64, u64)> {
    let entries = table.entries.iter().map(|other| (other.start, other.end()));
    let records = table.boot_records.iter().map(|sector| (*sector, sector + 1));
    let mut behind: Vec<_> = entries.chain(records).filter(|(start, _)| *start > entry.start).collect();
    behind.sort_unstable();
    behind
}

/// The widest free stretch after the first of `occupied`.
fn widest_gap(occupied: &[(u64, u64)], disk_end: u64) -> u64 {
    let Some(&(mut free_from, _)) = occupied.first() else { return 0 };
    let mut widest = 0;
    for &(start, end) in occupied.iter().chain([&(disk_end, disk_end)]) {
        widest = widest.max(start.saturating_sub(free_from));
        free_from = free_from.max(end);
    }
    widest
}

fn fault(table: &Table) -> Option<String> {
    for (index, entry) in table.entries.iter().enumerate() {
        let container = table.container_of(entry);
        if entry.end() > table.usable_end
            || container.is_some_and(|outer| entry.start <= outer.start || entry.end() > outer.end())
        {
            return Some(format!("has partition {} outside the space that it may use", entry.number));
        }
        if !entry.extended && table.boot_records.iter().any(|sector| (entry.start..entry.end()).contains(sector)) {
            return Some(format!("has partition {} on top of an extended boot record", entry.number));
        }
        let overlaps =
            |other: &&Entry| Some(*other) != container && other.start < entry.end() && entry.start < other.end();
        if let Some(other) = table.entries[..index].iter().find(overlaps) {
            return Some(format!("has partitions {} and {} overlapping", other.number, entry.number));
        }
    }
    None
}
