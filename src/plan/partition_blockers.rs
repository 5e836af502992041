//! What to tell someone whose partition has others in its way.
//!
//! A message has the commands that delete a partition only if that is known to be swap, or a mounted filesystem that
//! the machine can start without. A partition that seems unused may hold the boot loader, or a half of a mirror.

use std::ops::Range;

use super::partition_advice::{SFDISK, advise, restore_boot_flag};
use crate::model::{Contents, Device, Entry, Neighbour, Partition, Purpose, Table, text::quoted};

/// A message has room for the commands that remove this many partitions.
const MAX_NAMED: usize = 3;
/// The cure that costs nothing, whatever is in the way.
const LEAVE_IN_PLACE: &str =
    "Use the free space for the partition that lies before it, or for a new one.";
/// The cure that lets the volume grow, whatever is in the way.
const MOVE_AWAY: &str = "Or back the disk up and, from a rescue system, move what is in the way to the disk's end, keeping its number, type and UUID.";

/// A partition between the volume's and the free space.
struct Blocker<'a> {
    entry: &'a Entry,
    in_kernel: Option<&'a Neighbour>,
}

impl Blocker<'_> {
    fn contents(&self) -> &Contents {
        self.in_kernel
            .map_or(&Contents::Unknown, |other| &other.contents)
    }

    fn is_system(&self) -> bool {
        matches!(self.entry.purpose, Purpose::System(_))
            || matches!(self.contents(), Contents::System(_))
    }

    /// A signature alone is not enough, since a tenant can write one to a Block volume.
    fn is_swap(&self) -> bool {
        matches!(
            (self.entry.purpose, self.contents()),
            (Purpose::Swap, Contents::Swap { .. })
                | (Purpose::Data, Contents::Swap { active: true })
        )
    }

    fn is_dispensable(&self) -> bool {
        let holds_files = self.entry.extended || matches!(self.contents(), Contents::Files(_));
        self.is_swap() || (self.entry.purpose == Purpose::Data && holds_files)
    }

    fn describe(&self) -> String {
        let name = self.in_kernel.map_or_else(
            || format!("partition {}", self.entry.number),
            |other| other.name.clone(),
        );
        let what = match (self.entry.purpose, in_words(self.contents())) {
            (Purpose::System(purpose), Some(contents)) => format!("{purpose}; {contents}"),
            (Purpose::System(words) | Purpose::Member(words), None) | (_, Some(words)) => {
                words.to_owned()
            }
            (_, None) => "contents unknown".to_owned(),
        };
        format!("{name} ({what})")
    }
}

/// For partitions that the kernel has where the table has free space.
pub(super) fn deleted_only_from_table(
    device: &Device,
    partition: &Partition,
    stale: &[&Neighbour],
) -> String {
    let disk = &device.below[0];
    let stale = &stale[..stale.len().min(MAX_NAMED)];
    let names: Vec<_> = stale
        .iter()
        .map(|other| match in_words(&other.contents) {
            Some(contents) => format!("{} ({contents})", other.name),
            None => other.name.clone(),
        })
        .collect();
    let cause = format!(
        "The kernel still has {} behind {}, where the table on {} has free space.",
        names.join(" and "),
        device.name,
        disk.name,
    );
    let put_back = "If the machine or its data needs that, put it back in the table before the next reboot, with the start and size in /sys/class/block.";
    let is_needed = |other: &&Neighbour| matches!(other.contents, Contents::System(_));
    if stale.iter().any(is_needed) {
        return advise(&cause, put_back, put_back);
    }
    let cure = format!(
        "{put_back} If deleting it was meant, take it out of /etc/fstab and run {}. The volume then grows over it.",
        listed(removal_from_kernel(disk, partition, stale))
    );
    advise(&cause, &cure, put_back)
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
    // After a table has been edited, the kernel may still have another partition under an entry's number.
    let in_kernel = |entry: &Entry| {
        partition.neighbours.iter().find(|other| {
            other.number == entry.number && other.start == table.sector_size.times(entry.start)
        })
    };
    let blockers: Vec<_> = table
        .entries
        .iter()
        .filter(|other| (own.start + 1..gap.start).contains(&other.start))
        .map(|entry| Blocker {
            entry,
            in_kernel: in_kernel(entry),
        })
        .collect();

    let mut named: Vec<_> = blockers
        .iter()
        .filter(|blocker| !blocker.entry.extended)
        .collect();
    named.sort_by_key(|blocker| !blocker.is_system());
    let mut names: Vec<_> = named.iter().map(|blocker| blocker.describe()).collect();
    if names.len() > MAX_NAMED {
        names.truncate(MAX_NAMED - 1);
        names.push("others".to_owned());
    }
    let cause = format!(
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

    let without_deleting = if blockers.iter().any(Blocker::is_system) {
        format!(
            "Delete nothing: the machine may need it to start or to run. {LEAVE_IN_PLACE} {MOVE_AWAY} Then install the boot loader again."
        )
    } else {
        format!("{LEAVE_IN_PLACE} {MOVE_AWAY}")
    };
    let deletion = how_to_delete(disk, partition, table, &blockers);
    let cure = deletion.as_ref().unwrap_or(&without_deleting);
    advise(&cause, cure, &without_deleting)
}

/// `None` unless all of `blockers` can go without harm to the machine.
fn how_to_delete(
    disk: &Device,
    partition: &Partition,
    table: &Table,
    blockers: &[Blocker],
) -> Option<String> {
    if !(1..=MAX_NAMED).contains(&blockers.len())
        || !blockers.iter().all(Blocker::is_dispensable)
        || deleting_renumbers_others(table, blockers)
    {
        return None;
    }
    // Deleting a logical partition renumbers those after it, so the highest goes first.
    let highest_first = || blockers.iter().rev();
    let numbers: Vec<_> = highest_first()
        .map(|blocker| blocker.entry.number.to_string())
        .collect();
    let known: Vec<_> = highest_first()
        .filter_map(|blocker| blocker.in_kernel)
        .collect();
    // The kernel refuses to drop a partition that is in use, so that comes before the table is changed.
    let mut commands = removal_from_kernel(disk, partition, &known);
    commands.push(format!(
        "{SFDISK} --delete {} {}",
        quoted(&disk.name),
        numbers.join(" ")
    ));
    let commands = listed(commands);

    // A machine waits at its start for a device that /etc/fstab or its resume setting names.
    let resume = "any resume setting of the kernel's command line and the initramfs";
    let has_files = blockers
        .iter()
        .any(|blocker| matches!(blocker.contents(), Contents::Files(_)));
    let cure = match (has_files, blockers.iter().any(Blocker::is_swap)) {
        (false, false) => format!("To delete it, run {commands}."),
        (false, true) => format!(
            "To delete it, take the swap out of /etc/fstab and out of {resume}, rebuild the initramfs, and then run {commands}. A swap file can take its place."
        ),
        (true, false) => format!(
            "Use the free space there instead, or copy that data elsewhere, take it out of /etc/fstab, unmount it, and then destroy it with {commands}."
        ),
        (true, true) => format!(
            "Use the free space there instead, or copy that data elsewhere, take them out of /etc/fstab and out of {resume}, rebuild the initramfs, unmount the filesystem, and then destroy them with {commands}."
        ),
    };
    Some(cure + &restore_boot_flag(disk, table.boot_entry))
}

/// A boot loader and /etc/fstab may know those others by their numbers.
fn deleting_renumbers_others(table: &Table, blockers: &[Blocker]) -> bool {
    let first_logical = blockers
        .iter()
        .filter(|blocker| table.container_of(blocker.entry).is_some())
        .map(|blocker| blocker.entry.number)
        .min();
    table.entries.iter().any(|entry| {
        first_logical.is_some_and(|first| entry.number > first)
            && !blockers.iter().any(|blocker| blocker.entry == entry)
    })
}

fn in_words(contents: &Contents) -> Option<&str> {
    match contents {
        Contents::Unknown => None,
        Contents::Swap { .. } => Some("swap"),
        Contents::Files(words) | Contents::System(words) | Contents::Other(words) => Some(words),
    }
}

/// The commands that make the kernel drop `others`.
fn removal_from_kernel(disk: &Device, own: &Partition, others: &[&Neighbour]) -> Vec<String> {
    let swapoffs = others
        .iter()
        .filter(|other| other.contents == Contents::Swap { active: true })
        .map(|other| format!("swapoff {}", quoted(&other.name)));
    let removals = others.iter().map(|other| {
        if own.mapped {
            format!("dmsetup remove {}", quoted(&other.name))
        } else {
            format!("partx -d --nr {} {}", other.number, quoted(&disk.name))
        }
    });
    swapoffs.chain(removals).collect()
}

fn listed(commands: Vec<String>) -> String {
    format!("`{}`", commands.join("`, `"))
}
