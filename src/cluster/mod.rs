//! Kubernetes names and objects, cut down to what volgrow reads.

mod client;
mod mirror;
mod objects;
mod status;

pub use client::{Error, client, config, watch, watch_one};
pub use mirror::Mirror;
pub use objects::{Claim, ClaimKey, Condition, Source, Volume};
pub use status::{LastGrowth, Status};

use crate::model::text::digest;

pub const MODE: &str = "volgrow.io/mode";
pub const NODE: &str = "volgrow.io/node";
pub const STATUS: &str = "volgrow.io/status";
pub const ONLINE_GROWTH: &str = "volgrow.io/OnlineGrowth";

// Objects in volgrow's own namespace, which the chart makes.
pub const AGENT_ACCOUNT: &str = "volgrow-agent";
pub const TLS_SECRET: &str = "volgrow-tls";
pub const CA_CONFIG_MAP: &str = "volgrow-ca";
pub const CA_KEY: &str = "ca.crt";
pub const COORDINATOR_PODS: &str = "app.kubernetes.io/name=volgrow,app.kubernetes.io/component=coordinator";
pub const TOKEN_AUDIENCE: &str = "volgrow.io";

/// The name in the coordinator's certificate, whatever address it is reached at.
pub fn coordinator_name(namespace: &str) -> String {
    format!("volgrow-coordinator.{namespace}.svc")
}

/// A node's name as a label value, which may have only 63 characters.
pub fn node_label(node: &str) -> String {
    if node.len() <= 63 {
        node.to_owned()
    } else {
        format!("{}-{}", &node[..node.floor_char_boundary(46)], digest(node))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_node_names_stay_distinct() {
        let long = "n".repeat(70);
        assert_eq!(node_label(&long[..63]), long[..63]);
        assert_eq!(node_label(&long).len(), 63);
        assert_ne!(node_label(&long), node_label(&long[..69]));
    }
}
