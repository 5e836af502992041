//! The files under docs/examples, used as the guides say.

use serde_json::{Value, json};

use super::csi::{drive, mounted_for_a_pod, start_both};
use crate::harness::{
    GIB, Lab, REPOSITORY,
    cluster::{Cluster, Provisioner},
};

/// Applies an example with the reader's own names in it, and with the changes in the sed script `edits`.
fn apply(cluster: &Cluster, example: &str, edits: &str) {
    let own = format!(
        "s/worker-1/{}/; s|/mnt/disks/data|{}/a.mnt|",
        cluster.name, cluster.dir
    );
    cluster.sh(&format!(
        "sed '{own}; {edits}' {REPOSITORY}/docs/examples/{example}.yaml >applied.yaml"
    ));
    cluster.kubectl("apply --server-side -f applied.yaml");
}

/// The example volume, in the class that another example defines.
fn with_volume_of_class(example: &str, class: &str) -> Cluster {
    let cluster = Cluster::new(None);
    cluster.sh("volume a xfs 10G");
    apply(&cluster, example, "");
    apply(
        &cluster,
        "local-volume",
        &format!("s/storageClassName: .*/storageClassName: {class}/"),
    );
    cluster.start("");
    cluster.until_reason("data", "Ready");
    cluster
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_static_local_pv_follows_its_disk_and_says_which_to_enlarge() {
    let cluster = with_volume_of_class("local-volume", "local-disks");

    cluster.sh("resize a 20G");
    cluster.until_capacity("data", "20Gi");

    cluster.plugin("resize pvc/data 30Gi --yes").is(0, "Done");
    cluster.until_pv("data", "/volgrow/reason", "WaitingForDisk");
    cluster.plugin("status --disks").is(0, "30Gi");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_pv_in_git_can_be_applied_again_after_a_growth() {
    let cluster = with_volume_of_class("gitops-class", "disks-in-git");

    cluster.sh("resize a 20G");

    cluster.until_pv("data", "/volgrow/lastGrowth/toBytes", 20_u64 << 30);
    assert_eq!(
        cluster.claim("data")["status"]["capacity"]["storage"],
        "20Gi"
    );
    cluster.plugin("status").is(0, "20Gi");
    cluster.kubectl("apply --server-side -f applied.yaml");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_filling_volume_of_the_enlarging_class_gets_a_larger_disk() {
    let cluster = with_volume_of_class("enlarging-class", "vm-disks");
    let flags =
        format!("--provider exec --exec {REPOSITORY}/deploy/lib/enlarge-loop --max-disk-size 2Ti");
    cluster.start_enlarger("enlarger", "", &flags);

    cluster.sh("fill a.mnt 12");

    cluster.until_event("data", "DiskEnlarged");
    cluster.until_event("data", "VolumeGrown");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_local_path_pvc_is_raised_and_waits_for_its_disk() {
    let cluster = Cluster::new(None);
    apply(&cluster, "local-path-class", "");
    let path = cluster.sh("volume a xfs; mkdir a.mnt/data; realpath a.mnt/data");
    cluster.apply(
        cluster
            .provisioned("data", &path, Provisioner::K3s, "100Mi")
            .map(|mut object| {
                object["spec"]["storageClassName"] = json!("local-path-growing");
                object
            }),
    );
    cluster.start("");
    cluster.until_claim("data", "/volgrow/status", "True");

    cluster.plugin("resize pvc/data 2Gi --yes").is(0, "Done");
    cluster.until_pv("data", "/volgrow/reason", "WaitingForDisk");
    let disks: Value =
        serde_json::from_str(&cluster.plugin("status --disks -o json").stdout).unwrap();
    cluster.sh(&format!("resize a {}", disks[0]["toBytes"]));

    cluster.until_capacity("data", "2Gi");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_api_server_accepts_the_chart_with_each_file_of_values() {
    let cluster = Cluster::new(None);
    for (example, expected) in [
        ("root-disk", "--watch=/,/var/lib/kubelet"),
        ("aws", "--provider=aws"),
        ("gce", "--provider=gce"),
        ("cinder", "--provider=cinder"),
        ("vsphere", "--provider=vsphere"),
        ("libvirt", "LIBVIRT_MACHINES"),
        ("proxmox", "--provider=proxmox"),
    ] {
        let chart = format!(
            "volgrow {REPOSITORY}/deploy/chart -n volgrow -f {REPOSITORY}/docs/examples/{example}-values.yaml"
        );

        let accepted = cluster.kubectl(&format!(
            "-n volgrow apply --dry-run=server -o json -f <(helm template {chart} --kube-version 1.34.0)"
        ));

        assert!(accepted.contains(expected), "{example}");
    }
}

/// The commands under one heading of a guide, for this test's class, namespace and claim. Helm needs a kubelet, so the
/// tests start the daemons with the flags that its values give.
fn commands(cluster: &Cluster, guide: &str, heading: &str) -> String {
    let page = std::fs::read_to_string(format!("{REPOSITORY}/docs/guides/{guide}.md")).unwrap();
    let section = page
        .split(&format!("## {heading}\n"))
        .nth(1)
        .unwrap()
        .split("\n## ")
        .next()
        .unwrap();
    let blocks = section
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap());
    let lines: Vec<_> = blocks
        .flat_map(str::lines)
        .filter(|line| !line.starts_with("helm "))
        .map(|line| line.trim_start_matches("sudo "))
        .collect();
    assert!(!lines.is_empty(), "{heading} has no commands");
    let script = lines
        .join("\n")
        .replace("-n db", &format!("-n {}", cluster.name));
    script
        .replace("CLASS", &cluster.name)
        .replace("NAME", &cluster.pv_name("data"))
        .replace("data-0", "data")
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_commands_for_a_full_csi_volume_and_for_autogrow_work_as_they_are_printed() {
    let cluster = Cluster::new(None);
    mounted_for_a_pod(&cluster, "data");
    cluster.sh("fill data/ 1");
    start_both(&cluster, "--raise-requests");
    cluster.until_reason("data", "Full");

    let found = cluster.follow(&commands(&cluster, "full-disk", "Find it"));
    assert!(
        found.contains("AtRisk") && found.contains("kubectl volgrow resize"),
        "{found}"
    );
    cluster.follow(&commands(&cluster, "full-disk", "A CSI volume"));
    drive(&cluster, "data", 20);
    cluster.until_pv("data", "/volgrow", Value::Null);

    cluster.follow(&commands(&cluster, "csi", "Set one ceiling"));
    cluster.sh("fill data/ 15");
    drive(&cluster, "data", 22);
    cluster.until_expansions(&["Grown"]);
    let shown = cluster.follow(&commands(&cluster, "csi", "See what it does"));
    assert!(
        shown.contains("500Gi (on the StorageClass)") && shown.contains("Filling"),
        "{shown}"
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_commands_for_a_full_local_disk_work_as_they_are_printed() {
    let cluster = Cluster::new(None);
    cluster.sh("volume a xfs; fill a.mnt 1");
    cluster.bound("data", "a.mnt");
    start_both(&cluster, "");
    cluster.until_reason("data", "Full");

    cluster.sh("resize a 2G");
    cluster.follow(&commands(
        &cluster,
        "full-disk",
        "A local volume on a disk of its own",
    ));

    cluster.until_capacity("data", "2Gi");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_commands_for_a_full_lv_and_a_root_disk_work_as_they_are_printed() {
    let (cluster, guest) = (Cluster::new(None), Lab::guest());
    guest.sh("disk a 4G; group vg a");
    cluster.bound_lv(&guest, "data", "xfs", "-L 1G vg");
    guest.sh("fill data 1");
    cluster.start_secure_coordinator("--insecure-loopback");
    cluster.connect(&guest);
    guest.sh(&cluster.agent_command(""));
    cluster.until_reason("data", "Full");

    cluster.follow(&commands(&cluster, "full-disk", "A local volume on LVM"));

    cluster.until_capacity("data", "2Gi");

    guest
        .sh("lvcreate -qq -L 512M -n root vg; format /dev/vg/root ext4; mounted /dev/vg/root root");
    guest.sh("mkdir root/proc; mounted /proc root/proc --bind");
    let on_root = commands(&cluster, "full-disk", "A node's root disk, or a plain host");
    guest.sh(&format!("VOLGROW_HOST_ROOT=root {on_root}"));
    assert!(guest.df("root") > GIB);
}
