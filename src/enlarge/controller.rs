//! The enlarger as a controller. It queues disks by the names of their records, and volumes for their notes.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use k8s_openapi::{
    api::core::v1::{ConfigMap, PersistentVolume},
    jiff::Timestamp,
};
use kube::{ResourceExt, runtime::watcher::Event};

use super::{
    Context,
    audience::Audience,
    decide::{self, Next},
    metrics::DiskState,
    record::{Record, Stored},
    round::{Grounds, Round, TAKEOVER},
    store::{Slot, write_note},
    view::{Survey, View, is_active},
};
use crate::{
    cluster::{Enlargement, Queue, Volume, Writer, is_older, work::Controller},
    model::Reason,
};

/// Holds and questions end by time alone.
const TICK: Duration = Duration::from_millis(500);
/// Begins the key of a volume in the queue. No record's name has a slash.
const VOLUME: &str = "volume/";

pub struct Enlarger {
    context: Arc<Context>,
    view: View,
    /// Worked out when it is next needed, so that no decision rests on a view that has since changed.
    survey: Option<Arc<Survey>>,
    queue: Queue,
    /// By record: the word of the replica that has it, and when that was first seen here.
    others: HashMap<String, (String, Instant)>,
    started: Timestamp,
    next_tick: Instant,
}

pub struct Outcome {
    succeeded: bool,
    /// The record as it now stands, which the watch may not show yet.
    stored: Option<Stored>,
}

impl Enlarger {
    pub fn new(context: Arc<Context>) -> Self {
        let mut view = View::default();
        // These are not watched, so no list of them is to be waited for.
        if !context.serves_paths {
            view.paths
                .apply(Event::<Volume>::InitDone, |path| (path.name.clone(), path));
        }
        if context.limits.dry_run {
            view.records.apply(Event::InitDone, Stored::keyed);
        }
        Self {
            context,
            view,
            survey: None,
            queue: Queue::default(),
            others: HashMap::new(),
            started: Timestamp::now(),
            next_tick: Instant::now(),
        }
    }

    /// For a change that can wait for the next tick.
    pub fn view(&mut self) -> &mut View {
        self.survey = None;
        &mut self.view
    }

    pub fn volume_changed(&mut self, event: Event<PersistentVolume>) {
        let name = match &event {
            Event::Apply(volume) => volume.name_any(),
            _ => String::new(),
        };
        self.view()
            .volumes
            .apply(event, |volume| (volume.name_any(), volume.into()));
        if self.view.volume(&name).is_some_and(is_active) {
            self.hurry();
        }
    }

    pub fn record_changed(&mut self, event: Event<ConfigMap>) {
        match event {
            Event::Apply(object) => self.learn(Stored::keyed(object)),
            event => self.view.records.apply(event, Stored::keyed),
        }
    }

    pub fn hurry(&mut self) {
        self.next_tick = Instant::now();
    }

    fn learn(&mut self, (name, stored): (String, Stored)) {
        let known = self.view.records.get(&name);
        if known.is_none_or(|known| !is_older(&stored.version, &known.version)) {
            self.view
                .records
                .apply(Event::Apply((name, stored)), |keyed| keyed);
            self.hurry();
        }
    }

    fn survey(&mut self) -> Arc<Survey> {
        self.survey
            .get_or_insert_with(|| Arc::new(self.view.survey()))
            .clone()
    }

    /// Whether another replica has the disk, and still lives. Only this process's clock is used.
    fn is_taken(&mut self, name: &str, record: &Record) -> bool {
        let worker = record
            .worker
            .as_ref()
            .filter(|worker| !worker.starts_with(&self.context.replica));
        let Some(worker) = worker else {
            self.others.remove(name);
            return false;
        };
        let fresh = (worker.clone(), Instant::now());
        let seen = self.others.entry(name.to_owned()).or_insert(fresh.clone());
        if seen.0 != *worker {
            *seen = fresh;
        }
        seen.1.elapsed() < TAKEOVER
    }

    fn start_disk(&mut self, name: &str, writer: &Writer) -> Option<BoxFuture<'static, Outcome>> {
        let (name, survey) = (name.to_owned(), self.survey());
        let mut case = survey.cases.get(&name).cloned().unwrap_or_default();
        let known = self.view.records.get(&name).cloned();
        let stored = known.or_else(|| {
            let record = Record::new(&case.machine.name, &case.needs.first()?.request.disk.label);
            Some(Stored {
                version: String::new(),
                record: Some(record),
            })
        })?;
        let record = stored
            .record
            .clone()
            .filter(|record| !self.is_taken(&name, record))?;
        let question = record.question.as_ref().map(|question| question.id.clone());
        if self.context.limits.dry_run {
            // A dry run writes to no volume, so it takes the status as fresh.
            case.needs
                .iter_mut()
                .for_each(|need| need.confirms.clone_from(&question));
        }

        let times = (self.started, Timestamp::now());
        let next = decide::next(&record, &case, |volume| self.view.status(volume), times);
        let mut slot = Slot::new(&self.context, writer, stored);
        match next {
            Next::Wait => None,
            Next::Remove if self.context.limits.dry_run => {
                self.view
                    .records
                    .apply(Event::Delete((name, slot.stored)), |keyed| keyed);
                None
            }
            Next::Remove => {
                let removal = async move { Outcome::of(slot.remove(&name).await.is_ok()) };
                Some(removal.boxed())
            }
            Next::Store(changed) => {
                let (mut audience, context) = (
                    Audience::new(&self.view, &case, &record),
                    self.context.clone(),
                );
                let store = async move {
                    let is_saved = slot.save(&changed).await.is_ok();
                    if is_saved {
                        audience.tell_of_change(&record, &changed, &context.metrics);
                        audience.post(&slot.writer).await;
                    }
                    Outcome::with((slot, is_saved))
                };
                Some(store.boxed())
            }
            Next::Round => {
                let audience = Audience::new(&self.view, &case, &record);
                let others = self
                    .records()
                    .filter(|other| other.node == record.node && other.disk != record.disk);
                let grounds = Grounds::new(case, others.cloned().collect());
                let round = Round::new(self.context.clone(), slot, record, grounds, audience);
                Some(round.run().map(Outcome::with).boxed())
            }
        }
    }

    /// The record of the disk that the volume asks for, or else was last given space on.
    fn record_for(&self, volume: &Volume, survey: &Survey) -> Option<&Record> {
        let name = match survey.needs.get(&volume.name) {
            Some((_, name)) => name.clone(),
            None => {
                let disks = volume.status.as_ref().map(|status| &status.disks[..]);
                let (name, uid) = (&volume.name, &volume.uid);
                return decide::last_giver(name, uid, disks.unwrap_or_default(), self.records());
            }
        };
        self.view.records.get(&name)?.record.as_ref()
    }

    fn records(&self) -> impl Iterator<Item = &Record> {
        self.view
            .records
            .values()
            .filter_map(|stored| stored.record.as_ref())
    }

    fn note_for(&self, volume: &Volume, survey: &Survey) -> Option<Enlargement> {
        let need = survey.needs.get(&volume.name).map(|(need, _)| need);
        let record = self.record_for(volume, survey);
        decide::note(volume, need, record, &self.context.namespace)
    }

    fn start_note(&mut self, name: &str, writer: &Writer) -> Option<BoxFuture<'static, Outcome>> {
        let survey = self.survey();
        let volume = self
            .view
            .volume(name)
            .filter(|_| !self.context.limits.dry_run)?;
        let note = self.note_for(volume, &survey);
        // An approved plan may wait for hours, and its agent may be away meanwhile.
        let is_in_doubt = volume.status.as_ref().is_some_and(|status| {
            status.agent_sought_at.is_some() || status.has(Reason::AgentMissing)
        });
        let keeps_approval = is_in_doubt || note.is_some() || survey.needs.contains_key(name);
        if note.as_ref() == volume.enlargement.as_deref()
            && (keeps_approval || volume.approval.is_none())
        {
            return None;
        }
        let write = write_note(
            writer.clone(),
            self.context.namespace.clone(),
            volume.clone(),
            note,
            keeps_approval,
        );
        Some(write.map(|written| Outcome::of(written.is_ok())).boxed())
    }

    fn states(&self, survey: &Survey) -> Vec<DiskState> {
        let state = |name: &String| {
            let (volume, (need, _)) = (self.view.volume(name)?, &survey.needs[name]);
            let hold = self
                .record_for(volume, survey)
                .and_then(|record| record.hold.as_ref());
            Some(DiskState {
                volume: name.clone(),
                claim: self
                    .view
                    .claim(volume)
                    .map(|claim| claim.key.clone())
                    .unwrap_or_default(),
                node: volume.node_label.clone()?,
                disk: need.request.disk.label.clone(),
                stage: self.note_for(volume, survey)?.stage?,
                until: hold.map(|hold| hold.until),
            })
        };
        survey.needs.keys().filter_map(state).collect()
    }
}

impl Outcome {
    fn of(succeeded: bool) -> Self {
        Self {
            succeeded,
            stored: None,
        }
    }

    fn with((slot, succeeded): (Slot, bool)) -> Self {
        Self {
            succeeded,
            stored: succeeded.then_some(slot.stored),
        }
    }
}

impl Controller for Enlarger {
    type Outcome = Outcome;

    fn queue(&mut self) -> &mut Queue {
        &mut self.queue
    }

    fn is_synced(&self) -> bool {
        let View {
            volumes,
            paths,
            claims,
            classes,
            machines,
            records,
        } = &self.view;
        volumes.is_synced()
            && paths.is_synced()
            && claims.is_synced()
            && classes.is_synced()
            && machines.is_synced()
            && records.is_synced()
    }

    fn next_tick(&self) -> Instant {
        self.next_tick
    }

    fn tick(&mut self) {
        self.next_tick = Instant::now() + TICK;
        let survey = self.survey();
        self.context.metrics.set_states(self.states(&survey));
        let rivals = survey.cases.values();
        *self.context.rivals.lock() = rivals
            .filter_map(|case| Some((case.machine.name.clone(), case.rival.clone()?)))
            .collect();

        let is_open = |record: &&Record| {
            record.intent.is_some()
                || record.hold.is_some()
                || record.question.is_some()
                || record.worker.is_some()
        };
        let mut keys: Vec<_> = survey.cases.keys().cloned().collect();
        for record in self.records().filter(is_open) {
            keys.push(record.name());
            let given = record.intent.iter().flat_map(|intent| &intent.volumes);
            keys.extend(given.map(|volume| format!("{VOLUME}{}", volume.name)));
        }
        let active = self.view.all_volumes().filter(|volume| is_active(volume));
        keys.extend(active.map(|volume| format!("{VOLUME}{}", volume.name)));
        keys.iter().for_each(|key| self.queue.add(key));
    }

    fn start(&mut self, key: &str, writer: &Writer) -> Option<BoxFuture<'static, Outcome>> {
        match key.strip_prefix(VOLUME) {
            Some(volume) => self.start_note(volume, writer),

            None => self.start_disk(key, writer),
        }
    }

    fn finish(&mut self, key: &str, outcome: Outcome) -> bool {
        if let Some(stored) = outcome.stored {
            self.learn((key.to_owned(), stored));
        }
        outcome.succeeded
    }
}
