//! One round with the provider for one disk. It makes at most one snapshot and one enlargement.
//!
//! Each write of the record names the version that it replaces, and one comes before every such call. So of two
//! replicas only one gets that far, and whoever follows a crash finds what was about to be done. Each call also rests on
//! a description of the disk, and then on a reading of the cluster, that were both made just before it.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Context,
    audience::Audience,
    decide::{self, Moment, Obstacle, Step},
    ledger::{self, Ledger},
    need::Case,
    provider::{Description, Failure, Target},
    record::{Call, Record, new_id},
    reread,
    store::{Slot, cancel_purchase, save_ledger, unread},
};
use crate::{
    cluster::{Stage, WriteFailure},
    model::Bytes,
};

/// How often a replica that waits for the provider shows that it lives.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// A replica that has not shown that for so long has lost the disk.
pub const TAKEOVER: Duration = Duration::from_secs(10);
/// If the writes between a reading of the cluster and its call take longer than this, it is read again.
const READING_LIFE: Duration = Duration::from_secs(2);

/// For each call: one to decide, and one just before it. A third is for a disk that changed in between.
const MAX_DESCRIPTIONS: usize = 3;
/// For each description. Another replica's write to the ledger makes a further one necessary.
const MAX_READINGS: usize = 8;

pub struct Round {
    context: Arc<Context>,
    slot: Slot,
    record: Record,
    /// The record before this round's decisions.
    before: Record,
    grounds: Grounds,
    audience: Audience,
    saved_at: Instant,
}

/// What the round's decisions rest on, as it was last read.
#[derive(Default)]
pub struct Grounds {
    case: Case,
    other_records: Vec<Record>,
    ledger: Ledger,
    snapshot_just_taken: Option<String>,
}

impl Grounds {
    /// `other_records` are those of the disk's node.
    pub fn new(case: Case, other_records: Vec<Record>) -> Self {
        Self {
            case,
            other_records,
            ..Self::default()
        }
    }

    fn now(&self, context: &Context) -> Moment<'_> {
        Moment {
            case: &self.case,
            other_records: &self.other_records,
            ledger: &self.ledger,
            snapshot_just_taken: self.snapshot_just_taken.as_deref(),
            limits: context.limits,
            now: Timestamp::now(),
        }
    }
}

impl Round {
    pub fn new(
        context: Arc<Context>,
        slot: Slot,
        record: Record,
        grounds: Grounds,
        audience: Audience,
    ) -> Self {
        Self {
            context,
            slot,
            before: record.clone(),
            record,
            grounds,
            audience,
            saved_at: Instant::now(),
        }
    }

    /// Returns the record's slot, and whether every write to it succeeded.
    pub async fn run(mut self) -> (Slot, bool) {
        let held_for = self.record.hold.clone();
        let is_saved = self.converse().await.is_ok() && {
            self.record.worker = None;
            self.slot.save(&self.record).await.is_ok()
        };
        self.audience
            .tell_of_hold(held_for.as_ref(), &self.record, self.context.limits.dry_run);
        if is_saved {
            self.audience
                .tell_of_change(&self.before, &self.record, &self.context.metrics);
        }
        self.audience.post(&self.slot.writer).await;
        (self.slot, is_saved)
    }

    async fn converse(&mut self) -> Result<(), WriteFailure> {
        self.record.question = None;
        self.save().await?;
        let mut call = self.next_call().await?;
        if let Some((disk, Step::Snapshot { id })) = call.clone() {
            call = match self.snapshot(&disk, id).await? {
                true => self.next_call().await?,
                false => None,
            };
        }
        match call {
            Some((disk, Step::Enlarge { id, to })) => return self.enlarge(&disk, &id, to).await,
            _ => decide::without_call(&mut self.record, &self.before),
        }
        Ok(())
    }

    /// The call that is to be made at once, with the disk that it is for. `None` ends the round.
    async fn next_call(&mut self) -> Result<Option<(Description, Step)>, WriteFailure> {
        let asked = self.grounds.case.digest();
        for _ in 0..MAX_DESCRIPTIONS {
            let disk = match self.describe().await {
                Ok(disk) => disk,
                Err(obstacle) => {
                    self.hold(obstacle);
                    return Ok(None);
                }
            };
            let earlier = self.record.intent.as_ref().map(|intent| intent.id.clone());
            match self.decide(&disk).await? {
                None | Some(Step::Hold) => return Ok(None),
                Some(Step::Store) if self.context.limits.dry_run => {
                    let moment = self.grounds.now(&self.context);
                    decide::rehearse(&mut self.record, &moment);
                    return Ok(None);
                }
                Some(Step::Store) => {
                    self.save().await?;
                    self.audience
                        .tell_of_intent(earlier, &self.record, &self.grounds.case);
                }
                Some(call) => return Ok(Some((disk, call))),
            }
        }
        // If it was the volumes that kept changing their minds, the next round follows at once.
        if self.grounds.case.digest() == asked {
            self.record.intent = None;
            let unsteady = Failure::Refused("it gives another ID or size each time".to_owned());
            self.hold(Obstacle::of_call("describe", &self.record.disk, &unsteady));
        }
        Ok(None)
    }

    /// Reads the cluster again, decides on that, and enters a call in the ledger. `None` if the case no longer stands.
    async fn decide(&mut self, disk: &Description) -> Result<Option<Step>, WriteFailure> {
        let context = self.context.clone();
        // This process's rounds take turns, or all but one of them would have to read everything again.
        let _turn = context.ledger_turn.lock().await;
        let intent = self.record.intent.clone();
        for _ in 0..MAX_READINGS {
            let Some(ledger_version) = self.reread().await? else {
                return Ok(None);
            };
            let (read_at, moment) = (Instant::now(), self.grounds.now(&context));
            decide::recognise(&mut self.record, disk, &moment);
            // What it has taken over from another record is neither news nor this round's doing.
            self.before.changes.clone_from(&self.record.changes);
            if self.record.intent != intent {
                self.before.intent.clone_from(&self.record.intent);
            }
            let step = decide::step(&mut self.record, disk, &moment);
            let Some(purchase) = decide::purchase(&step, &self.record, disk, moment.now) else {
                return Ok(Some(step));
            };
            // An intent that was taken over must be stored here before it is acted on, and a dry run acts on none.
            if self.record.intent != intent || context.limits.dry_run {
                return Ok(Some(Step::Store));
            }
            let mut ledger = self.grounds.ledger.clone();
            ledger.enter(purchase, moment.now);
            match save_ledger(&self.slot.writer, &context, &ledger, &ledger_version).await {
                Err(WriteFailure::Conflict) => continue,
                written => written?,
            }
            self.make_sure_of_turn().await?;
            if read_at.elapsed() < READING_LIFE {
                return Ok(Some(step));
            }
        }
        Err(WriteFailure::Transient)
    }

    /// Renews the grounds, and returns the ledger's version. `None` ends the round.
    async fn reread(&mut self) -> Result<Option<String>, WriteFailure> {
        let (client, case) = (&self.slot.writer.client, &self.grounds.case);
        let reading = reread::case(client, &self.context, &self.record, case).await;
        let reading = reading.map_err(unread)?;
        let Some(ledger) = reading.ledger.ledger else {
            let message = format!(
                "Disk {} is not enlarged, since the enlarger cannot read its ConfigMap {}. Run the release that wrote it, or undo the edit.",
                self.record.disk,
                ledger::NAME
            );
            self.hold(Obstacle::new(Stage::Delayed, message));
            return Ok(None);
        };
        let Some(case) = reading.case.and_then(|now| now.unchanged_since(case)) else {
            return Ok(None);
        };
        let others = &mut self.grounds.other_records;
        others.retain(|other| reading.records.iter().all(|read| read.disk != other.disk));
        others.extend(reading.records);
        others.retain(|other| other.disk != self.record.disk);
        (self.grounds.case, self.grounds.ledger) = (case, ledger);
        Ok(Some(reading.ledger.version))
    }

    fn hold(&mut self, obstacle: Obstacle) {
        let moment = self.grounds.now(&self.context);
        moment.hold(&mut self.record, obstacle);
    }

    fn target(&self) -> Target {
        let case = &self.grounds.case;
        Target {
            node: case.machine.clone(),
            disk: case.needs[0].request.disk.clone(),
            counts_snapshots: case.snapshots_first,
        }
    }

    async fn describe(&mut self) -> Result<Description, Obstacle> {
        decide::check_names(&self.record, &self.grounds.case)?;
        let (context, target) = (self.context.clone(), self.target());
        self.call("describe", context.provider.describe(&target))
            .await
            .map_err(|failure| Obstacle::of_call("describe", &self.record.disk, &failure))
    }

    /// Returns whether the snapshot is there.
    async fn snapshot(&mut self, disk: &Description, id: String) -> Result<bool, WriteFailure> {
        let (context, target) = (self.context.clone(), self.target());
        let answer = self
            .call("snapshot", context.provider.snapshot(&target, disk, &id))
            .await;
        let is_taken = answer.is_ok();
        decide::after_snapshot(&mut self.record, answer, &self.grounds.now(&context));
        if !is_taken {
            let intent = self.record.intent.as_ref();
            if intent.is_some_and(|intent| intent.call != Call::Begun) {
                self.cancel_purchase().await;
            }
            return Ok(false);
        }
        let message = format!(
            "Took a snapshot of disk {}, tagged {id}. volgrow never deletes it.",
            self.record.disk
        );
        self.audience
            .tell(&self.record, "SnapshotTaken", &id, message);
        self.grounds.snapshot_just_taken = Some(id);
        self.save().await.map(|()| true)
    }

    async fn enlarge(
        &mut self,
        disk: &Description,
        id: &str,
        to: Bytes,
    ) -> Result<(), WriteFailure> {
        let (context, target) = (self.context.clone(), self.target());
        let answer = self
            .call("enlarge", context.provider.enlarge(&target, disk, id, to))
            .await;
        let is_refused = matches!(answer, Err(Failure::Refused(_) | Failure::BudgetSpent(_)));
        decide::after_enlarge(&mut self.record, answer, &self.grounds.now(&context));
        // A program that ends badly may still have done its work, so its word alone gives no allowance back.
        let is_unchanged = |now: Description| {
            now.identity() == disk.identity() && now.size == disk.size && now.busy.is_none()
        };
        if is_refused && self.describe().await.is_ok_and(is_unchanged) {
            self.cancel_purchase().await;
        }
        Ok(())
    }

    /// If this fails, the purchase only counts for longer than it need have.
    async fn cancel_purchase(&self) {
        if let Some(intent) = &self.record.intent {
            let _turn = self.context.ledger_turn.lock().await;
            let _ = cancel_purchase(&self.slot.writer, &self.context, intent.purchase()).await;
        }
    }

    /// Waits for the provider, within its time limit.
    async fn call<T>(
        &mut self,
        action: &'static str,
        call: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let limit = self.context.timeout;
        let mut call = pin!(tokio::time::timeout(limit, call));
        let answer = loop {
            match tokio::time::timeout(HEARTBEAT, &mut call).await {
                Ok(answer) => break answer,
                Err(_) if self.save().await.is_ok() => {}
                // Another replica may take over. It could only repeat an enlargement, whose size is absolute,
                // but two that look for a snapshot at once would both find none.
                Err(_) if action == "snapshot" => {
                    break Ok(Err(Failure::Unavailable(
                        "the enlarger lost touch with the API server meanwhile".to_owned(),
                    )));
                }
                Err(_) => {}
            }
        };
        let overdue = || {
            Failure::Unavailable(format!(
                "it did not answer within {}",
                humantime::format_duration(limit)
            ))
        };
        let answer = answer.unwrap_or_else(|_| Err(overdue()));
        self.context.metrics.called(action, answer.as_ref().err());
        answer
    }

    async fn save(&mut self) -> Result<(), WriteFailure> {
        let started = Instant::now();
        self.record.worker = Some(format!("{} {}", self.context.replica, new_id()));
        self.slot.save(&self.record).await?;
        self.saved_at = started;
        Ok(())
    }

    /// After a pause, another replica may have the disk.
    async fn make_sure_of_turn(&mut self) -> Result<(), WriteFailure> {
        if self.saved_at.elapsed() > HEARTBEAT * 2 {
            self.save().await?;
        }
        Ok(())
    }
}
