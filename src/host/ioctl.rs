//! The ioctls and quotactl. This is the only `unsafe` code.
#![allow(unsafe_code)]

use std::{
    fs::File,
    io,
    mem::offset_of,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
    time::Duration,
};

use linux_raw_sys::{
    general::fsxattr,
    ioctl::{
        DM_DEV_SUSPEND, DM_TABLE_CLEAR, DM_TABLE_STATUS, FS_IOC_FSGETXATTR, FS_IOC_GETFSLABEL,
        FS_IOC_SETFSLABEL, NVME_IOCTL_ADMIN_CMD,
    },
};
use nix::{
    NixPath, errno::Errno, libc, request_code_none, request_code_read, request_code_readwrite,
    sys::ioctl::ioctl_num_type,
};
use tokio::io::{Interest, unix::AsyncFd};
use zeroize::Zeroizing;

use super::Fields;
use crate::model::{Bytes, DeviceId, Xfs};
use linux_raw_sys::general::FS_XFLAG_PROJINHERIT;

/// Hands a descriptor to the runtime's poller.
pub fn poll(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the AsyncFd owns the descriptor, so it stays open and the same.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}

/// # Safety
///
/// `argument` must be as large as `request` expects, and any pointer in it must be valid.
unsafe fn call<T: ?Sized>(
    file: &File,
    request: ioctl_num_type,
    argument: &mut T,
) -> nix::Result<libc::c_int> {
    // SAFETY: the caller vouches for the argument, and `file` keeps the descriptor open.
    Errno::result(unsafe {
        libc::ioctl(
            file.as_raw_fd(),
            request,
            std::ptr::from_mut(argument).cast::<u8>(),
        )
    })
}

/// Calls an ioctl whose argument is `N` bytes of plain data.
fn exchange<const N: usize>(
    file: &File,
    request: ioctl_num_type,
    mut argument: [u8; N],
) -> nix::Result<[u8; N]> {
    assert_eq!(
        request >> nix::sys::ioctl::SIZESHIFT & nix::sys::ioctl::SIZEMASK,
        N as ioctl_num_type
    );
    // SAFETY: the request encodes the argument's size, checked above, and no caller's holds a pointer.
    unsafe { call(file, request, &mut argument) }?;
    Ok(argument)
}

/// Sets the attribute that `chattr +C` does, and clears the others. It works only on an empty file of btrfs.
pub fn forbid_copy_on_write(file: &File) -> nix::Result<()> {
    // The request encodes a long, of which the kernel reads an int.
    let flags = libc::c_long::from(linux_raw_sys::general::FS_NOCOW_FL).to_le_bytes();
    exchange(
        file,
        linux_raw_sys::ioctl::FS_IOC_SETFLAGS as ioctl_num_type,
        flags,
    )
    .map(drop)
}

fn u32_at(bytes: &[u8], at: usize) -> u64 {
    u32::from_ne_bytes(bytes.array(at)).into()
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from_ne_bytes(bytes.array(at))
}

/// XFS_IOC_FSGEOMETRY_V1: the UUID and geometry. The superblock on disk is stale while mounted.
pub fn xfs_geometry(mount: &File) -> io::Result<(u128, Xfs)> {
    let reply = exchange(mount, request_code_read!(b'X', 100, 112), [0; 112])?;
    let xfs = Xfs {
        block_size: Bytes(u32_at(&reply, 0)),
        blocks_per_group: u32_at(&reply, 8),
        blocks: u64_at(&reply, 32),
        has_outdated_copies: false,
    };
    Ok((u128::from_be_bytes(reply.array(64)), xfs))
}

/// FS_IOC_SETFSLABEL, with the label that the filesystem has.
pub fn set_same_label(mount: &File) -> io::Result<()> {
    let label = exchange(mount, FS_IOC_GETFSLABEL.into(), [0; 256])?;
    exchange(mount, FS_IOC_SETFSLABEL.into(), label)?;
    Ok(())
}

pub struct Project {
    pub id: u32,
    /// What is made in this directory gets the same ID.
    pub is_inherited: bool,
}

/// FS_IOC_FSGETXATTR: a file's project.
pub fn project(file: &File) -> io::Result<Project> {
    let reply = exchange(file, FS_IOC_FSGETXATTR.into(), [0; size_of::<fsxattr>()])?;
    let field = |offset| u32::from_ne_bytes(reply.array(offset));
    Ok(Project {
        id: field(offset_of!(fsxattr, fsx_projid)),
        is_inherited: field(offset_of!(fsxattr, fsx_xflags)) & FS_XFLAG_PROJINHERIT != 0,
    })
}

/// BTRFS_IOC_INO_LOOKUP: the ID of the subvolume that a file is in.
pub fn btrfs_subvolume(file: &File) -> io::Result<u64> {
    // With no tree named, and the number that each subvolume's top directory has, it tells only the tree.
    const TOP_DIRECTORY: u64 = 256;
    let mut request = [0; 4096];
    request[8..16].copy_from_slice(&TOP_DIRECTORY.to_ne_bytes());
    Ok(u64_at(
        &exchange(file, request_code_readwrite!(0x94, 18, 4096), request)?,
        0,
    ))
}

/// Q_GETQUOTA or Q_SETQUOTA for a project of the filesystem on `device`. XFS answers these too.
pub fn project_quota(
    device: &Path,
    command: libc::c_int,
    project: u32,
    quota: &mut libc::dqblk,
) -> io::Result<()> {
    assert!([libc::Q_GETQUOTA, libc::Q_SETQUOTA].contains(&command));
    // SAFETY: both commands take a dqblk.
    Ok(unsafe { quotactl(device, command, project, quota) }?)
}

/// Q_XGETQSTATV: whether the filesystem on `device` enforces project quotas. ext4 answers this too.
pub fn enforces_project_quotas(device: &Path) -> io::Result<bool> {
    const Q_XGETQSTATV: libc::c_int = 0x5808;
    const FS_QUOTA_PDQ_ENFD: u16 = 1 << 5;
    // This is `fs_quota_statv`. It starts with its version, and has its flags at byte 2.
    let mut state = [0u8; 160];
    state[0] = 1;
    // SAFETY: the buffer is as large as that version of the structure, which holds no pointer.
    match unsafe { quotactl(device, Q_XGETQSTATV, 0, &mut state) } {
        // No kind of quota is on, or the kernel has none.
        Err(Errno::ENOSYS | Errno::ESRCH | Errno::EINVAL) => Ok(false),
        result => Ok(result.map(|()| u16::from_ne_bytes(state.array(2)) & FS_QUOTA_PDQ_ENFD != 0)?),
    }
}

/// # Safety
///
/// `argument` must be what `command` expects.
unsafe fn quotactl<T>(
    device: &Path,
    command: libc::c_int,
    project: u32,
    argument: &mut T,
) -> nix::Result<()> {
    const PRJQUOTA: libc::c_int = 2;
    let (command, project) = (libc::QCMD(command, PRJQUOTA), project.cast_signed());
    let result = device.with_nix_path(|device| {
        // SAFETY: the caller vouches for the argument, and it and the path outlive the call.
        unsafe {
            libc::quotactl(
                command,
                device.as_ptr(),
                project,
                std::ptr::from_mut(argument).cast(),
            )
        }
    })?;
    Errno::result(result).map(drop)
}

pub struct BtrfsInfo {
    pub uuid: u128,
    pub devices: u64,
    /// The devices' IDs start at 1, and a device that was removed leaves a gap.
    pub highest_id: u64,
    pub node_size: Bytes,
    pub sector_size: Bytes,
}

/// BTRFS_IOC_FS_INFO.
pub fn btrfs_info(mount: &File) -> io::Result<BtrfsInfo> {
    let reply = exchange(mount, request_code_read!(0x94, 31, 1024), [0; 1024])?;
    Ok(BtrfsInfo {
        highest_id: u64_at(&reply, 0),
        devices: u64_at(&reply, 8),
        uuid: u128::from_be_bytes(reply.array(16)),
        node_size: Bytes(u32_at(&reply, 32)),
        sector_size: Bytes(u32_at(&reply, 36)),
    })
}

pub struct BtrfsDevice {
    /// How much of the device the filesystem takes.
    pub size: Bytes,
    /// How much of that has been given to chunks.
    pub allocated: Bytes,
}

/// BTRFS_IOC_DEV_INFO. It fails with ENODEV if no device has this ID.
pub fn btrfs_device(mount: &File, id: u64) -> io::Result<BtrfsDevice> {
    let mut request = [0; 4096];
    request[..8].copy_from_slice(&id.to_ne_bytes());
    let reply = exchange(mount, request_code_readwrite!(0x94, 30, 4096), request)?;
    Ok(BtrfsDevice {
        allocated: Bytes(u64_at(&reply, 24)),
        size: Bytes(u64_at(&reply, 32)),
    })
}

/// All chunks of one type and profile, or the global reserve. Its sizes count one copy.
pub struct BtrfsSpace {
    pub flags: u64,
    pub size: Bytes,
    pub used: Bytes,
}

/// BTRFS_IOC_SPACE_INFO: what `btrfs filesystem df` prints.
pub fn btrfs_spaces(mount: &File) -> io::Result<Vec<BtrfsSpace>> {
    // This is `btrfs_ioctl_space_args`: the number of slots, the number that were filled, and the slots.
    const HEADER: usize = 16;
    const SLOT: usize = 24;
    /// More than there are pairs of a type and a profile.
    const SLOTS: usize = 64;
    let mut buffer = [0u8; HEADER + SLOTS * SLOT];
    buffer[..8].copy_from_slice(&(SLOTS as u64).to_ne_bytes());
    let request = request_code_readwrite!(0x94, 20, HEADER);
    // SAFETY: the header states how many slots follow it, and none of them holds a pointer.
    unsafe { call(mount, request, &mut buffer) }?;
    let slots = buffer[HEADER..].chunks_exact(SLOT);
    let filled = slots.zip(0..u64_at(&buffer, 8));
    let spaces = filled.map(|(slot, _)| BtrfsSpace {
        flags: u64_at(slot, 0),
        size: Bytes(u64_at(slot, 8)),
        used: Bytes(u64_at(slot, 16)),
    });
    Ok(spaces.collect())
}

/// BLKPG_RESIZE_PARTITION. The kernel checks that `start` is unchanged, but would also shrink.
pub fn resize_partition(disk: &File, number: u32, start: Bytes, size: Bytes) -> io::Result<()> {
    #[repr(C)]
    struct Partition {
        start: u64,
        length: u64,
        number: u32,
        unused_names: [u8; 128],
    }
    #[repr(C)]
    struct Request {
        operation: libc::c_int,
        flags: libc::c_int,
        unused_length: libc::c_int,
        partition: *mut Partition,
    }
    let mut partition = Partition {
        start: start.0,
        length: size.0,
        number,
        unused_names: [0; 128],
    };
    let mut request = Request {
        operation: 3,
        flags: 0,
        unused_length: 0,
        partition: &raw mut partition,
    };
    // SAFETY: these are blkpg_ioctl_arg and blkpg_partition, and `partition` outlives the call.
    unsafe { call(disk, request_code_none!(0x12, 105), &mut request) }?;
    Ok(())
}

/// How a SCSI command ended.
pub enum ScsiAnswer {
    Data(Vec<u8>),
    /// The sense data is empty where the disk sent none, or was not reached.
    Failed {
        sense: Vec<u8>,
    },
}

/// SG_IO: sends a SCSI command that reads up to `length` bytes. The kernel does not retry it.
pub fn scsi_read(
    disk: &File,
    command: &[u8],
    length: usize,
    timeout: Duration,
) -> io::Result<ScsiAnswer> {
    const SG_IO: ioctl_num_type = 0x2285;
    const SG_DXFER_FROM_DEV: libc::c_int = -3;
    const SG_INFO_CHECK: libc::c_uint = 1;
    /// `sg_io_hdr` in <scsi/sg.h>, which is not among the kernel's exported headers.
    #[repr(C)]
    #[derive(Default)]
    struct Header {
        interface_id: libc::c_int,
        dxfer_direction: libc::c_int,
        cmd_len: u8,
        mx_sb_len: u8,
        iovec_count: u16,
        dxfer_len: libc::c_uint,
        dxferp: *mut u8,
        cmdp: *const u8,
        sbp: *mut u8,
        timeout: libc::c_uint,
        flags: libc::c_uint,
        pack_id: libc::c_int,
        usr_ptr: *mut u8,
        status: u8,
        masked_status: u8,
        msg_status: u8,
        sb_len_wr: u8,
        host_status: u16,
        driver_status: u16,
        resid: libc::c_int,
        duration: libc::c_uint,
        info: libc::c_uint,
    }
    let (mut data, mut sense) = (vec![0; length], vec![0; u8::MAX.into()]);
    let mut header = Header {
        interface_id: b'S'.into(),
        dxfer_direction: SG_DXFER_FROM_DEV,
        cmd_len: command.len().try_into().map_err(io::Error::other)?,
        mx_sb_len: u8::MAX,
        dxfer_len: length.try_into().map_err(io::Error::other)?,
        dxferp: data.as_mut_ptr(),
        cmdp: command.as_ptr(),
        sbp: sense.as_mut_ptr(),
        timeout: timeout.as_millis().try_into().unwrap_or(libc::c_uint::MAX),
        ..Header::default()
    };
    // SAFETY: the header states each buffer's true length, and all three outlive the call.
    unsafe { call(disk, SG_IO, &mut header) }?;
    if header.info & SG_INFO_CHECK != 0 {
        sense.truncate(header.sb_len_wr.into());
        return Ok(ScsiAnswer::Failed { sense });
    }
    data.truncate(length.saturating_sub(header.resid.try_into().unwrap_or(0)));
    Ok(ScsiAnswer::Data(data))
}

/// NVME_IOCTL_ADMIN_CMD: the Identify Namespace data, within the driver's own time limit.
pub fn nvme_identify_namespace(disk: &File, namespace: u32) -> io::Result<Vec<u8>> {
    const IDENTIFY: u8 = 0x06;
    const LENGTH: u32 = 4096;
    /// `nvme_passthru_cmd` in <linux/nvme_ioctl.h>. With `cdw10` at 0, Identify describes a namespace.
    #[repr(C)]
    #[derive(Default)]
    struct Command {
        opcode: u8,
        flags: u8,
        reserved: u16,
        nsid: u32,
        cdw2_and_3: [u32; 2],
        metadata: u64,
        addr: u64,
        metadata_len: u32,
        data_len: u32,
        cdw10_to_15: [u32; 6],
        timeout_ms: u32,
        result: u32,
    }
    let mut data = vec![0u8; LENGTH as usize];
    let addr = data.as_mut_ptr().expose_provenance() as u64;
    let mut command = Command {
        opcode: IDENTIFY,
        nsid: namespace,
        addr,
        data_len: LENGTH,
        ..Command::default()
    };
    // SAFETY: the command states the buffer's true length, and the buffer outlives the call.
    match unsafe { call(disk, NVME_IOCTL_ADMIN_CMD.into(), &mut command) }? {
        0 => Ok(data),
        status => Err(io::Error::other(format!("NVMe status {status:#x}"))),
    }
}

/// What to read of a mapped device.
#[derive(Clone, Copy)]
pub enum DmQuery {
    Table,
    /// The table that has been loaded, and that the next resume would switch to.
    InactiveTable,
    Status,
}

/// One line of a mapped device's table.
pub struct DmTarget<'a> {
    pub sectors: u64,
    pub kind: &'a str,
    /// Its status, for [`DmQuery::Status`].
    pub parameters: &'a str,
}

// The size of `dm_ioctl` in <linux/dm-ioctl.h>, and the offsets of its fields.
const DM_HEADER: u32 = 312;
const DM_VERSION: usize = 0;
const DM_DATA_SIZE: usize = 12;
const DM_DATA_START: usize = 16;
const DM_TARGET_COUNT: usize = 20;
const DM_FLAGS: usize = 28;
const DM_DEV: usize = 40;

/// Sends a request about one mapped device, and returns the buffer with the reply, which is wiped when dropped.
fn dm_call(
    control: &File,
    request: u32,
    device: DeviceId,
    flags: u32,
    size: u32,
) -> io::Result<Zeroizing<Vec<u8>>> {
    const DM_VERSION_MAJOR: u32 = 4;
    let size = size.max(DM_HEADER);
    let mut buffer = Zeroizing::new(vec![0u8; size as usize]);
    for (at, value) in [
        (DM_VERSION, DM_VERSION_MAJOR),
        (DM_DATA_SIZE, size),
        (DM_DATA_START, DM_HEADER),
        (DM_FLAGS, flags),
    ] {
        buffer[at..at + 4].copy_from_slice(&value.to_ne_bytes());
    }
    buffer[DM_DEV..][..8]
        .copy_from_slice(&nix::sys::stat::makedev(device.major, device.minor).to_ne_bytes());
    // SAFETY: a dm_ioctl header that states the buffer's true size, and holds no pointer.
    unsafe { call(control, request.into(), &mut buffer[..]) }?;
    Ok(buffer)
}

/// DM_TABLE_STATUS: hands each of a device's targets to `read`.
///
/// A crypt target's parameters may hold its key, so they are lent, not returned, and then wiped.
pub fn dm_targets<T>(
    control: &File,
    device: DeviceId,
    query: DmQuery,
    read: impl Fn(DmTarget) -> T,
) -> io::Result<Vec<T>> {
    const DM_STATUS_TABLE_FLAG: u32 = 1 << 4;
    const DM_BUFFER_FULL_FLAG: u64 = 1 << 8;
    const DM_NOFLUSH_FLAG: u32 = 1 << 11;
    const DM_QUERY_INACTIVE_TABLE_FLAG: u32 = 1 << 12;
    const DM_SECURE_DATA_FLAG: u32 = 1 << 15;
    // Offsets in `dm_target_spec`, which its parameters follow.
    const LENGTH: usize = 8;
    const NEXT: usize = 20;
    const TARGET_TYPE: std::ops::Range<usize> = 24..40;
    let flags = match query {
        DmQuery::Table => DM_STATUS_TABLE_FLAG,
        DmQuery::InactiveTable => DM_STATUS_TABLE_FLAG | DM_QUERY_INACTIVE_TABLE_FLAG,
        DmQuery::Status => DM_NOFLUSH_FLAG,
    };
    for size in [1 << 14, 1 << 22] {
        let buffer = dm_call(
            control,
            DM_TABLE_STATUS,
            device,
            flags | DM_SECURE_DATA_FLAG,
            size,
        )?;
        if u32_at(&buffer, DM_FLAGS) & DM_BUFFER_FULL_FLAG != 0 {
            continue;
        }
        let targets = &buffer[u32::from_ne_bytes(buffer.array(DM_DATA_START)) as usize..];
        let text = |bytes| std::str::from_utf8(super::c_text(bytes)).unwrap_or_default();
        let mut target = targets;
        let all = (0..u32_at(&buffer, DM_TARGET_COUNT)).map(|_| {
            let (kind, parameters) = (text(&target[TARGET_TYPE]), text(&target[TARGET_TYPE.end..]));
            let value = read(DmTarget {
                sectors: u64_at(target, LENGTH),
                kind,
                parameters,
            });
            target = targets
                .get(u32::from_ne_bytes(target.array(NEXT)) as usize..)
                .unwrap_or_default();
            value
        });
        return Ok(all.collect());
    }
    Err(io::Error::other("the device-mapper table is too large"))
}

/// DM_TABLE_CLEAR: drops a device's inactive table.
pub fn dm_clear(control: &File, device: DeviceId) -> io::Result<()> {
    dm_call(control, DM_TABLE_CLEAR, device, 0, DM_HEADER).map(drop)
}

/// DM_DEV_SUSPEND: drops a device's inactive table, and resumes it with the one that it had.
pub fn dm_resume_unchanged(control: &File, device: DeviceId) -> io::Result<()> {
    dm_clear(control, device)?;
    // Without DM_SUSPEND_FLAG this request resumes, and does nothing to a device that is running.
    dm_call(control, DM_DEV_SUSPEND, device, 0, DM_HEADER).map(drop)
}
