//! `volgrow.io/keep`, `reattach` and `release`.

use serde_json::{Value, json};

use crate::harness::{REPOSITORY, cluster::Cluster, commands_in, eventually, linger};

pub const POLICY: &str = "/spec/persistentVolumeReclaimPolicy";

/// A set `db` on three kept volumes whose policy was Delete, and the volume of each ordinal.
pub fn with_set(when_deleted: &str) -> (Cluster, Vec<String>) {
    with_set_kept_by(when_deleted, |cluster| cluster.start_controller(""))
}

pub fn with_set_kept_by(when_deleted: &str, start: impl Fn(&Cluster)) -> (Cluster, Vec<String>) {
    let cluster = Cluster::new(None);
    cluster.annotate_class("volgrow.io/keep=true");
    cluster.apply(["a", "b", "c"].map(|name| {
        let mut pv = cluster.pv_object(name, name);
        pv["spec"]["persistentVolumeReclaimPolicy"] = json!("Delete");
        pv
    }));
    start(&cluster);
    let volumes = install(&cluster, "db", 3, when_deleted);
    volumes
        .iter()
        .for_each(|volume| until_kept(&cluster, volume, "Member"));
    (cluster, volumes)
}

pub fn install(cluster: &Cluster, name: &str, replicas: u32, when_deleted: &str) -> Vec<String> {
    let mut set = cluster.set_object(name, replicas);
    set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({ "whenDeleted": when_deleted });
    cluster.apply([set]);
    let volume = |ordinal| {
        let claim = format!("data-{name}-{ordinal}");
        cluster.kubectl(&format!("wait --for create pvc/{claim}"));
        let volume =
            cluster.until_claim(&claim, "/status/phase", "Bound")["spec"]["volumeName"].take();
        volume
            .as_str()
            .unwrap()
            .rsplit('-')
            .next()
            .unwrap()
            .to_owned()
    };
    (0..replicas).map(volume).collect()
}

#[track_caller]
pub fn until_kept(cluster: &Cluster, volume: &str, state: &str) {
    let phase = match state {
        "Reserved" => "Available",
        "Released" => "Released",
        _ => "Bound",
    };
    let pv = eventually(&format!("{volume} to be {state}"), || {
        let pv = cluster.pv(volume);
        let record: Value =
            serde_json::from_str(pv["metadata"]["annotations"]["volgrow.io/kept"].as_str()?)
                .unwrap();
        (record["state"] == state && pv["status"]["phase"] == phase).then_some(pv)
    });
    assert!(
        pv.pointer(POLICY).unwrap() == "Retain" && pv["spec"]["claimRef"]["name"].is_string(),
        "{pv}"
    );
}

/// Runs the commands in a message as they stand, agrees to what they ask, and returns what they print.
#[track_caller]
pub fn follow(cluster: &Cluster, message: &str) -> String {
    cluster.sh(&format!(
        "mkdir -p plugins; ln -sf $(command -v volgrow) plugins/kubectl-volgrow
        export PATH=$PWD/plugins:$PATH KUBECONFIG=plane/kubeconfig KUBECACHEDIR=plane/cache
        {{ {}\n}} <<<y",
        commands_in(message)
    ))
}

pub fn uninstall(cluster: &Cluster, volumes: &[String]) {
    cluster.kubectl("delete statefulset,pvc --all");
    volumes
        .iter()
        .for_each(|volume| until_kept(cluster, volume, "Reserved"));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_reinstall_binds_the_same_data_in_whichever_order_set_and_claims_went() {
    let (cluster, volumes) = with_set("Delete");
    let orders = [
        "delete statefulset db",
        "delete pvc,statefulset --all",
        "delete statefulset db --cascade=foreground",
        "delete statefulset db --cascade=orphan; sleep 5; kubectl --kubeconfig plane/kubeconfig -n NAME delete pods,pvc --all",
    ];
    for order in orders {
        cluster.kubectl(&order.replace("NAME", &cluster.name));
        volumes
            .iter()
            .for_each(|volume| until_kept(&cluster, volume, "Reserved"));
        let status = cluster.plugin("status").is(0, "KEPT VOLUME").stdout.clone();
        assert_eq!(
            status
                .lines()
                .filter(|line| line.contains("/data-db-") && line.contains("Reserved"))
                .count(),
            3,
            "{status}"
        );
        eventually("the old pods to go", || {
            cluster.kubectl("get pods -o name").is_empty().then_some(())
        });
        assert_eq!(install(&cluster, "db", 3, "Delete"), volumes);
        volumes
            .iter()
            .for_each(|volume| until_kept(&cluster, volume, "Member"));
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn stale_data_is_never_handed_back_by_itself() {
    let (cluster, volumes) = with_set("Retain");
    cluster.kubectl("scale statefulset db --replicas 2");
    until_kept(&cluster, &volumes[2], "Stale");
    cluster.kubectl("delete pvc data-db-1");
    until_kept(&cluster, &volumes[1], "Released");
    uninstall(&cluster, &volumes[..1]);
    until_kept(&cluster, &volumes[2], "Released");
    cluster.until_event(
        &cluster.pv_name(&volumes[1]),
        "while its StatefulSet lived on",
    );
    assert!(
        cluster
            .until_event(&cluster.pv_name(&volumes[2]), "scaled down")
            .contains("kubectl volgrow reattach")
    );

    cluster
        .plugin("pin --undo data-db-0")
        .is(0, "left Released");
    linger(2);
    until_kept(&cluster, &volumes[0], "Released");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn what_went_unseen_stays_released_until_it_is_reattached_under_any_name() {
    let (cluster, volumes) = with_set("Retain");
    cluster.sh("signal controller KILL; finish controller");
    cluster.kubectl("delete statefulset,pvc --all");
    cluster.start_controller("");
    volumes
        .iter()
        .for_each(|volume| until_kept(&cluster, volume, "Released"));
    cluster.until_event(&cluster.pv_name(&volumes[0]), "did not see it go");

    cluster
        .plugin("reattach statefulset/other --yes")
        .is(3, "no Released volume");
    cluster
        .plugin("reattach statefulset/db --to new --replicas 5")
        .is(3, "there are volumes for 3, and new has 5");
    cluster
        .plugin("reattach statefulset/db --to new --replicas 3 --yes")
        .is(0, "/data-new-2");
    cluster
        .plugin("reattach statefulset/db --to new --replicas 3")
        .is(0, "Nothing to do");
    cluster
        .plugin("release statefulset/db --yes")
        .is(3, "no kept volume");
    assert_eq!(install(&cluster, "new", 3, "Retain"), volumes);
    cluster
        .plugin(&format!(
            "reattach pv/{} --yes",
            cluster.pv_name(&volumes[0])
        ))
        .is(3, "no Released volume");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_new_namespace_of_the_same_name_inherits_nothing() {
    let (cluster, volumes) = with_set("Retain");
    uninstall(&cluster, &volumes);
    cluster.kubectl(&format!("delete namespace {}", cluster.name));
    cluster.kubectl(&format!("create namespace {}", cluster.name));
    cluster.apply([cluster.set_object("db", 3)]);
    cluster.kubectl("wait --for create pvc/data-db-2");
    volumes
        .iter()
        .for_each(|volume| until_kept(&cluster, volume, "Released"));
    linger(2);
    assert_eq!(
        cluster.kubectl("get pvc -o 'jsonpath={..phase}'"),
        "Pending Pending Pending"
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn only_release_or_an_explicit_false_brings_the_former_policy_back() {
    let (cluster, volumes) = with_set("Retain");
    let names: Vec<_> = volumes
        .iter()
        .map(|volume| cluster.pv_name(volume))
        .collect();
    cluster.kubectl(&format!("delete storageclass {}", cluster.name));
    cluster.kubectl(&format!("annotate pv {} volgrow.io/keep=no", names[0]));
    cluster.until_event(&names[0], "Did you mean \"false\"?");
    volumes
        .iter()
        .for_each(|volume| until_kept(&cluster, volume, "Member"));
    cluster.kubectl(&format!(
        "annotate --overwrite pv {} volgrow.io/keep=False",
        names[0]
    ));
    cluster.until_pv(&volumes[0], POLICY, "Delete");

    uninstall(&cluster, &volumes[1..]);
    cluster.plugin(&format!("release pv/{}", names[1])).is(
        3,
        &format!(
            "DELETES the 1Gi volume and the data of {}/data-db-1",
            cluster.name
        ),
    );
    until_kept(&cluster, &volumes[1], "Reserved");
    cluster.plugin("release pvc/data-db-1 --yes").is(0, "Done");
    // Kubernetes tries to delete it, and has no deleter for local volumes.
    assert_eq!(
        cluster
            .until_pv(&volumes[1], "/status/phase", "Failed")
            .pointer(POLICY)
            .unwrap(),
        "Delete"
    );
    cluster
        .plugin(&format!("release pv/{} --yes", names[1]))
        .is(3, "no kept volume");
    until_kept(&cluster, &volumes[2], "Reserved");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn false_on_a_class_deletes_no_volume_whose_claim_has_gone() {
    let (cluster, volumes) = with_set("Retain");
    cluster.kubectl("scale statefulset db --replicas 2");
    until_kept(&cluster, &volumes[2], "Stale");
    cluster.kubectl("delete statefulset db");
    cluster.kubectl("delete pvc data-db-1 data-db-2");
    until_kept(&cluster, &volumes[1], "Reserved");
    until_kept(&cluster, &volumes[2], "Released");

    cluster.annotate_class("volgrow.io/keep=false");

    cluster.until_pv(&volumes[0], POLICY, "Delete");
    let events = [(1, "Reserved"), (2, "Released")].map(|(ordinal, state)| {
        let volume = &volumes[ordinal];
        let event = eventually("the controller to decide", || {
            assert_eq!(cluster.pv(volume).pointer(POLICY).unwrap(), "Retain");
            let events = cluster.events(&cluster.pv_name(volume));
            events
                .into_iter()
                .find(|event| event.starts_with("StillKept"))
        });
        until_kept(&cluster, volume, state);
        event
    });
    assert!(follow(&cluster, &events[1]).contains("DELETES"));
    cluster.until_pv(&volumes[2], POLICY, "Delete");
    assert_eq!(install(&cluster, "db", 2, "Retain"), volumes[..2]);
    cluster.until_pv(&volumes[1], POLICY, "Delete");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_cleanup_script_leaves_no_reservation_for_a_later_namespace_to_take() {
    let (cluster, volumes) = with_set("Retain");
    uninstall(&cluster, &volumes);
    cluster.sh("signal controller KILL; finish controller");
    // Other tests' PVs on this control plane would only make it slow.
    cluster.kubectl("annotate pv -l volgrow.io/node volgrow.io/status-");

    cluster.sh(&format!(
        "KUBECONFIG=plane/kubeconfig KUBECACHEDIR=plane/cache {REPOSITORY}/deploy/uninstall-cleanup"
    ));

    for volume in &volumes {
        until_kept(&cluster, volume, "Released");
    }
    cluster
        .plugin("reattach statefulset/db --yes")
        .is(0, "Done");
    assert_eq!(install(&cluster, "db", 3, "Retain"), volumes);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn deletions_that_arrive_together_after_a_stall_reserve_no_stale_data() {
    let (cluster, volumes) = with_set("Retain");
    cluster.sh("signal controller STOP");
    cluster.kubectl("delete pvc data-db-1");
    cluster.until_pv(&volumes[1], "/status/phase", "Released");
    linger(8);
    cluster.kubectl("delete statefulset,pvc --all");
    cluster.sh("signal controller CONT");
    until_kept(&cluster, &volumes[1], "Released");
    until_kept(&cluster, &volumes[0], "Reserved");
}
