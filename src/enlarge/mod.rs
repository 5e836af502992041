//! The enlarger: the optional controller that has a provider enlarge the disks that volumes ask for.
//!
//! It alone holds the provider's credentials. docs/enlarging.md says what it promises, and docs/architecture.md how
//! one enlargement goes. To follow one here:
//!
//! 1. A [`Reading`] is what the API holds of one node. Its Expansions yield a [`case::Case`] for each disk that is asked for.
//! 2. [`Enlarger::attend`] does what is due for one disk. That may be a [`round`] with the [`Provider`].
//! 3. [`decide`] holds every rule. What must outlast a crash is in the disk's [`record`], and in the [`ledger`].
//! 4. [`Reading::replies`] says what each Expansion is told.
//!
//! All of that reaches the world only through a [`Provider`] and a [`Store`]. [`kubernetes`] runs it in a cluster, and
//! the agent's `standalone` on a host.

pub mod case;
mod decide;
pub mod kubernetes;
pub mod ledger;
#[cfg(test)]
pub mod memory;
pub mod metered;
pub mod metrics;
mod news;
pub mod provider;
mod reading;
pub mod record;
mod reply;
mod round;
pub mod store;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;

pub use self::{decide::Limits, news::News, reading::Reading, reply::Reply};
use self::{
    decide::Next,
    provider::Provider,
    record::Record,
    round::Round,
    store::{Store, StoreError},
};

pub struct Enlarger<S, P> {
    pub store: S,
    pub provider: P,
    limits: Limits,
    /// When it was made. A refusal from before that is tried again, since a restart may have mended its cause.
    started: parking_lot::Mutex<Timestamp>,
    /// Held by the round that is reading and writing the ledger, or all but one would have to read everything again.
    ledger_turn: futures::lock::Mutex<()>,
}

impl<S: Store, P: Provider> Enlarger<S, P> {
    pub fn new(store: S, provider: P, limits: Limits) -> Self {
        Self {
            started: store.now().into(),
            store,
            provider,
            limits,
            ledger_turn: futures::lock::Mutex::default(),
        }
    }

    /// The labels of the node's disks for which [`Self::attend`] has something to do. The reading may be a cache's.
    pub fn due(&self, node: &str, reading: &Reading) -> BTreeSet<String> {
        let asked_for = reading.asks().map(|(_, disk)| disk.to_owned());
        let on_record = reading.readable_records().map(|record| record.disk.clone());
        let mut disks: BTreeSet<_> = asked_for.chain(on_record).collect();
        disks.retain(|disk| self.next(node, disk, reading).is_some());
        disks
    }

    /// Does what is due for one disk, and adds what came of that to `news`. After an error it is due again.
    pub async fn attend(&self, node: &str, disk: &str, news: &mut News) -> Result<(), StoreError> {
        let reading = self.store.read(node).await?;
        let Some((next, record)) = self.next(node, disk, &reading) else {
            return Ok(());
        };
        let round = Round::new(self, reading, record, news);
        match next {
            Next::Wait => Ok(()),
            Next::Store => round.finish().await,
            Next::Remove => round.remove().await,
            Next::Round => round.run().await,
            Next::CheckSurplus => round.check_surplus().await,
        }
    }

    /// What is due, with the disk's record as it is brought up to date. `None` if that is nothing.
    fn next(&self, node: &str, disk: &str, reading: &Reading) -> Option<(Next, Record)> {
        let stored = reading.record(node, disk);
        let mut record = stored.value?;
        let (case, now) = (reading.case(disk), self.store.now());
        // Once the clock has been set back, every new hold would seem to be from before the start, and none would hold.
        let mut started = self.started.lock();
        *started = now.min(*started);
        let times = (*started, now);
        let sighting = |volume: &_, uid: &_| reading.sighting(volume, uid);
        match decide::next(&mut record, &case, sighting, self.limits, times) {
            Next::Wait => None,
            Next::Remove if stored.version.is_none() => None,
            next => Some((next, record)),
        }
    }
}
