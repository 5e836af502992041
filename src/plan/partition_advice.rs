//! What to tell someone whose partition table keeps a partition from growing: the cause, and what ends it.
//!
//! Backquotes hold only commands that can be run as they stand, in the order given.

use crate::model::{
    Bytes, Damage, Device, Entry, Finding, Partition, Purpose, Scheme, Table,
    text::{printable, quoted},
};

/// With these flags sfdisk edits the table of a disk that is in use, and leaves the kernel alone.
pub(super) const SFDISK: &str = "sfdisk --no-reread --no-tell-kernel";

/// A cause that was cut shorter than this would no longer say what is wrong.
const SHORTEST_CAUSE: usize = 160;
/// The cure where a device's name is so long that the commands do not fit.
const CORRECT_BY_HAND: &str = "Correct the table with fdisk, and keep its boot flags.";

/// Joins a cause and its cure, and shortens the cause where the message would otherwise be cut within a command.
///
/// `in_words` takes the place of a cure that is too long even so.
pub(super) fn advise(cause: &str, cure: &str, in_words: &str) -> String {
    let fits = cause.len().min(SHORTEST_CAUSE) + cure.len() < Finding::LONGEST_MESSAGE;
    let cure = if fits { cure } else { in_words };
    let room = Finding::LONGEST_MESSAGE - cure.len() - 1;
    format!("{} {cure}", printable(cause, room))
}

/// Partitioning tools clear the protective MBR's boot flag. This is the sentence that sets it again, if there is one.
pub(super) fn restore_boot_flag(disk: &Device, boot_entry: Option<u32>) -> String {
    boot_entry.map_or_else(String::new, |number| {
        format!(
            " That clears the disk's boot flag: set it again with `{SFDISK} --activate {} {number}`.",
            quoted(&disk.name)
        )
    })
}

/// `message`, which has a partitioning tool run, and what sets the boot flag again after that.
pub(super) fn keeping_boot_flag(message: String, disk: &Device, table: &Table) -> String {
    message + &restore_boot_flag(disk, table.boot_entry)
}

/// The command that sets the length of an entry.
pub(super) fn set_length(disk: &Device, number: u32, sectors: u64) -> String {
    format!(
        "echo ,{sectors} | {SFDISK} -N {number} {}",
        quoted(&disk.name)
    )
}

pub(super) fn unusable_end(disk: &Device, table: &Table) -> String {
    let cause = format!(
        "The GPT on {} keeps partitions out of the disk's last {}, as one does that was copied from a smaller disk.",
        disk.name, table.unusable_end
    );
    let cure = format!(
        "Unless that space is in use, run `sgdisk -e {}`.{}",
        quoted(&disk.name),
        restore_boot_flag(disk, table.boot_entry)
    );
    advise(&cause, &cure, CORRECT_BY_HAND)
}

pub(super) fn damaged(device: &Device, partition: &Partition, damage: Damage) -> String {
    let disk = &device.below[0];
    match damage {
        Damage::Partial { fault, boot_entry } => rebuild(disk, fault, boot_entry),
        Damage::PartialHybrid(fault) => format!(
            "{} Before the next reboot, save the disk's first 512 bytes, which hold a hybrid MBR. Open it with gdisk, and choose the GPT. If that lists the partitions as they should be, write the table, and then put the saved bytes back, since gdisk replaces them.",
            not_repaired(disk, fault)
        ),
        Damage::Ambiguous(fault) => ambiguous(disk, fault),
        Damage::Lost(fault) => format!(
            "The partition table on {} {fault}. Do not reboot: only the kernel still knows the partitions. Restore the table from a backup, or write a new one with the starts and sizes in /sys/class/block, and with the types and UUIDs that the machine boots by. {} starts at byte {} and has {} bytes.",
            disk.name, device.name, partition.start.0, device.size.0
        ),
    }
}

pub(super) fn bad_backup(disk: &Device, table: &Table) -> String {
    let fault = "has a backup GPT that is missing or does not match";
    if table.hybrid_entries.is_empty() {
        return rebuild(disk, fault, table.boot_entry);
    }
    // sgdisk refuses a damaged GPT beside a hybrid MBR.
    let cure = format!(
        "If `sfdisk --dump {0}` lists the partitions as they should be, run `{SFDISK} --relocate gpt-bak-std {0}` to write the backup again.",
        quoted(&disk.name)
    );
    advise(&not_repaired(disk, fault), &cure, CORRECT_BY_HAND)
}

fn rebuild(disk: &Device, fault: &str, boot_entry: Option<u32>) -> String {
    let cure = format!(
        "If `sgdisk --print {0}` lists the partitions as they should be, run `sgdisk -e {0}` to write the table whole again.{1}",
        quoted(&disk.name),
        restore_boot_flag(disk, boot_entry)
    );
    advise(&not_repaired(disk, fault), &cure, CORRECT_BY_HAND)
}

pub(super) fn ambiguous(disk: &Device, fault: &str) -> String {
    let cure = format!(
        "Compare `sfdisk --dump {}` with what the kernel has in /sys/class/block, and correct the table with fdisk before the next reboot.",
        quoted(&disk.name)
    );
    advise(&not_repaired(disk, fault), &cure, CORRECT_BY_HAND)
}

fn not_repaired(disk: &Device, fault: &str) -> String {
    format!(
        "The partition table on {} {fault}, and volgrow repairs nothing.",
        disk.name
    )
}

/// For a hybrid MBR that keeps `own` from growing. `sectors` is the length that it could have.
pub(super) fn hybrid(disk: &Device, table: &Table, own: &Entry, sectors: u64) -> String {
    let name = quoted(&disk.name);
    let in_mbr = format!("{SFDISK} --label-nested dos");
    // An entry that the GPT lacks comes first, since a longer partition would overwrite what it holds.
    let obstacle = table
        .hybrid_obstacles(own)
        .min_by_key(|listed| listed.start == own.start);
    let Some(listed) = obstacle else {
        return ambiguous(disk, "is a hybrid of GPT and MBR");
    };
    if listed.start != own.start {
        let cause = format!(
            "Entry {} of the hybrid MBR on {} lists {} sectors from sector {}, which the GPT lacks and a growth could overwrite.",
            listed.number, disk.name, listed.sectors, listed.start
        );
        let cure = format!(
            "If they hold data, add that partition to the GPT with gdisk. Only if the entry is left over from a partition that was deleted, run `{in_mbr} --delete {name} {}`.",
            listed.number
        );
        return advise(&cause, &cure, CORRECT_BY_HAND);
    }
    let cause = format!(
        "The hybrid MBR on {} lists partition {} too, and volgrow does not write such an MBR.",
        disk.name, own.number
    );
    let in_words =
        "Unless something reads the partition through the MBR, take it out of that with gdisk.";
    if own.start.saturating_add(sectors) > u32::MAX.into() {
        let cause = format!("{cause} An MBR cannot address the size that it could have.");
        return advise(&cause, in_words, in_words);
    }
    let cure = format!(
        "Lengthen it in both tables with `{}` and `echo ,{sectors} | {in_mbr} -N {} {name}`, and the rest follows.",
        set_length(disk, own.number, sectors),
        listed.number
    );
    advise(&cause, &cure, in_words)
}

pub(super) fn differs_from_kernel(device: &Device, partition: &Partition, table: &Table) -> String {
    let (disk, number) = (&device.below[0], partition.number);
    let name = quoted(&disk.name);
    let (start, sectors) = (
        partition.start.count(table.sector_size),
        device.size.count(table.sector_size),
    );
    if let Some(same) = table
        .entries
        .iter()
        .find(|entry| entry.start == start && entry.number != number)
    {
        return renumbered(disk, partition, same);
    }
    let entry = table.entry(number);
    let in_table = entry.map_or_else(
        || format!("has no partition {number}"),
        |entry| {
            format!(
                "has partition {number} at sector {} with {} sectors",
                entry.start, entry.sectors
            )
        },
    );
    let cause = format!(
        "Do not reboot: the kernel would then miss the data. It uses the partition at sector {start} with {sectors} sectors, but the table on {} {in_table}.",
        disk.name
    );
    let write = format!("{SFDISK} --wipe never --wipe-partitions never");
    let command = match entry {
        Some(entry) if entry.start == start => set_length(disk, number, sectors),
        // Asked to move one entry of an MBR, sfdisk refuses an old start such as 63. In a whole table it takes any.
        // A GPT that was written whole would lose its hybrid MBR.
        Some(entry) if table.scheme == Scheme::Mbr => format!(
            "sfdisk --dump {name} | sed 's/start= *{}, size= *{},/start={start}, size={sectors},/' | {write} {name}",
            entry.start, entry.sectors
        ),
        _ => format!("echo {start},{sectors} | {write} -N {number} {name}"),
    };
    let lost = if entry.is_none() {
        " If the machine boots or mounts by the partition's former type, UUID or flags, set those again with fdisk."
    } else {
        ""
    };
    let cure = format!(
        "To put the entry back, run `{command}`.{}{lost}",
        restore_boot_flag(disk, table.boot_entry)
    );
    advise(&cause, &cure, CORRECT_BY_HAND)
}

/// `entry` is where the kernel has `partition`, under another number.
fn renumbered(disk: &Device, partition: &Partition, entry: &Entry) -> String {
    let cause = format!(
        "The partition table on {} calls the partition at sector {} number {}, but the kernel calls it {}.",
        disk.name, entry.start, entry.number, partition.number
    );
    // An update in place fails where the new number's extent overlaps that of an old one.
    let tool = if partition.mapped { "kpartx" } else { "partx" };
    let first = "Correct whatever names it by its number, as /etc/fstab and the boot loader may.";
    let cure = format!(
        "{first} Then reboot, or stop using the disk's partitions and run `{tool} -d {0}`, `{tool} -a {0}`.",
        quoted(&disk.name)
    );
    advise(&cause, &cure, &format!("{first} Then reboot."))
}

pub(super) fn past_mbr_limit(disk: &Device, table: &Table, limit: Bytes) -> String {
    let cause = format!("The MBR on {} cannot address more than {limit}.", disk.name);
    let in_words = "Move the data to a disk that has a GPT.";
    let may_boot = table.has_boot_code
        || table
            .entries
            .iter()
            .any(|entry| matches!(entry.purpose, Purpose::System(_)));
    // A GPT takes the sectors behind the MBR, which is where a BIOS's boot loader lies.
    let cure = if may_boot {
        format!(
            "The machine may boot from this disk, and converting it to GPT would break that. {in_words} Or back it up and, from a rescue system, convert it with gdisk, give it a BIOS boot or EFI system partition, replace its PARTUUIDs wherever they are used, and install the boot loader again."
        )
    } else {
        format!(
            "A GPT can, but has other PARTUUIDs. So first replace any in /etc/fstab, /etc/crypttab, the kernel's command line and PVs' paths, and then convert it with `sgdisk -g {}`.",
            quoted(&disk.name)
        )
    };
    advise(&cause, &cure, in_words)
}
