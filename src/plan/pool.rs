//! What to say about a thin pool that is filling up, or has stopped working.

use super::Draft;
use crate::model::{Bytes, Fill, LogicalVolume, PoolTrouble, Reason, Want, text::quoted};

pub(super) fn check(draft: &mut Draft, volume: &LogicalVolume) {
    let Some((pool, status)) = volume.pool() else {
        return;
    };
    let larger = |fill: Fill| (fill.size + Bytes(fill.size.0 / 2)).ceil(volume.extent_size);
    let more_data = Want::Pool {
        pool: pool.clone(),
        from_bytes: status.data.size,
        to_bytes: larger(status.data),
    };
    let more_metadata = Want::PoolMetadata {
        pool: pool.clone(),
        from_bytes: status.metadata.size,
        to_bytes: larger(status.metadata),
    };
    let parts = [
        ("data space", status.data, more_data, "--size"),
        (
            "metadata space",
            status.metadata,
            more_metadata,
            "--poolmetadatasize",
        ),
    ];

    let mut cures = Vec::new();
    for (part, fill, want, option) in parts.into_iter().filter(|(_, fill, ..)| fill.is_filling()) {
        let command = format!(
            "`lvextend {option} {}m {}`",
            want.size().ceil(Bytes::MIB).count(Bytes::MIB),
            quoted(&pool)
        );
        let cure = if want.size().saturating_sub(fill.size) > volume.group_free() {
            format!(
                "Give the volume group {} more space, and then extend the pool, as with {command}.",
                volume.group_name()
            )
        } else {
            format!("Extend it, as with {command}.")
        };
        // The message has no exact figure, which would change the volume's status with every write.
        let message = format!(
            "The thin pool {pool} under {} has used over {}% of its {part}, and its volumes fail once that runs out. {cure}",
            volume.name,
            Fill::FILLING_PERCENT
        );
        if status.trouble.is_none() {
            draft.warn(Reason::ThinPoolFilling, message);
        }
        draft.wants.push(want);
        cures.push(cure);
    }

    let Some(trouble) = status.trouble else {
        return;
    };
    let cure = match trouble {
        PoolTrouble::OutOfData | PoolTrouble::ReadOnly if !cures.is_empty() => cures.join(" "),
        PoolTrouble::OutOfData | PoolTrouble::ReadOnly => "The kernel's log says why.".to_owned(),
        PoolTrouble::Failed | PoolTrouble::NeedsCheck => {
            format!(
                "Stop using its volumes and deactivate them, then run `lvconvert --repair {}`.",
                quoted(&pool)
            )
        }
    };
    draft.halt(
        Reason::ThinPoolUnhealthy,
        format!(
            "The thin pool {pool} under {} {trouble}. {cure}",
            volume.name
        ),
    );
}
