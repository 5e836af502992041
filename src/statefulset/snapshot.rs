//! What the controller knows of the cluster, and which deletions it saw happen.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use futures::{Stream, StreamExt, stream::select_all};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        autoscaling::v2::HorizontalPodAutoscaler,
        core::v1::{Namespace, Node, PersistentVolume, PersistentVolumeClaim},
        storage::v1::StorageClass,
    },
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{Config, Event},
};

use super::{
    KEEP,
    objects::{Pv, Pvc, Set},
};
use crate::{
    cluster::{self, ClaimKey, Labels, Mirror},
    model::{quantity, text::printable},
};

/// Long enough for what follows from a deletion to be written, through some API trouble.
const MEMORY: Duration = Duration::from_secs(1800);

/// Namespace and name.
pub type SetKey = (String, String);

#[derive(Default)]
pub struct Snapshot {
    pub volumes: Mirror<String, Pv>,
    pub claims: Mirror<ClaimKey, Pvc>,
    pub sets: Mirror<SetKey, Set>,
    pub classes: Mirror<String, Class>,
    /// The UID of each, or `None` while it is being deleted.
    pub namespaces: Mirror<String, Option<String>>,
    pub nodes: Mirror<String, Machine>,
    /// The StatefulSet that each targets, if it is one.
    pub autoscalers: Mirror<SetKey, Option<SetKey>>,
    /// By UID: each as it last was, and when word of its going arrived. A stalled watch makes that late.
    pub gone_sets: HashMap<String, (Set, Instant)>,
    pub gone_claims: HashMap<String, (Pvc, Instant)>,
    /// By the claim's UID: when its PV was released. The PV forgets that once it is reserved.
    pub releases: HashMap<String, Timestamp>,
}

#[derive(Default)]
pub struct Class {
    pub keep: Option<String>,
    pub provisions: bool,
    pub is_default: bool,
}

pub struct Machine {
    pub labels: Labels,
    pub is_schedulable: bool,
    pub millicores: u64,
}

pub type Update = Box<dyn FnOnce(&mut Snapshot) + Send>;

pub fn updates(client: &Client) -> impl Stream<Item = Update> + use<> {
    fn follow<K>(
        client: &Client,
        apply: fn(&mut Snapshot, Event<K>),
    ) -> futures::stream::BoxStream<'static, Update>
    where
        K: kube::Resource<DynamicType = ()>
            + Clone
            + serde::de::DeserializeOwned
            + std::fmt::Debug
            + Send
            + 'static,
    {
        let events = cluster::watch(Api::<K>::all(client.clone()), Config::default());
        events
            .map(move |event| {
                Box::new(move |snapshot: &mut Snapshot| apply(snapshot, event)) as Update
            })
            .boxed()
    }
    select_all([
        follow(client, Snapshot::volume_changed),
        follow(client, Snapshot::claim_changed),
        follow(client, Snapshot::set_changed),
        follow(client, |snapshot, event| {
            snapshot.classes.apply(event, class)
        }),
        follow(client, |snapshot, event| {
            snapshot.namespaces.apply(event, namespace)
        }),
        follow(client, |snapshot, event| {
            snapshot.nodes.apply(event, machine)
        }),
        follow(client, |snapshot, event| {
            snapshot.autoscalers.apply(event, autoscaler)
        }),
    ])
}

fn key(object: &impl ResourceExt) -> SetKey {
    (object.namespace().unwrap_or_default(), object.name_any())
}

fn class(class: StorageClass) -> (String, Class) {
    let slim = Class {
        keep: class
            .annotations()
            .get(KEEP)
            .map(|text| printable(text, 64)),
        provisions: class.provisioner != "kubernetes.io/no-provisioner",
        is_default: class
            .annotations()
            .get("storageclass.kubernetes.io/is-default-class")
            .is_some_and(|flag| flag == "true"),
    };
    (class.name_any(), slim)
}

fn namespace(namespace: Namespace) -> (String, Option<String>) {
    (
        namespace.name_any(),
        namespace
            .uid()
            .filter(|_| namespace.metadata.deletion_timestamp.is_none()),
    )
}

fn machine(mut node: Node) -> (String, Machine) {
    let status = node.status.take().unwrap_or_default();
    let is_ready = status
        .conditions
        .iter()
        .flatten()
        .any(|condition| condition.type_ == "Ready" && condition.status == "True");
    let slim = Machine {
        labels: node.labels().clone(),
        is_schedulable: is_ready
            && node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true),
        millicores: status
            .allocatable
            .and_then(|all| quantity::parse_scaled(&all.get("cpu")?.0, 3))
            .unwrap_or(0),
    };
    (node.name_any(), slim)
}

fn autoscaler(autoscaler: HorizontalPodAutoscaler) -> (SetKey, Option<SetKey>) {
    let (own, target) = (
        key(&autoscaler),
        autoscaler.spec.map(|spec| spec.scale_target_ref),
    );
    (
        own.clone(),
        target
            .filter(|target| target.kind == "StatefulSet")
            .map(|target| (own.0, target.name)),
    )
}

impl Snapshot {
    pub fn is_synced(&self) -> bool {
        self.volumes.is_synced()
            && self.claims.is_synced()
            && self.sets.is_synced()
            && self.classes.is_synced()
            && self.namespaces.is_synced()
            && self.nodes.is_synced()
            && self.autoscalers.is_synced()
    }

    fn volume_changed(&mut self, event: Event<PersistentVolume>) {
        if let Event::Apply(volume) | Event::InitApply(volume) = &event {
            self.note_release(&volume.clone().into());
        }
        self.volumes
            .apply(event, |volume| (volume.name_any(), volume.into()));
    }

    pub fn note_release(&mut self, volume: &Pv) {
        if let (Some((_, Some(claim_uid))), Some(since), true) =
            (&volume.claim, volume.phase_since, volume.is_released())
        {
            self.releases.entry(claim_uid.clone()).or_insert(since);
        }
    }

    fn claim_changed(&mut self, event: Event<PersistentVolumeClaim>) {
        // The watch lost its place, so what went since cannot be told from what was seen to go.
        if matches!(event, Event::Init) {
            self.gone_claims.clear();
        }
        if let Event::Delete(claim) = &event {
            let (_, claim) = Pvc::keyed(claim.clone());
            self.gone_claims
                .insert(claim.uid.clone(), (claim, Instant::now()));
        }
        self.claims.apply(event, Pvc::keyed);
    }

    fn set_changed(&mut self, event: Event<StatefulSet>) {
        let gone = match &event {
            Event::Delete(set) => Some(set),
            Event::Apply(set) | Event::InitApply(set) => {
                Some(set).filter(|set| set.metadata.deletion_timestamp.is_some())
            }
            Event::Init => {
                self.gone_sets.clear();
                None
            }
            Event::InitDone => None,
        };
        if let Some(set) = gone.map(Set::from) {
            self.gone_sets
                .entry(set.uid.clone())
                .or_insert((set, Instant::now()));
        }
        self.sets.apply(event, |set| (key(&set), Set::from(&set)));
    }

    pub fn forget_old_deletions(&mut self) {
        self.gone_sets.retain(|_, (_, at)| at.elapsed() < MEMORY);
        self.gone_claims.retain(|_, (_, at)| at.elapsed() < MEMORY);
        let claims = self.claims.values().map(|claim| &claim.uid);
        let known: HashSet<_> = claims.chain(self.gone_claims.keys()).collect();
        self.releases.retain(|uid, _| known.contains(uid));
    }

    /// The living set that has a template for this claim, and the claim's ordinal.
    pub fn set_of(&self, claim: &ClaimKey) -> Option<(&Set, i32)> {
        let (stem, _) = claim.name.rsplit_once('-')?;
        let names = stem.match_indices('-').map(|(index, _)| &stem[index + 1..]);
        let sets =
            names.filter_map(|name| self.sets.get(&(claim.namespace.clone(), name.to_owned())));
        sets.filter(|set| !set.is_deleting)
            .find_map(|set| Some((set, set.ordinal_of(claim)?)))
    }

    /// `None` if it is gone or going.
    pub fn namespace_uid(&self, name: &String) -> Option<&String> {
        self.namespaces.get(name)?.as_ref()
    }
}
