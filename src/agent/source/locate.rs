//! Finds each listed volume in the mount table, and makes its job.

use std::path::PathBuf;

use super::{
    kubelet,
    listed::{Address, Listed},
};
use crate::{
    agent::{context::Settings, job::Job},
    grow::{Access, Location, Locator, Trust},
    host::Host,
    model::{DeviceId, Finding},
    policy::{self, Kind, Site},
};

struct Found {
    /// Empty for an attached volume that is not mounted.
    path: PathBuf,
    location: Result<Location, Finding>,
    idle_device: Option<DeviceId>,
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
    let sites = volumes
        .iter()
        .zip(&found)
        .map(|(listed, found)| (&listed.volume, found.location.as_ref().ok().map(site)));
    let assigned = policy::assign(&settings.flags, &sites.collect::<Vec<_>>());

    let mut jobs = Vec::new();
    for ((listed, found), assigned) in volumes.iter().zip(found).zip(assigned) {
        jobs.push(assigned.map(|assigned| {
            Job {
                assignment: assigned.assignment,
                claim: listed.claim.clone(),
                path: found.path.to_string_lossy().into_owned(),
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
        }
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
        };
    }
    let location = locator.filesystem(&path, Trust::NodeOnly);
    let idle_device = match location.as_ref().map(|location| &location.target.access) {
        Ok(Access::Idle(device)) => Some(*device),
        _ => None,
    };
    let location = location.and_then(|location| match volume.kind {
        Kind::Watched => location.require_direct(host, &path),
        Kind::Local if settings.grow_idle && listed.may_mount => Ok(location),
        Kind::Local | Kind::HostPath | Kind::Csi | Kind::InTree => location.require_mounted(&path),
    });
    Found {
        path,
        location,
        idle_device,
    }
}

fn site(location: &Location) -> Site {
    let space = match &location.target.access {
        Access::Mounted(mount) => mount.filesystem,
        Access::Raw(device) | Access::Idle(device) => *device,
    };
    Site {
        space,
        is_whole: location.is_whole(),
        contents: location.contents.clone(),
        links: location.links.clone(),
    }
}
