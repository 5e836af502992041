//! A Compute Engine of our own. Every request and reply is checked against Google's discovery document.

use serde_json::{Value, json};

use crate::{
    enlarger::{
        discovery::Discovery,
        proxy::{Proxy, Reply, Request},
    },
    harness::cluster::Cluster,
};

pub const TOKEN: &str = "ya29.a-token-that-must-stay-secret";
pub const PROJECT: &str = "https://compute.invalid/compute/v1/projects/lab";

pub struct Cloud {
    pub discovery: Discovery,
    /// `zones/z` for a zonal disk, or `regions/r`.
    pub place: &'static str,
    pub disk: Value,
    pub snapshots: Vec<Value>,
    pub violations: Vec<String>,
    /// The one that it takes, and gives out.
    pub token: String,
}

pub fn error(status: u16, reason: &str) -> Reply {
    (status, json!({ "error": { "code": status, "errors": [{ "reason": reason, "message": "Its words." }] } }).to_string())
}

impl Cloud {
    /// With this zonal disk.
    pub fn new(cluster: &Cluster, disk: Value) -> Self {
        Self {
            discovery: Discovery::load(cluster),
            place: "zones/z",
            disk,
            snapshots: Vec::new(),
            violations: Vec::new(),
            token: TOKEN.to_owned(),
        }
    }

    pub fn answer(&mut self, request: &Request) -> Reply {
        if request.path == "/token" {
            return (
                200,
                json!({ "access_token": self.token, "expires_in": 3600, "token_type": "Bearer" })
                    .to_string(),
            );
        }
        if !request
            .headers
            .contains(&format!("authorization: Bearer {}", self.token))
        {
            return error(401, "authError");
        }
        let method = self.discovery.method_of(request).cloned();
        let checked = method.and_then(|method| {
            let Some(reply) = self.carry_out(method["id"].as_str().unwrap(), request) else {
                return Ok(error(404, "notFound"));
            };
            self.discovery.check(&reply, &method["response"])?;
            Ok((200, reply.to_string()))
        });
        checked.unwrap_or_else(|violation| {
            self.violations.push(violation);
            error(400, "invalid")
        })
    }

    fn carry_out(&mut self, method: &str, request: &Request) -> Option<Value> {
        let body: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let operation = |status| json!({ "selfLink": format!("{PROJECT}/{}/operations/one", self.place), "status": status });
        let source = format!("{PROJECT}/{}/disks/data-disk", self.place);
        match method
            .replace("regionDisks", "disks")
            .replace("regionOperations", "zoneOperations")
            .trim_start_matches("compute.")
        {
            "instances.get" => Some(
                json!({ "disks": [{ "deviceName": "scratch", "type": "SCRATCH" }, { "deviceName": "gcedata", "source": source }] }),
            ),
            "disks.get" => Some(self.disk.clone()),
            "disks.resize" => {
                self.disk["sizeGb"] = body["sizeGb"].clone();
                Some(operation("RUNNING"))
            }
            "disks.createSnapshot" => {
                self.snapshots.push(
                    json!({ "name": body["name"], "labels": body["labels"], "status": "READY" }),
                );
                Some(operation("PENDING"))
            }
            "zoneOperations.get" => Some(operation("DONE")),
            // A page has one snapshot.
            "snapshots.list" => {
                let place = request
                    .path
                    .split_once("pageToken=")
                    .map_or(0, |(_, token)| token.parse().unwrap());
                let mut page = json!({ "items": Vec::from_iter(self.snapshots.get(place)) });
                if place + 1 < self.snapshots.len() {
                    page["nextPageToken"] = json!((place + 1).to_string());
                }
                Some(page)
            }
            "snapshots.get" => self
                .snapshots
                .iter()
                .find(|snapshot| request.path.ends_with(snapshot["name"].as_str().unwrap()))
                .cloned(),
            _ => None,
        }
    }
}

/// The variables and the flags of an enlarger that calls `proxy`.
pub fn settings(cluster: &Cluster, proxy: &Proxy) -> (String, String) {
    // Both the credentials' endpoint and the last resort of the default chain are this test's own server.
    let credentials = json!({
        "type": "external_account", "audience": "test", "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": format!("http://{}/token", proxy.address), "credential_source": { "file": "subject", "format": { "type": "text" } },
    });
    cluster.sh(&format!(
        "echo '{credentials}' >credentials.json; echo a-subject-token >subject"
    ));
    let variables = format!(
        "HOME=$PWD GOOGLE_APPLICATION_CREDENTIALS=credentials.json GCE_METADATA_HOST={}",
        proxy.address
    );
    let flags = format!(
        "--provider gce --gce-project lab --gce-url http://{}/compute/v1 --max-disk-size 20Gi --log-level trace",
        proxy.address
    );
    (variables, flags)
}
