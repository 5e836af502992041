//! Takes the samples of all resting volumes in rounds, on one thread. Waking a task and a thread for
//! each would cost many times what the samples do.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    board::Entry,
    context::{Context, until},
    error::Error,
    handle::Handle,
};
use crate::{host::Host, policy::SHORTEST_PAUSE};

/// A thread that has not finished by then gets a helper, so that a sample which hangs holds up no other.
const TURN: Duration = Duration::from_millis(20);
/// A sample that takes longer is left to its volume's worker to wait for, and to report.
const SLOW: Duration = Duration::from_secs(1);

/// The volumes of one round that no thread has taken yet.
type Round = Mutex<Vec<Arc<Handle>>>;

pub async fn run(context: Arc<Context>) -> Result<(), Error> {
    let mut next_round = Instant::now();
    loop {
        let next_sample = |entry: &Entry| entry.worker.next_sample();
        let earliest = context
            .board
            .entries()
            .values()
            .filter_map(next_sample)
            .min();
        // The least pause between rounds has no timer of its own, since waking the process costs as much as many samples.
        let start = earliest.map(|due| due.max(next_round).into());
        tokio::select! {
            () = context.sample_scheduled.notified() => continue,
            () = until(start) => {}
        }
        // Those that would be due before the next round are taken early, and never late.
        next_round = Instant::now() + SHORTEST_PAUSE;
        let due = context
            .board
            .entries()
            .values()
            .filter(|entry| next_sample(entry).is_some_and(|due| due < next_round))
            .map(|entry| entry.worker.clone())
            .collect();
        take_round(&context, Arc::new(Mutex::new(due))).await;
    }
}

async fn take_round(context: &Arc<Context>, round: Arc<Round>) {
    while !round.lock().is_empty() {
        let in_hand = Arc::new(Mutex::new(None));
        let (host, round, noted) = (context.host.clone(), round.clone(), in_hand.clone());
        let mut thread = tokio::task::spawn_blocking(move || {
            while let Some(volume) = { round.lock().pop() } {
                *noted.lock() = Some(volume.clone());
                sample(&host, &volume);
            }
        });
        let hand_over = move || in_hand.lock().take().map(|volume| volume.wake.notify_one());
        match timeout(TURN, &mut thread).await {
            Ok(Ok(())) => {}
            Ok(Err(_panic)) => drop(hand_over()),
            Err(_) => {
                let context = context.clone();
                tokio::spawn(async move {
                    match timeout(SLOW, thread).await {
                        // The next round may have been planned without this volume.
                        Ok(Ok(())) => context.sample_scheduled.notify_one(),
                        _ => drop(hand_over()),
                    }
                });
            }
        }
    }
}

fn sample(host: &Host, volume: &Handle) {
    // Whoever is measuring the volume may be stuck, and the worker can tell.
    let Ok(_turn) = volume.measuring.try_acquire() else {
        if let Some(sampler) = volume.resting_sampler.lock().as_mut() {
            sampler.next_sample = None;
        }
        return volume.wake.notify_one();
    };
    let resting = volume.resting_sampler.lock().take();
    let Some((mut sampler, job)) = resting.zip(volume.job()) else {
        return;
    };
    let calls_for_pass = sampler.between_passes(host, &job);
    *volume.resting_sampler.lock() = Some(sampler);
    if calls_for_pass {
        volume.wake.notify_one();
    }
}
