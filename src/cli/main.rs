//! The `gauss-cdc` command: arguments, signals, logs and output around the library's public API.

mod arguments;
mod check;
mod choices;
mod convert;
mod cutover;
mod job_arguments;
mod logging;
mod metrics;
mod monitor;
mod output;
mod plan;
mod progress;
mod run;
mod signals;
mod status;
mod verify;

use std::process::ExitCode;

use arguments::{Arguments, Command};
use gauss_cdc::{Error, ErrorKind, Result};
use logging::Terminal;

/// The exit code for bad usage, a bad job or a failed check.
const EXIT_INVALID: u8 = 2;

fn main() -> ExitCode {
    let Arguments { command, log } = Arguments::from_command_line();
    let terminal = log.install();
    let fatal_code = if let Command::Run(run) = &command { run.fatal_exit_code } else { None };
    let outcome = tokio::runtime::Runtime::new()
        .map_err(|error| Error::fatal(format!("cannot start threads: {error}")))
        .and_then(|runtime| {
            let outcome = runtime.block_on(execute(command, terminal));
            // A write to a stalled pipe must not keep the process alive.
            runtime.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| fail(&error, fatal_code))
}

async fn execute(command: Command, terminal: Option<Terminal>) -> Result<ExitCode> {
    match command {
        Command::Run(arguments) => run::run(arguments, terminal).await?,
        Command::Check { job, offline } => return check::run(&job.read()?, offline).await,
        Command::Plan { job, json } => plan::run(&job.load()?, json).await?,
        Command::Status { job, json } => status::run(&job.load_for_its_slot()?, json).await?,
        Command::Verify { job, limit, timeout, repair } => {
            let (job, timeout) = (job.load()?, std::time::Duration::from_secs(timeout.into()));
            return verify::run(gauss_cdc::Verifier::new(&job).limit(limit).timeout(timeout).repair(repair))
                .await;
        }
        Command::Cutover(arguments) => return cutover::run(arguments).await,
        Command::Resnapshot { job, name } => {
            let (job, table) = job.load_with_table(name)?;
            gauss_cdc::resnapshot(&job, &table).await?;
        }
        Command::Drop { job } => gauss_cdc::drop_job(&job.load_for_its_slot()?).await?,
        Command::Convert(arguments) => convert::run(arguments)?,
        Command::Completions { shell } => output::print(arguments::completions(shell))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn fail(error: &Error, fatal_code: Option<u8>) -> ExitCode {
    if error.kind() == ErrorKind::Closed {
        return ExitCode::SUCCESS;
    }
    for line in error.to_string().lines() {
        tracing::error!("{line}");
    }
    match (error.kind(), fatal_code) {
        (ErrorKind::InvalidJob, _) => ExitCode::from(EXIT_INVALID),
        (ErrorKind::Fatal, Some(code)) => ExitCode::from(code),
        _ => ExitCode::FAILURE,
    }
}
