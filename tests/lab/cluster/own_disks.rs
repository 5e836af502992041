//! Volumes and disks are told apart.

use serde_json::Value;

use crate::harness::{
    GIB,
    cluster::{Cluster, Provisioner},
    commands_in,
};

#[test]
#[ignore = "needs root: run tests/run"]
fn a_pv_whose_disk_did_not_mount_is_not_taken_for_a_directory() {
    let cluster = Cluster::new(Some("auto"));
    cluster.sh("volume big xfs 20G; disk own 1G; format own xfs; mounted own big.mnt/own");
    cluster.bound("data", "big.mnt/own");
    cluster.start("");
    cluster.until_findings("data", &[]);

    cluster.sh("signal agent TERM; finish agent; umount big.mnt/own; resize big 30G");
    cluster.request("data", "15Gi");
    for _restart in 0..2 {
        cluster.sh("signal agent TERM; finish agent; rm agent.log");
        cluster.start_agent("");
        assert_eq!(cluster.pass_over("data").reason, "DiskMissing");
        assert_eq!(
            cluster.until_findings("data", &["DiskMissing"])["phase"],
            "Refused"
        );
    }
    cluster.assert_capacity("data", "1Gi");
    assert!(cluster.df("big.mnt") < 20 * GIB);

    cluster.sh("mount own big.mnt/own");
    cluster.until_reason("data", "WaitingForDisk");

    cluster.sh("until umount big.mnt/own; do nap 0.1; done");
    let on_purpose = commands_in(&cluster.until_reason("data", "DiskMissing"));
    cluster.sh(&format!("KUBECONFIG=plane/kubeconfig {on_purpose}"));
    cluster.until_capacity("data", "15Gi");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn two_shared_filesystems_of_one_size_on_one_disk_both_count() {
    let (cluster, guest) = (Cluster::new(Some("auto")), crate::harness::Lab::guest());
    guest.sh("disk a 2052M; group vg a
        for name in one two; do lvcreate -qq -L 1G -n $name vg; format /dev/vg/$name ext4; mounted /dev/vg/$name $name.mnt; done");
    cluster.annotate_class("volgrow.io/grow-shared=true volgrow.io/max-size=20Gi");
    for name in ["one", "two"] {
        cluster.bound_directory(
            &guest,
            &format!("{name}.mnt/{name}"),
            Provisioner::K3s,
            "100Mi",
        );
        cluster.request(name, "3Gi");
    }
    cluster.start_in_guest(&guest, "");
    for name in ["one", "two"] {
        cluster.until_reason(name, "NoFreeExtents");
    }
    let listed = cluster
        .plugin("status --disks -o json --admin-url http://127.0.0.1:1")
        .stdout;
    let disks: Value = serde_json::from_str(&listed).unwrap();
    guest.sh(&format!("resize a {}", disks[0]["toBytes"]));
    for name in ["one", "two"] {
        cluster.until_capacity(name, "3Gi");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_missing_disk_is_noticed_under_a_host_path_and_a_bind_mount() {
    let cluster = Cluster::new(Some("auto"));
    cluster.sh("volume big xfs 20G; for name in host real; do disk $name 1G; format $name xfs; mounted $name big.mnt/$name; done
        mounted big.mnt/real bound --bind");
    cluster.bound_directory(&cluster, "big.mnt/host", Provisioner::LocalPath, "1Gi");
    cluster.bound("bound", "bound");
    cluster.start("");
    cluster.until_findings("host", &["SharedFilesystem"]);
    cluster.until_findings("bound", &[]);

    cluster.sh("signal agent TERM; finish agent; umount bound big.mnt/{host,real}; mount --bind big.mnt/real bound");
    cluster.start_agent("");
    for name in ["host", "bound"] {
        cluster.request(name, "5Gi");
        cluster.until_findings(name, &["DiskMissing"]);
        cluster.assert_capacity(name, "1Gi");
    }
}
