use serde_json::{Value, json};

use super::{Service, run, set_system_uuid};
use crate::{
    enlarger::{
        proxy::{Fault, Proxy, Request},
        servers::vcenter::{PASSWORD, SYSTEM_UUID, Vcenter, WWN, returning},
        staged::Staged,
    },
    harness::Lab,
};

struct Vsphere<'a> {
    lab: &'a Lab,
    vcenter: Vcenter,
}

impl Vsphere<'_> {
    fn stage(&self, name: &str, value: impl ToString) -> u64 {
        self.vcenter.stage(self.lab, name, &value.to_string())
    }
}

impl Service for Vsphere<'_> {
    const READ: &'static str = "<pathSet>config.uuid<";
    const ENLARGE: &'static str = "<ReconfigVM_Task>";
    const SNAPSHOT: Option<&'static str> = None;

    fn proxy(&self) -> &Proxy {
        &self.vcenter.proxy
    }

    fn settings(&self) -> (String, String) {
        let url = format!("https://{}/sdk", self.proxy().address);
        (
            String::new(),
            format!(
                "--provider vSphere --vsphere-url {url} --vsphere-user volgrow --vsphere-password-file password --vsphere-ca-file ca.crt"
            ),
        )
    }

    fn disk(&self) -> Value {
        json!({ "wwn": WWN })
    }

    fn tag(&self) {
        self.stage("tag", true);
    }

    fn share(&self, is_shared: bool) {
        self.stage("shared", is_shared);
    }

    fn expire_token(&self) {
        let last = self.proxy().passed(Self::ENLARGE).pop().unwrap();
        let logout = Request {
            headers: vec![format!("Cookie: {}", last.header("cookie"))],
            body: r#"<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"><Body><Logout xmlns="urn:vim25"><_this type="SessionManager">SessionManager</_this></Logout></Body></Envelope>"#.to_owned(),
            ..last
        };
        assert_eq!(logout.forward(&self.vcenter.url, &[]).0, 200);
    }

    fn throttled(&self) -> Fault {
        Fault::Answer(503, "no healthy upstream".to_owned())
    }

    fn nothing_found(&self) -> Fault {
        Fault::Answer(200, returning(""))
    }

    fn size_in_gib(&self) -> u64 {
        self.stage("size-only", "")
    }

    fn snapshots(&self) -> usize {
        self.proxy().asked("CreateSnapshot").len()
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn vsphere_conforms_and_never_sends_a_size_that_has_been_overtaken() {
    let node = Staged::new(&["data"]);
    let lab = &node.cluster;
    let vsphere = Vsphere {
        lab,
        vcenter: Vcenter::start(lab),
    };
    let proxy = vsphere.proxy();
    set_system_uuid(&node, SYSTEM_UUID);
    let trial = run(&node, &vsphere);
    assert_eq!([proxy.passed("<Login>").len(), vsphere.snapshots()], [2, 0]);
    assert!(!proxy.passed("<ContinueRetrievePropertiesEx>").is_empty());

    for (name, stage, words) in [
        (
            "multi-writer",
            "ProviderRefused",
            "is shared, as a multi-writer disk",
        ),
        ("first-class", "ProviderRefused", "vSphere CSI driver"),
        ("eager", "ProviderRefused", "is eager-zeroed"),
        ("clone", "ProviderRefused", "several machines"),
        ("snapshot", "Delayed", "its machine has a snapshot"),
    ] {
        vsphere.stage(name, true);
        trial.is_refused(&[stage], words);
        if name != "snapshot" {
            vsphere.stage(name, false);
        }
    }

    // Someone makes the disk larger than is asked for, and vCenter does not show that yet.
    node.stop("enlarger");
    let (flags, request) = (vsphere.settings().1, trial.shortage(5));
    vsphere.stage("snapshot", false);
    vsphere.stage("replica", true);
    node.report("data", &request);
    proxy.once(Vsphere::ENLARGE, Fault::Answer(503, String::new()));
    lab.start_enlarger("enlarger", "", &format!("{flags} --max-disk-size 100Gi"));
    node.until("data", "a first call", |_| {
        proxy.asked(Vsphere::ENLARGE).len() == 6
    });
    proxy.go_stale_until(Vsphere::ENLARGE);
    vsphere.stage("size", 9 << 20);
    node.until("data", "the larger disk", |answer| {
        answer["message"]
            .as_str()
            .unwrap()
            .contains("The volume follows")
    });
    assert_eq!(
        (
            proxy.asked(Vsphere::ENLARGE).len(),
            proxy.passed(Vsphere::ENLARGE).len(),
            vsphere.size_in_gib()
        ),
        (7, 3, 9)
    );

    let doctor = || {
        lab.try_sh(&format!(
            "volgrow doctor /nonexistent {flags} --max-disk-size 1Ti"
        ))
    };
    node.stop("enlarger");
    doctor().is(3, "it takes the credentials");
    proxy.once(
        "Datastore.AllocateSpace",
        Fault::Answer(200, returning("false")),
    );
    doctor().is(3, "lacks Datastore.AllocateSpace");
    lab.sh("echo wrong >password");
    doctor().is(3, "InvalidLogin");
    lab.sh(&format!("not grep -F '{PASSWORD}' enlarger.log"));
}
