//! Finds each listed volume in the mount table, and makes its job.

use std::{collections::HashMap, path::PathBuf};

use super::{
    kubelet,
    listed::{Address, Listed},
};
use crate::{
    agent::{context::Settings, job::Job},
    grow::{Access, Location, Locator, Trust},
    host::Host,
    model::{DeviceId, Finding, Reason, Sources, annotations::STATUS, text::quoted},
    policy::{self, Kind, Site},
};
use std::path::Path;

struct Found {
    /// Empty for an attached volume that is not mounted.
    path: PathBuf,
    location: Result<Location, Finding>,
    idle_device: Option<DeviceId>,
    /// Set where it may be measured, but nothing under it may be written.
    ban: Option<Finding>,
}

/// A job for each volume, or `None` while it or a volume that it shares with has not been read whole.
pub fn jobs(host: &Host, settings: &Settings, volumes: &[Listed]) -> Vec<Option<Job>> {
    let locator = Locator::new(host, &settings.node);
    let found: Vec<_> = volumes
        .iter()
        .map(|listed| {
            locator.as_ref().map_or_else(
                |cause| Found::nowhere(cause.clone()),
                |locator| find(host, settings, locator, listed),
            )
        })
        .collect();
    let unmanaged = match &locator {
        Ok(locator) if !settings.flags.node_name.is_empty() => {
            let filesystems = found.iter().filter_map(Found::space).collect();
            let names = volumes.iter().map(|listed| &*listed.volume.name).collect();
            kubelet::unmanaged_volumes(host, locator, &filesystems, &names)
        }
        _ => HashMap::new(),
    };
    let sites = volumes
        .iter()
        .zip(&found)
        .map(|(listed, found)| (&listed.volume, found.site(&unmanaged)));
    let assigned = policy::assign(&settings.flags, &sites.collect::<Vec<_>>());

    let mut jobs = Vec::new();
    for ((listed, found), assigned) in volumes.iter().zip(found).zip(assigned) {
        jobs.push(assigned.map(|assigned| {
            Job {
                assignment: assigned.assignment,
                claim: listed.claim.clone(),
                path: found.path.to_string_lossy().into_owned(),
                holds_kubelet: found
                    .location
                    .as_ref()
                    .is_ok_and(|location| location.on_kubelet_filesystem),
                target: assigned
                    .unsafe_path
                    .map_or(found.location.map(|location| location.target), Err),
                idle_device: found.idle_device,
            }
        }));
    }
    jobs
}

impl Found {
    fn nowhere(cause: Finding) -> Self {
        Self {
            path: PathBuf::new(),
            location: Err(cause),
            idle_device: None,
            ban: None,
        }
    }

    fn space(&self) -> Option<DeviceId> {
        Some(match &self.location.as_ref().ok()?.target.access {
            Access::Mounted(mount) => mount.filesystem,
            Access::Raw(device) | Access::Idle(device) => *device,
        })
    }

    fn site(&self, unmanaged: &HashMap<DeviceId, String>) -> Option<Site> {
        let (location, space) = (self.location.as_ref().ok()?, self.space()?);
        Some(Site {
            space,
            is_whole: location.is_whole(),
            is_device: location.names_device,
            unmanaged_neighbour: unmanaged.get(&space).cloned(),
            is_on_node: location.on_node_filesystem,
            ban: self.ban.clone(),
            contents: location.contents.clone(),
            links: location.links.clone(),
        })
    }
}

fn find(host: &Host, settings: &Settings, locator: &Locator, listed: &Listed) -> Found {
    let volume = &listed.volume;
    let path = match &listed.address {
        Address::Path(path) => path.clone(),
        Address::Attached(attached) => {
            match kubelet::find(host, locator, &volume.name, attached, volume.is_block) {
                Ok(path) => path,
                Err(cause) => return Found::nowhere(cause),
            }
        }
    };
    if volume.is_block {
        return Found {
            location: locator.block(&path),
            path,
            idle_device: None,
            ban: None,
        };
    }
    let mut location = locator.filesystem_to_read(&path, Trust::NodeOnly);
    if listed.had_own_disk && location.as_ref().is_ok_and(Location::is_directory) {
        let location = Err(disk_missing(&volume.name, &path));
        return Found {
            path,
            location,
            idle_device: None,
            ban: None,
        };
    }
    // A directory's request needs no write, so it is met even on a filesystem that may not grow.
    let takes_requests =
        listed.is_directory && volume.sources.as_ref().is_some_and(Sources::mode_is_set);
    let mut ban = location
        .as_ref()
        .ok()
        .and_then(|location| locator.node_refusal(location, &path));
    if let Some(refusal) = ban.take_if(|_| !takes_requests) {
        location = Err(refusal);
    }
    if let (Ok(location), false) = (
        &mut location,
        matches!(volume.kind, Kind::Local | Kind::HostPath),
    ) {
        location.target.quota_directory = None;
    }
    let idle_device = match location.as_ref().map(|location| &location.target.access) {
        Ok(Access::Idle(device)) => Some(*device),
        _ => None,
    };
    let location = location.and_then(|location| match volume.kind {
        // In a cluster one path stands for every node, and is a mount point on some and a directory on others.
        Kind::Watched if settings.flags.node_name.is_empty() => {
            location.require_direct(host, &path)
        }
        Kind::Local if settings.grow_idle && listed.may_mount => Ok(location),
        Kind::Watched | Kind::Local | Kind::HostPath | Kind::Csi | Kind::InTree => {
            location.require_mounted(&path)
        }
    });
    Found {
        path,
        location,
        idle_device,
        ban,
    }
}

fn disk_missing(volume: &str, path: &Path) -> Finding {
    let message = format!(
        "The PV had a disk of its own, but that is not mounted at {} now, so what its pods write goes to another filesystem. Mount the disk there, and restart those pods. Only if the volume was made a directory on purpose, run `kubectl annotate pv {} {STATUS}-`.",
        path.display(),
        quoted(volume)
    );
    Finding::new(Reason::DiskMissing, message)
}
