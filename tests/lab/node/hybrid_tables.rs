//! GPT disks whose MBR lists partitions too.

use crate::harness::{GIB, Lab, MIB};

/// `slot NUMBER FLAG TYPE START SECTORS` fills one entry of the MBR, and `boot_code` the bytes before the entries.
const TOOLS: &str = r#"
    le32() { printf '\\x%02x' $(($1 & 255)) $(($1 >> 8 & 255)) $(($1 >> 16 & 255)) $(($1 >> 24)); }
    slot() { printf "\\x$2\0\0\0\\x$3\0\0\0$(le32 $4)$(le32 $5)" | dd of=a bs=1 seek=$((430 + 16 * $1)) conv=fsync status=none; }
    boot_code() { head -c 440 /dev/urandom | dd of=a conv=fsync status=none; }
    "#;
const MBR: &str = "dd if=a count=1 iflag=direct status=none | od -An -tx1";

/// Flatcar's layout, scaled down. The MBR has the EFI partition first, and protects only what lies before that.
fn flatcar() -> Lab {
    let lab = Lab::here();
    let usr = "size=16MiB,type=5DFBF5F4-2848-4BAC-AA5E-0D9A20B745A6";
    lab.sh(&format!(
        "{TOOLS} disk a 1G; partition a 'label: gpt' 'first-lba: 34' 'a1: start=4096,size=16MiB,type=U,attrs=LegacyBIOSBootable' \
            'a2: start=18MiB,size=2MiB,type=21686148-6449-6E6F-744E-656564454649' 'a3: start=20MiB,{usr}' 'a4: start=36MiB,{usr}' \
            'a6: start=52MiB,size=16MiB' 'a7: start=68MiB,size=8MiB,type=C95DC21A-DF0E-4340-8D7B-26CBFA9A03E0' \
            'a9: start=76MiB,size=900MiB,type=3884DD41-8582-4404-B9A8-E9B84F2DF50E'
        boot_code; slot 1 80 0c 4096 32768; slot 2 00 ee 1 4095
        format a9 xfs; mounted a9 mnt; start_writer mnt; resize a 2G"
    ));
    lab
}

#[track_caller]
fn assert_grows_to(lab: &Lab, size: u64) {
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        size
    );
    lab.sh("sgdisk --verify a | grep 'No problems found'
        stop_writer; umount mnt; partx -d $(readlink a); link_partitions a; verify a9 mnt");
    assert_eq!(lab.size("a9"), size);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn flatcars_root_grows_and_its_mbr_is_untouched() {
    // gdisk can add a second protective entry, for the rest of the disk.
    for more in ["", "slot 3 00 ee 36864 2060288"] {
        let lab = flatcar();
        let before = lab.sh(&format!("{TOOLS} {more}\n{MBR}"));

        assert_grows_to(&lab, 2 * GIB - 77 * MIB);

        assert_eq!(lab.sh(MBR), before);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_growth_beside_a_hybrid_mbr_that_was_killed_is_finished() {
    for write in 2..=3 {
        let lab = flatcar();
        let before = lab.sh(MBR);
        let killed = lab.try_sh(&format!(
            "strace -f -qq -o /dev/null -P $(readlink a) -e trace=pwrite64 -e inject=pwrite64:error=EIO:signal=KILL:when={write} volgrow grow mnt; true"
        ));
        assert_eq!(killed.code, 137);

        assert_grows_to(&lab, 2 * GIB - 77 * MIB);

        assert_eq!(lab.sh(MBR), before);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_partition_that_only_the_mbr_has_is_not_written_over() {
    // In the space that the root would take, and where the backup GPT would go.
    for (start, sectors) in [(3_000_000, 2048), (4_194_300, 4)] {
        let lab = flatcar();
        let tables = format!("{MBR}; dd if=a bs=1M skip=2047 iflag=direct status=none | md5sum");
        let before = lab.sh(&format!("{TOOLS} slot 3 00 83 {start} {sectors}; {tables}"));

        let refused = lab.verdict("volgrow grow mnt");

        refused
            .is("refused", "PartitionTableDamaged")
            .says(&format!("{sectors} sectors from sector {start}"));
        assert_eq!(lab.sh(&tables), before);
        let others = lab.sh(&format!("{MBR} -N 478"));
        lab.sh(&refused.advice());
        assert_grows_to(&lab, 2 * GIB - 77 * MIB);
        assert_eq!(lab.sh(&format!("{MBR} -N 478")), others);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_advice_for_a_volume_that_is_in_both_tables_lengthens_it_in_both() {
    let lab = flatcar();
    let before = lab.sh(&format!("{TOOLS} slot 3 00 83 155648 1843200; {MBR}"));
    let refused = lab.verdict("volgrow grow mnt");
    refused
        .is("refused", "PartitionTableDamaged")
        .says("hybrid");
    assert_eq!(lab.sh(MBR), before);
    let others = lab.sh(&format!("{MBR} -N 478"));

    lab.sh(&refused.advice());

    assert_grows_to(&lab, 2 * GIB - 77 * MIB);
    assert_eq!(lab.sh(&format!("{MBR} -N 478")), others);
    assert_eq!(
        lab.number("od -An -tu4 -j490 -N4 a.img") * 512,
        lab.size("a9")
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_advice_for_a_damaged_gpt_keeps_its_hybrid_mbr() {
    for damage in [
        "echo 80MiB,800MiB | sfdisk -q --no-reread --no-tell-kernel -N9 $(readlink a)",
        "dd if=/dev/zero of=a seek=2097151 count=1 conv=fsync status=none",
    ] {
        let lab = flatcar();
        let before = lab.sh(&format!("{damage}; {MBR}"));

        let refused = lab.verdict("volgrow grow mnt");
        lab.sh(&refused.is("refused", "PartitionTableDamaged").advice());

        assert_eq!(lab.sh(MBR), before, "{damage}");
        assert_grows_to(&lab, 2 * GIB - 77 * MIB);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_damaged_primary_gpt_beside_a_hybrid_mbr_is_mended_as_the_message_says() {
    let lab = flatcar();
    let before = lab.sh(&format!(
        "printf x | dd of=a bs=1 seek=1100 conv=fsync status=none; {MBR}"
    ));
    lab.verdict("volgrow grow mnt")
        .is("refused", "PartitionTableDamaged")
        .says("with gdisk, and choose the GPT")
        .says("put the saved bytes back");

    // The answers: use the GPT, print it, write it, move its backup to the end, and go ahead.
    lab.sh("head -c 512 a >saved; printf '%s\\n' 2 p w y y | gdisk $(readlink a); dd if=saved of=a conv=fsync status=none");

    assert_eq!(lab.sh(MBR), before);
    assert_grows_to(&lab, 2 * GIB - 77 * MIB);
}
