//! A host's Expansions, as files under `--state-dir`. They are the records that a cluster keeps as custom resources.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use k8s_openapi::jiff::Timestamp;

use crate::expansion::{Expansion, Retention};

pub const DEFAULT: &str = "/var/lib/volgrow";

/// Holds `NAME.json` for each Expansion. The version is that of the files' format.
const EXPANSIONS: &str = "expansions-v1";
/// An empty file, which is there while the agent is paused.
const PAUSED: &str = "paused";
/// An empty file that `pause` renames. A pause is most wanted when a disk is full, and then no file can be made.
const SPARE: &str = "spare";
const WHOLE: &str = "json";
/// A file has this ending while it is being written. One that a crash left behind is removed.
const PARTIAL: &str = "part";

#[derive(Clone, Debug)]
pub struct StateDir(pub PathBuf);

#[derive(Debug, thiserror::Error)]
#[error("cannot {action} {}: {cause}", path.display())]
pub struct Error {
    action: &'static str,
    path: PathBuf,
    cause: io::Error,
}

#[derive(Debug, Default)]
pub struct Contents {
    pub expansions: Vec<Expansion>,
    /// One for each file that holds no Expansion which this release can read. Such a file is left alone.
    pub unreadable: Vec<Error>,
}

impl StateDir {
    /// The state directory must exist, so that a mistyped one does not pass for an empty history.
    pub fn read(&self) -> Result<Contents, Error> {
        fs::read_dir(&self.0).map_err(failed("list", &self.0))?;
        let mut contents = Contents::default();
        for path in self.files(WHOLE)? {
            match read_file(&path) {
                Ok(expansion) => contents.expansions.push(expansion),
                // The agent has removed it since the listing.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => contents.unreadable.push(failed("read", &path)(error)),
            }
        }
        Ok(contents)
    }

    /// `None` unless someone has run `pause`.
    pub fn paused_since(&self) -> Option<Timestamp> {
        let since = self.0.join(PAUSED).metadata().ok()?.modified().ok()?;
        Some(Timestamp::try_from(since).unwrap_or_default())
    }

    /// The state directory must exist, so that a mistyped one does not pass for a pause.
    pub fn set_paused(&self, is_paused: bool) -> Result<(), Error> {
        let (directory, path) = (
            File::open(&self.0).map_err(failed("open", &self.0))?,
            self.0.join(PAUSED),
        );
        let spare = self.0.join(SPARE);
        match (is_paused, self.paused_since()) {
            (true, None) => fs::rename(&spare, &path)
                .and_then(|()| File::open(&path)?.set_modified(SystemTime::now()))
                .or_else(|_| File::create(&path).map(drop))
                .map_err(failed("create", &path))?,
            (false, Some(_)) => fs::rename(&path, &spare).map_err(failed("remove", &path))?,
            _ => {}
        }
        directory.sync_all().map_err(failed("sync", &self.0))
    }

    /// Stores `new`, and removes what is past the bounds on history. Returns the files that could not be read.
    pub fn record(&self, new: &[Expansion], now: Timestamp) -> Result<Vec<Error>, Error> {
        let directory = self.0.join(EXPANSIONS);
        fs::create_dir_all(&directory).map_err(failed("create", &directory))?;
        // It is there already as a rule. If there is no room for it, the next call tries again.
        let _ = File::create_new(self.0.join(SPARE));
        let Contents {
            expansions: stored,
            unreadable,
        } = self.read()?;
        let stored_as = |name: &str| stored.iter().find(|old| old.name == name);
        let unstored = new.iter().filter(|new| stored_as(&new.name).is_none());
        let surplus = Retention::of(stored.iter().chain(unstored), |_| true, now).surplus;

        // Removing comes first, since it may make the room that writing needs.
        let outdated = stored.iter().filter(|old| surplus.contains(&old.name));
        for path in outdated
            .map(|old| self.file(&old.name))
            .chain(self.files(PARTIAL)?)
        {
            fs::remove_file(&path).map_err(failed("remove", &path))?;
        }
        for expansion in new.iter().filter(|new| !surplus.contains(&new.name)) {
            let (mut expansion, old) = (expansion.clone(), stored_as(&expansion.name));
            // The paths on one filesystem need not all be reported at the same moment.
            expansion
                .spec
                .include(old.iter().flat_map(|old| old.spec.volumes.clone()));
            if old != Some(&expansion) {
                let path = self.file(&expansion.name);
                write_file(&path, &expansion).map_err(failed("write", &path))?;
            }
        }
        Ok(unreadable)
    }

    fn file(&self, name: &str) -> PathBuf {
        self.0.join(EXPANSIONS).join(format!("{name}.{WHOLE}"))
    }

    fn files(&self, ending: &str) -> Result<Vec<PathBuf>, Error> {
        let directory = self.0.join(EXPANSIONS);
        let listed = fs::read_dir(&directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = match listed {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(failed("list", &directory))?,
        };
        paths.retain(|path| path.extension().is_some_and(|own| own == ending));
        paths.sort();
        Ok(paths)
    }
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error {
        action,
        path: path.to_owned(),
        cause,
    }
}

fn read_file(path: &Path) -> io::Result<Expansion> {
    // Opening a pipe would wait for ever.
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let expansion: Expansion = serde_json::from_reader(io::BufReader::new(File::open(path)?))?;
    // The name decides which file is removed later, so it must not lead to another.
    if path.file_stem().is_none_or(|stem| *stem != *expansion.name) {
        return Err(io::Error::other("it holds an Expansion of another name"));
    }
    Ok(expansion)
}

/// Whoever reads the file, also after a power cut, finds all of the old contents or all of the new.
fn write_file(path: &Path, expansion: &Expansion) -> io::Result<()> {
    let partial = path.with_extension(PARTIAL);
    let mut file = File::create_new(&partial)?;
    file.write_all(&serde_json::to_vec(expansion)?)?;
    file.sync_all()?;
    fs::rename(&partial, path)?;
    path.parent()
        .map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{
        expansion::Volume,
        model::{Bytes, Cause, Growth},
    };

    fn grown(path: &str, second: u64) -> Expansion {
        let at = SystemTime::UNIX_EPOCH + Duration::from_secs(second);
        let growth = Growth {
            from: Bytes(second),
            to: Bytes(second + 1),
            cause: Cause::DiskGrew,
            supplier: None,
            began: at,
            at,
        };
        let volume = Volume {
            name: path.to_owned().into(),
            uid: String::new(),
            namespace: None,
            claim: None,
        };
        Expansion::of_growth("", "filesystem", vec![volume], &growth)
    }

    fn at_day(day: i64) -> Timestamp {
        Timestamp::from_second(day * 24 * 3600).unwrap()
    }

    fn sizes_before(state: &StateDir) -> Vec<u64> {
        let stored = state.read().unwrap().expansions;
        let mut sizes: Vec<_> = stored.iter().map(|own| own.spec.from_bytes.0).collect();
        sizes.sort_unstable();
        sizes
    }

    #[test]
    fn the_files_are_bounded_in_number_and_age() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir(directory.path().join("new"));
        assert!(state.read().is_err());

        let growths: Vec<_> = (1..=12).map(|second| grown("/a", second)).collect();
        state.record(&growths[..5], at_day(1)).unwrap();
        state.record(&growths, at_day(1)).unwrap();
        assert_eq!(sizes_before(&state), Vec::from_iter(3..=12));

        state.record(&[], at_day(91)).unwrap();
        assert_eq!(sizes_before(&state), [0; 0]);
    }

    #[test]
    fn a_pause_dates_from_its_command_and_not_from_the_spare_file() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir(directory.path().to_owned());
        state.record(&[], at_day(1)).unwrap();
        let spare = File::open(state.0.join(SPARE)).unwrap();
        spare.set_modified(SystemTime::UNIX_EPOCH).unwrap();
        assert_eq!(state.paused_since(), None);

        state.set_paused(true).unwrap();
        assert!(state.paused_since() > Some(at_day(1)));
        state.set_paused(false).unwrap();
        assert_eq!(state.paused_since(), None);
    }

    #[test]
    fn paths_that_report_one_growth_in_turn_share_its_record() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir(directory.path().to_owned());
        for path in ["/b", "/a"] {
            state.record(&[grown(path, 1)], at_day(1)).unwrap();
        }
        let [stored] = &state.read().unwrap().expansions[..] else {
            panic!("not one record")
        };
        let volumes = stored.spec.volumes.iter();
        assert!(volumes.map(|volume| volume.name.on_node()).eq(["/a", "/b"]));
    }

    #[test]
    fn a_damaged_file_is_named_and_kept_and_a_partial_one_goes() {
        let directory = tempfile::tempdir().unwrap();
        let state = StateDir(directory.path().to_owned());
        state.record(&[], at_day(1)).unwrap();
        let (new, mut misnamed) = (grown("/a", 1), grown("/a", 2));
        misnamed.name = "../victim".to_owned();
        let victim = directory.path().join("victim.json");
        fs::write(&victim, "").unwrap();
        fs::write(state.file("cut"), "{").unwrap();
        fs::write(
            state.file("misnamed"),
            serde_json::to_vec(&misnamed).unwrap(),
        )
        .unwrap();
        fs::write(state.file(&new.name).with_extension(PARTIAL), "{").unwrap();

        state.record(&[new], at_day(1)).unwrap();
        assert_eq!(sizes_before(&state), [1]);

        let unreadable = state.record(&[], at_day(91)).unwrap();
        let paths: Vec<_> = unreadable.into_iter().map(|error| error.path).collect();
        assert_eq!(paths, [state.file("cut"), state.file("misnamed")]);
        assert!(victim.exists());
    }
}
