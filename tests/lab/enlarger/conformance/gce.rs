use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Service, run};
use crate::{
    enlarger::{
        proxy::{Fault, Proxy},
        servers::gce::{Cloud, PROJECT, error, settings},
        set_provider_id,
        staged::Staged,
    },
    harness::cluster::Cluster,
};

struct Gce<'a> {
    cluster: &'a Cluster,
    cloud: Arc<Mutex<Cloud>>,
    proxy: Proxy,
}

impl Service for Gce<'_> {
    const READ: &'static str = "instances/conforming";
    const ENLARGE: &'static str = "/resize";
    const SNAPSHOT: Option<&'static str> = Some("createSnapshot");

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn settings(&self) -> (String, String) {
        let (variables, flags) = settings(self.cluster, &self.proxy);
        (variables, flags.replace("--max-disk-size 20Gi", ""))
    }

    fn disk(&self) -> Value {
        json!({ "serial": "gcedata" })
    }

    fn tag(&self) {
        self.cloud.lock().disk["labels"] = json!({ "volgrow-enlarge": "true" });
    }

    fn share(&self, is_shared: bool) {
        self.cloud.lock().disk["accessMode"] = json!(if is_shared {
            "READ_WRITE_MANY"
        } else {
            "READ_WRITE_SINGLE"
        });
    }

    fn expire_token(&self) {
        self.cloud.lock().token += "-renewed";
    }

    fn throttled(&self) -> Fault {
        let (status, body) = error(403, "rateLimitExceeded");
        Fault::Answer(status, body)
    }

    fn nothing_found(&self) -> Fault {
        Fault::Answer(200, "{}".to_owned())
    }

    fn size_in_gib(&self) -> u64 {
        self.cloud.lock().disk["sizeGb"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    fn snapshots(&self) -> usize {
        self.cloud.lock().snapshots.len()
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn gce_conforms() {
    let node = Staged::new(&["data"]);
    let disk = json!({ "id": "7", "sizeGb": "1", "status": "READY", "users": [format!("{PROJECT}/zones/z/instances/conforming")] });
    let cloud = Arc::new(Mutex::new(Cloud::new(&node.cluster, disk)));
    let behind = cloud.clone();
    let gce = Gce {
        cluster: &node.cluster,
        cloud,
        proxy: Proxy::start(None, move |request| behind.lock().answer(request)),
    };
    set_provider_id(&node.cluster, "gce://lab/z/conforming");
    run(&node, &gce);

    let calls = gce.proxy.asked("/resize");
    assert_eq!(
        calls[3].path, calls[4].path,
        "a repeated call has the same requestId"
    );
    assert_eq!(gce.cloud.lock().violations, [""; 0]);
}
