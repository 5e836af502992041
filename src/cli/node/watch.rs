//! The agent's flags for watched paths. Each means what the annotation of the same name does for a PV.

use std::{
    collections::BTreeSet,
    ffi::{OsStr, OsString},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use clap::builder::BoolishValueParser;

use crate::{
    agent::{Watched, standalone::Enlarging},
    cli::{Stop, enlarging::EnlargingOptions},
    grants,
    model::{
        NodePath, Sources,
        annotations::{
            AUTOGROW, ENLARGE, INCREASE, MAX_POOL_SIZE, MAX_SIZE, MIN_FREE, MODE, SNAPSHOT_FIRST,
        },
        text::printable,
        values,
    },
};

#[derive(clap::Args)]
#[command(next_help_heading = "Watched paths")]
pub struct PathOptions {
    /// Grow these mount points or devices. Beside a node's PVs, any directory stands for its filesystem. Commas separate them too
    #[arg(long, env = "VOLGROW_WATCH", num_args = 1.., value_name = "PATH")]
    watch: Vec<OsString>,
    /// Extend a path's logical volume before its filesystem fills
    #[arg(long, env = "VOLGROW_AUTOGROW", value_parser = BoolishValueParser::new())]
    autogrow: bool,
    /// Get a larger disk when a path's autogrow or pool lacks space: from --provider, or in a cluster from its enlarger
    #[arg(long, env = "VOLGROW_ENLARGE", value_parser = BoolishValueParser::new())]
    enlarge: bool,
    /// With --provider: take a snapshot of each disk before it is enlarged
    #[arg(long, env = "VOLGROW_SNAPSHOT_FIRST", value_parser = BoolishValueParser::new())]
    snapshot_first: bool,
    /// The most that autogrow may make a path's filesystem, such as 500Gi
    #[arg(long, env = "VOLGROW_MAX_SIZE", requires = "watch", value_name = "SIZE", value_parser = checked(values::size))]
    max_size: Option<String>,
    /// Autogrow's threshold, as a size or a percentage [default: 20%, or 25% for the node's own filesystems]
    #[arg(long, env = "VOLGROW_AUTOGROW_MIN_FREE", requires = "watch", value_name = "AMOUNT", value_parser = checked(grants::min_free))]
    autogrow_min_free: Option<String>,
    /// What autogrow adds at a time, as a size or a percentage [default: 10%, but at least 1Gi]
    #[arg(long, env = "VOLGROW_AUTOGROW_INCREASE", requires = "watch", value_name = "AMOUNT", value_parser = checked(values::amount))]
    autogrow_increase: Option<String>,
    /// Extend the thin pool under a path before it fills, up to this size
    #[arg(long, env = "VOLGROW_MAX_POOL_SIZE", requires = "watch", value_name = "SIZE", value_parser = checked(values::size))]
    max_pool_size: Option<String>,
}

/// Keeps the text, which is then read as an annotation is.
fn checked<T>(
    parse: fn(&str) -> Result<T, String>,
) -> impl Fn(&str) -> Result<String, String> + Clone {
    move |text| parse(text).map(|_| text.to_owned())
}

/// A path need not exist yet. But one that does not, and looks like something else, would silently watch nothing.
fn watchable(path: &Path) -> Result<PathBuf, Stop> {
    let text = printable(&path.to_string_lossy(), 256);
    let advice = if [" /", ";/", ":/", " #"]
        .iter()
        .any(|sign| text.contains(sign))
    {
        Some("Separate paths with commas, and put nothing else on the line")
    } else {
        (path.is_relative() && text.contains('='))
            .then_some("Name its mount point, or its link under /dev/disk")
    };
    match advice.filter(|_| !path.exists()) {
        Some(advice) => Err(Stop::usage(format!(
            "--watch names \"{text}\", which does not exist. {advice}"
        ))),
        None => std::path::absolute(path).map_err(Stop::usage),
    }
}

impl PathOptions {
    /// The paths that `--watch` names, each once and from the root.
    pub fn paths(&self) -> Result<BTreeSet<PathBuf>, Stop> {
        let words = self
            .watch
            .iter()
            .flat_map(|list| list.as_bytes().split(|byte| *byte == b','));
        let words = words
            .map(<[u8]>::trim_ascii)
            .filter(|word| !word.is_empty());
        let paths: BTreeSet<_> = words
            .map(|word| watchable(Path::new(OsStr::from_bytes(word))))
            .collect::<Result<_, _>>()?;
        match paths.is_empty() && !self.watch.is_empty() {
            true => Err(Stop::usage("--watch names no path")),
            false => Ok(paths),
        }
    }

    /// `None` unless this is a host that is to enlarge its own disks.
    pub fn enlarging(
        &self,
        options: EnlargingOptions,
        in_cluster: bool,
    ) -> Result<Option<Enlarging>, Stop> {
        let is_dry_run = options.dry_run;
        let complaint = match (options.open()?, self.enlarge) {
            (Some(_), _) if in_cluster => {
                "--provider is for a host with no Kubernetes. In a cluster, give it to the enlarger"
            }
            (Some(_), true) if !self.autogrow && self.max_pool_size.is_none() => {
                "--enlarge needs --autogrow or --max-pool-size, since nothing else asks for a larger disk"
            }
            (Some((provider, limits)), true) => {
                return Ok(Some(Enlarging {
                    provider,
                    limits,
                    metrics: Default::default(),
                }));
            }
            (None, true) if !in_cluster => {
                "--enlarge needs --provider and --max-disk-size, or else --node-name for a cluster's enlarger"
            }
            _ if is_dry_run => {
                "--dry-run is for --enlarge with --provider. To see what would grow, run `volgrow plan --all`"
            }
            (None, _) if self.snapshot_first => "--snapshot-first needs --provider",
            (Some(_), false) => {
                tracing::warn!(
                    "--provider has no effect without --enlarge, so no disk is enlarged"
                );
                return Ok(None);
            }
            (None, _) => return Ok(None),
        };
        Err(Stop::usage(complaint))
    }

    pub fn watched(&self, in_cluster: bool) -> Result<Watched, Stop> {
        if self.autogrow && self.max_size.is_none() {
            return Err(Stop::usage("--autogrow needs --max-size, such as 500Gi"));
        }
        if self.enlarge && self.max_size.is_none() {
            return Err(Stop::usage("--enlarge needs --max-size, such as 500Gi"));
        }
        let paths = self.paths()?;
        let is_reportable = |path: &PathBuf| path.to_str().is_some_and(NodePath::is_valid);
        if in_cluster && (paths.len() > NodePath::MAX_PER_NODE || !paths.iter().all(is_reportable))
        {
            return Err(Stop::usage(format!(
                "with --node-name, --watch takes at most {} paths, each of at most {} printable characters",
                NodePath::MAX_PER_NODE,
                NodePath::LONGEST
            )));
        }
        let settings = [
            // Naming a path is consent to grow it.
            (MODE, Some("auto")),
            (AUTOGROW, self.autogrow.then_some("true")),
            (ENLARGE, self.enlarge.then_some("true")),
            (SNAPSHOT_FIRST, self.snapshot_first.then_some("true")),
            (MAX_SIZE, self.max_size.as_deref()),
            (MIN_FREE, self.autogrow_min_free.as_deref()),
            (INCREASE, self.autogrow_increase.as_deref()),
            (MAX_POOL_SIZE, self.max_pool_size.as_deref()),
        ];
        let sources = Sources {
            volume: settings
                .into_iter()
                .filter_map(|(key, value)| Some((key, value?)))
                .collect(),
            are_flags: true,
            ..Sources::default()
        };
        grants::check_flags(&sources).map_err(|slip| Stop::usage(slip.message()))?;
        Ok(Watched {
            paths: paths.into_iter().collect(),
            flags: sources,
        })
    }
}
