//! Which machine this host is, by what it can see itself. As with a node's word, the provider has to confirm that.

use std::path::Path;

use crate::{
    enlarge::{
        case::NodeIdentity,
        metered::Metered,
        provider::{Caveat, Description, Failure, Provider, Target},
    },
    host::block::sysfs,
    model::Bytes,
};

/// A provider whose every call is about this machine.
pub struct ForThisMachine(pub Metered);

fn text(path: &str) -> Option<String> {
    sysfs::read(Path::new(path)).ok().flatten()
}

impl ForThisMachine {
    async fn here(&self, target: &Target) -> Result<Target, Failure> {
        // EC2's firmware has the instance's ID. Compute Engine tells only through its metadata server.
        let instance =
            text("/sys/class/dmi/id/board_asset_tag").filter(|tag| tag.starts_with("i-"));
        let by_firmware = instance.map(|id| format!("aws:////{id}"));
        Ok(Target {
            node: NodeIdentity {
                name: text("/proc/sys/kernel/hostname").unwrap_or_default(),
                provider_id: self
                    .0
                    .in_time(self.0.provider.own_provider_id())
                    .await?
                    .or(by_firmware),
                system_uuid: text("/sys/class/dmi/id/product_uuid"),
            },
            disk: target.disk.clone(),
            counts_snapshots: target.counts_snapshots,
        })
    }
}

impl Provider for ForThisMachine {
    async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        self.0.describe(&self.here(target).await?).await
    }

    async fn snapshot(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
    ) -> Result<Caveat, Failure> {
        self.0.snapshot(&self.here(target).await?, disk, id).await
    }

    async fn enlarge(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
        to: Bytes,
    ) -> Result<Bytes, Failure> {
        self.0
            .enlarge(&self.here(target).await?, disk, id, to)
            .await
    }
}
