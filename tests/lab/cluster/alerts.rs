//! The shipped alerts, evaluated by Prometheus on what real daemons serve. Only their waiting times are shortened.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{
    Lab, REPOSITORY,
    cluster::{Cluster, free_address},
    eventually, linger,
};

struct Prometheus<'a> {
    cluster: &'a Cluster,
    address: String,
}

impl<'a> Prometheus<'a> {
    fn scraping(cluster: &'a Cluster, targets: &[&str]) -> Self {
        let address = free_address();
        let config = json!({
            "global": { "scrape_interval": "2s", "evaluation_interval": "1s" },
            "rule_files": ["rules.yaml"],
            "scrape_configs": [{ "job_name": "volgrow", "static_configs": [{ "targets": targets }] }],
        });
        cluster.sh(&format!(
            "echo '{config}' >prometheus.yaml
            sed -E 's/for: [0-9]+m/for: 3s/; s/\\[30m\\]/[12s]/' {REPOSITORY}/deploy/chart/files/alerts.yaml >rules.yaml
            start prometheus exec prometheus --config.file prometheus.yaml --storage.tsdb.path tsdb --web.listen-address {address}"
        ));
        let prometheus = Self { cluster, address };
        eventually("every target to be up", || {
            (prometheus.query("up==1").len() == targets.len()).then_some(())
        });
        prometheus
    }

    /// The labels of each series.
    fn query(&self, query: &str) -> Vec<Value> {
        let answer = self.cluster.try_sh(&format!(
            "curl -fs {}/api/v1/query --data-urlencode 'query={query}'",
            self.address
        ));
        let answer: Value = serde_json::from_str(&answer.stdout).unwrap_or_default();
        answer["data"]["result"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|series| series["metric"].clone())
            .collect()
    }

    /// Each as its name and its claim, if it has one. The control plane has other tests' nodes too.
    fn firing(&self) -> BTreeSet<String> {
        let alerts = self.query(r#"ALERTS{alertstate="firing"}"#);
        let is_own = |alert: &&Value| {
            alert["node_name"].is_null() || alert["node_name"] == self.cluster.node.as_str()
        };
        let name = |alert: &Value| {
            [&alert["alertname"], &alert["claim"]]
                .map(|label| label.as_str().unwrap_or("-"))
                .join(" ")
        };
        alerts.iter().filter(is_own).map(name).collect()
    }

    #[track_caller]
    fn until_firing(&self, alert: &str) {
        eventually(alert, || self.firing().contains(alert).then_some(()));
    }
}

/// A plain disk, md RAID, a thin volume, LVM on multipath, a shared directory, and one on the node's own filesystem as k3s makes them.
fn mixed_node(cluster: &Cluster, guest: &Lab) {
    guest.sh("modprobe -a raid1 dm_thin_pool dm_multipath dm_round_robin
        disk a 1G; format a ext4; mounted a plain; disk s 256M; format s ext4; mounted s shared; mkdir shared/one
        disk k 256M; format k ext4; mounted k kubelet; mkdir kubelet/local-path
        disk m 1027M; disk n 1027M; mdadm -q --create /dev/md7 --run --level 1 -n 2 --metadata 1.0 --assume-clean $(realpath m n)
        undo 'mdadm --stop /dev/md7'; format /dev/md7 ext4; mounted /dev/md7 raid
        disk p 1200M; dmsetup create paths --table \"0 2457600 multipath 1 queue_if_no_path 0 1 1 round-robin 0 1 1 $(readlink p) 1\"
        hide_from_lvm p
        undo 'dmsetup remove --retry paths'; group vg /dev/mapper/paths; lvcreate -qq -L 1G -n hung vg; format /dev/vg/hung ext4; mounted /dev/vg/hung hung
        disk t 512M; group tg t; lvcreate -qq --type thin-pool -L 64M -n pool tg
        lvcreate -qq -V 1G -T tg/pool -n thin 2>/dev/null; format /dev/tg/thin ext4 -J size=4 -N 1000; mounted /dev/tg/thin thin");
    for (name, path) in [
        ("plain", "plain"),
        ("raid", "raid"),
        ("hung", "hung"),
        ("thin", "thin"),
        ("shared", "shared/one"),
        ("k3s", "kubelet/local-path"),
    ] {
        let mut pv = cluster.pv_object(name, "");
        pv["spec"]["local"]["path"] = json!(format!("{}/{path}", guest.dir));
        cluster.apply([pv, cluster.claim_object(name)]);
    }
    cluster.kubectl(&format!(
        "annotate pv {} volgrow.io/autogrow=true volgrow.io/max-size=4Gi",
        cluster.pv_name("plain")
    ));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_healthy_mixed_node_fires_no_alert_and_each_kind_of_trouble_fires_one() {
    let (cluster, guest, agent) = (Cluster::new(None), Lab::guest(), free_address());
    mixed_node(&cluster, &guest);
    cluster.start_coordinator("coordinator", &cluster.coordinator);
    cluster.connect(&guest);
    guest.forward(&agent);
    guest.sh(&cluster
        .agent_command("--interval 4s --kubelet-dir $PWD/kubelet")
        .replace("127.0.0.1:0", &agent.replace("127.0.0.1", "10.0.2.15")));
    let healthy = [
        ("plain", ""),
        ("hung", ""),
        ("thin", ""),
        ("raid", "UnsupportedLayer"),
        ("shared", "SharedFilesystem"),
        ("k3s", "NodeFilesystem"),
    ];
    for (name, note) in healthy {
        assert_eq!(
            cluster.until_findings(name, &Vec::from_iter(note.split_whitespace()))["phase"],
            "Ready"
        );
    }
    assert!(
        guest
            .sh("volgrow plan raid")
            .matches("raid1 member")
            .count()
            == 2
    );
    let prometheus = Prometheus::scraping(
        &cluster,
        &[&agent, &cluster.address("coordinator", "health")],
    );
    linger(14);
    assert_eq!(prometheus.query("volgrow_volume_info").len(), healthy.len());
    assert_eq!(
        (prometheus.firing(), cluster.warnings()),
        (BTreeSet::new(), String::new())
    );

    guest.sh("fill plain 3; dd if=/dev/zero of=thin/data bs=1M count=50 oflag=direct status=none
        start filler bash -c 'while fallocate -l 4M raid/$RANDOM; do sleep 1; done'
        dmsetup message paths 0 fail_path $(readlink p); undo \"dmsetup message paths 0 reinstate_path $(readlink p)\"");
    prometheus.until_firing("VolgrowVolumeFillingUp raid");
    prometheus.until_firing("VolgrowRunningShort plain");
    prometheus.until_firing("VolgrowThinPoolFilling thin");
    prometheus.until_firing("VolgrowVolumeUnresponsive hung");

    guest.sh("dmsetup message paths 0 reinstate_path $(readlink p)");
    cluster.until_findings("hung", &[]);
    guest.sh("signal agent KILL");
    prometheus.until_firing("VolgrowAgentMissing -");
}
