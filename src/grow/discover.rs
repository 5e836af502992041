//! Measures a volume's whole stack, from the top down. Writes nothing.

use super::{Access, Target, explain, idle};
use crate::{
    host::{self, Host, filesystem, luks, lvm, mapper, mapper::Mapping, neighbours, sysfs::Block, table},
    model::{Bytes, Crypt, CryptKey, Device, Finding, Flaw, Layer, LvLayout, Partition, Reason, Stack},
};

pub fn discover(host: &Host, target: &Target) -> Result<Stack, Finding> {
    target.verify(host)?;
    stack(host, &target.access).map_err(|error| explain(error, Reason::MeasureFailed))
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

fn stack(host: &Host, access: &Access) -> host::Result<Stack> {
    // The top first: a layer measured later can only have grown, so nothing seems to have shrunk.
    let (filesystem, blocks) = match access {
        Access::Mounted(mount) => {
            filesystem::measure(host, mount).map(|(filesystem, blocks)| (Some(filesystem), blocks))?
        }
        Access::Raw(id) => (None, vec![Block::new(*id)?]),
        Access::Idle(id) => {
            let block = Block::new(*id)?;
            (Some(idle::measure(host, &block)?), vec![block])
        }
    };
    let devices = blocks.iter().map(|block| device(host, block)).collect::<host::Result<_>>()?;
    let mut stack = Stack { filesystem, devices, lacking: Vec::new() };
    let needs = stack
        .filesystem
        .iter()
        .flat_map(|filesystem| filesystem.needs())
        .chain(stack.all_devices().flat_map(Device::needs));
    stack.lacking = needs.filter(|need| !host.has(*need)).collect();
    Ok(stack)
}

fn device(host: &Host, block: &Block) -> host::Result<Device> {
    let size = block.size()?;
    let (layer, below) = layer(host, block)?;
    let incarnation =
        ["diskseq", "dm/uuid", "start"].map(|attribute| block.text(attribute).unwrap_or_default()).join("/");
    Ok(Device {
        id: block.id,
        name: block.display_name(),
        incarnation: match &layer {
            Layer::Disk(disk) => format!("{incarnation}/{}", disk.serial.as_deref().unwrap_or_default()),
            _ => incarnation,
        },
        size,
        read_only: block.flag("ro")?,
        layer,
        below: below.iter().map(|lower| device(host, lower)).collect::<host::Result<_>>()?,
    })
}

/// What a device is, and which devices it is made of.
fn layer(host: &Host, block: &Block) -> host::Result<(Layer, Vec<Block>)> {
    let unsupported = |kind| Ok((Layer::Unsupported(kind), Vec::new()));
    let partition = |disk: Block, number, start, mapped| {
        let mut table = table::read(host, &disk, number)?;
        if !table.as_ref().is_ok_and(|table| table.flaw != Some(Flaw::BadBackup)) {
            // A neighbouring partition may be growing at this very moment.
            std::thread::sleep(std::time::Duration::from_millis(250));
            table = table::read(host, &disk, number)?;
        }
        let mut partition = Partition { number, start, mapped, table, neighbours: Vec::new() };
        partition.neighbours = neighbours::behind(host, &disk, &partition)?;
        Ok((Layer::Partition(partition), vec![disk]))
    };
    if block.has("partition")? {
        let number = block.number("partition")?;
        return partition(block.parent()?, number, Bytes::from_kernel_sectors(block.number("start")?), false);
    }
    let Some(mapping) = mapper::identify(host, block)? else {
        return block.stacking_driver()?.map_or_else(|| Ok((Layer::Disk(block.disk()), Vec::new())), unsupported);
    };
    let below = block.below()?;
    match (mapping, &below[..]) {
        (Mapping::Lvm { group, volume }, _) => logical_volume(host, block, &group, &volume),
        (Mapping::Multipath, _) => Ok((Layer::Multipath, below)),
        (Mapping::Partition { number, start }, [disk]) => partition(disk.clone(), number, start, true),
        (Mapping::Crypt { format, offset, key_in_keyring }, [backing]) => {
            let key = if key_in_keyring { luks::find_key(host, block, backing)? } else { CryptKey::NotNeeded };
            Ok((Layer::Crypt(Crypt { format, offset, key, has_neighbour: backing.holders()?.len() > 1 }), below))
        }
        (Mapping::Other(kind), _) => unsupported(kind),
        _ => Err(host::Error::Changed(format!("the table of {} is being replaced", block.display_name()))),
    }
}

fn logical_volume(host: &Host, block: &Block, group: &str, volume: &str) -> host::Result<(Layer, Vec<Block>)> {
    // Between a volume and its PVs there may be the group's own devices, such as a thin pool.
    let (mut internal, mut physical, mut pending) = (Vec::new(), Vec::new(), block.below()?);
    while let Some(lower) = pending.pop() {
        if lower.attribute("dm/uuid")?.is_some_and(|uuid| uuid.starts_with(&format!("LVM-{group}"))) {
            pending.extend(lower.below()?);
            internal.push(lower);
        } else {
            physical.push(lower);
        }
    }
    physical.sort_by_key(|lower| lower.id);
    physical.dedup_by_key(|lower| lower.id);

    let ids: Vec<_> = physical.iter().map(|lower| lower.id).collect();
    let mut volume = match lvm::group(host, group, &physical)?.volume(volume, &ids)? {
        Ok(volume) => volume,
        Err(kind) => return Ok((Layer::Unsupported(kind), Vec::new())),
    };
    match &mut volume.layout {
        LvLayout::Thin { trouble, .. } => {
            for lower in &internal {
                *trouble = trouble.or(mapper::pool_trouble(host, lower)?);
            }
        }
        LvLayout::Striped(_) if !internal.is_empty() => {
            return Ok((
                Layer::Unsupported("an LVM volume with a snapshot, or one that is being moved".to_owned()),
                Vec::new(),
            ));
        }
        LvLayout::Striped(_) => {}
    }
    Ok((Layer::Lvm(volume), physical))
}
