//! No more is published than a volume can hold, and what is published stays.

use serde_json::json;

use crate::harness::{
    Attachment, GIB, Lab, MIB,
    cluster::{Cluster, Provisioner},
    eventually,
};

const MAY_RAISE: &str = "volgrow.io/grow-shared=true volgrow.io/max-size=1Gi";

#[test]
#[ignore = "needs root: run tests/run"]
fn limits_that_the_mount_table_does_not_show_bound_what_is_published() {
    let (cluster, guest) = (Cluster::new(Some("auto")), Lab::guest());
    guest.sh("modprobe quota_v2; disk a 2G; format a ext4 -O quota,project; tune2fs -E mount_opts=prjquota a; mounted a a.mnt
        options=$(findmnt -no OPTIONS a.mnt); [[ $options != *prjquota* ]]
        mkdir a.mnt/ext4; chattr +P -p 1 a.mnt/ext4; mounted a elsewhere; setquota -P 1 100M 100M 0 0 $(readlink a)
        volume b btrfs 2G; btrfs quota enable b.mnt; btrfs subvolume create b.mnt/btrfs; btrfs qgroup limit 100M b.mnt/btrfs
        disk c 3G; format c xfs; mounted c whole -o prjquota
        xfs_quota -x -c \"project -s -p $PWD/whole 7\" -c 'limit -p bhard=1536m 7' whole");
    cluster.bound_directory(&guest, "a.mnt/ext4", Provisioner::OpenEbs, "100Mi");
    cluster.bound_directory(&guest, "b.mnt/btrfs", Provisioner::OpenEbs, "100Mi");
    cluster.bound_in(&guest, "whole");
    for (name, size) in [("ext4", "500Mi"), ("btrfs", "500Mi"), ("whole", "2Gi")] {
        cluster.request(name, size);
    }
    cluster.start_in_guest(&guest, "--interval 2s");
    for (name, words, capacity) in [
        ("ext4", "the directory's quota is 100 MiB", "100Mi"),
        ("btrfs", "btrfs quota group", "100Mi"),
        ("whole", "the quota of project 7", "1536Mi"),
    ] {
        cluster.until_event(name, words);
        cluster.until_capacity(name, capacity);
    }

    guest.sh("btrfs qgroup limit 500M b.mnt/btrfs; xfs_quota -x -c 'limit -p bhard=0 7' whole");
    cluster.annotate_class("volgrow.io/grow-shared=true volgrow.io/max-size=5Gi");
    for (name, capacity) in [("ext4", "500Mi"), ("btrfs", "500Mi"), ("whole", "3Gi")] {
        cluster.until_capacity(name, capacity);
    }
    assert_eq!(guest.df("a.mnt/ext4"), 500 * MIB);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_raised_quota_outlasts_a_power_cut_and_is_put_back_if_it_is_found_lower() {
    let (cluster, guest) = (Cluster::new(Some("auto")), Lab::guest());
    let set_limit = "xfs_quota -x -c 'limit -p bhard=100m 1' mnt";
    guest.plug("a", 2 * GIB, Attachment::Virtio);
    // With so long a period, only volgrow can have written the log in time.
    guest.sh(&format!(
        "modprobe xfs; format a xfs; echo 720000 >/proc/sys/fs/xfs/xfssyncd_centisecs; mounted a mnt -o prjquota; mkdir mnt/data
        xfs_quota -x -c \"project -s -p $PWD/mnt/data 1\" mnt; {set_limit}; sync -f mnt"
    ));
    cluster.bound_directory(&guest, "mnt/data", Provisioner::OpenEbs, "100Mi");
    cluster.annotate_class(MAY_RAISE);
    cluster.start_in_guest(&guest, "");
    cluster.request("data", "300Mi");
    cluster.until_capacity("data", "300Mi");

    guest.cut_power();
    guest.link("a", 1);
    guest.sh("mounted a mnt -o prjquota");
    assert_eq!(guest.df("mnt/data"), 300 * MIB);

    guest.sh(set_limit);
    cluster.connect(&guest);
    guest.sh(&cluster.agent_command(""));
    guest.until(&format!("[ $(df_bytes mnt/data) = {} ]", 300 * MIB));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn directories_that_are_raised_together_need_the_room_together() {
    let cluster = Cluster::new(Some("auto"));
    let names = ["data-db-0", "data-db-1", "data-db-2"];
    cluster.sh("volume a xfs 2G");
    for name in names {
        cluster.bound_directory(
            &cluster,
            &format!("a.mnt/{name}"),
            Provisioner::K3s,
            "100Mi",
        );
    }
    cluster.start("");
    for name in names {
        cluster.until_findings(name, &["SharedFilesystem"]);
    }
    names
        .iter()
        .for_each(|name| cluster.request(name, "1500Mi"));
    let state = |name: &&str| {
        let claim = cluster.claim(name);
        json!([
            claim["status"]["capacity"]["storage"],
            claim["volgrow"]["reason"]
        ])
        .to_string()
    };
    eventually("one to be met and two to wait", || {
        let mut states: Vec<_> = names.iter().map(state).collect();
        states.sort();
        (states[..2] == [r#"["100Mi","WaitingForDisk"]"#; 2] && states[2].contains("1500Mi"))
            .then_some(())
    });

    // The size that is advised is enough for all of them.
    let size = eventually("the advice to count every raise", || {
        let listed = cluster
            .plugin("status --disks -o json --admin-url http://127.0.0.1:1")
            .stdout;
        let disks: serde_json::Value = serde_json::from_str(&listed).unwrap();
        disks[0]["toBytes"]
            .as_u64()
            .filter(|size| *size > 4200 * MIB)
    });
    assert_eq!(size, 5 * GIB);
    cluster.sh(&format!("resize a {size}"));
    names
        .iter()
        .for_each(|name| cluster.until_capacity(name, "1500Mi"));

    // A raise that was met stops counting when its volume goes.
    cluster.request(names[0], "4Gi");
    cluster.until_reason(names[0], "WaitingForDisk");
    cluster.kubectl(&format!(
        "delete pvc/{} pv/{}",
        names[1],
        cluster.pv_name(names[1])
    ));
    cluster.until_capacity(names[0], "4Gi");
}
