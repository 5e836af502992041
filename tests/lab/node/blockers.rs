//! Advice about other partitions and about converting a table costs the machine nothing that it needs.

use crate::harness::{Attachment, GIB, Lab, MIB, Verdict};

const SFDISK: &str = "sfdisk -q --no-reread --no-tell-kernel";
const BIOS_BOOT: &str = "21686148-6449-6E6F-744E-656564454649";

#[track_caller]
fn assert_no_deletion(refused: &Verdict, what: &str) {
    refused
        .is("refused", "PartitionBlocked")
        .says(what)
        .says("or for a new one");
    let message = refused.json["message"].as_str().unwrap();
    assert!(
        !["`", "destroy", "delete "]
            .iter()
            .any(|word| message.contains(word)),
        "{message}"
    );
}

/// A volume on partition 1 of a disk that has grown to 2 GiB. `others` are sfdisk's lines for what lies behind it.
fn with_others_behind(label: &str, others: &str) -> Lab {
    let lab = Lab::here();
    lab.sh(&format!(
        "disk a 1G; partition a 'label: {label}' ,500MiB {others}; format a1 xfs; mounted a1 mnt; resize a 2G"
    ));
    lab
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_bios_boot_partition_is_named_and_both_cures_keep_it() {
    let moving = format!(
        "echo 2046MiB, | {SFDISK} --move-data -N 2 $(readlink a); partx -u --nr 2 $(readlink a)"
    );
    let adding = format!("sgdisk -e a; echo , | {SFDISK} --append $(readlink a)");
    for (cure, outcome, size) in [(moving, "grown", 2045), (adding, "unchanged", 500)] {
        let lab = with_others_behind("gpt", &format!(",1MiB,{BIOS_BOOT}"));
        let boot_loader = "partx -g -o NR,TYPE,UUID --nr 2 $(readlink a); dd if=a2 bs=1M iflag=direct status=none | md5sum";
        let before = lab.sh(&format!(
            "head -c 1M /dev/urandom | dd of=a2 conv=fsync status=none; {boot_loader}"
        ));

        let refused = lab.verdict("volgrow grow mnt");

        assert_no_deletion(&refused, "(BIOS boot partition)");
        refused.says("install the boot loader again");
        lab.sh(&cure);
        assert_eq!(
            lab.verdict("volgrow grow mnt").is(outcome, "").after(),
            size * MIB
        );
        assert_eq!(lab.sh(boot_loader), before);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_partition_that_is_not_known_to_be_dispensable_is_never_to_be_deleted() {
    let gpt = [
        ("type=U", "EFI system partition"),
        ("type=9E1A2D38-C612-4316-AA26-8B49521E5A8B", "PReP boot"),
        ("type=BC13C2FF-59E6-4262-A352-B275FD6F7172", "boot loader"),
        (
            "type=5DFBF5F4-2848-4BAC-AA5E-0D9A20B745A6",
            "/usr partition",
        ),
        ("type=DE94BBA4-06D1-4D40-A16A-BFD50179D6AC", "recovery"),
        ("type=L,attrs=RequiredPartition", "marked as required"),
        ("type=V", "for LVM"),
        ("type=R", "for RAID"),
        ("type=S", "contents unknown"),
        (
            "type=11111111-2222-3333-4444-555555555555",
            "contents unknown",
        ),
    ];
    let mbr = [
        ("type=ef", "EFI system partition"),
        ("type=41", "PReP boot"),
        ("type=27", "recovery"),
        ("type=8e", "for LVM"),
        ("type=83", "contents unknown"),
        ("type=83,bootable", "marked as bootable"),
    ];
    for (label, cases) in [("gpt", &gpt[..]), ("dos", &mbr[..])] {
        let lab = with_others_behind(label, ",8MiB");
        for (entry, what) in cases {
            lab.sh(&format!(
                "{SFDISK} --delete $(readlink a) 2; echo start=501MiB,size=8MiB,{entry} | {SFDISK} --append $(readlink a)"
            ));
            assert_no_deletion(&lab.verdict("volgrow grow mnt"), what);
        }
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_filesystem_in_the_way_may_go_only_if_the_machine_starts_without_it() {
    let lab = with_others_behind("gpt", ",400MiB");
    lab.sh("format a2 xfs; mounted a2 home");
    // The mount at /boot is in a namespace that ends with the command.
    let with_boot =
        r#"unshare --mount --propagation slave sh -c 'mount --bind home /boot && exec "$@"' sh"#;

    assert_no_deletion(
        &lab.verdict(&format!("{with_boot} volgrow grow mnt")),
        "mounted at /boot",
    );
    lab.verdict("volgrow grow mnt")
        .says("take it out of /etc/fstab")
        .says("--delete");

    // The table's second entry is now another partition than the kernel's, which is the one that is mounted.
    lab.sh(&format!(
        "{SFDISK} --delete $(readlink a) 2; printf '%s\\n' 901MiB,8MiB 501MiB,400MiB | {SFDISK} --append $(readlink a)"
    ));
    assert_no_deletion(
        &lab.verdict("volgrow grow mnt"),
        "partition 2 (contents unknown)",
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn what_udev_knows_of_an_idle_partition_is_told_and_only_swap_may_go() {
    let lab = Lab::guest();
    lab.plug("a", 256 * MIB, Attachment::Virtio);
    lab.sh(
        "partition a 'label: gpt' ,64MiB ,32MiB,S; udevadm settle; format a1 ext4; mounted a1 mnt",
    );
    let holding = |make: &str| {
        lab.verdict(&format!(
            "wipefs -qaf a2; {make}; udevadm trigger --settle $(readlink a2); volgrow grow mnt"
        ))
    };
    for (make, what) in [
        ("pvcreate -qq $(readlink a2)", "an LVM physical volume"),
        ("format a2 ext4 -L config-2", "a config drive"),
        (
            "mkswap -q a2; printf S1SUSPEND | dd of=a2 bs=1 seek=4086 conv=fsync status=none",
            "a hibernated system",
        ),
    ] {
        assert_no_deletion(&holding(make), what);
    }

    let refused = holding("mkswap -q a2");
    lab.sh(&refused.says("rebuild the initramfs").advice());
    lab.verdict("volgrow grow mnt").is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_mapped_disks_name_is_quoted_and_no_command_is_cut() {
    let lab = Lab::guest();
    let long = "x".repeat(120);
    // dmsetup would otherwise write the odd characters as escapes.
    let run = |script: &str| {
        lab.sh(&format!(
            "export DM_DEFAULT_NAME_MANGLING_MODE=none; {script}"
        ))
    };
    run(
        r"disk a 256M; luks a disk luks1; printf '%s\n' 'label: gpt' ,64MiB ,32MiB,S | sfdisk -q --no-reread --no-tell-kernel /dev/mapper/disk
        printf '\200' | dd of=/dev/mapper/disk bs=1 seek=446 conv=fsync status=none; kpartx -as /dev/mapper/disk; undo kpartx -d /dev/mapper/disk
        format /dev/mapper/disk1 ext4; mounted /dev/mapper/disk1 mnt; mkswap -q /dev/mapper/disk2; swapon /dev/mapper/disk2",
    );

    run(&format!(
        "dmsetup rename disk {long}; dmsetup rename disk2 {long}2"
    ));
    let refused = lab.verdict("volgrow grow mnt");
    assert_no_deletion(&refused, "(swap)");

    run(&format!(
        r#"dmsetup rename {long} 'a;b$c'; dmsetup rename {long}2 'a;b$c2'; udevadm settle; dmsetup mknodes"#
    ));
    let refused = lab.verdict("volgrow grow mnt");
    run(&refused.is("refused", "PartitionBlocked").advice());
    run("dmsetup rename 'a;b$c' disk; udevadm settle; dmsetup mknodes");
    assert_eq!(lab.sh("od -An -tx1 -j446 -N1 /dev/mapper/disk"), "80");
    lab.verdict("volgrow grow mnt").is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_disk_that_may_boot_gets_no_command_that_converts_it() {
    for (entry, prepare) in [
        (
            ",",
            "printf '\\353\\143\\220' | dd of=a conv=fsync status=none",
        ),
        (",,83,*", "true"),
    ] {
        let lab = Lab::here();
        lab.sh(&format!(
            "disk a 2047G; partition a 'label: dos' '{entry}'; {prepare}; format a1 xfs -l size=64m; mounted a1 mnt; resize a 3T"
        ));
        let grown = lab.verdict("volgrow grow mnt");
        grown
            .is("grown", "FormatLimitReached")
            .says("may boot from this disk")
            .says("install the boot loader again");
        assert!(!grown.json["message"].as_str().unwrap().contains('`'));
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_advice_for_a_renumbered_partition_gives_the_kernel_the_new_number() {
    let lab = Lab::here();
    lab.sh(&format!(
        "disk a 1G; partition a 'label: gpt' 9MiB, 1MiB,8MiB; format a1 xfs; mounted a1 mnt; start_writer mnt; resize a 2G
        {SFDISK} --reorder $(readlink a)"
    ));
    let refused = lab.verdict("volgrow grow mnt");
    refused
        .is("refused", "PartitionTableDamaged")
        .says("/etc/fstab");

    lab.sh(&format!(
        "stop_writer; umount mnt; {}; verify a2 mnt",
        refused.advice()
    ));

    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        2 * GIB - 10 * MIB
    );
}
