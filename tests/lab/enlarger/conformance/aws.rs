use std::cell::RefCell;

use serde_json::{Value, json};

use super::{Service, run};
use crate::{
    enlarger::{
        proxy::{Fault, Proxy, Reply, Request},
        servers::moto::{Moto, element, error, variables},
        set_provider_id,
        staged::Staged,
    },
    harness::{Lab, REPOSITORY},
};

struct Aws<'a> {
    lab: &'a Lab,
    moto: Moto<'a>,
    proxy: Proxy,
    volume: String,
    /// The ID of the access key in use.
    key: RefCell<Option<String>>,
}

/// moto has no pages of snapshots, and no Multi-Attach for a volume that exists.
fn stricter(request: &Request, url: &str, directory: &str) -> Reply {
    let (status, mut body) = request.forward(url, &[]);
    if std::path::Path::new(directory).join("shared").exists() {
        body = body
            .replace("<multiAttachEnabled>false</multiAttachEnabled>", "")
            .replace(
                "<attachmentSet>",
                "<multiAttachEnabled>true</multiAttachEnabled><attachmentSet>",
            );
    }
    let count = body.matches("<snapshotId>").count();
    if request.body.contains("Action=DescribeSnapshots") && count > 1 {
        let token = if request.body.contains("NextToken=more") {
            ""
        } else {
            "<nextToken>more</nextToken>"
        };
        body = format!(
            "<R><snapshotSet><item><status>completed</status></item></snapshotSet>{token}</R>"
        );
    }
    (status, body)
}

impl Service for Aws<'_> {
    const READ: &'static str = "Action=DescribeVolumes&Version=2016-11-15&VolumeId";
    const ENLARGE: &'static str = "Action=ModifyVolume";
    const SNAPSHOT: Option<&'static str> = Some("Action=CreateSnapshot");

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn settings(&self) -> (String, String) {
        (
            variables(&self.proxy, "AWS_SHARED_CREDENTIALS_FILE=keys"),
            "--provider aws".to_owned(),
        )
    }

    fn disk(&self) -> Value {
        json!({ "serial": self.volume.replace('-', "") })
    }

    fn tag(&self) {
        self.moto.tag(&self.volume, "volgrow.io/enlarge", "true");
    }

    fn share(&self, is_shared: bool) {
        self.lab.sh(if is_shared {
            "touch shared"
        } else {
            "rm shared"
        });
    }

    fn expire_token(&self) {
        let key = self.moto.call("iam", "CreateAccessKey", "UserName=volgrow");
        let (id, secret) = (
            element(&key, "AccessKeyId"),
            element(&key, "SecretAccessKey"),
        );
        self.lab.sh(&format!("printf '%s\\n' [default] 'aws_access_key_id = {id}' 'aws_secret_access_key = {secret}' >keys"));
        if let Some(earlier) = self.key.replace(Some(id)) {
            self.moto.call(
                "iam",
                "DeleteAccessKey",
                &format!("UserName=volgrow AccessKeyId={earlier}"),
            );
        }
    }

    fn throttled(&self) -> Fault {
        error(503, "RequestLimitExceeded")
    }

    fn nothing_found(&self) -> Fault {
        Fault::Answer(200, "<R><volumeSet/></R>".to_owned())
    }

    fn size_in_gib(&self) -> u64 {
        element(
            &self.moto.call(
                "ec2",
                "DescribeVolumes",
                &format!("VolumeId.1={}", self.volume),
            ),
            "size",
        )
        .parse()
        .unwrap()
    }

    fn snapshots(&self) -> usize {
        let filter = format!("Filter.1.Name=volume-id Filter.1.Value.1={}", self.volume);
        self.moto
            .call("ec2", "DescribeSnapshots", &filter)
            .matches("<snapshotId>")
            .count()
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn aws_conforms_on_a_node_that_ec2_knows_only_by_its_name() {
    let node = Staged::new(&["data"]);
    let (cluster, moto) = (&node.cluster, Moto::start(&node.cluster));
    moto.call("iam", "CreateUser", "UserName=volgrow");
    moto.call(
        "iam",
        "PutUserPolicy",
        &format!(
            "UserName=volgrow PolicyName=volgrow PolicyDocument@{REPOSITORY}/deploy/aws/policy.json"
        ),
    );
    let (volume, instance) = moto.attached_volume();
    let host_name = element(
        &moto.call(
            "ec2",
            "DescribeInstances",
            &format!("InstanceId.1={instance}"),
        ),
        "privateDnsName",
    );
    let (url, directory, own_name) = (
        moto.url.clone(),
        cluster.dir.clone(),
        format!("{}.ec2.internal", cluster.node),
    );
    let proxy = Proxy::start(None, move |request| {
        let (status, body) = stricter(request, &url, &directory);
        let is_renamed = std::path::Path::new(&directory).join("renamed").exists();
        (
            status,
            if is_renamed {
                body
            } else {
                body.replace(&host_name, &own_name)
            },
        )
    });
    let aws = Aws {
        lab: cluster,
        moto,
        proxy,
        volume,
        key: RefCell::default(),
    };
    aws.expire_token();
    set_provider_id(cluster, &format!("k3s://{}", cluster.node));
    let trial = run(&node, &aws);

    cluster.sh("touch renamed");
    trial.is_refused(
        &["ProviderRefused"],
        &format!("Give its tag volgrow.io/enlarge the value {}", cluster.node),
    );
    aws.moto
        .tag(&aws.volume, "volgrow.io/enlarge", &cluster.node);
    trial.is_enlarged();
}
