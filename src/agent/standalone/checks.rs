//! Finds wrong credentials or an untagged disk now, and not on the night when a disk fills. Nothing is changed.

use super::machine::ForThisMachine;
use crate::{
    enlarge::provider::{Failure, Provider, Target},
    host::{Host, block::identity},
    model::{DiskIdentity, Stack, text::printable},
};

/// The one that the enlarger would be asked for.
pub fn disk_of(host: &Host, stack: &Stack) -> Option<DiskIdentity> {
    stack.disks().next().map(|disk| identity::of(host, disk))
}

/// Each is a sentence for an administrator.
pub async fn problems(
    machine: &ForThisMachine,
    disks: &[DiskIdentity],
    snapshots_first: bool,
) -> Vec<String> {
    let (provider, words) = (&machine.0, |failure: Failure| {
        printable(&failure.to_string(), 1000)
    });
    if let Err(failure) = provider.in_time(provider.provider.check()).await {
        return vec![format!("The provider cannot be used: {}.", words(failure))];
    }
    let mut problems = Vec::new();
    for disk in disks {
        let target = Target {
            node: Default::default(),
            disk: disk.clone(),
            counts_snapshots: snapshots_first,
        };
        if let Err(failure) = machine.describe(&target).await {
            problems.push(format!(
                "Disk {} could not be enlarged: {}.",
                disk.label,
                words(failure)
            ));
        }
    }
    let right = provider.in_time(async {
        provider
            .provider
            .try_right_to_enlarge()
            .await
            .unwrap_or(Ok(()))
    });
    // An outage says nothing of rights.
    if let Err(refusal @ Failure::Refused(_)) = right.await {
        problems.push(format!("The credentials may read disks, but not enlarge them: {}. Give them the rights that docs/providers.md lists.", words(refusal)));
    }
    problems
}
