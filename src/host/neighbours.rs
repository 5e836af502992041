//! The kernel's other partitions on a disk, and what they hold.
//!
//! None of them is read: one may be a tenant's Block volume, whose contents must steer nothing.

use std::fs;

use super::{
    Host, Result,
    mapper::{self, Mapping},
    mounts::MountTable,
    sysfs::Block,
};
use crate::model::{Bytes, Contents, Neighbour, Partition, Table, text::printable};

/// The partitions of `disk` that start behind `own`. They matter only where there is free space to take.
pub fn behind(host: &Host, disk: &Block, own: &Partition) -> Result<Vec<Neighbour>> {
    let Ok(table) = &own.table else {
        return Ok(Vec::new());
    };
    let Some(entry) = table.entry(own.number) else {
        return Ok(Vec::new());
    };
    let is_worth_describing = table.free_behind(entry) > Table::NOTABLE_GAP;
    let mut neighbours = Vec::new();
    for block in if own.mapped {
        disk.holders()?
    } else {
        disk.partitions()?
    } {
        let (number, start) = match mapper::identify(host, &block)? {
            Some(Mapping::Partition { number, start }) => (number, start),
            Some(_) => continue,
            None => (
                block.number("partition")?,
                Bytes::from_kernel_sectors(block.number("start")?),
            ),
        };
        if start > own.start {
            let has_swap_type = table.entry(number).is_some_and(|entry| entry.is_swap);
            let contents = if is_worth_describing {
                contents(host, &block, has_swap_type)?
            } else {
                Contents::Unknown
            };
            neighbours.push(Neighbour {
                number,
                name: block.display_name(),
                start,
                contents,
            });
        }
    }
    neighbours.sort_by_key(|neighbour| neighbour.start);
    Ok(neighbours)
}

fn contents(host: &Host, block: &Block, has_swap_type: bool) -> Result<Contents> {
    let swaps = fs::read_to_string("/proc/swaps").unwrap_or_default();
    let suffix = format!("/{}", block.node_name());
    if swaps
        .lines()
        .filter_map(|line| line.split(' ').next())
        .any(|path| path.ends_with(&suffix))
    {
        return Ok(Contents::Swap { active: true });
    }
    let mounts = MountTable::read()?;
    if let Some(mount) = mounts
        .iter()
        .find(|mount| mount.filesystem == block.id && mount.point.starts_with(host.root()))
    {
        let point = printable(&host.path_on_node(&mount.point).to_string_lossy(), 80);
        return Ok(Contents::Data(format!(
            "{}, mounted at {point}",
            mount.kind
        )));
    }
    if let Some(holder) = block.holders()?.first() {
        return Ok(Contents::Data(format!("part of {}", holder.display_name())));
    }
    let record =
        fs::read_to_string(host.path(format!("/run/udev/data/b{}", block.id))).unwrap_or_default();
    let signature = record
        .lines()
        .find_map(|line| line.strip_prefix("E:ID_FS_TYPE="))
        .filter(|kind| !kind.is_empty());
    Ok(match signature {
        None | Some("swap") if has_swap_type => Contents::Swap { active: false },
        Some(kind) => Contents::Data(printable(kind, 32)),
        None => Contents::Unknown,
    })
}
