//! The enlarger in a cluster: its election, its watches, and the API server as its store.

mod api;
mod config_maps;
mod controller;
mod election;
mod events;
mod provider_check;
mod view;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc, stream::select};
use prometheus_client::registry::Registry;
use tokio_util::sync::CancellationToken;

use self::{api::ApiStore, controller::Leader};
use super::{
    Limits,
    metered::Metered,
    metrics::Metrics,
    provider::{AnyProvider, Failure},
    record::new_id,
};
use crate::{
    cluster::{self, WriteCounts, Writer, work},
    model::Backoff,
    telemetry::{self, Health},
};

/// How often the provider is asked at the start before an outage ends the process, for the kubelet to retry.
const CHECK_ATTEMPTS: u32 = 4;

pub struct Settings {
    pub limits: Limits,
    pub serves_paths: bool,
    /// volgrow's own, which holds the records and the Leases.
    pub namespace: String,
    pub pod_name: Option<String>,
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

pub async fn run(
    provider: AnyProvider,
    settings: Settings,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let timeout = settings.limits.call_timeout;
    let Some(checked) = shutdown
        .run_until_cancelled(check(&provider, timeout))
        .await
    else {
        return Ok(());
    };
    checked.map_err(Error::Provider)?;
    let (metrics, health) = (Metrics::default(), Health::new());
    let client = cluster::client(&cluster::config().await?)?;
    let writer = Writer {
        client: client.clone(),
        counts: WriteCounts::default(),
    };
    if let Some(address) = settings.health_listen {
        let mut registry = Registry::with_prefix("volgrow");
        registry.register(
            "enlarger_api_writes",
            "Writes to the Kubernetes API",
            writer.counts.clone(),
        );
        metrics.register(&mut registry);
        telemetry::serve(address, health.clone(), registry).await?;
    }

    let store = ApiStore::new(writer.clone(), &settings);
    let provider = Metered {
        provider,
        timeout,
        metrics,
    };
    let enlarger = Arc::new(super::Enlarger::new(store, provider, settings.limits));
    let (lead, leads) = mpsc::unbounded();
    let updates = select(
        view::updates(&client, &settings),
        work::updates(leads, Leader::set_lead),
    );
    let controller = Leader::new(enlarger.clone(), &settings, shutdown.clone());
    let work = work::run(controller, updates.boxed(), writer, health);
    let election = async {
        // A dry run writes no record, so it needs no turn, and must not keep a real enlarger from its own.
        if !settings.limits.dry_run {
            let identity = settings.pod_name.clone().unwrap_or_else(new_id);
            let check = provider_check::run(
                &enlarger.provider.provider,
                timeout,
                &enlarger.store.writer,
                &settings.namespace,
            );
            tokio::join!(
                election::run(&client, &settings.namespace, &identity, lead, &shutdown),
                shutdown.run_until_cancelled(check)
            );
        }
    };
    tokio::join!(shutdown.run_until_cancelled(work), election);
    Ok(())
}

/// Wrong credentials are found now, and not on the night when a disk fills.
async fn check(provider: &AnyProvider, timeout: Duration) -> Result<(), Failure> {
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
