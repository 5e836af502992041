//! A provider whose calls have a time limit, and are counted.

use std::time::Duration;

use super::metrics::Metrics;
use crate::{
    enlarge::provider::{AnyProvider, Caveat, Description, Failure, Provider, Target},
    model::{Bytes, fact::enlarger::ProviderCall},
};

pub struct Metered {
    pub provider: AnyProvider,
    pub timeout: Duration,
    pub metrics: Metrics,
}

impl Metered {
    pub async fn in_time<T>(
        &self,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let overdue = |_| {
            let limit = humantime::format_duration(self.timeout);
            Err(Failure::Unavailable(format!(
                "it did not answer within {limit}"
            )))
        };
        tokio::time::timeout(self.timeout, call)
            .await
            .unwrap_or_else(overdue)
    }

    async fn call<T>(
        &self,
        kind: ProviderCall,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let answer = self.in_time(call).await;
        self.metrics.called(kind.as_str(), answer.as_ref().err());
        answer
    }
}

impl Provider for Metered {
    async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        self.call(ProviderCall::Describe, self.provider.describe(target))
            .await
    }

    async fn snapshot(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
    ) -> Result<Caveat, Failure> {
        self.call(
            ProviderCall::Snapshot,
            self.provider.snapshot(target, disk, id),
        )
        .await
    }

    async fn enlarge(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
        to: Bytes,
    ) -> Result<Bytes, Failure> {
        self.call(
            ProviderCall::Enlarge,
            self.provider.enlarge(target, disk, id, to),
        )
        .await
    }
}
