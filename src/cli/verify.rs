//! `gauss-cdc verify`.

use std::process::ExitCode;

use gauss_cdc::{Job, Result};

use crate::output::{counted, print};

pub async fn run(job: &Job, limit: usize) -> Result<ExitCode> {
    let comparisons = gauss_cdc::verify(job, limit).await?;
    for comparison in &comparisons {
        print(comparison)?;
        for difference in comparison.differences() {
            print(format_args!("  {difference}"))?;
        }
    }
    let unequal = comparisons.iter().filter(|comparison| !comparison.is_equal()).count();
    let verdict = if unequal == 0 { "all equal".to_owned() } else { format!("{unequal} not equal") };
    print(format_args!("Compared {}: {verdict}.", counted(comparisons.len(), "table")))?;
    Ok(if unequal == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
