//! The volumes that `--watch` names.

use std::path::PathBuf;

use super::listed::{Address, Listed};
use crate::{
    model::{Annotations, Sources},
    policy::{Kind, Volume},
};

/// The paths, with the flags that stand in for a PV's annotations.
pub struct Watched {
    pub paths: Vec<PathBuf>,
    pub settings: Annotations,
}

impl Watched {
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.paths
            .iter()
            .map(|path| path.to_string_lossy().into_owned())
    }

    /// Unless `may_start`, they are listed as not read yet.
    pub fn listed(&self, may_start: bool) -> Vec<Listed> {
        let sources = Sources {
            volume: self.settings.clone(),
            are_flags: true,
            ..Sources::default()
        };
        let listed = |(name, path): (String, &PathBuf)| Listed {
            volume: Volume {
                name,
                uid: String::new(),
                kind: Kind::Watched,
                is_block: false,
                sources: may_start.then(|| sources.clone()),
                request: None,
                stated: None,
                driver_at_work: false,
                added: None,
            },
            address: Address::Path(path.clone()),
            claim: None,
            may_mount: false,
            is_directory: false,
            had_own_disk: false,
        };
        self.names().zip(&self.paths).map(listed).collect()
    }
}
