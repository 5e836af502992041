//! Grows every layer under a Kubernetes volume when its disk is enlarged.
//!
//! The interface is the command line; `docs/architecture.md` describes the parts.

mod agent;
mod cli;
mod cluster;
mod coordinator;
mod grow;
mod host;
mod model;
mod plan;
mod rpc;
mod telemetry;

pub use cli::main;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
