//! The enlarger's sentences. In each of these functions `disk` is the disk's label.

use std::fmt;

use crate::model::{
    Bytes, VolumeId,
    annotations::{AUTOGROW, MAX_SIZE},
    fact::enlarger::{Advice, Allowance, Deed, Obstacle, Place, Resize, SizeLimit},
    quantity,
    text::{printable, quoted},
};

impl Obstacle {
    /// What volumes are told. Tenants read this, so it has nothing of the provider's in it.
    pub fn message(&self, disk: &str, place: Place) -> String {
        const RETRY: &str =
            "Once the cause is mended, a restart of the agent has it tried again at once.";
        let (ceiling, owner) = match place {
            Place::Cluster => (MAX_SIZE, "the enlarger's"),
            Place::Host => ("--max-size", "the agent's"),
        };
        match self {
            Self::NodeOverdue { resize, .. } if place == Place::Host => format!(
                "The provider is enlarging disk {disk} {resize}, but this host has long not seen that. Look at the disk there."
            ),
            Self::CallRefused { call, .. } if place == Place::Host => format!(
                "The provider refused to {} disk {disk}. {RETRY}",
                call.as_str()
            ),
            Self::AwaitsApproval(resize) => format!(
                "The mode is manual. Approve this plan, or set volgrow.io/mode to auto: enlarge disk {disk} {resize}."
            ),
            Self::AwaitsProvider {
                resize,
                with_snapshot,
            } => format!(
                "Waiting for the provider to {} disk {disk} {resize}.",
                calls(*with_snapshot)
            ),
            Self::AwaitsNode(resize) => format!(
                "The provider is enlarging disk {disk} {resize}. The volume follows once the node sees that."
            ),
            Self::NodeOverdue { resize, volume } => format!(
                "The provider is enlarging disk {disk} {resize}, but the node has long not seen that. Look at the disk there, and try `kubectl volgrow rescan {}`.",
                subject(volume)
            ),
            Self::WouldEnlarge {
                resize,
                with_snapshot,
                ..
            } => format!("Would {} disk {disk} {resize}.", calls(*with_snapshot)),
            Self::CallRefused { call, .. } => {
                format!("The provider refused to {} disk {disk}.", call.as_str())
            }
            Self::CallFailed { call, .. } => format!(
                "The provider cannot {} disk {disk} right now. It is asked again shortly.",
                call.as_str()
            ),
            Self::CallOverBudget { .. } => format!(
                "The provider allows no more changes to disk {disk} for now. It is asked again within the hour."
            ),
            Self::BudgetSpent { until } => format!(
                "The provider allows no more changes to disk {disk} until {until:.0}. It is enlarged then."
            ),
            Self::Busy { .. } => {
                format!("Disk {disk} is busy at its provider. It is enlarged after that.")
            }
            Self::Unsteady => format!("The provider refused to describe disk {disk}."),
            Self::NeverEnlarged { .. } => format!("The provider refused to enlarge disk {disk}."),
            Self::NodeBehind { provider, measured } => format!(
                "The provider gives disk {disk} {provider}, but its node measures {measured}. It is not enlarged until the node has seen that space."
            ),
            Self::SizesDisagree { provider, measured } => format!(
                "The provider gives disk {disk} {provider}, but its node measures {measured}. They may not mean the same disk, so it is left alone."
            ),
            Self::RivalNode { .. } => format!(
                "Disk {disk} is not enlarged, since its node and another both say that they are the same machine."
            ),
            Self::SharedName { first, second } => format!(
                "Disk {disk} is not enlarged, since {first} and {second} both have that name. Give each a serial number of its own."
            ),
            Self::LedgerUnreadable { name } => format!(
                "Disk {disk} is not enlarged, since the enlarger cannot read its ConfigMap {name}. Run the release that wrote it, or undo the edit."
            ),
            Self::TooManySnapshots { count, is_counted } => format!(
                "Disk {disk} has {count} snapshots by volgrow, which is {owner} --max-snapshots. Raise that{}.",
                if *is_counted {
                    ", or delete those that are no longer needed"
                } else {
                    ""
                }
            ),
            Self::AboveLimit {
                wanted,
                limit,
                set_by,
            } => format!(
                "Disk {disk} should have {}, but {} allows it {}. Raise that to let it be enlarged.",
                quantity::format(wanted.ceil(Bytes::MIB)),
                setting(*set_by, owner),
                quantity::format(*limit)
            ),
            Self::NoWholeGib => format!(
                "No whole GiB can be added to disk {disk} within its volumes' {ceiling}. Raise that to let it be enlarged."
            ),
            Self::NoAutogrow => format!(
                "Disk {disk} is not enlarged for a volume that is filling, unless that has {AUTOGROW}. Turn it on, or raise the claim's request."
            ),
            Self::NoRequest => format!(
                "Disk {disk} is not enlarged. Its node speaks of a request, but no claim asks for more than it has. Look at that node's agent."
            ),
            Self::RequestAboveCeiling { request, ceiling } => format!(
                "Disk {disk} is not enlarged. The claim requests {}, but {MAX_SIZE} is {}. Raise that, or lower the request.",
                quantity::format(*request),
                quantity::format(*ceiling)
            ),
            Self::NoSizeMeetsRequest { request } => format!(
                "Disk {disk} is not enlarged. The claim requests {}, but disks are enlarged by whole GiB, and no such size within {MAX_SIZE} meets that. Raise it, or lower the request.",
                quantity::format(*request)
            ),
            Self::FarAboveRequest { request, wanted } => format!(
                "Disk {disk} is not enlarged. The claim requests {}, and its node asks for a disk of {wanted}, which is far more than that takes. If that size is meant, enlarge the disk by hand.",
                quantity::format(*request)
            ),
            Self::AboveDailyGrowth { gain, daily } => format!(
                "Disk {disk} should gain {gain}, which is more than {} allows in any day. Raise that to let it be enlarged.",
                daily_growth(*daily, place)
            ),
            Self::DailyGrowthSpent {
                allowance,
                daily,
                until,
            } => format!(
                "Disk {disk} is not enlarged until {until:.0}, since too little of {} is left for {}. Raise that to have it enlarged sooner.",
                daily_growth(*daily, place),
                purpose(*allowance)
            ),
            Self::StorageFull { wanted, .. } => format!(
                "Disk {disk} is not enlarged to {wanted}, since that would exhaust its provider's storage. Add space to that storage."
            ),
        }
    }

    /// What only an administrator may read.
    pub fn detail(&self) -> Option<String> {
        let detail = match self {
            Self::CallRefused { words, .. }
            | Self::CallFailed { words, .. }
            | Self::CallOverBudget { words }
            | Self::Busy { words } => words.clone(),
            Self::WouldEnlarge { provider_disk, .. } => {
                format!("The provider calls it {provider_disk}")
            }
            Self::Unsteady => "it gives another ID or size each time".to_owned(),
            Self::NeverEnlarged { size } => {
                format!("it accepted the call, but the disk still has {size}")
            }
            Self::RivalNode { node, rival } => format!(
                "The nodes {node} and {rival} have the same providerID or system UUID. Correct the Node that is wrong"
            ),
            Self::StorageFull {
                storage,
                free,
                unpromised,
                ..
            } => format!(
                "The storage {storage} has {free} free, and {unpromised} after the last 24 hours' enlargements"
            ),
            _ => return None,
        };
        Some(printable(&detail, 1000))
    }
}

impl Deed {
    /// The reason of its event.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Intended { .. } => "Enlarging",
            Self::SnapshotTaken { .. } => "SnapshotTaken",
            Self::Accepted(_) => "DiskEnlarged",
        }
    }

    pub fn message(&self, disk: &str) -> String {
        match self {
            Self::Intended {
                resize,
                approved_plans,
            } => {
                let approval = |plan| format!(" Plan {plan} was approved.");
                let approvals: String = approved_plans.iter().map(approval).collect();
                format!("Enlarging disk {disk} {resize}.{approvals}")
            }
            Self::SnapshotTaken { id, caveat } => {
                let caveat: String = caveat.iter().map(|text| format!(" {text}")).collect();
                format!(
                    "Took a snapshot of disk {disk}, tagged {id}. volgrow never deletes it.{caveat}"
                )
            }
            Self::Accepted(resize) => {
                format!("The provider accepted the enlargement of disk {disk} {resize}.")
            }
        }
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ReadRecord { namespace, name } => write!(
                f,
                "An administrator finds the details with `kubectl -n {} describe configmap {}`.",
                quoted(namespace),
                quoted(name)
            ),
            Self::Retry(volume) => write!(
                f,
                "Once the cause is mended, `kubectl volgrow approve {}` has it tried again at once.",
                subject(volume)
            ),
        }
    }
}

impl fmt::Display for Resize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} to {}", self.from, self.to)
    }
}

/// What `kubectl volgrow` calls a volume, as one word of a command.
fn subject(volume: &VolumeId) -> String {
    match volume {
        VolumeId::Pv(_) => quoted(&format!("pv/{volume}")),
        VolumeId::Path { .. } => quoted(&format!("node/{volume}")),
    }
}

fn calls(with_snapshot: bool) -> &'static str {
    match with_snapshot {
        true => "snapshot and enlarge",
        false => "enlarge",
    }
}

fn setting(limit: SizeLimit, owner: &str) -> String {
    match limit {
        SizeLimit::VolumeCeiling => {
            format!("the volume's {MAX_SIZE}, with what was added for it before,")
        }
        SizeLimit::MaxDiskSize => format!("{owner} --max-disk-size"),
    }
}

fn daily_growth(daily: Bytes, place: Place) -> String {
    let size = quantity::format(daily);
    match place {
        Place::Cluster => format!(
            "the enlarger's --max-daily-growth (enlarger.maxDailyGrowth in the chart) of {size}"
        ),
        Place::Host => format!("the agent's --max-daily-growth of {size}"),
    }
}

fn purpose(allowance: Allowance) -> &'static str {
    match allowance {
        Allowance::Requests => "requests",
        Allowance::Autogrow => "autogrow",
    }
}
