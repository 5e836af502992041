//! The API server as the enlarger's store.
//!
//! A provider may take a minute to answer, and a watch may be far behind. Consent that was withdrawn meanwhile, in
//! whatever way, must stop the call, so each reading comes from the API server itself. Every read is a list, which needs
//! no right that the watches do not have.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt::Debug,
};

use futures::future::try_join_all;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Node, PersistentVolume, PersistentVolumeClaim},
    jiff::Timestamp,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PostParams, Preconditions},
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::{
    Settings,
    config_maps::{self, RECORDS},
    view::{identity_of, may_be_of},
};
use crate::{
    cluster::{
        self, Claim, ClaimKey, Class, NODE, Volume, WriteFailure, Writer, expansions, named,
        paths::{self, WatchedPath},
        required,
    },
    enlarge::{
        Reading,
        ledger::{self, Ledger},
        record::{Record, new_id},
        store::{Store, StoreError, Stored, Version},
    },
    expansion::Answer,
};

pub struct ApiStore {
    pub writer: Writer,
    pub namespace: String,
    serves_paths: bool,
    /// By node: another that says it is the same machine.
    ///
    /// Listing thousands of nodes before each call would cost too much, so the controller supplies this from its watch.
    pub rivals: Mutex<HashMap<String, String>>,
    /// The records of a dry run, which are kept only here.
    pub rehearsed: Option<Mutex<BTreeMap<String, Stored<Record>>>>,
}

impl ApiStore {
    pub fn new(writer: Writer, settings: &Settings) -> Self {
        Self {
            writer,
            namespace: settings.namespace.clone(),
            serves_paths: settings.serves_paths,
            rivals: Mutex::default(),
            rehearsed: settings.limits.dry_run.then(Mutex::default),
        }
    }

    /// Replaces an Expansion's answer.
    pub async fn answer(&self, name: &str, answer: &Answer) -> Result<(), StoreError> {
        let api = expansions::api(&self.writer.client, &self.namespace);
        let (options, patch) = (
            cluster::patch_options(false),
            Patch::Merge(json!({ "status": answer })),
        );
        self.writer
            .call("expansion", name, api.patch_status(name, &options, &patch))
            .await?;
        Ok(())
    }

    /// Those that bear on what the reading's Expansions ask for.
    async fn claims(&self, reading: &Reading) -> Result<HashMap<ClaimKey, Claim>, StoreError> {
        let asking = reading
            .asks()
            .flat_map(|(expansion, _)| &expansion.spec.volumes);
        let keys: BTreeSet<_> = asking
            .filter_map(|own| Some(&reading.pv(&own.name)?.claim.as_ref()?.0))
            .collect();
        let mut lists = Vec::new();
        for key in keys {
            let api = Api::<PersistentVolumeClaim>::namespaced(
                self.writer.client.clone(),
                &key.namespace,
            );
            lists.push(list(api, named(&key.name)));
        }
        let claims = try_join_all(lists).await?.into_iter().flatten();
        Ok(claims.map(|claim| Claim::from(claim).keyed()).collect())
    }

    fn config_maps(&self) -> Api<ConfigMap> {
        Api::namespaced(self.writer.client.clone(), &self.namespace)
    }

    /// Replaces the version that `object` names, or creates it if it names none. `kind` is what the metric calls it.
    async fn put(&self, kind: &'static str, object: ConfigMap) -> Result<Version, StoreError> {
        let (api, name, options) = (self.config_maps(), object.name_any(), PostParams::default());
        let request = async {
            match object.metadata.resource_version {
                Some(_) => api.replace(&name, &options, &object).await,
                None => api.create(&options, &object).await,
            }
        };
        Ok(self
            .writer
            .call(kind, &name, request)
            .await?
            .resource_version())
    }

    async fn records(
        &self,
        node: &str,
        on_node: &str,
    ) -> Result<BTreeMap<String, Stored<Record>>, StoreError> {
        let mut records = match &self.rehearsed {
            Some(records) => records.lock().clone(),
            None => {
                // A record that has not been written since an upgrade has no label for its node.
                let selections = [on_node, &format!("!{NODE}")]
                    .map(|nodes| labelled(&format!("{RECORDS},{nodes}")));
                let lists = selections.map(|selection| list(self.config_maps(), selection));
                let objects = try_join_all(lists).await?.into_iter().flatten();
                objects.map(config_maps::keyed_record).collect()
            }
        };
        records.retain(|_, stored| may_be_of(node, stored));
        Ok(records)
    }
}

impl Store for ApiStore {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn read(&self, node: &str) -> Result<Reading, StoreError> {
        let client = || self.writer.client.clone();
        let on_node = format!("{NODE}={}", cluster::node_label(node));
        let leases = async {
            let api = Api::namespaced(client(), &self.namespace);
            match self.serves_paths {
                true => list(api, labelled(&format!("{},{on_node}", paths::PATH_LEASES))).await,
                false => Ok(Vec::new()),
            }
        };
        let (expansions, volumes, leases, classes, nodes, records, ledger, pause) = tokio::try_join!(
            list(
                expansions::api(&client(), &self.namespace),
                labelled(&on_node)
            ),
            list::<PersistentVolume>(Api::all(client()), labelled(&on_node)),
            leases,
            list(Api::all(client()), ListParams::default()),
            list::<Node>(Api::all(client()), named(node)),
            self.records(node, &on_node),
            list(self.config_maps(), named(ledger::NAME)),
            list(self.config_maps(), named(cluster::pause::NAME)),
        )?;
        let mut reading = Reading {
            node: nodes.into_iter().next().map(identity_of),
            rival: self.rivals.lock().get(node).cloned(),
            expansions: expansions
                .into_iter()
                .filter_map(expansions::Object::read)
                .collect(),
            volumes: volumes
                .into_iter()
                .map(|pv| (pv.name_any(), Volume::from(pv)))
                .collect(),
            paths: leases.iter().filter_map(WatchedPath::read).collect(),
            claims: HashMap::new(),
            classes: classes.into_iter().map(Class::keyed).collect(),
            records,
            ledger: ledger.first().map(config_maps::ledger).unwrap_or_default(),
            is_paused: !pause.is_empty(),
            host_flags: None,
        };
        reading.claims = self.claims(&reading).await?;
        Ok(reading)
    }

    async fn save_record(
        &self,
        record: &Record,
        replaces: &Version,
    ) -> Result<Version, StoreError> {
        let Some(rehearsed) = &self.rehearsed else {
            return self
                .put("record", config_maps::of_record(record, replaces))
                .await;
        };
        let version = Some(new_id());
        let stored = Stored {
            version: version.clone(),
            value: Some(record.clone()),
        };
        rehearsed.lock().insert(record.name(), stored);
        Ok(version)
    }

    async fn remove_record(&self, record: &Record, version: &Version) -> Result<(), StoreError> {
        let (api, name) = (self.config_maps(), record.name());
        if let Some(rehearsed) = &self.rehearsed {
            rehearsed.lock().remove(&name);
            return Ok(());
        }
        let options = DeleteParams::default().preconditions(Preconditions {
            resource_version: version.clone(),
            uid: None,
        });
        self.writer
            .call("record", &name, api.delete(&name, &options))
            .await?;
        Ok(())
    }

    async fn save_ledger(&self, ledger: &Ledger, replaces: &Version) -> Result<(), StoreError> {
        self.put("ledger", config_maps::of_ledger(ledger, replaces))
            .await
            .map(drop)
    }
}

impl From<WriteFailure> for StoreError {
    fn from(failure: WriteFailure) -> Self {
        match failure {
            WriteFailure::Conflict => Self::Conflict,
            WriteFailure::Refused(_) | WriteFailure::Transient => Self::Unavailable,
        }
    }
}

fn labelled(labels: &str) -> ListParams {
    ListParams::default().labels(labels)
}

async fn list<K>(api: Api<K>, selection: ListParams) -> Result<Vec<K>, StoreError>
where
    K: Clone + DeserializeOwned + Debug,
{
    match required(api.list(&selection)).await {
        Ok(list) => Ok(list.items),
        Err(error) => {
            tracing::warn!(%error, "cannot read the cluster");
            Err(StoreError::Unavailable)
        }
    }
}
