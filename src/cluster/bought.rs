//! The space that the enlarger has bought for a PV, which is its consent to grow into it.

use k8s_openapi::jiff::Timestamp;

use crate::{
    cluster::Volume,
    expansion::{Expansion, bought_space},
    model::{AddedSpace, VolumeId},
};

/// As [`bought_space`], with what an earlier release noted on the PV.
pub fn bought_for<'a>(
    volume: &Volume,
    expansions: impl IntoIterator<Item = &'a Expansion>,
    now: Timestamp,
) -> Option<AddedSpace> {
    let id = VolumeId::Pv(volume.name.clone());
    let bought = bought_space(expansions, &id, &volume.uid, now);
    let before_upgrade = volume.leftovers.as_ref().and_then(|old| old.consent(now));
    bought
        .into_iter()
        .chain(before_upgrade)
        .max_by_key(|added| added.to_bytes)
}
