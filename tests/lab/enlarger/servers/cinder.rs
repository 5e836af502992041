//! The real Keystone and the real Cinder, with one volume of 1 GiB that is attached to a server.

use serde_json::{Value, json};

use crate::{
    enlarger::proxy::Proxy,
    harness::{Lab, REPOSITORY, cluster::free_address, eventually},
};

pub const SERVER: &str = "6f1c0d2e-0000-4000-8000-00000000c1de";
pub const PASSWORD: &str = "a password: of volgrow's";

pub struct OpenStack<'a> {
    lab: &'a Lab,
    /// The catalog names it as Cinder's endpoint.
    pub proxy: Proxy,
    pub keystone: String,
    /// Cinder's own, with the project.
    pub cinder: String,
    /// That of the user volgrow, who is a member of the project lab.
    token: String,
    user: String,
    pub volume: String,
}

/// Returns the status, the token that was issued if any, and the body.
pub fn call(lab: &Lab, token: &str, method: &str, url: &str, body: &Value) -> (u16, String, Value) {
    std::fs::write(format!("{}/body.json", lab.dir), body.to_string()).unwrap();
    let data = if body.is_null() { "" } else { "-d @body.json" };
    let output = lab.sh(&format!(
        "curl -sS -X {method} -w '\n%header{{x-subject-token}}\n%{{http_code}}' -H 'Content-Type: application/json' -H 'X-Auth-Token: {token}' {data} '{url}' | sed '1s/^/./'"
    ));
    let [status, issued, body] = Vec::from_iter(output[1..].rsplitn(3, '\n'))[..] else {
        panic!("{output}")
    };
    (
        status.parse().unwrap(),
        issued.to_owned(),
        serde_json::from_str(body).unwrap_or_default(),
    )
}

#[track_caller]
fn post(lab: &Lab, token: &str, url: &str, body: Value) -> Value {
    let (status, _, reply) = call(lab, token, "POST", url, &body);
    assert!(status < 300, "{url}: {status} {reply}");
    reply
}

fn log_in(lab: &Lab, keystone: &str, [user, password, project]: [&str; 3]) -> String {
    let domain = json!({ "id": "default" });
    let identity = json!({ "methods": ["password"], "password": { "user": { "name": user, "password": password, "domain": domain } } });
    let body = json!({ "auth": { "identity": identity, "scope": { "project": { "name": project, "domain": domain } } } });
    call(lab, "", "POST", &format!("{keystone}/auth/tokens"), &body).1
}

impl<'a> OpenStack<'a> {
    pub fn start(lab: &'a Lab) -> Self {
        let addresses = [free_address(), free_address()];
        let [keystone_port, cinder_port] = addresses
            .each_ref()
            .map(|address| address.rsplit(':').next().unwrap());
        let (keystone, cinder) = (
            format!("http://{}/v3", addresses[0]),
            format!("http://{}", addresses[1]),
        );
        let run =
            format!("exec $VOLGROW_OPENSTACK/bin/python {REPOSITORY}/tests/lab/enlarger/servers");
        lab.sh(&format!("start keystone {run}/keystone_server.py {keystone_port}; start cinder {run}/cinder_server.py {cinder_port} {keystone}"));
        let behind = cinder.clone();
        let proxy = Proxy::start(None, move |request| request.forward(&behind, &[]));
        lab.until(&format!("curl -fs {keystone}"));

        let admin = log_in(lab, &keystone, ["admin"; 3]);
        let make = |kind: &str, fields: Value| {
            post(
                lab,
                &admin,
                &format!("{keystone}/{kind}s"),
                json!({ kind: fields }),
            )[kind]["id"]
                .as_str()
                .unwrap()
                .to_owned()
        };
        let (project, user) = (
            make("project", json!({ "name": "lab" })),
            make("user", json!({ "name": "volgrow", "password": PASSWORD })),
        );
        let service = make(
            "service",
            json!({ "type": "block-storage", "name": "cinder" }),
        );
        make(
            "endpoint",
            json!({ "service_id": service, "interface": "public", "region_id": "one", "url": format!("http://{}/v3/%(project_id)s", proxy.address) }),
        );
        let roles = call(
            lab,
            &admin,
            "GET",
            &format!("{keystone}/roles?name=member"),
            &Value::Null,
        )
        .2;
        let member = roles["roles"][0]["id"].as_str().unwrap();
        call(
            lab,
            &admin,
            "PUT",
            &format!("{keystone}/projects/{project}/users/{user}/roles/{member}"),
            &Value::Null,
        );
        let token = log_in(lab, &keystone, ["volgrow", PASSWORD, "lab"]);

        lab.until(&format!("curl -s {cinder}"));
        let mut cloud = Self {
            lab,
            proxy,
            keystone,
            cinder: format!("{cinder}/v3/{project}"),
            token,
            user,
            volume: String::new(),
        };
        // The newest is listed first, so the one that counts is on the second page.
        cloud.volume = cloud.new_volume();
        cloud.new_volume();
        cloud.post_to_volume(
            "action",
            json!({ "os-attach": { "instance_uuid": SERVER, "mountpoint": "/dev/vdb" } }),
        );
        cloud
    }

    /// The scheduler finds no room for one until the volume service has reported.
    fn new_volume(&self) -> String {
        eventually("a volume", || {
            let made = post(
                self.lab,
                &self.token,
                &format!("{}/volumes", self.cinder),
                json!({ "volume": { "size": 1 } }),
            );
            let id = made["volume"]["id"].as_str().unwrap();
            let status = eventually("its creation", || {
                Some(self.get(&format!("volumes/{id}"))["volume"]["status"].take())
                    .filter(|status| status != "creating")
            });
            if status != "available" {
                call(
                    self.lab,
                    &self.token,
                    "DELETE",
                    &format!("{}/volumes/{id}", self.cinder),
                    &Value::Null,
                );
                return None;
            }
            Some(id.to_owned())
        })
    }

    pub fn get(&self, path: &str) -> Value {
        call(
            self.lab,
            &self.token,
            "GET",
            &format!("{}/{path}", self.cinder),
            &Value::Null,
        )
        .2
    }

    pub fn post_to_volume(&self, path: &str, body: Value) {
        post(
            self.lab,
            &self.token,
            &format!("{}/volumes/{}/{path}", self.cinder, self.volume),
            body,
        );
    }

    /// Its ID and its secret. `rules` are its access rules.
    pub fn application_credential(&self, rules: &Value) -> [String; 2] {
        let url = format!(
            "{}/users/{}/application_credentials",
            self.keystone, self.user
        );
        let made = post(
            self.lab,
            &self.token,
            &url,
            json!({ "application_credential": { "name": fastrand::u64(..).to_string(), "access_rules": rules } }),
        );
        ["id", "secret"].map(|key| {
            made["application_credential"][key]
                .as_str()
                .unwrap()
                .to_owned()
        })
    }

    pub fn delete_application_credential(&self, id: &str) {
        let url = format!(
            "{}/users/{}/application_credentials/{id}",
            self.keystone, self.user
        );
        assert_eq!(
            call(self.lab, &self.token, "DELETE", &url, &Value::Null).0,
            204
        );
    }

    /// Runs SQL on Cinder's database, for what only Nova could bring about. Returns the first row.
    pub fn sql(&self, statement: &str) -> String {
        self.lab.sh(&format!(
            "$VOLGROW_OPENSTACK/bin/python -c 'import sqlite3, sys; print(*sqlite3.connect(\"cinder.db\", isolation_level=None).execute(sys.argv[1]).fetchone() or [])' '{statement}'"
        ))
    }
}
