//! The options for reading messages, which the Kafka source and `convert` share.

use super::inherited::time_zone;
use super::{Options, Pattern, Setting};
use crate::format::{Field, Format, OnError, ReadOptions};

impl ReadOptions {
    /// Reads `format` and its settings.
    #[cfg_attr(not(feature = "kafka"), allow(dead_code))]
    pub fn parse(options: &Options) -> Option<Self> {
        Self::settings(options, options.get("format").parse(readable_format).unwrap_or(Format::Json))
    }

    /// Reads the settings of a format that is already chosen.
    pub fn settings(options: &Options, format: Format) -> Option<Self> {
        let mut read = Self::new(format);
        read.time_zone = options.get("server-time-zone").parse(time_zone).unwrap_or(read.time_zone);
        read.max_bytes = options.get("max_message_bytes").number(1..=1 << 30).unwrap_or(read.max_bytes);
        read.on_error = on_error(options, read.format);
        [read.databases, read.tables] = ["ogg_json.database.include", "ogg_json.table.include"].map(|name| {
            only_for(options.get(name), Format::OggJson, format)?.parse(Pattern::unless_anchored)
        });
        read.fields = fields(options);
        read.key = key(options, &read.fields);
        read.table = options.get("schema.table").name();
        read.placeholder =
            options.debezium("unavailable.value.placeholder").name().unwrap_or(read.placeholder);
        options.get("debezium_record_include_schema").ignored("messages are read with or without a schema");
        match readable_format(&format.to_string()) {
            Ok(_) => Some(read),
            Err(rule) => {
                options.error(format_args!("{format} cannot be read; the format {rule}"));
                None
            }
        }
    }
}

fn readable_format(name: &str) -> Result<Format, &'static str> {
    let format = name.trim().parse().ok().filter(|&format| ReadOptions::can_read(format));
    format.ok_or("must be ogg_json, debezium_json, compatible_debezium_json or json")
}

fn only_for(setting: Setting<'_>, wanted: Format, format: Format) -> Option<Setting<'_>> {
    if format != wanted {
        setting.ignored(format_args!("the format is {format}"));
    }
    (format == wanted).then_some(setting)
}

fn on_error(options: &Options, format: Format) -> OnError {
    let ways = [("fail", OnError::Fail), ("skip", OnError::SkipMessage)];
    let mut way = options.get("format_error_handle_way").choice(&ways).unwrap_or(OnError::Fail);
    for each in Format::NAMES.map(|(_, each)| each).into_iter().filter(|&each| ReadOptions::can_read(each)) {
        let setting = only_for(options.get(&format!("{each}.ignore-parse-errors")), each, format);
        if setting.and_then(|setting| setting.boolean()) == Some(true) {
            way = OnError::NullField;
        }
    }
    way
}

/// `schema.fields { name = type }`, or `schema.columns = [{ name, type }]`.
fn fields(options: &Options) -> Vec<Field> {
    let field = |name: &str, ty: &Setting| {
        if ty.is_block() { Some(Field::nested(name)) } else { ty.parse(|ty| Field::new(name, ty)) }
    };
    let (named, listed) = (options.members("schema.fields"), options.get("schema.columns"));
    let mut fields: Vec<_> = named.iter().filter_map(|(name, ty)| field(name, ty)).collect();
    if !named.is_empty() {
        listed.ignored("`schema.fields` is given too");
        return fields;
    }
    for column in listed.blocks() {
        let (name, ty) = (column.get("name").required(), column.get("type").required());
        for unused in ["nullable", "defaultValue", "columnLength", "columnScale", "comment"] {
            column.get(unused).ignored("only a column's name and type are used");
        }
        let parsed = field(&name.name().unwrap_or_default(), &ty);
        if parsed.as_ref().is_some_and(|new| fields.iter().any(|old| old.name() == new.name())) {
            name.error("is that of an earlier column");
        }
        fields.extend(parsed);
    }
    fields
}

fn key(options: &Options, fields: &[Field]) -> Option<Vec<String>> {
    options.get("schema.primaryKey.name").ignored("keys have no names here");
    let setting = options.get("schema.primaryKey.columnNames");
    let names = setting.list()?;
    let is_unknown = |name: &&String| !fields.is_empty() && fields.iter().all(|field| field.name() != *name);
    if let Some(name) = names.iter().find(is_unknown) {
        setting.error(format_args!("names {name}, which is not in `schema.fields`"));
    }
    Some(names)
}
