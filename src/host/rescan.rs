//! Asks SCSI and NVMe disks for their size, for those that do not announce it.

use std::{
    collections::HashSet,
    fs,
    path::PathBuf,
    sync::{Arc, Mutex, PoisonError, mpsc},
    thread,
    time::{Duration, Instant},
};

use super::{Context, Host, Result, sysfs::Block};
use crate::model::{Bus, DeviceId};

/// An NVMe rescan only queues work, and nothing tells when it is done unless the size changes.
const NVME_SETTLING: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct InFlight(Arc<Mutex<HashSet<DeviceId>>>);

/// Rescans each disk on a thread of its own, since a dead path can block for minutes, and waits
/// up to `patience`. A disk whose last rescan still hangs is skipped.
pub fn rescan(host: &Host, disks: impl IntoIterator<Item = (DeviceId, Bus)>, patience: Duration) {
    let (running, all_done) = mpsc::channel::<()>();
    for (id, bus) in disks {
        let (in_flight, running) = (host.rescans.0.clone(), running.clone());
        if bus == Bus::Other || !in_flight.lock().unwrap_or_else(PoisonError::into_inner).insert(id) {
            continue;
        }
        thread::spawn(move || {
            if let Err(error) = rescan_disk(id, bus, !patience.is_zero()) {
                tracing::warn!(device = %id, %error, "cannot rescan");
            }
            in_flight.lock().unwrap_or_else(PoisonError::into_inner).remove(&id);
            drop(running);
        });
    }
    drop(running);
    let _ = all_done.recv_timeout(patience);
}

fn rescan_disk(id: DeviceId, bus: Bus, settle: bool) -> Result<()> {
    let disk = Block::new(id)?;
    let before = disk.size()?;
    for trigger in triggers(&disk, bus) {
        fs::write(&trigger, "1").doing(trigger.display())?;
    }
    let started = Instant::now();
    while settle && bus == Bus::Nvme && started.elapsed() < NVME_SETTLING && disk.size()? == before {
        thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

fn triggers(disk: &Block, bus: Bus) -> Vec<PathBuf> {
    let device = disk.path().join("device");
    if bus == Bus::Scsi {
        return vec![device.join("rescan")];
    }
    let own = device.join("rescan_controller");
    if own.exists() {
        return vec![own];
    }
    // With native multipath `device` is the subsystem, which links to each of its controllers.
    let controllers = fs::read_dir(&device).into_iter().flatten().flatten();
    controllers.map(|entry| entry.path().join("rescan_controller")).filter(|trigger| trigger.exists()).collect()
}
