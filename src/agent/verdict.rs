//! Pure: from a job and how its pass ended to what is said of the volume.

use std::time::SystemTime;

use super::job::{Job, Role};
use crate::{
    grow::Pass,
    model::{Finding, Mode, Phase, Reason, Report, Shortage, Sizes, Step, capacity, quantity},
    plan::Supply,
};

/// With no date, growths or hardware.
pub fn report(job: &Job, pass: Result<&Pass, Finding>, shortage: Option<Shortage>) -> Report {
    let is_publishable = matches!(job.role, Role::Owner | Role::Follower);
    let sizes = pass.as_ref().ok().map(|Pass { stack, plan, .. }| Sizes {
        disks: stack.disk_labels(),
        disk: stack.disk_size(),
        device: stack.device_size(),
        filesystem: stack.filesystem.as_ref().map(|filesystem| (filesystem.name().to_owned(), filesystem.size())),
        capacity: is_publishable.then_some(plan.capacity),
        publish: job.mode.is_ok() && plan.settled && (plan.steps.is_empty() || job.role == Role::Follower),
    });
    let by_driver = job.autogrow.as_ref().filter(|watch| watch.supply == Supply::Driver);
    let (phase, finding) = match (conclude(job, pass, shortage), &job.fault) {
        ((Phase::Failed, finding), _) => (Phase::Failed, finding),
        ((phase, Some(finding)), _) if matches!(finding.reason, Reason::DeviceShrank | Reason::Disabled) => {
            (phase, Some(finding))
        }
        (_, Some(fault)) => stopped(fault.clone()),
        (concluded, None) => concluded,
    };
    Report {
        name: job.name.clone(),
        uid: job.uid.clone(),
        path: job.path.clone(),
        mode: job.mode.clone().unwrap_or(Mode::Off),
        phase,
        finding,
        sizes,
        shortage: shortage.filter(|_| by_driver.is_some_and(|watch| watch.unattended)),
        hardware: None,
        growths: Vec::new(),
        observed_at: SystemTime::UNIX_EPOCH,
    }
}

/// Why a volume in this role is not written to.
pub fn hands_off(role: Role) -> Finding {
    match role {
        Role::StandingBack => Finding::new(Reason::DriverExpanding, "The volume's CSI driver is expanding it."),
        Role::Follower => Finding::new(
            Reason::Disabled,
            "The layers under this Block volume could grow. Some software keeps metadata at a device's end, so they do only if volgrow.io/mode is set on the PV or its class.",
        ),
        _ => Finding::new(
            Reason::Disabled,
            "An attached volume follows its disk only if volgrow.io/mode is set on the PV or its class.",
        ),
    }
}

fn stopped(finding: Finding) -> (Phase, Option<Finding>) {
    let phase = match finding.reason {
        Reason::Disabled => Phase::Disabled,
        reason if reason.is_failure() => Phase::Failed,
        _ => Phase::Refused,
    };
    (phase, Some(finding))
}

fn awaiting_approval(message: String) -> (Phase, Option<Finding>) {
    (Phase::AwaitingApproval, Some(Finding::new(Reason::AwaitingApproval, format!("The mode is manual. {message}"))))
}

fn conclude(job: &Job, pass: Result<&Pass, Finding>, shortage: Option<Shortage>) -> (Phase, Option<Finding>) {
    let (mode, pass) = match (job.mode.clone(), pass) {
        _ if job.role == Role::StandingBack => return (Phase::Growing, Some(hands_off(job.role))),
        (Err(finding), _) | (_, Err(finding)) => return stopped(finding),
        (Ok(mode), Ok(pass)) => (mode, pass),
    };
    let plan = &pass.plan;
    match (&pass.error, job.role, plan.steps.is_empty(), &plan.finding) {
        (Some(error), ..) => stopped(error.clone()),
        (_, Role::Bystander, ..) => autogrow(job, pass, shortage),
        (_, Role::Follower, false, _) => stopped(hands_off(job.role)),
        (_, Role::Follower, true, _) if plan.settled && job.policy.demand.is_none() => (Phase::Ready, None),
        (_, _, false, _) if mode == Mode::Manual => {
            let steps: Vec<_> = plan.steps.iter().map(Step::to_string).collect();
            awaiting_approval(format!("Approve this plan, or set volgrow.io/mode to auto: {}.", steps.join("; ")))
        }
        // The pass was interrupted, and the next one carries on.
        (_, _, false, _) => (Phase::Growing, None),
        (.., Some(finding)) if !finding.reason.is_advisory() => stopped(finding.clone()),
        (_, Role::Sharer, ..) => {
            let message = "The filesystem follows its disk, but it is not this volume's alone, so its size is not published as the volume's.";
            (Phase::Ready, Some(Finding::new(Reason::SharedFilesystem, message)))
        }
        _ => match autogrow(job, pass, shortage) {
            (Phase::Ready, None) => (Phase::Ready, plan.finding.clone()),
            concluded => concluded,
        },
    }
}

/// For a volume that nothing else holds back.
fn autogrow(job: &Job, pass: &Pass, shortage: Option<Shortage>) -> (Phase, Option<Finding>) {
    let Some(watch) = &job.autogrow else { return (Phase::Ready, None) };
    let (size, ceiling) = (watch.stated.unwrap_or(pass.plan.capacity), &watch.rule.ceiling);
    if !capacity::is_overstated(size, ceiling.size) {
        return stopped(ceiling.reached(&format!("Autogrow has stopped: the volume has {size}")));
    }
    match shortage {
        Some(shortage) if watch.supply == Supply::Driver && !watch.unattended => awaiting_approval(format!(
            "The filesystem is running short: raise the claim's request to {}, or set volgrow.io/mode to auto.",
            quantity::format(shortage.wanted)
        )),
        _ => (Phase::Ready, None),
    }
}
