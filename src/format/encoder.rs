use super::canal::{CANAL, Canal, MAXWELL};
use super::debezium::Debezium;
use super::delimited::Delimited;
use super::ogg::Ogg;
use super::warnings::Warnings;
use super::wrapped::Wrapped;
use super::{Format, FormatOptions, Messages, OggStyle};
use crate::model::{Change, ChangeKind, Error, Result};

/// Turns changes into the messages of one format.
pub struct Encoder {
    writer: Box<dyn Writer>,
    carries_truncate: bool,
    /// Whether Flink, which retracts each old row, is a likely reader.
    is_for_flink: bool,
    warnings: Warnings,
}

/// One format. It sees no schema change, and a truncate only if it can carry one.
pub(super) trait Writer: Send {
    fn write(&mut self, change: Change<'_>, out: &mut Messages) -> Result<()>;
}

impl Encoder {
    pub fn new(options: &FormatOptions) -> Self {
        let writer: Box<dyn Writer> = match options.format {
            Format::Rows => Box::new(Wrapped::rows()),
            Format::OggJson => match options.ogg_style {
                OggStyle::GoldenGate => Box::new(Ogg::new(options.time_zone)),
                OggStyle::SeaTunnel => Box::new(Wrapped::seatunnel_ogg()),
            },
            Format::CompatibleDebeziumJson => Box::new(Debezium::new(&options.debezium)),
            Format::DebeziumJson => Box::new(Wrapped::debezium()),
            Format::CanalJson => Box::new(Canal::new(&CANAL, options.merges_updates)),
            Format::MaxwellJson => Box::new(Canal::new(&MAXWELL, options.merges_updates)),
            Format::Json => Box::new(Wrapped::bare()),
            Format::Csv | Format::Text => Box::new(Delimited::new(options)),
        };
        let is_for_flink = matches!(options.format, Format::OggJson | Format::DebeziumJson)
            || options.format.is_canal_or_maxwell();
        Self {
            writer,
            carries_truncate: options.carries_truncate(),
            is_for_flink,
            warnings: Warnings::default(),
        }
    }

    /// Adds the change's messages to `out`: none, one or several.
    #[inline]
    pub fn encode(&mut self, change: Change<'_>, out: &mut Messages) -> Result<()> {
        match change.kind() {
            ChangeKind::Schema | ChangeKind::Loaded => Ok(()),
            ChangeKind::Truncate if !self.carries_truncate => pass_over_truncate(change),
            _ => {
                if self.is_for_flink && change.is_key_only() {
                    let table = change.table().name();
                    self.warnings.once(table, format_args!(
                        "an old row of table {table} lacks columns, which Flink and SeaTunnel would read as NULL. \
                         For those readers, have the source log whole rows, as with REPLICA IDENTITY FULL"
                    ));
                }
                self.writer.write(change, out)
            }
        }
    }
}

#[cold]
fn pass_over_truncate(change: Change<'_>) -> Result<()> {
    let table = change.table().name();
    if change.is_snapshot() {
        return Err(Error::fatal(format!(
            "table {table} has to be read again, and this format has no truncate to tell readers to discard \
             the rows that they hold. Change the format to rows, ogg_json in its default style, canal_json \
             or compatible_debezium_json; or discard the output, run `gauss-cdc drop` and start again"
        )));
    }
    tracing::warn!(
        "table {table} was truncated, and this format cannot say so: readers keep its old rows. \
         Use rows or ogg_json, or set truncate.handling.mode to skip or fail"
    );
    Ok(())
}
