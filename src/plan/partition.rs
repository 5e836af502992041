//! A partition grows into the free space directly behind it, and nowhere else.

use std::ops::Range;

use super::{Draft, check_fits, partition_advice as advice, partition_blockers as blockers};
use crate::model::{Action, Bytes, Device, Entry, Finding, Flaw, Partition, Reason, Scheme, Table};

/// An MBR holds sector numbers in 32 bits.
const MBR_END: u64 = u32::MAX as u64;
/// The sectors that a backup GPT takes. An MBR disk can be converted only while they are free.
const ROOM_FOR_GPT: u64 = 33;

pub(super) fn plan(
    draft: &mut Draft,
    device: &Device,
    partition: &Partition,
    disk_size: Bytes,
) -> Result<Bytes, Finding> {
    let disk = &device.below[0];
    let (table, entry) = checked_entry(device, partition)?;
    let sector = table.sector_size;
    let disk_end = table.usable_end
        + disk_size
            .count(sector)
            .saturating_sub(disk.size.count(sector));
    let table_end = match table.scheme {
        Scheme::Gpt => disk_end,
        Scheme::Mbr => disk_end.saturating_sub(ROOM_FOR_GPT).min(MBR_END),
    };
    let behind = occupied_behind(table, entry);
    let end = behind
        .first()
        .map_or(table_end, |(start, _)| table_end.min(*start));
    // An odd size would leave a device with 4K encryption sectors unable to open.
    let size_up_to = |end: Bytes| end.saturating_sub(partition.start).floor(Bytes::MIB);
    // The entry is larger than the kernel's partition where a growth was cut short between them.
    let recorded = sector.times(entry.sectors);
    let mut reach = size_up_to(sector.times(end)).max(recorded);

    let in_the_way: Vec<_> = partition
        .neighbours
        .iter()
        .filter(|other| other.start < partition.start + reach)
        .collect();
    if let Some(first) = in_the_way.first() {
        draft.limit(
            Reason::PartitionBlocked,
            blockers::deleted_only_from_table(device, partition, &in_the_way),
        );
        return Ok(grow_within(
            draft,
            device,
            table,
            size_up_to(first.start),
            recorded,
        ));
    }
    match table.flaw {
        Some(flaw) if reach > recorded => {
            let message = match flaw {
                Flaw::BadBackup => advice::bad_backup(disk, table),
                Flaw::Hybrid => advice::hybrid(disk, table, entry, reach.count(sector)),
            };
            draft.limit(Reason::PartitionTableDamaged, message);
            reach = recorded;
        }
        Some(Flaw::BadBackup) => {
            draft.warn(
                Reason::PartitionTableDamaged,
                advice::bad_backup(disk, table),
            );
        }
        Some(Flaw::Hybrid) | None => {}
    }
    let gap = widest_gap(&behind, disk_end);
    if sector.times(gap.end - gap.start) > Table::NOTABLE_GAP {
        draft.limit(
            Reason::PartitionBlocked,
            blockers::blocked(device, partition, table, entry, gap),
        );
    } else if behind.is_empty() && table.unusable_end > Table::NOTABLE_GAP {
        draft.limit(
            Reason::PartitionTableDamaged,
            advice::unusable_end(disk, table),
        );
    } else if behind.is_empty() && sector.times(disk_end - table_end) > Table::NOTABLE_GAP {
        draft.limit(
            Reason::FormatLimitReached,
            advice::past_mbr_limit(disk, table, sector.times(MBR_END + 1)),
        );
    }
    Ok(draft.grow(device, &device.name, device.size, reach, Action::Partition))
}

/// Grows up to `room` where that is short of what the table allows. An entry is never shortened.
fn grow_within(
    draft: &mut Draft,
    device: &Device,
    table: &Table,
    room: Bytes,
    recorded: Bytes,
) -> Bytes {
    if room < recorded || table.flaw.is_some() {
        return device.size;
    }
    draft.grow(device, &device.name, device.size, room, Action::Partition)
}

/// The table and the volume's entry in it, provided that the table is sound and agrees with the kernel.
fn checked_entry<'a>(
    device: &Device,
    partition: &'a Partition,
) -> Result<(&'a Table, &'a Entry), Finding> {
    let disk = &device.below[0];
    let damaged = |message| Finding::new(Reason::PartitionTableDamaged, message);
    check_fits(
        &format!("Partition {}", device.name),
        partition.start + device.size,
        disk,
    )?;
    let table = partition
        .table
        .as_ref()
        .map_err(|damage| damaged(advice::damaged(device, partition, *damage)))?;
    let sector = table.sector_size;
    for entry in &table.entries {
        check_fits(
            &format!("Partition {}", entry.number),
            sector.times(entry.end()),
            disk,
        )?;
    }
    if let Some(fault) = fault(table) {
        return Err(damaged(advice::ambiguous(disk, &fault)));
    }
    let agrees = |entry: &&Entry| {
        !entry.extended
            && sector.times(entry.start) == partition.start
            && sector.times(entry.sectors) >= device.size
    };
    let entry = table.entry(partition.number).filter(agrees);
    let differs = || advice::differs_from_kernel(device, partition, table);
    Ok((table, entry.ok_or_else(|| damaged(differs()))?))
}

/// Everything in use behind `entry`, as (start, end), in order.
fn occupied_behind(table: &Table, entry: &Entry) -> Vec<(u64, u64)> {
    let entries = table.entries.iter().map(|other| (other.start, other.end()));
    let records = table
        .boot_records
        .iter()
        .map(|sector| (*sector, sector + 1));
    let mut behind: Vec<_> = entries
        .chain(records)
        .filter(|(start, _)| *start > entry.start)
        .collect();
    behind.sort_unstable();
    behind
}

/// The widest free stretch after the first of `occupied`.
fn widest_gap(occupied: &[(u64, u64)], disk_end: u64) -> Range<u64> {
    let mut widest = 0..0;
    let Some(&(mut free_from, _)) = occupied.first() else {
        return widest;
    };
    for &(start, end) in occupied.iter().chain([&(disk_end, disk_end)]) {
        if start.saturating_sub(free_from) > widest.end - widest.start {
            widest = free_from..start;
        }
        free_from = free_from.max(end);
    }
    widest
}

fn fault(table: &Table) -> Option<String> {
    for (index, entry) in table.entries.iter().enumerate() {
        let container = table.container_of(entry);
        if entry.end() > table.usable_end
            || container
                .is_some_and(|outer| entry.start <= outer.start || entry.end() > outer.end())
        {
            return Some(format!(
                "has partition {} outside the space that it may use",
                entry.number
            ));
        }
        if !entry.extended
            && table
                .boot_records
                .iter()
                .any(|sector| (entry.start..entry.end()).contains(sector))
        {
            return Some(format!(
                "has partition {} on top of an extended boot record",
                entry.number
            ));
        }
        let overlaps = |other: &&Entry| {
            Some(*other) != container && other.start < entry.end() && entry.start < other.end()
        };
        if let Some(other) = table.entries[..index].iter().find(overlaps) {
            return Some(format!(
                "has partitions {} and {} overlapping",
                other.number, entry.number
            ));
        }
    }
    None
}
