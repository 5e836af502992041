//! Calls to EC2's Query API: where they go, how they are signed, and what their errors mean.

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use reqsign_aws_v4::Credential;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::sync::OnceCell;

use crate::{
    enlarge::provider::{Failure, Https, credentials, https, signing::Signer},
    model::text::sha256,
};

const API_VERSION: &str = "2016-11-15";
/// The partitions whose hosts are not under `amazonaws.com`, each by how the names of its regions begin.
const DOMAINS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("us-isof-", "csp.hci.ic.gov"),
];

pub struct Api {
    https: Https,
    /// In place of the region's own.
    endpoint: Option<String>,
    /// It is found on first use, since that may take the metadata server.
    region: OnceCell<Region>,
}

struct Region {
    endpoint: String,
    signer: Signer<Credential>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ErrorReply {
    /// EC2 has this level, and the services that check a signature for it do not.
    errors: Option<Box<ErrorReply>>,
    error: Option<Fault>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fault {
    code: String,
    #[serde(default)]
    message: String,
}

impl Api {
    pub fn new(https: Https, endpoint: Option<String>) -> Self {
        Self {
            https,
            endpoint,
            region: OnceCell::new(),
        }
    }

    async fn find_region(&self) -> Result<Region, Failure> {
        let name = credentials::aws_region(&self.https).await?;
        let partition = DOMAINS.iter().find(|(start, _)| name.starts_with(start));
        let domain = partition.map_or("amazonaws.com", |(_, domain)| domain);
        Ok(Region {
            endpoint: self
                .endpoint
                .clone()
                .unwrap_or_else(|| format!("https://ec2.{name}.{domain}/")),
            signer: credentials::aws(&self.https, &name),
        })
    }

    pub async fn call<T: DeserializeOwned>(
        &self,
        action: &str,
        parameters: &[(&str, &str)],
    ) -> Result<T, Failure> {
        let region = self.region.get_or_try_init(|| self.find_region()).await?;
        let body =
            https::form(&[&[("Action", action), ("Version", API_VERSION)], parameters].concat());
        let request = Request::post(&region.endpoint)
            .header(
                CONTENT_TYPE,
                "application/x-www-form-urlencoded; charset=utf-8",
            )
            .header("x-amz-content-sha256", sha256(&body))
            .body(body.into())
            .map_err(https::invalid)?;
        let reply = region.signer.call(request, is_rejected).await?;
        if !reply.status().is_success() {
            return Err(failure(reply.status(), reply.body()));
        }
        quick_xml::de::from_str(reply.body()).map_err(https::garbled)
    }
}

fn is_rejected(reply: &Response<String>) -> bool {
    const CODES: [&str; 4] = [
        "AuthFailure",
        "ExpiredToken",
        "InvalidClientTokenId",
        "RequestExpired",
    ];
    !reply.status().is_success() && CODES.contains(&&*fault(reply.status(), reply.body()).code)
}

fn fault(status: StatusCode, body: &str) -> Fault {
    let reply = quick_xml::de::from_str::<ErrorReply>(body).ok();
    let fault = reply.and_then(|reply| reply.errors.map_or(reply.error, |inner| inner.error));
    fault.unwrap_or_else(|| Fault {
        code: status.to_string(),
        message: body.to_owned(),
    })
}

pub fn failure(status: StatusCode, body: &str) -> Failure {
    let Fault { code, message } = fault(status, body);
    let words = format!("{code}: {message}");
    match code.as_str() {
        "VolumeModificationRateExceeded" => Failure::BudgetSpent(words),
        "RequestLimitExceeded"
        | "Throttling"
        | "IncorrectModificationState"
        | "IncorrectState"
        | "RequestExpired"
        | "SnapshotCreationPerVolumeRateExceeded"
        | "ConcurrentSnapshotLimitExceeded" => Failure::Unavailable(words),
        _ if https::is_outage(status) => Failure::Unavailable(words),
        _ => Failure::Refused(words),
    }
}
