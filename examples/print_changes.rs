//! Prints a table's rows, then its changes: `cargo run --example print_changes URL SCHEMA.TABLE SLOT`.

use gauss_cdc::{Event, Job, Pipeline};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [url, table, slot] = [1, 2, 3].map(|index| std::env::args().nth(index).unwrap_or_default());
    let job = Job::builder(url).table(table).slot(slot).build()?;

    let mut events = Pipeline::new(job).stream();
    while let Some(event) = events.next().await {
        match event? {
            Event::Batch(batch) => {
                for change in batch.changes() {
                    println!("{change:?}");
                    if let Some(id) = change.transaction_id().filter(|_| change.ends_transaction()) {
                        println!("Commit {id}");
                    }
                }
            }
            // Everything so far is printed, so the server may forget it.
            Event::Checkpoint(acknowledgement) => acknowledgement.send(),
            _ => {}
        }
    }
    Ok(())
}
