//! Reads a disk's case again from the API server itself, just before a call.
//!
//! A provider may take a minute to answer, and a watch may be far behind. Consent that was withdrawn meanwhile, in
//! whatever way, must stop the call. Every read is a list, which needs no right that the watches do not have.

use std::fmt::Debug;

use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim};
use kube::{Api, Client, ResourceExt, api::ListParams, runtime::watcher::Event};
use serde::de::DeserializeOwned;

use super::{
    Context,
    ledger::{self, StoredLedger},
    need::Case,
    record::{RECORDS, Record, Stored},
    view::{View, keyed_machine},
};
use crate::cluster::{self, Claim, Class, Halt, NODE, paths, required};

/// What the API server holds now that bears on one disk.
pub struct Reading {
    /// `None` if no volume asks for the disk any more, or none may.
    pub case: Option<Case>,
    /// The node's records that have its label. One that has not been written since an upgrade has none.
    pub records: Vec<Record>,
    pub ledger: StoredLedger,
}

/// `earlier` is the case that the round has gone by so far.
pub async fn case(
    client: &Client,
    context: &Context,
    record: &Record,
    earlier: &Case,
) -> Result<Reading, Halt> {
    let on_node = format!("{NODE}={}", cluster::node_label(&record.node));
    let labelled = |labels: &str| ListParams::default().labels(labels);
    let leases = async {
        let api = Api::namespaced(client.clone(), &context.namespace);
        match context.serves_paths {
            true => list(api, labelled(&format!("{},{on_node}", paths::PATH_LEASES))).await,
            false => Ok(Vec::new()),
        }
    };
    let keys = earlier.needs.iter().filter_map(|need| need.claim.as_ref());
    let claims = keys.map(|key| {
        let api = Api::<PersistentVolumeClaim>::namespaced(client.clone(), &key.namespace);
        list(api, named(&key.name))
    });
    let (volumes, leases, claims, classes, nodes, records, ledger) = tokio::try_join!(
        list::<PersistentVolume>(Api::all(client.clone()), labelled(&on_node)),
        leases,
        try_join_all(claims),
        list(Api::all(client.clone()), ListParams::default()),
        list::<Node>(Api::all(client.clone()), named(&record.node)),
        list::<ConfigMap>(
            Api::namespaced(client.clone(), &context.namespace),
            labelled(&format!("{RECORDS},{on_node}"))
        ),
        ledger(client, &context.namespace),
    )?;

    let mut view = View::default();
    for volume in volumes {
        let keyed = |volume: PersistentVolume| (volume.name_any(), volume.into());
        view.volumes.apply(Event::Apply(volume), keyed);
    }
    for path in leases.iter().map(paths::from_lease) {
        view.paths
            .apply(Event::Apply(path), |path| (path.name.clone(), path));
    }
    for claim in claims.into_iter().flatten().map(Claim::from) {
        view.claims.apply(Event::Apply(claim), Claim::keyed);
    }
    for class in classes {
        view.classes.apply(Event::Apply(class), Class::keyed);
    }
    for node in nodes {
        view.machines.apply(Event::Apply(node), keyed_machine);
    }
    let mut case = view.survey().cases.remove(&record.name());
    if let Some(case) = &mut case {
        // Listing thousands of nodes before each call would cost too much, so this one fact is the watch's.
        case.rival = context.rivals.lock().get(&record.node).cloned();
    }
    let records = records.into_iter().map(Stored::keyed);
    Ok(Reading {
        case,
        records: records.filter_map(|(_, stored)| stored.record).collect(),
        ledger,
    })
}

pub async fn ledger(client: &Client, namespace: &str) -> Result<StoredLedger, Halt> {
    let api = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    Ok(list(api, named(ledger::NAME)).await?.pop().into())
}

fn named(name: &str) -> ListParams {
    ListParams::default().fields(&format!("metadata.name={name}"))
}

async fn list<K>(api: Api<K>, selection: ListParams) -> Result<Vec<K>, Halt>
where
    K: Clone + DeserializeOwned + Debug,
{
    Ok(required(api.list(&selection)).await?.items)
}
