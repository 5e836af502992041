//! Configured credentials that fail never give way to the machine's own role.
//!
//! Each case has a server of its own on loopback, which is its metadata server and its cloud.

use std::thread;

use serde_json::json;

use super::proxy::{Proxy, Reply, Request};
use crate::harness::Lab;

fn answer(request: &Request) -> Reply {
    let role = json!({
        "Code": "Success", "AccessKeyId": "dummy", "SecretAccessKey": "dummy", "Token": "dummy", "Expiration": "2099-01-01T00:00:00Z",
        "access_token": "dummy", "expires_in": 3600,
    });
    let body = match request.path.as_str() {
        "/" => "<R><volumeSet/></R>".to_owned(),
        "/latest/api/token" | "/latest/meta-data/iam/security-credentials/" => "dummy".to_owned(),
        path if path.starts_with("/compute/v1") => "{}".to_owned(),
        _ => role.to_string(),
    };
    (200, body)
}

/// Runs an enlarger after the script `setup`, in a bare environment with `variables`. It ends at the latest for want of a
/// cluster. Returns what it said, and whether it asked for the machine's role.
fn start(provider: &str, setup: &str, variables: &str) -> (String, bool) {
    let (lab, server) = (Lab::here(), Proxy::start(None, answer));
    let output = lab.try_sh(&format!(
        "{setup}
        timeout 60 env -i PATH=\"$PATH\" HOME=$PWD KUBECONFIG=none AWS_REGION=us-east-1 AWS_ENDPOINT_URL=http://{0} AWS_ENDPOINT_URL_STS=http://{0} \\
            AWS_EC2_METADATA_SERVICE_ENDPOINT=http://{0} GCE_METADATA_HOST={0} {variables} \\
            volgrow enlarger --provider {provider} --max-disk-size 1Gi --gce-project lab --gce-url http://{0}/compute/v1",
        server.address
    ));
    let asked = ["/latest/", "/computeMetadata/"].map(|path| server.passed(path).len());
    (output.stdout + &output.stderr, asked != [0, 0])
}

#[test]
#[ignore = "needs root: run tests/run"]
fn configured_credentials_that_are_missing_or_wrong_end_the_enlarger_and_are_named() {
    let gcloud = "mkdir -p .config/gcloud; echo nonsense >.config/gcloud/application_default_credentials.json";
    let cases = [
        ("aws", "", "AWS_ACCESS_KEY_ID=dummy", "AWS_ACCESS_KEY_ID"),
        ("aws", "", "AWS_PROFILE=misspelt", "AWS_PROFILE"),
        (
            "aws",
            "",
            "AWS_SHARED_CREDENTIALS_FILE=missing",
            "AWS_SHARED_CREDENTIALS_FILE",
        ),
        ("aws", "", "AWS_CONFIG_FILE=missing", "missing"),
        (
            "aws",
            "",
            "AWS_WEB_IDENTITY_TOKEN_FILE=missing",
            "AWS_WEB_IDENTITY_TOKEN_FILE",
        ),
        (
            "aws",
            "mkdir .aws; echo '[other]' >.aws/credentials",
            "",
            ".aws/credentials",
        ),
        (
            "gce",
            "",
            "GOOGLE_APPLICATION_CREDENTIALS=missing.json",
            "missing.json",
        ),
        (
            "gce",
            "echo {} >key.json",
            "GOOGLE_APPLICATION_CREDENTIALS=key.json",
            "key.json",
        ),
        ("gce", gcloud, "", "application_default_credentials.json"),
    ];
    // Each tries for some seconds before it gives up, so they run together.
    thread::scope(|scope| {
        for (provider, setup, variables, source) in cases {
            scope.spawn(move || {
                let (said, has_asked) = start(provider, setup, variables);
                assert!(!has_asked, "{source}: {said}");
                let (_, cause) = said.split_once("cannot use the provider").unwrap();
                assert!(cause.contains(source), "{said}");
            });
        }
    });
}

#[test]
#[ignore = "needs root: run tests/run"]
fn with_no_credentials_configured_the_machines_role_is_used_and_that_is_logged() {
    let only_a_region = r"mkdir .aws; printf '[default]\nregion = us-east-1\n' >.aws/config";
    for (provider, setup) in [("aws", only_a_region), ("gce", "")] {
        let (said, has_asked) = start(provider, setup, "");
        assert!(
            has_asked && said.contains("the machine's own role is used"),
            "{said}"
        );
        assert!(!said.contains("cannot use the provider"), "{said}");
    }
}
