//! The last release stores each of its formats, and this build carries on from there.

use serde_json::Value;

use super::{guest_with_the_release, released_binary, start_released};
use crate::{
    cluster::{kept, pin, resize},
    harness::{MIB, cluster::Cluster},
    node::{
        lvm::{LV, free, reopen_and_verify},
        suspension::{Moment, VOLUME, assert_running, kill_inside_lvextend},
    },
};

#[test]
#[ignore = "needs root: run tests/compatibility"]
fn its_certificates_stay_in_use_and_its_status_keeps_the_last_growth() {
    let cluster = Cluster::new(Some("auto"));
    cluster.sh("volume a xfs; resize a 2G");
    cluster.bound("data", "a.mnt");
    // Whatever an earlier test left there is then due for renewal.
    cluster.kubectl("-n volgrow annotate secret volgrow-tls volgrow.io/renew-at-");
    let secret = || -> Value { cluster.get("api/v1/namespaces/volgrow/secrets/volgrow-tls") };
    let token = cluster.token("old", "volgrow-agent", &cluster.node, "volgrow.io");
    start_released(
        &cluster,
        &format!(
            "KUBECONFIG=plane/coordinator.kubeconfig start coordinator exec volgrow coordinator --listen {0}
            echo {token} >token; KUBECONFIG=plane/agent.kubeconfig agent --node-name {1} --coordinator https://{0} --listen 127.0.0.1:0 --token-file token",
            cluster.coordinator, cluster.node
        ),
    );
    cluster.until_capacity("data", "2Gi");
    let (certificates, status) = (secret(), cluster.pv("data")["volgrow"].take());
    assert!(certificates["data"]["tls.key"].is_string() && status["lastGrowth"].is_object());

    cluster.sh("for daemon in agent coordinator; do signal $daemon KILL; finish $daemon; rm $daemon.log; done");
    cluster.start_secure_coordinator("");
    cluster.start_secure_agent();

    cluster.request("data", "3Gi");
    let upgraded = cluster.until_findings("data", &["WaitingForDisk"]);
    assert_eq!(upgraded["lastGrowth"], status["lastGrowth"]);
    cluster.sh("resize a 3G");
    cluster.until_capacity("data", "3Gi");
    assert_eq!(secret(), certificates);
}

#[test]
#[ignore = "needs root: run tests/compatibility"]
fn the_volumes_that_it_kept_are_bound_again_and_get_their_policy_back() {
    let (cluster, volumes) = kept::with_set_kept_by("Retain", |cluster| {
        start_released(
            cluster,
            "KUBECONFIG=plane/statefulset-controller.kubeconfig start controller exec volgrow statefulset-controller",
        );
    });
    kept::uninstall(&cluster, &volumes);
    cluster.kubectl("wait --for delete pods --all");

    cluster.sh("signal controller KILL; finish controller");
    cluster.start_controller("");

    assert_eq!(kept::install(&cluster, "db", 3, "Retain"), volumes);
    for volume in &volumes {
        kept::until_kept(&cluster, volume, "Member");
    }
    cluster.annotate_class("volgrow.io/keep=false");
    cluster.until_pv(&volumes[0], "/spec/persistentVolumeReclaimPolicy", "Delete");
}

#[test]
#[ignore = "needs root: run tests/compatibility"]
fn the_volumes_that_it_pinned_count_as_pinned_and_as_unused() {
    let (cluster, pin) = pin::with_volumes();
    let set = format!("{} 2", pin::SET);
    let script = format!(
        "KUBECONFIG=plane/kubeconfig volgrow {pin} {set} -n {}",
        cluster.name
    );
    start_released(&cluster, &script);
    assert_eq!(pin::pinned(&cluster).len(), 2);

    cluster
        .plugin(&format!("{pin} {set}"))
        .is(0, "already pinned");
    cluster
        .plugin(&format!("pin --undo {set}"))
        .is(0, "no longer pinned");

    assert!(pin::pinned(&cluster).is_empty());
}

#[test]
#[ignore = "needs root: run tests/compatibility"]
fn its_interrupted_resize_of_a_statefulset_is_finished() {
    resize::finish_a_killed_run_of(&released_binary());
}

#[test]
#[ignore = "needs root: run tests/compatibility"]
fn its_interrupted_growths_on_lvm_are_finished_with_just_the_new_extents() {
    let lab = guest_with_the_release();
    lab.sh(&format!(
        "{VOLUME}; format {LV} ext4; mounted {LV} mnt; start_writer mnt"
    ));
    let free_before = free(&lab);
    for (moment, size) in [
        (Moment::Loaded, 512),
        (Moment::BeforeCommit, 768),
        (Moment::AfterCommit, 1024),
    ] {
        lab.sh(&format!(
            "mkdir -p shims; ln -s /released/volgrow shims/; resize a {size}M"
        ));
        kill_inside_lvextend(&lab, moment, "");
        lab.sh("rm shims/volgrow; [ -n \"$(ls /run/volgrow/steps-v1 2>/dev/null)\" ]");

        lab.watch("--watch mnt");

        lab.until_df("mnt", (size - 56) * MIB);
        assert_running(&lab);
        lab.until("[ -z \"$(lvs --noheadings -o lv_tags vg/data | xargs)\" ]");
        assert_eq!((lab.size(LV), free(&lab)), ((size - 56) * MIB, free_before));
        lab.sh("signal agent TERM; finish agent");
    }
    reopen_and_verify(&lab);
}
