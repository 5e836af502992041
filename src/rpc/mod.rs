//! gRPC: the generated code, checked conversions to and from the model, and the transport.

mod convert;
mod transport;

pub use convert::InvalidMessage;
pub use transport::{Error, Listener, Transport};

#[allow(missing_docs, clippy::all)]
pub mod v1 {
    tonic::include_proto!("volgrow.v1");
}

pub const MOST_VOLUMES_PER_NODE: usize = 10_000;
pub const LARGEST_REQUEST: usize = 4 << 20;
