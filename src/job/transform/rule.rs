//! Every transform by name, and the options of its rule.

use super::names::{self, Renaming, TableFilter};
use super::replace::Replace;
use crate::job::Options;
use crate::job::options::setting::choose;
use crate::model::{RowKind, RowKinds, TableName};
use crate::transform::sql::Query;

/// What a transform does to one table.
#[derive(Debug)]
pub enum Rule {
    Sql(Query),
    /// Each column to keep, with its new name.
    Pick(Vec<(String, String)>),
    Exclude(Vec<String>),
    /// Each new column, with the one that it copies.
    Copy(Vec<(String, String)>),
    Replace(Vec<String>, Replace),
    Metadata(Vec<(MetadataKey, String)>),
    FieldRename(Renaming),
    TableRename(Renaming),
    TableMerge(TableName),
    TableFilter(TableFilter),
    FilterRowKind(RowKinds),
    RowKindExtractor {
        column: String,
        is_full: bool,
    },
}

pub struct Plugin {
    pub name: &'static str,
    /// Beside `table_transform`, the block has a rule of its own if it has one of these.
    pub options: &'static [&'static str],
    pub parse: fn(&Options) -> Option<Rule>,
}

pub const PLUGINS: &[Plugin] = &[
    Plugin { name: "Sql", options: &["query"], parse: sql },
    Plugin { name: "Filter", options: &["include_fields", "exclude_fields", "fields"], parse: filter },
    Plugin { name: "FieldMapper", options: &["field_mapper"], parse: field_mapper },
    Plugin { name: "FieldRename", options: names::RENAMING, parse: names::field_rename },
    Plugin { name: "TableRename", options: names::RENAMING, parse: names::table_rename },
    Plugin { name: "TableMerge", options: &["database", "schema", "table"], parse: names::table_merge },
    Plugin { name: "TableFilter", options: names::FILTERING, parse: names::table_filter },
    Plugin { name: "FilterRowKind", options: &["include_kinds", "exclude_kinds"], parse: filter_row_kind },
    Plugin {
        name: "RowKindExtractor",
        options: &["custom_field_name", "transform_type", "table_match_regex"],
        parse: row_kind_extractor,
    },
    Plugin { name: "Copy", options: &["fields", "src_field", "dest_field"], parse: copy },
    Plugin {
        name: "Replace",
        options: &["replace_field", "replace_fields", "pattern", "replacement"],
        parse: replace,
    },
    Plugin { name: "Metadata", options: &["metadata_fields"], parse: metadata },
];

/// A fact about a change that the `Metadata` transform can append as a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetadataKey {
    Database,
    Schema,
    Table,
    RowKind,
    EventTime,
    Delay,
    SourceTimestamp,
}

const METADATA_KEYS: [(&str, MetadataKey); 7] = [
    ("Database", MetadataKey::Database),
    ("Schema", MetadataKey::Schema),
    ("Table", MetadataKey::Table),
    ("RowKind", MetadataKey::RowKind),
    ("EventTime", MetadataKey::EventTime),
    ("Delay", MetadataKey::Delay),
    ("SourceTimestamp", MetadataKey::SourceTimestamp),
];

/// The one list that is given of two, and whether it is the one to include.
fn either(options: &Options, include: &[&str], exclude: &str) -> Option<(Vec<String>, bool)> {
    let (included, excluded) = (options.any(include), options.get(exclude));
    let includes = included.is_given();
    if includes == excluded.is_given() {
        options.error(format_args!("give exactly one of `{}` and `{exclude}`", include[0]));
        return None;
    }
    let setting = if includes { included } else { excluded };
    let list = setting.list()?;
    if list.is_empty() {
        setting.error("must not be empty");
    }
    Some((list, includes))
}

/// The names on both sides of each `=` in a block, in written order.
fn pairs(options: &Options, name: &str, example: &str) -> Vec<(String, String)> {
    let entries = options.map(name);
    if entries.is_empty() {
        options.error(format_args!("`{name}` is required, as in: {name} {{ {example} }}"));
    }
    entries.into_iter().filter_map(|(key, setting)| Some((key, setting.name()?))).collect()
}

fn refuse_repeats<'a>(options: &Options, names: impl Iterator<Item = &'a String>) {
    let mut seen = std::collections::HashSet::new();
    for name in names.filter(|name| !seen.insert(*name)) {
        options.error(format_args!("this makes two columns named {name}; rename one"));
    }
}

fn pick(options: &Options, columns: Vec<(String, String)>) -> Rule {
    refuse_repeats(options, columns.iter().map(|(_, new)| new));
    Rule::Pick(columns)
}

fn sql(options: &Options) -> Option<Rule> {
    options.get("engine").only(&["ZETA", "INTERNAL"], "there is one engine");
    let query = |text: &str| Query::parse(text).map_err(|error| format!("cannot be used: {error}"));
    options.get("query").required().parse(query).map(Rule::Sql)
}

fn filter(options: &Options) -> Option<Rule> {
    Some(match either(options, &["include_fields", "fields"], "exclude_fields")? {
        (names, true) => pick(options, names.into_iter().map(|name| (name.clone(), name)).collect()),
        (names, false) => Rule::Exclude(names),
    })
}

fn field_mapper(options: &Options) -> Option<Rule> {
    Some(pick(options, pairs(options, "field_mapper", "id = id, old_name = new_name")))
}

fn copy(options: &Options) -> Option<Rule> {
    let (from, to) = (options.get("src_field"), options.get("dest_field"));
    if !from.is_given() && !to.is_given() {
        return Some(Rule::Copy(pairs(options, "fields", "new_name = name")));
    }
    if options.has("fields") {
        options.error("give `fields`, or `src_field` and `dest_field`, not both");
    }
    let (from, to) = (from.required().name(), to.required().name());
    Some(Rule::Copy(vec![(to?, from?)]))
}

fn replace(options: &Options) -> Option<Rule> {
    let (setting, replace) = (options.any(&["replace_field", "replace_fields"]), Replace::parse(options));
    let setting = setting.required();
    let columns = setting.list()?;
    if columns.is_empty() {
        setting.error("must not be empty");
    }
    Some(Rule::Replace(columns, replace?))
}

fn metadata(options: &Options) -> Option<Rule> {
    let fields = options.map("metadata_fields");
    if fields.is_empty() {
        options.error("`metadata_fields` is required, as in: metadata_fields { Table = table_name }");
    }
    let columns = fields.iter().filter_map(|(name, setting)| {
        let Some(&(_, key)) = METADATA_KEYS.iter().find(|(known, _)| known == name) else {
            let known = METADATA_KEYS.map(|(name, _)| name).join(", ");
            setting.error(format_args!("is unknown; on the left of `=` goes one of: {known}"));
            return None;
        };
        Some((key, setting.name()?))
    });
    let columns: Vec<_> = columns.collect();
    refuse_repeats(options, columns.iter().map(|(_, name)| name));
    Some(Rule::Metadata(columns))
}

fn filter_row_kind(options: &Options) -> Option<Rule> {
    let (names, includes) = either(options, &["include_kinds"], "exclude_kinds")?;
    let choices = RowKind::ALL.map(|kind| (kind.name(), kind));
    let listed: Result<Vec<_>, _> = names.iter().map(|name| choose(name, &choices)).collect();
    let listed = listed.map_err(|error| options.error(format_args!("each kind {error}"))).ok()?;
    let kept = RowKind::ALL.into_iter().filter(|kind| listed.contains(kind) == includes);
    Some(Rule::FilterRowKind(kept.collect()))
}

fn row_kind_extractor(options: &Options) -> Option<Rule> {
    let column = options.get("custom_field_name").name().unwrap_or_else(|| "row_kind".to_owned());
    let is_full = options.get("transform_type").choice(&[("SHORT", false), ("FULL", true)]);
    Some(Rule::RowKindExtractor { column, is_full: is_full.unwrap_or(false) })
}
