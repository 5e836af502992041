//! Arguments that are mistaken, and advice that is followed to the letter.

use serde_json::Value;

use super::lvm::{free, with_volume};
use crate::harness::{GIB, Lab, MIB};

#[test]
#[ignore = "needs root: run tests/run"]
fn a_mount_points_name_stays_text_in_the_command_that_cures_it() {
    let lab = Lab::here();
    lab.sh("disk a 1G; format a xfs");
    let names = [
        "bob's disk",
        "a';touch X;'",
        "$(touch X)",
        "a`touch X`",
        "two\nlines",
    ];
    for (gib, name) in (2..).zip(names) {
        std::fs::write(format!("{}/name", lab.dir), name).unwrap();
        let refused = lab.verdict(&format!(
            r#"mounted a "$(cat name)" -o ro; resize a {gib}G; volgrow grow a"#
        ));
        lab.sh(&refused.is("refused", "ReadOnly").advice());
        lab.verdict("[ ! -e X ]; volgrow grow a").is("grown", "");
        lab.sh("umount a");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn nothing_is_written_before_every_argument_has_been_checked() {
    let lab = Lab::here();
    lab.sh("volume a xfs; resize a 4G");
    for size in ["2G", "2gb", "+1Gi", "max", "100%FREE", "524288"] {
        lab.try_sh(&format!("cd a.mnt; volgrow grow ../a {size}"))
            .is(2, "--size");
    }
    lab.try_sh("volgrow grow --by 1Gi a a.mnt").is(2, "twice");
    let output = lab.try_sh("volgrow grow -o json a.mnt misspelt");
    let outcomes: Value =
        serde_json::from_str(&output.is(3, "misspelt does not exist").stdout).unwrap();
    assert_eq!(
        [&outcomes[0]["outcome"], &outcomes[1]["outcome"]],
        ["refused", "refused"]
    );
    assert!(lab.df("a.mnt") < GIB);

    lab.verdict("mounted a 2G; volgrow grow 2G").is("grown", "");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_device_that_holds_something_else_is_said_to_and_is_never_to_be_formatted() {
    let lab = Lab::guest();
    lab.sh("modprobe dm_thin_pool; disk spare 32M; pvcreate -qq $(readlink spare); disk blank 32M
        disk locked 32M; luks locked secret luks2; cryptsetup close secret; disk swap 32M; mkswap -q swap
        disk a 256M; group vg a; lvcreate -qq -L 32M -n guest vg; echo , | sfdisk -q --no-reread --no-tell-kernel /dev/vg/guest
        lvcreate -qq --type thin-pool -L 64M -n pool vg; lvcreate -qq -V 32M -T vg/pool -n thin; format /dev/vg/thin ext4");
    for (device, words) in [
        ("spare", "is an LVM physical volume"),
        ("a", "is an LVM physical volume"),
        ("locked", "is encrypted with LUKS"),
        ("swap", "holds swap"),
        ("/dev/mapper/vg-pool", "thin pool"),
        ("/dev/vg/guest", "holds a partition table"),
        ("blank", "may still hold data"),
    ] {
        let refused = lab.verdict(&format!("volgrow grow {device}"));
        let message = refused.is("refused", "NotMounted").says(words).json["message"].to_string();
        assert!(
            ["make one", "format ", "mkfs"]
                .iter()
                .all(|advice| !message.contains(advice)),
            "{message}"
        );
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn the_command_that_takes_the_free_extents_keeps_the_reserve_and_reaches_the_nodes_filesystem() {
    let lab = with_volume("disk a 516M; group vg a; lvcreate -qq -L 200M -n data vg");
    let on_node = "export VOLGROW_KUBELET_DIR=$PWD/mnt";
    let planned = lab.verdict(&format!(
        "{on_node}; volgrow plan mnt --allow-node-filesystem --lvm-reserve 100Mi"
    ));
    lab.sh(&format!(
        "{on_node}; {}",
        planned.is("unchanged", "").advice()
    ));
    assert_eq!(free(&lab), 100 * MIB);
}
