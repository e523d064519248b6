//! `gauss-cdc cutover`.

use std::process::ExitCode;
use std::time::Duration;

use clap::Args;
use gauss_cdc::Result;

use crate::job_arguments::JobArguments;
use crate::output::{counted, print};

#[derive(Args)]
pub struct CutoverArguments {
    /// How long the source must go unwritten before the work begins
    #[arg(long, value_name = "SECONDS", default_value_t = 2)]
    quiet_for: u16,
    /// Say no also if the target lacks anything that is only a warning, such as a view or a trigger
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    job: JobArguments,
}

pub async fn run(arguments: CutoverArguments) -> Result<ExitCode> {
    let cutover =
        gauss_cdc::cutover(&arguments.job.load()?, Duration::from_secs(arguments.quiet_for.into())).await?;
    crate::verify::print_all(cutover.comparisons())?;
    crate::check::print_all(cutover.findings())?;
    let warnings = cutover.findings().iter().filter(|finding| !finding.is_error()).count();
    let is_ready = cutover.is_ready() && !(arguments.strict && warnings > 0);
    if cutover.comparisons().iter().any(|comparison| !comparison.is_equal()) {
        print(
            "error: some rows differ. Unless the application has written them to the target, run `gauss-cdc verify --repair`",
        )?;
    }
    match (is_ready, warnings) {
        (true, 0) => print("Yes: the application can start on the target.")?,
        (true, _) => print(format_args!(
            "Yes: the application can start on the target, if it can do without what is named above ({}).",
            counted(warnings, "warning")
        ))?,
        (false, _) => print("No: the application cannot start on the target yet.")?,
    }
    Ok(if is_ready { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
