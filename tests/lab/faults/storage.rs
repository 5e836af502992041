//! Faults of the node's storage, and what administrators do to it at the worst moment.

use super::{campaign::Campaign, disk::Bus};
use crate::harness::eventually;

/// Runs `begin` in the volume's directory while the volume grows, and `end` a little later.
fn interrupt(campaign: &mut Campaign, index: usize, begin: &str, end: &str) {
    let name = format!("name={}", campaign.volumes[index].name);
    campaign.demand(index);
    campaign.volumes[index].sh(&format!("{name}; {begin}"));
    campaign.meanwhile();
    campaign.volumes[index].sh(&format!("{name}; {end}"));
}

pub fn remount(campaign: &mut Campaign, index: usize) {
    interrupt(campaign, index, "pause", "resume");
}

pub fn rename(campaign: &mut Campaign, index: usize) {
    let away = "lvrename -qq $name data other; vgrename -qq $name old$name";
    let back = "vgrename -qq old$name $name; lvrename -qq $name other data";
    interrupt(campaign, index, away, back);
}

pub fn snapshot(campaign: &mut Campaign, index: usize) {
    // Growth on demand may have taken the group's last extents.
    let make = match campaign.volumes[index].layers.lvm {
        "thin" => "lvcreate -qq -s -n copy $name/data",
        _ => {
            "lvcreate -qq -s -L 32M -n copy $name/data || [ $(vgs --noheadings -o vg_free_count $name) -lt 8 ]"
        }
    };
    let remove = "if lvs -qq $name/copy >/dev/null; then remove_volume $name/copy; fi";
    interrupt(campaign, index, make, remove);
}

pub fn fail_a_path(campaign: &mut Campaign, index: usize) {
    let path = campaign.random.u8(1..=2);
    let down = format!("path_down {path}; nap {}", campaign.random.u8(..6));
    // The next fault may take the other path.
    let up = "paths_up; until [ $(multipathd show paths raw format %t | grep -c active) = 2 ]; do nap 0.5; done";
    interrupt(campaign, index, &down, up);
}

/// The volume's devices come back under other numbers, and another filesystem has had theirs.
pub fn renumber(campaign: &mut Campaign, index: usize) {
    campaign.demand(index);
    let volume = &campaign.volumes[index];
    let swap = match volume.disk.bus {
        Bus::Loop => "detach disk; toggle_decoy; attach disk",
        _ => "toggle_decoy",
    };
    let (name, open) = (&volume.name, volume.layers.command("open", &volume.name));
    volume.sh(&format!(
        "pause; close_layers {name}; {swap}; {open}; resume"
    ));
}

pub fn fill_filesystem(campaign: &mut Campaign, index: usize) {
    campaign.volumes[index].sh("stop_writer; exhaust mnt");
    campaign.demand(index);
    campaign.meanwhile();
    campaign.volumes[index].sh("rm mnt/filler.*; sync -f mnt; resume_writer");
}

/// The other volume's last writes wait in the kernel until volgrow has extended the pool.
pub fn fill_pool(campaign: &mut Campaign, index: usize) {
    campaign.converge();
    let volume = &mut campaign.volumes[index];
    let name = volume.name.clone();
    // It takes two extensions by a quarter to get a full pool under its threshold.
    volume.allow(2, 0);
    volume.sh(&format!("start hog overfill_pool {name}"));
    eventually("the pool to take every write", || {
        volume.disk.follow_provider();
        volume.holds("[ -e hog.exit ]").then_some(())
    });
    assert_eq!(volume.sh("cat hog.log hog.exit"), "0");
    campaign.dawdle(index);
    campaign.volumes[index].sh(&format!("remove_volume {name}/hog"));
}

/// Every write to a place that was never written fails, and a growth writes to such places.
pub fn fail_writes(campaign: &mut Campaign, index: usize) {
    let failures = "grep -c StepFailed agent.log || true";
    let failed_before = campaign.node.number(failures);
    // With no writer to meet the first error, the growth does.
    if campaign.random.u8(..4) > 0 {
        campaign.volumes[index].sh("stop_writer; sync -f mnt");
    }
    campaign.volumes[index].disk.at_store("exhaust $store");
    campaign.demand_from_outside(index);
    (0..2).for_each(|_| campaign.dawdle(index));
    let volume = &campaign.volumes[index];
    volume.disk.at_store("rm $store/filler.*; sync -f $store");
    volume.sh(&format!("recover {}", volume.layers.filesystem));
    let has_failed = campaign.node.number(failures) > failed_before;
    campaign
        .counts
        .add("write errors that failed a step", has_failed.into());
}

/// Just after one of a growth's steps has begun.
pub fn cut_power(campaign: &mut Campaign, index: usize) {
    let until_a_step = campaign.begin_growth(index);
    let (node, volumes) = (campaign.node, &campaign.volumes);
    let name = volumes[index].name.clone();
    let sums = volumes
        .iter()
        .map(|volume| format!("echo =; cat {}/writer.sums", volume.name));
    let output = node.sh(&format!(
        "{until_a_step}; sleep 0.{}; {}",
        campaign.random.u8(0..3),
        sums.collect::<Vec<_>>().join("; "),
    ));
    node.cut_power();

    let (last_step, sums) = output.split_once("\n=\n").unwrap();
    eprintln!("power cut at: {last_step}");
    campaign.boot();
    for (volume, sums) in volumes.iter().zip(sums.split("\n=\n")) {
        volume.reopen(sums);
    }
    let plan = node.verdict(&format!("volgrow plan --luks-key-file key {name}/mnt"));
    let was_midway = plan.json["outcome"] == "growable";
    campaign
        .counts
        .add("power cuts in mid-growth", was_midway.into());
    campaign.start_agent(false);
}
