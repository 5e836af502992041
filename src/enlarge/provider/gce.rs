//! Compute Engine's persistent disks and Hyperdisks, zonal and regional.

use std::{collections::HashMap, time::Duration};

use http::{Method, Request, StatusCode, header::CONTENT_TYPE};
use reqsign_google::Credential;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Description, Failure, Https, Target, credentials, https, is_plain, is_true, signing::Signer,
    tag_allows, terraform,
};
use crate::model::{Backoff, Budget, Bytes};

/// On a disk: an administrator's consent. Labels can have neither dots nor slashes.
const CONSENT_LABEL: &str = "volgrow-enlarge";
/// On a disk that Terraform owns: an administrator's word that it ignores the size.
const SIZE_IGNORED_LABEL: &str = "volgrow-size-ignored";
/// On a snapshot: the number of its disk.
const DISK_LABEL: &str = "volgrow-disk";

pub struct Gce {
    https: Https,
    signer: Signer<Credential>,
    /// Up to and including `/compute/v1`.
    endpoint: String,
    project: String,
}

#[derive(Deserialize)]
struct Instance {
    #[serde(default)]
    disks: Vec<Attachment>,
    #[serde(default)]
    labels: HashMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Attachment {
    device_name: String,
    /// Empty for a local SSD.
    source: String,
    boot: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Disk {
    id: String,
    size_gb: String,
    status: String,
    r#type: String,
    description: String,
    access_mode: Option<String>,
    labels: HashMap<String, String>,
    users: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Snapshots {
    #[serde(default)]
    items: Vec<Snapshot>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Snapshot {
    #[serde(default)]
    status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    self_link: String,
    status: String,
    error: Option<Errors>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Errors {
    errors: Vec<Fault>,
}

/// A reply has a `reason`, and an operation a `code`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fault {
    reason: String,
    code: String,
    message: String,
}

#[derive(Deserialize)]
struct ErrorReply {
    error: Errors,
}

impl Gce {
    pub fn new(https: Https, endpoint: String, project: String) -> Self {
        Self {
            signer: credentials::gce(&https),
            https,
            endpoint,
            project,
        }
    }

    pub async fn check(&self) -> Result<(), Failure> {
        self.get::<Snapshots>(&format!(
            "projects/{}/global/snapshots?maxResults=1",
            self.project
        ))
        .await
        .map(drop)
    }

    /// From the metadata server, which Google's own libraries look for in the same place.
    pub async fn own_provider_id(&self) -> Result<String, Failure> {
        let server = std::env::var("GCE_METADATA_HOST")
            .unwrap_or_else(|_| "metadata.google.internal".to_owned());
        let mut parts = Vec::new();
        for key in ["project/project-id", "instance/zone", "instance/name"] {
            let request = Request::get(format!("http://{server}/computeMetadata/v1/{key}"))
                .header("metadata-flavor", "Google");
            let reply = self
                .https
                .call(request.body(Default::default()).map_err(https::invalid)?)
                .await?;
            if !reply.status().is_success() {
                return Err(Failure::Unavailable(format!(
                    "the metadata server answers {} for {key}",
                    reply.status()
                )));
            }
            parts.push(
                reply
                    .body()
                    .trim()
                    .rsplit('/')
                    .next()
                    .unwrap_or_default()
                    .to_owned(),
            );
        }
        Ok(format!("gce://{}", parts.join("/")))
    }

    pub async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        let instance = self.instance_path(target)?;
        let name = target
            .disk
            .attachment
            .as_ref()
            .or(target.disk.serial.as_ref());
        let machine: Instance = self.get(&instance).await?;
        let attached = machine
            .disks
            .iter()
            .find(|disk| Some(&disk.device_name) == name);
        let path = attached
            .and_then(|disk| resource_path(&disk.source))
            .ok_or_else(|| {
                Failure::Refused(format!(
                    "{instance} has no persistent disk with that device name"
                ))
            })?;
        let disk: Disk = self.get(path).await?;
        // A boot disk is declared within its instance, and only that gets Terraform's label.
        let is_boot = attached.is_some_and(|disk| disk.boot);
        disk.check(&target.node.name, &instance)
            .and_then(|()| disk.check_owner(is_boot.then_some(&machine)))
            .map_err(|why| Failure::Refused(format!("{path} {why}")))?;

        let mut snapshots = None;
        if target.counts_snapshots {
            snapshots = self.count_snapshots(&disk.id).await?.try_into().ok();
        }
        Ok(Description {
            id: path.to_owned(),
            path: path.to_owned(),
            size: Bytes::GIB.times(disk.size_gb.parse().map_err(https::garbled)?),
            busy: (disk.status != "READY").then(|| format!("its status is {}", disk.status)),
            budget: disk.budget(),
            snapshots,
            unique_id: disk.id,
            ..Description::default()
        })
    }

    /// Those that volgrow has made of the disk with this number, and that can be used.
    async fn count_snapshots(&self, disk: &str) -> Result<usize, Failure> {
        let filter = format!("labels.{DISK_LABEL} = \"{disk}\"");
        let is_usable = |snapshot: &&Snapshot| !["FAILED", "DELETING"].contains(&&*snapshot.status);
        let (mut count, mut token) = (0, None::<String>);
        loop {
            let page = token.as_deref().map(|token| ("pageToken", token));
            let query = https::form(&Vec::from_iter(
                [("filter", &*filter)].into_iter().chain(page),
            ));
            let list: Snapshots = self
                .get(&format!(
                    "projects/{}/global/snapshots?{query}",
                    self.project
                ))
                .await?;
            count += list.items.iter().filter(is_usable).count();
            token = list.next_page_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(count);
            }
        }
    }

    fn instance_path(&self, target: &Target) -> Result<String, Failure> {
        let id = target
            .node
            .provider_id
            .as_deref()
            .and_then(|id| id.strip_prefix("gce://"));
        match id.unwrap_or_default().split('/').collect::<Vec<_>>()[..] {
            [project, zone, name]
                if project == self.project && is_plain(zone) && is_plain(name) =>
            {
                Ok(format!("projects/{project}/zones/{zone}/instances/{name}"))
            }
            _ => Err(Failure::Refused(format!(
                "the node's providerID is not of the form gce://{}/ZONE/INSTANCE",
                self.project
            ))),
        }
    }

    /// The snapshot's name holds the ID, and no two can have the same name.
    pub async fn snapshot(&self, disk: &Description, id: &str) -> Result<(), Failure> {
        let name = format!("volgrow-{id}");
        let path = format!("projects/{}/global/snapshots/{name}", self.project);
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        let mut operation = None;
        loop {
            let reply = self.send(Method::GET, &path, None).await?;
            if reply.status() != StatusCode::NOT_FOUND {
                match read::<Snapshot>(&reply)?.status.as_str() {
                    // From here on its contents are fixed. The operation ends only with the upload, which takes long.
                    "UPLOADING" | "READY" => return Ok(()),
                    "CREATING" | "DELETING" => {}
                    status => {
                        return Err(Failure::Refused(format!(
                            "the snapshot {name} is {status}. Delete it"
                        )));
                    }
                }
            } else if let Some(running) = &operation {
                operation = Some(self.refresh(running).await?);
            } else {
                let body = json!({
                    "name": name,
                    "description": "Taken by volgrow before it enlarged the disk",
                    "labels": { DISK_LABEL: disk.unique_id },
                });
                operation = Some(
                    self.post(&format!("{}/createSnapshot", disk.path), body)
                        .await?,
                );
            }
            match operation.as_ref().and_then(Operation::fault) {
                Some(words) if words.contains("RATE_EXCEEDED") => {
                    return Err(Failure::Unavailable(words));
                }
                Some(words) => return Err(Failure::Refused(words)),
                None => tokio::time::sleep(backoff.next_delay()).await,
            }
        }
    }

    pub async fn enlarge(&self, disk: &Description, id: &str, to: Bytes) -> Result<(), Failure> {
        let body = json!({ "sizeGb": to.count(Bytes::GIB).to_string() });
        let mut operation = self
            .post(&format!("{}/resize?requestId={id}", disk.path), body)
            .await?;
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        while operation.status != "DONE" {
            tokio::time::sleep(backoff.next_delay()).await;
            operation = self.refresh(&operation).await?;
        }
        // Its ID would only bring the same operation back, so even a passing cause counts as a refusal.
        operation
            .fault()
            .map_or(Ok(()), |words| Err(Failure::Refused(words)))
    }

    async fn post(&self, path: &str, body: Value) -> Result<Operation, Failure> {
        read(&self.send(Method::POST, path, Some(body)).await?)
    }

    async fn refresh(&self, operation: &Operation) -> Result<Operation, Failure> {
        let path = resource_path(&operation.self_link);
        self.get(path.ok_or_else(|| https::garbled("the operation has no link"))?)
            .await
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        read(&self.send(Method::GET, path, None).await?)
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<http::Response<String>, Failure> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{path}", self.endpoint))
            .header(CONTENT_TYPE, "application/json")
            .body(body.map(|body| body.to_string()).unwrap_or_default().into())
            .map_err(https::invalid)?;
        self.signer
            .call(request, |reply| reply.status() == StatusCode::UNAUTHORIZED)
            .await
    }
}

fn read<T: DeserializeOwned>(reply: &http::Response<String>) -> Result<T, Failure> {
    if reply.status().is_success() {
        return serde_json::from_str(reply.body()).map_err(https::garbled);
    }
    let errors = serde_json::from_str::<ErrorReply>(reply.body()).ok();
    let fault = errors.and_then(|reply| reply.error.errors.into_iter().next());
    let Fault {
        reason, message, ..
    } = fault.unwrap_or_else(|| Fault {
        message: reply.body().clone(),
        ..Fault::default()
    });
    let is_passing = [
        "rateLimitExceeded",
        "userRateLimitExceeded",
        "resourceNotReady",
        "alreadyExists",
    ]
    .contains(&reason.as_str());
    let words = format!("{}: {message}", reply.status());
    // These two have no reason of their own.
    Err(if message.contains("being rate limited") {
        Failure::BudgetSpent(words)
    } else if message.contains("ongoing mutation") || is_passing || https::is_outage(reply.status())
    {
        Failure::Unavailable(words)
    } else {
        Failure::Refused(words)
    })
}

/// A link from `projects/` on. Calls go to the endpoint, never to a host that a reply names.
fn resource_path(link: &str) -> Option<&str> {
    let path = &link[link.find("projects/")?..];
    path.split('/').all(is_plain).then_some(path)
}

impl Operation {
    fn fault(&self) -> Option<String> {
        let Fault { code, message, .. } = self.error.as_ref()?.errors.first()?;
        Some(format!("{code}: {message}"))
    }
}

impl Disk {
    /// `Err` is a predicate for the disk's name.
    fn check(&self, node: &str, instance: &str) -> Result<(), String> {
        let short_name = node.split('.').next().unwrap_or(node);
        if !self
            .labels
            .get(CONSENT_LABEL)
            .is_some_and(|value| tag_allows(value, short_name))
        {
            return Err(format!(
                "does not have the label {CONSENT_LABEL} with the value true or {short_name}"
            ));
        }
        if self.description.contains("storage.gke.io/created-by") {
            return Err("belongs to the persistent disk CSI driver".to_owned());
        }
        let is_exclusive = self
            .access_mode
            .as_deref()
            .is_none_or(|mode| mode == "READ_WRITE_SINGLE");
        match &self.users[..] {
            [only] if is_exclusive && resource_path(only) == Some(instance) => Ok(()),
            _ => Err(format!("is not for {instance} alone")),
        }
    }

    /// `declared_in` is the instance whose boot disk it is. `Err` is a predicate for the disk's name.
    fn check_owner(&self, declared_in: Option<&Instance>) -> Result<(), String> {
        let is_ignored = self.labels.get(SIZE_IGNORED_LABEL);
        let inherited = declared_in.into_iter().flat_map(|machine| &machine.labels);
        let mark = (self.labels.iter().chain(inherited))
            .filter(|(key, value)| *key != CONSENT_LABEL && terraform::is_mark(key, value))
            .min();
        match mark.filter(|_| !is_ignored.is_some_and(|value| is_true(value))) {
            Some((key, value)) => Err(terraform::refusal(
                &format!("or its instance has the label {key}={value}"),
                &format!("the label {SIZE_IGNORED_LABEL}=true"),
            )),
            None => Ok(()),
        }
    }

    fn budget(&self) -> Option<Budget> {
        Budget::of_gce_disk(self.r#type.rsplit('/').next()?)
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn parse_replies(reply: &[u8]) {
    let mut reply = http::Response::new(String::from_utf8_lossy(reply).into_owned());
    if let Ok(disk) = read::<Disk>(&reply) {
        drop(disk.check("node.example.com", "projects/a/zones/b/instances/node"));
        disk.budget();
    }
    let operation = read::<Operation>(&reply).inspect(|operation| drop(operation.fault()));
    let attachments = read::<Instance>(&reply).map_or(Vec::new(), |instance| instance.disks);
    let links = attachments.into_iter().map(|disk| disk.source);
    for link in links.chain(operation.map(|operation| operation.self_link)) {
        let is_harmless = |path: &str| !path.contains(['?', '#', '%']) && !path.contains("/../");
        assert!(resource_path(&link).is_none_or(is_harmless), "{link}");
    }
    *reply.status_mut() = http::StatusCode::BAD_REQUEST;
    assert!(read::<Value>(&reply).is_err());
}
