//! Delays between attempts.

use std::time::Duration;

/// Doubles from `first` to `longest`, with jitter so that a fleet does not retry in step.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    next: Duration,
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { first, longest, next: first }
    }

    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = (delay * 2).min(self.longest);
        jittered(delay)
    }

    pub fn reset(&mut self) {
        self.next = self.first;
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
