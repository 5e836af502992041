//! The coordinator's view of the cluster and of its agents.

use std::{collections::HashMap, time::Instant};

use crate::{
    cluster::{
        Affinities, Claim, ClaimKey, Class, Mirror, Placement, Queue, Source, Status, Volume,
        events::Notice,
    },
    coordinator::{
        agents::Agents,
        attachments::Attachments,
        decide::{Presence, Rights, Subject},
        message::Message,
        metrics::Metrics,
        nodes::{AbsenceRule, Roster},
    },
    model::{NodePath, Reason},
};

pub(super) struct State {
    pub rights: Rights,
    pub metrics: Metrics,
    pub can_serve: Box<dyn Fn() -> bool + Send>,
    pub classes: Mirror<String, Class>,
    pub attachments: Attachments,
    /// By CSI driver: whether it makes attachments. PVs do not wait for these, since an older role may not read them.
    pub drivers: Mirror<String, bool>,
    pub volumes: Mirror<String, Volume>,
    /// An index over `volumes`.
    pub affinities: Affinities,
    /// By `NODE:/PATH`. PVs do not wait for these to be read, since an older role does not allow that.
    pub paths: Mirror<String, Volume>,
    pub namespace: String,
    pub claims: Mirror<ClaimKey, Claim>,
    pub nodes: Roster,
    pub agents: Agents,
    /// What arrived before the cluster had been read. Each sender waits for its answer, so there are few.
    pub early_messages: Vec<Message>,
    pub queue: Queue,
    /// By PV: events that have yet to be posted.
    pub undelivered: HashMap<String, Vec<Notice>>,
    pub next_tick: Instant,
    pub next_raise_retry: Instant,
    /// From then on, stock is taken even if there is a backlog.
    pub stock_overdue_at: Instant,
}

/// Whether the volume's agent is being sought, or was not found.
pub(super) fn is_in_doubt(status: &Status) -> bool {
    status.agent_sought_at.is_some()
        || status.has(Reason::AgentMissing)
        || status.has(Reason::NoNode)
}

impl State {
    pub(super) fn new(
        rights: Rights,
        absence: AbsenceRule,
        namespace: String,
        metrics: Metrics,
        can_serve: Box<dyn Fn() -> bool + Send>,
    ) -> Self {
        Self {
            rights,
            metrics,
            can_serve,
            classes: Mirror::default(),
            attachments: Attachments::default(),
            drivers: Mirror::default(),
            volumes: Mirror::default(),
            affinities: Affinities::default(),
            paths: Mirror::default(),
            namespace,
            claims: Mirror::default(),
            nodes: Roster::new(absence),
            agents: Agents::default(),
            early_messages: Vec::new(),
            queue: Queue::default(),
            undelivered: HashMap::new(),
            next_tick: Instant::now(),
            next_raise_retry: Instant::now(),
            stock_overdue_at: Instant::now(),
        }
    }

    pub(super) fn has_read_everything(&self) -> bool {
        self.volumes.is_synced()
            && self.claims.is_synced()
            && self.nodes.is_synced()
            && self.classes.is_synced()
            && self.attachments.is_synced()
    }

    pub(super) fn status(&self, volume: &String) -> Option<&Status> {
        self.volumes
            .get(volume)
            .or(self.paths.get(volume))?
            .status
            .as_ref()
    }

    /// For a volume whose agent was in doubt. If its status no longer says so, another coordinator has the agent.
    pub(super) fn note_answer(&mut self, volume: &String) {
        if self
            .status(volume)
            .is_some_and(|status| !is_in_doubt(status))
            && let Placement::On(node) = self.placement(volume)
            && self.agents.session(&node).is_none()
        {
            self.nodes.agent_is_elsewhere(&node, Instant::now());
        }
    }

    pub(super) fn presence(&self, node: &String) -> Presence {
        if self.agents.session(node).is_some() {
            Presence::Connected
        } else {
            self.nodes.absence(node, Instant::now())
        }
    }

    pub(super) fn placement(&self, name: &String) -> Placement {
        if let Some(path) = NodePath::parse(name) {
            return Placement::On(path.node.to_owned());
        }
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
            Placement::Nowhere | Placement::Several if self.is_never_attached(volume) => {
                Placement::Untracked
            }
            Placement::Nowhere | Placement::Several if is_attachable => Placement::Detached,
            placement => placement,
        }
    }

    fn is_never_attached(&self, volume: &Volume) -> bool {
        let Some(Source::Attached(attached)) = &volume.source else {
            return false;
        };
        let makes_attachments = attached
            .driver()
            .and_then(|driver| self.drivers.get(&driver.to_owned()));
        makes_attachments == Some(&false)
    }

    pub(super) fn subject<'a>(&'a self, volume: &'a Volume) -> Subject<'a> {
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
}
