//! Raises of several directories on one filesystem that come together, as those of a StatefulSet do.
//!
//! Nothing reserves a directory's space, so a raise that is met leaves the free space as it was. Without this record
//! each of them would be met with the same free bytes.

use std::{
    collections::{BTreeMap, HashMap},
    time::{Duration, Instant},
};

use super::{Assignment, Observation};
use crate::model::{Bytes, DeviceId};

/// Raises that are no further apart than this have come together. One that waits is looked at far more often.
const TOGETHER: Duration = Duration::from_secs(30);

/// What the other directories on a filesystem ask of its free space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OtherRaises {
    /// What they have just been given, and have not used yet.
    pub met: Bytes,
    pub waiting: Bytes,
}

/// Whether the free space suffices for a raise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Room {
    Enough,
    /// It would, but for the raises that were met just before.
    OnlyAlone,
    Lacking,
}

/// The recent raises on each filesystem of the node, by its device.
#[derive(Debug, Default)]
pub struct Raises(HashMap<DeviceId, Batch>);

#[derive(Debug)]
struct Batch {
    /// By PV: the size of each raise that was met.
    met: BTreeMap<String, Bytes>,
    /// The filesystem's use when the first of those was met.
    used_before: Bytes,
    /// When they stop counting.
    ends_at: Instant,
    /// By PV: the size of each raise that waits, and when it was last seen to.
    waiting: BTreeMap<String, (Bytes, Instant)>,
}

impl Raises {
    /// Forgets the raises of PVs that have gone.
    pub fn retain(&mut self, exists: impl Fn(&str) -> bool) {
        for batch in self.0.values_mut() {
            batch.met.retain(|name, _| exists(name));
            batch.waiting.retain(|name, _| exists(name));
        }
    }

    /// Tells `observation` of the other raises on its filesystem, and records how this volume's own stands beside them.
    pub fn weigh(&mut self, assignment: &Assignment, observation: &mut Observation, now: Instant) {
        let (Some(directory), Some(usage), Some(device)) = (
            &assignment.directory,
            observation.stack.usage(),
            observation.stack.devices.first(),
        ) else {
            return;
        };
        let name = &assignment.name;
        let batch = self.0.entry(device.id).or_insert_with(|| Batch {
            met: BTreeMap::new(),
            used_before: usage.used,
            ends_at: now,
            waiting: BTreeMap::new(),
        });
        batch.waiting.remove(name);
        let Some((stated, asked)) = directory.raise() else {
            return;
        };
        batch.waiting.retain(|_, (_, seen)| now < *seen + TOGETHER);
        if now >= batch.ends_at {
            batch.met.clear();
            batch.used_before = usage.used;
        }
        let met: Bytes = batch
            .met
            .iter()
            .filter(|(other, _)| *other != name)
            .map(|(_, size)| *size)
            .sum();
        observation.other_raises = OtherRaises {
            met: met.saturating_sub(usage.used.saturating_sub(batch.used_before)),
            waiting: batch.waiting.values().map(|(size, _)| *size).sum(),
        };

        let size = asked.saturating_sub(stated);
        let Some(room) = assignment
            .standing(observation)
            .and_then(|standing| standing.room)
        else {
            return;
        };
        if room == Room::Enough {
            batch.met.insert(name.clone(), size);
        } else {
            batch.waiting.insert(name.clone(), (size, now));
        }
        // A raise that waits for the others must not be met just because they have been forgotten.
        if room != Room::Lacking {
            batch.ends_at = now + TOGETHER;
        }
    }
}
