//! On a CSI volume. The test plays the driver and the kubelet.

use std::{thread, time::Duration};

use serde_json::json;

use super::{AUTOGROW, load::Postgres};
use crate::{
    cluster::csi::{node_flags, set_status, start_raiser, with_csi_volume},
    harness::{GIB, cluster::Cluster},
};

const DRIVER_TAKES: Duration = Duration::from_secs(20);

fn requested(cluster: &Cluster) -> String {
    let request = cluster.claim("data")["spec"]["resources"]["requests"]["storage"].take();
    request.as_str().unwrap().to_owned()
}

fn bytes(cluster: &Cluster, quantity: &str) -> u64 {
    cluster.number(&format!("numfmt --from auto {quantity}"))
}

/// As with a real driver, a request that is raised again meanwhile waits for its own turn.
fn expand(cluster: &Cluster, size: &str) {
    let storage = json!({ "storage": size });
    set_status(
        cluster,
        &json!({
            "allocatedResources": storage, "allocatedResourceStatuses": { "storage": "ControllerResizeInProgress" },
            "conditions": [{ "type": "Resizing", "status": "True" }],
        }),
    );
    thread::sleep(DRIVER_TAKES);
    cluster.sh(&format!("resize a {}", bytes(cluster, size)));
    cluster.patch_pv("data", &json!({ "spec": { "capacity": storage } }));
    cluster.sh("xfs_growfs data/");
    set_status(
        cluster,
        &json!({
            "capacity": storage, "allocatedResourceStatuses": null,
            "conditions": [{ "type": "Resizing", "$patch": "delete" }],
        }),
    );
}

#[test]
#[ignore = "needs root: run tests/postgres"]
fn a_load_never_fills_a_volume_whose_driver_takes_20_seconds() {
    let cluster = with_csi_volume(None);
    let postgres = Postgres::start(&cluster);
    cluster.annotate_class(AUTOGROW);
    start_raiser(&cluster, "--raise-requests");
    cluster.start_agent(&node_flags(&cluster));
    cluster.until_claim("data", "/volgrow/status", "True");

    let load = postgres.load_paced(4 * GIB, DRIVER_TAKES);
    let mut provided = requested(&cluster);
    while load.is_running() {
        let wanted = requested(&cluster);
        if wanted != provided {
            expand(&cluster, &wanted);
            provided = wanted;
        }
        thread::sleep(Duration::from_millis(250));
    }

    let outcome = load.finish();
    outcome.check_sizes(GIB, bytes(&cluster, &requested(&cluster)));
}
