//! Where the kubelet mounts CSI, iSCSI and Fibre Channel volumes.

use std::path::{Path, PathBuf};

use crate::{
    cluster::Attached,
    grow::Locator,
    host::Host,
    model::{Finding, Reason, text::sha256},
};

/// The volume's mount point on the node. A Block volume's device is mounted too.
pub fn find(
    host: &Host,
    locator: &Locator,
    name: &str,
    volume: &Attached,
    is_block: bool,
) -> Result<PathBuf, Finding> {
    let first = |pattern: String| locator.kubelet_mounts(&pattern).next();
    let plugin = |kind: &str, directory: &str| {
        first(match is_block {
            true => format!("plugins/kubernetes.io/{kind}/volumeDevices/{directory}/*"),
            false => format!("plugins/kubernetes.io/{kind}/{directory}"),
        })
    };
    let found = match volume {
        Attached::Csi { .. } if is_block => plugin("csi", &format!("publish/{name}")),
        // Not every driver stages its volumes.
        Attached::Csi { driver, handle } => {
            plugin("csi", &format!("{driver}/{}/globalmount", sha256(handle))).or_else(|| {
                let pattern = format!("pods/*/volumes/kubernetes.io~csi/{name}/mount");
                locator
                    .kubelet_mounts(&pattern)
                    .find(|point| !is_another_volume(&host.path(point), handle))
            })
        }
        Attached::Iscsi(directory) => plugin("iscsi", &format!("*/{directory}")),
        Attached::FibreChannel(directory) => plugin("fc", directory),
    };
    let message = "The kubelet has not mounted the volume. It can grow once a pod uses it.";
    found.ok_or_else(|| Finding::new(Reason::NotMounted, message))
}

/// A pod's inline volume gets a directory of the same form, under a name that the tenant chooses.
fn is_another_volume(point: &Path, handle: &str) -> bool {
    std::fs::read(point.with_file_name("vol_data.json")).is_ok_and(|record| {
        !serde_json::from_slice::<serde_json::Value>(&record)
            .is_ok_and(|record| record["volumeHandle"] == handle)
    })
}
