//! Device-mapper layers that simply follow the device below: dm-crypt and multipath.

use super::{Draft, check_fits};
use crate::model::{Action, Bytes, Crypt, CryptKey, Device, Finding, Reason};

pub(super) fn crypt(draft: &mut Draft, device: &Device, crypt: &Crypt, below: Bytes) -> Result<Bytes, Finding> {
    let backing = &device.below[0];
    check_fits(&device.name, crypt.offset + device.size, backing)?;
    if crypt.has_neighbour {
        let message = format!("Another mapping besides {} uses {}. Grow them by hand.", device.name, backing.name);
        return Err(Finding::new(Reason::SharedDevice, message));
    }
    let reach = below.saturating_sub(crypt.offset).floor(Bytes::MIB);
    if reach > device.size && crypt.key == CryptKey::Missing {
        let message = format!(
            "Growing {0} needs its key. Give volgrow --luks-key-file, enrol a LUKS token, or run `cryptsetup resize {0}` by hand.",
            device.name
        );
        draft.limit(Reason::KeyRequired, message);
        return Ok(device.size);
    }
    Ok(draft.grow(device, &device.name, device.size, reach, Action::Crypt))
}

pub(super) fn multipath(draft: &mut Draft, device: &Device, paths: &[Bytes]) -> Result<Bytes, Finding> {
    let Some(agreed) = paths.first().filter(|first| paths.iter().all(|size| size == *first)) else {
        let message = disagreement(device);
        return Err(Finding::new(Reason::PathsDisagree, message));
    };
    check_fits(&device.name, device.size, &device.below[0])?;
    Ok(draft.grow(device, &device.name, device.size, *agreed, Action::Multipath))
}

/// A path that is down keeps its old size, and the kernel lets no map be larger than any of its paths.
fn disagreement(device: &Device) -> String {
    let Some(largest) = device.below.iter().map(|path| path.size).max() else {
        return format!("{} has no paths. Restore the connection to its disk.", device.name);
    };
    let stale: Vec<_> = device.below.iter().filter(|path| path.size < largest).collect();
    let sizes: Vec<_> = stale.iter().map(|path| format!("{} has {} bytes", path.name, path.size.0)).collect();
    let removals = stale.iter().map(|path| format!("`multipathd del path {}`", path.name.trim_start_matches("/dev/")));
    format!(
        "The paths of {} do not agree on its size: {}, and the others {}. The volume grows once every path is up and has the new size. To grow it sooner, with less redundancy, run {}.",
        device.name,
        sizes.join(", "),
        largest.0,
        removals.collect::<Vec<_>>().join(", ")
    )
}
