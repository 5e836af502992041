//! What attending to a disk has brought. It is logged at once, and made into events afterwards, so that they hold up no call.

use std::collections::BTreeSet;

use super::record::{Hold, Record};
use crate::{
    cluster::events::Notice,
    expansion::Progress,
    model::{Bytes, VolumeId, fact::enlarger::Deed, text::digest},
};

#[derive(Debug, Default)]
pub struct News {
    /// Those that ask for the disk, or were given its space.
    pub volumes: BTreeSet<VolumeId>,
    pub notices: Vec<Notice>,
    /// What the disk has gained.
    pub added: Bytes,
}

/// A host has none.
fn logged_node(record: &Record) -> Option<&str> {
    Some(record.node.as_str()).filter(|node| !node.is_empty())
}

impl News {
    /// `occasion` is the same whenever this very deed is told, so that no event is made twice.
    pub(super) fn tell(&mut self, record: &Record, deed: &Deed, occasion: &str) {
        if let Deed::Accepted(resize) = deed {
            self.added = self.added + resize.to.saturating_sub(resize.from);
        }
        self.note(record, deed.reason(), occasion, deed.message(&record.disk));
    }

    /// Tells of a hold that says something other than `earlier` did. Its detail goes only to the log.
    pub(super) fn tell_of_hold(
        &mut self,
        earlier: Option<&Hold>,
        record: &Record,
        is_dry_run: bool,
    ) {
        let is_news = |hold: &&Hold| {
            earlier.is_none_or(|old| old.message != hold.message || old.detail != hold.detail)
        };
        let Some(hold) = record.hold.as_ref().filter(is_news) else {
            return;
        };
        let (node, detail) = (logged_node(record), hold.detail.as_deref());
        if is_dry_run {
            self.note(record, "DryRun", &hold.at.to_string(), hold.message.clone());
            detail.inspect(|detail| tracing::info!(node, disk = record.disk, "{detail}"));
        } else if hold.stage != Progress::Enlarging {
            // The coordinator makes the event, once the volume's status shows this.
            tracing::warn!(node, stage = ?hold.stage, detail, "{}", hold.message);
        }
    }

    fn note(&mut self, record: &Record, reason: &str, occasion: &str, message: String) {
        tracing::info!(node = logged_node(record), reason, "{message}");
        self.notices.push(Notice {
            id: digest(&format!("{} {reason} {occasion}", record.name())),
            warning: false,
            reason: reason.to_owned(),
            message,
        });
    }
}
