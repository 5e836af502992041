//! Pure: what may be done to a filesystem. [`grants`] is the only reader of consent, in every process.
//!
//! `settings` reads one volume's annotations or flags. `alone` turns them into grants for a volume that has its
//! filesystem to itself, and `sharing` finds the strictest of several.

mod alone;
mod in_force;
mod member;
mod settings;
mod sharing;
mod slips;
#[cfg(test)]
pub mod tests;

pub use self::{
    in_force::in_force,
    member::{Claim, Kind, Member, Mounted, Pv, Site, Volume, WatchedPath},
    settings::min_free,
};
use crate::model::{
    AddedSpace, Autogrow, Bytes, Ceiling, Finding, Mode, ModeLimits, Publishing, Raise, Sources,
    Stack, fact::SettingFact,
};

/// Those of a process's flags that bear on what it may do.
#[derive(Clone, Debug)]
pub struct Flags {
    pub modes: ModeLimits,
    pub lvm_reserve: Bytes,
    pub autoresizer_annotations: bool,
    /// Someone has run `pause`.
    pub is_paused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grants {
    pub filesystem: FilesystemGrants,
    /// In the order of the members.
    pub members: Vec<MemberGrants>,
}

/// What may be done to the filesystem and to the layers under it, whichever member asks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilesystemGrants {
    pub permit: Permit,
    /// No step begins, whatever the permit.
    pub is_paused: bool,
    /// Its disks may be asked for their size, and rescanned.
    pub may_rescan: bool,
    /// Nobody chose `manual`. A setting that asks for growth is then approval enough for what it does.
    pub is_unattended: bool,
    /// The member whose mode is `manual`, where several share the filesystem.
    pub held_to_manual_by: Option<String>,
    pub autogrow: Option<Autogrow>,
    /// Autogrow raises the claim's request, and the volume's CSI driver adds the space.
    pub grows_by_claim: bool,
    /// A CSI driver keeps the books on its LVs and its disks, so none is extended or enlarged.
    pub is_driver_owned: bool,
    /// How far the thin pool under it may be extended.
    pub pool_ceiling: Option<Ceiling>,
    /// What a need must leave free in a volume group or a thin pool.
    pub reserve: Bytes,
    /// What the enlarger has bought for it. Whoever allowed that has also consented to growing into it.
    pub bought: Vec<AddedSpace>,
}

/// What may be done for one member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberGrants {
    pub role: Role,
    /// `Err` means off, and says why.
    pub mode: Result<Mode, Finding>,
    /// An administrator chose a mode for it.
    pub has_mode: bool,
    /// An administrator has given it a setting that concerns volgrow, if only by a slip.
    pub is_handed_over: bool,
    /// Someone has set a mode, turned autogrow on or raised the request, and so expects it to grow.
    pub is_meant_to_grow: bool,
    /// The filesystem's autogrow is on this member's behalf too.
    pub autogrows: bool,
    /// Its claim's raised request, where the node is to meet that by growing the member's own filesystem.
    pub request: Option<Raise>,
    /// The most that a request may make it. `Err` says why that cannot be read, and then no request is met.
    pub ceiling: Result<Option<Ceiling>, Finding>,
    /// Set where a larger disk may be bought for it: how large that may make the filesystem.
    pub enlarge: Option<Ceiling>,
    /// Its disk is to have a snapshot before it is enlarged. A setting that cannot be read counts as asking for one.
    pub snapshots_first: bool,
    /// Autogrow raises the size in the resource of its claim's operator, and not the claim's request.
    pub raises_owner: bool,
    /// Autogrow keeps it as large as the volumes of the other replicas.
    pub matches_replicas: bool,
    /// Space has been bought for this very member.
    pub has_bought: bool,
    /// How far it lets a filesystem that it shares be grown. `None` without consent.
    pub shared_ceiling: Option<Ceiling>,
    /// How far its own quota there may be raised, which its claim may lower.
    pub quota_ceiling: Option<Ceiling>,
    /// `None` where no administrator has chosen. A capacity cannot be taken back, so a value that cannot be read allows none.
    pub publishing: Option<Publishing>,
    /// Set for a PV that is a directory on a shared filesystem.
    pub directory: Option<Box<DirectoryGrants>>,
    /// What is wrong with its settings.
    pub remarks: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirectoryGrants {
    /// The claim's capacity. `None` unless a claim is bound, and an administrator has set a mode that is not `off`.
    pub claim_capacity: Option<Bytes>,
    /// The claim's request. One that is above the ceiling counts as not raised.
    pub request: Option<Bytes>,
    /// How large extents may make the filesystem. `Err` names a PV that lets none be taken.
    pub extents: Result<Ceiling, String>,
    /// The project ID on record.
    pub project: Option<u32>,
    /// Another PV on the filesystem that has the same one on record.
    pub project_rival: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The filesystem's size is this volume's size.
    Owner,
    /// Others use the filesystem too, so its size is not this volume's capacity.
    Sharer,
    /// A Block volume for which nobody set a mode: its size is published, and nothing is written.
    PublishOnly,
    /// An attached volume for which nobody set a mode: nothing is published or written.
    Unmanaged,
    /// Its CSI driver is expanding it, and until that is over it is treated as unmanaged.
    DriverExpanding,
}

/// What may be written to a filesystem's devices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Permit {
    Never(Finding),
    /// Only a plan that someone has approved.
    OnApproval,
    /// That, and what autogrow or a filling pool needs of its group's free space.
    FreeSpace,
    All,
}

/// `members` are all the volumes on one filesystem, as far as the caller knows them. There is at least one.
pub fn grants(flags: &Flags, members: &[Member]) -> Grants {
    let mut pvs = members
        .iter()
        .enumerate()
        .filter(|(_, member)| member.volume.pv().is_some());
    let mut grants = match (pvs.next(), pvs.next()) {
        // All watched paths have the same flags.
        (None, _) => {
            let Grants {
                filesystem,
                members: first,
            } = alone::grants(flags, &members[0]);
            Grants {
                filesystem,
                members: vec![first[0].clone(); members.len()],
            }
        }
        (Some((index, only)), None) if has_it_to_itself(only) => {
            alone::with_paths(flags, members, index)
        }
        _ => sharing::grants(flags, members),
    };
    for (member, own) in members.iter().zip(&mut grants.members) {
        own.has_bought = own.enlarge.is_some() && member.bought.is_some();
        let is_new =
            |added: &AddedSpace| own.has_bought && !grants.filesystem.bought.contains(added);
        let bought = member.bought.clone().filter(is_new);
        grants.filesystem.bought.extend(bought);
    }
    grants
}

/// Fails for flags of watched paths that contradict each other, so that the agent can refuse to start with them.
pub fn check_flags(flags: &Sources) -> Result<(), Finding> {
    flags.autogrow(false).map(drop)
}

/// Whether the disks of watched paths with these flags are to have a snapshot before they are enlarged.
pub fn snapshots_paths_first(flags: &Sources) -> bool {
    flags.snapshots_first() != Ok(false)
}

/// Whether an administrator has chosen a mode for the volume.
pub fn has_mode(volume: &Volume) -> bool {
    volume.sources().mode_is_set()
}

/// Whether an administrator has given an attachable volume a setting that concerns volgrow, if only by a slip.
pub fn is_handed_over(flags: &Flags, volume: &Volume) -> bool {
    let sources = volume.sources();
    let has_slip = [&sources.class, &sources.volume]
        .iter()
        .any(|annotations| !annotations.unknown_keys().is_empty());
    let asks_driver = volume.is(Kind::Csi)
        && !volume.is_block()
        && sources.mentions_autogrow(flags.autoresizer_annotations);
    sources.mode_is_set() || asks_driver || has_slip
}

/// Nothing says that a `hostPath` PV is the only user of its filesystem, since any pod may mount the same path.
fn has_it_to_itself(pv: &Member) -> bool {
    let is_own = |site: &Site| {
        site.is_whole && site.unmanaged_neighbour.is_none() && !pv.volume.is(Kind::HostPath)
    };
    pv.volume.is_block() || pv.site.as_ref().is_none_or(is_own)
}

impl Flags {
    /// For the coordinator and the enlarger. The agents' own limits are in what they ask for, so here only a mode
    /// that someone set counts.
    pub fn of_controller(autoresizer_annotations: bool) -> Self {
        Self {
            modes: ModeLimits {
                default: Mode::Auto,
                max: Mode::Auto,
            },
            lvm_reserve: Bytes(0),
            autoresizer_annotations,
            is_paused: false,
        }
    }
}

impl Role {
    /// Why a volume in this role is not written to. `None` if it may be.
    pub fn refusal(self) -> Option<Finding> {
        let fact = match self {
            Self::Owner | Self::Sharer => return None,
            Self::DriverExpanding => SettingFact::DriverExpanding,
            Self::PublishOnly => SettingFact::BlockVolumeNeedsMode,
            Self::Unmanaged => SettingFact::AttachedVolumeNeedsMode,
        };
        Some(fact.into())
    }
}

impl MemberGrants {
    /// Why nothing is written for this member. `None` if the filesystem's permit applies to it.
    pub fn refusal(&self) -> Option<Finding> {
        self.role.refusal().or_else(|| self.mode.clone().err())
    }
}

impl FilesystemGrants {
    /// Whether one of the stack's disks has the space that was bought for it, and no more.
    pub fn has_bought_space(&self, stack: &Stack) -> bool {
        let has_arrived = |added: &AddedSpace| {
            stack.disks().any(|disk| {
                disk.label() == added.disk
                    && disk.size > added.from_bytes
                    && disk.size <= added.to_bytes
            })
        };
        self.bought.iter().any(has_arrived)
    }

    /// The permit for a task that is for `asker` alone, or else for all members. Space that was bought may be taken with no
    /// further approval, but one member's purchase approves nothing for another's request.
    pub fn permit_on(&self, stack: &Stack, asker: Option<&MemberGrants>) -> &Permit {
        let is_lifted =
            || asker.is_none_or(|asker| asker.has_bought) && self.has_bought_space(stack);
        match self.permit {
            Permit::OnApproval | Permit::FreeSpace if is_lifted() => &Permit::All,
            _ => &self.permit,
        }
    }
}
