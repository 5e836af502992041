//! The volumes that `--watch` names.

use std::{path::PathBuf, time::Duration};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use tokio::{sync::watch, task::spawn_blocking, time::timeout};

use super::listed::{Address, Listed, Listing};
use crate::{
    expansion::{Expansion, bought_space, past_growths},
    grants::{Volume, WatchedPath},
    model::{Sources, VolumeId},
    state_dir::StateDir,
    worker::Arrival,
};

const PAUSE_POLL: Duration = Duration::from_secs(3);

/// The paths, with the flags that say what may be done to them.
pub struct Watched {
    pub paths: Vec<PathBuf>,
    pub flags: Sources,
}

impl Watched {
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.paths
            .iter()
            .map(|path| path.to_string_lossy().into_owned())
    }

    /// `node` is empty on a host.
    pub fn listed(&self, arrival: Arrival, node: &str, expansions: &[&Expansion]) -> Vec<Listed> {
        let id = |path: &str| match node {
            "" => VolumeId::from(path.to_owned()),
            _ => VolumeId::Path {
                node: node.to_owned(),
                path: path.to_owned(),
            },
        };
        let listed = |(name, path): (String, &PathBuf)| Listed {
            past: past_growths(expansions.iter().copied(), &id(&name), ""),
            volume: Volume::Path(WatchedPath {
                path: name.clone(),
                flags: self.flags.clone(),
            }),
            arrival,
            address: Address::Path(path.clone()),
            claim: None,
            bought: bought_space(expansions.iter().copied(), &id(&name), "", Timestamp::now()),
            may_mount: false,
            is_directory: false,
            had_own_disk: false,
        };
        self.names().zip(&self.paths).map(listed).collect()
    }
}

/// Publishes a host's paths, with what their records tell, and again whenever those change or someone pauses or resumes.
///
/// A state directory that hangs holds them up for only a moment, since it may lie on the very disk that is to grow.
pub async fn follow(
    watched: Watched,
    state: StateDir,
    mut expansions: watch::Receiver<Option<Vec<Expansion>>>,
    publish: watch::Sender<Option<Listing>>,
) {
    let read_pause = || {
        let state = state.clone();
        spawn_blocking(move || state.paused_since().is_some()).map(Result::unwrap_or_default)
    };
    let mut is_paused = timeout(PAUSE_POLL, read_pause()).await.unwrap_or(false);
    loop {
        let volumes = watched.listed(
            Arrival::Settled,
            "",
            &Vec::from_iter(expansions.borrow_and_update().iter().flatten()),
        );
        let listing = Some(Listing { volumes, is_paused });
        publish.send_if_modified(|current| std::mem::replace(current, listing) != *current);
        // The journal ends when the agent does.
        if let Ok(Err(_)) = timeout(PAUSE_POLL, expansions.changed()).await {
            return;
        }
        is_paused = read_pause().await;
    }
}
