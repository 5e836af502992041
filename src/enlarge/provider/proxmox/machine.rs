//! Finds a node's machine, and its disk, among the configurations of a Proxmox cluster.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    enlarge::provider::{Description, Target, terraform},
    model::{Bytes, DiskIdentity, quantity},
};

/// On a machine: an administrator's consent. With `.NODE` after it, it is for that node alone.
const CONSENT_TAG: &str = "volgrow-enlarge";
/// On a machine that Terraform owns: an administrator's word that it ignores the sizes of the disks.
const SIZE_IGNORED_TAG: &str = "volgrow-size-ignored";

/// An entry of the cluster's resources. A machine's host changes when it migrates.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Guest {
    vmid: u32,
    pub node: String,
    pub r#type: String,
    pub status: String,
    name: String,
    tags: String,
}

#[derive(Deserialize)]
#[serde(transparent)]
pub struct Config(BTreeMap<String, Value>);

/// A node can name its machine by its providerID and by its system UUID. Both must lead to the same one.
pub fn find_machine<'a>(
    machines: &'a [(Guest, Config)],
    target: &Target,
) -> Result<&'a (Guest, Config), String> {
    // The cloud controller writes REGION/VMID there, and Cluster API the machine's UUID.
    let name = target.node.named_by("proxmox");
    let system_uuid = target.node.system_uuid.as_deref();
    let is_named = |(guest, config): &&(Guest, Config)| {
        name.is_some_and(|name| name.parse() == Ok(guest.vmid) || config.has_uuid(name))
    };
    let has_uuid =
        |(_, config): &&(Guest, Config)| system_uuid.is_some_and(|uuid| config.has_uuid(uuid));
    let mut found: Vec<_> = machines.iter().filter(has_uuid).collect();
    if name.is_some() {
        let is_uuid_known = !found.is_empty();
        found = machines.iter().filter(is_named).collect();
        // A machine with no UUID of its own is taken at the node's word, unless that UUID is another machine's.
        let disagrees = |machine: &&(Guest, Config)| {
            let can_tell = is_uuid_known || (machine.1.uuid().is_some() && system_uuid.is_some());
            can_tell && !has_uuid(machine)
        };
        if found.iter().any(disagrees) {
            return Err(
                "the node's providerID names another machine than its system UUID does. Correct the one that is wrong".to_owned(),
            );
        }
    }
    match found[..] {
        [machine] => Ok(machine),
        [] => Err(
            "no machine that the token may see has the node's providerID and system UUID"
                .to_owned(),
        ),
        _ => Err("several machines have the node's system UUID".to_owned()),
    }
}

/// Fails unless an administrator lets this node have the machine's disks enlarged.
fn check_tags(guest: &Guest, config: &Config, node: &str) -> Result<(), String> {
    let (vmid, tags) = (guest.vmid, guest.tags.split([';', ',', ' ']));
    let has = |wanted: &str| tags.clone().any(|tag| tag.eq_ignore_ascii_case(wanted));
    if !has(CONSENT_TAG) && !has(&format!("{CONSENT_TAG}.{node}")) {
        return Err(format!(
            "machine {vmid} does not have the tag {CONSENT_TAG} or {CONSENT_TAG}.{node}"
        ));
    }
    let mut marks = (tags.clone())
        .filter(|tag| !tag.starts_with(CONSENT_TAG))
        .chain([config.text("description")]);
    if marks.any(|mark| terraform::is_mark(mark, "")) && !has(SIZE_IGNORED_TAG) {
        return Err(terraform::refusal(
            &format!("machine {vmid} has a tag or a description"),
            &format!("the tag {SIZE_IGNORED_TAG}"),
        ));
    }
    Ok(())
}

pub fn find_disk(machines: &[(Guest, Config)], target: &Target) -> Result<Description, String> {
    let (guest, config) = find_machine(machines, target)?;
    check_tags(guest, config, &target.node.name)?;
    let vmid = guest.vmid;
    let matching: Vec<_> = config
        .drives()
        .filter(|(key, drive)| is_drive(&target.disk, key, drive))
        .collect();
    let [(key, drive)] = matching[..] else {
        return Err(format!(
            "machine {vmid} has no one disk of that name. Attach it as SCSI, or give it a serial number of its own"
        ));
    };
    let volume = volume_of(drive);
    let is_used_elsewhere = machines.iter().any(|(other, config)| {
        other.vmid != vmid && config.drives().any(|(_, drive)| volume_of(drive) == volume)
    });
    // The CSI driver's volumes, and disks that are passed through, are not named after the machine.
    let is_own = volume.contains(&format!("vm-{vmid}-")) && !volume.starts_with('/');
    if is_used_elsewhere || !is_own || property(drive, "shared") == Some("1") {
        return Err(format!("{volume} does not belong to machine {vmid} alone"));
    }

    Ok(Description {
        id: format!("{vmid}/{key}"),
        unique_id: volume.to_owned(),
        path: guest.path(),
        revision: config.text("digest").to_owned(),
        size: size_of(drive).ok_or_else(|| {
            format!("machine {vmid} states no size for {key}. Run `qm disk rescan --vmid {vmid}` on its host")
        })?,
        busy: Some(config.text("lock"))
            .filter(|lock| !lock.is_empty())
            .map(|lock| format!("its machine is locked for {lock}")),
        ..Description::default()
    })
}

fn is_drive(disk: &DiskIdentity, key: &str, drive: &str) -> bool {
    match property(drive, "serial") {
        Some(serial) => disk.serial.as_deref() == Some(serial),
        None => [&disk.attachment, &disk.serial].contains(&&Some(format!("drive-{key}"))),
    }
}

/// One value in a list such as `local:vm-100-disk-0,size=8G`.
fn property<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}

/// Proxmox's G is a GiB.
pub fn size_of(drive: &str) -> Option<Bytes> {
    let size = property(drive, "size")?;
    quantity::parse(&format!("{size}i")).or(quantity::parse(size))
}

fn volume_of(drive: &str) -> &str {
    let bare = || drive.split(',').find(|part| !part.contains('='));
    property(drive, "file").or_else(bare).unwrap_or_default()
}

impl Guest {
    /// Whether this one, which the node has named, could be a restored backup of `other`, and that the node's real machine.
    pub fn may_be_copy_of(&self, other: &Self, target: &Target) -> bool {
        let is_named_by_number = target
            .node
            .named_by("proxmox")
            .is_some_and(|name| name.parse() == Ok(self.vmid));
        !is_named_by_number
            && other.tags.to_ascii_lowercase().contains(CONSENT_TAG)
            && (self.status != "running" || self.name == other.name)
    }

    pub fn path(&self) -> String {
        format!("nodes/{}/qemu/{}", self.node, self.vmid)
    }
}

impl Config {
    pub fn text(&self, key: &str) -> &str {
        self.0.get(key).and_then(Value::as_str).unwrap_or_default()
    }

    fn uuid(&self) -> Option<&str> {
        property(self.text("smbios1"), "uuid")
    }

    fn has_uuid(&self, uuid: &str) -> bool {
        self.uuid()
            .is_some_and(|own| own.eq_ignore_ascii_case(uuid))
    }

    /// Each with its key, such as `scsi1`.
    fn drives(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(key, value)| {
            let bus = key.trim_end_matches(|digit: char| digit.is_ascii_digit());
            ["scsi", "virtio", "sata", "ide"]
                .contains(&bus)
                .then_some((key.as_str(), value.as_str()?))
        })
    }
}

#[cfg(any(test, fuzzing))]
pub fn parse_replies(reply: &[u8]) {
    let Ok(config) = serde_json::from_slice(reply) else {
        return;
    };
    let guest = Guest {
        vmid: 100,
        tags: CONSENT_TAG.to_owned(),
        ..Guest::default()
    };
    let target = Target {
        node: crate::enlarge::case::NodeIdentity {
            provider_id: Some("proxmox://a/100".to_owned()),
            ..Default::default()
        },
        disk: DiskIdentity {
            attachment: Some("drive-scsi1".to_owned()),
            ..DiskIdentity::default()
        },
        counts_snapshots: false,
    };
    drop(find_disk(&[(guest, config)], &target));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_found_by_its_uuid_is_doubted_only_beside_one_that_it_could_be_a_copy_of() {
        let guest = |vmid, name: &str, status: &str| Guest {
            vmid,
            name: name.into(),
            status: status.into(),
            tags: CONSENT_TAG.into(),
            ..Guest::default()
        };
        let mut target = Target {
            node: Default::default(),
            disk: DiskIdentity::default(),
            counts_snapshots: false,
        };
        let unread = guest(100, "db", "running");
        let found = [
            guest(101, "web", "running"),
            guest(101, "db", "running"),
            guest(101, "restored", "stopped"),
        ];
        assert_eq!(
            found
                .each_ref()
                .map(|own| own.may_be_copy_of(&unread, &target)),
            [false, true, true]
        );
        target.node.provider_id = Some("proxmox://a/101".into());
        assert!(
            found
                .iter()
                .all(|own| !own.may_be_copy_of(&unread, &target))
        );
    }
}
