use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::document::{Document, PluginBlock};
use super::file::text::read_text;
use super::file::wiring;
use super::options::problems::{Problems, Severity};
use super::syntax::{Variables, parse_document};
use super::{
    Env, Feed, Inherited, JobBuilder, Lane, Options, SinkKind, SinkSpec, SourceSpec, TransformSpec,
    Transforms,
};
use crate::model::{Error, Result};

/// What to capture and where to deliver it, with every option checked.
///
/// Reading a job connects to nothing. Its `Debug` output holds no password.
#[derive(Clone, Debug)]
pub struct Job {
    /// One for each source, so never none.
    pub(crate) lanes: Vec<Lane>,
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
        &self.lanes[0].env.name
    }

    /// The options that are unknown or have no effect, one message for each. Show them to the user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Whether a `Console` sink prints changes on standard output.
    pub fn uses_stdout(&self) -> bool {
        let mut sinks = self.lanes.iter().flat_map(|lane| &lane.sinks);
        sinks.any(|sink| matches!(&sink.kind, SinkKind::Console(console) if console.print_data))
    }

    /// Keeps the job's state in this directory instead of `.gauss-cdc/<slot name>`.
    #[must_use]
    pub fn with_state_dir(mut self, directory: impl Into<PathBuf>) -> Self {
        let directory = directory.into();
        self.lanes.iter_mut().for_each(|lane| lane.state_dir = Some(directory.clone()));
        self
    }

    /// Each source as a job of its own, with its name: its slot, or `kafka-group-GROUP`. Running these is the
    /// same as running this job, but that they stop apart.
    pub fn sources(&self) -> Vec<(String, Self)> {
        let alone = |lane: &Lane| Self { lanes: vec![lane.clone()], warnings: self.warnings.clone() };
        self.lanes.iter().map(|lane| (lane.id().to_owned(), alone(lane))).collect()
    }

    /// The one of [`sources`](Self::sources) that has this name, or else this `plugin_output`.
    ///
    /// # Errors
    ///
    /// The job has no such source.
    pub fn with_only_source(mut self, name: &str) -> Result<Self> {
        let by_output = || self.lanes.iter().position(|lane| lane.output.as_deref() == Some(name));
        let Some(index) = self.lanes.iter().position(|lane| lane.id() == name).or_else(by_output) else {
            let names = Vec::from_iter(self.lanes.iter().map(Lane::id)).join(", ");
            return Err(Error::invalid_job(format!(
                "the job has no source of that name; its sources are {names}"
            )));
        };
        self.lanes = vec![self.lanes.swap_remove(index)];
        Ok(self)
    }

    /// Fails if there are several, since `what` serves only one.
    pub(crate) fn only_lane(&self, what: &str) -> Result<&Lane> {
        match &self.lanes[..] {
            [lane] => Ok(lane),
            _ => Err(Error::invalid_job(format!(
                "the job has several sources, and {what} serves only one. Take each of Job::sources on its own"
            ))),
        }
    }

    /// What output calls a source, unless it is the only one.
    pub(crate) fn name_of<'a>(&self, lane: &'a Lane) -> Option<&'a str> {
        (self.lanes.len() > 1).then(|| lane.id())
    }

    pub(crate) fn blame(&self, lane: &Lane, error: Error) -> Error {
        match self.name_of(lane) {
            Some(name) => error.context(format_args!("source {name}")),
            None => error,
        }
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

    pub(super) fn new(lanes: Vec<Lane>) -> Self {
        Self { lanes, warnings: Vec::new() }
    }

    fn from_document(document: &Document) -> Option<Self> {
        let Document { env, sources, transforms, sinks } = document;
        for block in transforms.iter().chain(sinks) {
            for name in ["parallelism", "multi_table_sink_replica"] {
                block.options.get(name).ignored_above_one("changes are delivered in order, by one writer");
            }
        }
        // Without a source the job is refused, but the other blocks are still worth checking.
        let source_options = if sources.is_empty() { vec![env] } else { options_of(sources) };
        let routes = wiring::routes(&source_options, &options_of(transforms), &options_of(sinks));

        let mut inherited: Vec<_> = source_options.iter().map(|options| Inherited::parse(options)).collect();
        let specs: Vec<_> = (inherited.iter_mut().enumerate())
            .map(|(index, inherited)| SourceSpec::parse(sources.get(index)?, inherited))
            .collect();
        refuse_namesakes(sources, &specs);
        // A transform reads the clock in its source's zone.
        let mut steps = HashMap::<_, Vec<_>>::new();
        for zone in inherited.iter().map(Inherited::time_zone) {
            let parse = |block| TransformSpec::parse(block, zone).map(Arc::new);
            steps.entry(zone).or_insert_with(|| transforms.iter().map(parse).collect());
        }
        let mut reached = vec![Some(Vec::new()); specs.len()];
        for (index, routes) in routes.iter().enumerate() {
            let ways = |source: usize| {
                let steps = &steps[&inherited[source].time_zone()];
                let own = routes.iter().filter(move |route| route.source == source);
                own.map(move |route| {
                    route.transforms.iter().filter_map(|&step| steps[step].clone()).collect()
                })
            };
            let inputs = (0..specs.len()).filter(|&source| ways(source).next().is_some());
            let inputs =
                Vec::from_iter(inputs.map(|source| (source, Transforms::new(ways(source).collect()))));
            let feeds: Arc<[_]> = (inputs.iter().cloned())
                .filter_map(|(source, transforms)| Some(Feed { source: specs[source].clone()?, transforms }))
                .collect();
            for (source, transforms) in inputs {
                let kind = SinkKind::parse(&sinks[index], specs[source].as_ref(), &feeds, &inherited[source]);
                let (id, feeds) = (sink_id(&sinks[index], &sinks[..index]), Arc::clone(&feeds));
                match (&mut reached[source], kind) {
                    (Some(sinks), Some(kind)) => sinks.push(SinkSpec { id, transforms, feeds, kind }),
                    (sinks, _) => *sinks = None,
                }
            }
        }

        let mut lanes = Vec::new();
        for (index, (source, sinks)) in specs.into_iter().zip(reached).enumerate() {
            let (options, exactly_once) = (source_options[index], inherited[index].exactly_once);
            let (env, output) = (Env::parse(env, options, Form::File), wiring::output(options).name());
            lanes.push(source.zip(sinks).map(|(source, sinks)| Lane {
                output,
                has_siblings: sources.len() > 1,
                ..Lane::new(env, source, sinks, exactly_once)
            }));
        }
        lanes.into_iter().collect::<Option<_>>().map(Self::new)
    }
}

fn options_of<'a>(blocks: &'a [PluginBlock]) -> Vec<&'a Options<'a>> {
    blocks.iter().map(|block| &block.options).collect()
}

fn refuse_namesakes(blocks: &[PluginBlock], sources: &[Option<SourceSpec>]) {
    let mut ids = HashSet::new();
    for (block, source) in blocks.iter().zip(sources) {
        if let Some(source) = source.as_ref().filter(|source| !ids.insert(source.id())) {
            let (what, option) = match source.database() {
                Some(source) => (format!("slot {}", source.slot), "slot.name"),
                None => ("this consumer group".to_owned(), "consumer.group"),
            };
            block.options.error(format_args!(
                "an earlier source has {what} too, so the two would share their state and their checkpoints, and on \
                 one server their position. Give each its own `{option}`"
            ));
        }
    }
}

fn sink_id(block: &PluginBlock, earlier: &[PluginBlock]) -> String {
    match earlier.iter().filter(|other| other.name == block.name).count() {
        0 => block.name.clone(),
        before => format!("{}-{}", block.name, before + 1),
    }
}
