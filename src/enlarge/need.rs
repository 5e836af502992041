//! What the cluster asks of one disk. A node's request counts only as far as the API's own objects allow it.

use serde::Serialize;

use crate::{
    cluster::{Claim, ClaimKey, Volume},
    model::{
        Bytes, Ceiling, DiskRequest, Mode, ModeLimits, NodePath, Sources, capacity,
        text::{digest, quoted},
    },
};

/// What a Node says of its machine. Its kubelet writes that, so it is a claim for the provider to confirm.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Machine {
    pub name: String,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    #[serde(rename = "systemUUID")]
    pub system_uuid: Option<String>,
}

/// One volume's request, with what an administrator has allowed that volume.
#[derive(Clone, Debug, PartialEq)]
pub struct Need {
    /// A PV's name, or `NODE:/PATH`.
    pub volume: String,
    pub uid: String,
    pub request: DiskRequest,
    pub claim: Option<ClaimKey>,
    /// `None` for a path, whose flags are its node's word.
    pub terms: Option<Terms>,
    pub capacity: Bytes,
    /// All of the volume's disks together, as its node last measured them.
    pub disk_bytes: Bytes,
    /// The same for the devices directly under its filesystem.
    pub device_bytes: Bytes,
    /// How many times its filesystem may store each byte.
    pub copies: u64,
    pub approval: Option<String>,
    /// The last question that a coordinator with the volume's agent has seen.
    pub confirms: Option<String>,
}

/// What a PV, its class and its claim allow and ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    pub ceiling: Bytes,
    pub pool_ceiling: Option<Bytes>,
    /// The claim's request, while that is more than the claim has.
    pub request: Option<Bytes>,
    pub autogrows: bool,
    /// It lets a filesystem that it shares be grown, which a neighbour's autogrow may then do.
    pub grows_shared: bool,
}

/// Everything that bears on one disk now.
#[derive(Clone, Debug, Default)]
pub struct Case {
    pub machine: Machine,
    /// Another Node that says it is the same machine.
    pub rival: Option<String>,
    /// Only those that have all the consent that they need.
    pub needs: Vec<Need>,
    /// Some volume on the disk has `snapshot-first`, whether or not it is the one that asks.
    pub snapshots_first: bool,
    /// Some volume on the disk could ask too, and has not.
    pub has_quiet_neighbour: bool,
}

impl Machine {
    pub fn is_same_as(&self, other: &Self) -> bool {
        let agree = |own: &Option<String>, theirs: &Option<String>| {
            let both = own.as_ref().zip(theirs.as_ref());
            both.map(|(own, theirs)| own.eq_ignore_ascii_case(theirs))
        };
        // A cloud's ID may be written with or without its zone.
        let is_same_instance = || {
            let last = |machine: &Self| {
                Some(
                    machine
                        .provider_id
                        .as_ref()?
                        .rsplit_once("/i-")?
                        .1
                        .to_owned(),
                )
            };
            agree(&last(self), &last(other))
        };
        [
            agree(&self.provider_id, &other.provider_id),
            agree(&self.system_uuid, &other.system_uuid),
            is_same_instance(),
        ]
        .contains(&Some(true))
    }
}

/// What `kubectl volgrow` calls a volume, as one word of a command.
pub fn subject(volume: &str) -> String {
    match NodePath::parse(volume) {
        Some(_) => quoted(&format!("node/{volume}")),
        None => quoted(&format!("pv/{volume}")),
    }
}

impl Terms {
    /// `None` unless the volume's disk may be enlarged. `claim` is the one that is bound to it.
    fn of(sources: &Sources, claim: Option<&Claim>) -> Option<Self> {
        let size = |ceiling: Ceiling| ceiling.size;
        let raised = claim.filter(|claim| claim.request > claim.capacity);
        Some(Self {
            ceiling: sources.enlargement_ceiling().ok()?.map(size)?,
            pool_ceiling: sources.pool_ceiling().ok().flatten().map(size),
            request: raised.and_then(|claim| claim.request),
            autogrows: claim.is_some() && matches!(sources.autogrow(false), Ok(Some(_))),
            grows_shared: matches!(sources.shared_ceiling(), Ok(Some(_))),
        })
    }

    /// Whether a filesystem or a pool that fills is a reason to enlarge the disk.
    pub fn may_fill(&self) -> bool {
        self.autogrows || self.grows_shared || self.pool_ceiling.is_some()
    }
}

impl Need {
    /// `None` unless the volume asks for a larger disk, and may.
    pub fn of(volume: &Volume, sources: &Sources, claim: Option<&Claim>) -> Option<Self> {
        let status = volume.status.as_ref()?;
        let mut request = DiskRequest::clone(status.disk_request.as_ref()?);
        if status.mode == Mode::Off || status.agent_sought_at.is_some() || volume.is_csi() {
            return None;
        }
        let mut terms = None;
        if NodePath::parse(&volume.name).is_none() {
            // The agent's own limits are in its request. Here only a mode that someone set counts.
            let limits = ModeLimits {
                default: Mode::Auto,
                max: Mode::Auto,
            };
            request.needs_approval |= sources.mode(limits).ok()? == Mode::Manual;
            let bound = claim.filter(|claim| volume.is_bound_to(claim));
            terms = Some(Terms::of(sources, bound)?);
        }
        Some(Self {
            volume: volume.name.clone(),
            uid: volume.uid.clone(),
            request,
            claim: volume.claim.as_ref().map(|(key, _)| key.clone()),
            terms,
            capacity: volume.capacity.unwrap_or_default(),
            disk_bytes: status.disk_bytes?,
            device_bytes: status.device_bytes.or(status.disk_bytes)?,
            copies: match status.filesystem.as_deref() {
                Some("btrfs") => 2,
                _ => 1,
            },
            approval: volume.approval.clone(),
            confirms: status.confirms.clone(),
        })
    }

    /// What an approval must name: these sizes, of this disk, for this very volume.
    pub fn plan(&self) -> String {
        let DiskRequest {
            disk,
            from_bytes,
            to_bytes,
            ..
        } = &self.request;
        let to = to_bytes.ceil(Bytes::GIB);
        digest(&format!(
            "{} {} {} {} {}",
            self.volume, self.uid, disk.label, from_bytes.0, to.0
        ))
    }

    /// What is left of a request that cannot be met, if the volume is filling too.
    pub fn for_shortage(&self) -> Option<Self> {
        let request = DiskRequest {
            to_bytes: self.request.shortage_bytes?.min(self.request.to_bytes),
            is_whole: false,
            shortage_bytes: None,
            ..self.request.clone()
        };
        Some(Self {
            request,
            ..self.clone()
        })
    }

    /// Whether nothing but tables and headers lies on its disks beside it.
    pub fn fills_its_disks(&self) -> bool {
        self.device_bytes <= self.disk_bytes
            && !capacity::is_overstated(self.device_bytes, self.disk_bytes)
    }

    pub fn has_consent(&self) -> bool {
        let approved = self
            .approval
            .as_ref()
            .and_then(|text| text.split(' ').next());
        !self.request.needs_approval || approved == Some(&self.plan())
    }
}

impl Case {
    /// Changes whenever something does that could change the answer to these needs.
    pub fn digest(&self) -> String {
        let needs: Vec<_> = self
            .needs
            .iter()
            .map(|need| {
                let DiskRequest {
                    disk,
                    is_whole,
                    shortage_bytes,
                    ..
                } = &need.request;
                (
                    need.plan(),
                    disk,
                    is_whole,
                    shortage_bytes,
                    &need.terms,
                    &need.approval,
                )
            })
            .collect();
        digest(&format!(
            "{needs:?} {:?} {:?} {}",
            self.machine, self.rival, self.snapshots_first
        ))
    }

    /// What is left of this case for a round that began with `earlier`, or `None` if that is nothing.
    ///
    /// A node's figures answer the terms that it knew, and a description is of the machine and the disk that were named.
    /// Whatever has other terms or names by now must wait for a round of its own.
    pub fn unchanged_since(mut self, earlier: &Self) -> Option<Self> {
        self.needs.retain(|now| {
            earlier.needs.iter().any(|then| {
                (&now.volume, &now.uid, &now.terms) == (&then.volume, &then.uid, &then.terms)
                    && now.request.disk == then.request.disk
            })
        });
        let is_same = (&self.machine, &self.rival) == (&earlier.machine, &earlier.rival)
            && self.snapshots_first == earlier.snapshots_first;
        (is_same && !self.needs.is_empty()).then_some(self)
    }

    /// The disk's size, as its node measures it.
    pub fn measured(&self) -> Bytes {
        let sizes = self.needs.iter().map(|need| need.request.from_bytes);
        sizes.max().unwrap_or_default()
    }
}
