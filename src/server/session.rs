//! Pins the settings of a new session, and learns about its server, in one round trip.

use std::fmt::Write;
use std::time::Duration;

use super::dialect::{Dialect, major_version, quote_literal};
use super::dolphin::Dolphin;
use super::protocol::Greeting;
use super::wire::Wire;
use crate::model::{Error, Result};

/// Settings that every server has.
const PINNED: [(&str, &str); 9] = [
    ("statement_timeout", "0"),
    ("DateStyle", "ISO,MDY"),
    // The POSIX spelling needs no zone files on the server.
    ("TimeZone", "UTC0"),
    ("IntervalStyle", "postgres"),
    ("extra_float_digits", "3"),
    ("bytea_output", "hex"),
    ("lc_monetary", "C"),
    ("standard_conforming_strings", "on"),
    ("quote_all_identifiers", "off"),
];

/// Settings that only some servers have, and that 0 turns off.
const TURNED_OFF: &str = "'idle_in_transaction_session_timeout', 'idle_session_timeout', \
    'transaction_timeout', 'lock_timeout', 'session_timeout', 'enable_ignore_case_in_dquotes'";

/// openGauss's list of compatibility switches. Those that change how numbers print are taken out;
/// the others say what the database's own SQL means, and stay.
const BEHAVIOR: &str = "behavior_compat_options";
const PRINTING_BEHAVIORS: [&str; 3] =
    ["display_leading_zero", "hide_tailing_zero", "truncate_numeric_tail_zero"];

#[derive(Clone, Debug)]
pub struct Session {
    pub dialect: Dialect,
    /// What `version()` says.
    pub version: String,
    pub dolphin: Option<Dolphin>,
    pub server_encoding: String,
    pub is_standby: bool,
    /// Whether the process that greeted us is not the one that runs our queries.
    pub is_pooled: bool,
    /// The process id; on openGauss the session id, since its thread pool shares threads.
    pub backend: u64,
    /// How long a walsender waits for a status update.
    pub sender_timeout: Option<Duration>,
    pinned: Vec<(String, String)>,
}

impl Session {
    pub async fn begin(wire: &mut Wire, greeting: &Greeting, needs_boolean_letters: bool) -> Result<Self> {
        let parameter = |name| greeting.parameters.get(name).map_or("", String::as_str);
        // openGauss has reported this version since it was forked.
        let is_opengauss = parameter("server_version").starts_with("9.2");
        let mut pinned: Vec<_> = PINNED.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        if !parameter(BEHAVIOR).is_empty() {
            pinned.push((BEHAVIOR.to_owned(), without_printing_behaviors(parameter(BEHAVIOR))));
        }

        let records = wire.ask(&opening_query(&pinned, is_opengauss)).await?;
        let (facts, turned_off) =
            records.split_first().ok_or_else(|| Error::fatal("the server did not describe itself"))?;
        for record in turned_off {
            pinned.push((record.text(0)?.to_owned(), "0".to_owned()));
        }
        let dolphin = match facts.optional(4) {
            Some(_) if is_opengauss => Some(Dolphin::pin(wire, &mut pinned, needs_boolean_letters).await?),
            _ => None,
        };
        let version = facts.text(0)?;
        let major = major_version(version)
            .ok_or_else(|| Error::fatal(format!("the server's version {version:?} has no number")))?;
        let sender_timeout = facts.optional(3).and_then(|millis| millis.parse().ok()).filter(|&ms| ms > 0);
        let backend: u64 = facts.parse(2)?;
        // A pooler makes up the key for cancelling, where PostgreSQL's starts with the process id.
        let greeter = greeting.backend_key.first_chunk().map(|pid| u64::from(u32::from_be_bytes(*pid)));
        Ok(Self {
            is_pooled: !is_opengauss && greeter.is_some_and(|greeter| greeter != backend),
            dialect: if is_opengauss { Dialect::OpenGauss { major } } else { Dialect::Postgres { major } },
            version: version.to_owned(),
            dolphin,
            server_encoding: parameter("server_encoding").to_owned(),
            is_standby: facts.flag(1)?,
            backend,
            sender_timeout: sender_timeout.map(Duration::from_millis),
            pinned,
        })
    }

    /// Another session on the same server, started with [`startup_options`](Self::startup_options).
    pub fn for_backend(&self, backend: u64) -> Self {
        Self { backend, ..self.clone() }
    }

    /// The same settings, as the `options` parameter of a start-up packet.
    pub fn startup_options(&self) -> String {
        self.pinned.iter().map(|(name, value)| format!("-c {name}={value}")).collect::<Vec<_>>().join(" ")
    }
}

fn opening_query(pinned: &[(String, String)], is_opengauss: bool) -> String {
    let (backend, sender_timeout) = match is_opengauss {
        true => ("pg_current_sessid", "logical_sender_timeout"),
        false => ("pg_backend_pid", "wal_sender_timeout"),
    };
    let mut sql = String::new();
    for (name, value) in pinned {
        let _ = write!(sql, "SET {name} = {}; ", quote_literal(value));
    }
    sql + &format!(
        "SELECT pg_catalog.version(), pg_catalog.pg_is_in_recovery(), pg_catalog.{backend}(), \
           (SELECT setting FROM pg_catalog.pg_settings WHERE name = '{sender_timeout}'), \
           (SELECT extname FROM pg_catalog.pg_extension WHERE extname = 'dolphin'); \
         SELECT name, pg_catalog.set_config(name, '0', false) FROM pg_catalog.pg_settings \
         WHERE name IN ({TURNED_OFF})"
    )
}

fn without_printing_behaviors(list: &str) -> String {
    let prints = |name: &str| PRINTING_BEHAVIORS.iter().any(|printing| printing.eq_ignore_ascii_case(name));
    list.split(',').map(str::trim).filter(|name| !prints(name)).collect::<Vec<_>>().join(",")
}
