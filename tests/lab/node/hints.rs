//! Paths and sizes as people who know other tools type them, and the next command, which is run as it is printed.

use super::lvm::{LV, free, with_volume};
use crate::harness::{GIB, Lab, MIB};

#[test]
#[ignore = "needs root: run tests/run"]
fn a_directory_an_overlay_and_a_disk_each_lead_to_the_filesystem_with_the_flags_that_were_given() {
    let lab = Lab::here();
    lab.sh("disk a 1G; partition a 'label: gpt' ,; format a1 xfs; mounted a1 \"it's here\"; ln -s \"it's here\" top; mkdir top/{lower,upper,work}
        mounted overlay merged -t overlay -o lowerdir=$PWD/top/lower,upperdir=$PWD/top/upper,workdir=$PWD/top/work; resize a 9G");

    for ((path, reason, words), gib) in [
        (
            "top/upper",
            "NotMounted",
            "a directory of the filesystem at",
        ),
        ("merged", "NotBlockBacked", "keeps its changes in"),
        ("a", "NotMounted", "holds a partition table"),
        (
            "top/work --kubelet-dir $PWD/top",
            "NodeFilesystem",
            "--allow-node-filesystem --kubelet-dir",
        ),
    ]
    .into_iter()
    .zip(2..)
    {
        let (before, refused) = (
            lab.df("top/"),
            lab.verdict(&format!("volgrow plan --size {gib}Gi {path}")),
        );
        let planned = lab.verdict(&refused.is("refused", reason).says(words).advice());
        assert_eq!(
            (planned.is("growable", "").after(), lab.df("top/")),
            (gib * GIB, before)
        );
        let refused = lab.verdict(&format!("volgrow grow --size {gib}Gi {path}"));
        assert_eq!(
            lab.verdict(&refused.advice()).is("grown", "").after(),
            gib * GIB
        );
    }

    let unmounted = lab.verdict("volgrow grow top/lower --kubelet-dir $PWD/top");
    assert!(!unmounted.says("mount it").json.to_string().contains('`'));

    assert_eq!(
        lab.verdict("volgrow grow -r -L +1GiB $(readlink a) 1")
            .is("grown", "")
            .after(),
        6 * GIB
    );
    lab.try_sh("volgrow plan --size 8G $(basename $(readlink a1))")
        .is(
            0,
            "so is 7.45 GiB. For what lvextend and df mean by it, write 8Gi",
        );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_volume_is_found_by_its_lvm_name_its_uuid_or_its_label_and_a_full_group_names_a_blank_disk() {
    let lab = with_volume("disk a 260M; group vg a; lvcreate -qq -L 100M -n data vg");
    lab.sh(&format!("e2label {LV} 'my data'"));
    let uuid = lab
        .sh(&format!("blkid -p -o value -s UUID {LV}"))
        .to_uppercase();
    for (name, mib) in [
        ("vg/data", 108),
        (&format!("UUID={uuid}"), 116),
        ("'label=my data'", 124),
    ] {
        let grown = lab.verdict(&format!("volgrow grow --by 8Mi {name}"));
        assert_eq!(
            (grown.is("grown", "").after(), &grown.json["path"]),
            (mib * MIB, &name.trim_matches('\'').into())
        );
    }
    lab.try_sh("volgrow grow LABEL=other")
        .is(2, "no mounted filesystem has LABEL=other");
    lab.try_sh("disk twin 32M; format twin ext4 -L 'my data'; mounted twin twin.mnt; volgrow grow --by max 'LABEL=my data'").is(2, "Name the one that is meant");
    lab.verdict("volgrow grow -l +100%FREE vg-data")
        .is("grown", "");
    assert_eq!(free(&lab), 0);

    // Neither a disk with a filesystem nor one with data that has no signature is blank.
    lab.sh("disk used 300M; format used ext4; disk raw 300M; echo data | dd of=raw bs=1M seek=299 conv=fsync status=none; disk blank 400M");
    let blank = lab.sh("udevadm settle; readlink blank");
    lab.verdict("volgrow plan mnt")
        .is("unchanged", "")
        .says(&format!("vgextend vg {blank} && volgrow grow --size max"));
    let refused = lab.verdict("volgrow grow mnt --by 100Mi --lvm-reserve 8Mi");
    assert_eq!(
        lab.verdict(&format!(
            "{{ {}",
            refused
                .is("refused", "NoFreeExtents")
                .advice()
                .replace(" &&", "; } >&2 &&")
        ))
        .after(),
        356 * MIB
    );
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_thin_volume_names_the_command_that_extends_its_pool() {
    let lab = with_volume(
        "modprobe dm_thin_pool; disk a 256M; group vg a; lvcreate -qq --type thin-pool -L 128M --poolmetadatasize 4M -Zn -n pool vg; lvcreate -qq -V 64M -T vg/pool -n data",
    );

    let stopped = lab.verdict("resize a 1G; volgrow grow --size 100% mnt --lvm-reserve 8Mi");
    assert_eq!(
        stopped
            .is("grown", "")
            .says("--lvm-reserve 8Mi --max-pool-size")
            .after(),
        120 * MIB
    );
    let grown = lab.verdict(&stopped.advice());
    stopped.says(&format!(
        "can then have {} MiB",
        grown.is("grown", "").after() / MIB
    ));
    assert!(
        grown.after() > 980 * MIB && !grown.json["message"].to_string().contains('`'),
        "{grown:?}"
    );
}
