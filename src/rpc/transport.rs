//! Listening and connecting.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::{
    service::Routes,
    transport::{Channel, Endpoint, Server, Uri, server::TcpIncoming},
};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
const KEEPALIVE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--insecure-loopback is refused, because {0} is not a loopback address")]
    NotLoopback(String),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
}

#[derive(Clone)]
pub enum Transport {
    /// No encryption and no authentication, and so nothing but loopback addresses.
    InsecureLoopback,
}

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
}

impl Transport {
    pub fn check_address(&self, address: SocketAddr) -> Result<(), Error> {
        address.ip().is_loopback().then_some(()).ok_or_else(|| Error::NotLoopback(address.to_string()))
    }

    pub fn check_url(&self, url: &Uri) -> Result<(), Error> {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        is_loopback.then_some(()).ok_or_else(|| Error::NotLoopback(url.to_string()))
    }

    pub async fn listen(&self, address: SocketAddr) -> Result<Listener, Error> {
        self.check_address(address)?;
        let socket = TcpListener::bind(address).await.map_err(|error| Error::Listen(address, error))?;
        let address = socket.local_addr().map_err(|error| Error::Listen(address, error))?;
        tracing::info!(%address, "serving gRPC");
        Ok(Listener { socket, address })
    }

    pub async fn connect(&self, url: Uri) -> Result<Channel, Error> {
        self.check_url(&url)?;
        let endpoint = Endpoint::from(url)
            .connect_timeout(Duration::from_secs(10))
            .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
            .keep_alive_timeout(KEEPALIVE_TIMEOUT);
        Ok(endpoint.connect().await?)
    }
}

impl Listener {
    /// Serves `routes`, which hold the service called `name`, with standard health and reflection.
    pub async fn serve(self, name: &str, routes: Routes, shutdown: CancellationToken) -> Result<(), Error> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter.set_service_status(name, tonic_health::ServingStatus::Serving).await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(name)
                .with_service_name("grpc.health.v1.Health")
        };
        let routes =
            routes.add_service(health).add_service(reflection().build_v1()?).add_service(reflection().build_v1alpha()?);
        let server = Server::builder()
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(KEEPALIVE_TIMEOUT))
            .add_routes(routes);
        let incoming = TcpIncoming::from(self.socket).with_nodelay(Some(true));
        Ok(server.serve_with_incoming_shutdown(incoming, shutdown.cancelled()).await?)
    }
}
