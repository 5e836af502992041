//! `status --disks`: from the volumes' wants to one size for each disk.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    cli::{
        kubectl::entry::{Entry, or_dash},
        tree::Columns,
    },
    model::{Bytes, Want, quantity, text::printable},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    node: Option<String>,
    disk: String,
    from_bytes: Bytes,
    /// In whole GiB, and enough for all of `volumes` together.
    to_bytes: Bytes,
    volumes: Vec<String>,
}

/// What the new space would go to. Several volumes can ask on behalf of the same one.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Consumer<'a> {
    Pool(&'a str),
    /// By its device.
    Filesystem(&'a str),
    Volume(&'a str),
}

#[derive(Default)]
struct Tally<'a> {
    size: Bytes,
    lacks: BTreeMap<Consumer<'a>, Bytes>,
    /// Each consumer has counted on all of its group's free space, which only one of them can have.
    group_free: Bytes,
    volumes: Vec<String>,
}

pub fn to_enlarge(entries: &[Entry]) -> Vec<Disk> {
    let mut tallies = BTreeMap::<_, Tally>::new();
    for entry in entries {
        for want in &entry.wants {
            let Want::Disk {
                disk,
                from_bytes,
                to_bytes,
            } = want
            else {
                continue;
            };
            let tally = tallies.entry((&entry.node, disk)).or_default();
            let lack = tally.lacks.entry(consumer(entry)).or_default();
            *lack = to_bytes.saturating_sub(*from_bytes).max(*lack);
            tally.size = tally.size.max(*from_bytes);
            tally.group_free = tally.group_free.max(group_free(entry));
            tally
                .volumes
                .push(match entry.namespace.as_ref().zip(entry.claim.as_ref()) {
                    Some((namespace, claim)) => format!("{namespace}/{claim}"),
                    None => entry.volume.clone(),
                });
        }
    }
    let disk = |((node, disk), tally): ((&Option<String>, &String), Tally)| {
        let counted_twice = tally.group_free.times(tally.lacks.len() as u64 - 1);
        Disk {
            node: node.clone(),
            disk: printable(disk, 256),
            from_bytes: tally.size,
            to_bytes: (tally.size + tally.lacks.into_values().sum() + counted_twice)
                .ceil(Bytes::GIB),
            volumes: tally.volumes,
        }
    };
    tallies.into_iter().map(disk).collect()
}

fn consumer(entry: &Entry) -> Consumer<'_> {
    let is_for_pool = |want: &&Want| matches!(want, Want::Pool { .. } | Want::PoolMetadata { .. });
    match entry.wants.iter().find(is_for_pool) {
        Some(want) => Consumer::Pool(want.name()),
        None => entry
            .device
            .as_deref()
            .map_or(Consumer::Volume(&entry.volume), Consumer::Filesystem),
    }
}

fn group_free(entry: &Entry) -> Bytes {
    let free = |want: &Want| match want {
        Want::Extents { free_bytes, .. } => Some(*free_bytes),
        _ => None,
    };
    entry.wants.iter().find_map(free).unwrap_or_default()
}

pub fn table(disks: &[Disk]) -> String {
    let header = ["NODE", "DISK", "SIZE", "ENLARGE TO", "FOR"]
        .map(str::to_owned)
        .to_vec();
    let rows = disks.iter().map(|disk| {
        vec![
            or_dash(disk.node.as_ref()),
            disk.disk.clone(),
            quantity::format(disk.from_bytes),
            quantity::format(disk.to_bytes),
            disk.volumes.join(","),
        ]
    });
    Columns::default().align(&[header].into_iter().chain(rows).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On a disk of 10 GiB whose group has 1 GiB free.
    fn lacking(name: &str, gib: u64, is_shared: bool) -> Entry {
        let (size, lack) = (Bytes::GIB.times(10), Bytes::GIB.times(gib));
        let wants = vec![
            Want::Disk {
                disk: "serial".into(),
                from_bytes: size,
                to_bytes: size + lack,
            },
            Want::Extents {
                group: "vg".into(),
                bytes: lack,
                free_bytes: Bytes::GIB,
            },
        ];
        Entry {
            volume: name.into(),
            wants,
            device: Some(if is_shared { "shared" } else { name }.into()),
            ..Entry::default()
        }
    }

    #[test]
    fn volumes_of_one_group_add_up_and_directories_of_one_filesystem_do_not() {
        let sizes = [false, true].map(|is_shared| {
            let disks = to_enlarge(&[lacking("a", 2, is_shared), lacking("b", 3, is_shared)]);
            (disks.len(), disks[0].to_bytes.count(Bytes::GIB))
        });

        assert_eq!(sizes, [(1, 16), (1, 13)]);
    }
}
