//! Orders and timings of deletion that would take a real cluster minutes.

use kube::runtime::watcher::Event;

use super::*;
use crate::{cluster::Volume, statefulset::objects::Requirements};

struct World {
    snapshot: Snapshot,
    now: Now,
}

fn key(ordinal: i32) -> ClaimKey {
    ClaimKey {
        namespace: "ns".into(),
        name: format!("data-db-{ordinal}"),
    }
}

impl World {
    fn new() -> Self {
        let mut world = Self {
            snapshot: Snapshot::default(),
            now: Now {
                instant: Instant::now(),
                time: Timestamp::UNIX_EPOCH,
            },
        };
        world
            .snapshot
            .namespaces
            .apply(Event::Apply(()), |()| ("ns".into(), Some("ns-uid".into())));
        world.install("first", 3);
        for ordinal in 0..3 {
            let (name, uid) = (format!("pv{ordinal}"), format!("claim{ordinal}"));
            let claim = Pvc {
                key: key(ordinal),
                uid: uid.clone(),
                volume: Some(name.clone()),
                ..Pvc::default()
            };
            let volume = Volume {
                name,
                claim: Some((key(ordinal), Some(uid))),
                ..Volume::default()
            };
            let volume = Pv {
                volume,
                phase: "Bound".into(),
                policy: "Delete".into(),
                keep: Some("true".into()),
                ..Pv::default()
            };
            world
                .snapshot
                .claims
                .apply(Event::Apply(claim), |claim| (claim.key.clone(), claim));
            world
                .snapshot
                .volumes
                .apply(Event::Apply(volume), |volume| (volume.name.clone(), volume));
        }
        world.pass(1);
        world
    }

    fn install(&mut self, uid: &str, replicas: i32) -> &mut Self {
        let templates = vec![("data".into(), Requirements::default())];
        let set = Set {
            namespace: "ns".into(),
            name: "db".into(),
            uid: uid.into(),
            ordinals: 0..replicas,
            templates,
            created: self.now.time,
            ..Set::default()
        };
        self.snapshot
            .sets
            .apply(Event::Apply(set), |set| (("ns".into(), "db".into()), set));
        self
    }

    fn delete_set(&mut self) -> &mut Self {
        let set = self.snapshot.sets.values().next().unwrap().clone();
        self.snapshot
            .gone_sets
            .insert(set.uid.clone(), (set.clone(), self.now.instant));
        self.snapshot
            .sets
            .apply(Event::Delete(set), |set| (("ns".into(), "db".into()), set));
        self
    }

    fn delete_claim(&mut self, ordinal: i32) -> &mut Self {
        let claim = self.snapshot.claims.get(&key(ordinal)).unwrap().clone();
        self.snapshot
            .gone_claims
            .insert(claim.uid.clone(), (claim.clone(), self.now.instant));
        self.snapshot
            .claims
            .apply(Event::Delete(claim), |claim| (claim.key.clone(), claim));
        self.release(ordinal)
    }

    fn release(&mut self, ordinal: i32) -> &mut Self {
        let volume = self
            .snapshot
            .volumes
            .get_mut(&format!("pv{ordinal}"))
            .unwrap();
        (volume.phase, volume.phase_since) = ("Released".into(), Some(self.now.time));
        let volume = volume.clone();
        self.snapshot.note_release(&volume);
        self
    }

    /// Word of every deletion so far arrives only now.
    fn end_stall(&mut self) -> &mut Self {
        self.snapshot
            .gone_claims
            .values_mut()
            .for_each(|(_, heard_at)| *heard_at = self.now.instant);
        self.snapshot
            .gone_sets
            .values_mut()
            .for_each(|(_, heard_at)| *heard_at = self.now.instant);
        self
    }

    fn restart(&mut self) -> &mut Self {
        self.snapshot.gone_sets.clear();
        self.snapshot.gone_claims.clear();
        self
    }

    /// Time in which the controller writes nothing.
    fn skip(&mut self, seconds: u64) -> &mut Self {
        self.now.instant += Duration::from_secs(seconds);
        self.now.time += Duration::from_secs(seconds);
        self
    }

    fn pass(&mut self, seconds: u64) -> &mut Self {
        for _ in 0..seconds {
            for name in ["pv0", "pv1", "pv2"].map(str::to_owned) {
                let Some(patch) = decide(
                    &self.snapshot,
                    self.snapshot.volumes.get(&name).unwrap(),
                    self.now,
                )
                .patch
                else {
                    continue;
                };
                let volume = self.snapshot.volumes.get_mut(&name).unwrap();
                volume.policy = patch["spec"]["persistentVolumeReclaimPolicy"]
                    .as_str()
                    .unwrap()
                    .into();
                volume.kept = patch["metadata"]["annotations"][KEPT]
                    .as_str()
                    .map(|text| Record::parse(text).ok_or(()));
                if let Some(claim) = patch["spec"].get("claimRef") {
                    volume.volume.claim.as_mut().unwrap().1 =
                        claim["uid"].as_str().map(str::to_owned);
                    volume.phase = if claim["uid"].is_null() {
                        "Available"
                    } else {
                        "Released"
                    }
                    .into();
                }
            }
            self.skip(1);
        }
        self
    }

    fn reserved(&mut self) -> Vec<i32> {
        self.pass(2);
        assert!(
            self.snapshot
                .volumes
                .values()
                .all(|volume| volume.policy == "Retain" && volume.claim.is_some())
        );
        (0..3)
            .filter(|ordinal| {
                self.snapshot
                    .volumes
                    .values()
                    .any(|volume| volume.reserved_for() == Some(&key(*ordinal)))
            })
            .collect()
    }
}

#[test]
fn every_order_of_one_uninstall_reserves_every_volume() {
    for seed in 0..200 {
        let (mut world, mut random, mut order) =
            (World::new(), fastrand::Rng::with_seed(seed), [0, 1, 2, 3]);
        random.shuffle(&mut order);
        for object in order {
            if object == 3 {
                world.delete_set()
            } else {
                world.delete_claim(object)
            }
            .pass(random.u64(0..3));
        }
        assert_eq!(world.reserved(), [0, 1, 2], "{order:?}");
    }
}

#[test]
fn claims_may_outlast_their_set_and_the_controller() {
    let mut world = World::new();
    world
        .delete_set()
        .pass(1)
        .restart()
        .skip(86_400)
        .delete_claim(0)
        .delete_claim(1)
        .delete_claim(2)
        .restart();
    assert_eq!(world.reserved(), [0, 1, 2]);
}

#[test]
fn a_volume_that_its_set_outlived_is_stale_even_if_that_was_not_written_in_time() {
    for wait in [World::pass, World::skip] {
        let mut world = World::new();
        wait(world.delete_claim(1), 10)
            .delete_claim(0)
            .delete_claim(2)
            .delete_set();
        assert_eq!(world.reserved(), [0, 2]);

        let mut world = World::new();
        wait(world.delete_claim(0).delete_claim(1).delete_claim(2), 130).delete_set();
        assert_eq!(world.reserved(), [0; 0]);

        let mut world = World::new();
        wait(world.install("first", 2), 1)
            .delete_set()
            .delete_claim(0)
            .delete_claim(1)
            .delete_claim(2);
        assert_eq!(world.reserved(), [0, 1]);
    }
}

#[test]
fn deletions_that_a_stalled_watch_delivers_together_are_judged_by_their_own_times() {
    let mut world = World::new();
    world
        .delete_claim(1)
        .skip(60)
        .delete_set()
        .delete_claim(0)
        .delete_claim(2)
        .skip(1)
        .end_stall();
    assert_eq!(world.reserved(), [0, 2]);

    let mut world = World::new();
    world
        .delete_set()
        .delete_claim(0)
        .delete_claim(1)
        .delete_claim(2)
        .skip(60)
        .end_stall();
    assert_eq!(world.reserved(), [0, 1, 2]);
}

#[test]
fn a_claim_that_is_heard_of_after_its_set_did_not_outlast_it() {
    let mut world = World::new();
    world
        .release(1)
        .pass(60)
        .delete_set()
        .pass(1)
        .delete_claim(0)
        .delete_claim(1)
        .delete_claim(2);
    assert_eq!(world.reserved(), [0, 2]);
}

#[test]
fn what_happened_unseen_is_in_doubt() {
    let mut world = World::new();
    world
        .delete_set()
        .restart()
        .pass(1)
        .delete_claim(0)
        .delete_claim(1)
        .delete_claim(2);
    assert_eq!(world.reserved(), [0; 0]);
}

#[test]
fn a_set_that_is_made_again_around_its_claims_is_their_set() {
    let mut world = World::new();
    world
        .delete_set()
        .pass(1)
        .install("second", 3)
        .pass(1)
        .delete_claim(1)
        .pass(10);
    assert_eq!(world.reserved(), [0; 0]);
}

#[test]
fn a_reservation_that_the_new_set_passes_over_lapses() {
    let mut world = World::new();
    world
        .delete_set()
        .delete_claim(0)
        .delete_claim(1)
        .delete_claim(2)
        .pass(2)
        .install("second", 2)
        .skip(500);
    assert_eq!(world.reserved(), [0, 1, 2]);
    assert_eq!(world.skip(200).reserved(), [0, 1]);
}
