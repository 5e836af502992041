//! Proxmox VE's QEMU machines.

mod machine;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use futures::StreamExt;
use http::{
    Method, Request,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use hyper::ext::ReasonPhrase;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

#[cfg(any(test, fuzzing))]
pub(super) use self::machine::parse_replies;
use self::machine::{Config, Guest, find_disk, find_machine, size_of};
use super::{Caveat, Description, Failure, Https, Storage, Target, credentials, https, is_plain};
use crate::model::{Backoff, Bytes};

const SNAPSHOT_PREFIX: &str = "volgrow-";
const CONFIGS_AT_ONCE: usize = 8;

pub struct Proxmox {
    pub https: Https,
    /// Such as `https://pve.example.com:8006`.
    pub url: String,
    pub token_file: PathBuf,
}

#[derive(Deserialize)]
struct Reply<T> {
    data: T,
}

#[derive(Deserialize)]
struct Snapshot {
    name: String,
    /// Set while it is being made or removed.
    snapstate: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StorageStatus {
    /// Zero where the storage cannot tell.
    total: u64,
    avail: u64,
    shared: u8,
}

#[derive(Deserialize)]
struct Task {
    status: String,
    exitstatus: Option<String>,
}

impl Proxmox {
    pub async fn check(&self) -> Result<(), Failure> {
        // A token with no rights is not refused. It is shown nothing.
        if self.guests().await?.is_empty() {
            return Err(Failure::Refused(
                "the token may see no virtual machine. Give it VM.Audit on /vms".to_owned(),
            ));
        }
        let rights: BTreeMap<String, BTreeMap<String, Value>> = self
            .call(Method::GET, "access/permissions?path=/vms", &[])
            .await?;
        if rights
            .values()
            .any(|held| held.contains_key("VM.Config.Disk"))
        {
            tracing::warn!(
                "the token could destroy the disks of every machine. Give it VM.Config.Disk on one pool, and only VM.Audit on /vms"
            );
        }
        Ok(())
    }

    /// Proxmox has no dry run, but lists a token's rights.
    pub async fn try_right_to_enlarge(&self) -> Result<(), Failure> {
        let rights: BTreeMap<String, BTreeMap<String, Value>> =
            self.call(Method::GET, "access/permissions", &[]).await?;
        let is_lacking = |right: &&str| !rights.values().any(|held| held.contains_key(*right));
        match ["VM.Config.Disk", "Datastore.AllocateSpace"]
            .into_iter()
            .find(is_lacking)
        {
            Some(right) => Err(Failure::Refused(format!("the token has {right} nowhere"))),
            None => Ok(()),
        }
    }

    async fn guests(&self) -> Result<Vec<Guest>, Failure> {
        let mut guests: Vec<Guest> = self
            .call(Method::GET, "cluster/resources?type=vm", &[])
            .await?;

        guests.retain(|guest| guest.r#type == "qemu" && is_plain(&guest.node));
        Ok(guests)
    }

    pub async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        // A machine whose host is down cannot be asked about, and uses no disk.
        let (unknown, known): (Vec<_>, Vec<_>) = self
            .guests()
            .await?
            .into_iter()
            .partition(|guest| guest.status == "unknown");
        let with_config = async |guest: Guest| {
            let path = format!("{}/config?current=1", guest.path());
            let config = self.call::<Config>(Method::GET, &path, &[]).await;
            (guest, config)
        };
        let configs = futures::stream::iter(known).map(with_config);
        let configs: Vec<_> = configs.buffer_unordered(CONFIGS_AT_ONCE).collect().await;
        let host_is_away = |guest| {
            (
                guest,
                Failure::Unavailable("its host does not answer".to_owned()),
            )
        };
        let (mut machines, mut unread) = (
            Vec::new(),
            Vec::from_iter(unknown.into_iter().map(host_is_away)),
        );
        for (guest, config) in configs {
            match config {
                Ok(config) => machines.push((guest, config)),
                Err(failure) => unread.push((guest, failure)),
            }
        }
        // A machine that cannot be read matters only if it may be the node's own.
        let found = find_machine(&machines, target).ok();
        let is_in_doubt = |(other, _): &&(Guest, Failure)| {
            found.is_none_or(|(guest, _)| guest.may_be_copy_of(other, target))
        };
        if let Some((other, failure)) = unread.iter().find(is_in_doubt) {
            return Err(Failure::Unavailable(format!(
                "the node's machine may be {}, whose configuration cannot be read: {failure}",
                other.path()
            )));
        }
        let mut disk = find_disk(&machines, target).map_err(Failure::Refused)?;
        if target.counts_snapshots {
            let all = self.snapshots(&disk).await?;
            let complete = all.iter().filter(|snapshot| snapshot.snapstate.is_none());
            disk.snapshots = complete.count().try_into().ok();
        }
        let (guest, _) = find_machine(&machines, target).map_err(Failure::Refused)?;
        disk.storage = self.storage(&guest.node, &disk.unique_id).await?;
        Ok(disk)
    }

    /// `volume` has the form STORAGE:NAME.
    async fn storage(&self, host: &str, volume: &str) -> Result<Option<Storage>, Failure> {
        let name = volume.split(':').next().filter(|name| is_plain(name));
        let name = name.ok_or_else(|| https::garbled("the disk names no storage"))?;
        let path = format!("nodes/{host}/storage/{name}/status");
        let status: StorageStatus = self.call(Method::GET, &path, &[]).await?;
        Ok((status.total > 0).then(|| Storage {
            name: match status.shared {
                0 => format!("{name} of {host}"),
                _ => name.to_owned(),
            },
            free: Bytes(status.avail),
        }))
    }

    async fn snapshots(&self, disk: &Description) -> Result<Vec<Snapshot>, Failure> {
        let mut all: Vec<Snapshot> = self
            .call(Method::GET, &format!("{}/snapshot", disk.path), &[])
            .await?;
        all.retain(|snapshot| snapshot.name.starts_with(SNAPSHOT_PREFIX));
        Ok(all)
    }

    /// A snapshot covers every disk of the machine. Its name, of at most 40 characters, holds the ID.
    pub async fn snapshot(&self, disk: &Description, id: &str) -> Result<Caveat, Failure> {
        let name = format!("{SNAPSHOT_PREFIX}{}", id.replace('-', ""));
        let vmid = disk.id.split('/').next().unwrap_or_default();
        let caveat = Some(format!(
            "On local storage it can keep the machine from migrating. To remove it, run `qm delsnapshot {vmid} {name}` on the machine's host."
        ));
        match self
            .snapshots(disk)
            .await?
            .into_iter()
            .find(|snapshot| snapshot.name == name)
        {
            Some(Snapshot {
                snapstate: None, ..
            }) => return Ok(caveat),
            Some(_) => {
                return Err(Failure::Unavailable(format!(
                    "the snapshot {name} is not complete"
                )));
            }
            None => {}
        }
        let description = format!("Taken by volgrow before it enlarged {}", disk.id);
        let parameters = [("snapname", name.as_str()), ("description", &description)];
        self.run_task(Method::POST, disk, "snapshot", &parameters)
            .await
            .map(|()| caveat)
    }

    /// With the digest, the call fails if the machine's configuration has changed since it was described.
    pub async fn enlarge(&self, disk: &Description, to: Bytes) -> Result<(), Failure> {
        let size = format!("{}G", to.count(Bytes::GIB));
        let key = disk.id.rsplit('/').next().unwrap_or_default();
        let parameters = [("disk", key), ("size", &size), ("digest", &disk.revision)];
        self.run_task(Method::PUT, disk, "resize", &parameters)
            .await?;
        // If an earlier attempt enlarged the volume and then failed to tell QEMU, this one ends well and does nothing.
        let config: Config = self
            .call(Method::GET, &format!("{}/config?current=1", disk.path), &[])
            .await?;
        match size_of(config.text(key)).filter(|now| *now < to) {
            Some(now) => Err(Failure::Refused(format!(
                "its task ended well, but {key} still has {now}. Resize it by hand, to a little more than {size}"
            ))),
            None => Ok(()),
        }
    }

    /// Errors come inside the task, after the call itself has succeeded.
    async fn run_task(
        &self,
        method: Method,
        disk: &Description,
        action: &str,
        parameters: &[(&str, &str)],
    ) -> Result<(), Failure> {
        let task: Option<String> = self
            .call(method, &format!("{}/{action}", disk.path), parameters)
            .await?;
        // Before version 8 a resize is over when its call returns.
        let Some(task) = task else { return Ok(()) };
        let host = task
            .split(':')
            .nth(1)
            .filter(|host| is_plain(host))
            .ok_or_else(|| https::garbled("it names no task"))?;
        let task: String = form_urlencoded::byte_serialize(task.as_bytes()).collect();
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(1));
        loop {
            let Task { status, exitstatus } = self
                .call(
                    Method::GET,
                    &format!("nodes/{host}/tasks/{task}/status"),
                    &[],
                )
                .await?;
            match exitstatus {
                _ if status == "running" => tokio::time::sleep(backoff.next_delay()).await,
                Some(exit) if exit == "OK" || exit.starts_with("WARNINGS") => return Ok(()),
                exit => return Err(failure(exit.unwrap_or(status))),
            }
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        parameters: &[(&str, &str)],
    ) -> Result<T, Failure> {
        let token = credentials::secret_in(&self.token_file)?;
        let token = token.trim_start_matches("PVEAPIToken=");
        let Some((name, secret)) = token.split_once('=').filter(|(name, _)| name.contains('!'))
        else {
            return Err(Failure::Refused(format!(
                "{} must hold USER@REALM!NAME=SECRET",
                self.token_file.display()
            )));
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/api2/json/{path}", self.url))
            .header(
                AUTHORIZATION,
                format!("PVEAPIToken={}={}", name.trim(), secret.trim()),
            )
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(https::form(parameters).into())
            .map_err(https::invalid)?;
        let reply = self.https.call(request).await?;
        if reply.status().is_success() {
            let reply: Reply<T> = serde_json::from_str(reply.body()).map_err(https::garbled)?;
            return Ok(reply.data);
        }
        let (status, words) = (reply.status(), error_text(&reply));
        // Proxmox answers with 500 for ordinary errors too.
        Err(
            match https::is_outage(status) && status != http::StatusCode::INTERNAL_SERVER_ERROR {
                true => Failure::Unavailable(words),
                false => failure(words),
            },
        )
    }
}

/// The message is in the status line, and a parameter's own is in the body.
fn error_text(reply: &http::Response<String>) -> String {
    let body: Value = serde_json::from_str(reply.body()).unwrap_or_default();
    let phrase = reply
        .extensions()
        .get::<ReasonPhrase>()
        .map(|phrase| String::from_utf8_lossy(phrase.as_bytes()));
    let message = body["message"]
        .as_str()
        .or(phrase.as_deref())
        .or(reply.status().canonical_reason());
    let details = body.get("errors").map(Value::to_string).unwrap_or_default();
    format!(
        "{} {} {details}",
        reply.status().as_u16(),
        message.unwrap_or_default().trim()
    )
}

/// Proxmox has no error codes, so what will pass is known by its words.
fn failure(words: String) -> Failure {
    const PASSING: [&str; 7] = [
        "is locked",
        "can't lock",
        "got timeout",
        "checksum mismatch",
        "modified configuration",
        "no quorum",
        ".conf' does not exist",
    ];
    match PASSING.iter().any(|sign| words.contains(sign)) {
        true => Failure::Unavailable(words),
        false => Failure::Refused(words),
    }
}
