//! Where a provider's credentials come from.
//!
//! The usual chain of sources goes on to the machine's own role whenever one before it fails. That role may be allowed
//! far more than the one that was meant, so it is used only where nothing else was configured.

use std::{
    env,
    fmt::Display,
    fs,
    path::{Path, PathBuf},
};

use reqsign_aws_v4 as aws;
use reqsign_core::{Env, OsEnv, StaticEnv};
use reqsign_google as google;

use super::{
    Failure, Https, is_plain,
    signing::{Signer, context},
};
use crate::telemetry::causes;

/// Each of these shows that credentials were configured, even if it is empty or the others that it needs are missing.
const AWS_VARIABLES: [&str; 9] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_PROFILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_ROLE_ARN",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
];
/// Parts of the keys by which AWS's configuration file gives credentials. One that has only a region gives none.
const AWS_KEYS: [&str; 5] = [
    "access_key",
    "role_arn",
    "credential_",
    "sso_",
    "web_identity",
];
const GOOGLE_VARIABLE: &str = "GOOGLE_APPLICATION_CREDENTIALS";

/// As the AWS CLI finds it: in the variables, in the profile, or else from the metadata server.
pub async fn aws_region(https: &Https) -> Result<String, Failure> {
    let config = aws::SharedConfig::new().with_imds(aws::IMDSv2RegionProvider::new());
    let advice = "no region is known. Set AWS_REGION, such as eu-west-1";
    match config.resolve_region(&context(https)).await {
        Ok(Some(region)) if is_plain(region.trim()) => Ok(region.trim().to_ascii_lowercase()),
        Ok(_) => Err(Failure::Refused(advice.to_owned())),
        Err(error) => Err(Failure::Unavailable(format!(
            "{advice}: {}",
            causes(&error)
        ))),
    }
}

pub fn aws(https: &Https, region: &str) -> Signer<aws::Credential> {
    let (chain, configured) = (aws::DefaultCredentialProvider::builder(), aws_source());
    let chain = match configured {
        Some(_) => chain.no_imds().build(),
        None => chain.build(),
    };
    // AWS's own tools ask the region's token service. reqsign would ask the global one, which some partitions lack.
    let mut envs = OsEnv.vars();
    envs.entry("AWS_STS_REGIONAL_ENDPOINTS".to_owned())
        .or_insert_with(|| "regional".to_owned());
    envs.insert("AWS_REGION".to_owned(), region.to_owned());
    let context = context(https).with_env(StaticEnv {
        home_dir: env::home_dir(),
        envs,
    });
    let signer = aws::RequestSigner::new("ec2", region);
    Signer::new(https, context, chain, signer, announce(configured))
}

/// The variable or the file that configures credentials.
fn aws_source() -> Option<String> {
    let mut variables = AWS_VARIABLES.into_iter();
    if let Some(name) = variables.find(|name| env::var_os(name).is_some()) {
        return Some(name.to_owned());
    }
    let in_home = |name| env::home_dir().map(|home| home.join(".aws").join(name));
    let named = env::var_os("AWS_CONFIG_FILE").map(PathBuf::from);
    let gives_credentials = |file: &PathBuf| match fs::read_to_string(file) {
        Ok(text) => AWS_KEYS.iter().any(|key| text.contains(key)),
        Err(_) => named.is_some() || file.exists(),
    };
    let config = named.clone().or_else(|| in_home("config"));
    let file = in_home("credentials").filter(|file| file.exists());
    let file = file.or(config.filter(gives_credentials));
    file.map(|file| file.display().to_string())
}

pub fn gce(https: &Https) -> Signer<google::Credential> {
    let (context, signer) = (context(https), google::RequestSigner::new("compute"));
    let file = env::var_os(GOOGLE_VARIABLE).map(PathBuf::from);
    let file = file.or_else(gcloud_file);
    let file = file.map(|file| file.display().to_string());
    let name = announce(file.clone());
    match file {
        Some(file) => Signer::new(
            https,
            context,
            google::FileCredentialProvider::new(file),
            signer,
            name,
        ),
        None => Signer::new(
            https,
            context,
            google::VmMetadataCredentialProvider::new(),
            signer,
            name,
        ),
    }
}

/// The token or password in a file, without what editors put around it. It is read for each use, so that it can be replaced.
pub fn secret_in(file: &Path) -> Result<String, Failure> {
    let unusable =
        |cause: &dyn Display| Failure::Refused(format!("cannot use {}: {cause}", file.display()));
    let text = fs::read_to_string(file).map_err(|error| unusable(&error))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(unusable(&"it is empty")),
        secret if secret.contains(char::is_control) => {
            Err(unusable(&"it must hold the secret alone, on one line"))
        }
        secret => Ok(secret.to_owned()),
    }
}

/// What `gcloud auth application-default login` has written, if anything.
fn gcloud_file() -> Option<PathBuf> {
    let directory = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from);
    let directory = directory.or_else(|| Some(env::home_dir()?.join(".config")))?;
    Some(directory.join("gcloud/application_default_credentials.json")).filter(|file| file.exists())
}

/// Logs which source is used, and returns what messages call it.
fn announce(configured: Option<String>) -> String {
    match configured {
        Some(source) => {
            tracing::info!(source, "using the configured credentials");
            source
        }
        None => {
            tracing::warn!(
                "no credentials are configured, so the machine's own role is used, as its metadata server gives it"
            );
            "the metadata server".to_owned()
        }
    }
}
