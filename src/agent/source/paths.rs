//! The volumes that `--watch` names.

use std::path::PathBuf;

use super::listed::{Address, Listed};
use crate::{
    model::{Annotations, Sources, annotations::MODE},
    policy::{Kind, Volume},
};

pub fn watched(paths: Vec<PathBuf>) -> Vec<Listed> {
    let listed = |path: PathBuf| Listed {
        volume: Volume {
            name: path.to_string_lossy().into_owned(),
            uid: String::new(),
            kind: Kind::Watched,
            is_block: false,
            // Naming a path is consent to grow it.
            sources: Some(Sources {
                volume: Annotations::from_iter([(MODE, "auto")]),
                ..Sources::default()
            }),
            request: None,
            stated: None,
            driver_at_work: false,
        },
        address: Address::Path(path),
        claim: None,
        may_mount: false,
    };
    paths.into_iter().map(listed).collect()
}
