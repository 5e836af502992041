//! This process's mount table.

use std::{
    collections::{HashMap, HashSet},
    ffi::OsString,
    fmt::Write,
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{
            ffi::OsStringExt,
            fs::{MetadataExt, OpenOptionsExt},
        },
    },
    path::{Path, PathBuf},
};

use nix::libc;
use procfs::process::MountInfo;
use tokio::io::{Interest, unix::AsyncFd};

use crate::{
    host::{Context, Error, Result, block::device, ioctl},
    model::DeviceId,
};

/// The thread's, because an idle volume is mounted in a namespace that only one thread is in.
const MOUNTINFO: &str = "/proc/thread-self/mountinfo";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    pub id: i32,
    /// The same for every mount of one filesystem. On btrfs it names no block device.
    pub filesystem: DeviceId,
    /// The directory of the filesystem that appears at `point`.
    pub root: PathBuf,
    pub point: PathBuf,
    pub kind: String,
    pub source: PathBuf,
    pub read_only: bool,
    /// XFS with its log or its realtime section on another device.
    pub has_external_device: bool,

    /// For an overlay: where its changes are kept, as a path of whoever mounted it.
    pub upper_directory: Option<PathBuf>,
}

#[derive(Debug, Default)]
pub struct MountTable {
    mounts: Vec<Mount>,
    /// By parent mount and mount point. Mounts whose parent is out of view have `None`.
    children: HashMap<Option<i32>, HashMap<PathBuf, usize>>,
}

impl Mount {
    pub fn is_block_backed(&self) -> bool {
        self.filesystem.major != 0 || self.kind == "btrfs"
    }

    pub fn can_have_projects(&self) -> bool {
        matches!(self.kind.as_str(), "xfs" | "ext4")
    }

    /// A mount table that has this mount alone. `None` if one line would not say all that a tool needs.
    pub fn as_table(&self, device: &Path) -> Option<String> {
        let field = |path: &Path| {
            let escape = |c: char| {
                if matches!(c, ' ' | '\t' | '\n' | '\\') {
                    format!("\\{:03o}", u32::from(c))
                } else {
                    c.into()
                }
            };
            Some(path.to_str()?.chars().map(escape).collect::<String>())
        };
        (!self.has_external_device).then_some(format!(
            "{} {} {} rw 0 0\n",
            field(device)?,
            field(&self.point)?,
            self.kind
        ))
    }

    /// Opens the mount's root. Until that is closed it cannot be unmounted, so keep it briefly.
    pub fn open(&self) -> Result<File> {
        self.checked(self.open_unchecked()?)
    }

    /// The same, good only for statfs. A server may not let this process read the directory, as NFS does not let root.
    pub fn open_for_statfs(&self) -> Result<File> {
        self.checked(self.open_with(libc::O_PATH)?)
    }

    fn checked(&self, directory: File) -> Result<File> {
        let info = fs::read_to_string(format!(
            "/proc/thread-self/fdinfo/{}",
            directory.as_raw_fd()
        ))
        .doing("read fdinfo")?;
        let id = info
            .lines()
            .find_map(|line| line.strip_prefix("mnt_id:")?.trim().parse().ok());
        // Mount IDs are reused, so compare the device too. Each btrfs subvolume has its own, and so may a
        // directory of a filesystem that has no block device.
        let device = device::id_of(directory.metadata().doing(self.point.display())?.dev());
        let same_device =
            device == self.filesystem || (self.filesystem.major == 0 && device.major == 0);
        if id == Some(self.id) && same_device {
            Ok(directory)
        } else {
            Err(self.changed())
        }
    }

    /// Opens the directory at the mount point, whichever mount that now belongs to.
    pub fn open_unchecked(&self) -> Result<File> {
        self.open_with(0)
    }

    fn open_with(&self, flags: i32) -> Result<File> {
        let opened = File::options()
            .read(true)
            .custom_flags(flags | libc::O_DIRECTORY | libc::O_NOFOLLOW)
            .open(&self.point);
        match opened {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(self.changed()),
            opened => opened.doing(format_args!("open {}", self.point.display())),
        }
    }

    fn changed(&self) -> Error {
        Error::Changed(format!(
            "{} is no longer the same mount",
            self.point.display()
        ))
    }
}

impl MountTable {
    pub fn read() -> Result<Self> {
        Self::parse(&fs::read(MOUNTINFO).doing(format_args!("read {MOUNTINFO}"))?)
    }

    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut lines = Vec::new();
        for line in text
            .split(|byte| *byte == b'\n')
            .filter(|line| !line.is_empty())
        {
            let malformed = || {
                Error::Malformed(format!(
                    "cannot read the mount table's line {:?}",
                    String::from_utf8_lossy(line)
                ))
            };
            let info = MountInfo::from_line(&escape_invalid_utf8(line)).map_err(|_| malformed())?;
            let mount = Mount {
                id: info.mnt_id,
                filesystem: info.majmin.parse().map_err(|()| malformed())?,
                root: unescape(&info.root),
                point: unescape(&info.mount_point.to_string_lossy()),
                source: unescape(info.mount_source.as_deref().unwrap_or_default()),
                read_only: info.mount_options.contains_key("ro")
                    || info.super_options.contains_key("ro"),
                has_external_device: ["logdev", "rtdev"]
                    .iter()
                    .any(|option| info.super_options.contains_key(*option)),

                upper_directory: info
                    .super_options
                    .get("upperdir")
                    .and_then(Option::as_deref)
                    .map(unescape),
                kind: info.fs_type,
            };
            lines.push((info.pid, mount));
        }
        let ids: HashSet<_> = lines.iter().map(|(_, mount)| mount.id).collect();
        let mut table = Self::default();
        for (parent, mount) in lines {
            let parent = Some(parent).filter(|parent| *parent != mount.id && ids.contains(parent));
            table
                .children
                .entry(parent)
                .or_default()
                .insert(mount.point.clone(), table.mounts.len());
            table.mounts.push(mount);
        }
        Ok(table)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter()
    }

    /// The one at this place in [`Self::iter`].
    pub fn get(&self, place: usize) -> &Mount {
        &self.mounts[place]
    }

    /// The mount that a walk is in after it steps to `path`, coming from `within`.
    pub fn enter<'a>(&'a self, mut within: Option<&'a Mount>, path: &Path) -> Option<&'a Mount> {
        while let Some(index) = self
            .children
            .get(&within.map(|mount| mount.id))
            .and_then(|children| children.get(path))
        {
            within = Some(&self.mounts[*index]);
        }
        within
    }

    /// The mount that holds `path`, which has no symlinks in it.
    pub fn containing(&self, path: &Path) -> Option<&Mount> {
        let ancestors: Vec<_> = path.ancestors().collect();
        ancestors
            .into_iter()
            .rev()
            .fold(None, |within, ancestor| self.enter(within, ancestor))
    }
}

/// Anyone who can name a directory can put such bytes in the table.
fn escape_invalid_utf8(line: &[u8]) -> String {
    let mut text = String::with_capacity(line.len());
    for chunk in line.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\{byte:03o}");
        }
    }
    text
}

/// Undoes the kernel's `\040` for a space, and its kin.
fn unescape(field: &str) -> PathBuf {
    let mut parts = field.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part
            .split_at_checked(3)
            .and_then(|(octal, rest)| Some((u8::from_str_radix(octal, 8).ok()?, rest)))
        {
            Some((byte, rest)) => bytes.extend([byte].into_iter().chain(rest.bytes())),
            None => bytes.extend(b"\\".iter().copied().chain(part.bytes())),
        }
    }
    OsString::from_vec(bytes).into()
}

/// Tells when the mount table changes.
pub struct MountWatch(AsyncFd<OwnedFd>);

impl MountWatch {
    pub fn open() -> Result<Self> {
        let watch = File::open("/proc/self/mountinfo")
            .and_then(|file| ioctl::poll(file.into(), Interest::PRIORITY));
        watch.map(Self).doing("watch the mount table")
    }

    pub async fn changed(&self) -> Result<()> {
        self.0
            .ready(Interest::PRIORITY)
            .await
            .doing("watch the mount table")?
            .clear_ready();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"\
20 1 8:1 / / rw - ext4 /dev/sda1 rw
21 20 8:16 / /mnt/a/hidden rw - xfs /dev/sdb rw
22 20 8:32 / /mnt/a rw shared:1 - xfs /dev/sdc rw
23 22 8:48 /sub /mnt/a ro - xfs /dev/sdd rw
24 20 0:44 / /mnt/my\\040disk\\134\xff rw - btrfs /dev/sde ro
";

    fn holder(path: &Path) -> Mount {
        MountTable::parse(TABLE)
            .unwrap()
            .containing(path)
            .unwrap()
            .clone()
    }

    #[test]
    fn the_topmost_mount_wins_and_hides_what_is_under_it() {
        assert_eq!(holder(Path::new("/mnt/a/hidden")).id, 23);
        assert_eq!(holder(Path::new("/mnt/ab")).id, 20);
    }

    #[test]
    fn odd_names_survive() {
        let mount = holder(&PathBuf::from(OsString::from_vec(
            b"/mnt/my disk\\\xff".to_vec(),
        )));
        assert_eq!(
            (mount.id, mount.read_only, mount.is_block_backed()),
            (24, true, true)
        );
    }
}
