//! Flag values that several commands take.

use std::{net::SocketAddr, time::Duration};

use tonic::transport::Uri;

/// Also takes an IPv4 address in brackets, so that a manifest can write `[$(POD_IP)]:7460` for either family.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let bare = || text.replace(['[', ']'], "").parse().map(SocketAddr::V4);
    text.parse()
        .or_else(|_| bare())
        .map_err(|_| "write it as IP:PORT, such as 127.0.0.1:7460")
}

pub fn url(text: &str) -> Result<Uri, &'static str> {
    let is_complete =
        |url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some();
    text.parse()
        .ok()
        .filter(is_complete)
        .ok_or("write it as http://HOST:PORT or https://HOST:PORT")
}

pub fn period(text: &str) -> Result<Duration, String> {
    let period = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_millis(100)..=Duration::from_secs(365 * 24 * 3600);
    allowed
        .contains(&period)
        .then_some(period)
        .ok_or_else(|| "must be between 100ms and a year".to_owned())
}
