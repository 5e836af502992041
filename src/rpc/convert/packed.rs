//! A report as a coordinator keeps it. It has one for each volume in the cluster, and seldom reads it again.

use std::time::SystemTime;

use prost::Message;

use crate::{model::Report, rpc::v1};

/// The wire's encoding takes about a quarter of the memory of a [`Report`].
pub struct PackedReport {
    encoded: Box<[u8]>,
    /// The coordinator may have moved this to a time that the wire cannot hold.
    observed_at: SystemTime,
}

impl From<&Report> for PackedReport {
    fn from(report: &Report) -> Self {
        let volume = v1::Volume {
            observed_at_unix_ms: 0,
            ..report.into()
        };
        Self {
            encoded: volume.encode_to_vec().into(),
            observed_at: report.observed_at,
        }
    }
}

impl PackedReport {
    /// A report that came from the wire comes out as it went in, which the fuzzer checks.
    pub fn unpack(&self) -> Option<Report> {
        let volume = v1::Volume::decode(&*self.encoded).ok()?;
        Some(Report {
            observed_at: self.observed_at,
            ..volume.try_into().ok()?
        })
    }
}
