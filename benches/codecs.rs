//! The decoders and the writers, on one row of the benchmark's table. Run `cargo bench`.

use std::hint::black_box;
use std::sync::Arc;

use criterion::{Criterion, Throughput};
use gauss_cdc::internals::{
    BatchBuilder, Charset, DecoderSetup, Encoder, FormatOptions, Lsn, Messages, Plugin, copy_row, sample,
};
use gauss_cdc::{Batch, ChangeKind, Format, Table};

const ROWS: u64 = 1000;

/// Each column's name, its type's name and OID, and the server's text for a value.
const COLUMNS: [(&str, &str, u32, &str); 9] = [
    ("id", "int8", 20, "1234567"),
    ("customer_id", "int4", 23, "34567"),
    ("status", "varchar", 1043, "shipped"),
    ("total", "numeric", 1700, "345.67"),
    ("weight", "float8", 701, "87.71428571428571"),
    ("paid", "bool", 16, "f"),
    ("placed_at", "timestamp", 1114, "2024-01-15 07:16:41.567"),
    ("shipped_at", "timestamptz", 1184, "2024-01-16 06:56:07+00"),
    ("note", "text", 25, "fcea920f7412b5da7be0cf42b8c93759 \"quoted\" 订单 25d55ad283aa400af464c76d713c07ad"),
];

fn copy_line() -> String {
    COLUMNS.map(|(.., value)| value).join("\t") + "\n"
}

fn read_copy(table: &Arc<Table>, line: &str, builder: &mut BatchBuilder) -> Batch {
    for ordinal in 0..ROWS {
        let row = copy_row(line.as_bytes(), COLUMNS.len(), builder).unwrap();
        builder.push(ChangeKind::Insert, table, ordinal, None, Some(row));
    }
    builder.finish().unwrap()
}

/// The description of the table, and an insert.
fn pgoutput() -> Vec<Vec<u8>> {
    let (mut relation, mut insert) =
        (b"R\0\0\0\x01public\0orders\0f\0\x09".to_vec(), b"I\0\0\0\x01N\0\x09".to_vec());
    for (name, _, oid, value) in COLUMNS {
        relation.extend([b"\x01", name.as_bytes(), b"\0", &oid.to_be_bytes(), &[0xff; 4]].concat());
        insert.extend([&b"t"[..], &(value.len() as u32).to_be_bytes(), value.as_bytes()].concat());
    }
    vec![relation, insert]
}

fn wal2json() -> Vec<Vec<u8>> {
    let columns = COLUMNS.map(|(name, ty, oid, value)| {
        format!(r#"{{"name":"{name}","type":"{ty}","typeoid":{oid},"value":{}}}"#, serde_json::json!(value))
    });
    let head = r#""action":"I","xid":7,"timestamp":"2024-01-16 06:56:07+00","lsn":"0/10","schema":"public","table":"orders""#;
    vec![format!(r#"{{{head},"columns":[{}]}}"#, columns.join(",")).into_bytes()]
}

fn mppdb_decoding() -> Vec<Vec<u8>> {
    let names = serde_json::json!(COLUMNS.map(|(name, ..)| name));
    let types = serde_json::json!(COLUMNS.map(|(_, ty, ..)| ty));
    let values = serde_json::json!(COLUMNS.map(|(.., value)| format!("'{value}'")));
    let new = format!(r#""columns_name":{names},"columns_type":{types},"columns_val":{values}"#);
    let old = r#""old_keys_name":[],"old_keys_type":[],"old_keys_val":[]"#;
    vec![format!(r#"{{"table_name":"public.orders","op_type":"INSERT",{new},{old}}}"#).into_bytes()]
}

/// Protocol Buffers are not written by hand, so these are the frames that the tests replay.
fn decoderbufs() -> Vec<Vec<u8>> {
    let lines = include_str!("../tests/fixtures/postgres/stream-decoderbufs.txt").lines().take(2);
    lines.map(|line| hex::decode(line.split_once('|').unwrap().1).unwrap()).collect()
}

fn decoders(criterion: &mut Criterion, table: &Arc<Table>) {
    let mut group = criterion.benchmark_group("decode");
    let (line, mut builder) = (copy_line(), BatchBuilder::default());
    group.throughput(Throughput::Elements(ROWS));
    group.bench_function("copy", |bencher| bencher.iter(|| read_copy(table, &line, &mut builder)));

    group.throughput(Throughput::Elements(1));
    for (plugin, mut frames) in [
        (Plugin::Pgoutput, pgoutput()),
        (Plugin::Wal2json, wal2json()),
        (Plugin::Mppdb, mppdb_decoding()),
        (Plugin::Decoderbufs, decoderbufs()),
    ] {
        let mut decoder = plugin.decoder(DecoderSetup {
            opengauss: false,
            charset: Charset::UTF8,
            publication: String::new(),
        });
        let insert = frames.pop().unwrap();
        frames.iter().for_each(|frame| drop(decoder.decode(Lsn(16), frame).unwrap()));
        group.bench_function(plugin.name(), |bencher| {
            bencher.iter(|| drop(black_box(decoder.decode(Lsn(16), &insert).unwrap())))
        });
    }
}

fn writers(criterion: &mut Criterion, table: &Arc<Table>) {
    let mut group = criterion.benchmark_group("write");
    group.throughput(Throughput::Elements(ROWS));
    let batch = read_copy(table, &copy_line(), &mut BatchBuilder::default());
    for format in [
        Format::Rows,
        Format::OggJson,
        Format::CompatibleDebeziumJson,
        Format::DebeziumJson,
        Format::CanalJson,
        Format::Json,
        Format::Csv,
    ] {
        let (mut encoder, mut messages) = (Encoder::new(&FormatOptions::new(format)), Messages::lines("\n"));
        group.bench_function(format.to_string(), |bencher| {
            bencher.iter(|| {
                messages.clear();
                batch.changes().for_each(|change| encoder.encode(change, &mut messages).unwrap());
            });
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let table = sample::table("orders", &COLUMNS.map(|(name, ty, ..)| (name, ty)));
    decoders(&mut criterion, &table);
    writers(&mut criterion, &table);
    criterion.final_summary();
}
