//! What `plan` and `grow` say about one path, as JSON and as text.

use std::path::Path;

use serde::Serialize;

use crate::{
    cli::{Exit, tree},
    model::{
        Action, Bytes, Finding, FindingText, Findings, LogicalVolume, LvLayout, Row, Stack, Step,
        Want, text::printable,
    },
    plan::Pass,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    path: String,
    outcome: Kind,
    reason: Option<&'static str>,
    message: String,
    findings: Vec<FindingText>,
    wants: Vec<Want>,
    before_bytes: Option<Bytes>,
    after_bytes: Option<Bytes>,
    steps: Vec<StepView>,
    /// Each layer before, with its size after.
    #[serde(skip)]
    layers: Vec<(Row, Bytes)>,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Grown,
    Growable,
    Unchanged,
    Refused,
    Failed,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct StepView {
    layer: &'static str,
    device: String,
    from_bytes: Bytes,
    to_bytes: Bytes,
    description: String,
}

impl From<&Step> for StepView {
    fn from(step: &Step) -> Self {
        Self {
            layer: step.layer(),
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

/// The LV under the filesystem, if its group has free extents, or gains some by `steps`.
fn spare_extents<'a>(stack: &'a Stack, steps: &[Step]) -> Option<&'a LogicalVolume> {
    let gains = steps
        .iter()
        .any(|step| matches!(step.action, Action::PhysicalVolume(_)));
    let is_thick = |volume: &LogicalVolume| matches!(volume.layout, LvLayout::Striped(_));
    stack
        .logical_volumes()
        .find(|volume| is_thick(volume) && (gains || volume.group_free() > Bytes(0)))
}

impl Outcome {
    pub fn unmeasured(path: &Path, finding: Finding) -> Self {
        Self {
            path: path.to_string_lossy().into_owned(),
            outcome: stopped(&finding),
            reason: Some(finding.reason.as_str()),
            findings: Findings::from(finding.clone()).to_text(),
            wants: Vec::new(),
            message: finding.message,
            before_bytes: None,
            after_bytes: None,
            steps: Vec::new(),
            layers: Vec::new(),
        }
    }

    pub fn planned(path: &Path, Pass { stack, plan, .. }: Pass) -> Self {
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
                Action::Filesystem(_) | Action::PhysicalVolume(_)
            )
        };
        let devices = stack.all_devices().map(|device| {
            plan.steps
                .iter()
                .filter(resizes)
                .filter(|step| step.device == device.id)
                .map(|step| step.to)
                .fold(device.size, Ord::max)
        });
        let sizes = [plan.projected].into_iter().chain(devices).collect();
        Self {
            wants: plan.wants,
            ..Self::measured(path, kind, &plan.findings, &stack, sizes, &plan.steps)
        }
    }

    pub fn ran(
        path: &Path,
        before: &Stack,
        Pass {
            stack,
            plan,
            done,
            error,
        }: Pass,
    ) -> Self {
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
            ..Self::measured(path, kind, &findings, before, sizes, &done)
        }
    }

    /// `after` has a size for each row of `before`.
    fn measured(
        path: &Path,
        kind: Kind,
        findings: &Findings,
        before: &Stack,
        after: Vec<Bytes>,
        steps: &[Step],
    ) -> Self {
        let (from, to) = (before.size(), after.first().copied().unwrap_or_default());
        let summary = match kind {
            Kind::Grown => format!("Grew from {from} to {to}."),
            Kind::Growable if to > from => format!("Can grow from {from} to {to}."),
            Kind::Growable | Kind::Unchanged if let Some(volume) = spare_extents(before, steps) => {
                format!(
                    "The filesystem stays at {from}: the free space in its volume group is not handed out unasked. To give it all to this volume, run `lvextend --extents +100%FREE {}`, and grow again.",
                    volume.name
                )
            }
            Kind::Growable | Kind::Unchanged if !steps.is_empty() => {
                format!("The filesystem stays at {from}: only the layers below it gain anything.")
            }
            Kind::Growable | Kind::Unchanged => {
                format!("Nothing to do: the filesystem has {from}, all that it can use.")
            }
            Kind::Refused | Kind::Failed => String::new(),
        };
        Self {
            path: path.to_string_lossy().into_owned(),
            outcome: kind,
            reason: findings.first().map(|finding| finding.reason.as_str()),
            message: format!(
                "{summary} {}",
                findings.first().map_or("", |finding| &finding.message)
            )
            .trim()
            .to_owned(),
            findings: findings.to_text(),
            wants: Vec::new(),
            before_bytes: Some(from),
            after_bytes: Some(to),
            steps: steps.iter().map(Into::into).collect(),
            layers: before.rows().into_iter().zip(after).collect(),
        }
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
