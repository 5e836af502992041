//! `describe`, `rescan` and `approve`: one volume, live.

use clap::builder::BoolishValueParser;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, Client};

use super::{
    confirm::ask,
    connection::LiveOptions,
    entry::{Entry, or_dash},
    live::{Live, read_usage},
    subject::{self, Subject},
};
use crate::{
    cli::{Exit, Stop, print, tree},
    cluster::{Claim, Volume, if_allowed, required},
    model::{Bytes, Mode, Phase, Report, Row, text::printable},
    rpc::v1,
};

#[derive(clap::Args)]
pub struct Arguments {
    /// pvc/NAME, pv/NAME, or a claim's name
    #[arg(value_name = "VOLUME", value_parser = subject::volume)]
    subject: Subject,
    #[command(flatten)]
    cluster: LiveOptions,
}

#[derive(clap::Args)]
pub struct ApproveArguments {
    /// Do not ask
    #[arg(short, long, env = "VOLGROW_YES", value_parser = BoolishValueParser::new())]
    yes: bool,
    /// Approve, without asking, only the plan that `describe` showed with this ID
    #[arg(long, env = "VOLGROW_PLAN", value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    plan: Option<String>,
    #[command(flatten)]
    volume: Arguments,
}

impl Arguments {
    async fn look_up(&self) -> Result<(Client, Entry), Stop> {
        let client = self.cluster.api.client().await?;
        let volumes = Api::<PersistentVolume>::all(client.clone());
        let (volume, claim) = match &self.subject {
            Subject::Volume(name) => {
                let volume = Volume::from(required(volumes.get(name)).await?);
                let claim = volume.claim.clone().map(|(key, _)| Claim { key, ..Claim::default() });
                (Some(volume), claim)
            }
            Subject::Claim(name) | Subject::Set(name) => {
                let claim = Claim::from(
                    required(Api::<PersistentVolumeClaim>::default_namespaced(client.clone()).get(name)).await?,
                );
                let bound = claim
                    .volume
                    .as_ref()
                    .ok_or_else(|| Stop(Exit::Refused, format!("the claim {name} is not bound to a volume")))?;
                (if_allowed(volumes.get(bound)).await?.map(Volume::from), Some(claim))
            }
        };
        let unmanaged = "volgrow does not manage this volume: it is neither a local PV on one node nor one whose class sets volgrow.io/mode, or the coordinator is not running";
        Ok((
            client,
            Entry::new(volume.as_ref(), claim.as_ref()).ok_or_else(|| Stop(Exit::Refused, unmanaged.to_owned()))?,
        ))
    }
}

fn report(volume: Option<v1::Volume>) -> Result<Option<Report>, Stop> {
    volume.map(Report::try_from).transpose().map_err(Stop::failed)
}

fn stack(layers: &[v1::Layer]) -> String {
    let row = |layer: &v1::Layer| Row {
        depth: layer.depth.min(32),
        kind: printable(&layer.kind, 128),
        name: printable(&layer.name, 256),
        size: Bytes(layer.size_bytes),
        serial: Some(printable(&layer.serial, 128)).filter(|serial| !serial.is_empty()),
    };
    tree::draw(&layers.iter().map(|layer| (row(layer), Bytes(layer.size_bytes))).collect::<Vec<_>>())
}

fn steps(steps: &[v1::Step]) -> String {
    tree::numbered(steps.iter().map(|step| printable(&step.description, 512)))
}

pub async fn describe(arguments: Arguments) -> Result<Exit, Stop> {
    let (client, mut entry) = arguments.look_up().await?;
    let detail = async { Live::connect(&arguments.cluster, &client).await?.inspect(&entry.volume).await }.await;
    let volume = detail.as_ref().ok().and_then(|detail| detail.volume.clone());
    entry.set_usage(volume.as_ref().and_then(|volume| volume.usage).map(read_usage));
    let report = report(volume)?;
    let stored_reason = entry.reason.as_ref().map(|reason| format!("{reason}: {}", or_dash(entry.message.as_ref())));
    let fields = [
        (
            "Claim:",
            entry.namespace.as_ref().zip(entry.claim.as_ref()).map(|(namespace, claim)| format!("{namespace}/{claim}")),
        ),
        ("Volume:", Some(entry.volume.clone())),
        ("Node:", entry.node.clone()),
        ("Path:", report.as_ref().map(|report| report.path.clone())),
        ("Disk:", Some(entry.disks.join(", "))),
        ("Capacity:", entry.capacity.clone()),
        ("Used:", entry.used_bytes.zip(entry.percent_used()).map(|(used, percent)| format!("{used} ({percent})"))),
        ("Mode:", entry.mode.map(|mode| mode.to_string())),
        ("State:", Some(entry.state.clone())),
        ("Reason:", stored_reason.or_else(|| Some(report.as_ref()?.finding.as_ref()?.to_string()))),
        ("Last growth:", entry.last_growth_text()),
    ];
    print(&tree::Columns::default().align(&fields.map(|(name, value)| vec![name.to_owned(), or_dash(value)])))?;

    let detail = detail?;
    if !detail.layers.is_empty() {
        print(&format!("\nStack:\n{}", stack(&detail.layers)))?;
    }
    let plan = printable(&detail.plan_id, 64);
    print(&match report.map(|report| (report.phase, report.mode)) {
        Some((Phase::Ready, Mode::Auto)) if detail.steps.is_empty() => {
            "\nNext: enlarge the disk, and the volume follows.\n".to_owned()
        }
        Some((Phase::Ready, _)) if detail.steps.is_empty() => {
            "\nNext: enlarge the disk, and approve the plan that results.\n".to_owned()
        }
        _ if detail.steps.is_empty() => "\nNext: nothing, for the reason above.\n".to_owned(),
        Some((Phase::Disabled | Phase::Refused, _)) => {
            format!("\nNext, but for the reason above:\n{}", steps(&detail.steps))
        }
        Some((_, Mode::Manual)) => format!("\nNext, once you approve plan {plan}:\n{}", steps(&detail.steps)),
        _ => format!("\nNext:\n{}", steps(&detail.steps)),
    })?;
    Ok(Exit::Success)
}

pub async fn rescan(arguments: Arguments) -> Result<Exit, Stop> {
    let (client, entry) = arguments.look_up().await?;
    conclude(Live::connect(&arguments.cluster, &client).await?.grow(&entry.volume, "").await?)
}

pub async fn approve(arguments: ApproveArguments) -> Result<Exit, Stop> {
    let (client, entry) = arguments.volume.look_up().await?;
    let mut live = Live::connect(&arguments.volume.cluster, &client).await?;
    if let Some(plan) = &arguments.plan {
        return conclude(live.grow(&entry.volume, plan).await?);
    }
    let detail = live.inspect(&entry.volume).await?;
    let is_barred = detail
        .volume
        .as_ref()
        .is_some_and(|volume| volume.mode() == v1::Mode::Off || volume.phase() == v1::Phase::Disabled);
    if is_barred || detail.steps.is_empty() {
        return conclude(v1::GrowResponse { volume: detail.volume, steps: Vec::new() });
    }
    print(&format!(
        "{} on {}:\n{}\nPlan:\n{}\n",
        entry.volume,
        or_dash(entry.node),
        stack(&detail.layers),
        steps(&detail.steps)
    ))?;
    ask("Growth cannot be undone.", arguments.yes).await?;
    conclude(live.grow(&entry.volume, &detail.plan_id).await?)
}

/// Prints what a pass did and where that leaves the volume.
fn conclude(answer: v1::GrowResponse) -> Result<Exit, Stop> {
    let report = report(answer.volume)?
        .ok_or_else(|| Stop(Exit::Failed, "the agent has not measured the volume yet".to_owned()))?;
    if !answer.steps.is_empty() {
        print(&format!("Done:\n{}", steps(&answer.steps)))?;
    }
    let size = report.sizes.map(|sizes| sizes.filesystem.map_or(sizes.device, |(_, size)| size));
    let exit = match (report.phase, answer.steps.is_empty()) {
        (Phase::Failed, _) => Exit::Failed,
        (Phase::Refused | Phase::Disabled | Phase::AwaitingApproval, true) => Exit::Refused,
        _ => Exit::Success,
    };
    print(&match (report.finding, answer.steps.is_empty()) {
        (Some(finding), _) => format!("{finding}\n"),
        (None, true) => format!("Nothing to do: {} has {}, all that it can use.\n", report.name, or_dash(size)),
        (None, false) => format!("{} now has {}.\n", report.name, or_dash(size)),
    })?;
    Ok(exit)
}
