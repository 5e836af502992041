//! What time alone brings: cool-downs that end, and agents that stay away.

use std::{
    collections::{HashMap, HashSet},
    time::Instant,
};

use super::state::{State, is_in_doubt};
use crate::{
    cluster::{Placement, node_label},
    coordinator::decide::Presence,
    model::Reason,
};

impl State {
    /// No event marks the end of a cool-down, of what refused a raise, or of the enlarger.
    pub(super) fn look_at_waiting_volumes(&mut self) {
        for (name, status) in self
            .volumes
            .iter()
            .chain(self.paths.iter())
            .filter_map(|(name, volume)| Some((name, volume.status.as_ref()?)))
        {
            let is_waiting = status.has(Reason::CoolingDown) || status.has(Reason::Enlarging);
            if is_waiting || status.last_request.is_some_and(|last| !last.made) {
                self.queue.add(name);
            }
        }
    }

    /// Looks for nodes whose agent is missing, and brings the metrics up to date.
    pub(super) fn take_stock(&mut self) {
        let nodes = self.nodes_by_label();
        let with_volumes: HashSet<_> = nodes.values().collect();
        self.agents
            .forget_disconnected(|node| with_volumes.contains(node));
        let is_absent = |node: &&String| self.agents.session(node).is_none();
        let absent: Vec<_> = with_volumes.iter().copied().filter(is_absent).collect();
        self.nodes.review(&absent, Instant::now());
        if !absent.is_empty() {
            self.look_at_unattended_volumes(&nodes);
        }

        let connected: HashSet<_> = self
            .agents
            .connected()
            .map(|session| &session.node)
            .collect();
        let expected = with_volumes
            .into_iter()
            .filter(|node| self.nodes.expects_agent(node) || connected.contains(node));
        self.metrics.count_nodes(&connected, &expected.collect());
        self.metrics.count_volumes(self.volumes.values());
    }

    /// Queues those whose agent is to be sought, or has been.
    fn look_at_unattended_volumes(&mut self, nodes: &HashMap<String, String>) {
        let absence = |(label, node)| match self.presence(node) {
            Presence::Absent { is_overdue, .. } => Some((label, is_overdue)),
            Presence::Connected => None,
        };
        let absent: HashMap<&String, bool> = nodes.iter().filter_map(absence).collect();
        for (name, volume) in self.volumes.iter().chain(self.paths.iter()) {
            if let Some(label) = &volume.node_label
                && let Some(&is_overdue) = absent.get(label)
                && (is_overdue || volume.status.as_ref().is_some_and(is_in_doubt))
            {
                self.queue.add(name);
            }
        }
    }

    /// The nodes that have volumes, by the label that those carry.
    fn nodes_by_label(&self) -> HashMap<String, String> {
        let mut nodes = HashMap::new();
        for (name, volume) in self.volumes.iter().chain(self.paths.iter()) {
            // A label may be a shortened name, and placing one volume for each is far cheaper than placing all.
            if let Some(label) = &volume.node_label
                && !nodes.contains_key(label)
                && let Placement::On(node) = self.placement(name)
                && node_label(&node) == *label
            {
                nodes.insert(label.clone(), node);
            }
        }
        nodes
    }
}
