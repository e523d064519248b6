//! The options for reading messages, which the Kafka source and `convert` share.

use std::collections::HashSet;

use super::debezium;
use super::time_zone::time_zone;
use crate::format::{Field, Format, OnError, ReadOptions};
use crate::job::{Options, Setting};
use crate::model::Pattern;

impl ReadOptions {
    /// Reads `format` and its settings.
    #[cfg(feature = "kafka")]
    pub(in crate::job) fn parse(options: &Options) -> Option<Self> {
        let readable: Vec<_> = readable_formats().collect();
        Self::settings(options, options.get("format").choice(&readable).unwrap_or(Format::Json))
    }

    /// Reads the settings of a format that is already chosen.
    pub fn settings(options: &Options, format: Format) -> Option<Self> {
        let mut read = Self::new(format);
        read.time_zone = options.get("server-time-zone").parse(time_zone).unwrap_or(read.time_zone);
        read.max_bytes = options.get("max_message_bytes").number(1..=1 << 30).unwrap_or(read.max_bytes);
        read.on_error = on_error(options, read.format);
        [read.databases, read.tables] = ["database", "table"].map(|part| include(options, part, format));
        read.fields = fields(options);
        read.key = key(options, &read.fields);
        read.table = options.get("schema.table").name();
        read.placeholder = debezium::placeholder(options).unwrap_or(read.placeholder);
        options.get("debezium_record_include_schema").ignored("messages are read with or without a schema");
        if !Self::can_read(format) {
            let names: Vec<_> = readable_formats().map(|(name, _)| name).collect();
            options.error(format_args!(
                "{format} cannot be read; the format must be one of: {}",
                names.join(", ")
            ));
            return None;
        }
        Some(read)
    }
}

fn readable_formats() -> impl Iterator<Item = (&'static str, Format)> {
    Format::NAMES.into_iter().filter(|&(_, format)| ReadOptions::can_read(format))
}

fn only_for(setting: Setting<'_>, wanted: Format, format: Format) -> Option<Setting<'_>> {
    if format != wanted {
        setting.ignored(format_args!("the format is {format}"));
    }
    (format == wanted).then_some(setting)
}

/// The pattern for one part of a table's name.
fn include(options: &Options, part: &str, format: Format) -> Option<Pattern> {
    let settings = [Format::OggJson, Format::CanalJson, Format::MaxwellJson]
        .map(|each| only_for(options.get(&format!("{each}.{part}.include")), each, format));
    settings.into_iter().flatten().next()?.parse(Pattern::unless_anchored)
}

fn on_error(options: &Options, format: Format) -> OnError {
    let ways = [("fail", OnError::Fail), ("skip", OnError::SkipMessage)];
    let mut way = options.get("format_error_handle_way").choice(&ways).unwrap_or(OnError::Fail);
    for (name, each) in readable_formats() {
        let setting = only_for(options.get(&format!("{name}.ignore-parse-errors")), each, format);
        if setting.and_then(|setting| setting.boolean()) == Some(true) {
            way = OnError::NullField;
        }
    }
    way
}

/// `schema.fields { name = type }`, or `schema.columns = [{ name, type }]`.
fn fields(options: &Options) -> Vec<Field> {
    let (mut fields, mut names) = (Vec::new(), HashSet::new());
    let mut add = |name: &str, ty: &Setting| {
        if !names.insert(name.to_owned()) {
            return ty.error(format_args!("is given for {name}, the name of an earlier column"));
        }
        fields.extend(if ty.is_block() {
            Some(Field::nested(name))
        } else {
            ty.parse(|ty| Field::new(name, ty))
        });
    };
    let (named, listed) = (options.members("schema.fields"), options.get("schema.columns"));
    if !named.is_empty() {
        named.iter().for_each(|(name, ty)| add(name, ty));
        listed.ignored("`schema.fields` is given too");
        return fields;
    }
    for column in listed.blocks() {
        let (name, ty) = (column.get("name").required().name(), column.get("type").required());
        for unused in ["nullable", "defaultValue", "columnLength", "columnScale", "comment"] {
            column.get(unused).ignored("only a column's name and type are used");
        }
        name.inspect(|name| add(name, &ty));
    }
    fields
}

fn key(options: &Options, fields: &[Field]) -> Option<Vec<String>> {
    options.get("schema.primaryKey.name").ignored("keys have no names here");
    let setting = options.get("schema.primaryKey.columnNames");
    let names = setting.list()?;
    let declared: HashSet<_> = fields.iter().map(Field::name).collect();
    let is_unknown = |name: &&String| !declared.is_empty() && !declared.contains(name.as_str());
    if let Some(name) = names.iter().find(is_unknown) {
        setting.error(format_args!("names {name}, which is not in `schema.fields`"));
    }
    Some(names)
}
