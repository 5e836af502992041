//! `--size` and `--by`.

use super::lvm::{LV, free, reopen_and_verify, with_volume};
use crate::harness::{GIB, Lab, MIB};

#[test]
#[ignore = "needs root: run tests/run"]
fn free_extents_are_taken_as_far_as_asked_or_not_at_all() {
    let lab = with_volume("disk a 1028M; group vg a; lvcreate -qq -L 200M -n data vg");

    lab.verdict("volgrow grow mnt --size 200Mi")
        .is("unchanged", "");
    assert_eq!(
        lab.verdict("volgrow plan mnt --size 400Mi")
            .is("growable", "")
            .after(),
        400 * MIB
    );
    assert_eq!(lab.size(LV), 200 * MIB);
    assert_eq!(
        lab.verdict("volgrow grow mnt --size 400Mi")
            .is("grown", "")
            .after(),
        400 * MIB
    );
    assert_eq!(
        lab.verdict("volgrow grow mnt --by 16Mi")
            .is("grown", "")
            .after(),
        416 * MIB
    );

    // The disk has grown, but not enough, so not even its physical volume is resized.
    let refused = lab.verdict("resize a 1284M; volgrow grow mnt --size 1200Mi --lvm-reserve 100Mi");
    refused
        .is("refused", "NoFreeExtents")
        .says("100 MiB is held in reserve");
    assert_eq!((refused.layers().len(), free(&lab)), (0, 608 * MIB));
    assert_eq!(refused.json["wants"][1]["bytes"], 20 * MIB);

    // As the group's only volume it would be owed all that the disk gained.
    assert_eq!(
        lab.verdict("volgrow grow mnt --size 500Mi")
            .is("grown", "")
            .after(),
        500 * MIB
    );
    assert_eq!(
        lab.verdict("volgrow grow mnt --size max --lvm-reserve 100Mi")
            .is("grown", "")
            .after(),
        1180 * MIB
    );
    assert_eq!(free(&lab), 100 * MIB);
    reopen_and_verify(&lab);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_physical_volume_that_the_lv_is_not_on_is_grown_and_used() {
    let lab = with_volume(
        "disk a 260M; scsi_disk b 128M; partition b 'label: gpt' ,; udevadm settle; group vg a b1
        lvcreate -qq -L 256M -n data vg $(readlink a); lvcreate -qq -L 64M -n home vg",
    );

    let grown = lab.verdict("resize b.backing 1G; volgrow grow mnt --size max");

    assert_eq!(
        grown.is("grown", "").layers(),
        ["partition", "lvm-pv", "lvm-lv", "filesystem"]
    );
    assert_eq!((lab.size(LV), free(&lab)), ((256 + 1020 - 64) * MIB, 0));
    reopen_and_verify(&lab);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn without_lvm_a_size_bounds_the_filesystem_and_one_past_the_disk_is_refused_whole() {
    let lab = Lab::here();
    lab.sh("disk a 1G; partition a 'label: gpt' ,; format a1 xfs; mounted a1 mnt; resize a 4G");

    lab.verdict("volgrow grow mnt --size 5Gi")
        .is("refused", "WaitingForDisk")
        .says("to at least 5Gi");
    lab.verdict("volgrow grow mnt --size 500Mi")
        .is("unchanged", "");
    assert!(lab.size("a1") < GIB);
    assert_eq!(
        lab.verdict("volgrow grow mnt --size 2Gi")
            .is("grown", "")
            .after(),
        2 * GIB
    );
    assert_eq!(
        lab.verdict("volgrow grow mnt --size 4Gi")
            .is("grown", "")
            .after(),
        4 * GIB - 2 * MIB
    );
    for (flags, complaint) in [
        ("--size 10g", "10Gi"),
        ("--size 50%FREE", "max"),
        ("--size max --by 1Gi", "cannot be used"),
    ] {
        lab.try_sh(&format!("volgrow grow mnt {flags}"))
            .is(2, complaint);
    }
}
