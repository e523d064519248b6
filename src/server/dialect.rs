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

    /// Whether a session that joins a snapshot keeps its rows from being removed.
    pub(crate) fn keeps_joined_snapshots(self) -> bool {
        !self.is_opengauss()
    }

    /// On a standby of openGauss 5.0, a snapshot misses rows that the primary changes meanwhile.
    pub(crate) fn standby_keeps_snapshots(self) -> bool {
        !matches!(self, Self::OpenGauss { major: ..6 })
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

    /// Whether a transaction is streamed past its first DDL. See [`CutShort`](super::CutShort).
    pub(crate) fn streams_past_ddl(self) -> bool {
        !matches!(self, Self::OpenGauss { major: ..6 })
    }

    pub(crate) fn streams_partition_truncates(self) -> bool {
        !self.is_opengauss()
    }

    /// Whether the plugin can [overlook](super::Overlooked) DDL. Parallel decoding reads the catalog in another way.
    pub(crate) fn overlooks_ddl(self, plugin: Plugin) -> bool {
        self.is_opengauss() && !matches!(plugin, Plugin::MppdbParallel { workers: 2.. })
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

/// Why a server with this version string cannot be a source. Other products number their releases in their own way.
pub(super) fn refusal_of_release(version: &str) -> Option<String> {
    let (product, oldest) = if version.contains("openGauss") {
        ("openGauss", (3, 1))
    } else if version.starts_with("PostgreSQL") && !version.starts_with("PostgreSQL 9.2") {
        ("PostgreSQL", (10, 0))
    } else {
        return None;
    };
    let release = version[version.find(product)?..].split(' ').nth(1)?;
    let mut numbers = release.split('.').map(|number| number.parse::<u32>().ok());
    ((numbers.next()??, numbers.next()??) < oldest).then(|| {
        format!(
            "the source is {product} {release}, whose change stream cannot be matched exactly with a snapshot. \
             Upgrade it to {}.{} or later",
            oldest.0, oldest.1,
        )
    })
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
    fn refuses_only_releases_that_are_known_to_be_too_old() {
        for (version, is_refused) in [
            ("(openGauss 3.0.6 build 1)", true),
            ("PostgreSQL 9.2.4 (openGauss 2.1.0 build 590b0f8e)", true),
            ("PostgreSQL 9.6.24 on x86_64", true),
            ("(openGauss-lite 3.1.0 build 1)", false),
            ("(openGauss-lite 7.0.0-RC1 build )", false),
            ("PostgreSQL 10.23 on x86_64", false),
            ("PostgreSQL 18beta1 on aarch64", false),
            ("PostgreSQL 9.2.4 (GaussDB Kernel V500R002C10 build 1)", false),
        ] {
            assert_eq!(refusal_of_release(version).is_some(), is_refused, "{version}");
        }
    }

    #[test]
    fn quotes_are_doubled() {
        assert_eq!(quote_identifier(r#"a"b"#), r#""a""b""#);
        assert_eq!(quote_literal(r"it's \"), r"'it''s \'");
    }
}
