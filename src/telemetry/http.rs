//! `/healthz`, `/readyz` and `/metrics`.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

use super::Health;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {0}: {1}")]
pub struct ListenError(SocketAddr, io::Error);

/// Binds now, and serves in the background until the process ends.
pub async fn serve(
    address: SocketAddr,
    health: Health,
    registry: Registry,
) -> Result<(), ListenError> {
    let listener = TcpListener::bind(address)
        .await
        .map_err(|error| ListenError(address, error))?;
    tracing::info!(address = %listener.local_addr().unwrap_or(address), "serving health and metrics");
    let probe = |check: fn(&Health) -> bool, failure: &'static str| {
        let health = health.clone();
        get(async move || {
            if check(&health) {
                (StatusCode::OK, "ok\n")
            } else {
                (StatusCode::SERVICE_UNAVAILABLE, failure)
            }
        })
    };
    let registry = Arc::new(registry);
    let metrics = async move || {
        let mut text = String::new();
        encode(&mut text, &registry)
            .map(|()| ([(CONTENT_TYPE, OPEN_METRICS)], text))
            .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
    };
    let routes = Router::new()
        .route(
            "/healthz",
            probe(Health::is_alive, "the main loop is stuck\n"),
        )
        .route("/readyz", probe(Health::is_ready, "not ready\n"))
        .route("/metrics", get(metrics));
    tokio::spawn(async move { axum::serve(listener, routes).await });
    Ok(())
}
