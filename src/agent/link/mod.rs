//! The agent's gRPC: what it reports, what it serves, and what it proves itself with.

pub mod credentials;
pub mod reporter;
pub mod server;
