//! Kafka Connect's schemas, as its JSON converter writes them.

use super::decimal;
use super::form::{Form, Unit};
use crate::format::json_text::quote;
use crate::format::{BinaryMode, IntervalMode};

/// The members that stand before `optional`, and those that stand after it.
pub struct Schema {
    ty: String,
    details: String,
}

const CONNECT: &str = "org.apache.kafka.connect.data";
const DATA: &str = "io.debezium.data";
const TIME: &str = "io.debezium.time";

impl Schema {
    pub fn of(form: Form) -> Self {
        let plain = Self::plain;
        match form {
            Form::Bool => plain("boolean"),
            Form::Integer(ty) => plain(ty),
            Form::Float4 => plain("float"),
            Form::Float8 => plain("double"),
            Form::Text(None) | Form::Untyped { .. } => plain("string"),
            Form::Text(Some(name)) => plain("string").semantic(DATA, name),
            Form::Decimal(form) | Form::Money(form) => Self::of_decimal(form),
            Form::Binary(BinaryMode::Bytes) => plain("bytes"),
            Form::Binary(BinaryMode::Base64 | BinaryMode::Hex) => plain("string"),
            Form::Date { connect } => plain("int32").semantic(if connect { CONNECT } else { TIME }, "Date"),
            Form::Time(Unit::Micros) => plain("int64").semantic(TIME, "MicroTime"),
            Form::Time(Unit::Millis) => plain("int32").semantic(TIME, "Time"),
            Form::Time(Unit::Connect) => plain("int32").semantic(CONNECT, "Time"),
            Form::Timestamp(Unit::Micros) => plain("int64").semantic(TIME, "MicroTimestamp"),
            Form::Timestamp(Unit::Millis) => plain("int64").semantic(TIME, "Timestamp"),
            Form::Timestamp(Unit::Connect) => plain("int64").semantic(CONNECT, "Timestamp"),
            Form::ZonedTime => plain("string").semantic(TIME, "ZonedTime"),
            Form::ZonedTimestamp => plain("string").semantic(TIME, "ZonedTimestamp"),
            Form::Interval(IntervalMode::Numeric) => plain("int64").semantic(TIME, "MicroDuration"),
            Form::Interval(IntervalMode::String) => plain("string").semantic(TIME, "Interval"),
            Form::Bits(length) => plain("bytes")
                .semantic(DATA, "Bits")
                .with("parameters", &format!(r#"{{"length":"{length}"}}"#)),
            Form::Hstore => plain("string").semantic(DATA, "Json"),
            Form::Point => Self::of_struct(&fields("x:double y:double wkb:bytes? srid:int32?"))
                .semantic(DATA, "geometry.Point")
                .with("doc", r#""Geometry (POINT)""#),
            Form::Geometry => Self::of_shape("Geometry"),
            Form::Geography => Self::of_shape("Geography"),
        }
    }

    fn of_decimal(form: decimal::Form) -> Self {
        match form {
            decimal::Form::Fixed { precision, scale, .. } => {
                let precision = precision.map(|digits| format!(r#","connect.decimal.precision":"{digits}""#));
                let parameters = format!(r#"{{"scale":"{scale}"{}}}"#, precision.unwrap_or_default());
                Self::plain("bytes").semantic(CONNECT, "Decimal").with("parameters", &parameters)
            }
            decimal::Form::Variable => Self::of_struct(&fields("scale:int32 value:bytes"))
                .semantic(DATA, "VariableScaleDecimal")
                .with("doc", r#""Variable scaled decimal""#),
            decimal::Form::Double => Self::plain("double"),
            decimal::Form::String => Self::plain("string"),
        }
    }

    fn of_shape(name: &str) -> Self {
        let schema = Self::of_struct(&fields("wkb:bytes srid:int32?"));
        schema.semantic(DATA, &format!("geometry.{name}")).with("doc", &quote(name))
    }

    fn plain(ty: &str) -> Self {
        Self { ty: format!(r#""type":"{ty}""#), details: String::new() }
    }

    fn of_struct(fields: &str) -> Self {
        Self { ty: format!(r#""type":"struct","fields":[{fields}]"#), details: String::new() }
    }

    pub fn into_array(self) -> Self {
        Self { ty: format!(r#""type":"array","items":{}"#, self.finish(true)), details: String::new() }
    }

    fn with(self, member: &str, json: &str) -> Self {
        Self { details: format!(r#"{},"{member}":{json}"#, self.details), ..self }
    }

    fn named(self, package: &str, name: &str) -> Self {
        let is_odd = |character: char| !character.is_ascii_alphanumeric() && !matches!(character, '.' | '-');
        self.with("name", &quote(&format!("{package}.{name}").replace(is_odd, "_")))
    }

    fn semantic(self, package: &str, name: &str) -> Self {
        self.named(package, name).with("version", "1")
    }

    pub fn into_field(self, name: &str, optional: bool) -> String {
        self.with("field", &quote(name)).finish(optional)
    }

    fn finish(self, optional: bool) -> String {
        format!(r#"{{{},"optional":{optional}{}}}"#, self.ty, self.details)
    }
}

/// Fields from a list such as `a:int32 b:string?`, where `?` marks an optional one.
fn fields(list: &str) -> String {
    let field = |(name, ty): (&str, &str)| {
        Schema::plain(ty.trim_end_matches('?')).into_field(name, ty.ends_with('?'))
    };
    list.split(' ').filter_map(|entry| entry.split_once(':')).map(field).collect::<Vec<_>>().join(",")
}

/// The schema of a key with these fields.
pub fn key(topic: &str, columns: &str) -> String {
    Schema::of_struct(columns).named(topic, "Key").finish(false)
}

/// The schema of a value whose rows have these fields.
pub fn envelope(topic: &str, columns: &str) -> String {
    let image = |name| Schema::of_struct(columns).named(topic, "Value").into_field(name, true);
    let snapshot = Schema::of(Form::Text(Some("Enum")))
        .with("parameters", r#"{"allowed":"true,last,false,incremental"}"#)
        .with("default", r#""false""#);
    let source = [
        fields("version:string connector:string name:string ts_ms:int64"),
        snapshot.into_field("snapshot", true),
        fields("db:string sequence:string? schema:string table:string txId:int64? lsn:int64? xmin:int64?"),
    ];
    let members = [
        image("before"),
        image("after"),
        Schema::of_struct(&source.join(","))
            .named("io.debezium.connector.postgresql", "Source")
            .into_field("source", false),
        fields("op:string ts_ms:int64?"),
        Schema::of_struct(&fields("id:string total_order:int64 data_collection_order:int64"))
            .into_field("transaction", true),
    ];
    Schema::of_struct(&members.join(",")).named(topic, "Envelope").finish(false)
}
