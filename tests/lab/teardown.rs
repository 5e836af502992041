//! The lab itself: tests take turns with a guest, and none may meet what another has left.

use crate::harness::Lab;

const VOLUME: &str = "disk a 256M; luks a secret luks1
    format /dev/mapper/secret ext4; mounted /dev/mapper/secret mnt";

#[test]
#[ignore = "needs root: run tests/run"]
fn a_mount_that_is_busy_for_a_moment_leaves_no_device_behind() {
    let lab = Lab::guest();
    lab.sh(VOLUME);
    assert_ne!(lab.sh("virtual_devices"), "");
    // The `dd` of a writer that was killed holds its file like this.
    lab.sh("exec 9>mnt/held; sleep 2 & exec 9>&-; teardown");
    lab.until(r#"[ -z "$(virtual_devices)" ]"#);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_guest_in_which_a_device_is_left_is_not_used_again() {
    let lab = Lab::guest();
    lab.sh(&format!("{VOLUME}; umount mnt; rm undo.list"));
    drop(lab);
    assert_eq!(Lab::guest().sh("virtual_devices"), "");
}
