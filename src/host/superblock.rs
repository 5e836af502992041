//! Filesystem superblocks, read through the device.

use crc::{CRC_32_ISCSI, Crc};

use super::{Error, Fields, Result, device::OpenDevice};
use crate::model::{Btrfs, BtrfsMember, BtrfsProfile, Bytes, Ext, Format, Xfs};

static CRC32C: Crc<u32> = Crc::<u32>::new(&CRC_32_ISCSI);

#[derive(Debug)]
pub struct Superblock {
    pub uuid: u128,
    pub format: Format,
    /// As far as the superblock tells, it was unmounted cleanly.
    pub clean: bool,
    /// It has no other device.
    pub whole: bool,
    /// What a mount must pass to leave its settings as they are.
    pub mount_options: Vec<&'static str>,
}

/// A mounted ext4 changes its superblock under the reader, so a bad checksum is read again.
pub fn read_ext(device: &OpenDevice) -> Result<Option<Superblock>> {
    for _ in 0..20 {
        let block = device.read(Bytes(1024), 1024)?;
        if block.le16(0x38) != 0xef53 {
            return Ok(None);
        }
        if let Some(superblock) = parse_ext(&block.array(0)) {
            return Ok(Some(superblock));
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    Err(Error::Malformed(format!(
        "the ext superblock on {} is invalid; unmount it and run e2fsck",
        device.block.display_name()
    )))
}

pub fn read_btrfs(device: &OpenDevice) -> Result<Option<Superblock>> {
    Ok(parse_btrfs(&device.read(Bytes(64 << 10), 4096)?.array(0)))
}

/// The one filesystem on a device. Two signatures are as good as none.
pub fn probe(device: &OpenDevice) -> Result<Option<Superblock>> {
    let xfs = parse_xfs(&device.read(Bytes(0), 512)?.array(0));
    let mut found = [read_ext(device)?, xfs, read_btrfs(device)?].into_iter().flatten();
    Ok(found.next().filter(|_| found.next().is_none()))
}

pub(super) fn parse_ext(block: &[u8; 1024]) -> Option<Superblock> {
    let (state, compat, incompat, ro_compat) = (block.le16(0x3a), block.le32(0x5c), block.le32(0x60), block.le32(0x64));
    let has_checksum = ro_compat & 0x400 != 0;
    if has_checksum && !CRC32C.checksum(&block[..0x3fc]) != block.le32(0x3fc) {
        return None;
    }
    let is_64bit = incompat & 0x80 != 0;
    let beyond_ext3 = incompat & !0x1e != 0 || ro_compat & !0x7 != 0;
    let offline_only = [(compat & 0x200, "it has sparse_super2"), (ro_compat & 0x200, "it has bigalloc")];
    let ext = Ext {
        name: if beyond_ext3 {
            "ext4"
        } else if compat & 0x4 != 0 {
            "ext3"
        } else {
            "ext2"
        },
        block_size: Bytes(1024 << Some(block.le32(0x18)).filter(|shift| *shift <= 6)?),
        blocks: u64::from(block.le32(0x4)) | if is_64bit { u64::from(block.le32(0x150)) << 32 } else { 0 },
        first_data_block: block.le32(0x14).into(),
        blocks_per_group: block.le32(0x20).into(),
        inodes_per_group: block.le32(0x28).into(),
        inode_size: block.le16(0x58).max(128).into(),
        descriptor_size: if is_64bit { block.le16(0xfe).into() } else { 32 },
        reserved_descriptor_blocks: block.le16(0xce).into(),
        is_64bit,
        sparse_super: ro_compat & 0x1 != 0,
        meta_bg: incompat & 0x10 != 0,
        has_errors: state & 0x2 != 0,
        offline_only: offline_only.into_iter().find(|(flag, _)| *flag != 0).map(|(_, cause)| cause),
    };
    let sane = ext.blocks_per_group > ext.first_data_block
        && ext.inodes_per_group > 0
        && (32..=1024).contains(&ext.descriptor_size);
    let needs_recovery = incompat & 0x4 != 0;
    sane.then(|| Superblock {
        uuid: u128::from_be_bytes(block.array(0x68)),
        format: Format::Ext(ext),
        clean: state == 0x1 && !needs_recovery,
        whole: true,
        mount_options: Vec::new(),
    })
}

/// Whether XFS is clean stands in its log, not here.
pub(super) fn parse_xfs(block: &[u8; 512]) -> Option<Superblock> {
    let be32 = |at| u64::from(u32::from_be_bytes(block.array(at)));
    let xfs =
        Xfs { block_size: Bytes(be32(4)), blocks: u64::from_be_bytes(block.array(8)), blocks_per_group: be32(84) };
    // A mount without its quota options discards the accounting, and the next one must redo it.
    let flags = u16::from_be_bytes(block.array(176));
    let quotas = [
        (0x1, 0x2, "uquota", "uqnoenforce"),
        (0x40, 0x80, "gquota", "gqnoenforce"),
        (0x8, 0x200, "pquota", "pqnoenforce"),
    ];
    let in_use = quotas.into_iter().filter(|(accounted, ..)| flags & accounted != 0);
    let mount_options = in_use.map(|(_, enforced, on, off)| if flags & enforced != 0 { on } else { off }).collect();
    let mkfs_in_progress = block[126] != 0;
    (block.starts_with(b"XFSB") && xfs.block_size.0 >= 512 && xfs.blocks_per_group > 0).then(|| Superblock {
        uuid: u128::from_be_bytes(block.array(32)),
        format: Format::Xfs(xfs),
        clean: !mkfs_in_progress,
        whole: true,
        mount_options,
    })
}

pub(super) fn parse_btrfs(block: &[u8; 4096]) -> Option<Superblock> {
    const ERROR_FLAG: u64 = 1 << 2;
    let (flags, log_root, devices, sector_size) =
        (block.le64(0x38), block.le64(0x60), block.le64(0x88), block.le32(0x90));
    let member = BtrfsMember { id: block.le64(0xc9), size: Bytes(block.le64(0xd1)) };
    (block[0x40..].starts_with(b"_BHRfS_M") && sector_size > 0).then(|| Superblock {
        uuid: u128::from_be_bytes(block.array(0x20)),
        format: Format::Btrfs(Btrfs {
            sector_size: Bytes(sector_size.into()),
            members: vec![member],
            profile: BtrfsProfile::Single,
        }),
        clean: flags & ERROR_FLAG == 0 && log_root == 0,
        whole: devices == 1,
        mount_options: Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ext4() -> [u8; 1024] {
        let mut block = [0; 1024];
        for (at, value) in [(0x4, 1000u32), (0x18, 2), (0x20, 32768), (0x28, 8192), (0x64, 0x400)] {
            block[at..at + 4].copy_from_slice(&value.to_le_bytes());
        }
        let checksum = !CRC32C.checksum(&block[..0x3fc]);
        block[0x3fc..].copy_from_slice(&checksum.to_le_bytes());
        block
    }

    #[test]
    fn xfs_is_mounted_with_the_quotas_that_it_had() {
        let mut block = [0; 512];
        block[..8].copy_from_slice(b"XFSB\0\0\x10\0");
        block[85] = 1;
        block[176..178].copy_from_slice(&0x060d_u16.to_be_bytes());
        assert_eq!(parse_xfs(&block).unwrap().mount_options, ["uqnoenforce", "pquota"]);
    }

    #[test]
    fn a_torn_ext4_superblock_is_not_believed() {
        let mut block = ext4();
        assert!(matches!(parse_ext(&block).unwrap().format, Format::Ext(Ext { blocks: 1000, .. })));
        block[0x5] ^= 1;
        assert!(parse_ext(&block).is_none());
    }
}
