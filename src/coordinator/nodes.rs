//! The cluster's nodes: which one a PV is on, and which of them may have lost their agent.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::{Node, NodeSelectorTerm};
use kube::{ResourceExt, runtime::watcher::Event};

use super::decide::{AGENT_ANSWER_SHARE, Presence};
use crate::cluster::{Labels, Mirror, NodeChange, Nodes, Placement};

/// When an agent that is not connected counts as missing.
#[derive(Clone, Copy, Debug)]
pub struct AbsenceRule {
    pub timeout: Duration,
    /// No other coordinator runs, so being absent here is cause for doubt in itself.
    pub is_only_replica: bool,
}

pub struct Roster {
    rule: AbsenceRule,
    nodes: Mirror<String, NodeState>,
    /// The labels of `nodes`.
    index: Nodes,
    /// Those of a fresh list, which replace `index` once it is complete.
    relisted: Nodes,
    doubts: HashMap<String, Doubt>,
}

struct NodeState {
    /// Kubernetes has marked it as not ready.
    is_down: bool,
}

/// What a node's event means for where PVs are.
pub enum News {
    Nothing,
    Changed(NodeChange),
    Relisted,
}

/// Whether a node's agent, which is not connected here, is connected anywhere.
#[derive(Clone, Copy)]
enum Doubt {
    Since(Instant),
    /// Another coordinator has it, and will itself notice if it goes.
    Answered,
}

impl Roster {
    pub fn new(rule: AbsenceRule) -> Self {
        Self {
            rule,
            nodes: Mirror::default(),
            index: Nodes::default(),
            relisted: Nodes::default(),
            doubts: HashMap::new(),
        }
    }

    pub fn is_synced(&self) -> bool {
        self.nodes.is_synced()
    }

    pub fn apply(&mut self, event: Event<Node>) -> News {
        let news = match &event {
            Event::Apply(node) => {
                let known = self.nodes.get(&node.name_any());
                if known.is_none_or(|known| known.is_down != is_down(node)) {
                    self.forget_answer(&node.name_any());
                }
                self.relabel(node.name_any(), Some(node.labels()))
            }
            Event::Delete(node) => self.relabel(node.name_any(), None),
            Event::Init => {
                self.relisted = Nodes::default();
                News::Nothing
            }
            Event::InitApply(node) => {
                self.relisted
                    .set(&node.name_any(), Some(node.labels().clone()));
                News::Nothing
            }
            Event::InitDone => {
                self.index = std::mem::take(&mut self.relisted);
                News::Relisted
            }
        };
        self.nodes.apply(event, |node| {
            let is_down = is_down(&node);
            (node.name_any(), NodeState { is_down })
        });
        news
    }

    fn relabel(&mut self, name: String, labels: Option<&Labels>) -> News {
        if self.index.labels(&name) == labels {
            return News::Nothing;
        }
        News::Changed(NodeChange {
            before: self.index.set(&name, labels.cloned()),
            after: labels.cloned(),
            name,
        })
    }

    pub fn place(&self, affinity: &[NodeSelectorTerm]) -> Placement {
        self.index.place(affinity)
    }

    /// Whether the node is registered, and can run an agent.
    pub fn expects_agent(&self, node: &str) -> bool {
        let is_linux = |labels: &Labels| {
            labels
                .get("kubernetes.io/os")
                .is_none_or(|os| os == "linux")
        };
        self.index.labels(node).is_some_and(is_linux)
    }

    pub fn agent_connected(&mut self, node: &str) {
        self.doubts.remove(node);
    }

    pub fn agent_left(&mut self, node: &str, now: Instant) {
        self.doubts.insert(node.to_owned(), Doubt::Since(now));
    }

    /// Another coordinator has spoken for the node's agent.
    pub fn agent_is_elsewhere(&mut self, node: &String, now: Instant) {
        // A doubt that has not led to a question yet may be hearing this coordinator's own last write.
        let is_fresh =
            matches!(self.doubts.get(node), Some(Doubt::Since(_))) && !self.is_overdue(node, now);
        if !is_fresh {
            self.doubts.insert(node.clone(), Doubt::Answered);
        }
    }

    /// Whether it is time to ask the other coordinators.
    fn is_overdue(&self, node: &String, now: Instant) -> bool {
        match self.doubts.get(node) {
            Some(Doubt::Since(since)) => {
                now.duration_since(*since) + self.answer_timeout() >= self.rule.timeout
            }
            Some(Doubt::Answered) | None => false,
        }
    }

    fn answer_timeout(&self) -> Duration {
        self.rule.timeout / AGENT_ANSWER_SHARE
    }

    fn forget_answer(&mut self, node: &str) {
        if let Some(Doubt::Answered) = self.doubts.get(node) {
            self.doubts.remove(node);
        }
    }

    /// Goes through the nodes that have volumes and no agent here. A node that is down or gone is cause for doubt.
    pub fn review(&mut self, absent: &[&String], now: Instant) {
        let mut earlier = std::mem::take(&mut self.doubts);
        for node in absent {
            let has_cause =
                self.rule.is_only_replica || self.nodes.get(node).is_none_or(|state| state.is_down);
            let doubt = earlier
                .remove(*node)
                .or(has_cause.then_some(Doubt::Since(now)));
            self.doubts
                .extend(doubt.map(|doubt| ((*node).clone(), doubt)));
        }
    }

    /// For a node whose agent is not connected here.
    pub fn absence(&self, node: &String, now: Instant) -> Presence {
        Presence::Absent {
            is_overdue: self.is_overdue(node, now),
            is_expected: self.expects_agent(node),
            answer_timeout: self.answer_timeout(),
        }
    }
}

fn is_down(node: &Node) -> bool {
    let mut conditions = node
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status != "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(180);

    fn node(ready: &str) -> Node {
        let conditions = serde_json::json!([{ "type": "Ready", "status": ready }]);
        serde_json::from_value(
            serde_json::json!({ "metadata": { "name": "a" }, "status": { "conditions": conditions } }),
        )
        .unwrap()
    }

    /// Whether the agent of a node that is absent from now on is overdue after `seconds`.
    fn is_overdue_after(roster: &mut Roster, seconds: u64) -> bool {
        let (name, now) = ("a".to_owned(), Instant::now());
        roster.review(&[&name], now);
        matches!(
            roster.absence(&name, now + Duration::from_secs(seconds)),
            Presence::Absent {
                is_overdue: true,
                ..
            }
        )
    }

    fn roster(is_only_replica: bool) -> Roster {
        let mut roster = Roster::new(AbsenceRule {
            timeout: TIMEOUT,
            is_only_replica,
        });
        roster.apply(Event::Apply(node("True")));
        roster
    }

    #[test]
    fn an_agent_that_was_never_here_is_doubted_only_by_the_only_replica() {
        assert!(!is_overdue_after(&mut roster(false), 9999));
        assert!(is_overdue_after(&mut roster(true), 120));
    }

    #[test]
    fn an_agent_that_left_has_time_for_a_rollout() {
        let mut roster = roster(false);

        roster.agent_left("a", Instant::now());

        assert!(!is_overdue_after(&mut roster, 110));
        assert!(is_overdue_after(&mut roster, 120));
    }

    #[test]
    fn an_answer_holds_until_the_node_goes_down() {
        let mut roster = roster(false);
        roster.agent_left("a", Instant::now());

        roster.agent_is_elsewhere(&"a".to_owned(), Instant::now());
        assert!(
            is_overdue_after(&mut roster, 120),
            "nobody had been asked yet"
        );

        roster.agent_is_elsewhere(&"a".to_owned(), Instant::now() + TIMEOUT);
        assert!(!is_overdue_after(&mut roster, 9999));

        roster.apply(Event::Apply(node("Unknown")));
        assert!(is_overdue_after(&mut roster, 120));
    }
}
