//! A volume group as `lvm fullreport` describes it.
//!
//! The tool is slow, so a report is kept until the metadata on the PVs changes.

use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::File,
    sync::{Arc, Mutex, PoisonError},
};

use serde::{Deserialize, Deserializer, de};

use super::{Error, Fields, Host, Result, device::OpenDevice, sysfs::Block, tool::Run};
use crate::model::{
    Bytes, DeviceId, GroupMember, Intent, LogicalVolume, LvLayout, PhysicalVolume, Tool, text::printable,
};

const COLUMNS: [(&str, &str); 5] = [
    ("vg", "vg_uuid,vg_name,vg_extent_size,vg_lock_type,vg_clustered"),
    ("pv", "pv_uuid,pv_name,pv_major,pv_minor,pe_start,pv_pe_count,pv_mda_count,pv_mda_size,pv_missing,pv_allocatable"),
    ("lv", "lv_uuid,lv_name,lv_size,lv_tags,pool_lv"),
    ("seg", "lv_uuid,segtype,stripes,seg_start_pe"),
    ("pvseg", "pv_uuid,lv_uuid,pvseg_start,pvseg_size"),
];

#[derive(Debug, Default)]
pub struct Cache(Mutex<HashMap<String, Arc<Mutex<Cached>>>>);

#[derive(Debug, Default)]
struct Cached {
    stamps: HashMap<DeviceId, Vec<u8>>,
    group: Option<Arc<Group>>,
}

#[derive(Deserialize)]
struct Output {
    report: Vec<Group>,
}

#[derive(Debug, Deserialize)]
pub struct Group {
    vg: Vec<Vg>,
    pv: Vec<Pv>,
    lv: Vec<Lv>,
    seg: Vec<Segment>,
    pvseg: Vec<PvSegment>,
}

#[derive(Debug, Deserialize)]
struct Vg {
    vg_uuid: String,
    vg_name: String,
    vg_extent_size: Number,
    vg_lock_type: String,
    vg_clustered: String,
}

#[derive(Debug, Deserialize)]
struct Pv {
    pv_uuid: String,
    pv_name: String,
    pv_major: String,
    pv_minor: String,
    pe_start: Number,
    pv_pe_count: Number,
    pv_mda_count: Number,
    pv_mda_size: Number,
    pv_missing: String,
    pv_allocatable: String,
}

#[derive(Debug, Deserialize)]
struct Lv {
    lv_uuid: String,
    lv_name: String,
    lv_size: Number,
    lv_tags: String,
    pool_lv: String,
}

#[derive(Debug, Deserialize)]
struct Segment {
    lv_uuid: String,
    segtype: String,
    stripes: Number,
    seg_start_pe: Number,
}

#[derive(Debug, Deserialize)]
struct PvSegment {
    pv_uuid: String,
    lv_uuid: String,
    pvseg_start: Number,
    pvseg_size: Number,
}

/// LVM quotes its numbers.
#[derive(Clone, Copy, Debug)]
struct Number(u64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map(Self).map_err(de::Error::custom)
    }
}

/// Device-mapper writes LVM's UUIDs without their dashes.
fn same_uuid(dashed: &str, bare: &str) -> bool {
    dashed.chars().filter(|character| *character != '-').eq(bare.chars())
}

/// The group with this UUID, of which `physical` are some of the PVs.
pub fn group(host: &Host, uuid: &str, physical: &[Block]) -> Result<Arc<Group>> {
    let stamps = physical.iter().map(|block| Ok((block.id, stamp(host, block)?))).collect::<Result<Vec<_>>>()?;
    let slot = host.groups.0.lock().unwrap_or_else(PoisonError::into_inner).entry(uuid.to_owned()).or_default().clone();
    let mut cached = slot.lock().unwrap_or_else(PoisonError::into_inner);
    let current = stamps.iter().any(|(_, stamp)| !stamp.is_empty())
        && stamps.iter().all(|(id, stamp)| cached.stamps.get(id) == Some(stamp));
    match &cached.group {
        Some(group) if current => Ok(group.clone()),
        _ => {
            let known = cached.group.iter().flat_map(|group| group.members()).map(|member| member.path);
            let devices: Vec<_> =
                known.chain(physical.iter().map(|block| format!("/dev/{}", block.node_name()))).collect();
            let whole =
                report(host, uuid, &devices).ok().filter(|group| group.pv.iter().all(|pv| pv.pv_missing.is_empty()));
            let group = Arc::new(whole.map_or_else(|| report(host, uuid, &[]), Ok)?);
            // Stamps never repeat, so those of other PVs can stay: they match only if nothing changed.
            cached.stamps.extend(stamps);
            Ok(cached.group.insert(group).clone())
        }
    }
}

/// Runs an LVM command that reads only `devices`, so that a dead disk elsewhere cannot hang it.
pub fn run(host: &Host, devices: &[String], held: &[&File], arguments: &[impl AsRef<OsStr>]) -> Result<String> {
    const UNKNOWN_OPTION: i32 = 3;
    let command = || Run::new(host, Tool::Lvm, held).args(arguments);
    if devices.is_empty() {
        return command().output();
    }
    match command().arg(format!("--devices={}", devices.join(","))).output() {
        // LVM before 2.03.12.
        Err(Error::Tool { status, .. }) if status.code() == Some(UNKNOWN_OPTION) => command().output(),
        result => result,
    }
}

fn report(host: &Host, uuid: &str, devices: &[String]) -> Result<Group> {
    // Read-only takes no lock, so a group that is stuck does not hold up the measuring of others.
    let mut arguments =
        vec!["fullreport", "--readonly", "--foreign", "--shared", "--reportformat=json", "--units=b", "--nosuffix"];
    arguments.extend(COLUMNS.into_iter().flat_map(|(part, columns)| ["--configreport", part, "-o", columns]));
    parse_report(&run(host, devices, &[], &arguments)?, uuid)
}

pub(super) fn parse_report(text: &str, uuid: &str) -> Result<Group> {
    let output: Output =
        serde_json::from_str(text).map_err(|error| Error::Malformed(format!("cannot read LVM's report: {error}")))?;
    let wanted =
        |group: &Group| group.vg.first().is_some_and(|vg| same_uuid(&vg.vg_uuid, uuid) && vg.vg_extent_size.0 > 0);
    output.report.into_iter().find(wanted).ok_or_else(|| {
        Error::Malformed(
            "LVM does not show this volume's group; check the node's LVM filter and devices file".to_owned(),
        )
    })
}

/// Where a PV's current metadata is, and its checksum. Empty if this PV keeps none.
fn stamp(host: &Host, block: &Block) -> Result<Vec<u8>> {
    const IGNORED: u32 = 1;
    let device = OpenDevice::direct(host, block)?;
    let Some(offset) = metadata_offset(&device.read(Bytes(0), 2048)?) else { return Ok(Vec::new()) };
    let header = device.read(offset, 64)?;
    Ok(if header.le32(60) & IGNORED == 0 { header } else { Vec::new() })
}

pub(super) fn metadata_offset(start: &[u8]) -> Option<Bytes> {
    let label = start.chunks_exact(512).find(|sector| sector.starts_with(b"LABELONE"))?;
    // After the UUID and size come two lists of (offset, size), each ended by zeros: data, then metadata.
    let areas = label.get(label.le32(20) as usize + 40..)?.chunks_exact(16).map(|area| area.le64(0));
    areas.skip_while(|offset| *offset != 0).nth(1).filter(|offset| *offset != 0).map(Bytes)
}

impl Pv {
    fn device(&self) -> Option<DeviceId> {
        format!("{}:{}", self.pv_major, self.pv_minor).parse().ok()
    }
}

impl Group {
    fn members(&self) -> impl Iterator<Item = GroupMember> {
        self.pv.iter().filter(|pv| pv.pv_missing.is_empty()).filter_map(|pv| {
            let allocated = self.allocated(pv).fold(0, |sum, segment| segment.pvseg_size.0.saturating_add(sum));
            Some(GroupMember {
                device: pv.device()?,
                path: pv.pv_name.clone(),
                allocatable: !pv.pv_allocatable.is_empty(),
                free_extents: pv.pv_pe_count.0.saturating_sub(allocated),
            })
        })
    }

    fn allocated(&self, pv: &Pv) -> impl Iterator<Item = &PvSegment> {
        self.pvseg.iter().filter(|segment| segment.pv_uuid == pv.pv_uuid && !segment.lv_uuid.is_empty())
    }

    fn size_of(&self, counts: impl Fn(&Lv) -> bool) -> Bytes {
        self.lv.iter().filter(|lv| counts(lv)).map(|lv| Bytes(lv.lv_size.0)).sum()
    }

    /// The volume with this UUID on `physical`. The inner `Err` names a kind that is not supported.
    pub fn volume(&self, uuid: &str, physical: &[DeviceId]) -> Result<Result<LogicalVolume, String>> {
        let vg = &self.vg[0];
        let Some(lv) = self.lv.iter().find(|lv| same_uuid(&lv.lv_uuid, uuid)) else {
            return Ok(Err("an internal or unknown LVM volume".to_owned()));
        };
        let segments: Vec<_> = self.seg.iter().filter(|segment| segment.lv_uuid == lv.lv_uuid).collect();
        let last = segments.iter().max_by_key(|segment| segment.seg_start_pe.0);
        let odd = segments.iter().find(|segment| !matches!(segment.segtype.as_str(), "linear" | "striped" | "thin"));
        let layout = match (last, odd) {
            (Some(last), None) if last.segtype == "thin" => LvLayout::Thin {
                pool: printable(&lv.pool_lv, 128),
                pool_size: self.size_of(|pool| pool.lv_name == lv.pool_lv),
                promised: self.size_of(|other| other.pool_lv == lv.pool_lv),
                trouble: None,
            },
            (Some(last), None) => LvLayout::Striped(usize::try_from(last.stripes.0).unwrap_or(usize::MAX).max(1)),
            _ => return Ok(Err(format!("an LVM {} volume", odd.map_or("empty", |segment| &segment.segtype)))),
        };
        let intent = match Intent::from_tags(lv.lv_tags.split(',')) {
            Ok(intent) => intent,
            Err(tag) => return Ok(Err(format!("an LVM volume with the tag {tag}, unknown to this version"))),
        };
        Ok(Ok(LogicalVolume {
            name: format!("{}/{}", vg.vg_name, lv.lv_name),
            extent_size: Bytes(vg.vg_extent_size.0),
            size: Bytes(lv.lv_size.0),
            layout,
            only_volume: self.lv.iter().filter(|other| !other.lv_name.starts_with('[')).count() == 1,
            shared: !matches!(vg.vg_lock_type.as_str(), "" | "none") || !matches!(vg.vg_clustered.as_str(), "" | "0"),
            physical: physical.iter().map(|device| self.physical(*device)).collect::<Result<_>>()?,
            group: self.members().collect(),
            intent,
        }))
    }

    fn physical(&self, device: DeviceId) -> Result<PhysicalVolume> {
        let pv = self.pv.iter().find(|pv| pv.device() == Some(device)).ok_or_else(|| {
            let name = Block::new(device).map_or_else(|_| device.to_string(), |block| block.display_name());
            Error::Malformed(format!("LVM does not list {name} as a PV of this group; look for duplicates with `pvs`"))
        })?;
        // A second copy of the metadata moves to the new end, aligned down to a MiB.
        let tail = if pv.pv_mda_count.0 > 1 { Bytes(pv.pv_mda_size.0) + Bytes::MIB } else { Bytes(0) };
        Ok(PhysicalVolume {
            uuid: pv.pv_uuid.clone(),
            device,
            path: pv.pv_name.clone(),
            overhead: Bytes(pv.pe_start.0) + tail,
            extents: pv.pv_pe_count.0,
            allocated_end: self
                .allocated(pv)
                .map(|segment| segment.pvseg_start.0.saturating_add(segment.pvseg_size.0))
                .max()
                .unwrap_or(0),
        })
    }
}
