//! Which PVs a change of one node may place differently, found without going through them all.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use k8s_openapi::api::core::v1::NodeSelectorTerm;

use super::placement::{HOSTNAME, Labels, hostnames, selects, values};

/// The terms of a PV's node affinity. A clone shares them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Affinity(Arc<[NodeSelectorTerm]>);

/// A node that was relabelled. It has no labels before it registers, and none after it is deleted.
pub struct NodeChange {
    pub name: String,
    pub before: Option<Labels>,
    pub after: Option<Labels>,
}

/// Something about a node that an affinity depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    /// Whether it has this label with this value.
    Value(String, String),
    /// Whether it has this label, and with which value.
    Label(String),
    /// Whether the node of this name exists.
    Node(String),
    AnyNode,
}

/// The names of PVs by their affinities, of which there are few: the PVs of one node mostly have the same.
#[derive(Default)]
pub struct Affinities {
    volumes: HashMap<Affinity, BTreeSet<Box<str>>>,
    by_subject: HashMap<Subject, HashSet<Affinity>>,
}

impl From<&[NodeSelectorTerm]> for Affinity {
    fn from(terms: &[NodeSelectorTerm]) -> Self {
        Self(terms.into())
    }
}

impl Deref for Affinity {
    type Target = [NodeSelectorTerm];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Eq for Affinity {}

impl Hash for Affinity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.subjects().for_each(|subject| subject.hash(state));
    }
}

impl Affinity {
    fn subjects(&self) -> impl Iterator<Item = Subject> {
        self.iter().flat_map(subjects)
    }
}

impl Affinities {
    /// Returns an equal affinity that shares its memory with those of the other PVs.
    pub fn insert(&mut self, volume: &str, affinity: &Affinity) -> Affinity {
        if !self.volumes.contains_key(affinity) {
            for subject in affinity.subjects() {
                let affinities = self.by_subject.entry(subject).or_default();
                affinities.insert(affinity.clone());
            }
        }
        let entry = self.volumes.entry(affinity.clone());
        let shared = entry.key().clone();
        entry.or_default().insert(volume.into());
        shared
    }

    pub fn remove(&mut self, volume: &str, affinity: &Affinity) {
        let volumes = self.volumes.entry(affinity.clone()).or_default();
        volumes.remove(volume);
        if !volumes.is_empty() {
            return;
        }
        self.volumes.remove(affinity);
        for subject in affinity.subjects() {
            let affinities = self.by_subject.entry(subject.clone()).or_default();
            affinities.remove(affinity);
            if affinities.is_empty() {
                self.by_subject.remove(&subject);
            }
        }
    }

    /// The PVs that may now be placed differently. One may come twice.
    pub fn affected(&self, change: &NodeChange) -> impl Iterator<Item = &str> {
        self.concerned(change)
            .filter(|affinity| change.affects(affinity))
            .flat_map(|affinity| &self.volumes[affinity])
            .map(|volume| &**volume)
    }

    /// The affinities that speak of what changed.
    fn concerned(&self, change: &NodeChange) -> impl Iterator<Item = &Affinity> {
        let subjects = change.subjects().into_iter();
        let affinities = subjects.filter_map(|subject| self.by_subject.get(&subject));
        affinities.flatten()
    }
}

fn subjects(term: &NodeSelectorTerm) -> Vec<Subject> {
    let (mut subjects, mut needs_a_label_or_name) = (Vec::new(), false);
    for wanted in term.match_expressions.iter().flatten() {
        let value = |value: &String| Subject::Value(wanted.key.clone(), value.clone());
        match wanted.operator.as_str() {
            "In" | "NotIn" => subjects.extend(values(wanted).iter().map(value)),
            _ => subjects.push(Subject::Label(wanted.key.clone())),
        }
        needs_a_label_or_name |= !matches!(wanted.operator.as_str(), "NotIn" | "DoesNotExist");
    }
    let by_name = term.match_fields.iter().flatten();
    for wanted in by_name.filter(|wanted| wanted.operator == "In") {
        subjects.extend(values(wanted).iter().cloned().map(Subject::Node));
        needs_a_label_or_name = true;
    }
    // A hostname that no node has is taken for a node's name.
    let hostnames = hostnames(term).unwrap_or_default();
    subjects.extend(hostnames.iter().cloned().map(Subject::Node));
    subjects.extend((!needs_a_label_or_name).then_some(Subject::AnyNode));
    subjects
}

impl NodeChange {
    /// Whether a PV with this affinity may now be placed differently.
    fn affects(&self, affinity: &[NodeSelectorTerm]) -> bool {
        let standing = |term, labels: &Labels| {
            let is_named = |hostname: &String| {
                *hostname == self.name || labels.get(HOSTNAME) == Some(hostname)
            };
            (
                selects(term, &self.name, labels),
                hostnames(term).unwrap_or_default().iter().any(is_named),
            )
        };
        affinity.iter().any(|term| {
            let [before, after] = [&self.before, &self.after]
                .map(|labels| labels.as_ref().map(|labels| standing(term, labels)));
            before.unwrap_or_default() != after.unwrap_or_default()
        })
    }

    fn subjects(&self) -> Vec<Subject> {
        let mut subjects = Vec::new();
        for (these, those) in [(&self.before, &self.after), (&self.after, &self.before)] {
            for (key, value) in these.iter().flatten() {
                if those.as_ref().and_then(|those| those.get(key)) != Some(value) {
                    subjects.push(Subject::Value(key.clone(), value.clone()));
                    subjects.push(Subject::Label(key.clone()));
                }
            }
        }
        if self.before.is_some() != self.after.is_some() {
            subjects.extend([Subject::Node(self.name.clone()), Subject::AnyNode]);
        }
        subjects
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::NodeSelectorRequirement;
    use proptest::{
        collection::{btree_map, vec},
        prelude::*,
        sample::select,
    };

    use super::*;
    use crate::cluster::{Nodes, Placement};

    fn one_of(words: &'static [&str]) -> impl Strategy<Value = String> {
        select(words).prop_map(str::to_owned)
    }

    /// Names and values are drawn from the same few, so that they often meet.
    fn word() -> impl Strategy<Value = String> {
        one_of(&["1", "2", "3"])
    }

    fn labels() -> impl Strategy<Value = Labels> {
        btree_map(one_of(&[HOSTNAME, "zone", "rack"]), word(), 0..4)
    }

    fn requirement(
        keys: &'static [&str],
        operators: &'static [&str],
    ) -> impl Strategy<Value = NodeSelectorRequirement> {
        (one_of(keys), one_of(operators), vec(word(), 1..3)).prop_map(|(key, operator, values)| {
            NodeSelectorRequirement {
                key,
                operator,
                values: Some(values),
            }
        })
    }

    fn term() -> impl Strategy<Value = NodeSelectorTerm> {
        let operators = &["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"];
        let by_label = vec(requirement(&[HOSTNAME, "zone", "rack"], operators), 0..3);
        let by_name = vec(requirement(&["metadata.name"], &["In", "NotIn"]), 0..2);
        (by_label, by_name).prop_map(|(by_label, by_name)| NodeSelectorTerm {
            match_expressions: Some(by_label),
            match_fields: Some(by_name),
        })
    }

    proptest! {
        #![proptest_config(crate::seeded(2048))]

        #[test]
        fn the_indexes_miss_nothing_that_matching_every_node_would_find(
            affinity in vec(term(), 0..3),
            changes in vec((word(), proptest::option::of(labels())), 1..10),
        ) {
            let (mut nodes, mut affinities) = (Nodes::default(), Affinities::default());
            let affinity = affinities.insert("pv", &affinity.as_slice().into());
            for (name, after) in changes {
                let placed = nodes.place(&affinity);
                let change = NodeChange { before: nodes.set(&name, after.clone()), name, after };

                let is_noticed = affinities.affected(&change).any(|volume| volume == "pv");
                prop_assert!(is_noticed || nodes.place(&affinity) == placed);
                let is_selected = |name: &String| {
                    nodes.labels(name).is_some_and(|labels| affinity.iter().any(|term| selects(term, name, labels)))
                };
                let selected: Vec<_> = ["1", "2", "3"].map(str::to_owned).into_iter().filter(is_selected).collect();
                match (nodes.place(&affinity), &selected[..]) {
                    (Placement::On(node), []) => prop_assert!(nodes.labels(&node).is_none()),
                    (Placement::On(node), [only]) => prop_assert_eq!(&node, only),
                    (Placement::Nowhere, []) | (Placement::Several, [_, _, ..]) => {}
                    wrong => prop_assert!(false, "{wrong:?}"),
                }
            }
            affinities.remove("pv", &affinity);
            prop_assert!(affinities.volumes.is_empty() && affinities.by_subject.is_empty());
        }
    }

    fn in_rack(rack: &str) -> Affinity {
        let wanted = serde_json::json!([{ "matchExpressions": [{ "key": "rack", "operator": "In", "values": [rack] }] }]);
        Affinity(serde_json::from_value::<Vec<_>>(wanted).unwrap().into())
    }

    fn from_1_to_2(key: &str) -> NodeChange {
        let with = |value: &str| Some(Labels::from([(key.to_owned(), value.to_owned())]));
        NodeChange {
            name: "a".to_owned(),
            before: with("1"),
            after: with("2"),
        }
    }

    #[test]
    fn a_label_concerns_only_the_affinities_that_select_by_its_values() {
        let mut affinities = Affinities::default();
        for rack in ["1", "2", "3"] {
            affinities.insert(rack, &in_rack(rack));
        }

        let concerned: Vec<_> = affinities
            .concerned(&from_1_to_2("rack"))
            .cloned()
            .collect();

        assert_eq!(concerned, [in_rack("1"), in_rack("2")]);
        assert_eq!(affinities.concerned(&from_1_to_2("team")).count(), 0);
    }

    #[test]
    fn volumes_share_an_affinity_and_it_outlasts_the_first_of_them() {
        let mut affinities = Affinities::default();
        let [first, second] = ["a", "b"].map(|volume| affinities.insert(volume, &in_rack("1")));

        affinities.remove("a", &first);

        assert!(Arc::ptr_eq(&first.0, &second.0));
        assert!(affinities.affected(&from_1_to_2("rack")).eq(["b"]));
    }
}
