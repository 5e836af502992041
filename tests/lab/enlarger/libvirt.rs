//! From a filling volume to a larger PV with nothing faked: libvirtd runs the node, and the shipped program calls it.

use serde_json::json;

use super::{MAY_ENLARGE, forget_purchases, retry, until_detail};
use crate::harness::{GIB, Lab, REPOSITORY, cases, cluster::Cluster};

const PROGRAM: &str = r#"#!/bin/bash
read -r request
action=$(jq -r .action <<<"$request")
die_at() { if rm kill.$1 2>/dev/null; then kill -KILL $PPID; exit; fi; }
die_at before-$action
PATH=$PWD/shims:$PATH "$SHIPPED" <<<"$request" || exit
die_at after-$action
"#;

struct Node {
    cluster: Cluster,
    guest: Lab,
    uri: String,
}

impl Node {
    fn start() -> Self {
        let (cluster, (guest, uri)) = (Cluster::new(None), Lab::under_libvirt("file"));
        forget_purchases(&cluster);
        guest.sh("ln -s /dev/vdb a; partition a 'label: gpt' ,; format a1 ext4; mounted a1 data");
        cluster.bound_in(&guest, "data");
        cluster.annotate_class(&format!("{MAY_ENLARGE} volgrow.io/snapshot-first=true"));
        std::fs::write(format!("{}/program", cluster.dir), PROGRAM).unwrap();
        cluster.sh("chmod +x program; shim virsh 'echo $2 >>commands; real'");
        cluster.start_in_guest(&guest, "");
        Self {
            cluster,
            guest,
            uri,
        }
    }

    fn variables(&self) -> String {
        format!(
            "SHIPPED={REPOSITORY}/deploy/libvirt/enlarge TMPDIR=$PWD LIBVIRT_MACHINES='{} node {}'",
            self.cluster.node, self.uri
        )
    }

    fn start_enlarger(&self, name: &str) {
        let flags = "--provider exec --exec ./program --max-disk-size 20Gi --provider-timeout 10s";
        self.cluster.start_enlarger(name, &self.variables(), flags);
    }

    fn virsh(&self, arguments: &str) -> String {
        self.cluster
            .sh(&format!("virsh -q -c '{}' {arguments}", self.uri))
    }

    /// Waits for the volume to have so many GiB. Each of its `growths` must have taken one snapshot and one enlargement.
    #[track_caller]
    fn until_size(&self, gib: u64, growths: u64) {
        self.guest
            .until(&format!("[ $(blockdev --getsize64 a) = {} ]", gib * GIB));
        self.cluster.until_capacity("data", &format!("{gib}Gi"));
        let count = |command| self.cluster.number(&format!("grep -c {command} commands"));
        assert_eq!(
            [count("snapshot-create-as"), count("blockresize")],
            [growths; 2]
        );
        assert_eq!(
            self.virsh("snapshot-list node --name").lines().count() as u64,
            growths
        );
    }

    /// Runs the shipped program itself.
    fn run_program(&self, node: &str, serial: &str, to: u64) -> crate::harness::Output {
        let request = json!({ "version": 1, "action": "enlarge", "node": { "name": node }, "disk": { "serial": serial }, "requestId": "1", "toBytes": to });
        self.cluster.try_sh(&format!(
            "echo '{request}' | env {} ./program",
            self.variables()
        ))
    }
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn a_filling_volume_enlarges_its_disk_exactly_once_with_two_enlargers_and_with_one_that_is_killed()
{
    let node = Node::start();
    let Node { cluster, guest, .. } = &node;
    node.start_enlarger("enlarger");
    node.start_enlarger("second");
    cluster.annotate_class("volgrow.io/autogrow=true volgrow.io/autogrow-min-free=600Mi volgrow.io/autogrow-increase=1Gi");
    cluster.until_findings("data", &[]);

    // Nothing here waits for the disk, and 1,200 MiB do not fit in it.
    guest.sh("for piece in {1..60}; do fallocate -l 20M data/$piece; echo $piece >data/last; sync data/last; nap 0.5; done");
    // How much it asks for depends on how fast the guest writes.
    let first = guest.size("a") / GIB;
    assert!((2..=4).contains(&first), "{first}");
    let until_size = |gib| node.until_size(gib, gib - first + 1);
    until_size(first);

    cluster.annotate_class("volgrow.io/autogrow=false");
    cluster.sh("signal second TERM; finish second");
    let points = ["describe", "snapshot", "enlarge"]
        .map(|action| [format!("before-{action}"), format!("after-{action}")]);
    let mut gib = first;
    for point in cases(points.concat(), &[3, 5]) {
        gib += 1;
        cluster.sh(&format!("touch kill.{point}"));
        cluster.request("data", &format!("{gib}Gi"));
        assert_eq!(cluster.sh("finish enlarger"), "137", "{point}");
        node.start_enlarger("enlarger");
        until_size(gib);
    }

    node.run_program(&cluster.node, "data", GIB)
        .is(0, &(gib * GIB).to_string());
    node.run_program("another", "data", 19 * GIB)
        .is(1, "not in LIBVIRT_MACHINES");
    node.run_program(&cluster.node, "another", 19 * GIB)
        .is(1, "no one disk with the serial number");
    let image = node.virsh("domblklist node | awk '$1 == \"vdb\" { print $2 }'");
    let directory = image.rsplit_once('/').unwrap().0;
    node.virsh(&format!(
        "pool-create-as 'the images' dir --target {directory}"
    ));
    let answer = node.run_program(&cluster.node, "data", GIB).stdout;
    let answer: serde_json::Value = serde_json::from_str(&answer).unwrap();
    let free = cluster.number(&format!("echo $(($(stat -f -c '%f * %S' {directory})))"));
    // Other tests write to that filesystem meanwhile.
    let stated = answer["freeBytes"].as_u64().unwrap();
    assert!((free / 2..free * 2).contains(&stated), "{answer} {free}");
    cluster.sh(&format!(
        "echo '<domain type=\"qemu\"><name>other</name><memory>65536</memory><os><type>hvm</type></os><devices>
            <disk type=\"file\"><source file=\"{image}\"/><target dev=\"vda\"/></disk></devices></domain>' >other.xml"
    ));
    node.virsh("define other.xml");
    cluster.request("data", &format!("{}Gi", gib + 1));
    until_detail(
        cluster,
        "data",
        "ProviderRefused",
        "a disk of the domain other too",
    );
    until_size(gib);
    node.virsh("undefine other");
    retry(cluster);
    until_size(gib + 1);
    // A pass that is still under way holds the mount.
    guest.sh("signal agent TERM; finish agent");
    guest.sh("umount data; e2fsck -fn a1; mount a1 data; [ $(cat data/last) = 60 ]");
}
