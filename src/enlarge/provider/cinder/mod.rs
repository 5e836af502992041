//! OpenStack's block storage.

mod api;
mod config;

use std::{collections::BTreeMap, time::Duration};

use http::{Method, StatusCode};
use serde::Deserialize;
use serde_json::json;

use self::api::{Api, succeeded};
use super::{
    Caveat, Description, Failure, Target, https, is_plain, is_true, tag_allows, terraform,
};
use crate::{
    enlarge::case::NodeIdentity,
    model::{Backoff, Bytes, DiskIdentity},
};

/// On a volume: an administrator's consent.
const CONSENT_PROPERTY: &str = "volgrow-enlarge";
/// On a volume that Terraform owns: an administrator's word that it ignores the size.
const SIZE_IGNORED_PROPERTY: &str = "volgrow-size-ignored";
/// The Cinder CSI driver puts this on the volumes that it makes.
const DRIVER_PROPERTY: &str = "cinder.csi.openstack.org/cluster";
const SNAPSHOT_PREFIX: &str = "volgrow-";
const ID_LENGTH: usize = 36;
/// A virtio disk's serial number holds only so much of its volume's ID.
const SHORT_ID_LENGTH: usize = 20;

#[derive(Default)]
pub struct Cinder {
    api: Api,
}

#[derive(Deserialize)]
struct Listed {
    id: String,
}

#[derive(Deserialize)]
struct Shown {
    volume: Volume,
}

#[derive(Deserialize)]
struct Volume {
    id: String,
    /// In GiB.
    size: u64,
    status: String,
    #[serde(default)]
    multiattach: bool,
    attachments: Vec<Attachment>,
    #[serde(default)]
    metadata: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Attachment {
    server_id: Option<String>,
}

#[derive(Deserialize)]
struct Snapshot {
    name: Option<String>,
    status: String,
    volume_id: String,
}

impl Cinder {
    pub async fn check(&self) -> Result<(), Failure> {
        self.api
            .get::<serde_json::Value>("volumes?limit=1")
            .await
            .map(drop)
    }

    /// Cinder has no dry run. It checks the right before the size, and no volume can be extended to 1 GiB.
    pub async fn try_right_to_enlarge(&self) -> Option<Result<(), Failure>> {
        let volumes: Vec<Volume> = self.api.list("volumes/detail", "volumes", &[]).await.ok()?;
        let is_tagged = |volume: &&Volume| {
            volume.metadata.contains_key(CONSENT_PROPERTY)
                && volume.status == "in-use"
                && is_plain(&volume.id)
        };
        let reply = self
            .extend(&volumes.iter().find(is_tagged)?.id, 1)
            .await
            .ok()?;
        Some(match reply.status() {
            StatusCode::BAD_REQUEST => Ok(()),
            _ => succeeded(&reply).map(drop),
        })
    }

    pub async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        let volume = self.volume(&self.volume_id(&target.disk).await?).await?;
        volume
            .check(&target.node)
            .map_err(|why| Failure::Refused(format!("the volume {} {why}", volume.id)))?;
        let mut snapshots = None;
        if target.counts_snapshots {
            let all = self.snapshots(&volume.id).await?;
            // One that has failed still takes its quota, and each new try would add another.
            let kept = all.iter().filter(|snapshot| snapshot.status != "deleting");
            snapshots = kept.count().try_into().ok();
        }
        Ok(Description {
            size: volume.bytes(),
            busy: (volume.status != "in-use").then(|| format!("its status is {}", volume.status)),
            snapshots,
            id: volume.id,
            ..Description::default()
        })
    }

    async fn volume_id(&self, disk: &DiskIdentity) -> Result<String, Failure> {
        let start = start_of_id(disk).ok_or_else(|| Failure::Refused("its serial number is not a Cinder volume's ID. A disk that comes with the server's flavor has none".to_owned()))?;
        if start.len() == ID_LENGTH {
            return Ok(start);
        }
        let mut volumes: Vec<Listed> = self.api.list("volumes", "volumes", &[]).await?;
        volumes.retain(|volume| volume.id.starts_with(&start) && is_plain(&volume.id));
        match &volumes[..] {
            [only] => Ok(only.id.clone()),
            _ => Err(Failure::Refused(format!(
                "the project has {} volumes whose IDs begin with {start}",
                volumes.len()
            ))),
        }
    }

    async fn volume(&self, id: &str) -> Result<Volume, Failure> {
        let Shown { volume } = self.api.get(&format!("volumes/{id}")).await?;
        match volume.id == id {
            true => Ok(volume),
            false => Err(https::garbled("it is about another volume")),
        }
    }

    /// Those that volgrow has made, in any state.
    async fn snapshots(&self, volume: &str) -> Result<Vec<Snapshot>, Failure> {
        let mut all: Vec<Snapshot> = self
            .api
            .list("snapshots/detail", "snapshots", &[("volume_id", volume)])
            .await?;
        all.retain(|snapshot| {
            snapshot.volume_id == volume
                && snapshot
                    .name
                    .as_ref()
                    .is_some_and(|name| name.starts_with(SNAPSHOT_PREFIX))
        });
        Ok(all)
    }

    /// Cinder takes no token against repeats, so the snapshot's name serves as one.
    pub async fn snapshot(&self, disk: &Description, id: &str) -> Result<Caveat, Failure> {
        let name = format!("{SNAPSHOT_PREFIX}{id}");
        let (mut backoff, mut was_asked_for) = (polling(), false);
        loop {
            let all = self.snapshots(&disk.id).await?;
            let found = all
                .iter()
                .find(|snapshot| snapshot.name.as_ref() == Some(&name));
            match found.map(|snapshot| snapshot.status.as_str()) {
                Some("available" | "backing-up" | "restoring") => {
                    return Ok(Some(format!(
                        "It keeps the volume from being migrated or deleted. To remove it, run `openstack volume snapshot delete {name}`."
                    )));
                }
                Some(status) if status.starts_with("error") => {
                    return Err(Failure::Refused(format!(
                        "the snapshot {name} has the status {status}. Delete it"
                    )));
                }
                None if !was_asked_for => {
                    // Without `force`, a volume that is in use gets no snapshot.
                    let body = json!({ "snapshot": { "volume_id": disk.id, "name": name, "force": true, "description": "Taken by volgrow before it enlarged the volume" } });
                    succeeded(&self.api.send(Method::POST, "snapshots", Some(body)).await?)?;
                    was_asked_for = true;
                }
                _ => tokio::time::sleep(backoff.next_delay()).await,
            }
        }
    }

    /// Cinder refuses a size that the volume has already, and what fails after it has accepted the call shows only in the volume.
    pub async fn enlarge(&self, disk: &Description, to: Bytes) -> Result<Bytes, Failure> {
        let (mut backoff, mut answer) = (polling(), None::<Result<(), Failure>>);
        loop {
            let volume = self.volume(&disk.id).await?;
            if volume.bytes() >= to {
                return Ok(volume.bytes());
            }
            volume
                .check_status()
                .map_err(|why| Failure::Refused(format!("the volume {} {why}", volume.id)))?;
            match (volume.status.as_str(), answer) {
                ("extending", earlier) => {
                    // If this call was refused for another change that is under way, it follows that one.
                    answer = earlier.filter(Result::is_ok);
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                ("in-use", None) => {
                    let reply = self.extend(&disk.id, to.count(Bytes::GIB)).await?;
                    answer = Some(succeeded(&reply).map(drop));
                }
                ("in-use", Some(answer)) => {
                    answer?;
                    return Err(Failure::Refused("its scheduler has turned the extension down, as it does when the pool is full or cannot extend a volume that is in use. `openstack volume message list` has the cause".to_owned()));
                }
                (status, _) => {
                    return Err(Failure::Unavailable(format!(
                        "the volume is not extended yet, and its status is {status}"
                    )));
                }
            }
        }
    }

    async fn extend(&self, volume: &str, gib: u64) -> Result<http::Response<String>, Failure> {
        let body = json!({ "os-extend": { "new_size": gib } });
        self.api
            .send(
                Method::POST,
                &format!("volumes/{volume}/action"),
                Some(body),
            )
            .await
    }
}

fn polling() -> Backoff {
    Backoff::new(Duration::from_millis(200), Duration::from_secs(2))
}

/// As much of its volume's ID as a disk shows: in its serial number, or on ESXi in its WWN.
fn start_of_id(disk: &DiskIdentity) -> Option<String> {
    let of_wwn = disk.wwn.as_deref().and_then(|wwn| wwn.strip_prefix("naa."));
    [disk.serial.as_deref(), of_wwn]
        .into_iter()
        .flatten()
        .find_map(|text| {
            let mut id = text.to_ascii_lowercase();
            if id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                [8, 13, 18, 23]
                    .into_iter()
                    .for_each(|place| id.insert(place, '-'));
            }
            let fits = |(place, byte): (usize, u8)| match place {
                8 | 13 | 18 | 23 => byte == b'-',
                _ => byte.is_ascii_hexdigit(),
            };
            ((SHORT_ID_LENGTH..=ID_LENGTH).contains(&id.len()) && id.bytes().enumerate().all(fits))
                .then_some(id)
        })
}

impl Volume {
    fn bytes(&self) -> Bytes {
        Bytes::GIB.times(self.size)
    }

    /// Here and below, `Err` is a predicate for the volume.
    fn check_status(&self) -> Result<(), String> {
        match self.status.starts_with("error") {
            true => Err(format!(
                "has the status {}. Cinder's log has the cause. Once that is mended, an administrator of the cloud must run `openstack volume set --state in-use {}`",
                self.status, self.id
            )),
            false => Ok(()),
        }
    }

    fn check(&self, node: &NodeIdentity) -> Result<(), String> {
        let property = |key: &str| self.metadata.get(key).map_or("", String::as_str);
        if !tag_allows(property(CONSENT_PROPERTY), &node.name) {
            return Err(format!(
                "does not have the property {CONSENT_PROPERTY} with the value true or {}",
                node.name
            ));
        }
        if self.metadata.contains_key(DRIVER_PROPERTY) {
            return Err("belongs to the Cinder CSI driver".to_owned());
        }
        let mut marks = self
            .metadata
            .iter()
            .filter(|(key, _)| *key != CONSENT_PROPERTY);
        if let Some((key, value)) = marks.find(|(key, value)| terraform::is_mark(key, value))
            && !is_true(property(SIZE_IGNORED_PROPERTY))
        {
            return Err(terraform::refusal(
                &format!("has the property {key}={value}"),
                &format!("the property {SIZE_IGNORED_PROPERTY}=true"),
            ));
        }
        // Nova gives a server its ID as its system UUID.
        let server = node.named_by("openstack").or(node.system_uuid.as_deref());
        let server = server.ok_or("cannot be matched to a machine that has no system UUID")?;
        match &self.attachments[..] {
            _ if self.multiattach || self.attachments.len() > 1 => {
                Err("is shared through multi-attach".to_owned())
            }
            [
                Attachment {
                    server_id: Some(only),
                },
            ] if only.eq_ignore_ascii_case(server) => self.check_status(),
            _ => Err(format!("is not attached to the server {server}")),
        }
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn parse_replies(reply: &[u8]) {
    let mut reply = http::Response::new(String::from_utf8_lossy(reply).into_owned());
    if let Ok(Shown { volume }) = serde_json::from_str(reply.body()) {
        drop(volume.check(&NodeIdentity::default()));
    }
    let disk = DiskIdentity {
        serial: Some(reply.body().clone()),
        ..DiskIdentity::default()
    };
    assert!(start_of_id(&disk).is_none_or(|id| is_plain(&id)));
    *reply.status_mut() = StatusCode::BAD_REQUEST;
    assert!(succeeded(&reply).is_err());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_is_known_by_a_whole_or_a_cut_serial_number_or_by_a_wwn() {
        const ID: &str = "6000c29a-1111-4222-8333-444455556666";
        let found = |serial: &str, wwn: Option<&str>| {
            start_of_id(&DiskIdentity {
                serial: Some(serial.to_owned()),
                wwn: wwn.map(str::to_owned),
                ..DiskIdentity::default()
            })
        };
        assert_eq!(found(&ID.to_uppercase(), None).as_deref(), Some(ID));
        assert_eq!(found(&ID[..20], None).as_deref(), Some(&ID[..20]));
        assert_eq!(
            found("other", Some(&format!("naa.{}", ID.replace('-', "")))).as_deref(),
            Some(ID)
        );
        assert_eq!(
            [
                found(&ID[..19], None),
                found("../../../../snapshots/x", None)
            ],
            [None, None]
        );
    }
}
