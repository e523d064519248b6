//! What a source's options decide for every sink.

use std::cell::Cell;

use super::debezium;
use super::time_zone::time_zone;
use crate::format::{Format, FormatOptions, OggStyle};
use crate::job::{Options, Setting};

/// What the sinks inherit from the source. When it is dropped, it warns of what no sink took up.
pub struct Inherited<'a> {
    /// `exactly_once`, which turns on each sink's exactly-once mode.
    pub(in crate::job) exactly_once: bool,
    /// Whether the source may send updates and deletes.
    pub(in crate::job) has_changes: bool,
    /// The source's `format`, unless it is `DEFAULT`.
    format: Option<Format>,
    shared: FormatOptions,
    /// The settings that only `compatible_debezium_json` heeds.
    for_debezium: Vec<Setting<'a>>,
    writes_debezium: Cell<bool>,
}

impl<'a> Inherited<'a> {
    /// Reads `exactly_once`, `server-time-zone` and the `debezium` block's message settings.
    pub fn parse(source: &'a Options) -> Self {
        let mut shared = FormatOptions::new(Format::default());
        shared.time_zone = source.get("server-time-zone").parse(time_zone).unwrap_or(shared.time_zone);
        let for_debezium;
        (shared.debezium, for_debezium) = debezium::parse(source);
        Self {
            exactly_once: source.get("exactly_once").boolean().unwrap_or(false),
            has_changes: true,
            format: None,
            shared,
            for_debezium,
            writes_debezium: Cell::new(false),
        }
    }

    pub(in crate::job) fn time_zone(&self) -> chrono_tz::Tz {
        self.shared.time_zone
    }

    /// Reads a database source's `format`, which is every sink's default.
    pub(in crate::job) fn read_default_format(&mut self, setting: Setting<'a>) {
        let formats = [("DEFAULT", None), ("COMPATIBLE_DEBEZIUM_JSON", Some(Format::CompatibleDebeziumJson))];
        self.format = setting.choice(&formats).flatten();
        self.for_debezium.extend(self.format.map(|_| setting));
    }

    /// Reads a sink's format from the option with these `names`, and then its settings.
    pub(in crate::job) fn format(&self, sink: &Options, names: &[&str], default: Format) -> FormatOptions {
        let setting = sink.any(names);
        self.chosen_format(sink, &setting, setting.choice(&Format::NAMES), default)
    }

    /// The same, for a sink that has read its `setting` itself.
    pub(in crate::job) fn chosen_format(
        &self,
        sink: &Options,
        setting: &Setting,
        chosen: Option<Format>,
        default: Format,
    ) -> FormatOptions {
        let format = chosen.or(self.format).unwrap_or(default);
        if self.has_changes && !format.marks_deletes() {
            setting.warn(format_args!(
                "is {format}, which cannot mark a delete or an update; rows, ogg_json and debezium_json can"
            ));
        }
        self.settings(sink, format)
    }

    /// Reads the settings of a format that is already chosen.
    pub fn settings(&self, sink: &Options, format: Format) -> FormatOptions {
        let mut options = FormatOptions { format, ..self.shared.clone() };
        self.writes_debezium.update(|writes| writes || format == Format::CompatibleDebeziumJson);
        let (style, delimiter) = (sink.get("ogg_json.style"), sink.get("field_delimiter"));
        if format == Format::OggJson {
            let styles = [("goldengate", OggStyle::GoldenGate), ("seatunnel", OggStyle::SeaTunnel)];
            options.ogg_style = style.choice(&styles).unwrap_or_default();
        } else {
            style.ignored(format_args!("the format is {format}"));
        }
        let merge = sink.get("merge_update_event");
        if format.is_canal_or_maxwell() {
            options.merges_updates = merge.boolean().unwrap_or(false);
        } else {
            merge.ignored(format_args!("the format is {format}, which has one way to write an update"));
        }
        if format == Format::Text {
            options.field_delimiter = delimiter.name().unwrap_or(options.field_delimiter);
        } else if format != Format::Csv || delimiter.text().is_some_and(|text| text != ",") {
            delimiter.ignored(format_args!("the format is {format}, not text"));
        }
        options
    }
}

impl Drop for Inherited<'_> {
    fn drop(&mut self) {
        if !self.writes_debezium.get() {
            for setting in &self.for_debezium {
                setting.ignored("nothing is written as compatible_debezium_json");
            }
        }
    }
}
