//! fakepve, which checks tokens, privileges and parameters by Proxmox's own schema.

use serde_json::{Value, json};

use crate::{
    enlarger::proxy::Request,
    harness::{GIB, Lab, REPOSITORY, cluster::free_address},
};

pub const TOKEN: &str = "volgrow@pve!enlarger";
pub const SECRET: &str = "11111111-2222-4333-8444-555555555555";
pub const DRIVE: &str = "local-lvm:vm-100-disk-1";
pub const OTHER_UUID: &str = "6f1c0d2e-0000-4000-8000-000000000101";

/// What the `pveum` commands in docs/providers.md give the token.
fn documented_grants() -> Vec<Value> {
    let page = std::fs::read_to_string(format!("{REPOSITORY}/docs/providers.md")).unwrap();
    let commands = |start: &'static str| {
        let lines = page
            .lines()
            .filter_map(move |line| line.strip_prefix(start));
        lines.map(|line| line.split(' ').collect::<Vec<_>>())
    };
    let grant = |words: Vec<&str>| {
        let role = commands("pveum role add ").find(|role| role[0] == words[4]);
        let privileges: Vec<_> = role.unwrap()[2].split(',').collect();
        json!([TOKEN, words[0].replace("STORAGE", "local-lvm"), privileges])
    };
    commands("pveum acl modify ").map(grant).collect()
}

#[derive(Clone)]
pub struct Pve {
    pub url: String,
    pub ca_file: String,
}

impl Pve {
    /// With a private CA, and the privileges that docs/providers.md lists.
    pub fn start(lab: &Lab) -> Self {
        let address = free_address();
        let mut grants = documented_grants();
        grants.push(json!([
            "root@pam!test",
            "/",
            [
                "VM.Audit",
                "VM.Config.Disk",
                "VM.Config.Options",
                "Datastore.Allocate",
                "Datastore.AllocateSpace"
            ]
        ]));
        let setup = json!({
            "port": address.rsplit(':').next().unwrap().parse::<u16>().unwrap(),
            "tokens": { TOKEN: SECRET, "root@pam!test": "test" },
            "grants": grants,
            "machines": {
                "100": { "scsi0": "local-lvm:vm-100-disk-0,size=8G", "scsi1": format!("{DRIVE},size=1G") },
                "101": { "tags": "volgrow-enlarge", "scsi3": format!("{DRIVE},size=1G"), "smbios1": format!("uuid={OTHER_UUID}") },
            },
            "pools": { "100": "volgrow" },
            "freeBytes": 10 * GIB,
        });
        super::make_certificates(lab);
        lab.sh(&format!(
            "echo '{setup}' >pve.json; start pve exec $VOLGROW_EMULATORS/bin/python {REPOSITORY}/tests/lab/enlarger/servers/proxmox.py pve.json"
        ));
        lab.until(&format!("curl -s --cacert ca.crt https://{address}"));
        Self {
            url: format!("https://{address}"),
            ca_file: format!("{}/ca.crt", lab.dir),
        }
    }

    pub fn send(&self, request: &Request) -> (u16, String) {
        request.forward(&self.url, &["--cacert", &self.ca_file])
    }

    /// As [`Self::send`]. fakepve's resize changes nothing, so this enters the new size.
    pub fn send_and_resize(&self, request: &Request) -> (u16, String) {
        let reply = self.send(request);
        if request.path.ends_with("/resize") && reply.0 == 200 {
            self.configure(
                100,
                "scsi1",
                &format!("{DRIVE},size={}", request.parameter("size")),
            );
        }
        reply
    }

    pub fn configure(&self, vmid: u32, key: &str, value: &str) {
        let reply = self.configure_as("root@pam!test=test", vmid, key, value);
        assert_eq!(reply.0, 200, "{reply:?}");
    }

    pub fn configure_as(&self, token: &str, vmid: u32, key: &str, value: &str) -> (u16, String) {
        self.send(&Request {
            method: "PUT".into(),
            path: format!("/api2/json/nodes/pve1/qemu/{vmid}/config"),
            headers: vec![format!("Authorization: PVEAPIToken={token}")],
            body: form_urlencoded::Serializer::new(String::new())
                .append_pair(key, value)
                .finish(),
        })
    }
}
