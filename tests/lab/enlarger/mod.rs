//! The enlarger, with real agents and a real control plane.

mod aws;
mod conformance;
mod consent;
mod credentials;
mod discovery;
mod election;
mod exec;
mod gce;
mod host;
mod identity;
mod layers;
mod libvirt;
mod needless;
mod networks;
mod proxmox;
mod proxy;
mod recovery;
mod servers;
mod snapshots;
mod spending;
mod staged;
mod withdrawal;

use serde_json::Value;

use crate::harness::{REPOSITORY, cluster::Cluster, commands_in, eventually};

const MAY_ENLARGE: &str = "volgrow.io/enlarge=true volgrow.io/max-size=20Gi";

/// Tests take turns with a control plane, and what an earlier one bought must not count against this one's day.
/// Nor must this one wait for the Lease of an enlarger that was killed with it.
fn forget_purchases(cluster: &Cluster) {
    cluster.kubectl(
        "-n volgrow delete configmap/volgrow-ledger lease/volgrow-enlarger --ignore-not-found",
    );
}

/// Writes ./program, which enlarges the lab's loop devices and notes each request in ./calls.
/// It first runs the script in ./before.ACTION, if there is one.
fn write_program(cluster: &Cluster) {
    forget_purchases(cluster);
    cluster.sh(&format!(
        r#"touch calls; cat >program <<'END'
#!/bin/bash
read -r request
echo "$request" >>calls
hook=before.$(jq -r .action <<<"$request")
if [ -e $hook ]; then . ./$hook; fi
exec {REPOSITORY}/deploy/lib/enlarge-loop <<<"$request"
END
        chmod +x program"#
    ));
}

/// A bound volume `data` on the loop device `a`, whose class lets it be enlarged, with its daemons but no enlarger.
fn on_a_loop_device(class_mode: Option<&str>) -> Cluster {
    let cluster = Cluster::new(class_mode);
    write_program(&cluster);
    cluster.sh("volume a xfs");
    cluster.bound("data", "a.mnt");
    cluster.annotate_class(MAY_ENLARGE);
    cluster.sh(&format!(
        "KUBECONFIG=plane/coordinator.kubeconfig start coordinator exec volgrow coordinator --insecure-loopback --listen {} --admin-listen 127.0.0.1:0",
        cluster.coordinator
    ));
    cluster.start_agent("");
    cluster.until_findings("data", &[]);
    cluster
}

fn start_exec(cluster: &Cluster, flags: &str) {
    let flags = format!("--provider exec --exec ./program --max-disk-size 10Gi {flags}");
    cluster.start_enlarger("enlarger", "", &flags);
}

/// The requests with this action that the program has had for this test's node.
fn calls(cluster: &Cluster, action: &str) -> Vec<Value> {
    let all = cluster.sh("cat calls");
    let requests = all
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    requests
        .filter(|request| {
            request["action"] == action && request["node"]["name"] == cluster.node.as_str()
        })
        .collect()
}

/// Waits for a finding of the volume with this reason and these words.
#[track_caller]
fn until_said(cluster: &Cluster, volume: &str, reason: &str, words: &str) -> Value {
    let mut last = Value::Null;
    eventually(&format!("{reason}: {words}"), || {
        let status = cluster.pv(volume)["volgrow"].take();
        if status["findings"] != last {
            last = status["findings"].clone();
            eprintln!("{last}");
        }
        let is_it = |finding: &Value| {
            finding["reason"] == reason && finding["message"].as_str().unwrap().contains(words)
        };
        last.as_array()?.iter().any(is_it).then_some(status)
    })
}

/// Waits for a finding with this reason whose first command shows an administrator these words, which no tenant can read.
#[track_caller]
fn until_detail(cluster: &Cluster, volume: &str, reason: &str, words: &str) -> String {
    let detail = eventually(&format!("{reason}, with the detail {words}"), || {
        let status = cluster.pv(volume)["volgrow"].take();
        let mut findings = status["findings"].as_array()?.iter();
        let message = findings.find(|finding| finding["reason"] == reason)?["message"].as_str()?;
        let commands = commands_in(message.split_once("An administrator finds")?.1);
        let command = commands.lines().next()?;
        let shown = cluster.sh(&format!(
            "KUBECONFIG=plane/kubeconfig KUBECACHEDIR=plane/cache {command}"
        ));
        shown.contains(words).then_some(shown)
    });
    let name = cluster.pv_name(volume);
    let public = cluster.kubectl("get pvc,events -o json")
        + &cluster.kubectl(&format!("get pv {name} -o json"))
        + &cluster.events(&name).concat();
    assert!(
        public.contains(reason) && !public.contains(words),
        "{words}"
    );
    detail
}

/// Has a refusal tried again at once.
#[track_caller]
fn retry(cluster: &Cluster) {
    cluster.plugin("approve data --yes").is(0, "is approved");
}

fn set_provider_id(cluster: &Cluster, id: &str) {
    cluster.kubectl(&format!(
        r#"patch node {} -p '{{"spec":{{"providerID":"{id}"}}}}'"#,
        cluster.node
    ));
}

/// Runs an enlarger that must end at once, and returns what it said.
#[track_caller]
fn fails_to_start(cluster: &Cluster, variables: &str, flags: &str) -> String {
    let output = cluster.try_sh(&format!(
        "KUBECONFIG=plane/enlarger.kubeconfig timeout 60 env {variables} volgrow enlarger {flags}"
    ));
    output.is(1, "cannot use the provider").stderr.clone()
}

/// Checks that a secret is in no log, event, volume or record.
#[track_caller]
fn assert_hidden(cluster: &Cluster, secret: &str) {
    cluster.until_event("data", "DiskEnlarged");
    let seen = cluster.kubectl("get events,pv,pvc,configmaps -A -o json")
        + &cluster.sh("cat enlarger.log coordinator.log");
    assert!(seen.contains("DiskEnlarged") && !seen.contains(secret));
}
