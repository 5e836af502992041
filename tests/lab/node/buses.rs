//! Disks that are enlarged from outside the guest, and say so or do not.

use crate::harness::{Attachment, GIB, Lab, MIB, linger};

fn with_disk(attachment: Attachment) -> Lab {
    let lab = Lab::guest();
    lab.plug("a", 256 * MIB, attachment);
    lab
}

/// With no background reads or writes, which would make a silent disk speak.
const QUIET_VOLUME: &str = "format a ext4 -E nodiscard,lazy_itable_init=0,lazy_journal_init=0
    mounted a mnt -o noatime,noinit_itable,no_prefetch_block_bitmaps; sync";
const MAP: &str = "/dev/mapper/paths";

fn multipath_by_hand() -> Lab {
    let lab = with_disk(Attachment::TwoSilentPaths);
    lab.sh("modprobe -a dm_multipath dm_round_robin
        dmsetup create paths --uuid by-hand --table \"0 524288 multipath 0 0 1 1 round-robin 0 2 1 $(readlink a) 1 $(readlink a.other) 1\"
        undo 'dmsetup remove --retry paths'");
    lab
}

#[test]
#[ignore = "needs root: run tests/run"]
fn disks_that_announce_growth_need_no_rescan() {
    for attachment in [Attachment::Virtio, Attachment::Scsi] {
        let lab = with_disk(attachment);
        lab.sh("format a ext4; mounted a mnt; start_writer mnt");
        lab.watch("--watch mnt");
        lab.enlarge("a", GIB);
        lab.until_df("mnt", GIB);
        lab.sh("stop_writer; verify a mnt; volgrow plan mnt | grep 'serial.*volgrow0'");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn grow_rescans_a_silent_disk_and_plan_only_asks_it() {
    let lab = with_disk(Attachment::Silent);
    lab.sh(QUIET_VOLUME);
    lab.enlarge("a", GIB);
    let planned = lab.verdict("volgrow plan mnt");
    assert_eq!(
        (
            planned
                .is("growable", "")
                .says("would rescan it first")
                .after(),
            lab.size("a")
        ),
        (GIB, 256 * MIB)
    );
    assert_eq!(lab.verdict("volgrow grow mnt").is("grown", "").after(), GIB);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_unit_attention_causes_a_rescan_at_once() {
    let lab = with_disk(Attachment::Silent);
    lab.sh(QUIET_VOLUME);
    lab.watch("--watch mnt");
    lab.enlarge("a", GIB);
    linger(3);
    assert_eq!(lab.size("a"), 256 * MIB);
    lab.sh("start_writer mnt");
    lab.until_df("mnt", GIB);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_interval_rescans_managed_disks_only() {
    let lab = with_disk(Attachment::Silent);
    lab.plug("other", 256 * MIB, Attachment::Silent);
    lab.sh(QUIET_VOLUME);
    lab.watch("--watch mnt --rescan-interval 1s");
    lab.enlarge("other", GIB);
    lab.enlarge("a", GIB);
    lab.until_df("mnt", GIB);
    assert_eq!(lab.size("other"), 256 * MIB);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_rescan_that_hangs_blocks_nothing_else() {
    let lab = with_disk(Attachment::Silent);
    lab.plug("hung", 256 * MIB, Attachment::Silent);
    // Writing to a FIFO that nobody reads hangs, as writing to a dead path's rescan file does.
    lab.sh(&format!("{QUIET_VOLUME}; format hung ext4; mounted hung hung.mnt; mkfifo fifo
        trigger=/sys/block/$(basename $(readlink hung))/device/rescan; mount --bind fifo $trigger; undo \"umount -l $trigger\""));
    lab.enlarge("hung", GIB);
    lab.watch("--watch mnt hung.mnt --rescan-interval 500ms --max-parallel 1");
    lab.until("grep -q -e fifo_open -e wait_for_partner /proc/$(cat agent.pid)/task/*/wchan");
    lab.enlarge("a", GIB);
    lab.until_df("mnt", GIB);
    assert_eq!(lab.number("{ grep -sl -e fifo_open -e wait_for_partner /proc/$(cat agent.pid)/task/*/wchan || true; } | wc -l"), 1);
    assert_eq!(lab.sh("signal agent TERM; finish agent"), "0");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn nvme_gets_its_controller_rescanned() {
    let lab = Lab::guest();
    lab.sh("nvme_disks 256M a; partition a 'label: gpt' ,; udevadm settle; format a1 ext4; mounted a1 mnt; start_writer mnt; resize a.backing 512M");
    lab.verdict("volgrow plan mnt").is("growable", "");
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        510 * MIB
    );
    lab.watch("--watch mnt --rescan-interval 1s");
    lab.sh("resize a.backing 1G");
    lab.until_df("mnt", GIB);
    lab.sh("stop_writer; signal agent TERM; finish agent; verify a1 mnt");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn multipath_and_a_kpartx_partition_grow_once_all_paths_are_rescanned() {
    let lab = multipath_by_hand();
    lab.sh(&format!("printf 'label: gpt\n,\n' | sfdisk -q --no-reread --no-tell-kernel {MAP}; kpartx -as {MAP}; undo 'kpartx -d {MAP}'
        format {MAP}1 ext4; mounted {MAP}1 mnt; start_writer mnt"));
    lab.enlarge("a", GIB);
    let grown = lab.verdict("volgrow grow mnt");
    assert_eq!(
        (grown.is("grown", "").layers(), grown.after()),
        (vec!["multipath", "partition", "filesystem"], GIB - 2 * MIB)
    );
    lab.sh(&format!(
        "stop_writer; umount mnt; kpartx -d {MAP}; kpartx -as {MAP}; verify {MAP}1 mnt"
    ));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn multipath_is_refused_while_its_paths_disagree() {
    let lab = Lab::guest();
    lab.sh(&format!("modprobe -a dm_multipath dm_round_robin; disk a 256M; ln -s $(losetup -f --show a.img) stale
        dmsetup create paths --table \"0 524288 multipath 0 0 2 1 round-robin 0 1 1 $(readlink a) 1 round-robin 0 1 1 $(readlink stale) 1\"
        undo 'dmsetup remove --retry paths'; format {MAP} ext4; mounted {MAP} mnt"));
    lab.verdict("resize a 1G; volgrow grow mnt")
        .is("refused", "PathsDisagree");
    assert_eq!(lab.size(MAP), 256 * MIB);
    lab.verdict("losetup -c $(readlink stale); volgrow grow mnt")
        .is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_map_that_multipathd_owns_is_resized_through_it_wherever_it_runs() {
    let lab = with_disk(Attachment::TwoSilentPaths);
    let map = "/dev/mapper/mpatha";
    // As on Talos, the node has neither the daemon's pid file nor its program.
    lab.sh(&format!("multipath_daemon; format {map} ext4; mounted {map} mnt; start_writer mnt; rm /run/multipathd.pid
        shim dmsetup 'exit 1'; shim multipathd 'exit 1'; mkdir -p /host"));
    lab.enlarge("a", GIB);
    let in_container = "unshare --mount --net --propagation slave bash -c 'mount --rbind / /host; volgrow grow --host-root /host $PWD/mnt \"$@\"' -";
    lab.verdict(in_container).is("grown", "");
    lab.sh("grep 'resize map (operator)' multipathd.log");

    lab.watch("--watch mnt");
    lab.enlarge("a", 2 * GIB);
    lab.until_df("mnt", 2 * GIB);
    lab.sh(&format!(
        "stop_writer; signal agent TERM; finish agent; verify {map} mnt"
    ));
}
