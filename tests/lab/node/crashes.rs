//! The agent is killed around and inside each step, together with its tools, as it is in a pod.
//!
//! A shim in the tool's place picks the moment, so the binary needs no switch. `tables` kills it
//! between the writes to a partition table, and `suspension` inside `lvextend`.

use super::stacks::{FULL_STACK, REOPEN_AND_VERIFY};
use crate::harness::{Attachment, Lab, MIB, cases};

/// Each command that writes, in order, and the call at which it has begun to write and not finished.
const WRITES: [(&str, &str); 6] = [
    (
        "cryptsetup resize",
        "-e trace=semget -e inject=semget:signal=KILL:when=1",
    ),
    ("lvm lvchange.*addtag", LVM_WRITING),
    ("lvm pvresize", LVM_WRITING),
    ("lvm lvextend", LVM_WRITING),
    ("lvm lvchange.*deltag", LVM_WRITING),
    (
        "resize2fs",
        "-e trace=write -e inject=write:signal=KILL:when=2",
    ),
];

/// LVM first reads, then writes its new metadata, and commits that with further writes.
const LVM_WRITING: &str =
    "-e trace=io_submit -e inject=io_submit:signal=KILL:when=$(($(cat reads) + 2))";

/// At the chosen moment the shim tells the test, and waits for the pod to be killed.
const SHIMS: &str = r#"for tool in cryptsetup lvm resize2fs; do shim $tool '
    if read -r moment pattern <kill-at && [[ "${0##*/} $*" =~ ^$pattern ]]; then
        case $moment in
        inside) eval strace -qq -o /dev/null "$(cat injection)" /usr/sbin/${0##*/} \"\$@\"; echo $? >status ;;
        after) real ;;
        esac
        rm kill-at; sleep infinity
    fi 2>/dev/null
    real'; done"#;

#[test]
#[ignore = "needs root: run tests/run"]
fn the_next_start_finishes_the_job() {
    let lab = Lab::guest();
    lab.sh(&format!("disk a 256M; {FULL_STACK}; {SHIMS}
        strace -qq -o calls -e trace=io_submit lvm vgs --devices /dev/mapper/secret vg >&2; wc -l <calls >reads"));
    let start = "agent --watch mnt --luks-key-file key";
    let mut gained = 0;
    // The moment before a command is that after the last one, so only the first command has it.
    let within = ["inside", "after"].map(|moment| WRITES.map(|write| (moment, write)));
    let moments = [("before", WRITES[0])].into_iter().chain(within.concat());
    for (moment, (write, injection)) in cases(moments, &[10]) {
        gained += 128;
        lab.sh(&format!(
            "echo '{moment} {write}' >kill-at; echo '{injection}' >injection; resize a {}M
                pod --watch mnt --luks-key-file key",
            256 + gained
        ));
        lab.until("[ ! -e kill-at ]");
        lab.sh("kill_pod");
        if moment == "inside" {
            assert_eq!(
                lab.sh("cat status; rm status"),
                "137",
                "{write} ran to its end"
            );
        }

        lab.sh(start);
        lab.until(&format!(
            "dumpe2fs -h /dev/vg/data 2>&1 | grep 'Block count: *{}$'",
            (208 + gained) * 256
        ));
        let lvm = lab.sh("signal agent TERM; finish agent >&2; lvs --noheadings --units b --nosuffix -o vg_free,lv_tags vg");
        assert_eq!(lvm, (20 * MIB).to_string(), "{moment} {write}");
    }
    assert_eq!(
        lab.try_sh("grep WARN agent.log; dmsetup info | grep -e SUSPENDED -e INACTIVE")
            .stdout,
        ""
    );
    lab.sh(REOPEN_AND_VERIFY);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_tool_that_outlives_the_agent_keeps_its_lock_and_its_mount() {
    let lab = Lab::here();
    lab.sh("volume a xfs; resize a 2G; shim xfs_growfs 'kill -KILL $(cat agent.pid); until [ -e go ]; do sleep 0.05; done; real'
        agent --watch a.mnt; undo 'touch go; sleep 0.2'; finish agent");
    lab.try_sh("flock --nonblock --conflict-exit-code 75 a true")
        .is(75, "");
    lab.try_sh("umount a.mnt").is(32, "target is busy");
    lab.sh("touch go");
    lab.until_df("a.mnt", 2048 * MIB);
}

/// Before 6.12 the kernel replays a growth from the log, but goes on with the old length of the last allocation group.
#[test]
#[ignore = "needs root: run tests/matrix"]
fn xfs_can_use_its_new_space_after_a_power_cut_that_follows_a_growth() {
    let guest = Lab::guest();
    guest.plug("a", 1024 * MIB, Attachment::Virtio);
    guest.sh("format a xfs -L twelve-bytes; mounted a mnt");
    let grow_to = |size| {
        guest.enlarge("a", size);
        guest.until(&format!("[ $(blockdev --getsize64 a) = {size} ]"));
        let grown = guest.verdict("volgrow grow mnt");
        assert_eq!(grown.is("grown", "").after(), size);
    };
    grow_to(1100 * MIB);
    guest.sh("umount mnt; mount a mnt");
    grow_to(1150 * MIB);

    guest.cut_power();

    guest.link("a", 1);
    guest.sh("mounted a mnt");
    grow_to(1200 * MIB);
    guest.sh("fallocate -l 1000M mnt/file; umount mnt; xfs_repair -n a; mount a mnt");
    assert_eq!(guest.sh("blkid -p -s LABEL -o value a"), "twelve-bytes");
}
