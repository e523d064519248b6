use std::path::PathBuf;
use std::time::Duration;

use crate::format::{Format, FormatOptions};
use crate::job::{Inherited, Options};

/// The `Console` sink.
#[derive(Clone, Debug)]
pub struct ConsoleSink {
    pub format: FormatOptions,
    /// `log.print.data`: false discards every change.
    pub print_data: bool,
    /// `log.print.delay.ms`: the pause after each message.
    pub delay: Duration,
    /// A file in the state directory, once the job runs with one.
    pub open_line: Option<PathBuf>,
}

impl ConsoleSink {
    pub(in crate::job) fn parse(options: &Options, inherited: &Inherited) -> Self {
        Self {
            format: inherited.format(options, &["format"], Format::Rows),
            print_data: options.get("log.print.data").boolean().unwrap_or(true),
            delay: options.get("log.print.delay.ms").millis(0).unwrap_or_default(),
            open_line: None,
        }
    }
}
