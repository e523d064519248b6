//! Which server is on the other end, and how text is quoted for it.

use crate::decode::Plugin;

/// The kind of server, detected at login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// PostgreSQL.
    Postgres {
        /// 15 for 15.4.
        major: u32,
    },
    /// openGauss, or a database built on it.
    OpenGauss {
        /// 6 for 6.0.2.
        major: u32,
    },
}

impl Dialect {
    /// Whether the server is openGauss.
    pub fn is_opengauss(self) -> bool {
        matches!(self, Self::OpenGauss { .. })
    }

    /// Whether a new slot exports a snapshot that its position is the exact cut of.
    pub(crate) fn has_exporting_slots(self) -> bool {
        !self.is_opengauss()
    }

    /// Whether a promotion begins a new timeline. Where it does not, the server tells its records' checksums.
    pub(crate) fn has_timelines(self) -> bool {
        !self.is_opengauss()
    }

    pub(crate) fn streams_from_standby(self) -> bool {
        !matches!(self, Self::Postgres { major: ..16 })
    }

    /// Whether a standby creates and drops slots, rather than holding copies of its primary's.
    pub(crate) fn standby_has_own_slots(self) -> bool {
        !self.is_opengauss()
    }

    pub(crate) fn streams_truncates(self) -> bool {
        !matches!(self, Self::OpenGauss { major: ..6 } | Self::Postgres { major: ..11 })
    }

    pub(crate) fn streams_partition_truncates(self) -> bool {
        !self.is_opengauss()
    }

    /// Whether a published table's updates and deletes fail while its replica identity has a generated
    /// column that the publication does not send.
    pub(crate) fn must_publish_generated(self) -> bool {
        matches!(self, Self::Postgres { major: 18.. })
    }

    /// The role attribute that exempts from row-level security.
    pub(crate) fn right_to_all_rows(self) -> &'static str {
        if self.is_opengauss() { "SYSADMIN" } else { "BYPASSRLS" }
    }

    /// Why the server cannot be followed with this plugin.
    pub(crate) fn refusal_of(self, plugin: Plugin) -> Option<String> {
        match (self, plugin) {
            (Self::Postgres { .. }, Plugin::Mppdb | Plugin::MppdbParallel { .. }) => Some(
                "mppdb_decoding exists only on openGauss. Set decoding.plugin.name = pgoutput".to_owned(),
            ),
            (Self::OpenGauss { .. }, Plugin::Wal2json | Plugin::Decoderbufs) => Some(format!(
                "{} does not tell the commit sequence number that an exact hand-over needs on openGauss. \
                 Set decoding.plugin.name to pgoutput or mppdb_decoding",
                plugin.name(),
            )),
            _ => None,
        }
    }
}

/// The first release number in a version string such as `(openGauss-lite 6.0.2 build …)`.
pub(super) fn major_version(version: &str) -> Option<u32> {
    let own = version.find("openGauss").map_or(version, |at| &version[at..]);
    own.split(' ').find_map(|word| word.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok())
}

/// Quotes a name for SQL.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Quotes a value for SQL. Every connection pins `standard_conforming_strings`, so a backslash is
/// an ordinary character.
pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_major_version() {
        for (version, major) in [
            ("PostgreSQL 15.4 (Debian 15.4-1) on x86_64", 15),
            ("PostgreSQL 18beta1 on aarch64", 18),
            ("(openGauss-lite 6.0.2 build ) compiled at 2026-12-25", 6),
            ("PostgreSQL 9.2.4 (openGauss 5.0.0 build a07d57c3)", 5),
            ("(MogDB 3.0.4 build cc068866)", 3),
        ] {
            assert_eq!(major_version(version), Some(major), "{version}");
        }
    }

    #[test]
    fn quotes_are_doubled() {
        assert_eq!(quote_identifier(r#"a"b"#), r#""a""b""#);
        assert_eq!(quote_literal(r"it's \"), r"'it''s \'");
    }
}
