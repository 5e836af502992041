//! What may be done to each volume, given where it and its neighbours are.

use std::{collections::HashMap, path::PathBuf};

use super::{
    Settings,
    job::{Job, Role, Watch},
    kubelet,
    volumes::{Kind, Volume},
};
use crate::{
    grow::{Access, Location, Locator, Target, Trust},
    host::Host,
    model::{DeviceId, Finding, Mode, ModeLimits, Reason, Sources},
    plan::{Cause, Demand, Constraints, Supply},
};

pub struct Whereabouts {
    /// Empty for an attached volume that is not mounted.
    path: PathBuf,
    location: Result<Location, Finding>,
    idle_device: Option<DeviceId>,
}

pub fn locate(host: &Host, settings: &Settings, volumes: &[Volume]) -> Vec<Whereabouts> {
    let locator = Locator::new(host, &settings.node);
    let locate = |volume: &Volume| {
        let (mut path, mut idle_device) = (PathBuf::new(), None);
        let location = locator.as_ref().map_err(Clone::clone).and_then(|locator| {
            path = match &volume.kind {
                Kind::Watched(path) | Kind::Local(path) | Kind::HostPath(path) => path.clone(),
                Kind::Attached(attached) => kubelet::find(host, locator, &volume.name, attached, volume.is_block)?,
            };
            if volume.is_block {
                return locator.block(&path);
            }
            let location = locator.filesystem(&path, Trust::NodeOnly)?;
            if let Access::Idle(device) = location.target.access {
                idle_device = Some(device);
            }
            match volume.kind {
                Kind::Watched(_) => location.require_direct(host, &path),
                Kind::Local(_) if settings.grow_idle && volume.may_mount => Ok(location),
                _ => location.require_mounted(&path),
            }
        });
        Whereabouts { path, location, idle_device }
    };
    volumes.iter().map(locate).collect()
}

/// A job for each volume, or `None` while it or a volume that it shares with has not been read whole.
pub fn assign(settings: &Settings, volumes: &[Volume], found: &[Whereabouts]) -> Vec<Option<Job>> {
    let mut neighbours = HashMap::<DeviceId, Vec<(&Volume, &Location)>>::new();
    let mut raw = Vec::new();
    for (volume, Whereabouts { location, .. }) in volumes.iter().zip(found) {
        match location {
            Ok(Location { target: Target { access: Access::Raw(device), .. }, .. }) => {
                raw.push((*device, &volume.name))
            }
            Ok(location) => neighbours.entry(space(location)).or_default().push((volume, location)),
            Err(_) => {}
        }
    }
    let job = |(volume, Whereabouts { path, location, idle_device }): (&Volume, &Whereabouts)| {
        let sources = volume.sources.as_ref()?;
        let (mut mode, mut role) = (sources.mode(settings.modes), Role::Owner);
        match (&volume.kind, location) {
            _ if volume.driver_at_work => role = Role::StandingBack,
            (Kind::Attached(_), _) if !sources.mode_is_set() => role = Role::Bystander,
            _ if volume.is_block && !sources.mode_is_set() => role = Role::Follower,
            (Kind::Local(_) | Kind::HostPath(_) | Kind::Attached(_), Ok(location)) if !volume.is_block => {
                let group = &neighbours[&space(location)];
                if group.len() > 1 || matches!(volume.kind, Kind::HostPath(_)) || !location.is_whole() {
                    role = Role::Sharer;
                    mode = mode.and(shared_mode(settings, group.iter().map(|(volume, _)| *volume))?);
                }
            }
            _ => {}
        }
        let others = raw.iter().filter(|(_, name)| **name != volume.name);
        let has_filesystem_of_its_own = !volume.is_block && location.as_ref().is_ok_and(Location::is_whole);
        // With its claim go the limits that the claim set.
        let is_watched = has_filesystem_of_its_own
            && volume.stated.is_some()
            && mode.is_ok()
            && matches!(role, Role::Owner | Role::Bystander);
        let autogrow = sources.autogrow(settings.autoresizer_annotations && volume.is_csi());
        Some(Job {
            name: volume.name.clone(),
            uid: volume.uid.clone(),
            path: path.to_string_lossy().into_owned(),
            node: settings.node_name.clone(),
            request: volume.request,
            target: location.clone().and_then(|location| check_signposts(location, &neighbours)),
            idle_device: *idle_device,
            policy: Constraints {
                foreign: others.map(|(device, _)| *device).collect(),
                driver_owned: volume.is_csi(),
                demand: unmet_request(settings, volume, sources).filter(|_| role != Role::Sharer),
                demand_only: false,
                reserve: settings.lvm_reserve,
            },
            mode,
            role,
            autogrow: autogrow.clone().ok().flatten().filter(|_| is_watched).map(|rule| Watch {
                rule,
                supply: if volume.is_csi() { Supply::Driver } else { Supply::Node },
                unattended: sources.mode(ModeLimits { default: Mode::Auto, ..settings.modes }) == Ok(Mode::Auto),
                stated: volume.stated.filter(|_| volume.is_csi()),
            }),
            fault: autogrow.err(),
        })
    };
    volumes.iter().zip(found).map(job).collect()
}

/// Only a request above the claim's capacity: one that a PV merely overstates was never raised by anyone.
fn unmet_request(settings: &Settings, volume: &Volume, sources: &Sources) -> Option<Demand> {
    let (size, stated) = volume.request.zip(volume.stated).filter(|(request, stated)| request > stated)?;
    let ceiling = sources.ceiling().ok().filter(|_| !volume.is_csi())?;
    Some(Demand { size, cause: Cause::Request { stated }, ceiling, node: settings.node_name.clone() })
}

/// Equal for volumes that would grow together.
fn space(location: &Location) -> DeviceId {
    match &location.target.access {
        Access::Mounted(mount) => mount.filesystem,
        Access::Raw(device) | Access::Idle(device) => *device,
    }
}

/// A shared filesystem grows only as far as every PV on it allows, each by a mode set on purpose:
/// a directory whose disk failed to mount looks just like this.
fn shared_mode<'a>(settings: &Settings, group: impl Iterator<Item = &'a Volume>) -> Option<Result<Mode, Finding>> {
    let mut least = Ok(Mode::Auto);
    for volume in group {
        let sources = volume.sources.as_ref()?;
        least = least.and_then(|least| match sources.mode(settings.modes) {
            Ok(mode) if sources.mode_is_set() && !volume.driver_at_work => Ok(mode.min(least)),
            _ => Err(Finding::new(
                Reason::SharedFilesystem,
                format!(
                    "The volume does not have a filesystem to itself. That grows only if every PV on it has volgrow.io/mode set to auto or manual, on itself or its class, and {} does not.",
                    volume.name
                ),
            )),
        });
    }
    Some(least)
}

/// A tenant can replace a link or a device node that lies inside their volume.
fn check_signposts(
    location: Location,
    neighbours: &HashMap<DeviceId, Vec<(&Volume, &Location)>>,
) -> Result<Target, Finding> {
    for signpost in &location.links {
        let holds = |(_, other): &&(_, &Location)| {
            other.contents.as_ref().is_some_and(|contents| signpost.path.starts_with(&contents.path))
        };
        if let Some((holder, _)) = neighbours.get(&signpost.filesystem).into_iter().flatten().find(holds) {
            let message = format!(
                "The path leads through a link or device inside the volume {}. Use the real path.",
                holder.name
            );
            return Err(Finding::new(Reason::UnsafePath, message));
        }
    }
    Ok(location.target)
}
