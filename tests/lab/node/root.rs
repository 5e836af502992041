//! A plain host: the node's own filesystems on LVM, and the systemd unit.

use super::lvm::{LV, with_volume};
use crate::harness::{GIB, Lab, MIB, REPOSITORY};

/// The kubelet's filesystem counts as the node's own.
const OWN: &str = "--watch mnt --kubelet-dir $PWD/mnt --allow-node-filesystem";

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_step_that_suspends_the_nodes_filesystem_outlives_its_cgroup_or_is_refused() {
    let lab = with_volume("disk a 256M; group vg a; lvcreate -qq -L 200M -n data vg");
    lab.sh("resize a 1G; mounted none /sys/fs/cgroup -t cgroup2; mkdir /sys/fs/cgroup/pod; undo rmdir /sys/fs/cgroup/pod");

    lab.sh(&format!("pod {OWN}"));
    lab.until("grep 'hostPID.*MissingCapability' agent.log");
    assert_eq!(lab.size(LV), 200 * MIB);

    lab.sh(&format!(
        "kill_pod; shim lvm '[ $1 != lvextend ] || exec strace -qq -o /dev/null -e inject=io_submit:delay_enter=1s /usr/sbin/lvm \"$@\"; real'
        (echo 0 >/sys/fs/cgroup/pod/cgroup.procs; agent {OWN}); undo 'dmsetup resume vg-data'; state=$(sysfs {LV})/dm/suspended
        until [ $(<$state) = 1 ]; do [ ! -e agent.exit ]; nap 0.02; done; echo 1 >/sys/fs/cgroup/pod/cgroup.kill; touch agent.exit"
    ));
    lab.until(&format!(
        "[ $(blockdev --getsize64 {LV}) = {} ] && await_write",
        968 * MIB
    ));
    lab.verdict("volgrow grow mnt --kubelet-dir $PWD/mnt --allow-node-filesystem")
        .is("grown", "")
        .says("ephemeral storage");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn the_unit_follows_a_disk_and_autogrows_under_systemd() {
    let lab = Lab::with_systemd(&format!(
        "cp {REPOSITORY}/deploy/systemd/volgrow.service payload/etc/systemd/system/"
    ));
    lab.sh("volume plain xfs; disk a 4G; group vg a; lvcreate -qq -L 512M -n data vg; format /dev/vg/data ext4; mounted /dev/vg/data lv
        install -D /usr/bin/volgrow /usr/local/bin/volgrow; mkdir -p /etc/default
        printf '%s\\n' VOLGROW_WATCH=$PWD/plain.mnt,$PWD/lv VOLGROW_AUTOGROW=true >/etc/default/volgrow; systemctl enable --now volgrow");
    lab.until("systemctl is-failed volgrow && journalctl -u volgrow | grep 'needs --max-size'");
    assert_eq!(lab.sh("systemctl show -P NRestarts volgrow"), "0");

    lab.sh("echo VOLGROW_MAX_SIZE=2Gi >>/etc/default/volgrow; systemctl restart volgrow; resize plain 2G; fill lv 5");
    lab.until_df("plain.mnt", 2 * GIB);
    lab.until_df("lv", 1536 * MIB);

    lab.sh("systemctl kill --signal KILL volgrow; fill lv 5");
    lab.until_df("lv", 2 * GIB);
    lab.until("journalctl -u volgrow | grep \"/lv.*the agent's --max-size is 2Gi\"");
    assert_eq!(lab.size(LV), 2 * GIB);
    assert_eq!(
        lab.sh("systemctl stop volgrow; systemctl show -P Result volgrow"),
        "success"
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_lvm_step_under_the_runtimes_state_does_not_run_inside_a_pod() {
    let lab = with_volume("disk a 256M; group vg a; lvcreate -qq -L 200M -n data vg");
    let in_a_pod = "unshare --pid --fork --mount-proc --propagation slave";
    lab.sh("resize a 1G; mkdir -p mnt/state/{upper,work} /var/lib/rancher/k3s/agent; undo rm -rf /var/lib/rancher");
    lab.verdict(&format!("{in_a_pod} volgrow plan mnt"))
        .is("growable", "");

    lab.verdict(&format!(
        "ln -s $PWD/mnt/state /var/lib/rancher/k3s/agent/containerd; {in_a_pod} volgrow grow mnt"
    ))
    .is("refused", "MissingCapability")
    .says("hostPID");

    // In any other place, the state is found through the container's own root.
    let container = "modprobe overlay; mkdir -p root
        mount -t overlay overlay -o lowerdir=/,upperdir=$PWD/mnt/state/upper,workdir=$PWD/mnt/state/work root
        mkdir -p root/host; for tree in dev proc sys; do mount --rbind /$tree root/$tree; done; mount --rbind / root/host
        chroot root volgrow grow --host-root /host $PWD/mnt \"$@\"";
    lab.verdict(&format!(
        "rm -r /var/lib/rancher; {in_a_pod} bash -ec '{container}' -"
    ))
    .is("refused", "MissingCapability");
    assert_eq!(lab.size(LV), 200 * MIB);

    // A step that suspends nothing needs nothing more.
    lab.verdict(&format!("lvextend -qq -L 240M vg/data; lvcreate -qq -L 4M -n other vg; {in_a_pod} bash -ec '{container}' -"))
        .is("grown", "MissingCapability");
}
