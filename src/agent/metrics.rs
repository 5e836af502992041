//! The agent's metrics. docs/metrics.md lists them.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::board::Board;
use crate::{
    model::{Bytes, Step, Usage, text::printable},
    telemetry::metrics::gauges,
};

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
    pub fn new(board: Arc<Board>) -> (Self, Registry) {
        let metrics = Self {
            growths: Counter::default(),
            grown: Counter::default(),
            step_durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.005, 4.0, 9))),
            step_failures: Family::default(),
            wakeups: Family::default(),
            connected: Gauge::default(),
        };
        let mut registry = Registry::with_prefix("volgrow");
        registry.register("growths", "Volumes grown", metrics.growths.clone());
        registry.register("grown_bytes", "Space gained by growth", metrics.grown.clone());
        registry.register("step_duration_seconds", "How long steps took", metrics.step_durations.clone());
        registry.register("step_failures", "Steps that failed", metrics.step_failures.clone());
        registry.register("wakeups", "Signs that something may have changed", metrics.wakeups.clone());
        registry.register("coordinator_connected", "Whether reports reach a coordinator", metrics.connected.clone());
        registry.register_collector(Box::new(Volumes(board)));
        (metrics, registry)
    }

    pub fn woke(&self, trigger: &'static str) {
        self.wakeups.get_or_create(&[("trigger", trigger)]).inc();
    }

    pub fn step_ended(&self, step: &Step, took: Duration, succeeded: bool) {
        let layer = [("layer", step.layer())];
        self.step_durations.get_or_create(&layer).observe(took.as_secs_f64());
        self.step_failures.get_or_create(&layer).inc_by(u64::from(!succeeded));
    }

    pub fn grew(&self, gain: Bytes) {
        self.growths.inc();
        self.grown.inc_by(gain.0);
    }
}

#[derive(Debug)]
struct Volumes(Arc<Board>);

impl Collector for Volumes {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let entries = self.0.entries();
        let volume = |name: &str| ("volume", printable(name, 256));
        let (mut sizes, mut states, mut refusals) = (Vec::new(), Vec::new(), BTreeMap::new());
        for report in entries.values().filter_map(|entry| entry.report.as_deref()) {
            let reason = report.finding.as_ref().map_or("", |finding| finding.reason.as_str());
            states.push((
                vec![volume(&report.name), ("phase", format!("{:?}", report.phase)), ("reason", reason.to_owned())],
                1,
            ));
            if report.phase == crate::model::Phase::Refused {
                *refusals.entry(reason).or_insert(0) += 1;
            }
            let Some(measured) = &report.sizes else { continue };
            let filesystem = measured.filesystem.as_ref().map(|(_, size)| ("filesystem", *size));
            for (layer, size) in [("disk", measured.disk), ("device", measured.device)].into_iter().chain(filesystem) {
                sizes.push((vec![volume(&report.name), ("layer", layer.to_owned())], size.0));
            }
        }
        let usage = |part: fn(Usage) -> Bytes| {
            entries.iter().filter_map(move |(name, entry)| Some((vec![volume(name)], part(entry.usage?).0)))
        };
        let refusals = refusals.into_iter().map(|(reason, count)| (vec![("reason", reason.to_owned())], count));
        gauges(&mut encoder, "volume_state", "1 for each volume's phase and reason", states)?;
        gauges(&mut encoder, "volumes_refused", "Volumes that cannot grow, by reason", refusals)?;
        gauges(&mut encoder, "volume_size_bytes", "The size of a layer of a volume", sizes)?;
        gauges(&mut encoder, "volume_used_bytes", "Space in use on a volume's filesystem", usage(|usage| usage.used))?;
        gauges(
            &mut encoder,
            "volume_available_bytes",
            "Space left on a volume's filesystem",
            usage(|usage| usage.available),
        )
    }
}
