//! The next command, where `plan` or `grow` stops short. Each repeats the flags that were given, so it runs as it is printed.

use std::{env, path::Path, sync::Arc};

use super::{local::Verb, options::NodeOptions, sizing::Sizing};
use crate::{
    grow::{self, Location, Locator, NodeRules},
    host::{Host, block::blank},
    model::{Action, Bytes, Finding, LvLayout, PoolPart, Reason, Want, text::quoted},
    plan::{self, Constraints, Pass, extendable_volume},
};

/// Larger than any pool, and small enough to add to.
const NO_CEILING: Bytes = Bytes(1 << 62);

pub struct Hints<'a> {
    pub host: &'a Arc<Host>,
    pub rules: &'a NodeRules,
    pub verb: Verb,
    pub sizing: &'a Sizing,
    pub node: &'a NodeOptions,
}

/// A volume as the user has named it.
#[derive(Clone, Copy)]
pub struct Named<'a> {
    pub path: &'a Path,
    pub location: &'a Location,
}

/// What this command has in front of it.
fn sudo() -> &'static str {
    let is_volgrow = |command: String| {
        command
            .split(' ')
            .next()
            .is_some_and(|program| program.ends_with("/volgrow"))
    };
    if env::var("SUDO_COMMAND").is_ok_and(is_volgrow) {
        "sudo "
    } else {
        ""
    }
}

impl Hints<'_> {
    fn command(&self, verb: Verb, sizing: &Sizing, path: &Path, is_nodes_own: bool) -> String {
        let verb = if verb == Verb::Plan { "plan" } else { "grow" };
        let mut words = vec![format!("{}volgrow {verb}", sudo())];
        words.extend(sizing.to_words());
        words.extend(is_nodes_own.then(|| "--allow-node-filesystem".to_owned()));
        words.extend(
            self.node
                .to_arguments()
                .iter()
                .map(|word| quoted(&word.to_string_lossy())),
        );
        // A path may begin with a dash.
        let dot = if path.as_os_str().as_encoded_bytes().starts_with(b"-") {
            "./"
        } else {
            ""
        };
        words.push(quoted(&format!("{dot}{}", path.to_string_lossy())));
        words.join(" ")
    }

    fn grow(&self, sizing: &Sizing, volume: Named) -> String {
        self.command(
            Verb::Grow,
            sizing,
            volume.path,
            volume.location.on_node_filesystem,
        )
    }

    /// The command that gives the volume all of its group's or its pool's free space.
    pub fn take_all(&self, volume: Named) -> String {
        self.grow(&self.sizing.or_max(), volume)
    }

    /// For a path that names no volume: a sentence for each filesystem that holds its space.
    pub fn for_holders(&self, path: &Path, cause: &Finding) -> Vec<String> {
        let is_misnamed = matches!(
            cause.reason,
            Reason::NotMounted | Reason::NotBlockBacked | Reason::NodeFilesystem
        );
        let (true, Ok(locator), Ok(path)) = (
            is_misnamed,
            Locator::new(self.host, self.rules),
            std::path::absolute(path),
        ) else {
            return Vec::new();
        };
        let sentence = |(point, is_nodes_own): (std::path::PathBuf, bool)| {
            format!(
                "For the filesystem at {}, run `{}`.",
                point.display(),
                self.command(self.verb, self.sizing, &point, is_nodes_own)
            )
        };
        // An empty directory on the root filesystem is most often a mount point whose mount has failed.
        let is_empty = std::fs::read_dir(self.host.path(&path))
            .is_ok_and(|mut entries| entries.next().is_none());
        let mut holders = locator.holders_of(&path);
        holders.retain(|(_, is_nodes_own)| !(*is_nodes_own && is_empty));
        holders.into_iter().map(sentence).collect()
    }

    /// Space that the volume could have only with more consent, or after a command of LVM's. `pass` is its plan, or its growth.
    pub fn for_more_space(
        &self,
        volume: Named,
        pass: &Pass,
        constraints: &Constraints,
    ) -> Option<String> {
        let lv = extendable_volume(&pass.stack, constraints)?;
        // `--size max` comes first, and is named with the summary.
        let has_spare = !constraints.is_sized() && plan::spare(lv, constraints) >= lv.unit();
        if has_spare || pass.error.is_some() {
            return None;
        }
        self.for_pool(volume, pass, constraints)
            .or_else(|| self.for_blank_disk(volume, pass, constraints))
    }

    fn for_pool(&self, volume: Named, pass: &Pass, constraints: &Constraints) -> Option<String> {
        let (pool, _) = extendable_volume(&pass.stack, constraints)?.pool()?;
        // A gain that has been made would be made again.
        if self.sizing.is_relative() && !pass.plan.refused {
            return None;
        }
        let mut sizing = self.sizing.or_max();
        sizing.max_pool_size = Some(NO_CEILING);
        let unbounded = Constraints {
            unseen: constraints.unseen.clone(),
            ..sizing.constraints(plan::capacity(&pass.stack))?
        };
        let planned = plan::plan(
            &grow::discover(self.host, &volume.location.target, &unbounded).ok()?,
            &unbounded,
        );
        let extensions = planned
            .steps
            .iter()
            .filter(|step| step.action == Action::Pool(PoolPart::Data));
        let pool_size = extensions
            .map(|step| step.to)
            .max()
            .filter(|_| planned.projected > pass.plan.projected)?;
        sizing.max_pool_size = Some(pool_size.ceil(Bytes::MIB));
        Some(format!(
            "The thin pool {pool} can be extended from its group, and the filesystem can then have {}. For that, run `{}`.",
            planned.projected,
            self.grow(&sizing, volume)
        ))
    }

    fn for_blank_disk(
        &self,
        volume: Named,
        pass: &Pass,
        constraints: &Constraints,
    ) -> Option<String> {
        let lv = extendable_volume(&pass.stack, constraints)?;
        let is_at_rest = pass.done.is_empty() && pass.plan.steps.is_empty() && !pass.plan.refused;
        let is_full = is_at_rest && lv.group_free().saturating_sub(constraints.reserve) < lv.unit();
        if !is_full && !pass.plan.findings.has(Reason::NoFreeExtents) {
            return None;
        }
        let lacking = pass
            .plan
            .wants
            .iter()
            .find(|want| matches!(want, Want::Extents { .. }))
            .map_or(Bytes(0), Want::size);
        // LVM keeps a disk's first MiB, and the rest counts in whole extents.
        let suffices = |size: Bytes| {
            size.saturating_sub(Bytes::MIB).floor(lv.extent_size) >= lacking.max(lv.extent_size)
        };
        let disks = blank::find(self.host, lv.group.first()?.device);
        let smallest = disks
            .iter()
            .filter(|disk| suffices(disk.size))
            .min_by_key(|disk| disk.size);
        let disk = smallest.or(disks.iter().max_by_key(|disk| disk.size))?;
        let then_grow = (matches!(lv.layout, LvLayout::Striped(1)) && suffices(disk.size))
            .then(|| format!(" && {}", self.take_all(volume)));
        Some(format!(
            "The disk {}, of {}, is not in use and looks blank. If it is meant for the volume group, and keeps its data when the machine stops, run `{}vgextend {} {}{}`.",
            disk.name,
            disk.size,
            sudo(),
            quoted(lv.group_name()),
            quoted(&disk.name),
            then_grow.unwrap_or_default()
        ))
    }
}
