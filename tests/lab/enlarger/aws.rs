//! Against moto, with a real disk.

use super::{
    MAY_ENLARGE, assert_hidden, fails_to_start, forget_purchases,
    proxy::{Fault, Proxy},
    retry,
    servers::moto::{Moto, element, error, variables},
    set_provider_id, until_detail, until_said,
};
use crate::harness::{Attachment, GIB, Lab, REPOSITORY, cluster::Cluster, eventually};

const FLAGS: &str = "--provider aws --max-disk-size 20Gi --provider-timeout 8s --log-level trace";

fn modification(state: &str) -> Fault {
    let item = format!(
        "<modificationState>{state}</modificationState><statusMessage>No capacity</statusMessage>"
    );
    Fault::Answer(
        200,
        format!("<R><volumeModificationSet><item>{item}</item></volumeModificationSet></R>"),
    )
}

#[test]
#[ignore = "needs root: run tests/matrix"]
fn only_a_tagged_volume_of_the_nodes_own_is_enlarged_once_through_throttling_and_lost_replies() {
    let (cluster, guest) = (Cluster::new(None), Lab::guest());
    forget_purchases(&cluster);
    let moto = Moto::start(&cluster);
    let policy = format!("PolicyName=volgrow PolicyDocument@{REPOSITORY}/deploy/aws/policy.json");
    moto.call("iam", "CreateUser", "UserName=volgrow");
    let key = moto.call("iam", "CreateAccessKey", "UserName=volgrow");
    let (id, secret) = (
        element(&key, "AccessKeyId"),
        element(&key, "SecretAccessKey"),
    );
    let ((volume, instance), (other_volume, other_instance)) =
        (moto.attached_volume(), moto.attached_volume());
    let url = moto.url.clone();
    let proxy = Proxy::start(None, move |request| {
        // moto wants a signature even of the one call that has none.
        let is_unsigned = request.body.contains("AssumeRoleWithWebIdentity");
        let check = |count: &str| super::proxy::Request {
            method: "POST".into(),
            path: "/moto-api/reset-auth".into(),
            headers: vec!["Content-Type: text/plain".into()],
            body: count.into(),
        };
        if is_unsigned {
            check("1").forward(&url, &[]);
        }
        request.forward(
            &url,
            if is_unsigned {
                &["-H", "Host: sts.amazonaws.com"]
            } else {
                &[]
            },
        )
    });

    let keys = |secret: &str| {
        variables(
            &proxy,
            &format!("AWS_ACCESS_KEY_ID={id} AWS_SECRET_ACCESS_KEY={secret}"),
        )
    };
    assert!(fails_to_start(&cluster, &keys("wrong"), FLAGS).contains("AuthFailure"));
    assert!(fails_to_start(&cluster, &keys(&secret), FLAGS).contains("AccessDenied"));
    moto.call(
        "iam",
        "PutUserPolicy",
        &format!("UserName=volgrow {policy}"),
    );
    cluster.start_enlarger("enlarger", &keys(&secret), FLAGS);

    guest.plug_as("a", GIB, Attachment::Virtio, &volume.replace('-', ""));
    guest.plug_as("b", GIB, Attachment::Virtio, &other_volume.replace('-', ""));
    guest.sh("format a ext4; mounted a data; format b ext4; mounted b foreign");
    set_provider_id(&cluster, &format!("aws:///us-east-1a/{instance}"));
    cluster.annotate_class(&format!("{MAY_ENLARGE} volgrow.io/snapshot-first=true"));
    moto.tag(&other_volume, "volgrow.io/enlarge", "true");
    moto.tag(&volume, "volgrow.io/enlarge", "another-node");
    for name in ["data", "foreign"] {
        cluster.bound_in(&guest, name);
        cluster.request(name, "2Gi");
    }
    cluster.start_in_guest(&guest, "");
    let said = until_detail(
        &cluster,
        "foreign",
        "ProviderRefused",
        &format!("is not attached to {instance}"),
    );
    assert!(!said.contains(&other_instance));
    until_detail(&cluster, "data", "ProviderRefused", "does not have the tag");

    let bridge = |count: usize| {
        let call = eventually("a modification", || {
            proxy.passed("ModifyVolume").into_iter().nth(count)
        });
        let size = call.parameter("Size");
        guest.enlarge("a", size.parse::<u64>().unwrap() * GIB);
        cluster.until_capacity("data", &format!("{size}Gi"));
        proxy.assert_faults_struck();
        assert_eq!(proxy.passed("ModifyVolume").len(), count + 1);
    };
    moto.tag(&volume, "volgrow.io/enlarge", &cluster.node);
    moto.tag(&volume, "ManagedBy", "Terraform");
    retry(&cluster);
    until_detail(
        &cluster,
        "data",
        "ProviderRefused",
        "volgrow.io/size-ignored=true",
    );
    assert!(proxy.passed("CreateSnapshot").is_empty());
    moto.tag(&volume, "volgrow.io/size-ignored", "True");
    proxy.once("DescribeVolumesModifications", modification("optimizing"));
    proxy.once("CreateSnapshot", Fault::LostReply);
    proxy.once("ModifyVolume", error(503, "RequestLimitExceeded"));
    proxy.once("ModifyVolume", Fault::LostReply);
    retry(&cluster);
    bridge(0);
    assert_hidden(&cluster, &secret);
    let snapshots = moto.call(
        "ec2",
        "DescribeSnapshots",
        &format!("Filter.1.Name=volume-id Filter.1.Value.1={volume}"),
    );
    assert_eq!(snapshots.matches("volgrow.io/request-id").count(), 1);

    cluster.sh("signal enlarger TERM; finish enlarger; echo a-web-identity-token >token");
    let trust = r#"{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Principal":{"Federated":"test"},"Action":"sts:AssumeRoleWithWebIdentity"}]}"#;
    let role = element(
        &moto.call(
            "iam",
            "CreateRole",
            &format!("RoleName=volgrow AssumeRolePolicyDocument={trust}"),
        ),
        "Arn",
    );
    moto.call(
        "iam",
        "PutRolePolicy",
        &format!("RoleName=volgrow {policy}"),
    );
    cluster.start_enlarger(
        "enlarger",
        &variables(
            &proxy,
            &format!("AWS_ROLE_ARN={role} AWS_WEB_IDENTITY_TOKEN_FILE=token"),
        ),
        FLAGS,
    );
    cluster.kubectl(&format!(
        "annotate pv {} volgrow.io/mode=off",
        cluster.pv_name("foreign")
    ));
    cluster.until_reason("foreign", "Disabled");

    // This modification is accepted, and then fails.
    proxy.once("ModifyVolume", Fault::Answer(200, "<R/>".into()));
    cluster.request("data", "3Gi");
    cluster.until_event("data", "from 2 GiB to 3 GiB");
    until_said(&cluster, "data", "Enlarging", "The volume follows");
    proxy.once("DescribeVolumesModifications", modification("failed"));
    until_detail(&cluster, "data", "ProviderRefused", "No capacity");
    proxy.once("ModifyVolume", Fault::Slow(10));
    retry(&cluster);
    bridge(1);
    assert_eq!(proxy.passed("CreateSnapshot").len(), 2);
    assert_hidden(&cluster, "a-web-identity-token");

    proxy.once("ModifyVolume", error(400, "VolumeModificationRateExceeded"));
    cluster.request("data", "4Gi");
    until_detail(
        &cluster,
        "data",
        "EnlargementDelayed",
        "VolumeModificationRateExceeded: Its words",
    );
    assert_eq!((guest.size("a"), guest.size("b")), (3 * GIB, GIB));
}

#[test]
#[ignore = "needs root: run tests/run"]
fn doctor_finds_credentials_that_may_read_but_not_enlarge() {
    let cluster = Cluster::new(None);
    forget_purchases(&cluster);
    let moto = Moto::start(&cluster);
    let (volume, _) = moto.attached_volume();
    moto.tag(&volume, "volgrow.io/enlarge", "true");
    moto.call("iam", "CreateUser", "UserName=volgrow");
    let key = moto.call("iam", "CreateAccessKey", "UserName=volgrow");
    let credentials = format!(
        "AWS_ACCESS_KEY_ID={} AWS_SECRET_ACCESS_KEY={}",
        element(&key, "AccessKeyId"),
        element(&key, "SecretAccessKey")
    );
    let url = moto.url.clone();
    let proxy = Proxy::start(None, move |request| request.forward(&url, &[]));

    for (statements, verdict) in [
        ("0:1", "may read its disks, but not enlarge them"),
        ("0:", "would let the enlarger enlarge"),
    ] {
        cluster.sh(&format!("jq '.Statement |= (.[{statements}] | map(del(.Condition)))' {REPOSITORY}/deploy/aws/policy.json >policy.json"));
        moto.call(
            "iam",
            "PutUserPolicy",
            "UserName=volgrow PolicyName=volgrow PolicyDocument@policy.json",
        );
        cluster.start_enlarger(
            "enlarger",
            &variables(&proxy, &credentials),
            "--provider aws --max-disk-size 10Gi",
        );
        crate::harness::eventually(verdict, || {
            cluster
                .plugin("doctor")
                .stdout
                .contains(verdict)
                .then_some(())
        });
        cluster.sh("signal enlarger TERM; finish enlarger");
    }
    assert!(
        !moto
            .call("ec2", "DescribeVolumesModifications", "")
            .contains(&volume)
    );
}
