//! The enlarger's view of the cluster, and the cases that follow from it.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;

use super::{
    need::{Case, Machine, Need},
    record::{self, Stored},
};
use crate::{
    cluster::{self, Claim, ClaimKey, Class, Mirror, Status, Volume},
    model::Sources,
};

#[derive(Default)]
pub struct View {
    pub volumes: Mirror<String, Volume>,
    /// By `NODE:/PATH`. It stays empty without `--node-paths`.
    pub paths: Mirror<String, Volume>,
    pub claims: Mirror<ClaimKey, Claim>,
    pub classes: Mirror<String, Class>,
    /// By the value that [`cluster::NODE`] has for each.
    pub machines: Mirror<String, Machine>,
    pub records: Mirror<String, Stored>,
}

/// What is asked for, at one moment.
#[derive(Default)]
pub struct Survey {
    /// By the name of the disk's record.
    pub cases: BTreeMap<String, Case>,
    /// By volume, each with the name of its disk's record. Those that await approval are here too.
    pub needs: HashMap<String, (Need, String)>,
}

pub fn keyed_machine(node: Node) -> (String, Machine) {
    let name = node.name_any();
    let system = node.status.and_then(|status| status.node_info);
    let machine = Machine {
        provider_id: node
            .spec
            .and_then(|spec| spec.provider_id)
            .filter(|id| !id.is_empty()),
        system_uuid: system
            .map(|system| system.system_uuid)
            .filter(|id| !id.is_empty()),
        name,
    };
    (cluster::node_label(&machine.name), machine)
}

/// Whether the enlarger has anything to do with the volume now.
pub fn is_active(volume: &Volume) -> bool {
    let asks = volume
        .status
        .as_ref()
        .is_some_and(|status| status.disk_request.is_some());
    asks || volume.enlargement.is_some() || volume.approval.is_some()
}

/// A value that cannot be read was still meant to ask for care.
fn asks_for_snapshots(sources: &Sources) -> bool {
    sources.snapshots_first() != Ok(false)
}

impl View {
    pub fn all_volumes(&self) -> impl Iterator<Item = &Volume> {
        self.volumes.values().chain(self.paths.values())
    }

    pub fn volume(&self, name: &str) -> Option<&Volume> {
        let name = name.to_owned();
        self.volumes.get(&name).or(self.paths.get(&name))
    }

    pub fn status(&self, volume: &str) -> Option<&Status> {
        self.volume(volume)?.status.as_ref()
    }

    pub fn claim(&self, volume: &Volume) -> Option<&Claim> {
        let claim = self.claims.get(&volume.claim.as_ref()?.0)?;
        volume.belongs_to(claim).then_some(claim)
    }

    fn sources(&self, volume: &Volume) -> Sources {
        let class = volume
            .class
            .as_ref()
            .and_then(|class| self.classes.get(class));
        volume.sources(class.map(|class| &class.annotations), self.claim(volume))
    }

    pub fn survey(&self) -> Survey {
        let mut survey = Survey::default();
        for volume in self.all_volumes().filter(|volume| is_active(volume)) {
            let machine = volume
                .node_label
                .as_ref()
                .and_then(|node| self.machines.get(node));
            let need = Need::of(volume, &self.sources(volume), self.claim(volume));
            let Some((need, machine)) = need.zip(machine) else {
                continue;
            };
            let key = record::name(&machine.name, &need.request.disk.label);
            if need.has_consent() {
                let case = survey
                    .cases
                    .entry(key.clone())
                    .or_insert_with(|| self.case(machine));
                case.needs.push(need.clone());
            }
            survey.needs.insert(volume.name.clone(), (need, key));
        }
        if !survey.cases.is_empty() {
            self.add_neighbours(&mut survey);
        }
        for case in survey.cases.values_mut() {
            case.needs
                .sort_by(|left, right| left.volume.cmp(&right.volume));
        }
        survey
    }

    fn case(&self, machine: &Machine) -> Case {
        let rivals = self
            .machines
            .values()
            .filter(|other| other.name != machine.name && other.is_same_as(machine));
        Case {
            machine: machine.clone(),
            rival: rivals.map(|rival| rival.name.clone()).min(),
            ..Case::default()
        }
    }

    /// Takes in the settings of every volume that lies on a disk with a case.
    fn add_neighbours(&self, survey: &mut Survey) {
        let mut by_node = HashMap::<String, Vec<&mut Case>>::new();
        for case in survey.cases.values_mut() {
            by_node
                .entry(cluster::node_label(&case.machine.name))
                .or_default()
                .push(case);
        }
        for volume in self.volumes.values() {
            let cases = volume
                .node_label
                .as_ref()
                .and_then(|node| by_node.get_mut(node));
            for case in cases.into_iter().flatten() {
                let asks = case.needs.iter().any(|need| need.volume == volume.name);
                let disks = volume.status.as_ref().map(|status| &status.disks[..]);
                let disks = disks.unwrap_or_default();
                let is_on_it = asks || disks.contains(&case.needs[0].request.disk.label);
                // A volume that is not mounted names no disks, and its data may still be on this one.
                let may_be_on_it = disks.is_empty()
                    && !volume.is_csi()
                    && !case.needs.iter().any(Need::fills_its_disks);
                if is_on_it || may_be_on_it {
                    let sources = self.sources(volume);
                    case.snapshots_first |= asks_for_snapshots(&sources);
                    case.has_quiet_neighbour |=
                        is_on_it && !asks && matches!(sources.enlargement_ceiling(), Ok(Some(_)));
                }
            }
        }
    }
}
