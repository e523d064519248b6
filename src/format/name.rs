use std::fmt;
use std::str::FromStr;

use super::Format;
use crate::model::Error;

impl Format {
    /// Every format, with the name that jobs and the command line know it by.
    pub(crate) const NAMES: [(&'static str, Self); 9] = [
        ("rows", Self::Rows),
        ("ogg_json", Self::OggJson),
        ("compatible_debezium_json", Self::CompatibleDebeziumJson),
        ("debezium_json", Self::DebeziumJson),
        ("canal_json", Self::CanalJson),
        ("maxwell_json", Self::MaxwellJson),
        ("json", Self::Json),
        ("csv", Self::Csv),
        ("text", Self::Text),
    ];
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Self::NAMES.iter().filter(|(_, format)| format == self).try_for_each(|(name, _)| f.pad(name))
    }
}

/// Reads a name such as `ogg_json`, in any case.
impl FromStr for Format {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let wanted = text.replace('-', "_");
        let found = Self::NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&wanted));
        found.map(|&(_, format)| format).ok_or_else(|| {
            let names = Self::NAMES.map(|(name, _)| name).join(", ");
            Error::invalid_job(format!("unknown format `{text}`; the formats are {names}"))
        })
    }
}
