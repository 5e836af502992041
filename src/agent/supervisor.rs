//! The agent's main loop: it hears that something may have changed, and wakes whom that concerns.

use std::{collections::HashSet, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, watch},
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until},
};

use super::{Context, Error, assign, board::Entry, job::Job, volumes::Volume, worker};
use crate::{
    host::{
        mounts::MountWatch,
        rescan::{self, Occasion},
        uevent::{Event, Uevents},
    },
    model::{DeviceId, jittered},
    telemetry::Health,
};

/// Mounts come in bursts, and each reading of the table costs in proportion to its length.
const LOCATE_PAUSE: Duration = Duration::from_millis(50);
/// udev makes a device's links some time after the kernel announces it.
const UDEV_DELAY: Duration = Duration::from_secs(1);
/// How often the disks of a volume that is waiting for them are asked for their size.
const WAITING_POLL: Duration = Duration::from_secs(1);

pub async fn run(
    context: Arc<Context>,
    volumes: watch::Receiver<Option<Vec<Volume>>>,
    health: Health,
) -> Result<(), Error> {
    // Both are open before the first pass, so that no change falls between the two.
    let (uevents, mounts) = (Uevents::open()?, MountWatch::open()?);
    let relocate = Notify::new();
    tokio::select! {
        result = keep_jobs_current(&context, volumes, &mounts, &relocate, &health) => result,
        result = pass_on_wakeups(&context, &uevents, &relocate) => result,
    }
}

async fn keep_jobs_current(
    context: &Arc<Context>,
    mut volumes: watch::Receiver<Option<Vec<Volume>>>,
    mounts: &MountWatch,
    relocate: &Notify,
    health: &Health,
) -> Result<(), Error> {
    loop {
        let list = volumes.borrow_and_update().clone();
        if let Some(list) = list {
            let shared = context.clone();
            let assigned = tokio::task::spawn_blocking(move || {
                let jobs =
                    assign::assign(&shared.settings, &list, &assign::locate(&shared.host, &shared.settings, &list));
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

fn hand_out(context: &Arc<Context>, volumes: &[Volume], jobs: Vec<Option<Job>>) {
    let current: HashSet<_> = volumes.iter().map(|volume| (&volume.name, &volume.uid)).collect();
    context.board.retain(|worker| current.contains(&(&worker.name, &worker.uid)));
    let mut entries = context.board.entries();
    for (volume, job) in volumes.iter().zip(jobs) {
        let entry = entries.entry(volume.name.clone()).or_insert_with(|| Entry {
            worker: worker::spawn(context, volume),
            report: None,
            usage: None,
            shortage: None,
            devices: Vec::new(),
            silent_disks: Vec::new(),
            waits_for_disk: false,
        });
        entry.worker.assign(job);
    }
}

async fn pass_on_wakeups(context: &Context, uevents: &Uevents, relocate: &Notify) -> Result<(), Error> {
    let wake = |trigger, concerns: &dyn Fn(&Entry) -> bool| {
        context.metrics.woke(trigger);
        context.board.entries().values().filter(|entry| concerns(entry)).for_each(|entry| entry.worker.wake());
    };
    let on_device = |device: DeviceId| move |entry: &Entry| entry.devices.is_empty() || entry.devices.contains(&device);
    // A rescan that finds a new size causes a uevent, and that wakes the volume.
    let ask_disks = |occasion, concerns: &dyn Fn(&Entry) -> bool| {
        let entries = context.board.entries();
        let disks = entries.values().filter(|entry| concerns(entry)).flat_map(|entry| entry.silent_disks.clone());
        rescan::refresh(&context.host, disks, occasion);
    };
    let rescan_due = || context.settings.rescan_interval.map(|interval| Instant::now() + jittered(interval));

    let mut backstop = interval(context.settings.interval);
    backstop.set_missed_tick_behavior(MissedTickBehavior::Delay);
    backstop.reset();
    let mut waiting_poll = interval(WAITING_POLL);
    waiting_poll.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut next_rescan, mut links_due) = (rescan_due(), None);
    loop {
        tokio::select! {
            event = uevents.next() => match event? {
                Event::Changed(device) => {
                    wake("uevent", &on_device(device));
                    links_due.get_or_insert(Instant::now() + UDEV_DELAY);
                }
                Event::AddedOrRemoved(device) => {
                    wake("uevent", &on_device(device));
                    relocate.notify_one();
                    links_due.get_or_insert(Instant::now() + UDEV_DELAY);
                }
                Event::NeedsRescan(disks) => {
                    let is_concerned = |entry: &Entry| entry.silent_disks.iter().any(|disk| disks.contains(&disk.id()));
                    ask_disks(Occasion::Prompt, &is_concerned);
                }
                Event::Lost => {
                    tracing::warn!("kernel events were lost; measuring every volume");
                    ask_disks(Occasion::Poll, &|_| true);
                    relocate.notify_one();
                    wake("overflow", &|_| true);
                }
            },
            _ = backstop.tick() => {
                relocate.notify_one();
                wake("interval", &|_| true);
            }
            () = until(next_rescan) => {
                ask_disks(Occasion::Poll, &|_| true);
                next_rescan = rescan_due();
            }
            _ = waiting_poll.tick(), if next_rescan.is_some() => ask_disks(Occasion::Poll, &|entry| entry.waits_for_disk),
            () = until(links_due) => {
                relocate.notify_one();
                links_due = None;
            }
        }
    }
}

/// Never, for `None`.
pub async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
