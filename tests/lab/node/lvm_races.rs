//! Growth that is due is not lost to another LVM command, a changed name or number, or the node's settings.

use super::lvm::{LV, free, reopen_and_verify, with_volume};
use crate::harness::MIB;

const VOLUME: &str = "disk a 256M; group vg a; lvcreate -qq -L 200M -n data vg";

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_snapshot_that_is_being_removed_does_not_cost_the_growth() {
    let lab = with_volume(&format!("modprobe dm_snapshot; {VOLUME}"));
    lab.sh("lvcreate -qq -s -L 16M -n copy vg/data; resize a 1G");
    // lvremove commits twice, and in between the snapshot is a second, ordinary volume. strace slows it down there.
    lab.sh("start remove exec strace -qq -o /dev/null -e trace=io_submit -e inject=io_submit:delay_enter=500ms lvremove -y vg/copy");
    lab.sh("until [ -e remove.exit ] || [ ! -e /dev/mapper/vg-data-real ]; do nap 0.05; done; [ ! -e remove.exit ]");

    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        968 * MIB
    );
    assert_eq!(
        (lab.sh("finish remove").as_str(), free(&lab)),
        ("0", 52 * MIB)
    );
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_view_from_between_another_commands_commits_is_not_decided_on() {
    let lab = with_volume(VOLUME);
    // This is the moment above, held still: only a reader that takes no lock sees the second volume.
    lab.sh("lvcreate -qq -L 16M -n copy vg; resize a 1G
        shim lvm 'case $* in version* | *--readonly*) ;; *) [ ! -e /dev/vg/copy ] || /usr/sbin/lvm lvremove -qqy vg/copy ;; esac; real'");

    assert_eq!(
        lab.verdict("shimmed volgrow grow mnt")
            .is("grown", "")
            .after(),
        968 * MIB
    );
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_volume_that_is_made_in_mid_growth_does_not_cost_it() {
    let lab = with_volume(VOLUME);
    lab.sh("shim lvm 'real || exit; [ $1 != pvresize ] || /usr/sbin/lvm lvcreate -qq -L 20M -n other vg'; resize a 1G");
    assert_eq!(
        lab.verdict("shimmed volgrow grow mnt")
            .is("grown", "")
            .after(),
        968 * MIB
    );
    assert_eq!(lab.sh("lvs --noheadings -o lv_tags vg"), "");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_volume_that_is_renamed_before_or_during_its_growth_grows() {
    let lab = with_volume(VOLUME);
    lab.verdict("lvrename -qq vg/data vg/renamed; resize a 512M; volgrow grow mnt")
        .is("grown", "");

    lab.sh("shim lvm '[ $1 != lvextend ] || /usr/sbin/lvm lvrename -qq vg/renamed vg/data 2>/dev/null; real'; resize a 1G");
    assert_eq!(
        lab.verdict("shimmed volgrow grow mnt")
            .is("grown", "")
            .after(),
        968 * MIB
    );
    reopen_and_verify(&lab);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_physical_volume_may_come_back_under_another_number_or_name() {
    let lab = with_volume(
        "disk a 256M; luks a first luks1; group vg /dev/mapper/first; lvcreate -qq -L 200M -n data vg",
    );
    lab.watch("--watch mnt");
    let reopen =
        "stop_writer; rm writer.stop; umount mnt; vgchange -qq -an vg; cryptsetup close first";
    let resume = format!(
        "cryptsetup open --key-file key a first; vgchange -qq -ay vg; mount {LV} mnt; start_writer mnt"
    );
    let (minor, unmounts_seen) = (
        "stat -L -c %Lr /dev/mapper/first",
        "grep -c NotBlockBacked agent.log",
    );
    let old_minor = lab.sh(minor);
    // Another device takes the old number meanwhile.
    lab.sh(&format!(
        "{reopen}; dmsetup create placeholder --notable; {resume}; dmsetup remove placeholder"
    ));
    assert_ne!(lab.sh(minor), old_minor);
    lab.until(&format!(
        "metrics {} | grep 'phase=\"Ready\"'",
        lab.address("agent", "health")
    ));
    lab.sh(&format!("{reopen}; {resume}"));
    assert_eq!((lab.sh(minor), lab.number(unmounts_seen)), (old_minor, 2));

    lab.sh("resize a 512M");
    lab.until_df("mnt", 456 * MIB);
    lab.sh("dmsetup rename first second; undo 'vgchange -an vg; dmsetup remove --deferred second'; resize a 1G");
    lab.until_df("mnt", 968 * MIB);
    lab.sh("not grep -e MeasureFailed -e StepFailed agent.log");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_full_or_read_only_etc_does_not_stop_it() {
    let lab = with_volume(VOLUME);
    lab.sh("mkdir etc; cp -a /etc/lvm/. etc; mounted tmpfs /etc/lvm -t tmpfs -o size=1m; cp -a etc/*.conf /etc/lvm
        fails_with 'No space left' dd if=/dev/zero of=/etc/lvm/filler bs=4k");
    assert_eq!(
        lab.verdict("resize a 512M; volgrow grow mnt")
            .is("grown", "")
            .after(),
        456 * MIB
    );
    assert_eq!(
        lab.verdict("mount -o remount,ro /etc/lvm; resize a 1G; volgrow grow mnt")
            .is("grown", "")
            .after(),
        968 * MIB
    );
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn nothing_in_lvm_conf_changes_what_it_reads() {
    let lab = with_volume(&format!("{VOLUME} --addtag one --addtag two"));
    lab.sh(r#"cp /etc/lvm/lvm.conf lvm.conf; undo cp lvm.conf /etc/lvm/
        cat >/etc/lvm/lvm.conf <<END
        report { compact_output = 1 compact_output_cols = "lv_tags,origin" binary_values_as_numeric = 1 list_item_separator = ";"
            mark_hidden_devices = 0 buffered = 0 prefixes = 1 columns_as_rows = 1 output_format = "basic" lvs_sort_full = "nonsense" }
        log { report_command_log = 1 command_log_selection = "all" verbose = 1 command_names = 1 prefix = "lvm: " silent = 1 }
        global { units = "H" suffix = 1 }
END"#);
    assert_eq!(
        lab.verdict("resize a 1G; volgrow grow mnt")
            .is("grown", "")
            .after(),
        968 * MIB
    );
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn an_lvm_that_rejects_an_argument_is_not_tried_again_on_every_disk() {
    let lab = with_volume(VOLUME);
    lab.sh("shim lvm '[ $1 != pvresize ] || { echo \"$*\" >>runs; exit 3; }; real'; resize a 1G");
    lab.verdict("shimmed volgrow grow mnt")
        .is("failed", "StepFailed");
    assert_eq!(lab.sh("grep -c -- --devices runs; wc -l <runs"), "1\n1");

    lab.sh("shim lvm 'case \"$*\" in version*) echo \"  LVM version: 2.03.11(2)\" ;; *--devices*) exit 3 ;; *) real ;; esac'");
    lab.verdict("shimmed volgrow grow mnt").is("grown", "");
}
