//! Watches how full a volume is. A sample is one statfs, and takes none of the slots that passes share.

use std::time::{Duration, Instant};

use super::job::Job;
use crate::{
    grow::Access,
    host::filesystem,
    model::{Bytes, Sample, Shortage, capacity},
    plan::Gauge,
};

const RETRY: Duration = Duration::from_secs(5);

pub struct Sampler {
    pub next_sample: Option<Instant>,
    gauge: Gauge,
    started: Instant,
    /// The size by statfs at the last pass, and the capacity that went with it.
    measured: Option<(Bytes, Bytes)>,
}

impl Default for Sampler {
    fn default() -> Self {
        Self { next_sample: None, gauge: Gauge::default(), started: Instant::now(), measured: None }
    }
}

impl Sampler {
    /// With a capacity that was measured just now.
    pub fn in_pass(&mut self, job: &Job, measured: Bytes) -> Option<Shortage> {
        let Some((watch, sample)) = job.autogrow.as_ref().zip(take(job)) else {
            // Unknown is not full.
            let is_mounted = job.target.as_ref().is_ok_and(|target| matches!(target.access, Access::Mounted(_)));
            let next_sample = (job.autogrow.is_some() && is_mounted).then(|| Instant::now() + RETRY);
            *self = Self { next_sample, ..Self::default() };
            return None;
        };
        let capacity = watch.stated.map_or(measured, |stated| stated.max(capacity::figure(measured, None)));
        self.measured = Some((sample.size, capacity));
        self.observe(job, sample);
        self.gauge.shortage()
    }

    /// Whether the sample calls for a pass.
    pub fn between_passes(&mut self, job: &Job) -> bool {
        let before = self.gauge.shortage();
        match take(job).filter(|sample| self.measured.is_some_and(|(size, _)| size == sample.size)) {
            Some(sample) => {
                self.observe(job, sample);
                self.gauge.shortage() != before
            }
            None => true,
        }
    }

    fn observe(&mut self, job: &Job, sample: Sample) {
        if let Some((watch, (_, capacity))) = job.autogrow.as_ref().zip(self.measured) {
            let before = self.gauge.shortage();
            let pause = self.gauge.observe(self.started.elapsed(), sample, capacity, &watch.rule, watch.supply);
            self.next_sample = Some(Instant::now() + pause);
            if let Some(shortage) = self.gauge.shortage().filter(|shortage| Some(*shortage) != before) {
                let (available, wanted) = (sample.usage.available.0, shortage.wanted.0);
                tracing::info!(volume = job.name, available, free_inodes = sample.free_inodes, wanted, "running short");
            }
        }
    }
}

fn take(job: &Job) -> Option<Sample> {
    match (&job.autogrow, &job.target.as_ref().ok()?.access) {
        (Some(_), Access::Mounted(mount)) => filesystem::sample(mount).ok(),
        _ => None,
    }
}
