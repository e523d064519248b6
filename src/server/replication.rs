//! A replication connection, up to the start of streaming.

use std::time::{Duration, Instant};

use super::connect::{log_in, within_timeout};
use super::connection::Connection;
use super::dialect::{Dialect, quote_identifier, quote_literal};
use super::link::Link;
use super::protocol::{Progress, Record};
use super::session::Session;
use super::stream::ReplicationStream;
use super::watchdog::{Duty, Watchdog};
use crate::coordinator::Anchor;
use crate::decode::{Charset, Decoder, DecoderSetup, Plugin};
use crate::job::{Endpoint, Host};
use crate::model::{Error, ErrorKind, Lsn, Result};

/// How openGauss's thread pool turns replication away from the SQL port, before any password is asked.
const WRONG_PORT: &str = "22023";

/// The answer to `IDENTIFY_SYSTEM`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SystemIdentity {
    /// The same on a primary and its standbys.
    pub system_id: String,
    /// Rises with each promotion on PostgreSQL, and never on openGauss.
    pub timeline: u32,
}

/// How long a slot lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotKind {
    /// Until it is dropped. From PostgreSQL 17 on it is a failover slot.
    Permanent,
    /// As long as the connection. openGauss has none.
    Temporary,
}

/// A slot that has just been created.
#[derive(Clone, Debug)]
pub struct NewSlot {
    /// The slot holds every commit from here on.
    pub consistent_point: Lsn,
    /// Can be imported until the connection's next command. `None` on openGauss, whose exported
    /// snapshot is not an exact cut.
    pub snapshot: Option<String>,
}

/// A logical replication connection.
pub struct Replication {
    link: Link,
    endpoint: Endpoint,
    /// Of the SQL connection that this one was opened beside, but with our own backend.
    session: Session,
    encoding: String,
    last_used: Instant,
}

impl Replication {
    /// Connects to the same host as `via`. With `raw_encoding` text arrives in the database's encoding.
    pub async fn open(via: &Connection, raw_encoding: bool) -> Result<Self> {
        let encoding = if raw_encoding { via.server_encoding() } else { "UTF8" };
        Self::connect(via.endpoint(), &via.session, encoding).await
    }

    async fn connect(endpoint: &Endpoint, session: &Session, encoding: &str) -> Result<Self> {
        let sql_host = &endpoint.hosts[0];
        let at = |port| Self::connect_to(endpoint, Host { port, ..sql_host.clone() }, session, encoding);
        if let Some(port) = endpoint.replication_port {
            return at(port).await;
        }
        match (at(sql_host.port).await, sql_host.port.checked_add(1)) {
            (Err(error), Some(ha_port)) if session.dialect.is_opengauss() && is_wrong_port(&error) => {
                at(ha_port).await.map_err(|error| {
                    error
                        .advise("With the thread pool on, replication uses the HA port: see replication.port")
                })
            }
            (outcome, _) => outcome,
        }
    }

    async fn connect_to(endpoint: &Endpoint, host: Host, session: &Session, encoding: &str) -> Result<Self> {
        // On openGauss a lesser notice would end the login early.
        // Dolphin may warn as it loads, and a walsender follows any warning with a ReadyForQuery out of turn.
        let messages = if session.dolphin.is_some() { "error" } else { "warning" };
        let options = format!("{} -c client_min_messages={messages}", session.startup_options());
        let parameters = [("replication", "database"), ("client_encoding", encoding), ("options", &options)];
        let attempt = async {
            let (mut wire, greeting) = log_in(endpoint, &host, &parameters).await?;
            wire.echoes_notices = session.dialect.is_opengauss();
            if session.is_pooled {
                // One that ignores the parameter gives us an ordinary session.
                wire.ask("IDENTIFY_SYSTEM").await?;
            }
            // openGauss's backend key holds a slot number, not the id that its views show.
            // And it sends warnings in the stream, which may tell of lost changes, only if the session asks.
            let opening = "SELECT pg_catalog.pg_backend_pid(), \
                           pg_catalog.set_config('client_min_messages', 'warning', false)";
            let records = wire.ask(opening).await?;
            let backend = only(records)?.parse(0)?;
            let watchdog = Watchdog::new(endpoint, session.dialect, backend, Duty::ReplicationCommand);
            Ok(Self {
                link: Link::new(wire, watchdog, endpoint, host.clone(), greeting.backend_key),
                endpoint: endpoint.clone(),
                session: session.for_backend(backend),
                encoding: encoding.to_owned(),
                last_used: Instant::now(),
            })
        };
        let outcome = within_timeout(endpoint, &host, attempt).await;
        outcome.map_err(|error| blame_pooler(error, session).context("replication"))
    }

    /// The walsender's `pid` in the server's views.
    pub fn backend_pid(&self) -> u64 {
        self.session.backend
    }

    /// A decoder for what the plugin sends on this server.
    pub(crate) fn decoder(&self, plugin: Plugin, charset: Charset, publication: String) -> Box<dyn Decoder> {
        plugin.decoder(DecoderSetup { opengauss: self.session.dialect.is_opengauss(), charset, publication })
    }

    /// Asks which cluster this is and where its WAL ends.
    pub async fn identify(&mut self) -> Result<SystemIdentity> {
        let record = only(self.command("IDENTIFY_SYSTEM", Progress::Ready).await?)?;
        let system_id = record.text(0)?.to_owned();
        Ok(SystemIdentity { system_id, timeline: record.parse(1)? })
    }

    /// Where the server's history left `earlier` on its way to `current`; `None` if it never was on it.
    pub async fn timeline_end(&mut self, earlier: u32, current: u32) -> Result<Option<Lsn>> {
        if earlier > current {
            return Ok(None);
        }
        let record = only(self.command(&format!("TIMELINE_HISTORY {current}"), Progress::Ready).await?)?;
        let mut switches = record.text(1)?.lines().filter_map(|line| {
            let mut fields = line.split_whitespace();
            Some((fields.next()?.parse::<u32>().ok()?, fields.next()?.parse().ok()?))
        });
        Ok(switches.find(|&(timeline, _)| timeline == earlier).map(|(_, end)| end))
    }

    /// On openGauss, the checksum of the record that starts at `position`, and the newest record.
    pub(super) async fn checksums(&mut self, position: Lsn) -> Result<(Option<u32>, Option<Anchor>)> {
        let record = only(self.command(&format!("IDENTIFY_CONSISTENCE {position}"), Progress::Ready).await?)?;
        let (newest, crc) = (record.parse(1)?, checksum(record.text(2)?)?);
        Ok((checksum(record.text(0)?)?, crc.map(|crc| Anchor { position: newest, crc: Some(crc) })))
    }

    /// Creates a slot. The server first waits for every transaction that has written and is still open.
    pub async fn create_slot(&mut self, name: &str, plugin: &str, kind: SlotKind) -> Result<NewSlot> {
        let Session { dialect, is_standby, .. } = self.session;
        let command = create_slot_command(dialect, is_standby, name, plugin, kind)?;
        let record = only(self.command(&command, Progress::Ready).await?)?;
        let snapshot = record.optional(2).filter(|_| !dialect.is_opengauss()).map(str::to_owned);
        Ok(NewSlot { consistent_point: record.parse(1)?, snapshot })
    }

    /// Has the server pass on what its decoder notes, as a [`DryRun`](super::DryRun) needs.
    pub(crate) async fn trace(&mut self) -> Result<()> {
        self.command("SET client_min_messages = debug3", Progress::Ready).await.map(drop)
    }

    /// Streams the slot's commits from `from` on, with these plugin options. Status updates go out every
    /// `status_interval`, or more often if the server's timeout or ours calls for it.
    pub async fn start(
        mut self,
        slot: &str,
        from: Lsn,
        options: &[(&str, String)],
        status_interval: Duration,
    ) -> Result<ReplicationStream> {
        let command = start_command(slot, from, options);
        // The server would read our UTF-8 as its own encoding, and then match no name.
        if !command.is_ascii() && !matches!(&*self.encoding, "UTF8" | "SQL_ASCII") {
            return Err(Error::invalid_job(format!(
                "in a {} database the plugin's options must be ASCII: {command}",
                self.encoding
            )));
        }
        self.command(&command, Progress::CopyBoth).await?;
        let Session { dialect, backend, sender_timeout, .. } = self.session;
        let shortest_timeout = sender_timeout.unwrap_or(Duration::MAX).min(self.endpoint.timeout);
        let watchdog = Watchdog::new(&self.endpoint, dialect, backend, Duty::Streaming);
        let interval = status_interval.min(shortest_timeout / 4);
        Ok(ReplicationStream::new(self.link.into_wire(), dialect, watchdog, interval))
    }

    async fn command(&mut self, command: &str, goal: Progress) -> Result<Vec<Record>> {
        // openGauss hangs up on a walsender that gets no command. There the session holds nothing we need.
        let expiring = self.session.sender_timeout.is_some_and(|limit| self.last_used.elapsed() > limit / 2);
        if expiring && self.session.dialect.is_opengauss() {
            *self = Self::connect(&self.endpoint, &self.session, &self.encoding).await?;
        }
        let reply = self.link.run(command, goal).await;
        self.last_used = Instant::now();
        Ok(reply?.records)
    }
}

fn blame_pooler(error: Error, session: &Session) -> Error {
    const SYNTAX_ERROR: &str = "42601";
    let is_refused = error.to_string().contains("unsupported startup parameter")
        || (session.is_pooled && error.sqlstate() == Some(SYNTAX_ERROR));
    if !is_refused {
        return error;
    }
    error.with_kind(ErrorKind::InvalidJob).advise(
        "The connection goes through a pooler, such as PgBouncer, that does not pass replication on. \
         Put the database's own host and port in the URL",
    )
}

fn is_wrong_port(error: &Error) -> bool {
    error.sqlstate() == Some(WRONG_PORT) && error.to_string().contains("HA port")
}

/// For a record that it lacks the server says 0, or 1 while a standby is connected.
fn checksum(hex: &str) -> Result<Option<u32>> {
    let crc = u32::from_str_radix(hex, 16);
    let crc = crc.map_err(|_| Error::fatal(format!("the server gave {hex:?} as a record's checksum")))?;
    Ok((crc > 1).then_some(crc))
}

fn only(mut records: Vec<Record>) -> Result<Record> {
    records.pop().ok_or_else(|| Error::fatal("the server answered a replication command without a row"))
}

fn create_slot_command(
    dialect: Dialect,
    is_standby: bool,
    name: &str,
    plugin: &str,
    kind: SlotKind,
) -> Result<String> {
    let options = match (dialect, kind) {
        (Dialect::OpenGauss { .. }, SlotKind::Temporary) => {
            return Err(Error::fatal("openGauss has no temporary replication slots"));
        }
        (Dialect::OpenGauss { .. }, SlotKind::Permanent) => "",
        (Dialect::Postgres { major: 17.. }, SlotKind::Permanent) if !is_standby => {
            " (SNAPSHOT 'export', FAILOVER true)"
        }
        (Dialect::Postgres { major: 15.. }, _) => " (SNAPSHOT 'export')",
        (Dialect::Postgres { .. }, _) => " EXPORT_SNAPSHOT",
    };
    let lifetime = if kind == SlotKind::Temporary { " TEMPORARY" } else { "" };
    let (name, plugin) = (quote_identifier(name), quote_identifier(plugin));
    Ok(format!("CREATE_REPLICATION_SLOT {name}{lifetime} LOGICAL {plugin}{options}"))
}

fn start_command(slot: &str, from: Lsn, options: &[(&str, String)]) -> String {
    let command = format!("START_REPLICATION SLOT {} LOGICAL {from}", quote_identifier(slot));
    let options: Vec<_> = options
        .iter()
        .map(|(name, value)| format!("{} {}", quote_identifier(name), quote_literal(value)))
        .collect();
    if options.is_empty() { command } else { format!("{command} ({})", options.join(", ")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_release_gets_the_slot_syntax_it_knows() {
        use SlotKind::{Permanent, Temporary};
        for (major, is_standby, kind, expected) in [
            (10, false, Temporary, r#" TEMPORARY LOGICAL "p" EXPORT_SNAPSHOT"#),
            (16, false, Permanent, r#" LOGICAL "p" (SNAPSHOT 'export')"#),
            (17, false, Permanent, r#" LOGICAL "p" (SNAPSHOT 'export', FAILOVER true)"#),
            (17, true, Permanent, r#" LOGICAL "p" (SNAPSHOT 'export')"#),
            (18, false, Temporary, r#" TEMPORARY LOGICAL "p" (SNAPSHOT 'export')"#),
        ] {
            let command = create_slot_command(Dialect::Postgres { major }, is_standby, "s", "p", kind);
            assert_eq!(command.unwrap(), format!(r#"CREATE_REPLICATION_SLOT "s"{expected}"#));
        }
    }
}
