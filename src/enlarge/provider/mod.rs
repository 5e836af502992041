//! Whatever can enlarge a disk: a cloud, a hypervisor, or an administrator's own program.
//!
//! Each provider's `describe` succeeds only for a disk that an administrator has tagged or listed, and that is
//! attached to the node's machine and to no other. Each call may be repeated with the same ID, and then does nothing.

mod aws;
mod cinder;
mod credentials;
mod exec;
mod gce;
mod https;
mod proxmox;
mod signing;
mod terraform;
mod vsphere;

use k8s_openapi::jiff::Timestamp;

pub use self::{
    aws::Aws,
    cinder::Cinder,
    exec::Exec,
    gce::Gce,
    https::Https,
    proxmox::Proxmox,
    vsphere::{Account as VsphereAccount, Vsphere},
};
use super::case::NodeIdentity;
use crate::model::{Budget, Bytes, DiskIdentity};

/// The three calls that the enlarger makes.
pub trait Provider {
    async fn describe(&self, target: &Target) -> Result<Description, Failure>;

    async fn snapshot(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
    ) -> Result<Caveat, Failure>;

    /// `to` is a whole number of GiB. Returns the size that the disk has or will have.
    async fn enlarge(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
        to: Bytes,
    ) -> Result<Bytes, Failure>;
}

/// Sentences on what a snapshot stands in the way of, and how to remove it. They go into its event.
pub type Caveat = Option<String>;

/// The provider that `--provider` names.
pub enum AnyProvider {
    Exec(Exec),
    Aws(Aws),
    Gce(Gce),
    Proxmox(Proxmox),
    Cinder(Cinder),
    Vsphere(Vsphere),
}

/// A disk as its node names it. None of it is trusted.
pub struct Target {
    pub node: NodeIdentity,
    pub disk: DiskIdentity,
    /// Whether [`Description::snapshots`] is needed, which costs a call.
    pub counts_snapshots: bool,
}

/// A disk as its provider has it now.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub id: String,
    /// Set where `id` could pass to another disk, as a name or a slot can.
    pub unique_id: String,
    /// Where the provider's API has the disk or its machine.
    pub path: String,
    /// The version of the machine's configuration, where a change can be made to depend on that.
    pub revision: String,
    pub size: Bytes,
    /// Why it cannot be changed yet, as a clause.
    pub busy: Option<String>,
    pub failure: Option<FailedChange>,
    pub budget: Option<Budget>,
    /// How many snapshots volgrow has made of it that still exist, where the provider can tell.
    pub snapshots: Option<u32>,
    /// `None` for a cloud, or wherever the provider does not tell.
    pub storage: Option<Storage>,
}

/// Where a disk's new space would come from.
#[derive(Clone, Debug)]
pub struct Storage {
    /// The same for all the disks that draw on it.
    pub name: String,
    pub free: Bytes,
}

/// A disk's last change, which failed after it was accepted.
#[derive(Clone, Debug)]
pub struct FailedChange {
    pub begun: Timestamp,
    pub words: String,
}

/// Each holds the provider's own words.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// The same call would fail again.
    #[error("{0}")]
    Refused(String),
    /// It may succeed later, and may even have taken effect.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    BudgetSpent(String),
}

/// Whether the value of an administrator's tag lets this node have the disk enlarged.
fn tag_allows(value: &str, node: &str) -> bool {
    is_true(value) || (!node.is_empty() && value.trim() == node)
}

fn is_true(value: &str) -> bool {
    value.trim().eq_ignore_ascii_case("true")
}

/// Whether a name from a node or a provider can stand in a URL's path as it is.
fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}

impl Description {
    /// Equal for two descriptions of one node's disks only if they are of the same disk.
    pub fn identity(&self) -> &str {
        match self.unique_id.is_empty() {
            true => &self.id,
            false => &self.unique_id,
        }
    }
}

impl AnyProvider {
    /// Tries the credentials, and changes nothing. A program is run only for a disk.
    pub async fn check(&self) -> Result<(), Failure> {
        match self {
            Self::Exec(_) => Ok(()),
            Self::Aws(aws) => aws.check().await,
            Self::Gce(gce) => gce.check().await,
            Self::Proxmox(proxmox) => proxmox.check().await,
            Self::Cinder(cinder) => cinder.check().await,
            Self::Vsphere(vsphere) => vsphere.check().await,
        }
    }

    /// The providerID of the machine that this runs on, where only the provider can tell it.
    pub async fn own_provider_id(&self) -> Result<Option<String>, Failure> {
        match self {
            Self::Gce(gce) => gce.own_provider_id().await.map(Some),
            _ => Ok(None),
        }
    }

    /// Asks whether an enlargement would be allowed, and changes nothing. `None` where that cannot be asked.
    pub async fn try_right_to_enlarge(&self) -> Option<Result<(), Failure>> {
        match self {
            Self::Exec(_) | Self::Gce(_) => None,
            Self::Aws(aws) => aws.try_right_to_enlarge().await,
            Self::Proxmox(proxmox) => Some(proxmox.try_right_to_enlarge().await),
            Self::Cinder(cinder) => cinder.try_right_to_enlarge().await,
            Self::Vsphere(vsphere) => vsphere.try_right_to_enlarge().await,
        }
    }
}

impl Provider for AnyProvider {
    async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        match self {
            Self::Exec(exec) => exec.describe(target).await,
            Self::Aws(aws) => aws.describe(target).await,
            Self::Gce(gce) => gce.describe(target).await,
            Self::Proxmox(proxmox) => proxmox.describe(target).await,
            Self::Cinder(cinder) => cinder.describe(target).await,
            Self::Vsphere(vsphere) => vsphere.describe(target).await,
        }
    }

    async fn snapshot(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
    ) -> Result<Caveat, Failure> {
        match self {
            Self::Exec(exec) => exec.snapshot(target, disk, id).await,
            Self::Aws(aws) => aws.snapshot(disk, id).await.map(|()| None),
            Self::Gce(gce) => gce.snapshot(disk, id).await.map(|()| None),
            Self::Proxmox(proxmox) => proxmox.snapshot(disk, id).await,
            Self::Cinder(cinder) => cinder.snapshot(disk, id).await,
            Self::Vsphere(_) => Err(vsphere::no_snapshots()),
        }
    }

    async fn enlarge(
        &self,
        target: &Target,
        disk: &Description,
        id: &str,
        to: Bytes,
    ) -> Result<Bytes, Failure> {
        match self {
            Self::Exec(exec) => exec.enlarge(target, disk, id, to).await,
            Self::Aws(aws) => aws.enlarge(disk, to).await.map(|()| to),
            Self::Gce(gce) => gce.enlarge(disk, id, to).await.map(|()| to),
            Self::Proxmox(proxmox) => proxmox.enlarge(disk, to).await.map(|()| to),
            Self::Cinder(cinder) => cinder.enlarge(disk, to).await,
            Self::Vsphere(vsphere) => vsphere.enlarge(disk, to).await,
        }
    }
}

/// Hands the same bytes to each provider's parsers.
#[cfg(any(test, fuzzing))]
pub fn parse_replies(reply: &[u8]) {
    drop(exec::parse(reply));
    aws::parse_replies(reply);
    gce::parse_replies(reply);
    proxmox::parse_replies(reply);
    cinder::parse_replies(reply);
    vsphere::parse_replies(reply);
}
