//! The lock on a state directory. It is on the directory itself, so it takes no space, and it ends with its process.

use std::{
    collections::HashMap,
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use parking_lot::Mutex;

/// `doctor` holds the lock for a moment, and an agent that was just killed may not have let go yet.
const ATTEMPTS: u32 = 10;
const PAUSE: Duration = Duration::from_millis(100);

pub struct Claim {
    /// An agent that buys has the directory to itself. Those that only write history may share one.
    is_exclusive: bool,
    held: Mutex<HashMap<PathBuf, File>>,
}

#[derive(Debug, thiserror::Error)]
#[error("another agent is using {}. Stop that one, or have it watch all the paths: with two state directories, each agent would spend the whole daily allowance", .0.display())]
pub struct Taken(pub PathBuf);

impl Claim {
    pub fn new(is_exclusive: bool) -> Self {
        Self {
            is_exclusive,
            held: Mutex::default(),
        }
    }

    /// Makes the directory if need be, and locks it unless that is done. Its error may hold a [`Taken`].
    pub fn hold(&self, path: &Path) -> io::Result<()> {
        let directory = File::open(path)
            .or_else(|_| fs::create_dir_all(path).and_then(|()| File::open(path)))?;
        let mut held = self.held.lock();
        // Someone may have made it anew, or mounted over it.
        if let Some(earlier) = held.get(path)
            && identity(earlier)? == identity(&directory)?
        {
            return Ok(());
        }
        for _ in 0..ATTEMPTS {
            let locked = if self.is_exclusive {
                directory.try_lock()
            } else {
                directory.try_lock_shared()
            };
            match locked {
                Ok(()) => {
                    held.insert(path.to_owned(), directory);
                    return Ok(());
                }
                Err(TryLockError::WouldBlock) => thread::sleep(PAUSE),
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
        Err(io::Error::other(Taken(path.to_owned())))
    }
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|found| (found.dev(), found.ino()))
}

/// Whether an agent that buys has this directory now.
pub fn has_buyer(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|directory| matches!(directory.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
