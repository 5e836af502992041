//! The enlarger's events. A PV's go to it and to its claim, and a path's to its node.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Node, ObjectReference, PersistentVolume, PersistentVolumeClaim};

use super::{
    metrics::Metrics,
    need::Case,
    record::{Hold, Record},
    view::View,
};
use crate::{
    cluster::{
        Stage, Writer,
        events::{Notice, about},
    },
    model::{NodePath, text::digest},
};

/// The volumes that ask for one disk or were given its space, and what they are yet to be told.
pub struct Audience {
    /// Each volume's name, with an object that its events go to.
    objects: Vec<(String, ObjectReference)>,
    notices: Vec<Notice>,
}

impl Audience {
    pub fn new(view: &View, case: &Case, record: &Record) -> Self {
        let given = record.intent.iter().flat_map(|intent| &intent.volumes);
        let names: BTreeSet<_> = case
            .needs
            .iter()
            .map(|need| &need.volume)
            .chain(given.map(|volume| &volume.name))
            .collect();
        let mut objects = Vec::new();
        for volume in names.into_iter().filter_map(|name| view.volume(name)) {
            let own = match NodePath::parse(&volume.name) {
                Some(path) => about::<Node>(None, path.node, path.node),
                None => about::<PersistentVolume>(None, &volume.name, &volume.uid),
            };
            let claim = view.claim(volume).map(|claim| {
                about::<PersistentVolumeClaim>(
                    Some(&claim.key.namespace),
                    &claim.key.name,
                    &claim.uid,
                )
            });
            objects.extend(
                [own]
                    .into_iter()
                    .chain(claim)
                    .map(|object| (volume.name.clone(), object)),
            );
        }
        Self {
            objects,
            notices: Vec::new(),
        }
    }

    /// Logs now, and leaves the events to [`Self::post`], so that they hold up no call. `occasion` keeps one from being made twice.
    pub fn tell(&mut self, record: &Record, reason: &str, occasion: &str, message: String) {
        tracing::info!(node = record.node, reason, "{message}");
        self.notices.push(Notice {
            id: digest(&format!("{} {reason} {occasion}", record.name())),
            warning: false,
            reason: reason.to_owned(),
            message,
        });
    }

    /// Says nothing if the record's intent is still the one with the ID `earlier`.
    pub fn tell_of_intent(&mut self, earlier: Option<String>, record: &Record, case: &Case) {
        let intent = record.intent.as_ref();
        let Some(intent) = intent.filter(|intent| Some(&intent.id) != earlier.as_ref()) else {
            return;
        };
        let approved = case.needs.iter().filter(|need| need.request.needs_approval);
        let approvals: String = approved
            .map(|need| format!(" Plan {} was approved.", need.plan()))
            .collect();
        let message = format!(
            "Enlarging disk {} from {} to {}.{approvals}",
            record.disk, intent.from_bytes, intent.to_bytes
        );
        self.tell(record, "Enlarging", &intent.id, message);
    }

    /// Tells of a hold that says something other than `earlier` did. Its detail goes only to the log.
    pub fn tell_of_hold(&mut self, earlier: Option<&Hold>, record: &Record, is_dry_run: bool) {
        let is_news = |hold: &&Hold| {
            earlier.is_none_or(|old| old.message != hold.message || old.detail != hold.detail)
        };
        let Some(hold) = record.hold.as_ref().filter(is_news) else {
            return;
        };
        let (node, detail) = (&record.node, hold.detail.as_deref());
        if is_dry_run {
            self.tell(record, "DryRun", &hold.at.to_string(), hold.message.clone());
            detail.inspect(|detail| tracing::info!(node, disk = record.disk, "{detail}"));
        } else if hold.stage != Stage::Enlarging {
            // The coordinator makes the event, once the volume's status shows this.
            tracing::warn!(node, stage = ?hold.stage, detail, "{}", hold.message);
        }
    }

    /// Tells of a change that `after` has and `before` has not. If its reply was lost, it shows only in the disk's size.
    pub fn tell_of_change(&mut self, before: &Record, after: &Record, metrics: &Metrics) {
        let Some(change) = after
            .changes
            .last()
            .filter(|change| !before.changes.contains(change))
        else {
            return;
        };
        metrics.added(change.to_bytes.saturating_sub(change.from_bytes));
        let message = format!(
            "The provider accepted the enlargement of disk {} from {} to {}.",
            after.disk, change.from_bytes, change.to_bytes
        );
        self.tell(after, "DiskEnlarged", &change.at.to_string(), message);
    }

    pub async fn post(self, writer: &Writer) {
        for notice in self.notices {
            for (volume, object) in &self.objects {
                let notice = match NodePath::parse(volume) {
                    Some(path) => notice.clone().about_path(path),
                    None => notice.clone(),
                };
                writer.announce(object.clone(), &notice).await;
            }
        }
    }
}
