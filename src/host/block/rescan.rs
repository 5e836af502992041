//! Brings the kernel's size of a disk that does not announce growth up to date.
//!
//! A rescan revalidates the whole disk: it resets queue settings, and takes a disk that does not
//! answer to have no size. So the disk is first asked for its size, which changes nothing, and is
//! rescanned only if it has grown.

use std::{
    collections::{HashMap, hash_map::Entry},
    fs::{self, File},
    mem,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    capacity::{self, Capacity},
    sysfs::Block,
    tuning::Tuning,
};
use crate::{
    host::{Context, Error, Host, Result},
    model::{Bytes, DeviceId},
};

/// How long a caller waits for disks to answer. A dead path can take minutes to fail.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long it waits once a rescan has begun, which may have to sit out an outage.
const RESCAN_TIMEOUT: Duration = Duration::from_secs(120);
/// A rescan that an outage spoils is repeated, but a disk that the kernel rejects is given up on.
const MAX_RESCANS: usize = 10;
const OUTAGE_POLL: Duration = Duration::from_millis(100);
/// An NVMe rescan only queues work, and nothing tells when all of it is done.
const NVME_SETTLING: Duration = Duration::from_secs(1);
/// How long polls leave a disk alone after a rescan that did not bring the size that it reports.
const FUTILE_PAUSE: Duration = Duration::from_secs(600);

/// A SCSI or NVMe disk, which may grow without saying so.
#[derive(Clone, Debug)]
pub struct SilentDisk {
    block: Block,
    bus: Bus,
    /// The sysfs directory of all that one rescan reaches: the SCSI device, or the NVMe subsystem.
    scope: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bus {
    Scsi,
    Nvme,
}

/// Why a disk is asked for its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occasion {
    /// Some time has passed.
    Poll,
    /// A person asked, a request was raised, or the disk said that it changed.
    Prompt,
}

/// The work that waits for each scope. A scope has an entry exactly while a thread serves it.
#[derive(Debug, Default)]
pub struct Rescans {
    queues: Mutex<HashMap<PathBuf, Batch>>,
    /// By disk: a size that it reported and a rescan did not bring, and when.
    futile: Mutex<HashMap<DeviceId, (Bytes, Instant)>>,
}

#[derive(Debug, Default)]
struct Batch {
    disks: HashMap<DeviceId, (SilentDisk, Occasion)>,
    /// Each is sent a message when a rescan begins, and is dropped when the batch is done.
    waiters: Vec<mpsc::Sender<()>>,
}

/// Asks each disk for its size in the background. One that has grown causes a uevent.
pub fn refresh(host: &Arc<Host>, disks: impl IntoIterator<Item = SilentDisk>, occasion: Occasion) {
    enqueue(host, disks, occasion, None);
}

/// Asks each disk for its size, and waits until the kernel has it or the disk has taken too long.
pub fn refresh_and_wait(host: &Arc<Host>, disks: impl IntoIterator<Item = SilentDisk>) {
    let (waiter, progress) = mpsc::channel();
    enqueue(host, disks, Occasion::Prompt, Some(waiter));
    let mut timeout = ANSWER_TIMEOUT;
    while progress.recv_timeout(timeout).is_ok() {
        timeout = RESCAN_TIMEOUT;
    }
}

/// The disks that report a larger size than the kernel has, each with that size. None is rescanned.
pub fn unseen_sizes(host: &Arc<Host>, disks: Vec<SilentDisk>) -> Vec<(DeviceId, Bytes)> {
    let (sender, answers) = mpsc::channel();
    for disk in disks {
        let (host, sender) = (host.clone(), sender.clone());
        thread::spawn(move || {
            let tunings = disk.tunings();
            let known = disk.block.size().ok()?;
            let reported = disk.size_if_larger(&host, known)?;
            // Some NVMe targets answer by making the kernel rescan.
            if disk.bus == Bus::Nvme {
                keep_restoring(&tunings);
            }
            sender.send((disk.id(), reported)).ok()
        });
    }
    drop(sender);
    std::iter::from_fn(|| answers.recv_timeout(ANSWER_TIMEOUT).ok()).collect()
}

/// A rescan of NVMe resets its namespaces and paths one after another, so their settings are put back for a while.
fn keep_restoring(tunings: &[Tuning]) {
    let settled = Instant::now() + NVME_SETTLING;
    while Instant::now() < settled {
        tunings.iter().for_each(Tuning::restore);
        thread::sleep(NVME_SETTLING / 10);
    }
}

/// Each scope gets one thread at most, so a dead disk holds up no other and strands only that one.
fn enqueue(
    host: &Arc<Host>,
    disks: impl IntoIterator<Item = SilentDisk>,
    occasion: Occasion,
    waiter: Option<mpsc::Sender<()>>,
) {
    let mut queues = host.rescans.queues.lock();
    for disk in disks {
        let batch = match queues.entry(disk.scope.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (host, scope) = (host.clone(), disk.scope.clone());
                thread::spawn(move || serve(&host, &scope));
                entry.insert(Batch::default())
            }
        };
        let (_, queued) = batch.disks.entry(disk.block.id).or_insert((disk, occasion));
        *queued = occasion.max(*queued);
        batch.waiters.extend(waiter.clone());
    }
}

fn serve(host: &Host, scope: &Path) {
    loop {
        let mut queues = host.rescans.queues.lock();
        let batch = queues.get_mut(scope).map(mem::take).unwrap_or_default();
        if batch.disks.is_empty() {
            queues.remove(scope);
            return;
        }
        drop(queues);
        if let Err(error) = refresh_scope(host, scope, &batch) {
            tracing::warn!(device = %scope.display(), %error, "cannot rescan");
        }
    }
}

fn refresh_scope(host: &Host, scope: &Path, batch: &Batch) -> Result<()> {
    let is_due = |(disk, occasion): &&(SilentDisk, Occasion)| {
        *occasion == Occasion::Prompt || !disk.may_sleep()
    };
    let due: Vec<_> = batch.disks.values().filter(is_due).collect();
    let Some((first, _)) = due.first() else {
        return Ok(());
    };
    // Another volgrow process must not save the settings while this one's rescan has them reset.
    let lock = File::open(scope).doing(scope.display())?;
    lock.lock()
        .doing(format_args!("lock {}", scope.display()))?;
    // They are saved before asking, because some NVMe targets answer by making the kernel rescan.
    let tunings: Vec<_> = first.tunings();
    for (disk, occasion) in due {
        let known = disk.block.size()?;
        let Some(reported) = disk.size_if_larger(host, known) else {
            continue;
        };
        let was_futile =
            |(size, at): &(Bytes, Instant)| *size == reported && at.elapsed() < FUTILE_PAUSE;
        if *occasion == Occasion::Poll
            && host
                .rescans
                .futile
                .lock()
                .get(&disk.block.id)
                .is_some_and(was_futile)
        {
            continue;
        }
        tracing::info!(
            disk = disk.block.display_name(),
            "rescanning: it reports {reported}, and had {known}"
        );
        for waiter in &batch.waiters {
            let _ = waiter.send(());
        }
        let rescanned = match disk.bus {
            Bus::Scsi => disk.rescan_scsi(host, known, &tunings),
            Bus::Nvme => disk.rescan_nvme(reported, &tunings),
        };
        tunings.iter().for_each(Tuning::restore);
        if disk.block.size()? <= known {
            host.rescans
                .futile
                .lock()
                .insert(disk.block.id, (reported, Instant::now()));
        }
        rescanned?;
    }
    Ok(())
}

impl SilentDisk {
    /// `None` for any other kind of device.
    pub fn new(block: &Block) -> Result<Option<Self>> {
        let bus = if block.has("device/scsi_disk")? {
            Bus::Scsi
        } else if block.has("nsid")? {
            Bus::Nvme
        } else {
            return Ok(None);
        };
        let device = block.path().join("device");
        let device = device.canonicalize().doing(device.display())?;
        let scope = if bus == Bus::Nvme {
            nvme_subsystem(device)
        } else {
            device
        };
        Ok(Some(Self {
            block: block.clone(),
            bus,
            scope,
        }))
    }

    pub fn id(&self) -> DeviceId {
        self.block.id
    }

    /// Whether the kernel puts it to sleep when idle. Any command would wake it, or keep it awake.
    fn may_sleep(&self) -> bool {
        let delay = self.block.text("device/power/autosuspend_delay_ms");
        self.block
            .text("device/power/control")
            .is_some_and(|control| control == "auto")
            && delay.is_some_and(|delay| !delay.starts_with('-'))
    }

    fn ask(&self, host: &Host) -> Result<Capacity> {
        match self.bus {
            Bus::Scsi => capacity::of_scsi_disk(host, &self.block),
            Bus::Nvme => capacity::of_nvme_namespace(host, &self.block),
        }
    }

    fn size_if_larger(&self, host: &Host, known: Bytes) -> Option<Bytes> {
        match self.ask(host) {
            // Some disks report one block too many, and the kernel corrects that.
            Ok(capacity) => (capacity.size > known + capacity.block_size).then_some(capacity.size),
            Err(Error::Io { action, source })
                if source.kind() == std::io::ErrorKind::PermissionDenied =>
            {
                tracing::warn!(error = %source, "cannot {action}");
                None
            }
            // An outage is no news to whoever runs the node, and the next poll asks again.
            Err(error) => {
                tracing::debug!(%error, "no answer");
                None
            }
        }
    }

    fn tunings(&self) -> Vec<Tuning> {
        self.devices_reached()
            .into_iter()
            .map(Tuning::of_disk)
            .collect()
    }

    /// The sysfs directories of the block devices that a rescan of this one revalidates.
    fn devices_reached(&self) -> Vec<PathBuf> {
        if self.bus == Bus::Scsi {
            return vec![self.block.path().to_owned()];
        }
        // A subsystem holds its shared namespaces, and each of its controllers the others and the paths.
        let members = nvme_entries(&self.scope);
        let of_controllers = members.iter().flat_map(|member| nvme_entries(member));
        of_controllers
            .chain(members.iter().cloned())
            .filter(|path| path.join("queue").exists())
            .collect()
    }

    fn rescan_scsi(&self, host: &Host, known: Bytes, tunings: &[Tuning]) -> Result<()> {
        let mut had_no_size = known == Bytes(0);
        for attempt in 0..MAX_RESCANS {
            self.write("device/rescan", "1")?;
            // The disk may have gone away since it answered. The kernel then takes it to have no
            // size, or no cache to flush, and keeps that belief until the next rescan. Or it skips this one.
            let size = self.block.size()?;
            let has_no_size = size == Bytes(0);
            let is_in_doubt =
                attempt == 0 && (size == known || tunings.iter().any(Tuning::lost_write_cache));
            if !has_no_size && !is_in_doubt {
                break;
            }
            had_no_size |= has_no_size;
            tracing::warn!(
                disk = self.block.display_name(),
                "the rescan may have met an outage; repeating it"
            );
            while self.ask(host).is_err() {
                thread::sleep(OUTAGE_POLL);
                // This ends the wait if the device has been removed.
                self.block.size()?;
            }
        }
        // The kernel announces no change from a size of 0.
        if had_no_size {
            self.write("uevent", "change")
        } else {
            Ok(())
        }
    }

    fn rescan_nvme(&self, reported: Bytes, tunings: &[Tuning]) -> Result<()> {
        // One rescan brings the sizes of all of a controller's namespaces.
        let device = self.block.path().join("device");
        let controllers = nvme_entries(&device).into_iter().chain([device]);
        for trigger in controllers
            .map(|path| path.join("rescan_controller"))
            .filter(|trigger| trigger.exists())
        {
            fs::write(&trigger, "1").doing(trigger.display())?;
        }
        let started = Instant::now();
        while self.block.size()? < reported && started.elapsed() < ANSWER_TIMEOUT {
            thread::sleep(Duration::from_millis(5));
        }
        keep_restoring(tunings);
        Ok(())
    }

    fn write(&self, attribute: &str, value: &str) -> Result<()> {
        let path = self.block.path().join(attribute);
        fs::write(&path, value).doing(path.display())
    }
}

/// The subsystem of a namespace whose `device` link leads to either that or one of its controllers.
fn nvme_subsystem(device: PathBuf) -> PathBuf {
    let name = device.file_name().unwrap_or_default();
    let mut subsystems = nvme_entries(Path::new("/sys/class/nvme-subsystem")).into_iter();
    subsystems
        .find(|subsystem| subsystem.join(name).exists())
        .and_then(|path| path.canonicalize().ok())
        .unwrap_or(device)
}

/// The subsystems, controllers or namespaces in a sysfs directory.
pub(super) fn nvme_entries(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"nvme"))
        .map(|entry| entry.path())
        .collect()
}
