//! Which volumes this agent has, and where on the node they lie.

mod claims;
pub mod cluster;

mod kubelet;
pub mod listed;
pub mod locate;
mod newcomers;
pub mod paths;

pub use listed::{Listed, Listing};
