//! What a node asks of the enlarger, and what it is told of the space that was added.
//!
//! The JSON forms are stored in PVs: fields may be added, never changed.

use serde::{Deserialize, Serialize};

use super::Bytes;

/// A larger disk that a volume may be given, and whose new space volgrow could use.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskRequest {
    pub disk: DiskIdentity,
    pub from_bytes: Bytes,
    /// The least size that ends the wait.
    pub to_bytes: Bytes,
    /// The greatest size that keeps the volume within its ceiling.
    pub max_bytes: Bytes,
    /// The filesystem or pool that lacks space. Volumes that name the same one ask for the same space.
    pub consumer: String,
    /// The free space of its volume group, which `to_bytes` counts on.
    pub spare_bytes: Bytes,
    /// It is for a claim's request, which is met whole or not at all.
    pub is_whole: bool,
    /// Beside a request: the size that would end the volume's shortage. It serves if the request cannot be met.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortage_bytes: Option<Bytes>,
    /// Someone chose the mode `manual`.
    pub needs_approval: bool,
}

/// Whatever a provider may know a disk by.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DiskIdentity {
    /// What messages and the status call it.
    pub label: String,
    pub device: String,
    pub serial: Option<String>,
    pub wwn: Option<String>,
    /// The name that the hypervisor gave the attachment, such as `drive-scsi1`.
    pub attachment: Option<String>,
}

/// Space that the enlarger has added for a volume, or is adding.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AddedSpace {
    pub disk: String,
    pub from_bytes: Bytes,
    pub to_bytes: Bytes,
}
