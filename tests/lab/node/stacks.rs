//! Layers on layers, and layers that volgrow does not know.

use crate::harness::{Attachment, GIB, Lab, MIB};

/// GPT > LUKS > LVM > ext4 on `a`, with 20 MiB of the group left free.
pub const FULL_STACK: &str =
    "partition a 'label: gpt' ,8MiB ,; udevadm settle; luks a2 secret luks2; group vg /dev/mapper/secret
    lvcreate -qq -L 208M -n data vg; format /dev/vg/data ext4; mounted /dev/vg/data mnt; start_writer mnt";
pub const REOPEN_AND_VERIFY: &str = "stop_writer; umount mnt; vgchange -qq -an vg; cryptsetup close secret; udevadm settle
    partx -d $(readlink a); link_partitions a; cryptsetup open --key-file key a2 secret; vgchange -qq -ay vg; verify /dev/vg/data mnt";

#[test]
#[ignore = "needs root: run tests/run"]
fn silent_scsi_gpt_luks_lvm_ext4_grows_by_itself() {
    let lab = Lab::guest();
    lab.plug("a", 256 * MIB, Attachment::Silent);
    lab.sh(&format!(
        "{FULL_STACK}; agent --watch mnt --luks-key-file key --rescan-interval 2s"
    ));
    lab.enlarge("a", 256 * MIB + GIB);
    lab.until_df("mnt", GIB + 208 * MIB);
    assert_eq!(
        lab.try_sh("signal agent TERM; finish agent >&2; grep WARN agent.log")
            .stdout,
        ""
    );
    lab.sh(REOPEN_AND_VERIFY);
    assert_eq!(
        lab.verdict("volgrow plan mnt").is("unchanged", "").after(),
        GIB + 208 * MIB
    );
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn the_other_way_up_grows_too() {
    let lab = Lab::guest();
    lab.sh("disk a 512M; group vg a; lvcreate -qq -l 100%FREE -n data vg; luks /dev/vg/data secret luks1
        printf 'label: dos\n,\n' | sfdisk -q --no-reread --no-tell-kernel /dev/mapper/secret; kpartx -as /dev/mapper/secret; undo 'kpartx -d /dev/mapper/secret'
        format /dev/mapper/secret1 xfs; mounted /dev/mapper/secret1 mnt; start_writer mnt; resize a 1G");
    let (planned, grown) = (
        lab.verdict("volgrow plan mnt"),
        lab.verdict("volgrow grow mnt"),
    );
    assert_eq!(
        grown.is("grown", "").layers(),
        [
            "lvm-tag",
            "lvm-pv",
            "lvm-lv",
            "lvm-tag",
            "crypt",
            "partition",
            "filesystem"
        ]
    );
    assert_eq!(planned.json["steps"], grown.json["steps"]);
    lab.sh("stop_writer; verify /dev/mapper/secret1 mnt");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn nothing_below_md_is_written_and_what_is_above_it_follows() {
    let lab = Lab::guest();
    lab.sh("modprobe raid1; for name in a b; do disk $name 256M; partition $name 'label: gpt' ,; done; udevadm settle
        mdadm -q --create /dev/md7 --run --level 1 -n 2 --metadata 1.0 --assume-clean --size 128M $(realpath a1 b1); undo 'mdadm --stop /dev/md7'
        format /dev/md7 ext4; mounted /dev/md7 mnt; start_writer mnt; resize a 1G; resize b 1G");
    let refused = lab.verdict("volgrow grow mnt");
    refused.is("refused", "UnsupportedLayer").says("md RAID");
    assert_eq!(lab.size("a1"), 254 * MIB);
    lab.sh(&refused.advice());
    assert!(
        lab.verdict("volgrow grow mnt")
            .is("grown", "UnsupportedLayer")
            .after()
            > 1020 * MIB
    );
    lab.sh("stop_writer; verify /dev/md7 mnt");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_mapping_made_by_hand_is_unsupported() {
    let lab = Lab::guest();
    lab.sh("disk a 256M; dmsetup create own --table \"0 262144 linear $(readlink a) 0\"; undo 'dmsetup remove --retry own'
        format /dev/mapper/own ext4; mounted /dev/mapper/own mnt");
    lab.verdict("volgrow grow mnt")
        .is("refused", "UnsupportedLayer")
        .says("linear");
}
