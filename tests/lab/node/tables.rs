//! Tables that are damaged, and writes that go wrong or are cut short.

use crate::harness::{GIB, Lab, MIB};

const VOLUME: &str = "disk a 1G; partition a 'label: gpt' ,8MiB ,; format a2 xfs; mounted a2 mnt
    poke() { printf \"$2\" | dd of=a bs=1 seek=$1 conv=fsync status=none; }
    wipe() { dd if=/dev/zero of=a bs=512 seek=$1 count=1 conv=fsync status=none; }
    ";
/// Each place where the disk has, or has had, a table.
const TABLES: &str = "for mib in 0 1023 2047; do dd if=a bs=1M skip=$mib count=1 iflag=direct status=none; done | md5sum";

fn assert_grown_and_whole(lab: &Lab) {
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        2 * GIB - 10 * MIB
    );
    lab.sh("sgdisk --verify a | grep 'No problems found'");
    assert_eq!(lab.try_sh("sfdisk --dump $(readlink a)").stderr, "");
}

/// A command that grows the volume, with a fault in its writes to the disk.
fn inject(fault: &str) -> String {
    format!(
        "strace -f -qq -o /dev/null -P $(readlink a) -e trace=pwrite64 -e inject=pwrite64:{fault} volgrow grow mnt"
    )
}

#[test]
#[ignore = "needs root: run tests/run"]
fn damage_is_refused_and_the_advice_cures_it() {
    for (damage, words) in [
        ("poke 1100 x; resize a 2G", "no valid primary copy"),
        ("wipe 2097151; resize a 2G", "sgdisk -e"),
        ("poke $((2**30 - 8192)) x; resize a 2G", "sgdisk -e"),
        (
            "resize a 2G; sgdisk -e a; poke 1100 x",
            "no valid primary copy",
        ),
        ("wipe 0; resize a 2G", "protective MBR"),
        ("sgdisk --hybrid 2 a; resize a 2G", "hybrid"),
        (
            "echo ,500MiB | sfdisk -q --no-reread --no-tell-kernel -N2 $(readlink a); resize a 2G",
            "with 1024000 sectors",
        ),
        (
            "sfdisk -q --no-reread --no-tell-kernel --delete $(readlink a) 2; resize a 2G",
            "has no partition 2",
        ),
    ] {
        let lab = Lab::here();
        lab.sh(&format!("{VOLUME} start_writer mnt; {damage}"));
        let before = lab.sh(TABLES);
        let refused = lab.verdict("volgrow grow mnt");
        refused.is("refused", "PartitionTableDamaged").says(words);
        assert_eq!(lab.sh(TABLES), before, "{damage}");

        lab.sh(&refused.advice());
        assert_eq!(
            lab.verdict("volgrow grow mnt").is("grown", "").after(),
            2 * GIB - 10 * MIB,
            "{damage}"
        );
        lab.sh("stop_writer; umount mnt; partx -d $(readlink a); link_partitions a; verify a2 mnt");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_table_that_is_lost_is_not_left_to_a_tool_that_would_start_a_new_one() {
    let lab = Lab::here();
    lab.sh(&format!("{VOLUME} wipe 1; resize a 2G"));
    let before = lab.sh(TABLES);
    let refused = lab.verdict("volgrow grow mnt");
    refused
        .is("refused", "PartitionTableDamaged")
        .says("Do not reboot")
        .says("starts at byte 9437184");
    assert!(
        !refused.json["message"].as_str().unwrap().contains("sgdisk") && lab.sh(TABLES) == before
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_partition_made_again_at_another_start_is_named_with_both() {
    let lab = Lab::here();
    lab.sh("disk a 1G; partition a 'label: dos' 63,; format a1 xfs; mounted a1 mnt; start_writer mnt; resize a 2G
        printf 'label: dos\n2048,\n' | sfdisk -q --no-reread --no-tell-kernel $(readlink a)");
    let refused = lab.verdict("volgrow grow mnt");
    refused
        .is("refused", "PartitionTableDamaged")
        .says("sector 2048")
        .says("sector 63")
        .says("Do not reboot");
    lab.sh(&refused.advice());
    lab.verdict("volgrow grow mnt").is("grown", "");
    lab.sh("stop_writer; umount mnt; partx -d $(readlink a); link_partitions a; verify a1 mnt");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_filesystem_grows_where_its_table_needs_no_change() {
    for (flaw, reason) in [
        ("sgdisk --hybrid 2 a", ""),
        ("wipe 2097151", "PartitionTableDamaged"),
    ] {
        let lab = Lab::here();
        lab.sh(&format!(
            "{VOLUME} umount mnt; format a2 xfs -f -d size=500m; mount a2 mnt; {flaw}"
        ));
        let before = lab.sh("head -c 1M a | md5sum");
        let grown = lab.verdict("volgrow grow mnt");
        assert_eq!(
            (grown.is("grown", reason).layers(), grown.after()),
            (vec!["filesystem"], 1014 * MIB)
        );
        assert_eq!(lab.sh("head -c 1M a | md5sum"), before);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn volgrow_killed_before_any_of_its_writes_is_finished() {
    for (write, prepare) in (1..=3).flat_map(|write| [(write, ""), (write, "sgdisk -e a")]) {
        let lab = Lab::here();
        lab.sh(&format!("{VOLUME} resize a 2G; {prepare}"));
        assert_eq!(
            lab.try_sh(&format!(
                "{}; true",
                inject(&format!("error=EIO:signal=KILL:when={write}"))
            ))
            .code,
            137
        );
        // The primary copy is the one that the kernel boots by, and it is whole at every moment.
        assert!(
            !lab.try_sh("sfdisk --dump $(readlink a)")
                .stderr
                .contains("primary GPT table is corrupt")
        );
        assert_grown_and_whole(&lab);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn sfdisk_killed_before_any_of_its_writes_is_finished() {
    // With the backup still to be moved, and with it at the end already.
    for (write, prepare) in (1..=5).flat_map(|write| [(write, ""), (write, "sgdisk -e a")]) {
        let lab = Lab::here();
        lab.sh(&format!("{VOLUME} resize a 2G; {prepare}"));
        let cut = format!(
            "strace -qq -o /dev/null -P $(readlink a) -e trace=write -e inject=write:error=EIO:signal=KILL:when={write}"
        );
        let sfdisk = "sfdisk -q --no-reread --no-tell-kernel -N2 $(readlink a)";
        assert_eq!(
            lab.try_sh(&format!("echo ,2038MiB | {cut} {sfdisk}")).code,
            137
        );
        eprintln!("cut at write {write} after '{prepare}'");
        assert_grown_and_whole(&lab);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_move_that_lost_one_header_is_finished_from_the_other() {
    for sector in [1, 4_194_303] {
        let lab = Lab::here();
        lab.sh(&format!("{VOLUME} resize a 2G; sgdisk -e a; wipe {sector}"));
        assert_grown_and_whole(&lab);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_write_that_fails_or_reads_back_wrong_is_undone() {
    for fault in [
        "error=EIO:when=1",
        "error=EIO:when=2",
        "error=EIO:when=3",
        "retval=512:when=3",
    ] {
        let lab = Lab::here();
        let old_table = "for mib in 0 1023; do dd if=a bs=1M skip=$mib count=1 iflag=direct status=none; done | md5sum";
        let before = lab.sh(&format!("{VOLUME} resize a 2G; {old_table}"));
        lab.verdict(&inject(fault))
            .is("failed", "StepFailed")
            .says("old table was restored");
        assert_eq!(lab.sh(old_table), before, "{fault}");
        assert_grown_and_whole(&lab);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_table_stays_once_the_kernel_has_its_size() {
    let lab = Lab::here();
    lab.verdict(&format!(
        "{VOLUME} resize a 2G; shim xfs_growfs false; shimmed volgrow grow mnt"
    ))
    .is("failed", "StepFailed");
    assert_eq!(
        lab.number("partx --noheadings --bytes --output SIZE --nr 2 $(readlink a)"),
        lab.size("a2")
    );
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").layers(),
        ["filesystem"]
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn following_the_advice_keeps_the_boot_flag() {
    for trouble in [
        "wipe 2097151; resize a 2G",
        "poke 1100 x; resize a 2G",
        "resize a 2G; sfdisk --dump a 2>/dev/null | sfdisk -q --no-reread --no-tell-kernel --wipe-partitions never a",
    ] {
        let lab = Lab::here();
        let refused = lab.verdict(&format!(
            "{VOLUME} {trouble}; poke 446 '\\200'; volgrow grow mnt"
        ));
        lab.sh(&refused.is("refused", "PartitionTableDamaged").advice());
        assert_grown_and_whole(&lab);
        assert_eq!(lab.sh("od -An -tx1 -j446 -N1 a.img"), "80", "{trouble}");
    }
}

/// With the table's old end beside the disk's new size, the disk would seem used up, and be enlarged once more.
#[test]
#[ignore = "needs root: run tests/run"]
fn a_disk_that_grows_while_its_table_is_read_is_measured_again() {
    let lab = Lab::here();
    lab.sh(&format!(
        "{VOLUME} start plan exec strace -f -qq -o calls -P $(readlink a) -e trace=pread64 -e inject=pread64:delay_enter=2s:when=1 \\
            volgrow plan mnt"
    ));
    lab.until("grep -q pread64 calls");
    let planned = lab.sh("resize a 2G; finish plan; cat plan.log");
    assert!(planned.contains("grow partition"), "{planned}");
}
