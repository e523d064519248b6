//! What the sink needs of the directories that it publishes to.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::thread;

use super::layout::Layout;
use super::manifest::Committed;
use crate::durable::{self, file_error};
use crate::fail_point;
use crate::job::{ExistingFiles, LocalFileSink};
use crate::model::{Error, Result};

/// A file system commits syncs that wait together in one step.
const SYNC_THREADS: usize = 8;

pub fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(|error| file_error("list", directory, error))
}

/// Fails if a new job must not write beside the files that are there.
pub fn expect_no_data(directory: &Path, options: &LocalFileSink) -> Result<()> {
    let is_in_the_way = |path: &&PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_refused = match options.existing {
            ExistingFiles::Allowed => false,
            ExistingFiles::NoChanges => Layout::number(&name).is_some() && name.ends_with(".parquet"),
            ExistingFiles::Refused => !name.starts_with('.'),
        };
        is_refused
            && path.is_file()
            && !options.siblings.iter().any(|source| Layout::is_of_source(&name, source))
    };
    let looks = options.existing != ExistingFiles::Allowed && directory.exists();
    let paths = if looks { list(directory)? } else { Vec::new() };
    let Some(path) = paths.iter().find(is_in_the_way) else { return Ok(()) };
    let why = match options.existing {
        ExistingFiles::Refused => "exists, and data_save_mode is ERROR_WHEN_DATA_EXISTS",
        _ => "is from another job, or a dropped one, and readers would take its rows for this job's",
    };
    Err(Error::invalid_job(format!(
        "{} {why}. Empty its directory, or set data_save_mode = APPEND_DATA",
        path.display()
    )))
}

/// Makes sure that files can be renamed into the folder. Returns the least number that sorts after those in it.
pub fn prepare(layout: &Layout, folder: &str) -> Result<u64> {
    let directory = layout.resolve(folder);
    durable::create_directory(&directory)?;
    let device = |path: &Path| {
        fs::metadata(path).map(|found| found.dev()).map_err(|error| file_error("read", path, error))
    };
    if device(&directory)? != device(&layout.private)? {
        return Err(Error::fatal(format!(
            "{} is not on the same file system as {}, so files cannot appear in it whole. Give it a sink of its own",
            directory.display(),
            layout.private.display()
        )));
    }
    let paths = list(&directory)?;
    let numbers = paths.iter().filter_map(|path| Layout::number(path.file_name()?.to_str()?));
    Ok(numbers.map(|number| number.saturating_add(1)).max().unwrap_or(0))
}

/// Moves the files that are still staged into view, durably.
pub fn publish(layout: &Layout, files: &[Committed]) -> Result<()> {
    let mut directories = BTreeSet::new();
    for file in files {
        let (staged, target) = (layout.staged(file.number), layout.resolve(&file.name));
        let directory = target.parent().unwrap_or(&target).to_owned();
        if staged.try_exists().map_err(|error| file_error("read", &staged, error))? {
            // A reader may remove a directory that it has emptied.
            durable::create_directory(&directory)?;
            if target.exists() {
                let (staged, target) = (staged.display(), target.display());
                return Err(Error::fatal(format!("cannot publish {staged}: {target} exists. Move it away")));
            }
            fs::rename(&staged, &target).map_err(|error| file_error("publish", &target, error))?;
            fail_point::pass("file-after-rename");
        }
        directories.insert(directory);
    }
    let mut directories = Vec::from_iter(directories);
    in_parallel(&mut directories, |directory| match durable::sync_directory(directory) {
        Err(_) if !directory.exists() => Ok(()),
        synced => synced,
    })
}

pub fn in_parallel<T: Send>(items: &mut [T], sync: impl Fn(&mut T) -> Result<()> + Sync) -> Result<()> {
    if items.len() < SYNC_THREADS {
        return items.iter_mut().try_for_each(sync);
    }
    thread::scope(|scope| {
        let shares = items.chunks_mut(items.len().div_ceil(SYNC_THREADS));
        let threads: Vec<_> =
            shares.map(|share| scope.spawn(|| share.iter_mut().try_for_each(&sync))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
