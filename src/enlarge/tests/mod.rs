//! The whole enlarger, on a store and a provider that are only memory.

mod recovery;
mod upgrade;

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    future::pending,
    time::Duration,
};

use serde_json::json;

use super::{
    Enlarger, Limits, Reading,
    case::NodeIdentity,
    memory::{Crashed, Memory},
    provider::{Caveat, Description, Failure, Provider, Target},
    record::later,
};
use crate::{
    cluster::{Claim, ClaimKey, Source, Status, Volume},
    expansion::{Answer, Progress, Stage},
    model::{Annotations, Budget, Bytes, Cause, DiskIdentity, DiskLeg, Leg, Need, Route},
};

const NODE: &str = "node";
const MINUTE: Duration = Duration::from_secs(60);
const MAY_FILL: &str = "enlarge=true max-size=50Gi autogrow=true";

fn gib(count: u64) -> Bytes {
    Bytes::GIB.times(count)
}

/// A provider with one disk.
#[derive(Default)]
struct Cloud {
    size: Cell<Bytes>,
    snapshots: RefCell<BTreeSet<String>>,
    /// Each snapshot that was taken, and each call to enlarge.
    bill: RefCell<Vec<String>>,
    budget: Cell<Option<Budget>>,
    /// It makes each size a multiple of this many GiB, and does not say so.
    rounds_to: Cell<Option<u64>>,
    /// The next call of this kind takes effect, and never ends.
    hangs_after: Cell<Option<&'static str>>,
}

impl Cloud {
    async fn end(&self, call: &'static str) {
        if self.hangs_after.get() == Some(call) {
            self.hangs_after.set(None);
            pending().await
        }
    }
}

impl Provider for &Cloud {
    async fn describe(&self, _: &Target) -> Result<Description, Failure> {
        Ok(Description {
            id: "vol-1".to_owned(),
            size: self.size.get(),
            budget: self.budget.get(),
            snapshots: self.snapshots.borrow().len().try_into().ok(),
            ..Description::default()
        })
    }

    async fn snapshot(&self, _: &Target, _: &Description, id: &str) -> Result<Caveat, Failure> {
        if self.snapshots.borrow_mut().insert(id.to_owned()) {
            self.bill.borrow_mut().push("snapshot".to_owned());
        }
        self.end("snapshot").await;
        Ok(None)
    }

    async fn enlarge(
        &self,
        _: &Target,
        _: &Description,
        _: &str,
        to: Bytes,
    ) -> Result<Bytes, Failure> {
        self.size
            .set(to.ceil(gib(self.rounds_to.get().unwrap_or(1))));
        self.bill.borrow_mut().push(to.to_string());
        self.end("enlarge").await;
        Ok(to)
    }
}

/// One node with one PV on one disk. The tests play its agent and its coordinator.
#[derive(Default)]
struct World {
    store: Memory,
    cloud: Cloud,
}

impl World {
    /// `settings` are the PV's annotations, without their prefix. The disk and the PV have `size` GiB.
    fn new(settings: &str, size: u64) -> Self {
        let (world, key) = (Self::default(), ClaimKey::default());
        let pv = Volume {
            name: "pv".to_owned(),
            uid: "uid".to_owned(),
            source: Some(Source::Local("/data".to_owned())),
            claim: Some((key.clone(), None)),
            capacity: Some(gib(size)),
            ..Volume::default()
        };
        let claim = Claim {
            volume: Some(pv.name.clone()),
            request: pv.capacity,
            capacity: pv.capacity,
            ..Claim::default()
        };
        let reading = Reading {
            node: Some(NodeIdentity {
                name: NODE.to_owned(),
                ..NodeIdentity::default()
            }),
            volumes: [(pv.name.clone(), pv)].into(),
            claims: [(key, claim)].into(),
            ..Reading::default()
        };
        world
            .store
            .nodes
            .replace([(NODE.to_owned(), reading)].into());
        world.store.now.set("2026-01-02T03:04:05Z".parse().unwrap());
        world.cloud.size.set(gib(size));
        world.annotate(settings);
        world.measure();
        world
    }

    fn change<T>(&self, change: impl FnOnce(&mut Reading) -> T) -> T {
        change(self.store.nodes.borrow_mut().get_mut(NODE).unwrap())
    }

    fn change_pv(&self, change: impl FnOnce(&mut Volume)) {
        self.change(|node| change(node.volumes.get_mut("pv").unwrap()));
    }

    fn annotate(&self, settings: &str) {
        let pairs = settings.split(' ').filter_map(|pair| pair.split_once('='));
        let all: BTreeMap<_, _> = pairs
            .map(|(key, value)| (format!("volgrow.io/{key}"), value.to_owned()))
            .collect();
        self.change_pv(|pv| pv.annotations = Annotations::pick(&all));
    }

    /// The node sees the disk's size, which supplies whatever it has asked for.
    fn measure(&self) {
        let (size, now) = (self.cloud.size.get(), self.store.now.get());
        let status = json!({ "version": 1, "phase": "Ready", "mode": "auto", "disks": ["disk"], "diskBytes": size, "observedAt": now });
        self.change_pv(|pv| pv.status = Status::parse(&status.to_string()));
        self.reach(Stage::Supplied);
    }

    fn reach(&self, stage: Stage) {
        let now = self.store.now.get();
        self.change(|node| {
            let open = node
                .expansions
                .iter_mut()
                .filter(|expansion| expansion.is_open());
            open.for_each(|expansion| expansion.spec.reach(stage, now));
        });
    }

    /// The volume has taken what it was given before, is filling, and asks for a disk of `to` GiB.
    fn ask(&self, from: u64, to: u64) {
        self.reach(Stage::Grown);
        let leg = DiskLeg {
            disk: DiskIdentity {
                label: "disk".to_owned(),
                ..DiskIdentity::default()
            },
            from_bytes: gib(from),
            to_bytes: gib(to),
            max_bytes: gib(1000),
            ..DiskLeg::default()
        };
        let route = Route {
            need: Need::toward(Cause::Filling, gib(to)),
            legs: vec![Leg::Disk(Box::new(leg))],
        };
        let spec = json!({
            "node": NODE, "filesystem": "f", "volumes": [{ "name": "pv", "uid": "uid" }], "cause": "Filling", "route": route,
            "fromBytes": gib(from), "toBytes": gib(to), "stages": [{ "stage": "Needed", "at": self.store.now.get() }],
        });
        self.change(|node| {
            let expansion =
                json!({ "name": format!("need-{}", node.expansions.len()), "spec": spec });
            node.expansions
                .push(serde_json::from_value(expansion).unwrap());
        });
    }

    fn start(&self) -> Enlarger<&Memory, &Cloud> {
        let limits = Limits {
            max_disk_size: gib(500),
            max_daily_growth: gib(100),
            max_snapshots: 2,
            call_timeout: MINUTE,
            dry_run: false,
        };
        Enlarger::new(&self.store, &self.cloud, limits)
    }

    /// Lets `time` pass in steps of a second, in each of which the coordinator confirms the enlarger's questions.
    fn run(&self, enlarger: &Enlarger<&Memory, &Cloud>, time: Duration) -> Result<(), Crashed> {
        for _ in 0..time.as_secs() {
            enlarger.run_due(NODE)?;
            self.change(|node| {
                for expansion in &mut node.expansions {
                    expansion.spec.confirms =
                        expansion.answer.clone().and_then(|answer| answer.question);
                }
            });
            self.wait(Duration::from_secs(1));
        }
        Ok(())
    }

    /// A new enlarger runs for a few seconds.
    fn run_briefly(&self) {
        self.run(&self.start(), Duration::from_secs(4)).unwrap();
    }

    fn wait(&self, time: Duration) {
        self.store.now.set(later(self.store.now.get(), time));
    }

    /// That of the latest Expansion.
    fn answer(&self) -> Answer {
        self.change(|node| {
            node.expansions
                .last()
                .unwrap()
                .answer
                .clone()
                .unwrap_or_default()
        })
    }

    /// The size in GiB up to which the volume may follow its disk.
    fn consented_size(&self) -> Option<u64> {
        let added = self.answer().consent(self.store.now.get())?;
        Some(added.to_bytes.count(Bytes::GIB))
    }

    fn bill(&self) -> String {
        self.cloud.bill.borrow().join(", ")
    }
}

#[test]
fn a_need_is_confirmed_bought_once_and_its_answer_is_cleared_when_the_volume_has_grown() {
    let world = World::new(MAY_FILL, 10);
    world.ask(10, 15);
    let enlarger = world.start();
    enlarger.run_due(NODE).unwrap();
    enlarger.run_due(NODE).unwrap();
    assert!(world.answer().question.is_some() && world.bill().is_empty());

    world.run(&enlarger, MINUTE).unwrap();
    assert_eq!(
        (world.answer().stage, &*world.bill()),
        (Some(Progress::Enlarging), "15 GiB")
    );
    world.measure();
    world.run(&enlarger, MINUTE).unwrap();
    assert_eq!(
        (world.answer().stage, world.consented_size()),
        (None, Some(15))
    );

    world.reach(Stage::Grown);
    world.run(&enlarger, MINUTE).unwrap();
    assert_eq!(
        (world.answer(), &*world.bill()),
        (Answer::default(), "15 GiB")
    );
}

#[test]
fn an_expansion_is_no_consent() {
    let with_settings = |settings: &str| World::new(settings, 10);
    let with_change = |change: fn(&mut Reading)| {
        let world = with_settings(MAY_FILL);
        world.change(change);
        world
    };
    for (world, bill) in [
        (with_settings(MAY_FILL), "15 GiB"),
        (with_settings("max-size=50Gi autogrow=true"), ""),
        (with_settings("enlarge=true autogrow=true"), ""),
        (with_settings("enlarge=true max-size=50Gi"), ""),
        (with_settings(&format!("{MAY_FILL} mode=off")), ""),
        (with_settings(&format!("{MAY_FILL} mode=manual")), ""),
        (with_change(|node| node.volumes.clear()), ""),
        (with_change(|node| node.claims.clear()), ""),
        (with_change(|node| node.node = None), ""),
        (
            with_change(|node| node.volumes.get_mut("pv").unwrap().uid = "made again".to_owned()),
            "",
        ),
    ] {
        world.ask(10, 15);
        world.run_briefly();
        assert_eq!(world.bill(), bill, "{:?}", world.store.nodes);
    }
}

#[test]
fn a_neighbour_on_the_filesystem_that_is_turned_off_holds_it_back() {
    let settings = format!("{MAY_FILL} grow-shared=true mode=auto");
    for (mode, bill) in [("auto", "15 GiB"), ("off", "")] {
        let world = World::new(&settings.replace("mode=auto", &format!("mode={mode}")), 10);
        world.ask(10, 15);
        world.change(|node| {
            let other = Volume {
                name: "pv2".to_owned(),
                uid: "uid2".to_owned(),
                ..node.volumes["pv"].clone()
            };
            let listed = serde_json::from_value(json!({ "name": other.name, "uid": other.uid }));
            node.expansions[0].spec.include([listed.unwrap()]);
            node.volumes.insert(other.name.clone(), other);
        });
        world.annotate(&settings);
        world.run_briefly();
        assert_eq!(world.bill(), bill);
    }
}

#[test]
fn a_directory_counts_as_its_filesystem_and_a_node_that_hides_its_growth_still_stops_at_the_ceiling()
 {
    for (had_own_disk, bought) in [(false, 50), (true, 2)] {
        let world = World::new(&format!("{MAY_FILL} grow-shared=true"), 2);
        world.change_pv(|pv| pv.capacity = Some(gib(50)));
        for _ in 0..10 {
            world.measure();
            world.change_pv(|pv| {
                let status = pv.status.as_mut().unwrap();
                (status.filesystem_bytes, status.had_own_disk) = (Some(gib(2)), had_own_disk);
            });
            let size = world.cloud.size.get().count(Bytes::GIB);
            world.ask(size, size * 2);
            world.run_briefly();
        }
        assert_eq!(
            (world.cloud.size.get(), world.answer().stage),
            (gib(bought), Some(Progress::LimitReached))
        );
    }
}

#[test]
fn what_the_provider_adds_by_rounding_is_the_volumes_within_its_ceiling_and_counts_as_spent() {
    for (multiple, consented) in [(16, 16), (48, 48), (64, 15)] {
        let world = World::new(MAY_FILL, 10);
        world.cloud.rounds_to.set(Some(multiple));
        world.ask(10, 15);
        world.run_briefly();
        world.measure();
        world.run_briefly();

        assert_eq!(
            (world.consented_size(), &*world.bill()),
            (Some(consented), "15 GiB")
        );
        let ledger = world.store.ledger.borrow().value.clone().unwrap();
        assert_eq!(
            ledger.spent(crate::model::fact::enlarger::Allowance::Autogrow),
            gib(consented - 10)
        );
    }
}

#[test]
fn a_disk_of_which_its_hypervisor_keeps_an_encryption_header_is_enlarged() {
    let world = World::new(MAY_FILL, 10);
    world.ask(10, 15);
    world.cloud.size.set(gib(10) + Bytes::mib(2));
    world.run_briefly();
    assert_eq!(
        (&*world.bill(), world.consented_size()),
        ("15 GiB", Some(15))
    );
}
