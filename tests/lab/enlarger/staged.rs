//! A node and a coordinator that the test plays, with a provider whose disks are files that hold a size.
//!
//! Such a node can lie, or be behind the times, and the enlarger's own checks must hold all the same.

use serde_json::{Value, json};

use super::{MAY_ENLARGE, forget_purchases};
use crate::harness::{GIB, cluster::Cluster, eventually};

/// It knows a disk by the device's name up to the first dot, or by the content of ./NAME.is. Each disk has 1 GiB at
/// first. Whatever it would bill goes to ./bill. It first runs ./before.ACTION, and adds ./extra to its answer.
const PROGRAM: &str = r#"#!/bin/bash
read -r action device id to < <(jq -r '[.action, .disk.device, .requestId, .toBytes // 0] | @tsv')
disk=$(cat $device.is 2>/dev/null || echo ${device%%.*})
if [ -e before.$action ]; then . ./before.$action; fi
size=$(cat $disk.size 2>/dev/null || echo 1073741824)
if [ $action = snapshot ] && [ ! -e $disk.snapshot.$id ]; then touch $disk.snapshot.$id; echo "$disk snapshot" >>bill; fi
if [ $action = enlarge ] && [ $to -gt $size ]; then size=$to; echo $size >$disk.size; echo "$disk $((size >> 30))Gi" >>bill; fi
echo "{\"id\": \"$disk\", \"sizeBytes\": $size $(cat extra 2>/dev/null)}"
"#;

pub struct Staged {
    pub cluster: Cluster,
}

impl Staged {
    /// With bound volumes of these names, whose class lets them be enlarged and has autogrow.
    pub fn new(volumes: &[&str]) -> Self {
        let cluster = Cluster::new(Some("auto"));
        forget_purchases(&cluster);
        std::fs::write(format!("{}/program", cluster.dir), PROGRAM).unwrap();
        cluster.sh("chmod +x program; touch bill");
        cluster.annotate_class(&format!("{MAY_ENLARGE} volgrow.io/autogrow=true"));
        cluster.apply(volumes.iter().flat_map(|name| {
            let mut pv = cluster.pv_object(name, name);
            pv["metadata"]["labels"]["volgrow.io/node"] = json!(cluster.node);
            [pv, cluster.claim_object(name)]
        }));
        for name in volumes {
            cluster.until_claim(name, "/status/phase", "Bound");
        }
        Self { cluster }
    }

    pub fn start(&self, process: &str, flags: &str) {
        let flags = format!("--provider exec --exec ./program --max-disk-size 100Gi {flags}");
        self.cluster.start_enlarger(process, "", &flags);
    }

    pub fn stop(&self, process: &str) {
        self.cluster
            .sh(&format!("signal {process} TERM; finish {process}"));
    }

    /// What a node asks for a volume that is filling. The sizes are in GiB.
    pub fn shortage(&self, volume: &str, disk: &str, from: u64, to: u64) -> Value {
        json!({
            "disk": { "label": disk, "device": disk }, "fromBytes": from * GIB, "toBytes": to * GIB, "maxBytes": 1000 * GIB,
            "consumer": volume, "spareBytes": 0, "isWhole": false, "needsApproval": false,
        })
    }

    /// Raises the claim's request, and returns what a node asks for that.
    pub fn request(&self, volume: &str, disk: &str, from: u64, to: u64) -> Value {
        self.cluster.request(volume, &format!("{to}Gi"));
        let mut request = self.shortage(volume, disk, from, to);
        request["isWhole"] = json!(true);
        request
    }

    /// Puts what the node asks for into the volume's status.
    pub fn report(&self, volume: &str, request: &Value) {
        let status = json!({
            "version": 1, "phase": "Refused", "mode": "auto", "disks": [request["disk"]["label"]], "diskBytes": request["fromBytes"],
            "diskRequest": request, "observedAt": "2026-01-01T00:00:00Z",
        });
        self.set_status(volume, &status);
    }

    pub fn set_status(&self, volume: &str, status: &Value) {
        let name = self.cluster.pv_name(volume);
        self.cluster.kubectl(&format!(
            "annotate --overwrite pv {name} volgrow.io/status='{status}'"
        ));
    }

    /// The enlarger's note on the volume. A question in it is answered, as a coordinator with the agent would.
    pub fn note(&self, volume: &str) -> Value {
        let mut pv = self.cluster.pv(volume);
        let text = pv["metadata"]["annotations"]["volgrow.io/enlargement"].as_str();
        let note = text.map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
        if note["question"].is_string() && note["question"] != pv["volgrow"]["confirms"] {
            pv["volgrow"]["confirms"] = note["question"].clone();
            self.set_status(volume, &pv["volgrow"]);
        }
        note
    }

    /// Answers the enlarger's questions until `is_done` says so.
    #[track_caller]
    pub fn until(&self, volume: &str, what: &str, is_done: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || Some(self.note(volume)).filter(&is_done))
    }

    /// Reports a request, and waits until the enlarger has decided on it. Returns the stage, and what the volume is told.
    #[track_caller]
    pub fn ask(&self, volume: &str, request: &Value) -> (String, String) {
        let earlier = self.hold(request);
        self.report(volume, request);
        self.until_decided(volume, request, &earlier)
    }

    /// Waits for the disk's record to have another hold than `earlier`, and for the volume to be told of that.
    #[track_caller]
    pub fn until_decided(
        &self,
        volume: &str,
        request: &Value,
        earlier: &Value,
    ) -> (String, String) {
        let note = self.until(volume, &format!("a decision on {request}"), |note| {
            let hold = self.hold(request);
            let told = note["message"].as_str().zip(hold["message"].as_str());
            hold["at"] != earlier["at"] && told.is_some_and(|(note, hold)| note.starts_with(hold))
        });
        let text = |key: &str| note[key].as_str().unwrap().to_owned();
        (text("stage"), text("message"))
    }

    pub fn hold(&self, request: &Value) -> Value {
        self.record(request)["hold"].take()
    }

    /// That of the disk which the request names.
    pub fn record(&self, request: &Value) -> Value {
        let all = self.cluster.get(
            "api/v1/namespaces/volgrow/configmaps?labelSelector=app.kubernetes.io/component%3Ddisk",
        );
        let texts = all["items"].as_array().unwrap().iter();
        let mut records = texts.map(|item| {
            serde_json::from_str::<Value>(item["data"]["record.json"].as_str().unwrap()).unwrap()
        });
        let is_it = |record: &Value| {
            record["node"] == self.cluster.node.as_str()
                && record["disk"] == request["disk"]["label"]
        };
        records.find(is_it).unwrap_or_default()
    }

    /// Such as "a snapshot, a 2Gi".
    pub fn bill(&self) -> String {
        let text = std::fs::read_to_string(format!("{}/bill", self.cluster.dir)).unwrap();
        text.lines().collect::<Vec<_>>().join(", ")
    }
}
