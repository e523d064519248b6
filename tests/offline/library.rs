//! What a program that embeds the library can do with no server.

use std::error::Error as _;
use std::io;
use std::sync::Arc;

use gauss_cdc::testing::{Changes, TableBuilder};
use gauss_cdc::{
    Batch, Capabilities, ChangeKind, Checkpoint, DataType, Error, ErrorKind, Format, History, Job, KeyChange,
    Pipeline, Reader, Result, Sink, SinkContext, TableName, Value, async_trait,
};

/// Written before there were capabilities.
#[derive(Default)]
struct Log(Vec<String>);

#[async_trait]
impl Sink for Log {
    async fn open(&mut self, context: &SinkContext) -> Result<Option<Checkpoint>> {
        self.0.push(format!("{} {} {}", context.id(), context.tables()[0].name(), context.is_first_run()));
        Ok(None)
    }

    fn is_transactional(&self) -> bool {
        true
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.0.extend(batch.changes().map(|change| {
            let (begins, ends) = (change.begins_transaction(), change.ends_transaction());
            let id = change.transaction_id().map_or("snapshot".to_owned(), |id| id.to_string());
            format!("{}{id} {change:?}{}", if begins { "[" } else { "" }, if ends { "]" } else { "" })
        }));
        Ok(())
    }

    async fn commit(&mut self, _: &Checkpoint) -> Result<()> {
        Err(Error::closed("nobody reads"))
    }
}

fn table() -> TableBuilder {
    TableBuilder::new(TableName::new("d", "s", "t")).id(9).key_column("id", DataType::Int)
}

fn halves(batch: &Batch) -> Vec<Option<KeyChange>> {
    batch.changes().map(|change| change.key_change()).collect()
}

#[tokio::test]
async fn a_sink_is_tested_without_a_job() -> Result<()> {
    let (table, mut sink, mut changes) = (table().build(), Log::default(), Changes::default());
    sink.open(&SinkContext::new("job.log", vec![table.clone()], true)).await?;
    assert_eq!(sink.capabilities(), Capabilities::default().with_transactional(true));
    assert_eq!(sink.resume(&History::default().with_reloading(vec![table.name().clone()])).await?, []);

    let [one, two] = [1, 2].map(|id| [Value::Int(id)]);
    changes.truncate(&table).insert(&table, &one).loaded(&table);
    let first = changes.begin(7).update(&table, &one, &one).update(&table, &one, &two).take()?;
    let second = changes.begin(8).delete(&table, &two).commit().take()?;
    assert_eq!(halves(&second), [Some(KeyChange::Old), Some(KeyChange::New), None]);
    assert!(first.changes().chain(second.changes()).is_sorted_by(|a, b| a.position() < b.position()));
    sink.write(first).await?;
    sink.write(second).await?;
    let expected = [
        "job.log d.s.t true",
        "snapshot Truncate d.s.t",
        "snapshot Insert d.s.t (id=1)",
        "snapshot Loaded d.s.t",
        "[7 Update d.s.t (id=1) (id=1)",
        "7 Delete d.s.t (id=1)",
        "7 Insert d.s.t (id=2)]",
        "[8 Delete d.s.t (id=2)]",
    ];
    assert_eq!(sink.0, expected);
    assert_eq!(sink.commit(&Checkpoint::from_stored("")).await.unwrap_err().kind(), ErrorKind::Closed);
    Ok(())
}

#[test]
fn a_schema_change_has_both_shapes() {
    let [old, new] = ["a", "b"].map(|name| table().column(name, DataType::String).build());
    let batch = Changes::default().begin(1).schema(&old, &new).commit().take().unwrap();
    let change = batch.changes().next().unwrap();
    assert_eq!((change.kind(), change.table().id()), (ChangeKind::Schema, Some(9)));
    let columns = [change.previous_table().unwrap(), change.table()].map(|table| &table.columns()[1]);
    assert_eq!(columns.map(|column| (column.name(), column.id())), [("a", Some(2)), ("b", Some(2))]);
}

#[test]
fn values_come_back_as_they_were_given() {
    let give = |data_type: &DataType, value| {
        let table = table().column("v", data_type.clone()).build();
        assert_eq!(table.columns()[1].data_type(), *data_type);
        let batch = Changes::default().insert(&table, &[Value::Int(1), value]).take()?;
        batch.changes().next().unwrap().after().unwrap().get(1).map(Value::into_owned)
    };
    let parsed = |data_type, text: &'static str| {
        let value = give(&data_type, Value::Text(text.into())).unwrap();
        (data_type, value)
    };
    let texts = Value::Array(vec![Value::Text(r#"a"\,"#.into()), Value::Null, Value::Text("NULL".into())]);
    for (data_type, value) in [
        (DataType::Boolean, Value::Bool(true)),
        (DataType::BigInt, Value::Absent),
        (DataType::Float, Value::Float(1e-30)),
        (DataType::Double, Value::Double(f64::NEG_INFINITY)),
        (DataType::Decimal { precision: 6, scale: 2 }, Value::Decimal("0.50".into())),
        (DataType::Bytes, Value::Bytes(vec![0, 255])),
        (DataType::Array(DataType::String.into()), Value::Array(vec![texts])),
        (DataType::Date, Value::Infinity),
        parsed(DataType::Date, "2024-03-09"),
        parsed(DataType::Time, "08:05:00.25"),
        parsed(DataType::Timestamp, "2024-03-09 08:05:00.25"),
        parsed(DataType::TimestampTz, "2024-03-09 08:05:00+08"),
    ] {
        assert_eq!(give(&data_type, value.clone()).unwrap(), value);
    }
    assert!(give(&DataType::Int, Value::Text("x".into())).is_err());
    let error = Changes::default().insert(&table().build(), &[]).take().unwrap_err();
    assert_eq!(error.to_string(), "a row of d.s.t takes 1 values, not 0");
}

#[test]
fn a_change_of_key_that_is_read_is_marked() {
    let read = |messages: &[(&str, u8, &str)]| {
        let messages = messages.iter().map(|(kind, ordinal, images)| {
            format!(r#"{{"table":"t","op_type":"{kind}","pos":"{:020}{ordinal:012}","primary_keys":["id"],{images}}}"#, 5)
        });
        halves(
            &Reader::new(Format::OggJson, &[])
                .unwrap()
                .read(messages.collect::<String>().as_bytes())
                .unwrap(),
        )
    };
    let (old, new, both) =
        (r#""before":{"id":1}"#, r#""after":{"id":2}"#, [KeyChange::Old, KeyChange::New].map(Some));
    assert_eq!(read(&[("U", 0, &format!("{old},{new}"))]), both);
    assert_eq!(read(&[("D", 0, old), ("I", 1, new)]), both);
    assert_eq!(read(&[("D", 0, old), ("I", 2, new), ("I", 3, new)]), [None; 3]);
}

#[test]
fn an_error_keeps_its_source() {
    fn is_as_it_was<T: Clone + Send + Sync + std::panic::UnwindSafe + std::panic::RefUnwindSafe>(_: &T) {}
    let io_kind = |error: &Error| error.source()?.downcast_ref().map(io::Error::kind);

    let own = Error::transient("cannot write").with_source(io::Error::from(io::ErrorKind::TimedOut));
    is_as_it_was(&own);
    assert_eq!(
        (own.to_string(), io_kind(&own.clone())),
        ("cannot write".into(), Some(io::ErrorKind::TimedOut))
    );
    let folder = tempfile::tempdir().unwrap();
    let missing = Job::from_file(folder.path().join("job.conf"), &[]).unwrap_err();
    assert_eq!(io_kind(&missing), Some(io::ErrorKind::NotFound));
    let garbled = Reader::new(Format::OggJson, &[]).unwrap().read(b"{").unwrap_err();
    assert!(garbled.source().unwrap().is::<serde_json::Error>());
}

#[tokio::test]
async fn a_custom_sink_is_refused_where_the_jobs_sinks_have_different_transforms() {
    let folder = tempfile::tempdir().unwrap();
    let text = r#"
        source { Postgres-CDC { url = "jdbc:postgresql://127.0.0.1:1/d", username = u, password = p,
                                table-names = ["d.s.t"], plugin_output = raw } }
        transform { Metadata { plugin_input = raw, plugin_output = tagged, metadata_fields { Table = t } } }
        sink { Console { plugin_input = tagged }, LocalFile { plugin_input = raw, path = out, file_format_type = json } }"#;
    std::fs::write(folder.path().join("job.conf"), text).unwrap();
    let job = Job::from_file(folder.path().join("job.conf"), &[]).unwrap().with_state_dir(folder.path());
    let error = Pipeline::new(job).with_sink(Log::default()).run().await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidJob && error.to_string().contains("different transforms"),
        "{error}"
    );
}
