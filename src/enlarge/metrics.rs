//! The enlarger's metrics. docs/metrics.md describes them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use crate::{
    cluster::{ClaimKey, node_label},
    enlarge::{Reading, Reply, provider::Failure},
    expansion::Progress,
    model::Bytes,
    telemetry::metrics::{Labels, gauges},
};

/// Where one volume's request stands.
#[derive(Debug)]
struct DiskState {
    volume: String,
    claim: ClaimKey,
    node: String,
    disk: String,
    stage: Progress,
    until: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct Metrics {
    calls: Family<[(&'static str, &'static str); 2], Counter>,
    added: Counter,
    /// By node.
    states: Arc<Mutex<BTreeMap<String, Vec<DiskState>>>>,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register(
            "enlarger_provider_calls",
            "Calls to the provider",
            self.calls.clone(),
        );
        registry.register(
            "enlarger_added_bytes",
            "Space that was added to disks",
            self.added.clone(),
        );
        registry.register_collector(Box::new(self.clone()));
    }

    pub fn called(&self, action: &'static str, failure: Option<&Failure>) {
        let result = match failure {
            None => "ok",
            Some(Failure::Refused(_)) => "refused",
            Some(Failure::Unavailable(_) | Failure::BudgetSpent(_)) => "unavailable",
        };
        self.calls
            .get_or_create(&[("action", action), ("result", result)])
            .inc();
    }

    pub fn added(&self, gain: Bytes) {
        self.added.inc_by(gain.0);
    }

    pub fn set_states(&self, node: &str, reading: &Reading, replies: &[Reply]) {
        self.states
            .lock()
            .insert(node.to_owned(), states(reading, replies));
    }

    pub fn keep_states_of(&self, nodes: &BTreeSet<String>) {
        self.states.lock().retain(|node, _| nodes.contains(node));
    }
}

/// One for each volume that has an answer. Of a volume's two needs the first one speaks.
fn states(reading: &Reading, replies: &[Reply]) -> Vec<DiskState> {
    let mut states = HashMap::new();
    for reply in replies {
        let Some(stage) = reply.answer.stage else {
            continue;
        };
        for applicant in &reply.applicants {
            let claim = reading
                .pv(&applicant.volume)
                .and_then(|pv| reading.claim(pv));
            states
                .entry(&applicant.volume)
                .or_insert_with(|| DiskState {
                    volume: applicant.volume.to_string(),
                    claim: claim.map(|claim| claim.key.clone()).unwrap_or_default(),
                    node: node_label(&reply.expansion.spec.node),
                    disk: applicant.leg.disk.label.clone(),
                    stage,
                    until: reply.held_until,
                });
        }
    }
    states.into_values().collect()
}

impl DiskState {
    fn labels(&self) -> Labels {
        vec![
            ("volume", self.volume.clone()),
            ("claim_namespace", self.claim.namespace.clone()),
            ("claim", self.claim.name.clone()),
            ("node_name", self.node.clone()),
            ("disk", self.disk.clone()),
            ("stage", format!("{:?}", self.stage)),
        ]
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let states = self.states.lock();
        let stages = states.values().flatten().map(|state| (state.labels(), 1));
        gauges(
            &mut encoder,
            "enlarger_volume_stage",
            "Where each request for a larger disk stands",
            stages,
        )?;
        let times = states
            .values()
            .flatten()
            .filter_map(|state| Some((state.labels(), state.until?.as_second().try_into().ok()?)));
        gauges(
            &mut encoder,
            "enlarger_next_attempt_timestamp_seconds",
            "When the provider is next asked",
            times,
        )
    }
}
