//! A seeded campaign: disks grow under checksummed writes while everything around them fails.
//!
//! `tests/run` has a short one, and `tests/faults` a long one. The seed fixes the faults, but not their timing.

mod link;
mod volume;

use std::{collections::BTreeMap, thread, time::Duration};

use fastrand::Rng;

use self::{
    link::{Link, State},
    volume::Volume,
};
use crate::harness::{
    Lab,
    cluster::{Cluster, free_address},
    eventually,
};

const VOLUMES: usize = 2;
/// Then they are replaced by others, on new stacks.
const ROUNDS_PER_STACK: [u64; 2] = [20, 6];
const KEY: &str = "printf 'correct horse' >key";

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillAgent,
    KillCoordinator,
    RestartApiServer,
    StallNetwork,
    SeverNetwork,
    Remount,
    RecreateClaim,
}

/// With its weight. A restart of the API server takes as long as ten rounds.
const FAULTS: [(Fault, usize); 7] = [
    (Fault::KillAgent, 14),
    (Fault::KillCoordinator, 10),
    (Fault::RestartApiServer, 1),
    (Fault::StallNetwork, 6),
    (Fault::SeverNetwork, 6),
    (Fault::Remount, 8),
    (Fault::RecreateClaim, 4),
];

struct Campaign<'a> {
    cluster: &'a Cluster,
    guest: Option<&'a Lab>,
    node: &'a Lab,
    random: Rng,
    coordinators: [String; 2],
    link: Link,
    volumes: Vec<Volume<'a>>,
    counts: BTreeMap<String, u64>,
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("VOLGROW_FAULT_{name}")).map_or(default, |text| text.parse().unwrap())
}

impl<'a> Campaign<'a> {
    fn run(cluster: &'a Cluster, guest: Option<&'a Lab>, rounds: u64, power_cuts: u64) {
        let coordinators = [free_address(), free_address()];
        let mut campaign = Self {
            cluster,
            guest,
            node: guest.unwrap_or(cluster),
            random: Rng::with_seed(setting("SEED", 1)),
            link: Link::new(&cluster.coordinator, coordinators.clone()),
            coordinators,
            volumes: Vec::new(),
            counts: BTreeMap::new(),
        };
        (0..2).for_each(|index| campaign.start_coordinator(index));
        campaign.boot();
        campaign.start_agent();
        let mut round = 0;
        while round < rounds || campaign.counted("power cuts in mid-growth") < power_cuts {
            assert!(
                round < rounds + power_cuts * 2 + 2,
                "the power cuts keep missing the growth"
            );
            if round % ROUNDS_PER_STACK[usize::from(guest.is_some())] == 0 {
                campaign.replace_volumes(round);
            }
            round += 1;
            if campaign.counted("power cuts in mid-growth") < power_cuts * round / rounds.max(round)
            {
                campaign.cut_power();
            } else {
                campaign.make_trouble(round);
            }
            campaign.check(round);
        }
        println!(
            "\nSeed {}, Linux {}: {:#?}",
            setting("SEED", 1),
            campaign.node.sh("uname -r"),
            campaign.counts
        );
    }

    fn count(&mut self, what: &str, more: u64) {
        *self.counts.entry(what.to_owned()).or_default() += more;
    }

    fn counted(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    fn boot(&self) {
        self.node.sh(KEY);
        self.guest.inspect(|guest| self.cluster.connect(guest));
    }

    fn start_agent(&self) {
        self.node.sh(&self
            .cluster
            .agent_command("--luks-key-file key --rescan-interval 2s"));
    }

    fn start_coordinator(&self, index: usize) {
        self.cluster
            .start_coordinator(&format!("coordinator{index}"), &self.coordinators[index]);
    }

    fn replace_volumes(&mut self, round: u64) {
        self.volumes
            .drain(..)
            .for_each(|volume| volume.remove(self.cluster));
        for index in 0..VOLUMES {
            let volume = Volume::new(
                self.cluster,
                self.guest,
                self.node,
                format!("v{round}x{index}"),
                &mut self.random,
            );
            eprintln!("{}: {} {}", volume.name, volume.layers, volume.filesystem);
            self.volumes.push(volume);
            self.count("stacks", 1);
        }
        self.converge();
    }

    fn enlarge(&mut self, index: usize) {
        self.volumes[index].enlarge(&mut self.random);
        self.count("disks enlarged", 1);
    }

    /// About as long as a growth takes, and often much less.
    fn dawdle(&mut self) {
        let most = if self.guest.is_some() { 5000 } else { 120 };
        thread::sleep(Duration::from_millis(
            self.random.u64(0..most) >> self.random.u32(0..4),
        ));
    }

    fn make_trouble(&mut self, round: u64) {
        let weighted: Vec<_> = FAULTS
            .iter()
            .flat_map(|(fault, weight)| std::iter::repeat_n(*fault, *weight))
            .collect();
        let mut faults: Vec<_> = (0..self.random.usize(1..=3))
            .map(|_| self.random.choice(&weighted).copied().unwrap())
            .collect();
        // So that even a short campaign has them all.
        faults.extend(
            FAULTS
                .get(usize::try_from(round - 1).unwrap())
                .map(|(fault, _)| *fault)
                .filter(|_| self.guest.is_none()),
        );
        eprintln!("round {round}: {faults:?}");
        for fault in faults {
            let index = self.random.usize(..VOLUMES);
            self.enlarge(index);
            self.dawdle();
            self.inject(fault, index);
            self.count(&format!("{fault:?}"), 1);
            self.volumes[index].check_published(self.cluster);
        }
    }

    fn inject(&mut self, fault: Fault, index: usize) {
        let (cluster, coordinator) = (self.cluster, self.random.usize(..2));
        let name = self.volumes[index].name.clone();
        match fault {
            Fault::KillAgent => assert_eq!(self.node.sh("signal agent KILL; finish agent"), "137"),
            Fault::KillCoordinator => {
                assert_eq!(
                    cluster.sh(&format!(
                        "signal coordinator{coordinator} KILL; finish coordinator{coordinator}"
                    )),
                    "137"
                );
            }
            Fault::RestartApiServer => cluster.control("stop-api"),
            Fault::StallNetwork => self.link.set(State::Stalled),
            Fault::SeverNetwork => self.link.set(State::Severed),
            Fault::Remount => drop(self.volumes[index].sh("pause")),
            Fault::RecreateClaim => drop(cluster.kubectl(&format!("delete pvc {name}"))),
        }
        if self.random.bool() {
            let other = self.random.usize(..VOLUMES);
            self.enlarge(other);
        }
        self.dawdle();
        match fault {
            Fault::KillAgent => self.start_agent(),
            Fault::KillCoordinator => self.start_coordinator(coordinator),
            Fault::RestartApiServer => cluster.control("start-api"),
            Fault::StallNetwork | Fault::SeverNetwork => self.link.set(State::Open),
            Fault::Remount => drop(self.volumes[index].sh("resume")),
            Fault::RecreateClaim => {
                cluster.kubectl(&format!(
                    r#"patch pv {} -p '{{"spec":{{"claimRef":null}}}}'"#,
                    cluster.pv_name(&name)
                ));
                cluster.apply([cluster.claim_object(&name)]);
            }
        }
    }

    /// Just after one of a growth's steps has begun.
    fn cut_power(&mut self) {
        let begun = self
            .node
            .number("grep -c 'starting step' agent.log || true");
        let index = self.random.usize(..VOLUMES);
        self.enlarge(index);
        let step = begun + self.random.u64(1..=self.volumes[index].steps());
        let sums: Vec<_> = self
            .volumes
            .iter()
            .map(|volume| format!("cat {}/writer.sums", volume.name))
            .collect();
        let output = self.node.sh(&format!(
            "grep -m {step} 'starting step' < <(timeout 120 tail -n +1 -f agent.log) | tail -n 1; sleep 0.{}; echo =; {}",
            self.random.u8(0..3),
            sums.join("; echo =; "),
        ));
        self.node.cut_power();
        let (last_step, sums) = output.split_once("\n=\n").unwrap();
        eprintln!("power cut at: {last_step}");
        self.boot();
        self.volumes
            .iter()
            .zip(sums.split("\n=\n"))
            .for_each(|(volume, sums)| volume.reopen(sums));
        let was_midway = self.volumes[index].is_behind();
        self.count(
            if was_midway {
                "power cuts in mid-growth"
            } else {
                "power cuts just after a growth"
            },
            1,
        );
        self.start_agent();
    }

    fn converge(&mut self) {
        // The lab prints its logs after a failure.
        self.node.sh("{ grep /mnt /proc/self/mountinfo; ls -l v*/top /dev/mapper || true; } >mounts.log 2>&1");
        for volume in &mut self.volumes {
            let what = format!("{} to converge", volume.name);
            eventually(&what, || volume.has_converged(self.cluster).then_some(()));
        }
    }

    fn check(&mut self, round: u64) {
        self.converge();
        let files = self.volumes.iter_mut().map(Volume::examine).sum();
        self.count("files checked", files);
        self.counts.insert("rounds".to_owned(), round);
        self.node.sh("not grep -E 'panicked|DeviceShrank|PartitionTableDamaged' agent.log; [ ! -e agent.exit ]");
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn on_loop_devices() {
    Campaign::run(&Cluster::new(Some("auto")), None, setting("ROUNDS", 12), 0);
}

#[test]
#[ignore = "needs root: run tests/run"]
fn in_the_guest_with_power_cuts() {
    Campaign::run(
        &Cluster::new(Some("auto")),
        Some(&Lab::guest()),
        setting("GUEST_ROUNDS", 2),
        setting("POWER_CUTS", 1),
    );
}
