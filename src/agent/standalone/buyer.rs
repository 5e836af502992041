//! Runs the enlarger for this host: it attends to each disk that is due, and puts its answers into the journal.

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap},
    io,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    runtime::Builder,
    time::{Instant, sleep, timeout_at},
};

use super::{Enlarging, Journal, books::Shelf, checks, machine::ForThisMachine, store::HostStore};
use crate::{
    agent::Context,
    enlarge::{Enlarger, News, Reading, metered::Metered, record::Record, store::Store},
    model::{Backoff, DiskIdentity, Sources},
    state_dir::StateDir,
};

/// How often the disks are looked at while any is asked for, since a hold can expire without any event.
const BUSY_TICK: Duration = Duration::from_millis(500);
/// The same while none is, or while the books cannot be read.
const IDLE_TICK: Duration = Duration::from_secs(10);
/// How often the provider is checked while all is well. With a problem it is sooner.
const CHECK_INTERVAL: Duration = Duration::from_secs(3600);

type HostEnlarger = Enlarger<HostStore, ForThisMachine>;

pub struct Buyer {
    pub context: Arc<Context>,
    pub journal: Arc<Journal>,
    pub shelf: Arc<Shelf>,
    pub state: StateDir,
    pub flags: Sources,
}

impl Buyer {
    /// Takes this thread until the agent stops.
    pub fn run(
        self,
        Enlarging {
            provider,
            limits,
            metrics,
        }: Enlarging,
    ) -> io::Result<()> {
        let rehearsed = limits.dry_run.then(|| {
            tracing::info!("this is a dry run: no disk is enlarged, and volumes still grow into the space that is there");
            let mut books = self.shelf.read().unwrap_or_default();
            books.records.clear();
            RefCell::new(books)
        });
        let store = HostStore {
            journal: self.journal,
            shelf: self.shelf,
            state: self.state,
            flags: self.flags,
            rehearsed,
            written: Default::default(),
            trouble: RefCell::default(),
            problems: RefCell::default(),
        };
        let provider = ForThisMachine(Metered {
            provider,
            timeout: limits.call_timeout,
            metrics,
        });
        let enlarger = Enlarger::new(store, provider, limits);
        let work = async { tokio::join!(attend(&enlarger), check(&enlarger, &self.context)) };
        let runtime = Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(self.context.shutdown.run_until_cancelled(work));
        Ok(())
    }
}

async fn attend(enlarger: &HostEnlarger) {
    let store = &enlarger.store;
    let mut changes = store.journal.subscribe();
    let (mut rounds, mut in_hand) = (FuturesUnordered::new(), BTreeSet::new());
    // By disk: how long it is left alone after the store has failed it, so that its provider is not asked without end.
    let mut failed = HashMap::<String, (Backoff, Instant)>::new();
    let mut next_settling = Instant::now();
    loop {
        if Instant::now() >= next_settling {
            store.settle();
            next_settling = Instant::now() + IDLE_TICK;
        }
        let mut tick = IDLE_TICK;
        changes.mark_unchanged();
        if let Ok(reading) = store.read("").await {
            for disk in enlarger.due("", &reading) {
                let may_begin = failed
                    .get(&disk)
                    .is_none_or(|(_, until)| *until <= Instant::now());
                if may_begin && in_hand.insert(disk.clone()) {
                    rounds.push(round(enlarger, disk));
                }
            }
            reply(enlarger, &reading);
            if reading.asks().next().is_some() || reading.readable_records().any(Record::is_open) {
                tick = BUSY_TICK;
            }
        }
        tokio::select! {
            Some((disk, succeeded)) = rounds.next() => {
                in_hand.remove(&disk);
                if let (earlier, false) = (failed.remove(&disk), succeeded) {
                    let mut backoff = earlier.map_or_else(|| Backoff::new(BUSY_TICK, IDLE_TICK * 6), |(backoff, _)| backoff);
                    let until = Instant::now() + backoff.next_delay();
                    failed.insert(disk, (backoff, until));
                }
            }
            _ = changes.changed() => {}
            () = store.written.notified() => {}
            () = sleep(tick) => {}
        }
    }
}

/// Returns the disk's label, and whether the store served.
async fn round(enlarger: &HostEnlarger, disk: String) -> (String, bool) {
    let mut news = News::default();
    let result = enlarger.attend("", &disk, &mut news).await;
    enlarger.provider.0.metrics.added(news.added);
    (disk, result.is_ok())
}

fn reply(enlarger: &HostEnlarger, reading: &Reading) {
    let replies: Vec<_> = reading.replies("").collect();
    enlarger
        .provider
        .0
        .metrics
        .set_states("", reading, &replies);
    let is_dry_run = enlarger.store.rehearsed.is_some();
    for reply in replies
        .into_iter()
        .filter(|reply| reply.is_news() && !is_dry_run)
    {
        enlarger
            .store
            .journal
            .answer(&reply.expansion.name, reply.answer);
    }
}

/// Checks the provider for the disks that are watched, now and then, and whenever there is a new one.
async fn check(enlarger: &HostEnlarger, context: &Context) {
    let mut reports = context.board.subscribe();
    let snapshots_first = crate::grants::snapshots_paths_first(&enlarger.store.flags);
    let mut backoff = Backoff::new(IDLE_TICK, CHECK_INTERVAL / 6);
    let (mut checked, mut due, mut known) = (Vec::new(), Instant::now(), None);
    // Until a path has been measured, there is no disk to ask about.
    while context.board.reports().is_empty() {
        let _ = reports.changed().await;
    }
    loop {
        let disks = watched_disks(context);
        if Instant::now() >= due || disks.iter().any(|disk| !checked.contains(disk)) {
            let problems = checks::problems(&enlarger.provider, &disks, snapshots_first).await;
            due = Instant::now()
                + if problems.is_empty() {
                    CHECK_INTERVAL
                } else {
                    backoff.next_delay()
                };
            if known.as_ref() != Some(&problems) {
                problems.iter().for_each(|problem| {
                    tracing::error!("{problem} Volumes still grow into the space that is there.")
                });
                if problems.is_empty() {
                    tracing::info!(
                        disks = disks.len(),
                        "the provider would enlarge the watched disks"
                    );
                }
            }
            enlarger.store.note_problems(problems.clone());
            (checked, known) = (disks, Some(problems));
        }
        let _ = timeout_at(due, reports.changed()).await;
    }
}

fn watched_disks(context: &Context) -> Vec<DiskIdentity> {
    let situations: Vec<_> = context
        .board
        .volumes()
        .values()
        .filter_map(|entry| Some(entry.figures.as_ref()?.situation.clone()))
        .collect();
    let mut disks: Vec<_> = situations
        .iter()
        .filter_map(|own| checks::disk_of(&context.host, &own.observation.stack))
        .collect();
    disks.sort_by(|left, right| left.label.cmp(&right.label));
    disks.dedup();
    disks
}
