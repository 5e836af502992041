//! The layouts that the Debian, Ubuntu and RHEL installers make by default, scaled down.
//!
//! Each either grows, or ends in a message whose commands make it grow.

use crate::harness::{Attachment, GIB, Lab, MIB};

/// A 512 MiB disk with this table, and whatever `setup` mounts at `root`. The disk is then enlarged to 2 GiB.
fn installed(table: &str, setup: &str) -> Lab {
    let lab = Lab::guest();
    lab.plug("a", 512 * MIB, Attachment::Virtio);
    lab.sh(&format!(
        "swap() {{ mkswap -q $1; swapon $(realpath $1); undo swapoff $(realpath $1); }}
        partition a {table}; udevadm settle; {setup}; start_writer root"
    ));
    lab.enlarge("a", 2 * GIB);
    lab.until(&format!("[ $(blockdev --getsize64 a) = {} ]", 2 * GIB));
    lab
}

fn assert_grows_after(lab: &Lab, advice: &str, device: &str, least: u64) {
    lab.sh(advice);
    assert_one_command_grows(lab, "volgrow grow root", device, least);
}

fn assert_one_command_grows(lab: &Lab, command: &str, device: &str, least: u64) {
    let size = lab.verdict(command).is("grown", "").after();
    assert!(size >= least, "{size}");
    lab.sh(&format!("stop_writer; verify {device} root"));
}

fn swap_behind_the_root(table: &str, root: &str, swap: &str) {
    let lab = installed(
        table,
        &format!("format {root} ext4; mounted {root} root; swap {swap}"),
    );
    let refused = lab.verdict("volgrow grow root");
    let blocker = format!("{} (swap)", lab.sh(&format!("readlink {swap}")));
    refused
        .is("refused", "PartitionBlocked")
        .says(&blocker)
        .says("/etc/fstab");
    assert_grows_after(&lab, &refused.advice(), root, 2000 * MIB);
}

fn root_among_other_volumes(lab: &Lab, least: u64) {
    let unchanged = lab.verdict("volgrow grow root");
    assert_eq!(
        unchanged.is("unchanged", "").layers(),
        ["partition", "lvm-pv"]
    );
    assert_eq!(
        lab.verdict("volgrow plan root").advice(),
        unchanged.advice()
    );
    assert_one_command_grows(lab, &unchanged.advice(), "/dev/vg/root", least);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn debian_with_bios() {
    swap_behind_the_root("'label: dos' ,447MiB,L,* 919550,,E 919552,,S", "a1", "a5")
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn debian_with_uefi() {
    swap_behind_the_root("'label: gpt' ,32MiB,U ,400MiB ,,S", "a2", "a3")
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn debian_with_lvm() {
    let lab = installed("'label: dos' ,47MiB,L,* 100350,,E 100352,,V", "group vg a5; lvcreate -qq -L 400M -n root vg
        lvcreate -qq -l 100%FREE -n swap_1 vg; swap /dev/vg/swap_1; format /dev/vg/root ext4; mounted /dev/vg/root root");
    root_among_other_volumes(&lab, 1900 * MIB);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn rhel() {
    let lab = installed("'label: gpt' ,16MiB,U ,32MiB ,,V", "group vg a3; lvcreate -qq -L 32M -n swap vg; lvcreate -qq -L 64M -n home vg
        lvcreate -qq -l 100%FREE -n root vg; swap /dev/vg/swap; format /dev/vg/root xfs; mounted /dev/vg/root root");
    root_among_other_volumes(&lab, 1880 * MIB);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn ubuntu_server_which_leaves_half_of_its_group_free() {
    let lab = installed(
        "'label: gpt' ,1MiB,21686148-6449-6E6F-744E-656564454649 ,32MiB ,",
        "group vg a3
        lvcreate -qq -l 50%VG -n root vg; format /dev/vg/root ext4; mounted /dev/vg/root root",
    );
    assert_eq!(
        lab.verdict("volgrow grow root").is("grown", "").after(),
        (236 + 1536) * MIB
    );
    assert_one_command_grows(
        &lab,
        &lab.verdict("volgrow grow root")
            .is("unchanged", "")
            .advice(),
        "/dev/vg/root",
        2000 * MIB,
    );
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn ubuntus_cloud_image_whose_first_partition_lies_last() {
    let table = "'label: gpt' 'a1: start=41MiB' 'a14: start=1MiB,size=4MiB' 'a15: start=5MiB,size=36MiB,type=U'";
    let lab = installed(table, "format a1 ext4; mounted a1 root");
    assert_grows_after(&lab, "true", "a1", 2000 * MIB);
}
