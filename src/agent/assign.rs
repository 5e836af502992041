//! What may be done to each volume, given where it and its neighbours are.

use std::collections::HashMap;

use super::{
    Settings,
    volumes::{Kind, Volume},
};
use crate::{
    grow::{Access, Location, Locator, Pass, Target, Trust},
    host::Host,
    model::{Bytes, DeviceId, Finding, Mode, Reason, text::digest},
    plan::Policy,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job {
    pub name: String,
    pub uid: String,
    pub path: String,
    pub request: Option<Bytes>,
    pub target: Result<Target, Finding>,
    pub policy: Policy,
    /// `Err` means off, and says why.
    pub mode: Result<Mode, Finding>,
    pub role: Role,
}

impl Job {
    /// What an approval must name: this plan, for this very PV.
    pub fn plan_id(&self, pass: &Pass) -> String {
        digest(&format!("{} {}", self.uid, pass.plan.id(&pass.stack)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The volume has its space to itself.
    Owner,
    /// Others use the filesystem too, so its size is not this volume's capacity.
    Sharer,
    /// A Block volume for which nobody set a mode: its size is published, and nothing is written.
    Follower,
}

pub fn locate(host: &Host, settings: &Settings, volumes: &[Volume]) -> Vec<Result<Location, Finding>> {
    let locator = Locator::new(host, &settings.node);
    let locate = |volume: &Volume| {
        let (locator, path) = (locator.as_ref().map_err(Clone::clone)?, &volume.path);
        match volume.kind {
            Kind::Block => locator.block(path),
            Kind::Watched => locator.filesystem(path, Trust::NodeOnly)?.require_direct(host, path),
            Kind::Local if settings.grow_idle && volume.may_mount => locator.filesystem(path, Trust::NodeOnly),
            Kind::Local | Kind::HostPath => locator.filesystem(path, Trust::NodeOnly)?.require_mounted(path),
        }
    };
    volumes.iter().map(locate).collect()
}

/// A job for each volume, or `None` while it or a volume that it shares with has not been read whole.
pub fn assign(settings: &Settings, volumes: &[Volume], locations: &[Result<Location, Finding>]) -> Vec<Option<Job>> {
    let mut neighbours = HashMap::<DeviceId, Vec<(&Volume, &Location)>>::new();
    let mut raw = Vec::new();
    for (volume, location) in volumes.iter().zip(locations) {
        match location {
            Ok(Location { target: Target { access: Access::Raw(device), .. }, .. }) => {
                raw.push((*device, &volume.name))
            }
            Ok(location) => neighbours.entry(space(location)).or_default().push((volume, location)),
            Err(_) => {}
        }
    }
    let job = |(volume, location): (&Volume, &Result<Location, Finding>)| {
        let modes = volume.modes.as_ref()?;
        let (mut mode, mut role) = (modes.resolve(settings.modes), Role::Owner);
        match (volume.kind, location) {
            (Kind::Block, _) if !modes.is_set() => role = Role::Follower,
            (Kind::Local | Kind::HostPath, Ok(location)) => {
                let group = &neighbours[&space(location)];
                if group.len() > 1 || volume.kind == Kind::HostPath || !location.is_whole() {
                    role = Role::Sharer;
                    mode = mode.and(shared_mode(settings, group.iter().map(|(volume, _)| *volume))?);
                }
            }
            _ => {}
        }
        let others = raw.iter().filter(|(_, name)| **name != volume.name);
        Some(Job {
            name: volume.name.clone(),
            uid: volume.uid.clone(),
            path: volume.path.to_string_lossy().into_owned(),
            request: volume.request,
            target: location.clone().and_then(|location| check_signposts(location, &neighbours)),
            policy: Policy { foreign: others.map(|(device, _)| *device).collect() },
            mode,
            role,
        })
    };
    volumes.iter().zip(locations).map(job).collect()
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
        let modes = volume.modes.as_ref()?;
        least = least.and_then(|least| match modes.resolve(settings.modes) {
            Ok(mode) if modes.is_set() => Ok(mode.min(least)),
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
    for signpost in &location.signposts {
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
