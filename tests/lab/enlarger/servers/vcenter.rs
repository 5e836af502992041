//! govmomi's vCenter simulator, behind a proxy that is strict where it is lax.
//!
//! The simulator would shrink a disk, extend one under a snapshot, and ignore a configuration's version. It never pages a reply.

use parking_lot::Mutex;

use crate::{
    enlarger::proxy::{Proxy, Request, WholeReply},
    harness::{Lab, cluster::free_address},
};

pub const PASSWORD: &str = "a<secret>&of-volgrow";
/// The machine's UUID as its guest sees it, and its disk's WWN.
pub const SYSTEM_UUID: &str = "0b0a1342-0d0c-0f0e-1011-121314151617";
pub const WWN: &str = "naa.6000c29a111142228333444455556666";

pub struct Vcenter {
    /// It has TLS, by ./ca.crt.
    pub proxy: Proxy,
    pub url: String,
}

struct Strictness {
    url: String,
    /// The objects that each token stands for.
    pages: Mutex<Vec<Vec<String>>>,
    has_snapshot: Mutex<bool>,
    version: Mutex<u32>,
}

impl Vcenter {
    pub fn start(lab: &Lab) -> Self {
        let address = free_address();
        super::make_certificates(lab);
        lab.sh(&format!(
            "printf '%s\r\n' '{PASSWORD}' >password; start vcenter exec $VOLGROW_VCENTER {address}"
        ));
        lab.until(&format!("curl -fs {address}/stage/version -d 0"));
        let url = format!("http://{address}");
        let strictness = Strictness {
            url: url.clone(),
            pages: Mutex::default(),
            has_snapshot: Mutex::default(),
            version: Mutex::default(),
        };
        Self {
            proxy: Proxy::start(Some(&lab.dir), move |request| strictness.answer(request)),
            url,
        }
    }

    /// Does what an administrator would. vcenter.go has the names. Returns the disk's size in GiB.
    pub fn stage(&self, lab: &Lab, name: &str, value: &str) -> u64 {
        lab.number(&format!(
            "curl -fsS --cacert ca.crt https://{}/stage/{name} -d '{value}'",
            self.proxy.address
        )) >> 20
    }
}

fn envelope(body: &str) -> String {
    format!(
        r#"<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"><Body>{body}</Body></Envelope>"#
    )
}

pub fn fault(kind: &str) -> String {
    envelope(&format!(
        r#"<Fault><faultstring>Its words.</faultstring><detail><{kind}Fault xsi:type="{kind}"/></detail></Fault>"#
    ))
}

pub fn returning(value: &str) -> String {
    envelope(&format!(
        "<Response><returnval>{value}</returnval></Response>"
    ))
}

fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    xml.split_once(&format!("<{name}>"))
        .map_or("", |(_, rest)| rest.split_once('<').unwrap().0)
}

impl Strictness {
    fn answer(&self, request: &Request) -> WholeReply {
        if request.body.contains("<ContinueRetrievePropertiesEx>") {
            let rest = self.pages.lock()[element(&request.body, "token").parse::<usize>().unwrap()]
                .clone();
            return self.page(rest);
        }
        // It would take the free space of this machine's own disk.
        if request.body.contains("<RefreshDatastore>") {
            return (500, fault("HostCommunication")).into();
        }
        let is_change = request.body.contains("<ReconfigVM_Task>");
        if let Some(kind) = is_change.then(|| self.refusal(&request.body)).flatten() {
            return (500, fault(kind)).into();
        }
        let reply = request.forward_whole(&self.url, &[]);
        if request.path == "/stage/snapshot" {
            *self.has_snapshot.lock() = request.body == "true";
        }
        if (is_change && reply.status == 200) || request.path == "/stage/size" {
            let mut version = self.version.lock();
            *version += 1;
            self.stage("version", &version.to_string());
        }
        let objects = reply
            .body
            .split("<objects>")
            .skip(1)
            .map(|rest| rest.split_once("</objects>").unwrap().0.to_owned());
        match Vec::from_iter(objects) {
            several if several.len() > 1 => self.page(several),
            _ => reply,
        }
    }

    fn stage(&self, name: &str, value: &str) -> u64 {
        let request = Request {
            method: "POST".into(),
            path: format!("/stage/{name}"),
            headers: Vec::new(),
            body: value.into(),
        };
        request.forward(&self.url, &[]).1.parse().unwrap()
    }

    fn refusal(&self, change: &str) -> Option<&'static str> {
        let (version, kib) = (
            element(change, "changeVersion"),
            element(change, "capacityInKB").parse::<u64>().unwrap(),
        );
        // A device that is sent in part loses the rest, and a file operation would replace the disk.
        let is_whole = ["<fileName>", "<uuid>", "<controllerKey>", "<unitNumber>"]
            .iter()
            .all(|part| change.contains(part));
        if !version.is_empty() && version != self.version.lock().to_string() {
            Some("ConcurrentAccess")
        } else if kib < self.stage("", "")
            || element(change, "capacityInBytes") != (kib << 10).to_string()
            || *self.has_snapshot.lock()
        {
            Some("InvalidDeviceOperation")
        } else {
            (!is_whole || change.contains("fileOperation")).then_some("InvalidDeviceSpec")
        }
    }

    /// A page has three objects, the last ones first.
    fn page(&self, mut objects: Vec<String>) -> WholeReply {
        let these = objects.split_off(objects.len().saturating_sub(3));
        let mut text: String = these
            .iter()
            .map(|object| format!("<objects>{object}</objects>"))
            .collect();
        if !objects.is_empty() {
            let mut pages = self.pages.lock();
            text = format!("<token>{}</token>{text}", pages.len());
            pages.push(objects);
        }
        (200, returning(&text)).into()
    }
}
