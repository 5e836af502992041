use serde_json::{Value, json};

use super::{Service, run};
use crate::{
    enlarger::{
        proxy::{Fault, Proxy, Request},
        servers::proxmox::{DRIVE, Pve, SECRET, TOKEN},
        set_provider_id,
        staged::Staged,
    },
    harness::Lab,
};

/// The proxy takes it for the real one, until there is a file ./expired.
const FIRST_SECRET: &str = "00000000-0000-4000-8000-000000000000";

struct Proxmox<'a> {
    lab: &'a Lab,
    pve: Pve,
    proxy: Proxy,
}

impl Proxmox<'_> {
    fn get(&self, path: &str) -> Value {
        let request = Request {
            method: "GET".into(),
            path: format!("/api2/json/nodes/pve1/qemu/100/{path}"),
            headers: vec!["Authorization: PVEAPIToken=root@pam!test=test".into()],
            body: String::new(),
        };
        serde_json::from_str::<Value>(&self.pve.send(&request).1).unwrap()["data"].take()
    }
}

impl Service for Proxmox<'_> {
    const READ: &'static str = "cluster/resources";
    const ENLARGE: &'static str = "/resize";
    const SNAPSHOT: Option<&'static str> = Some("snapname");

    fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    fn settings(&self) -> (String, String) {
        self.lab
            .sh(&format!("echo '{TOKEN}={FIRST_SECRET}' >token"));
        (
            String::new(),
            format!(
                "--provider proxmox --proxmox-url https://{} --proxmox-token-file token --proxmox-ca-file ca.crt",
                self.proxy.address
            ),
        )
    }

    fn disk(&self) -> Value {
        json!({ "attachment": "drive-scsi1" })
    }

    fn tag(&self) {
        self.pve.configure(100, "tags", "volgrow-enlarge");
    }

    fn share(&self, is_shared: bool) {
        match is_shared {
            true => self
                .pve
                .configure(101, "scsi3", &format!("{DRIVE},size=1G")),
            false => self.pve.configure(101, "delete", "scsi3"),
        }
    }

    /// The new one is saved as on Windows.
    fn expire_token(&self) {
        self.lab.sh(&format!(
            "printf '\\xef\\xbb\\xbf%s \\r\\n\\r\\n' '{TOKEN}={SECRET}' >token; touch expired"
        ));
    }

    fn throttled(&self) -> Fault {
        Fault::Answer(503, String::new())
    }

    fn nothing_found(&self) -> Fault {
        Fault::Answer(200, json!({ "data": [] }).to_string())
    }

    fn size_in_gib(&self) -> u64 {
        let drive = self.get("config")["scsi1"].take();
        drive
            .as_str()
            .unwrap()
            .rsplit_once("size=")
            .unwrap()
            .1
            .trim_end_matches('G')
            .parse()
            .unwrap()
    }

    fn snapshots(&self) -> usize {
        self.get("snapshot")
            .to_string()
            .matches(r#""name":"volgrow-"#)
            .count()
    }
}

#[test]
#[ignore = "needs root: run tests/run"]
fn proxmox_conforms() {
    let node = Staged::new(&["data"]);
    let (lab, pve) = (&node.cluster, Pve::start(&node.cluster));
    let (behind, expired) = (pve.clone(), std::path::Path::new(&lab.dir).join("expired"));
    let proxy = Proxy::start(Some(&lab.dir), move |request| {
        let mut request = request.clone();
        for header in request.headers.iter_mut().filter(|_| !expired.exists()) {
            *header = header.replace(FIRST_SECRET, SECRET);
        }
        behind.send_and_resize(&request)
    });
    set_provider_id(lab, "proxmox://conforming/100");
    run(&node, &Proxmox { lab, pve, proxy });
}
