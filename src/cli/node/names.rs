//! The other names that people have for a volume: those of fstab, lvextend, lsblk and growpart.

use std::path::{Path, PathBuf};

use crate::{
    cli::Stop,
    grow::{Locator, NodeRules},
    host::{self, Host, process::tool::Run},
    model::{Tool, text::printable},
};

const TAGS: [&str; 4] = ["UUID", "LABEL", "PARTUUID", "PARTLABEL"];

/// One volume on the command line.
pub struct Argument {
    pub given: PathBuf,
    /// A path on the node.
    pub meant: PathBuf,
}

pub fn read(host: &Host, rules: &NodeRules, words: &[PathBuf]) -> Result<Vec<Argument>, Stop> {
    let mut arguments: Vec<Argument> = Vec::new();
    for word in words {
        let is_there =
            std::path::absolute(word).is_ok_and(|path| host.path(path).symlink_metadata().is_ok());
        let name = word.to_str().filter(|_| !is_there && word.is_relative());
        if let Some(last) = arguments.last_mut()
            && let Some(partition) = name.and_then(|number| partition_of(host, &last.meant, number))
        {
            *last = Argument {
                given: partition.clone(),
                meant: partition,
            };
            continue;
        }
        let meant = match name {
            Some(name) => by_tag(host, rules, name)?.or_else(|| by_device_name(host, name)),
            None => None,
        };
        arguments.push(Argument {
            given: word.clone(),
            meant: meant.unwrap_or_else(|| word.clone()),
        });
    }
    Ok(arguments)
}

/// growpart takes a disk, and then the number of its partition.
fn partition_of(host: &Host, disk: &Path, number: &str) -> Option<PathBuf> {
    let number: u16 = number.parse().ok()?;
    let disk = host.path_on_node(
        &host
            .path(std::path::absolute(disk).ok()?)
            .canonicalize()
            .ok()?,
    );
    let name = disk.strip_prefix("/dev").ok()?.to_str()?;
    let separator = if name.ends_with(|last: char| last.is_ascii_digit()) {
        "p"
    } else {
        ""
    };
    let partition = format!("{name}{separator}{number}");
    Path::new("/sys/block")
        .join(name)
        .join(&partition)
        .exists()
        .then(|| Path::new("/dev").join(partition))
}

/// `vg/lv`, or a name from lsblk such as `sdb1` or `vg-lv`.
fn by_device_name(host: &Host, name: &str) -> Option<PathBuf> {
    let mapping = match name.split_once('/') {
        Some((group, volume)) => {
            format!("{}-{}", group.replace('-', "--"), volume.replace('-', "--"))
        }
        None => name.to_owned(),
    };
    let is_device = |path: &PathBuf| {
        host.path(path)
            .metadata()
            .is_ok_and(|found| host::block::device::block_id(&found).is_some())
    };
    [
        Path::new("/dev/mapper").join(mapping),
        Path::new("/dev").join(name),
    ]
    .into_iter()
    .find(is_device)
}

/// The mounted devices are asked themselves. udev's links would name any one of two that have the same label.
fn by_tag(host: &Host, rules: &NodeRules, name: &str) -> Result<Option<PathBuf>, Stop> {
    let Some((tag, value)) = name.split_once('=').map(|(tag, value)| {
        (
            tag.trim().to_ascii_uppercase(),
            value.trim().trim_matches('"'),
        )
    }) else {
        return Ok(None);
    };
    if !TAGS.contains(&tag.as_str()) {
        return Ok(None);
    }
    let value = if tag.ends_with("UUID") {
        value.to_ascii_lowercase()
    } else {
        value.to_owned()
    };
    let locator = Locator::new(host, rules).map_err(|cause| Stop::usage(cause.message()))?;
    let devices = locator.mounted_devices();
    let blkid = Run::new(host, Tool::Blkid, &[])
        .args([
            "--cache-file",
            "/dev/null",
            "--output",
            "device",
            "--match-token",
            &format!("{tag}=\"{value}\""),
        ])
        .args(&devices);
    // Given no device it would read them all, and its status 2 means that none matches.
    let found = match (!devices.is_empty()).then(|| blkid.output()) {
        Some(Err(host::Error::Tool { status, .. })) if status.code() == Some(2) => String::new(),
        found => found.transpose().map_err(Stop::failed)?.unwrap_or_default(),
    };
    let name = printable(name, 256);
    match Vec::from_iter(found.lines())[..] {
        [only] => Ok(Some(host.path_on_node(Path::new(only)))),
        [] => Err(Stop::usage(format!(
            "no mounted filesystem has {name}. Mount it first. `lsblk --fs` shows what each device has"
        ))),
        ref several => Err(Stop::usage(format!(
            "{} all have {name}. Name the one that is meant",
            several.join(", ")
        ))),
    }
}
