//! The latest of every volume, for whoever wants to read it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tokio::sync::watch;

use super::worker::Handle;
use crate::{
    host::rescan::SilentDisk,
    model::{DeviceId, Report, Shortage, Usage},
};

#[derive(Debug, Default)]
pub struct Board {
    entries: Mutex<BTreeMap<String, Entry>>,
    /// Ticks when a report changes or goes.
    changes: watch::Sender<()>,
}

#[derive(Debug)]
pub struct Entry {
    pub worker: Arc<Handle>,
    /// `None` before the first pass.
    pub report: Option<Arc<Report>>,
    pub usage: Option<Usage>,
    pub shortage: Option<Shortage>,
    /// Every device in the stack; empty while that is not known.
    pub devices: Vec<DeviceId>,
    /// The disks that it is right to ask for their size.
    pub silent_disks: Vec<SilentDisk>,
    /// Only a larger disk, or one that comes back, can help the volume, so its disks are asked often.
    pub waits_for_disk: bool,
}

impl Board {
    pub fn entries(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn reports(&self) -> BTreeMap<String, Arc<Report>> {
        self.entries().iter().filter_map(|(name, entry)| Some((name.clone(), entry.report.clone()?))).collect()
    }

    /// Changes `worker`'s entry, unless the volume has gone or has been replaced since.
    pub fn update(&self, worker: &Handle, change: impl FnOnce(&mut Entry)) {
        let mut entries = self.entries();
        let Some(entry) = entries.get_mut(&worker.name).filter(|entry| std::ptr::eq(&*entry.worker, worker)) else {
            return;
        };
        let before = entry.report.clone();
        change(entry);
        if entry.report != before {
            self.changes.send_replace(());
        }
    }

    pub fn retain(&self, keep: impl Fn(&Handle) -> bool) {
        let mut entries = self.entries();
        for (_, gone) in entries.extract_if(.., |_, entry| !keep(&entry.worker)) {
            gone.worker.retire();
            self.changes.send_replace(());
        }
    }
}
