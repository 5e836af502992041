//! How long the provider is left alone, and what is said meanwhile.

use std::time::Duration;

use super::Moment;
use crate::{
    enlarge::{
        provider::Failure,
        record::{Hold, Record, later},
    },
    expansion::Progress,
    model::fact::enlarger::{Obstacle, ProviderCall},
};

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

pub fn failed_call(call: ProviderCall, failure: Failure) -> Obstacle {
    match failure {
        Failure::Refused(words) => Obstacle::CallRefused { call, words },
        Failure::Unavailable(words) => Obstacle::CallFailed { call, words },
        Failure::BudgetSpent(words) => Obstacle::CallOverBudget { words },
    }
}

pub fn stage(obstacle: &Obstacle) -> Progress {
    use Obstacle::*;
    match obstacle {
        AwaitsApproval(_) => Progress::AwaitingApproval,
        AwaitsProvider { .. } | AwaitsNode(_) => Progress::Enlarging,
        WouldEnlarge { .. } => Progress::WouldEnlarge,
        CallOverBudget { .. } | BudgetSpent { .. } => Progress::BudgetSpent,
        DailyGrowthSpent { .. } => Progress::DailyLimitReached,
        NodeOverdue { .. }
        | CallFailed { .. }
        | Busy { .. }
        | NodeBehind { .. }
        | LedgerUnreadable { .. } => Progress::Delayed,
        CallRefused { .. }
        | Unsteady
        | NeverEnlarged { .. }
        | SizesDisagree { .. }
        | RivalNode { .. }
        | SharedName { .. }
        | StorageFull { .. } => Progress::ProviderRefused,
        TooManySnapshots { .. }
        | AboveLimit { .. }
        | NoWholeGib
        | NoAutogrow
        | NoRequest
        | RequestAboveCeiling { .. }
        | NoSizeMeetsRequest { .. }
        | FarAboveRequest { .. }
        | AboveDailyGrowth { .. } => Progress::LimitReached,
    }
}

/// How long the first hold for this obstacle lasts, and how long the longest.
fn durations(obstacle: &Obstacle) -> (Duration, Duration) {
    let is_mended_at_the_provider = matches!(
        obstacle,
        Obstacle::TooManySnapshots {
            is_counted: true,
            ..
        } | Obstacle::StorageFull { .. }
    );
    match stage(obstacle) {
        // Nothing in the cluster changes when someone deletes a snapshot or adds storage. Only a description shows that.
        _ if is_mended_at_the_provider => (SECOND * 2, MINUTE * 2),
        Progress::Delayed => (SECOND, MINUTE * 2),
        Progress::Enlarging => (SECOND * 5, MINUTE),
        Progress::BudgetSpent => (HOUR / 2, HOUR),
        // Another disk's purchase may be refused, which frees its part of the allowance early.
        Progress::DailyLimitReached => (SECOND * 10, HOUR / 2),
        Progress::ProviderRefused
        | Progress::LimitReached
        | Progress::AwaitingApproval
        | Progress::WouldEnlarge => (MINUTE * 5, HOUR * 6),
    }
}

impl Moment<'_> {
    /// Holds the disk for a time that doubles while the stage stays the same.
    pub fn hold(&self, record: &mut Record, obstacle: &Obstacle) {
        let stage = stage(obstacle);
        let earlier = record.hold.as_ref().filter(|hold| hold.stage == stage);
        let repeats = earlier.map_or(0, |hold| hold.repeats.saturating_add(1));
        // A provider that accepts a call and then fails it has other stages between its refusals.
        let refusals = record
            .intent
            .as_ref()
            .filter(|_| stage == Progress::ProviderRefused)
            .map_or(0, |intent| intent.refusals);
        let repeats = repeats.max(refusals.saturating_sub(1));
        let (first, longest) = durations(obstacle);
        let delay = first
            .saturating_mul(2u32.saturating_pow(repeats))
            .min(longest);
        let until = match obstacle {
            // Nothing ends a provider's budget early.
            Obstacle::BudgetSpent { until } => *until,
            Obstacle::DailyGrowthSpent { until, .. } => later(self.now, delay).min(*until),
            _ => later(self.now, delay),
        };
        record.hold = Some(Hold {
            stage,
            message: obstacle.message(&record.disk, record.place()),
            detail: obstacle.detail(),
            at: self.now,
            until,
            repeats,
            case: self.case.digest(),
        });
    }
}
