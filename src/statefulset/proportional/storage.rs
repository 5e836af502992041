//! How many replicas the static volumes allow, by binding them on paper.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::{
    cluster::{ClaimKey, Nodes, Placement},
    statefulset::{
        objects::{Pv, Requirements, Set},
        snapshot::Snapshot,
    },
};

/// `None` for a volume that is not tied to one node.
type Node = Option<String>;

struct Pool<'a> {
    snapshot: &'a Snapshot,
    nodes: Nodes,
    /// Smallest first, as Kubernetes chooses.
    free: Vec<(&'a Pv, Node)>,
    reserved: HashMap<&'a ClaimKey, &'a Pv>,
}

/// The most replicas, up to `wanted`, that would all find their volumes.
pub fn reachable(snapshot: &Snapshot, set: &Set, wanted: i32) -> i32 {
    let mut pool = Pool::new(snapshot);
    // Claims that are waiting, or that sets have yet to make, come first.
    let mut counted = HashSet::new();
    for other in snapshot
        .sets
        .values()
        .filter(|other| !other.is_deleting && !other.templates.is_empty())
    {
        for claims in other
            .first_ordinals()
            .map(|ordinal| other.claims(ordinal).collect::<Vec<_>>())
        {
            let is_served = pool.serve(&claims);
            if !is_served && other.uid == set.uid {
                return set.replicas();
            }
            counted.extend(claims.into_iter().map(|(key, _)| key));
            if !is_served {
                break;
            }
        }
    }
    for claim in snapshot
        .claims
        .values()
        .filter(|claim| claim.volume.is_none() && !counted.contains(&claim.key))
    {
        if set.ordinal_of(&claim.key).is_none() {
            pool.serve(&[(claim.key.clone(), &claim.requirements)]);
        }
    }
    let is_served = |count: &i32| {
        let claims: Vec<_> = set
            .claims(set.ordinals.start.saturating_add(*count))
            .collect();
        pool.can_be_reached(&claims) && pool.serve(&claims)
    };
    (set.replicas()..wanted)
        .take_while(is_served)
        .last()
        .map_or(set.replicas(), |last| last + 1)
}

impl<'a> Pool<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
        let nodes = snapshot
            .nodes
            .iter()
            .map(|(name, node)| (name, &node.labels))
            .collect();
        // Binding writes the PV and then the claim, and either watch may show its half first.
        let taken = snapshot
            .volumes
            .values()
            .filter(|volume| !volume.is_released());
        let reserved = taken
            .filter_map(|volume| Some((&volume.claim.as_ref()?.0, volume)))
            .collect();
        let named: HashSet<_> = snapshot
            .claims
            .values()
            .filter_map(|claim| claim.volume.as_ref())
            .collect();
        let mut pool = Self {
            snapshot,
            nodes,
            free: Vec::new(),
            reserved,
        };
        let free = snapshot
            .volumes
            .values()
            .filter(|volume| volume.is_free() && !named.contains(&volume.name));
        pool.free = free
            .filter_map(|volume| Some((volume, pool.node_of(volume)?)))
            .collect();
        pool.free
            .sort_by_key(|(volume, _)| (volume.capacity, &volume.name));
        pool
    }

    /// `None` if no new pod could reach it.
    fn node_of(&self, volume: &Pv) -> Option<Node> {
        match self.nodes.place(&volume.affinity) {
            Placement::On(node) => self
                .snapshot
                .nodes
                .get(&node)?
                .is_schedulable
                .then_some(Some(node)),
            Placement::Nowhere if !volume.affinity.is_empty() => None,
            _ => Some(None),
        }
    }

    /// A replica that comes back has its old volumes, wherever those are.
    fn can_be_reached(&self, claims: &[(ClaimKey, &Requirements)]) -> bool {
        let nodes = claims
            .iter()
            .filter_map(|(key, _)| self.reserved.get(key))
            .map(|volume| self.node_of(volume));
        nodes
            .collect::<Option<Vec<_>>>()
            .is_some_and(|nodes| nodes.iter().flatten().collect::<HashSet<_>>().len() <= 1)
    }

    /// Takes the volumes for one pod's claims, all on one node, if they are there.
    fn serve(&mut self, claims: &[(ClaimKey, &Requirements)]) -> bool {
        let (mut open, mut fixed) = (Vec::new(), BTreeSet::new());
        for (key, requirements) in claims {
            let claim = self.snapshot.claims.get(key);
            let requirements = claim.map_or(*requirements, |claim| &claim.requirements);
            let bound = claim.and_then(|claim| self.snapshot.volumes.get(claim.volume.as_ref()?));
            let default = || {
                self.snapshot
                    .classes
                    .iter()
                    .find(|(_, class)| class.is_default)
                    .map(|(name, _)| name)
            };
            let class = requirements
                .class
                .as_ref()
                .or_else(default)
                .filter(|name| !name.is_empty());
            match bound.or_else(|| {
                self.reserved
                    .get(key)
                    .copied()
                    .filter(|volume| volume.is_enough_for(requirements))
            }) {
                Some(volume) => fixed.extend(self.node_of(volume).flatten()),
                None if class
                    .and_then(|class| self.snapshot.classes.get(class))
                    .is_some_and(|class| class.provisions) => {}
                None => open.push((requirements, class)),
            }
        }
        let choose = |node: Option<&String>| {
            let mut chosen = Vec::new();
            for (requirements, class) in &open {
                let fits = |(index, (volume, own)): &(usize, &(&Pv, Node))| {
                    !chosen.contains(index)
                        && (own.is_none() || own.as_ref() == node)
                        && volume.class.as_ref().filter(|name| !name.is_empty()) == *class
                        && volume.is_enough_for(requirements)
                        && volume.has_labels_for(requirements)
                };
                let (index, _) = self.free.iter().enumerate().find(fits)?;
                chosen.push(index);
            }
            Some(chosen)
        };
        let found = match fixed.first() {
            Some(node) => choose(Some(node)),
            None => choose(None).or_else(|| {
                let nodes: BTreeSet<_> = self
                    .free
                    .iter()
                    .filter_map(|(_, node)| node.as_ref())
                    .collect();
                nodes.into_iter().find_map(|node| choose(Some(node)))
            }),
        };
        let Some(mut chosen) = found else {
            return false;
        };
        chosen.sort_unstable();
        for index in chosen.into_iter().rev() {
            self.free.remove(index);
        }
        true
    }
}
