//! The virtual disks of vSphere's machines, through vCenter.
//!
//! The one maintained client for Rust is 41 MB of generated code, and every agent would carry it for these few calls.

mod api;
mod machine;
mod xml;

use std::sync::Arc;

pub use self::api::Account;
use self::{
    api::{Api, Session},
    machine::{Disk, Machine},
    xml::Element,
};
use super::{Description, Failure, Storage, Target, https};
use crate::model::Bytes;

pub struct Vsphere {
    api: Api,
}

impl Vsphere {
    pub fn new(account: Account) -> Self {
        Self {
            api: Api::new(account),
        }
    }

    pub async fn check(&self) -> Result<(), Failure> {
        let machines = self
            .api
            .in_session(|session| async move { session.machines(&machine::NAMES).await });
        match machines.await?.is_empty() {
            true => Err(Failure::Refused("the user may see no virtual machine. Give it the role Read-only on the vCenter, with its children".to_owned())),
            false => Ok(()),
        }
    }

    pub async fn try_right_to_enlarge(&self) -> Option<Result<(), Failure>> {
        let lacking = self.api.in_session(lacking_right).await.ok()??;
        Some(lacking.map_err(Failure::Refused))
    }

    pub async fn describe(&self, target: &Target) -> Result<Description, Failure> {
        if target.counts_snapshots {
            return Err(no_snapshots());
        }
        self.api
            .in_session(|session| describe(session, target))
            .await
    }

    pub async fn enlarge(&self, disk: &Description, to: Bytes) -> Result<Bytes, Failure> {
        self.api
            .in_session(|session| enlarge(session, disk, to))
            .await
    }
}

pub fn no_snapshots() -> Failure {
    Failure::Refused("vSphere cannot extend a disk that has a snapshot, so snapshot-first cannot be met. Turn that off, and rely on backups".to_owned())
}

async fn read(session: &Session, reference: &Element) -> Result<Machine, Failure> {
    session
        .object(reference, &machine::PROPERTIES)
        .await
        .map(Machine)
}

/// Asks about one tagged machine, and its first disk's datastore. `None` if no machine is tagged.
async fn lacking_right(session: Arc<Session>) -> Result<Option<Result<(), String>>, Failure> {
    let mut machines = session
        .machines(&machine::ATTRIBUTES)
        .await?
        .into_iter()
        .map(Machine);
    let Some(tagged) = machines.find(Machine::is_tagged) else {
        return Ok(None);
    };
    let machine = read(&session, &tagged.0.reference).await?;
    let mut needed = vec![(
        "VirtualMachine.Config.DiskExtend",
        machine.0.reference.clone(),
    )];
    needed.extend(
        machine
            .disks()
            .find_map(Disk::datastore)
            .map(|datastore| ("Datastore.AllocateSpace", datastore.clone())),
    );
    for (privilege, object) in needed {
        if !session.may(privilege, &object).await? {
            return Ok(Some(Err(format!(
                "the user lacks {privilege} for the machine {}",
                machine.text("name")
            ))));
        }
    }
    Ok(Some(Ok(())))
}

async fn describe(session: Arc<Session>, target: &Target) -> Result<Description, Failure> {
    let all = session.machines(&machine::NAMES).await?;
    let machine = read(
        &session,
        machine::find(&all, &target.node).map_err(Failure::Refused)?,
    )
    .await?;
    let (name, id) = (machine.text("name"), &machine.0.reference.text);
    let refused = |why: String| Failure::Refused(format!("the machine {name} {why}"));
    machine.check_consent(&target.node.name).map_err(refused)?;
    let disk = machine.find_disk(&target.disk).map_err(refused)?;
    machine.check_disk(disk).map_err(refused)?;

    // A machine that is off can have the same file as its disk, with no setting that shows it.
    let datastore = disk
        .datastore()
        .ok_or_else(|| https::garbled("the disk names no datastore"))?;
    let neighbours = session
        .machines_of(datastore, "vm", &["layoutEx.file"])
        .await?;
    if neighbours.iter().all(|other| other.reference.text != *id) {
        return Err(https::garbled(
            "the machine is missing from those of its own datastore",
        ));
    }
    neighbours.iter().try_for_each(api::Object::require_whole)?;
    let others = neighbours
        .iter()
        .filter(|other| other.reference.text != *id);
    let mut files = others
        .filter_map(|other| other.properties.find("layoutEx.file"))
        .flat_map(|files| &files.children);
    if files.any(|file| file.text_at("name") == disk.file()) {
        return Err(refused(format!(
            "has the disk {}, which is shared with another machine",
            disk.file()
        )));
    }

    // vCenter's figure can be half an hour old. If it cannot be renewed, that one serves.
    let _ = session.call("RefreshDatastore", datastore, []).await;
    let summary = session.object(datastore, &["summary"]).await?.properties;
    if summary.text_at("summary/accessible") != "true" {
        return Err(Failure::Unavailable(
            "the disk's datastore is not accessible".to_owned(),
        ));
    }
    let free = summary
        .text_at("summary/freeSpace")
        .parse()
        .map_err(https::garbled)?;
    Ok(Description {
        id: format!("{name}: {}", disk.file()),
        unique_id: disk.uuid(),
        path: id.clone(),
        revision: machine.text("config.changeVersion").to_owned(),
        size: disk
            .size()
            .ok_or_else(|| https::garbled("the disk has no size"))?,
        busy: machine.busy(),
        storage: Some(Storage {
            name: format!("{} ({})", summary.text_at("summary/name"), datastore.text),
            free: Bytes(free),
        }),
        ..Description::default()
    })
}

/// With the version, the task fails if the machine's configuration has changed since it was described.
async fn enlarge(
    session: Arc<Session>,
    described: &Description,
    to: Bytes,
) -> Result<Bytes, Failure> {
    let machine = read(
        &session,
        &Element::reference("", "VirtualMachine", &described.path),
    )
    .await?;
    let disk = machine
        .disks()
        .find(|disk| disk.uuid() == described.unique_id);
    let found = disk.and_then(|disk| Some((disk, disk.size()?)));
    let (disk, size) = found
        .ok_or_else(|| Failure::Unavailable("the machine no longer has the disk".to_owned()))?;
    if size >= to {
        return Ok(size);
    }
    if let Some(why) = machine.busy() {
        return Err(Failure::Unavailable(why));
    }
    let change = Element::parent(
        "deviceChange",
        [Element::leaf("operation", "edit"), disk.with_size(to)],
    );
    let spec = Element::parent(
        "spec",
        [Element::leaf("changeVersion", &described.revision), change],
    );
    session
        .run_task("ReconfigVM_Task", &machine.0.reference, spec)
        .await
        .map(|()| to)
}

#[cfg(any(test, fuzzing))]
pub(super) fn parse_replies(reply: &[u8]) {
    let reply = http::Response::new(String::from_utf8_lossy(reply).into_owned());
    let Ok(properties) = api::answer(&reply) else {
        return;
    };
    let machine = Machine(api::Object {
        reference: Element::default(),
        properties,
        unreadable: None,
    });
    drop((machine.check_consent("node"), machine.busy()));
    for disk in machine.disks() {
        drop((
            machine.check_disk(disk),
            disk.size(),
            disk.with_size(Bytes::GIB).to_string(),
        ));
    }
}
