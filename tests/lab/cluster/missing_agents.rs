//! Volumes whose agent has gone, as one coordinator sees them and as two do.

use crate::harness::{
    cluster::{Cluster, free_address},
    linger,
};

const TIMEOUT: &str = "VOLGROW_AGENT_TIMEOUT=9s";

fn start_coordinator(cluster: &Cluster, process: &str, address: &str, flags: &str) {
    let command = format!(
        "volgrow coordinator --insecure-loopback --listen {address} --health-listen 127.0.0.1:0 {flags}"
    );
    cluster.sh(&format!(
        "{TIMEOUT} KUBECONFIG=plane/coordinator.kubeconfig start {process} exec {command}"
    ));
    cluster.until(&format!(
        "curl -fs {}/readyz",
        cluster.address(process, "health")
    ));
}

fn with_ready_volume() -> Cluster {
    let cluster = Cluster::new(Some("auto"));
    cluster.sh("volume a xfs");
    cluster.bound("data", "a.mnt");
    start_coordinator(&cluster, "coordinator", &cluster.coordinator, "");
    cluster.start_agent("");
    cluster.until_findings("data", &[]);
    cluster
}

fn version(cluster: &Cluster) -> String {
    cluster.pv("data")["metadata"]["resourceVersion"].to_string()
}

#[test]
#[ignore = "needs root: run tests/run"]
fn two_coordinators_agree_that_an_agent_is_missing_and_write_nothing_at_rest_or_in_a_rollout() {
    let mut cluster = with_ready_volume();
    let second = free_address();
    start_coordinator(&cluster, "second", &second, "");
    let at_rest = version(&cluster);

    cluster.sh("signal agent TERM; finish agent");
    cluster.start_agent("");
    linger(16);
    assert_eq!(version(&cluster), at_rest);

    cluster.sh("signal agent KILL; finish agent");
    cluster.until_findings("data", &["AgentMissing"]);
    assert_eq!(cluster.claim("data")["volgrow"]["status"], "False");
    let missing = version(&cluster);
    linger(6);
    assert_eq!(
        (version(&cluster), cluster.warnings()),
        (missing, "AgentMissing".to_owned())
    );

    cluster.coordinator = second;
    cluster.start_agent("");
    cluster.until_findings("data", &[]);
    let back = version(&cluster);
    linger(11);
    assert_eq!(version(&cluster), back);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_agent_that_moves_to_another_coordinator_is_never_called_missing() {
    let mut cluster = with_ready_volume();
    let (status, at_rest) = (cluster.pv("data")["volgrow"].take(), version(&cluster));
    cluster.coordinator = free_address();
    start_coordinator(&cluster, "second", &cluster.coordinator, "");

    cluster.sh("signal agent TERM; finish agent");
    cluster.start_agent("");
    linger(22);

    assert_ne!(
        version(&cluster),
        at_rest,
        "the first coordinator has asked"
    );
    assert_eq!(
        (cluster.pv("data")["volgrow"].take(), cluster.warnings()),
        (status, String::new())
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_node_that_went_down_with_its_coordinator_is_noticed_and_a_deleted_one_is_quiet() {
    let cluster = with_ready_volume();
    cluster.sh("signal agent KILL; signal coordinator KILL; finish coordinator");
    start_coordinator(&cluster, "next", &cluster.coordinator, "");
    let connected = format!(
        "metrics {} | grep 'node_agent_connected{{node_name=\"{}'",
        cluster.address("next", "health"),
        cluster.name
    );

    let down = r#"{"status":{"conditions":[{"type":"Ready","status":"Unknown"}]}}"#;
    cluster.kubectl(&format!(
        "patch node {} --subresource status -p '{down}'",
        cluster.node
    ));
    cluster.until_findings("data", &["AgentMissing"]);
    assert!(cluster.sh(&connected).ends_with(" 0"));

    cluster.kubectl(&format!("delete node {}", cluster.node));
    assert_eq!(
        cluster.until_findings("data", &["NoNode"])["phase"],
        "Disabled"
    );
    cluster.until(&format!("! {connected}"));
}
