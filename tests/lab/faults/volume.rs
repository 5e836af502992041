//! A volume on a random stack, what makes it grow, and what must hold of it.

use fastrand::Rng;
use serde_json::{Value, json};

use super::disk::{Bill, Bus, Disk};
use crate::harness::{
    GIB, Lab, MIB,
    cluster::{Cluster, Provisioner},
};

const FIRST_SIZE: u64 = 1160 * MIB;
/// What alignment, a whole extent and a dropped last group can leave unused. Every growth is larger.
pub const SLACK: u64 = 8 * MIB;
/// A published size may be rounded up to a whole GiB by this much.
const ROUNDING: u64 = 32 * MIB;
const INCREASE: u64 = 64 * MIB;

/// The words are those of `stack.sh`.
#[derive(Clone, Copy, Debug)]
pub struct Layers {
    pub table: &'static str,
    pub crypt: &'static str,
    pub lvm: &'static str,
    pub filesystem: &'static str,
}

#[derive(Clone, Copy, Debug)]
pub struct Kind {
    /// Requests and shortages make it grow, with the enlarger's help. Otherwise it only follows its disk.
    pub is_on_demand: bool,
    pub is_directory: bool,
    pub takes_snapshots: bool,
}

/// What the demands since the last examination may cost.
#[derive(Clone, Copy, Debug, Default)]
struct Allowance {
    enlargements: u64,
    extents: u64,
}

/// As it was at the last examination.
#[derive(Clone, Copy, Debug, Default)]
struct Examined {
    disk: u64,
    device: u64,
    filesystem: u64,
    bill: Bill,
}

pub struct Volume<'a> {
    cluster: &'a Cluster,
    node: &'a Lab,
    pub name: String,
    pub disk: Disk<'a>,
    pub layers: Layers,
    pub kind: Kind,
    /// What the layers took of the disk at first.
    overhead: u64,
    request: u64,
    published: u64,
    /// A shortage has been made since the last examination.
    pub is_filled: bool,
    allowance: Allowance,
    examined: Examined,
}

fn bytes(quantity: &Value) -> u64 {
    let text = quantity.as_str().unwrap_or("0Mi");
    text[..text.len() - 2].parse::<u64>().unwrap() << if text.ends_with("Gi") { 30 } else { 20 }
}

impl Layers {
    fn random(bus: Bus, kind: Kind, random: &mut Rng) -> Self {
        let mut pick = |choices: &[&'static str], is_possible| {
            choices[if is_possible {
                random.usize(..choices.len())
            } else {
                0
            }]
        };
        let volumes = ["none", "linear", "linear", "thin"];
        let filesystems = ["xfs", "btrfs", "ext4", "ext4"];
        let in_guest = bus != Bus::Loop;
        Self {
            table: pick(&["none", "gpt", "gpt", "mbr", "logical"], bus != Bus::Iscsi),
            crypt: pick(&["none", "none", "luks1", "luks2"], in_guest),
            lvm: pick(&volumes[..if kind.is_on_demand { 4 } else { 3 }], in_guest),
            filesystem: pick(&filesystems[..if in_guest { 4 } else { 2 }], true),
        }
    }

    /// The command that builds or opens them.
    pub fn command(&self, verb: &str, name: &str) -> String {
        format!(
            "layers {verb} {name} {} {} {}",
            self.table, self.crypt, self.lvm
        )
    }

    /// How many steps it takes to follow a disk.
    pub fn steps(&self) -> u64 {
        let [table, crypt, lvm] =
            [self.table, self.crypt, self.lvm].map(|layer| u64::from(layer != "none"));
        1 + table + crypt + 4 * lvm
    }

    pub fn has_mapped_device(&self) -> bool {
        self.crypt != "none" || self.lvm != "none"
    }
}

impl<'a> Volume<'a> {
    pub fn new(
        cluster: &'a Cluster,
        node: &'a Lab,
        name: String,
        (bus, kind): (Bus, Kind),
        random: &mut Rng,
    ) -> Self {
        let mut volume = Self {
            cluster,
            node,
            disk: Disk::new(cluster, node, &name, bus, FIRST_SIZE),
            name,
            layers: Layers::random(bus, kind, random),
            kind,
            overhead: 0,
            request: GIB,
            published: 0,
            is_filled: false,
            allowance: Allowance::default(),
            examined: Examined::default(),
        };
        let (name, layers) = (&volume.name, volume.layers);
        eprintln!("{}: {bus:?} {layers:?} {kind:?}", cluster.pv_name(name));
        volume.sh(&format!(
            "{}; format top {}; undo umount mnt; resume; mkdir mnt/directory; sync -f mnt",
            layers.command("build", name),
            layers.filesystem
        ));
        (volume.examined.disk, volume.examined.device) = (FIRST_SIZE, volume.device());
        volume.overhead = FIRST_SIZE - volume.examined.device;
        cluster.apply([volume.pv_object(), cluster.claim_object(&volume.name)]);
        volume
    }

    fn pv_object(&self) -> Value {
        let (cluster, path) = (self.cluster, format!("{}/{}", self.node.dir, self.name));
        let mut pv = cluster.pv_object(&self.name, "");
        pv["spec"]["local"]["path"] = json!(format!("{path}/top"));
        if self.kind.is_directory {
            let directory = format!("{path}/mnt/directory");
            [pv, _] = cluster.provisioned(&self.name, &directory, Provisioner::K3s, "1Gi");
        }
        if self.kind.is_on_demand {
            for (key, value) in [
                ("enlarge", "true"),
                ("autogrow", "true"),
                ("autogrow-increase", &format!("{}Mi", INCREASE / MIB)),
                ("grow-shared", "true"),
                ("max-size", "90Gi"),
                ("max-pool-size", "90Gi"),
                ("snapshot-first", &self.kind.takes_snapshots.to_string()),
            ] {
                pv["metadata"]["annotations"][format!("volgrow.io/{key}")] = json!(value);
            }
        }
        pv
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.node
            .sh(&format!(". ./stack.sh; cd {}\n{script}", self.name))
    }

    pub fn holds(&self, condition: &str) -> bool {
        self.sh(&format!("if {condition}; then echo yes; fi")) == "yes"
    }

    pub fn device(&self) -> u64 {
        self.node.size(&format!("{}/top", self.name))
    }

    pub fn status(&self) -> Value {
        self.cluster.pv(&self.name)["volgrow"].take()
    }

    pub fn enlarge_disk(&mut self, random: &mut Rng) {
        let gain = random.u64(16..96) * MIB + random.u64(0..8) * 512;
        self.disk.enlarge(self.disk.size + gain);
    }

    /// To more than the volume has. It reads nothing of the volume, which may be hung or unmounted.
    pub fn raise_request(&mut self, random: &mut Rng) {
        let status = self.status();
        let largest = ["deviceBytes", "filesystemBytes"].map(|key| status[key].as_u64());
        let known = largest
            .into_iter()
            .flatten()
            .chain([self.examined.device, self.request]);
        let (from, gain) = (
            known.max().unwrap().next_multiple_of(MIB),
            random.u64(48..400) * MIB,
        );
        self.request = from + gain;
        self.state_request();
        if self.kind.is_directory {
            // All that it asks beyond its capacity must be free, and a filesystem keeps up to a fifth for itself.
            let raise = self.request - self.published;
            self.disk.largest_raise = raise.max(self.disk.largest_raise);
            self.allow(1, raise + self.request / 4 + SLACK);
        } else {
            self.allow(1, gain + SLACK);
        }
    }

    /// A claim that was made again has its first request.
    pub fn state_request(&self) {
        self.cluster
            .until_claim(&self.name, "/status/phase", "Bound");
        self.cluster
            .request(&self.name, &format!("{}Mi", self.request / MIB));
    }

    pub fn make_shortage(&mut self) {
        // btrfs may have less to give than it says.
        self.sh("fill mnt 5 || is_short");
        self.is_filled = true;
        self.allow(1, self.device() / 10 + 2 * INCREASE);
    }

    pub fn allow(&mut self, enlargements: u64, extents: u64) {
        self.allowance.enlargements += enlargements;
        self.allowance.extents += extents;
    }

    /// After a power cut. `sums` are those of the writes that had been acknowledged.
    pub fn reopen(&self, sums: &str) {
        let name = &self.name;
        self.node.sh(&format!(
            "mkdir -p {name}/mnt; undo 'cd {name} && teardown'"
        ));
        self.node.link(&format!("{name}/disk"), 1);
        self.sh(&format!(
            "{}; undo close_layers {name}; echo '{sums}' >writer.sums; undo umount mnt; resume",
            self.layers.command("open", name)
        ));
    }

    /// Returns the PV and the claim. The sizes that they state never fall, and never pass the device's but for rounding.
    pub fn check_published(&mut self) -> (Value, Value) {
        let (pv, claim) = (self.cluster.pv(&self.name), self.cluster.claim(&self.name));
        let stated = bytes(&pv["spec"]["capacity"]["storage"]);
        let size = stated.max(bytes(&claim["status"]["capacity"]["storage"]));
        if size > self.published {
            let device = self.device();
            assert!(
                size <= device || (size.is_multiple_of(GIB) && size <= device + ROUNDING),
                "{}: {size} on {device}",
                self.name
            );
        }
        let before = std::mem::replace(&mut self.published, stated);
        assert!(stated >= before, "{}: the capacity fell", self.name);
        (pv, claim)
    }

    pub fn has_converged(&mut self) -> bool {
        self.disk.follow_provider();
        let (pv, claim) = self.check_published();
        let status = &pv["volgrow"];
        let filesystem = status["filesystemBytes"].as_u64().unwrap_or(0);
        let is_published = if self.kind.is_directory {
            self.published == self.request
        } else {
            self.published >= self.request && self.published + SLACK >= filesystem
        };
        status["phase"] == "Ready"
            && status["diskBytes"] == self.disk.size
            && claim["volgrow"]["status"] == "True"
            && claim["status"]["capacity"] == pv["spec"]["capacity"]
            && is_published
            && (self.kind.is_on_demand || filesystem + SLACK >= self.disk.size - self.overhead)
            && !(self.is_filled && self.holds("is_short"))
    }

    /// Returns how many files it checked, and what has been billed since the last time.
    pub fn examine(&mut self) -> (u64, Bill) {
        let output = self.sh(&format!("examine {}", self.layers.filesystem));
        let numbers = output.split(' ').map(|number| number.parse().unwrap());
        let [device, filesystem, files] = numbers.collect::<Vec<u64>>()[..] else {
            panic!("{output}")
        };
        let now = Examined {
            disk: self.disk.size,
            device,
            filesystem,
            bill: self.disk.bill(),
        };
        let before = std::mem::replace(&mut self.examined, now);
        let allowed = std::mem::take(&mut self.allowance);
        self.is_filled = false;
        let check = |holds: bool, otherwise: &str| {
            assert!(
                holds,
                "{}: {otherwise}: {now:?} after {before:?}, with {allowed:?}",
                self.name
            );
        };

        check(
            device >= before.device && filesystem >= before.filesystem,
            "it shrank",
        );
        check(filesystem + SLACK >= device, "the filesystem is behind");
        if self.kind.is_on_demand {
            let most = before.device + now.disk - before.disk + allowed.extents + SLACK;
            check(
                self.layers.lvm == "none" || device <= most,
                "it took too many extents",
            );
        } else {
            let share = now.disk - self.overhead;
            check(
                device.abs_diff(share) <= SLACK,
                "it has not taken just the new space",
            );
        }
        let billed = Bill {
            enlargements: now.bill.enlargements - before.bill.enlargements,
            snapshots: now.bill.snapshots - before.bill.snapshots,
        };
        check(
            billed.enlargements <= allowed.enlargements,
            "it was enlarged too often",
        );
        let due = now.bill.enlargements * u64::from(self.kind.takes_snapshots);
        // One may have been taken for an enlargement that was then not needed.
        let mut snapshots = due..=due + u64::from(self.kind.takes_snapshots);
        if self.layers.lvm != "none" || self.overhead > 0 {
            // Its disk has room for others, so a neighbour that asks for snapshots counts while it is not measured.
            snapshots = due..=now.bill.enlargements + 1;
        }
        check(
            snapshots.contains(&now.bill.snapshots),
            "it has the wrong number of snapshots",
        );
        (files, billed)
    }

    pub fn remove(self) {
        let (name, pv) = (&self.name, self.cluster.pv_name(&self.name));
        self.cluster.kubectl(&format!("delete pvc/{name} pv/{pv}"));
        self.sh(&format!("pause; close_layers {name}"));
        self.disk.remove();
    }
}
