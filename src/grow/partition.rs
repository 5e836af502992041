//! Grows a partition on a disk that is in use: the table first, checked, and then the kernel.

use std::fs::File;

use crate::{
    host::{self, Error, Host, device::OpenDevice, mapper, sysfs::Block, table, tool::Run},
    model::{Bytes, Partition, Table, Tool},
};

pub(super) fn grow(
    host: &Host,
    disk: &OpenDevice,
    own: &Block,
    partition: &Partition,
    size: Bytes,
    held: &[&File],
) -> host::Result<()> {
    let name = disk.block.display_name();
    let changed = || Error::Changed(format!("the partition table on {name} has changed"));
    let (old, snapshot) = table::read(host, &disk.block, partition.number)?;
    let old = old.ok().filter(|old| Ok(old) == partition.table.as_ref()).ok_or_else(changed)?;
    let entry = old.entry(partition.number).ok_or_else(changed)?;
    let sectors = size.count(old.sector_size);

    if sectors > entry.sectors || old.unfinished {
        tracing::info!(disk = name, table = %old, "partition table before growth");
        let end = entry.start + sectors;
        let container = old.container_of(entry).filter(|container| container.end() < end);
        let mut edits =
            container.map(|container| (container, end - container.start)).into_iter().chain([(entry, sectors)]);
        let mut expected = old.clone();
        let written = edits.try_for_each(|(entry, sectors)| {
            expected = expected.resized(entry.number, sectors);
            // Told to tell the kernel, sfdisk would sleep, and sync every filesystem on the node.
            let sfdisk = Run::new(host, Tool::Sfdisk, held)
                .args(["--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never"])
                .args(["-N", &entry.number.to_string()])
                .arg(disk.path());
            sfdisk.input(&format!("start={}, size={sectors}\n", entry.start))?.output()?;
            check(host, &disk.block, partition.number, &expected)
        });
        if let Err(error) = written {
            let restored = snapshot.restore(host, &disk.block).map_or_else(
                |failure| format!("The old table, which is in the log, could not be restored: {failure}."),
                |()| "The old table was restored.".to_owned(),
            );
            return Err(Error::Malformed(format!("{restored} Writing the table on {name} failed: {error}")));
        }
    }
    // From here on the table stays: the layers above may already be using the new space.
    if partition.mapped {
        mapper::lengthen(host, own, size, held)
    } else {
        table::tell_kernel(disk, partition.number, partition.start, size)
    }
}

fn check(host: &Host, disk: &Block, number: u32, expected: &Table) -> host::Result<()> {
    match table::read(host, disk, number)?.0 {
        // The usable end moves with the disk's, which may have grown again meanwhile.
        Ok(found) if Table { usable_end: expected.usable_end, ..found.clone() } == *expected => Ok(()),
        Ok(found) => Err(Error::Malformed(format!("it reads back as {found}"))),
        Err(fault) => Err(Error::Malformed(format!("it now {fault}"))),
    }
}
