use std::time::Duration;

use crate::format::{Format, FormatOptions};
use crate::job::{Inherited, Options, Template};

/// The `LocalFile` sink.
#[derive(Clone, Debug)]
pub struct LocalFileSink {
    /// The directory of a table's files.
    pub path: Template,
    pub format: FileFormat,
    /// `batch_size`, at least 1.
    pub rows_per_file: u64,
    /// In bytes, before compression.
    pub roll_size: u64,
    pub roll_interval: Duration,
    /// `enable_header_write`; only ever true for `csv` and `text`.
    pub header: bool,
    pub row_delimiter: String,
    pub existing: ExistingFiles,
    /// The job's other sources that write through this block, whose files are no reason to stop.
    pub siblings: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum FileFormat {
    Lines(FormatOptions),
    #[cfg(feature = "parquet")]
    Parquet(ParquetOptions),
}

#[cfg(feature = "parquet")]
#[derive(Clone, Debug, Default)]
pub struct ParquetOptions {
    pub codec: Codec,
    pub text_columns: Vec<String>,
}

#[cfg(feature = "parquet")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Codec {
    None,
    #[default]
    Snappy,
    Gzip,
    Lz4,
    Zstd,
}

/// Which files a first run may find in its directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExistingFiles {
    Allowed,
    /// Any but another job's Parquet files, with which a table would be rebuilt wrongly.
    NoChanges,
    Refused,
}

impl LocalFileSink {
    pub(in crate::job) fn parse(options: &Options, inherited: &Inherited) -> Option<Self> {
        let path = options.get("path").required().template();
        let setting = options.any(&["file_format_type", "format"]);
        let lines = Format::NAMES.map(|(name, format)| (name, Some(format)));
        let chosen = setting.choice(&[&lines[..], &[("parquet", None)]].concat());
        let is_parquet = chosen == Some(None);
        let format = match is_parquet {
            true => FileFormat::parse_parquet(options),
            false => Some(FileFormat::parse_lines(
                options,
                inherited.chosen_format(options, &setting, chosen.flatten(), Format::Csv),
            )),
        };
        let header = options.get("enable_header_write");
        let lines = format.as_ref().and_then(FileFormat::lines);
        let has_columns = lines.is_some_and(|lines| matches!(lines.format, Format::Csv | Format::Text));
        if !has_columns {
            header.ignored_if(true, "only csv and text have a header");
        }
        let save_mode = options.get("data_save_mode");
        save_mode.only(&["APPEND_DATA", "ERROR_WHEN_DATA_EXISTS"], "published files are never deleted");
        options_without_effect(options);
        // Lines are mostly read as they come, and Parquet files all at once.
        let roll_interval = Duration::from_secs(if is_parquet { 60 } else { 10 });
        Some(Self {
            rows_per_file: options.get("batch_size").number(1..=u64::MAX).unwrap_or(1_000_000),
            roll_size: options.get("roll_size_bytes").number(1..=u64::MAX).unwrap_or(256 << 20),
            roll_interval: options.get("roll_interval_ms").millis(0).unwrap_or(roll_interval),
            siblings: Vec::new(),
            header: has_columns && header.boolean() == Some(true),
            row_delimiter: options.get("row_delimiter").name().unwrap_or_else(|| "\n".to_owned()),
            existing: match save_mode.text() {
                None if is_parquet => ExistingFiles::NoChanges,
                Some(mode) if !mode.eq_ignore_ascii_case("APPEND_DATA") => ExistingFiles::Refused,
                _ => ExistingFiles::Allowed,
            },
            path: Template::new(path?.as_str().trim_start_matches("file://")),
            format: format?,
        })
    }
}

impl FileFormat {
    fn parse_lines(options: &Options, mut format: FormatOptions) -> Self {
        if format.format == Format::Text && !options.get("field_delimiter").is_given() {
            format.field_delimiter = "\u{1}".to_owned();
        }
        options.get("compress_codec").only(&["none"], "only Parquet files are compressed");
        options.get("text_columns").ignored("only Parquet has types");
        Self::Lines(format)
    }

    #[cfg(feature = "parquet")]
    fn parse_parquet(options: &Options) -> Option<Self> {
        for name in ["ogg_json.style", "merge_update_event", "field_delimiter", "row_delimiter"] {
            options.get(name).ignored("the format is parquet");
        }
        options
            .get("parquet_avro_write_timestamp_as_int96")
            .ignored_if(true, "timestamps are 64-bit microseconds");
        options.get("parquet_avro_write_fixed_as_int96").ignored("no column is written as INT96");
        let codecs = [
            ("none", Codec::None),
            ("snappy", Codec::Snappy),
            ("gzip", Codec::Gzip),
            ("lz4", Codec::Lz4),
            ("zstd", Codec::Zstd),
        ];
        Some(Self::Parquet(ParquetOptions {
            codec: options.get("compress_codec").choice(&codecs).unwrap_or_default(),
            text_columns: options.get("text_columns").list().unwrap_or_default(),
        }))
    }

    #[cfg(not(feature = "parquet"))]
    fn parse_parquet(options: &Options) -> Option<Self> {
        options.error("Parquet files need a build with the feature `parquet`");
        None
    }

    pub fn lines(&self) -> Option<&FormatOptions> {
        match self {
            Self::Lines(lines) => Some(lines),
            #[cfg(feature = "parquet")]
            Self::Parquet(_) => None,
        }
    }

    #[cfg(feature = "parquet")]
    pub fn parquet(&self) -> Option<&ParquetOptions> {
        match self {
            Self::Parquet(parquet) => Some(parquet),
            Self::Lines(_) => None,
        }
    }
}

fn options_without_effect(options: &Options) {
    options.get("encoding").only(&["UTF-8", "UTF8"], "files are always UTF-8");
    options.get("have_partition").only(&["false"], "put ${table_name} in `path` for a directory a table");
    options
        .get("schema_save_mode")
        .only(&["CREATE_SCHEMA_WHEN_NOT_EXIST", "IGNORE"], "`path` is created if missing");
    options.get("sink_columns").refused("choose columns with the source's `column.include.list`");
    options.get("tmp_path").ignored("files are staged under `path`, so that one rename publishes them");

    let fixed_names = "files are named so that they sort in the order written";
    options.get("is_enable_transaction").ignored_if(false, "files always appear whole");
    options.get("custom_filename").ignored_if(true, fixed_names);
    for name in ["file_name_expression", "filename_time_format"] {
        options.get(name).ignored(fixed_names);
    }
    for name in ["partition_by", "partition_dir_expression", "is_partition_field_write_in_file"] {
        options.get(name).ignored("files are not partitioned");
    }
    for name in ["date_format", "time_format", "datetime_format"] {
        options.get(name).ignored("dates and times are written in ISO 8601, with every digit");
    }
}
