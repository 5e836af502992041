//! iSCSI for real: open-iscsi, LIO and multipathd, with two sessions to one disk.

use crate::harness::{GIB, Lab, MIB};

const MAP: &str = "/dev/mapper/mpatha";

fn with_volume() -> Lab {
    let lab = Lab::guest();
    lab.sh(&format!("iscsi_disk a 256M; multipath_daemon; format {MAP} ext4; mounted {MAP} mnt; start_writer mnt"));
    lab
}

fn lose_the_first_path(lab: &Lab) {
    lab.sh("path_down 1");
    lab.until("grep transport-offline $(sysfs a.1)/device/state");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_growth_with_one_path_down_waits_for_it_and_harms_neither() {
    let lab = with_volume();
    lab.watch("--watch mnt --rescan-interval 500ms");
    lose_the_first_path(&lab);

    lab.sh("resize a.backing 1G");
    lab.until("grep PathsDisagree agent.log");
    assert_eq!(
        (lab.size(MAP), lab.sh("cat $(sysfs a.1)/size").as_str()),
        (256 * MIB, "524288")
    );
    lab.sh("await_write; paths_up");
    lab.until_df("mnt", GIB);

    lab.until("[ $(multipathd show paths raw format %t | grep -c active) = 2 ]");
    lab.sh(&format!(
        "stop_writer; signal agent TERM; finish agent; verify {MAP} mnt"
    ));
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_path_that_stays_down_can_be_removed_as_the_message_says() {
    let lab = with_volume();
    lose_the_first_path(&lab);
    let refused = lab.verdict("resize a.backing 1G; volgrow grow mnt");
    lab.sh(&refused
        .is("refused", "PathsDisagree")
        .says(&lab.sh("readlink a.1"))
        .advice());
    lab.until(&format!("[ $(ls $(sysfs {MAP})/slaves | wc -l) = 1 ]"));

    assert_eq!(lab.verdict("volgrow grow mnt").is("grown", "").after(), GIB);
    lab.sh(&format!("stop_writer; verify {MAP} mnt"));
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_path_that_fails_in_mid_growth_does_not_stop_it() {
    let lab = with_volume();
    // The growth waits for the map's lock, after both paths have been rescanned.
    lab.sh(&format!(
        "resize a.backing 1G; start holder exec flock --no-fork {MAP} sleep infinity
        while flock -n {MAP} true; do nap 0.05; done; start grow exec volgrow grow mnt"
    ));
    lab.until("[ $(cat $(sysfs a.1)/size $(sysfs a.2)/size | grep -c 2097152) = 2 ]");
    lose_the_first_path(&lab);

    assert_eq!(lab.sh("signal holder KILL; finish grow"), "0");
    assert_eq!(lab.size(MAP), GIB);
    lab.sh(&format!("stop_writer; verify {MAP} mnt"));
}
