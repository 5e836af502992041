//! Autogrow on a CSI volume: from the agent's word that it is short to a raised request.
//!
//! A raise is first recorded on the PV and only then made, so that the cool-down, and the rule of one
//! raise for one shortage, hold across restarts and between two coordinators.

use k8s_openapi::jiff::Timestamp;

use super::{Rights, Subject};
use crate::{
    cluster::LastRequest,
    model::{Bytes, Finding, Mode, ModeLimits, Reason, Shortage, quantity},
};

pub enum Next {
    Record(LastRequest),
    Raise(Bytes),
    Wait(Finding),
}

pub fn next(subject: Subject, shortage: Shortage, rights: Rights, now: Timestamp) -> Option<Next> {
    // The agent names a size, but what is allowed is read here again.
    let sources = subject.sources();
    let is_auto = sources.mode(ModeLimits { default: Mode::Auto, max: Mode::Auto }) == Ok(Mode::Auto);
    let rule = sources.autogrow(rights.autoresizer_annotations).ok().flatten()?;
    let claim = subject.claim.filter(|_| is_auto && subject.volume.is_csi())?;
    let has = claim.request.max(claim.capacity)?;
    let wanted = Some(shortage.wanted.min(rule.ceiling.size)).filter(|wanted| *wanted > has)?;

    let wait = |reason, obstacle: &str| {
        let message =
            format!("The filesystem is running short and should have {}, but {obstacle}", quantity::format(wanted));
        Some(Next::Wait(Finding::new(reason, message)))
    };
    if !rights.raise_requests {
        let obstacle =
            "the coordinator may not raise requests. Set the chart's autogrow.raiseRequests, or raise it by hand.";
        return wait(Reason::ExpansionNotAllowed, obstacle);
    }
    if !subject.class.is_some_and(|class| class.allows_expansion) {
        return wait(Reason::ExpansionNotAllowed, "its StorageClass does not have allowVolumeExpansion. Set that.");
    }
    let record = Next::Record(LastRequest { to_bytes: wanted, statfs_bytes: shortage.at_size, at: now });
    let Some(last) = subject.volume.status.as_ref().and_then(|status| status.last_request) else { return Some(record) };
    if last.to_bytes > has {
        return Some(Next::Raise(last.to_bytes.min(rule.ceiling.size)));
    }
    if last.statfs_bytes == shortage.at_size {
        let obstacle = "it has not grown since its request was last raised. Look at the claim's events and its driver.";
        return wait(Reason::WaitingForDisk, obstacle);
    }
    match last.at.checked_add(rule.cooldown).unwrap_or(Timestamp::MAX) {
        end if end > now => {
            wait(Reason::CoolingDown, &format!("volgrow.io/autogrow-cooldown lets it grow again only at {end:.0}."))
        }
        _ => Some(record),
    }
}
