//! `reattach` and `release`.

use super::{
    confirm::Consent,
    connection::ClusterOptions,
    subject::{self, Subject},
};
use crate::{
    cli::{Exit, Stop, print, tree},
    statefulset::{
        Inventory,
        reattach::{self, Origin, Plan},
    },
};

#[derive(clap::Args)]
pub struct ReattachArguments {
    /// statefulset/NAME or pvc/NAME, for the volumes that it had, or pv/NAME
    #[arg(required = true, value_name = "OBJECT")]
    subject: Vec<String>,
    /// The StatefulSet's or the claim's new name [default: the old one]
    #[arg(long, env = "VOLGROW_TO", value_name = "NAME", value_parser = subject::name)]
    to: Option<String>,
    /// The namespace that the volumes came from [default: the one that they go to]
    #[arg(long, env = "VOLGROW_FROM_NAMESPACE", value_name = "NAME")]
    from_namespace: Option<String>,
    /// How many replicas the StatefulSet will have, if it does not exist yet
    #[arg(long, env = "VOLGROW_REPLICAS", value_name = "COUNT", value_parser = clap::value_parser!(i32).range(1..))]
    replicas: Option<i32>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    cluster: ClusterOptions,
}

#[derive(clap::Args)]
pub struct ReleaseArguments {
    /// pv/NAME, or pvc/NAME or statefulset/NAME for the kept volumes that it has or had
    #[arg(required = true, value_name = "OBJECT")]
    subjects: Vec<String>,
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    cluster: ClusterOptions,
}

fn origin(subject: &Subject) -> Result<Origin<'_>, Stop> {
    match subject {
        Subject::Claim(name) => Ok(Origin::Claim(name)),
        Subject::Volume(name) => Ok(Origin::Volume(name)),
        Subject::Set(name) => Ok(Origin::Set(name)),
        Subject::Node { .. } => Err(Stop::usage("write pvc/NAME, pv/NAME or statefulset/NAME")),
    }
}

pub async fn reattach(arguments: ReattachArguments) -> Result<Exit, Stop> {
    let subject = subject::one(&arguments.subject)?;
    let origin = origin(&subject)?;
    let inventory = Inventory::read(arguments.cluster.client().await?).await?;
    let request = reattach::Request {
        origin,
        from_namespace: arguments.from_namespace.as_deref(),
        to: arguments.to.as_deref(),
        replicas: arguments.replicas,
    };
    let plan = reattach::plan(&inventory, request).await?;
    carry_out(
        &inventory,
        &plan,
        &arguments.consent,
        "Those claims will get the volumes' data.",
    )
    .await
}

pub async fn release(arguments: ReleaseArguments) -> Result<Exit, Stop> {
    let subjects = subject::all(&arguments.subjects)?;
    let origins = subjects.iter().map(origin).collect::<Result<Vec<_>, _>>()?;
    let inventory = Inventory::read(arguments.cluster.client().await?).await?;
    let plan = Plan {
        changes: reattach::plan_release(&inventory, origins.into_iter())?,
        warnings: Vec::new(),
        next_step: None,
    };
    carry_out(
        &inventory,
        &plan,
        &arguments.consent,
        "Deleted data cannot be brought back.",
    )
    .await
}

async fn carry_out(
    inventory: &Inventory,
    plan: &Plan<'_>,
    consent: &Consent,
    question: &'static str,
) -> Result<Exit, Stop> {
    let Plan {
        changes,
        warnings,
        next_step,
    } = plan;
    inventory.check(changes).await?;
    print(&format!(
        "Plan:\n{}",
        tree::numbered(changes.iter().map(|change| &change.description))
    ))?;
    print(
        &warnings
            .iter()
            .map(|warning| format!("Warning: {warning}\n"))
            .collect::<String>(),
    )?;
    if changes.iter().all(|change| change.patch.is_none()) {
        print("Nothing to do.\n")?;
    } else if consent.is_given(question).await? {
        inventory.apply(changes).await?;
        print("Done.\n")?;
    } else {
        return Ok(Exit::Success);
    }
    // It is safe only once the changes have been made, so a dry run does not show it.
    if let Some(step) = next_step {
        print(&format!("{step}\n"))?;
    }
    Ok(Exit::Success)
}
