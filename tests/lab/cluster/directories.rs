//! PVs that are directories on a shared filesystem, in the shapes that their provisioners make.

use serde_json::{Value, json};

use crate::harness::{
    GIB, Lab, MIB,
    cluster::{Cluster, Provisioner},
    eventually,
};

const SHAPES: [(&str, Provisioner); 3] = [
    ("host", Provisioner::LocalPath),
    ("k3s", Provisioner::K3s),
    ("ebs", Provisioner::OpenEbs),
];

#[test]
#[ignore = "needs root: run tests/run"]
fn a_raised_claim_completes_once_its_space_is_free_and_shows_no_use_but_its_own() {
    let cluster = Cluster::new(Some("auto"));
    cluster.sh("volume a xfs 3G");
    for (name, shape) in SHAPES {
        cluster.bound_directory(&cluster, &format!("a.mnt/{name}"), shape, "100Mi");
    }
    cluster.start_secure_coordinator("");
    cluster.start_secure_agent();

    for (name, _) in SHAPES {
        cluster
            .plugin(&format!("resize pvc/{name} 1000Mi --yes --wait"))
            .is(0, "done");
        cluster.until_capacity(name, "1000Mi");
    }
    assert_eq!(cluster.claim("k3s")["volgrow"]["status"], "True");
    let listed: Value = serde_json::from_str(&cluster.volgrow("status -o json").stdout).unwrap();
    assert!(
        listed[0]["usedBytes"].is_null() && listed[0]["state"] == "Ready",
        "{listed}"
    );
    cluster
        .volgrow("describe k3s")
        .is(0, "used by all that share it");

    cluster.sh("fill a.mnt 10");
    cluster.request("k3s", "1500Mi");
    cluster.until_reason("k3s", "WaitingForDisk");
    cluster.assert_capacity("k3s", "1000Mi");
    cluster.sh("rm a.mnt/filler.*");
    cluster.until_capacity("k3s", "1500Mi");

    cluster.request("ebs", "4Gi");
    let status = cluster.until_findings("ebs", &["WaitingForDisk", "SharedFilesystem"]);
    cluster.sh(&format!("resize a {}", status["wants"][0]["toBytes"]));
    cluster.until_capacity("ebs", "4Gi");
    cluster.assert_capacity("host", "1000Mi");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn on_the_root_disk_a_request_needs_only_a_mode_and_growth_needs_the_flag() {
    let cluster = Cluster::new(Some("auto"));
    cluster.sh("volume a xfs 2G");
    for (name, shape) in SHAPES {
        cluster.bound_directory(&cluster, &format!("a.mnt/{name}"), shape, "100Mi");
    }
    // This one may be a mount point whose disk is missing.
    cluster.sh("mkdir a.mnt/static");
    cluster.bound("static", "a.mnt/static");
    cluster.request("static", "1100Mi");
    cluster.start("--kubelet-dir $PWD/a.mnt");

    for (name, _) in SHAPES {
        cluster.request(name, "500Mi");
        cluster.until_capacity(name, "500Mi");
        assert_eq!(
            cluster.until_findings(name, &["NodeFilesystem"])["phase"],
            "Ready"
        );
    }
    assert_eq!(
        cluster.until_findings("static", &["NodeFilesystem"])["phase"],
        "Refused"
    );
    cluster.assert_capacity("static", "1Gi");

    cluster.sh("resize a 4G");
    cluster.request("k3s", "3Gi");
    cluster.until_findings("k3s", &["NodeFilesystem", "WaitingForDisk"]);
    assert!(cluster.df("a.mnt") < 2 * GIB);
    cluster.sh("signal agent TERM; finish agent");
    cluster.start_agent("--kubelet-dir $PWD/a.mnt --allow-node-filesystem");
    cluster.until_capacity("k3s", "3Gi");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn extents_are_taken_only_with_every_pvs_consent_once_for_a_set_and_then_by_autogrow() {
    let (cluster, guest) = (Cluster::new(Some("auto")), Lab::guest());
    guest.sh("disk a 8G; group vg a; lvcreate -qq -L 1G -n data vg; format /dev/vg/data ext4; mounted /dev/vg/data mnt");
    cluster.bound_directory(&guest, "mnt/aaa", Provisioner::LocalPath, "1Gi");
    for name in ["data-db-0", "data-db-1"] {
        cluster.bound_directory(&guest, &format!("mnt/{name}"), Provisioner::K3s, "1Gi");
    }
    cluster.apply([cluster.set_object("db", 2)]);
    cluster.annotate_class("volgrow.io/max-size=4Gi");
    cluster.start_in_guest(&guest, "");

    cluster
        .plugin("resize statefulset/db 2Gi --yes")
        .is(0, "Done");
    cluster.until_event("data-db-0", "must have volgrow.io/grow-shared");
    assert_eq!(guest.size("/dev/vg/data"), GIB);

    cluster.annotate_class("volgrow.io/grow-shared=true");
    cluster.until_capacity("data-db-0", "2Gi");
    cluster.until_capacity("data-db-1", "2Gi");
    let size = guest.size("/dev/vg/data");
    assert!((2 * GIB..2400 * MIB).contains(&size), "{size}");

    // The filesystem is still watched when some of its directories have gone. A claim's ceiling is not the filesystem's.
    cluster.annotate_class("volgrow.io/autogrow=true");
    cluster.kubectl("annotate pvc data-db-1 volgrow.io/max-size=2Gi");
    cluster.kubectl(&format!(
        "annotate pv {} volgrow.io/max-size=3Gi",
        cluster.pv_name("data-db-1")
    ));
    guest.sh("rmdir mnt/aaa mnt/data-db-0");
    cluster.annotate_class("volgrow.io/autogrow-increase=2Gi");
    cluster.until_reason("data-db-0", "NotMounted");
    guest.sh("fill mnt 5");
    cluster.until_reason("data-db-1", "PolicyLimitReached");
    assert_eq!(guest.size("/dev/vg/data"), 3 * GIB);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn neither_a_stream_of_new_pvs_nor_a_claim_that_cannot_be_read_holds_up_a_shared_filesystem() {
    let cluster = Cluster::disposable();
    cluster.annotate_class("volgrow.io/mode=auto volgrow.io/autogrow=true volgrow.io/grow-shared=true volgrow.io/max-size=10Gi");
    cluster.sh("volume a xfs");
    for name in ["open", "hidden"] {
        cluster.bound_directory(
            &cluster,
            &format!("a.mnt/{name}"),
            Provisioner::K3s,
            "100Mi",
        );
    }
    let only_one_claim = json!([
        { "op": "replace", "path": "/rules/0/resources", "value": ["persistentvolumes"] },
        { "op": "add", "path": "/rules/-", "value": {
            "apiGroups": [""], "resources": ["persistentvolumeclaims"], "resourceNames": ["open"], "verbs": ["list", "watch"],
        } },
    ]);
    cluster.kubectl(&format!(
        "patch clusterrole volgrow-agent --type json -p '{only_one_claim}'"
    ));
    cluster.start("");
    cluster.until_event(
        "open",
        &format!(
            "cannot read the claim of the PV {}",
            cluster.pv_name("hidden")
        ),
    );

    // Each look at the outcome comes after another PV, whose claim cannot be read either.
    let mut count = 0;
    let mut amid_new_pvs = |what: &str, has_happened: &dyn Fn() -> bool| {
        eventually(what, || {
            count += 1;
            let path = cluster.sh(&format!(
                "mkdir a.mnt/new{count}; realpath a.mnt/new{count}"
            ));
            cluster.apply(cluster.provisioned(
                &format!("new{count}"),
                &path,
                Provisioner::K3s,
                "100Mi",
            ));
            (count > 3 && has_happened()).then_some(())
        });
    };
    cluster.sh("fill a.mnt 2");
    amid_new_pvs("the shortage to show", &|| {
        cluster.pv("open").to_string().contains("RunningShort")
    });
    cluster.sh("resize a 3G");
    amid_new_pvs("the filesystem to grow", &|| cluster.df("a.mnt") > 2 * GIB);
}
