//! One round with the provider for one disk. It makes at most one snapshot and one enlargement.
//!
//! Each of those calls rests on a description of the disk, and then on a reading of the store, that were both made just
//! before it. Between that reading and the call, the ledger and the record are written, each only if it is unchanged. So
//! of two enlargers only one gets that far, and whoever follows a crash finds what was about to be done.

use std::time::Duration;

use super::{
    Enlarger, News, Reading,
    case::Case,
    decide::{self, Moment, Move},
    ledger::{self, Ledger},
    provider::{Description, Failure, Provider, Target},
    record::{Call, Record, since},
    store::{Store, StoreError, Version},
};
use crate::model::{
    Bytes,
    fact::enlarger::{Deed, Obstacle, ProviderCall, Resize},
};

/// How old a reading may be when its call is made. If the writes in between take longer, the store is read again.
const READING_LIFE: Duration = Duration::from_secs(2);
/// How often a disk is described for one call: once to decide, once just before it, and once more if it changed in between.
const MAX_DESCRIPTIONS: usize = 3;
/// How often the store is read for one write to the ledger. Another enlarger's write makes a further reading necessary.
const MAX_READINGS: usize = 8;

pub struct Round<'a, S, P> {
    enlarger: &'a Enlarger<S, P>,
    record: Record,
    /// That of the stored record, which the next write replaces.
    version: Version,
    /// The record before this round's decisions.
    before: Record,
    grounds: Grounds,
    news: &'a mut News,
}

/// What the round's decisions rest on, as it was last read.
struct Grounds {
    case: Case,
    /// Those of the node's other disks.
    other_records: Vec<Record>,
    ledger: Ledger,
    snapshot_just_taken: Option<String>,
}

impl Grounds {
    fn moment<S: Store, P>(&self, enlarger: &Enlarger<S, P>) -> Moment<'_> {
        Moment {
            case: &self.case,
            other_records: &self.other_records,
            ledger: &self.ledger,
            snapshot_just_taken: self.snapshot_just_taken.as_deref(),
            limits: enlarger.limits,
            now: enlarger.store.now(),
        }
    }
}

impl<'a, S: Store, P: Provider> Round<'a, S, P> {
    /// `record` is the one in `reading`, as it has been brought up to date.
    pub fn new(
        enlarger: &'a Enlarger<S, P>,
        reading: Reading,
        record: Record,
        news: &'a mut News,
    ) -> Self {
        let stored = reading.record(&record.node, &record.disk);
        let case = reading.case(&record.disk);
        let applicants = case.applicants.iter().map(|applicant| &applicant.volume);
        let given = stored
            .value
            .iter()
            .flat_map(|record| &record.intent)
            .flat_map(|intent| &intent.volumes);
        news.volumes
            .extend(applicants.chain(given.map(|volume| &volume.name)).cloned());
        let mut before = record.clone();
        // A change that was found while the record was brought up to date is still to be told.
        before.changes = stored
            .value
            .map(|record| record.changes)
            .unwrap_or_default();
        Self {
            enlarger,
            record,
            version: stored.version,
            before,
            grounds: Grounds {
                case,
                other_records: Vec::new(),
                ledger: Ledger::default(),
                snapshot_just_taken: None,
            },
            news,
        }
    }

    pub async fn run(mut self) -> Result<(), StoreError> {
        match self.make_calls().await {
            Ok(()) => self.finish().await,
            Err(StoreError::Conflict) => Err(StoreError::Conflict),
            Err(StoreError::Unavailable) => {
                // No call is under way any more. If that can be stored, the next round need not wait for one.
                self.save().await.and(Err(StoreError::Unavailable))
            }
        }
    }

    async fn make_calls(&mut self) -> Result<(), StoreError> {
        let mut call = self.next_call().await?;
        if let Some((disk, Move::Snapshot { id })) = call.clone() {
            call = match self.snapshot(&disk, id).await? {
                true => self.next_call().await?,
                false => None,
            };
        }
        match call {
            Some((disk, Move::Enlarge { id, to })) => self.enlarge(&disk, &id, to).await,
            _ => decide::without_call(&mut self.record, &self.before),
        }
        Ok(())
    }

    /// Asks the provider for the size of a disk that its node has found larger than was asked for.
    pub async fn check_surplus(mut self) -> Result<(), StoreError> {
        if let Some(disk) = self
            .record
            .intent
            .as_ref()
            .and_then(|intent| intent.node_disk.clone())
        {
            let target = Target {
                node: self.grounds.case.node.clone(),
                disk,
                counts_snapshots: false,
            };
            match self.enlarger.provider.describe(&target).await {
                Ok(disk) if self.record.provider_disk.as_deref() == Some(disk.identity()) => {
                    decide::take_surplus(&mut self.record, disk.size);
                }
                Err(Failure::Unavailable(_)) => return Err(StoreError::Unavailable),
                _ => {}
            }
        }
        self.record
            .intent
            .iter_mut()
            .for_each(|intent| intent.is_surplus_checked = true);
        self.finish().await
    }

    pub async fn remove(self) -> Result<(), StoreError> {
        self.enlarger
            .store
            .remove_record(&self.record, &self.version)
            .await
    }

    /// Stores the record, and tells what is new in it.
    pub async fn finish(mut self) -> Result<(), StoreError> {
        self.save().await?;
        let is_dry_run = self.enlarger.limits.dry_run;
        self.news
            .tell_of_hold(self.before.hold.as_ref(), &self.record, is_dry_run);
        let Some(change) = self.record.changes.last().cloned() else {
            return Ok(());
        };
        let mut known = self.before.changes.iter();
        let known = known.find(|known| known.from_bytes == change.from_bytes);
        if known.is_none() {
            let resize = Resize {
                from: change.from_bytes,
                to: change.to_bytes,
            };
            self.news.tell(
                &self.record,
                &Deed::Accepted(resize),
                &change.at.to_string(),
            );
        }
        // The provider may have rounded the size up, and that is paid for too.
        let is_news = known.is_none_or(|known| known.to_bytes != change.to_bytes);
        if let Some(intent) = self.record.intent.as_ref().filter(|_| is_news) {
            self.amend_ledger(|ledger| ledger.round_up(intent.purchase(), intent.to_bytes))
                .await;
        }
        Ok(())
    }

    /// The call that is to be made at once, with the disk that it is for. `None` ends the round.
    async fn next_call(&mut self) -> Result<Option<(Description, Move)>, StoreError> {
        let asked = self.grounds.case.digest();
        for _ in 0..MAX_DESCRIPTIONS {
            let disk = match self.describe().await {
                Ok(disk) => disk,
                Err(obstacle) => {
                    self.hold(&obstacle);
                    return Ok(None);
                }
            };
            let earlier = self.record.intent.as_ref().map(|intent| intent.id.clone());
            match self.decide(&disk).await? {
                None | Some(Move::Hold) => return Ok(None),
                Some(Move::Store) if self.enlarger.limits.dry_run => {
                    decide::rehearse(&mut self.record, &self.grounds.moment(self.enlarger));
                    return Ok(None);
                }
                Some(Move::Store) => {
                    match self.grounds.snapshot_just_taken {
                        Some(_) => self.announce_call().await?,
                        None => self.save().await?,
                    }
                    self.tell_of_intent(earlier);
                }
                Some(call) => return Ok(Some((disk, call))),
            }
        }
        // If it was the volumes that kept changing their minds, the next round follows at once.
        if self.grounds.case.digest() == asked {
            self.record.intent = None;
            self.hold(&Obstacle::Unsteady);
        }
        Ok(None)
    }

    /// Reads the store again, and decides on that. A call is entered in the ledger and the record before it is returned.
    ///
    /// `None` if the case no longer stands.
    async fn decide(&mut self, disk: &Description) -> Result<Option<Move>, StoreError> {
        let (enlarger, intent) = (self.enlarger, self.record.intent.clone());
        let _turn = enlarger.ledger_turn.lock().await;
        let mut announced = None;
        for _ in 0..MAX_READINGS {
            let Some(ledger_version) = self.reread().await? else {
                return Ok(None);
            };
            let moment = self.grounds.moment(enlarger);
            let (read_at, mut ledger) = (moment.now, self.grounds.ledger.clone());
            ledger.correct_times(read_at);
            if ledger != self.grounds.ledger && !enlarger.limits.dry_run {
                enlarger.store.save_ledger(&ledger, &ledger_version).await?;
                continue;
            }
            let own = self.record.clone();
            decide::recognise(&mut self.record, disk, &moment);
            // What it has taken over from another record, or from the ledger, is neither news nor this round's doing.
            if self.record.changes != own.changes {
                self.before.changes.clone_from(&self.record.changes);
            }
            if self.record.intent != own.intent {
                self.before.intent.clone_from(&self.record.intent);
            }
            let next = decide::next_move(&mut self.record, disk, &moment);
            let Some(purchase) = decide::purchase(&next, &self.record, disk, read_at) else {
                return Ok(Some(next));
            };
            // An intent that was taken over must be stored here before it is acted on, and a dry run acts on none.
            if self.record.intent != intent || enlarger.limits.dry_run {
                return Ok(Some(Move::Store));
            }
            // A store that is slow would never be written and read within one reading's life. What it has keeps others off.
            let still_holds = |(call, at): (Move, _)| {
                call == next && since(at, read_at) < enlarger.limits.call_timeout / 2
            };
            if announced.take().is_some_and(still_holds) {
                return Ok(Some(next));
            }
            ledger.enter(purchase, read_at);
            match enlarger.store.save_ledger(&ledger, &ledger_version).await {
                Err(StoreError::Conflict) => continue,
                written => written?,
            }
            self.announce_call().await?;
            if since(read_at, enlarger.store.now()) < READING_LIFE {
                return Ok(Some(next));
            }
            announced = Some((next, read_at));
        }
        tracing::warn!(
            disk = self.record.disk,
            "no call is made, since its record takes too long to write"
        );
        Err(StoreError::Unavailable)
    }

    /// Renews the grounds, and returns the ledger's version. `None` ends the round.
    async fn reread(&mut self) -> Result<Option<Version>, StoreError> {
        let reading = self.enlarger.store.read(&self.record.node).await?;
        let Some(ledger) = reading.ledger.value.clone() else {
            self.hold(&Obstacle::LedgerUnreadable { name: ledger::NAME });
            return Ok(None);
        };
        let Some(case) = reading
            .case(&self.record.disk)
            .unchanged_since(&self.grounds.case)
        else {
            return Ok(None);
        };
        let others = reading
            .readable_records()
            .filter(|other| other.disk != self.record.disk);
        self.grounds.other_records = others.cloned().collect();
        (self.grounds.case, self.grounds.ledger) = (case, ledger);
        Ok(Some(reading.ledger.version))
    }

    async fn describe(&self) -> Result<Description, Obstacle> {
        decide::check_names(&self.grounds.case)?;
        let answer = self.enlarger.provider.describe(&self.target()).await;
        answer.map_err(|failure| decide::failed_call(ProviderCall::Describe, failure))
    }

    /// Returns whether the snapshot is there.
    async fn snapshot(&mut self, disk: &Description, id: String) -> Result<bool, StoreError> {
        let answer = self
            .enlarger
            .provider
            .snapshot(&self.target(), disk, &id)
            .await;
        let taken = answer.as_ref().ok().cloned();
        decide::after_snapshot(
            &mut self.record,
            answer.map(drop),
            &self.grounds.moment(self.enlarger),
        );
        let Some(caveat) = taken else {
            let intent = self.record.intent.as_ref();
            if intent.is_some_and(|intent| intent.call != Call::Begun) {
                self.cancel_purchase().await;
            }
            return Ok(false);
        };
        self.news.tell(
            &self.record,
            &Deed::SnapshotTaken {
                id: id.clone(),
                caveat,
            },
            &id,
        );
        self.grounds.snapshot_just_taken = Some(id);
        // The enlargement follows at once. If another round came in between, it would have to confirm the snapshot again.
        self.announce_call().await.map(|()| true)
    }

    async fn enlarge(&mut self, disk: &Description, id: &str, to: Bytes) {
        let answer = self
            .enlarger
            .provider
            .enlarge(&self.target(), disk, id, to)
            .await;
        let is_refused = matches!(answer, Err(Failure::Refused(_) | Failure::BudgetSpent(_)));
        decide::after_enlarge(
            &mut self.record,
            answer,
            &self.grounds.moment(self.enlarger),
        );
        // A program that ends badly may still have done its work, so its word alone gives no allowance back.
        let is_unchanged = |now: Description| {
            now.identity() == disk.identity() && now.size == disk.size && now.busy.is_none()
        };
        if is_refused && self.describe().await.is_ok_and(is_unchanged) {
            self.cancel_purchase().await;
        }
    }

    fn target(&self) -> Target {
        let case = &self.grounds.case;
        Target {
            node: case.node.clone(),
            disk: case.applicants[0].leg.disk.clone(),
            counts_snapshots: case.snapshots_first,
        }
    }

    fn hold(&mut self, obstacle: &Obstacle) {
        self.grounds
            .moment(self.enlarger)
            .hold(&mut self.record, obstacle);
    }

    /// Says nothing if the record's intent is still the one with the ID `earlier`.
    fn tell_of_intent(&mut self, earlier: Option<String>) {
        let intent = self.record.intent.as_ref();
        let Some(intent) = intent.filter(|intent| Some(&intent.id) != earlier.as_ref()) else {
            return;
        };
        let applicants = self.grounds.case.applicants.iter();
        let approved = applicants.filter(|applicant| applicant.leg.needs_approval);
        let mut approved_plans: Vec<_> = approved.map(|applicant| applicant.plan_id()).collect();
        approved_plans.dedup();
        let deed = Deed::Intended {
            resize: intent.resize(),
            approved_plans,
        };
        self.news.tell(&self.record, &deed, &intent.id);
    }

    async fn save(&mut self) -> Result<(), StoreError> {
        self.version = self
            .enlarger
            .store
            .save_record(&self.record, &self.version)
            .await?;
        Ok(())
    }

    /// Stores the record with the word that this round is calling. Nobody else calls until [`Self::save`] takes that back.
    async fn announce_call(&mut self) -> Result<(), StoreError> {
        let (store, mut calling) = (&self.enlarger.store, self.record.clone());
        calling
            .intent
            .iter_mut()
            .for_each(|intent| intent.called_at = Some(store.now()));
        self.version = store.save_record(&calling, &self.version).await?;
        Ok(())
    }

    async fn cancel_purchase(&self) {
        if let Some(intent) = &self.record.intent {
            self.amend_ledger(|ledger| ledger.cancel(intent.purchase()))
                .await;
        }
    }

    /// Corrects a purchase after its call. If that fails, the purchase counts as it was entered.
    async fn amend_ledger(&self, amend: impl Fn(&mut Ledger)) {
        let store = &self.enlarger.store;
        let _turn = self.enlarger.ledger_turn.lock().await;
        for _ in 0..MAX_READINGS {
            let Ok(Reading { ledger: stored, .. }) = store.read(&self.record.node).await else {
                return;
            };
            let mut amended = stored.value.clone();
            amended.iter_mut().for_each(&amend);
            let Some(amended) = amended.filter(|amended| Some(amended) != stored.value.as_ref())
            else {
                return;
            };
            if store.save_ledger(&amended, &stored.version).await != Err(StoreError::Conflict) {
                return;
            }
        }
    }
}
