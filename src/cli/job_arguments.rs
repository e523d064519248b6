//! The two ways to name a job: a file, or `--url` and its options.

use std::path::PathBuf;

use clap::{Args, ValueHint};
use gauss_cdc::{Error, Format, Job, Result};

use crate::choices::{FORMATS, offering};

#[derive(Args)]
pub struct JobArguments {
    /// A SeaTunnel job file, in HOCON or JSON; or give --url instead
    #[arg(value_name = "JOB", required_unless_present = "url", value_hint = ValueHint::FilePath)]
    #[arg(conflicts_with_all = ["url", "tables", "slot", "format", "options"])]
    file: Option<PathBuf>,
    /// Fill in ${NAME} in the job file
    #[arg(short = 'i', long = "variable", value_name = "NAME=VALUE", conflicts_with = "url")]
    variables: Vec<String>,
    /// Where the job keeps its state [default: .gauss-cdc/<slot name>]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    state: Option<PathBuf>,
    /// Act on just this one of the job's sources, named by its slot or its plugin_output
    #[arg(long, value_name = "NAME", conflicts_with = "url")]
    source: Option<String>,

    /// The database: opengauss://, postgres://, postgresql://, jdbc:opengauss:// or
    /// jdbc:postgresql://. PG* variables and .pgpass fill in what is missing
    #[arg(long, help_heading = WITHOUT_A_FILE)]
    url: Option<String>,
    /// A table to capture; repeat for more
    #[arg(long = "table", value_name = "SCHEMA.TABLE", help_heading = WITHOUT_A_FILE)]
    tables: Vec<String>,
    /// The replication slot [default: gauss_cdc]
    #[arg(long, value_name = "NAME", help_heading = WITHOUT_A_FILE)]
    slot: Option<String>,
    /// How changes are written [default: rows]
    #[arg(long, value_parser = offering::<Format>(FORMATS), help_heading = WITHOUT_A_FILE)]
    format: Option<Format>,
    /// Any source, format or env option of a job file; repeat for more
    #[arg(short = 'o', long = "option", value_name = "OPTION=VALUE", help_heading = WITHOUT_A_FILE)]
    options: Vec<String>,
}

const WITHOUT_A_FILE: &str = "A job without a file";

impl JobArguments {
    /// Reads the job and logs its warnings.
    pub fn load(&self) -> Result<Job> {
        let job = self.read()?;
        for warning in job.warnings() {
            tracing::warn!("{warning}");
        }
        Ok(job)
    }

    /// As [`load`](Self::load), for a command that goes by the slot and so needs no `--table`.
    pub fn load_for_its_slot(mut self) -> Result<Job> {
        let chooses_tables = |option: &String| option.starts_with("table-names=");
        if self.tables.is_empty() && !self.options.iter().any(chooses_tables) {
            self.options.insert(0, "table-pattern=.*".to_owned());
        }
        self.load()
    }

    /// As [`load`](Self::load), for a command that also takes a table: after JOB, or in its place.
    pub fn load_with_table(mut self, after_file: Option<String>) -> Result<(Job, String)> {
        let has_url_options = !self.tables.is_empty()
            || !self.options.is_empty()
            || self.slot.is_some()
            || self.format.is_some();
        if self.url.is_none() && has_url_options {
            return Err(Error::invalid_job(
                "--table, --slot, --format and -o go with --url, not with a job file",
            ));
        }
        let table = after_file.or_else(|| Some(self.file.take()?.to_string_lossy().into_owned()));
        let table = table.ok_or_else(|| Error::invalid_job("name the table, as schema.table"))?;
        Ok((self.load()?, table))
    }

    pub fn read(&self) -> Result<Job> {
        let job = match &self.file {
            Some(file) => {
                let variables = self.variables.iter().flat_map(|argument| split_variables(argument));
                let variables =
                    variables.map(|text| pair("-i", text).map(|(name, value)| (name, unquote(value))));
                Job::from_file(file, &variables.collect::<Result<Vec<_>>>()?)?
            }
            None => self.build()?,
        };
        let job = match &self.source {
            Some(name) => job.with_only_source(name)?,
            None => job,
        };
        Ok(match &self.state {
            Some(directory) => job.with_state_dir(directory),
            None => job,
        })
    }

    fn build(&self) -> Result<Job> {
        let mut builder = Job::builder(self.url.as_deref().unwrap_or_default());
        for table in &self.tables {
            builder = builder.table(table);
        }
        for option in &self.options {
            let (name, value) = pair("-o", option)?;
            builder = builder.option(name, value);
        }
        if let Some(slot) = &self.slot {
            builder = builder.slot(slot);
        }
        if let Some(format) = self.format {
            builder = builder.format(format);
        }
        builder.build()
    }
}

/// Splits the argument of `flag` at its first `=`. The error does not quote it.
pub fn pair<'a>(flag: &str, argument: &'a str) -> Result<(&'a str, &'a str)> {
    match argument.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => Ok((name.trim(), value)),
        _ if flag == "-i" => {
            Err(Error::invalid_job("-i takes name=value; put \"…\" round a value with a comma"))
        }
        _ => Err(Error::invalid_job(format!("{flag} takes name=value"))),
    }
}

/// As in SeaTunnel, one `-i` may hold several variables, with commas outside `"…"` and `[…]`.
fn split_variables(argument: &str) -> impl Iterator<Item = &str> {
    let (mut depth, mut quoted) = (0_usize, false);
    argument.split(move |character| {
        match character {
            '"' => quoted = !quoted,
            '[' if !quoted => depth += 1,
            ']' if !quoted => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == ',' && depth == 0 && !quoted
    })
}

fn unquote(value: &str) -> &str {
    value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_argument_may_hold_several_variables() {
        let variables: Vec<_> = split_variables(r#"a=1,b="x,y",c=[p,"q]"],d=k=v"#)
            .map(|text| pair("-i", text).map(|(name, value)| (name, unquote(value))).unwrap())
            .collect();
        assert_eq!(variables, [("a", "1"), ("b", "x,y"), ("c", r#"[p,"q]"]"#), ("d", "k=v")]);
    }
}
