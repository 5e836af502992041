//! GPT tables: both copies, and the difference between damage and a write that was cut short.
//!
//! sfdisk writes and syncs five pieces in turn: the backup's entries and header, the primary's
//! entries and header, and the protective MBR. A table is accepted if it is whole, or if stopping
//! between two such writes explains it.

use crc::{CRC_32_ISO_HDLC, Crc};

use super::{Fields, Result, filesystem::uuid_text, table::Sectors};
use crate::model::{Bytes, Entry, Scheme, Table};

pub const SIGNATURE: &[u8] = b"EFI PART";
const LARGEST_ARRAY: usize = 1 << 20;
static CRC32: Crc<u32, crc::Table<16>> = Crc::<u32, crc::Table<16>>::new(&CRC_32_ISO_HDLC);

/// A header that passes its checksum, and the entries that it points to, which may not.
struct Copy {
    sector: u64,
    other: u64,
    first_usable: u64,
    last_usable: u64,
    guid: String,
    array_sector: u64,
    entry_size: usize,
    array: Vec<u8>,
    valid: bool,
}

/// `protected` is the size in the protective MBR; `own` is the partition that is to grow.
pub fn read(disk: &mut Sectors, protected: u64, own: u32) -> Result<Result<Table, String>> {
    let damaged = |fault: &str| Ok(Err(fault.to_owned()));
    let last = disk.count - 1;
    let primary = Copy::read(disk, 1)?;
    let at_end = match &primary {
        Some(primary) if primary.valid && primary.other > last => return Ok(Ok(primary.table(disk, primary, false))),
        Some(primary) if primary.valid => primary.other == last,
        _ => true,
    };
    let backup = Copy::read(disk, primary.as_ref().filter(|_| !at_end).map_or(last, |primary| primary.other))?;
    let mbr_is_behind = at_end && protected < last.min(u32::MAX.into());

    let (good, unfinished) = match (&primary, &backup) {
        (Some(primary), Some(backup)) if primary.valid || backup.valid => {
            if !primary.agrees_with(backup, own) {
                return damaged("has two copies that differ");
            }
            let whole = primary.valid && backup.valid && primary.array == backup.array;
            let same_entries = primary.array == backup.array;
            // A header that fails to match entries which its twin shares was not yet written, if it is the primary's.
            if !whole && same_entries && primary.valid {
                return damaged("has a corrupt backup");
            }
            (if primary.valid { primary } else { backup }, !whole || mbr_is_behind)
        }
        (Some(only), None) | (None, Some(only)) if only.valid => {
            if !(at_end && (mbr_is_behind || only.left_a_backup_behind(disk)?)) {
                return damaged(if only.sector == 1 { "has no valid backup" } else { "has no valid primary copy" });
            }
            (only, true)
        }
        _ => return damaged("has no valid primary copy, and no backup at the disk's end"),
    };
    // sfdisk puts a primary array that it has to rebuild at sector 2.
    if good.sector != 1 && primary.as_ref().is_some_and(|primary| primary.array_sector != 2) {
        return damaged("has a corrupt primary copy in an unusual place");
    }
    Ok(Ok(good.table(disk, primary.as_ref().unwrap_or(good), unfinished)))
}

impl Copy {
    fn read(disk: &mut Sectors, sector: u64) -> Result<Option<Self>> {
        let Some(header) = disk.peek(sector, 512)?.filter(|header| is_header_at(header, sector)) else {
            return Ok(None);
        };
        let entry_size = header.le32(84) as usize;
        let length = entry_size.saturating_mul(header.le32(80) as usize);
        if entry_size < 128 || length == 0 || length > LARGEST_ARRAY {
            return Ok(None);
        }
        disk.read(sector, 512)?;
        Ok(disk.read(header.le64(72), length)?.map(|array| Self {
            sector,
            other: header.le64(32),
            first_usable: header.le64(40),
            last_usable: header.le64(48),
            guid: guid(&header, 56),
            array_sector: header.le64(72),
            entry_size,
            valid: CRC32.checksum(&array) == header.le32(88),
            array,
        }))
    }

    /// Whether the two differ in no more than where partition `own` ends.
    fn agrees_with(&self, other: &Self, own: u32) -> bool {
        let end = (own as usize).saturating_sub(1) * self.entry_size + 40;
        let same = |(at, (left, right)): (usize, (&u8, &u8))| left == right || (end..end + 8).contains(&at);
        (&self.guid, self.first_usable, self.entry_size, self.array.len())
            == (&other.guid, other.first_usable, other.entry_size, other.array.len())
            && self.array.iter().zip(&other.array).enumerate().all(same)
    }

    /// Whether this table's former backup lies just behind its partitions: the trace of a move.
    fn left_a_backup_behind(&self, disk: &Sectors) -> Result<bool> {
        let Some(start) = self.entries().iter().map(Entry::end).max() else { return Ok(false) };
        let sectors = Bytes::mib(2).count(disk.size).min((disk.count - 1).saturating_sub(start));
        let [length, step] =
            [disk.size.times(sectors), disk.size].map(|bytes| usize::try_from(bytes.0).unwrap_or(usize::MAX));
        let tail = disk.peek(start, length)?.unwrap_or_default();
        Ok(tail
            .chunks(step)
            .zip(start..)
            .any(|(header, sector)| is_header_at(header, sector) && guid(header, 56) == self.guid))
    }

    fn entries(&self) -> Vec<Entry> {
        let used = self.array.chunks(self.entry_size).zip(1..).filter(|(entry, _)| entry[..16] != [0; 16]);
        used.map(|(entry, number)| {
            let name: Vec<_> = (56..128).step_by(2).map(|at| entry.le16(at)).take_while(|unit| *unit != 0).collect();
            Entry {
                number,
                start: entry.le64(32),
                sectors: entry.le64(40).saturating_add(1).saturating_sub(entry.le64(32)),
                extended: false,
                attributes: format!(
                    "type={}, uuid={}, name={:?}, attrs={:#x}",
                    guid(entry, 0),
                    guid(entry, 16),
                    String::from_utf16_lossy(&name),
                    entry.le64(48)
                ),
            }
        })
        .collect()
    }

    fn table(&self, disk: &Sectors, primary: &Self, unfinished: bool) -> Table {
        let array_sector = if primary.sector == 1 { primary.array_sector } else { 2 };
        let backup_sectors = (self.array.len() as u64).div_ceil(disk.size.0) + 1;
        let must_move = self.sector.max(self.other) < disk.count - 1;
        Table {
            scheme: Scheme::Gpt,
            sector_size: disk.size,
            layout: format!(
                "label: gpt; label-id: {}; first-lba: {}; table-length: {}; table-lba: {array_sector}",
                self.guid,
                self.first_usable,
                self.array.len() / self.entry_size
            ),
            usable_end: disk.count.saturating_sub(backup_sectors).min(if must_move {
                u64::MAX
            } else {
                self.last_usable.saturating_add(1)
            }),
            entries: self.entries(),
            boot_records: Vec::new(),
            unfinished,
        }
    }
}

fn is_header_at(header: &[u8], sector: u64) -> bool {
    let length = header.le32(12) as usize;
    if !header.starts_with(SIGNATURE) || !(92..=512).contains(&length) || header.le64(24) != sector {
        return false;
    }
    let mut blanked = header[..length].to_vec();
    blanked[16..20].fill(0);
    CRC32.checksum(&blanked) == header.le32(16)
}

/// A GUID's first three fields are little-endian.
fn guid(bytes: &[u8], at: usize) -> String {
    let mut guid: [u8; 16] = bytes.array(at);
    for field in [0..4, 4..6, 6..8] {
        guid[field].reverse();
    }
    uuid_text(u128::from_be_bytes(guid)).to_uppercase()
}
