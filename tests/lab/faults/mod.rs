//! A seeded campaign: volumes grow under checksummed writes while everything around them fails.
//!
//! `tests/run` has a short one, and `tests/faults` a long one. The seed fixes the faults, but not their timing.

mod campaign;
mod daemons;
mod disk;
mod link;
mod storage;
mod table;
mod truth;
mod volume;
mod write_cache;
mod write_log;

use std::thread;

use self::campaign::{Campaign, Counts};
use crate::harness::{Lab, cluster::Cluster};

/// Scripts in that lab can then source `./stack.sh`.
fn install_functions(lab: &Lab) {
    lab.sh(concat!(
        "cat >stack.sh <<'END'\n",
        include_str!("stack.sh"),
        "END"
    ));
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("VOLGROW_FAULT_{name}")).map_or(default, |text| text.parse().unwrap())
}

/// Shares the rounds out among several nodes, each with a cluster of its own, since a round mostly waits.
fn run(place: &str, rounds: u64, nodes: u64, on_node: fn(&Cluster, u64, u64) -> Counts) {
    let (seed, mut all) = (setting("SEED", 1), Counts::default());
    thread::scope(|scope| {
        let start = |node| {
            let (seed, rounds) = (seed * 100 + node, rounds.div_ceil(nodes));
            scope.spawn(move || on_node(&Cluster::new(Some("auto")), seed, rounds))
        };
        for node in (0..nodes).map(start).collect::<Vec<_>>() {
            let Counts { totals, longest } = node.join().unwrap();
            totals
                .iter()
                .for_each(|(what, count)| all.add(what, *count));
            longest
                .into_iter()
                .for_each(|(what, took)| all.note_time(what, took));
        }
    });
    println!("\nSeed {seed}, {place}: {all:#?}");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn on_loop_devices() {
    let on_node = |cluster: &Cluster, seed, rounds| Campaign::run(cluster, None, seed, rounds);
    run(
        "on loop devices",
        setting("ROUNDS", 12),
        setting("NODES", 1),
        on_node,
    );
}

#[test]
#[ignore = "needs root: run tests/faults"]
fn in_guests() {
    let on_node =
        |cluster: &Cluster, seed, rounds| Campaign::run(cluster, Some(&Lab::guest()), seed, rounds);
    run(
        "in guests",
        setting("GUEST_ROUNDS", 1),
        setting("GUESTS", 1),
        on_node,
    );
}
