//! Whether a pass may write, and when the next one is due.

use std::time::{Duration, Instant};

use super::assignment::{Assignment, Observation, Permit, Role};
use crate::{
    model::{Backoff, Bytes, Finding, Reason, Stack, Step},
    plan::{Constraints, Plan, Scope, plan},
};

/// No event tells that a filesystem was grown by hand or given some room, or that a group has free extents.
const POLL: Duration = Duration::from_secs(5);

/// Why a pass is taken.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// Something may have changed, or a timer ran out.
    Event,
    /// Someone asks for a rescan, and waits for the answer.
    Rescan,
    /// Someone approves the plan with this ID, and waits for the answer.
    Approve(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Write(Order),
    /// There is nothing to do, or nothing that may be done now.
    Hold,
    /// Whoever asked is told no.
    Refuse(Finding),
}

/// What to carry out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Order {
    pub constraints: Constraints,
    pub scope: Scope,
}

/// How a volume's disks are asked for their size before it is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rescan {
    /// The measurement waits for their answer.
    AndWait,
    /// There is cause to think that they have grown, so even a sleeping disk is asked.
    Prompt,
    Routine,
}

/// How a pass ended that could measure its volume.
#[derive(Clone, Debug)]
pub struct Outcome {
    /// The last one: after the steps, if there were any.
    pub observation: Observation,
    /// What is left to do.
    pub plan: Plan,
    pub done: Vec<Step>,
    /// The failure of this pass, or of an earlier one that has not been tried again.
    pub error: Option<Finding>,
}

/// What is carried from pass to pass. Losing it costs no more than an early retry, or a second look at a request.
#[derive(Debug)]
pub struct Memory {
    backoff: Backoff,
    failure: Option<Failure>,
    has_observed: bool,
    last_request: Option<Bytes>,
    met_request: Option<Bytes>,
}

#[derive(Debug)]
struct Failure {
    circumstances: Circumstances,
    finding: Finding,
    retry_at: Instant,
}

/// A step that failed is worth trying at once if the plan has changed, or a full filesystem has been given room.
#[derive(Debug, PartialEq, Eq)]
struct Circumstances {
    plan_id: String,
    is_full: bool,
}

impl Circumstances {
    fn of(stack: &Stack, plan: &Plan) -> Self {
        Self {
            plan_id: plan.id(stack),
            is_full: stack.is_full(),
        }
    }
}

pub fn decide(
    assignment: &Assignment,
    memory: &Memory,
    observation: &Observation,
    trigger: &Trigger,
    now: Instant,
) -> Decision {
    match (trigger, assignment.permit()) {
        (Trigger::Approve(_), Permit::Never(why)) => Decision::Refuse(why),
        (Trigger::Approve(id), _) => approval(assignment, observation, id),
        // Not even its disks were asked, so "nothing to do" would not be true.
        (Trigger::Rescan, Permit::Never(why)) if assignment.role == Role::Unmanaged => {
            Decision::Refuse(why)
        }
        // Only someone who asks cuts a back-off short.
        (Trigger::Event, _) if memory.is_backing_off(assignment, observation, now) => {
            Decision::Hold
        }
        (Trigger::Event | Trigger::Rescan, _) => {
            unattended_order(assignment, observation).map_or(Decision::Hold, Decision::Write)
        }
    }
}

fn approval(assignment: &Assignment, observation: &Observation, approved_id: &str) -> Decision {
    let plan = assignment.plan(observation);
    if plan.steps.is_empty() || assignment.plan_id(&observation.stack, &plan) != approved_id {
        let message = "The volume or its plan has changed since it was shown. Look at it again.";
        return Decision::Refuse(Finding::new(Reason::VolumeChanged, message));
    }
    let scope = if assignment.permit() == Permit::All {
        Scope::Everything
    } else {
        Scope::AsPlanned
    };
    Decision::Write(Order {
        constraints: assignment.constraints_for(observation),
        scope,
    })
}

/// What there is to do that needs nobody's approval.
pub(super) fn unattended_order(
    assignment: &Assignment,
    observation: &Observation,
) -> Option<Order> {
    let constraints = match assignment.permit_on(&observation.stack) {
        Permit::All => assignment.constraints_for(observation),
        Permit::DemandOnly => {
            let for_pool = || Constraints {
                demand: None,
                ..assignment.constraints.clone()
            };
            let constraints = assignment
                .constraints_against(observation)
                .unwrap_or_else(for_pool);
            Constraints {
                demand_only: true,
                ..constraints
            }
        }
        Permit::OnApproval | Permit::Never(_) => return None,
    };
    let constraints = Constraints {
        is_reviewed: false,
        ..constraints
    };
    let has_steps = !plan(&observation.stack, &constraints).steps.is_empty();
    has_steps.then_some(Order {
        constraints,
        scope: Scope::Everything,
    })
}

impl Default for Memory {
    fn default() -> Self {
        let backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(600));
        Self {
            backoff,
            failure: None,
            has_observed: false,
            last_request: None,
            met_request: None,
        }
    }
}

impl Memory {
    /// For [`Observation::met_request`].
    pub fn met_request(&self) -> Option<Bytes> {
        self.met_request
    }

    /// Called once at the start of each pass. `polls` is false where the administrator has turned routine rescans off.
    pub fn rescan(
        &mut self,
        assignment: &Assignment,
        trigger: &Trigger,
        polls: bool,
    ) -> Option<Rescan> {
        let is_first = !std::mem::replace(&mut self.has_observed, true);
        let earlier_request = std::mem::replace(&mut self.last_request, assignment.request);
        if !assignment.may_rescan() {
            None
        } else if *trigger != Trigger::Event {
            Some(Rescan::AndWait)
        } else if is_first {
            polls.then_some(Rescan::Routine)
        } else {
            // Whoever raised the request has often enlarged the disk just before.
            (assignment.request > earlier_request).then_some(Rescan::Prompt)
        }
    }

    fn standing_failure(&self, stack: &Stack, plan: &Plan) -> Option<&Failure> {
        self.failure
            .as_ref()
            .filter(|failure| failure.circumstances == Circumstances::of(stack, plan))
    }

    fn is_backing_off(
        &self,
        assignment: &Assignment,
        observation: &Observation,
        now: Instant,
    ) -> bool {
        self.failure
            .as_ref()
            .is_some_and(|failure| failure.retry_at > now)
            && self
                .standing_failure(&observation.stack, &assignment.plan(observation))
                .is_some()
    }

    /// Takes in how a pass ended, and returns when the next is due if no event comes first.
    ///
    /// If the pass tried nothing, `outcome` is given the earlier failure that still stands.
    pub fn record(
        &mut self,
        assignment: &Assignment,
        outcome: &mut Outcome,
        has_tried: bool,
        now: Instant,
    ) -> Option<Instant> {
        let stack = &outcome.observation.stack;
        // A tool may fail after it has done its work, and no retry would ever clear that failure.
        let has_steps = !outcome.plan.steps.is_empty();
        let is_as_before = has_steps
            && self.standing_failure(stack, &outcome.plan).is_some()
            && assignment.role.refusal().is_none();
        if !is_as_before {
            self.failure = None;
            self.backoff.reset();
        }
        if has_tried {
            self.failure = outcome.error.clone().map(|finding| {
                let is_due_now = finding.reason == Reason::VolumeChanged && !is_as_before;
                let delay = if is_due_now {
                    Duration::ZERO
                } else {
                    self.backoff.next_exact_delay()
                };
                Failure {
                    circumstances: Circumstances::of(stack, &outcome.plan),
                    finding,
                    retry_at: now + delay,
                }
            });
        }
        outcome.error = self.failure.as_ref().map(|failure| failure.finding.clone());

        let has_more_to_do = unattended_order(assignment, &outcome.observation).is_some();
        let retry = match &self.failure {
            Some(failure) if !has_steps => Some(failure.retry_at),
            _ if !has_more_to_do => None,
            Some(failure) => Some(failure.retry_at),
            // What was done has brought on the next thing to do.
            None => (!outcome.done.is_empty()).then_some(now),
        };
        let plan = &outcome.plan;
        let is_waiting =
            plan.findings.has(Reason::NoFreeExtents) || !plan.settled || !plan.steps.is_empty();
        let standing = assignment
            .standing(&outcome.observation)
            .unwrap_or_default();
        self.met_request = standing.granted;
        let lacks_room = standing.demand.is_some() || standing.obstacle.is_some();
        let poll = (lacks_room || (is_waiting && assignment.mode.is_ok())).then(|| now + POLL);
        retry.into_iter().chain(poll).min()
    }

    /// Takes in that the volume could not be measured, and returns when to try again.
    pub fn record_unmeasured(&mut self, cause: &Finding, now: Instant) -> Instant {
        match cause.reason {
            // These are found without touching the volume, and the application is stalled until they end.
            Reason::Unresponsive | Reason::DeviceSuspended => {
                now + self.backoff.next_exact_delay().min(POLL)
            }
            _ => now + self.backoff.next_exact_delay(),
        }
    }
}
