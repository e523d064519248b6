use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::document::{Document, PluginBlock};
use super::file::text::read_text;
use super::file::wiring;
use super::options::problems::{Problems, Severity};
use super::syntax::{Variables, parse_document};
use super::{
    DatabaseSource, Env, Inherited, JobBuilder, Options, SinkKind, SinkSpec, SourceSpec, TransformSpec,
    Transforms,
};
use crate::model::{Error, Result};

/// What to capture and where to deliver it, with every option checked.
///
/// Reading a job connects to nothing. Its `Debug` output holds no password.
#[derive(Clone, Debug)]
pub struct Job {
    pub(crate) env: Env,
    pub(crate) source: SourceSpec,
    pub(crate) sinks: Vec<SinkSpec>,
    pub(crate) exactly_once: bool,
    pub(crate) state_dir: PathBuf,
    pub(super) warnings: Vec<String>,
}

/// How a job was given. A file has SeaTunnel's defaults.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    File,
    Url,
}

impl Job {
    /// Reads a SeaTunnel job file, in HOCON or JSON. Each `${name}` in it is filled in from
    /// `variables`.
    ///
    /// # Errors
    ///
    /// One error of kind [`InvalidJob`](crate::ErrorKind::InvalidJob) lists every problem, one a
    /// line, each with its line and column.
    pub fn from_file(path: impl AsRef<Path>, variables: &[(&str, &str)]) -> Result<Self> {
        let path = path.as_ref();
        // A URL in the place of a path is an easy slip, and may hold a password.
        let name = path.display().to_string();
        let text = read_text(path).map_err(|error| match name.contains("://") {
            true => Error::invalid_job("a URL is not a job file; pass it with --url"),
            false => Error::invalid_job(format!("cannot read the job file {name}")).because(error),
        })?;
        Self::from_text(&name, &text, variables)
    }

    /// Starts a job that reads the database at `url`, without a file.
    pub fn builder(url: impl Into<String>) -> JobBuilder {
        JobBuilder::new(url.into())
    }

    /// The job's `job.name`.
    pub fn name(&self) -> &str {
        &self.env.name
    }

    /// The options that are unknown or have no effect, one message for each. Show them to the user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether a `Console` sink prints changes on standard output.
    pub fn uses_stdout(&self) -> bool {
        self.sinks.iter().any(|sink| matches!(&sink.kind, SinkKind::Console(console) if console.print_data))
    }

    /// Keeps the job's state in this directory instead of `.gauss-cdc/<slot name>`.
    #[must_use]
    pub fn with_state_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        self.state_dir = directory.into();
        self
    }

    /// The slot's name, or a name-safe form of the consumer group.
    pub(crate) fn id(&self) -> &str {
        self.source.id()
    }

    /// The source, if it is a database.
    pub(crate) fn database(&self) -> Option<&DatabaseSource> {
        self.source.database()
    }

    /// Reads a job's text. Messages call it `file`.
    pub(crate) fn from_text(file: &str, text: &str, variables: &[(&str, &str)]) -> Result<Self> {
        let problems = Problems::new(file);
        let job = parse_document(text, &Variables::new(variables)?)
            .map_err(|error| problems.add(Severity::Error, Some(error.at), error.message))
            .ok()
            .and_then(|entries| Self::from_document(&Document::new(entries, &problems)));
        let (job, warnings) = problems.conclude(job)?;
        Ok(Self { warnings, ..job })
    }

    pub(super) fn new(env: Env, source: SourceSpec, sinks: Vec<SinkSpec>, exactly_once: bool) -> Self {
        let state_dir = Path::new(".gauss-cdc").join(source.id());
        Self { env, source: source.feeding(&sinks), sinks, exactly_once, state_dir, warnings: Vec::new() }
    }

    fn from_document(document: &Document) -> Option<Self> {
        let Document { env, sources, transforms, sinks } = document;
        for extra in sources.iter().skip(1) {
            extra.options.error("a job has one source; run this one as a job of its own");
            extra.options.abandon();
        }
        // Without a source the job is refused, but the other blocks are still worth checking.
        let source_options = sources.first().map_or(env, |block| &block.options);
        let mut inherited = Inherited::parse(source_options);
        let source = sources.first().and_then(|block| SourceSpec::parse(block, &mut inherited));
        let env = Env::parse(env, source_options, Form::File);

        for block in transforms.iter().chain(sinks) {
            for name in ["parallelism", "multi_table_sink_replica"] {
                block.options.get(name).ignored_above_one("changes are delivered in order, by one writer");
            }
        }
        let steps: Vec<_> = transforms
            .iter()
            .map(|block| TransformSpec::parse(block, inherited.time_zone()).map(Arc::new))
            .collect();
        let paths = wiring::paths(source_options, &options_of(transforms), &options_of(sinks));
        let specs: Vec<_> = (paths.iter().enumerate())
            .map(|(index, path)| {
                let route = path.iter().filter_map(|&step| steps[step].clone()).collect();
                sink(
                    &sinks[index],
                    &sinks[..index],
                    Transforms::new(vec![route]),
                    source.as_ref(),
                    &inherited,
                )
            })
            .collect();
        Some(Self::new(env, source?, specs.into_iter().collect::<Option<_>>()?, inherited.exactly_once))
    }
}

fn options_of<'a>(blocks: &'a [PluginBlock]) -> Vec<&'a Options<'a>> {
    blocks.iter().map(|block| &block.options).collect()
}

fn sink(
    block: &PluginBlock,
    earlier: &[PluginBlock],
    transforms: Transforms,
    source: Option<&SourceSpec>,
    inherited: &Inherited,
) -> Option<SinkSpec> {
    let id = match earlier.iter().filter(|other| other.name == block.name).count() {
        0 => block.name.clone(),
        before => format!("{}-{}", block.name, before + 1),
    };
    Some(SinkSpec { id, transforms, kind: SinkKind::parse(block, source, inherited)? })
}
