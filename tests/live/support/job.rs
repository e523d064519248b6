//! Job files, and the commands that take one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use super::server::unique_name;
use super::{Database, Finished, Invocation, Running, Server};

type Options = BTreeMap<String, Value>;

/// A job with a database source. A clone shares its slot, folder and state.
#[derive(Clone)]
pub struct Job {
    pub slot: String,
    folder: Arc<TempDir>,
    state: PathBuf,
    program: PathBuf,
    plugin_name: &'static str,
    database: String,
    env: Options,
    source: Options,
    /// The blocks of further sources.
    others: Vec<String>,
    transforms: Vec<String>,
    sinks: Vec<String>,
}

impl Job {
    pub(super) fn new(db: &Database, tables: &[&str]) -> Self {
        let folder = tempfile::Builder::new().prefix("gauss-cdc-job-").tempdir().unwrap();
        let slot = unique_name();
        let job = Self {
            slot: slot.clone(),
            state: folder.path().join("state"),
            program: env!("CARGO_BIN_EXE_gauss-cdc").into(),
            folder: Arc::new(folder),
            plugin_name: db.server.pick("Postgres-CDC", "Opengauss-CDC"),
            database: db.name.clone(),
            env: Options::new(),
            source: Options::new(),
            others: Vec::new(),
            transforms: Vec::new(),
            sinks: Vec::new(),
        };
        job.env("job.mode", "STREAMING")
            .env("checkpoint.interval", 100)
            .env("job.retry.interval.seconds", 1)
            .source("slot.name", slot)
            .source("database-names", vec![db.name.as_str()])
            .tables(tables)
            .via(&db.server)
    }

    /// Sets an option of the `env` block.
    pub fn env(mut self, option: &str, value: impl Into<Value>) -> Self {
        self.env.insert(option.into(), value.into());
        self
    }

    /// Sets an option of the source. `()` removes it.
    pub fn source(mut self, option: &str, value: impl Into<Value>) -> Self {
        self.source.insert(option.into(), value.into());
        self
    }

    /// Replaces `table-names`. With no tables, the option is left out.
    pub fn tables(self, tables: &[&str]) -> Self {
        let names: Vec<_> =
            tables.iter().map(|table| super::database::qualify(&self.database, table)).collect();
        self.source("table-names", Some(names).filter(|names| !names.is_empty()))
    }

    /// Connects to this address with this login: a proxy's, or another user's.
    pub fn via(self, server: &Server) -> Self {
        let url = format!("jdbc:postgresql://{}:{}/{}", server.host, server.port, self.database);
        self.source("url", url).source("username", &*server.user).source("password", &*server.password)
    }

    /// Adds the source of another job. Each source's `plugin_output` is its slot.
    pub fn beside(mut self, other: &Self) -> Self {
        self.others.push(other.clone().source("plugin_output", &*other.slot).source_block());
        let slot = self.slot.clone();
        self.source("plugin_output", slot)
    }

    /// Adds a block such as `Metadata { … }`.
    pub fn transform(mut self, block: impl Into<String>) -> Self {
        self.transforms.push(block.into());
        self
    }

    /// Adds a block such as `Jdbc { … }`. A job with none prints `rows` to stdout.
    pub fn sink(mut self, block: impl Into<String>) -> Self {
        self.sinks.push(block.into());
        self
    }

    /// Adds a `Console` sink.
    pub fn printing(self, format: &str) -> Self {
        self.sink(format!("Console {{ format = {format} }}"))
    }

    /// Adds a `LocalFile` sink, whose output [`Job::files`] reads. Each checkpoint publishes its files.
    pub fn writing_files(self, format: &str) -> Self {
        self.rolling_files("", &format!("file_format_type = {format}, roll_interval_ms = 0"))
    }

    /// The same with these options, and with `folder` at the end of its path.
    pub fn rolling_files(self, folder: &str, options: &str) -> Self {
        let path = Value::from(self.path("files").join(folder).to_str());
        self.sink(format!("LocalFile {{ path = {path}, {options} }}"))
    }

    /// The same job with an empty state folder, as on another machine.
    pub fn with_fresh_state(self) -> Self {
        Self { state: self.path(&unique_name()), ..self }
    }

    /// The same job, run by another build of gauss-cdc.
    pub fn run_by(&self, program: PathBuf) -> Self {
        Self { program, ..self.clone() }
    }

    /// A path in the job's temporary folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn state(&self) -> &Path {
        &self.state
    }

    /// What a reader of the sink from [`Job::writing_files`] sees.
    pub fn files(&self) -> String {
        read_files(&self.path("files"))
    }

    /// The job file.
    pub fn text(&self) -> String {
        format!(
            "env {{\n{}}}\nsource {{\n{}{}}}\ntransform {{\n{}\n}}\nsink {{\n{}\n}}\n",
            lines(&self.env),
            self.source_block(),
            self.others.concat(),
            self.transforms.join("\n"),
            if self.sinks.is_empty() { "Console {}".into() } else { self.sinks.join("\n") },
        )
    }

    fn source_block(&self) -> String {
        format!("  {} {{\n{}  }}\n", self.plugin_name, lines(&self.source))
    }

    /// `gauss-cdc <command> JOB --state DIR`, run in the job's folder.
    pub fn command(&self, command: &str) -> Invocation {
        let file = self.path(&format!("{}.conf", unique_name()));
        fs::write(&file, self.text()).unwrap();
        let arguments = [Path::new(command), &file, Path::new("--state"), &self.state];
        Invocation::of(&self.program).args(&arguments).in_temporary(&self.folder)
    }

    /// Runs the job in the background.
    pub fn start(&self) -> Running {
        self.command("run").start()
    }

    /// Runs the job in the background, and returns once it has reached the stream.
    pub async fn streaming(&self) -> Running {
        let mut process = self.start();
        process.wait_for_log("streaming from").await;
        process
    }

    /// Runs the job in the background at 200 rows a second, and returns once it has printed this many.
    pub async fn crawling(&self, lines: usize) -> Running {
        let mut process = self.clone().env("read_limit.rows_per_second", 200).start();
        process.wait_for_lines(lines).await;
        process
    }

    /// Runs the job with `--until-caught-up`, whatever its exit code.
    pub async fn try_catch_up(&self) -> Finished {
        self.command("run").args(&["--until-caught-up"]).run().await
    }

    /// Runs the job with `--until-caught-up` and expects exit code 0.
    pub async fn catch_up(&self) -> Finished {
        self.try_catch_up().await.succeeded()
    }
}

fn lines(options: &Options) -> String {
    let given = options.iter().filter(|(_, value)| !value.is_null());
    given.map(|(option, value)| format!("    {option} = {value}\n")).collect()
}

/// Every file under a folder in the order of their names, without those that start with a dot.
pub fn read_files(folder: &Path) -> String {
    let entries = fs::read_dir(folder).into_iter().flatten().map(Result::unwrap);
    let visible = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = visible.map(|entry| entry.path()).collect();
    paths.sort();
    let read =
        |path: &PathBuf| if path.is_dir() { read_files(path) } else { fs::read_to_string(path).unwrap() };
    paths.iter().map(read).collect()
}
