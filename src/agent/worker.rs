//! One task per volume, so that a volume that hangs holds up no other.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tokio::sync::{Notify, mpsc, oneshot, watch};
use tokio_util::{sync::CancellationToken, task::task_tracker::TaskTrackerToken};

use super::{
    Context,
    job::Job,
    pass::{self, Memory},
    supervisor::until,
    volumes::Volume,
};
use crate::{
    grow::Observer,
    model::{Finding, Step},
};

/// A pass that takes longer is waiting, not working, and gives up its slot.
const SLOW: Duration = Duration::from_secs(2);
const MAX_REQUESTS_WAITING: usize = 8;
const LONGEST_WAIT: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub struct Handle {
    pub name: String,
    pub uid: String,
    job: watch::Sender<Option<Arc<Job>>>,
    wake: Notify,
    requests: mpsc::Sender<Waiting>,
    retired: CancellationToken,
    /// Shutdown waits for this.
    step_in_hand: Mutex<Option<TaskTrackerToken>>,
}

/// A pass that someone asked for, and waits on.
#[derive(Debug)]
struct Request {
    approval: Option<String>,
    reply: oneshot::Sender<Result<Vec<Step>, Finding>>,
}

/// With the means to say that the worker has taken it up.
type Waiting = (Request, oneshot::Sender<()>);

impl Handle {
    pub fn job(&self) -> Option<Arc<Job>> {
        self.job.borrow().clone()
    }

    pub fn assign(&self, job: Option<Job>) {
        self.job.send_if_modified(|current| {
            let changed = current.as_deref() != job.as_ref();
            if changed {
                *current = job.map(Arc::new);
            }
            changed
        });
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub fn retire(&self) {
        self.retired.cancel();
    }

    /// The steps taken, or why the approval was refused. `None` if the worker cannot take the request.
    pub async fn request(&self, approval: Option<String>) -> Option<Result<Vec<Step>, Finding>> {
        let ((reply, answer), (take, mut taken)) = (oneshot::channel(), oneshot::channel());
        self.requests.try_send((Request { approval, reply }, take)).ok()?;
        if tokio::time::timeout(LONGEST_WAIT, &mut taken).await.is_err() {
            taken.close();
            taken.try_recv().ok()?;
        }
        answer.await.ok()
    }

    fn step_in_hand(&self) -> MutexGuard<'_, Option<TaskTrackerToken>> {
        self.step_in_hand.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn spawn(context: &Arc<Context>, volume: &Volume) -> Arc<Handle> {
    let (requests, inbox) = mpsc::channel(MAX_REQUESTS_WAITING);
    let handle = Arc::new(Handle {
        name: volume.name.clone(),
        uid: volume.uid.clone(),
        job: watch::Sender::new(None),
        wake: Notify::new(),
        requests,
        retired: context.shutdown.child_token(),
        step_in_hand: Mutex::new(None),
    });
    context.workers.spawn(work(context.clone(), handle.clone(), handle.job.subscribe(), inbox));
    handle
}

async fn work(
    context: Arc<Context>,
    handle: Arc<Handle>,
    mut jobs: watch::Receiver<Option<Arc<Job>>>,
    mut inbox: mpsc::Receiver<Waiting>,
) {
    let mut memory = Memory::default();
    loop {
        let request = tokio::select! {
            biased;
            () = handle.retired.cancelled() => return,
            // Whoever gave up waiting no longer approves.
            Some((request, take)) = inbox.recv() => take.send(()).is_ok().then_some(request),
            _ = jobs.changed() => None,
            () = handle.wake.notified() => None,
            () = until(memory.next_look.map(Into::into)) => None,
            () = until(memory.sampler.next_sample.map(Into::into)) => {
                if !sample(&handle, &mut memory).await {
                    continue;
                }
                None
            }
        };
        (memory.next_look, memory.sampler.next_sample) = (None, None);
        let slot = context.slots.acquire().await;
        let Some(job) = jobs.borrow_and_update().clone() else { continue };
        let attempt = Attempt { context: context.clone(), handle: handle.clone(), job };
        let mut pass = tokio::task::spawn_blocking(move || {
            let _span = tracing::info_span!("pass", volume = attempt.job.name).entered();
            let answer = pass::run(&attempt, &mut memory, request.as_ref().map(|request| request.approval.as_deref()));
            if let Some(request) = request {
                let _ = request.reply.send(answer);
            }
            memory
        });
        let mut slot = Some(slot);
        let ended = loop {
            match tokio::time::timeout(SLOW, &mut pass).await {
                Ok(ended) => break ended,
                Err(_) => {
                    slot.take();
                    if handle.step_in_hand().is_some() {
                        pass::report_growing(&context, &handle);
                    }
                }
            }
        };
        memory = ended.unwrap_or_else(|panic| {
            tracing::error!(volume = handle.name, %panic, "a pass panicked");
            handle.step_in_hand().take();
            Memory::looking_again_at(Instant::now() + context.settings.interval)
        });
    }
}

/// Whether a pass is called for.
async fn sample(handle: &Handle, memory: &mut Memory) -> bool {
    let Some(job) = handle.job() else { return true };
    let mut sampler = std::mem::take(&mut memory.sampler);
    let sampled = tokio::task::spawn_blocking(move || (sampler.between_passes(&job), sampler)).await;
    let Ok((calls_for_pass, sampler)) = sampled else { return true };
    memory.sampler = sampler;
    calls_for_pass
}

/// One pass over one job.
pub struct Attempt {
    pub context: Arc<Context>,
    pub handle: Arc<Handle>,
    pub job: Arc<Job>,
}

impl Observer for Attempt {
    fn begin(&self, step: &Step) -> bool {
        // The token comes first: a shutdown either sees it and waits, or is seen below.
        let token = self.context.steps.token();
        let still_wanted = !self.handle.retired.is_cancelled() && self.handle.job().is_some_and(|job| job == self.job);
        if still_wanted {
            tracing::info!(%step, "starting");
            *self.handle.step_in_hand() = Some(token);
        }
        still_wanted
    }

    fn end(&self, step: &Step, took: Duration, succeeded: bool) {
        self.context.metrics.step_ended(step, took, succeeded);
        self.handle.step_in_hand().take();
    }
}
