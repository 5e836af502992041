//! The HTTP client of the built-in providers.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, StatusCode, uri::Scheme};
use http_body_util::{BodyExt, Limited};
use reqwest::{Certificate, Client, ClientBuilder, redirect};
use tokio::sync::OnceCell;
use tower::BoxError;

use super::Failure;
use crate::telemetry::causes;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LARGEST_REPLY: usize = 16 << 20;
/// The headers in which providers take credentials.
const SECRET_HEADERS: [&str; 4] = [
    "authorization",
    "cookie",
    "x-amz-security-token",
    "x-auth-token",
];

/// Its clients are made on first use, so that a missing CA fails a call and not the start of a host's agent.
#[derive(Clone, Debug, Default)]
pub struct Https {
    ca_file: Option<PathBuf>,
    /// It heeds `HTTPS_PROXY` and `NO_PROXY`.
    with_tls: Arc<OnceCell<Client>>,
    /// It takes no proxy. One would read the credentials, and would reach its own metadata server and not this machine's.
    plain: Arc<OnceCell<Client>>,
}

impl Https {
    /// Trusts the certificates in `ca_file` alone, or else the system's.
    pub fn new(ca_file: Option<PathBuf>) -> Self {
        Self {
            ca_file,
            ..Self::default()
        }
    }

    async fn client(&self, has_tls: bool) -> Result<&Client, Failure> {
        let make = async || {
            // A redirect could take the credentials to another host.
            let builder = Client::builder()
                .connect_timeout(CONNECT_TIMEOUT)
                .redirect(redirect::Policy::none());
            let builder = match &self.ca_file {
                _ if !has_tls => builder.no_proxy().tls_certs_only([]),
                None => builder,
                Some(file) => trusting(builder, file).map_err(|error| {
                    Failure::Refused(format!(
                        "cannot use {}: {}",
                        file.display(),
                        causes(&*error)
                    ))
                })?,
            };
            builder
                .build()
                .map_err(|error| Failure::Refused(format!("cannot set up TLS: {}", causes(&error))))
        };
        let cell = if has_tls { &self.with_tls } else { &self.plain };
        cell.get_or_try_init(make).await
    }

    pub async fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, Failure> {
        let client = self
            .client(request.uri().scheme() == Some(&Scheme::HTTPS))
            .await?;
        let response = client.execute(request.try_into().map_err(invalid)?).await;
        let response =
            response.map_err(|error| Failure::Unavailable(causes(&error.without_url())))?;
        let (head, body) = Response::from(response).into_parts();
        let body = Limited::new(body, LARGEST_REPLY).collect().await;
        let body = body.map_err(|error| Failure::Unavailable(causes(&*error)))?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    /// As [`Self::send`], but without the request's credentials, which some servers repeat in an error.
    pub async fn call(&self, request: Request<Bytes>) -> Result<Response<String>, Failure> {
        let secrets = secrets(request.headers());
        let response = self.send(request).await?;
        let is_error = !response.status().is_success();
        Ok(response.map(|body| {
            let text = String::from_utf8_lossy(&body).into_owned();
            let hidden = secrets.iter().filter(|_| is_error);
            hidden.fold(text, |text, secret| text.replace(secret, "(hidden)"))
        }))
    }
}

fn trusting(builder: ClientBuilder, ca_file: &Path) -> Result<ClientBuilder, BoxError> {
    let certificates = Certificate::from_pem_bundle(&fs::read(ca_file)?)?;
    if certificates.is_empty() {
        return Err("it holds no certificate in PEM form".into());
    }
    Ok(builder.tls_certs_only(certificates))
}

/// Every part of the credentials that is long enough to be a key or a token.
fn secrets(headers: &HeaderMap) -> Vec<String> {
    let values = SECRET_HEADERS.map(|name| headers.get(name)?.to_str().ok());
    let parts = values
        .into_iter()
        .flatten()
        .flat_map(|value| value.split([' ', '=', '/', ',', '"']));
    parts
        .filter(|part| part.len() >= 16)
        .map(str::to_owned)
        .collect()
}

/// Whether a status says that the server is away or overloaded, whatever was asked.
pub fn is_outage(status: StatusCode) -> bool {
    status.is_server_error()
        || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
}

pub fn form(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new())
        .extend_pairs(pairs)
        .finish()
}

/// For a successful reply that is not what the API promises. A proxy in between may have made it.
pub fn garbled(error: impl std::fmt::Display) -> Failure {
    Failure::Unavailable(format!("its answer cannot be read: {error}"))
}

/// For a request that cannot be put together.
pub fn invalid(error: impl std::fmt::Display) -> Failure {
    Failure::Refused(format!("the request is invalid: {error}"))
}
