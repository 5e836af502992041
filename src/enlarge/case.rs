//! What is asked of one disk. A node's word counts only as far as the API's own objects allow it.

use serde::Serialize;

use crate::model::{
    Bytes, DiskLeg, Need, VolumeId, capacity, fact::enlarger::Resize, text::digest,
};

/// What a Node says of its machine. Its kubelet writes that, so it is a claim for the provider to confirm.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NodeIdentity {
    pub name: String,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    #[serde(rename = "systemUUID")]
    pub system_uuid: Option<String>,
}

/// A volume whose need leads to this disk, with what an administrator has allowed that volume.
///
/// A volume that is filling while its claim requests more applies twice.
#[derive(Clone, Debug, PartialEq)]
pub struct Applicant {
    pub volume: VolumeId,
    /// Empty for a path.
    pub uid: String,
    pub need: Need,
    /// The last leg of the need's route.
    pub leg: DiskLeg,
    /// `None` for a path, whose flags are its node's word.
    pub terms: Option<Terms>,
    /// The size that counts against its ceiling: its PV's capacity, or for a directory the size of its filesystem.
    pub size: Bytes,
    /// All of the volume's disks together, as its node last measured them.
    pub disk_bytes: Bytes,
    /// The same for the devices directly under its filesystem.
    pub device_bytes: Bytes,
    /// How many times its filesystem may store each byte.
    pub copies: u64,
    /// Its mode is not manual, or its plan is approved.
    pub has_consent: bool,
    /// Each new one has a refusal tried again.
    pub approval: Option<String>,
    /// The last question that a coordinator has seen while the volume's agent had this need.
    pub confirms: Option<String>,
}

/// What a PV, its class and its claim allow and ask for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    /// How large its filesystem may be made.
    pub ceiling: Bytes,
    /// The greatest request that is met. A claim can lower this for itself.
    pub request_ceiling: Bytes,
    pub pool_ceiling: Option<Bytes>,
    /// The claim's request, while that is more than the claim has.
    pub request: Option<Bytes>,
    pub autogrows: bool,
    /// It lets a filesystem that it shares be grown, which a neighbour's autogrow may then do.
    pub grows_shared: bool,
}

/// What a volume's node last said of it.
pub struct Sighting {
    /// All of its disks together.
    pub disk_bytes: Bytes,
    /// For each larger disk that it asks for: the size that the disk has now.
    pub asks_from: Vec<Bytes>,
    /// It has space beneath it that it has not taken, or its agent is away.
    pub may_yet_grow: bool,
}

/// Everything that bears on one disk now.
#[derive(Clone, Debug, Default)]
pub struct Case {
    pub node: NodeIdentity,
    /// Another Node that says it is the same machine.
    pub rival: Option<String>,
    /// Only those that have all the consent that they need.
    pub applicants: Vec<Applicant>,
    /// Some volume on the disk has `snapshot-first`, whether or not it is the one that asks.
    pub snapshots_first: bool,
    /// Some volume on the disk could ask too, and has not.
    pub has_quiet_neighbour: bool,
    /// It was read from the agent itself, so nobody need confirm that its needs are fresh.
    pub is_first_hand: bool,
}

impl NodeIdentity {
    /// The last part of its providerID, if that begins with `SCHEME://`.
    pub fn named_by(&self, scheme: &str) -> Option<&str> {
        let (own, path) = self.provider_id.as_deref()?.split_once("://")?;
        path.rsplit('/')
            .next()
            .filter(|name| own == scheme && !name.is_empty())
    }

    pub fn is_same_as(&self, other: &Self) -> bool {
        let agree = |own: Option<&str>, theirs: Option<&str>| {
            own.zip(theirs)
                .is_some_and(|(own, theirs)| own.eq_ignore_ascii_case(theirs))
        };
        agree(self.provider_id.as_deref(), other.provider_id.as_deref())
            // An instance's ID may be written with or without its zone.
            || agree(self.named_by("aws"), other.named_by("aws"))
            || self.uuids().any(|own| other.uuids().any(|theirs| is_same_uuid(own, theirs)))
    }

    /// These providers take the UUID in a providerID and the system UUID for the same thing.
    fn uuids(&self) -> impl Iterator<Item = &str> {
        let named = self.named_by("openstack").or(self.named_by("vsphere"));
        named.into_iter().chain(self.system_uuid.as_deref())
    }
}

/// A guest may show the first three parts of its machine's UUID with their bytes reversed, as those of VMware do.
pub fn is_same_uuid(left: &str, right: &str) -> bool {
    const REVERSED: [usize; 18] = [6, 7, 4, 5, 2, 3, 0, 1, 8, 11, 12, 9, 10, 13, 16, 17, 14, 15];
    let (left, right) = (left.as_bytes(), right.as_bytes());
    let agrees_reversed = |(place, byte): (usize, &u8)| {
        byte.eq_ignore_ascii_case(&right[*REVERSED.get(place).unwrap_or(&place)])
    };
    left.eq_ignore_ascii_case(right)
        || ([left.len(), right.len()] == [36; 2] && left.iter().enumerate().all(agrees_reversed))
}

impl Terms {
    /// Whether a filesystem or a pool that fills is a reason to enlarge the disk.
    pub fn may_fill(&self) -> bool {
        self.autogrows || self.grows_shared || self.pool_ceiling.is_some()
    }
}

impl Applicant {
    /// The sizes that a person is shown, and approves.
    pub fn plan(&self) -> Resize {
        Resize {
            from: self.leg.from_bytes,
            to: self.leg.to_bytes.ceil(Bytes::GIB),
        }
    }

    /// What an approval must name: these sizes, of this disk, for this very volume.
    pub fn plan_id(&self) -> String {
        let Resize { from, to } = self.plan();
        digest(&format!(
            "{} {} {} {} {}",
            self.volume, self.uid, self.leg.disk.label, from.0, to.0
        ))
    }

    /// Whether nothing but tables and headers lies on its disks beside it.
    pub fn fills_its_disks(&self) -> bool {
        self.device_bytes <= self.disk_bytes
            && !capacity::is_overstated(self.device_bytes, self.disk_bytes)
    }

    /// Whether its need answers a request that the claim has changed since. Its node is about to say what the new one takes.
    ///
    /// The requests of directories add up, so theirs is not held to any one claim.
    pub fn is_out_of_date(&self) -> bool {
        let own = self.terms.as_ref().filter(|terms| !terms.grows_shared);
        let requests = self.need.request.zip(own.and_then(|terms| terms.request));
        requests.is_some_and(|(answered, present)| answered.to != present)
    }
}

impl Case {
    /// Changes whenever something does that could change the answer to these applicants.
    pub fn digest(&self) -> String {
        let describe = |applicant: &Applicant| {
            let Applicant {
                need,
                leg,
                terms,
                approval,
                device_bytes,
                ..
            } = applicant;
            let plan = applicant.plan_id();
            format!(
                "{plan} {:?} {} {terms:?} {approval:?} {device_bytes:?}",
                leg.disk, need.is_whole
            )
        };
        let applicants: Vec<_> = self.applicants.iter().map(describe).collect();
        digest(&format!(
            "{applicants:?} {:?} {:?} {}",
            self.node, self.rival, self.snapshots_first
        ))
    }

    /// What is left of this case for a round that began with `earlier`, or `None` if that is nothing.
    ///
    /// A node's figures answer the terms that it knew, and a description is of the machine and the disk that were named.
    /// Whatever has other terms or names by now must wait for a round of its own.
    pub fn unchanged_since(mut self, earlier: &Self) -> Option<Self> {
        self.applicants.retain(|now| {
            earlier.applicants.iter().any(|then| {
                (&now.volume, &now.uid, &now.terms) == (&then.volume, &then.uid, &then.terms)
                    && now.leg.disk == then.leg.disk
            })
        });
        let is_same = (&self.node, &self.rival) == (&earlier.node, &earlier.rival)
            && self.snapshots_first == earlier.snapshots_first;
        (is_same && !self.applicants.is_empty()).then_some(self)
    }

    /// The disk's size, as its node measures it.
    pub fn measured(&self) -> Bytes {
        let sizes = self
            .applicants
            .iter()
            .map(|applicant| applicant.leg.from_bytes);
        sizes.max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_machine_is_known_under_each_of_its_names() {
        let node = |provider_id: &str, system_uuid: &str| NodeIdentity {
            name: String::new(),
            provider_id: Some(provider_id.to_owned()).filter(|id| !id.is_empty()),
            system_uuid: Some(system_uuid.to_owned()).filter(|id| !id.is_empty()),
        };
        let in_vcenter = node("vsphere://42130a0b-0c0d-0e0f-1011-121314151617", "");
        assert!(in_vcenter.is_same_as(&node("k3s://b", "0B0A1342-0d0c-0f0e-1011-121314151617")));
        assert!(!in_vcenter.is_same_as(&node("", "0b0a1342-0d0c-0f0e-1110-121314151617")));
        assert!(node("aws:///zone/i-1", "").is_same_as(&node("aws:////i-1", "")));
        assert!(!node("", "").is_same_as(&node("", "")));
    }
}
