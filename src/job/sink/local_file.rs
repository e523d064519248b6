use crate::format::{Format, FormatOptions};
use crate::job::{Inherited, Options, Template};

/// The `LocalFile` sink.
#[derive(Clone, Debug)]
pub struct LocalFileSink {
    /// The directory of a table's files.
    pub path: Template,
    pub format: FormatOptions,
    /// `batch_size`, at least 1.
    pub rows_per_file: u64,
    /// `enable_header_write`; only ever true for `csv` and `text`.
    pub header: bool,
    pub row_delimiter: String,
    /// `data_save_mode = ERROR_WHEN_DATA_EXISTS`.
    pub must_start_empty: bool,
    /// The job's other sources that write through this block, whose files are no reason to stop.
    pub siblings: Vec<String>,
}

impl LocalFileSink {
    pub(in crate::job) fn parse(options: &Options, inherited: &Inherited) -> Option<Self> {
        let path = options.get("path").required().template();
        let mut format = inherited.format(options, &["file_format_type", "format"], Format::Csv);
        if format.format == Format::Text && !options.get("field_delimiter").is_given() {
            format.field_delimiter = "\u{1}".to_owned();
        }
        let header = options.get("enable_header_write");
        let has_columns = matches!(format.format, Format::Csv | Format::Text);
        if !has_columns {
            header.ignored_if(true, "only csv and text have a header");
        }
        let save_mode = options.get("data_save_mode");
        save_mode.only(&["APPEND_DATA", "ERROR_WHEN_DATA_EXISTS"], "published files are never deleted");
        options_without_effect(options);
        Some(Self {
            format,
            rows_per_file: options.get("batch_size").number(1..=u64::MAX).unwrap_or(1_000_000),
            siblings: Vec::new(),
            header: has_columns && header.boolean() == Some(true),
            row_delimiter: options.get("row_delimiter").name().unwrap_or_else(|| "\n".to_owned()),
            must_start_empty: save_mode.text().is_some_and(|mode| !mode.eq_ignore_ascii_case("APPEND_DATA")),
            path: Template::new(path?.as_str().trim_start_matches("file://")),
        })
    }
}

fn options_without_effect(options: &Options) {
    options.get("encoding").only(&["UTF-8", "UTF8"], "files are always UTF-8");
    options.get("compress_codec").only(&["none"], "files are not compressed");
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
