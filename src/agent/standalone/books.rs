//! What the enlarger remembers on a host: its ledger and each disk's record, in one file under `--state-dir`.
//!
//! The disk that is to be enlarged may be the one that holds this file, which is why it is a [`twin_file`]. If that disk
//! was full before the file could be made, the books wait in `/run` until there is room. There they survive a kill, but
//! not a power cut.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    claim::{self, Claim, Taken},
    twin_file::{self, Contents},
};
use crate::{
    enlarge::{ledger::Ledger, record::Record},
    host::Host,
    model::text::digest,
    state_dir::StateDir,
};

const FILE: &str = "enlarger";
const IN_MEMORY: &str = "/run/volgrow/state-v1";
/// It covers the ledger and the records too.
const VERSION: u32 = 1;

/// Stored as JSON: fields may be added, never changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Books {
    version: u32,
    pub ledger: Ledger,
    /// By their names.
    pub records: BTreeMap<String, Record>,
    /// What the last check of the provider found wrong, for `doctor`. `None` before the first.
    pub problems: Option<Vec<String>>,
}

/// Where the books are kept.
pub struct Shelf {
    directory: PathBuf,
    /// Stands in for `directory` while that has no room.
    overflow: PathBuf,
    claim: Claim,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {}{}", .0.display(), .1, cure(.1))]
    Read(PathBuf, io::Error),
    #[error("cannot write {}: {}", .0.display(), .1)]
    Write(PathBuf, io::Error),
}

fn cure(unreadable: &io::Error) -> &'static str {
    match unreadable.kind() {
        ErrorKind::InvalidData => {
            ". Restore it, or remove it. The last 24 hours' purchases then no longer count against --max-daily-growth"
        }
        _ => "",
    }
}

impl Default for Books {
    fn default() -> Self {
        Self {
            version: VERSION,
            ledger: Ledger::default(),
            records: BTreeMap::new(),
            problems: None,
        }
    }
}

impl Books {
    fn parse(text: &str) -> io::Result<Self> {
        let books = serde_json::from_str::<Self>(text).ok();
        books
            .filter(|books| books.version == VERSION)
            .ok_or_else(|| io::Error::other("a later release has written it"))
    }
}

fn is_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded
    )
}

impl Shelf {
    pub fn new(host: &Host, state: &StateDir, claim: Claim) -> Self {
        // By components, so that a slash at its end makes no other directory of it.
        let directory: PathBuf = std::path::absolute(&state.0)
            .unwrap_or_else(|_| state.0.clone())
            .components()
            .collect();
        Self {
            overflow: host
                .path(IN_MEMORY)
                .join(digest(&directory.to_string_lossy())),
            directory,
            claim,
        }
    }

    pub fn claim(&self) -> Result<(), Taken> {
        let held = match self.claim.hold(&self.directory) {
            Err(error) if is_full(&error) => self.claim.hold(&self.overflow),
            held => held,
        };
        match held.map_err(io::Error::downcast::<Taken>) {
            Err(Ok(_)) => Err(Taken(self.directory.clone())),
            _ => Ok(()),
        }
    }

    /// Whether an agent that buys is using it now.
    pub fn has_buyer(&self) -> bool {
        claim::has_buyer(&self.directory) || claim::has_buyer(&self.overflow)
    }

    pub fn read(&self) -> Result<Books, Error> {
        self.newest().map(|(_, books)| books)
    }

    /// Whether the books lie in the state directory, and only there. If not, [`Self::write`] may now put them there.
    pub fn is_settled(&self) -> bool {
        self.directory.join(FILE).exists() && !self.overflow.join(FILE).exists()
    }

    /// With the number of their last write.
    fn newest(&self) -> Result<(u64, Books), Error> {
        let mut newest = (0, Books::default());
        for path in [&self.directory, &self.overflow].map(|directory| directory.join(FILE)) {
            let unreadable = |cause| Error::Read(path.clone(), cause);
            if let Some(found) = twin_file::read(&path)
                .map_err(unreadable)?
                .filter(|found| found.number > newest.0)
            {
                newest = (found.number, Books::parse(&found.text).map_err(unreadable)?);
            }
        }
        Ok(newest)
    }

    pub fn write(&self, books: &Books) -> Result<(), Error> {
        let contents = Contents {
            number: self.newest()?.0 + 1,
            text: serde_json::to_string(books).expect("it is plain data"),
        };
        let write_in = |directory: &Path| {
            self.claim.hold(directory)?;
            twin_file::write(&directory.join(FILE), &contents)
        };
        match write_in(&self.directory) {
            Ok(()) => {
                // If it stays, its lower number shows that it is out of date.
                let _ = fs::remove_file(self.overflow.join(FILE));
                Ok(())
            }
            Err(error) if is_full(&error) => {
                if !self.overflow.join(FILE).exists() {
                    tracing::warn!(
                        "{} has no room, so purchases are recorded in {} until it has",
                        self.directory.display(),
                        self.overflow.display()
                    );
                }
                write_in(&self.overflow)
                    .map_err(|cause| Error::Write(self.overflow.join(FILE), cause))
            }
            Err(cause) => Err(Error::Write(self.directory.join(FILE), cause)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable_and_a_later_one_is_not_guessed_at() {
        let stored = r#"{"version":1,"ledger":{"version":1,"purchases":[{"id":"p","until":"2026-01-02T03:04:05Z","requestBytes":0,"autogrowBytes":2}]},"records":{"r":{"version":2,"node":"","disk":"d","question":null,"intent":null,"hold":null,"changes":[],"snapshots":1,"boughtSizes":{}}},"problems":[]}"#;
        assert_eq!(
            serde_json::to_string(&Books::parse(stored).unwrap()).unwrap(),
            stored
        );
        assert!(Books::parse(&stored.replacen("1", "2", 1)).is_err());
    }
}
