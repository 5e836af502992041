//! A provider's budget of changes: when it allows the next one, and how long this one must therefore last.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use crate::{
    enlarge::{
        provider::{Budget, Description},
        record::{Record, later, since},
    },
    model::{Bytes, values::scale},
};

/// The changes that count against the budget now, oldest first.
fn recent_changes(record: &Record, budget: Budget, now: Timestamp) -> Vec<Timestamp> {
    let times = record.changes.iter().map(|change| change.at);
    times.filter(|at| since(*at, now) < budget.window).collect()
}

/// `None` if a change is allowed now.
pub fn next_change(record: &Record, disk: &Description, now: Timestamp) -> Option<Timestamp> {
    let budget = disk.budget?;
    let recent = recent_changes(record, budget, now);
    let oldest = recent.get(recent.len().checked_sub(budget.changes)?)?;
    Some(later(*oldest, budget.window))
}

/// What the disk must gain to last until its provider allows the change after this one.
///
/// The rate is that at which the last enlargement was used up.
pub fn lasting_gain(record: &Record, disk: &Description, now: Timestamp) -> Bytes {
    let Some(budget) = disk.budget else {
        return Bytes(0);
    };
    let used_in = |period: Duration| {
        let last = record.changes.last()?;
        let gain = last.to_bytes.saturating_sub(last.from_bytes);
        Some(Bytes(scale(
            gain.0,
            period.as_secs(),
            since(last.at, now).as_secs().max(1),
        )))
    };
    let recent = recent_changes(record, budget, now);
    if recent.len() + 1 < budget.changes {
        // More changes are to be had soon, so one burst is not worth more than a doubling.
        return used_in(budget.pause).unwrap_or_default().min(disk.size);
    }
    let elapsed = recent
        .first()
        .map_or(Duration::ZERO, |oldest| since(*oldest, now));
    used_in(budget.window.saturating_sub(elapsed).max(budget.pause))
        .unwrap_or(Bytes(disk.size.0 / 4))
}
