//! Pure: what the API holds of one node, and what is therefore asked of each of its disks.
//!
//! An Expansion is only its node's word. Whether a volume may have a larger disk is read from its PV, its class and its claim.

use std::collections::{BTreeMap, HashMap};

use super::{
    case::{Applicant, Case, NodeIdentity, Sighting, Terms},
    ledger::Ledger,
    record::{self, Record},
    store::Stored,
};
use crate::{
    cluster::{Claim, ClaimKey, Class, Status, Volume, paths::WatchedPath},
    expansion::{Expansion, Stage},
    grants::{Flags, Member, MemberGrants, Role, grants, snapshots_paths_first},
    model::{Bytes, Mode, Phase, Reason, Sources, VolumeId},
};

/// Everything that bears on one node's disks, at one moment.
#[derive(Clone, Debug, Default)]
pub struct Reading {
    /// `None` if there is no such Node.
    pub node: Option<NodeIdentity>,
    /// Another Node that says it is the same machine.
    pub rival: Option<String>,
    pub expansions: Vec<Expansion>,
    /// By name: the PVs that are labelled for the node.
    pub volumes: BTreeMap<String, Volume>,
    /// Empty without `--node-paths`.
    pub paths: Vec<WatchedPath>,
    /// Those of the volumes that ask for a larger disk, at least.
    pub claims: HashMap<ClaimKey, Claim>,
    pub classes: HashMap<String, Class>,
    /// By their names.
    pub records: BTreeMap<String, Stored<Record>>,
    pub ledger: Stored<Ledger>,
    /// Someone has run `pause`, so nothing is asked of any disk.
    pub is_paused: bool,
    /// Set on a host, whose agent reads its own needs: its flags for the watched paths.
    pub host_flags: Option<Sources>,
}

impl Reading {
    /// `None` for a path.
    pub fn pv(&self, id: &VolumeId) -> Option<&Volume> {
        match id {
            VolumeId::Pv(name) => self.volumes.get(name),
            VolumeId::Path { .. } => None,
        }
    }

    pub fn claim(&self, volume: &Volume) -> Option<&Claim> {
        let claim = self.claims.get(&volume.claim.as_ref()?.0)?;
        volume.belongs_to(claim).then_some(claim)
    }

    pub fn readable_records(&self) -> impl Iterator<Item = &Record> {
        self.records
            .values()
            .filter_map(|stored| stored.value.as_ref())
    }

    /// The record of the disk with this label, or a new one.
    pub fn record(&self, node: &str, disk: &str) -> Stored<Record> {
        let stored = self.records.get(&record::name(node, disk)).cloned();
        stored.unwrap_or_else(|| Stored::unsaved(Record::new(node, disk)))
    }

    /// The Expansions that ask for a larger disk, each with that disk's label.
    pub fn asks(&self) -> impl Iterator<Item = (&Expansion, &str)> {
        let all = self.expansions.iter();
        all.filter_map(|expansion| Some((expansion, &*expansion.asks()?.disk()?.disk.label)))
    }

    /// What is asked of the disk with this label.
    pub fn case(&self, disk: &str) -> Case {
        let asks = self.asks().filter(|(_, label)| *label == disk);
        let mut applicants: Vec<_> = asks
            .flat_map(|(expansion, _)| self.applicants(expansion))
            .collect();
        applicants.retain(|applicant| applicant.has_consent && !self.is_paused);
        applicants.sort_by_key(|applicant| (applicant.volume.clone(), applicant.need.cause));
        let mut case = Case {
            node: self.node.clone().unwrap_or_default(),
            rival: self.rival.clone(),
            applicants,
            is_first_hand: self.host_flags.is_some(),
            snapshots_first: self.host_flags.as_ref().is_some_and(snapshots_paths_first),
            ..Case::default()
        };
        if !case.applicants.is_empty() {
            self.add_neighbours(&mut case, disk);
        }
        case
    }

    /// Those of an Expansion's volumes that may have the disk which it asks for, whether or not that awaits approval.
    pub fn applicants(&self, expansion: &Expansion) -> Vec<Applicant> {
        let listed = &expansion.spec.volumes;
        let pvs: Vec<_> = listed
            .iter()
            .filter_map(|own| self.pv(&own.name).filter(|pv| pv.uid == own.uid))
            .collect();
        let of_pvs = pvs
            .iter()
            .zip(self.grants_of(&pvs))
            .filter_map(|(pv, grants)| {
                let terms = self.terms(pv, &grants)?;
                let mut applicant =
                    self.applicant(expansion, VolumeId::Pv(pv.name.clone()), &pv.uid)?;
                applicant.leg.needs_approval |= grants.mode == Ok(Mode::Manual);
                applicant.size = size_of(pv, &terms);
                applicant.terms = Some(terms);
                Some(applicant)
            });
        let mut all: Vec<_> = of_pvs.collect();
        // A path has no terms, so it speaks only where no PV does, and none is turned off.
        if all.is_empty() && pvs.iter().all(|pv| self.grants_of(&[pv])[0].mode.is_ok()) {
            let paths = listed
                .iter()
                .filter(|own| matches!(own.name, VolumeId::Path { .. }));
            all.extend(paths.filter_map(|path| self.applicant(expansion, path.name.clone(), "")));
        }
        all.retain(|applicant| !applicant.is_out_of_date());

        // They share a filesystem, so what holds one back holds back all, and one approval serves for all.
        let needs_approval = all.iter().any(|applicant| applicant.leg.needs_approval);
        let approved = expansion
            .approval
            .as_ref()
            .and_then(|text| text.split(' ').next());
        let is_approved =
            approved.is_some_and(|plan| all.iter().any(|applicant| applicant.plan_id() == plan));
        for applicant in &mut all {
            applicant.leg.needs_approval = needs_approval;
            applicant.has_consent = !needs_approval || is_approved;
        }
        all
    }

    /// What the volume's node last said of it.
    pub fn sighting(&self, id: &VolumeId, uid: &str) -> Option<Sighting> {
        let status = self.status(id)?;
        let own = || {
            self.expansions
                .iter()
                .filter(|expansion| expansion.is_for(id, uid))
        };
        let asks = own().filter_map(|expansion| Some(expansion.asks()?.disk()?.from_bytes));
        Some(Sighting {
            disk_bytes: status.disk_bytes.unwrap_or_default(),
            asks_from: asks.collect(),
            may_yet_grow: own().any(|expansion| expansion.spec.stage() == Stage::Supplied)
                || status.has(Reason::AgentMissing)
                || matches!(
                    status.phase,
                    Phase::Growing | Phase::AwaitingApproval | Phase::Failed
                ),
        })
    }

    fn status(&self, id: &VolumeId) -> Option<&Status> {
        match id {
            VolumeId::Pv(name) => self.volumes.get(name)?.status.as_ref(),
            VolumeId::Path { .. } => self
                .paths
                .iter()
                .find(|path| path.id() == *id)?
                .status
                .as_ref(),
        }
    }

    /// An applicant as its node describes it, with no terms and no consent yet.
    fn applicant(&self, expansion: &Expansion, volume: VolumeId, uid: &str) -> Option<Applicant> {
        self.node
            .as_ref()
            .filter(|node| node.name == expansion.spec.node)?;
        let route = expansion.asks()?;
        let status = self
            .status(&volume)
            .filter(|status| status.mode != Mode::Off)?;
        // The status and the Expansion are written one after the other, so either may be the newer.
        let disk_bytes = status.disk_bytes.max(expansion.spec.disks_bytes)?;
        Some(Applicant {
            volume,
            uid: uid.to_owned(),
            need: route.need,
            leg: route.disk()?.clone(),
            terms: None,
            size: Bytes(0),
            disk_bytes,
            device_bytes: status.device_bytes.unwrap_or(disk_bytes),
            copies: match status.filesystem.as_deref() {
                Some("btrfs") => 2,
                _ => 1,
            },
            has_consent: false,
            approval: expansion.approval.clone(),
            confirms: expansion.spec.confirms.clone(),
        })
    }

    /// For each of these PVs, which are all on one filesystem.
    fn grants_of(&self, pvs: &[&Volume]) -> Vec<MemberGrants> {
        let members: Vec<_> = pvs.iter().map(|pv| self.member(pv)).collect();
        match members.is_empty() {
            true => Vec::new(),
            false => grants(&Flags::of_controller(false), &members).members,
        }
    }

    fn member(&self, pv: &Volume) -> Member {
        let class = pv.class.as_ref().and_then(|class| self.classes.get(class));
        pv.for_grants(class.map(|class| &class.annotations), self.claim(pv))
            .into()
    }

    /// `None` unless the PV's disk may be enlarged. `shared` are its grants beside the others on its filesystem.
    fn terms(&self, pv: &Volume, shared: &MemberGrants) -> Option<Terms> {
        let ceiling = shared
            .enlarge
            .as_ref()
            .filter(|_| shared.refusal().is_none())?
            .size;
        // A directory that asks alone is read as if it had its filesystem to itself, but its claim does not bound that.
        let is_directory = shared.role == Role::Owner
            && !pv
                .status
                .as_ref()
                .is_some_and(|status| status.has_had_own_disk());
        let ceiling = shared
            .shared_ceiling
            .as_ref()
            .filter(|_| is_directory)
            .map_or(ceiling, |of_filesystem| of_filesystem.size);
        let member = self.member(pv);
        let request = member.volume.claim().raise().map(|raise| raise.to);
        let pool_ceiling = grants(&Flags::of_controller(false), &[member])
            .filesystem
            .pool_ceiling;
        Some(Terms {
            ceiling,
            request_ceiling: shared
                .ceiling
                .as_ref()
                .ok()?
                .as_ref()
                .map_or(ceiling, |own| own.size.min(ceiling)),
            pool_ceiling: pool_ceiling.map(|ceiling| ceiling.size),
            request,
            autogrows: shared.autogrows,
            grows_shared: shared.shared_ceiling.is_some(),
        })
    }

    /// Takes in the settings of every PV that lies on the disk.
    fn add_neighbours(&self, case: &mut Case, disk: &str) {
        let has_room_for_others = !case.applicants.iter().any(Applicant::fills_its_disks);
        for pv in self.volumes.values() {
            let applies = case
                .applicants
                .iter()
                .any(|applicant| applicant.uid == pv.uid);
            let disks = pv.status.as_ref().map(|status| &status.disks[..]);
            let disks = disks.unwrap_or_default();
            let is_on_it = applies || disks.iter().any(|label| label == disk);
            // A volume that is not mounted names no disks, and its data may still be on this one.
            let may_be_on_it = disks.is_empty() && !pv.is_csi() && has_room_for_others;
            if is_on_it || may_be_on_it {
                let own = self.grants_of(&[pv]).remove(0);
                case.snapshots_first |= own.snapshots_first;
                case.has_quiet_neighbour |= is_on_it && !applies && own.enlarge.is_some();
            }
        }
    }
}

/// The size that counts against a PV's ceiling.
///
/// A directory's capacity is only nominal, so its filesystem's size counts, which is the node's word. A node cannot use
/// that to pass off a volume as small: an administrator must have let it be grown as a directory, and it must never
/// have been seen with a filesystem of its own. Whatever is then bought for it counts as well.
fn size_of(pv: &Volume, terms: &Terms) -> Bytes {
    let directory = pv
        .status
        .as_ref()
        .filter(|status| terms.grows_shared && !status.has_had_own_disk());
    let filesystem = directory.and_then(|status| status.filesystem_bytes);
    filesystem.or(pv.capacity).unwrap_or_default()
}
