//! openGauss's dolphin extension, which makes a database in mode B behave as MySQL does.
//!
//! It replaces the parser and the types' input and output. Its settings are pinned to the side that its
//! indexes and its users' triggers were made for, so our SQL has to mind MySQL's rules: a quoted value
//! that has no cast is compared with a number as a float, and some names of types mean other types.

use std::fmt::Write;

use super::dialect::{quote_identifier, quote_literal};
use super::wire::Wire;
use crate::model::{ColumnType, Error, Result, Spelling};

const SQL_MODE: &str = "dolphin.sql_mode";
const MYSQL_RULES: &str = "dolphin.b_compatibility_mode";
const NULLS_FIRST: &str = "dolphin.nulls_minimal_policy";
const BEHAVIOR: &str = "behavior_compat_options";
const MYSQL_BEHAVIOR: &str = "b_format_behavior_compat_options";

/// Without `no_zero_date`, since a key or a copy must be able to name any date that a table holds.
const MODES: &str = "sql_mode_strict,sql_mode_full_group,pipes_as_concat,ansi_quotes,pad_char_to_full_length";
/// These matter only to the database's own triggers and functions.
const KEPT_MODES: [&str; 2] = ["auto_recompile_function", "error_for_division_by_zero"];
/// These would give our literals, and the tables that we create, a collation that ignores case.
const COLLATING_BEHAVIORS: [&str; 2] = ["default_collation", "enable_multi_charset"];

/// Pinned where the release has them.
const FIXED: [(&str, &str); 3] =
    [(MYSQL_RULES, "on"), ("dolphin.lower_case_table_names", "1"), ("dolphin.bit_output", "bin")];

/// Dolphin prints booleans as `t` and `f` only for openGauss's own clients, which it knows by this.
pub(super) const APPLICATION_WITH_LETTERS: &str = "gsql";

/// The names of dolphin's integers in `pg_type`, and ours. Its `int1` has a sign, unlike openGauss's.
const INTEGERS: [(&str, &str); 5] = [
    ("int1", "tinyint"),
    ("uint1", "tinyint unsigned"),
    ("uint2", "smallint unsigned"),
    ("uint4", "int unsigned"),
    ("uint8", "bigint unsigned"),
];

const HEX: &str = r"'\x?'";

/// The extension, as a session found it.
#[derive(Clone, Copy, Debug)]
pub struct Dolphin {
    /// 5.0.0 prints a `tinyint` of -1 as 255.
    prints_signs: bool,
}

impl Dolphin {
    /// Pins its settings, and adds them to `pinned`.
    pub(super) async fn pin(
        wire: &mut Wire,
        pinned: &mut Vec<(String, String)>,
        letters: bool,
    ) -> Result<Self> {
        let query = format!(
            "SELECT name, setting FROM pg_catalog.pg_settings \
             WHERE name LIKE 'dolphin.%' OR name IN ('{BEHAVIOR}', '{MYSQL_BEHAVIOR}')"
        );
        let records = wire.ask(&query).await?;
        let current = |name: &str| {
            let record = records.iter().find(|record| record.optional(0) == Some(name))?;
            Some(record.optional(1).unwrap_or_default())
        };
        let mut settings = settings(current)?;
        settings.extend(letters.then(|| ("application_name", APPLICATION_WITH_LETTERS.to_owned())));
        let mut sql = String::new();
        for (name, value) in settings {
            let _ = write!(sql, "SET {name} = {}; ", quote_literal(&value));
            pinned.retain(|(other, _)| other != name);
            pinned.push((name.to_owned(), value));
        }
        let records = wire.ask(&format!("{sql}SELECT true, '-1'::int1")).await?;
        let printed = |index| records.first().and_then(|record| record.optional(index));
        if letters && printed(0) != Some("t") {
            return Err(Error::invalid_job(
                "with this release of dolphin, mppdb_decoding would send true as false. \
                 Set decoding.plugin.name = pgoutput",
            ));
        }
        Ok(Self { prints_signs: printed(1) == Some("-1") })
    }

    /// Our name for the built-in type with this name in `pg_type`.
    pub fn type_name(name: &str) -> &str {
        INTEGERS.iter().find(|(theirs, _)| *theirs == name).map_or(name, |(_, ours)| ours)
    }

    /// The way back.
    pub fn catalog_name(name: &str) -> &str {
        INTEGERS.iter().find(|(_, ours)| *ours == name).map_or(name, |(theirs, _)| theirs)
    }

    /// A built-in type in SQL, without bounds. Unquoted, `real` would be a double, `timestamp` have a zone
    /// and no fraction, `numeric` have ten digits, and `char` be cast to `varchar`.
    pub fn sql_type(ty: &ColumnType) -> String {
        let brackets = if ty.array_delimiter.is_some() { "[]" } else { "" };
        format!("{}{brackets}", quote_identifier(Self::catalog_name(&ty.name)))
    }

    /// The SQL for a value of a key, for [`fill`](Self::fill).
    pub fn key_value(ty: &ColumnType, declared: &str) -> String {
        let literal = match (&*ty.name, ty.spelling) {
            (name, _) if matches!(name, "enum" | "set") || name.contains('.') => {
                return format!("CAST('?' AS {declared})");
            }
            _ if ty.array_delimiter.is_some() => "'?'",
            // As a text, 0 is the year 2000.
            ("year", _) => "CAST('?' AS int4)",
            ("bit", _) => "B'?'",
            // The blobs print bare hex digits, and would read those as characters.
            (_, Spelling::Binary) => HEX,
            _ => "'?'",
        };
        format!("CAST({literal} AS {})", Self::sql_type(ty))
    }

    /// Puts in the text that the server printed.
    pub fn fill(key_value: &str, text: &str) -> String {
        let text = if key_value.contains(HEX) { text.trim_start_matches(r"\x") } else { text };
        key_value.replacen('?', &text.replace('\'', "''"), 1)
    }

    /// Whether two values of the type can print alike: a `float4` has eight digits at most, and a `year(2)`
    /// no century.
    pub fn abridges(ty: &ColumnType) -> bool {
        ty.spelling == Spelling::Float4 || ty.name == "year" && ty.modifier == 2
    }

    /// An expression of the type, in a form that a query prints with every digit.
    pub fn in_full(expression: String, ty: &ColumnType) -> String {
        match (ty.spelling, ty.array_delimiter) {
            (Spelling::Float4, None) => format!("{expression}::float8"),
            (Spelling::Float4, Some(_)) => format!("{expression}::float8[]"),
            _ => expression,
        }
    }

    /// Whether this release prints some values of the type as others.
    pub fn misprints(self, ty: &ColumnType) -> bool {
        ty.name == "tinyint" && !self.prints_signs
    }
}

/// What to pin, given the value of each setting that the server has.
fn settings<'a>(current: impl Fn(&str) -> Option<&'a str>) -> Result<Vec<(&'static str, String)>> {
    let items =
        |name| current(name).unwrap_or_default().split(',').map(str::trim).filter(|it| !it.is_empty());
    if current(SQL_MODE).is_none() {
        return Err(Error::invalid_job(
            "the database has a release of dolphin whose settings cannot be pinned. Upgrade openGauss to 5.0 or later",
        ));
    }
    let join = |items: Vec<&str>| items.join(",");
    let modes = [MODES].into_iter().chain(items(SQL_MODE).filter(|mode| KEPT_MODES.contains(mode)));
    // Dolphin turns this on in a replication session, whatever that asks for.
    let behaviors =
        items(BEHAVIOR).filter(|it| *it != "display_leading_zero").chain(["display_leading_zero"]);
    // Indexes and partitions place NULL by the two together, so their product must stay as it is.
    let nulls_first = [MYSQL_RULES, NULLS_FIRST].into_iter().all(|name| current(name) == Some("on"));
    let mut settings = vec![
        (SQL_MODE, join(modes.collect())),
        (BEHAVIOR, join(behaviors.collect())),
        (
            MYSQL_BEHAVIOR,
            join(items(MYSQL_BEHAVIOR).filter(|it| !COLLATING_BEHAVIORS.contains(it)).collect()),
        ),
        (NULLS_FIRST, if nulls_first { "on" } else { "off" }.to_owned()),
    ];
    settings.extend(FIXED.map(|(name, value)| (name, value.to_owned())));
    settings.retain(|(name, _)| current(name).is_some());
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pinned(current: &[(&str, &'static str)]) -> Result<Vec<String>> {
        let settings = settings(|name| current.iter().find(|(it, _)| *it == name).map(|(_, value)| *value))?;
        Ok(settings.iter().map(|(name, value)| format!("{name}={value}")).collect())
    }

    #[test]
    fn only_what_a_release_has_is_pinned_and_nulls_keep_their_place() {
        let current = [
            (SQL_MODE, "no_zero_date, auto_recompile_function,escape_quotes"),
            (MYSQL_BEHAVIOR, "default_collation,enable_set_variables"),
            (MYSQL_RULES, "off"),
            (NULLS_FIRST, "on"),
        ];
        let expected = [
            format!("{SQL_MODE}={MODES},auto_recompile_function"),
            format!("{MYSQL_BEHAVIOR}=enable_set_variables"),
            format!("{NULLS_FIRST}=off"),
            format!("{MYSQL_RULES}=on"),
        ];
        assert_eq!(pinned(&current).unwrap(), expected);
        assert!(pinned(&[]).unwrap_err().to_string().contains("5.0 or later"));
    }
}
