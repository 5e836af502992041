//! What the enlarger says of a volume, on its PV or its path's Lease. Fields may be added, never changed.
//!
//! The coordinator shows it, and the agent takes its consent from it. The enlarger itself never relies on it.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use crate::model::annotations::{APPROVED_ENLARGEMENT, ENLARGEMENT};
use crate::model::{AddedSpace, Finding, Reason};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enlargement {
    pub version: u32,
    /// A coordinator that has the volume's agent repeats this in the status, which shows that to be fresh.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stage: Option<Stage>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// What an approval must name. It is set while one would have an effect.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added: Option<AddedSpace>,
    /// When the enlargement in hand was begun, or accepted by the provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    AwaitingApproval,
    Enlarging,
    BudgetSpent,
    /// The provider is away or busy, or the node does not see what the provider has.
    Delayed,
    ProviderRefused,
    LimitReached,
    /// Too little is left of `--max-daily-growth`. That ends by itself.
    DailyLimitReached,
    /// Only in the metrics of `--dry-run`, which writes to no volume.
    WouldEnlarge,
}

impl Enlargement {
    pub const VERSION: u32 = 1;

    pub fn read(annotations: &BTreeMap<String, String>) -> Option<Box<Self>> {
        serde_json::from_str(annotations.get(ENLARGEMENT)?).ok()
    }

    /// Whether it speaks of an enlargement for longer than a living enlarger would.
    pub fn is_abandoned(&self, now: Timestamp) -> bool {
        self.stage == Some(Stage::Enlarging) && self.is_older_than(Duration::from_secs(900), now)
    }

    /// The consent to grow lapses, in case no enlarger is left to take it back.
    pub fn consent(&self, now: Timestamp) -> Option<AddedSpace> {
        self.added
            .clone()
            .filter(|_| !self.is_older_than(Duration::from_secs(3600), now))
    }

    fn is_older_than(&self, age: Duration, now: Timestamp) -> bool {
        self.since.is_none_or(|since| {
            Duration::try_from(now.duration_since(since)).is_ok_and(|own| own > age)
        })
    }

    pub fn finding(&self) -> Option<Finding> {
        let reason = match self.stage? {
            Stage::AwaitingApproval => Reason::AwaitingApproval,
            Stage::Enlarging => Reason::Enlarging,
            Stage::BudgetSpent | Stage::Delayed => Reason::EnlargementDelayed,
            Stage::ProviderRefused => Reason::ProviderRefused,
            Stage::LimitReached | Stage::DailyLimitReached => Reason::PolicyLimitReached,
            Stage::WouldEnlarge => return None,
        };
        Some(Finding::new(reason, &self.message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Bytes;

    #[test]
    fn version_1_stays_readable_and_is_written_the_same() {
        let stored = r#"{"version":1,"question":"q","stage":"BudgetSpent","message":"Wait.","plan":"p","added":{"disk":"d","fromBytes":1,"toBytes":2},"since":"2026-01-02T03:04:05Z"}"#;
        let read = Enlargement::read(&[(ENLARGEMENT.to_owned(), stored.to_owned())].into());
        assert_eq!(serde_json::to_string(&read).unwrap(), stored);
    }

    #[test]
    fn what_a_dead_enlarger_said_lapses() {
        let note = Enlargement {
            stage: Some(Stage::Enlarging),
            added: Some(AddedSpace {
                disk: "d".into(),
                from_bytes: Bytes(1),
                to_bytes: Bytes(2),
            }),
            since: Some(Timestamp::UNIX_EPOCH),
            ..Enlargement::default()
        };
        let after = |minutes: i64| {
            let now = Timestamp::from_second(minutes * 60).unwrap();
            (note.is_abandoned(now), note.consent(now).is_some())
        };
        assert_eq!(
            [1, 16, 61].map(after),
            [(false, true), (true, true), (true, false)]
        );
    }
}
