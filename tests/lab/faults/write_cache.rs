//! Power cuts that also lose what a disk had only in its write cache.
//!
//! One growth is recorded. Then each state that a power cut could have left is put on the disk in turn, and must
//! come up with its data whole, and grow to the end.

use std::fs::File;

use fastrand::Rng;

use super::{
    install_functions,
    volume::{Layers, SLACK},
    write_log::{self, Entry},
};
use crate::harness::{Attachment, Lab, MIB, cases};

const FIRST_SIZE: u64 = 1160 * MIB;
const GAIN: u64 = 300 * MIB;
const GROW: &str = "printf 'correct horse' >key; volgrow grow --luks-key-file key mnt >&2";

/// LVM and ext4 each make two writes that depend on each other with no flush between them, and nothing outside can
/// put one there. docs/repairs.md has these cures.
fn documented_cure(complaint: &str, filesystem: &str) -> Option<String> {
    if let Some((_, rest)) = complaint.split_once("bad metadata text on ") {
        return Some(format!("mend_lvm_header {}", rest.split(' ').next()?));
    }
    let is_torn = filesystem == "ext4" && complaint.contains("failed: Structure needs cleaning");
    is_torn.then(|| "e2fsck -p top >&2 || [ $? = 1 ]".to_owned())
}

fn check([table, crypt, lvm, filesystem]: [&'static str; 4]) {
    let layers = Layers {
        table,
        crypt,
        lvm,
        filesystem,
    };
    let (host, guest) = (Lab::here(), Lab::guest());
    install_functions(&guest);
    let try_sh = |script: &str| guest.try_sh(&format!(". ./stack.sh; {script}"));
    let sh = |script: &str| guest.sh(&format!(". ./stack.sh; {script}"));
    let [image, log] = ["disk.img", "writes"].map(|name| format!("{}/{name}", host.dir));
    // Only a partition that the kernel finds by itself is there at a boot.
    let boot = format!(
        "[ ! -e /sys/fs/btrfs ] || btrfs device scan --forget; blockdev --flushbufs disk; flock disk blockdev --rereadpt disk; udevadm settle
        [ {table} = none ] || compgen -G \"$(sysfs disk)/*/partition\" >/dev/null; {}; mount top mnt",
        layers.command("open", "vg")
    );
    let shut_down = "if mountpoint -q mnt; then umount mnt; fi; close_layers vg; udevadm settle";

    host.sh(&format!("truncate -s {FIRST_SIZE} {image}; touch {log}"));
    guest.plug_file("disk", &image, Attachment::Scsi, None);
    sh(&format!(
        "{}; format top {filesystem}; mkdir mnt; mount top mnt; start_writer mnt; stop_writer; {shut_down}",
        layers.command("build", "vg")
    ));
    guest.unplug("disk");
    host.sh(&format!(
        "truncate -s +{GAIN} {image}; cp --sparse=always {image} before.img"
    ));
    guest.plug_file("disk", &image, Attachment::Scsi, Some(&log));
    // A cache can lose one of two neighbouring blocks, which the log would not show if they came as one write.
    sh("echo 2 >$(sysfs disk)/queue/nomerges");
    let due = sh(&format!("{boot}; sync; blockdev --getsize64 top"))
        .parse::<u64>()
        .unwrap()
        + GAIN;
    let first = write_log::read(&log).len();
    sh(&format!(
        "{GROW}; sync; dd if=/dev/null of=disk conv=notrunc,fsync status=none"
    ));
    let entries = write_log::read(&log);
    sh(shut_down);

    let outcomes = write_log::outcomes(&entries, first, &mut Rng::with_seed(1));
    let (count, mut cured, mut failures) = (outcomes.len(), 0, Vec::new());
    let come_up = format!(
        "{boot}; (cd mnt && md5sum --check --quiet) <writer.sums; {GROW}; umount mnt; sizes {filesystem}; verify top mnt"
    );
    for outcome in cases(outcomes, &[1, count / 2, count - 2]) {
        host.sh(&format!("cp --sparse=always before.img {image}"));
        outcome.replay(&entries, &File::options().write(true).open(&image).unwrap());
        let mut output = try_sh(&come_up);
        if let Some(cure) = documented_cure(&output.stderr, filesystem)
            && !outcome.kept.is_empty()
        {
            sh(&format!("{cure}; {shut_down}"));
            (output, cured) = (try_sh(&come_up), cured + 1);
        }
        let sizes = output.stdout.split_whitespace().flat_map(str::parse::<u64>);
        if output.code != 0 || sizes.filter(|size| size.abs_diff(due) <= SLACK).count() != 2 {
            failures.push(format!("{outcome:?}: {}{}", output.stdout, output.stderr));
        }
        sh(shut_down);
    }
    guest.unplug("disk");

    let describe = |(place, entry): (usize, &Entry)| match entry {
        Entry::Write { offset, data } => format!("{place}: {} bytes at {offset}\n", data.len()),
        Entry::Flush => format!("{place}: flush\n"),
    };
    let story: String = entries
        .iter()
        .enumerate()
        .skip(first)
        .map(describe)
        .collect();
    assert!(failures.is_empty(), "{story}{}", failures.join("\n"));
    let flushes = story.matches("flush").count();
    println!(
        "{layers:?}: {} writes, {flushes} flushes, {count} states, of which {cured} need a cure",
        entries.len() - first - flushes
    );
}

#[test]
#[ignore = "needs root: run tests/faults"]
fn under_partitions() {
    let stacks = [
        ["gpt", "none", "none", "xfs"],
        ["mbr", "none", "none", "ext4"],
        ["logical", "none", "none", "btrfs"],
    ];
    cases(stacks, &[0]).into_iter().for_each(check);
}

#[test]
#[ignore = "needs root: run tests/faults"]
fn under_mapped_devices() {
    let stacks = [
        ["none", "none", "linear", "xfs"],
        ["gpt", "luks2", "none", "xfs"],
        ["mbr", "luks1", "linear", "xfs"],
    ];
    cases(stacks, &[0]).into_iter().for_each(check);
}
