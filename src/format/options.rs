use chrono_tz::Tz;

/// A message format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// `{"kind":"+I","table":"d.s.t","row":{…}}`.
    #[default]
    Rows,
    /// Oracle GoldenGate's JSON.
    OggJson,
    /// Debezium's own keys and values.
    CompatibleDebeziumJson,
    /// SeaTunnel's `{"before":…,"after":…,"op":…}`.
    DebeziumJson,
    /// The row alone, as an object.
    Json,
    /// The row alone, as comma-separated values.
    Csv,
    /// The row alone, with a delimiter between values.
    Text,
    /// Canal's JSON: `{"old":[…],"data":[…],"type":"UPDATE",…}`.
    CanalJson,
    /// Maxwell's JSON: `{"old":{…},"data":{…},"type":"update",…}`.
    MaxwellJson,
}

impl Format {
    /// Whether a reader can tell a deleted row from an inserted one.
    pub(crate) fn marks_deletes(self) -> bool {
        !matches!(self, Self::Json | Self::Csv | Self::Text)
    }

    /// Whether a message has its row in `data`, and an update's old values in `old`.
    pub(crate) fn is_canal_or_maxwell(self) -> bool {
        matches!(self, Self::CanalJson | Self::MaxwellJson)
    }
}

/// A format and its settings.
#[derive(Clone, Debug)]
pub struct FormatOptions {
    pub format: Format,
    /// `server-time-zone`: the zone of `op_ts` and `current_ts`.
    pub time_zone: Tz,
    pub ogg_style: OggStyle,
    /// `merge_update_event`: whether Canal's or Maxwell's update is always one message.
    pub merges_updates: bool,
    /// What separates the values of `text`.
    pub field_delimiter: String,
    pub debezium: DebeziumOptions,
}

impl FormatOptions {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            time_zone: Tz::UTC,
            ogg_style: OggStyle::default(),
            merges_updates: false,
            field_delimiter: ",".to_owned(),
            debezium: DebeziumOptions::default(),
        }
    }

    /// Whether the format, in this style, has a message for a truncate.
    pub fn carries_truncate(&self) -> bool {
        match self.format {
            Format::Rows | Format::CompatibleDebeziumJson | Format::CanalJson => true,
            Format::OggJson => self.ogg_style == OggStyle::GoldenGate,
            Format::DebeziumJson | Format::MaxwellJson | Format::Json | Format::Csv | Format::Text => false,
        }
    }

    /// Whether a message says which table it is of.
    pub fn names_tables(&self) -> bool {
        self.carries_truncate() || self.format == Format::MaxwellJson
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OggStyle {
    #[default]
    GoldenGate,
    SeaTunnel,
}

/// The settings of the `debezium` block that shape messages.
#[derive(Clone, Debug)]
pub struct DebeziumOptions {
    /// `database.server.name` or `topic.prefix`.
    pub server_name: String,
    pub key_schemas: bool,
    pub value_schemas: bool,
    pub tombstones: bool,
    /// `unavailable.value.placeholder`.
    pub placeholder: String,
    pub decimals: DecimalMode,
    pub times: TimePrecision,
    pub binary: BinaryMode,
    pub intervals: IntervalMode,
}

impl Default for DebeziumOptions {
    fn default() -> Self {
        Self {
            server_name: "postgres_cdc_source".to_owned(),
            key_schemas: true,
            value_schemas: true,
            tombstones: true,
            placeholder: "__debezium_unavailable_value".to_owned(),
            decimals: DecimalMode::PreciseNumber,
            times: TimePrecision::Adaptive,
            binary: BinaryMode::Bytes,
            intervals: IntervalMode::Numeric,
        }
    }
}

/// `decimal.handling.mode`, with `precise` told apart by `decimal.format` (`numeric` or `base64`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecimalMode {
    PreciseNumber,
    PreciseBase64,
    Double,
    String,
}

/// `time.precision.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimePrecision {
    Adaptive,
    AdaptiveTimeMicroseconds,
    Connect,
}

/// `binary.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BinaryMode {
    Bytes,
    Base64,
    Hex,
}

/// `interval.handling.mode`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IntervalMode {
    Numeric,
    String,
}
