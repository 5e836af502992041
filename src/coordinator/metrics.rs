//! The coordinator's metrics. docs/metrics.md lists them.

use std::collections::HashSet;

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{cluster::WriteCounts, model::Reason};

#[derive(Clone, Default)]
pub struct Metrics {
    pub writes: WriteCounts,
    agents_connected: Gauge,
    nodes_with_volumes: Gauge,
    nodes_reporting: Gauge,
    overstated: Gauge,
    refused: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl Metrics {
    pub fn new() -> (Self, Registry) {
        let metrics = Self::default();
        let mut registry = Registry::with_prefix("volgrow");
        registry.register("api_writes", "Writes to the Kubernetes API", metrics.writes.clone());
        registry.register(
            "agents_connected",
            "Agents that report to this coordinator",
            metrics.agents_connected.clone(),
        );
        registry.register("nodes_with_volumes", "Nodes that have volumes", metrics.nodes_with_volumes.clone());
        registry.register("nodes_reporting", "Those of them whose agent reports here", metrics.nodes_reporting.clone());
        registry.register("volumes_overstated", "PVs that state more than was measured", metrics.overstated.clone());
        registry.register("coordinator_volumes_refused", "Refusals that no agent knows of", metrics.refused.clone());
        (metrics, registry)
    }

    pub fn count_nodes(&self, connected: &HashSet<String>, with_volumes: &HashSet<String>) {
        set(&self.agents_connected, connected.len());
        set(&self.nodes_with_volumes, with_volumes.len());
        set(&self.nodes_reporting, with_volumes.intersection(connected).count());
    }

    pub fn count_refused(&self, reasons: impl Iterator<Item = Reason>) {
        // Collected first, so that a scrape hardly ever finds the family empty.
        let reasons: Vec<_> = reasons.collect();
        self.refused.clear();
        for reason in reasons {
            self.refused.get_or_create(&[("reason", reason.as_str())]).inc();
        }
    }

    pub fn count_overstated(&self, volumes: usize) {
        set(&self.overstated, volumes);
    }
}

fn set(gauge: &Gauge, count: usize) {
    gauge.set(i64::try_from(count).unwrap_or(i64::MAX));
}
