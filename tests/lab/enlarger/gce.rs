//! Against a Compute Engine of our own.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{
    MAY_ENLARGE, assert_hidden, fails_to_start, forget_purchases,
    proxy::{Fault, Proxy, Request},
    retry,
    servers::gce::{Cloud, PROJECT, TOKEN, error, settings},
    set_provider_id,
    staged::Staged,
    until_detail, until_said,
};
use crate::harness::{Attachment, GIB, Lab, cluster::Cluster, eventually};

#[test]
#[ignore = "needs root: run tests/matrix"]
fn only_a_labelled_unshared_disk_is_enlarged_once_and_all_traffic_follows_the_discovery_document() {
    let (cluster, guest) = (Cluster::new(None), Lab::guest());
    forget_purchases(&cluster);
    let user = |name| format!("{PROJECT}/zones/z/instances/{name}");
    let cloud = Arc::new(Mutex::new(Cloud::new(
        &cluster,
        json!({ "id": "7", "sizeGb": "1", "status": "READY", "type": format!("{PROJECT}/zones/z/diskTypes/hyperdisk-balanced"), "users": [user("vm"), user("other")] }),
    )));
    let behind = cloud.clone();
    let proxy = Proxy::start(None, move |request| behind.lock().answer(request));
    let (variables, flags) = settings(&cluster, &proxy);
    let fault = |(status, body)| Fault::Answer(status, body);
    proxy.once("snapshots", fault(error(403, "forbidden")));
    assert!(fails_to_start(&cluster, &variables, &flags).contains("403 Forbidden: Its words."));
    cluster.start_enlarger("enlarger", &variables, &flags);

    guest.plug_as("a", GIB, Attachment::Scsi, "gcedata");
    guest.sh("format a ext4; mounted a data");
    set_provider_id(&cluster, "gce://lab/z/vm");
    cluster.bound_in(&guest, "data");
    cluster.annotate_class(&format!("{MAY_ENLARGE} volgrow.io/snapshot-first=true"));
    cluster.request("data", "2Gi");
    cluster.start_in_guest(&guest, "");
    until_detail(
        &cluster,
        "data",
        "ProviderRefused",
        "does not have the label",
    );
    cloud.lock().disk["labels"] = json!({ "volgrow-enlarge": "true" });
    retry(&cluster);
    until_detail(&cluster, "data", "ProviderRefused", "instances/vm alone");

    cloud.lock().disk["users"] = json!([user("vm")]);
    let failed = json!({ "selfLink": "", "status": "DONE", "error": { "errors": [{ "code": "QUOTA_EXCEEDED", "message": "Its words." }] } });
    proxy.once("createSnapshot", Fault::Slow(1));
    proxy.once("/resize", fault(error(403, "rateLimitExceeded")));
    proxy.once("/resize", Fault::Answer(200, failed.to_string()));
    retry(&cluster);
    until_detail(
        &cluster,
        "data",
        "ProviderRefused",
        "QUOTA_EXCEEDED: Its words.",
    );
    proxy.once("/resize", Fault::LostReply);
    retry(&cluster);

    for (count, size, place) in [(0, 2, "zones/z"), (1, 3, "regions/r")] {
        cloud.lock().place = place;
        cluster.request("data", &format!("{size}Gi"));
        let call = eventually("a resize", || {
            proxy.passed("/resize").into_iter().nth(count)
        });
        assert!(
            call.path
                .contains(&format!("{place}/disks/data-disk/resize?requestId="))
        );
        guest.enlarge(
            "a",
            cloud.lock().disk["sizeGb"]
                .as_str()
                .unwrap()
                .parse::<u64>()
                .unwrap()
                * GIB,
        );
        cluster.until_capacity("data", &format!("{size}Gi"));
    }
    cluster.request("data", "4Gi");
    until_said(&cluster, "data", "EnlargementDelayed", "no more changes");

    proxy.assert_faults_struck();
    assert_hidden(&cluster, TOKEN);
    let cloud = cloud.lock();
    assert_eq!(
        (
            proxy.passed("/resize").len(),
            cloud.snapshots.len(),
            &cloud.violations
        ),
        (2, 2, &Vec::new())
    );
    let misspelt = Request {
        body: json!({ "size": "1" }).to_string(),
        ..proxy.passed("/resize").remove(0)
    };
    assert!(cloud.discovery.method_of(&misspelt).is_err());
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_disk_of_terraforms_is_refused_until_its_label_says_that_the_size_is_ignored() {
    let node = Staged::new(&["data"]);
    let cluster = &node.cluster;
    let cloud = Arc::new(Mutex::new(Cloud::new(
        cluster,
        json!({ "id": "7", "sizeGb": "1", "status": "READY", "users": [format!("{PROJECT}/zones/z/instances/staged")] }),
    )));
    let behind = cloud.clone();
    let proxy = Proxy::start(None, move |request| behind.lock().answer(request));
    let (variables, flags) = settings(cluster, &proxy);
    set_provider_id(cluster, "gce://lab/z/staged");
    cluster.start_enlarger("enlarger", &variables, &flags);
    let ask = |to, labels: Value| {
        cloud.lock().disk["labels"] = labels;
        let mut request = node.request("data", "gcedata", 1, to);
        request["disk"]["serial"] = json!("gcedata");
        node.ask("data", &request);
        (
            proxy.passed("/resize").len(),
            node.hold(&request)["detail"].to_string(),
        )
    };

    let (resizes, detail) = ask(
        2,
        json!({ "volgrow-enlarge": "true", "goog-terraform-provisioned": "true" }),
    );
    assert_eq!(resizes, 0);
    assert!(detail.contains("volgrow-size-ignored=true"), "{detail}");

    // Of a boot disk, only the instance has Terraform's label.
    let boot_disk = json!({ "deviceName": "gcedata", "boot": true, "source": format!("{PROJECT}/zones/z/disks/data-disk") });
    let instance =
        json!({ "labels": { "goog-terraform-provisioned": "true" }, "disks": [boot_disk] });
    proxy.once("instances/staged", Fault::Answer(200, instance.to_string()));
    assert_eq!(ask(3, json!({ "volgrow-enlarge": "true" })).0, 0);

    let ignored = json!({ "volgrow-enlarge": "true", "goog-terraform-provisioned": "true", "volgrow-size-ignored": "true" });
    assert_eq!(ask(4, ignored).0, 1);
}
