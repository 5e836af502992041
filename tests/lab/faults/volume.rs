//! A volume on a random stack, and what must hold of it.

use fastrand::Rng;
use serde_json::Value;

use crate::harness::{Attachment, Lab, MIB, cluster::Cluster};

const FUNCTIONS: &str = include_str!("stack.sh");
const FIRST_SIZE: u64 = 1120 * MIB;
/// What alignment, a whole extent and a dropped last group can leave unused. Every growth is larger.
const SLACK: u64 = 8 * MIB;

pub struct Volume<'a> {
    node: &'a Lab,
    in_guest: bool,
    pub name: String,
    pub layers: String,
    pub filesystem: &'static str,
    disk: u64,
    /// What the layers took of the disk at first.
    overhead: u64,
    /// The device, the filesystem and the published size, as last seen.
    seen: [u64; 3],
}

fn bytes(quantity: &Value) -> u64 {
    let text = quantity.as_str().unwrap_or("0Mi");
    text[..text.len() - 2].parse::<u64>().unwrap() << if text.ends_with("Gi") { 30 } else { 20 }
}

impl<'a> Volume<'a> {
    pub fn new(
        cluster: &Cluster,
        guest: Option<&'a Lab>,
        node: &'a Lab,
        name: String,
        random: &mut Rng,
    ) -> Self {
        let mut pick = |choices: &[&'static str]| {
            choices[random.usize(..if guest.is_some() { choices.len() } else { 1 })]
        };
        let (crypt, lvm) = (
            pick(&["none", "none", "luks1", "luks2"]),
            pick(&["none", "lvm"]),
        );
        let table = random
            .choice(["none", "gpt", "gpt", "mbr", "logical"])
            .unwrap();
        let filesystem =
            ["xfs", "btrfs", "ext4", "ext4"][random.usize(..if guest.is_some() { 4 } else { 2 })];
        node.sh(&format!("mkdir -p {name}/mnt; undo 'cd {name}; teardown'"));
        match guest {
            Some(guest) => {
                let attachment = random
                    .choice([Attachment::Virtio, Attachment::Scsi, Attachment::Silent])
                    .unwrap();
                guest.plug(&format!("{name}/disk"), FIRST_SIZE, attachment);
            }
            None => drop(node.sh(&format!("cd {name}; disk disk {FIRST_SIZE}"))),
        }
        let layers = format!("{table} {crypt} {lvm}");
        let mut volume = Self {
            node,
            in_guest: guest.is_some(),
            name,
            layers,
            filesystem,
            disk: FIRST_SIZE,
            overhead: 0,
            seen: [0; 3],
        };
        volume.sh(&format!(
            "layers build {} {}; format top {filesystem}; undo umount mnt; resume",
            volume.name, volume.layers
        ));
        volume.overhead = FIRST_SIZE - volume.device();
        let mut pv = cluster.pv_object(&volume.name, "");
        pv["spec"]["local"]["path"] = format!("{}/{}/top", node.dir, volume.name).into();
        cluster.apply([pv, cluster.claim_object(&volume.name)]);
        volume
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.node
            .sh(&format!("{FUNCTIONS}\ncd {}\n{script}", self.name))
    }

    fn device(&self) -> u64 {
        self.node.size(&format!("{}/top", self.name))
    }

    pub fn enlarge(&mut self, random: &mut Rng) {
        self.disk += random.u64(16..96) * MIB + random.u64(0..8) * 512;
        if self.in_guest {
            self.node.enlarge(&format!("{}/disk", self.name), self.disk);
        } else {
            self.sh(&format!("resize disk {}", self.disk));
        }
    }

    /// After a power cut. `sums` are those of the writes that had been acknowledged.
    pub fn reopen(&self, sums: &str) {
        self.node.sh(&format!(
            "mkdir -p {0}/mnt; undo 'cd {0}; teardown'",
            self.name
        ));
        self.node.link(&format!("{}/disk", self.name), 1);
        self.sh(&format!(
            "layers open {} {}; echo '{sums}' >writer.sums; undo umount mnt; resume",
            self.name, self.layers
        ));
    }

    /// How many steps a growth takes.
    pub fn steps(&self) -> u64 {
        1 + self
            .layers
            .split(' ')
            .filter(|layer| *layer != "none")
            .map(|layer| if layer == "lvm" { 4 } else { 1 })
            .sum::<u64>()
    }

    /// Whether a layer has yet to follow the disk.
    pub fn is_behind(&self) -> bool {
        self.node
            .verdict(&format!(
                "volgrow plan --luks-key-file key {}/mnt",
                self.name
            ))
            .json["outcome"]
            == "growable"
    }

    /// The sizes that the PV and the claim state, which never fall, and never pass the device's but for rounding.
    fn published(&mut self, cluster: &Cluster) -> (Value, Value) {
        let (pv, claim) = (cluster.pv(&self.name), cluster.claim(&self.name));
        let stated = bytes(&pv["spec"]["capacity"]["storage"]);
        let size = stated.max(bytes(&claim["status"]["capacity"]["storage"]));
        if size > self.seen[2] {
            let device = self.device();
            assert!(
                size <= device || (size.is_multiple_of(1 << 30) && size <= device + 32 * MIB),
                "{}: {size} on {device}",
                self.name
            );
        }
        assert!(
            stated >= std::mem::replace(&mut self.seen[2], stated),
            "{}: the capacity fell",
            self.name
        );
        (pv, claim)
    }

    pub fn check_published(&mut self, cluster: &Cluster) {
        self.published(cluster);
    }

    pub fn has_converged(&mut self, cluster: &Cluster) -> bool {
        let (pv, claim) = self.published(cluster);
        self.seen[2] + SLACK >= self.disk - self.overhead
            && pv["volgrow"]["diskBytes"] == self.disk
            && pv["volgrow"]["phase"] == "Ready"
            && claim["status"]["capacity"] == pv["spec"]["capacity"]
            && claim["volgrow"]["status"] == "True"
    }

    /// Returns how many files it checked.
    pub fn examine(&mut self) -> u64 {
        let output = self.sh(&format!("examine {}", self.filesystem));
        let [device, filesystem, files] = output
            .split(' ')
            .map(|number| number.parse().unwrap())
            .collect::<Vec<u64>>()[..]
        else {
            panic!("{output}")
        };
        assert!(
            device >= self.seen[0] && filesystem >= self.seen[1],
            "{}: {output} after {:?}",
            self.name,
            self.seen
        );
        assert!(
            device + SLACK >= self.disk - self.overhead && filesystem + SLACK >= device,
            "{}: {output} on {}",
            self.name,
            self.disk
        );
        (self.seen[0], self.seen[1]) = (device, filesystem);
        files
    }

    pub fn remove(self, cluster: &Cluster) {
        cluster.kubectl(&format!(
            "delete pvc/{} pv/{}",
            self.name,
            cluster.pv_name(&self.name)
        ));
        self.sh("pause; teardown; rm -f disk.img");
    }
}
