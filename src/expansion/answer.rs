//! The enlarger's half of an Expansion. In a cluster it is the resource's status.
//!
//! The coordinator shows it, and the agent takes its consent from it. The enlarger itself never relies on it.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Expansion;
use crate::model::{AddedSpace, Finding, Reason, VolumeId};

/// Every field is written, as null if it is unset, so that a merge patch of it replaces the whole answer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Answer {
    /// A coordinator that has the volume's agent repeats this in the spec, which shows the need to be fresh.
    pub question: Option<String>,
    pub stage: Option<Progress>,
    pub message: String,
    /// What an approval must name. It is set while one would have an effect.
    pub plan: Option<String>,
    pub added: Option<AddedSpace>,
    /// When the enlargement in hand was begun, or accepted by the provider.
    pub since: Option<Timestamp>,
}

/// Where the enlarger stands with a need.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    AwaitingApproval,
    Enlarging,
    BudgetSpent,
    /// The provider is away or busy, or the node does not see what the provider has.
    Delayed,
    ProviderRefused,
    LimitReached,
    /// Too little is left of `--max-daily-growth`. That ends by itself.
    DailyLimitReached,
    /// Only in the metrics of `--dry-run`, which answers no Expansion.
    WouldEnlarge,
}

impl Answer {
    /// Whether it speaks of an enlargement for longer than a living enlarger would.
    pub fn is_abandoned(&self, now: Timestamp) -> bool {
        self.stage == Some(Progress::Enlarging) && self.is_older_than(Duration::from_secs(900), now)
    }

    /// The consent to grow lapses, in case no enlarger is left to take it back.
    pub fn consent(&self, now: Timestamp) -> Option<AddedSpace> {
        self.added
            .clone()
            .filter(|_| !self.is_older_than(Duration::from_secs(3600), now))
    }

    /// What the volume is told, in the enlarger's own words.
    pub fn finding(&self) -> Option<Finding> {
        let reason = match self.stage? {
            Progress::AwaitingApproval => Reason::AwaitingApproval,
            Progress::Enlarging => Reason::Enlarging,
            Progress::BudgetSpent | Progress::Delayed => Reason::EnlargementDelayed,
            Progress::ProviderRefused => Reason::ProviderRefused,
            Progress::LimitReached | Progress::DailyLimitReached => Reason::PolicyLimitReached,
            Progress::WouldEnlarge => return None,
        };
        Some(Finding::worded(reason, &self.message))
    }

    fn is_older_than(&self, age: Duration, now: Timestamp) -> bool {
        self.since.is_none_or(|since| {
            Duration::try_from(now.duration_since(since)).is_ok_and(|own| own > age)
        })
    }
}

/// The largest purchase for a volume whose consent has not lapsed. It may be in an Expansion that is closed already,
/// since the enlarger's word can come after the need has ended.
pub fn bought_space<'a>(
    expansions: impl IntoIterator<Item = &'a Expansion>,
    name: &VolumeId,
    uid: &str,
    now: Timestamp,
) -> Option<AddedSpace> {
    let purchases = expansions.into_iter().filter_map(|expansion| {
        let added = expansion.answer.as_ref()?.consent(now)?;
        expansion.is_for(name, uid).then_some(added)
    });
    purchases.max_by_key(|added| added.to_bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bytes;

    #[test]
    fn what_a_dead_enlarger_said_lapses() {
        let answer = Answer {
            stage: Some(Progress::Enlarging),
            added: Some(AddedSpace {
                disk: "d".into(),
                from_bytes: Bytes(1),
                to_bytes: Bytes(2),
            }),
            since: Some(Timestamp::UNIX_EPOCH),
            ..Answer::default()
        };
        let after = |minutes: i64| {
            let now = Timestamp::from_second(minutes * 60).unwrap();
            (answer.is_abandoned(now), answer.consent(now).is_some())
        };
        assert_eq!(
            [1, 16, 61].map(after),
            [(false, true), (true, true), (true, false)]
        );
    }
}
