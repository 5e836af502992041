//! From a path on the node to the mount or device that it means, without touching the volume.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    path::{Path, PathBuf},
};

use super::{
    location::{Access, Location, Target, unreachable},
    measure_failed, startup,
};
use crate::{
    host::{
        Host,
        block::sysfs::Block,
        filesystem,
        process::{
            mounts::{Mount, MountTable},
            resolve::{Resolved, resolve},
        },
    },
    model::{
        DeviceId, Finding, Place,
        fact::machine::{MountedDevice, OnTop, PathFact},
    },
};

#[derive(Clone, Debug)]
pub struct NodeRules {
    pub kubelet_dir: PathBuf,
    pub allow_node_filesystem: bool,
}

/// Which symlinks a path may lead through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// A person has just typed it.
    Everything,
    /// Only those on the node's own filesystems: tenants write to the others.
    NodeOnly,
}

/// Locates paths against one reading of the mount table.
pub struct Locator<'a> {
    host: &'a Host,
    rules: &'a NodeRules,
    mounts: MountTable,
    node_filesystems: Vec<DeviceId>,
    kubelet_filesystem: Option<DeviceId>,
    node_devices: Vec<DeviceId>,
    /// Where links are the administrator's: on those, and on the way to the kubelet's directory.
    trusted: Vec<DeviceId>,
    btrfs_sets: OnceCell<Vec<Vec<DeviceId>>>,
    best_mounts: RefCell<HashMap<DeviceId, Option<Mount>>>,
    /// Its directory, and the mount points below that, each with its place in the table.
    kubelet: OnceCell<(PathBuf, Vec<(PathBuf, usize)>)>,
}

impl<'a> Locator<'a> {
    pub fn new(host: &'a Host, rules: &'a NodeRules) -> Result<Self, Finding> {
        let mounts = MountTable::read().map_err(measure_failed)?;
        let mount_at = |path: &str| {
            resolve(host, &mounts, Path::new(path), |_| true)
                .ok()?
                .mount
        };
        // On an image-based system `/` is an overlay or a read-only image, and the system's disk is elsewhere.
        let root = mount_at("/");
        let is_image = |root: &Mount| {
            !root.is_block_backed() || matches!(root.kind.as_str(), "squashfs" | "erofs")
        };
        let has_sysroot = mount_at("/sysroot").is_some_and(|mount| Some(mount) != root);
        let elsewhere = if root.is_some_and(is_image) || has_sysroot {
            &["/sysroot", "/var", "/etc"][..]
        } else {
            &[]
        };

        let on_the_way = RefCell::new(Vec::new());
        let note = |mount: &Mount| {
            on_the_way.borrow_mut().push(mount.filesystem);
            true
        };
        let kubelet = resolve(host, &mounts, &rules.kubelet_dir, note)
            .ok()
            .and_then(|resolved| resolved.mount);
        let kubelet_filesystem = kubelet.map(|mount| mount.filesystem);
        let own = elsewhere
            .iter()
            .map(|path| mount_at(path))
            .chain([root, kubelet]);
        let own: Vec<_> = own.flatten().collect();
        let node_filesystems: Vec<_> = own.iter().map(|mount| mount.filesystem).collect();
        let mut needed = [own, startup::mounts(host, &mounts)].concat();
        needed.sort_by_key(|mount| mount.filesystem);
        needed.dedup_by_key(|mount| mount.filesystem);
        let node_devices = needed.into_iter().flat_map(mapped_devices_under).collect();
        let trusted = [on_the_way.into_inner(), node_filesystems.clone()].concat();
        Ok(Self {
            host,
            rules,
            mounts,
            node_filesystems,
            kubelet_filesystem,
            node_devices,
            trusted,
            btrfs_sets: OnceCell::new(),
            best_mounts: RefCell::default(),
            kubelet: OnceCell::new(),
        })
    }

    /// Mount points on the node that match `pattern` below the kubelet's directory, each with its mount.
    /// `*` is any one name.
    pub fn kubelet_mounts(&self, pattern: &str) -> impl Iterator<Item = (PathBuf, &Mount)> {
        let (directory, points) = self.kubelet.get_or_init(|| {
            let Ok(Resolved { path, .. }) = self.resolve(&self.rules.kubelet_dir, Trust::NodeOnly)
            else {
                return Default::default();
            };
            let points = self.mounts.iter().enumerate().filter_map(|(place, mount)| {
                Some((mount.point.strip_prefix(&path).ok()?.to_owned(), place))
            });
            (self.host.path_on_node(&path), points.collect())
        });
        let matches = move |(point, _): &&(PathBuf, usize)| {
            let mut names = point.iter().rev();
            pattern.rsplit('/').all(|wanted| {
                names
                    .next()
                    .is_some_and(|name| wanted == "*" || name == wanted)
            }) && names.next().is_none()
        };
        points
            .iter()
            .filter(matches)
            .map(|(point, place)| (directory.join(point), self.mounts.get(*place)))
    }

    /// The mount that holds a path, whatever its filesystem.
    pub fn mount_holding(&self, path: &Path) -> Option<&Mount> {
        let resolved = self.resolve(path, Trust::NodeOnly).ok()?;
        match resolved.device {
            Some(device) => self.mount_of(device),
            None => resolved.mount,
        }
    }

    /// The best mount point of each filesystem that has a block device, in order, and whether it is the node's own.
    ///
    /// Only the mount table is read, so a dead mount cannot hang this.
    pub fn all_filesystems(&self) -> BTreeMap<PathBuf, bool> {
        let backed = self.mounts.iter().filter(|mount| mount.is_block_backed());
        let filesystems: HashSet<_> = backed.map(|mount| mount.filesystem).collect();
        let entry = |filesystem| {
            let mount = self.best_mount(|mount| mount.filesystem == filesystem)?;
            Some((
                self.host.path_on_node(&mount.point),
                self.node_filesystems.contains(&filesystem),
            ))
        };
        filesystems.into_iter().filter_map(entry).collect()
    }

    /// The device that each of those was mounted from, as a path in this process's view.
    pub fn mounted_devices(&self) -> BTreeSet<PathBuf> {
        let backed = self.mounts.iter().filter(|mount| mount.is_block_backed());
        let device = |mount: &Mount| {
            let by_source = || self.resolve(&mount.source, Trust::NodeOnly).ok()?.device;
            Block::new(
                by_source()
                    .filter(|_| mount.kind == "btrfs")
                    .unwrap_or(mount.filesystem),
            )
            .ok()
        };
        backed
            .filter_map(device)
            .map(|block| self.host.path(block.display_name()))
            .collect()
    }

    /// The mount points of the filesystems that have a path's space, each with whether it is the node's own.
    ///
    /// For a device those are what is mounted from it, and for an overlay the one that takes its changes.
    pub fn holders_of(&self, path: &Path) -> Vec<(PathBuf, bool)> {
        let mount_at = |path: &Path| self.resolve(path, Trust::Everything).ok()?.mount;
        let mounts = match self.resolve(path, Trust::Everything) {
            Ok(Resolved {
                device: Some(device),
                ..
            }) => match (self.mount_of(device), self.on_top_of(device)) {
                (None, Some(OnTop::Mounted(tops))) => tops
                    .iter()
                    .filter_map(|top| mount_at(&top.mount_point))
                    .collect(),
                (own, _) => Vec::from_iter(own),
            },
            Ok(Resolved {
                mount: Some(mount), ..
            }) => Vec::from_iter(
                mount
                    .upper_directory
                    .as_deref()
                    .map_or(Some(mount), mount_at),
            ),
            _ => Vec::new(),
        };
        let backed = mounts.into_iter().filter(|mount| mount.is_block_backed());
        backed
            .map(|mount| {
                (
                    self.host.path_on_node(&mount.point),
                    self.node_filesystems.contains(&mount.filesystem),
                )
            })
            .collect()
    }

    pub fn filesystem(&self, path: &Path, trust: Trust) -> Result<Location, Finding> {
        let location = self.filesystem_to_read(path, trust)?;
        match self.node_refusal(&location, path) {
            Some(refusal) => Err(refusal),
            None => Ok(location),
        }
    }

    /// Why nothing at `location` may be written, if it is the node's own and that is not allowed.
    pub fn node_refusal(&self, location: &Location, path: &Path) -> Option<Finding> {
        (location.on_node_filesystem && !self.rules.allow_node_filesystem)
            .then(|| PathFact::OnNodeFilesystem(path.to_owned()).into())
    }

    /// Like [`Self::filesystem`], but the caller must heed [`Self::node_refusal`] itself.
    pub fn filesystem_to_read(&self, path: &Path, trust: Trust) -> Result<Location, Finding> {
        let resolved = self.resolve(path, trust)?;
        let mount = match resolved.device {
            Some(device) => match self.mount_of(device) {
                Some(mount) => mount,
                None => {
                    return Ok(Location {
                        on_top: self.on_top_of(device),
                        ..self.location(&resolved, Access::Idle(device), None)
                    });
                }
            },
            None => resolved
                .mount
                .ok_or_else(|| PathFact::OnNoMountInView(path.to_owned()))?,
        };
        if !mount.is_block_backed() {
            return Err(PathFact::NotBlockBacked {
                path: path.to_owned(),
                kind: mount.kind.clone(),
                source: mount
                    .upper_directory
                    .clone()
                    .unwrap_or_else(|| mount.source.clone()),
            }
            .into());
        }
        let contents = match resolved.device {
            Some(_) => Place {
                filesystem: mount.filesystem,
                path: "/".into(),
            },
            None => place(mount, &resolved.path),
        };
        let shows_a_quota = mount.can_have_projects() && mount.root != Path::new("/");
        let is_directory = contents.path != Path::new("/");
        // Through a bind mount of a directory, statfs would show that directory's quota and not the filesystem.
        // And a read-only view may be of a filesystem that is writable elsewhere.
        let is_better = |best: &Mount| shows_a_quota || !best.read_only;
        let whole = (shows_a_quota || mount.read_only)
            .then(|| self.best_mount_of_filesystem(mount.filesystem))
            .flatten()
            .filter(is_better)
            .unwrap_or_else(|| mount.clone());
        let mut location = self.location(&resolved, Access::Mounted(whole), Some(contents));
        location.target.quota_directory = is_directory.then(|| resolved.path.clone());
        location.on_node_filesystem = self.node_filesystems.contains(&mount.filesystem);
        location.on_kubelet_filesystem = self.kubelet_filesystem == Some(mount.filesystem);
        Ok(location)
    }

    pub fn block(&self, path: &Path) -> Result<Location, Finding> {
        let resolved = self.resolve(path, Trust::NodeOnly)?;
        match resolved.device {
            Some(device) if self.node_filesystems.contains(&device) => {
                Err(PathFact::OnNodeFilesystem(path.to_owned()).into())
            }
            Some(device) => Ok(self.location(&resolved, Access::Raw(device), None)),
            None if resolved.examined => Err(PathFact::NotABlockDevice(path.to_owned()).into()),
            None => Err(PathFact::Unsafe(path.to_owned()).into()),
        }
    }

    fn resolve(&self, path: &Path, trust: Trust) -> Result<Resolved<'_>, Finding> {
        let examine = |mount: &Mount| {
            trust == Trust::Everything
                || self.trusted.contains(&mount.filesystem)
                || matches!(mount.kind.as_str(), "devtmpfs" | "tmpfs")
        };
        resolve(self.host, &self.mounts, path, examine).map_err(|error| unreachable(path, error))
    }

    fn location(&self, resolved: &Resolved, access: Access, contents: Option<Place>) -> Location {
        let links = resolved
            .links
            .iter()
            .map(|(link, _)| link)
            .chain(resolved.device.map(|_| &resolved.path));
        Location {
            target: Target {
                access,
                links: resolved.links.clone(),
                unexamined: (!resolved.examined).then(|| resolved.path.clone()),
                quota_directory: None,
                node_devices: self.node_devices.clone(),
            },
            names_device: resolved.device.is_some(),
            direct: resolved.device.is_some()
                || resolved
                    .mount
                    .is_some_and(|mount| mount.point == resolved.path),
            contents,
            links: links
                .filter_map(|path| Some(place(self.mounts.containing(path)?, path)))
                .collect(),
            on_node_filesystem: false,
            on_kubelet_filesystem: false,
            on_top: None,
        }
    }

    /// The mounted partitions or volumes that lie on a device, or else those that are not mounted.
    fn on_top_of(&self, device: DeviceId) -> Option<OnTop> {
        let (mut pending, mut tops) = (vec![Block::new(device).ok()?], Vec::new());
        while let Some(block) = pending.pop() {
            let above = [block.partitions().ok()?, block.holders().ok()?].concat();
            if above.is_empty() && block.id != device {
                tops.push(block);
            }
            pending.extend(above.into_iter().rev());
        }
        let mounted = |block: &Block| {
            Some(MountedDevice {
                device: block.display_name(),
                mount_point: self.host.path_on_node(&self.mount_of(block.id)?.point),
            })
        };
        let mounts: Vec<_> = tops.iter().filter_map(mounted).collect();
        if !mounts.is_empty() {
            return Some(OnTop::Mounted(mounts));
        }
        let names: Vec<_> = tops.iter().map(Block::display_name).collect();
        (!names.is_empty()).then_some(OnTop::NotMounted(names))
    }

    fn mount_of(&self, device: DeviceId) -> Option<&Mount> {
        self.best_mount(|mount| mount.filesystem == device)
            .or_else(|| self.btrfs_mount_of(device))
    }

    /// Each answer takes a walk through the mount table, and a thousand volumes may ask about one filesystem.
    fn best_mount_of_filesystem(&self, filesystem: DeviceId) -> Option<Mount> {
        let find = || {
            self.best_mount(|mount| mount.filesystem == filesystem)
                .cloned()
        };
        self.best_mounts
            .borrow_mut()
            .entry(filesystem)
            .or_insert_with(find)
            .clone()
    }

    fn btrfs_mount_of(&self, device: DeviceId) -> Option<&Mount> {
        let sets = self.btrfs_sets.get_or_init(filesystem::btrfs_device_sets);
        let set = sets.iter().find(|set| set.contains(&device))?;
        let source = |mount: &Mount| self.resolve(&mount.source, Trust::NodeOnly).ok()?.device;
        let by_source = |mount: &Mount| {
            mount.kind == "btrfs" && source(mount).is_some_and(|source| set.contains(&source))
        };
        // The source is only a path that btrfs once saw. Asking holds the mount for a moment, so that comes second.
        let by_asking = |mount: &Mount| {
            mount.kind == "btrfs"
                && source(mount).is_none()
                && filesystem::is_btrfs_on(mount, device)
        };
        self.best_mount(by_source)
            .or_else(|| self.best_mount(by_asking))
    }

    /// The best to work through: in view, writable, and of the whole filesystem.
    fn best_mount(&self, matches: impl Fn(&Mount) -> bool) -> Option<&Mount> {
        let in_view = |mount: &&Mount| {
            mount.point.starts_with(self.host.root())
                && self.mounts.containing(&mount.point) == Some(*mount)
        };
        self.mounts
            .iter()
            .filter(|mount| matches(mount))
            .filter(in_view)
            .min_by_key(|mount| (mount.read_only, mount.root.components().count()))
    }
}

/// Found in sysfs, with no device read.
fn mapped_devices_under(mount: &Mount) -> Vec<DeviceId> {
    let tops = match mount.kind.as_str() {
        "btrfs" => filesystem::devices(mount),
        _ => Block::new(mount.filesystem).map(|block| vec![block]),
    };
    // A filesystem without a block device has none, and one that has just gone needs no care.
    let all = tops
        .into_iter()
        .flatten()
        .flat_map(|top| top.with_all_below())
        .flatten();
    all.filter(|block| block.has("dm").unwrap_or(true))
        .map(|block| block.id)
        .collect()
}

fn place(mount: &Mount, path: &Path) -> Place {
    Place {
        filesystem: mount.filesystem,
        path: mount
            .root
            .join(path.strip_prefix(&mount.point).unwrap_or(path)),
    }
}
