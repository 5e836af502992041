//! What the enlarger's watches have shown. It says which disks to look at, and no call to the provider rests on it.

use std::collections::{BTreeMap, BTreeSet};

use futures::{Stream, stream::select_all};
use k8s_openapi::api::{
    coordination::v1::Lease,
    core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim},
};
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{Config, Event},
};

use super::{Settings, config_maps, controller::Leader};
use crate::{
    cluster::{
        self, Claim, ClaimKey, Class, Mirror, Volume,
        expansions::{self, Availability, Change, Expansions},
        paths::{self, WatchedPath},
        work::{self, Update},
    },
    enlarge::{Reading, case::NodeIdentity, record::Record, store::Stored},
    expansion::{Answer, Expansion},
};

#[derive(Default)]
pub struct View {
    expansions: Expansions,
    volumes: Mirror<String, Volume>,
    /// By the names of their Leases. It stays empty without `--node-paths`.
    paths: Mirror<String, Option<WatchedPath>>,
    claims: Mirror<ClaimKey, Claim>,
    classes: Mirror<String, Class>,
    /// By the value that [`cluster::NODE`] has for each.
    nodes: Mirror<String, NodeIdentity>,
    records: Mirror<String, Stored<Record>>,
    is_paused: bool,
}

pub fn identity_of(node: Node) -> NodeIdentity {
    let name = node.name_any();
    let system = node.status.and_then(|status| status.node_info);
    NodeIdentity {
        name,
        provider_id: node
            .spec
            .and_then(|spec| spec.provider_id)
            .filter(|id| !id.is_empty()),
        system_uuid: system
            .map(|system| system.system_uuid)
            .filter(|id| !id.is_empty()),
    }
}

/// Whether the record is one of this node's. One that cannot be read may be any node's.
pub fn may_be_of(node: &str, stored: &Stored<Record>) -> bool {
    stored
        .value
        .as_ref()
        .is_none_or(|record| record.node == node)
}

/// Whether it asks for a larger disk, or has an answer that is to be cleared in time.
fn is_active(expansion: &Expansion) -> bool {
    expansion.asks().is_some_and(|route| route.disk().is_some())
        || expansion
            .answer
            .as_ref()
            .is_some_and(|answer| *answer != Answer::default())
}

fn keyed_path(lease: Lease) -> (String, Option<WatchedPath>) {
    (lease.name_any(), WatchedPath::read(&lease))
}

impl View {
    pub fn new(settings: &Settings) -> Self {
        let mut view = Self::default();
        if !settings.serves_paths {
            // They are not watched, so no list of them is to be waited for.
            view.paths.apply(Event::InitDone, keyed_path);
        }
        view
    }

    pub fn is_synced(&self) -> bool {
        self.expansions.availability() == Availability::Read
            && self.volumes.is_synced()
            && self.paths.is_synced()
            && self.claims.is_synced()
            && self.classes.is_synced()
            && self.nodes.is_synced()
            && self.records.is_synced()
    }

    /// The nodes that have an active Expansion, or a record which may still change.
    pub fn busy_nodes(&self) -> BTreeSet<String> {
        let active = self
            .expansions
            .iter()
            .filter(|expansion| is_active(expansion));
        let asking = active.map(|expansion| expansion.spec.node.clone());
        let records = self
            .records
            .values()
            .filter_map(|stored| stored.value.as_ref());
        let open = records.filter(|record| record.is_open());
        asking
            .chain(open.map(|record| record.node.clone()))
            .collect()
    }

    /// It has no ledger, which only a round needs.
    pub fn reading(&self, node: &str) -> Reading {
        let label = cluster::node_label(node);
        let identity = self.nodes.get(&label);
        let is_rival = |other: &&NodeIdentity| {
            other.name != node && identity.is_some_and(|own| own.is_same_as(other))
        };
        let volumes = self
            .volumes
            .iter()
            .filter(|(_, pv)| pv.node_label.as_ref() == Some(&label));
        let volumes: BTreeMap<_, _> = volumes
            .map(|(name, pv)| (name.clone(), pv.clone()))
            .collect();
        let claims = volumes
            .values()
            .filter_map(|pv| self.claims.get(&pv.claim.as_ref()?.0));
        let expansions = self
            .expansions
            .iter()
            .filter(|expansion| expansion.spec.node == node);
        let paths = self
            .paths
            .values()
            .flatten()
            .filter(|path| path.node == node);
        let records = self
            .records
            .iter()
            .filter(|(_, stored)| may_be_of(node, stored));
        Reading {
            node: identity.cloned(),
            rival: self
                .nodes
                .values()
                .filter(is_rival)
                .map(|rival| rival.name.clone())
                .min(),
            claims: claims.cloned().map(Claim::keyed).collect(),
            classes: self
                .classes
                .iter()
                .map(|(name, class)| (name.clone(), class.clone()))
                .collect(),
            records: records
                .map(|(name, stored)| (name.clone(), stored.clone()))
                .collect(),
            expansions: expansions.cloned().collect(),
            paths: paths.cloned().collect(),
            ledger: Stored::default(),
            is_paused: self.is_paused,
            host_flags: None,
            volumes,
        }
    }
}

/// The watches. A change to an Expansion or a record has its node looked at at once, and any other waits for the next tick.
pub fn updates(
    client: &Client,
    settings: &Settings,
) -> impl Stream<Item = Update<Leader>> + Unpin + use<> {
    let (all, own) = (Config::default, |labels| Config::default().labels(labels));
    let records = Api::namespaced(client.clone(), &settings.namespace);
    let mut streams = vec![
        work::updates(
            expansions::watch(client, &settings.namespace, None),
            expansion_changed,
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), all()),
            |leader: &mut Leader, event| {
                let keyed = |pv: PersistentVolume| (pv.name_any(), pv.into());
                leader.view.volumes.apply(event, keyed);
            },
        ),
        work::updates(
            cluster::watch(records, own(config_maps::RECORDS)),
            record_changed,
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), all()),
            |leader: &mut Leader, event| {
                let keyed = |claim: PersistentVolumeClaim| Claim::from(claim).keyed();
                leader.view.claims.apply(event, keyed);
            },
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), all()),
            |leader: &mut Leader, event| {
                leader.view.classes.apply(event, Class::keyed);
            },
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), all()),
            |leader: &mut Leader, event| {
                let keyed = |node: Node| (cluster::node_label(&node.name_any()), identity_of(node));
                leader.view.nodes.apply(event, keyed);
            },
        ),
        work::updates(
            cluster::pause::watch(client, &settings.namespace),
            |leader: &mut Leader, since| leader.view.is_paused = since.is_some(),
        ),
    ];
    if settings.serves_paths {
        let leases = Api::namespaced(client.clone(), &settings.namespace);
        let leases = cluster::watch(leases, own(paths::PATH_LEASES));
        streams.push(work::updates(leases, |leader: &mut Leader, event| {
            leader.view.paths.apply(event, keyed_path);
        }));
    }
    select_all(streams)
}

fn expansion_changed(leader: &mut Leader, change: Change) {
    let name = match &change {
        Change::Event(event) if let Event::Apply(object) = &**event => object.name_any(),
        _ => String::new(),
    };
    leader.view.expansions.apply(change);
    let expansion = leader
        .view
        .expansions
        .get(&name)
        .filter(|own| is_active(own));
    if let Some(node) = expansion.map(|expansion| expansion.spec.node.clone()) {
        leader.look_at(&node);
    }
}

fn record_changed(leader: &mut Leader, event: Event<ConfigMap>) {
    let name = match &event {
        Event::Apply(object) => object.name_any(),
        _ => String::new(),
    };
    leader.view.records.apply(event, config_maps::keyed_record);
    let stored = leader.view.records.get(&name);
    if let Some(node) = stored.and_then(|stored| Some(stored.value.as_ref()?.node.clone())) {
        leader.look_at(&node);
    }
}
