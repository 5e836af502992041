//! The coordinator as a controller: for each queued PV it decides, and hands the result to `write`.

mod paths;
mod state;
mod timers;
mod updates;

use std::time::{Duration, Instant};

use futures::{FutureExt, future::BoxFuture, stream::select_all};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client, runtime::watcher::Config};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use self::state::State;
use super::{
    decide::{Agent, Presence, Rights, Writes, decide},
    message::Message,
    metrics::Metrics,
    nodes::AbsenceRule,
    write::{Written, write},
};
use crate::{
    cluster::{
        self, Placement, Queue, Volume, Writer, is_older,
        paths::PATH_LEASES,
        work::{self, Controller},
    },
    model::NodePath,
    telemetry::Health,
};

const RAISE_RETRY: Duration = Duration::from_secs(20);
/// Taking stock goes through every PV, and what it queues would only wait behind this many others.
const LONG_BACKLOG: usize = 1000;
const STOCK_INTERVAL_IN_BACKLOG: Duration = Duration::from_secs(30);

pub struct Settings {
    pub rights: Rights,
    pub absence: AbsenceRule,
    /// volgrow's own, which holds the Leases of watched paths.
    pub namespace: String,
}

pub async fn run(
    client: Client,
    Settings {
        rights,
        absence,
        namespace,
    }: Settings,
    inbox: mpsc::Receiver<Message>,
    metrics: Metrics,
    health: Health,
    can_serve: impl Fn() -> bool + Send + 'static,
) {
    let updates = select_all([
        work::updates(
            cluster::watch(Api::all(client.clone()), Config::default()),
            State::volume_changed,
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), Config::default()),
            State::claim_changed,
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), Config::default()),
            State::node_changed,
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), Config::default()),
            State::class_changed,
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), Config::default()),
            State::attachment_changed,
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), Config::default()),
            State::driver_changed,
        ),
        work::updates(
            cluster::watch(
                Api::namespaced(client.clone(), &namespace),
                Config::default().labels(PATH_LEASES),
            ),
            State::lease_changed,
        ),
        work::updates(ReceiverStream::new(inbox), State::receive),
    ]);
    let writer = Writer {
        client,
        counts: metrics.writes.clone(),
    };
    let state = State::new(rights, absence, namespace, metrics, Box::new(can_serve));
    work::run(state, updates, writer, health).await;
}

impl Controller for State {
    type Outcome = Written;

    fn queue(&mut self) -> &mut Queue {
        &mut self.queue
    }

    fn is_synced(&self) -> bool {
        self.has_read_everything()
    }

    fn is_ready(&self) -> bool {
        self.is_synced() && (self.can_serve)()
    }

    fn next_tick(&self) -> Instant {
        self.next_tick
    }

    fn tick(&mut self) {
        let now = Instant::now();
        self.next_tick = now + Health::BEAT;
        if now >= self.next_raise_retry {
            self.next_raise_retry = now + RAISE_RETRY;
            self.look_at_waiting_volumes();
        }
        let can_wait = self.queue.backlog() > LONG_BACKLOG && now < self.stock_overdue_at;
        if self.is_synced() && !can_wait {
            self.stock_overdue_at = now + STOCK_INTERVAL_IN_BACKLOG;
            self.take_stock();
            self.look_for_departed_paths();
        }
    }

    fn start(&mut self, name: &str, writer: &Writer) -> Option<BoxFuture<'static, Written>> {
        if let Some(path) = NodePath::parse(name) {
            return self.start_path(path, writer);
        }
        let name = name.to_owned();
        let placement = self.placement(&name);
        let waiting = self.undelivered.remove(&name).unwrap_or_default();
        let volume = self.volumes.get(&name)?;
        let subject = self.subject(volume);
        let (presence, report) = match &placement {
            Placement::On(node) => (self.presence(node), self.agents.report(node, &name)),
            _ => (Presence::Connected, None),
        };
        let agent = Agent {
            placement: &placement,
            presence,
            report: report.as_ref(),
        };
        let writes = decide(subject, agent, self.rights, Timestamp::now());
        if writes == Writes::default() && waiting.is_empty() {
            return None;
        }
        Some(
            write(
                writer.clone(),
                volume.clone(),
                subject.claim.cloned(),
                writes,
                waiting,
            )
            .boxed(),
        )
    }

    fn finish(&mut self, name: &str, written: Written) -> bool {
        let name = name.to_owned();
        if let Some(claim) = written
            .claim
            .filter(|claim| self.claims.get(&claim.key).is_some())
        {
            self.learn_claim(claim);
        }
        if let Some((volume, known)) = written
            .volume
            .zip(self.volumes.get_mut(&name).or(self.paths.get_mut(&name)))
            && !is_older(&volume.version, &known.version)
        {
            // The known affinity is shared with other PVs, and indexed. The watch brings any change of it.
            let affinity = known.affinity.clone();
            *known = Volume { affinity, ..volume };
        }
        if !written.undelivered.is_empty() {
            self.undelivered
                .entry(name)
                .or_default()
                .extend(written.undelivered);
        }
        !written.failed
    }
}
