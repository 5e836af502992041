//! What is said of a need that is not met.

use super::{expectation::span, setting::withholds_extents};
use crate::model::{
    Bytes, Cause, Finding, InodeLimit, Need, Want,
    annotations::{GROW_SHARED, MAX_SIZE, MIN_FREE, MODE, PROJECT_ID},
    fact::{Afterwards, Capped, Exhausted, Follows, GroupSpace, SpaceFact},
    quantity,
    text::quoted,
};

pub(super) fn words(fact: &SpaceFact) -> String {
    const NOT_BOUGHT: &str =
        "The disk is not enlarged, because volgrow could not use the new space.";
    const QUOTA_IGNORED: &str = "so the quota is neither raised nor published";
    match fact {
        SpaceFact::AtCeiling(capped, ceiling) => format!(
            "{}, and {} is {}. Raise that to let it grow.{}",
            what_is(capped),
            ceiling.source,
            quantity::format(ceiling.size),
            if let Capped::Need(need) = capped { how_to_withdraw(need) } else { String::new() }
        ),
        SpaceFact::Lacks { need, source, wants, afterwards } => lacks(need, source, wants, afterwards),
        SpaceFact::PoolLacks { pool, group, wants } => {
            format!("The thin pool {pool} is filling, but {}. To let it be extended, {}.", what_it_has(group), Want::cure(wants))
        }
        SpaceFact::SeveralDisks => "The volume needs several disks enlarged together. The enlarger does not do that, since one might be refused after another was paid for.".to_owned(),
        SpaceFact::PurchaseOfNoUse(None) => NOT_BOUGHT.to_owned(),
        SpaceFact::PurchaseOfNoUse(Some(obstacle)) => format!("{NOT_BOUGHT} {}", obstacle.message()),
        SpaceFact::RunningShort { wanted, cure } => format!(
            "The filesystem is running short{}, but autogrow cannot help right now. {}",
            wanted.map_or(String::new(), |size| format!(" and should have {}", quantity::format(size))),
            cure.as_ref().map(Finding::message).unwrap_or_default()
        ),
        SpaceFact::AtRisk(risk, cure) => super::risk::words(*risk, cure),
        SpaceFact::ShareIsUnbounded { measured, claim } => format!(
            "Autogrow has no effect here: the claim has {}, but the share shows {measured}, which is its server's whole filesystem. A raised request would not change that. Add space on the server, and set volgrow.io/autogrow to false on the class.",
            quantity::format(*claim)
        ),
        SpaceFact::Outrun(outrun) => format!(
            "At its present rate the filesystem will be full in about {}, before more space can arrive. Slow the writer down, or free some space. To have room for this rate next time, set {MIN_FREE} (for a watched path, --autogrow-min-free) to {}, under a ceiling well above that.",
            span(outrun.full_in),
            quantity::format(outrun.enough_free)
        ),
        SpaceFact::GrowingFast(runaway, ceiling) => format!(
            "Autogrow has taken the volume from {} to {} within a day, and at this rate it reaches {} ({}) within another. Check that its writer is meant to do that. If it is, see that the ceiling is high enough.",
            runaway.from,
            runaway.to,
            quantity::format(ceiling.size),
            ceiling.source
        ),
        // Given no size, xfs_growfs leaves the filesystem as large as it is.
        SpaceFact::InodesShort { limit: InodeLimit::XfsShare, mount_point } => format!(
            "The filesystem is running short of inodes although it has free space, because XFS lets them take only a share of that. To lift this limit, which costs nothing, run `xfs_growfs -m 100 {}` on the node.",
            quoted(mount_point)
        ),
        SpaceFact::InodesShort { limit: InodeLimit::Quota, mount_point } => format!(
            "The filesystem is near the limit on inodes of the project quota on {mount_point}. Raise that: more space would not help."
        ),
        SpaceFact::ExtentsWithheld { need, volume, pv } => format!(
            "{}. Free some space in it, or extend {volume} by hand. For volgrow to do that, {}.",
            what_is_asked(need),
            withholds_extents(pv)
        ),
        SpaceFact::FilesystemMayNotGrow(need) => format!(
            "{}, but that may not grow. Free some space in it, or clear the volume's other findings.",
            what_is_asked(need)
        ),
        SpaceFact::QuotaNeedsConsent { request, limit } => format!(
            "The claim requests {}, but the directory's quota is {limit}. Raise that by hand, or set {GROW_SHARED} and {MAX_SIZE} on the PV or its class.",
            quantity::format(*request)
        ),
        SpaceFact::NearQuota { wanted } => format!(
            "The directory is near its quota, which autogrow does not raise. To give it more, {}.",
            Want::Request { to_bytes: *wanted }
        ),
        SpaceFact::ProjectChanged { recorded, now } => format!(
            "The directory's project ID has changed from {recorded} to {now}, so its quota is neither raised nor published. Change it back, or check that the new one is meant and remove {PROJECT_ID} from the PV."
        ),
        SpaceFact::ProjectShared { project, rival: Some(rival) } => format!(
            "The PV {rival} has project ID {project} too, {QUOTA_IGNORED}. Give each directory a project of its own, and remove {PROJECT_ID} from the PV."
        ),
        SpaceFact::ProjectShared { project, rival: None } => format!(
            "Another directory has project ID {project} too, {QUOTA_IGNORED}. Give this one a project of its own, and remove {PROJECT_ID} from the PV."
        ),
    }
}

fn what_is(capped: &Capped) -> String {
    match capped {
        Capped::Need(need) => what_is_asked(need),
        Capped::PoolFor { need, pool, size } => format!("{}, for which the thin pool {pool} needs {size}", what_is_asked(need)),
        Capped::FillingPool(pool) => format!("The thin pool {pool} is filling"),
        Capped::Autogrow(size) => format!("Autogrow has stopped: the volume has {size}"),
        Capped::Purchase => "The disk is not enlarged".to_owned(),
        Capped::NextGib => "Disks are enlarged by whole GiB".to_owned(),
        Capped::GibForRequest => "Disks are enlarged by whole GiB, so meeting the request would take the volume past its ceiling".to_owned(),
    }
}

fn what_is_asked(need: &Need) -> String {
    let size = quantity::format(need.preferred);
    match (need.request, need.cause) {
        (Some(raise), _) if raise.to == need.preferred => format!("The claim requests {size}"),
        (Some(raise), _) => format!(
            "The claim requests {}, for which the filesystem that it lies on should have {size}",
            quantity::format(raise.to)
        ),
        (None, Cause::Filling) => format!("The filesystem is running short and should have {size}"),
        (None, _) => format!("The filesystem is to have {size}"),
    }
}

/// A sentence to append. Kubernetes lets a request be lowered, but not as far as the claim's capacity.
fn how_to_withdraw(need: &Need) -> String {
    need.request.map_or(String::new(), |raise| {
        format!(
            " If the request is a mistake, lower it to {} (Kubernetes 1.32 or later).",
            quantity::format(raise.from + Bytes::MIB)
        )
    })
}

fn lacks(need: &Need, source: &Exhausted, wants: &[Want], afterwards: &Afterwards) -> String {
    let obstacle = match source {
        Exhausted::Disk => String::new(),
        Exhausted::Group(group) => format!(", but {}", what_it_has(group)),
        Exhausted::Pool {
            name,
            disk,
            unpromised,
            reserve,
        } => format!(
            ", but the thin pool {name} (on disk {disk}) has {unpromised} that is not promised to a volume{}",
            of_which_reserved(*reserve)
        ),
    };
    let place = match afterwards.node.as_str() {
        "" => "To make room".to_owned(),
        node => format!("On node {node}"),
    };
    let cure = match wants {
        [] => "extend the logical volume by hand, since it is not directly under the filesystem"
            .to_owned(),
        _ => Want::cure(wants),
    };
    let needs_disk = wants.iter().any(|want| matches!(want, Want::Disk { .. }));
    let sequel = match afterwards.follows {
        _ if need.cause == Cause::Command => "and try again".to_owned(),
        Follows::Always => "and the volume follows".to_owned(),
        Follows::IntoFreeSpace if !needs_disk => "and the volume follows".to_owned(),
        Follows::IntoFreeSpace | Follows::OnApproval => {
            format!("and then approve the plan that results, or set {MODE} to auto")
        }
    };
    format!(
        "{}{obstacle}. {place}, {cure}, {sequel}.{}",
        what_is_asked(need),
        how_to_withdraw(need)
    )
}

/// As a clause, such as "the volume group vg has 1 GiB free".
fn what_it_has(group: &GroupSpace) -> String {
    format!(
        "the volume group {} has {} free{}",
        group.name,
        group.free,
        of_which_reserved(group.reserve)
    )
}

fn of_which_reserved(reserve: Bytes) -> String {
    match reserve {
        Bytes(0) => String::new(),
        _ => format!(", of which {reserve} is held in reserve"),
    }
}
