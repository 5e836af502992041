//! A volume's disk, and what the provider has billed for it.

use std::{collections::HashSet, fs};

use crate::harness::{Attachment, GIB, Lab};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bus {
    Loop,
    Qemu(Attachment),
    /// Two paths to a target in the guest's own kernel. It does not outlast a power cut.
    Iscsi,
}

/// Unless it is on iSCSI, its file lies on a filesystem of its own, the store. Freezing that makes the disk hang,
/// and filling it makes every write to a new place fail, as on thinly provisioned storage.
pub struct Disk<'a> {
    host: &'a Lab,
    node: &'a Lab,
    name: String,
    pub bus: Bus,
    pub size: u64,
    /// Of a directory's request. On a full filesystem, the disk has to gain all of that.
    pub largest_raise: u64,
}

/// What the provider has done to a disk so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bill {
    pub enlargements: u64,
    pub snapshots: u64,
}

impl<'a> Disk<'a> {
    /// It is `NAME/disk` on the node.
    pub fn new(host: &'a Lab, node: &'a Lab, name: &str, bus: Bus, size: u64) -> Self {
        host.sh(&format!(
            "echo {size} >{name}.size; touch {name}.bill; mkdir {name}.host {name}.store; undo 'cd {name}.host && teardown'
            cd {name}.host; disk store 100G; format store xfs; mounted store ../{name}.store; truncate -s {size} ../{name}.store/disk.img"
        ));
        let (file, link) = (
            format!("{}/{name}.store/disk.img", host.dir),
            format!("{name}/disk"),
        );
        node.sh(&format!(
            "mkdir -p {name}/mnt; undo 'cd {name} && teardown'"
        ));
        match bus {
            Bus::Loop => node.sh(&format!("cd {name}; ln -s {file} disk.img; disk disk {size}")),
            Bus::Qemu(attachment) => {
                let serial = node.plug_file(&link, &file, attachment, None);
                host.sh(&format!("ln -s {file} {serial}.img"))
            }
            Bus::Iscsi => node.sh(&format!(
                r#"cd {name}; iscsi_disk disk {size}; hide_from_lvm disk.backing
                multipath_daemon 'overrides {{' 'no_path_retry queue' '}}' 'blacklist {{' 'device {{' 'vendor QEMU' '}}' '}}'
                ln -s /dev/mapper/mpatha disk"#
            )),
        };
        Self {
            host,
            node,
            name: name.to_owned(),
            bus,
            size,
            largest_raise: 0,
        }
    }

    pub fn enlarge(&mut self, size: u64) {
        let name = &self.name;
        self.size = size;
        match self.bus {
            Bus::Loop => drop(self.node.sh(&format!("resize {name}/disk {size}"))),
            Bus::Qemu(_) => self.node.enlarge(&format!("{name}/disk"), size),
            Bus::Iscsi => drop(self.node.sh(&format!("resize {name}/disk.backing {size}"))),
        }
    }

    /// Carries out whatever the provider has accepted.
    pub fn follow_provider(&mut self) {
        let accepted = self.provider_file("size").trim().parse().unwrap();
        if accepted > self.size {
            self.enlarge(accepted);
        }
    }

    fn provider_file(&self, kind: &str) -> String {
        fs::read_to_string(format!("{}/{}.{kind}", self.host.dir, self.name)).unwrap()
    }

    /// Checks that no request was used for two changes, and that each added no more than one demand can need.
    pub fn bill(&self) -> Bill {
        let (text, mut bill) = (self.provider_file("bill"), Bill::default());
        let mut requests = HashSet::new();
        for line in text.lines() {
            let [action, request, from, to] = line.split(' ').collect::<Vec<_>>()[..] else {
                panic!("{text}")
            };
            let [from, to] = [from, to].map(|size| size.parse::<u64>().unwrap());
            assert!(requests.insert(request), "{}:\n{text}", self.name);
            assert!(
                (from..=from + from / 4 + 2 * GIB + self.largest_raise).contains(&to),
                "{}:\n{text}",
                self.name
            );
            match action {
                "enlarge" => bill.enlargements += 1,
                _ => bill.snapshots += 1,
            }
        }
        bill
    }

    /// Runs a script on this machine, in which `$store` is the store's mount point.
    pub fn at_store(&self, script: &str) {
        self.host.sh(&format!(
            ". ./stack.sh; store={}.store\n{script}",
            self.name
        ));
    }

    /// Its layers must have been closed.
    pub fn remove(self) {
        let name = &self.name;
        self.node.sh(&format!(
            "cd {name}; teardown; cd ..; rm -r --one-file-system {name}"
        ));
        if let Bus::Qemu(_) = self.bus {
            self.node.unplug(&format!("{name}/disk"));
        }
        self.host
            .sh(&format!("cd {name}.host; teardown; rm store.img"));
    }
}
