//! One node, its volumes and volgrow's daemons, and the rounds that they go through.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use fastrand::Rng;

use super::{
    disk::Bus,
    install_functions,
    link::Link,
    table::{FAULTS, Fault},
    volume::{Kind, Volume},
};
use crate::harness::{
    Attachment, Lab, REPOSITORY,
    cluster::{Cluster, free_address},
    eventually,
};

/// The agent's periodic pass, where it has one. Mostly it has none, so that a lost wake-up shows.
pub const INTERVAL: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct Counts {
    pub totals: BTreeMap<String, u64>,
    /// By kind of trouble: the longest that a volume in it read Ready.
    pub longest: BTreeMap<&'static str, Duration>,
}

pub struct Campaign<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a Lab,
    pub in_guest: bool,
    pub random: Rng,
    pub link: Link,
    /// The first follows its disk, and the second grows on demand.
    pub volumes: Vec<Volume<'a>>,
    pub counts: Counts,
    coordinators: [String; 2],
    agent_is_in_pod: bool,
    pub agent_has_interval: bool,
}

impl Counts {
    pub fn add(&mut self, what: &str, more: u64) {
        *self.totals.entry(what.to_owned()).or_default() += more;
    }

    pub fn note_time(&mut self, trouble: &'static str, took: Duration) {
        let longest = self.longest.entry(trouble).or_default();
        *longest = took.max(*longest);
    }
}

impl<'a> Campaign<'a> {
    pub fn run(cluster: &'a Cluster, guest: Option<&'a Lab>, seed: u64, rounds: u64) -> Counts {
        let coordinators = [free_address(), free_address()];
        let mut campaign = Self {
            cluster,
            node: guest.unwrap_or(cluster),
            in_guest: guest.is_some(),
            random: Rng::with_seed(seed),
            link: Link::new(&cluster.coordinator, coordinators.clone()),
            volumes: Vec::new(),
            counts: Counts::default(),
            coordinators,
            agent_is_in_pod: false,
            agent_has_interval: false,
        };
        campaign.set_provider_mood("well");
        for index in 0..2 {
            campaign.start_coordinator(index);
            campaign.start_enlarger(index);
        }
        campaign.boot();
        campaign.start_agent(false);
        let rounds_per_stack = if campaign.in_guest { 5 } else { 12 };
        for round in 0..rounds {
            if round % rounds_per_stack == 0 {
                campaign.replace_volumes(round / rounds_per_stack);
            }
            for _ in 0..campaign.random.usize(1..=3) {
                let (fault, index) = campaign.choose_fault();
                eprintln!(
                    "seed {seed}, round {round}: {} on {}",
                    fault.name, campaign.volumes[index].name
                );
                (fault.strike)(&mut campaign, index);
                campaign.counts.add(fault.name, 1);
                campaign.volumes[index].check_published();
            }
            campaign.check();
        }
        campaign.volumes.drain(..).for_each(Volume::remove);
        campaign.counts
    }

    fn replace_volumes(&mut self, generation: u64) {
        self.volumes.drain(..).for_each(Volume::remove);
        for (index, is_on_demand) in [false, true].into_iter().enumerate() {
            let attachments = [Attachment::Virtio, Attachment::Scsi, Attachment::Silent];
            let bus = match (self.in_guest, is_on_demand, generation % 3) {
                (false, ..) => Bus::Loop,
                (true, false, 1) => Bus::Iscsi,
                (true, ..) => Bus::Qemu(self.random.choice(attachments).unwrap()),
            };
            let kind = Kind {
                is_on_demand,
                is_directory: self.random.u8(..3) == 0,
                takes_snapshots: is_on_demand && self.random.bool(),
            };
            let name = format!("v{generation}x{index}");
            let volume = Volume::new(self.cluster, self.node, name, (bus, kind), &mut self.random);
            self.volumes.push(volume);
            self.counts.add("stacks", 1);
            self.counts
                .add("stacks with a directory PV", kind.is_directory.into());
        }
        self.converge();
    }

    /// Those that have not struck yet come first, so that even a short campaign has many kinds.
    fn choose_fault(&mut self) -> (&'static Fault, usize) {
        let first = self.random.usize(..2);
        let pairs = FAULTS
            .iter()
            .flat_map(|fault| [(fault, first), (fault, 1 - first)]);
        let possible = pairs.filter(|(fault, index)| (fault.fits)(self, &self.volumes[*index]));
        let weighted: Vec<_> = possible
            .flat_map(|pair| std::iter::repeat_n(pair, pair.0.weight))
            .collect();
        let is_new = |(fault, _): &&(&Fault, usize)| !self.counts.totals.contains_key(fault.name);
        let untried = weighted.iter().find(is_new);
        *untried.or(self.random.choice(&weighted)).unwrap()
    }

    pub fn boot(&self) {
        self.node.sh("printf 'correct horse' >key");
        install_functions(self.cluster);
        if self.in_guest {
            install_functions(self.node);
            self.cluster.connect(self.node);
        }
    }

    /// In turns by itself, and as the first process of a PID namespace.
    pub fn start_agent(&mut self, needs_interval: bool) {
        self.agent_is_in_pod = !self.agent_is_in_pod;
        self.agent_has_interval = needs_interval || self.random.u8(..4) == 0;
        let interval = if self.agent_has_interval {
            INTERVAL.as_secs()
        } else {
            3600
        };
        let flags = format!("--luks-key-file key --rescan-interval 2s --interval {interval}s");
        let starter = if self.agent_is_in_pod {
            " pod "
        } else {
            " agent "
        };
        self.node.sh(&self
            .cluster
            .agent_command(&flags)
            .replacen(" agent ", starter, 1));
    }

    pub fn kill_agent(&mut self) {
        self.kill_agent_after(":");
    }

    /// `wait` runs in the same shell as the kill, so that little time passes between them.
    pub fn kill_agent_after(&mut self, wait: &str) {
        let (kill, what) = match self.agent_is_in_pod {
            true => ("kill_pod", "deaths of the agent's PID namespace"),
            false => (
                "signal agent KILL; finish agent >/dev/null",
                "deaths of the agent alone",
            ),
        };
        // The namespace's first process may have yet to start.
        self.node.until("pid=$(<agent.pid); grep -q volgrow /proc/$pid/comm || grep -q . /proc/$pid/task/$pid/children");
        // The shell adds a line of its own to the log when it sees the death.
        let last_line = self.node.sh(&format!(
            "[ ! -e agent.exit ]; {wait} >/dev/null; {kill}; grep -a ' INFO ' agent.log | tail -n 1 || true"
        ));
        self.counts.add(what, 1);
        self.counts.add(
            "deaths within a step",
            last_line.contains("starting step").into(),
        );
    }

    pub fn start_coordinator(&self, index: usize) {
        self.cluster
            .start_coordinator(&format!("coordinator{index}"), &self.coordinators[index]);
    }

    pub fn start_enlarger(&self, index: usize) {
        let limits = "--max-disk-size 95Gi --max-daily-growth 1Pi --max-snapshots 1000 --provider-timeout 2s";
        let flags =
            format!("--provider exec --exec {REPOSITORY}/tests/lab/faults/provider {limits}");
        self.cluster
            .start_enlarger(&format!("enlarger{index}"), "", &flags);
    }

    /// A daemon on this machine, which must still have been running.
    pub fn kill(&self, daemon: &str) {
        let status = self
            .cluster
            .sh(&format!("signal {daemon} KILL; finish {daemon}"));
        assert_eq!(status, "137");
    }

    pub fn set_provider_mood(&self, mood: &str) {
        self.cluster
            .sh(&format!("echo {mood} >mood.new; mv mood.new mood"));
    }

    /// Gives a volume cause to grow, and then some time to get on with it.
    pub fn demand(&mut self, index: usize) {
        let volume = &mut self.volumes[index];
        if volume.kind.is_on_demand && !volume.is_filled && self.random.bool() {
            volume.make_shortage();
            self.counts.add("shortages", 1);
            self.dawdle(index);
        } else {
            self.demand_from_outside(index);
        }
    }

    /// The same, without touching the volume.
    pub fn demand_from_outside(&mut self, index: usize) {
        let volume = &mut self.volumes[index];
        if volume.kind.is_on_demand {
            volume.raise_request(&mut self.random);
            self.counts.add("raised requests", 1);
        } else {
            volume.enlarge_disk(&mut self.random);
            self.counts.add("disks enlarged from outside", 1);
        }
        self.dawdle(index);
    }

    /// What goes on while a fault lasts. It needs no API server, and the agent may have left an LV suspended.
    pub fn meanwhile(&mut self) {
        if self.random.bool() {
            self.demand_from_outside(0);
        } else {
            self.dawdle(1);
        }
    }

    /// Enlarges the disk of a volume that follows it, once all is at rest. Returns a command that waits until a random
    /// step of the growth has begun, and prints that.
    pub fn begin_growth(&mut self, index: usize) -> String {
        self.converge();
        let begun = self
            .node
            .number("grep -c 'starting step' agent.log || true");
        let volume = &mut self.volumes[index];
        volume.enlarge_disk(&mut self.random);
        let step = begun + self.random.u64(1..=volume.layers.steps());
        format!(
            "grep -m {step} 'starting step' < <(timeout 120 tail -n +1 -f agent.log) | tail -n 1"
        )
    }

    /// About as long as that volume's growth takes, and often much less.
    pub fn dawdle(&mut self, index: usize) {
        let for_the_provider = u64::from(self.volumes[index].kind.is_on_demand) * 1500;
        let most = if self.in_guest { 5000 } else { 120 } + for_the_provider;
        let pause = Duration::from_millis(self.random.u64(0..most) >> self.random.u32(0..4));
        let end = Instant::now() + pause;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.volumes[1].disk.follow_provider();
            thread::sleep(left.min(Duration::from_millis(20)));
        }
    }

    /// With no fault left, each volume must come to be Ready by itself, at the size that is due.
    pub fn converge(&mut self) {
        for volume in &mut self.volumes {
            let (what, mut last) = (format!("{} to converge", volume.name), Instant::now());
            eventually(&what, || {
                if last.elapsed() > Duration::from_secs(50) {
                    eprintln!(
                        "{}: {}",
                        self.cluster.pv_name(&volume.name),
                        volume.status()
                    );
                    last = Instant::now();
                }
                volume.has_converged().then_some(())
            });
        }
    }

    fn check(&mut self) {
        self.converge();
        for volume in &mut self.volumes {
            let (files, billed) = volume.examine();
            self.counts.add("files checked", files);
            self.counts.add("enlargements billed", billed.enlargements);
            self.counts.add("snapshots billed", billed.snapshots);
        }
        self.counts.add("rounds", 1);
        self.node.sh("not grep -E 'panicked|DeviceShrank|PartitionTableDamaged' agent.log; [ ! -e agent.exit ]");
        self.cluster
            .sh("not grep panicked coordinator?.log enlarger?.log");
    }
}
