//! The controller's loop: it looks at everything after each change, and once a second for what time alone brings.

use std::{
    collections::HashMap,
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{ObjectReference, PersistentVolume},
};
use kube::{Api, Client, api::Patch};
use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{
    keep,
    snapshot::{self, Snapshot},
    proportional::{Delays, Scaler},
    record,
};
use crate::{
    cluster::{
        self, attempt,
        events::{self, Notice},
    },
    telemetry::{self, Health},
};

const TICK: Duration = Duration::from_secs(1);
/// Changes come in bursts.
const QUIET: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);
/// Events expire after an hour, and one that still holds is then posted again.
const REMIND: Duration = Duration::from_secs(1800);
const MAX_WRITES: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Health(#[from] telemetry::ListenError),
}

type Writes = Family<[(&'static str, &'static str); 2], Counter>;

struct Controller {
    writer: Writer,
    scaler: Scaler,
    /// Each write that was started, by its object's version or its event's ID, and when it may be tried again.
    tried: HashMap<String, Instant>,
    writing: FuturesUnordered<BoxFuture<'static, (String, bool)>>,
}

#[derive(Clone)]
struct Writer {
    client: Client,
    writes: Writes,
}

pub async fn run(delays: Delays, health_listen: Option<SocketAddr>, shutdown: CancellationToken) -> Result<(), Error> {
    let writer = Writer { client: cluster::client(&cluster::config().await?)?, writes: Writes::default() };
    let (health, mut registry) = (Health::new(), Registry::with_prefix("volgrow"));
    registry.register("statefulset_api_writes", "Writes to the Kubernetes API", writer.writes.clone());
    if let Some(address) = health_listen {
        telemetry::serve(address, health.clone(), registry).await?;
    }
    let (mut updates, mut snapshot) = (snapshot::updates(&writer.client), Snapshot::default());
    let mut controller =
        Controller { writer, scaler: Scaler::new(delays), tried: HashMap::new(), writing: FuturesUnordered::new() };
    let mut due = Instant::now();
    loop {
        tokio::select! {
            () = shutdown.cancelled() => return Ok(()),
            Some(update) = updates.next() => {
                update(&mut snapshot);
                due = due.min(Instant::now() + QUIET);
            }
            Some((write, succeeded)) = controller.writing.next() => {
                controller.tried.insert(write, Instant::now() + if succeeded { REMIND } else { RETRY });
            }
            () = tokio::time::sleep_until(due.into()) => {
                health.beat();
                health.set_ready(snapshot.is_synced());
                if snapshot.is_synced() {
                    snapshot.forget_old_deletions();
                    controller.look(&snapshot);
                }
                due = Instant::now() + TICK;
            }
        }
    }
}

impl Controller {
    fn look(&mut self, snapshot: &Snapshot) {
        let now = keep::Now { instant: Instant::now(), time: record::now() };
        self.tried.retain(|_, again| *again > now.instant);
        for volume in snapshot.volumes.values() {
            let keep::Decision { patch, notice } = keep::decide(snapshot, volume, now);
            let api = || Api::<PersistentVolume>::all(self.writer.client.clone());
            let write = patch.map(|patch| {
                let (api, name) = (api(), volume.name.clone());
                async move { api.patch(&name, &cluster::patch_options(false), &Patch::Merge(patch)).await.map(drop) }
                    .boxed()
            });
            let object = || events::about::<PersistentVolume>(None, &volume.name, &volume.uid);
            self.start("volume", object, &volume.version, write, notice);
        }
        for (set, decision) in self.scaler.decide(snapshot, now.instant) {
            let write = decision.replicas.map(|replicas| {
                let (api, name) =
                    (Api::<StatefulSet>::namespaced(self.writer.client.clone(), &set.namespace), set.name.clone());
                let mut patch = cluster::guard(&set.uid, &set.version);
                patch["spec"]["replicas"] = json!(replicas);
                async move {
                        api.patch_scale(&name, &cluster::patch_options(false), &Patch::Merge(patch)).await.map(drop)
                    }
                    .boxed()
            });
            let object = || events::about::<StatefulSet>(Some(&set.namespace), &set.name, &set.uid);
            self.start("scale", object, &set.version, write, decision.notice);
        }
    }

    /// The notice follows the write, so that it never tells of one that failed.
    fn start(
        &mut self,
        kind: &'static str,
        object: impl Fn() -> ObjectReference,
        version: &str,
        write: Option<BoxFuture<'static, kube::Result<()>>>,
        notice: Option<Notice>,
    ) {
        let id = match (&write, &notice) {
            (Some(_), _) => format!("{:?} {version}", object().uid),
            (None, Some(notice)) => notice.id.clone(),
            (None, None) => return,
        };
        if self.writing.len() >= MAX_WRITES || self.tried.contains_key(&id) {
            return;
        }
        self.tried.insert(id.clone(), Instant::now() + REMIND);
        let (writer, object) = (self.writer.clone(), object());
        self.writing.push(Box::pin(async move {
            let name = object.name.clone().unwrap_or_default();
            if let Some(write) = write
                && writer.call(kind, &name, write).await != "ok"
            {
                return (id, false);
            }
            let Some(notice) = notice else { return (id, true) };
            tracing::info!(name, reason = notice.reason, "{}", notice.message);
            (id, writer.call("event", &name, events::post(&writer.client, object, &notice)).await != "error")
        }));
    }
}

impl Writer {
    /// Returns the result as the metric names it.
    async fn call(&self, kind: &'static str, name: &str, call: impl Future<Output = kube::Result<()>>) -> &'static str {
        let failed = |error: String| {
            tracing::warn!(kind, name, error, "cannot write");
            "error"
        };
        let result = match attempt(call).await {
            Ok(Ok(())) => "ok",
            Ok(Err(status)) if matches!(status.code, 404 | 409) => "conflict",
            Ok(Err(status)) => failed(status.message),
            Err(halt) => failed(halt.to_string()),
        };
        self.writes.get_or_create(&[("kind", kind), ("result", result)]).inc();
        result
    }
}
