//! The agent's metrics. docs/metrics.md lists them.

mod volumes;

use std::{sync::Arc, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::board::Board;
use crate::model::{Bytes, Step};

type Label = [(&'static str, &'static str); 1];

pub struct Metrics {
    growths: Counter,
    grown: Counter,
    step_durations: Family<Label, Histogram>,
    step_failures: Family<Label, Counter>,
    wakeups: Family<Label, Counter>,
    pub connected: Gauge,
}

impl Metrics {
    pub fn new(board: Arc<Board>, node: &str) -> (Self, Registry) {
        let metrics = Self {
            growths: Counter::default(),
            grown: Counter::default(),
            step_durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.005, 4.0, 9))
            }),
            step_failures: Family::default(),
            wakeups: Family::default(),
            connected: Gauge::default(),
        };
        let mut registry = Registry::with_prefix("volgrow");
        registry.register("growths", "Volumes grown", metrics.growths.clone());
        registry.register(
            "grown_bytes",
            "Space gained by growth",
            metrics.grown.clone(),
        );
        registry.register(
            "step_duration_seconds",
            "How long steps took",
            metrics.step_durations.clone(),
        );
        registry.register(
            "step_failures",
            "Steps that failed",
            metrics.step_failures.clone(),
        );
        registry.register(
            "wakeups",
            "Signs that something may have changed",
            metrics.wakeups.clone(),
        );
        registry.register(
            "coordinator_connected",
            "Whether reports reach a coordinator",
            metrics.connected.clone(),
        );
        registry.register_collector(Box::new(volumes::Volumes {
            board,
            node: node.to_owned(),
        }));
        (metrics, registry)
    }

    pub fn woke(&self, trigger: &'static str) {
        self.wakeups.get_or_create(&[("trigger", trigger)]).inc();
    }

    pub fn step_ended(&self, step: &Step, took: Duration, succeeded: bool) {
        let layer = [("layer", step.layer())];
        self.step_durations
            .get_or_create(&layer)
            .observe(took.as_secs_f64());
        self.step_failures
            .get_or_create(&layer)
            .inc_by(u64::from(!succeeded));
    }

    pub fn grew(&self, gain: Bytes) {
        self.growths.inc();
        self.grown.inc_by(gain.0);
    }
}
