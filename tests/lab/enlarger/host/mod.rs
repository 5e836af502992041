//! A host with no Kubernetes, whose agent enlarges its own disks. These tests have loop devices and a program.

mod guests;
mod state;

use serde_json::Value;

use crate::harness::{GIB, Lab, REPOSITORY, eventually};

/// With these, each shortage of a small disk asks for 1 GiB more.
const FLAGS: &str = "--autogrow --autogrow-increase 1Gi --max-size 20Gi --enlarge --provider exec --exec ./program --max-disk-size 20Gi";

/// With ./program, which first runs the script in ./before.ACTION and afterwards that in ./after.ACTION, if they exist.
/// Each call that gets so far is noted in ./calls.
fn host() -> Lab {
    let lab = Lab::here();
    lab.sh(&format!(
        r#"touch calls; cat >program <<'END'
#!/bin/bash
read -r request
action=$(jq -r .action <<<"$request")
if [ -e before.$action ]; then . ./before.$action; fi
echo $action >>calls
{REPOSITORY}/deploy/lib/enlarge-loop <<<"$request" || exit
if [ -e after.$action ]; then . ./after.$action; fi
END
        chmod +x program"#
    ));
    lab
}

fn calls(lab: &Lab, action: &str) -> u64 {
    lab.number(&format!("grep -c {action} calls || true"))
}

/// Waits until `history` lists this many finished growths.
#[track_caller]
fn until_history(lab: &Lab, flags: &str, count: usize) -> Vec<Value> {
    eventually("the growths to be recorded", || {
        let output = lab.try_sh(&format!("volgrow history -o json {flags}"));
        let rows: Vec<Value> = serde_json::from_str(&output.stdout).ok()?;
        (rows.len() == count && rows.iter().all(|row| row["seconds"].is_number())).then_some(rows)
    })
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_filling_disk_is_enlarged_after_a_dry_run_and_a_pause_and_up_to_the_ceiling() {
    let lab = host();
    let flags = format!(
        "--watch a.mnt {}",
        FLAGS.replace("--max-size 20Gi", "--max-size 3Gi")
    );
    lab.sh(&format!(
        "volume a xfs; fill a.mnt 10; agent {flags} --dry-run"
    ));
    lab.until("grep 'Would enlarge disk .* from 1 GiB to 2 GiB' agent.log");
    lab.sh("signal agent TERM; finish agent; [ ! -e volgrow.state/enlarger ]; volgrow pause");

    let agent = lab.watch(&flags);
    lab.until("grep 'the provider would enlarge' agent.log");
    lab.try_sh("volgrow doctor a.mnt")
        .is(3, "has been paused")
        .is(3, "it would enlarge the disks");
    for second in [flags.as_str(), "--watch a.mnt"] {
        lab.try_sh(&format!("timeout 20 volgrow agent {second}"))
            .is(1, "another agent is using");
    }
    assert_eq!((calls(&lab, "enlarge"), lab.size("a")), (0, GIB));

    lab.sh("volgrow resume");
    lab.until_df("a.mnt", 2 * GIB);
    lab.sh("fill a.mnt 10");
    let history = until_history(&lab, "", 2);
    for (row, from) in history.iter().zip(1..) {
        assert_eq!(
            (&row["cause"], &row["supplier"]),
            (&"Filling".into(), &"disk".into())
        );
        assert_eq!(
            [&row["fromBytes"], &row["toBytes"]],
            [from * GIB, (from + 1) * GIB]
        );
    }
    lab.until(&format!(
        "metrics {agent} | grep 'enlarger_added_bytes_total {}'",
        2 * GIB
    ));
    lab.try_sh(&format!("volgrow doctor {flags}"))
        .is(0, "it would enlarge the disks");
    let without = |flag| lab.try_sh(&format!("volgrow doctor {}", flags.replace(flag, "")));
    without("--enlarge ").is(3, "Add --enlarge");
    without("--autogrow --autogrow-increase 1Gi ").is(2, "--enlarge needs --autogrow");

    lab.sh("fill a.mnt 10");
    lab.until(
        "grep \"the agent's --max-size is 3Gi\" agent.log | grep WARN; not grep kubectl agent.log",
    );
    assert_eq!((calls(&lab, "enlarge"), lab.size("a")), (2, 3 * GIB));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_refused_disk_or_credentials_are_named_at_once_and_what_needs_no_provider_still_grows() {
    let lab = host();
    lab.sh("volume a xfs; echo 'echo The disk has no tag. >&2; exit 1' >before.describe");
    lab.watch(&format!("--watch a.mnt {FLAGS}"));
    lab.until("grep 'ERROR.*could not be enlarged: The disk has no tag' agent.log");
    lab.sh("fill a.mnt 10");
    lab.until("grep 'The provider refused to describe.*restart of the agent' agent.log");
    lab.try_sh("volgrow doctor a.mnt")
        .is(3, "The cause: The disk has no tag");
    lab.sh("resize a 2G");
    lab.until_df("a.mnt", 2 * GIB);

    let lacking =
        "--provider proxmox --proxmox-url https://127.0.0.1:1 --proxmox-token-file missing";
    lab.sh("signal agent TERM; finish agent; fill a.mnt 10");
    lab.watch(&format!(
        "--watch a.mnt {}",
        FLAGS.replace("--provider exec", lacking)
    ));
    lab.until("grep 'ERROR.*cannot use missing' agent.log");
    lab.sh("resize a 3G");
    lab.until_df("a.mnt", 3 * GIB);
    assert_eq!(calls(&lab, "enlarge"), 0);
}
