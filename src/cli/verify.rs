//! `gauss-cdc verify`.

use std::process::ExitCode;

use gauss_cdc::{Comparison, Result, Verifier};

use crate::output::{counted, print};

pub async fn run(verifier: Verifier<'_>) -> Result<ExitCode> {
    let comparisons = verifier.run().await?;
    print_all(&comparisons)?;
    let undecided = comparisons.iter().filter(|comparison| comparison.is_undecided()).count();
    let unequal = comparisons.iter().filter(|comparison| !comparison.is_equal()).count() - undecided;
    let verdict = match (unequal, undecided) {
        (0, 0) => "all equal".to_owned(),
        (_, 0) => format!("{unequal} not equal"),
        (0, _) => format!("{undecided} undecided"),
        _ => format!("{unequal} not equal, {undecided} undecided"),
    };
    print(format_args!("Compared {}: {verdict}.", counted(comparisons.len(), "table")))?;
    Ok(if unequal + undecided == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn print_all(comparisons: &[Comparison]) -> Result<()> {
    for comparison in comparisons {
        print(comparison)?;
        for difference in comparison.repairs() {
            print(format_args!("  repaired: {difference}"))?;
        }
        for difference in comparison.differences() {
            print(format_args!("  {difference}"))?;
        }
    }
    Ok(())
}
