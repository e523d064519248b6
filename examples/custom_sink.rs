//! Counts each table's rows exactly, across any crash, with a sink that stores its own checkpoint:
//! `cargo run --example custom_sink URL SCHEMA.TABLE SLOT`. The counts go to `row-counts.json`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;

use gauss_cdc::{
    Batch, Capabilities, ChangeKind, Checkpoint, Error, Job, Pipeline, Result, Sink, SinkContext, async_trait,
};
use serde::{Deserialize, Serialize};

const FILE: &str = "row-counts.json";

/// The data and the checkpoint share one file, so that one rename commits both.
#[derive(Default, Serialize, Deserialize)]
struct RowCounts {
    rows: BTreeMap<String, i64>,
    checkpoint: Option<String>,
}

impl RowCounts {
    fn save(&self) -> io::Result<()> {
        let draft = format!("{FILE}.new");
        let mut file = File::create(&draft)?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.sync_all()?;
        fs::rename(draft, FILE)?;
        File::open(".")?.sync_all()
    }
}

#[async_trait]
impl Sink for RowCounts {
    async fn open(&mut self, _context: &SinkContext) -> Result<Option<Checkpoint>> {
        // Whatever was counted since the last commit is forgotten, and will come again.
        *self = match fs::read(FILE) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::default(),
            bytes => serde_json::from_slice(&bytes.map_err(Error::fatal)?).map_err(Error::fatal)?,
        };
        Ok(self.checkpoint.clone().map(Checkpoint::from_stored))
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::default().with_transactional(true)
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        for change in batch.changes() {
            let count = self.rows.entry(change.table().name().to_string()).or_default();
            match change.kind() {
                ChangeKind::Insert => *count += 1,
                ChangeKind::Delete => *count -= 1,
                ChangeKind::Truncate => *count = 0,
                _ => {}
            }
        }
        Ok(())
    }

    async fn commit(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        self.checkpoint = Some(checkpoint.as_str().to_owned());
        tokio::task::block_in_place(|| self.save())
            .map_err(|error| Error::fatal(format!("cannot write {FILE}: {error}")).with_source(error))
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let [url, table, slot] = [1, 2, 3].map(|index| std::env::args().nth(index).unwrap_or_default());
    let job = Job::builder(url).table(table).slot(slot).build()?;
    Pipeline::new(job).with_sink(RowCounts::default()).until_caught_up(true).run().await
}

#[tokio::test]
async fn a_change_of_key_keeps_the_count() -> Result<()> {
    use gauss_cdc::testing::{Changes, TableBuilder};
    use gauss_cdc::{DataType, TableName, Value};

    let table = TableBuilder::new(TableName::new("d", "s", "t")).key_column("id", DataType::Int).build();
    let (old, new, mut sink) = ([Value::Int(1)], [Value::Int(2)], RowCounts::default());
    sink.write(Changes::default().insert(&table, &old).begin(7).update(&table, &old, &new).commit().take()?)
        .await?;
    assert_eq!(sink.rows["d.s.t"], 1);
    Ok(())
}
