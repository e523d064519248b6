use std::fmt;

use super::{
    ConsoleSink, DatabaseSource, Env, Form, Inherited, Job, Lane, SinkKind, SinkSpec, SourceSpec,
    StartupMode, Transforms, read_pairs,
};
use crate::format::Format;
use crate::model::{Error, Result};

/// Builds a [`Job`] that reads one database. It streams until it is stopped, and writes to standard
/// output unless it is given another destination.
///
/// ```
/// use gauss_cdc::{Job, StartupMode};
///
/// let job = Job::builder("opengauss://cdc@db.example.com:5432/shop")
///     .table("public.orders")
///     .slot("orders_feed")
///     .startup(StartupMode::Latest)
///     .option("checkpoint.interval", 500)
///     .build()?;
/// # Ok::<(), gauss_cdc::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct JobBuilder {
    options: Vec<(String, String)>,
    tables: Vec<String>,
}

impl JobBuilder {
    pub(super) fn new(url: String) -> Self {
        Self { options: vec![("url".to_owned(), url)], tables: Vec::new() }
    }

    /// Adds a table, as `schema.table` or `database.schema.table`. Case counts, and a part that
    /// holds a dot goes in double quotes.
    pub fn table(mut self, name: impl Into<String>) -> Self {
        self.tables.push(name.into());
        self
    }

    /// Names the replication slot, which is `gauss_cdc` by default. Each job needs its own.
    pub fn slot(self, name: impl Into<String>) -> Self {
        self.option("slot.name", name.into())
    }

    /// Sets the format of standard output, which is [`Format::Rows`] by default.
    pub fn format(self, format: Format) -> Self {
        self.option("format", format)
    }

    /// Sets the number of connections that read the snapshot, which is 1 by default.
    pub fn parallelism(self, readers: usize) -> Self {
        self.option("parallelism", readers)
    }

    /// Sets where the first run begins, which is [`StartupMode::Initial`] by default.
    pub fn startup(self, mode: StartupMode) -> Self {
        self.option("startup.mode", mode.name())
    }

    /// Sets the password, in place of one in the URL, `PGPASSWORD` or `.pgpass`.
    pub fn password(self, password: impl Into<String>) -> Self {
        self.option("password", password.into())
    }

    /// Sets any source, format or `env` option of a job file. The last value given counts. A list
    /// is written `a,b` or as in a file.
    pub fn option(mut self, name: impl Into<String>, value: impl fmt::Display) -> Self {
        self.options.push((name.into(), value.to_string()));
        self
    }

    /// Checks the options. What the URL leaves out comes from the `PG*` variables and `.pgpass`.
    ///
    /// # Errors
    ///
    /// One error of kind [`InvalidJob`](crate::ErrorKind::InvalidJob) lists every problem, one a
    /// line.
    pub fn build(mut self) -> Result<Job> {
        if !self.tables.is_empty() {
            if self.options.iter().any(|(name, _)| name == "table-names") {
                return Err(Error::invalid_job("tables are given both singly and in `table-names`"));
            }
            self.options.push(("table-names".to_owned(), serde_json::Value::from(self.tables).to_string()));
        }
        let (job, warnings) = read_pairs(&self.options, |options| {
            let mut inherited = Inherited::parse(options);
            let source = DatabaseSource::parse(options, &mut inherited, Form::Url);
            let env = Env::parse(options, options, Form::Url);
            let kind = SinkKind::Console(ConsoleSink::parse(options, &inherited));
            let (id, transforms, feeds) = ("console".to_owned(), Transforms::default(), Default::default());
            let (source, sinks) =
                (SourceSpec::Database(Box::new(source?)), vec![SinkSpec { id, transforms, feeds, kind }]);
            Some(Job::new(vec![Lane::new(env, source, sinks, inherited.exactly_once)]))
        })?;
        Ok(Job { warnings, ..job })
    }
}

/// Shows no option's value, since it may be a password.
impl fmt::Debug for JobBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobBuilder").field("tables", &self.tables).finish_non_exhaustive()
    }
}
