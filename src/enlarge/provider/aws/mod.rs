//! Amazon EBS, through EC2's Query API.

mod api;

use k8s_openapi::jiff::Timestamp;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use self::api::Api;
use super::{
    Description, FailedChange, Failure, Https, Target, is_plain, is_true, tag_allows, terraform,
};
use crate::{
    enlarge::case::NodeIdentity,
    model::{Budget, Bytes, annotations::ENLARGE},
};

/// On a snapshot: the ID of the call that made it.
const REQUEST_TAG: &str = "volgrow.io/request-id";
/// On a volume that Terraform owns: an administrator's word that it ignores the size.
const SIZE_IGNORED_TAG: &str = "volgrow.io/size-ignored";
/// The EBS CSI driver puts these on the volumes that it makes.
const DRIVER_TAGS: [&str; 2] = ["ebs.csi.aws.com/cluster", "CSIVolumeName"];

pub struct Aws {
    api: Api,
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct Set<T> {
    #[serde(default = "Vec::new")]
    item: Vec<T>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volumes {
    volume_set: Set<Volume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    volume_id: String,
    size: u64,
    #[serde(default)]
    multi_attach_enabled: bool,
    attachment_set: Option<Set<Attachment>>,
    tag_set: Option<Set<Tag>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Attachment {
    #[serde(default)]
    instance_id: String,
    status: String,
}

#[derive(Deserialize)]
struct Tag {
    key: String,
    #[serde(default)]
    value: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Modifications {
    volume_modification_set: Option<Set<Modification>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Modification {
    modification_state: String,
    status_message: Option<String>,
    #[serde(default)]
    start_time: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Snapshots {
    snapshot_set: Set<Snapshot>,
    next_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Snapshot {
    status: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservations {
    reservation_set: Set<Reservation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reservation {
    instances_set: Set<Instance>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Instance {
    instance_id: String,
    #[serde(default)]
    private_dns_name: String,
}

impl Aws {
    pub fn new(https: Https, endpoint: Option<String>) -> Self {
        Self {
            api: Api::new(https, endpoint),
        }
    }

    pub async fn check(&self) -> Result<(), Failure> {
        self.api
            .call::<Volumes>("DescribeVolumes", &[("MaxResults", "5")])
            .await
            .map(drop)
    }

    /// A policy may allow only tagged volumes, so it takes one of those.
    pub async fn try_right_to_enlarge(&self) -> Option<Result<(), Failure>> {
        let tagged = [("Filter.1.Name", "tag-key"), ("Filter.1.Value.1", ENLARGE)];
        let volumes: Volumes = self.api.call("DescribeVolumes", &tagged).await.ok()?;
        let volume = volumes.volume_set.item.into_iter().next()?;
        let size = volume.size.to_string();
        let parameters = [
            ("DryRun", "true"),
            ("VolumeId", &*volume.volume_id),
            ("Size", &size),
        ];
        // A dry run that would succeed is answered with an error too.
        match self
            .api
            .call::<IgnoredAny>("ModifyVolume", &parameters)
            .await
        {
            Err(Failure::Refused(words)) if words.contains("DryRunOperation") => Some(Ok(())),
            answer => Some(answer.map(drop)),
        }
    }

    pub async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        let id = volume_id(target)?;
        let volumes: Volumes = self
            .api
            .call("DescribeVolumes", &[("VolumeId.1", &id)])
            .await?;
        let volume = volumes
            .volume_set
            .item
            .into_iter()
            .find(|volume| volume.volume_id == id);
        let volume = volume.ok_or_else(|| Failure::Refused(format!("it has no volume {id}")))?;
        let instance = volume.check(&target.node.name).map_err(Failure::Refused)?;
        self.confirm_instance(&volume, instance, &target.node)
            .await?;

        let last = self.last_modification(&id).await?;
        let state = last.as_ref().map_or("", |last| &last.modification_state);
        let mut snapshots = None;
        if target.counts_snapshots {
            snapshots = self
                .snapshots(&id, ("tag-key", REQUEST_TAG))
                .await?
                .len()
                .try_into()
                .ok();
        }
        Ok(Description {
            size: Bytes::GIB.times(volume.size),
            busy: ["modifying", "optimizing"]
                .contains(&state)
                .then(|| format!("its last change is still {state}")),
            failure: last
                .as_ref()
                .filter(|_| state == "failed")
                .map(|last| FailedChange {
                    begun: last.start_time.parse().unwrap_or_else(|_| Timestamp::now()),
                    words: format!(
                        "the modification failed: {}",
                        last.status_message
                            .as_deref()
                            .unwrap_or("EBS gives no reason")
                    ),
                }),
            budget: Some(Budget::EBS),
            snapshots,
            id,
            ..Description::default()
        })
    }

    /// Fails unless the node is the `instance` that the volume is attached to.
    async fn confirm_instance(
        &self,
        volume: &Volume,
        instance: &str,
        node: &NodeIdentity,
    ) -> Result<(), Failure> {
        let (id, name) = (&volume.volume_id, &node.name);
        match node.named_by("aws").filter(|id| id.starts_with("i-")) {
            Some(named) if named == instance => return Ok(()),
            Some(named) => {
                return Err(Failure::Refused(format!("{id} is not attached to {named}")));
            }
            None => {}
        }
        // k3s and kubeadm name no instance. An administrator's tag may, and otherwise EC2 knows the host name that it gave.
        if volume
            .tags()
            .iter()
            .any(|tag| tag.key == ENLARGE && tag.value.trim() == name)
        {
            return Ok(());
        }
        let advice = format!("Give its tag {ENLARGE} the value {name}");
        let reply = self
            .api
            .call::<Reservations>("DescribeInstances", &[("InstanceId.1", instance)])
            .await;
        let reply = reply.map_err(|failure| match failure {
            Failure::Refused(words) => Failure::Refused(format!("cannot tell whether {id} is attached to {name}. {advice}, or allow ec2:DescribeInstances: {words}")),
            passing => passing,
        })?;
        let host = |name: &str| {
            name.split('.')
                .next()
                .unwrap_or_default()
                .to_ascii_lowercase()
        };
        let mut instances = reply
            .reservation_set
            .item
            .into_iter()
            .flat_map(|own| own.instances_set.item);
        let is_node = |found: Instance| {
            found.instance_id == instance
                && !name.is_empty()
                && [instance, &host(&found.private_dns_name)].contains(&&*host(name))
        };
        match instances.any(is_node) {
            true => Ok(()),
            false => Err(Failure::Refused(format!(
                "{id} is attached to an instance that EC2 does not know as {name}. If it is that machine: {advice}"
            ))),
        }
    }

    async fn last_modification(&self, id: &str) -> Result<Option<Modification>, Failure> {
        let set = match self
            .api
            .call::<Modifications>("DescribeVolumesModifications", &[("VolumeId.1", id)])
            .await
        {
            Err(Failure::Refused(why)) if why.starts_with("InvalidVolumeModification.NotFound") => {
                None
            }
            answer => answer?.volume_modification_set,
        };
        Ok(items(set)
            .into_iter()
            .max_by(|left, right| left.start_time.cmp(&right.start_time)))
    }

    /// Those that have not failed.
    async fn snapshots(
        &self,
        volume: &str,
        (name, value): (&str, &str),
    ) -> Result<Vec<Snapshot>, Failure> {
        let filters = [
            ("Owner.1", "self"),
            ("Filter.1.Name", "volume-id"),
            ("Filter.1.Value.1", volume),
            ("Filter.2.Name", name),
            ("Filter.2.Value.1", value),
        ];
        let (mut snapshots, mut token) = (Vec::new(), None::<String>);
        loop {
            let page = token.as_deref().map(|token| ("NextToken", token));
            let parameters: Vec<_> = filters.into_iter().chain(page).collect();
            let reply: Snapshots = self.api.call("DescribeSnapshots", &parameters).await?;
            snapshots.extend(reply.snapshot_set.item);
            token = reply.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                break;
            }
        }
        snapshots.retain(|snapshot| snapshot.status != "error");
        Ok(snapshots)
    }

    /// CreateSnapshot takes no token against repeats, so the snapshot's tag serves as one.
    ///
    /// A snapshot holds the volume as it was when the call returned, so nothing waits for it to complete.
    pub async fn snapshot(&self, disk: &Description, id: &str) -> Result<(), Failure> {
        let earlier = self
            .snapshots(&disk.id, (&format!("tag:{REQUEST_TAG}"), id))
            .await?;
        if !earlier.is_empty() {
            return Ok(());
        }
        let parameters = [
            ("VolumeId", disk.id.as_str()),
            (
                "Description",
                "Taken by volgrow before it enlarged the volume",
            ),
            ("TagSpecification.1.ResourceType", "snapshot"),
            ("TagSpecification.1.Tag.1.Key", REQUEST_TAG),
            ("TagSpecification.1.Tag.1.Value", id),
        ];
        self.api
            .call::<IgnoredAny>("CreateSnapshot", &parameters)
            .await
            .map(drop)
    }

    pub async fn enlarge(&self, disk: &Description, to: Bytes) -> Result<(), Failure> {
        let size = to.count(Bytes::GIB).to_string();
        self.api
            .call::<IgnoredAny>("ModifyVolume", &[("VolumeId", &disk.id), ("Size", &size)])
            .await
            .map(drop)
    }
}

fn items<T>(set: Option<Set<T>>) -> Vec<T> {
    set.map(|set| set.item).unwrap_or_default()
}

/// On Nitro instances a volume's serial number is its ID without the dash.
fn volume_id(target: &Target) -> Result<String, Failure> {
    let serial = target.disk.serial.as_deref().unwrap_or_default();
    let digits = serial
        .strip_prefix("vol")
        .map(|rest| rest.trim_start_matches('-'));
    let digits = digits
        .filter(|digits| is_plain(digits) && digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
    digits.map(|digits| format!("vol-{digits}")).ok_or_else(|| {
        Failure::Refused("its serial number is not an EBS volume's. Instance storage and Xen instances' disks have none".to_owned())
    })
}

impl Volume {
    fn tags(&self) -> &[Tag] {
        self.tag_set.as_ref().map_or(&[], |set| &set.item)
    }

    /// Returns the one instance that it is attached to, if this node may have it enlarged.
    fn check(&self, node: &str) -> Result<&str, String> {
        let tags = self.tags();
        let attachments = self
            .attachment_set
            .as_ref()
            .map_or(&[][..], |set| &set.item);
        let id = &self.volume_id;
        if !tags
            .iter()
            .any(|tag| tag.key == ENLARGE && tag_allows(&tag.value, node))
        {
            return Err(format!(
                "{id} does not have the tag {ENLARGE} with the value true or {node}"
            ));
        }
        if tags
            .iter()
            .any(|tag| DRIVER_TAGS.contains(&tag.key.as_str()))
        {
            return Err(format!("{id} belongs to the EBS CSI driver"));
        }
        let is_ignored = |tag: &Tag| tag.key == SIZE_IGNORED_TAG && is_true(&tag.value);
        let mut marks = tags.iter().filter(|tag| tag.key != ENLARGE);
        if let Some(mark) = marks.find(|tag| terraform::is_mark(&tag.key, &tag.value))
            && !tags.iter().any(is_ignored)
        {
            let sign = format!("{id} has the tag {}={}", mark.key, mark.value);
            return Err(terraform::refusal(
                &sign,
                &format!("the tag {SIZE_IGNORED_TAG}=true"),
            ));
        }
        match attachments {
            _ if self.multi_attach_enabled || attachments.len() > 1 => {
                Err(format!("{id} is shared through Multi-Attach"))
            }
            [only] if only.status == "attached" => Ok(&only.instance_id),
            _ => Err(format!("{id} is not attached to any instance")),
        }
    }
}

#[cfg(any(test, fuzzing))]
pub(super) fn parse_replies(reply: &[u8]) {
    let text = String::from_utf8_lossy(reply);
    drop(api::failure(http::StatusCode::BAD_REQUEST, &text));
    for volume in items(
        quick_xml::de::from_str::<Volumes>(&text)
            .ok()
            .map(|all| all.volume_set),
    ) {
        drop(volume.check("node"));
    }
}
