//! `--max-pool-size` on a watched path.

use crate::harness::{Lab, MIB, cases};

const THIN: &str = "modprobe dm_thin_pool; disk a 3G; group vg a; lvcreate -qq --type thin-pool -L 128M --poolmetadatasize 4M -Zn -n pool vg
    lvcreate -qq -V 2G -T vg/pool -n data; format /dev/vg/data ext4 -J size=4 -N 1024; mounted /dev/vg/data mnt";

fn pool(lab: &Lab, field: &str) -> u64 {
    lab.number(&format!(
        "lvs --noheadings --units b --nosuffix -o {field} vg/pool"
    ))
}

fn write(lab: &Lab, mib: u64) {
    lab.sh(&format!(
        "dd if=/dev/zero of=$(mktemp mnt/XXXX) bs=1M count={mib} oflag=direct status=none"
    ));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn data_is_extended_up_to_the_ceiling_also_from_a_pool_that_ran_out() {
    let lab = Lab::guest();
    lab.sh(THIN);
    // This write waits in the kernel until the pool has room.
    lab.sh("start filler dd if=/dev/zero of=mnt/first bs=1M count=150 oflag=direct status=none");
    lab.until("dmsetup status vg-pool-tpool | grep out_of_data_space");

    let agent = lab.watch("--watch mnt --max-pool-size 500Mi");
    assert_eq!(
        (lab.sh("finish filler").as_str(), pool(&lab, "lv_size")),
        ("0", 384 * MIB)
    );

    write(&lab, 290);
    lab.until(&format!(
        "metrics {agent} | grep 'volume_finding.*PolicyLimitReached'"
    ));
    assert_eq!(pool(&lab, "lv_size"), 500 * MIB);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn metadata_is_extended_before_it_runs_out_and_also_after() {
    let lab = Lab::guest();
    // The least metadata that LVM allows is 512 blocks, and each empty thin volume takes one.
    lab.sh(&THIN
        .replace("group vg a", "group vg a; vgchange -qq -s 1M vg")
        .replace("size 4M", "size 2M"));
    // They are made one at a time. Two that meet at the last block can leave a pool that needs a check once it is resumed.
    let add_volumes = |ids: &str| {
        format!(
            "for id in {{{ids}}}; do echo message vg-pool-tpool 0 create_thin $id; done | xargs -L 1 dmsetup"
        )
    };
    lab.try_sh(&add_volumes("1000..1460"))
        .is(123, "Operation not supported");
    lab.verdict("volgrow grow mnt")
        .is("refused", "ThinPoolUnhealthy")
        .says("for lack of metadata space");

    let agent = lab.watch("--watch mnt --max-pool-size 500Mi");
    lab.until(&format!("metrics {agent} | grep 'volume_state.*Ready'"));
    assert_eq!(pool(&lab, "lv_metadata_size"), 4 * MIB);
    write(&lab, 1);

    lab.sh(&add_volumes("2000..2180"));
    lab.until(&format!(
        "metrics {agent} | grep 'thin_pool_size.*metadata.* 8388608'"
    ));
    assert_eq!(
        (pool(&lab, "lv_size"), pool(&lab, "lv_metadata_size")),
        (128 * MIB, 8 * MIB)
    );
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn it_stands_back_only_where_dmeventd_really_extends_the_pool() {
    let lab = Lab::guest();
    lab.sh(THIN);
    lab.sh("echo 'activation { thin_pool_autoextend_threshold = 99 }' >/etc/lvm/profile/own.profile; undo rm /etc/lvm/profile/own.profile
        lvchange -qq --metadataprofile own vg/pool; cp /etc/lvm/lvmlocal.conf .; undo cp lvmlocal.conf /etc/lvm/
        sed -i 's/monitoring = 0/monitoring = 1/' /etc/lvm/lvmlocal.conf; start dmeventd exec dmeventd -f");
    lab.until("[ -p /run/dmeventd-server ] && lvchange -qq --monitor y vg/pool");
    write(&lab, 110);

    let agent = lab.watch("--watch mnt --max-pool-size 1Gi --interval 2s");
    lab.until(&format!(
        "metrics {agent} | grep 'volume_state.*ThinPoolFilling'"
    ));
    assert_eq!(pool(&lab, "lv_size"), 128 * MIB);

    lab.sh("lvchange -qq --monitor n vg/pool");
    lab.until(&format!("metrics {agent} | grep 'volume_state.*Ready'"));
    assert_eq!(pool(&lab, "lv_size"), 384 * MIB);
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_pod_that_dies_while_it_extends_a_pool_leaves_nothing_suspended_after_the_next_start() {
    let lab = Lab::guest();
    lab.sh(THIN);
    write(&lab, 90);
    // The metadata's step is made from the data's, since filling the metadata takes long.
    let as_metadata = "set -- lvextend --poolmetadatasize=+4m \"${@:3}\"";
    for (rewrite, delay, pause, sizes) in cases(
        [
            (as_metadata, "io_submit:delay_enter=1s", 0.0, (128, 4)),
            (as_metadata, "io_getevents:delay_exit=1500ms", 0.7, (128, 8)),
            (":", "io_submit:delay_enter=1s", 0.0, (128, 8)),
            (":", "io_getevents:delay_exit=1500ms", 0.7, (384, 8)),
        ],
        &[1, 2],
    ) {
        lab.sh(&format!(
            "shim lvm '[ $1 != lvextend ] || {{ {rewrite}; exec strace -qq -o /dev/null -e inject={delay} /usr/sbin/lvm \"$@\"; }}; real'
            pod --watch mnt --max-pool-size 1Gi; state=$(sysfs /dev/mapper/vg-pool-tpool)/dm/suspended
            until [ $(<$state) = 1 ]; do [ ! -e agent.exit ]; [ $SECONDS -lt 90 ]; nap 0.02; done; nap {pause}; kill_pod; rm shims/lvm; [ $(<$state) = 1 ]"
        ));

        lab.watch("--watch mnt --max-mode off");

        lab.until("[ -z \"$(ls /run/volgrow/steps-v1)\" ]");
        lab.sh("dmsetup info >info; not grep -E 'SUSPENDED|INACTIVE' info; signal agent TERM; finish agent");
        let sizes = (sizes.0 * MIB, sizes.1 * MIB);
        assert_eq!(
            (pool(&lab, "lv_size"), pool(&lab, "lv_metadata_size")),
            sizes
        );
        assert_eq!(
            (
                lab.size("/dev/mapper/vg-pool-tpool"),
                lab.size("/dev/mapper/vg-pool_tmeta")
            ),
            sizes
        );
        write(&lab, 1);
    }
    lab.sh("umount mnt; vgchange -qq -an vg; vgchange -qq -ay vg; e2fsck -fn /dev/vg/data");
}
