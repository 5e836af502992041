//! Which disk is meant. A record is found by the node's name for a disk, but a disk is what its provider confirms.
//!
//! That name may be a device's, which passes from one disk to another, or a serial number that two disks share.

use super::{Moment, hold::Obstacle};
use crate::{
    cluster::Stage,
    enlarge::{
        need::Case,
        provider::Description,
        record::{Beneficiary, Intent, Record},
    },
    model::{Bytes, DiskIdentity},
};

/// Fails if the provider could take one machine or one disk for another, and so must not be asked.
pub fn check_names(record: &Record, case: &Case) -> Result<(), Obstacle> {
    let refusal = |why: &str| {
        let message = format!("Disk {} is not enlarged, since {why}.", record.disk);
        Obstacle::new(Stage::ProviderRefused, message)
    };
    if let Some(rival) = &case.rival {
        let why = "its node and another both say that they are the same machine";
        let detail = format!(
            "The nodes {} and {rival} have the same providerID or system UUID. Correct the Node that is wrong",
            record.node
        );
        return Err(refusal(why).with_detail(&detail));
    }
    let mut disks = case.needs.iter().map(|need| &need.request.disk);
    let Some(first) = disks.next() else {
        return Ok(());
    };
    match disks.find(|other| !is_same_disk(first, other)) {
        Some(other) => Err(refusal(&format!(
            "{} and {} both have that name. Give each a serial number of its own",
            first.device, other.device
        ))),
        None => Ok(()),
    }
}

/// The paths to one disk are several devices with one WWN.
fn is_same_disk(left: &DiskIdentity, right: &DiskIdentity) -> bool {
    let are_paths = left.wwn.is_some() && left.wwn == right.wwn;
    left.attachment == right.attachment && (left.device == right.device || are_paths)
}

/// Makes the record that of the disk which the provider has described.
///
/// What was done to another disk of this name is forgotten, and what was done to this disk under other names is taken
/// in, so that it is not billed again. What each PV was given stays, since a ceiling is the volume's and not the disk's.
pub fn recognise(record: &mut Record, disk: &Description, moment: &Moment) {
    let size = disk.size.max(moment.case.measured());
    if is_about(record, disk, size) == Some(false) {
        *record = Record {
            worker: record.worker.take(),
            reached: std::mem::take(&mut record.reached),
            ..Record::new(&record.node, &record.disk)
        };
    }
    record.provider_disk = Some(disk.identity().to_owned());

    let former: Vec<_> = (moment.other_records.iter())
        .filter(|other| is_about(other, disk, size) == Some(true))
        .collect();
    former.iter().for_each(|other| record.add_history_of(other));
    let intents = former.iter().filter_map(|other| other.intent.as_ref());
    if let Some(intent) = intent_to_adopt(record, moment.case, intents) {
        record.intent = Some(intent.clone());
    }
}

/// Whether the record is of this disk. `None` if it does not say.
fn is_about(record: &Record, disk: &Description, size: Bytes) -> Option<bool> {
    // A provider may give a new disk an old one's ID, but no disk shrinks.
    let last = record.changes.last().filter(|_| record.intent.is_none());
    if last.is_some_and(|change| change.to_bytes > size) {
        return Some(false);
    }
    match &record.provider_disk {
        Some(identity) => Some(identity == disk.identity()),
        None => Some(record.intent.as_ref()?.provider_disk == disk.id),
    }
}

/// The latest of the disk's `intents` that is still open for one of the case's volumes, unless the record has that.
fn intent_to_adopt<'a>(
    record: &Record,
    case: &Case,
    intents: impl Iterator<Item = &'a Intent>,
) -> Option<&'a Intent> {
    let is_asking = |volume: &Beneficiary| {
        let mut needs = case.needs.iter();
        needs.any(|need| volume.is(&need.volume, &need.uid))
    };
    let is_open = |intent: &&Intent| {
        intent.from_bytes >= case.measured() && intent.volumes.iter().any(is_asking)
    };
    let own = record.intent.as_ref().filter(is_open);
    let latest = intents.filter(is_open).max_by_key(|intent| intent.at);
    latest.filter(|latest| own.is_none_or(|own| own.at < latest.at))
}
