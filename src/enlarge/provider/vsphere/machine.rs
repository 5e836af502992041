//! Pure: which of vCenter's machines a node is, and whether one of its disks may be enlarged.

use super::{api::Object, xml::Element};
use crate::{
    enlarge::{
        case::{NodeIdentity, is_same_uuid},
        provider::{is_true, tag_allows, terraform},
    },
    model::{Bytes, DiskIdentity},
};

/// A custom attribute of a machine: an administrator's consent.
const CONSENT_ATTRIBUTE: &str = "volgrow-enlarge";
/// On a machine that Terraform owns: an administrator's word that it ignores the sizes of the disks.
const SIZE_IGNORED_ATTRIBUTE: &str = "volgrow-size-ignored";

const UUID: &str = "config.uuid";
const POWER: &str = "runtime.powerState";
/// Every property that [`find`] reads.
pub const NAMES: [&str; 2] = [UUID, POWER];
/// The names of a machine's custom attributes, and their values.
pub const ATTRIBUTES: [&str; 2] = ["availableField", "customValue"];
/// Every property that [`Machine`] reads.
pub const PROPERTIES: [&str; 8] = [
    ATTRIBUTES[0],
    ATTRIBUTES[1],
    "name",
    "config.annotation",
    "config.changeVersion",
    "config.hardware.device",
    "runtime.connectionState",
    "snapshot",
];

pub struct Machine(pub Object);

/// One of a machine's devices.
#[derive(Clone, Copy)]
pub struct Disk<'a>(pub &'a Element);

/// A node can name its machine by its providerID and by its system UUID. Both must lead to the same one.
pub fn find<'a>(machines: &'a [Object], node: &NodeIdentity) -> Result<&'a Element, String> {
    let names = Vec::from_iter(
        node.named_by("vsphere")
            .into_iter()
            .chain(node.system_uuid.as_deref()),
    );
    let is_named = |machine: &&Object| {
        !names.is_empty()
            && names
                .iter()
                .all(|name| is_same_uuid(name, machine.properties.text_at(UUID)))
    };
    let mut found = Vec::from_iter(machines.iter().filter(is_named));
    // A replica for disaster recovery has its original's UUID, and is off.
    if found
        .iter()
        .any(|machine| machine.properties.text_at(POWER) == "poweredOn")
    {
        found.retain(|machine| machine.properties.text_at(POWER) == "poweredOn");
    }
    match found[..] {
        [only] => Ok(&only.reference),
        [] => Err(format!(
            "no machine that the user may see has the node's UUID {}",
            names.join(" and ")
        )),
        _ => Err("several machines have the node's system UUID. Give each its own".to_owned()),
    }
}

impl Machine {
    pub fn text(&self, property: &str) -> &str {
        self.0.properties.text_at(property)
    }

    /// The items of a property that is an array.
    fn items(&self, property: &str) -> impl Iterator<Item = &Element> {
        self.0
            .properties
            .find(property)
            .into_iter()
            .flat_map(|array| &array.children)
    }

    /// Each custom attribute that has a value, with its name.
    fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.items("customValue").filter_map(|value| {
            let mut fields = self.items("availableField");
            let field = fields.find(|field| field.text_at("key") == value.text_at("key"))?;
            Some((field.text_at("name"), value.text_at("value")))
                .filter(|(_, value)| !value.is_empty())
        })
    }

    pub fn is_tagged(&self) -> bool {
        self.attributes().any(|(name, _)| name == CONSENT_ATTRIBUTE)
    }

    /// Here and below, `Err` is a predicate for the machine's name.
    pub fn check_consent(&self, node: &str) -> Result<(), String> {
        if !self
            .attributes()
            .any(|(name, value)| name == CONSENT_ATTRIBUTE && tag_allows(value, node))
        {
            return Err(format!(
                "does not have the custom attribute {CONSENT_ATTRIBUTE} with the value true or {node}"
            ));
        }
        let mut marks = self
            .attributes()
            .filter(|(name, _)| *name != CONSENT_ATTRIBUTE)
            .chain([("", self.text("config.annotation"))]);
        let is_ignored = self
            .attributes()
            .any(|(name, value)| name == SIZE_IGNORED_ATTRIBUTE && is_true(value));
        if marks.any(|(name, value)| terraform::is_mark(name, value)) && !is_ignored {
            return Err(terraform::refusal(
                "has a custom attribute or a note",
                &format!("the custom attribute {SIZE_IGNORED_ATTRIBUTE}=true"),
            ));
        }
        Ok(())
    }

    pub fn disks(&self) -> impl Iterator<Item = Disk<'_>> {
        self.items("config.hardware.device")
            .filter(|device| device.is("VirtualDisk"))
            .map(Disk)
    }

    /// With `disk.EnableUUID`, a SCSI disk has its UUID as its WWN and as its serial number.
    pub fn find_disk(&self, wanted: &DiskIdentity) -> Result<Disk<'_>, String> {
        let of_wwn = wanted
            .wwn
            .as_deref()
            .and_then(|wwn| wwn.strip_prefix("naa."));
        let name = of_wwn.or(wanted.serial.as_deref()).unwrap_or_default();
        let is_it = |disk: &Disk| !name.is_empty() && disk.uuid().eq_ignore_ascii_case(name);
        match Vec::from_iter(self.disks().filter(is_it))[..] {
            [only] => Ok(only),
            [_, _, ..] => Err("has several disks with that WWN, as copies of one have. Give each a UUID of its own".to_owned()),
            [] => Err("has no disk with that WWN. Attach it as SCSI, set disk.EnableUUID to TRUE, and power the machine off and on".to_owned()),
        }
    }

    /// Fails for a disk that is not this machine's own, or that vSphere cannot extend.
    pub fn check_disk(&self, disk: Disk) -> Result<(), String> {
        let mut devices = self.items("config.hardware.device");
        let controller =
            devices.find(|device| device.text_at("key") == disk.0.text_at("controllerKey"));
        let bus = controller.map_or("", |controller| controller.text_at("sharedBus"));
        let why = if disk.0.find("vDiskId").is_some() {
            "is a first class disk, as those of the vSphere CSI driver are"
        } else if disk.0.text_at("backing/sharing") == "sharingMultiWriter"
            || !["", "noSharing"].contains(&bus)
        {
            "is shared, as a multi-writer disk or through its controller"
        } else if disk.0.text_at("backing/eagerlyScrub") == "true" {
            "is eager-zeroed, so that extending it can stop the machine for minutes"
        } else if disk.0.text_at("backing/diskMode").contains("nonpersistent") {
            "is not persistent"
        } else if self.has_snapshot() {
            // The backing is the snapshot's for now, and says nothing of the disk's own.
            return Ok(());
        } else if disk.0.find("backing/parent").is_some() {
            "has a parent disk, as that of a linked clone has, or snapshots that need consolidating"
        } else if !disk
            .0
            .find("backing")
            .is_some_and(|backing| backing.is("VirtualDiskFlatVer2BackingInfo"))
        {
            "is no plain virtual disk, but a raw device mapping or a sparse one"
        } else {
            return Ok(());
        };
        Err(format!("has the disk {}, which {why}", disk.file()))
    }

    fn has_snapshot(&self) -> bool {
        self.0
            .properties
            .find("snapshot/rootSnapshotList")
            .is_some()
    }

    /// Why no disk of it can be changed yet, as a clause. A backup's snapshot goes by itself.
    pub fn busy(&self) -> Option<String> {
        match self.text("runtime.connectionState") {
            "connected" => self.has_snapshot().then(|| {
                "its machine has a snapshot, and vSphere extends no disk until that is deleted"
                    .to_owned()
            }),
            state => Some(format!("its machine is {state}")),
        }
    }
}

impl<'a> Disk<'a> {
    /// As hexadecimal digits alone.
    pub fn uuid(self) -> String {
        self.0
            .text_at("backing/uuid")
            .replace(['-', ' '], "")
            .to_ascii_lowercase()
    }

    pub fn file(self) -> &'a str {
        self.0.text_at("backing/fileName")
    }

    pub fn datastore(self) -> Option<&'a Element> {
        self.0.find("backing/datastore")
    }

    pub fn size(self) -> Option<Bytes> {
        let in_kib = Bytes(1024).times(self.0.text_at("capacityInKB").parse().ok()?);
        Some(in_kib.max(Bytes(
            self.0.text_at("capacityInBytes").parse().unwrap_or(0),
        )))
    }

    /// The device as it is, but for its size.
    pub fn with_size(self, size: Bytes) -> Element {
        let mut device = self.0.renamed("device");
        for field in &mut device.children {
            match field.name.as_str() {
                "capacityInKB" => field.text = (size.0 / 1024).to_string(),
                "capacityInBytes" => field.text = size.0.to_string(),
                _ => {}
            }
        }
        device
    }
}
