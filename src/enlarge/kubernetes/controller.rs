//! The enlarger as a controller. It queues nodes, to write their answers and find their disks that are due, and then those disks.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{
    Settings,
    api::ApiStore,
    events,
    view::{View, may_be_of},
};
use crate::{
    cluster::{Queue, Writer, work::Controller},
    enlarge::{Enlarger, News, Reading, metered::Metered},
};

/// How often each busy node is looked at again, since a hold can expire without any event.
const TICK: Duration = Duration::from_millis(500);
/// How long a disk keeps its place among the controller's writes. It then goes on by itself, so that a provider which
/// hangs on some disks holds up no other.
const PLACE_KEPT: Duration = Duration::from_secs(1);
/// Parts a node's name from a disk's label in the queue. No node's name has one.
const SEPARATOR: char = '/';

/// A replica that acts while it leads, and otherwise only keeps its view up to date.
pub struct Leader {
    pub view: View,
    enlarger: Arc<Enlarger<ApiStore, Metered>>,
    is_dry_run: bool,
    leads: bool,
    queue: Queue,
    /// By their keys in the queue: the disks that have given up their places.
    slow_disks: HashMap<String, JoinHandle<bool>>,
    next_tick: Instant,
    shutdown: CancellationToken,
}

/// How the work for one key in the queue has gone.
pub enum Turn {
    Ended { succeeded: bool },
    Slow(JoinHandle<bool>),
}

impl Leader {
    pub fn new(
        enlarger: Arc<Enlarger<ApiStore, Metered>>,
        settings: &Settings,
        shutdown: CancellationToken,
    ) -> Self {
        Self {
            view: View::new(settings),
            enlarger,
            is_dry_run: settings.limits.dry_run,
            leads: settings.limits.dry_run,
            queue: Queue::default(),
            slow_disks: HashMap::new(),
            next_tick: Instant::now(),
            shutdown,
        }
    }

    /// A round that is under way when the lead is lost goes on, so that the answer to its call is recorded.
    pub fn set_lead(&mut self, leads: bool) {
        match (self.leads, leads) {
            (false, true) => tracing::info!("took the lead"),
            (true, false) => tracing::info!("lost the lead"),
            _ => return,
        }
        (self.leads, self.next_tick) = (leads, Instant::now());
    }

    pub fn look_at(&mut self, node: &str) {
        self.queue.add(node);
    }

    fn reading(&self, node: &str) -> Reading {
        let mut reading = self.view.reading(node);
        if let Some(rehearsed) = &self.enlarger.store.rehearsed {
            reading.records = rehearsed.lock().clone();
            reading.records.retain(|_, stored| may_be_of(node, stored));
        }
        reading
    }

    fn start_node(&mut self, node: &str) -> Option<BoxFuture<'static, Turn>> {
        let (reading, store) = (self.reading(node), &self.enlarger.store);
        match reading.rival.clone() {
            Some(rival) => store.rivals.lock().insert(node.to_owned(), rival),
            None => store.rivals.lock().remove(node),
        };
        for disk in self.enlarger.due(node, &reading) {
            self.queue.add(&format!("{node}{SEPARATOR}{disk}"));
        }
        let replies: Vec<_> = reading.replies(&store.namespace).collect();
        self.enlarger
            .provider
            .metrics
            .set_states(node, &reading, &replies);
        let mut writes = Vec::new();
        for reply in replies
            .into_iter()
            .filter(|reply| reply.is_news() && !self.is_dry_run)
        {
            let (enlarger, name, answer) = (
                self.enlarger.clone(),
                reply.expansion.name.clone(),
                reply.answer,
            );
            writes.push(async move { enlarger.store.answer(&name, &answer).await });
        }
        let ended = |written: Vec<Result<_, _>>| Turn::Ended {
            succeeded: written.iter().all(Result::is_ok),
        };
        (!writes.is_empty()).then(|| join_all(writes).map(ended).boxed())
    }

    fn start_disk(&self, node: &str, disk: &str) -> BoxFuture<'static, Turn> {
        let (enlarger, reading) = (self.enlarger.clone(), self.reading(node));
        let (node, disk) = (node.to_owned(), disk.to_owned());
        let attend = async move {
            let mut news = News::default();
            let result = enlarger.attend(&node, &disk, &mut news).await;
            enlarger.provider.metrics.added(news.added);
            events::post(news, &reading, &enlarger.store.writer).await;
            result.is_ok()
        };
        let attend = self.shutdown.clone().run_until_cancelled_owned(attend);
        let mut task = tokio::spawn(attend.map(Option::unwrap_or_default));
        let wait = async move {
            match tokio::time::timeout(PLACE_KEPT, &mut task).await {
                Ok(ended) => Turn::Ended {
                    succeeded: ended.unwrap_or(false),
                },
                Err(_) => Turn::Slow(task),
            }
        };
        wait.boxed()
    }
}

impl Controller for Leader {
    type Done = Turn;

    fn queue(&mut self) -> &mut Queue {
        &mut self.queue
    }

    fn is_synced(&self) -> bool {
        self.view.is_synced()
    }

    fn next_tick(&self) -> Instant {
        self.next_tick
    }

    fn tick(&mut self) {
        self.next_tick = Instant::now() + TICK;
        self.slow_disks.retain(|_, task| !task.is_finished());
        let mut nodes = self.view.busy_nodes();
        nodes.retain(|_| self.leads);
        self.enlarger.provider.metrics.keep_states_of(&nodes);
        nodes.iter().for_each(|node| self.queue.add(node));
    }

    fn start(&mut self, key: &str, _: &Writer) -> Option<BoxFuture<'static, Turn>> {
        let is_under_way = self
            .slow_disks
            .get(key)
            .is_some_and(|task| !task.is_finished());
        if !self.leads || is_under_way {
            return None;
        }
        match key.split_once(SEPARATOR) {
            Some((node, disk)) => Some(self.start_disk(node, disk)),
            None => self.start_node(key),
        }
    }

    fn finish(&mut self, key: &str, progress: Turn) -> bool {
        match progress {
            Turn::Ended { succeeded } => succeeded,
            Turn::Slow(task) => {
                self.slow_disks.insert(key.to_owned(), task);
                true
            }
        }
    }
}
