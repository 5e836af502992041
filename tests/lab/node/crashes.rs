//! The agent is killed around each step. A shim in the tool's place does it, so the binary needs no switch.

use super::stacks::{FULL_STACK, REOPEN_AND_VERIFY};
use crate::harness::{Lab, MIB};

/// Each command that writes, in order. The kernel is told of the partition between the first two.
const WRITES: [&str; 7] = [
    "sfdisk",
    "cryptsetup resize",
    "lvm lvchange.*addtag",
    "lvm pvresize",
    "lvm lvextend",
    "lvm lvchange.*deltag",
    "resize2fs",
];

const SHIMS: &str = r#"for tool in sfdisk cryptsetup lvm resize2fs; do shim $tool '
    if read -r moment pattern <kill-at && [[ "${0##*/} $*" =~ ^$pattern ]]; then
        rm kill-at
        if [ $moment = after ]; then real; fi
        kill -KILL $(cat agent.pid); exit 1
    fi 2>/dev/null
    real'; done"#;

crate::lab_tests! {
    fn the_next_start_finishes_the_job() {
        let lab = Lab::guest();
        lab.sh(&format!("disk a 256M; {FULL_STACK}; {SHIMS}"));
        let start = "agent --watch mnt --luks-key-file key";
        let mut gained = 0;
        for moment in ["before", "after"] {
            for write in WRITES {
                gained += 128;
                lab.sh(&format!("echo '{moment} {write}' >kill-at; resize a {}M; {start}", 256 + gained));
                lab.until("[ -e agent.exit ]");
                assert_eq!(lab.sh("[ ! -e kill-at ]; finish agent"), "137", "{moment} {write}");

                lab.sh(start);
                lab.until(&format!("dumpe2fs -h /dev/vg/data 2>&1 | grep 'Block count: *{}$'", (208 + gained) * 256));
                let lvm = lab.sh("signal agent TERM; finish agent >&2; lvs --noheadings --units b --nosuffix -o vg_free,lv_tags vg");
                assert_eq!(lvm, (20 * MIB).to_string(), "{moment} {write}");
            }
        }
        assert_eq!(lab.try_sh("grep WARN agent.log").stdout, "");
        lab.sh(REOPEN_AND_VERIFY);
    }

    fn a_tool_that_outlives_the_agent_keeps_its_lock_and_its_mount() {
        let lab = Lab::here();
        lab.sh("volume a xfs; resize a 2G; shim xfs_growfs 'kill -KILL $(cat agent.pid); until [ -e go ]; do sleep 0.05; done; real'
            agent --watch a.mnt; undo 'touch go; sleep 0.2'; finish agent");
        assert_ne!(lab.try_sh("flock -n a true").code, 0);
        assert_ne!(lab.try_sh("umount a.mnt").code, 0);
        lab.sh("touch go");
        lab.until_df("a.mnt", 2048 * MIB);
    }
}
