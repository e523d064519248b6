//! Splits a job file into its blocks.

use crate::job::Options;
use crate::job::options::problems::{Problems, Severity};
use crate::job::syntax::{Entry, Location, Value};

/// A job file's four sections.
pub struct Document<'a> {
    pub env: Options<'a>,
    pub sources: Vec<PluginBlock<'a>>,
    pub transforms: Vec<PluginBlock<'a>>,
    pub sinks: Vec<PluginBlock<'a>>,
}

/// One source, transform or sink.
pub struct PluginBlock<'a> {
    /// In lower case.
    pub name: String,
    pub options: Options<'a>,
}

/// More than any job needs, and few enough for wiring to compare each with each.
const MAX_PLUGINS: usize = 256;

impl<'a> Document<'a> {
    pub fn new(entries: Vec<Entry>, problems: &'a Problems) -> Self {
        let (mut env, mut rest) = (Vec::new(), Vec::new());
        let (mut sources, mut transforms, mut sinks) = (Vec::new(), Vec::new(), Vec::new());
        for entry in entries {
            match entry.key.as_str() {
                "source" => add_plugins(entry, &mut sources, problems),
                "transform" => add_plugins(entry, &mut transforms, problems),
                "sink" => add_plugins(entry, &mut sinks, problems),
                "env" if let Value::Block(inner) = entry.node.value => env.extend(inner),
                "env" => {
                    problems.add(Severity::Error, entry.at, "`env` must be a block: env { name = value }")
                }
                _ => rest.push(entry),
            }
        }
        for Entry { key, at, .. } in rest {
            let message =
                format_args!("`{key}` is ignored; a job's sections are env, source, transform and sink");
            problems.add(Severity::Misspelling, at, message);
        }
        let start = Some(Location { line: 1, column: 1 });
        for (section, plugins, example) in
            [("source", &sources, "Opengauss-CDC"), ("sink", &sinks, "Console")]
        {
            if plugins.is_empty() {
                let message = format_args!("the job has no {section}; add {section} {{ {example} {{ … }} }}");
                problems.add(Severity::Error, start, message);
            }
        }
        Self { env: Options::new("env", start, env, problems), sources, transforms, sinks }
    }
}

/// A section is a block of named blocks or, as JSON jobs have it, a list of blocks that each hold
/// `plugin_name`.
fn add_plugins<'a>(section: Entry, plugins: &mut Vec<PluginBlock<'a>>, problems: &'a Problems) {
    let blocks = match section.node.value {
        Value::Null => Vec::new(),
        Value::Block(entries) => {
            entries.into_iter().map(|entry| (Some(entry.key), entry.at, entry.node.value)).collect()
        }
        Value::List(items) => items.into_iter().map(|item| (None, item.at, item.value)).collect(),
        text @ Value::Text(_) => vec![(None, section.at, text)],
    };
    for (key, at, value) in blocks {
        let error =
            |message: &str| problems.add(Severity::Error, at, format_args!("{}: {message}", section.key));
        let Value::Block(mut entries) = value else {
            error("expected a plugin's block here, as in: Name { option = value }");
            continue;
        };
        let named = entries.extract_if(.., |entry| entry.key == "plugin_name").last();
        let name = match (key, named.map(|entry| entry.node.value)) {
            (Some(name), _) | (None, Some(Value::Text(name))) => name,
            _ => {
                error("this block needs a `plugin_name`");
                continue;
            }
        };
        if plugins.len() == MAX_PLUGINS {
            return error(&format!("a section may hold only {MAX_PLUGINS} plugins"));
        }
        plugins.push(PluginBlock {
            name: name.to_lowercase(),
            options: Options::new(&name, at, entries, problems),
        });
    }
}

impl PluginBlock<'_> {
    /// Notes that no plugin of this `kind` has this name.
    pub fn unknown<T>(&self, kind: &str, known: &str) -> Option<T> {
        self.options.error(format_args!("there is no such {kind}; use {known}"));
        self.options.abandon();
        None
    }
}
