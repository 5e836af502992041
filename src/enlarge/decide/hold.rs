//! How long the provider is left alone, and what is said meanwhile.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::Moment;
use crate::{
    cluster::Stage,
    enlarge::{
        provider::Failure,
        record::{Hold, Record, later},
    },
    model::text::printable,
};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);

/// Why a disk is not enlarged now.
#[derive(Debug)]
pub struct Obstacle {
    pub stage: Stage,
    /// Tenants read this, so it has nothing of the provider's in it.
    pub message: String,
    /// For the administrator alone. A provider's words can name accounts, hosts and other people's machines.
    pub detail: Option<String>,
    /// When it ends by itself, if that is known.
    pub ends: Option<Timestamp>,
}

impl Obstacle {
    pub fn new(stage: Stage, message: String) -> Self {
        Self {
            stage,
            message,
            detail: None,
            ends: None,
        }
    }

    pub fn limit(message: String) -> Self {
        Self::new(Stage::LimitReached, message)
    }

    pub fn with_detail(self, detail: &str) -> Self {
        Self {
            detail: Some(printable(detail, 1000)),
            ..self
        }
    }

    /// `what` is the call that failed, as in "the provider refused to ...".
    pub fn of_call(what: &str, disk: &str, failure: &Failure) -> Self {
        let (stage, message) = match failure {
            Failure::Refused(_) => (
                Stage::ProviderRefused,
                format!("The provider refused to {what} disk {disk}."),
            ),
            Failure::Unavailable(_) => (
                Stage::Delayed,
                format!(
                    "The provider cannot {what} disk {disk} right now. It is asked again shortly."
                ),
            ),
            Failure::BudgetSpent(_) => (
                Stage::BudgetSpent,
                format!(
                    "The provider allows no more changes to disk {disk} for now. It is asked again within the hour."
                ),
            ),
        };
        Self::new(stage, message).with_detail(&failure.to_string())
    }
}

impl Moment<'_> {
    /// Holds the disk for a time that doubles while the stage stays the same.
    pub fn hold(&self, record: &mut Record, obstacle: Obstacle) {
        let stage = obstacle.stage;
        let (first, longest) = match stage {
            Stage::Delayed => (Duration::from_secs(1), MINUTE * 2),
            Stage::Enlarging => (Duration::from_secs(5), MINUTE),
            Stage::BudgetSpent => (HOUR / 2, HOUR),
            // Another disk's purchase may be refused, which frees its part of the allowance early.
            Stage::DailyLimitReached => (Duration::from_secs(10), HOUR / 2),
            Stage::ProviderRefused
            | Stage::LimitReached
            | Stage::AwaitingApproval
            | Stage::WouldEnlarge => (MINUTE * 5, HOUR * 6),
        };
        let earlier = record.hold.as_ref().filter(|hold| hold.stage == stage);
        let repeats = earlier.map_or(0, |hold| hold.repeats.saturating_add(1));
        // A provider that accepts a call and then fails it has other stages between its refusals.
        let refusals = record
            .intent
            .as_ref()
            .filter(|_| stage == Stage::ProviderRefused)
            .map_or(0, |intent| intent.refusals);
        let repeats = repeats.max(refusals.saturating_sub(1));
        let delay = first
            .saturating_mul(2u32.saturating_pow(repeats))
            .min(longest);
        let until = match obstacle.ends {
            // Nothing ends a provider's budget early.
            Some(end) if stage == Stage::BudgetSpent => end,
            Some(end) => end.min(later(self.now, delay)),
            None => later(self.now, delay),
        };
        record.hold = Some(Hold {
            stage,
            message: obstacle.message,
            detail: obstacle.detail,
            at: self.now,
            until,
            repeats,
            case: self.case.digest(),
        });
    }

    /// `what` is the call that failed, as in "the provider refused to ...".
    pub fn fail(&self, record: &mut Record, what: &str, failure: &Failure) {
        let obstacle = Obstacle::of_call(what, &record.disk, failure);
        self.hold(record, obstacle);
    }
}
