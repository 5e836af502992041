//! Logs, metrics and health.

mod health;
mod http;
mod logs;
pub mod metrics;

use std::error::Error;

pub use health::Health;
pub use http::{ListenError, serve};
pub use logs::{LogFormat, init_logs};

/// An error and its causes on one line. Some libraries' own text is just "transport error".
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for cause in
        std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string)
    {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
