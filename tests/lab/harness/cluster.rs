//! A lab with a real control plane. Tests take turns with one, each under names of its own.

use std::{
    net::TcpListener,
    ops::Deref,
    process::Command,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering},
    },
    thread,
};

use serde_json::{Value, json};

use super::{Janitor, Lab, Output, REPOSITORY, eventually, scratch_directory};

static IDLE: Mutex<Vec<ControlPlane>> = Mutex::new(Vec::new());
static NAMES: AtomicU32 = AtomicU32::new(0);

struct ControlPlane {
    dir: String,
    _janitor: Janitor,
}

pub struct Cluster {
    lab: Option<Lab>,
    plane: Option<ControlPlane>,
    /// The namespace, the class, and the start of each PV's name.
    pub name: String,
    pub node: String,
    pub coordinator: String,
}

impl ControlPlane {
    fn start() -> Self {
        let dir = scratch_directory("volgrow-plane.");
        let plane = Self {
            _janitor: Janitor::new("", &format!("{REPOSITORY}/deploy/lib/control-plane stop {dir}; rm -rf {dir}")),
            dir,
        };
        plane.control("start");
        plane
    }

    fn with_manifests() -> Self {
        let plane = Self::start();
        let output = Command::new(format!("{REPOSITORY}/tests/lab/grant-access")).arg(&plane.dir).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        plane
    }

    fn control(&self, verb: &str) {
        assert!(
            Command::new(format!("{REPOSITORY}/deploy/lib/control-plane"))
                .args([verb, &self.dir])
                .status()
                .unwrap()
                .success()
        );
    }
}

/// Below the range that the kernel hands out, so that no connection takes it during a restart.
pub fn free_address() -> String {
    std::iter::repeat_with(|| format!("127.0.0.1:{}", fastrand::u16(10000..20000)))
        .find(|address| TcpListener::bind(address).is_ok())
        .unwrap()
}

impl Cluster {
    /// With a node whose hostname label differs from its name, and a class with this mode.
    pub fn new(class_mode: Option<&str>) -> Self {
        let idle = IDLE.lock().unwrap().pop();
        let name = format!("t{}", NAMES.fetch_add(1, Ordering::Relaxed));
        Self::on(idle.unwrap_or_else(ControlPlane::with_manifests), format!("{name}.example.com"), name, class_mode)
    }

    /// On a control plane that no other test gets.
    #[allow(dead_code, reason = "for the benchmark")]
    pub fn disposable() -> Self {
        Self::on(ControlPlane::with_manifests(), "localhost".to_owned(), "localhost".to_owned(), None)
    }

    /// With nothing installed. The API server reaches a node called `localhost` through QEMU's forward.
    pub fn for_a_kubelet() -> Self {
        Self::on(ControlPlane::start(), "localhost".to_owned(), "localhost".to_owned(), None)
    }

    fn on(plane: ControlPlane, node: String, name: String, class_mode: Option<&str>) -> Self {
        let lab = Lab::here();
        lab.sh(&format!("ln -s {} plane", plane.dir));
        let cluster = Self { lab: Some(lab), plane: Some(plane), node, name, coordinator: free_address() };
        let name = &cluster.name;
        cluster.apply([
            json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }),
            json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": cluster.node, "labels": { "kubernetes.io/hostname": name } } }),
            json!({
                "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "kubernetes.io/no-provisioner", "allowVolumeExpansion": true,
                "metadata": { "name": name, "annotations": class_mode.map(|mode| json!({ "volgrow.io/mode": mode })) },
            }),
        ]);
        cluster
    }

    pub fn control(&self, verb: &str) {
        self.plane.as_ref().unwrap().control(verb);
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.sh(&format!("kubectl --kubeconfig plane/kubeconfig --cache-dir plane/cache -n {} {arguments}", self.name))
    }

    pub fn apply(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects.into_iter().collect::<Vec<_>>() });
        std::fs::write(format!("{}/objects.json", self.dir), list.to_string()).unwrap();
        self.kubectl("create --validate=false -f objects.json");
    }

    pub fn pv_name(&self, name: &str) -> String {
        format!("{}-{name}", self.name)
    }

    /// A 1Gi PV on `path`, which is relative to the lab.
    pub fn pv_object(&self, name: &str, path: &str) -> Value {
        let on_node = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": [self.name] });
        json!({
            "apiVersion": "v1", "kind": "PersistentVolume", "metadata": { "name": self.pv_name(name) },
            "spec": {
                "capacity": { "storage": "1Gi" }, "accessModes": ["ReadWriteOnce"], "storageClassName": self.name,
                "local": { "path": format!("{}/{path}", self.dir) },
                "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_node] }] } },
            },
        })
    }

    pub fn claim_object(&self, name: &str) -> Value {
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": name, "namespace": self.name },
            "spec": {
                "accessModes": ["ReadWriteOnce"], "storageClassName": self.name, "volumeName": self.pv_name(name),
                "resources": { "requests": { "storage": "1Gi" } },
            },
        })
    }

    /// With one template, `data`, for 1Gi. Its pods are all made at once.
    pub fn set_object(&self, name: &str, replicas: u32) -> Value {
        let mut template = json!({ "metadata": { "name": "data" }, "spec": self.claim_object("")["spec"] });
        template["spec"]["volumeName"].take();
        json!({
            "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": { "name": name, "namespace": self.name },
            "spec": {
                "replicas": replicas, "podManagementPolicy": "Parallel", "selector": { "matchLabels": { "app": name } },
                "template": { "metadata": { "labels": { "app": name } }, "spec": { "containers": [{ "name": "main", "image": "none" }] } },
                "volumeClaimTemplates": [template],
            },
        })
    }

    /// A PV on `path`, and a claim that is bound to it.
    pub fn bound(&self, name: &str, path: &str) {
        self.apply([self.pv_object(name, path), self.claim_object(name)]);
        self.until_claim(name, "/status/phase", "Bound");
    }

    /// An LV in the guest's group `vg`, mounted at ./NAME, with a bound claim.
    pub fn bound_lv(&self, guest: &Lab, name: &str, filesystem: &str, options: &str) {
        guest.sh(&format!(
            "lvcreate -qq -n {name} {options}; format /dev/vg/{name} {filesystem}; mounted /dev/vg/{name} {name}"
        ));
        self.bound_in(guest, name);
    }

    pub fn bound_in(&self, guest: &Lab, name: &str) {
        let mut pv = self.pv_object(name, "");
        pv["spec"]["local"]["path"] = json!(format!("{}/{name}", guest.dir));
        self.apply([pv, self.claim_object(name)]);
        self.until_claim(name, "/status/phase", "Bound");
    }

    /// Waits for the claim's condition to give this reason, and returns its message.
    #[track_caller]
    pub fn until_reason(&self, name: &str, reason: &str) -> String {
        self.until_claim(name, "/volgrow/reason", reason)["volgrow"]["message"].as_str().unwrap().to_owned()
    }

    pub fn annotate_class(&self, annotations: &str) {
        self.kubectl(&format!("annotate --overwrite storageclass {} {annotations}", self.name));
    }

    pub fn start_coordinator(&self, process: &str, address: &str) {
        let flags = format!("--insecure-loopback --listen {address} --health-listen 127.0.0.1:0");
        self.sh(&format!("KUBECONFIG=plane/coordinator.kubeconfig start {process} exec volgrow coordinator {flags}"));
    }

    pub fn agent_command(&self, flags: &str) -> String {
        let link = format!("--node-name {} --coordinator http://{} --insecure-loopback", self.node, self.coordinator);
        format!("KUBECONFIG=plane/agent.kubeconfig agent {link} --health-listen 127.0.0.1:0 {flags}")
    }

    pub fn start_agent(&self, flags: &str) {
        self.sh(&self.agent_command(flags));
    }

    /// Makes a pod on `node`, and returns a token that is bound to it.
    pub fn token(&self, pod: &str, account: &str, node: &str, audience: &str) -> String {
        let (pod, spec) = (self.pv_name(pod), json!({ "spec": { "nodeName": node, "serviceAccountName": account } }));
        self.kubectl(&format!("-n volgrow run {pod} --image none --overrides '{spec}'"));
        self.kubectl(&format!(
            "-n volgrow create token {account} --audience {audience} --bound-object-kind Pod --bound-object-name {pod}"
        ))
    }

    pub fn start_secure_coordinator(&self, flags: &str) {
        let listen = format!("--listen {} --admin-listen 127.0.0.1:0 --health-listen 127.0.0.1:0", self.coordinator);
        self.sh(&format!(
            "KUBECONFIG=plane/coordinator.kubeconfig start coordinator exec volgrow coordinator {listen} {flags}"
        ));
        self.until(&format!("curl -fs {}/readyz", self.address("coordinator", "health")));
    }

    /// With TLS and a token, as the chart runs it.
    pub fn start_secure_agent(&self) {
        let token = self.token("agent", "volgrow-agent", &self.node, "volgrow.io");
        let link = format!("--node-name {} --coordinator https://{} --listen 127.0.0.1:0", self.node, self.coordinator);
        self.sh(&format!("echo {token} >token; KUBECONFIG=plane/agent.kubeconfig agent {link} --token-file token"));
    }

    /// Runs a cluster command as an administrator. With no kubelet there is no port-forward.
    pub fn volgrow(&self, arguments: &str) -> Output {
        let admin = self.address("coordinator", "administrators");
        self.try_sh(&format!(
            "KUBECONFIG=plane/kubeconfig VOLGROW_ADMIN_URL=http://{admin} volgrow {arguments} -n {}",
            self.name
        ))
    }

    /// Runs a cluster command that needs no coordinator.
    pub fn plugin(&self, arguments: &str) -> Output {
        self.try_sh(&format!("KUBECONFIG=plane/kubeconfig volgrow {arguments} -n {}", self.name))
    }

    pub fn start_controller(&self, flags: &str) {
        let command = format!("volgrow statefulset-controller --health-listen 127.0.0.1:0 {flags}");
        self.sh(&format!(
            "rm -f controller.log; KUBECONFIG=plane/statefulset-controller.kubeconfig start controller exec {command}"
        ));
        self.until(&format!("curl -fs {}/readyz", self.address("controller", "health")));
    }

    /// The coordinator here, and the agent in the guest.
    pub fn start_in_guest(&self, guest: &Lab, agent_flags: &str) {
        self.start_coordinator("coordinator", &self.coordinator);
        self.connect(guest);
        guest.sh(&self.agent_command(agent_flags));
    }

    /// Leads the guest's loopback ports of the API server and the coordinator to this machine's.
    pub fn connect(&self, guest: &Lab) {
        let (config, authority) = (self.sh("cat plane/agent.kubeconfig"), self.sh("cat plane/ca.crt"));
        guest.sh(&format!(
            "mkdir -p plane; echo '{authority}' >plane/ca.crt; sed 's|\"/.*/ca.crt\"|ca.crt|' >plane/agent.kubeconfig <<'END'\n{config}\nEND
            modprobe -a virtio_net iptable_nat; ip link set eth0 up; ip address replace 10.0.2.15/24 dev eth0
            echo 1 >/proc/sys/net/ipv4/conf/all/route_localnet
            nat() {{ iptables-legacy -t nat -A \"$@\"; }}; undo iptables-legacy -t nat -F
            nat OUTPUT -p tcp -d 127.0.0.1 --dport 10000:29999 -j DNAT --to-destination 10.0.2.2; nat POSTROUTING -o eth0 -j MASQUERADE"
        ));
    }

    #[track_caller]
    pub fn until_event(&self, object: &str, text: &str) -> String {
        eventually(&format!("an event on {object} with {text}"), || {
            self.events(object).into_iter().find(|event| event.contains(text))
        })
    }

    pub fn request(&self, claim: &str, size: &str) {
        self.kubectl(&format!(
            r#"patch pvc {claim} -p '{{"spec":{{"resources":{{"requests":{{"storage":"{size}"}}}}}}}}'"#
        ));
    }

    pub fn start(&self, agent_flags: &str) {
        self.start_coordinator("coordinator", &self.coordinator);
        self.start_agent(agent_flags);
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let curl = "curl -fsS --cacert plane/ca.crt -H \"Authorization: Bearer $(cat plane/token)\"";
        serde_json::from_str(&self.sh(&format!("{curl} \"https://127.0.0.1:$(cut -d' ' -f2 plane/ports)/{path}\"")))
            .unwrap()
    }

    /// With its status annotation parsed, under `volgrow`.
    pub fn pv(&self, name: &str) -> Value {
        let mut pv = self.get(&format!("api/v1/persistentvolumes/{}", self.pv_name(name)));
        pv["volgrow"] = pv["metadata"]["annotations"]["volgrow.io/status"]
            .as_str()
            .map_or(Value::Null, |text| serde_json::from_str(text).unwrap());
        pv
    }

    /// With volgrow's condition under `volgrow`.
    pub fn claim(&self, name: &str) -> Value {
        let mut claim = self.get(&format!("api/v1/namespaces/{}/persistentvolumeclaims/{name}", self.name));
        let conditions = claim["status"]["conditions"].as_array().cloned().unwrap_or_default();
        claim["volgrow"] =
            conditions.into_iter().find(|condition| condition["type"] == "volgrow.io/OnlineGrowth").unwrap_or_default();
        claim
    }

    #[track_caller]
    pub fn until_pv(&self, name: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
        until_field(&format!("PV {name}"), pointer, &wanted.into(), || self.pv(name))
    }

    #[track_caller]
    pub fn until_claim(&self, name: &str, pointer: &str, wanted: impl Into<Value>) -> Value {
        until_field(&format!("claim {name}"), pointer, &wanted.into(), || self.claim(name))
    }

    /// Waits for the PV, and checks that the claim was not later.
    #[track_caller]
    pub fn until_capacity(&self, name: &str, capacity: &str) {
        self.until_pv(name, "/spec/capacity/storage", capacity);
        assert_eq!(self.claim(name)["status"]["capacity"]["storage"], capacity);
    }

    #[track_caller]
    pub fn assert_capacity(&self, name: &str, capacity: &str) {
        assert_eq!(self.pv(name)["spec"]["capacity"]["storage"], capacity);
    }

    /// volgrow's events on an object, as sorted "Reason: message" lines.
    pub fn events(&self, object: &str) -> Vec<String> {
        let events = self.get(&format!("api/v1/events?fieldSelector=source=volgrow,involvedObject.name={object}"));
        let ours = events["items"].as_array().unwrap().iter();
        let ours = ours.filter(|event| {
            event["involvedObject"]["namespace"].as_str().is_none_or(|namespace| namespace == self.name)
        });
        let mut lines: Vec<_> = ours
            .map(|event| format!("{}: {}", event["reason"].as_str().unwrap(), event["message"].as_str().unwrap()))
            .collect();
        lines.sort();
        lines
    }

    /// How many writes to PVs, claims and events volgrow has attempted, by the API server's own log.
    pub fn writes(&self) -> u64 {
        self.number(r#"cat plane/audit*.log | grep '"username":"system:serviceaccount:volgrow:' | grep -cE '"resource":"(persistent|events)' || true"#)
    }
}

#[track_caller]
fn until_field(what: &str, pointer: &str, wanted: &Value, read: impl Fn() -> Value) -> Value {
    let mut last = Value::Null;
    eventually(&format!("{pointer} of {what} to be {wanted}"), || {
        let object = read();
        if object["volgrow"] != last {
            last = object["volgrow"].clone();
            eprintln!("{what}: {last}");
        }
        (object.pointer(pointer) == Some(wanted)).then_some(object)
    })
}

impl Deref for Cluster {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        self.lab.as_ref().unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.lab.take();
        if !thread::panicking() && self.name != "localhost" {
            IDLE.lock().unwrap().extend(self.plane.take());
        }
    }
}
