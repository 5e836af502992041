//! Device-mapper layers that simply follow the device below: dm-crypt and multipath.

use super::{Draft, check_fits, partition_advice};
use crate::model::{Action, Bytes, Crypt, CryptKey, Device, Finding, Layer, Partition, Reason};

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
    let reach = below.saturating_sub(crypt.offset).floor(Bytes::MIB);
    if let Some(message) = misalignment(device, crypt, below) {
        draft.warn(Reason::MisalignedDevice, message);
    }
    if let Some(message) = missing_key(&device.name, &crypt.key).filter(|_| reach > device.size) {
        draft.limit(Reason::KeyRequired, message);
        return Ok(device.size);
    }
    Ok(draft.grow(device, &device.name, device.size, reach, Action::Crypt))
}

/// Why cryptsetup would refuse to resize the device called `name`.
fn missing_key(name: &str, key: &CryptKey) -> Option<String> {
    let by_hand = format!(
        "Give volgrow its key with --luks-key-file, or run `cryptsetup resize {name}` and type the passphrase"
    );
    match key {
        CryptKey::NotNeeded | CryptKey::File(_) | CryptKey::Token => None,
        CryptKey::Missing => Some(format!("Growing {name} needs its key. {by_hand}.")),
        CryptKey::Rejected => Some(format!(
            "No key unlocks {name}: cryptsetup rejects the key file or, without one, can use none of the LUKS tokens, as it cannot use Clevis's. {by_hand}."
        )),
        CryptKey::DetachedHeader => Some(format!(
            "The LUKS header of {name} is detached, and volgrow cannot tell where it is. With its path in HEADER, run `cryptsetup resize --header \"$HEADER\" {name}`. What lies above it follows."
        )),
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
                disk.name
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
            path.name.trim_start_matches("/dev/")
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
