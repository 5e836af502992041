//! Tables that are damaged, and writes that go wrong or are cut short.

use crate::harness::{GIB, Lab, MIB};

const VOLUME: &str = "disk a 1G; partition a 'label: gpt' ,8MiB ,; format a2 xfs; mounted a2 mnt
    poke() { printf \"$2\" | dd of=a bs=1 seek=$1 conv=fsync status=none; }
    wipe() { dd if=/dev/zero of=a bs=512 seek=$1 count=1 conv=fsync status=none; }
    ";
/// Each place where the disk has, or has had, a table.
const TABLES: &str =
    "for mib in 0 1023 2047; do dd if=a bs=1M skip=$mib count=1 iflag=direct status=none; done | md5sum";

fn assert_grown_and_whole(lab: &Lab) {
    assert_eq!(lab.verdict("volgrow grow mnt").is("grown", "").after(), 2 * GIB - 10 * MIB);
    lab.sh("sgdisk --verify a | grep 'No problems found'");
    assert_eq!(lab.try_sh("sfdisk --dump $(readlink a)").stderr, "");
}

crate::lab_tests! {
    fn damage_is_refused_and_not_repaired() {
        for damage in [
            "wipe 1; resize a 2G",
            "poke 1100 x; resize a 2G",
            "wipe 2097151; resize a 2G",
            "poke $((2**30 - 8192)) x; resize a 2G",
            "resize a 2G; sgdisk -e a; poke 1100 x",
            "wipe 0; resize a 2G",
            "sgdisk --hybrid 1 a; resize a 2G",
            "echo ,500MiB | sfdisk -q --no-reread --no-tell-kernel -N2 $(readlink a); resize a 2G",
        ] {
            let lab = Lab::here();
            lab.sh(&format!("{VOLUME} {damage}"));
            let before = lab.sh(TABLES);
            lab.verdict("volgrow grow mnt").is("refused", "PartitionTableDamaged");
            assert_eq!(lab.sh(TABLES), before, "{damage}");
        }
    }

    fn sfdisk_killed_before_any_of_its_writes_is_finished() {
        // With the backup still to be moved, and with it at the end already.
        for (write, prepare) in (1..=5).flat_map(|write| [(write, ""), (write, "sgdisk -e a")]) {
            let lab = Lab::here();
            lab.sh(&format!("{VOLUME} resize a 2G; {prepare}"));
            let cut = format!("strace -qq -o /dev/null -P $(readlink a) -e trace=write -e inject=write:error=EIO:signal=KILL:when={write}");
            let sfdisk = "sfdisk -q --no-reread --no-tell-kernel -N2 $(readlink a)";
            assert_eq!(lab.try_sh(&format!("echo ,2038MiB | {cut} {sfdisk}")).code, 137);
            eprintln!("cut at write {write} after '{prepare}'");
            assert_grown_and_whole(&lab);
        }
    }

    fn a_move_that_lost_one_header_is_finished_from_the_other() {
        for sector in [1, 4_194_303] {
            let lab = Lab::here();
            lab.sh(&format!("{VOLUME} resize a 2G; sgdisk -e a; wipe {sector}"));
            assert_grown_and_whole(&lab);
        }
    }

    fn a_write_that_fails_or_reads_back_wrong_is_undone() {
        for fault in ["real; exit 1", "real; sgdisk --change-name 1:other $(readlink a) >/dev/null", "true"] {
            let lab = Lab::here();
            let old_table = "for mib in 0 1023; do dd if=a bs=1M skip=$mib count=1 iflag=direct status=none; done | md5sum";
            let before = lab.sh(&format!("{VOLUME} resize a 2G; shim sfdisk '{fault}'; {old_table}"));
            lab.verdict("shimmed volgrow grow mnt").is("failed", "StepFailed").says("old table was restored");
            assert_eq!(lab.sh(old_table), before, "{fault}");
            assert_grown_and_whole(&lab);
        }
    }

    fn a_table_stays_once_the_kernel_has_its_size() {
        let lab = Lab::here();
        lab.verdict(&format!("{VOLUME} resize a 2G; shim xfs_growfs false; shimmed volgrow grow mnt")).is("failed", "StepFailed");
        assert_eq!(lab.number("partx --noheadings --bytes --output SIZE --nr 2 $(readlink a)"), lab.size("a2"));
        assert_eq!(lab.verdict("volgrow grow mnt").is("grown", "").layers(), ["filesystem"]);
    }
}
