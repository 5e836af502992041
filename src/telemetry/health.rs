//! Whether a daemon's main loop still turns, and whether it has read what it needs.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use parking_lot::Mutex;

#[derive(Clone)]
pub struct Health {
    last_beat: Arc<Mutex<Instant>>,
    ready: Arc<AtomicBool>,
}

impl Health {
    /// How often an idle loop must call [`Self::beat`].
    pub const BEAT: Duration = Duration::from_secs(5);
    const WEDGED_AFTER: Duration = Duration::from_secs(30);

    pub fn new() -> Self {
        Self {
            last_beat: Arc::new(Mutex::new(Instant::now())),
            ready: Arc::default(),
        }
    }

    pub fn beat(&self) {
        *self.last_beat.lock() = Instant::now();
    }

    pub fn set_ready(&self, ready: bool) {
        self.ready.store(ready, Ordering::Relaxed);
    }

    pub fn is_alive(&self) -> bool {
        self.last_beat.lock().elapsed() < Self::WEDGED_AFTER
    }

    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed)
    }
}
