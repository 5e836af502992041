//! Reads a disk's partition table, strictly. Writing one is left to sfdisk.

use std::os::unix::fs::FileExt;

use super::{Context, Host, Result, device::OpenDevice, gpt, mbr, sysfs::Block};
use crate::model::{Bytes, Table};

/// The sectors that held a table, exactly as they were read.
#[derive(Debug, Default)]
pub struct Snapshot(Vec<(Bytes, Vec<u8>)>);

/// A disk in its own sectors, which remembers what was read.
pub(super) struct Sectors<'a> {
    read: &'a dyn Fn(Bytes, usize) -> Result<Vec<u8>>,
    pub size: Bytes,
    pub count: u64,
    snapshot: Snapshot,
}

impl Sectors<'_> {
    /// `None` if it would pass the disk's end.
    pub fn read(&mut self, sector: u64, length: usize) -> Result<Option<Vec<u8>>> {
        let bytes = self.peek(sector, length)?;
        self.snapshot.0.extend(bytes.clone().map(|bytes| (self.size.times(sector), bytes)));
        Ok(bytes)
    }

    /// For sectors that may be no part of the table, and so must never be restored.
    pub fn peek(&self, sector: u64, length: usize) -> Result<Option<Vec<u8>>> {
        let offset = self.size.times(sector);
        (offset + Bytes(length as u64) <= self.size.times(self.count)).then(|| (self.read)(offset, length)).transpose()
    }
}

/// The table, or what is wrong with it. `partition` is the one that the caller means to grow.
pub fn read(host: &Host, disk: &Block, partition: u32) -> Result<(Result<Table, String>, Snapshot)> {
    let device = OpenDevice::direct(host, disk)?;
    let size = disk.sector_size()?;
    let read = |offset, length| device.read(offset, length);
    let mut sectors = Sectors { read: &read, size, count: disk.size()?.count(size), snapshot: Snapshot::default() };
    let table = match sectors.read(0, 512)?.as_deref().and_then(mbr::BootRecord::parse) {
        None => Err("is missing, or is neither GPT nor MBR".to_owned()),
        Some(record) if record.is_hybrid() => Err("is a hybrid of GPT and MBR".to_owned()),
        Some(record) => match record.protected_sectors() {
            Some(protected) => gpt::read(&mut sectors, protected, partition)?,
            None => mbr::read(&mut sectors, &record)?,
        },
    };
    Ok((table, sectors.snapshot))
}

impl Snapshot {
    /// Writes back whatever differs now, from the disk's end to its start as sfdisk does.
    pub fn restore(&self, host: &Host, disk: &Block) -> Result<()> {
        let (reader, writer) = (OpenDevice::direct(host, disk)?, OpenDevice::writable(host, disk)?);
        let mut pieces: Vec<_> = self.0.iter().collect();
        pieces.sort_by_key(|(offset, _)| std::cmp::Reverse(*offset));
        for (offset, bytes) in pieces {
            if reader.read(*offset, bytes.len())? != *bytes {
                let written = writer.file.write_all_at(bytes, offset.0).and_then(|()| writer.file.sync_data());
                written.doing(format_args!("restore the table on {}", disk.display_name()))?;
            }
        }
        Ok(())
    }
}

/// Gives the kernel's partition a new size. The caller has checked that it is larger, and fits.
pub fn tell_kernel(disk: &OpenDevice, number: u32, start: Bytes, size: Bytes) -> Result<()> {
    super::ioctl::resize_partition(&disk.file, number, start, size)
        .doing(format_args!("resize partition {number} in the kernel"))
}
