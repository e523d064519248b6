use super::Options;

/// A fact about a change that the `Metadata` transform can append as a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetadataKey {
    Database,
    Table,
    RowKind,
    EventTime,
    Delay,
    SourceTimestamp,
}

const KEYS: [(&str, MetadataKey); 6] = [
    ("Database", MetadataKey::Database),
    ("Table", MetadataKey::Table),
    ("RowKind", MetadataKey::RowKind),
    ("EventTime", MetadataKey::EventTime),
    ("Delay", MetadataKey::Delay),
    ("SourceTimestamp", MetadataKey::SourceTimestamp),
];

/// The columns that one `Metadata` transform appends, in written order.
pub(super) fn parse(options: &Options) -> Vec<(MetadataKey, String)> {
    let fields = options.map("metadata_fields");
    if fields.is_empty() {
        options.error("`metadata_fields` is required, as in: metadata_fields { Table = table_name }");
    }
    let columns = fields.iter().filter_map(|(name, setting)| {
        let Some(&(_, key)) = KEYS.iter().find(|(known, _)| known == name) else {
            let known = KEYS.map(|(name, _)| name).join(", ");
            setting.error(format_args!("is unknown; on the left of `=` goes one of: {known}"));
            return None;
        };
        Some((key, setting.name()?))
    });
    columns.collect()
}
