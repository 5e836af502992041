use serde_json::{Value, json};

use super::{Service, run, set_system_uuid};
use crate::{
    enlarger::{
        proxy::{Fault, Proxy},
        servers::cinder::{OpenStack, PASSWORD, SERVER, call},
        staged::Staged,
    },
    harness::{Lab, Output, REPOSITORY},
};

struct Cinder<'a> {
    lab: &'a Lab,
    cloud: OpenStack<'a>,
}

fn shipped_rules() -> Value {
    serde_json::from_slice(
        &std::fs::read(format!("{REPOSITORY}/deploy/openstack/access-rules.json")).unwrap(),
    )
    .unwrap()
}

impl Cinder<'_> {
    fn last_token(&self) -> String {
        self.cloud
            .proxy
            .passed("GET /v3")
            .pop()
            .unwrap()
            .header("x-auth-token")
            .to_owned()
    }

    /// What `doctor` says of the provider, with nothing but these variables. Its one path does not exist.
    fn doctor(&self, variables: &str) -> Output {
        self.lab.try_sh(&format!("mkdir -p empty; cd empty; env -i PATH=\"$PATH\" HOME=$PWD {variables} volgrow doctor --state-dir . /nonexistent --provider cinder --max-disk-size 1Ti"))
    }
}

impl Service for Cinder<'_> {
    const READ: &'static str = "/volumes ";
    const ENLARGE: &'static str = "os-extend";
    const SNAPSHOT: Option<&'static str> = Some(r#"{"snapshot":"#);

    fn proxy(&self) -> &Proxy {
        &self.cloud.proxy
    }

    /// As Horizon writes the file for an application credential.
    fn settings(&self) -> (String, String) {
        let [id, secret] = self.cloud.application_credential(&shipped_rules());
        let auth = format!(
            "      auth_url: {}\n      application_credential_id: \"{id}\"\n      application_credential_secret: \"{secret}\"",
            self.cloud.keystone
        );
        let text = format!(
            "clouds:\n  openstack:\n    auth:\n{auth}\n    region_name: \"one\"\n    interface: \"public\"\n    identity_api_version: 3\n    auth_type: \"v3applicationcredential\"\n"
        );
        std::fs::write(format!("{}/openstack.yaml", self.lab.dir), text).unwrap();
        (
            "HOME=$PWD OS_CLOUD=openstack OS_CLIENT_CONFIG_FILE=openstack.yaml".to_owned(),
            "--provider cinder".to_owned(),
        )
    }

    fn disk(&self) -> Value {
        json!({ "serial": self.cloud.volume[..20] })
    }

    fn tag(&self) {
        self.cloud.post_to_volume(
            "metadata",
            json!({ "metadata": { "volgrow-enlarge": "True" } }),
        );
    }

    fn share(&self, is_shared: bool) {
        self.cloud
            .sql(&format!("update volumes set multiattach = {is_shared}"));
    }

    /// A credential's tokens end with it.
    fn expire_token(&self) {
        let earlier = self
            .lab
            .sh(r#"sed -n 's/.*credential_id: "\(.*\)"/\1/p' openstack.yaml"#);
        self.settings();
        self.cloud.delete_application_credential(&earlier);
    }

    fn throttled(&self) -> Fault {
        Fault::Answer(429, "<html>Too Many Requests</html>".to_owned())
    }

    fn nothing_found(&self) -> Fault {
        Fault::Answer(200, json!({ "volumes": [] }).to_string())
    }

    fn size_in_gib(&self) -> u64 {
        self.cloud.get(&format!("volumes/{}", self.cloud.volume))["volume"]["size"]
            .as_u64()
            .unwrap()
    }

    fn snapshots(&self) -> usize {
        self.cloud
            .sql("select count(*) from snapshots")
            .parse()
            .unwrap()
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn cinder_conforms_with_the_shipped_access_rules_and_takes_each_kind_of_credentials() {
    let node = Staged::new(&["data"]);
    let lab = &node.cluster;
    let cinder = Cinder {
        lab,
        cloud: OpenStack::start(lab),
    };
    let (cloud, keystone) = (&cinder.cloud, &cinder.cloud.keystone);
    set_system_uuid(&node, &SERVER.to_uppercase());
    let trial = run(&node, &cinder);
    let mut tokens = Vec::from_iter(
        cloud
            .proxy
            .asked("/v3")
            .iter()
            .map(|request| request.header("x-auth-token").to_owned()),
    );
    tokens.dedup();
    assert_eq!(tokens.len(), 2);

    // The rules let it neither tag a volume nor delete one.
    let (token, volume) = (
        cinder.last_token(),
        format!("{}/volumes/{}", cloud.cinder, cloud.volume),
    );
    let status = |method, url: &str, body| call(lab, &token, method, url, &body).0;
    assert_eq!(
        [
            status("GET", &volume, Value::Null),
            status("DELETE", &volume, Value::Null),
            status(
                "POST",
                &format!("{volume}/metadata"),
                json!({ "metadata": {} })
            )
        ],
        [200, 401, 401]
    );

    let by_password = format!(
        "OS_AUTH_URL={keystone}/ OS_USERNAME=volgrow OS_PROJECT_NAME=lab OS_USER_DOMAIN_NAME=Default OS_PASSWORD"
    );
    cinder
        .doctor(&format!("{by_password}=\"{PASSWORD}\""))
        .is(3, "it takes the credentials");
    let said = cinder.doctor(&format!("{by_password}=a-wrong-password"));
    assert!(
        !said
            .is(
                3,
                "401 Unauthorized to the credentials in the OS_ variables"
            )
            .stdout
            .contains("a-wrong")
    );
    cinder
        .doctor(&format!("{by_password}=\"{PASSWORD}\" OS_REGION_NAME=two"))
        .is(3, "no public endpoint of Cinder in two");
    cinder.doctor("").is(3, "there is no clouds.yaml");
    let [id, secret] =
        cloud.application_credential(&json!(shipped_rules().as_array().unwrap()[..2]));
    cinder.doctor(&format!("OS_AUTH_URL={keystone} OS_APPLICATION_CREDENTIAL_ID={id} OS_APPLICATION_CREDENTIAL_SECRET={secret}")).is(3, "may read disks, but not enlarge them");

    set_system_uuid(&node, "6f1c0d2e-0000-4000-8000-00000000beef");
    trial.is_refused(&["ProviderRefused"], "is not attached to the server");
    set_system_uuid(&node, SERVER);

    // The scheduler takes a call back that the pool has no room for. It is not made again.
    let (calls, request) = (cloud.proxy.asked(Cinder::ENLARGE).len(), trial.shortage(6));
    lab.sh("touch pool-is-full");
    node.report("data", &request);
    node.until("data", "the scheduler's refusal", |_| {
        node.hold(&request)
            .to_string()
            .contains("turned the extension down")
    });
    assert_eq!(cloud.proxy.asked(Cinder::ENLARGE).len(), calls + 1);

    lab.sh("mv pool-is-full driver-fails");
    let request = trial.shortage(5);
    node.report("data", &request);
    node.until("data", "the driver's failure", |_| {
        node.hold(&request)
            .to_string()
            .contains("has the status error_extending")
    });
    assert_eq!(cinder.size_in_gib(), 4);
}
