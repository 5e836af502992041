//! LVM's own guards still hold, although it is told which devices to look at.

use super::lvm::{LV, free, reopen_and_verify, with_volume};
use crate::harness::{Lab, MIB};

const ON_TWO_DISKS: &str =
    "disk a 260M; disk b 132M; group vg a b; lvcreate -qq -L 256M -n data vg $(readlink a)";

fn missing_count(lab: &Lab) -> u64 {
    lab.number("vgs --noheadings -o vg_missing_pv_count vg 2>/dev/null")
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_group_with_a_clone_attached_is_left_alone_until_that_is_hidden_or_detached() {
    // The clone has the lower number, so that LVM would choose it.
    let lab = with_volume(&format!("disk clone 132M; {ON_TWO_DISKS}"));
    let [original, clone] = ["b", "clone"].map(|name| lab.sh(&format!("readlink {name}")));
    let sums = "dd if=b bs=1M count=2 iflag=direct status=none | md5sum; md5sum <clone.img";
    lab.sh("dd if=b of=clone bs=1M count=2 iflag=direct oflag=direct status=none; resize b 516M");
    let before = lab.sh(sums);
    for verb in ["plan", "grow"] {
        lab.verdict(&format!("volgrow {verb} mnt --by 200Mi"))
            .is("refused", "DuplicateDevice")
            .says(&original)
            .says(&clone);
    }
    assert_eq!((lab.size(LV), lab.sh(sums)), (256 * MIB, before));

    lab.verdict("hide_from_lvm clone; volgrow grow mnt --by 200Mi")
        .is("grown", "");
    lab.sh("[ -e $(sysfs b)/holders/dm-* ]; [ ! -e $(sysfs clone)/holders/dm-* ]");

    lab.verdict("cp lvmlocal.conf /etc/lvm/; resize a 300M; volgrow grow mnt")
        .is("refused", "DuplicateDevice")
        .says(&format!("{original} is in use, so detach {clone}"));
    lab.verdict("detach clone; udevadm settle; volgrow grow mnt")
        .is("grown", "");
    reopen_and_verify(&lab);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn the_members_of_an_array_are_no_copies_and_a_disk_that_never_answers_holds_nothing_up() {
    // With its metadata at the end, each member begins with the array's own label.
    let lab = with_volume(
        "modprobe -a raid1 dm_delay; disk one 260M; disk two 260M
        mdadm --create /dev/md7 --run --quiet --assume-clean --metadata 1.0 --level 1 --raid-devices 2 $(readlink one two)
        undo mdadm --stop /dev/md7; group vg /dev/md7; lvcreate -qq -L 100M -n data vg",
    );
    lab.sh(r#"disk slow 8M; udevadm settle; udevadm control --stop-exec-queue
        dmsetup create dead --noudevsync --table "0 16384 delay $(readlink slow) 0 3600000"; dmsetup mknodes dead
        undo 'dmsetup remove --retry dead'; undo udevadm control --start-exec-queue
        undo 'dmsetup wipe_table --noudevsync dead'"#);
    // No udev is there to answer LVM meanwhile.
    lab.verdict("DM_DISABLE_UDEV=1 timeout 100 volgrow grow mnt --by 100Mi")
        .is("grown", "UnsupportedLayer");
    // The read that was sent to it is still waiting, in a process that was left behind.
    lab.sh("grep -E '^[0-9]+ .exe. D ' /proc/[0-9]*/task/*/stat -h");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_step_marks_no_physical_volume_as_missing_and_a_mark_is_given_its_cure() {
    let lab = with_volume(
        r#"disk a 260M; disk b 68M; disk late 68M; dmsetup create mapped --table "0 139264 linear $(readlink b) 0"
        undo 'dmsetup remove --retry mapped'; udevadm settle; hide_from_lvm b
        group vg a /dev/mapper/mapped; lvcreate -qq -L 256M -n data vg $(readlink a)"#,
    );
    // Each of these strikes between volgrow's last look at the group and its first write.
    let strike_once = |script: &str| {
        lab.sh(&format!(
            "shim lvm 'if [ $1 = lvchange ] && mkdir struck 2>/dev/null; then {script}; fi; real'"
        ))
    };
    strike_once(
        "dmsetup suspend mapped; { sleep 4; dmsetup resume mapped; } </dev/null >/dev/null 2>&1 & :",
    );
    lab.verdict("resize a 324M; shimmed volgrow grow mnt")
        .is("grown", "");
    lab.sh("rmdir struck");
    assert_eq!(missing_count(&lab), 0);

    strike_once(
        "/usr/sbin/lvm vgextend -qq vg $(readlink late); /usr/sbin/lvm lvcreate -qq -an -Zn -L 4M -n new vg $(readlink late)",
    );
    lab.try_sh("resize a 388M; shimmed volgrow grow mnt");
    lab.sh("rmdir struck");
    assert_eq!(missing_count(&lab), 0);

    lab.sh(
        "lvchange -qq --devices $(readlink a),/dev/mapper/mapped --addtag mine vg/data 2>/dev/null",
    );
    assert_eq!(missing_count(&lab), 1);
    let refused = lab.verdict("volgrow grow mnt --size 384Mi");
    lab.sh(&refused
        .is("refused", "VolumeGroupRestricted")
        .says("--restoremissing")
        .advice());
    lab.verdict("volgrow grow mnt --size 384Mi")
        .is("grown", "UnsupportedLayer");
    reopen_and_verify(&lab);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn autogrow_uses_a_disk_that_the_lv_is_not_on_beside_a_spare_that_is_in_no_group() {
    let lab = with_volume(
        "disk spare 64M; pvcreate -qq $(readlink spare); disk a 260M; scsi_disk b 68M; hide_from_lvm b.backing
        group vg a b; lvcreate -qq -L 256M -n data vg $(readlink a); lvcreate -qq -l 100%FREE -n other vg",
    );
    lab.sh("fill mnt 5");
    lab.watch(
        "--watch mnt --autogrow --max-size 4Gi --autogrow-increase 200Mi --rescan-interval 1h",
    );
    lab.until("grep NoFreeExtents agent.log");
    lab.sh("resize b.backing 1092M");
    lab.until_df("mnt", 456 * MIB);
    assert_eq!((lab.size(LV), free(&lab)), (456 * MIB, 824 * MIB));
}
