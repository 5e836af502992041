//! The agent dies together with `lvextend`, as it does in a pod, and the next start leaves nothing suspended.

use super::lvm::{LV, free, reopen_and_verify, with_volume};
use crate::harness::{Lab, MIB};

pub const VOLUME: &str = "disk a 256M; group vg a; lvcreate -qq -L 200M -n data vg";

/// Where in `lvextend` the pod dies.
#[derive(Clone, Copy)]
pub enum Moment {
    /// The larger table is loaded, and nothing is suspended yet.
    Loaded,
    /// The volume is suspended, and the metadata still has the old size.
    BeforeCommit,
    AfterCommit,
}

/// Runs an agent as a pod, and kills that inside the first `lvextend`. strace slows the tool down, to make room.
pub fn kill_inside_lvextend(lab: &Lab, moment: Moment, flags: &str) {
    let suspended = format!("[ $(<$(sysfs {LV})/dm/suspended) = 1 ]");
    let (delay, reached) = match moment {
        Moment::Loaded => (
            "ioctl:delay_enter=300ms",
            "dmsetup info vg-data | grep -q INACTIVE".to_owned(),
        ),
        Moment::BeforeCommit => ("io_submit:delay_enter=1s", suspended),
        Moment::AfterCommit => (
            "io_getevents:delay_exit=1500ms",
            format!("{suspended} && nap 0.7"),
        ),
    };
    lab.sh(&format!(
        "shim lvm '[ $1 != lvextend ] || exec strace -qq -o /dev/null -e inject={delay} /usr/sbin/lvm \"$@\"; real'
        pod --watch mnt {flags}; undo 'dmsetup resume vg-data'
        until {reached}; do [ ! -e agent.exit ]; nap 0.02; done; kill_pod; rm shims/lvm"
    ));
    let is_suspended = lab.sh(&format!("cat $(sysfs {LV})/dm/suspended")) == "1";
    assert_eq!(is_suspended, !matches!(moment, Moment::Loaded));
}

pub fn assert_running(lab: &Lab) {
    lab.until("dmsetup info vg-data | grep 'Tables present: *LIVE$' && dmsetup info vg-data | grep 'State: *ACTIVE'");
    lab.until("[ -z \"$(ls /run/volgrow/steps-v1)\" ]");
    lab.sh("await_write");
}

fn recorded_size(lab: &Lab) -> u64 {
    lab.number("lvs --noheadings --units b --nosuffix -o lv_size vg/data")
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_next_start_resumes_the_volume_in_any_mode_and_takes_no_other_step() {
    let lab = with_volume(VOLUME);
    for (moment, mode, size, expected) in [
        (Moment::AfterCommit, "off", 512, 456),
        (Moment::BeforeCommit, "manual", 768, 456),
        (Moment::Loaded, "manual", 768, 456),
    ] {
        lab.sh(&format!("resize a {size}M"));
        kill_inside_lvextend(&lab, moment, "");
        let filesystem = lab.df("mnt");

        lab.watch(&format!("--watch mnt --max-mode {mode}"));
        assert_running(&lab);
        assert_eq!(
            (lab.size(LV), recorded_size(&lab), lab.df("mnt")),
            (expected * MIB, expected * MIB, filesystem)
        );
        lab.verdict("signal agent TERM; finish agent >&2; volgrow plan mnt")
            .is("growable", "");
    }
    assert_eq!(
        (
            lab.verdict("volgrow grow mnt").is("grown", "").after(),
            free(&lab)
        ),
        (712 * MIB, 52 * MIB)
    );
    reopen_and_verify(&lab);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn under_luks_with_a_cold_cache_it_does_not_read_through_the_suspended_volume() {
    let lab = Lab::guest();
    lab.sh(&format!("{VOLUME}; luks {LV} secret luks2; format /dev/mapper/secret ext4; mounted /dev/mapper/secret mnt
        start_writer mnt; resize a 1G"));
    kill_inside_lvextend(&lab, Moment::BeforeCommit, "--luks-key-file key");
    lab.sh("echo 1 >/proc/sys/vm/drop_caches");

    lab.verdict("timeout -s KILL 30 volgrow plan mnt")
        .is("refused", "DeviceSuspended");
    lab.sh("agent --watch mnt --luks-key-file key");
    lab.until_df("mnt", 952 * MIB);
    assert_running(&lab);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_tool_that_is_killed_alone_leaves_nothing_suspended() {
    let lab = with_volume(VOLUME);
    lab.sh(&format!(
        "shim lvm '[ $1 != lvextend ] || {{ echo $$ >tool.pid; exec strace -D -qq -o /dev/null -e inject=io_submit:delay_enter=1s /usr/sbin/lvm \"$@\"; }}; real'
        resize a 1G; start grow exec env PATH=$PWD/shims:$PATH volgrow grow mnt; undo 'dmsetup resume vg-data'
        until [ $(<$(sysfs {LV})/dm/suspended) = 1 ]; do [ ! -e grow.exit ]; nap 0.02; done; kill -KILL $(cat tool.pid)"
    ));
    assert_eq!(lab.sh("finish grow"), "1");
    assert_running(&lab);
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        968 * MIB
    );
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn someone_elses_suspension_is_named_and_left_alone() {
    let lab = with_volume(VOLUME);
    // A note from a step that was killed before it began must not be taken to cover it.
    lab.sh("resize a 1G; shim lvm '[ $1 != lvextend ] || { touch begun; sleep infinity; }; real'; pod --watch mnt");
    lab.until("[ -e begun ]");
    lab.sh("kill_pod; rm shims/lvm; dmsetup suspend vg-data; undo 'dmsetup resume vg-data'");

    let refused = lab.verdict("timeout -s KILL 30 volgrow grow mnt");
    refused.is("refused", "DeviceSuspended");
    lab.watch("--watch mnt");
    lab.sh("grep DeviceSuspended agent.log; dmsetup info vg-data | grep SUSPENDED");
    lab.sh(&refused.advice());
    lab.until_df("mnt", 968 * MIB);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn an_lvextend_that_outlives_volgrow_is_left_to_finish() {
    let lab = with_volume(VOLUME);
    lab.sh(&format!(
        "shim lvm '[ $1 != lvextend ] || exec strace -D -qq -o /dev/null -e inject=io_submit:delay_enter=2s /usr/sbin/lvm \"$@\"; real'
        resize a 1G; start grow exec env PATH=$PWD/shims:$PATH volgrow grow mnt
        until [ $(<$(sysfs {LV})/dm/suspended) = 1 ]; do [ ! -e grow.exit ]; nap 0.02; done; signal grow KILL; finish grow"
    ));
    lab.try_sh("flock --nonblock --conflict-exit-code 75 /run/volgrow/steps-v1/* true")
        .is(75, "");
    lab.sh("agent --watch mnt");
    lab.until_df("mnt", 968 * MIB);
    lab.sh("not grep 'cut short' agent.log");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_table_that_lvm_never_committed_is_not_what_the_advice_resumes() {
    let lab = with_volume(VOLUME);
    lab.sh("dmsetup table vg-data | sed 's/^0 409600/0 491520/' | dmsetup reload vg-data; dmsetup suspend vg-data; undo 'dmsetup resume vg-data'");
    lab.sh(&lab
        .verdict("volgrow grow mnt")
        .is("refused", "DeviceSuspended")
        .advice());
    assert_eq!(lab.size(LV), 200 * MIB);
    lab.sh("await_write");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_suspended_device_beside_the_volume_hangs_nothing() {
    let lab = with_volume(
        "disk a 256M; disk b 64M; luks b other luks1; group vg a /dev/mapper/other; lvcreate -qq -L 200M -n data vg $(readlink a)",
    );
    lab.sh("udevadm settle; dmsetup suspend other; undo 'dmsetup resume other'; resize a 1G");
    lab.verdict("timeout -s KILL 60 volgrow grow mnt")
        .is("refused", "VolumeGroupRestricted")
        .says("suspended");
    lab.verdict("timeout -s KILL 60 volgrow plan /dev/mapper/other")
        .is("refused", "NotMounted");
    lab.verdict("dmsetup resume other; volgrow grow mnt")
        .is("grown", "");
}
