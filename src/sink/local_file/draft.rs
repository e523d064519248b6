use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use super::layout::Layout;
use super::manifest::{Committed, Open};
use super::staged::StagedFile;
use crate::durable;
use crate::job::LocalFileSink;
use crate::model::{Result, TableName};

/// What has one open file at a time.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Place {
    pub folder: String,
    /// The source's table, if a file begins with its columns.
    pub table: Option<TableName>,
}

/// Where a table's rows go.
#[derive(Default)]
pub struct Route {
    pub place: Place,
    /// What each file begins with.
    pub header: Vec<u8>,
}

/// A file from its first row until it is published.
pub struct Draft {
    pub route: Arc<Route>,
    pub began: Instant,
    file: Committed,
    content: StagedFile,
    is_journal: bool,
    is_closed: bool,
    rows: u64,
}

impl Draft {
    pub fn new(number: u64, route: &Arc<Route>, layout: &Layout, options: &LocalFileSink) -> Result<Self> {
        let is_journal = options.format.lines().is_none();
        let mut content = StagedFile::new(layout.draft(number, is_journal));
        content.append(&route.header)?;
        let file = Committed { number, name: layout.name(&route.place.folder, number) };
        Ok(Self::of(file, content, is_journal, Arc::clone(route)))
    }

    /// What was committed of a file that was left open. It gets no more rows.
    pub fn recover(Open { file, length, checksum, is_journal }: Open, layout: &Layout) -> Result<Self> {
        let content = StagedFile::cut_back(layout.draft(file.number, is_journal), length, checksum)?;
        Ok(Self::of(file, content, is_journal, Arc::default()))
    }

    fn of(file: Committed, content: StagedFile, is_journal: bool, route: Arc<Route>) -> Self {
        Self { route, began: Instant::now(), file, content, is_journal, is_closed: false, rows: 0 }
    }

    pub fn path(&self) -> &Path {
        self.content.path()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn is_full(&self, options: &LocalFileSink) -> bool {
        self.rows >= options.rows_per_file || self.content.length() >= options.roll_size
    }

    /// How many rows of this size make it full; at least one.
    pub fn room(&self, row_size: u64, options: &LocalFileSink) -> u64 {
        let by_size = options.roll_size.saturating_sub(self.content.length()).div_ceil(row_size);
        by_size.min(options.rows_per_file - self.rows).max(1)
    }

    /// Counts rows, which the caller then appends.
    pub fn add(&mut self, rows: u64) -> &mut StagedFile {
        self.rows += rows;
        &mut self.content
    }

    pub fn flush(&mut self) -> Result<()> {
        self.content.flush()
    }

    /// Gives the file its final form, under its staged name.
    pub fn close(&mut self, layout: &Layout, options: &LocalFileSink) -> Result<()> {
        if std::mem::replace(&mut self.is_closed, true) {
            return Ok(());
        }
        self.content.complete()?;
        if self.is_journal {
            encode(self.path(), &layout.staged(self.file.number), options)?;
        }
        if self.content.was_synced() { Ok(()) } else { self.remove_journal() }
    }

    pub fn sync(&mut self) -> Result<()> {
        if self.is_closed && self.is_journal { Ok(()) } else { self.content.sync() }
    }

    /// Only once no manifest lists it.
    pub fn remove_journal(&self) -> Result<()> {
        if self.is_journal { durable::remove_if_there(self.path(), fs::remove_file) } else { Ok(()) }
    }

    pub fn as_closed(&self) -> Committed {
        self.file.clone()
    }

    pub fn as_open(&self) -> Open {
        let (length, checksum) = (self.content.length(), self.content.checksum());
        Open { file: self.file.clone(), length, checksum, is_journal: self.is_journal }
    }
}

#[cfg(feature = "parquet")]
fn encode(journal: &Path, target: &Path, options: &LocalFileSink) -> Result<()> {
    // The job may have had another format when it began the journal.
    let codec = options.format.parquet().map(|parquet| parquet.codec).unwrap_or_default();
    super::parquet::encode(journal, target, codec)
}

#[cfg(not(feature = "parquet"))]
fn encode(journal: &Path, _: &Path, _: &LocalFileSink) -> Result<()> {
    Err(crate::model::Error::fatal(format!(
        "{} holds the rows of a Parquet file. Run the job once with a build that has the feature `parquet`",
        journal.display()
    )))
}
