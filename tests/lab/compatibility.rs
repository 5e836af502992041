//! The last release's agent and coordinator, each with this build's other half. Run these with `tests/compatibility`.

use crate::harness::cluster::Cluster;

/// Puts the released binary in this build's place, for the one daemon that `script` starts.
fn start_released(cluster: &Cluster, script: &str) {
    let binary = std::env::var("VOLGROW_RELEASED_BINARY")
        .expect("VOLGROW_RELEASED_BINARY is not set: run tests/compatibility");
    cluster.sh(&format!(
        "mkdir -p released; ln -sf {binary} released/volgrow; PATH=$PWD/released:$PATH; {script}"
    ));
}

fn with_volume() -> Cluster {
    let cluster = Cluster::new(Some("manual"));
    cluster.sh("volume a xfs; resize a 2G");
    cluster.bound("data", "a.mnt");
    cluster
}

fn coordinator(cluster: &Cluster) -> String {
    let flags = format!(
        "--insecure-loopback --listen {} --admin-listen 127.0.0.1:0",
        cluster.coordinator
    );
    format!(
        "KUBECONFIG=plane/coordinator.kubeconfig start coordinator exec volgrow coordinator {flags}"
    )
}

fn approve_and_follow(cluster: &Cluster) {
    cluster.until_reason("data", "AwaitingApproval");
    cluster.volgrow("approve data --yes").is(0, "Done");
    cluster.until_capacity("data", "2Gi");
    cluster.until_event("data", "VolumeGrown");
    cluster.volgrow("describe data").is(0, "Stack:");
    cluster.request("data", "4Gi");
    cluster.until_reason("data", "WaitingForDisk");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_released_agent_works_with_this_coordinator() {
    let cluster = with_volume();
    cluster.sh(&coordinator(&cluster));
    start_released(&cluster, &cluster.agent_command(""));

    approve_and_follow(&cluster);

    assert!(cluster.until_findings("data", &["WaitingForDisk"])["wants"].is_null());
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_released_coordinator_works_with_this_agent_and_each_reads_the_others_status() {
    let cluster = with_volume();
    start_released(&cluster, &coordinator(&cluster));
    cluster.start_agent("");

    approve_and_follow(&cluster);
    assert!(cluster.pv("data")["volgrow"]["findings"].is_null());

    cluster.sh(&format!(
        "signal coordinator KILL; finish coordinator; {}",
        coordinator(&cluster)
    ));
    assert!(cluster.until_findings("data", &["WaitingForDisk"])["lastGrowth"].is_object());
    assert_eq!(cluster.warnings(), "WaitingForDisk");
    start_released(
        &cluster,
        &format!(
            "KUBECONFIG=plane/kubeconfig volgrow status -n {} | grep 'Refused.*WaitingForDisk'",
            cluster.name
        ),
    );
}
