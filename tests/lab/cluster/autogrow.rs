//! Autogrow on local volumes, and values that cannot be read.

use crate::harness::{GIB, Lab, MIB, cluster::Cluster, linger};

fn growths(cluster: &Cluster, claim: &str) -> usize {
    cluster
        .events(claim)
        .iter()
        .filter(|event| event.starts_with("VolumeGrown"))
        .count()
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_lv_grows_once_for_each_shortage_up_to_its_ceiling_with_no_api_server() {
    let (cluster, guest) = (Cluster::new(None), Lab::guest());
    guest.sh("disk a 8G; partition a 'label: gpt' ,6G; group vg a1");
    cluster.bound_lv(&guest, "data", "ext4", "-L 1G vg");
    cluster.bound_lv(&guest, "out", "xfs", "-L 1G vg");
    cluster.kubectl("annotate pvc out volgrow.io/autogrow=False");
    cluster.annotate_class("volgrow.io/autogrow=' TRUE' volgrow.io/max-size=2560Mi");
    guest.sh("fill data 22; fill out 5");
    cluster.start_in_guest(&guest, "");
    cluster.until_reason("data", "AwaitingApproval");
    cluster.until_reason("out", "AwaitingApproval");
    guest.sh("sleep 2; not grep 'running short' agent.log");
    assert_eq!(guest.size("/dev/vg/data"), GIB);

    cluster.control("stop-api");
    guest.sh("fill data 8");
    guest.until_df("data", 2 * GIB);
    cluster.control("start-api");
    linger(3);
    assert_eq!(
        (guest.size("/dev/vg/data"), guest.size("/dev/vg/out")),
        (2 * GIB, GIB)
    );
    assert_eq!(
        guest.size("a1"),
        6 * GIB,
        "autogrow is no approval of the disk's unused end"
    );

    cluster.annotate_class("volgrow.io/mode=auto");
    cluster.until_capacity("data", "2Gi");
    guest.sh("fill data 8");
    cluster.until_capacity("data", "2560Mi");
    cluster.until_event("data", "PolicyLimitReached");
    guest.sh("fill data 5");
    cluster.until_findings("data", &["PolicyLimitReached", "RunningShort"]);
    assert_eq!(
        (guest.size("/dev/vg/data"), growths(&cluster, "data")),
        (2560 * MIB, 2)
    );
    assert_eq!(
        cluster.claim("data")["spec"]["resources"]["requests"]["storage"],
        "1Gi"
    );

    cluster.annotate_class("volgrow.io/max-size=3Gi");
    cluster.until_capacity("data", "3Gi");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn inodes_count_and_manual_mode_holds_autogrow_back() {
    let (cluster, guest) = (Cluster::new(Some("manual")), Lab::guest());
    guest.sh("disk a 4G; group vg a");
    cluster.bound_lv(&guest, "data", "ext4 -N 256", "-L 1G vg");
    cluster.annotate_class("volgrow.io/autogrow=true volgrow.io/max-size=3Gi");
    cluster.kubectl("annotate pvc data volgrow.io/autogrow-increase=512Mi");
    cluster.start_in_guest(&guest, "");
    cluster.until_claim("data", "/volgrow/status", "True");
    guest.sh("touch data/{1..230}");
    assert!(
        cluster
            .until_reason("data", "RunningShort")
            .contains("to 1.5 GiB")
    );
    assert_eq!(guest.size("/dev/vg/data"), GIB);
    cluster.annotate_class("volgrow.io/mode=auto");
    cluster.until_capacity("data", "1536Mi");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_plain_disk_that_runs_short_says_how_large_it_should_be() {
    let cluster = Cluster::new(Some("auto"));
    cluster.sh("volume a xfs; fill a.mnt 20");
    cluster.bound("data", "a.mnt");
    cluster.annotate_class("volgrow.io/autogrow=true volgrow.io/max-size=10Gi");
    cluster.kubectl("annotate pvc data volgrow.io/autogrow-min-free=300Mi");
    cluster.start("");
    assert!(
        cluster
            .until_reason("data", "WaitingForDisk")
            .contains("to at least 2Gi")
    );
    cluster.sh("rm a.mnt/filler.*");
    cluster.until_claim("data", "/volgrow/status", "True");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_value_that_cannot_be_read_is_named_and_the_disk_is_still_followed() {
    let cluster = Cluster::new(Some("auto"));
    cluster.sh("volume a xfs");
    cluster.bound("data", "a.mnt");
    cluster.start("");
    for (key, value, meant) in [
        ("max-size", "10 GB", "10G"),
        ("autogrow-increase", "10gi", "10Gi"),
        ("autogrow-min-free", "110%", "10%"),
        ("autogrow", "yes", "true"),
    ] {
        cluster.kubectl(&format!("annotate pvc data 'volgrow.io/{key}={value}'"));
        let message = cluster.until_reason("data", "InvalidPolicy");
        assert!(
            message.contains(&format!("volgrow.io/{key} on the claim is \"{value}\""))
                && message.contains(&format!("mean \"{meant}\"")),
            "{message}"
        );
        cluster.kubectl(&format!("annotate pvc data volgrow.io/{key}-"));
        cluster.until_claim("data", "/volgrow/status", "True");
    }
    cluster.annotate_class("volgrow.io/autogrow=true");
    assert!(
        cluster
            .until_reason("data", "InvalidPolicy")
            .contains("needs volgrow.io/max-size")
    );
    cluster.sh("resize a 2G");
    cluster.until_capacity("data", "2Gi");
}
