//! Calls to Cinder's API, with a token from Keystone and at the endpoint that its catalog names.

use std::sync::Arc;

use futures::lock::Mutex;
use http::{Method, Request, Response, StatusCode, Uri, header::CONTENT_TYPE};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::config::Cloud;
use crate::enlarge::provider::{Failure, Https, https, is_plain};

/// The first that extends a volume which is in use.
const MICROVERSION: &str = "volume 3.42";
/// Cinder's official type in a catalog, and then its older ones.
const SERVICE_TYPES: [&str; 4] = ["block-storage", "volumev3", "block-store", "volume"];

#[derive(Default)]
pub struct Api {
    session: Mutex<Option<Arc<Session>>>,
}

struct Session {
    https: Https,
    token: String,
    /// Up to and including the version, and the project if it has one.
    endpoint: String,
}

#[derive(Deserialize)]
struct Issued {
    token: Token,
}

#[derive(Deserialize)]
struct Token {
    project: Project,
    #[serde(default)]
    catalog: Vec<Service>,
}

#[derive(Deserialize)]
struct Project {
    id: String,
}

#[derive(Deserialize)]
struct Service {
    r#type: String,
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region_id: Option<String>,
    url: String,
}

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Failure> {
        let reply = self.send(Method::GET, path, None).await?;
        serde_json::from_str(succeeded(&reply)?).map_err(https::garbled)
    }

    /// Every page of the list at `path`, whose items stand under `key`. Calls never go to a host that a reply links to.
    pub async fn list<T: DeserializeOwned>(
        &self,
        path: &str,
        key: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, Failure> {
        let (mut all, mut marker) = (Vec::new(), None::<String>);
        loop {
            let after = marker.as_deref().map(|id| ("marker", id));
            let query = https::form(&Vec::from_iter(query.iter().copied().chain(after)));
            let page: Value = self.get(&format!("{path}?{query}")).await?;
            all.extend(Vec::<T>::deserialize(&page[key]).map_err(https::garbled)?);
            let mut links = page[format!("{key}_links")]
                .as_array()
                .into_iter()
                .flatten();
            let last = page[key]
                .as_array()
                .and_then(|items| items.last()?["id"].as_str());
            match last.filter(|_| links.any(|link| link["rel"] == "next")) {
                Some(id) => marker = Some(id.to_owned()),
                None => return Ok(all),
            }
        }
    }

    /// A token may expire or be revoked at any time, so a request that is refused for it is sent again with a new one.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> Result<Response<String>, Failure> {
        let session = self.session(None).await?;
        let reply = session.send(method.clone(), path, body.as_ref()).await?;
        if reply.status() != StatusCode::UNAUTHORIZED {
            return Ok(reply);
        }
        let session = self.session(Some(&session)).await?;
        session.send(method, path, body.as_ref()).await
    }

    /// The settings are read for each new session, so that the credentials can be replaced.
    async fn session(&self, spent: Option<&Arc<Session>>) -> Result<Arc<Session>, Failure> {
        let mut kept = self.session.lock().await;
        kept.take_if(|kept| spent.is_some_and(|spent| Arc::ptr_eq(kept, spent)));
        if let Some(session) = &*kept {
            return Ok(session.clone());
        }
        let cloud = Cloud::load().map_err(Failure::Refused)?;
        Ok(kept.insert(Arc::new(Session::open(&cloud).await?)).clone())
    }
}

impl Session {
    async fn open(cloud: &Cloud) -> Result<Self, Failure> {
        let url = cloud.require(&["auth_url"]).map_err(Failure::Refused)?;
        let url = url.trim_end_matches('/').trim_end_matches("/v3");
        let is_encrypted = is_https(url);
        if !is_encrypted {
            tracing::warn!(
                "the auth_url of {} is not https, so the credentials travel unencrypted",
                cloud.source
            );
        }
        let https = Https::new(cloud.get(&["cacert"]).map(Into::into));
        let request = Request::post(format!("{url}/v3/auth/tokens"))
            .header(CONTENT_TYPE, "application/json")
            .body(
                cloud
                    .credentials()
                    .map_err(Failure::Refused)?
                    .to_string()
                    .into(),
            )
            .map_err(https::invalid)?;
        let reply = https.call(request).await?;
        // Keystone quotes the parts of a request that it cannot read, and this one holds the secret.
        match reply.status() {
            status if status.is_success() => {}
            status if https::is_outage(status) => {
                return Err(Failure::Unavailable(format!("Keystone answers {status}")));
            }
            status => {
                return Err(Failure::Refused(format!(
                    "Keystone answers {status} to the credentials in {}",
                    cloud.source
                )));
            }
        }
        let token = reply
            .headers()
            .get("x-subject-token")
            .and_then(|value| value.to_str().ok());
        let issued: Issued = serde_json::from_str(reply.body()).map_err(https::garbled)?;
        let endpoint = issued.token.endpoint(cloud).map_err(Failure::Refused)?;
        if is_encrypted && !is_https(&endpoint) {
            return Err(Failure::Refused(format!(
                "Cinder's endpoint {endpoint} is not https, although the auth_url is. Choose another with interface or block_storage_endpoint_override"
            )));
        }
        let token = token
            .ok_or_else(|| https::garbled("it has no token"))?
            .to_owned();
        Ok(Self {
            https,
            token,
            endpoint,
        })
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<String>, Failure> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}/{}", self.endpoint, path.trim_end_matches('?')))
            .header("x-auth-token", &self.token)
            .header("openstack-api-version", MICROVERSION)
            .header(CONTENT_TYPE, "application/json")
            .body(body.map(Value::to_string).unwrap_or_default().into())
            .map_err(https::invalid)?;
        self.https.call(request).await
    }
}

fn is_https(url: &str) -> bool {
    url.parse::<Uri>()
        .is_ok_and(|url| url.scheme_str() == Some("https"))
}

impl Token {
    fn endpoint(&self, cloud: &Cloud) -> Result<String, String> {
        let url = match cloud.get(&["block_storage_endpoint_override"]) {
            Some(url) => url,
            None => self.listed_endpoint(cloud)?,
        };
        let url = url
            .trim_end_matches('/')
            .replace("%(project_id)s", &self.project.id);
        match url.split('/').skip(3).any(|part| part == "v3") {
            true => Ok(url),
            false if is_plain(&self.project.id) => Ok(format!("{url}/v3/{}", self.project.id)),
            false => Err("the token's project has no usable ID".to_owned()),
        }
    }

    fn listed_endpoint(&self, cloud: &Cloud) -> Result<&str, String> {
        let interface = cloud
            .get(&["interface", "endpoint_type"])
            .unwrap_or("public")
            .to_ascii_lowercase();
        let (interface, region) = (
            interface.trim_end_matches("url"),
            cloud.get(&["region_name"]),
        );
        let is_wanted = |endpoint: &&Endpoint| {
            endpoint.interface == interface
                && region.is_none_or(|region| endpoint.region_id.as_deref() == Some(region))
        };
        for kind in SERVICE_TYPES {
            let services = self.catalog.iter().filter(|service| service.r#type == kind);
            let mut found = services
                .flat_map(|service| &service.endpoints)
                .filter(is_wanted);
            let Some(first) = found.next() else { continue };
            if found.any(|other| other.region_id != first.region_id) {
                return Err(format!(
                    "Cinder runs in several regions. Add region_name to {}",
                    cloud.source
                ));
            }
            return Ok(&first.url);
        }
        Err(format!(
            "the catalog has no {interface} endpoint of Cinder in {}. Check interface and region_name in {}",
            region.unwrap_or("any region"),
            cloud.source
        ))
    }
}

/// The reply's body, unless it is an error.
pub fn succeeded(reply: &Response<String>) -> Result<&str, Failure> {
    let status = reply.status();
    if status.is_success() {
        return Ok(reply.body());
    }
    // An error is an object with one key, which names its kind.
    let body: Value = serde_json::from_str(reply.body()).unwrap_or_default();
    let fault = body.as_object().and_then(|fault| fault.values().next());
    let message = fault.and_then(|fault| fault["message"].as_str());
    let words = format!("{status}: {}", message.unwrap_or(reply.body()));
    Err(match status {
        _ if https::is_outage(status) => Failure::Unavailable(words),
        StatusCode::UNAUTHORIZED => Failure::Refused(format!(
            "{words} Keystone took the credentials, so check their access rules, which need Cinder to have a service_type"
        )),
        _ => Failure::Refused(words),
    })
}
