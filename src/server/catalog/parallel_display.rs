//! openGauss's parallel decoding prints values in threads of its own. They take the database's
//! display settings, not those that a connection pins, so a job must check them before it starts.

use std::collections::HashMap;

use crate::model::{Result, Table};
use crate::server::{Connection, quote_identifier};

struct Rule {
    setting: &'static str,
    /// Whether values print as in a snapshot, given the setting in lower case.
    fits: fn(&str) -> bool,
    fitting: &'static str,
    /// The types that would be misread or spelled differently.
    types: &'static [&'static str],
}

const SQL_MODE: &str = "dolphin.sql_mode";
const PADDING: &str = "pad_char_to_full_length";

const RULES: [Rule; 7] = [
    Rule {
        setting: "DateStyle",
        fits: |style| style.contains("iso"),
        fitting: "ISO",
        types: &[
            "date",
            "timestamp",
            "timestamptz",
            "smalldatetime",
            "abstime",
            "tinterval",
            "daterange",
            "tsrange",
            "tstzrange",
        ],
    },
    // A `timestamptz` is converted from any zone; these stay text.
    Rule { setting: "TimeZone", fits: is_utc, fitting: "UTC", types: &["abstime", "tinterval", "tstzrange"] },
    Rule {
        setting: "IntervalStyle",
        fits: |style| style == "postgres",
        fitting: "postgres",
        types: &["interval", "reltime"],
    },
    Rule {
        setting: "bytea_output",
        fits: |style| style == "hex",
        fitting: "hex",
        types: &["bytea", "binary", "varbinary"],
    },
    Rule {
        setting: "lc_monetary",
        fits: |locale| matches!(locale.split('.').next(), Some("c" | "posix" | "en_us")),
        fitting: "C",
        types: &["money"],
    },
    Rule {
        setting: "behavior_compat_options",
        fits: |options| {
            !options.contains("hide_tailing_zero") && !options.contains("truncate_numeric_tail_zero")
        },
        fitting: "<its other options, without hide_tailing_zero and truncate_numeric_tail_zero>",
        types: &["numeric", "numrange"],
    },
    Rule {
        setting: SQL_MODE,
        fits: |modes| modes.contains(PADDING),
        fitting: "<its other modes>,pad_char_to_full_length",
        types: &["bpchar"],
    },
];

/// `initdb` may pick any of these names on a host that keeps UTC.
fn is_utc(zone: &str) -> bool {
    const NAMES: [&str; 10] =
        ["utc", "utc0", "uct", "universal", "zulu", "gmt", "gmt0", "gmt+0", "gmt-0", "greenwich"];
    NAMES.contains(&zone.trim_start_matches("etc/"))
}

/// The decoding threads' settings by name, as far as the user can see them.
pub struct ParallelDisplay(HashMap<String, String>);

impl ParallelDisplay {
    /// `None` on a server that has no parallel decoding.
    pub async fn read(connection: &mut Connection) -> Result<Option<Self>> {
        if !connection.dialect().is_opengauss() {
            return Ok(None);
        }
        let names = format!("{{{}}}", RULES.map(|rule| rule.setting).join(","));
        let mut settings = HashMap::new();
        if connection.dolphin().is_none() {
            settings.insert(SQL_MODE.to_owned(), PADDING.to_owned());
        }
        for record in
            connection.query(include_str!("../../../sql/catalog/decoder_settings.sql"), &[&names]).await?
        {
            if let Some((_, value)) = record.optional(1).unwrap_or("=").split_once('=') {
                settings.insert(record.text(0)?.to_owned(), value.to_owned());
            }
        }
        Ok(Some(Self(settings)))
    }

    /// A message for each setting that would change the values of a captured column.
    pub fn problems(&self, database: &str, tables: &[&Table]) -> Vec<String> {
        let problem = |Rule { setting, fits, fitting, types }: &Rule| {
            let value = self.0.get(*setting);
            if value.is_some_and(|value| fits(&value.to_lowercase())) {
                return None;
            }
            let (table, column) = tables.iter().find_map(|table| {
                let column = table.columns().iter().find(|column| types.contains(&&*column.ty.name))?;
                Some((table.name(), column.name()))
            })?;
            let value = value.map_or("hidden by this user's own", |value| value);
            Some(format!(
                "parallel decoding prints values with the database's {setting} ({value}), so column {column} of \
                 {table} would differ from its snapshot. Set parallel-decode-num = 1, or run \
                 ALTER DATABASE {} SET {setting} = '{fitting}'; which applies to every client",
                quote_identifier(database),
            ))
        };
        RULES.iter().filter_map(problem).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utc_is_known_by_its_other_names() {
        assert!(["uct", "etc/uct", "zulu", "etc/gmt-0"].into_iter().all(is_utc));
        assert!(!["prc", "etc/gmt-8", "europe/london"].into_iter().any(is_utc));
    }
}
