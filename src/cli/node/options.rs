//! The flags of every command that touches a node's disks.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::builder::BoolishValueParser;

use crate::{
    cli::Stop,
    grow::NodeRules,
    host::Host,
    model::{Bytes, quantity, values},
};

const KUBELET_DIR: &str = "/var/lib/kubelet";

#[derive(clap::Args)]
#[command(next_help_heading = "Node")]
pub struct NodeOptions {
    /// Where the node's root directory is mounted, when volgrow runs in a container
    #[arg(
        long,
        env = "VOLGROW_HOST_ROOT",
        default_value = "/",
        value_name = "DIR"
    )]
    host_root: PathBuf,
    /// The kubelet's directory on the node
    #[arg(
        long,
        env = "VOLGROW_KUBELET_DIR",
        default_value = KUBELET_DIR,
        value_name = "DIR"
    )]
    kubelet_dir: PathBuf,
    /// Also grow the filesystems that hold the node's root and the kubelet's directory
    #[arg(long, env = "VOLGROW_ALLOW_NODE_FILESYSTEM", value_parser = BoolishValueParser::new())]
    allow_node_filesystem: bool,
    /// The key for LUKS2 devices, or a directory of keys named LUKS-UUID.key or MAPPING.key
    #[arg(long, env = "VOLGROW_LUKS_KEY_FILE", value_name = "PATH")]
    luks_key_file: Option<PathBuf>,
    /// This kernel has the fix for CVE-2024-35807 in ext4's growth, although its version does not show that
    #[arg(long, env = "VOLGROW_EXT4_RESIZE_IS_FIXED", value_parser = BoolishValueParser::new())]
    ext4_resize_is_fixed: bool,
}

impl NodeOptions {
    /// Says why, if `--luks-key-file` names nothing that exists.
    pub fn check_keys(&self) -> Result<(), String> {
        let Some(path) = &self.luks_key_file else {
            return Ok(());
        };
        path.metadata()
            .map(drop)
            .map_err(|error| format!("--luks-key-file {}: {error}", path.display()))
    }

    /// Those of these options that are not defaults, as arguments for another volgrow process.
    pub fn to_arguments(&self) -> Vec<OsString> {
        let paths = [
            (
                "--host-root",
                Some(&self.host_root).filter(|root| *root != Path::new("/")),
            ),
            (
                "--kubelet-dir",
                Some(&self.kubelet_dir).filter(|own| *own != Path::new(KUBELET_DIR)),
            ),
            ("--luks-key-file", self.luks_key_file.as_ref()),
        ];
        let given = paths
            .into_iter()
            .filter_map(|(flag, path)| Some([flag.into(), path?.into()]));
        let is_fixed = self
            .ext4_resize_is_fixed
            .then(|| "--ext4-resize-is-fixed".into());
        given.flatten().chain(is_fixed).collect()
    }

    pub fn open(&self) -> Result<(Arc<Host>, NodeRules), Stop> {
        let mut host =
            Host::new(&self.host_root, self.luks_key_file.clone()).map_err(Stop::usage)?;
        host.ext4_resize_is_fixed = self.ext4_resize_is_fixed;
        Ok((
            Arc::new(host),
            NodeRules {
                kubelet_dir: self.kubelet_dir.clone(),
                allow_node_filesystem: self.allow_node_filesystem,
            },
        ))
    }
}

pub fn size_or_none(text: &str) -> Result<Bytes, String> {
    if quantity::parse(text) == Some(Bytes(0)) {
        Ok(Bytes(0))
    } else {
        values::size(text)
    }
}
