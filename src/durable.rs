//! Files that survive a crash, and text that shows when it was damaged.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use crate::model::{Error, Result};

/// Gives `path` these contents in one step: after a crash it holds the old bytes or the new.
/// Blocks. Callers that could race hold a [`try_lock`].
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = draft_of(path);
    let replace = || {
        let mut file = File::create(&draft)?;
        file.write_all(bytes)?;
        file.sync_data()?;
        fs::rename(&draft, path)
    };
    replace().map_err(|error| file_error("write", path, error))?;
    sync_directory(parent(path))
}

/// Where a file's next contents are written before they take its name.
pub fn draft_of(path: &Path) -> PathBuf {
    let mut draft = OsString::from(".");
    draft.push(path.file_name().unwrap_or_default());
    draft.push(".new");
    path.with_file_name(draft)
}

pub fn remove_if_there<'a>(path: &'a Path, remove: fn(&'a Path) -> io::Result<()>) -> Result<()> {
    match remove(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(file_error("remove", path, error)),
        _ => Ok(()),
    }
}

/// Makes the names that were created, renamed or removed in a directory durable.
pub fn sync_directory(path: &Path) -> Result<()> {
    File::open(path)
        .and_then(|directory| directory.sync_all())
        .map_err(|error| file_error("sync", path, error))
}

/// Creates a directory and any missing parents, durably.
pub fn create_directory(path: &Path) -> Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    if parent(path) != path {
        create_directory(parent(path))?;
    }
    match fs::create_dir(path) {
        Err(error) if !path.is_dir() => Err(file_error("create directory", path, error)),
        _ => sync_directory(parent(path)),
    }
}

/// Whether files could be made in a directory, once it is created. Leaves nothing behind.
pub fn check_writable(path: &Path) -> Result<()> {
    // Without its trailing slash, a path may name a file.
    let path = path.components().as_path();
    if !path.exists() && parent(path) != path {
        return check_writable(parent(path));
    }
    if !path.is_dir() {
        return Err(Error::fatal(format!("{} is not a directory. Choose another path", path.display())));
    }
    tempfile::tempfile_in(path).map(drop).map_err(|error| file_error("write in", path, error))
}

/// Lasts until it is dropped or the process dies.
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough if the program that embeds us has forked.
        _ = self.0.unlock();
    }
}

/// Locks `path`, creating it if need be. `None` if someone else holds the lock.
pub fn try_lock(path: &Path) -> Result<Option<Lock>> {
    let file = File::options().create(true).append(true).open(path);
    let file = file.map_err(|error| file_error("open", path, error))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock(file))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(file_error("lock", path, error)),
    }
}

/// A fatal error that reads "cannot `verb` `path`: why".
pub fn file_error(verb: &str, path: &Path, error: io::Error) -> Error {
    let kind = error.kind();
    let failure = Error::fatal(format!("cannot {verb} {}", path.display())).because(error);
    match kind {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
            failure.advise("Free some space and run the job again: it goes on from its last checkpoint")
        }
        _ => failure,
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// One line, `kind version checksum json`. `kind` is one word, and `json` is compact.
pub fn seal(kind: &str, version: u32, json: &str) -> String {
    format!("{kind} {version} {} {json}", checksum(version, json))
}

/// The bytes of a sealed line as text. Mending them instead could hide damage from the checksum.
pub fn sealed_text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|error| Error::fatal("it is damaged").because(error))
}

/// The version and JSON that [`seal`] was given. White space around the line is ignored.
pub fn unseal<'a>(kind: &str, line: &'a (impl AsRef<[u8]> + ?Sized)) -> Result<(u32, &'a str)> {
    let mut fields = sealed_text(line.as_ref())?.trim().splitn(4, ' ');
    if fields.next() != Some(kind) {
        return Err(Error::fatal(format!("it is damaged, or not a {kind} at all")));
    }
    match (fields.next().map(str::parse), fields.next(), fields.next()) {
        (Some(Ok(version)), Some(sum), Some(json)) if sum == checksum(version, json) => Ok((version, json)),
        _ => Err(Error::fatal("it is damaged: its checksum does not match")),
    }
}

fn checksum(version: u32, json: &str) -> String {
    let mut sum = crc32fast::Hasher::new();
    sum.update(&version.to_be_bytes());
    sum.update(json.as_bytes());
    format!("{:08x}", sum.finalize())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_text_reads_back_only_as_its_kind() {
        let line = seal("note", 3, r#"{"a":"b c"}"#);
        assert_eq!(unseal("note", &format!("{line}\n")).unwrap(), (3, r#"{"a":"b c"}"#));
        assert!(unseal("memo", &line).is_err());
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_noticed() {
        let line = seal("note", 3, r#"{"a":"b c"}"#);
        for at in 0..line.len() {
            assert!(unseal("note", &line[..at]).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut bytes = line.clone().into_bytes();
                bytes[at] ^= 1 << bit;
                assert!(unseal("note", &bytes).is_err(), "bit {bit} of byte {at}");
            }
        }
    }

    #[test]
    fn invalid_utf8_is_damage_even_in_place_of_a_replacement_character() {
        let line = seal("note", 3, "\u{fffd}");
        let damaged = [line.trim_end_matches('\u{fffd}').as_bytes(), b"\xff"].concat();
        assert!(unseal("note", &line).is_ok());
        assert!(unseal("note", &damaged).unwrap_err().to_string().starts_with("it is damaged"));
    }

    #[test]
    fn replacing_a_file_leaves_nothing_else_behind() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("a/b");
        create_directory(&directory).unwrap();
        replace_file(&directory.join("state"), b"first").unwrap();
        replace_file(&directory.join("state"), b"2nd").unwrap();
        assert_eq!(fs::read(directory.join("state")).unwrap(), b"2nd");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }

    #[test]
    fn a_lock_has_one_holder_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("lock");
        let held = try_lock(&path).unwrap();
        assert!(held.is_some() && try_lock(&path).unwrap().is_none());
        drop(held);
        assert!(try_lock(&path).unwrap().is_some());
    }
}
