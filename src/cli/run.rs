//! `gauss-cdc run`.

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::Args;
use gauss_cdc::{Pipeline, Result};

use crate::job_arguments::JobArguments;
use crate::logging::Terminal;
use crate::monitor::Monitor;
use crate::output::counted;
use crate::{progress, signals};

#[derive(Args)]
pub struct RunArguments {
    /// Deliver the snapshot and everything committed before now, then exit
    #[arg(long)]
    until_caught_up: bool,
    /// Serve /metrics for Prometheus and /health at HOST:PORT, or at PORT on 127.0.0.1
    #[arg(long, value_name = "ADDR")]
    metrics: Option<String>,
    /// How long the job may be stalled, or its source silent, before /health fails
    #[arg(long, value_name = "SECONDS", default_value_t = 60, requires = "metrics")]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    health_timeout: u64,
    /// Exit with this code instead of 1 when the job cannot go on until someone acts
    #[arg(long, value_name = "CODE", value_parser = clap::value_parser!(u8).range(1..))]
    pub fatal_exit_code: Option<u8>,
    /// Log progress instead of drawing it, even on a terminal
    #[arg(long)]
    no_progress: bool,
    #[command(flatten)]
    job: JobArguments,
}

pub async fn run(arguments: RunArguments, terminal: Option<Terminal>) -> Result<()> {
    let job = arguments.job.load()?;
    // Bars and rows on one screen would overwrite each other.
    let shares_screen = job.uses_stdout() && io::stdout().is_terminal();
    let terminal = terminal.filter(|_| !arguments.no_progress && !shares_screen);
    let name = job.name().to_owned();

    let mut pipeline = Pipeline::new(job);
    if arguments.until_caught_up {
        pipeline = pipeline.until_caught_up(true);
    }
    let handle = pipeline.handle();
    signals::stop_on_signal(handle.clone())?;
    if let Some(address) = &arguments.metrics {
        Monitor::new(name, handle.clone(), Duration::from_secs(arguments.health_timeout))
            .serve(address)
            .await?;
    }
    tokio::select! {
        outcome = pipeline.run() => outcome?,
        never = progress::show(handle.clone(), terminal) => match never {},
    }
    let changes = usize::try_from(handle.report().changes).unwrap_or(usize::MAX);
    tracing::info!("done: {} read", counted(changes, "change"));
    Ok(())
}
