//! A raised request.

use crate::harness::{Attachment, GIB, Lab, MIB, cluster::Cluster, eventually, grpc};

fn free(guest: &Lab) -> u64 {
    guest.number("vgs --noheadings --units b --nosuffix -o vg_free vg")
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_request_on_a_plain_disk_waits_for_it_and_can_be_lowered() {
    let cluster = Cluster::new(Some("auto"));
    cluster.sh("disk a 1G; partition a 'label: gpt' ,; format a1 xfs; mounted a1 mnt");
    cluster.bound("data", "mnt");
    cluster.start("");
    cluster.request("data", "500Gi");
    let message = cluster.until_reason("data", "WaitingForDisk");
    let cure = format!(
        "On node {}, enlarge disk {} to at least 500Gi",
        cluster.node,
        cluster.sh("readlink a")
    );
    assert!(
        message.contains(&cure) && message.contains("lower it to 1025Mi"),
        "{message}"
    );

    if !cluster.recovers_from_expansions() {
        cluster.sh("resize a 500G");
        return cluster.until_capacity("data", "500Gi");
    }

    // Kubernetes takes that advice, but refuses a request as low as the capacity.
    let back = r#"patch pvc data -p '{"spec":{"resources":{"requests":{"storage":"1Gi"}}}}'"#;
    cluster
        .try_sh(&format!(
            "kubectl --kubeconfig plane/kubeconfig -n {} {back}",
            cluster.name
        ))
        .is(1, "status.capacity");
    cluster.request("data", "1025Mi");
    cluster.until_claim("data", "/volgrow/status", "True");

    cluster.request("data", "3Gi");
    cluster.until_reason("data", "WaitingForDisk");
    cluster.sh("resize a 3G");
    cluster.until_capacity("data", "3Gi");
    cluster.until_claim("data", "/volgrow/status", "True");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_request_takes_its_extents_and_no_more_within_mode_and_ceiling() {
    let (cluster, guest) = (Cluster::new(None), Lab::guest());
    guest.plug("a", 2 * GIB, Attachment::Virtio);
    guest.sh("disk b 1G; group vg a b; lvcreate -qq -L 1040M -n sealed vg $(readlink a); lvcreate -qq -L 4M -n other vg $(readlink a)
        luks /dev/vg/sealed clear luks2 --disable-keyring; format /dev/mapper/clear ext4; mounted /dev/mapper/clear data; start_writer data");
    cluster.bound_in(&guest, "data");
    cluster.annotate_class("volgrow.io/max-size=5Gi");
    cluster.start_in_guest(&guest, "");

    cluster.request("data", "2560Mi");
    assert!(
        cluster
            .until_reason("data", "AwaitingApproval")
            .contains("vg/sealed from 1.01 GiB to 2.51 GiB")
    );
    assert_eq!(guest.size("/dev/mapper/clear"), GIB);
    cluster.annotate_class("volgrow.io/mode=auto");
    cluster.until_capacity("data", "2560Mi");
    assert_eq!(guest.size("/dev/mapper/clear"), 2560 * MIB, "over both PVs");

    let free_before = free(&guest);
    cluster.request("data", "4Gi");
    let message = cluster.until_reason("data", "NoFreeExtents");
    assert_eq!(free(&guest), free_before);
    let advice = message.split("enlarge disk ").nth(1).unwrap();
    let (disk, size) = (
        advice.split(' ').next().unwrap(),
        advice.split("at least ").nth(1).unwrap(),
    );
    let size = size.split("Mi").next().unwrap().parse::<u64>().unwrap();
    assert!(message.contains(&cluster.node), "{message}");
    if disk.starts_with("volgrow") {
        guest.enlarge("a", size * MIB)
    } else {
        drop(guest.sh(&format!("resize b {size}M")))
    }
    cluster.until_capacity("data", "4Gi");
    assert_eq!(free(&guest), 0);

    guest.enlarge("a", 20 * GIB);
    cluster.request("data", "9Gi");
    cluster.until_event("data", "PolicyLimitReached");
    guest.until(&format!(
        "[ $(vgs --noheadings --units b --nosuffix -o vg_free vg) -gt {} ]",
        10 * GIB
    ));
    cluster.until_findings("data", &["PolicyLimitReached"]);
    assert_eq!(guest.size("/dev/mapper/clear"), 4 * GIB);
    cluster.annotate_class("volgrow.io/max-size=9Gi");
    cluster.until_capacity("data", "9Gi");
    guest.sh("stop_writer; verify /dev/mapper/clear data");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn competing_requests_overcommit_neither_a_group_nor_a_thin_pool() {
    let (cluster, guest) = (Cluster::new(Some("auto")), Lab::guest());
    // Left in the group, and again in the pool: room for one request and the reserve, and nearly for a second.
    guest.sh("modprobe dm_thin_pool; disk a 8800M; group vg a; lvcreate -qq --type thin-pool -L 4352M -Zn -n pool vg");
    for name in ["one", "two"] {
        cluster.bound_lv(&guest, name, "xfs", "-L 1G vg");
        cluster.bound_lv(&guest, &format!("thin{name}"), "ext4", "-V 1G -T vg/pool");
    }
    let (names, free_before) = (["one", "two", "thinone", "thintwo"], free(&guest));
    assert!((2 * GIB..2560 * MIB).contains(&free_before));
    names.iter().for_each(|name| cluster.request(name, "2Gi"));
    cluster.start_in_guest(&guest, "--lvm-reserve 512Mi");
    for pair in names.chunks(2) {
        eventually("one to grow and one to wait", || {
            let state = |name: &&str| cluster.claim(name);
            let mut states: Vec<_> = pair
                .iter()
                .map(state)
                .map(|claim| {
                    format!(
                        "{} {}",
                        claim["status"]["capacity"]["storage"], claim["volgrow"]["reason"]
                    )
                })
                .collect();
            states.sort();
            (states == [r#""1Gi" "NoFreeExtents""#, r#""2Gi" "Ready""#]).then_some(())
        });
    }
    assert_eq!(free(&guest), free_before - GIB);

    guest.sh("resize a 12G; until lvextend -qq -L +1G vg/pool; do sleep 1; done");
    names
        .iter()
        .for_each(|name| cluster.until_capacity(name, "2Gi"));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_disk_that_falls_short_of_the_request_is_still_used() {
    let cluster = Cluster::new(None);
    cluster.sh("volume a xfs; resize a 2G");
    cluster.bound("data", "a.mnt");
    cluster.request("data", "3Gi");
    cluster.start("");
    cluster.until_reason("data", "AwaitingApproval");
    let (agent, name) = (cluster.address("agent", "gRPC"), cluster.pv_name("data"));
    let answer = grpc::grow(&agent, &name, &grpc::inspect(&agent, &name).plan_id).unwrap();
    assert_eq!(
        (answer.steps.len(), answer.volume.unwrap().reason.as_str()),
        (1, "WaitingForDisk")
    );
    cluster.until_capacity("data", "2Gi");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_silent_disk_is_asked_every_second_while_its_volume_waits() {
    let (cluster, guest) = (Cluster::new(Some("auto")), Lab::guest());
    guest.sh("scsi_disk a 1G; format a ext4; mounted a data");
    cluster.bound_in(&guest, "data");
    cluster.request("data", "2Gi");
    cluster.start_in_guest(&guest, "--rescan-interval 1h");
    cluster.until_reason("data", "WaitingForDisk");
    guest.sh("sleep 2; resize a.backing 2G");
    cluster.until_capacity("data", "2Gi");

    // The wait is over, so nothing asks again for an hour.
    cluster.until_claim("data", "/volgrow/status", "True");
    guest.sh("sleep 2; resize a.backing 3G; sleep 3");
    assert_eq!(guest.size("a"), 2 * GIB);
}
