//! Streams the board to the coordinator: all of it on each connect, then what changes.

use std::{
    collections::BTreeMap,
    error::Error,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::transport::Uri;

use super::Context;
use crate::{
    model::{Backoff, Report},
    rpc::{
        Transport,
        v1::{ReportRequest, coordinator_client::CoordinatorClient},
    },
    telemetry::causes,
};

const VOLUMES_PER_MESSAGE: usize = 200;
const ANSWER_DEADLINE: Duration = Duration::from_secs(60);
/// A stream that lasted this long was healthy, so the next attempt comes quickly.
const HEALTHY: Duration = Duration::from_secs(10);

pub struct Link {
    pub node: String,
    pub port: u16,
    pub coordinator: Uri,
    pub transport: Transport,
}

type Failure = Box<dyn Error + Send + Sync>;

/// Runs until `finished`, and then sends what is left if it is connected.
pub async fn run(context: Arc<Context>, link: Link, finished: CancellationToken) {
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(8));
    loop {
        let started = Instant::now();
        let ended = stream(&context, &link, &finished).await;
        context.metrics.connected.set(0);
        let Err(error) = ended else { return };
        if started.elapsed() > HEALTHY {
            backoff.reset();
        }
        tracing::warn!(coordinator = %link.coordinator, error = causes(&*error), "cannot report; volumes still grow");
        if finished.run_until_cancelled(tokio::time::sleep(backoff.next_delay())).await.is_none() {
            return;
        }
    }
}

async fn stream(context: &Context, link: &Link, finished: &CancellationToken) -> Result<(), Failure> {
    let channel = link.transport.connect(link.coordinator.clone()).await?;
    let (requests, outbox) = mpsc::channel(1);
    requests
        .send(ReportRequest { node: link.node.clone(), port: link.port.into(), ..ReportRequest::default() })
        .await?;
    let mut client = CoordinatorClient::new(channel);
    let mut answers =
        tokio::time::timeout(ANSWER_DEADLINE, client.report(ReceiverStream::new(outbox))).await??.into_inner();
    let closed = || Failure::from("the coordinator closed the stream");
    tokio::time::timeout(ANSWER_DEADLINE, answers.message()).await??.ok_or_else(closed)?;
    tracing::info!(coordinator = %link.coordinator, "connected");
    context.metrics.connected.set(1);

    let mut changes = context.board.subscribe();
    let mut sent = BTreeMap::new();
    loop {
        let is_last = finished.is_cancelled();
        changes.mark_unchanged();
        let current = context.board.reports();
        for request in difference(&sent, &current) {
            requests.send(request).await?;
            let answer = tokio::time::timeout(ANSWER_DEADLINE, answers.message()).await??.ok_or_else(closed)?;
            if !answer.rejected.is_empty() {
                tracing::warn!(volumes = ?answer.rejected, "the coordinator does not count these as this node's");
            }
        }
        if is_last {
            return Ok(());
        }
        sent = current;
        tokio::select! {
            _ = changes.changed() => {}
            () = finished.cancelled() => {}
            unasked = answers.message() => drop(unasked?.ok_or_else(closed)?),
        }
    }
}

fn difference(sent: &BTreeMap<String, Arc<Report>>, current: &BTreeMap<String, Arc<Report>>) -> Vec<ReportRequest> {
    let removed: Vec<_> = sent.keys().filter(|name| !current.contains_key(*name)).cloned().collect();
    let changed: Vec<_> = current
        .values()
        .filter(|report| sent.get(&report.name) != Some(report))
        .map(|report| (&**report).into())
        .collect();
    let removals = removed
        .chunks(VOLUMES_PER_MESSAGE)
        .map(|names| ReportRequest { removed: names.to_vec(), ..ReportRequest::default() });
    let updates = changed
        .chunks(VOLUMES_PER_MESSAGE)
        .map(|volumes| ReportRequest { volumes: volumes.to_vec(), ..ReportRequest::default() });
    removals.chain(updates).collect()
}
