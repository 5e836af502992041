//! A store that is only memory, on which tests and the simulator run the real enlarger with no API server and no real time.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::pending,
    time::Duration,
};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;

use super::{
    Enlarger, News, Reading,
    ledger::Ledger,
    provider::Provider,
    record::{Record, later, new_id},
    store::{Store, StoreError, Stored, Version},
};

#[derive(Default)]
pub struct Memory {
    pub now: Cell<Timestamp>,
    /// By node. Its caller keeps the objects up to date, and the enlarger writes the records and the Expansions' answers.
    pub nodes: RefCell<BTreeMap<String, Reading>>,
    /// All nodes share this one. Those in `nodes` are not used.
    pub ledger: RefCell<Stored<Ledger>>,
    /// If it is set, the enlarger crashes in place of the write that follows this many others.
    pub writes_before_crash: Cell<Option<u32>>,
    /// How long each write takes.
    pub write_time: Cell<Duration>,
}

/// The enlarger died in the middle of its work. Make a new one to go on.
#[derive(Debug, PartialEq)]
pub struct Crashed;

impl Memory {
    fn reading(&self, node: &str) -> Reading {
        Reading {
            ledger: self.ledger.borrow().clone(),
            ..self.nodes.borrow().get(node).cloned().unwrap_or_default()
        }
    }

    /// Never ends if the enlarger is to crash now.
    async fn survive(&self) {
        self.now.set(later(self.now.get(), self.write_time.get()));
        match self.writes_before_crash.take() {
            Some(0) => pending().await,
            left => self.writes_before_crash.set(left.map(|left| left - 1)),
        }
    }

    fn replace_record(
        &self,
        record: &Record,
        replaces: &Version,
        new: Option<Stored<Record>>,
    ) -> Result<(), StoreError> {
        let mut nodes = self.nodes.borrow_mut();
        let records = &mut nodes.entry(record.node.clone()).or_default().records;
        if records
            .get(&record.name())
            .and_then(|stored| stored.version.clone())
            != *replaces
        {
            return Err(StoreError::Conflict);
        }
        match new {
            Some(new) => records.insert(record.name(), new),
            None => records.remove(&record.name()),
        };
        Ok(())
    }
}

/// Makes a value as it is stored by a write.
pub fn written<T>(value: T) -> Stored<T> {
    Stored {
        version: Some(new_id()),
        value: Some(value),
    }
}

impl Store for &Memory {
    fn now(&self) -> Timestamp {
        self.now.get()
    }

    async fn read(&self, node: &str) -> Result<Reading, StoreError> {
        Ok(self.reading(node))
    }

    async fn save_record(
        &self,
        record: &Record,
        replaces: &Version,
    ) -> Result<Version, StoreError> {
        self.survive().await;
        let new = written(record.clone());
        self.replace_record(record, replaces, Some(new.clone()))?;
        Ok(new.version)
    }

    async fn remove_record(&self, record: &Record, version: &Version) -> Result<(), StoreError> {
        self.survive().await;
        self.replace_record(record, version, None)
    }

    async fn save_ledger(&self, ledger: &Ledger, replaces: &Version) -> Result<(), StoreError> {
        self.survive().await;
        if self.ledger.borrow().version != *replaces {
            return Err(StoreError::Conflict);
        }
        self.ledger.replace(written(ledger.clone()));
        Ok(())
    }
}

impl<P: Provider> Enlarger<&Memory, P> {
    /// Attends once to each of the node's disks that is due, and puts the answers into its Expansions.
    ///
    /// A call to the provider that does not end at once is a crash during that call.
    pub fn run_due(&self, node: &str) -> Result<Vec<News>, Crashed> {
        let attend = |disk: String| {
            let mut news = News::default();
            // After an error of the store the disk is due again, as it is in a cluster.
            let ended = self.attend(node, &disk, &mut news).now_or_never();
            ended.map(|_| news).ok_or(Crashed)
        };
        let news = self
            .due(node, &self.store.reading(node))
            .into_iter()
            .map(attend)
            .collect();
        let reading = self.store.reading(node);
        let mut nodes = self.store.nodes.borrow_mut();
        for reply in reading.replies("volgrow").filter(|reply| reply.is_news()) {
            let all = nodes
                .get_mut(node)
                .into_iter()
                .flat_map(|node| &mut node.expansions);
            for expansion in all.filter(|own| own.name == reply.expansion.name) {
                expansion.answer = Some(reply.answer.clone());
            }
        }
        news
    }
}
