//! Which nodes each CSI volume is attached to, or on its way to or from.

use std::collections::HashMap;

use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::{ResourceExt, runtime::watcher::Event};

/// By PV: each attachment's name and node.
type Index = HashMap<String, Vec<(String, String)>>;

#[derive(Default)]
pub struct Attachments {
    /// `None` until a complete list has been seen.
    current: Option<Index>,
    relisted: Index,
}

impl Attachments {
    pub fn apply(&mut self, event: Event<VolumeAttachment>) {
        match (event, &mut self.current) {
            (Event::Init, _) => self.relisted.clear(),
            (Event::InitApply(attachment), _) => record(&mut self.relisted, attachment, true),
            (Event::InitDone, current) => *current = Some(std::mem::take(&mut self.relisted)),
            (Event::Apply(attachment), Some(current)) => record(current, attachment, true),
            (Event::Delete(attachment), Some(current)) => record(current, attachment, false),
            (_, None) => {}
        }
    }

    pub fn is_synced(&self) -> bool {
        self.current.is_some()
    }

    pub fn nodes(&self, volume: &str) -> impl Iterator<Item = &String> {
        self.current
            .as_ref()
            .and_then(|index| index.get(volume))
            .into_iter()
            .flatten()
            .map(|(_, node)| node)
    }
}

fn record(index: &mut Index, attachment: VolumeAttachment, exists: bool) {
    let name = attachment.name_any();
    let Some(volume) = attachment.spec.source.persistent_volume_name else {
        return;
    };
    let mut all = index.remove(&volume).unwrap_or_default();
    all.retain(|(other, _)| *other != name);
    all.extend(exists.then_some((name, attachment.spec.node_name)));
    if !all.is_empty() {
        index.insert(volume, all);
    }
}
