//! Has other processes print a table's snapshot, then prints its changes so far:
//! `cargo run --example split_readers URL SCHEMA.TABLE SLOT`.

use std::process::Command;

use gauss_cdc::{Batch, Enumerator, Event, Job, Pipeline, SplitReader};

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Outcome {
    let [url, table, slot] = [1, 2, 3].map(|index| std::env::args().nth(index).unwrap_or_default());
    let job = Job::builder(url).table(table).slot(slot).option("snapshot.split.size", 100).build()?;
    if let Some(split) = std::env::args().nth(4) {
        let deliver = |batch: std::sync::Arc<Batch>| async move {
            print(&batch);
            Ok(())
        };
        return Ok(SplitReader::new(&job)?.read(&serde_json::from_str(&split)?, deliver).await?);
    }

    let mut pipeline = Pipeline::new(job).until_caught_up(true);
    let workers = tokio::spawn(hand_out(pipeline.enumerate()));
    let mut events = pipeline.stream();
    while let Some(event) = events.next().await {
        match event? {
            Event::Batch(batch) => print(&batch),
            Event::Checkpoint(acknowledgement) => acknowledgement.send(),
            _ => {}
        }
    }
    workers.await?
}

/// Starts this program again for each split. A real host would keep several workers busy.
async fn hand_out(mut enumerator: Enumerator) -> Outcome {
    while let Some(assignment) = enumerator.next().await {
        let mut worker = Command::new(std::env::current_exe()?);
        worker.args(std::env::args().skip(1)).arg(serde_json::to_string(assignment.split())?);
        if tokio::task::spawn_blocking(move || worker.status()).await??.success() {
            assignment.finish();
        }
    }
    Ok(())
}

fn print(batch: &Batch) {
    batch.changes().for_each(|change| println!("{change:?}"));
}
