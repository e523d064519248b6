//! The rules that go by names alone.

use std::collections::BTreeMap;

use super::Rule;
use crate::job::Options;
use crate::model::{Error, Pattern, Result, Search, TableName};

pub const RENAMING: &[&str] = &["convert_case", "prefix", "suffix", "replacements_with_regex", "specific"];
pub const FILTERING: &[&str] = &["database_pattern", "schema_pattern", "table_pattern", "pattern_mode"];

/// `FieldRename` or `TableRename`.
#[derive(Debug)]
pub struct Renaming {
    /// New names that no other option applies to.
    specific: BTreeMap<String, String>,
    case: Option<Case>,
    replacements: Vec<(Search, String)>,
    prefix: String,
    suffix: String,
}

#[derive(Clone, Copy, Debug)]
enum Case {
    Upper,
    Lower,
}

impl Renaming {
    fn parse(options: &Options, specific: BTreeMap<String, String>) -> Self {
        let trimmed = |text: String| text.trim().to_owned();
        let replacement = |entry: &Options| {
            let is_regex = entry.get("is_regex").boolean().unwrap_or(true);
            let from = entry.get("replace_from").required().parse(|text| match text {
                "" => Err("must not be empty".to_owned()),
                _ if is_regex => Search::new(text),
                _ => Search::new(&format!(r"\A{}\z", fancy_regex::escape(text))),
            });
            from.zip(entry.get("replace_to").required().text().map(trimmed))
        };
        Self {
            specific,
            case: options.get("convert_case").choice(&[("UPPER", Case::Upper), ("LOWER", Case::Lower)]),
            replacements: options
                .get("replacements_with_regex")
                .blocks()
                .iter()
                .filter_map(replacement)
                .collect(),
            prefix: options.get("prefix").text().map(trimmed).unwrap_or_default(),
            suffix: options.get("suffix").text().map(trimmed).unwrap_or_default(),
        }
    }

    /// The columns that `specific` names.
    pub fn specific(&self) -> impl Iterator<Item = &String> {
        self.specific.keys()
    }

    /// Only the last replacement that matches counts, and what it puts in keeps its case.
    pub fn name(&self, old: &str) -> Result<String> {
        if let Some(new) = self.specific.get(old) {
            return Ok(new.clone());
        }
        let (mut new, mut rest) = (self.prefix.clone(), 0);
        for (search, replacement) in self.replacements.iter().rev() {
            let mut is_found = false;
            for found in search.matches(old) {
                let found = found.map_err(|error| Error::invalid_job(format!("`replace_from` {error}")))?;
                new += &self.in_case(&old[rest..found.start]);
                new += replacement;
                (rest, is_found) = (found.end, true);
            }
            if is_found {
                break;
            }
        }
        new = new + &self.in_case(&old[rest..]) + &self.suffix;
        if new.is_empty() {
            return Err(Error::invalid_job(format!("it leaves nothing of the name {old}")));
        }
        Ok(new)
    }

    /// The database and the schema change only their case.
    pub fn table_name(&self, old: &TableName) -> Result<TableName> {
        Ok(TableName::new(
            &self.in_case(old.database()),
            &self.in_case(old.schema()),
            &self.name(old.table())?,
        ))
    }

    fn in_case(&self, text: &str) -> String {
        match self.case {
            Some(Case::Upper) => text.to_uppercase(),
            Some(Case::Lower) => text.to_lowercase(),
            None => text.to_owned(),
        }
    }
}

pub fn field_rename(options: &Options) -> Option<Rule> {
    let mut specific = BTreeMap::new();
    for entry in options.get("specific").blocks() {
        let [old, new] = ["field_name", "target_name"].map(|name| entry.get(name).required().name());
        if let Some((old, new)) = old.zip(new) {
            specific.entry(old).or_insert(new);
        }
    }
    Some(Rule::FieldRename(Renaming::parse(options, specific)))
}

pub fn table_rename(options: &Options) -> Option<Rule> {
    Some(Rule::TableRename(Renaming::parse(options, BTreeMap::new())))
}

pub fn table_merge(options: &Options) -> Option<Rule> {
    let [database, schema] = ["database", "schema"].map(|name| options.get(name).name());
    let table = options.get("table").required().name()?;
    let parts: Vec<_> = table.split('.').collect();
    Some(Rule::TableMerge(match (database, schema, &parts[..]) {
        (None, None, [database, table]) if !table.is_empty() => TableName::new(database, "", table),
        (None, None, [database, schema, table]) if !table.is_empty() => {
            TableName::new(database, schema, table)
        }
        (database, schema, _) => {
            TableName::new(&database.unwrap_or_default(), &schema.unwrap_or_default(), &table)
        }
    }))
}

#[derive(Debug)]
pub struct TableFilter {
    /// For the database, the schema and the table.
    patterns: [Option<Pattern>; 3],
    includes: bool,
}

impl TableFilter {
    pub fn keeps(&self, name: &TableName) -> Result<bool> {
        for (pattern, part) in self.patterns.iter().zip([name.database(), name.schema(), name.table()]) {
            if let Some(pattern) = pattern
                && !pattern.matches(part)?
            {
                return Ok(!self.includes);
            }
        }
        Ok(self.includes)
    }
}

pub fn table_filter(options: &Options) -> Option<Rule> {
    let settings = ["database_pattern", "schema_pattern", "table_pattern"].map(|name| options.get(name));
    if !settings.iter().any(|setting| setting.is_given()) {
        options.error("give `database_pattern`, `schema_pattern` or `table_pattern`");
    }
    let includes = options.get("pattern_mode").choice(&[("INCLUDE", true), ("EXCLUDE", false)]);
    let patterns = settings.map(|setting| setting.parse(Pattern::new));
    Some(Rule::TableFilter(TableFilter { patterns, includes: includes.unwrap_or(true) }))
}
