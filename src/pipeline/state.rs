//! Where a job keeps its checkpoint, and what it tells `status`.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::ledger::{Ledger, unusable};
use crate::durable::{
    Lock, check_writable, create_directory, draft_of, file_error, remove_if_there, replace_file, sealed_text,
    try_lock,
};
use crate::job::Lane;
use crate::model::{Checkpoint, Error, ErrorKind, Result};
use crate::source::Report;
use crate::source::database::Requests;

/// Keeps a job's checkpoint, in place of its state directory.
///
/// The checkpoint of a transactional [`Sink`](crate::Sink) overrides this one. Only one instance of
/// a job may use a store at a time.
#[async_trait]
pub trait CheckpointStore: Send {
    /// The checkpoint that was stored last, if any.
    async fn load(&mut self) -> Result<Option<Checkpoint>>;

    /// Replaces it in one step. Once this returns, the source may forget the changes before it.
    async fn store(&mut self, checkpoint: &Checkpoint) -> Result<()>;
}

/// What messages call a store of the caller's.
pub const CUSTOM_STORE: &str = "the checkpoint store";

const CHECKPOINT: &str = "checkpoint";
const REPORT: &str = "report.json";
const LOCK: &str = "lock";
const OPEN_LINE: &str = "open-line";
/// Holds a directory for each of several sources.
const SOURCES: &str = "sources";

/// Enough for a process that was just killed, or for `status`, to let go of the lock.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const LOCK_POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct StateDirectory(PathBuf);

impl StateDirectory {
    fn new(path: &Path) -> Self {
        Self(path.to_owned())
    }

    /// A source's directory. It stays where its checkpoint is, whichever sources join the job or leave it.
    pub fn of(lane: &Lane) -> Self {
        let Some(root) = &lane.state_dir else { return Self(Path::new(".gauss-cdc").join(lane.id())) };
        let (own, root) = (Self(root.join(SOURCES).join(lane.id())), Self::new(root));
        let has_checkpoint = |state: &Self| state.0.join(CHECKPOINT).exists();
        // A damaged one may be anyone's.
        let is_anothers = || root.ledger(lane.id()).is_err_and(|error| error.kind() == ErrorKind::InvalidJob);
        let is_apart = has_checkpoint(&own) || lane.has_siblings && (!has_checkpoint(&root) || is_anothers());
        if is_apart { own } else { root }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn describe(&self) -> String {
        format!("state directory {}", self.0.display())
    }

    /// Creates the directory and takes it for as long as the file is held.
    pub async fn lock(&self) -> Result<Lock> {
        create_directory(&self.0)?;
        let started = Instant::now();
        loop {
            if let Some(lock) = try_lock(&self.0.join(LOCK))? {
                return Ok(lock);
            }
            if started.elapsed() > LOCK_PATIENCE {
                let directory = self.describe();
                return Err(Error::transient(format!(
                    "{directory} is in use by a running job. Stop it first. Two jobs cannot share a directory"
                )));
            }
            sleep(LOCK_POLL).await;
        }
    }

    pub fn check_writable(&self) -> Result<()> {
        check_writable(&self.0).map_err(|error| error.context(self.describe()))
    }

    pub fn exists(&self) -> bool {
        self.0.is_dir()
    }

    pub fn is_locked(&self) -> bool {
        File::open(self.0.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    /// Where a `Console` sink notes that it is within a line.
    pub fn open_line(&self) -> PathBuf {
        self.0.join(OPEN_LINE)
    }

    /// The ledger as it is now, whether or not the job runs.
    pub fn ledger(&self, job: &str) -> Result<Ledger> {
        self.checkpoint()?.map_or_else(
            || Ok(Ledger::new(job)),
            |checkpoint| Ledger::open(&checkpoint, job, &self.describe()),
        )
    }

    fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        let path = self.0.join(CHECKPOINT);
        match fs::read(&path) {
            Ok(bytes) => {
                let text = sealed_text(&bytes).map_err(|error| unusable(error, &self.describe()))?;
                Ok(Some(Checkpoint::from_stored(text)))
            }
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(file_error("read", &path, error)),
        }
    }

    /// Nothing depends on the report, so it is not synced, and a failure is left to the next checkpoint.
    pub fn publish(&self, report: &Report) {
        let (path, json) = (self.0.join(REPORT), serde_json::to_vec(report).unwrap_or_default());
        let draft = draft_of(&path);
        let _ = fs::write(&draft, json).and_then(|()| fs::rename(&draft, path));
    }

    pub fn report(&self) -> Option<Report> {
        serde_json::from_slice(&fs::read(self.0.join(REPORT)).ok()?).ok()
    }

    /// When the report was last written.
    pub fn reported(&self) -> Option<SystemTime> {
        fs::metadata(self.0.join(REPORT)).and_then(|file| file.modified()).ok()
    }

    /// Removes the job's files, and the directory unless it holds others.
    pub fn remove(&self) -> Result<()> {
        Requests::of(Some(&self.0)).remove()?;
        let [checkpoint, report, lock] = [CHECKPOINT, REPORT, LOCK].map(|name| self.0.join(name));
        for path in [draft_of(&checkpoint), draft_of(&report), checkpoint, report, self.open_line(), lock] {
            remove_if_there(&path, fs::remove_file)?;
        }
        let is_nested = self.0.parent().is_some_and(|parent| parent.ends_with(SOURCES));
        for directory in self.0.ancestors().take(if is_nested { 3 } else { 1 }) {
            let _ = fs::remove_dir(directory);
        }
        Ok(())
    }
}

#[async_trait]
impl CheckpointStore for StateDirectory {
    async fn load(&mut self) -> Result<Option<Checkpoint>> {
        self.checkpoint()
    }

    async fn store(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        let (path, line) = (self.0.join(CHECKPOINT), format!("{}\n", checkpoint.as_str()));
        tokio::task::spawn_blocking(move || replace_file(&path, line.as_bytes()))
            .await
            .map_err(Error::fatal)?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_that_is_not_utf8_gets_the_advice_for_damage() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join(CHECKPOINT), b"gauss-cdc-checkpoint 1 \xff").unwrap();
        let error = StateDirectory::new(directory.path()).checkpoint().unwrap_err().to_string();
        assert!(error.contains("damaged: invalid utf-8") && error.contains("Restore it"), "{error}");
    }
}
