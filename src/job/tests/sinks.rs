use chrono::{Offset, TimeZone};

use super::*;
use crate::format::{DecimalMode, Format, FormatOptions, OggStyle};
use crate::job::format::time_zone::time_zone;
use crate::job::{SinkKind, Template};
use crate::model::{Column, ColumnType, Table, TableName};

fn format_of(job: &Job, sink: usize) -> &FormatOptions {
    match &job.lanes[0].sinks[sink].kind {
        SinkKind::Console(sink) => &sink.format,
        SinkKind::LocalFile(sink) => sink.format.lines().unwrap(),
        other => panic!("not a local sink: {other:?}"),
    }
}

#[test]
fn each_sink_gets_the_transforms_on_its_path() {
    let job = without_warnings(&one_table(
        "result_table_name = raw",
        "transform {
           Metadata { plugin_input = tagged, plugin_output = timed, metadata_fields { EventTime = at } }
           Metadata { source_table_name = raw, plugin_output = tagged, metadata_fields { Table = t, Database = d } }
         }
         sink { Console { plugin_input = [timed] }, Console { plugin_input = raw } }",
    ));
    let table = crate::model::sample::table("t", &[("id", "int4")]);
    let table =
        crate::transform::Transform::new(&job.lanes[0].sinks[0].transforms).table(&table).unwrap().unwrap();
    assert_eq!(Vec::from_iter(table.columns().iter().map(|it| it.name())), ["id", "t", "d", "at"]);
    assert!(job.lanes[0].sinks[1].transforms.is_empty());
    assert_eq!([&job.lanes[0].sinks[0].id, &job.lanes[0].sinks[1].id], ["console", "console-2"]);
}

#[test]
fn a_chain_needs_no_names_and_any_other_graph_does() {
    let transform = "transform { Metadata { metadata_fields { RowKind = kind } } }";
    let job = |sinks: &str| one_table("plugin_output = raw", &format!("{transform}\nsink {{ {sinks} }}"));
    assert_eq!(without_warnings(&job("Console {}")).lanes[0].sinks[0].transforms.routes()[0].len(), 1);
    assert_warned(&job("Console { plugin_input = typo }"), "which no plugin outputs");
    assert_warned(&job("Console { plugin_input = raw }"), "no sink reads this transform");
    assert_refused(&job("Console {}, Console { plugin_input = raw }"), "`plugin_input` is required");
    assert_refused(
        &job("Console { plugin_input = a }, Console { plugin_input = raw }"),
        "no plugin has that",
    );
    assert_refused(&job("Console { plugin_input = [raw, raw] }"), "lists raw twice");
}

#[test]
fn bad_transforms_are_refused() {
    for (transform, expected) in [
        ("Metadata { metadata_fields { database = Database } }", "on the left of `=` goes one of"),
        ("Metadata { metadata_fields { Table = x, Database = x } }", "two columns named x"),
        ("Metadata { plugin_input = a, plugin_output = a, metadata_fields.Table = x }", "in a circle"),
        ("Metadata {}", "`metadata_fields` is required"),
        ("Split { separator = x }", "there is no such transform"),
    ] {
        assert_refused(&one_table("", &format!("transform {{ {transform} }}\n{CONSOLE}")), expected);
    }
}

#[test]
fn the_sources_format_is_every_sinks_default() {
    let source = "format = compatible_debezium_json
                  debezium { key.converter.schemas.enable = false, decimal.format = BASE64 }";
    let sinks = "sink { Console {}, Console { format = ogg_json, ogg_json.style = seatunnel } }";
    let job = without_warnings(&one_table(source, sinks));
    let (first, second) = (format_of(&job, 0), format_of(&job, 1));
    assert_eq!((first.format, first.debezium.key_schemas), (Format::CompatibleDebeziumJson, false));
    assert_eq!(first.debezium.decimals, DecimalMode::PreciseBase64);
    assert_eq!((second.format, second.ogg_style), (Format::OggJson, OggStyle::SeaTunnel));
    let unused = one_table("format = compatible_debezium_json", "sink { Console { format = rows } }");
    assert_warned(&unused, "`format` has no effect");
}

#[test]
fn merge_update_event_is_for_canal_and_maxwell() {
    let sinks = "sink { LocalFile { path = out, file_format_type = maxwell_json, merge_update_event = true }
                        Console { format = CANAL_JSON } }";
    let job = without_warnings(&one_table("", sinks));
    assert_eq!([0, 1].map(|sink| format_of(&job, sink).merges_updates), [true, false]);
    assert_eq!([0, 1].map(|sink| job.lanes[0].sinks[sink].kind.carries_truncate()), [false, true]);
    let other = one_table("", "sink { Console { merge_update_event = true } }");
    assert_warned(&other, "`merge_update_event` has no effect");
}

#[test]
fn formats_that_cannot_mark_a_delete_warn_unless_there_is_none() {
    let sink = "sink { LocalFile { path = out, file_format_type = text } }";
    assert_warned(&one_table("", sink), "cannot mark a delete");
    let job = without_warnings(&one_table("startup.mode = snapshot-only", sink));
    assert_eq!(format_of(&job, 0).field_delimiter, "\u{1}");
}

#[test]
fn local_file_refuses_what_it_would_get_wrong() {
    for (options, expected) in [
        ("", "`path` is required"),
        ("path = \"/data/${day}\"", "pass it with -i day=value"),
        ("path = x, file_format_type = orc", "csv, text, parquet"),
        ("path = x, file_format_type = rows, compress_codec = gzip", "only Parquet files are compressed"),
        ("path = x, roll_size_bytes = 0", "must be a number from 1"),
        ("path = x, sink_columns = [id]", "is not supported"),
        ("path = x, data_save_mode = DROP_DATA", "can only be APPEND_DATA"),
    ] {
        assert_refused(&one_table("", &format!("sink {{ LocalFile {{ {options} }} }}")), expected);
    }
}

#[test]
#[cfg(feature = "parquet")]
fn parquet_has_options_of_its_own() {
    let job = |options: &str| {
        one_table("", &format!("sink {{ LocalFile {{ path = x, file_format_type = PARQUET, {options} }} }}"))
    };
    let read =
        without_warnings(&job("compress_codec = ZSTD, text_columns = [a, \"t.b\"], roll_interval_ms = 5"));
    let kind = &read.lanes[0].sinks[0].kind;
    let SinkKind::LocalFile(sink) = kind else { panic!("{kind:?}") };
    let parquet = sink.format.parquet().unwrap();
    assert_eq!((parquet.codec, sink.roll_interval.as_millis()), (crate::job::Codec::Zstd, 5));
    assert!(parquet.text_columns == ["a", "t.b"] && kind.carries_truncate());
    assert_refused(&job("compress_codec = lzo"), "must be one of: none, snappy, gzip, lz4, zstd");
    assert_warned(&job("row_delimiter = \";\""), "the format is parquet");
}

#[test]
fn format_names_round_trip() {
    for (name, format) in Format::NAMES {
        assert_eq!((format.to_string().as_str(), name.to_uppercase().parse().ok()), (name, Some(format)));
    }
    assert!("avro".parse::<Format>().unwrap_err().to_string().contains("the formats are rows, ogg_json"));
}

#[test]
fn offsets_count_eastwards_as_in_java() {
    let minutes = |text| {
        let time = time_zone(text).ok()?.with_ymd_and_hms(2025, 7, 1, 0, 0, 0).single()?;
        Some(time.offset().fix().local_minus_utc() / 60)
    };
    for text in ["+08:00", "GMT+8", "UTC+08", "+0800", "Asia/Shanghai", "asia/shanghai"] {
        assert_eq!(minutes(text), Some(480), "{text}");
    }
    assert_eq!(["Z", "UTC", "+00:00", "GMT-5", "+05:30"].map(minutes), [0, 0, 0, -300, 330].map(Some));
    assert_eq!(["+25:00", "+08:07", "Mars/Olympus", "中"].map(minutes), [None; 4]);
}

#[test]
fn templates_are_filled_from_the_table() {
    let ty = ColumnType::new("int4", -1);
    let columns = ["a,b", "c", "d"].map(|name| Column::new(name, ty.clone())).to_vec();
    let table = Table::new(TableName::new("db", "", "${schema_name}"), columns, vec![1, 0]);
    let fill = |text: &str| Template::new(text).fill(&table);
    assert_eq!(fill("${database_name}/${schema_name:none}/${table_name}"), "db/none/${schema_name}");
    assert_eq!(fill("${schema_full_name} ${table_full_name}"), "db db.${schema_name}");
    assert_eq!(fill("${field_names} ${column} ${"), "a,b,c,d ${column} ${");
    assert_eq!(Template::new("${primary_key}").fill_list(&table), ["c", "a,b"]);
    assert_eq!(Template::new("${primary_key:id}").fill_list(&table), ["c", "a,b"]);
    assert_eq!(Template::new("${primary_key:x,y}").fill_list(&Table::named(table.name())), ["x", "y"]);
    assert_eq!(Template::new("x/${database_name}").fill_with(&table, str::to_uppercase), "x/DB");
}
