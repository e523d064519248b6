use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::directory::{self, expect_no_data, in_parallel};
use super::draft::{Draft, Place, Route};
use super::layout::Layout;
use super::manifest::Manifest;
use super::staged::StagedFile;
#[cfg(feature = "parquet")]
use crate::arrow::{ArrowConverter, TableBatch};
use crate::durable::{self, Lock, file_error};
use crate::fail_point;
use crate::format::Delimited;
use crate::job::{ExistingFiles, LocalFileSink};
use crate::model::{Checkpoint, Error, Position, Result, Table, TableCache, TableName};
use crate::sink::known_tables::KnownTables;
use crate::sink::line_writer::{Block, Output};

/// The sink's files. Every method blocks.
pub struct Store {
    options: LocalFileSink,
    layout: Layout,
    lock: Option<Lock>,
    committed_checkpoint: Option<String>,
    committed_parquet: bool,
    /// Present if each other folder has to be found empty when its first change comes.
    known: Option<KnownTables<String>>,
    next_number: u64,
    routes: TableCache<Arc<Route>>,
    prepared_folders: HashSet<String>,
    /// The files that are not published yet, in the order of their numbers.
    drafts: Vec<Draft>,
    /// The index in `drafts` of each place's latest file.
    latest: HashMap<Place, usize>,
    /// At least as many bytes as the drafts hold in memory.
    buffered: usize,
    position: Option<Position>,
    /// Rows that have yet to reach a draft.
    #[cfg(feature = "parquet")]
    converter: ArrowConverter,
    /// When the first of those came.
    converting_since: Option<Instant>,
}

const MAX_BUFFERED: usize = 4 << 20;
/// A sink that this process has just dropped may need a moment to let go of the lock.
const LOCK_WAIT: (u32, Duration) = (20, Duration::from_millis(50));

impl Store {
    pub fn new(options: &LocalFileSink, layout: Layout) -> Self {
        Self {
            options: options.clone(),
            layout,
            lock: None,
            committed_checkpoint: None,
            committed_parquet: false,
            known: None,
            next_number: 0,
            routes: TableCache::default(),
            prepared_folders: HashSet::new(),
            drafts: Vec::new(),
            latest: HashMap::new(),
            buffered: 0,
            position: None,
            #[cfg(feature = "parquet")]
            converter: ArrowConverter::new(),
            converting_since: None,
        }
    }

    /// Goes back to the last commit, and returns its checkpoint.
    pub fn open(&mut self, tables: &[Arc<Table>]) -> Result<Option<Checkpoint>> {
        self.recover()?;
        self.warn_of_shared_folder(tables);
        #[cfg(feature = "parquet")]
        self.converter.check(tables);
        self.check_earlier_files(&Manifest::load(&self.layout.manifest())?, tables)?;
        Ok(self.committed_checkpoint.clone().map(Checkpoint::from_stored))
    }

    fn check_earlier_files(&self, manifest: &Manifest, tables: &[Arc<Table>]) -> Result<()> {
        if manifest.checkpoint.is_none() {
            self.directories(tables).try_for_each(|directory| expect_no_data(&directory, &self.options))
        } else if self.options.format.lines().is_none() && !manifest.is_parquet && manifest.next_number > 0 {
            Err(Error::invalid_job(format!(
                "the job has written another format to {}, so Parquet files there would lack the rows so far. \
                 Change file_format_type back, and add a sink with another path for Parquet",
                self.layout.resolve("").display()
            )))
        } else {
            Ok(())
        }
    }

    fn warn_of_shared_folder(&self, tables: &[Arc<Table>]) {
        let mut owners = HashMap::new();
        let shared =
            tables.iter().find_map(|table| Some((owners.insert(self.layout.folder(table), table)?, table)));
        if let Some((first, second)) =
            shared.filter(|_| self.options.format.lines().is_some_and(|lines| !lines.names_tables()))
        {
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
        self.known = (self.options.existing != ExistingFiles::Allowed).then(known);
    }

    /// Finds what `open` or the first write would refuse, and changes nothing.
    pub fn check(&self, tables: &[Arc<Table>]) -> Result<()> {
        durable::check_writable(&self.layout.private)?;
        self.directories(tables).try_for_each(|directory| durable::check_writable(&directory))?;
        self.check_earlier_files(&Manifest::load(&self.layout.manifest())?, tables)
    }

    fn directories(&self, tables: &[Arc<Table>]) -> impl Iterator<Item = PathBuf> {
        let folders: BTreeSet<_> =
            tables.iter().map(|table| self.layout.folder(table)).chain(self.layout.fixed_folder()).collect();
        folders.into_iter().map(|folder| self.layout.resolve(&folder))
    }

    /// Makes every row durable, and publishes the files that are due, or all. Returns when the others will be.
    pub fn commit(&mut self, checkpoint: &Checkpoint, publishes_all: bool) -> Result<Option<Instant>> {
        #[cfg(feature = "parquet")]
        self.write_converted()?;
        if self.drafts.is_empty() && self.committed_checkpoint.as_deref() == Some(checkpoint.as_str()) {
            return Ok(None);
        }
        // A folder's files go together, so that its readers never wait for the rest of a transaction.
        let publishes_all = publishes_all || self.due().is_some_and(|due| due <= Instant::now());
        let rolled = self
            .drafts
            .iter()
            .filter(|draft| publishes_all || draft.is_closed() || draft.is_full(&self.options));
        let folders: HashSet<_> = rolled.map(|draft| draft.route.place.folder.clone()).collect();
        self.committed_checkpoint = Some(checkpoint.as_str().to_owned());
        self.committed_parquet = self.options.format.lines().is_none();
        self.store(|draft| folders.contains(&draft.route.place.folder))?;
        Ok(self.due())
    }

    pub fn has_written_parquet(&self) -> bool {
        self.position.is_some()
    }

    fn due(&self) -> Option<Instant> {
        Some(self.drafts.first()?.began + self.options.roll_interval)
    }

    /// Commits the drafts, and publishes those that `ends`.
    fn store(&mut self, ends: impl Fn(&Draft) -> bool + Sync) -> Result<()> {
        let (layout, options) = (&self.layout, &self.options);
        if !self.drafts.is_empty() {
            in_parallel(&mut self.drafts, |draft| {
                if ends(draft) {
                    draft.close(layout, options)?;
                }
                draft.sync()
            })?;
            durable::sync_directory(&layout.private)?;
        }
        fail_point::pass("file-before-manifest");
        let closed: Vec<_> = self.drafts.extract_if(.., |draft| draft.is_closed()).collect();
        self.latest = self.drafts.iter().map(|draft| draft.route.place.clone()).zip(0..).collect();
        self.buffered = 0;
        let manifest = Manifest {
            checkpoint: self.committed_checkpoint.clone(),
            next_number: self.next_number,
            files: closed.iter().map(Draft::as_closed).collect(),
            open: self.drafts.iter().map(Draft::as_open).collect(),
            is_parquet: self.committed_parquet,
            position: self.position,
        };
        manifest.store(&layout.manifest())?;
        fail_point::pass("file-after-manifest");
        directory::publish(layout, &manifest.files)?;
        closed.iter().try_for_each(Draft::remove_journal)
    }

    /// Drops the checkpoint. The numbering stays, so that a new job's files sort after the old.
    pub fn forget(&mut self) -> Result<()> {
        if !self.layout.private.exists() {
            return Ok(());
        }
        self.recover()?;
        self.committed_checkpoint = None;
        self.store(|_| true)
    }

    /// Publishes all that was committed, and discards the rest.
    pub fn recover(&mut self) -> Result<()> {
        if self.lock.is_none() {
            durable::create_directory(&self.layout.private)?;
            self.lock = Some(self.take_lock()?);
        }
        let manifest = Manifest::load(&self.layout.manifest())?;
        // A crash may have come between the manifest's rename and its sync.
        durable::sync_directory(&self.layout.private)?;
        directory::publish(&self.layout, &manifest.files)?;
        self.next_number = self.next_number.max(manifest.next_number);
        (self.committed_checkpoint, self.position) = (manifest.checkpoint, manifest.position);
        self.committed_parquet = manifest.is_parquet;
        self.latest.clear();
        self.drafts = manifest
            .open
            .into_iter()
            .map(|open| Draft::recover(open, &self.layout))
            .collect::<Result<_>>()?;
        // First, since that makes room on a full disk.
        let kept: HashSet<_> = self.drafts.iter().map(Draft::path).collect();
        let is_litter = |path: &&PathBuf| Layout::is_work_in_progress(path) && !kept.contains(path.as_path());
        for path in directory::list(&self.layout.private)?.iter().filter(is_litter) {
            fs::remove_file(path).map_err(|error| file_error("remove", path, error))?;
        }
        #[cfg(feature = "parquet")]
        {
            let text_columns = self.options.format.parquet().map(|parquet| parquet.text_columns.clone());
            self.converter = ArrowConverter::new()
                .with_text_columns(text_columns.unwrap_or_default())
                .after(self.position);
        }
        if self.drafts.is_empty() { Ok(()) } else { self.store(|_| true) }
    }

    fn take_lock(&self) -> Result<Lock> {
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

    /// The table's folder, once it is ready for files.
    fn folder(&mut self, table: &Table) -> Result<String> {
        let folder = self.layout.folder(table);
        if !self.prepared_folders.contains(&folder) {
            if self.known.as_ref().is_some_and(|known| !known.includes(table, &folder)) {
                expect_no_data(&self.layout.resolve(&folder), &self.options)?;
            }
            self.next_number = self.next_number.max(directory::prepare(&self.layout, &folder)?);
            self.prepared_folders.insert(folder.clone());
        }
        Ok(folder)
    }

    fn route_of_lines(&mut self, table: &Table) -> Result<Arc<Route>> {
        let mut routes = std::mem::take(&mut self.routes);
        let prepare = || {
            let (folder, options) = (self.folder(table)?, &self.options);
            let place = Place { folder, table: options.header.then(|| table.source_name().clone()) };
            let lines = options.format.lines().filter(|_| options.header);
            let header = lines.map(|lines| Delimited::new(lines).header(table, &options.row_delimiter));
            Ok(Arc::new(Route { place, header: header.unwrap_or_default() }))
        };
        let route = routes.get(table, prepare).cloned();
        self.routes = routes;
        route
    }

    /// Spreads `rows`, which take about `size` bytes, over as many files as they fill.
    fn append(
        &mut self,
        route: &Arc<Route>,
        mut rows: Range<usize>,
        size: usize,
        mut write: impl FnMut(Range<usize>, &mut StagedFile) -> Result<()>,
    ) -> Result<()> {
        let row_size = (size / rows.len().max(1)).max(1) as u64;
        while !rows.is_empty() {
            let index = self.draft(route)?;
            let draft = &mut self.drafts[index];
            let count = draft.room(row_size, &self.options).min(rows.len() as u64);
            write(rows.start..rows.start + count as usize, draft.add(count))?;
            rows.start += count as usize;
        }
        self.buffered += size;
        if self.buffered >= MAX_BUFFERED {
            self.buffered = 0;
            self.latest.values().try_for_each(|&latest| self.drafts[latest].flush())?;
        }
        fail_point::pass("file-after-write");
        Ok(())
    }

    /// The index of the file that the route's next row goes to.
    fn draft(&mut self, route: &Arc<Route>) -> Result<usize> {
        if let Some(&latest) = self.latest.get(&route.place) {
            let draft = &mut self.drafts[latest];
            if !draft.is_full(&self.options) && draft.route.header == route.header {
                return Ok(latest);
            }
            draft.close(&self.layout, &self.options)?;
        }
        let number = self.next_number;
        self.next_number = number.checked_add(1).ok_or_else(|| {
            let directory = self.layout.resolve(&route.place.folder);
            Error::fatal(format!(
                "no name sorts after the last file in {}. Move it away",
                directory.display()
            ))
        })?;
        self.buffered += route.header.len();
        self.latest.insert(route.place.clone(), self.drafts.len());
        let mut draft = Draft::new(number, route, &self.layout, &self.options)?;
        draft.began = self.converting_since.unwrap_or(draft.began);
        self.drafts.push(draft);
        Ok(self.drafts.len() - 1)
    }
}

impl Output for Store {
    fn write(&mut self, block: &Block) -> Result<()> {
        let lines = block.messages();
        block.runs().try_for_each(|(table, run)| {
            let (route, size) = (self.route_of_lines(table)?, lines.slice(run.clone()).len());
            self.append(&route, run, size, |rows, file| file.append(lines.slice(rows)))
        })
    }
}

#[cfg(feature = "parquet")]
impl Store {
    pub fn convert(&mut self, batch: &crate::model::Batch) -> Result<()> {
        self.converting_since.get_or_insert_with(Instant::now);
        self.converter.push(batch)?;
        if self.converter.size() >= MAX_BUFFERED { self.write_converted() } else { Ok(()) }
    }

    fn write_converted(&mut self) -> Result<()> {
        self.position = self.converter.last_position();
        for TableBatch { table, records } in self.converter.take()? {
            let place = Place { folder: self.folder(&table)?, table: Some(table.source_name().clone()) };
            let route = Arc::new(Route { place, header: super::parquet::header(&records)? });
            let size = records.columns().iter().map(|column| column.get_buffer_memory_size()).sum();
            let write = |rows, file: &mut StagedFile| file.append(&super::parquet::entry(&records, rows)?);
            self.append(&route, 0..records.num_rows(), size, write)?;
        }
        self.converting_since = None;
        Ok(())
    }
}
