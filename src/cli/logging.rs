//! Logs, which go to standard error.

use std::io::{self, IsTerminal, Write};

use clap::{Args, ValueEnum};
use indicatif::MultiProgress;
use tracing::Level;

use crate::choices::{LOG_LEVELS, offering};

#[derive(Args)]
#[command(next_help_heading = "Logs")]
pub struct LogArguments {
    /// How logs are written to standard error
    #[arg(long, global = true, value_name = "FORMAT", env = "GAUSS_CDC_LOG_FORMAT", default_value = "plain")]
    log_format: LogFormat,
    /// The least severe logs to write
    #[arg(long, global = true, value_name = "LEVEL", env = "GAUSS_CDC_LOG_LEVEL", default_value = "info")]
    #[arg(value_parser = offering::<Level>(LOG_LEVELS))]
    log_level: Level,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Plain,
    Json,
}

/// Standard error when a person is watching it. Logs are written above whatever bars it shows.
#[derive(Clone)]
pub struct Terminal(pub MultiProgress);

impl LogArguments {
    /// Starts logging, and returns the terminal if logs go to one.
    pub fn install(&self) -> Option<Terminal> {
        let logs = tracing_subscriber::fmt()
            .with_max_level(self.log_level)
            .with_target(false)
            .log_internal_errors(false)
            .with_writer(io::stderr);
        match self.log_format {
            LogFormat::Json => logs.json().flatten_event(true).init(),
            LogFormat::Plain if io::stderr().is_terminal() => {
                let terminal = Terminal(MultiProgress::new());
                let writer = terminal.clone();
                logs.without_time().with_writer(move || writer.clone()).init();
                return Some(terminal);
            }
            LogFormat::Plain => logs.with_ansi(false).init(),
        }
        None
    }
}

impl Write for Terminal {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}
