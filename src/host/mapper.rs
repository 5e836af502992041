//! What a device-mapper device is, by its UUID and its table.

use std::{fs::File, path::Path};

use super::{Context, Error, Host, Result, ioctl, sysfs::Block, tool::Run};
use crate::model::{Bytes, Tool, text::printable};

#[derive(Debug, PartialEq, Eq)]
pub enum Mapping {
    Lvm {
        group: String,
        volume: String,
    },
    Crypt {
        format: &'static str,
        offset: Bytes,
        key_in_keyring: bool,
    },
    Multipath,
    /// Made by kpartx.
    Partition {
        number: u32,
        start: Bytes,
    },
    Other(String),
}

/// `None` for a device that is not device-mapper's.
pub fn identify(host: &Host, block: &Block) -> Result<Option<Mapping>> {
    if !block.has("dm")? {
        return Ok(None);
    }
    let uuid = block.attribute("dm/uuid")?.unwrap_or_default();
    if let Some((group, volume)) = uuid.strip_prefix("LVM-").and_then(|ids| ids.split_at_checked(32)) {
        return Ok(Some(Mapping::Lvm { group: group.to_owned(), volume: volume.to_owned() }));
    }
    let mut targets = targets(host, block, false, |_, kind, parameters| classify(&uuid, kind, parameters))?;
    Ok(Some(match (targets.pop(), targets.is_empty()) {
        (Some(only), true) => only,
        _ => Mapping::Other("a device-mapper table of several targets, or of none".to_owned()),
    }))
}

pub(super) fn classify(uuid: &str, kind: &str, parameters: &str) -> Mapping {
    let word = |index| parameters.split(' ').nth(index).unwrap_or_default();
    let sectors = |index| word(index).parse().ok().map(Bytes::from_kernel_sectors);
    let known = match kind {
        "multipath" => Some(Mapping::Multipath),
        // VeraCrypt and BitLocker also map with this target, and keep a header at the device's end.
        "crypt" => [("CRYPT-LUKS1-", "LUKS1"), ("CRYPT-LUKS2-", "LUKS2"), ("CRYPT-PLAIN-", "dm-crypt")]
            .into_iter()
            .find(|(prefix, _)| uuid.starts_with(prefix))
            .and_then(|(_, format)| {
                Some(Mapping::Crypt { format, offset: sectors(4)?, key_in_keyring: word(1).starts_with(':') })
            }),
        "linear" => uuid.strip_prefix("part").and_then(|rest| {
            Some(Mapping::Partition { number: rest.split_once('-')?.0.parse().ok()?, start: sectors(1)? })
        }),
        _ => None,
    };
    known.unwrap_or_else(|| Mapping::Other(format!("a device-mapper {} target", printable(kind, 32))))
}

/// What is wrong with a thin pool, if `block` is one.
pub fn pool_trouble(host: &Host, block: &Block) -> Result<Option<&'static str>> {
    let troubles = [
        ("Fail", "has failed"),
        ("needs_check", "needs a metadata check"),
        ("out_of_data_space", "is out of data space"),
        ("ro", "has gone read-only, usually for lack of metadata space"),
    ];
    let read = |_, kind: &str, status: &str| {
        troubles.into_iter().find(|(word, _)| kind == "thin-pool" && status.split(' ').any(|said| said == *word))
    };
    Ok(targets(host, block, true, read)?.into_iter().flatten().next().map(|(_, trouble)| trouble))
}

/// Lengthens a multipath map or a kpartx partition by loading its own table again.
pub fn lengthen(host: &Host, block: &Block, size: Bytes, held: &[&File]) -> Result<()> {
    let line = |sectors, kind: &str, parameters: &str| {
        (matches!(kind, "multipath" | "linear") && sectors < size.kernel_sectors())
            .then(|| format!("0 {} {kind} {parameters}\n", size.kernel_sectors()))
    };
    let lines = targets(host, block, false, line)?;
    let [Some(table)] = &lines[..] else {
        return Err(Error::Changed(format!("the table of {} has changed", block.display_name())));
    };
    let name = name(block)?;
    Run::new(host, Tool::Dmsetup, held).args(["reload", &name]).input(table)?.output()?;
    // Without these flags a frozen filesystem would fail the switch, and queued writes would be lost.
    Run::new(host, Tool::Dmsetup, held).args(["resume", "--nolockfs", "--noflush", &name]).output().map(drop)
}

pub fn name(block: &Block) -> Result<String> {
    block.text("dm/name").ok_or_else(|| Error::Changed(format!("mapped device {} is gone", block.id)))
}

/// A running multipathd owns its maps, and would undo a change made behind its back.
pub fn multipathd_runs(host: &Host) -> bool {
    let pid = std::fs::read_to_string(host.path("/run/multipathd.pid")).unwrap_or_default();
    let name = std::fs::read_to_string(host.path(format!("/proc/{}/comm", pid.trim())));
    name.is_ok_and(|name| name.trim() == "multipathd")
}

fn targets<T>(host: &Host, block: &Block, status: bool, read: impl Fn(u64, &str, &str) -> T) -> Result<Vec<T>> {
    let control = Path::new("/dev/mapper/control");
    let control = File::open(host.path(control)).or_else(|_| File::open(control)).doing("open /dev/mapper/control")?;
    ioctl::dm_targets(&control, block.id, status, read)
        .doing(format_args!("read the table of {}", block.display_name()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_never_leaves_the_table() {
        let table = "aes-xts-plain64 5ec2e75ec2e7 0 8:16 4096";
        let luks = classify("CRYPT-LUKS1-abc-data", "crypt", table);
        assert_eq!(luks, Mapping::Crypt { format: "LUKS1", offset: Bytes::mib(2), key_in_keyring: false });
        assert_eq!(
            classify("CRYPT-TCRYPT-data", "crypt", table),
            Mapping::Other("a device-mapper crypt target".to_owned())
        );
    }
}
