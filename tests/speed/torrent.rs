//! Autogrow against a writer that goes as fast as the disk does, on LVM in the guest.

use crate::harness::{Attachment, GIB, Lab, MIB, linger};

const FIRST_SIZE: u64 = 1536 * MIB;
/// What is free when the writer starts. The least that holds is the answer.
const HEADROOMS: [u64; 4] = [192 * MIB, 384 * MIB, 768 * MIB, 1344 * MIB];
/// A threshold for a volume that is known to take such writes.
const MIN_FREE: &str = "--autogrow-min-free 1280Mi";
const ROUNDS: usize = 3;

pub fn run() {
    println!(
        "dd with direct I/O writes ten times the first size of 1.5 GiB, under emulation, with the default threshold and increase"
    );
    for filesystem in ["xfs", "ext4"] {
        for headroom in HEADROOMS {
            let (has_held, outcome) = write_from_rest(filesystem, headroom, "");
            println!(
                "  {filesystem:4} with {:4} MiB free: {outcome}",
                headroom / MIB
            );
            if has_held {
                break;
            }
        }
    }
    let headroom = HEADROOMS[3];
    println!("the same with {MIN_FREE}, and {} MiB free", headroom / MIB);
    for filesystem in ["xfs", "ext4"] {
        for _ in 0..ROUNDS {
            let (_, outcome) = write_from_rest(filesystem, headroom, MIN_FREE);
            println!("  {filesystem:4}: {outcome}");
        }
    }
}

fn write_from_rest(filesystem: &str, headroom: u64, flags: &str) -> (bool, String) {
    let guest = Lab::guest();
    guest.plug("a", 60 * GIB, Attachment::Virtio);
    guest.sh(&format!(
        "group vg a; lvcreate -qq -L {FIRST_SIZE}b -n data vg; format /dev/vg/data {filesystem}; mounted /dev/vg/data data
        fallocate -l $(($(df -B1 --output=avail data | tail -n 1) - {headroom})) data/old"
    ));
    guest.watch(&format!("--watch data --autogrow --max-size 50Gi {flags}"));
    linger(5);

    let written = guest.try_sh(&format!(
        "dd if=/dev/zero of=data/new bs=4M count={} oflag=direct",
        FIRST_SIZE * 10 / (4 * MIB)
    ));

    assert!(
        written.code == 0 || written.stderr.contains("No space left"),
        "{written:?}\n{}",
        guest.sh("dmesg | tail -n 40")
    );
    let summary = written.stderr.lines().last().unwrap().to_owned();
    let growths = guest.sh("grep -c 'grew from' agent.log || true");
    let size = guest.size("/dev/vg/data") / MIB;
    guest.sh("signal agent TERM; finish agent");
    let ending = if written.code == 0 {
        "no ENOSPC"
    } else {
        "ENOSPC"
    };
    (
        written.code == 0,
        format!("{ending}; {summary}; {growths} growths, to {size} MiB"),
    )
}
