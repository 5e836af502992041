//! Where a cloud's credentials come from.
//!
//! The usual chain of sources goes on to the machine's own role whenever one before it fails. That role may be allowed
//! far more than the one that was meant, so it is used only where nothing else was configured.

use std::{env, fs, path::PathBuf};

use reqsign_aws_v4 as aws;
use reqsign_google as google;

use super::{
    Https,
    signing::{Signer, context},
};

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

pub fn aws(https: &Https, region: &str) -> Signer<aws::Credential> {
    let (chain, configured) = (aws::DefaultCredentialProvider::builder(), aws_source());
    let chain = match configured {
        Some(_) => chain.no_imds().build(),
        None => chain.build(),
    };
    let signer = aws::RequestSigner::new("ec2", region);
    Signer {
        signer: reqsign_core::Signer::new(context(https), chain, signer),
        source: announce(configured),
    }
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
    Signer {
        signer: match &file {
            Some(file) => {
                let source = google::FileCredentialProvider::new(file);
                reqsign_core::Signer::new(context, source, signer)
            }
            None => {
                let source = google::VmMetadataCredentialProvider::new();
                reqsign_core::Signer::new(context, source, signer)
            }
        },
        source: announce(file),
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
