//! What one volume may be given. Its node's figures count only as far as the API's own objects bear them out.

use super::Moment;
use crate::{
    enlarge::{
        need::{Need, Terms},
        record::{Call, Intent, Record},
    },
    model::{
        Bytes,
        annotations::{AUTOGROW, MAX_SIZE},
        capacity, quantity,
    },
};

/// One enlargement makes a disk at most so many times as large, unless a request or an approval names the size.
const GREATEST_FACTOR: u64 = 4;

/// What one filesystem or pool asks of the disk.
#[derive(Clone, Copy, Default)]
pub struct Share {
    pub gain: Bytes,
    /// The most that it may be given.
    pub room: Bytes,
    pub spare: Bytes,
}

/// The most that a disk is given when nobody has named a size. A tiny disk still gets its first whole GiB.
pub fn greatest_unnamed(from: Bytes) -> Bytes {
    let multiple = from.times(GREATEST_FACTOR).floor(Bytes::GIB);
    multiple.max(Bytes::GIB)
}

/// How large the space that was bought for the volume could have made it.
///
/// A node could go on reporting a small volume, or a new name for its disk. So what was added for it counts even if
/// its PV does not show that, and on whichever of the node's records it stands.
pub fn reached(need: &Need, record: &Record, moment: &Moment) -> Bytes {
    let records = moment.other_records.iter().chain([record]);
    let accepted = records.filter_map(|record| record.reached.get(&need.uid).copied());
    let own = record.intent.as_ref().map(Intent::purchase);
    let under_way = moment
        .other_records
        .iter()
        .filter_map(|other| other.intent.as_ref())
        .filter(|intent| intent.call == Call::Begun && Some(intent.purchase()) != own)
        .flat_map(|intent| &intent.volumes)
        .filter(|volume| volume.uid == need.uid)
        .map(|volume| volume.reaches);
    accepted.chain(under_way).fold(need.capacity, Bytes::max)
}

/// `Err` says why the volume gets nothing.
pub fn share(need: &Need, record: &Record, from: Bytes, moment: &Moment) -> Result<Share, String> {
    let (request, disk) = (&need.request, &record.disk);
    let (limit, source) = limit(need, record, from, moment);
    // Part of what a shortage asks for helps. A size that is far beyond the limit is a mistake, and gets nothing.
    let tolerated = limit.times(if request.is_whole { 1 } else { 2 });
    if request.to_bytes > tolerated || limit <= from {
        return Err(format!(
            "Disk {disk} should have {}, but {source} allows it {}. Raise that to let it be enlarged.",
            quantity::format(request.to_bytes.ceil(Bytes::MIB)),
            quantity::format(limit)
        ));
    }
    match &need.terms {
        terms if request.is_whole => check_request(need, terms.as_ref(), from)
            .map_err(|why| format!("Disk {disk} is not enlarged. {why}"))?,
        Some(terms) if !terms.may_fill() => {
            return Err(format!(
                "Disk {disk} is not enlarged for a volume that is filling, unless that has {AUTOGROW}. Turn it on, or raise the claim's request."
            ));
        }
        _ => {}
    }
    Ok(Share {
        gain: request.to_bytes.min(limit).saturating_sub(from),
        room: request.max_bytes.min(limit).saturating_sub(from),
        spare: request.spare_bytes,
    })
}

/// The greatest size that the disk may be given for this volume, and the setting that says so.
fn limit(need: &Need, record: &Record, from: Bytes, moment: &Moment) -> (Bytes, String) {
    let by_volume = need.terms.as_ref().map(|terms| {
        let ceiling = terms.ceiling + terms.pool_ceiling.unwrap_or_default();
        match ceiling.saturating_sub(reached(need, record, moment)) {
            Bytes(0) => from,
            // A PV's capacity is rounded up, so a request of exactly the ceiling can take a little more than this.
            left if need.request.is_whole => (from + left).ceil(Bytes::GIB) + Bytes::GIB,
            left => (from + left).ceil(Bytes::GIB),
        }
    });
    match by_volume.filter(|limit| *limit < moment.limits.max_disk_size) {
        Some(limit) => (
            limit,
            format!("the volume's {MAX_SIZE}, with what was added for it before,"),
        ),
        None => (
            moment.limits.max_disk_size.floor(Bytes::GIB),
            "the enlarger's --max-disk-size".to_owned(),
        ),
    }
}

/// Fails unless the claim has a request, and the size that the node asks for would meet all of it.
fn check_request(need: &Need, terms: Option<&Terms>, from: Bytes) -> Result<(), String> {
    let Some((terms, request)) = terms.and_then(|terms| Some((terms, terms.request?))) else {
        return Err("Its node speaks of a request, but no claim asks for more than it has. Look at that node's agent.".to_owned());
    };
    let (asked, to) = (&need.request, need.request.to_bytes.ceil(Bytes::GIB));
    let fact = format!("The claim requests {}", quantity::format(request));
    if request > terms.ceiling {
        return Err(format!(
            "{fact}, but {MAX_SIZE} is {}. Raise that, or lower the request.",
            quantity::format(terms.ceiling)
        ));
    }
    let reachable = need.device_bytes + asked.spare_bytes + to.saturating_sub(from);
    // A thin volume also takes what its pool has, which is in none of these figures.
    let may_have_more = terms.pool_ceiling.is_some() && to < asked.max_bytes;
    if to > asked.max_bytes || (capacity::is_overstated(reachable, request) && !may_have_more) {
        return Err(format!(
            "{fact}, but disks are enlarged by whole GiB, and no such size within {MAX_SIZE} meets that. Raise it, or lower the request."
        ));
    }
    // A filesystem keeps up to a fifth of its space for itself.
    let named = from + (request + Bytes(request.0 / 4)).times(need.copies);
    if to > named.ceil(Bytes::GIB).max(greatest_unnamed(from)) {
        return Err(format!(
            "{fact}, and its node asks for a disk of {to}, which is far more than that takes. If that size is meant, enlarge the disk by hand."
        ));
    }
    Ok(())
}
