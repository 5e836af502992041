//! One look at one volume: measure, grow if that is allowed, and post the result.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use super::{
    Context,
    job::{Job, Role},
    sampler::Sampler,
    verdict,
    worker::{Attempt, Handle},
};
use crate::{
    grow::{self, Pass, Scope, Target},
    host::{
        self,
        rescan::{self, Occasion},
    },
    model::{
        Backoff, Bytes, DeviceId, Finding, Growth, Hardware, Mode, Phase, Reason, Report, Shortage, Sizes, Stack, Step,
    },
    plan::Constraints,
};

/// No event tells that a filesystem was grown by hand or given some room, or that a group has free extents.
const POLL: Duration = Duration::from_secs(5);
const GROWTHS_KEPT: usize = 16;

/// What a worker carries from pass to pass. Losing it costs no more than an early retry.
pub struct Memory {
    pub next_look: Option<Instant>,
    pub sampler: Sampler,
    backoff: Backoff,
    failure: Option<Failure>,
    growths: Vec<Growth>,
    /// The claim's request at the last measurement; `None` before the first.
    request: Option<Option<Bytes>>,
    paths_disagreed: bool,
    /// With the identity of the stack that it was read for.
    hardware: Option<(String, Option<Hardware>)>,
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
        Self {
            next_look: None,
            sampler: Sampler::default(),
            hardware: None,
            backoff,
            failure: None,
            growths: Vec::new(),
            request: None,
            paths_disagreed: false,
        }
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
    let measured = job.target.as_ref().map_err(Clone::clone);
    let (target, measured) =
        match measured.and_then(|target| Ok((target, measure(attempt, target, memory, request.is_some())?))) {
            Ok(measured) => measured,
            Err(finding) => {
                memory.next_look = job.target.is_ok().then(|| Instant::now() + memory.backoff.next_delay());
                memory.sampler = Sampler::default();
                post(attempt, memory, Err(finding.clone()), None);
                return approval.map_or(Ok(Vec::new()), |_| Err(finding));
            }
        };
    let (mut pass, policy, mut shortage) = weigh(job, memory, measured);
    let refusal = match request {
        Some(_) if job.role == Role::Bystander => Some(verdict::hands_off(job.role)),
        _ => approval.and_then(|id| check_approval(job, &pass, id).err()),
    };
    let failure = memory.failure.take().filter(|failure| failure.circumstances == circumstances(&pass));
    let is_due = request.is_some() || failure.as_ref().is_none_or(|failure| failure.retry_at <= Instant::now());
    let leave = leave(job, policy, shortage, approval.is_some()).filter(|_| refusal.is_none());
    let retries = leave.is_some() && approval.is_none();
    let mut look_now = false;

    if let Some((policy, scope)) = leave.filter(|_| is_due) {
        let (size, capacity) = (pass.stack.size(), pass.plan.capacity);
        let ran = grow::run(&context.host, target, &policy, Pass::measured(pass.stack, &policy), scope, attempt);
        if ran.stack.size() > size {
            tracing::info!(from = size.0, to = ran.stack.size().0, "grew from {size} to {}", ran.stack.size());
            context.metrics.grew(ran.stack.size().saturating_sub(size));
            memory.growths.drain(..memory.growths.len().saturating_sub(GROWTHS_KEPT - 1));
            memory.growths.push(Growth { from: capacity, to: ran.plan.capacity, at: SystemTime::now() });
        }
        (pass, _, shortage) = weigh(job, memory, ran);
        // What was done may have brought on the next thing to do.
        look_now = pass.error.is_none() && !pass.done.is_empty() && !pass.plan.steps.is_empty();
        let is_repeat = failure.is_some_and(|failure| failure.circumstances == circumstances(&pass));
        if !is_repeat {
            memory.backoff.reset();
        }
        memory.failure = pass.error.clone().map(|finding| {
            let is_due_now = finding.reason == Reason::VolumeChanged && !is_repeat;
            let delay = if is_due_now { Duration::ZERO } else { memory.backoff.next_delay() };
            Failure { circumstances: circumstances(&pass), finding, retry_at: Instant::now() + delay }
        });
    } else {
        memory.failure = failure.filter(|_| job.role.may_write());
        pass.error = memory.failure.as_ref().map(|failure| failure.finding.clone());
    }
    if memory.failure.is_none() {
        memory.backoff.reset();
    }
    let lacks_extents = has_reason(&pass, Reason::NoFreeExtents);
    let is_waiting = job.mode.is_ok() && (lacks_extents || !pass.plan.settled || !pass.plan.steps.is_empty());
    let poll = is_waiting.then(|| Instant::now() + if look_now { Duration::ZERO } else { POLL });
    memory.next_look = memory.failure.iter().filter(|_| retries).map(|failure| failure.retry_at).chain(poll).min();
    post(attempt, memory, Ok(&pass), shortage);
    refusal.map_or(Ok(pass.done), Err)
}

/// Takes a fresh sample, and plans for whatever demand there now is.
fn weigh(job: &Job, memory: &mut Memory, pass: Pass) -> (Pass, Constraints, Option<Shortage>) {
    let shortage = memory.sampler.in_pass(job, pass.plan.capacity);
    let policy = job.policy_for(&pass.stack, shortage);
    (Pass { plan: crate::plan::plan(&pass.stack, &policy), ..pass }, policy, shortage)
}

/// What this pass may write, if anything.
fn leave(job: &Job, policy: Constraints, shortage: Option<Shortage>, is_approved: bool) -> Option<(Constraints, Scope)> {
    match job.mode {
        _ if !job.role.may_write() => None,
        Ok(Mode::Auto) => Some((policy, Scope::Everything)),
        Ok(Mode::Manual) if is_approved => Some((policy, Scope::AsPlanned)),
        Ok(Mode::Manual) if job.autogrow.as_ref()?.unattended => {
            Some((Constraints { demand_only: true, ..job.policy_against(shortage)? }, Scope::Everything))
        }
        _ => None,
    }
}

fn has_reason(pass: &Pass, reason: Reason) -> bool {
    pass.plan.finding.as_ref().is_some_and(|finding| finding.reason == reason)
}

fn measure(attempt: &Attempt, target: &Target, memory: &mut Memory, asked: bool) -> Result<Pass, Finding> {
    let Attempt { context, handle, job } = attempt;
    let may_rescan = job.mode.is_ok() && !matches!(job.role, Role::Bystander | Role::StandingBack);
    // The disks are noted first, since a disk that has lost its size fails the measurement.
    let disks = if may_rescan { grow::silent_disks(target)? } else { Vec::new() };
    context.board.update(handle, |entry| entry.silent_disks.clone_from(&disks));
    match memory.request.replace(job.request) {
        _ if asked => rescan::refresh_and_wait(&context.host, disks.clone()),
        Some(earlier) if job.request > earlier => rescan::refresh(&context.host, disks.clone(), Occasion::Prompt),
        None if context.settings.rescan_interval.is_some() => {
            rescan::refresh(&context.host, disks.clone(), Occasion::Poll);
        }
        _ => {}
    }

    let measure =
        || Ok::<_, Finding>(Pass::measured(grow::discover_to_grow(&context.host, target, &job.policy)?, &job.policy));
    let paths_disagree = |pass: &Pass| has_reason(pass, Reason::PathsDisagree);
    let mut pass = measure()?;
    context.board.update(handle, |entry| entry.devices = pass.stack.all_devices().map(|device| device.id).collect());
    if paths_disagree(&pass) && !memory.paths_disagreed && !asked {
        // Usually only the path that carries I/O has heard of the growth.
        rescan::refresh_and_wait(&context.host, disks);
        pass = measure()?;
    }
    memory.paths_disagreed = paths_disagree(&pass);
    Ok(pass)
}

/// Whether the volume needs its disk to grow, or to come back.
fn waits_for_disk(pass: &Result<&Pass, Finding>) -> bool {
    match pass {
        Ok(pass) => [Reason::WaitingForDisk, Reason::NoFreeExtents, Reason::PathsDisagree, Reason::DeviceShrank]
            .into_iter()
            .any(|reason| has_reason(pass, reason)),
        Err(finding) => finding.reason == Reason::MeasureFailed,
    }
}

fn check_approval(job: &Job, pass: &Pass, id: &str) -> Result<(), Finding> {
    job.mode.clone()?;
    if !job.role.may_write() {
        return Err(verdict::hands_off(job.role));
    }
    if pass.plan.steps.is_empty() || job.plan_id(pass) != id {
        return Err(Finding::new(
            Reason::VolumeChanged,
            "The volume or its plan has changed since it was shown. Look at it again.",
        ));
    }
    Ok(())
}

fn hardware(job: &Job, memory: &mut Memory, stack: Option<&Stack>) -> Option<Hardware> {
    let Some(stack) = stack else { return host::hardware::under([job.idle_device?]) };
    let identity = stack.identity();
    memory.hardware.take_if(|(read_for, _)| *read_for != identity);
    let devices: Vec<DeviceId> = stack.devices.iter().map(|device| device.id).collect();
    memory.hardware.get_or_insert_with(|| (identity, host::hardware::under(devices))).1.clone()
}

fn post(attempt: &Attempt, memory: &mut Memory, pass: Result<&Pass, Finding>, shortage: Option<Shortage>) {
    let Attempt { context, handle, job } = attempt;
    let stack = pass.as_ref().ok().map(|pass| &pass.stack);
    let waits_for_disk = waits_for_disk(&pass);
    let report = Report {
        hardware: hardware(job, memory, stack),
        growths: memory.growths.clone(),
        ..verdict::report(job, pass, shortage)
    };
    context.board.update(handle, |entry| {
        entry.usage = stack.and_then(|stack| stack.filesystem.as_ref()?.usage);
        entry.shortage = shortage;
        entry.waits_for_disk = waits_for_disk;
        if stack.is_none() {
            entry.devices.clear();
        }
        if job.target.is_err() {
            entry.silent_disks.clear();
        }
        if let Some(finding) = &report.finding
            && entry.report.as_ref().is_none_or(|last| last.finding != report.finding)
        {
            match report.phase {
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
