//! Calls to vCenter's SOAP API: the session, the properties of objects, and tasks.

use std::{path::PathBuf, sync::Arc, time::Duration};

use futures::lock::Mutex;
use http::{
    Request,
    header::{CONTENT_TYPE, COOKIE, SET_COOKIE},
};

use super::xml::Element;
use crate::{
    enlarge::provider::{Failure, Https, credentials, https},
    model::Backoff,
};

/// The release in whose terms vCenter is first asked for its own.
const FIRST_RELEASE: &str = "6.7";
/// Objects in one page of a reply.
const PAGE_SIZE: &str = "500";
const NOT_LOGGED_IN: &str = "NotAuthenticated";
/// A session's view ends with it, and the call that reads one needs no login. So it is the view that is missed.
const SESSION_ENDED: [&str; 2] = [NOT_LOGGED_IN, "ManagedObjectNotFound"];
/// The faults that pass by themselves.
const PASSING: [&str; 15] = [
    "ConcurrentAccess",
    "DatabaseError",
    "FileLocked",
    "HostCommunication",
    "HostNotConnected",
    "HostNotReachable",
    "InvalidDatastoreState",
    "InvalidHostConnectionState",
    "InvalidHostState",
    "InvalidState",
    "QuestionPending",
    "RequestCanceled",
    "TaskInProgress",
    "Timedout",
    "VAppTaskInProgress",
];

/// Where vCenter is, and who volgrow is to it.
pub struct Account {
    pub https: Https,
    /// Such as `https://vcenter.example.com`.
    pub url: String,
    pub user: String,
    pub password_file: PathBuf,
}

pub struct Api {
    account: Arc<Account>,
    session: Mutex<Option<Arc<Session>>>,
}

pub struct Session {
    account: Arc<Account>,
    cookie: Option<String>,
    /// vCenter's managers, each as a reference.
    managers: Element,
    key: String,
    /// A view of every machine. It ends with the session.
    machines: Element,
}

/// A managed object, with the properties that were asked for as its children. Those that are unset are absent.
pub struct Object {
    pub reference: Element,
    pub properties: Element,
    /// Why one of them could not be read. It must not pass for one that is unset.
    pub unreadable: Option<Element>,
}

impl Api {
    pub fn new(account: Account) -> Self {
        Self {
            account: Arc::new(account),
            session: Mutex::default(),
        }
    }

    /// vCenter ends a session that is idle. `work` is then done again in a new one, so it must be safe to repeat.
    pub async fn in_session<T, F>(&self, work: impl Fn(Arc<Session>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let session = self.session(None).await?;
        match work(session.clone()).await {
            Err(Failure::Refused(words))
                if SESSION_ENDED.iter().any(|fault| words.starts_with(fault)) =>
            {
                work(self.session(Some(&session)).await?).await
            }
            answer => answer,
        }
    }

    async fn session(&self, spent: Option<&Arc<Session>>) -> Result<Arc<Session>, Failure> {
        let mut kept = self.session.lock().await;
        kept.take_if(|kept| spent.is_some_and(|spent| Arc::ptr_eq(kept, spent)));
        if let Some(session) = &*kept {
            return Ok(session.clone());
        }
        Ok(kept
            .insert(Arc::new(Session::open(self.account.clone()).await?))
            .clone())
    }
}

impl Session {
    async fn open(account: Arc<Account>) -> Result<Self, Failure> {
        let password = credentials::secret_in(&account.password_file)?;
        let mut session = Self {
            account,
            cookie: None,
            managers: Element::default(),
            key: String::new(),
            machines: Element::default(),
        };
        let service = Element::reference("", "ServiceInstance", "ServiceInstance");
        session.managers = session.call("RetrieveServiceContent", &service, []).await?;

        let login = [
            Element::leaf("userName", &session.account.user),
            Element::leaf("password", &password),
        ];
        let reply = session
            .send("Login", session.manager("sessionManager")?, login)
            .await?;
        session.key = answer(&reply)?.text_at("returnval/key").to_owned();
        let cookies = reply.headers().get_all(SET_COOKIE).iter();
        let pairs: Vec<_> = cookies
            .filter_map(|cookie| cookie.to_str().ok()?.split(';').next())
            .collect();
        session.cookie = Some(pairs.join("; "));

        let view = [
            session.manager("rootFolder")?.renamed("container"),
            Element::leaf("type", "VirtualMachine"),
            Element::leaf("recursive", "true"),
        ];
        session.machines = session
            .call("CreateContainerView", session.manager("viewManager")?, view)
            .await?;
        Ok(session)
    }

    fn manager(&self, name: &str) -> Result<&Element, Failure> {
        self.managers
            .find(name)
            .ok_or_else(|| https::garbled(format_args!("it has no {name}")))
    }

    /// Every machine that the user may see. One whose properties cannot be read has none.
    pub async fn machines(&self, properties: &[&str]) -> Result<Vec<Object>, Failure> {
        self.machines_of(&self.machines, "view", properties).await
    }

    /// The machines that the property `list` of `holder` refers to.
    pub async fn machines_of(
        &self,
        holder: &Element,
        list: &str,
        properties: &[&str],
    ) -> Result<Vec<Object>, Failure> {
        let way = [
            Element::leaf("type", holder.refers_to.as_deref().unwrap_or_default()),
            Element::leaf("path", list),
            Element::leaf("skip", "false"),
        ];
        let way = Element {
            kind: Some("TraversalSpec".to_owned()),
            ..Element::parent("selectSet", way)
        };
        self.retrieve(
            "VirtualMachine",
            properties,
            vec![holder.renamed("obj"), Element::leaf("skip", "true"), way],
        )
        .await
    }

    pub async fn object(
        &self,
        reference: &Element,
        properties: &[&str],
    ) -> Result<Object, Failure> {
        let kind = reference.refers_to.as_deref().unwrap_or_default();
        let found = self
            .retrieve(kind, properties, vec![reference.renamed("obj")])
            .await?
            .pop();
        let found = found
            .ok_or_else(|| https::garbled(format_args!("it says nothing of {}", reference.text)))?;
        found.require_whole().map(|()| found)
    }

    async fn retrieve(
        &self,
        kind: &str,
        properties: &[&str],
        objects: Vec<Element>,
    ) -> Result<Vec<Object>, Failure> {
        let collector = self.manager("propertyCollector")?;
        let paths = properties.iter().map(|path| Element::leaf("pathSet", path));
        let wanted = Element::parent(
            "propSet",
            [Element::leaf("type", kind)].into_iter().chain(paths),
        );
        let request = [
            Element::parent("specSet", [wanted, Element::parent("objectSet", objects)]),
            Element::parent("options", [Element::leaf("maxObjects", PAGE_SIZE)]),
        ];
        let (mut all, mut page) = (
            Vec::new(),
            self.call("RetrievePropertiesEx", collector, request)
                .await?,
        );
        loop {
            for object in page.all("objects") {
                all.push(Object::read(object)?);
            }
            match page.text_at("token") {
                "" => return Ok(all),
                token => {
                    page = self
                        .call(
                            "ContinueRetrievePropertiesEx",
                            collector,
                            [Element::leaf("token", token)],
                        )
                        .await?
                }
            }
        }
    }

    /// Whether the user has this privilege on the object.
    pub async fn may(&self, privilege: &str, object: &Element) -> Result<bool, Failure> {
        let question = [
            object.renamed("entity"),
            Element::leaf("sessionId", &self.key),
            Element::leaf("privId", privilege),
        ];
        Ok(self
            .call(
                "HasPrivilegeOnEntity",
                self.manager("authorizationManager")?,
                question,
            )
            .await?
            .text
            == "true")
    }

    /// Errors come inside the task, after the call itself has succeeded.
    pub async fn run_task(
        &self,
        method: &str,
        object: &Element,
        argument: Element,
    ) -> Result<(), Failure> {
        let task = self.call(method, object, [argument]).await?;
        if task.refers_to.is_none() {
            return Err(https::garbled("it names no task"));
        }
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
        loop {
            let task = self.object(&task, &["info"]).await?.properties;
            match (task.text_at("info/state"), task.find("info/error")) {
                ("success", _) => return Ok(()),
                (_, Some(error)) => return Err(localized(error)),
                _ => tokio::time::sleep(backoff.next_delay()).await,
            }
        }
    }

    /// Returns the call's first value, or an empty element if it has none.
    pub async fn call(
        &self,
        method: &str,
        object: &Element,
        arguments: impl IntoIterator<Item = Element>,
    ) -> Result<Element, Failure> {
        let response = answer(&self.send(method, object, arguments).await?)?;
        Ok(response.children.into_iter().next().unwrap_or_default())
    }

    async fn send(
        &self,
        method: &str,
        object: &Element,
        arguments: impl IntoIterator<Item = Element>,
    ) -> Result<http::Response<String>, Failure> {
        let call = Element::parent(
            method,
            [object.renamed("_this")].into_iter().chain(arguments),
        );
        let body = format!(
            r#"<?xml version="1.0" encoding="UTF-8"?><soapenv:Envelope xmlns:soapenv="http://schemas.xmlsoap.org/soap/envelope/" xmlns:xsd="http://www.w3.org/2001/XMLSchema" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"><soapenv:Body xmlns="urn:vim25">{call}</soapenv:Body></soapenv:Envelope>"#
        );
        // In an older release's terms a device would lack its newer fields, and be sent back without them.
        let release = self
            .managers
            .find("about/apiVersion")
            .map_or(FIRST_RELEASE, |own| &own.text);
        let mut request = Request::post(format!("{}/sdk", self.account.url))
            .header(CONTENT_TYPE, "text/xml; charset=utf-8")
            .header("soapaction", format!("urn:vim25/{release}"));
        if let Some(cookie) = &self.cookie {
            request = request.header(COOKIE, cookie);
        }
        self.account
            .https
            .call(request.body(body.into()).map_err(https::invalid)?)
            .await
    }
}

impl Object {
    pub fn require_whole(&self) -> Result<(), Failure> {
        let named = |words| format!("{words} (when reading {})", self.reference.text);
        match self.unreadable.as_ref().map(localized) {
            None => Ok(()),
            Some(Failure::Refused(words)) => Err(Failure::Refused(named(words))),
            Some(passing) => Err(Failure::Unavailable(named(passing.to_string()))),
        }
    }

    fn read(content: &Element) -> Result<Self, Failure> {
        let unreadable = content.find("missingSet/fault");
        if let Some(error) = unreadable.filter(|error| {
            error
                .find("fault")
                .is_some_and(|fault| fault.is(NOT_LOGGED_IN))
        }) {
            return Err(localized(error));
        }
        let properties = content
            .all("propSet")
            .filter_map(|property| Some(property.find("val")?.renamed(property.text_at("name"))));
        Ok(Self {
            reference: content
                .find("obj")
                .ok_or_else(|| https::garbled("an object has no name"))?
                .clone(),
            properties: Element::parent("", properties),
            unreadable: unreadable.cloned(),
        })
    }
}

/// The element that holds a call's values.
pub fn answer(reply: &http::Response<String>) -> Result<Element, Failure> {
    let (status, envelope) = (reply.status(), Element::parse(reply.body()));
    let body = envelope
        .as_ref()
        .ok()
        .and_then(|envelope| envelope.find("Body")?.children.first());
    match body {
        Some(fault) if fault.name == "Fault" => {
            let detail = fault
                .find("detail")
                .and_then(|detail| detail.children.first());
            let kind = detail.map(|detail| {
                detail
                    .kind
                    .as_deref()
                    .unwrap_or(detail.name.trim_end_matches("Fault"))
            });
            Err(failure(
                kind.unwrap_or("Fault"),
                fault.text_at("faultstring"),
                detail,
            ))
        }
        Some(response) if status.is_success() => Ok(response.clone()),
        _ if status.is_success() => Err(https::garbled("it is no SOAP message")),
        _ if https::is_outage(status) => {
            Err(Failure::Unavailable(format!("vCenter answers {status}")))
        }
        _ => Err(Failure::Refused(format!("vCenter answers {status}"))),
    }
}

/// For a fault that comes inside a reply.
fn localized(error: &Element) -> Failure {
    let fault = error.find("fault");
    let kind = fault.and_then(|fault| fault.kind.as_deref());
    failure(
        kind.unwrap_or("Fault"),
        error.text_at("localizedMessage"),
        fault,
    )
}

fn failure(kind: &str, message: &str, fault: Option<&Element>) -> Failure {
    // The message is often general, and the cause is in these.
    let paths = [
        "faultMessage/message",
        "missingPrivileges/privilegeIds",
        "privilegeId",
    ];
    let cause = fault.and_then(|fault| paths.iter().find_map(|path| fault.find(path)));
    let cause = cause.map(|cause| format!(" ({})", cause.text));
    let words = format!("{kind}: {message}{}", cause.unwrap_or_default());
    match PASSING.contains(&kind) {
        true => Failure::Unavailable(words),
        false => Failure::Refused(words),
    }
}
