//! Which tables and columns a job captures.

use std::collections::BTreeSet;

use crate::job::{Options, Setting};
use crate::model::{Pattern, PatternSet, Result, TableName};

/// `table-names` or `table-pattern`, narrowed by `schema-names`; or `schema-names` alone.
#[derive(Clone, Debug)]
pub struct TableSelection {
    named: Vec<TableName>,
    /// The same names to look up, once they have their database.
    placed: BTreeSet<TableName>,
    pattern: Option<Pattern>,
    schemas: Option<Vec<String>>,
}

impl TableSelection {
    /// The tables given by name, each of which must exist. Empty for a pattern.
    pub fn named(&self) -> &[TableName] {
        &self.named
    }

    /// Whether the job captures this table.
    pub fn matches(&self, table: &TableName) -> Result<bool> {
        match &self.pattern {
            _ if self.named.is_empty() && is_bookkeeping(&table.table) => Ok(false),
            Some(pattern) => Ok(self.allows_schema(table) && pattern.matches(&table.to_string())?),
            None if self.named.is_empty() => Ok(self.schemas.is_some() && self.allows_schema(table)),
            None => Ok(self.placed.contains(table)),
        }
    }

    pub fn has_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// Names that leave out their database get it from [`place_in`](Self::place_in).
    pub(in crate::job) fn parse(options: &Options) -> Option<Self> {
        let (names, pattern) = (options.get("table-names"), options.get("table-pattern"));
        let is_strict = options.get("schema-name").is_given();
        let schemas = options.any(&["schema-name", "schema-names"]);
        let mut selection = Self {
            named: Vec::new(),
            placed: BTreeSet::new(),
            pattern: pattern.parse(Pattern::new),
            schemas: schemas.list(),
        };
        match (names.is_given(), pattern.is_given()) {
            (true, true) => pattern.error("and `table-names` are both given; keep one"),
            (false, false) if schemas.is_given() => {
                if selection.schemas.as_ref()?.is_empty() {
                    schemas.error("must list at least one schema");
                }
                return Some(selection);
            }
            (false, false) => options
                .error("no table is chosen; give `table-names` (--table), `table-pattern` or `schema-names`"),
            (false, true) => return selection.pattern.is_some().then_some(selection),
            (true, false) => {}
        }
        let texts = names.list()?;
        for text in &texts {
            match table_name(text) {
                Ok(name) if selection.allows_schema(&name) => selection.named.push(name),
                Ok(name) if is_strict => {
                    schemas.error(format_args!("leaves out {name}, which `table-names` lists"))
                }
                // SeaTunnel's manual has `schema-names`, but its code does not, so such jobs run there.
                Ok(name) => {
                    schemas.ignored(format_args!("`table-names` lists {name}, of another schema"));
                    selection.named.push(name);
                }
                Err(message) => names.error(message),
            }
        }
        if texts.is_empty() {
            names.error("must list at least one table");
        }
        Some(selection)
    }

    /// The databases that the names mention.
    pub(in crate::job) fn databases(&self) -> BTreeSet<String> {
        self.named.iter().map(|name| name.database.clone()).filter(|name| !name.is_empty()).collect()
    }

    pub(in crate::job) fn place_in(&mut self, database: &str) {
        self.placed.clear();
        self.named.retain_mut(|name| {
            database.clone_into(&mut name.database);
            self.placed.insert(name.clone())
        });
    }

    fn allows_schema(&self, table: &TableName) -> bool {
        self.schemas.as_ref().is_none_or(|schemas| schemas.contains(&table.schema))
    }
}

/// Whether it is one of the tables that a `Jdbc` sink keeps for itself. They mean nothing in another database, and
/// a copy would take the place of the sink's own there.
fn is_bookkeeping(table: &str) -> bool {
    let Some(rest) = table.strip_prefix("gauss_cdc_") else { return false };
    let is_digest = |part: &str| part.len() == 16 && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    match Vec::from_iter(rest.split('_'))[..] {
        ["checkpoint" | "tables" | "marks" | "schema"] => true,
        [area, reload, "rows" | "log"] => (area == "queue" || is_digest(area)) && is_digest(reload),
        _ => false,
    }
}

/// Reads `[database.]schema.table`. Case counts, and a part that holds a dot goes in double quotes.
/// The error goes after the option's name.
pub fn table_name(text: &str) -> Result<TableName, String> {
    let mut parts = Vec::new();
    let (mut part, mut quoted) = (String::new(), false);
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' if quoted && characters.next_if_eq(&'"').is_some() => part.push('"'),
            '"' => quoted = !quoted,
            '.' if !quoted => parts.push(std::mem::take(&mut part)),
            _ => part.push(character),
        }
    }
    parts.push(part);
    let is_whole = !quoted && parts.iter().all(|part| !part.is_empty() && !part.contains('\0'));
    match parts.as_slice() {
        [schema, table] if is_whole => Ok(TableName::new("", schema, table)),
        [database, schema, table] if is_whole => Ok(TableName::new(database, schema, table)),
        [_] if is_whole => Err(format!("has {text} without its schema; write it as public.{text}")),
        _ => Err(format!("has `{text}`, which is not schema.table or database.schema.table")),
    }
}

/// `column.include.list` or `column.exclude.list`.
#[derive(Clone, Debug, Default)]
pub struct ColumnSelection {
    written: Vec<String>,
    /// As in Debezium, they ignore case.
    patterns: PatternSet,
    /// Whether the patterns name the columns to keep.
    includes: bool,
}

impl ColumnSelection {
    /// Whether the job captures this column.
    pub fn matches(&self, table: &TableName, column: &str) -> Result<bool> {
        Ok(self.matching(table, column)?.is_empty() != self.includes)
    }

    pub fn has_list(&self) -> bool {
        !self.written.is_empty()
    }

    fn matching(&self, table: &TableName, column: &str) -> Result<Vec<usize>> {
        if self.written.is_empty() {
            return Ok(Vec::new());
        }
        let short = self.patterns.matching(&format!("{}.{}.{column}", table.schema(), table.table()))?;
        Ok([short, self.patterns.matching(&format!("{table}.{column}"))?].concat())
    }

    /// The patterns of `column.exclude.list` that match none of these columns.
    pub fn idle_exclusions<'a, C: Iterator<Item = (&'a TableName, &'a str)>>(
        &self,
        columns: impl Fn() -> C,
    ) -> impl Iterator<Item = &str> {
        let mut is_idle = vec![!self.includes; self.written.len()];
        let found = columns().flat_map(|(table, column)| self.matching(table, column).unwrap_or_default());
        found.for_each(|index| is_idle[index] = false);
        self.written.iter().zip(is_idle).filter_map(|(text, is_idle)| is_idle.then_some(text.as_str()))
    }

    pub(in crate::job) fn parse(options: &Options) -> Self {
        let include = options.debezium("column.include.list").or(options.debezium("column.whitelist"));
        let exclude = options.debezium("column.exclude.list").or(options.debezium("column.blacklist"));
        if include.is_given() && exclude.is_given() {
            exclude.error("and `column.include.list` are both given; keep one");
        }
        if include.list().is_some_and(|texts| texts.is_empty()) {
            include.error("must list at least one column; leave it out to capture them all");
        }
        let includes = include.is_given();
        let setting = if includes { include } else { exclude };
        let written = setting.list().unwrap_or_default();
        Self { patterns: column_patterns(&setting, &written), written, includes }
    }
}

fn column_patterns(setting: &Setting, texts: &[String]) -> PatternSet {
    // A name that lacks a part would match nothing, and so let through what it was meant to hide.
    for text in texts.iter().filter(|text| is_too_short(text)) {
        setting.error(format_args!("has `{text}`, but its patterns must match all of schema.table.column"));
    }
    PatternSet::new(texts)
        .map_err(|errors| errors.iter().for_each(|it| setting.error(it)))
        .unwrap_or_default()
}

/// Whether a pattern is a column's name, alone or after one other.
fn is_too_short(pattern: &str) -> bool {
    let pattern = pattern.replace("\\.", ".");
    let is_name = |text: &str| text.chars().all(|character| character.is_alphanumeric() || character == '_');
    pattern.split_once('.').is_none_or(|(table, column)| is_name(table) && is_name(column))
}
