//! Finds disks that nothing uses, and that begin and end with zeros. A person is told of them, and nothing is written.
//!
//! A process of its own does the reading, since any disk may never answer.

use std::{
    io::{self, Write},
    path::Path,
    thread,
    time::Duration,
};

use super::{device::OpenDevice, sysfs::Block};
use crate::{
    host::{
        Host, Result,
        process::child::{self, Ending, TimeLimit},
    },
    model::{Bytes, DeviceId},
};

/// The hidden command that runs [`print`].
pub const COMMAND: &str = "find-blank-disks";

const PATIENCE: Duration = Duration::from_secs(5);
/// Every format that blkid knows has a signature within so much of the start or the end. Plain dm-crypt has none, but is not zeros.
const EDGE: usize = 1 << 20;

/// The ends of the models of clouds' local disks, which lose their data when the machine stops.
const EPHEMERAL_MODELS: [&str; 5] = [
    "Instance Storage",
    "EphemeralDisk",
    "nvme_card",
    "Direct Disk",
    "Direct Disk v2",
];

pub struct BlankDisk {
    pub name: String,
    pub size: Bytes,
}

/// Those that could join a volume group with the device `beside`. A disk that does not answer in time is left out.
pub fn find(host: &Host, beside: DeviceId) -> Vec<BlankDisk> {
    let member = Block::new(beside)
        .and_then(|block| block.with_all_below())
        .unwrap_or_default();
    let lies_on = |kind| member.iter().any(|block| block.has(kind).unwrap_or(true));
    // A bare disk would add space that is not encrypted, mirrored or reached by several paths, as the rest is.
    if lies_on("dm") || lies_on("md") {
        return Vec::new();
    }
    let sector_size = member.first().and_then(|block| block.sector_size().ok());
    let lasts = |disk: &Block| {
        let model = disk.text("device/model").unwrap_or_default();
        !EPHEMERAL_MODELS.iter().any(|own| model.ends_with(own))
            && (lies_on("loop") || disk.has("device").unwrap_or(false))
    };
    let mut disks = Block::all_in(Path::new("/sys/block")).unwrap_or_default();
    disks.retain(|disk| {
        is_idle_disk(disk).unwrap_or(false) && lasts(disk) && disk.sector_size().ok() == sector_size
    });
    if disks.is_empty() {
        return Vec::new();
    }
    let mut command = child::volgrow();
    command
        .args([COMMAND.as_ref(), host.root().as_os_str()])
        .args(disks.iter().map(|disk| disk.id.to_string()));
    let Ok((printed, ending)) = child::run(&mut command, TimeLimit::SinceLastOutput(PATIENCE))
    else {
        return Vec::new();
    };
    if let Ending::StillRunning(mut reader) = ending {
        let _ = reader.kill();
    }
    let blank = disks
        .iter()
        .filter(|disk| printed.lines().any(|line| line.parse() == Ok(disk.id)));
    blank
        .filter_map(|disk| {
            Some(BlankDisk {
                name: disk.display_name(),
                size: disk.size().ok()?,
            })
        })
        .collect()
}

/// By sysfs alone. Memory, mappings and arrays are no disks.
fn is_idle_disk(disk: &Block) -> Result<bool> {
    Ok((disk.has("device")? || disk.has("loop")?)
        && !disk.flag("ro")?
        && !disk.flag("removable")?
        && disk.size()? >= Bytes(2 * EDGE as u64)
        && !disk.is_held()
        && disk.partitions()?.is_empty())
}

/// Prints an empty line, and then the number of each device that proves to be blank.
pub fn print(host: &Host, devices: &[DeviceId]) {
    let is_blank = |device| -> Result<bool> {
        let block = Block::new(device)?;
        let (disk, end) = (
            OpenDevice::direct(host, &block)?,
            block.size()?.saturating_sub(Bytes(EDGE as u64)),
        );
        let edges = [disk.read(Bytes(0), EDGE)?, disk.read(end, EDGE)?];
        // Asking whether it is claimed claims it for a moment, so that comes last.
        Ok(edges.iter().all(|edge| *edge == vec![0; EDGE])
            && !OpenDevice::is_claimed(host, &block)?)
    };
    let say = |line: String| drop(io::stdout().write_all(line.as_bytes()));
    say("\n".to_owned());
    thread::scope(|scope| {
        for &device in devices {
            scope.spawn(move || {
                is_blank(device)
                    .unwrap_or(false)
                    .then(|| say(format!("{device}\n")))
            });
        }
    });
}
