//! What the enlarger has to say about one disk.

use k8s_openapi::jiff::Timestamp;

use crate::model::{Bytes, VolumeId};

/// Why a disk is not enlarged now, or what its enlargement waits for.
///
/// Each `words` holds the provider's own, which can name accounts and hosts, and so never reach a tenant.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    /// The mode is manual, and nobody has approved these sizes.
    AwaitsApproval(Resize),
    /// A call is about to be made, or is under way.
    AwaitsProvider {
        resize: Resize,
        with_snapshot: bool,
    },
    /// The provider has accepted the call.
    AwaitsNode(Resize),
    /// It did so long ago. `volume` is one that lies on the disk.
    NodeOverdue {
        resize: Resize,
        volume: VolumeId,
    },
    /// This is a dry run.
    WouldEnlarge {
        resize: Resize,
        with_snapshot: bool,
        provider_disk: String,
    },

    CallRefused {
        call: ProviderCall,
        words: String,
    },
    /// The call may succeed later, and may even have taken effect.
    CallFailed {
        call: ProviderCall,
        words: String,
    },
    /// The provider says that its budget of changes is spent, but not until when.
    CallOverBudget {
        words: String,
    },
    /// The enlarger has counted as many changes as the provider allows.
    BudgetSpent {
        until: Timestamp,
    },
    Busy {
        words: String,
    },
    /// The provider describes another disk, or another size, each time that it is asked.
    Unsteady,
    /// The provider accepted the call, and then left the disk at `size`.
    NeverEnlarged {
        size: Bytes,
    },
    /// The provider has a larger disk than the node has seen.
    NodeBehind {
        provider: Bytes,
        measured: Bytes,
    },
    /// The provider has a smaller disk than the node measures, so the two may not mean the same one.
    SizesDisagree {
        provider: Bytes,
        measured: Bytes,
    },

    /// Two Nodes say that they are the same machine.
    RivalNode {
        node: String,
        rival: String,
    },
    /// Two of the node's devices have the disk's name.
    SharedName {
        first: String,
        second: String,
    },
    LedgerUnreadable {
        name: &'static str,
    },

    /// `is_counted` means that the provider counts them, so that deleting one helps.
    TooManySnapshots {
        count: u32,
        is_counted: bool,
    },
    AboveLimit {
        wanted: Bytes,
        limit: Bytes,
        set_by: SizeLimit,
    },
    NoWholeGib,
    /// The node says that a volume is filling, but the volume has no autogrow.
    NoAutogrow,
    /// The node says that a claim requests more, but none does.
    NoRequest,
    RequestAboveCeiling {
        request: Bytes,
        ceiling: Bytes,
    },
    NoSizeMeetsRequest {
        request: Bytes,
    },
    FarAboveRequest {
        request: Bytes,
        wanted: Bytes,
    },
    AboveDailyGrowth {
        gain: Bytes,
        daily: Bytes,
    },
    DailyGrowthSpent {
        allowance: Allowance,
        daily: Bytes,
        until: Timestamp,
    },
    /// `unpromised` is what `storage` has free after the last day's enlargements.
    StorageFull {
        wanted: Bytes,
        storage: String,
        free: Bytes,
        unpromised: Bytes,
    },
}

/// Where the enlarger runs, which decides what its settings and the commands for it are called.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Cluster,
    Host,
}

/// Something that was done to a disk, which becomes an event.
#[derive(Clone, Debug, PartialEq)]
pub enum Deed {
    Intended {
        resize: Resize,
        approved_plans: Vec<String>,
    },
    SnapshotTaken {
        id: String,
        /// What it stands in the way of, in its provider's words.
        caveat: Option<String>,
    },
    Accepted(Resize),
}

/// A command that follows an obstacle's message. It takes an administrator's rights.
#[derive(Clone, Debug, PartialEq)]
pub enum Advice {
    ReadRecord { namespace: String, name: String },
    Retry(VolumeId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resize {
    pub from: Bytes,
    pub to: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ProviderCall {
    Describe,
    Snapshot,
    Enlarge,
}

/// The setting that bounds a disk's size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SizeLimit {
    VolumeCeiling,
    MaxDiskSize,
}

/// Each has all of `--max-daily-growth`, so that nobody's request leaves another's volume to fill.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Requests,
    Autogrow,
}

impl ProviderCall {
    /// What an exec program and the metrics call it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Describe => "describe",
            Self::Snapshot => "snapshot",
            Self::Enlarge => "enlarge",
        }
    }
}
