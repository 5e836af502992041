//! Listening and connecting. Without TLS, both are held to loopback addresses.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use hyper_util::rt::TokioIo;
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_util::sync::CancellationToken;
use tonic::{
    service::Routes,
    transport::{Channel, Endpoint, Server, Uri},
};

use super::{GRPC_PORT, tls::ClientTls};

const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(20);
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_HANDSHAKES: usize = 1024;
const MAX_STREAMS_PER_CONNECTION: u32 = 16;

/// Read afresh for each connection, so that certificates are renewed with no restart. Connections
/// are dropped while it is `None`.
pub type ServerTls = watch::Receiver<Option<Arc<ServerConfig>>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not a loopback address, and gRPC without TLS is refused on any other")]
    NotLoopback(String),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Transport(#[from] tonic::transport::Error),
    #[error(transparent)]
    Reflection(#[from] tonic_reflection::server::Error),
}

fn host(url: &Uri) -> &str {
    url.host().unwrap_or_default().trim_matches(['[', ']'])
}

pub fn is_loopback(url: &Uri) -> bool {
    host(url) == "localhost" || host(url).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

pub async fn connect(url: &Uri, tls: Option<ClientTls>) -> Result<Channel, Error> {
    if tls.is_none() && !is_loopback(url) {
        return Err(Error::NotLoopback(url.to_string()));
    }
    // The scheme tells tonic not to add TLS of its own.
    let endpoint = Endpoint::from_shared(format!(
        "http://{}",
        url.authority().map_or("", |authority| authority.as_str())
    ))?
    .connect_timeout(DEADLINE)
    .http2_keep_alive_interval(KEEPALIVE_INTERVAL)
    .keep_alive_timeout(DEADLINE);
    let Some((config, name)) = tls else {
        return Ok(endpoint.connect().await?);
    };
    let connector = tower::service_fn(move |url: Uri| {
        let (config, name) = (config.clone(), name.clone());
        async move {
            let socket =
                TcpStream::connect((host(&url), url.port_u16().unwrap_or(GRPC_PORT))).await?;
            socket.set_nodelay(true)?;
            TlsConnector::from(config)
                .connect(name, socket)
                .await
                .map(TokioIo::new)
        }
    });
    Ok(endpoint.connect_with_connector(connector).await?)
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<ServerTls>,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: SocketAddr, tls: Option<ServerTls>) -> Result<Self, Error> {
        if tls.is_none() && !address.ip().is_loopback() {
            return Err(Error::NotLoopback(address.to_string()));
        }
        let socket = TcpListener::bind(address)
            .await
            .map_err(|error| Error::Listen(address, error))?;
        let address = socket
            .local_addr()
            .map_err(|error| Error::Listen(address, error))?;
        Ok(Self {
            socket,
            tls,
            address,
        })
    }

    /// Serves `routes`, which hold the service called `name`, with standard health and reflection.
    pub async fn serve(
        self,
        name: &str,
        routes: Routes,
        shutdown: CancellationToken,
    ) -> Result<(), Error> {
        let (reporter, health) = tonic_health::server::health_reporter();
        reporter
            .set_service_status(name, tonic_health::ServingStatus::Serving)
            .await;
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
                .with_service_name(name)
                .with_service_name("grpc.health.v1.Health")
        };
        let routes = routes
            .add_service(health)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?);
        let server = Server::builder()
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .http2_keepalive_interval(Some(KEEPALIVE_INTERVAL))
            .http2_keepalive_timeout(Some(DEADLINE))
            .add_routes(routes);
        let sockets = futures::stream::unfold(self.socket, async |listener| {
            Some((accept(&listener).await, listener))
        });
        let Some(tls) = self.tls else {
            return Ok(server
                .serve_with_incoming_shutdown(sockets.map(io::Result::Ok), shutdown.cancelled())
                .await?);
        };
        let handshakes = sockets.map(move |socket| {
            let config = tls.borrow().clone();
            async move {
                let shaken =
                    tokio::time::timeout(DEADLINE, TlsAcceptor::from(config?).accept(socket))
                        .await
                        .ok()?;
                shaken
                    .inspect_err(|error| tracing::debug!(%error, "TLS handshake refused"))
                    .ok()
            }
        });
        let secured = handshakes
            .buffer_unordered(MAX_HANDSHAKES)
            .filter_map(std::future::ready)
            .map(io::Result::Ok);
        Ok(server
            .serve_with_incoming_shutdown(secured, shutdown.cancelled())
            .await?)
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener
            .accept()
            .await
            .and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket))
        {
            Ok(socket) => return socket,
            // Out of descriptors, most likely: wait for some to close.
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}
