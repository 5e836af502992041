//! From the new size in `df` to a watcher's sight of it on the PV, which is written after the claim.

use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

use crate::{
    harness::{MIB, cluster::Cluster},
    measure::{self, Disk, interleaved},
};

pub fn run() {
    println!("from a grown filesystem to its PV and claim, over TLS and a real API server");
    let cluster = Cluster::new(Some("auto"));
    let mut disk = Disk::several(&cluster, "a", 1).remove(0);
    cluster.bound("grown", "a0.mnt");
    let mut bare = cluster.pv_object("bare", "");
    (bare["spec"]["local"], bare["spec"]["nfs"]) =
        (json!(null), json!({ "server": "nfs.test", "path": "/" }));
    cluster.apply([bare, cluster.claim_object("bare")]);
    cluster.start_secure_coordinator("");
    cluster.start_secure_agent();
    cluster.until_claim("grown", "/volgrow/status", "True");

    let runtime = measure::runtime();
    let client = runtime.block_on(measure::client(&cluster));
    let (volumes, claims) = (
        Api::<PersistentVolume>::all(client.clone()),
        Api::<PersistentVolumeClaim>::namespaced(client, &cluster.name),
    );
    let mut seen = watcher(volumes.clone(), Default::default())
        .applied_objects()
        .boxed();
    runtime.block_on(seen.next());
    let mut bare_mib = 1025;
    interleaved(300, ["volgrow", "the two bare patches"], |side| {
        std::thread::sleep(Duration::from_millis(30));
        let (name, size, started) = if side == 0 {
            let size = disk.prepare(64 * MIB);
            disk.resize();
            disk.await_growth();
            ("grown", size, Instant::now())
        } else {
            bare_mib += 64;
            let (started, capacity) = (
                Instant::now(),
                json!({ "capacity": { "storage": format!("{bare_mib}Mi") } }),
            );
            runtime.block_on(async {
                claims
                    .patch_status(
                        "bare",
                        &PatchParams::default(),
                        &Patch::Merge(json!({ "status": capacity })),
                    )
                    .await
                    .unwrap();
                volumes
                    .patch(
                        &cluster.pv_name("bare"),
                        &PatchParams::default(),
                        &Patch::Merge(json!({ "spec": capacity })),
                    )
                    .await
                    .unwrap();
            });
            ("bare", bare_mib * MIB, started)
        };
        let wanted = (
            Some(cluster.pv_name(name)),
            if size % (1 << 30) == 0 {
                format!("{}Gi", size >> 30)
            } else {
                format!("{}Mi", size >> 20)
            },
        );
        let states = |volume: PersistentVolume| {
            (
                volume.metadata.name,
                volume.spec.unwrap().capacity.unwrap()["storage"].0.clone(),
            )
        };
        while states(runtime.block_on(seen.next()).unwrap().unwrap()) != wanted {}
        started.elapsed()
    });
}
