//! What is refused by name, and that nothing is written then.

use crate::harness::{GIB, Lab};

#[test]
#[ignore = "needs root: run tests/run"]
fn what_is_not_a_mounted_volume_is_refused() {
    let lab = Lab::here();
    lab.sh("volume a xfs; mkdir a.mnt/sub; disk idle 1G; format idle xfs; mounted tmpfs memory -t tmpfs; resize a 2G");
    lab.verdict("volgrow grow missing")
        .is("refused", "NotMounted")
        .says("does not exist");
    lab.verdict("volgrow grow a.mnt/sub")
        .is("refused", "NotMounted")
        .says("a directory of the filesystem at");
    lab.verdict("volgrow grow idle")
        .is("refused", "NotMounted")
        .says("once it is mounted");
    lab.verdict("resize idle 2G; mounted idle idle.mnt; volgrow grow idle")
        .is("grown", "");
    lab.verdict("volgrow grow memory")
        .is("refused", "NotBlockBacked")
        .says("tmpfs");
    assert!(lab.df("a.mnt") < GIB);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_nodes_own_filesystems_grow_only_when_allowed() {
    let lab = Lab::here();
    lab.sh(
        "volume a xfs; mkdir -p a.mnt/{kubelet,data}; mounted a.mnt/data bound --bind; resize a 2G",
    );
    lab.verdict("volgrow grow --kubelet-dir $PWD/a.mnt/kubelet a")
        .is("refused", "NodeFilesystem");
    lab.verdict("volgrow grow --kubelet-dir $PWD/a.mnt/kubelet bound")
        .is("refused", "NodeFilesystem");
    lab.verdict("volgrow grow --host-root a.mnt /data")
        .is("refused", "NodeFilesystem");
    lab.verdict("volgrow grow --host-root a.mnt --allow-node-filesystem /")
        .is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn read_only_is_refused_unless_the_filesystem_is_writable_elsewhere() {
    let lab = Lab::here();
    lab.sh("volume a xfs; mounted a.mnt bound -o bind,ro");
    lab.verdict("resize a 1536M; volgrow grow bound")
        .is("grown", "");
    lab.sh("fails_with 'Read-only file system' touch bound/file");
    lab.verdict("mount -o remount,ro a.mnt; volgrow grow bound")
        .is("unchanged", "ReadOnly");
    lab.sh(&lab
        .verdict("resize a 2G; volgrow grow a")
        .is("refused", "ReadOnly")
        .advice());
    lab.verdict("volgrow grow a").is("grown", "");
    let refused = lab.verdict(
        "resize a 3G; sync a.mnt; blockdev --setro a; undo blockdev --setrw a; volgrow grow a",
    );
    lab.sh(&refused.is("refused", "ReadOnly").advice());
    lab.verdict("volgrow grow a").is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_missing_tool_or_capability_is_named() {
    let lab = Lab::here();
    lab.sh("volume a xfs; resize a 2G");
    lab.verdict("env PATH=/nonexistent $(command -v volgrow) grow a.mnt")
        .is("refused", "MissingTool")
        .says("xfsprogs");
    lab.verdict("setpriv --bounding-set -sys_admin volgrow grow a.mnt")
        .is("refused", "MissingCapability")
        .says("CAP_SYS_ADMIN");
    lab.verdict("volgrow grow a.mnt").is("grown", "");
    lab.sh("volume b ext4; resize b 2G");
    lab.verdict("setpriv --bounding-set -sys_resource volgrow grow b.mnt")
        .is("refused", "MissingCapability")
        .says("CAP_SYS_RESOURCE");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_device_that_shrank_is_refused() {
    let lab = Lab::here();
    lab.verdict("volume a xfs; resize a 1000M; volgrow grow a.mnt")
        .is("refused", "DeviceShrank");
    lab.verdict("resize a 2G; volgrow grow a.mnt")
        .is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_tool_that_exits_0_and_does_nothing_has_failed() {
    let lab = Lab::here();
    let verdict =
        lab.verdict("volume a xfs; resize a 2G; shim xfs_growfs true; shimmed volgrow grow a.mnt");
    assert_eq!(
        verdict
            .is("failed", "StepFailed")
            .says("nothing changed")
            .after(),
        GIB
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn ext4_with_errors_is_named_once_and_not_repaired() {
    let lab = Lab::guest();
    lab.sh("volume a ext4; echo test >/sys/fs/ext4/$(basename $(readlink a))/trigger_fs_error; sync a.mnt; resize a 2G");
    lab.until("grep FilesystemErrors <(volgrow plan a.mnt)");
    let advice = lab
        .verdict("volgrow grow a.mnt")
        .is("refused", "FilesystemErrors")
        .advice();
    lab.sh("shim resize2fs 'touch tried; real'");
    lab.watch("--watch a.mnt --interval 200ms");
    lab.await_passes(10);
    assert_eq!(
        lab.number("[ ! -e tried ]; grep -c FilesystemErrors agent.log"),
        1
    );

    // e2fsck asks only on a terminal, and exits with 1 where it corrected something.
    lab.sh(&format!(
        "until umount a.mnt; do nap 0.1; done; {advice} -y || [ $? = 1 ]; mount a a.mnt"
    ));
    lab.until_df("a.mnt", 2 * GIB);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn ext4_that_the_kernel_would_mark_as_corrupt_is_not_tried() {
    let lab = Lab::guest();
    lab.sh("disk a 256M; format a ext4; debugfs -w -R 'feature -resize_inode' a >&2; mounted a mnt; resize a 1G");
    lab.verdict("volgrow grow mnt")
        .is("refused", "FilesystemErrors");
    assert_eq!(
        lab.number("cat /sys/fs/ext4/$(basename $(readlink a))/errors_count"),
        0
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_device_that_is_not_the_one_to_name_says_which_is() {
    let lab = Lab::here();
    lab.sh("disk a 1G; disk blank 1G; partition a 'label: gpt' ,; format a1 xfs; resize a 2G");
    lab.verdict("volgrow plan blank")
        .is("refused", "NotMounted")
        .says("has no filesystem");
    lab.verdict("volgrow plan a")
        .is("refused", "NotMounted")
        .says(&format!("name that: {}.", lab.sh("readlink a1")));
    let refused = lab.verdict("mounted a1 mnt; volgrow plan a");
    let message = refused.is("refused", "NotMounted").json["message"]
        .as_str()
        .unwrap();
    let path = message
        .split("instead: ")
        .nth(1)
        .unwrap()
        .split(' ')
        .next()
        .unwrap();
    lab.verdict(&format!("volgrow grow {path}")).is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn on_an_image_based_system_the_disk_under_var_is_the_nodes() {
    let lab = Lab::here();
    lab.sh("volume system xfs; volume kubelet xfs; volume data xfs; resize system 2G; resize data 2G
        mkdir -p image/{var,etc,sysroot} empty system.mnt/var/{lib/kubelet,mnt/real}; ln -s var/mnt image/mnt; ln -s real system.mnt/var/mnt/data
        mounted overlay root -t overlay -o lowerdir=image:empty; mounted system.mnt/var root/var --bind --make-private
        mounted kubelet root/var/lib/kubelet; mounted data root/var/mnt/real");
    lab.verdict("volgrow grow --host-root root /var")
        .is("refused", "NodeFilesystem");
    lab.sh("agent --host-root root --watch /mnt/data");
    lab.until_df("data.mnt", 2 * GIB);
    lab.verdict("volgrow grow --host-root root --allow-node-filesystem /var")
        .is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn on_an_ordinary_system_a_separate_var_is_not() {
    let lab = Lab::here();
    lab.sh("volume root xfs; disk var 1G; format var xfs; mounted var root.mnt/var; resize var 2G");
    lab.verdict("volgrow grow --host-root root.mnt /var")
        .is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn what_cannot_grow_online_is_unsupported() {
    let lab = Lab::guest();
    lab.sh("disk a 64M; busybox mkdosfs a; modprobe -a vfat nls_cp437 nls_ascii; mounted a a.mnt");
    lab.verdict("resize a 128M; volgrow grow a.mnt")
        .is("refused", "UnsupportedFilesystem")
        .says("vfat");
    lab.sh("disk b 256M; format b ext4 -O sparse_super2; mounted b b.mnt");
    let advice = lab
        .verdict("resize b 1G; volgrow grow b.mnt")
        .is("refused", "UnsupportedFilesystem")
        .says("sparse_super2")
        .advice();
    lab.sh(&format!("umount b.mnt; {advice}; mount b b.mnt"));
    assert_eq!(lab.verdict("volgrow grow b.mnt").after(), GIB);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_full_xfs_is_named_and_grows_when_space_appears() {
    let lab = Lab::here();
    // Growth can draw on XFS's reserve, so that goes too. In groups this large it needs more than a writer can leave.
    lab.sh("volume a xfs 4G; xfs_io -x -c 'resblks 0' a.mnt
        fallocate -l 16M a.mnt/spare; touch a.mnt/hog
        for size in 256M 16M 1M 64K 4K; do while fallocate -o $(stat -c %s a.mnt/hog) -l $size a.mnt/hog 2>/dev/null; do :; done; done
        resize a 8G");
    lab.verdict("volgrow grow a.mnt")
        .is("failed", "FilesystemFull");
    lab.sh("agent --watch a.mnt");
    lab.until("grep FilesystemFull agent.log");
    lab.sh("rm a.mnt/spare");
    lab.until_df("a.mnt", 8 * GIB);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn what_sysfs_cannot_tell_is_not_guessed() {
    let lab = Lab::guest();
    lab.sh("disk a 256M; partition a 'label: gpt' ,; udevadm settle; luks a1 secret luks1; format /dev/mapper/secret ext4
        mounted /dev/mapper/secret mnt; resize a 1G; mkdir unreadable; ln -s loop unreadable/loop");
    // A look-up in `unreadable` goes round in a circle, and nothing is mapped at the start of a process's memory.
    for (device, attribute, stand_in) in [
        ("a1", "ro", "/proc/1/mem"),
        ("a1", "holders", "unreadable"),
        ("a", "slaves", "unreadable"),
    ] {
        let path = format!("/sys/class/block/$(basename $(readlink {device}))/{attribute}");
        let verdict = lab.verdict(&format!(
            "mount --bind {stand_in} {path}; trap \"umount {path}\" EXIT; volgrow grow mnt"
        ));
        assert!(
            verdict
                .is("failed", "MeasureFailed")
                .says(attribute)
                .layers()
                .is_empty()
        );
    }
    lab.verdict("volgrow grow mnt").is("grown", "");
}
