//! Delays between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Doubles from a first delay to a longest one, and can start over.
#[derive(Debug)]
pub struct Backoff {
    builder: ExponentialBuilder,
    delays: ExponentialBackoff,
}

impl Backoff {
    pub fn new(first: Duration, longest: Duration) -> Self {
        let builder = ExponentialBuilder::new()
            .with_min_delay(first)
            .with_max_delay(longest)
            .without_max_times();
        Self {
            builder,
            delays: builder.build(),
        }
    }

    /// The next delay, with jitter so that a fleet does not retry in step.
    pub fn next_delay(&mut self) -> Duration {
        jittered(self.next_exact_delay())
    }

    pub fn next_exact_delay(&mut self) -> Duration {
        self.delays
            .next()
            .expect("the number of delays has no limit")
    }

    pub fn reset(&mut self) {
        self.delays = self.builder.build();
    }
}

/// Between 75% and 125% of `delay`.
pub fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(0.75 + fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_cap_and_starts_over() {
        let mut backoff = Backoff::new(Duration::from_secs(4), Duration::from_secs(16));
        for seconds in [4, 8, 16, 16] {
            assert!((seconds * 3 / 4..=seconds * 5 / 4).contains(&backoff.next_delay().as_secs()));
        }
        backoff.reset();
        assert!(backoff.next_delay() <= Duration::from_secs(5));
    }
}
