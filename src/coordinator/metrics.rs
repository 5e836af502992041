//! The coordinator's metrics. docs/metrics.md lists them.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

#[derive(Clone, Default)]
pub struct Metrics {
    writes: Family<[(&'static str, &'static str); 2], Counter>,
    agents_connected: Gauge,
    agents_missing: Gauge,
    overstated: Gauge,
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
        registry.register(
            "agents_missing",
            "Nodes with volumes whose agent does not report here",
            metrics.agents_missing.clone(),
        );
        registry.register("volumes_overstated", "PVs that state more than was measured", metrics.overstated.clone());
        (metrics, registry)
    }

    pub fn wrote(&self, kind: &'static str, result: &'static str) {
        self.writes.get_or_create(&[("kind", kind), ("result", result)]).inc();
    }

    pub fn count(&self, connected: usize, missing: usize, overstated: usize) {
        for (gauge, count) in
            [(&self.agents_connected, connected), (&self.agents_missing, missing), (&self.overstated, overstated)]
        {
            gauge.set(i64::try_from(count).unwrap_or(i64::MAX));
        }
    }
}
