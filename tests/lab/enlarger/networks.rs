//! Which hosts are called, and how. A proxy of the test's own is told each host's name, and connects to none.

use super::{proxy::Proxy, servers::make_certificates};
use crate::harness::{Lab, Output};

/// What `doctor` says of AWS, with nothing but these variables.
fn doctor(lab: &Lab, variables: &str) -> Output {
    lab.try_sh(&format!("env -i PATH=\"$PATH\" HOME=$PWD AWS_EC2_METADATA_DISABLED=true {variables} volgrow doctor --state-dir . /nonexistent --provider aws --max-disk-size 1Ti"))
}

const KEYS: &str = "AWS_ACCESS_KEY_ID=dummy AWS_SECRET_ACCESS_KEY=dummy";

#[test]
#[ignore = "needs root: run tests/run"]
fn aws_is_called_at_its_regions_own_hosts_through_the_proxy() {
    let lab = Lab::here();
    lab.sh(
        "echo dummy >token; mkdir .aws; printf '[default]\\nregion = cn-north-1\\n' >.aws/config",
    );
    let by_role =
        "AWS_ROLE_ARN=arn:aws:iam::123456789012:role/volgrow AWS_WEB_IDENTITY_TOKEN_FILE=token";
    for (variables, host) in [
        (
            format!("{KEYS} AWS_REGION=eusc-de-east-1"),
            "ec2.eusc-de-east-1.amazonaws.eu",
        ),
        (KEYS.to_owned(), "ec2.cn-north-1.amazonaws.com.cn"),
        (
            format!("{by_role} AWS_DEFAULT_REGION=eu-west-1"),
            "sts.eu-west-1.amazonaws.com",
        ),
    ] {
        let proxy = Proxy::start(None, |_| (502, String::new()));
        doctor(
            &lab,
            &format!("HTTPS_PROXY=http://{} {variables}", proxy.address),
        )
        .is(3, "The provider cannot be used");
        assert_eq!(proxy.asked("CONNECT")[0].path, format!("{host}:443"));
    }
    lab.sh("rm -r .aws");
    doctor(&lab, KEYS).is(3, "Set AWS_REGION");
}

#[test]
#[ignore = "needs root: run tests/run"]
fn a_private_ca_is_trusted_when_it_is_named_and_no_proxy_is_heeded() {
    let lab = Lab::here();
    make_certificates(&lab);
    let answer = |_: &_| (200, "<R><volumeSet/></R>".to_owned());
    let (with_tls, plain, proxy) = (
        Proxy::start(Some(&lab.dir), answer),
        Proxy::start(None, answer),
        Proxy::start(None, answer),
    );
    let common = format!(
        "{KEYS} AWS_REGION=us-east-1 ALL_PROXY=http://{}",
        proxy.address
    );
    let secure = format!(
        "{common} NO_PROXY=127.0.0.1 AWS_ENDPOINT_URL=https://{}",
        with_tls.address
    );

    doctor(&lab, &format!("{secure} AWS_CA_BUNDLE=ca.crt")).is(3, "it takes the credentials");
    doctor(&lab, &format!("{secure} AWS_CA_BUNDLE=other.crt")).is(3, "certificate");
    doctor(&lab, &format!("{secure} AWS_CA_BUNDLE=ca.key")).is(3, "cannot use ca.key");
    // What is not encrypted is shown to no proxy.
    doctor(
        &lab,
        &format!("{common} AWS_ENDPOINT_URL=http://{}", plain.address),
    )
    .is(3, "it takes the credentials");
    assert!(proxy.asked("").is_empty());
}
