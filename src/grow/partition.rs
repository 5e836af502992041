//! Grows a partition on a disk that is in use: the table first, checked, and then the kernel.

use std::{fs::File, os::fd::AsRawFd, path::Path};

use crate::{
    host::{
        self, Error, Host,
        device::OpenDevice,
        mapper,
        sysfs::Block,
        table::{self, Reading, Snapshot},
        tool::Run,
    },
    model::{Bytes, Entry, Partition, Table, Tool},
};

struct Editor<'a> {
    host: &'a Host,
    disk: &'a OpenDevice,
    held: &'a [&'a File],
    /// The volume's own partition.
    number: u32,
}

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
        if let Err(error) = (Editor { host, disk, held, number: entry.number }).extend(&old, &snapshot, entry, sectors)
        {
            let restored = snapshot.write(host, &disk.block).map_or_else(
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

impl Editor<'_> {
    fn extend(&self, old: &Table, snapshot: &Snapshot, entry: &Entry, sectors: u64) -> host::Result<()> {
        let staged = snapshot.shares_a_page_with_data(old).then(|| snapshot.stage()).transpose()?;
        if staged.is_some() && old.sector_size != Bytes(512) {
            // sfdisk takes a file to have 512-byte sectors.
            return Err(Error::Malformed(
                "on this kernel's large pages it lies too close to live data to be written safely".to_owned(),
            ));
        }
        let end = entry.start + sectors;
        let container = old.container_of(entry).filter(|container| container.end() < end);
        let mut expected = old.clone();
        for (entry, sectors) in
            container.map(|container| (container, end - container.start)).into_iter().chain([(entry, sectors)])
        {
            expected = expected.resized(entry.number, sectors);
            if let Some(copy) = &staged {
                self.sfdisk(Path::new(&format!("/proc/self/fd/{}", copy.as_raw_fd())), &[copy], entry, sectors)?;
                check(snapshot.read_staged(copy, self.number)?, &expected)?.write(self.host, &self.disk.block)?;
            } else {
                self.disk.forget_cache()?;
                self.sfdisk(self.disk.path(), self.held, entry, sectors)?;
            }
            check(table::read(self.host, &self.disk.block, self.number)?, &expected)?;
        }
        Ok(())
    }

    fn sfdisk(&self, target: &Path, held: &[&File], entry: &Entry, sectors: u64) -> host::Result<()> {
        // Told to tell the kernel, sfdisk would sleep, and sync every filesystem on the node.
        let sfdisk = Run::new(self.host, Tool::Sfdisk, held)
            .args(["--quiet", "--no-reread", "--no-tell-kernel", "--wipe=never", "--wipe-partitions=never"])
            .args(["-N", &entry.number.to_string()])
            .arg(target);
        sfdisk.input(&format!("start={}, size={sectors}\n", entry.start))?.output().map(drop)
    }
}

fn check((found, snapshot): Reading, expected: &Table) -> host::Result<Snapshot> {
    match found {
        // The usable end moves with the disk's, which may have grown again meanwhile.
        Ok(found) if Table { usable_end: expected.usable_end, ..found.clone() } == *expected => Ok(snapshot),
        Ok(found) => Err(Error::Malformed(format!("it reads back as {found}"))),
        Err(fault) => Err(Error::Malformed(format!("it now {fault}"))),
    }
}
