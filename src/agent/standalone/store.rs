//! The enlarger's store on a host: the journal for what is asked, and the books for what it remembers.

use std::{cell::RefCell, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use tokio::sync::Notify;

use super::{
    Journal,
    books::{self, Books, Shelf},
};
use crate::{
    enlarge::{
        Reading,
        case::NodeIdentity,
        ledger::Ledger,
        record::Record,
        store::{Store, StoreError, Stored, Version},
    },
    model::{Sources, text::digest},
    state_dir::StateDir,
};

pub struct HostStore {
    pub journal: Arc<Journal>,
    pub shelf: Arc<Shelf>,
    pub state: StateDir,
    /// Those for the watched paths.
    pub flags: Sources,
    /// Set in a dry run: its books, which are kept only here.
    pub rehearsed: Option<RefCell<Books>>,
    /// Notified after each write.
    pub written: Notify,
    /// The error that was logged last, until a write succeeds.
    pub trouble: RefCell<Option<String>>,
    /// What the last check of the provider found. It goes into the books with each write.
    pub problems: RefCell<Option<Vec<String>>>,
}

fn version_of(value: &impl Serialize) -> Version {
    Some(digest(
        &serde_json::to_string(value).expect("it is plain data"),
    ))
}

fn stored<T: Serialize>(value: T) -> Stored<T> {
    Stored {
        version: version_of(&value),
        value: Some(value),
    }
}

fn require(found: &Version, expected: &Version) -> Result<(), StoreError> {
    (found == expected)
        .then_some(())
        .ok_or(StoreError::Conflict)
}

impl HostStore {
    fn books(&self) -> Result<Books, StoreError> {
        match &self.rehearsed {
            Some(books) => Ok(books.borrow().clone()),
            None => self.shelf.read().map_err(|error| self.failed(&error)),
        }
    }

    fn amend(
        &self,
        change: impl FnOnce(&mut Books) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut books = self.books()?;
        change(&mut books)?;
        books.problems.clone_from(&self.problems.borrow());
        match &self.rehearsed {
            Some(rehearsed) => drop(rehearsed.replace(books)),
            None => self
                .shelf
                .write(&books)
                .map_err(|error| self.failed(&error))?,
        }
        self.trouble.take();
        self.written.notify_one();
        Ok(())
    }

    pub fn note_problems(&self, problems: Vec<String>) {
        self.problems.replace(Some(problems));
        self.settle();
    }

    /// Writes the books if they lack their space in the state directory, or the last check.
    pub fn settle(&self) {
        let is_behind = |books: Books| books.problems != *self.problems.borrow();
        if self.rehearsed.is_none()
            && (!self.shelf.is_settled() || self.books().is_ok_and(is_behind))
        {
            // A failure is logged, and this is called again.
            let _ = self.amend(|_| Ok(()));
        }
    }

    fn failed(&self, error: &books::Error) -> StoreError {
        let error = error.to_string();
        if self.trouble.replace(Some(error.clone())).as_ref() != Some(&error) {
            tracing::error!(
                error,
                "no disk is enlarged until this is mended; volumes still grow into the space that is there"
            );
        }
        StoreError::Unavailable
    }
}

impl Store for HostStore {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn read(&self, _: &str) -> Result<Reading, StoreError> {
        let books = self.books()?;
        let asked = self.journal.refresh(self.state.paused_since().is_some());
        Ok(Reading {
            // Like its Expansions, a host's records name no node. So they outlast a change of its name.
            node: Some(NodeIdentity::default()),
            host_flags: Some(self.flags.clone()),
            records: books
                .records
                .into_iter()
                .map(|(name, record)| (name, stored(record)))
                .collect(),
            ledger: stored(books.ledger),
            ..asked.ok_or(StoreError::Unavailable)?
        })
    }

    async fn save_record(
        &self,
        record: &Record,
        replaces: &Version,
    ) -> Result<Version, StoreError> {
        self.amend(|books| {
            let earlier = books.records.insert(record.name(), record.clone());
            require(&earlier.as_ref().and_then(version_of), replaces)
        })?;
        Ok(version_of(record))
    }

    async fn remove_record(&self, record: &Record, version: &Version) -> Result<(), StoreError> {
        self.amend(|books| {
            require(
                &books
                    .records
                    .remove(&record.name())
                    .as_ref()
                    .and_then(version_of),
                version,
            )
        })
    }

    async fn save_ledger(&self, ledger: &Ledger, replaces: &Version) -> Result<(), StoreError> {
        self.amend(|books| {
            require(
                &version_of(&std::mem::replace(&mut books.ledger, ledger.clone())),
                replaces,
            )
        })
    }
}
