//! The latest of every volume, for whoever wants to read it.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::handle::Handle;
use crate::{
    host::rescan::SilentDisk,
    model::{Bytes, DeviceId, PoolStatus, Report, Shortage, Usage},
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
    pub figures: Figures,
    /// Every device in the stack; empty while that is not known.
    pub devices: Vec<DeviceId>,
    /// The disks that it is right to ask for their size.
    pub silent_disks: Vec<SilentDisk>,
    /// Only a larger disk, or one that comes back, can help the volume, so its disks are asked often.
    pub waits_for_disk: bool,
}

/// What is known of a volume but is no part of its report, since it drifts.
#[derive(Debug, Default)]
pub struct Figures {
    pub usage: Option<Usage>,
    pub shortage: Option<Shortage>,
    /// What autogrow can still add with nobody acting.
    pub headroom: Bytes,
    /// The volume groups under it, with their free space.
    pub groups: BTreeMap<String, Bytes>,
    pub pools: BTreeMap<String, PoolStatus>,
    /// What would make it larger, in sentences.
    pub next_move: String,
}

impl Entry {
    pub fn new(worker: Arc<Handle>) -> Self {
        Self {
            worker,
            report: None,
            figures: Figures::default(),
            devices: Vec::new(),
            silent_disks: Vec::new(),
            waits_for_disk: false,
        }
    }
}

impl Board {
    pub fn entries(&self) -> MutexGuard<'_, BTreeMap<String, Entry>> {
        self.entries.lock()
    }

    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn reports(&self) -> BTreeMap<String, Arc<Report>> {
        self.entries()
            .iter()
            .filter_map(|(name, entry)| Some((name.clone(), entry.report.clone()?)))
            .collect()
    }

    /// Changes `worker`'s entry, unless the volume has gone or has been replaced since.
    pub fn update(&self, worker: &Handle, change: impl FnOnce(&mut Entry)) {
        let mut entries = self.entries();
        let Some(entry) = entries
            .get_mut(&worker.name)
            .filter(|entry| std::ptr::eq(&*entry.worker, worker))
        else {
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
            gone.worker.retired.cancel();
            self.changes.send_replace(());
        }
    }
}
