//! StatefulSets on static volumes. docs/statefulsets.md tells what for.
//!
//! The commands (`resize`, `pin`, `reattach`) read the cluster once, plan, and write with the user's
//! own rights. The `controller` keeps a `snapshot` of it, and writes what `keep` and `proportional`
//! decide. Nothing here deletes a volume or a claim.

pub mod controller;
mod inventory;
mod keep;
mod objects;
pub mod pin;
mod proportional;
pub mod reattach;
mod record;
mod replica;
pub mod resize;
mod rival;
mod snapshot;

pub use inventory::{Change, Inventory};
pub use objects::{Pv, Set, claim_name};
pub use proportional::Delays;
pub use record::Standing;
#[cfg(any(test, fuzzing))]
pub use {proportional::rule::Rule, record::Record};

use crate::model::annotations::{KEEP, KEPT, PINNED, PROPORTIONAL};
