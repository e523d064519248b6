//! `gauss-cdc check`.

use std::process::ExitCode;

use gauss_cdc::{Finding, Job, Result};

use crate::EXIT_INVALID;
use crate::output::{counted, print};

pub async fn run(job: &Job, offline: bool) -> Result<ExitCode> {
    for warning in job.warnings() {
        print(format_args!("warning: {warning}"))?;
    }
    let findings = if offline { Vec::new() } else { gauss_cdc::check(job).await };
    print_all(&findings)?;

    let errors = findings.iter().filter(|finding| finding.is_error()).count();
    let warnings = counted(job.warnings().len() + findings.len() - errors, "warning");
    let verdict = match (errors, offline) {
        (0, true) => "The job's options are valid",
        (0, false) => "The job is ready to run",
        _ => "The job cannot run",
    };
    print(format_args!("{verdict}: {}, {warnings}.", counted(errors, "error")))?;
    Ok(if errors == 0 { ExitCode::SUCCESS } else { ExitCode::from(EXIT_INVALID) })
}

pub fn print_all(findings: &[Finding]) -> Result<()> {
    for finding in findings {
        print(format_args!("{}: {finding}", if finding.is_error() { "error" } else { "warning" }))?;
    }
    Ok(())
}
