//! A set that is installed again before its kept volumes have been reserved.

use serde_json::json;

use super::kept::{POLICY, follow, install, until_kept, with_set};
use crate::harness::{cluster::Cluster, eventually};

const WARNING: &str = "KeptDataNotAttached";

/// Empty volumes that Kubernetes would delete, and that nothing asks to keep.
fn add_empty_volumes(cluster: &Cluster, names: &[&str]) {
    cluster.apply(names.iter().map(|name| {
        let mut pv = cluster.pv_object(name, name);
        pv["spec"]["persistentVolumeReclaimPolicy"] = json!("Delete");
        pv
    }));
}

/// The controller is away meanwhile, so that Kubernetes' binder is first every time.
fn uninstall_unseen(cluster: &Cluster) {
    cluster.sh("signal controller KILL; finish controller");
    cluster.kubectl("delete statefulset,pvc --all");
    eventually("the old pods to go", || {
        cluster.kubectl("get pods -o name").is_empty().then_some(())
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn claims_that_got_empty_volumes_are_warned_and_the_command_brings_the_data_back() {
    let (cluster, old) = with_set("Retain");
    cluster.kubectl("scale statefulset db --replicas 2");
    until_kept(&cluster, &old[2], "Stale");
    uninstall_unseen(&cluster);
    cluster.annotate_class("volgrow.io/keep-");
    add_empty_volumes(&cluster, &["d", "e", "f"]);
    let empty = install(&cluster, "db", 3, "Retain");

    cluster.start_controller("");

    let warnings = [0, 1].map(|ordinal| {
        let warning = cluster.until_event(&format!("data-db-{ordinal}"), WARNING);
        assert!(
            warning.contains(&cluster.pv_name(&old[ordinal])),
            "{warning}"
        );
        warning
    });
    until_kept(&cluster, &old[2], "Released");
    let rehearsal = cluster.plugin("reattach statefulset/db --dry-run");
    assert!(!rehearsal.is(0, "dry run").stdout.contains("kubectl delete"));

    let reattached = follow(&cluster, &warnings[0]);
    // The controller has seen the reservations once it has got to the volumes that are kept with them.
    for volume in &empty[..2] {
        until_kept(&cluster, volume, "Member");
    }
    follow(&cluster, &reattached);

    for ordinal in [0, 1] {
        until_kept(&cluster, &old[ordinal], "Member");
        let claim = cluster.until_claim(&format!("data-db-{ordinal}"), "/status/phase", "Bound");
        assert_eq!(claim["spec"]["volumeName"], cluster.pv_name(&old[ordinal]));
        until_kept(&cluster, &empty[ordinal], "Released");
    }
    // The replica that had been scaled away keeps its new volume, and its stale data is offered to nobody.
    until_kept(&cluster, &old[2], "Released");
    let untouched = cluster.pv(&empty[2]);
    assert!(
        untouched["status"]["phase"] == "Bound" && untouched.pointer(POLICY).unwrap() == "Delete"
    );
    cluster
        .plugin("reattach statefulset/db --yes")
        .is(3, "already bound elsewhere");
    assert_eq!(cluster.warnings(), format!("{WARNING} {WARNING}"));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn claims_that_wait_for_a_volume_are_warned_and_the_command_binds_them() {
    let (cluster, old) = with_set("Retain");
    uninstall_unseen(&cluster);
    cluster.start_controller("");
    for volume in &old {
        until_kept(&cluster, volume, "Released");
    }
    cluster.apply([cluster.set_object("db", 3)]);

    follow(&cluster, &cluster.until_event("data-db-2", WARNING));

    for (ordinal, volume) in old.iter().enumerate() {
        cluster.until_claim(
            &format!("data-db-{ordinal}"),
            "/spec/volumeName",
            cluster.pv_name(volume),
        );
    }
}
