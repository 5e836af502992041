//! From a path to a grown volume: [`locate`] it, [`discover`] its stack, then [`run`] the plan,
//! one step at a time, measuring before and after each.

mod apply;
mod discover;
mod idle;
mod locate;
mod partition;
mod run;

use std::{io, time::Duration};

pub use discover::discover;
pub use locate::{Access, Location, Locator, NodeRules, Target, Trust};
pub use run::{Observer, Pass, Scope, run};

use crate::{
    host::{self, Host},
    model::{Bus, DeviceId, Finding, Layer, Need, Reason, Stack},
};

/// The disks under a volume that may have grown without saying so.
pub fn silent_disks(stack: &Stack) -> Vec<(DeviceId, Bus)> {
    let silent = |disk: &crate::model::Device| match &disk.layer {
        Layer::Disk(about) if about.bus != Bus::Other => Some((disk.id, about.bus)),
        _ => None,
    };
    stack.disks().filter_map(silent).collect()
}

/// Rescans a volume's disks, and measures it again if it has any that need that.
pub fn rescan(host: &Host, target: &Target, stack: Stack) -> Result<Stack, Finding> {
    let disks = silent_disks(&stack);
    if disks.is_empty() {
        return Ok(stack);
    }
    host::rescan::rescan(host, disks, Duration::from_secs(10));
    discover(host, target)
}

/// Names an error's cause where it has a name, and otherwise calls it `fallback`.
fn explain(error: host::Error, fallback: Reason) -> Finding {
    match error {
        host::Error::MissingTool(tool) => Need::Tool(tool).finding(),
        host::Error::Unsupported(what) => {
            Finding::new(Reason::UnsupportedFilesystem, format!("{what}. Grow it by hand."))
        }
        host::Error::Changed(what) => {
            Finding::new(Reason::VolumeChanged, format!("{what}, so it was left alone. Try again."))
        }
        host::Error::Busy(what) => {
            Finding::new(Reason::DeviceBusy, format!("{what}. Try again when that has finished."))
        }
        host::Error::Io { ref source, .. } if source.kind() == io::ErrorKind::PermissionDenied => Finding::new(
            Reason::MissingCapability,
            format!("{error}. Run volgrow as root, or in a privileged container."),
        ),
        other => Finding::new(fallback, other.to_string()),
    }
}
