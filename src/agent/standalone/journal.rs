//! A host's Expansions. The coordinator's own decisions make them from the workers' reports, and they are kept as files.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tokio::{sync::watch, task::spawn_blocking, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::{
    agent::board::Board,
    cluster::paths::WatchedPath,
    coordinator::decide::{self, Allowance, Member, Node, Presence, Records, Rights},
    enlarge::Reading,
    expansion::{Answer, Expansion, Retention},
    model::{NodePath, Route},
    state_dir::StateDir,
};

/// How long it waits before it tries again after a failure. A further change ends the wait.
const RETRY: Duration = Duration::from_secs(60);
/// How often it looks for records that have become too old, where nothing grows.
const PRUNING: Duration = Duration::from_secs(24 * 3600);

pub struct Journal {
    board: Arc<Board>,
    has_enlarger: bool,
    /// `None` until the files have been read.
    expansions: watch::Sender<Option<Vec<Expansion>>>,
}

impl Journal {
    pub fn new(board: Arc<Board>, has_enlarger: bool) -> Self {
        Self {
            board,
            has_enlarger,
            expansions: watch::Sender::new(None),
        }
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Vec<Expansion>>> {
        self.expansions.subscribe()
    }

    /// Takes in the latest reports, and returns the Expansions and the paths as an enlarger reads them. `None` until the
    /// files have been read.
    pub fn refresh(&self, is_paused: bool) -> Option<Reading> {
        let rights = Rights {
            is_paused,
            lacks_enlarger: !self.has_enlarger,
            ..Rights::default()
        };
        let mut reading = None;
        // The reports are read under the lock, so that of two callers neither takes in older ones than the other.
        self.expansions.send_if_modified(|expansions| {
            let Some(expansions) = expansions else {
                return false;
            };
            let before = expansions.clone();
            let paths = self.take_in_reports(expansions, rights);
            reading = Some(Reading {
                expansions: self.without_doubtful_asks(expansions),
                paths,
                is_paused,
                ..Reading::default()
            });
            *expansions != before
        });
        reading
    }

    /// Returns the paths, each with its status.
    fn take_in_reports(&self, expansions: &mut Vec<Expansion>, rights: Rights) -> Vec<WatchedPath> {
        let (now, reports) = (Timestamp::now(), self.board.reports());
        // A path that has no report yet has not left, and its open Expansions must wait for it.
        let listed: Vec<_> = self.board.volumes().keys().cloned().collect();
        let mut paths: Vec<_> = listed
            .iter()
            .map(|path| WatchedPath::unrecorded(NodePath { node: "", path }))
            .collect();
        if paths.is_empty() {
            return paths;
        }
        let report = |path: &WatchedPath| reports.get(&path.path).map(|report| &**report);
        let members: Vec<_> = paths
            .iter()
            .map(|path| Member::path(path, report(path).cloned()))
            .collect();
        let retention = Retention::of(&*expansions, |_| true, now);
        let node = Node {
            name: "",
            members: &members,
            expansions: &Vec::from_iter(&*expansions),
        };
        for changed in
            decide::decide_expansions(node, &retention, rights, Allowance::default(), now)
        {
            match expansions.iter_mut().find(|old| old.name == changed.name) {
                Some(old) => *old = changed,
                None => expansions.push(changed),
            }
        }
        expansions.retain(|expansion| !retention.surplus.contains(&expansion.name));

        for path in &mut paths {
            let own: Vec<_> = expansions
                .iter()
                .filter(|expansion| expansion.is_for(&path.id(), ""))
                .collect();
            path.status = decide::decide_path(
                path,
                Presence::Connected,
                report(path),
                Records::Read(&own),
                rights,
                now,
            )
            .status;
        }
        paths
    }

    /// An Expansion stays open while a long step may be meeting its need in another way. Nothing is bought for it meanwhile.
    fn without_doubtful_asks(&self, expansions: &[Expansion]) -> Vec<Expansion> {
        let reports = self.board.reports();
        let is_reported = |route: &Route| {
            reports
                .values()
                .flat_map(|report| &report.routes)
                .any(|own| own.is_same_ask(route))
        };
        let sure = expansions
            .iter()
            .filter(|expansion| expansion.asks().is_none_or(is_reported));
        sure.cloned().collect()
    }

    pub fn answer(&self, name: &str, answer: Answer) {
        self.expansions.send_modify(|expansions| {
            if let Some(expansion) = expansions.iter_mut().flatten().find(|own| own.name == name) {
                expansion.answer = Some(answer);
            }
        });
    }

    /// Follows the reports and writes the files until `finished`, and then writes what is left.
    pub async fn keep(&self, state: StateDir, finished: CancellationToken) {
        // What is wrong with the files is logged when they are written.
        let files = state.clone();
        let stored = spawn_blocking(move || files.read().unwrap_or_default()).await;
        let stored = stored.unwrap_or_default().expansions;
        self.expansions.send_replace(Some(stored.clone()));
        let follow = async {
            let mut reports = self.board.subscribe();
            loop {
                self.refresh(false);
                let _ = reports.changed().await;
            }
        };
        // A write that hangs must not keep the enlarger from hearing of a need.
        tokio::select! {
            () = follow => {}
            () = self.write_files(state, stored, finished) => {}
        }
    }

    async fn write_files(
        &self,
        state: StateDir,
        mut stored: Vec<Expansion>,
        finished: CancellationToken,
    ) {
        let (mut changes, mut logged) = (self.subscribe(), Vec::new());
        loop {
            let is_last = finished.is_cancelled();
            self.refresh(false);
            let current = changes.borrow_and_update().clone().unwrap_or_default();
            let unstored = current.iter().filter(|own| !stored.contains(own));
            let result = record(state.clone(), unstored.cloned().collect()).await;
            let due = Instant::now() + if result.is_ok() { PRUNING } else { RETRY };
            if result.is_ok() {
                stored = current;
            }

            let errors = result.unwrap_or_else(|error| vec![error]);
            for error in errors.iter().filter(|error| !logged.contains(*error)) {
                tracing::warn!(error, "the history is incomplete; volumes still grow");
            }
            logged = errors;
            if is_last {
                return;
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = finished.cancelled() => {}
                () = tokio::time::sleep_until(due) => {}
            }
        }
    }
}

/// [`StateDir::record`] on a thread that may block, with its errors as text.
async fn record(state: StateDir, new: Vec<Expansion>) -> Result<Vec<String>, String> {
    let work = spawn_blocking(move || state.record(&new, Timestamp::now()));
    let unreadable = work
        .await
        .map_err(|panic| panic.to_string())?
        .map_err(|error| error.to_string())?;
    Ok(unreadable.iter().map(ToString::to_string).collect())
}
