//! The values that help and shell completion offer for an argument.

use std::error::Error;
use std::ffi::OsStr;
use std::str::FromStr;

use clap::builder::{PossibleValue, StringValueParser, TypedValueParser};
use clap::{Arg, Command};

pub const FORMATS: &[&str] = &[
    "rows",
    "ogg_json",
    "compatible_debezium_json",
    "debezium_json",
    "canal_json",
    "maxwell_json",
    "json",
    "csv",
    "text",
];
pub const READABLE_FORMATS: &[&str] =
    &["ogg_json", "compatible_debezium_json", "debezium_json", "canal_json", "maxwell_json", "json"];
pub const LOG_LEVELS: &[&str] = &["error", "warn", "info", "debug", "trace"];

/// Offers `names`, and leaves parsing to `T`, which also takes spellings such as `OGG-JSON`.
pub fn offering<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err: Error + Send + Sync + 'static> + Clone + Send + Sync + 'static,
{
    Offer(names).try_map(|text| text.parse::<T>())
}

#[derive(Clone)]
struct Offer(&'static [&'static str]);

impl TypedValueParser for Offer {
    type Value = String;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<String, clap::Error> {
        StringValueParser::new().parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().map(PossibleValue::new)))
    }
}

#[cfg(test)]
mod tests {
    use gauss_cdc::{Format, Reader};

    use super::*;

    #[test]
    fn the_formats_on_offer_are_the_librarys() {
        let refusal = "xml".parse::<Format>().unwrap_err().to_string();
        assert!(refusal.ends_with(&format!("are {}", FORMATS.join(", "))), "{refusal}");
        for name in FORMATS {
            let is_readable = Reader::new(name.parse().unwrap(), &[]).is_ok();
            assert_eq!(READABLE_FORMATS.contains(name), is_readable, "{name}");
        }
    }

    #[test]
    fn the_shell_is_offered_them() {
        let script = crate::arguments::completions(clap_complete::Shell::Bash);
        for names in [FORMATS, READABLE_FORMATS, LOG_LEVELS] {
            assert!(script.contains(&format!("\"{}\"", names.join(" "))), "{names:?}");
        }
    }
}
