//! Measures a volume's whole stack, from the top down. Writes nothing.

use std::{
    thread,
    time::{Duration, Instant},
};

use super::{Access, Target, explain, idle, unsupported};
use crate::{
    host::{
        self, Host, filesystem, luks,
        lvm::{self, View},
        mapper::{self, LvmDevices, Mapping},
        neighbours,
        sysfs::Block,
        table,
    },
    model::{
        Action, Bytes, Crypt, CryptKey, Device, Finding, Flaw, Layer, LvLayout, Partition, Reason,
        Stack, Unsupported,
    },
    plan::{Constraints, plan},
};

/// LVM and multipathd suspend a device for a moment whenever they change it.
const SUSPENSION_TIMEOUT: Duration = Duration::from_secs(2);

/// `constraints` tells which steps are to come, since a key is tried only if one of them needs it.
pub fn discover(host: &Host, target: &Target, constraints: &Constraints) -> Result<Stack, Finding> {
    discover_in(host, target, constraints, View::Unlocked)
}

pub(super) fn discover_in(
    host: &Host,
    target: &Target,
    constraints: &Constraints,
    view: View,
) -> Result<Stack, Finding> {
    let failed = |error| explain(error, Reason::MeasureFailed);
    // This comes first, because a read through a suspended device waits for ever.
    if let Some(block) = stays_suspended(target).map_err(failed)? {
        return Err(suspended(host, &block));
    }
    for block in inventory(target).map_err(failed)? {
        if mapper::has_lost_every_path(host, &block).map_err(failed)? {
            let message = format!(
                "Every path of {} has failed, so all I/O to the volume waits or fails. Restore a path; `multipath -ll` lists them.",
                block.display_name()
            );
            return Err(Finding::new(Reason::Unresponsive, message));
        }
    }
    target.verify(host)?;
    let measured = stack(host, &target.access, view).map_err(failed)?;
    if a_needed_key_is_rejected(host, &measured, constraints).map_err(failed)? {
        return stack(host, &target.access, view).map_err(failed);
    }
    Ok(measured)
}

/// Tries the keys that the plan would use, so that it promises no step which cryptsetup would refuse.
fn a_needed_key_is_rejected(
    host: &Host,
    stack: &Stack,
    constraints: &Constraints,
) -> host::Result<bool> {
    let mut any = false;
    for device in stack.all_devices() {
        let Layer::Crypt(Crypt {
            key: key @ (CryptKey::File(_) | CryptKey::Token),
            ..
        }) = &device.layer
        else {
            continue;
        };
        if plan(stack, constraints)
            .steps
            .iter()
            .any(|step| step.device == device.id && step.action == Action::Crypt)
        {
            any |= luks::is_rejected(host, device.id, &Block::new(device.below[0].id)?, key)?;
        }
    }
    Ok(any)
}

/// The lowest device in the stack that is suspended, and is not resumed soon.
fn stays_suspended(target: &Target) -> host::Result<Option<Block>> {
    let started = Instant::now();
    for block in inventory(target)?.into_iter().rev() {
        while mapper::is_suspended(&block)? {
            if started.elapsed() > SUSPENSION_TIMEOUT {
                return Ok(Some(block));
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
    Ok(None)
}

fn suspended(host: &Host, block: &Block) -> Finding {
    let name = block.display_name();
    let uuid = block.text("dm/uuid").unwrap_or_default();
    let has_waiting_table = mapper::inactive_size(host, block).is_ok_and(|size| size > Bytes(0));
    let cure = if uuid.starts_with("LVM-") && has_waiting_table {
        // A plain resume would switch to a table that LVM may never have committed.
        format!("`dmsetup clear {name}`, `dmsetup resume {name}` and `lvchange --refresh {name}`")
    } else if uuid.starts_with("CRYPT-LUKS") {
        format!("`dmsetup resume {name}`, or cryptsetup's luksResume if its key was wiped")
    } else {
        format!("`dmsetup resume {name}`")
    };
    let message = format!(
        "{name} is suspended, so all I/O to the volume waits. If whatever suspended it has finished, run {cure}. Where that was volgrow, its agent or its grow command resumes it."
    );
    Finding::new(Reason::DeviceSuspended, message)
}

/// Every device in a volume's stack, each before those below it. None of them is read.
pub(super) fn inventory(target: &Target) -> host::Result<Vec<Block>> {
    let top = match &target.access {
        Access::Mounted(mount) => filesystem::devices(mount)?,
        Access::Raw(id) | Access::Idle(id) => vec![Block::new(*id)?],
    };
    let mut all = Vec::new();
    for block in top {
        all.extend(block.with_all_below()?);
    }
    Ok(all)
}

fn stack(host: &Host, access: &Access, view: View) -> host::Result<Stack> {
    // The top first: a layer measured later can only have grown, so nothing seems to have shrunk.
    let (filesystem, blocks) = match access {
        Access::Mounted(mount) => filesystem::measure(host, mount)
            .map(|(filesystem, blocks)| (Some(filesystem), blocks))?,
        Access::Raw(id) => (None, vec![Block::new(*id)?]),
        Access::Idle(id) => {
            let block = Block::new(*id)?;
            (Some(idle::measure(host, &block)?), vec![block])
        }
    };
    let devices = blocks
        .iter()
        .map(|block| device(host, block, view))
        .collect::<host::Result<_>>()?;
    let mut stack = Stack {
        filesystem,
        devices,
        lacking: Vec::new(),
    };
    let needs = stack
        .filesystem
        .iter()
        .flat_map(|filesystem| filesystem.needs())
        .chain(stack.all_devices().flat_map(Device::needs));
    stack.lacking = needs.filter(|need| !host.has(*need)).collect();
    Ok(stack)
}

fn device(host: &Host, block: &Block, view: View) -> host::Result<Device> {
    let size = block.size()?;
    let (layer, below) = layer(host, block, view)?;
    let incarnation = block.incarnation();
    Ok(Device {
        id: block.id,
        name: block.display_name(),
        incarnation: match &layer {
            Layer::Disk(disk) => format!(
                "{incarnation}/{}",
                disk.serial.as_deref().unwrap_or_default()
            ),
            _ => incarnation,
        },
        size,
        read_only: block.flag("ro")?,
        layer,
        below: below
            .iter()
            .map(|lower| device(host, lower, view))
            .collect::<host::Result<_>>()?,
    })
}

/// What a device is, and which devices it is made of.
fn layer(host: &Host, block: &Block, view: View) -> host::Result<(Layer, Vec<Block>)> {
    if block.has("partition")? {
        let number = block.number("partition")?;
        return partition(
            host,
            block.parent()?,
            number,
            Bytes::from_kernel_sectors(block.number("start")?),
            false,
        );
    }
    if block.has("md")? {
        return Ok((unsupported::raid(block)?, Vec::new()));
    }
    let Some(mapping) = mapper::identify(host, block)? else {
        return block.stacking_driver()?.map_or_else(
            || Ok((Layer::Disk(block.disk()), Vec::new())),
            |kind| Ok(other(kind)),
        );
    };
    let below = block.below()?;
    match (mapping, &below[..]) {
        (Mapping::Lvm { group, volume }, _) => logical_volume(host, block, &group, &volume, view),
        (Mapping::Multipath, _) => Ok((Layer::Multipath, below)),
        (Mapping::Partition { number, start }, [disk]) => {
            partition(host, disk.clone(), number, start, true)
        }
        (
            Mapping::Crypt {
                format,
                offset,
                sector_size,
                key_in_keyring,
            },
            [backing],
        ) => {
            let is_luks = format.starts_with("LUKS");
            let key = if is_luks {
                luks::find_key(host, block, backing, key_in_keyring)?
            } else {
                CryptKey::NotNeeded
            };
            let has_neighbour = backing.holders()?.len() > 1;
            Ok((
                Layer::Crypt(Crypt {
                    format,
                    offset,
                    sector_size,
                    key,
                    has_neighbour,
                }),
                below,
            ))
        }
        (Mapping::Other(kind), _) => Ok(other(kind)),
        _ => Err(host::Error::Changed(format!(
            "the table of {} is being replaced",
            block.display_name()
        ))),
    }
}

/// A layer of which nothing is known but its name, not even whether it has new space.
fn other(kind: String) -> (Layer, Vec<Block>) {
    (
        Layer::Unsupported {
            kind: Unsupported::Other(kind),
            has_new_space: true,
        },
        Vec::new(),
    )
}

/// `mapped` is set for a partition that kpartx made.
fn partition(
    host: &Host,
    disk: Block,
    number: u32,
    start: Bytes,
    mapped: bool,
) -> host::Result<(Layer, Vec<Block>)> {
    let mut table = table::read(host, &disk, number)?;
    if !table
        .as_ref()
        .is_ok_and(|table| table.flaw != Some(Flaw::BadBackup))
    {
        // A neighbouring partition may be growing at this very moment.
        thread::sleep(Duration::from_millis(250));
        table = table::read(host, &disk, number)?;
    }
    let mut partition = Partition {
        number,
        start,
        mapped,
        table,
        neighbours: Vec::new(),
    };
    partition.neighbours = neighbours::behind(host, &disk, &partition)?;
    Ok((Layer::Partition(partition), vec![disk]))
}

fn logical_volume(
    host: &Host,
    block: &Block,
    group: &str,
    volume: &str,
    view: View,
) -> host::Result<(Layer, Vec<Block>)> {
    let LvmDevices { internal, physical } = mapper::lvm_devices(block, group)?;
    let not_grown = |kind| {
        let mut has_new_space = lvm::has_new_extents(host, group, &physical, view)?;
        for member in &physical {
            has_new_space |= unsupported::has_space_behind(member)?;
        }
        Ok((
            Layer::Unsupported {
                kind,
                has_new_space,
            },
            Vec::new(),
        ))
    };
    let mut volume = match lvm::volume(host, group, volume, &physical, view)? {
        Ok(volume) => volume,
        Err(kind) => return not_grown(kind),
    };
    match &mut volume.layout {
        LvLayout::Thin { status, .. } => {
            for lower in &internal {
                *status = status.or(mapper::pool_status(host, lower)?);
            }
        }
        LvLayout::Striped(_) if !internal.is_empty() => {
            let kind = "an LVM snapshot, or a volume that is being moved or converted";
            return not_grown(Unsupported::Other(kind.to_owned()));
        }
        LvLayout::Striped(_) => {}
    }
    Ok((Layer::Lvm(volume), physical))
}
