//! What `plan` and `grow` say about one path, as JSON and as text.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{
    cli::{Exit, tree},
    model::{
        Action, Bytes, Finding, FindingText, Findings, KUBELET_NOTE, Need, Reason, Row, Stack,
        Step, Want, text::printable,
    },
    plan::{self, Constraints, Pass},
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub path: String,
    outcome: Kind,
    reason: Option<String>,
    message: String,
    pub findings: Vec<FindingText>,
    wants: Vec<Want>,
    pub filesystem: Option<String>,
    pub disks: Vec<String>,
    pub before_bytes: Option<Bytes>,
    pub after_bytes: Option<Bytes>,
    pub spare: Option<Spare>,
    steps: Vec<StepView>,
    /// Each layer before, with its size after.
    #[serde(skip)]
    layers: Vec<(Row, Bytes)>,
}

/// What `--size max` would add beyond a plain growth.
#[derive(Serialize, Deserialize)]
pub struct Spare {
    pub bytes: Bytes,
    /// The volume group, or the thin pool.
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Grown,
    Growable,
    Unchanged,
    Refused,
    Failed,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct StepView {
    layer: String,
    device: String,
    from_bytes: Bytes,
    to_bytes: Bytes,
    description: String,
}

impl From<&Step> for StepView {
    fn from(step: &Step) -> Self {
        Self {
            layer: step.layer().to_owned(),
            device: step.name.clone(),
            from_bytes: step.from,
            to_bytes: step.to,
            description: step.to_string(),
        }
    }
}

fn stopped(finding: &Finding) -> Kind {
    if finding.reason.is_failure() {
        Kind::Failed
    } else {
        Kind::Refused
    }
}

/// `projected` is the filesystem's size after the steps that are left.
fn spare(stack: &Stack, projected: Bytes, constraints: &Constraints) -> Option<Spare> {
    let volume = plan::extendable_volume(stack, constraints)?;
    let most = Constraints {
        need: Some(Need::all_there_is()),
        ..constraints.clone()
    };
    let bytes = plan::plan(stack, &most).projected.saturating_sub(projected);
    let source = volume
        .thin_pool()
        .map_or(volume.group_name(), |pool| &pool.name)
        .to_owned();
    (bytes > Bytes(0)).then_some(Spare { bytes, source })
}

impl Verdict {
    fn new(path: &Path, outcome: Kind, findings: &Findings) -> Self {
        let first = findings.first();
        Self {
            path: path.to_string_lossy().into_owned(),
            outcome,
            reason: first.map(|finding| finding.reason.to_string()),
            message: first.map(|finding| finding.message()).unwrap_or_default(),
            findings: findings.to_text(),
            wants: Vec::new(),
            filesystem: None,
            disks: Vec::new(),
            before_bytes: None,
            after_bytes: None,
            spare: None,
            steps: Vec::new(),
            layers: Vec::new(),
        }
    }

    pub fn unmeasured(path: &Path, finding: Finding) -> Self {
        Self::new(path, stopped(&finding), &finding.into())
    }

    /// For a `--size` that the volume has already.
    pub fn large_enough(path: &Path, stack: &Stack) -> Self {
        let sizes = stack.rows().into_iter().map(|row| row.size).collect();
        Self {
            message: format!(
                "Nothing to do: the volume has {} already, and volgrow never shrinks.",
                plan::capacity(stack)
            ),
            ..Self::new(path, Kind::Unchanged, &Findings::default()).with_sizes(stack, sizes, &[])
        }
    }

    /// `take_all` is the command that gives the volume all of its free extents.
    pub fn planned(
        path: &Path,
        Pass { stack, plan, .. }: Pass,
        constraints: &Constraints,
        take_all: &str,
    ) -> Self {
        let kind = match (
            plan.projected > stack.size(),
            plan.refused,
            plan.steps.is_empty(),
        ) {
            (false, true, _) => Kind::Refused,
            (false, false, true) => Kind::Unchanged,
            _ => Kind::Growable,
        };
        let resizes = |step: &&Step| {
            !matches!(
                step.action,
                Action::Filesystem(_) | Action::XfsCopies | Action::PhysicalVolume(_)
            )
        };
        let devices = stack.all_devices().map(|device| {
            plan.steps
                .iter()
                .filter(resizes)
                .filter(|step| step.device == device.id)
                .map(|step| step.to)
                .fold(constraints.size_of(device), Ord::max)
        });
        let sizes = [plan.projected].into_iter().chain(devices).collect();
        Self {
            wants: plan.wants,
            spare: spare(&stack, plan.projected, constraints),
            ..Self::new(path, kind, &plan.findings)
        }
        .with_sizes(&stack, sizes, &plan.steps)
        .summed_up(constraints, take_all)
    }

    pub fn ran(
        path: &Path,
        before: &Stack,
        pass: Pass,
        constraints: &Constraints,
        take_all: &str,
    ) -> Self {
        let Pass {
            stack,
            plan,
            done,
            error,
        } = pass;
        let kind = match &error {
            Some(error) => stopped(error),
            None if stack.size() > before.size() => Kind::Grown,
            None if plan.refused => Kind::Refused,
            None => Kind::Unchanged,
        };
        let sizes = stack.rows().into_iter().map(|row| row.size).collect();
        let mut findings = plan.findings;
        findings.extend(error);
        Self {
            wants: plan.wants,
            spare: spare(&stack, plan.projected, constraints),
            ..Self::new(path, kind, &findings)
        }
        .with_sizes(before, sizes, &done)
        .summed_up(constraints, take_all)
    }

    /// `after` has a size for each row of `before`.
    fn with_sizes(self, before: &Stack, after: Vec<Bytes>, steps: &[Step]) -> Self {
        Self {
            filesystem: before
                .filesystem
                .as_ref()
                .map(|filesystem| filesystem.name().to_owned()),
            disks: before.disk_labels(),
            before_bytes: Some(before.size()),
            after_bytes: after.first().copied(),
            steps: steps.iter().map(Into::into).collect(),
            layers: before.rows().into_iter().zip(after).collect(),
            ..self
        }
    }

    /// Puts what happened, or would, before the first finding's message.
    fn summed_up(self, constraints: &Constraints, take_all: &str) -> Self {
        let [from, to] = [self.before_bytes, self.after_bytes].map(Option::unwrap_or_default);
        let summary = match self.outcome {
            Kind::Grown => format!("Grew from {from} to {to}."),
            Kind::Growable if to > from => format!("Can grow from {from} to {to}."),
            Kind::Growable | Kind::Unchanged
                if let (Some(Spare { bytes, source }), false) =
                    (&self.spare, constraints.is_sized()) =>
            {
                format!(
                    "The filesystem stays at {from}: the free space in {source} is not handed out unasked. To give this volume all {bytes} of it, run `{take_all}`."
                )
            }
            Kind::Growable | Kind::Unchanged
                if self.steps.iter().any(|step| step.layer == "xfs-copies") =>
            {
                format!(
                    "The filesystem stays at {from}: only the copies of its superblock were left behind by its last growth."
                )
            }
            Kind::Growable | Kind::Unchanged if !self.steps.is_empty() => {
                format!("The filesystem stays at {from}: only the layers below it gain anything.")
            }
            Kind::Growable | Kind::Unchanged => {
                format!("Nothing to do: the filesystem has {from}, all that it can use.")
            }
            Kind::Refused | Kind::Failed => String::new(),
        };
        Self {
            message: format!("{summary} {}", self.message).trim().to_owned(),
            ..self
        }
    }

    pub fn with_sentences(mut self, sentences: impl IntoIterator<Item = String>) -> Self {
        self.message
            .extend(sentences.into_iter().map(|sentence| format!(" {sentence}")));
        self
    }

    /// Adds what a growth means for the kubelet, if the filesystem holds its directory.
    pub fn noting_kubelet(mut self, holds_kubelet: bool) -> Self {
        if holds_kubelet && self.outcome == Kind::Grown {
            self.message = format!("{} {KUBELET_NOTE}", self.message);
        }
        self
    }

    /// A plan that may not be carried out. If `was_to_grow`, its steps are dropped, since they would read as taken.
    pub fn left_alone(mut self, why: Finding, was_to_grow: bool) -> Self {
        if self.before_bytes.is_none() {
            return self;
        }
        if was_to_grow {
            (self.outcome, self.after_bytes, self.steps) =
                (Kind::Refused, self.before_bytes, Vec::new());
            self.message.clear();
        }
        self.message = format!("{} {}", why.message(), self.message)
            .trim()
            .to_owned();
        self.reason = Some(why.reason.to_string());
        self.findings.splice(..0, Findings::from(why).to_text());
        self
    }

    pub fn has(&self, reason: Reason) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.reason == reason.as_str())
    }

    pub fn exit(&self) -> Exit {
        match self.outcome {
            Kind::Grown | Kind::Growable | Kind::Unchanged => Exit::Success,
            Kind::Refused => Exit::Refused,
            Kind::Failed => Exit::Failed,
        }
    }

    pub fn text(&self) -> String {
        let kind = format!("{:?}", self.outcome).to_lowercase();
        let reason = self
            .reason
            .as_ref()
            .map(|reason| format!(" ({reason})"))
            .unwrap_or_default();
        let mut text = format!(
            "{}: {kind}{reason}\n  {}\n",
            printable(&self.path, 4096),
            self.message
        );
        for FindingText { reason, message } in self.findings.iter().skip(1) {
            text += &format!("  Also {reason}: {message}\n");
        }
        if !self.layers.is_empty() {
            text += &format!("\n{}", tree::draw(&self.layers));
        }
        if !self.steps.is_empty() {
            text += &format!(
                "\n{}",
                tree::numbered(self.steps.iter().map(|step| &step.description))
            );
        }
        text
    }
}
