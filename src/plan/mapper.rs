//! Device-mapper layers that simply follow the device below: dm-crypt and multipath.

use super::{Cause, Draft, check_fits, partition_advice};
use crate::model::{
    Action, Bytes, Crypt, CryptKey, Device, Finding, Layer, Partition, Reason, text::quoted,
};

pub(super) fn crypt(
    draft: &mut Draft,
    device: &Device,
    crypt: &Crypt,
    below: Bytes,
) -> Result<Bytes, Finding> {
    let backing = &device.below[0];
    check_fits(&device.name, crypt.offset + device.size, backing)?;
    if crypt.has_neighbour {
        let message = format!(
            "Another mapping besides {} uses {}. Grow them by hand.",
            device.name, backing.name
        );
        return Err(Finding::new(Reason::SharedDevice, message));
    }
    let reach = crypt_reach(draft, device, crypt, below);
    if let Some(message) = misalignment(device, crypt, below) {
        draft.warn(Reason::MisalignedDevice, message);
    }
    if reach <= device.size {
        return Ok(device.size);
    }
    if let Some(message) = missing_key(draft, device, crypt, below) {
        draft.limit(Reason::KeyRequired, message);
        return Ok(device.size);
    }
    // A size speaks for the device directly under the filesystem, and not for every disk of a volume group.
    let is_top = draft.top == Some(device.id);
    let is_allowed = crypt.owns_device
        || draft.constraints.is_reviewed
        || (is_top && draft.constraints.is_sized());
    if !is_allowed {
        let message = format!(
            "{} is plain dm-crypt, and was not seen to reach the end of {}. What lies behind it may be other data. If all of that is free, run `cryptsetup resize {}`, and the rest follows{}.",
            device.name,
            backing.name,
            quoted(&device.name),
            if is_top {
                "; or name a size with --size"
            } else {
                ""
            }
        );
        draft.limit(Reason::SharedDevice, message);
        return Ok(device.size);
    }
    Ok(draft.grow(device, &device.name, device.size, reach, Action::Crypt))
}

/// The size that the mapping would have on a device of `below`.
fn crypt_reach(draft: &Draft, device: &Device, crypt: &Crypt, below: Bytes) -> Bytes {
    let room = below.saturating_sub(crypt.offset);
    if crypt.format.starts_with("LUKS") {
        return room.floor(Bytes::MIB);
    }
    match &draft.constraints.demand {
        // A plain mapping takes the last sector too, so that a later process can see it reach the end.
        _ if crypt.owns_device => room.floor(crypt.sector_size),
        Some(demand) if demand.cause == Cause::Size && draft.top == Some(device.id) => room
            .floor(crypt.sector_size)
            .min(demand.size.ceil(Bytes::MIB).times(draft.copies)),
        _ if room < device.size + Bytes::MIB => device.size,
        _ => room.floor(crypt.sector_size),
    }
}

/// Why cryptsetup would refuse to resize `device`, once the device under it has the size `below`.
fn missing_key(draft: &Draft, device: &Device, crypt: &Crypt, below: Bytes) -> Option<String> {
    let (name, word) = (&device.name, quoted(&device.name));
    let with_passphrase = || {
        let resize = format!("`cryptsetup resize {word}`, and type the passphrase");
        format!(
            "Give volgrow its key with --luks-key-file. Or, {}.",
            by_hand(draft, device, below, &resize)
        )
    };
    match crypt.key {
        CryptKey::NotNeeded | CryptKey::File(_) | CryptKey::Token => None,
        CryptKey::Missing => Some(format!(
            "Growing {name} needs its key. {}",
            with_passphrase()
        )),
        CryptKey::Rejected => Some(format!(
            "No key unlocks {name}: cryptsetup rejects the key file or, without one, can use none of the LUKS tokens, as it cannot use Clevis's. {}",
            with_passphrase()
        )),
        CryptKey::DetachedHeader => Some(format!(
            "The LUKS header of {name} is detached, and volgrow cannot tell where it is. Put its path in HEADER and, {}. What lies above it follows.",
            by_hand(
                draft,
                device,
                below,
                &format!("`cryptsetup resize --header \"$HEADER\" {word}`")
            )
        )),
    }
}

/// A clause that ends in `resize`. That does nothing until the device beneath is larger, and volgrow gives an LV no
/// extents that it could not use itself.
fn by_hand(draft: &Draft, device: &Device, below: Bytes, resize: &str) -> String {
    let backing = &device.below[0];
    let own_steps: Vec<_> = draft
        .steps
        .iter()
        .filter(|step| step.device == backing.id)
        .collect();
    match (&backing.layer, &own_steps[..]) {
        _ if below == backing.size => format!("by hand, run {resize}"),
        (Layer::Lvm(volume), [only]) if only.action == Action::Allocation => {
            format!(
                "by hand, run `lvextend --size {}b {}` and {resize}",
                below.0,
                quoted(&volume.name)
            )
        }
        _ => format!("once {} has been given {below}, run {resize}", backing.name),
    }
}

/// cryptsetup opens a device only if all of the space behind the header is whole encryption sectors.
fn misalignment(device: &Device, crypt: &Crypt, below: Bytes) -> Option<String> {
    let backing = &device.below[0];
    let aligned = crypt.offset + below.saturating_sub(crypt.offset).floor(crypt.sector_size);
    if aligned >= below {
        return None;
    }
    let cure = match &backing.layer {
        Layer::Partition(Partition {
            number,
            mapped: false,
            table: Ok(table),
            ..
        }) => {
            let disk = &backing.below[0];
            let cure = format!(
                "Enlarge its disk by 2 MiB or more, or cut the unused sectors off with `{}` and `partx -u --nr {number} {}`.",
                partition_advice::set_length(disk, *number, aligned.count(table.sector_size)),
                quoted(&disk.name)
            );
            partition_advice::keeping_boot_flag(cure, disk, table)
        }
        _ => "Enlarge it to a whole number of MiB.".to_owned(),
    };
    Some(format!(
        "{} will not open again once it is closed, as at a reboot: the size of {} is no multiple of its {}-byte encryption sectors. {cure}",
        device.name, backing.name, crypt.sector_size.0
    ))
}

pub(super) fn multipath(
    draft: &mut Draft,
    device: &Device,
    paths: &[Bytes],
) -> Result<Bytes, Finding> {
    let Some(agreed) = paths
        .first()
        .filter(|first| paths.iter().all(|size| size == *first))
    else {
        let message = disagreement(device);
        return Err(Finding::new(Reason::PathsDisagree, message));
    };
    check_fits(&device.name, device.size, &device.below[0])?;
    Ok(draft.grow(
        device,
        &device.name,
        device.size,
        *agreed,
        Action::Multipath,
    ))
}

/// A path that is down keeps its old size, and the kernel lets no map be larger than any of its paths.
fn disagreement(device: &Device) -> String {
    let Some(largest) = device.below.iter().map(|path| path.size).max() else {
        return format!(
            "{} has no paths. Restore the connection to its disk.",
            device.name
        );
    };
    let stale: Vec<_> = device
        .below
        .iter()
        .filter(|path| path.size < largest)
        .collect();
    let sizes: Vec<_> = stale
        .iter()
        .map(|path| format!("{} has {} bytes", path.name, path.size.0))
        .collect();
    let removals = stale.iter().map(|path| {
        format!(
            "`multipathd del path {}`",
            quoted(path.name.trim_start_matches("/dev/"))
        )
    });
    format!(
        "The paths of {} do not agree on its size: {}, and the others {}. The volume grows once every path is up and has the new size. To grow it sooner, with less redundancy, run {}.",
        device.name,
        sizes.join(", "),
        largest.0,
        removals.collect::<Vec<_>>().join(", ")
    )
}
