//! How large a disk is made: what its volumes ask for together, within the limits that hold for all disks.

use std::collections::BTreeMap;

use super::{
    Moment,
    budget::lasting_gain,
    hold::Obstacle,
    share::{Share, greatest_unnamed, reached, share},
};
use crate::{
    cluster::Stage,
    enlarge::{
        ledger::{Allowance, Ledger},
        need::Need,
        provider::Description,
        record::{Beneficiary, Intent, Record},
    },
    model::{Bytes, annotations::MAX_SIZE, quantity, values::scale},
};

pub struct Choice {
    pub to: Bytes,
    /// The greatest size that the limits allow now.
    pub greatest: Bytes,
    /// The part of the gain that requests need. The rest counts as autogrow's.
    pub request_bytes: Bytes,
    pub volumes: Vec<Beneficiary>,
}

/// The volumes that an enlargement is to serve.
#[derive(Clone, Default)]
struct Served<'a> {
    needs: Vec<&'a Need>,
    /// By the filesystem or pool that lacks the space.
    shares: BTreeMap<&'a str, Share>,
}

/// One disk, with what bounds its size.
struct Sizing<'a> {
    record: &'a Record,
    disk: &'a Description,
    moment: &'a Moment<'a>,
    from: Bytes,
    /// Every other purchase that counts now.
    ledger: Ledger,
}

/// The disk's new size, and whom that is for. `Err` says which limit leaves nothing to give.
///
/// Requests come first, each whole or not at all. Filling volumes then get as much as the limits allow.
pub fn choose(record: &Record, disk: &Description, moment: &Moment) -> Result<Choice, Obstacle> {
    let own = record.intent.as_ref().map(Intent::purchase);
    let from = disk.size.max(moment.case.measured());
    let sizing = Sizing {
        record,
        disk,
        moment,
        from,
        ledger: moment.ledger.apart_from(own, moment.now),
    };
    let (requests, shortages): (Vec<_>, Vec<_>) =
        (moment.case.needs.iter()).partition(|need| need.request.is_whole);
    let (mut served, mut for_requests, mut obstacle) = (Served::default(), from, None);
    let mut unmet = Vec::new();
    for need in requests {
        let more = sizing.add(&served, need);
        match more.and_then(|more| Ok((sizing.for_requests(&more)?, more))) {
            Ok(fitting) => (for_requests, served) = fitting,
            Err(why) => {
                obstacle = Some(why);
                unmet.extend(need.for_shortage());
            }
        }
    }
    let mut all = served.clone();
    for need in shortages.into_iter().chain(&unmet) {
        match sizing.add(&all, need) {
            Ok(more) => all = more,
            Err(why) => obstacle = Some(why),
        }
    }
    let (mut to, mut greatest) = (for_requests, for_requests);
    if all.needs.len() > served.needs.len() {
        match sizing.for_shortages(&all, for_requests) {
            Ok(sizes) => ((to, greatest), served) = (sizes, all),
            Err(why) => obstacle = Some(why),
        }
    }
    if to <= from {
        return Err(obstacle.unwrap_or_else(|| sizing.no_whole_gib()));
    }

    let beneficiary = |need: &&Need| {
        let part = scale(
            to.saturating_sub(from).0,
            served.shares[&*need.request.consumer].gain.0,
            served.total(|share| share.gain).0,
        );
        let reached = reached(need, record, moment);
        Beneficiary {
            name: need.volume.clone(),
            uid: need.uid.clone(),
            disk_bytes: need.disk_bytes,
            reached,
            reaches: reached + Bytes(part),
        }
    };
    Ok(Choice {
        to,
        greatest,
        request_bytes: for_requests.saturating_sub(from),
        volumes: served.needs.iter().map(beneficiary).collect(),
    })
}

impl Served<'_> {
    fn total(&self, part: fn(&Share) -> Bytes) -> Bytes {
        self.shares.values().map(part).sum()
    }

    /// What the disk must gain for all of them.
    fn gain(&self) -> Bytes {
        // Each has counted on the same free extents, which only one of them can have.
        let spare = self.shares.values().map(|share| share.spare).max();
        let counted_twice = self
            .total(|share| share.spare)
            .saturating_sub(spare.unwrap_or_default());
        self.total(|share| share.gain) + counted_twice
    }
}

impl Sizing<'_> {
    fn add<'a>(&self, served: &Served<'a>, need: &'a Need) -> Result<Served<'a>, Obstacle> {
        let own = share(need, self.record, self.from, self.moment).map_err(Obstacle::limit)?;
        let mut more = served.clone();
        let common = more.shares.entry(&need.request.consumer).or_insert(own);
        if own.gain > common.gain {
            *common = own;
        }
        more.needs.push(need);
        Ok(more)
    }

    /// The greatest size within the volumes' ceilings and `--max-disk-size`.
    fn ceiling(&self, served: &Served) -> Bytes {
        let by_volumes = self.from + served.total(|share| share.room);
        let size = by_volumes.min(self.moment.limits.max_disk_size);
        size.floor(Bytes::GIB)
    }

    /// The size that meets all of these requests.
    fn for_requests(&self, served: &Served) -> Result<Bytes, Obstacle> {
        let to = (self.from + served.gain()).ceil(Bytes::GIB);
        if to > self.ceiling(served) {
            return Err(self.no_whole_gib());
        }
        self.check_allowance(Allowance::Requests, to.saturating_sub(self.from))?;
        self.check_storage(to)?;
        Ok(to)
    }

    /// The size for filling volumes, on top of the size `base` that requests take, and the greatest that is allowed.
    fn for_shortages(&self, served: &Served, base: Bytes) -> Result<(Bytes, Bytes), Obstacle> {
        let approved = (served.needs.iter())
            .filter(|need| need.request.needs_approval)
            .map(|need| need.request.to_bytes.ceil(Bytes::GIB));
        let by_step = approved.fold(greatest_unnamed(self.from), Bytes::max);
        let limit = self.ceiling(served).min(by_step);
        if limit <= base {
            return Err(self.no_whole_gib());
        }
        let least = base.floor(Bytes::GIB) + Bytes::GIB;
        let left = self.check_allowance(Allowance::Autogrow, least.saturating_sub(base))?;
        let limit = limit.min((base + left).floor(Bytes::GIB));
        let needed = (self.from + served.gain()).ceil(Bytes::GIB).min(limit);
        let greatest = limit.min(self.check_storage(needed)?);

        // A request, and a size that someone has approved, are taken as they are.
        let is_unnamed = |need: &&Need| !need.request.is_whole && !need.request.needs_approval;
        let mut to = needed.max(base);
        if served.needs.iter().any(is_unnamed) {
            let lasting = self.from + lasting_gain(self.record, self.disk, self.moment.now);
            let most = greatest.min(greatest_unnamed(self.from));
            to = to.max(lasting.ceil(Bytes::GIB).min(most));
        }
        Ok((to, greatest))
    }

    /// Fails unless `gain` is left of the allowance, and returns all that is.
    fn check_allowance(&self, allowance: Allowance, gain: Bytes) -> Result<Bytes, Obstacle> {
        let (disk, daily) = (&self.record.disk, self.moment.limits.max_daily_growth);
        let setting = format!(
            "the enlarger's --max-daily-growth (enlarger.maxDailyGrowth in the chart) of {}",
            quantity::format(daily)
        );
        if gain > daily {
            return Err(Obstacle::limit(format!(
                "Disk {disk} should gain {gain}, which is more than {setting} allows in any day. Raise that to let it be enlarged."
            )));
        }
        let Some(until) = self.ledger.falls_to(allowance, daily.saturating_sub(gain)) else {
            return Ok(daily.saturating_sub(self.ledger.spent(allowance)));
        };
        let purpose = match allowance {
            Allowance::Requests => "requests",
            Allowance::Autogrow => "autogrow",
        };
        let message = format!(
            "Disk {disk} is not enlarged until {until:.0}, since too little of {setting} is left for {purpose}. Raise that to have it enlarged sooner."
        );
        Err(Obstacle {
            ends: Some(until),
            ..Obstacle::new(Stage::DailyLimitReached, message)
        })
    }

    /// Fails if the size `to` would exhaust the provider's storage, and returns the greatest that would not.
    fn check_storage(&self, to: Bytes) -> Result<Bytes, Obstacle> {
        let Some(storage) = &self.disk.storage else {
            return Ok(Bytes(u64::MAX));
        };
        // A hypervisor whose storage is full stops every machine on it, so some is always left.
        let free = self.ledger.unpromised(storage);
        let usable = free.saturating_sub(Bytes(free.0 / 10).max(Bytes::GIB));
        let greatest = (self.from + usable).floor(Bytes::GIB);
        if to <= greatest {
            return Ok(greatest);
        }
        let message = format!(
            "Disk {} is not enlarged to {to}, since that would exhaust its provider's storage. Add space to that storage.",
            self.record.disk
        );
        let detail = format!(
            "The storage {} has {} free, and {free} after the last 24 hours' enlargements",
            storage.name, storage.free
        );
        Err(Obstacle::new(Stage::ProviderRefused, message).with_detail(&detail))
    }

    fn no_whole_gib(&self) -> Obstacle {
        Obstacle::limit(format!(
            "No whole GiB can be added to disk {} within its volumes' {MAX_SIZE}. Raise that to let it be enlarged.",
            self.record.disk
        ))
    }
}
