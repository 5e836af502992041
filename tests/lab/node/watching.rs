//! Watching does no harm, and a rescan that is needed changes only the size.

use crate::harness::{GIB, Kernel, Lab, MIB};

const TUNE_SCSI: &str = "queue=$(sysfs a)/queue; echo disabled >$(echo $(sysfs a)/device/scsi_disk/*)/provisioning_mode
    echo $((1 - $(cat $queue/rotational))) >$queue/rotational; echo 'write through' >$queue/write_cache
    echo 64 >$queue/max_sectors_kb; echo 0 >$queue/add_random; echo 16 >$queue/read_ahead_kb";
const TUNE_NVME: &str = "for disk in n other; do queue=$(sysfs $disk)/queue; echo 64 >$queue/max_sectors_kb
    echo 'write through' >$queue/write_cache; echo 1048576 >$queue/discard_max_bytes; echo 16 >$queue/read_ahead_kb; done";

/// Every sector of `a` and `n` that is outside their filesystems, which take 1 MiB to 33 MiB of each.
const OUTSIDE: &str =
    "for disk in a n; do dd if=$disk.backing bs=1M count=1 iflag=direct status=none
    dd if=$disk.backing bs=1M skip=33 iflag=direct status=none; done | md5sum";

/// A tuned SCSI disk `a` and tuned NVMe namespaces `n` and `other`. The first two have a mounted partition.
fn with_tuned_disks(kernel: Kernel) -> Lab {
    let lab = Lab::guest_on(kernel);
    lab.sh(&format!(
        "scsi_disk a 34M; nvme_disks 34M n other
        for disk in a n; do partition $disk 'label: gpt' 'first-lba: 34' 2048,65536; udevadm settle; format ${{disk}}1 ext4 -E lazy_itable_init=0
            mounted ${{disk}}1 $disk.mnt -o noatime,noinit_itable; done; sync; udevadm settle
        {TUNE_SCSI}; {TUNE_NVME}"
    ));
    lab
}

/// Waits until the SCSI disk `a` has been sent `count` more commands.
fn await_commands(lab: &Lab, count: u64) {
    lab.until(&format!(
        "[ $(commands a) -ge {} ]",
        lab.number("commands a") + count
    ));
}

fn an_idle_agent_changes_nothing_through_an_outage(kernel: Kernel) {
    let lab = with_tuned_disks(kernel);
    let record = format!("{{ settings a n other; {OUTSIDE}; }}");
    lab.sh(&format!(
        "{record} >before; grep -q provisioning_mode:disabled before"
    ));
    assert_eq!(lab.number("grep -c read_ahead_kb:16$ before"), 3);

    lab.watch("--watch a.mnt n.mnt --rescan-interval 200ms");
    for state in [
        "optimized",
        "standby",
        "optimized",
        "unavailable",
        "optimized",
    ] {
        lab.sh(&format!("access a {state}"));
        await_commands(&lab, 8);
    }

    lab.sh(&format!("{record} | diff before -"));
    lab.sh("start_writer a.mnt; stop_writer; signal agent TERM; finish agent; verify a1 a.mnt");
}

fn a_needed_rescan_keeps_every_setting(kernel: Kernel) {
    let lab = with_tuned_disks(kernel);
    let record = "settings a n other | grep -v /size:";
    let is_unchanged = format!("{record} | diff before -");
    lab.sh(&format!("{record} >before"));

    lab.sh("resize a.backing 256M; resize n.backing 256M; volgrow grow a.mnt n.mnt");
    assert_eq!((lab.size("a1"), lab.size("n1")), (254 * MIB, 254 * MIB));
    lab.sh(&is_unchanged);

    lab.watch("--watch a.mnt n.mnt --rescan-interval 200ms");
    lab.sh("resize a.backing 1G; resize n.backing 1G");
    lab.until_df("a.mnt", GIB);
    lab.until_df("n.mnt", GIB);
    lab.until(&is_unchanged);
}

fn with_scsi_volume() -> Lab {
    let lab = Lab::guest();
    lab.sh("scsi_disk a 64M; partition a 'label: gpt' ,; udevadm settle; format a1 ext4 -E lazy_itable_init=0
        mounted a1 mnt -o noatime,noinit_itable; sync; udevadm settle");
    lab
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_idle_agent_changes_nothing_on_the_default_kernel() {
    an_idle_agent_changes_nothing_through_an_outage(Kernel::Default)
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn an_idle_agent_changes_nothing_on_the_newest_kernel() {
    an_idle_agent_changes_nothing_through_an_outage(Kernel::Newest)
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_needed_rescan_keeps_every_setting_on_the_default_kernel() {
    a_needed_rescan_keeps_every_setting(Kernel::Default)
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_needed_rescan_keeps_every_setting_on_the_newest_kernel() {
    a_needed_rescan_keeps_every_setting(Kernel::Newest)
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_disk_that_has_gained_a_write_cache_gets_its_flushes() {
    let lab = Lab::guest();
    // The loop device under the target decides whether the target has a cache.
    let cache = |kind: &str| format!("echo '{kind}' >$(sysfs a.backing)/queue/write_cache");
    lab.sh(&format!("scsi_disk a 64M; undo \"{1}\"; {0}; echo 1 >$(sysfs a)/device/rescan; format a ext4; mounted a mnt", cache("write through"), cache("write back")));
    assert_eq!(lab.sh("cat $(sysfs a)/queue/write_cache"), "write through");

    lab.verdict(&format!(
        "{}; resize a.backing 256M; volgrow grow mnt",
        cache("write back")
    ))
    .is("grown", "");
    assert_eq!(lab.sh("cat $(sysfs a)/queue/write_cache"), "write back");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rescan_that_meets_an_outage_is_repeated_until_the_size_is_back() {
    let lab = with_scsi_volume();
    // strace holds the rescan back, so that the outage begins after the disk has answered.
    lab.sh("resize a.backing 256M
        start grow exec strace -f -qq -o /dev/null -P $(realpath $(sysfs a)/device/rescan) -e trace=write -e inject=write:delay_enter=3s:when=1 volgrow grow mnt");
    lab.until("grep rescanning grow.log");
    lab.sh("access a unavailable");
    lab.until("[ $(cat $(sysfs a)/size) = 0 ]");
    await_commands(&lab, 5);

    assert_eq!(lab.sh("access a optimized; finish grow"), "0");
    assert_eq!(
        (
            lab.size("a1"),
            lab.sh("cat $(sysfs a)/queue/write_cache").as_str()
        ),
        (254 * MIB, "write back")
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_disk_that_has_lost_its_size_gets_it_back() {
    let lab = with_scsi_volume();
    let lose_size =
        "access a unavailable; echo 1 >$(sysfs a)/device/rescan; [ $(cat $(sysfs a)/size) = 0 ]";
    lab.verdict(&format!(
        "{lose_size}; access a optimized; volgrow grow mnt"
    ))
    .is("unchanged", "");
    assert_eq!(lab.size("a"), 64 * MIB);

    lab.sh(lose_size);
    let address = lab.watch("--watch mnt --rescan-interval 1h");
    lab.sh(&format!(
        "metrics {address} | not grep 'phase=\"Ready\"'; access a optimized"
    ));
    lab.until(&format!("metrics {address} | grep 'phase=\"Ready\"'"));
    assert_eq!(lab.size("a"), 64 * MIB);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn polls_let_a_disk_sleep() {
    let lab = with_scsi_volume();
    lab.sh("power=$(sysfs a)/device/power; echo 600000 >$power/autosuspend_delay_ms; echo auto >$power/control
        nvme_disks 64M awake; format awake ext4; mounted awake awake.mnt");
    lab.watch("--watch mnt awake.mnt --rescan-interval 200ms");
    lab.until(
        "[ $(metrics $(grep -oE '127.0.0.1:[0-9]+' agent.log) | grep -c volume_state{) = 2 ]",
    );
    lab.sh("resize a.backing 256M; resize awake.backing 256M");
    lab.until_df("awake.mnt", 256 * MIB);
    assert_eq!(lab.size("a"), 64 * MIB);
    lab.verdict("signal agent TERM; finish agent >&2; volgrow grow mnt")
        .is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn an_idle_nvme_volume_whose_target_is_away_is_unresponsive_until_that_returns() {
    let lab = Lab::guest();
    lab.sh("nvme_disks 320M n; format n xfs; mounted n mnt; sync");
    let health = lab.watch("--watch mnt --interval 2s");
    let until = |state: &str| {
        lab.until(&format!(
            "metrics {health} | grep '^volgrow_volume_state.*{state}'"
        ))
    };
    let port = "/sys/kernel/config/nvmet/ports/1/subsystems";
    until("Ready");

    lab.sh(&format!("rm {port}/test"));
    until("Unresponsive");
    lab.sh(&format!(
        "ln -s /sys/kernel/config/nvmet/subsystems/test {port}/"
    ));

    until("Ready");
    lab.sh("grep 'is connecting' agent.log");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_disk_past_2_tib_is_asked_in_the_long_form() {
    let lab = with_scsi_volume();
    for (size, bytes) in [("3T", 3072 * GIB), ("4T", 4096 * GIB)] {
        lab.try_sh(&format!(
            "resize a.backing {size}; shim resize2fs true; shimmed volgrow grow mnt"
        ));
        assert_eq!(lab.size("a"), bytes);
    }
}
