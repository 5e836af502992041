//! Partitions grow, and all else in their table stays.

use serde_json::Value;

use crate::harness::{GIB, Lab, MIB};

/// The table as sfdisk reads it, without what growing `grown` may change.
fn table_apart_from(lab: &Lab, grown: &[usize]) -> Value {
    let mut table = serde_json::from_str::<Value>(&lab.sh("sfdisk --json $(readlink a)")).unwrap()
        ["partitiontable"]
        .take();
    table["lastlba"].take();
    for index in grown {
        table["partitions"][index]["size"].take();
    }
    table
}

/// `grown` lists the entries that may change, by index; `own` is the volume's partition.
fn grows(sector: u32, table: &str, own: u32, grown: &[usize]) {
    let lab = Lab::here();
    lab.sh(&format!(
        "disk a 1G --sector-size {sector}; partition a {table}; format a{own} xfs; mounted a{own} mnt; start_writer mnt"
    ));
    lab.sh("head -c 440 /dev/urandom | tee boot-code | dd of=a conv=fsync status=none");
    let before = table_apart_from(&lab, grown);

    // Not a whole number of MiB, nor even of 8 KiB.
    let output = lab.try_sh("resize a $((3 * 2**30 + 4096)); volgrow grow mnt");
    assert!(
        output.code == 0 && output.stderr.contains("partition table before growth"),
        "{output:?}"
    );
    let (size, start) = (
        lab.size(&format!("a{own}")),
        512 * lab.number(&format!(
            "cat /sys/class/block/$(basename $(readlink a{own}))/start"
        )),
    );
    assert!(
        size % MIB == 0 && start + size >= 3 * GIB - 2 * MIB,
        "{start} {size}"
    );
    assert_eq!(table_apart_from(&lab, grown), before);
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("unchanged", "").after(),
        size
    );

    assert_eq!(lab.try_sh("sfdisk --dump $(readlink a)").stderr, "");
    lab.sh(&format!(
        "cmp -n 440 boot-code a; stop_writer; umount mnt; partx -d $(readlink a); link_partitions a; verify a{own} mnt"
    ));
    assert_eq!(lab.size(&format!("a{own}")), size);
}

const GPT: &str = r#"'label: gpt' 'table-length: 64' 'first-lba: 100' 'start=1MiB,size=8MiB,type=U,name=boot' 'name="dåta 1",attrs="RequiredPartition,GUID:60"'"#;
const LOGICAL: &str = "'label: dos' ,8MiB,c,* ,,E ,16MiB ,";

#[test]
#[ignore = "needs root: run tests/run"]
fn gpt_on_512_byte_sectors() {
    grows(512, GPT, 2, &[1])
}

#[test]
#[ignore = "needs root: run tests/run"]
fn gpt_on_4k_sectors() {
    grows(4096, GPT, 2, &[1])
}

#[test]
#[ignore = "needs root: run tests/run"]
fn mbr_on_512_byte_sectors() {
    grows(512, "'label: dos' ,8MiB,c ,,83,*", 2, &[1])
}

#[test]
#[ignore = "needs root: run tests/run"]
fn mbr_on_4k_sectors() {
    grows(4096, "'label: dos' ,8MiB,c ,,83,*", 2, &[1])
}

#[test]
#[ignore = "needs root: run tests/run"]
fn mbr_with_an_old_unaligned_start() {
    grows(512, "'label: dos' 63,", 1, &[0])
}

#[test]
#[ignore = "needs root: run tests/run"]
fn logical_on_512_byte_sectors() {
    grows(512, LOGICAL, 6, &[1, 3])
}

#[test]
#[ignore = "needs root: run tests/run"]
fn logical_on_4k_sectors() {
    grows(4096, LOGICAL, 6, &[1, 3])
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_last_on_the_disk_need_not_be_the_last_in_the_table() {
    grows(512, "'label: gpt' 100MiB, 1MiB,99MiB", 1, &[0])
}

#[test]
#[ignore = "needs root: run tests/run"]
fn only_the_volumes_own_partition_grows_and_only_up_to_the_next() {
    for table in [
        "'label: gpt' 1MiB,400MiB 601MiB,",
        "'label: dos' 1MiB,400MiB 601MiB,,E 602MiB,",
    ] {
        let lab = Lab::here();
        lab.sh(&format!(
            "disk a 1G; partition a {table}; format a1 xfs; mounted a1 mnt; resize a 2G"
        ));
        let before = table_apart_from(&lab, &[0]);
        assert_eq!(
            lab.verdict("volgrow grow mnt")
                .is("grown", "PartitionBlocked")
                .after(),
            600 * MIB
        );
        lab.verdict("volgrow grow mnt")
            .is("refused", "PartitionBlocked");
        assert_eq!(table_apart_from(&lab, &[0]), before);
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_logical_partition_stops_at_the_next_boot_record() {
    let lab = Lab::here();
    lab.sh("disk a 1G; partition a 'label: dos' ,,E 2MiB,400MiB 601MiB,; format a5 xfs; mounted a5 mnt");
    let before = table_apart_from(&lab, &[1]);
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        598 * MIB
    );
    assert_eq!(table_apart_from(&lab, &[1]), before);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn data_in_the_same_page_as_the_table_is_not_put_back_stale() {
    // At sector 34 the superblock is beside the GPT. Partition 5 ends beside the boot record of 6.
    for (table, own, beside) in [
        (
            "'label: gpt' 'first-lba: 34' start=34,size=1000000",
            1,
            "a1 count=1",
        ),
        (
            "'label: dos' start=63,size=2000000,type=5 start=126,size=100004 start=100131,size=800000",
            6,
            "a5 skip=100003 count=1",
        ),
    ] {
        let lab = Lab::here();
        lab.sh(&format!("disk a 1G; partition a {table}; format a{own} xfs; mounted a{own} mnt; start_writer mnt"));
        for size in [2, 3] {
            lab.sh("sfdisk --dump a; stop_writer; rm writer.stop; fsfreeze -f mnt; fsfreeze -u mnt; start_writer mnt
                if [ -e a5 ]; then head -c 512 /dev/urandom | dd of=a5 seek=100003 oflag=direct iflag=fullblock status=none; fi");
            // With the filesystem's own step left out, nothing else has cause to write that sector.
            let sector = format!("dd if={beside} iflag=direct status=none | md5sum");
            let before = lab.sh(&format!(
                "stop_writer; fsfreeze -f mnt; fsfreeze -u mnt; {sector}"
            ));
            lab.verdict(&format!(
                "resize a {size}G; shim xfs_growfs false; shimmed volgrow grow mnt"
            ))
            .is("failed", "StepFailed");
            assert_eq!(lab.sh(&sector), before);
            assert!(
                lab.verdict("rm writer.stop; start_writer mnt; volgrow grow mnt")
                    .is("grown", "")
                    .after()
                    > (size - 1) * GIB
            );
        }
        lab.sh(&format!("stop_writer; verify a{own} mnt"));
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn mbr_grows_to_2_tib_and_no_further() {
    let lab = Lab::here();
    lab.sh("disk a 1536G; partition a 'label: dos' ,; format a1 xfs -l size=64m; mounted a1 mnt; start_writer mnt; resize a 3T");
    assert_eq!(
        lab.verdict("volgrow grow mnt")
            .is("grown", "FormatLimitReached")
            .after(),
        2048 * GIB - 2 * MIB
    );
    lab.sh(&lab
        .verdict("volgrow grow mnt")
        .is("refused", "FormatLimitReached")
        .advice());
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        3072 * GIB - 2 * MIB
    );
    lab.sh("stop_writer; verify a1 mnt");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_grown_mbr_disk_can_still_become_gpt() {
    for (table, own) in [
        ("'label: dos' ,500MiB", 1),
        ("'label: dos' ,500MiB,E 2MiB,", 5),
    ] {
        let lab = Lab::here();
        lab.verdict(&format!("disk a 1G; partition a {table}; format a{own} xfs; mounted a{own} mnt; resize a 2G; volgrow grow mnt")).is("grown", "");
        lab.sh("sgdisk -g a; sgdisk --verify a | grep 'No problems found'");
        lab.verdict("resize a 3G; volgrow grow mnt").is("grown", "");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_partition_that_only_the_kernel_still_has_is_named_before_anything_is_written() {
    let lab = Lab::here();
    lab.sh("disk a 1G; partition a 'label: dos' ,900MiB ,,E ,,S; format a1 xfs; mounted a1 mnt; resize a 2G
        sfdisk -q --no-reread --no-tell-kernel --delete $(readlink a) 2");
    let before = lab.sh("head -c 1M a | md5sum");
    lab.verdict("volgrow plan mnt")
        .is("refused", "PartitionBlocked");
    let refused = lab.verdict("volgrow grow mnt");
    refused.is("refused", "PartitionBlocked").says("partx -d");
    assert_eq!(lab.sh("head -c 1M a | md5sum"), before);

    lab.sh(&refused.advice());
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        2 * GIB - 2 * MIB
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_partition_in_the_way_is_named_with_what_it_holds() {
    let lab = Lab::here();
    lab.sh("disk a 1G; partition a 'label: gpt' ,500MiB ,; format a1 xfs; format a2 xfs; mounted a1 mnt; mounted a2 home; resize a 2G");
    let refused = lab.verdict("volgrow grow mnt");
    let blocker = format!(
        "{} (xfs, mounted at {}/home)",
        lab.sh("readlink a2"),
        lab.dir
    );
    refused
        .is("refused", "PartitionBlocked")
        .says(&blocker)
        .says("copy that data elsewhere");
    lab.sh(&format!("umount home; {}", refused.advice()));
    assert_eq!(
        lab.verdict("volgrow grow mnt").is("grown", "").after(),
        2 * GIB - 2 * MIB
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_last_of_many_quick_resizes_waits_for_no_back_off() {
    let lab = Lab::here();
    lab.sh("disk a 1G; partition a 'label: gpt' ,; format a1 xfs; mounted a1 mnt");
    lab.watch("--watch mnt");
    for round in 1..=3 {
        lab.sh(&format!(
            "for step in $(seq 200); do resize a $(({round} * 1024 + step * 5))M; done"
        ));
        lab.until(&format!(
            "[ $(blockdev --getsize64 a1) = {} ]",
            (round * 1024 + 998) * MIB
        ));
    }
    lab.until("grep 'to 3.97 GiB.*to=' agent.log");
    // A back-off follows a failure, and every failure is logged.
    assert_eq!(lab.try_sh("grep WARN agent.log").stdout, "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn growth_never_syncs_the_node() {
    let lab = Lab::here();
    lab.sh("disk a 1G; partition a 'label: gpt' ,; format a1 xfs; mounted a1 mnt; resize a 2G");
    let calls = lab.sh("strace -f -qq -e trace=sync,syncfs,fdatasync -o calls volgrow grow mnt >/dev/null; cat calls");
    assert!(
        calls.contains(" fdatasync(") && !calls.contains(" sync(") && !calls.contains("syncfs("),
        "{calls}"
    );
}
