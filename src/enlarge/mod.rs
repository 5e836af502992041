//! The enlarger: the optional controller that has a provider enlarge the disks that volumes ask for.
//!
//! It alone holds the provider's credentials. docs/enlarging.md says what it promises, and
//! docs/architecture.md how one enlargement goes.

mod audience;
mod controller;
mod decide;
pub mod ledger;
mod metrics;
mod need;
pub mod provider;
pub mod record;
mod reread;
mod round;
mod store;
mod view;

use std::{collections::HashMap, net::SocketAddr, sync::Arc, time::Duration};

use futures::stream::select_all;
use kube::{Api, Client, runtime::watcher::Config};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub use self::decide::Limits;
use self::{
    controller::Enlarger,
    metrics::Metrics,
    provider::{Failure, Provider},
};
use crate::{
    cluster::{
        self, Claim, Class, Writer, paths,
        work::{self, Update},
    },
    model::Backoff,
    telemetry::{self, Health},
};

/// How often the provider is asked at the start before an outage ends the process, for the kubelet to retry.
const CHECK_ATTEMPTS: u32 = 4;

pub struct Settings {
    pub limits: Limits,
    /// For each call to the provider.
    pub timeout: Duration,
    pub serves_paths: bool,
    /// volgrow's own, which holds the records and the Leases of watched paths.
    pub namespace: String,
    pub health_listen: Option<SocketAddr>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Health(#[from] telemetry::ListenError),
    #[error("cannot use the provider: {0}")]
    Provider(Failure),
}

/// What the controller and its rounds share.
struct Context {
    provider: Provider,
    limits: Limits,
    timeout: Duration,
    serves_paths: bool,
    namespace: String,
    /// Tells this process from other replicas.
    replica: String,
    metrics: Metrics,
    /// By node: another that says it is the same machine. The controller keeps this up to date for rounds under way.
    rivals: Mutex<HashMap<String, String>>,
    /// Held by the round that is reading and writing the ledger.
    ledger_turn: tokio::sync::Mutex<()>,
}

pub async fn run(
    provider: Provider,
    settings: Settings,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let serve = async {
        check(&provider, settings.timeout)
            .await
            .map_err(Error::Provider)?;
        let context = Arc::new(Context {
            provider,
            limits: settings.limits,
            timeout: settings.timeout,
            serves_paths: settings.serves_paths,
            namespace: settings.namespace,
            replica: record::new_id(),
            metrics: Metrics::default(),
            rivals: Mutex::default(),
            ledger_turn: tokio::sync::Mutex::default(),
        });
        let writer = Writer {
            client: cluster::client(&cluster::config().await?)?,
            counts: context.metrics.writes.clone(),
        };
        let health = Health::new();
        if let Some(address) = settings.health_listen {
            telemetry::serve(address, health.clone(), context.metrics.registry()).await?;
        }
        let updates = updates(&writer.client, &context);
        work::run(Enlarger::new(context), updates, writer, health).await;
        Ok(())
    };
    shutdown.run_until_cancelled(serve).await.unwrap_or(Ok(()))
}

/// Wrong credentials are found now, and not on the night when a disk fills.
async fn check(provider: &Provider, timeout: Duration) -> Result<(), Failure> {
    let mut backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(8));
    let mut attempts = 1;
    loop {
        let answer = tokio::time::timeout(timeout / CHECK_ATTEMPTS, provider.check()).await;
        match answer
            .unwrap_or_else(|_| Err(Failure::Unavailable("it did not answer in time".to_owned())))
        {
            Err(Failure::Unavailable(error)) if attempts < CHECK_ATTEMPTS => {
                tracing::warn!(error, "cannot reach the provider");
                tokio::time::sleep(backoff.next_delay()).await;
                attempts += 1;
            }
            answer => return answer,
        }
    }
}

fn updates(
    client: &Client,
    context: &Context,
) -> impl futures::Stream<Item = Update<Enlarger>> + Unpin + use<> {
    let (all, own) = (Config::default, |labels| Config::default().labels(labels));
    let mut streams = vec![
        work::updates(
            cluster::watch(Api::all(client.clone()), all()),
            Enlarger::volume_changed,
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), all()),
            |enlarger: &mut Enlarger, event| {
                let keyed = |claim: k8s_openapi::api::core::v1::PersistentVolumeClaim| {
                    Claim::from(claim).keyed()
                };
                enlarger.view().claims.apply(event, keyed);
            },
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), all()),
            |enlarger: &mut Enlarger, event| {
                enlarger.view().classes.apply(event, Class::keyed);
            },
        ),
        work::updates(
            cluster::watch(Api::all(client.clone()), all()),
            |enlarger: &mut Enlarger, event| {
                enlarger.view().machines.apply(event, view::keyed_machine);
            },
        ),
    ];
    if !context.limits.dry_run {
        let records = cluster::watch(
            Api::namespaced(client.clone(), &context.namespace),
            own(record::RECORDS),
        );
        streams.push(work::updates(records, Enlarger::record_changed));
    }
    if context.serves_paths {
        let leases = cluster::watch(
            Api::namespaced(client.clone(), &context.namespace),
            own(paths::PATH_LEASES),
        );
        streams.push(work::updates(leases, |enlarger: &mut Enlarger, event| {
            enlarger.view().paths.apply(event, |lease| {
                let path = paths::from_lease(&lease);
                (path.name.clone(), path)
            });
            enlarger.hurry();
        }));
    }
    select_all(streams)
}
