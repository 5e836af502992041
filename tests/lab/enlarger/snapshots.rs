//! `snapshot-first`: whenever a volume on the disk has asked for it, an enlargement has a fresh snapshot.

use serde_json::{Value, json};

use super::{MAY_ENLARGE, calls, on_a_loop_device, staged::Staged, start_exec, write_program};
use crate::harness::cluster::Cluster;

/// Has the volume's first enlargement refused after its snapshot. Returns its request.
fn refused_once(node: &Staged, volume: &str) -> Value {
    node.cluster.sh("echo 'exit 1' >before.enlarge");
    let request = node.request(volume, volume, 1, 2);
    assert_eq!(node.ask(volume, &request).0, "ProviderRefused");
    node.cluster.sh("rm before.enlarge");
    request
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_snapshot_that_was_deleted_is_taken_again_and_one_that_is_there_is_not() {
    let node = Staged::new(&["kept", "deleted", "counted"]);
    let cluster = &node.cluster;
    cluster.annotate_class("volgrow.io/snapshot-first=true");
    node.start("enlarger", "");
    for (volume, meanwhile, bill) in [
        ("kept", "true", "kept 2Gi"),
        (
            "deleted",
            "rm deleted.snapshot.*",
            "deleted snapshot, deleted 2Gi",
        ),
        (
            "counted",
            "rm counted.snapshot.*",
            "counted snapshot, counted 2Gi",
        ),
    ] {
        if volume == "counted" {
            cluster.sh(r#"echo 'echo ", \"snapshots\": $(find . -name "$disk.snapshot.*" | wc -l)" >extra' >before.describe"#);
        }
        let request = refused_once(&node, volume);
        cluster.sh(&format!(": >bill; {meanwhile}"));
        let refusal = node.hold(&request);
        cluster
            .plugin(&format!("approve {volume} --yes"))
            .is(0, "is approved");
        node.until_decided(volume, &request, &refusal);
        assert_eq!(node.bill(), bill);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_record_of_an_earlier_release_keeps_its_counts_and_its_weeks_old_snapshot_does_not_serve() {
    let node = Staged::new(&["data"]);
    let cluster = &node.cluster;
    cluster.annotate_class("volgrow.io/snapshot-first=true volgrow.io/max-size=6Gi");
    let (name, uid) = (
        cluster.pv_name("data"),
        cluster.pv("data")["metadata"]["uid"].take(),
    );
    let (then, gib) = ("2020-01-02T03:04:05Z", |count: u64| count << 30);
    let change = json!({ "at": then, "fromBytes": gib(1), "toBytes": gib(4) });
    let record = json!({
        "version": 1, "node": cluster.node, "disk": "a", "worker": null, "question": null,
        "intent": {
            "id": "call", "providerDisk": "a", "fromBytes": gib(4), "toBytes": gib(6), "case": "c", "call": "Refused", "refusals": 1, "at": then,
            "volumes": [{ "name": name, "uid": uid, "diskBytes": gib(4), "reached": gib(4), "reaches": gib(6) }],
            "snapshot": { "id": "old", "isTaken": true },
        },
        "hold": { "stage": "ProviderRefused", "message": "No.", "at": then, "until": then, "repeats": 0, "case": "c" },
        "changes": [change], "snapshots": 2, "reached": { uid.as_str().unwrap(): gib(4) },
    });
    let digest = cluster.sh(&format!(
        "printf '{} a' | sha256sum | cut -c1-16",
        cluster.node
    ));
    cluster.kubectl(&format!(
        "-n volgrow create configmap volgrow-disk-{digest} --from-literal 'record.json={record}'"
    ));
    cluster.kubectl(&format!("-n volgrow label configmap volgrow-disk-{digest} app.kubernetes.io/name=volgrow app.kubernetes.io/component=disk"));
    cluster.sh(&format!("touch a.snapshot.old; echo {} >a.size", gib(4)));
    let request = node.shortage("data", "a", 4, 9);
    node.report("data", &request);
    node.start("enlarger", "");

    node.until_decided("data", &request, &record["hold"]);
    assert_eq!(node.bill(), "a snapshot, a 6Gi");
    let now = node.record(&request);
    assert_eq!(
        [&now["changes"][0], &now["snapshots"]],
        [&change, &json!(3)]
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_deleted_class_still_has_its_snapshots_until_the_pv_says_otherwise() {
    let cluster = on_a_loop_device(Some("auto"));
    let annotate =
        |what: &str| cluster.kubectl(&format!("annotate pv {} {what}", cluster.pv_name("data")));
    annotate(&format!(
        "{MAY_ENLARGE} volgrow.io/mode=auto volgrow.io/autogrow=true"
    ));
    cluster.annotate_class("volgrow.io/snapshot-first=true");
    cluster.until_pv("data", "/volgrow/classRestrictions/snapshotFirst", "true");
    cluster.kubectl(&format!("delete storageclass {}", cluster.name));

    start_exec(&cluster, "");
    cluster.sh("fill a.mnt 5");
    cluster.until_capacity("data", "2Gi");
    assert_eq!(calls(&cluster, "snapshot").len(), 1);
    annotate("volgrow.io/snapshot-first=false");
    cluster.sh("fill a.mnt 5");
    cluster.until_capacity("data", "3Gi");
    assert_eq!(calls(&cluster, "snapshot").len(), 1);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_volume_that_is_not_mounted_has_its_snapshot_unless_the_disk_has_no_room_for_it() {
    let cluster = Cluster::new(Some("auto"));
    write_program(&cluster);
    cluster.sh("volume whole xfs; disk a 2G; partition a 'label: gpt' ,1G ,; format a1 xfs; format a2 xfs; mounted a2 data");
    for (name, path) in [("idle", "idle"), ("data", "data"), ("whole", "whole.mnt")] {
        cluster.bound(name, path);
    }
    cluster.annotate_class(MAY_ENLARGE);
    let precious = cluster.pv_name("idle");
    cluster.kubectl(&format!(
        "annotate pv {precious} volgrow.io/snapshot-first=true"
    ));
    cluster.start("");
    cluster.until_reason("idle", "NotMounted");
    start_exec(&cluster, "");

    for name in ["data", "whole"] {
        cluster.request(name, "2Gi");
        cluster.until_event(name, "DiskEnlarged");
    }
    let snapshots = calls(&cluster, "snapshot");
    let disks: Vec<_> = snapshots.iter().map(|call| &call["id"]).collect();
    assert_eq!(disks, ["a.img"]);
}
