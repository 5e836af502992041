//! One round with the provider for one disk. It makes at most one call that changes anything.
//!
//! Each write of the record names the version that it replaces, and one comes before every such call. So of two
//! replicas only one gets that far, and whoever follows a crash finds what was about to be done.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Context,
    audience::Audience,
    decide::{self, Moment, Step},
    need::Case,
    provider::{Description, Failure, Target},
    record::{Intent, Record, new_id},
    store::Slot,
};
use crate::{
    cluster::{Stage, WriteFailure},
    model::Bytes,
};

/// How often a replica that waits for the provider shows that it lives.
const HEARTBEAT: Duration = Duration::from_secs(2);
/// A replica that has not shown that for so long has lost the disk.
pub const TAKEOVER: Duration = Duration::from_secs(10);

/// One to decide, and one just before the call. A third is for a disk that changed in between.
const MAX_DESCRIPTIONS: usize = 3;

pub struct Round {
    context: Arc<Context>,
    slot: Slot,
    record: Record,
    case: Case,
    /// Those of the node's other records.
    other_intents: Vec<Intent>,
    audience: Audience,
    saved_at: Instant,
}

impl Round {
    pub fn new(
        context: Arc<Context>,
        slot: Slot,
        record: Record,
        case: Case,
        other_intents: Vec<Intent>,
        audience: Audience,
    ) -> Self {
        Self {
            context,
            slot,
            record,
            case,
            other_intents,
            audience,
            saved_at: Instant::now(),
        }
    }

    /// Returns the record's slot, and whether every write to it succeeded.
    pub async fn run(mut self) -> (Slot, bool) {
        let before = self.record.clone();
        let held_for = before.hold.as_ref().map(|hold| hold.message.clone());
        let is_saved = self.converse().await.is_ok() && {
            self.record.worker = None;
            self.slot.save(&self.record).await.is_ok()
        };
        if let Some(hold) = self
            .record
            .hold
            .clone()
            .filter(|hold| Some(&hold.message) != held_for.as_ref())
        {
            if self.context.limits.dry_run {
                self.audience
                    .tell(&self.record, "DryRun", &hold.at.to_string(), hold.message);
            } else if hold.stage != Stage::Enlarging {
                // The coordinator makes the event, once the volume's status shows this.
                tracing::warn!(node = self.record.node, stage = ?hold.stage, "{}", hold.message);
            }
        }
        if is_saved {
            self.audience
                .tell_of_change(&before, &self.record, &self.context.metrics);
        }
        self.audience.post(&self.slot.writer).await;
        (self.slot, is_saved)
    }

    async fn converse(&mut self) -> Result<(), WriteFailure> {
        self.record.question = None;
        self.save().await?;
        for _ in 0..MAX_DESCRIPTIONS {
            let disk = match self.describe().await {
                Ok(disk) => disk,
                Err(failure) => {
                    moment(&self.case, &self.context).fail(&mut self.record, "describe", &failure);
                    return Ok(());
                }
            };
            let others = std::mem::take(&mut self.other_intents);
            if let Some(intent) = decide::intent_to_adopt(&self.record, &disk, &self.case, &others)
            {
                self.record.intent = Some(intent.clone());
                self.save().await?;
            }
            let earlier = self.record.intent.as_ref().map(|intent| intent.id.clone());
            match decide::step(&mut self.record, &disk, &moment(&self.case, &self.context)) {
                Step::Hold => return Ok(()),
                Step::Store if self.context.limits.dry_run => {
                    self.rehearse();
                    return Ok(());
                }
                Step::Store => {
                    self.save().await?;
                    self.tell_intent(earlier);
                }
                Step::Snapshot { id } => return self.snapshot(&disk, &id).await,
                Step::Enlarge { id, to } => return self.enlarge(&disk, &id, to).await,
            }
        }
        self.record.intent = None;
        let unsteady = Failure::Refused("it gives another ID or size each time".to_owned());
        moment(&self.case, &self.context).fail(&mut self.record, "describe", &unsteady);
        Ok(())
    }

    fn target(&self) -> Target {
        Target {
            node: self.case.machine.clone(),
            disk: self.case.needs[0].request.disk.clone(),
            counts_snapshots: self.case.snapshots_first,
        }
    }

    async fn describe(&mut self) -> Result<Description, Failure> {
        if let Some(rival) = &self.case.rival {
            return Err(Failure::Refused(format!(
                "it was not asked, since the nodes {} and {rival} both say that they are the same machine",
                self.record.node
            )));
        }
        let (context, target) = (self.context.clone(), self.target());
        self.call("describe", context.provider.describe(&target))
            .await
    }

    async fn snapshot(&mut self, disk: &Description, id: &str) -> Result<(), WriteFailure> {
        self.make_sure_of_turn().await?;
        let (context, target) = (self.context.clone(), self.target());
        let answer = self
            .call("snapshot", context.provider.snapshot(&target, disk, id))
            .await;
        if answer.is_ok() {
            let message = format!(
                "Took a snapshot of disk {} ({}), tagged {id}. volgrow never deletes it.",
                self.record.disk, disk.id
            );
            self.audience
                .tell(&self.record, "SnapshotTaken", id, message);
        }
        decide::after_snapshot(&mut self.record, answer, &moment(&self.case, &context));
        Ok(())
    }

    async fn enlarge(
        &mut self,
        disk: &Description,
        id: &str,
        to: Bytes,
    ) -> Result<(), WriteFailure> {
        self.make_sure_of_turn().await?;
        let (context, target) = (self.context.clone(), self.target());
        let answer = self
            .call("enlarge", context.provider.enlarge(&target, disk, id, to))
            .await;
        decide::after_enlarge(&mut self.record, answer, &moment(&self.case, &context));
        Ok(())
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

    /// Turns the intent that was about to be recorded into words.
    fn rehearse(&mut self) {
        let Some(intent) = self.record.intent.take() else {
            return;
        };
        let message = format!(
            "Would {}enlarge disk {} ({}) from {} to {}.",
            if intent.snapshot.is_some() {
                "snapshot and "
            } else {
                ""
            },
            self.record.disk,
            intent.provider_disk,
            intent.from_bytes,
            intent.to_bytes
        );
        moment(&self.case, &self.context).hold(&mut self.record, Stage::WouldEnlarge, message);
    }

    /// Says nothing if the intent is still the one with the ID `earlier`.
    fn tell_intent(&mut self, earlier: Option<String>) {
        let Some(intent) = self
            .record
            .intent
            .clone()
            .filter(|intent| Some(&intent.id) != earlier.as_ref())
        else {
            return;
        };
        let approved = self
            .case
            .needs
            .iter()
            .filter(|need| need.request.needs_approval);
        let approvals: String = approved
            .map(|need| format!(" Plan {} was approved.", need.plan()))
            .collect();
        let message = format!(
            "Enlarging disk {} from {} to {}.{approvals}",
            self.record.disk, intent.from_bytes, intent.to_bytes
        );
        self.audience
            .tell(&self.record, "Enlarging", &intent.id, message);
    }
}

fn moment<'a>(case: &'a Case, context: &Context) -> Moment<'a> {
    Moment {
        case,
        limits: context.limits,
        now: Timestamp::now(),
    }
}
