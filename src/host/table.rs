//! Reads a disk's partition table, strictly, and copies its sectors. Editing one is left to sfdisk.

use std::{fs::File, os::unix::fs::FileExt};

use super::{Context, Host, Result, device::OpenDevice, gpt, mbr, sysfs::Block, tool::scratch};
use crate::model::{Bytes, Table};

/// The table, or what is wrong with it, and the sectors that it was read from.
pub type Reading = (Result<Table, String>, Snapshot);

/// The sectors that held a table, exactly as they were read, and in that order.
#[derive(Debug)]
pub struct Snapshot {
    sector_size: Bytes,
    disk_size: Bytes,
    pieces: Vec<(Bytes, Vec<u8>)>,
}

/// A disk in its own sectors, which remembers what was read.
pub(super) struct Sectors<'a> {
    read: &'a dyn Fn(Bytes, usize) -> Result<Vec<u8>>,
    pub size: Bytes,
    pub count: u64,
    pieces: Vec<(Bytes, Vec<u8>)>,
}

impl Sectors<'_> {
    /// `None` if it would pass the disk's end.
    pub fn read(&mut self, sector: u64, length: usize) -> Result<Option<Vec<u8>>> {
        let whole = self.peek(sector, length.next_multiple_of(usize::try_from(self.size.0).unwrap_or(1)))?;
        let wanted = whole.as_ref().map(|bytes| bytes[..length].to_vec());
        self.pieces.extend(whole.map(|bytes| (self.size.times(sector), bytes)));
        Ok(wanted)
    }

    /// For sectors that may be no part of the table, and so must never be written back.
    pub fn peek(&self, sector: u64, length: usize) -> Result<Option<Vec<u8>>> {
        let offset = self.size.times(sector);
        (offset + Bytes(length as u64) <= self.size.times(self.count)).then(|| (self.read)(offset, length)).transpose()
    }
}

/// `partition` is the one that the caller means to grow.
pub fn read(host: &Host, disk: &Block, partition: u32) -> Result<Reading> {
    let device = OpenDevice::direct(host, disk)?;
    parse(&|offset, length| device.read(offset, length), disk.sector_size()?, disk.size()?, partition)
}

pub(super) fn parse(
    read: &dyn Fn(Bytes, usize) -> Result<Vec<u8>>,
    sector_size: Bytes,
    disk_size: Bytes,
    partition: u32,
) -> Result<Reading> {
    let mut sectors = Sectors { read, size: sector_size, count: disk_size.count(sector_size), pieces: Vec::new() };
    let table = match sectors.read(0, 512)?.as_deref().and_then(mbr::BootRecord::parse) {
        None => Err("is missing, or is neither GPT nor MBR".to_owned()),
        Some(record) if record.is_hybrid() => Err("is a hybrid of GPT and MBR".to_owned()),
        Some(record) => match record.protected_sectors() {
            Some(protected) => gpt::read(&mut sectors, protected, partition)?,
            None => mbr::read(&mut sectors, &record)?,
        },
    };
    Ok((table, Snapshot { sector_size, disk_size, pieces: sectors.pieces }))
}

impl Snapshot {
    /// Writes those sectors that differ on the disk, and no others. Last read is first written,
    /// which is sfdisk's order too, so a crash leaves a state that [`gpt`] knows.
    pub fn write(&self, host: &Host, disk: &Block) -> Result<()> {
        let device = OpenDevice::writable(host, disk)?;
        for (offset, bytes) in self.pieces.iter().rev() {
            if device.read(*offset, bytes.len())? != *bytes {
                device.write(*offset, bytes)?;
            }
        }
        Ok(())
    }

    /// Whether some partition has data in the same memory page as a sector of the table.
    ///
    /// sfdisk writes through the whole disk's page cache, which knows nothing of what was written
    /// through a partition. On such a disk it would put stale data back over live data.
    pub fn shares_a_page_with_data(&self, table: &Table) -> bool {
        let (page, sector) = (Bytes(procfs::page_size()), self.sector_size);
        let new_backup =
            (table.scheme == crate::model::Scheme::Gpt).then(|| (sector.times(table.usable_end), self.disk_size));
        let mut written =
            self.pieces.iter().map(|(offset, bytes)| (*offset, *offset + Bytes(bytes.len() as u64))).chain(new_backup);
        written.any(|(start, end)| {
            let (start, end) = (start.floor(page), page.times(end.0.div_ceil(page.0)));
            table
                .entries
                .iter()
                .any(|entry| !entry.extended && sector.times(entry.start) < end && start < sector.times(entry.end()))
        })
    }

    /// A sparse file in memory, as large as the disk, that holds the table alone.
    pub fn stage(&self) -> Result<File> {
        let file = scratch()?;
        file.set_len(self.disk_size.0).doing("size a copy of the table")?;
        self.pieces
            .iter()
            .try_for_each(|(offset, bytes)| file.write_all_at(bytes, offset.0))
            .doing("copy the table")?;
        Ok(file)
    }

    /// Reads what has become of a file from [`Self::stage`].
    pub fn read_staged(&self, file: &File, partition: u32) -> Result<Reading> {
        let read = |offset: Bytes, length| {
            let mut bytes = vec![0; length];
            file.read_exact_at(&mut bytes, offset.0).map(|()| bytes).doing("read the copy of the table")
        };
        parse(&read, self.sector_size, self.disk_size, partition)
    }
}

/// Gives the kernel's partition a new size. The caller has checked that it is larger, and fits.
pub fn tell_kernel(disk: &OpenDevice, number: u32, start: Bytes, size: Bytes) -> Result<()> {
    super::ioctl::resize_partition(&disk.file, number, start, size)
        .doing(format_args!("resize partition {number} in the kernel"))
}
