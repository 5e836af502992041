//! What to tell someone whose partition cannot grow: the cause, and the commands that end it.
//!
//! Backquotes hold only commands that can be run as they stand, in the order given.

use std::ops::Range;

use crate::model::{Bytes, Contents, Damage, Device, Entry, Flaw, Neighbour, Partition, Table};

/// With these flags sfdisk edits the table of a disk that is in use, and leaves the kernel alone.
const SFDISK: &str = "sfdisk --no-reread --no-tell-kernel";
/// A message has room for the commands that remove this many partitions.
const MAX_NAMED: usize = 3;

/// The command that sets the length of an entry.
pub(super) fn set_length(disk: &Device, number: u32, sectors: u64) -> String {
    format!("echo ,{sectors} | {SFDISK} -N {number} {}", disk.name)
}

/// Partitioning tools clear the protective MBR's boot flag. This adds what sets it again to a message that has one run.
pub(super) fn keeping_boot_flag(message: String, disk: &Device, table: &Table) -> String {
    match table.boot_entry {
        Some(number) if message.contains("sfdisk --no") || message.contains("`sgdisk") => {
            format!(
                "{message} That clears the disk's boot flag: set it again with `{SFDISK} --activate {} {number}`.",
                disk.name
            )
        }
        _ => message,
    }
}

pub(super) fn unusable_end(disk: &Device, table: &Table) -> String {
    format!(
        "The GPT on {0} keeps partitions out of the disk's last {1}, as one does that was copied from a smaller disk. Unless that space is in use, run `sgdisk -e {0}`.",
        disk.name, table.unusable_end
    )
}

pub(super) fn damaged(device: &Device, partition: &Partition, damage: Damage) -> String {
    let disk = &device.below[0];
    match damage {
        Damage::Partial(fault) => {
            rebuild(disk, fault) + " That clears a boot flag in the protective MBR, if it has one."
        }
        Damage::Ambiguous(fault) => ambiguous(disk, fault),
        Damage::Lost(fault) => format!(
            "The partition table on {} {fault}. Do not reboot: only the kernel still knows the partitions. Restore the table from a backup, or write a new one with the starts and sizes in /sys/class/block. {} starts at byte {} and has {} bytes.",
            disk.name, device.name, partition.start.0, device.size.0
        ),
    }
}

fn rebuild(disk: &Device, fault: &str) -> String {
    format!(
        "The partition table on {0} {fault}, and volgrow repairs nothing. If `sgdisk --print {0}` lists the partitions as they should be, run `sgdisk -e {0}` to write the table whole again.",
        disk.name
    )
}

pub(super) fn ambiguous(disk: &Device, fault: &str) -> String {
    format!(
        "The partition table on {0} {fault}, and volgrow repairs nothing. Compare `sfdisk --dump {0}` with what the kernel has in /sys/class/block, and correct the table with fdisk before the next reboot.",
        disk.name
    )
}

/// `sectors` is the length that the partition could have.
pub(super) fn flawed(device: &Device, partition: &Partition, flaw: Flaw, sectors: u64) -> String {
    let disk = &device.below[0];
    match flaw {
        Flaw::BadBackup => rebuild(disk, "has a backup GPT that is missing or does not match"),
        Flaw::Hybrid => format!(
            "The partition table on {} is a hybrid of GPT and MBR, which volgrow does not write. Run `{}`, which leaves the MBR as it is, and the rest follows. If something boots from this partition's entry in the MBR, renew that with gdisk.",
            disk.name,
            set_length(disk, partition.number, sectors)
        ),
    }
}

pub(super) fn differs_from_kernel(device: &Device, partition: &Partition, table: &Table) -> String {
    let (disk, number) = (&device.below[0], partition.number);
    let (start, sectors) = (
        partition.start.count(table.sector_size),
        device.size.count(table.sector_size),
    );
    if let Some(same) = table
        .entries
        .iter()
        .find(|entry| entry.start == start && entry.number != number)
    {
        return format!(
            "The partition table on {0} calls the partition at sector {start} number {1}, but the kernel calls it {number}. Stop using the disk's partitions and run `partx -u {0}`, or reboot.",
            disk.name, same.number
        );
    }
    let in_table = table.entry(number).map_or_else(
        || format!("has no partition {number}"),
        |entry| {
            format!(
                "has partition {number} at sector {} with {} sectors",
                entry.start, entry.sectors
            )
        },
    );
    let write = format!("{SFDISK} --wipe never --wipe-partitions never");
    let command = match table.entry(number) {
        Some(entry) if entry.start == start => set_length(disk, number, sectors),
        // Asked to move one entry, sfdisk refuses an old start such as 63. In a whole table it takes any.
        Some(entry) => format!(
            "sfdisk --dump {0} | sed 's/start= *{1}, size= *{2},/start={start}, size={sectors},/' | {write} {0}",
            disk.name, entry.start, entry.sectors
        ),
        None => format!("echo {start},{sectors} | {write} -N {number} {}", disk.name),
    };
    format!(
        "The partition table on {} {in_table}, but the kernel uses it at sector {start} with {sectors} sectors. Do not reboot: the kernel would then follow the table, and miss the data. To put the entry back, run `{command}`.",
        disk.name
    )
}

pub(super) fn past_mbr_limit(disk: &Device, limit: Bytes) -> String {
    format!(
        "The MBR on {0} cannot address more than {limit}. Convert it to GPT with `sgdisk -g {0}`. That changes its PARTUUIDs, and a disk that boots then needs its boot loader installed again.",
        disk.name
    )
}

/// For partitions that the kernel has where the table has free space.
pub(super) fn deleted_only_from_table(
    device: &Device,
    partition: &Partition,
    stale: &[&Neighbour],
) -> String {
    let disk = &device.below[0];
    let names: Vec<_> = stale
        .iter()
        .take(MAX_NAMED)
        .map(|other| describe(&other.name, &other.contents))
        .collect();
    let commands = stale.iter().take(MAX_NAMED).flat_map(|other| {
        swapoff(other)
            .into_iter()
            .chain([forget(disk, partition, other)])
    });
    format!(
        "The kernel still has {} behind {}, where the table on {} has free space. If deleting that was meant, and nothing else uses it, run {}.",
        names.join(" and "),
        device.name,
        disk.name,
        listed(commands)
    )
}

/// For partitions that lie between the volume's and the free sectors in `gap`.
pub(super) fn blocked(
    device: &Device,
    partition: &Partition,
    table: &Table,
    own: &Entry,
    gap: Range<u64>,
) -> String {
    let disk = &device.below[0];
    let blockers: Vec<_> = table
        .entries
        .iter()
        .filter(|other| (own.start + 1..gap.start).contains(&other.start))
        .collect();
    let with_contents: Vec<_> = blockers.iter().filter(|entry| !entry.extended).collect();
    let name = |entry: &Entry| {
        in_kernel(partition, entry).map_or(format!("partition {}", entry.number), |other| {
            other.name.clone()
        })
    };
    let mut names: Vec<_> = with_contents
        .iter()
        .map(|entry| describe(&name(entry), &contents(partition, entry)))
        .collect();
    if names.len() > MAX_NAMED {
        names.truncate(MAX_NAMED - 1);
        names.push("others".to_owned());
    }
    let fact = format!(
        "{} has {} free, but {} {} between that and {}. volgrow moves nothing.",
        disk.name,
        table.sector_size.times(gap.end - gap.start),
        if names.is_empty() {
            "an empty extended partition".to_owned()
        } else {
            names.join(" and ")
        },
        if names.len() > 1 { "lie" } else { "lies" },
        device.name
    );
    if blockers.is_empty() || blockers.len() > MAX_NAMED {
        return format!(
            "{fact} Move their data elsewhere and delete them, or grow the last of them instead."
        );
    }
    format!(
        "{fact} {}",
        how_to_delete(disk, partition, table, &blockers)
    )
}

/// The partition as the kernel has it.
fn in_kernel<'a>(partition: &'a Partition, entry: &Entry) -> Option<&'a Neighbour> {
    partition
        .neighbours
        .iter()
        .find(|other| other.number == entry.number)
}

fn contents(partition: &Partition, entry: &Entry) -> Contents {
    in_kernel(partition, entry).map_or(Contents::Unknown, |other| other.contents.clone())
}

fn how_to_delete(
    disk: &Device,
    partition: &Partition,
    table: &Table,
    blockers: &[&Entry],
) -> String {
    let first_logical = blockers
        .iter()
        .filter(|entry| table.container_of(entry).is_some())
        .map(|entry| entry.number)
        .min();
    let would_be_renumbered = |entry: &Entry| {
        !blockers.contains(&entry) && first_logical.is_some_and(|first| entry.number > first)
    };
    if table.entries.iter().any(would_be_renumbered) {
        return "Deleting that gives other logical partitions new numbers, so move its data elsewhere, and delete it with fdisk while none of them is in use.".to_owned();
    }

    // Deleting a logical partition renumbers those after it, so the highest goes first.
    let numbers: Vec<_> = blockers
        .iter()
        .rev()
        .map(|entry| entry.number.to_string())
        .collect();
    let known: Vec<_> = blockers
        .iter()
        .rev()
        .filter_map(|entry| in_kernel(partition, entry))
        .collect();
    // The kernel refuses to drop a partition that is in use, so that comes before the table is changed.
    let commands = (known.iter().filter_map(|other| swapoff(other)))
        .chain(known.iter().map(|other| forget(disk, partition, other)))
        .chain([format!(
            "{SFDISK} --delete {} {}",
            disk.name,
            numbers.join(" ")
        )]);
    if blockers
        .iter()
        .filter(|entry| !entry.extended)
        .all(|entry| matches!(contents(partition, entry), Contents::Swap { .. }))
    {
        format!(
            "To delete it, take any swap there out of /etc/fstab and the resume setting, then run {}. A swap file can take its place.",
            listed(commands)
        )
    } else {
        format!(
            "Use the free space there instead, or copy that data elsewhere, stop using it, and then destroy it with {}.",
            listed(commands)
        )
    }
}

fn describe(name: &str, contents: &Contents) -> String {
    match contents {
        Contents::Unknown => name.to_owned(),
        Contents::Swap { .. } => format!("{name} (swap)"),
        Contents::Data(what) => format!("{name} ({what})"),
    }
}

fn swapoff(other: &Neighbour) -> Option<String> {
    (other.contents == Contents::Swap { active: true }).then(|| format!("swapoff {}", other.name))
}

/// The command that makes the kernel drop a partition.
fn forget(disk: &Device, own: &Partition, other: &Neighbour) -> String {
    if own.mapped {
        format!("dmsetup remove {}", other.name)
    } else {
        format!("partx -d --nr {} {}", other.number, disk.name)
    }
}

fn listed(commands: impl Iterator<Item = String>) -> String {
    commands
        .map(|command| format!("`{command}`"))
        .collect::<Vec<_>>()
        .join(", ")
}
