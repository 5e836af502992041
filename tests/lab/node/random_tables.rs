//! A growth changes only what it must: whole disks, compared byte for byte, over seeded random tables.
//!
//! The tables are built here from the formats' definitions, with none of the product's code.

use std::{fs, ops::Range, os::unix::fs::FileExt};

use crc::{CRC_32_ISO_HDLC, Crc};
use fastrand::Rng;

use crate::harness::{Lab, MIB};

const CRC32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);
const CASES: u64 = 24;
/// The volume's partition. It is the last on the disk, and holds the smallest btrfs that there is.
const VOLUME_START: usize = 6 << 20;
const VOLUME_LENGTH: usize = 17 << 20;
const OLD_SIZE: usize = 24 << 20;

/// A disk's contents, and what a growth of partition `own` may change in them.
struct Image {
    bytes: Vec<u8>,
    sector: usize,
    own: usize,
    may_change: Vec<Range<usize>>,
    /// For a GPT: where the primary entries are.
    entries: Option<Range<usize>>,
}

fn put(bytes: &mut [u8], at: usize, value: usize, width: usize) {
    bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
}

impl Image {
    /// Random throughout, as if boot code lay in every gap.
    fn new(random: &mut Rng) -> Self {
        let mut bytes = vec![0; OLD_SIZE];
        random.fill(&mut bytes[..VOLUME_START]);
        random.fill(&mut bytes[VOLUME_START + VOLUME_LENGTH..]);
        let sector = if random.u8(..4) == 0 { 4096 } else { 512 };
        Self {
            bytes,
            sector,
            own: 0,
            may_change: Vec::new(),
            entries: None,
        }
    }

    /// Empties the four slots of the boot record at byte `at`. They keep stray cylinder numbers.
    fn boot_record(&mut self, at: usize) {
        for slot in (at + 446..).step_by(16).take(4) {
            (self.bytes[slot], self.bytes[slot + 4]) = (0, 0);
            self.bytes[slot + 8..slot + 16].fill(0);
        }
        self.bytes[at + 510..at + 512].copy_from_slice(&[0x55, 0xaa]);
    }

    /// Fills a slot of the boot record at `at`, and returns where it records its end. `extent` is in bytes.
    fn slot(
        &mut self,
        random: &mut Rng,
        at: usize,
        index: usize,
        kind: u8,
        extent: Range<usize>,
    ) -> [Range<usize>; 2] {
        let slot = at + 446 + 16 * index;
        (self.bytes[slot], self.bytes[slot + 4]) = (if random.bool() { 0x80 } else { 0 }, kind);
        put(&mut self.bytes, slot + 8, extent.start / self.sector, 4);
        put(&mut self.bytes, slot + 12, extent.len() / self.sector, 4);
        [slot + 5..slot + 8, slot + 12..slot + 16]
    }

    fn mbr(mut self, random: &mut Rng) -> Self {
        let mib = 1 << 20;
        let mut order = [0, 1, 2, 3];
        random.shuffle(&mut order);
        self.boot_record(0);
        let odd_kind = [0x0c, 0xda, 0xef, 0x27][random.usize(..4)];
        self.slot(random, 0, order[0], odd_kind, 63 * self.sector..mib);
        let volume = VOLUME_START..VOLUME_START + VOLUME_LENGTH;
        if random.bool() {
            let end = self.slot(random, 0, order[1], 0x83, volume);
            self.may_change.extend(end);
            self.own = order[1] + 1;
            return self;
        }
        let (first, second) = (2 * mib, VOLUME_START - random.usize(1..64) * self.sector);
        let extended_kind = [0x05, 0x0f, 0x85][random.usize(..3)];
        let container_end = self.slot(random, 0, order[1], extended_kind, first..volume.end);
        self.boot_record(first);
        self.slot(random, first, 0, 0x82, self.sector..mib);
        self.slot(random, first, 1, 0x05, second - first..volume.end - first);
        self.boot_record(second);
        let end = self.slot(
            random,
            second,
            0,
            0x83,
            volume.start - second..volume.end - second,
        );
        self.may_change.extend(container_end.into_iter().chain(end));
        Self { own: 6, ..self }
    }

    fn gpt(mut self, random: &mut Rng) -> Self {
        let (sector, last) = (self.sector, OLD_SIZE / self.sector - 1);
        self.boot_record(0);
        let protective = if random.bool() { 0 } else { random.usize(..4) };
        let end = self.slot(random, 0, protective, 0xee, sector..OLD_SIZE);
        if random.u8(..4) == 0 {
            self.bytes[end[1].clone()].fill(0xff);
        }
        self.may_change.extend(end);

        // Unused entries keep stray bytes, and used ones have any flags and a name that is no valid UTF-16.
        let count = [128, 128, 4, 52, 56, 256][random.usize(..6)];
        let mut entries = vec![0; count * 128];
        random.fill(&mut entries);
        entries
            .chunks_mut(128)
            .for_each(|entry| entry[..16].fill(0));
        let own = random.usize(..count.min(12));
        let other = (own + random.usize(1..count)) % count;
        for (index, extent) in [
            (own, VOLUME_START..VOLUME_START + VOLUME_LENGTH),
            (other, (3 << 20) + sector..4 << 20),
        ] {
            random.fill(&mut entries[index * 128..][..16]);
            put(&mut entries, index * 128 + 32, extent.start / sector, 8);
            put(&mut entries, index * 128 + 40, extent.end / sector - 1, 8);
        }
        // Some boards boot from the sectors behind the header, and have the entries further on.
        let first_array = if random.u8(..3) == 0 {
            (2 << 20) / sector
        } else {
            2
        };
        let array_sectors = entries.len().div_ceil(sector);
        let guid = random.u128(..).to_le_bytes();
        for (own_sector, other_sector, array) in
            [(1, last, first_array), (last, 1, last - array_sectors)]
        {
            self.bytes[array * sector..][..entries.len()].copy_from_slice(&entries);
            let header = &mut self.bytes[own_sector * sector..][..92];
            header[..24].copy_from_slice(b"EFI PART\0\0\x01\0\x5c\0\0\0\0\0\0\0\0\0\0\0");
            header[56..72].copy_from_slice(&guid);
            let usable = (first_array + array_sectors, last - array_sectors - 1);
            for (at, value) in [
                (24, own_sector),
                (32, other_sector),
                (40, usable.0),
                (48, usable.1),
                (72, array),
            ] {
                put(header, at, value, 8);
            }
            for (at, value) in [
                (80, count),
                (84, 128),
                (88, CRC32.checksum(&entries) as usize),
            ] {
                put(header, at, value, 4);
            }
            put(header, 16, CRC32.checksum(header) as usize, 4);
        }
        // The two checksums, the backup's place, the last usable sector, and the partition's end.
        let fields =
            [16..20, 88..92, 32..40, 48..56].map(|field| sector + field.start..sector + field.end);
        let own_end = first_array * sector + own * 128 + 40;
        self.may_change.extend(fields);
        self.may_change.push(own_end..own_end + 8);
        Self {
            own: own + 1,
            entries: Some(first_array * sector..first_array * sector + entries.len()),
            ..self
        }
    }
}

/// Checks the new backup of a GPT against the primary copy, and returns where it begins.
fn check_backup(disk: &[u8], sector: usize, entries: Range<usize>) -> usize {
    let start = disk.len() - sector - entries.len().next_multiple_of(sector);
    assert!(
        disk[start..][..entries.len()] == disk[entries.clone()],
        "the two copies have other entries"
    );
    for at in [sector, disk.len() - sector] {
        let mut header = disk[at..at + 92].to_vec();
        header[16..20].fill(0);
        assert_eq!(
            disk[at + 16..at + 20],
            CRC32.checksum(&header).to_le_bytes()
        );
        assert_eq!(
            disk[at + 88..at + 92],
            CRC32.checksum(&disk[entries.clone()]).to_le_bytes()
        );
        assert_eq!(
            disk[at + 48..at + 56],
            (start / sector - 1).to_le_bytes(),
            "the last usable sector"
        );
    }
    start
}

fn only_what_must_change_does(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let blank = Image::new(&mut random);
    let Image {
        bytes,
        sector,
        own,
        mut may_change,
        entries,
    } = if seed.is_multiple_of(3) {
        blank.mbr(&mut random)
    } else {
        blank.gpt(&mut random)
    };
    let new_size = OLD_SIZE + (2 << 20) + random.usize(..1024) * 4096;
    let lab = Lab::here();
    let path = format!("{}/a.img", lab.dir);
    fs::write(&path, bytes).unwrap();
    lab.sh(&format!(
        "attach a --sector-size {sector}; undo detach a; addpart $(readlink a) {own} {} {}; ln -s $(readlink a)p{own} volume
        format volume btrfs --mixed -K; mounted volume mnt; sync mnt; resize a {new_size}",
        VOLUME_START / 512,
        VOLUME_LENGTH / 512
    ));
    let mut tail = vec![0; new_size - OLD_SIZE];
    random.fill(&mut tail);
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .write_all_at(&tail, OLD_SIZE as u64)
        .unwrap();
    let before = fs::read(&path).unwrap();

    // The kernel resizes no btrfs this small, so the partition's new part holds still for the comparison.
    assert_eq!(lab.verdict("volgrow grow mnt").layers(), ["partition"]);

    let after = fs::read(&path).unwrap();
    may_change.push(VOLUME_START..VOLUME_START + VOLUME_LENGTH);
    may_change.extend(entries.map(|entries| check_backup(&after, sector, entries)..new_size));
    let mut masked = after.clone();
    may_change
        .into_iter()
        .for_each(|range| masked[range.clone()].copy_from_slice(&before[range]));
    let stray = || {
        (0..new_size)
            .filter(|at| masked[*at] != before[*at])
            .take(20)
            .collect::<Vec<_>>()
    };
    assert!(
        masked == before,
        "seed {seed} changed the bytes at {:?}",
        stray()
    );

    let size = lab.size("volume");
    assert!(size + 2 * MIB > (new_size - VOLUME_START) as u64);
    assert_eq!(
        lab.number(&format!(
            "partx --noheadings --bytes --output SIZE --nr {own} $(readlink a)"
        )),
        size
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_growth_changes_only_the_partitions_end_the_backups_place_and_checksums() {
    for seed in 0..CASES {
        eprintln!("seed {seed}");
        only_what_must_change_does(seed);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_boot_flag_of_a_protective_mbr_stays() {
    let lab = Lab::here();
    lab.sh("disk a 1G; partition a 'label: gpt' ,; printf '\\200' | dd of=a bs=1 seek=446 conv=fsync status=none
        format a1 xfs; mounted a1 mnt; resize a 2G; head -c 512 a >before");
    lab.verdict("volgrow grow mnt").is("grown", "");
    let differing = lab.sh("dd if=a count=1 iflag=direct status=none | { cmp -l before - || true; } | cut -c1-4 | xargs");
    assert_eq!(
        differing, "461",
        "only the third byte of the protective entry's length, counted from 1"
    );
}
