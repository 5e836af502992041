//! Keeps a worker with a current job for each volume, as volumes and mounts come and go.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use super::{
    board::Entry,
    context::Context,
    error::Error,
    events,
    job::Job,
    source::{Listed, locate},
    worker,
};
use crate::{
    host::{mounts::MountWatch, uevent::Uevents},
    telemetry::Health,
};

/// Mounts come in bursts, and each reading of the table costs in proportion to its length.
const LOCATE_PAUSE: Duration = Duration::from_millis(50);

pub async fn run(
    context: Arc<Context>,
    volumes: watch::Receiver<Option<Vec<Listed>>>,
    health: Health,
) -> Result<(), Error> {
    // Both are open before the first pass, so that no change falls between the two.
    let (uevents, mounts) = (Uevents::open()?, MountWatch::open()?);
    let relocate = Notify::new();
    tokio::select! {
        result = keep_jobs_current(&context, volumes, &mounts, &relocate, &health) => result,
        result = events::run(&context, &uevents, &relocate) => result,
    }
}

async fn keep_jobs_current(
    context: &Arc<Context>,
    mut volumes: watch::Receiver<Option<Vec<Listed>>>,
    mounts: &MountWatch,
    relocate: &Notify,
    health: &Health,
) -> Result<(), Error> {
    loop {
        let list = volumes.borrow_and_update().clone();
        if let Some(list) = list {
            let shared = context.clone();
            let assigned = tokio::task::spawn_blocking(move || {
                let jobs = locate::jobs(&shared.host, &shared.settings, &list);
                (list, jobs)
            });
            let (list, jobs) = assigned.await?;
            hand_out(context, &list, jobs);
            health.set_ready(!context.shutdown.is_cancelled());
        }
        let pause = sleep(LOCATE_PAUSE);
        loop {
            health.beat();
            tokio::select! {
                Ok(()) = volumes.changed() => break,
                changed = mounts.changed() => break changed.map(|()| context.metrics.woke("mount"))?,
                () = relocate.notified() => break,
                () = sleep(Health::BEAT) => {}
            }
        }
        pause.await;
    }
}

fn hand_out(context: &Arc<Context>, volumes: &[Listed], jobs: Vec<Option<Job>>) {
    let current: HashSet<_> = volumes
        .iter()
        .map(|Listed { volume, .. }| (&volume.name, &volume.uid))
        .collect();
    context
        .board
        .retain(|worker| current.contains(&(&worker.name, &worker.uid)));
    let mut entries = context.board.entries();
    for (Listed { volume, .. }, job) in volumes.iter().zip(jobs) {
        let start = || Entry::new(worker::spawn(context, &volume.name, &volume.uid));
        entries
            .entry(volume.name.clone())
            .or_insert_with(start)
            .worker
            .assign(job);
    }
}
