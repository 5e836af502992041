//! What a host's agent keeps in its state directory: through kills, through damage, and on the full disk itself.

use super::{FLAGS, calls, host, until_history};
use crate::harness::{GIB, cases};

/// Zeros in ever smaller pieces take the last block, and empty files then take the last inode.
const TO_THE_BRIM: &str = "fill a.mnt 1; for size in 1M 4k; do dd if=/dev/zero of=$(mktemp a.mnt/XXXX) bs=$size oflag=sync 2>/dev/null || true; done 2>/dev/null
    touch a.mnt/{1..500} 2>/dev/null || true; fails_with 'No space left' dd if=/dev/zero of=a.mnt/more bs=64k count=1 conv=fsync";

#[test]
#[ignore = "needs root: run tests/run"]
fn an_agent_that_is_killed_in_any_call_buys_once_and_remembers_the_days_total() {
    let lab = host();
    let points = ["describe", "snapshot", "enlarge"]
        .map(|action| [format!("before.{action}"), format!("after.{action}")]);
    let points = cases(points.concat(), &[3, 4, 5]);
    let count = points.len() as u64;
    let flags = format!(
        "--watch a.mnt {FLAGS} --snapshot-first --provider-timeout 3s --max-daily-growth {count}Gi"
    );
    lab.sh("volume a xfs");
    for (point, gib) in points.iter().zip(2..) {
        // A new agent has seen no trend, so it asks for the least.
        lab.sh(&format!(
            "fill a.mnt 18; echo 'rm {point}; kill -KILL $PPID; exit' >{point}; agent {flags}"
        ));
        assert_eq!(lab.sh("finish agent"), "137", "{point}");
        lab.sh(&format!("agent {flags}"));
        until_history(&lab, "", (gib - 1).try_into().unwrap());
        assert_eq!(
            [
                lab.size("a"),
                lab.number("ls a.img.* | wc -l"),
                calls(&lab, "enlarge")
            ],
            [gib * GIB, gib - 1, gib - 1],
            "{point}"
        );
        lab.sh("signal agent KILL; finish agent");
    }

    lab.sh(&format!("fill a.mnt 18; agent {flags}"));
    lab.until("grep \"too little of the agent's --max-daily-growth\" agent.log");
    assert_eq!(calls(&lab, "enlarge"), count);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn with_books_that_are_damaged_or_cannot_be_written_nothing_is_bought() {
    let lab = host();
    lab.sh(&format!("volume a xfs; fill a.mnt 10; mounted tmpfs kept -t tmpfs -o ro; agent --watch a.mnt {FLAGS} --state-dir kept"));
    lab.until("grep 'ERROR.*cannot write .*kept/enlarger: Read-only' agent.log");
    lab.try_sh("volgrow doctor --state-dir kept a.mnt")
        .is(3, "kept is read-only");
    lab.sh("resize a 2G");
    lab.until_df("a.mnt", 2 * GIB);

    lab.sh(&format!("signal agent TERM; finish agent; mount -o remount,rw kept; echo '{{' >kept/enlarger; fill a.mnt 10; agent --watch a.mnt {FLAGS} --state-dir kept"));
    lab.until("grep 'ERROR.*kept/enlarger: it is damaged' agent.log");
    lab.try_sh("volgrow doctor --state-dir kept a.mnt")
        .is(3, "it is damaged. Restore it, or remove it");
    lab.sh("resize a 3G");
    lab.until_df("a.mnt", 3 * GIB);
    assert_eq!(
        (calls(&lab, "enlarge"), lab.sh("cat kept/enlarger").as_str()),
        (0, "{")
    );

    lab.sh("fill a.mnt 10; rm kept/enlarger");
    lab.until("grep 'The provider accepted' agent.log");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_disk_that_holds_the_state_directory_is_enlarged_when_not_a_byte_is_free() {
    for (filesystem, has_run_before) in [("xfs", true), ("btrfs", true), ("xfs", false)] {
        let lab = host();
        // The agent has a /run/volgrow of its own, which is ./memory.
        let start = format!(
            "mkdir -p memory /run/volgrow; start agent exec unshare --mount --propagation slave bash -c 'mount --bind memory /run/volgrow && exec volgrow agent --watch a.mnt {FLAGS} --state-dir a.mnt/state'"
        );
        lab.sh(&format!("volume a {filesystem}"));
        if has_run_before {
            lab.sh(&start);
            lab.until("grep 'the provider would enlarge' agent.log");
            lab.sh("signal agent TERM; finish agent");
        }
        lab.sh(&format!("{TO_THE_BRIM}; echo 'grep -rl Begun a.mnt/state memory >recorded 2>/dev/null' >before.enlarge; {start}"));

        until_history(&lab, "--state-dir a.mnt/state", 1);
        let place = if has_run_before {
            "a.mnt/state/enlarger"
        } else {
            "memory/state-v1/"
        };
        assert!(lab.sh("cat recorded").starts_with(place), "{filesystem}");
        lab.until("grep -q toBytes a.mnt/state/enlarger; [ -z \"$(find memory -type f)\" ]");
        assert_eq!((calls(&lab, "enlarge"), lab.size("a")), (1, 2 * GIB));
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_pause_needs_no_room_in_the_state_directory() {
    for filesystem in ["xfs", "btrfs"] {
        let lab = host();
        let start = format!("agent --watch a.mnt {FLAGS} --state-dir a.mnt/state");
        lab.sh(&format!("volume a {filesystem}; {start}"));
        lab.until("grep 'the provider would enlarge' agent.log; test -d a.mnt/state/expansions-v1");
        lab.sh(&format!("signal agent TERM; finish agent; {TO_THE_BRIM}"));

        for command in ["pause", "resume", "pause"] {
            lab.sh(&format!("volgrow {command} --state-dir a.mnt/state"));
        }
        lab.sh(&start);
        lab.until("grep 'once volgrow is resumed' agent.log; [ $(grep -c 'the provider would enlarge' agent.log) = 2 ]");
        assert_eq!(calls(&lab, "enlarge"), 0, "{filesystem}");

        lab.sh("volgrow resume --state-dir a.mnt/state");
        lab.until_df("a.mnt", 2 * GIB);
    }
}
