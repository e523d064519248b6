use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::layout::Layout;
use super::manifest::{Committed, Manifest};
use super::staged::StagedFile;
use crate::durable::{self, file_error};
use crate::fail_point;
use crate::format::Delimited;
use crate::job::LocalFileSink;
use crate::model::{Checkpoint, Error, Result, Table, TableCache, TableName};
use crate::sink::known_tables::KnownTables;
use crate::sink::line_writer::{Block, Output};

/// The sink's files. Every method blocks.
pub struct Store {
    options: LocalFileSink,
    layout: Layout,
    lock: Option<File>,
    committed_checkpoint: Option<String>,
    /// Present if each other folder has to be found empty when its first change comes.
    known: Option<KnownTables<String>>,
    next_number: u64,
    routes: TableCache<Arc<Route>>,
    /// The files of the next commit, in the order of their numbers.
    files: Vec<Uncommitted>,
    /// For each folder that was prepared, the index in `files` of its latest file.
    folders: HashMap<String, Option<usize>>,
    /// At least as many bytes as the files hold in memory.
    buffered: usize,
}

struct Route {
    folder: String,
    /// Empty unless the sink writes headers.
    header: Vec<u8>,
}

struct Uncommitted {
    number: u64,
    route: Arc<Route>,
    rows: u64,
    staged: StagedFile,
}

const MAX_BUFFERED: usize = 4 << 20;
/// A sink that this process has just dropped may need a moment to let go of the lock.
const LOCK_WAIT: (u32, Duration) = (20, Duration::from_millis(50));
/// A file system commits syncs that wait together in one step.
const SYNC_THREADS: usize = 8;

impl Store {
    pub fn new(options: &LocalFileSink, layout: Layout) -> Self {
        Self {
            options: options.clone(),
            layout,
            lock: None,
            committed_checkpoint: None,
            known: None,
            next_number: 0,
            routes: TableCache::default(),
            files: Vec::new(),
            folders: HashMap::new(),
            buffered: 0,
        }
    }

    /// Goes back to the last commit, and returns its checkpoint.
    pub fn open(&mut self, tables: &[Arc<Table>]) -> Result<Option<Checkpoint>> {
        self.recover()?;
        self.warn_of_shared_folder(tables);
        if self.options.must_start_empty && self.committed_checkpoint.is_none() {
            self.directories(tables).try_for_each(|directory| expect_no_data(&directory, &self.options))?;
        }
        Ok(self.committed_checkpoint.clone().map(Checkpoint::from_stored))
    }

    fn warn_of_shared_folder(&self, tables: &[Arc<Table>]) {
        let mut owners = HashMap::new();
        let shared =
            tables.iter().find_map(|table| Some((owners.insert(self.layout.folder(table), table)?, table)));
        if let Some((first, second)) = shared.filter(|_| !self.options.format.names_tables()) {
            tracing::warn!(
                "tables {} and {} are written to one folder, in a format that does not tell their rows apart. \
                 Put ${{schema_name}} and ${{table_name}} in `path`",
                first.name(),
                second.name(),
            );
        }
    }

    pub fn recall(&mut self, names: &[TableName]) {
        let known = || KnownTables::new(names, |table| Some(self.layout.folder(table)));
        self.known = self.options.must_start_empty.then(known);
    }

    /// Finds what `open` or the first write would refuse, and changes nothing.
    pub fn check(&self, tables: &[Arc<Table>]) -> Result<()> {
        durable::check_writable(&self.layout.private)?;
        self.directories(tables).try_for_each(|directory| durable::check_writable(&directory))?;
        let is_new = Manifest::load(&self.layout.manifest())?.checkpoint.is_none();
        if self.options.must_start_empty && is_new {
            self.directories(tables).try_for_each(|directory| expect_no_data(&directory, &self.options))?;
        }
        Ok(())
    }

    fn directories(&self, tables: &[Arc<Table>]) -> impl Iterator<Item = PathBuf> {
        let folders: BTreeSet<_> =
            tables.iter().map(|table| self.layout.folder(table)).chain(self.layout.fixed_folder()).collect();
        folders.into_iter().map(|folder| self.layout.resolve(&folder))
    }

    pub fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        if self.files.is_empty() && self.committed_checkpoint.as_deref() == Some(checkpoint.as_str()) {
            return Ok(());
        }
        let mut files = self.take_files();
        if !files.is_empty() {
            in_parallel(&mut files, |file| file.staged.sync())?;
            durable::sync_directory(&self.layout.private)?;
        }
        fail_point::pass("file-before-manifest");
        let files = files.iter().map(|&Uncommitted { number, ref route, .. }| Committed {
            number,
            name: self.layout.name(&route.folder, number),
        });
        let manifest = Manifest {
            checkpoint: Some(checkpoint.as_str().to_owned()),
            next_number: self.next_number,
            files: files.collect(),
        };
        manifest.store(&self.layout.manifest())?;
        fail_point::pass("file-after-manifest");
        self.publish(&manifest.files)?;
        self.committed_checkpoint = manifest.checkpoint;
        Ok(())
    }

    /// Drops the checkpoint. The numbering stays, so that a new job's files sort after the old.
    pub fn forget(&mut self) -> Result<()> {
        if !self.layout.private.exists() {
            return Ok(());
        }
        self.recover()?;
        self.committed_checkpoint = None;
        Manifest { next_number: self.next_number, ..Manifest::default() }.store(&self.layout.manifest())
    }

    fn recover(&mut self) -> Result<()> {
        if self.lock.is_none() {
            durable::create_directory(&self.layout.private)?;
            self.lock = Some(self.take_lock()?);
        }
        self.take_files();
        let manifest = Manifest::load(&self.layout.manifest())?;
        // A crash may have come between the manifest's rename and its sync.
        durable::sync_directory(&self.layout.private)?;
        self.publish(&manifest.files)?;
        for path in list(&self.layout.private)?.iter().filter(|path| Layout::is_staged(path)) {
            fs::remove_file(path).map_err(|error| file_error("remove", path, error))?;
        }
        self.next_number = self.next_number.max(manifest.next_number);
        self.committed_checkpoint = manifest.checkpoint;
        Ok(())
    }

    fn take_lock(&self) -> Result<File> {
        let (attempts, pause) = LOCK_WAIT;
        for _ in 0..attempts {
            match durable::try_lock(&self.layout.lock())? {
                Some(lock) => return Ok(lock),
                None => thread::sleep(pause),
            }
        }
        // It may be waiting out an outage, and then a standby instance must go back to standing by.
        Err(Error::transient(format!(
            "another run of this job is writing to {}. Stop it, or give this one its own slot, `consumer.group` or path",
            self.layout.resolve("").display()
        )))
    }

    fn take_files(&mut self) -> Vec<Uncommitted> {
        self.folders.values_mut().for_each(|latest| *latest = None);
        self.buffered = 0;
        std::mem::take(&mut self.files)
    }

    /// Moves the files that are still staged into view, durably.
    fn publish(&self, files: &[Committed]) -> Result<()> {
        let mut directories = BTreeSet::new();
        for file in files {
            let (staged, target) = (self.layout.staged(file.number), self.layout.resolve(&file.name));
            let directory = target.parent().unwrap_or(&target).to_owned();
            if staged.try_exists().map_err(|error| file_error("read", &staged, error))? {
                // A reader may remove a directory that it has emptied.
                durable::create_directory(&directory)?;
                if target.exists() {
                    let (staged, target) = (staged.display(), target.display());
                    return Err(Error::fatal(format!(
                        "cannot publish {staged}: {target} exists. Move it away"
                    )));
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

    fn route(&mut self, table: &Table) -> Result<Arc<Route>> {
        let options = &self.options;
        let header = || Delimited::new(&options.format).header(table, &options.row_delimiter);
        let prepare = || {
            let folder = self.layout.folder(table);
            let is_new = self.known.as_ref().is_some_and(|known| !known.includes(table, &folder));
            if is_new && !self.folders.contains_key(&folder) {
                expect_no_data(&self.layout.resolve(&folder), options)?;
            }
            let header = if options.header { header() } else { Vec::new() };
            Ok(Arc::new(Route { folder, header }))
        };
        self.routes.get(table, prepare).cloned()
    }

    /// The file that the route's next line goes to.
    fn file(&mut self, route: &Arc<Route>) -> Result<&mut Uncommitted> {
        match self.folders.get(&route.folder) {
            Some(&Some(latest)) => {
                let file = &mut self.files[latest];
                if file.rows < self.options.rows_per_file && file.route.header == route.header {
                    return Ok(&mut self.files[latest]);
                }
                file.staged.flush()?;
            }
            Some(None) => {}
            None => self.prepare(&route.folder)?,
        }
        let number = self.next_number;
        self.next_number = number.checked_add(1).ok_or_else(|| {
            let directory = self.layout.resolve(&route.folder);
            Error::fatal(format!(
                "no name sorts after the last file in {}. Move it away",
                directory.display()
            ))
        })?;
        let mut staged = StagedFile::new(self.layout.staged(number));
        staged.append(&route.header)?;
        self.buffered += route.header.len();
        self.folders.insert(route.folder.clone(), Some(self.files.len()));
        Ok(self.files.push_mut(Uncommitted { number, route: Arc::clone(route), rows: 0, staged }))
    }

    /// Makes sure that files can be renamed into the folder, and will sort after those in it.
    fn prepare(&mut self, folder: &str) -> Result<()> {
        let directory = self.layout.resolve(folder);
        durable::create_directory(&directory)?;
        let device = |path: &Path| {
            fs::metadata(path).map(|found| found.dev()).map_err(|error| file_error("read", path, error))
        };
        if device(&directory)? != device(&self.layout.private)? {
            return Err(Error::fatal(format!(
                "{} is not on the same file system as {}, so files cannot appear in it whole. Give it a sink of its own",
                directory.display(),
                self.layout.private.display()
            )));
        }
        let paths = list(&directory)?;
        let numbers = paths.iter().filter_map(|path| Layout::number(path.file_name()?.to_str()?));
        self.next_number = numbers.map(|number| number.saturating_add(1)).fold(self.next_number, u64::max);
        Ok(())
    }
}

impl Output for Store {
    fn write(&mut self, block: &Block) -> Result<()> {
        let rows_per_file = self.options.rows_per_file;
        for (table, mut run) in block.runs() {
            let route = self.route(table)?;
            while !run.is_empty() {
                let file = self.file(&route)?;
                let rows = (rows_per_file - file.rows).min(run.len() as u64);
                let end = run.start + rows as usize;
                file.staged.append(block.messages().slice(run.start..end))?;
                file.rows += rows;
                run.start = end;
            }
        }
        self.buffered += block.messages().as_bytes().len();
        if self.buffered >= MAX_BUFFERED {
            self.buffered = 0;
            self.folders.values().flatten().try_for_each(|&latest| self.files[latest].staged.flush())?;
        }
        fail_point::pass("file-after-write");
        Ok(())
    }
}

fn list(directory: &Path) -> Result<Vec<PathBuf>> {
    let paths = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    paths.map_err(|error| file_error("list", directory, error))
}

fn expect_no_data(directory: &Path, options: &LocalFileSink) -> Result<()> {
    let is_harmless = |path: &Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with('.') || options.siblings.iter().any(|source| Layout::is_of_source(&name, source))
    };
    let paths = if directory.exists() { list(directory)? } else { Vec::new() };
    match paths.iter().find(|path| path.is_file() && !is_harmless(path)) {
        None => Ok(()),
        Some(path) => Err(Error::invalid_job(format!(
            "{} exists, and data_save_mode is ERROR_WHEN_DATA_EXISTS. Empty its directory, or use APPEND_DATA",
            path.display()
        ))),
    }
}

fn in_parallel<T: Send>(items: &mut [T], sync: impl Fn(&mut T) -> Result<()> + Sync) -> Result<()> {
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
