//! A file whose text can be replaced on a full filesystem, and that survives a power cut at any moment.
//!
//! Writing a new file and renaming it takes space. So this one has its space from the start, and is overwritten in
//! place. It holds its text twice, in two lines of the same length, each with a checksum. One line is flushed before the
//! other is touched, so a power cut tears at most one.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use crate::{host::filesystem::overwrite_in_place, model::text::digest};

/// Room for some weeks of one host's purchases, although only a day's are kept.
const SHORTEST_LINE: usize = 32 << 10;

#[derive(Debug, PartialEq)]
pub struct Contents {
    /// Rises with each write.
    pub number: u64,
    /// One line.
    pub text: String,
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<Contents>> {
    Ok(find(path)?.map(|found| found.contents))
}

/// The newer of a file's lines that are whole.
struct Found {
    contents: Contents,
    /// 0 or 1.
    place: usize,
    line_length: usize,
}

fn find(path: &Path) -> io::Result<Option<Found>> {
    // Opening a pipe would wait for ever.
    match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Ok(found) if !found.is_file() => return Err(io::Error::other("it is not a regular file")),
        Err(error) => return Err(error),
        Ok(_) => {}
    }
    let bytes = fs::read(path)?;
    let line_length = bytes.len() / 2;
    let lines = <[_; 2]>::from(bytes.split_at(line_length))
        .into_iter()
        .enumerate();
    let whole = lines.filter_map(|(place, line)| {
        Some(Found {
            contents: parse(line)?,
            place,
            line_length,
        })
    });
    let newest = whole.max_by_key(|found| found.contents.number);
    newest
        .map(Some)
        .ok_or_else(|| io::Error::new(ErrorKind::InvalidData, "it is damaged"))
}

fn parse(line: &[u8]) -> Option<Contents> {
    let (sum, rest) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
    let (number, text) = rest.split_once(' ').filter(|_| digest(rest) == sum)?;
    Some(Contents {
        number: number.parse().ok()?,
        text: text.to_owned(),
    })
}

/// A file that is damaged is not written.
pub fn write(path: &Path, contents: &Contents) -> io::Result<()> {
    let rest = format!("{} {}", contents.number, contents.text);
    let line = format!("{} {rest}", digest(&rest));
    let Some(found) = find(path)? else {
        return replace(path, &line);
    };
    // It is made longer well before it must be, since there may be no space by then.
    if line.len() > found.line_length / 2 {
        let replaced = replace(path, &line);
        if replaced.is_ok() || line.len() >= found.line_length {
            return replaced;
        }
    }
    let file = OpenOptions::new().write(true).open(path)?;
    // The line that was just read comes last, since the other may be torn already.
    for place in [1 - found.place, found.place] {
        file.write_all_at(
            &padded(&line, found.line_length),
            (place * found.line_length) as u64,
        )?;
        file.sync_data()?;
    }
    Ok(())
}

fn padded(line: &str, length: usize) -> Vec<u8> {
    let mut bytes = line.as_bytes().to_vec();
    bytes.resize(length - 1, b' ');
    bytes.push(b'\n');
    bytes
}

fn replace(path: &Path, line: &str) -> io::Result<()> {
    let partial = path.with_extension("part");
    let length = (line.len() * 4).next_multiple_of(SHORTEST_LINE);
    let write = || {
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(&partial)?;
        overwrite_in_place(&file);
        file.write_all_at(&padded(line, length).repeat(2), 0)?;
        file.sync_all()?;
        fs::rename(&partial, path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&partial)))?;
    // The directory may be new too.
    let mut directories = path
        .ancestors()
        .skip(1)
        .take(2)
        .filter(|own| own.is_absolute());
    directories.try_for_each(|directory| File::open(directory)?.sync_all())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn contents(number: u64, length: usize) -> Contents {
        Contents {
            number,
            text: number.to_string().repeat(length),
        }
    }

    #[test]
    fn it_is_overwritten_in_place_until_it_must_be_longer() {
        use std::os::unix::fs::MetadataExt;
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        assert_eq!(read(&path).unwrap(), None);
        let inodes = [(1, 10), (2, 10_000), (3, 100_000), (4, 1)].map(|(number, length)| {
            write(&path, &contents(number, length)).unwrap();
            assert_eq!(read(&path).unwrap(), Some(contents(number, length)));
            path.metadata().unwrap().ino()
        });
        assert!(inodes[0] == inodes[1] && inodes[1] != inodes[2] && inodes[2] == inodes[3]);
    }

    #[test]
    fn one_that_has_no_whole_line_is_neither_read_nor_written() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        for damage in ["", "{", "0000000000000000 1 a\n0000000000000000 1 a\n"] {
            fs::write(&path, damage).unwrap();
            assert_eq!(read(&path).unwrap_err().kind(), ErrorKind::InvalidData);
            assert!(write(&path, &contents(1, 1)).is_err());
            assert_eq!(fs::read_to_string(&path).unwrap(), damage);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(64))]

        /// Each write is cut short: in its first line or its second, of which only some sectors reach the disk.
        #[test]
        fn after_any_series_of_torn_writes_it_holds_the_old_text_or_the_new(cuts in prop::collection::vec((any::<bool>(), any::<u8>()), 1..6)) {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().join("file");
            write(&path, &contents(1, 2000)).unwrap();
            for (is_first_whole, sectors) in cuts {
                let (old, mut on_disk) = (find(&path).unwrap().unwrap(), fs::read(&path).unwrap());
                let new = contents(old.contents.number + 1, 2000);
                write(&path, &new).unwrap();
                let written = fs::read(&path).unwrap();
                for (index, sector) in written.chunks(512).enumerate() {
                    let is_first = index * 512 / old.line_length != old.place;
                    let is_lucky = sectors >> (index % 8) & 1 == 1;
                    if (is_first && is_first_whole) || (is_first != is_first_whole && is_lucky) {
                        on_disk[index * 512..][..512].copy_from_slice(sector);
                    }
                }
                fs::write(&path, on_disk).unwrap();
                let found = read(&path).unwrap().unwrap();
                prop_assert!(found == new || (!is_first_whole && found == old.contents));
            }
        }
    }
}
