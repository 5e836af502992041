//! One look at one volume: measure, grow if that is allowed, and post the result.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use super::{
    Context,
    assign::{Job, Role},
    worker::{Attempt, Handle},
};
use crate::{
    grow::{self, Pass, Scope},
    host,
    model::{Backoff, Bytes, Finding, Growth, Mode, Phase, Reason, Report, Sizes, Stack, Step},
};

/// No event tells that a filesystem was grown by hand, or has been given some room.
const POLL: Duration = Duration::from_secs(5);
const GROWTHS_KEPT: usize = 16;

/// What a worker carries from pass to pass. Losing it costs no more than an early retry.
pub struct Memory {
    pub next_look: Option<Instant>,
    backoff: Backoff,
    failure: Option<Failure>,
    growths: Vec<Growth>,
    /// The claim's request at the last measurement; `None` before the first.
    request: Option<Option<Bytes>>,
    paths_disagreed: bool,
}

struct Failure {
    /// A different plan, or room in a full filesystem, is worth trying at once.
    circumstances: (String, bool),
    finding: Finding,
    retry_at: Instant,
}

impl Default for Memory {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(600));
        Self { next_look: None, backoff, failure: None, growths: Vec::new(), request: None, paths_disagreed: false }
    }
}

impl Memory {
    pub fn looking_again_at(when: Instant) -> Self {
        Self { next_look: Some(when), ..Self::default() }
    }
}

fn circumstances(pass: &Pass) -> (String, bool) {
    (pass.plan.id(&pass.stack), pass.stack.is_full())
}

/// `request` is set if someone asked for this pass, and holds the plan that they approve, if any.
pub fn run(attempt: &Attempt, memory: &mut Memory, request: Option<Option<&str>>) -> Result<Vec<Step>, Finding> {
    let Attempt { context, job, .. } = attempt;
    let approval = request.flatten();
    let measured = match measure(attempt, memory, request.is_some()) {
        Ok(measured) => measured,
        Err(finding) => {
            memory.next_look = job.target.is_ok().then(|| Instant::now() + memory.backoff.next_delay());
            post(attempt, memory, Err(finding.clone()));
            return approval.map_or(Ok(Vec::new()), |_| Err(finding));
        }
    };
    let refusal = approval.and_then(|id| check_approval(job, &measured, id).err());
    let allowed =
        job.role != Role::Follower && (job.mode == Ok(Mode::Auto) || (approval.is_some() && refusal.is_none()));
    let failure = memory.failure.take().filter(|failure| failure.circumstances == circumstances(&measured));
    let is_due = request.is_some() || failure.as_ref().is_none_or(|failure| failure.retry_at <= Instant::now());

    let pass = match &job.target {
        Ok(target) if allowed && is_due && refusal.is_none() => {
            let (size, capacity) = (measured.stack.size(), measured.plan.capacity);
            let scope = if job.mode == Ok(Mode::Auto) { Scope::Everything } else { Scope::AsPlanned };
            let pass = grow::run(&context.host, target, &job.policy, measured, scope, attempt);
            if pass.stack.size() > size {
                tracing::info!(from = size.0, to = pass.stack.size().0, "grew from {size} to {}", pass.stack.size());
                context.metrics.grew(pass.stack.size().saturating_sub(size));
                memory.growths.drain(..memory.growths.len().saturating_sub(GROWTHS_KEPT - 1));
                memory.growths.push(Growth { from: capacity, to: pass.plan.capacity, at: SystemTime::now() });
            }
            memory.failure = pass.error.clone().map(|finding| Failure {
                circumstances: circumstances(&pass),
                finding,
                retry_at: Instant::now() + memory.backoff.next_delay(),
            });
            pass
        }
        _ => {
            memory.failure = failure.filter(|_| job.role != Role::Follower);
            Pass { error: memory.failure.as_ref().map(|failure| failure.finding.clone()), ..measured }
        }
    };
    if memory.failure.is_none() {
        memory.backoff.reset();
    }
    let is_waiting = job.mode.is_ok() && !(pass.plan.settled && pass.plan.steps.is_empty());
    let retry = memory.failure.as_ref().filter(|_| job.mode == Ok(Mode::Auto)).map(|failure| failure.retry_at);
    memory.next_look = is_waiting.then(|| Instant::now() + POLL).into_iter().chain(retry).min();
    post(attempt, memory, Ok(&pass));
    refusal.map_or(Ok(pass.done), Err)
}

fn measure(attempt: &Attempt, memory: &mut Memory, asked: bool) -> Result<Pass, Finding> {
    let Attempt { context, handle, job } = attempt;
    let target = job.target.as_ref().map_err(Clone::clone)?;
    let mut pass = Pass::measured(grow::discover(&context.host, target)?, &job.policy);
    let silent_disks = if job.mode.is_ok() { grow::silent_disks(&pass.stack) } else { Vec::new() };
    context.board.update(handle, |entry| {
        entry.devices = pass.stack.all_devices().map(|device| device.id).collect();
        entry.silent_disks.clone_from(&silent_disks);
    });

    let paths_disagree =
        |pass: &Pass| pass.plan.finding.as_ref().is_some_and(|finding| finding.reason == Reason::PathsDisagree);
    let is_first_or_raised = match memory.request.replace(job.request) {
        Some(earlier) => job.request > earlier,
        None => context.settings.rescan_interval.is_some(),
    };
    if job.mode.is_ok() && (asked || (paths_disagree(&pass) && !memory.paths_disagreed)) {
        pass = Pass::measured(grow::rescan(&context.host, target, pass.stack)?, &job.policy);
    } else if is_first_or_raised {
        host::rescan::rescan(&context.host, silent_disks, Duration::ZERO);
    }
    memory.paths_disagreed = paths_disagree(&pass);
    Ok(pass)
}

fn check_approval(job: &Job, pass: &Pass, id: &str) -> Result<(), Finding> {
    job.mode.clone()?;
    if job.role == Role::Follower {
        return Err(follower());
    }
    if pass.plan.steps.is_empty() || job.plan_id(pass) != id {
        return Err(Finding::new(
            Reason::VolumeChanged,
            "The volume or its plan has changed since it was shown. Look at it again.",
        ));
    }
    Ok(())
}

fn follower() -> Finding {
    let message = "The layers under this Block volume could grow. Some software keeps metadata at a device's end, so they do only if volgrow.io/mode is set on the PV or its class.";
    Finding::new(Reason::Disabled, message)
}

fn conclude(job: &Job, pass: Result<&Pass, Finding>) -> (Phase, Option<Finding>) {
    let stopped = |finding: Finding| {
        let phase = match finding.reason {
            Reason::Disabled => Phase::Disabled,
            reason if reason.is_failure() => Phase::Failed,
            _ => Phase::Refused,
        };
        (phase, Some(finding))
    };
    let (mode, pass) = match (job.mode.clone(), pass) {
        (Err(finding), _) | (_, Err(finding)) => return stopped(finding),
        (Ok(mode), Ok(pass)) => (mode, pass),
    };
    let plan = &pass.plan;
    match (&pass.error, job.role, plan.steps.is_empty(), &plan.finding) {
        (Some(error), ..) => stopped(error.clone()),
        (_, Role::Follower, false, _) => stopped(follower()),
        (_, Role::Follower, true, _) if plan.settled => (Phase::Ready, None),
        (_, _, false, _) if mode == Mode::Manual => {
            let steps: Vec<_> = plan.steps.iter().map(Step::to_string).collect();
            let message =
                format!("The mode is manual. Approve this plan, or set volgrow.io/mode to auto: {}.", steps.join("; "));
            (Phase::AwaitingApproval, Some(Finding::new(Reason::AwaitingApproval, message)))
        }
        // The pass was interrupted, and the next one carries on.
        (_, _, false, _) => (Phase::Growing, None),
        (.., Some(finding)) => stopped(finding.clone()),
        (_, Role::Sharer, ..) => {
            let message = "The filesystem follows its disk, but it is not this volume's alone, so its size is not published as the volume's.";
            (Phase::Ready, Some(Finding::new(Reason::SharedFilesystem, message)))
        }
        _ => (Phase::Ready, None),
    }
}

fn post(attempt: &Attempt, memory: &Memory, pass: Result<&Pass, Finding>) {
    let Attempt { context, handle, job } = attempt;
    let stack: Option<&Stack> = pass.as_ref().ok().map(|pass| &pass.stack);
    let sizes = pass.as_ref().ok().map(|Pass { stack, plan, .. }| Sizes {
        disks: stack.disk_labels(),
        disk: stack.disk_size(),
        device: stack.device_size(),
        filesystem: stack.filesystem.as_ref().map(|filesystem| (filesystem.name().to_owned(), filesystem.size())),
        capacity: (job.role != Role::Sharer).then_some(plan.capacity),
        publish: job.mode.is_ok() && plan.settled && (plan.steps.is_empty() || job.role == Role::Follower),
    });
    let (phase, finding) = conclude(job, pass);
    let report = Report {
        name: job.name.clone(),
        uid: job.uid.clone(),
        path: job.path.clone(),
        mode: job.mode.clone().unwrap_or(Mode::Off),
        phase,
        finding,
        sizes,
        growths: memory.growths.clone(),
        observed_at: SystemTime::UNIX_EPOCH,
    };
    context.board.update(handle, |entry| {
        entry.usage = stack.and_then(|stack| stack.filesystem.as_ref()?.usage);
        if stack.is_none() {
            entry.devices.clear();
            entry.silent_disks.clear();
        }
        if let Some(finding) = &report.finding
            && entry.report.as_ref().is_none_or(|last| last.finding != report.finding)
        {
            match phase {
                Phase::Refused | Phase::Failed => tracing::warn!(reason = %finding.reason, "{}", finding.message),
                _ => tracing::info!(reason = %finding.reason, "{}", finding.message),
            }
        }
        replace(&mut entry.report, report);
    });
}

/// Says that a step is taking long, which the pass itself cannot while it waits.
pub fn report_growing(context: &Context, handle: &Handle) {
    context.board.update(handle, |entry| {
        if let Some(last) = entry.report.as_deref().filter(|last| last.phase != Phase::Failed) {
            let sizes = last.sizes.clone().map(|sizes| Sizes { publish: false, ..sizes });
            let growing = Report { phase: Phase::Growing, finding: None, sizes, ..last.clone() };
            replace(&mut entry.report, growing);
        }
    });
}

/// Stamps a report that says something new, always later than the last even if the clock is set back.
fn replace(slot: &mut Option<Arc<Report>>, mut report: Report) {
    report.observed_at = slot.as_ref().map_or(SystemTime::UNIX_EPOCH, |last| last.observed_at);
    if slot.as_deref() != Some(&report) {
        report.observed_at = SystemTime::now().max(report.observed_at + Duration::from_millis(1));
        *slot = Some(Arc::new(report));
    }
}
