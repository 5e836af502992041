//! What the enlarger adds to the time of its provider and of the tools.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{
    harness::{Lab, REPOSITORY, cluster::Cluster},
    measure::{Disk, Series},
};

/// Notes when each call begins and ends, in microseconds.
const PROGRAM: &str = r#"#!/bin/bash
began=${EPOCHREALTIME/./}; read -r request
"$REAL" <<<"$request"
[[ $request =~ \"action\":\"([a-z]+) ]]; echo ${BASH_REMATCH[1]} $began ${EPOCHREALTIME/./} >>calls
"#;

fn now() -> u64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_micros()
        .try_into()
        .unwrap()
}

/// When the first call with this action began.
fn began(lab: &Lab, action: &str) -> u64 {
    lab.number(&format!(
        "awk '$1 == \"{action}\" {{ print $2; exit }}' calls"
    ))
}

fn in_provider(lab: &Lab) -> u64 {
    lab.number("awk '{ sum += $3 - $2 } END { print sum }' calls")
}

pub fn run() {
    println!("a filling XFS volume on a loop device, the exec provider, and a real API server");
    let cluster = Cluster::new(None);
    // Each round has a volume of its own. Filling one again and again would count as a trend, and take ever more.
    let disks = Disk::several(&cluster, "a", 21);
    let names: Vec<_> = (0..disks.len()).map(|index| format!("a{index}")).collect();
    cluster.apply(names.iter().flat_map(|name| {
        [
            cluster.pv_object(name, &format!("{name}.mnt")),
            cluster.claim_object(name),
        ]
    }));
    cluster.annotate_class("volgrow.io/autogrow=true volgrow.io/autogrow-min-free=300Mi volgrow.io/autogrow-increase=1Gi volgrow.io/enlarge=true volgrow.io/max-size=100Gi");
    std::fs::write(format!("{}/program", cluster.dir), PROGRAM).unwrap();
    cluster.sh("chmod +x program");
    cluster.start_secure_coordinator("");
    cluster.start_secure_agent();
    let real = format!("REAL={REPOSITORY}/deploy/lib/enlarge-loop");
    cluster.start_enlarger(
        "enlarger",
        &real,
        "--provider exec --exec ./program --max-disk-size 100Gi --max-daily-growth 1Ti",
    );
    for name in &names {
        cluster.until_reason(name, "Ready");
    }

    let [mut first, mut call, mut whole, mut provider, mut beyond] = <[Series; 5]>::default();
    for (mut disk, name) in disks.into_iter().zip(&names) {
        std::thread::sleep(Duration::from_millis(fastrand::u64(500..1200)));
        let available = cluster.number(&format!(
            ": >calls; df -B1 --output=avail {name}.mnt | tail -n 1"
        ));
        disk.prepare(0);
        let crossed = cluster.number(&format!(
            "fallocate -l {} {name}.mnt/filler; echo ${{EPOCHREALTIME/./}}",
            available - (280 << 20)
        ));
        disk.await_growth();
        let grown = now();
        cluster.until("grep enlarge calls");
        let wanted = cluster
            .number("date -d $(grep WaitingForDisk agent.log | tail -n 1 | cut -d' ' -f1) +%s%6N");
        let in_provider = in_provider(&cluster);
        first.push(Duration::from_micros(began(&cluster, "describe") - wanted));
        call.push(Duration::from_micros(began(&cluster, "enlarge") - wanted));
        whole.push(Duration::from_micros(grown - crossed));
        provider.push(Duration::from_micros(in_provider));
        beyond.push(Duration::from_micros(
            (grown - crossed).saturating_sub(in_provider),
        ));
    }
    first.print("the want to the first describe");
    call.print("the want to the call to enlarge");
    whole.print("the threshold to new space");
    provider.print("of that, in the provider");
    beyond.print("the rest, with xfs_growfs");
}

/// The same on a host, whose agent is its own enlarger and keeps its records on the disk that is filling.
pub fn on_a_host() {
    println!(
        "a filling XFS volume on a loop device that also holds --state-dir, and the exec provider"
    );
    let lab = Lab::here();
    std::fs::write(format!("{}/program", lab.dir), PROGRAM).unwrap();
    let [mut first, mut call, mut whole, mut provider] = <[Series; 4]>::default();
    for (index, mut disk) in Disk::several(&lab, "a", 21).into_iter().enumerate() {
        let mount = format!("a{index}.mnt");
        lab.sh(&format!(
            "chmod +x program; rm -f agent.log; REAL={REPOSITORY}/deploy/lib/enlarge-loop agent --watch {mount} --state-dir {mount}/state --autogrow \
                --autogrow-min-free 300Mi --max-size 100Gi --enlarge --provider exec --exec ./program --max-disk-size 100Gi"
        ));
        lab.until("grep 'the provider would enlarge' agent.log");
        std::thread::sleep(Duration::from_millis(fastrand::u64(500..1200)));
        let available = lab.number(&format!(
            ": >calls; df -B1 --output=avail {mount} | tail -n 1"
        ));
        disk.prepare(0);
        let crossed = lab.number(&format!(
            "fallocate -l {} {mount}/filler; echo ${{EPOCHREALTIME/./}}",
            available - (280 << 20)
        ));
        disk.await_growth();
        whole.push(Duration::from_micros(now() - crossed));
        lab.until("grep enlarge calls");
        first.push(Duration::from_micros(
            began(&lab, "describe").saturating_sub(crossed),
        ));
        call.push(Duration::from_micros(began(&lab, "enlarge") - crossed));
        provider.push(Duration::from_micros(in_provider(&lab)));
        lab.sh("signal agent TERM; finish agent");
    }
    first.print("the threshold to the first describe");
    call.print("the threshold to the call to enlarge");
    whole.print("the threshold to new space");
    provider.print("of that, in the provider");
}
