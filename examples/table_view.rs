//! Keeps a copy of a table in memory, and prints it whenever it has changed:
//! `cargo run --example table_view URL SCHEMA.TABLE SLOT`.
//!
//! The copy dies with the process, so its checkpoint does too, and each run starts with a snapshot.

use std::collections::BTreeMap;

use gauss_cdc::{
    Change, ChangeKind, Checkpoint, CheckpointStore, Event, Job, Pipeline, Result, Row, Value, async_trait,
};

/// Each row's values by column name, under the text of its key.
#[derive(Default)]
struct View(BTreeMap<Vec<String>, BTreeMap<String, Value<'static>>>);

impl View {
    fn apply(&mut self, change: Change<'_>) -> Result<()> {
        match (change.kind(), change.before(), change.after()) {
            (ChangeKind::Truncate, ..) => self.0.clear(),
            (_, _, Some(row)) => {
                let held = self.0.entry(key(row)?).or_default();
                for (column, value) in row.table().columns().iter().zip(row.values()) {
                    match value? {
                        Value::Absent => {}
                        value => drop(held.insert(column.name().to_owned(), value.into_owned())),
                    }
                }
            }
            (_, Some(row), None) => drop(self.0.remove(&key(row)?)),
            _ => {}
        }
        Ok(())
    }

    fn print(&self) {
        let rows = self.0.values().map(|row| {
            row.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ")
        });
        println!("[{}]", rows.collect::<Vec<_>>().join(", "));
    }
}

fn key(row: Row<'_>) -> Result<Vec<String>> {
    row.table().key().iter().map(|&column| Ok(row.get(column)?.to_string())).collect()
}

#[derive(Default)]
struct InMemory(Option<Checkpoint>);

#[async_trait]
impl CheckpointStore for InMemory {
    async fn load(&mut self) -> Result<Option<Checkpoint>> {
        Ok(self.0.clone())
    }

    async fn store(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.0 = Some(checkpoint.clone());
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let [url, table, slot] = [1, 2, 3].map(|index| std::env::args().nth(index).unwrap_or_default());
    let job = Job::builder(url).table(table).slot(slot).option("slot.drop.on.stop", true).build()?;
    let pipeline = Pipeline::new(job).with_checkpoint_store(InMemory::default());
    let handle = pipeline.handle();
    tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| handle.stop()) });

    let (mut events, mut view) = (pipeline.stream(), View::default());
    while let Some(event) = events.next().await {
        match event? {
            Event::Batch(batch) => batch.changes().try_for_each(|change| view.apply(change))?,
            Event::Checkpoint(acknowledgement) => {
                view.print();
                acknowledgement.send();
            }
            _ => {}
        }
    }
    Ok(())
}
