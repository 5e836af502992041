//! What may be done to each volume, given where it and its neighbours lie.

use std::collections::HashMap;

use super::{
    assignment::{Assignment, AutogrowRule, Role},
    settings::Flags,
    shortage::Supply,
};
use crate::{
    model::{
        Bytes, DeviceId, Finding, Mode, ModeLimits, Place, Reason, Severity, Sources,
        annotations::AUTOGROW,
    },
    plan::{Cause, Consent, Constraints, Demand},
};

/// What the cluster, or the command line, says of one volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Volume {
    pub name: String,
    pub uid: String,
    pub kind: Kind,
    pub is_block: bool,
    /// `None` until its class and claim have been read.
    pub sources: Option<Sources>,
    pub request: Option<Bytes>,
    /// The claim's capacity. `None` unless a claim is bound.
    pub stated: Option<Bytes>,
    pub driver_at_work: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Named by `--watch`.
    Watched,
    Local,
    HostPath,
    Csi,
    /// Kubernetes' own iSCSI and Fibre Channel volumes.
    InTree,
}

/// Where a volume was found on the node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// Its filesystem, or else its device. Volumes that have the same one would grow together.
    pub space: DeviceId,
    /// It is a whole filesystem, and not the node's.
    pub is_whole: bool,
    /// The volume's directory.
    pub contents: Option<Place>,
    /// The symlinks and the device node that led there.
    pub links: Vec<Place>,
}

#[derive(Debug)]
pub struct Assigned {
    pub assignment: Assignment,
    /// Set where the volume must not even be measured.
    pub unsafe_path: Option<Finding>,
}

/// The volumes that were found, by what they lie on.
#[derive(Default)]
struct Neighbours<'a> {
    on_filesystem: HashMap<DeviceId, Vec<(&'a Volume, &'a Site)>>,
    raw_devices: Vec<(&'a Volume, DeviceId)>,
}

/// One entry for each volume: `None` while it, or a volume that it shares with, has not been read whole.
pub fn assign(flags: &Flags, volumes: &[(&Volume, Option<Site>)]) -> Vec<Option<Assigned>> {
    let mut neighbours = Neighbours::default();
    for (volume, site) in volumes {
        match site {
            Some(site) if volume.is_block => neighbours.raw_devices.push((volume, site.space)),
            Some(site) => neighbours
                .on_filesystem
                .entry(site.space)
                .or_default()
                .push((volume, site)),
            None => {}
        }
    }
    let assign_one = |(volume, site): &(&Volume, Option<Site>)| {
        let assignment = assignment(flags, volume, site.as_ref(), &neighbours)?;
        Some(Assigned {
            assignment,
            unsafe_path: site
                .as_ref()
                .and_then(|site| unsafe_link(site, &neighbours)),
        })
    };
    volumes.iter().map(assign_one).collect()
}

fn assignment(
    flags: &Flags,
    volume: &Volume,
    site: Option<&Site>,
    neighbours: &Neighbours,
) -> Option<Assignment> {
    let sources = volume.sources.as_ref()?;
    let sharing = site
        .and_then(|site| neighbours.on_filesystem.get(&site.space))
        .map_or(&[][..], Vec::as_slice);
    let role = role(volume, sources, site, sharing.len());
    let mut mode = sources.mode(flags.modes);
    if role == Role::Sharer {
        mode = mode.and(shared_mode(flags, sharing)?);
    }

    let is_csi = volume.kind == Kind::Csi;
    let (rule, unreadable) = match sources.autogrow(flags.autoresizer_annotations && is_csi) {
        Ok(rule) => (rule, None),
        Err(finding) => (None, Some(finding)),
    };
    let has_own_filesystem =
        !volume.is_block && site.is_some_and(|site| site.is_whole) && role != Role::Sharer;
    let mut remarks = sources.unread_annotations();
    remarks.extend(unreadable);
    if rule.is_some() && !has_own_filesystem && site.is_some() {
        remarks.push(autogrow_has_no_effect(volume));
    }
    let is_raised = volume
        .request
        .zip(volume.stated)
        .is_some_and(|(request, stated)| request > stated);
    let is_meant_to_grow = sources.mode_is_set() || rule.is_some() || is_raised;

    // Autogrow stops when the claim is deleted, because the claim may have set a lower limit.
    let may_autogrow = has_own_filesystem
        && volume.stated.is_some()
        && mode.is_ok()
        && role != Role::DriverExpanding;
    let autogrow = rule.filter(|_| may_autogrow).map(|rule| AutogrowRule {
        rule,
        supply: if is_csi { Supply::Driver } else { Supply::Node },
        unattended: sources.mode(ModeLimits {
            default: Mode::Auto,
            ..flags.modes
        }) == Ok(Mode::Auto),
        stated: volume.stated.filter(|_| is_csi),
    });
    let others = neighbours
        .raw_devices
        .iter()
        .filter(|(other, _)| other.name != volume.name);
    let consent = if mode == Ok(Mode::Auto) && role == Role::Owner {
        Consent::Everything
    } else {
        Consent::Nothing
    };
    Some(Assignment {
        name: volume.name.clone(),
        uid: volume.uid.clone(),
        node: flags.node_name.clone(),
        request: volume.request,
        constraints: Constraints {
            foreign: others.map(|(_, device)| *device).collect(),
            driver_owned: is_csi,
            demand: if role == Role::Sharer {
                None
            } else {
                unmet_request(flags, volume, sources, consent)
            },
            demand_only: false,
            reserve: flags.lvm_reserve,
        },
        mode,
        role,
        autogrow,
        remarks,
        is_meant_to_grow,
    })
}

/// `sharing` counts the volumes on its filesystem, itself among them.
fn role(volume: &Volume, sources: &Sources, site: Option<&Site>, sharing: usize) -> Role {
    if volume.driver_at_work {
        return Role::DriverExpanding;
    }
    if matches!(volume.kind, Kind::Csi | Kind::InTree) && !sources.mode_is_set() {
        return Role::Unmanaged;
    }
    if volume.is_block {
        return if sources.mode_is_set() {
            Role::Owner
        } else {
            Role::PublishOnly
        };
    }
    let is_shared =
        site.is_some_and(|site| sharing > 1 || volume.kind == Kind::HostPath || !site.is_whole);
    if is_shared && volume.kind != Kind::Watched {
        Role::Sharer
    } else {
        Role::Owner
    }
}

fn autogrow_has_no_effect(volume: &Volume) -> Finding {
    let (cause, severity) = if volume.is_block {
        // A class often holds both kinds of volume, and nobody expects to learn how full a raw device is.
        (
            "volgrow cannot tell how full a Block volume is",
            Severity::Note,
        )
    } else {
        (
            "the volume does not have a filesystem to itself, so nothing grows when that runs short",
            Severity::Trouble,
        )
    };
    let message = format!(
        "{AUTOGROW} has no effect here: {cause}. Watch its space by other means, and set that to false on the PV."
    );
    Finding::new(Reason::IneffectiveSetting, message).with_severity(severity)
}

/// Only a request above the claim's capacity: one that a PV merely overstates was never raised by anyone.
fn unmet_request(
    flags: &Flags,
    volume: &Volume,
    sources: &Sources,
    consent: Consent,
) -> Option<Demand> {
    let (size, stated) = volume
        .request
        .zip(volume.stated)
        .filter(|(request, stated)| request > stated)?;
    if volume.kind == Kind::Csi {
        return None;
    }
    let ceiling = sources.ceiling().ok()?;
    Some(Demand {
        size,
        cause: Cause::Request { stated },
        ceiling,
        node: flags.node_name.clone(),
        consent,
    })
}

/// A shared filesystem grows only as far as every PV on it allows, each by a mode set on purpose:
/// a directory whose disk failed to mount looks just like this.
fn shared_mode(flags: &Flags, sharing: &[(&Volume, &Site)]) -> Option<Result<Mode, Finding>> {
    let mut least = Ok(Mode::Auto);
    for (volume, _) in sharing {
        let sources = volume.sources.as_ref()?;
        least = least.and_then(|least| match sources.mode(flags.modes) {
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
fn unsafe_link(site: &Site, neighbours: &Neighbours) -> Option<Finding> {
    let holder = |link: &Place| {
        let holds = |other: &Site| {
            other
                .contents
                .as_ref()
                .is_some_and(|contents| link.path.starts_with(&contents.path))
        };
        neighbours
            .on_filesystem
            .get(&link.filesystem)?
            .iter()
            .find(|(_, other)| holds(other))
    };
    let (volume, _) = site.links.iter().find_map(holder)?;
    let message = format!(
        "The path leads through a link or device inside the volume {}. Use the real path.",
        volume.name
    );
    Some(Finding::new(Reason::UnsafePath, message))
}
