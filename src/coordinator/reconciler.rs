//! The coordinator's view of the cluster and of its agents, and which PVs each change calls for a look at.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture, stream::select_all};
use k8s_openapi::{
    api::{
        core::v1::{Node, PersistentVolume, PersistentVolumeClaim},
        storage::v1::{StorageClass, VolumeAttachment},
    },
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{Config, Event},
};
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;

use super::{
    agents::{Agents, Rejection, Session},
    attachments::Attachments,
    decide::{Agent, Presence, Rights, Subject, Writes, date_on_arrival, decide},
    metrics::Metrics,
    nodes::{AbsenceRule, Roster},
    write::{Written, write},
};
use crate::{
    cluster::{
        self, Claim, ClaimKey, Class, Mirror, Placement, Queue, Source, Status, Volume, Writer,
        events::Notice,
        work::{self, Controller},
    },
    model::{Reason, Report},
    telemetry::Health,
};

const RAISE_RETRY: Duration = Duration::from_secs(20);

pub enum Message {
    /// Answered with the names of the volumes that are not that node's.
    Reports {
        session: Session,
        reports: Vec<Report>,
        removed: Vec<String>,
        reply: oneshot::Sender<Result<Vec<String>, Rejection>>,
    },
    Disconnected(Session),
    /// Asks for an event on a PV and its claim.
    Announce {
        volume: String,
        notice: Notice,
    },
    /// Answered with those volumes whose agents are connected.
    FindAgents {
        volumes: Vec<String>,
        reply: oneshot::Sender<Vec<(String, Session)>>,
    },
}

struct State {
    rights: Rights,
    metrics: Metrics,
    can_serve: Box<dyn Fn() -> bool + Send>,
    classes: Mirror<String, Class>,
    attachments: Attachments,
    volumes: Mirror<String, Volume>,
    claims: Mirror<ClaimKey, Claim>,
    nodes: Roster,
    agents: Agents,
    /// What arrived before the cluster had been read. Each sender waits for its answer, so there are few.
    early_messages: Vec<Message>,
    queue: Queue,
    /// By PV: events that have yet to be posted.
    undelivered: HashMap<String, Vec<Notice>>,
    next_tick: Instant,
    next_raise_retry: Instant,
}

pub async fn run(
    client: Client,
    rights: Rights,
    absence: AbsenceRule,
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
        work::updates(ReceiverStream::new(inbox), State::receive),
    ]);
    let writer = Writer {
        client,
        counts: metrics.writes.clone(),
    };
    let state = State {
        rights,
        metrics,
        can_serve: Box::new(can_serve),
        classes: Mirror::default(),
        attachments: Attachments::default(),
        volumes: Mirror::default(),
        claims: Mirror::default(),
        nodes: Roster::new(absence),
        agents: Agents::default(),
        early_messages: Vec::new(),
        queue: Queue::default(),
        undelivered: HashMap::new(),
        next_tick: Instant::now(),
        next_raise_retry: Instant::now(),
    };
    work::run(state, updates, writer, health).await;
}

impl Controller for State {
    type Outcome = Written;

    fn queue(&mut self) -> &mut Queue {
        &mut self.queue
    }

    fn is_synced(&self) -> bool {
        self.volumes.is_synced()
            && self.claims.is_synced()
            && self.nodes.is_synced()
            && self.classes.is_synced()
            && self.attachments.is_synced()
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
            self.look_at_waiting_raises();
        }
        if self.is_synced() {
            self.take_stock();
        }
    }

    fn start(&mut self, name: &str, writer: &Writer) -> Option<BoxFuture<'static, Written>> {
        let name = name.to_owned();
        let placement = self.placement(&name);
        let waiting = self.undelivered.remove(&name).unwrap_or_default();
        let volume = self.volumes.get(&name)?;
        let subject = self.subject(volume);
        let agent = match &placement {
            Placement::On(node) => Agent {
                placement: &placement,
                presence: self.presence(node),
                report: self.agents.report(node, &name),
            },
            _ => Agent {
                placement: &placement,
                presence: Presence::Connected,
                report: None,
            },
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
        if let Some((volume, known)) = written.volume.zip(self.volumes.get_mut(&name))
            && !is_older(&volume.version, &known.version)
        {
            *known = volume;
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

/// Whether `version` comes before `known`. A watch can lag behind the answer to our own write.
fn is_older(version: &str, known: &str) -> bool {
    version
        .parse::<u128>()
        .ok()
        .zip(known.parse().ok())
        .is_some_and(|(version, known)| version < known)
}

/// Whether the volume's agent is being sought, or was not found.
fn is_in_doubt(status: &Status) -> bool {
    status.agent_sought_at.is_some()
        || status.has(Reason::AgentMissing)
        || status.has(Reason::NoNode)
}

impl State {
    fn status(&self, volume: &String) -> Option<&Status> {
        self.volumes.get(volume)?.status.as_ref()
    }

    fn presence(&self, node: &String) -> Presence {
        if self.agents.session(node).is_some() {
            Presence::Connected
        } else {
            self.nodes.absence(node, Instant::now())
        }
    }

    fn class_changed(&mut self, event: Event<StorageClass>) {
        self.classes.apply(event, Class::keyed);
        self.look_at_all();
    }

    fn attachment_changed(&mut self, event: Event<VolumeAttachment>) {
        let relisted = matches!(event, Event::InitDone);
        if let Event::Apply(attachment) | Event::Delete(attachment) = &event {
            // The volume may have to be taken from its agent, whatever else about it keeps failing.
            attachment
                .spec
                .source
                .persistent_volume_name
                .iter()
                .for_each(|volume| self.queue.add_urgently(volume));
        }
        self.attachments.apply(event);
        if relisted {
            self.look_at_all();
        }
    }

    fn volume_changed(&mut self, event: Event<PersistentVolume>) {
        let relisted = matches!(event, Event::InitDone);
        if let Event::Apply(volume) = &event {
            let name = volume.name_any();
            if self.volumes.get(&name).is_some_and(|known| {
                is_older(
                    &volume.resource_version().unwrap_or_default(),
                    &known.version,
                )
            }) {
                return;
            }
            self.queue.add(&name);
        }
        let sought = match &event {
            Event::Apply(volume) => {
                Some(volume.name_any()).filter(|name| self.status(name).is_some_and(is_in_doubt))
            }
            _ => None,
        };
        self.volumes
            .apply(event, |volume| (volume.name_any(), volume.into()));
        if let Some(name) =
            sought.filter(|name| self.status(name).is_some_and(|status| !is_in_doubt(status)))
            && let Placement::On(node) = self.placement(&name)
            && self.agents.session(&node).is_none()
        {
            self.nodes.agent_is_elsewhere(&node);
        }
        if relisted {
            self.look_at_all();
        }
    }

    fn claim_changed(&mut self, event: Event<PersistentVolumeClaim>) {
        match event {
            Event::Apply(claim) => self.learn_claim(claim.into()),
            event => {
                let relisted = matches!(event, Event::InitDone);
                self.claims.apply(event, |claim| Claim::from(claim).keyed());
                if relisted {
                    self.look_at_all();
                }
            }
        }
    }

    fn learn_claim(&mut self, claim: Claim) {
        if self
            .claims
            .get(&claim.key)
            .is_none_or(|known| !is_older(&claim.version, &known.version))
        {
            claim
                .volume
                .iter()
                .for_each(|volume| self.queue.add(volume));
            self.claims.apply(Event::Apply(claim), Claim::keyed);
        }
    }

    fn node_changed(&mut self, event: Event<Node>) {
        if self.nodes.apply(event) {
            self.look_at_all();
        }
    }

    fn look_at_all(&mut self) {
        // No PV can be placed yet, and the last list to complete calls this again.
        if !self.is_synced() {
            return;
        }
        // Node by node, so that an agent learns of PVs that share a filesystem together.
        let unlabelled = self
            .volumes
            .values()
            .filter(|volume| volume.node_label.is_none());
        let mut names: Vec<_> = unlabelled.map(|volume| volume.name.clone()).collect();
        names.sort_by_cached_key(|name| self.placement(name));
        names.iter().for_each(|name| self.queue.add(name));
        self.volumes
            .values()
            .for_each(|volume| self.queue.add(&volume.name));
        for message in std::mem::take(&mut self.early_messages) {
            self.receive(message);
        }
    }

    fn placement(&mut self, name: &String) -> Placement {
        let Some(volume) = self.volumes.get(name) else {
            return Placement::Nowhere;
        };
        let is_attachable = match &volume.source {
            Some(Source::Local(_) | Source::HostPath(_)) => false,
            Some(Source::Attached(_)) if self.subject(volume).is_opted_in(self.rights) => true,
            _ => return Placement::Nowhere,
        };
        let mut attached = self.attachments.nodes(name).filter(|_| is_attachable);
        if let Some(node) = attached.next() {
            return if attached.all(|other| other == node) {
                Placement::On(node.clone())
            } else {
                Placement::Several
            };
        }
        match self.nodes.place(&volume.affinity) {
            Placement::Nowhere | Placement::Several if is_attachable => Placement::Detached,
            placement => placement,
        }
    }

    fn subject<'a>(&'a self, volume: &'a Volume) -> Subject<'a> {
        let claim = volume
            .claim
            .as_ref()
            .and_then(|(key, _)| self.claims.get(key));
        Subject {
            volume,
            claim: claim.filter(|claim| volume.is_bound_to(claim)),
            class: volume
                .class
                .as_ref()
                .and_then(|class| self.classes.get(class)),
        }
    }

    fn receive(&mut self, message: Message) {
        if !self.is_synced() {
            return self.early_messages.push(message);
        }
        match message {
            Message::Reports {
                session,
                mut reports,
                removed,
                reply,
            } => {
                for report in &mut reports {
                    date_on_arrival(report, self.volumes.get(&report.name));
                }
                let names: Vec<_> = reports.iter().map(|report| report.name.clone()).collect();
                // All are kept, since this watch may lag behind the agent's; only the node's own are ever read.
                let answer = self.agents.update(&session, reports, &removed).map(|()| {
                    self.nodes.agent_connected(&session.node);
                    let here = Placement::On(session.node);
                    let (own, foreign): (Vec<_>, _) = names
                        .into_iter()
                        .partition(|name| self.placement(name) == here);
                    own.iter().for_each(|name| self.queue.add(name));
                    foreign
                });
                let _ = reply.send(answer);
            }
            Message::Disconnected(session) => {
                if self.agents.disconnect(&session) {
                    self.nodes.agent_left(&session.node, Instant::now());
                }
            }
            Message::Announce { volume, notice } => {
                self.queue.add(&volume);
                self.undelivered.entry(volume).or_default().push(notice);
            }
            Message::FindAgents { volumes, reply } => {
                let with_agent = |volume| match self.placement(&volume) {
                    Placement::On(node) => Some((volume, self.agents.session(&node)?.clone())),
                    _ => None,
                };
                let _ = reply.send(volumes.into_iter().filter_map(with_agent).collect());
            }
        }
    }

    /// No event marks the end of a cool-down, or of what refused a raise.
    fn look_at_waiting_raises(&mut self) {
        for (name, status) in self
            .volumes
            .iter()
            .filter_map(|(name, volume)| Some((name, volume.status.as_ref()?)))
        {
            let is_cooling = status.has(Reason::CoolingDown);
            if is_cooling || status.last_request.is_some_and(|last| !last.made) {
                self.queue.add(name);
            }
        }
    }

    /// Looks for nodes whose agent is missing, and brings the metrics up to date.
    fn take_stock(&mut self) {
        let by_node = self.volumes_by_node();
        self.agents
            .forget_disconnected(|node| by_node.contains_key(node));
        let absent: Vec<_> = by_node
            .keys()
            .filter(|node| self.agents.session(node).is_none())
            .collect();
        self.nodes.review(&absent, Instant::now());
        for node in absent {
            let is_overdue = matches!(
                self.presence(node),
                Presence::Absent {
                    is_overdue: true,
                    ..
                }
            );
            for volume in &by_node[node] {
                if is_overdue || self.status(volume).is_some_and(is_in_doubt) {
                    self.queue.add(volume);
                }
            }
        }

        let connected: HashSet<_> = self
            .agents
            .connected()
            .map(|session| &session.node)
            .collect();
        let expected = by_node
            .keys()
            .filter(|node| self.nodes.expects_agent(node) || connected.contains(node));
        self.metrics.count_nodes(&connected, &expected.collect());
        self.metrics.count_volumes(self.volumes.values());
    }

    fn volumes_by_node(&mut self) -> HashMap<String, Vec<String>> {
        let labelled = self
            .volumes
            .values()
            .filter(|volume| volume.node_label.is_some());
        let mut by_label = HashMap::<_, Vec<_>>::new();
        labelled.for_each(|volume| {
            by_label
                .entry(volume.node_label.clone())
                .or_default()
                .push(volume.name.clone())
        });
        // A label may be a shortened name, and placing one volume for each is far cheaper than placing all.
        let named = |volumes: Vec<String>| match self.placement(&volumes[0]) {
            Placement::On(node) => Some((node, volumes)),
            _ => None,
        };
        by_label.into_values().filter_map(named).collect()
    }
}
