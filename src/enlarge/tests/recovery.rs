//! Crashes, lost records and wrong clocks. After each the disk goes on by itself, and nothing is bought twice.

use super::*;
use crate::model::fact::enlarger::Allowance;

const DAY: Duration = Duration::from_secs(24 * 3600);
const ONCE_IN_AN_HOUR: Budget = Budget {
    changes: 1,
    window: Duration::from_secs(3600),
    pause: Duration::ZERO,
};

fn with_snapshots() -> World {
    World::new(&format!("{MAY_FILL} snapshot-first=true"), 10)
}

#[test]
fn a_crash_at_any_write_or_call_is_billed_once_whether_or_not_the_record_is_then_deleted() {
    let at_writes = (0..8).map(|count| (Some(count), None));
    let at_calls = ["snapshot", "enlarge"].map(|call| (None, Some(call)));
    for (write, call) in at_writes.chain(at_calls) {
        for is_deleted in [false, true] {
            let world = with_snapshots();
            world.store.writes_before_crash.set(write);
            world.cloud.hangs_after.set(call);
            world.ask(10, 15);
            assert_eq!(world.run(&world.start(), MINUTE), Err(Crashed));
            if is_deleted {
                world.change(|node| node.records.clear());
            }
            world.run(&world.start(), MINUTE * 2).unwrap();

            let spent = world
                .store
                .ledger
                .borrow()
                .value
                .as_ref()
                .unwrap()
                .spent(Allowance::Autogrow);
            assert_eq!(
                (&*world.bill(), world.consented_size(), spent),
                ("snapshot, 15 GiB", Some(15), gib(5)),
                "{write:?} {call:?} {is_deleted}"
            );
        }
    }
}

#[test]
fn a_record_that_is_deleted_once_the_node_has_the_space_takes_neither_consent_nor_budget_with_it() {
    let world = World::new(MAY_FILL, 10);
    world.cloud.budget.set(Some(ONCE_IN_AN_HOUR));
    world.ask(10, 15);
    world.run_briefly();
    world.measure();
    world.change(|node| node.records.clear());
    world.run_briefly();
    assert_eq!(world.consented_size(), Some(15));

    world.ask(15, 20);
    world.run_briefly();
    assert_eq!(
        (world.answer().stage, &*world.bill()),
        (Some(Progress::BudgetSpent), "15 GiB")
    );
}

#[test]
fn a_call_that_may_be_under_way_is_not_repeated_until_its_time_is_up() {
    let world = World::new(MAY_FILL, 10);
    world.cloud.hangs_after.set(Some("enlarge"));
    world.ask(10, 15);
    assert_eq!(world.run(&world.start(), MINUTE), Err(Crashed));
    world.cloud.size.set(gib(10));

    let second = world.start();
    world.run(&second, Duration::from_secs(55)).unwrap();
    assert_eq!(
        (world.answer().stage, &*world.bill()),
        (Some(Progress::Enlarging), "15 GiB")
    );
    world.run(&second, Duration::from_secs(10)).unwrap();
    assert_eq!(world.cloud.size.get(), gib(15));
}

#[test]
fn a_hold_for_too_many_snapshots_ends_within_minutes_of_their_deletion_however_long_it_has_lasted()
{
    let world = with_snapshots();
    world
        .cloud
        .snapshots
        .replace(["a", "b"].map(str::to_owned).into());
    world.ask(10, 15);
    let enlarger = world.start();
    world.run(&enlarger, MINUTE * 20).unwrap();
    assert_eq!(
        (world.answer().stage, &*world.bill()),
        (Some(Progress::LimitReached), "")
    );

    world.cloud.snapshots.borrow_mut().remove("a");
    world
        .run(&enlarger, MINUTE * 2 + Duration::from_secs(3))
        .unwrap();
    assert_eq!(world.bill(), "snapshot, 15 GiB");
}

#[test]
fn what_a_clock_wrote_that_ran_a_year_ahead_counts_from_now() {
    // The second purchase waits for the provider's budget in one case, and for the day's allowance in the other.
    for (budget, size, stage, wait) in [
        (
            Some(ONCE_IN_AN_HOUR),
            50,
            Progress::BudgetSpent,
            ONCE_IN_AN_HOUR.window,
        ),
        (None, 140, Progress::DailyLimitReached, DAY),
    ] {
        let world = World::new("enlarge=true max-size=500Gi autogrow=true", 40);
        world.cloud.budget.set(budget);
        let (enlarger, true_time) = (world.start(), world.store.now.get());
        world.wait(DAY * 365);
        for (from, to) in [(40, size), (size, size + 5)] {
            world.measure();
            world.ask(from, to);
            world.run(&enlarger, MINUTE).unwrap();
        }

        world.store.now.set(true_time);
        world.run(&enlarger, MINUTE).unwrap();
        assert_eq!(
            (world.answer().stage, world.cloud.size.get()),
            (Some(stage), gib(size))
        );
        world.wait(wait);
        world.run(&enlarger, MINUTE).unwrap();
        assert!(world.cloud.size.get() > gib(size), "{stage:?}");
    }
}

#[test]
fn a_store_whose_writes_outlast_a_reading_still_lets_the_call_be_made() {
    let world = with_snapshots();
    world.store.write_time.set(Duration::from_secs(3));
    world.ask(10, 15);
    world.run(&world.start(), MINUTE * 2).unwrap();
    assert_eq!(world.bill(), "snapshot, 15 GiB");
}

#[test]
fn a_refusal_holds_although_the_clock_was_set_back_after_the_start() {
    let world = World::new(MAY_FILL, 10);
    let enlarger = world.start();
    world.store.now.set(world.store.now.get() - DAY);
    world.cloud.size.set(gib(1));
    world.ask(10, 15);
    world.run(&enlarger, MINUTE).unwrap();
    let holds = world.change(|node| {
        Vec::from_iter(
            node.readable_records()
                .map(|record| record.hold.as_ref().unwrap().repeats),
        )
    });
    assert_eq!(holds, [0]);
}
