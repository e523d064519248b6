//! The connection to MySQL or MariaDB, and its catalog.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use mysql_async::prelude::Queryable;
use mysql_async::{ClientIdentity, Conn, DriverError, OptsBuilder, Row, SslOpts, Value};

use super::mysql_error::translate;
use super::{Profile, Target, TargetColumn, TargetName, TargetTable, Visitor};
use crate::job::{Endpoint, Host, SslMode, TlsOptions};
use crate::model::{Datum, Error, Result, Spelling};
use crate::server::quote_literal;
use crate::sink::jdbc::catalog::{PrimaryKey, Stamp, Trigger};
use crate::sink::jdbc::dialect::Dialect;
use crate::sink::jdbc::dialect::mysql::{MySql, enum_labels, mysql_type};
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::shard::COLUMN;
use crate::sink::jdbc::sqlstate::LIMIT_EXCEEDED;

/// Strict mode makes a value that does not fit an error. Foreign keys are off, as on MySQL's own
/// loads: a snapshot arrives table by table, and the source sends what its cascades did.
const SETTINGS: &str = "SET NAMES utf8mb4; \
    SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_BACKSLASH_ESCAPES,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION', \
      time_zone = '+00:00', foreign_key_checks = 0, autocommit = 1, sql_safe_updates = 0, \
      sql_select_limit = DEFAULT, wait_timeout = 2147483, net_write_timeout = 3600; \
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED";

/// Keys must differ wherever the source's do: by case, and if possible by trailing spaces.
const FACTS: &str = "SELECT @@max_allowed_packet, COLLATION_NAME FROM information_schema.COLLATIONS \
    WHERE COLLATION_NAME IN ('utf8mb4_0900_bin', 'utf8mb4_nopad_bin', 'utf8mb4_bin') \
    ORDER BY COLLATION_NAME = 'utf8mb4_bin' LIMIT 1";

/// The warning that `information_schema` has left a table out.
const TABLE_SKIPPED: u16 = 1684;
const DDL_POLL: Duration = Duration::from_millis(20);
const DDL_POLLS: u32 = 1500;

struct Client {
    connection: Conn,
    profile: Profile,
    largest_statement: usize,
    address: String,
}

pub async fn connect(endpoint: &Endpoint) -> Result<Box<dyn Target>> {
    let host = endpoint.hosts.first().ok_or_else(|| Error::invalid_job("the URL names no host"))?;
    let attempt = async {
        let mut connection = log_in(endpoint, host).await?;
        connection.query_drop(SETTINGS).await?;
        let facts = connection.query_first::<Row, _>(FACTS).await?;
        Ok((connection, facts.as_ref().map(texts).unwrap_or_default()))
    };
    let outcome = match tokio::time::timeout(endpoint.timeout, attempt).await {
        Ok(outcome) => outcome.map_err(translate),
        Err(_) => Err(Error::transient(format!("no answer within {:?}", endpoint.timeout))),
    };
    let (connection, facts) =
        outcome.map_err(|error| error.context(format_args!("{}:{}", host.name, host.port)))?;
    let [packet, collation] = fields(&facts)?;
    let profile = Profile {
        dialect: Arc::new(MySql),
        default_schema: endpoint.database.clone(),
        is_source: false,
        table_options: format!(" ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = {collation}"),
    };
    let largest_statement = packet.parse::<usize>().map_err(Error::fatal)?.saturating_sub(2);
    let address = format!("{}:{}", host.name, host.port);
    Ok(Box::new(Client { connection, profile, largest_statement, address }))
}

async fn log_in(endpoint: &Endpoint, host: &Host) -> mysql_async::Result<Conn> {
    let plain = OptsBuilder::default()
        .ip_or_hostname(&host.name)
        .tcp_port(host.port)
        .prefer_socket(false)
        .user(Some(&endpoint.user))
        .pass(endpoint.password.as_ref().map(|password| password.expose()))
        .db_name(Some(&endpoint.database).filter(|name| !name.is_empty()))
        .tcp_keepalive(Some(endpoint.timeout))
        .client_found_rows(true);
    if endpoint.tls.mode == SslMode::Disable {
        return Conn::new(plain).await;
    }
    match Conn::new(plain.clone().ssl_opts(ssl(&endpoint.tls))).await {
        Err(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer))
            if endpoint.tls.mode == SslMode::Prefer =>
        {
            Conn::new(plain).await
        }
        outcome => outcome,
    }
}

fn ssl(tls: &TlsOptions) -> SslOpts {
    let roots: Vec<_> = match &tls.root_certificate {
        Some(path) if path.as_os_str() != "system" => vec![path.clone().into()],
        _ => rustls_native_certs::load_native_certs().certs.iter().map(|root| root.to_vec().into()).collect(),
    };
    let identity = tls.client_certificate.clone().zip(tls.client_key.clone());
    let verifies =
        matches!(tls.mode, SslMode::VerifyCa | SslMode::VerifyFull) || tls.root_certificate.is_some();
    SslOpts::default()
        .with_disable_built_in_roots(!roots.is_empty())
        .with_root_certs(roots)
        .with_client_identity(identity.map(|(chain, key)| ClientIdentity::new(chain.into(), key.into())))
        .with_danger_accept_invalid_certs(!verifies)
        .with_danger_skip_domain_validation(tls.mode != SslMode::VerifyFull)
}

impl Client {
    /// Why the last query passed over a table, if it did.
    async fn skipped_table(&mut self) -> mysql_async::Result<Option<String>> {
        if self.connection.get_warnings() == 0 {
            return Ok(None);
        }
        let warnings: Vec<(Value, u16, Vec<u8>)> = self.connection.query("SHOW WARNINGS").await?;
        let skipped = warnings.iter().find(|(_, code, _)| *code == TABLE_SKIPPED);
        Ok(skipped.map(|(.., message)| String::from_utf8_lossy(message).into()))
    }
}

#[async_trait]
impl Target for Client {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        // The server would close the connection instead of answering.
        if sql.len() > self.largest_statement {
            let message =
                format!("a statement of {} bytes exceeds the server's max_allowed_packet", sql.len());
            return Err(Error::fatal(message).with_sqlstate(LIMIT_EXCEEDED));
        }
        let all = async {
            let (mut results, mut found) = (self.connection.query_iter(sql).await?, 0);
            while results.columns().is_some() {
                found += results.affected_rows();
                while results.next().await?.is_some() {}
            }
            results.drop_result().await.map(|()| found)
        };
        all.await.map_err(translate)
    }

    /// To a session that holds any lock, the catalog shows nothing of a table while another session alters it.
    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        for poll in 0..DDL_POLLS {
            let rows = self.connection.query::<Row, _>(sql).await.map_err(translate)?;
            match self.skipped_table().await.map_err(translate)? {
                None => return Ok(rows.iter().map(texts).collect()),
                Some(warning) if poll == 0 => tracing::info!("waiting for the target's catalog: {warning}"),
                Some(_) => {}
            }
            tokio::time::sleep(DDL_POLL).await;
        }
        Err(Error::transient("another session is still altering a table of the target"))
    }

    async fn scan(&mut self, table: &str, columns: &[&TargetColumn], visit: Visitor<'_>) -> Result<()> {
        let values: Vec<_> = columns.iter().map(|column| readable(column)).collect();
        let sql = format!("SELECT {} FROM {table}", values.join(", "));
        let rows = self.connection.query_iter(sql).await.map_err(translate)?;
        rows.for_each_and_drop(|row: Row| visit(&datums(&row).collect::<Vec<_>>())).await.map_err(translate)
    }

    async fn describe(&mut self, name: &TargetName) -> Result<Option<TargetTable>> {
        let (schema, table) = (quote_literal(&name.schema), quote_literal(&name.table));
        let of_table = format!("WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}");
        let sql = format!(
            "SELECT ENGINE, (SELECT TRANSACTIONS FROM information_schema.ENGINES e WHERE e.ENGINE = t.ENGINE), \
               CREATE_TIME, TABLE_COLLATION \
             FROM information_schema.TABLES t {of_table}"
        );
        let Some(row) = self.query(&sql).await?.pop() else { return Ok(None) };
        let [engine, has_transactions, stamp, collation] = fields(&row)?;
        if has_transactions == "NO" {
            return Err(Error::invalid_job(format!(
                "{name} is stored by {engine}, which has no transactions. Run: ALTER TABLE {} ENGINE = InnoDB;",
                MySql.table(name)
            )));
        }
        let (stamp, collation) = (stamp.clone(), collation.clone());
        let mut table = TargetTable { name: name.clone(), stamp, collation, ..TargetTable::default() };
        let sql = format!(
            "SELECT COLUMN_NAME, COLUMN_TYPE, GENERATION_EXPRESSION, \
               COALESCE(COLUMN_DEFAULT, 'NULL') <> 'NULL' OR EXTRA <> '', IS_NULLABLE, COLLATION_NAME, COLUMN_COMMENT \
             FROM information_schema.COLUMNS {of_table} ORDER BY ORDINAL_POSITION"
        );
        for row in self.query(&sql).await? {
            let [name, declared, expression, has_default, is_nullable, collation, comment] = fields(&row)?;
            let column = TargetColumn::new(name, mysql_type(declared), declared);
            let (is_generated, is_computed) = (!expression.is_empty(), has_default == "1");
            table.columns.push(TargetColumn {
                is_generated,
                is_computed,
                is_required: is_nullable == "NO",
                collation: collation.clone(),
                comment: comment.clone(),
                labels: enum_labels(declared),
                ..column
            });
        }
        let sql = format!(
            "SELECT INDEX_NAME, COLUMN_NAME FROM information_schema.STATISTICS {of_table} AND NON_UNIQUE = 0 \
             ORDER BY INDEX_NAME"
        );
        for index in self.query(&sql).await?.chunk_by(|left, right| left.first() == right.first()) {
            let columns = index.iter().filter_map(|part| part.last());
            table.unique.push(table.places(columns.clone().map(String::as_str)));
            if let Some(name) = index[0].first().filter(|name| *name == "PRIMARY") {
                table.primary_key =
                    Some(PrimaryKey { name: name.clone(), columns: columns.cloned().collect() });
            }
        }
        let sql = format!(
            "SELECT TRIGGER_NAME FROM information_schema.TRIGGERS \
             WHERE EVENT_OBJECT_SCHEMA = {schema} AND EVENT_OBJECT_TABLE = {}",
            quote_literal(&name.table)
        );
        let trigger = |name| Trigger { name, fires_ordinarily: true, fires_on_replica: true };
        table.triggers = self.query(&sql).await?.into_iter().flatten().map(trigger).collect();
        Ok(Some(table))
    }

    async fn stamps(&mut self, names: &[&TargetName]) -> Result<Vec<Option<Stamp>>> {
        let mut stamps = vec![None; names.len()];
        // Only a test for equality spares MariaDB a look at every table.
        for chunk in Vec::from_iter(names.iter().enumerate()).chunks(100) {
            let sql = join(chunk, " UNION ALL ", |(index, name)| {
                let (schema, table) = (quote_literal(&name.schema), quote_literal(&name.table));
                let of_table = format!("WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}");
                format!(
                    "SELECT {index}, CREATE_TIME, \
                       (SELECT count(*) FROM information_schema.COLUMNS {of_table} AND COLUMN_NAME = '{COLUMN}') \
                     FROM information_schema.TABLES {of_table}"
                )
            });
            for row in self.query(&sql).await? {
                let [index, stamp, columns] = fields(&row)?;
                if let Some(place) = index.parse().ok().and_then(|index: usize| stamps.get_mut(index)) {
                    *place = Some(Stamp { stamp: stamp.clone(), has_shards: columns != "0" });
                }
            }
        }
        Ok(stamps)
    }

    async fn try_lock(&mut self, key: u32) -> Result<bool> {
        Ok(self.query(&format!("SELECT GET_LOCK('gauss_cdc_{key}', 0)")).await? == [["1"]])
    }

    async fn unlock(&mut self, key: u32) -> Result<()> {
        self.query(&format!("SELECT RELEASE_LOCK('gauss_cdc_{key}')")).await.map(drop)
    }

    /// A server's own ids differ on its replicas, and the address is what a failover keeps.
    async fn identity(&mut self) -> Result<String> {
        Ok(self.address.clone())
    }

    async fn check_alter(&mut self, name: &TargetName) -> Result<()> {
        // The server checks the right before it looks for the index.
        let table = MySql.table(name);
        match self.execute(&format!("ALTER TABLE {table} DROP INDEX gauss_cdc_no_such_index")).await {
            Err(error) if error.is_retryable() => Err(error),
            Err(error) if error.to_string().contains("denied") => {
                Err(error.advise(format_args!("Grant the sink's user ALTER on {table}")))
            }
            _ => Ok(()),
        }
    }

    async fn create_table(&mut self, name: &TargetName, definition: &str) -> Result<()> {
        let schema = quote_literal(&name.schema);
        let sql = format!("SELECT 1 FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = {schema}");
        if self.query(&sql).await?.is_empty() {
            self.execute(&format!("CREATE DATABASE {}", MySql.identifier(&name.schema))).await?;
        }
        let sql = format!("CREATE TABLE {} ({definition}){}", MySql.table(name), self.profile.table_options);
        self.execute(&sql).await.map(drop)
    }

    async fn check_create(&mut self, name: &TargetName) -> Result<()> {
        // Preparing a statement checks the rights to run it.
        match self.connection.prep(format!("CREATE TABLE {} (a int)", MySql.table(name))).await {
            Err(mysql_async::Error::Server(error)) if error.message.contains("denied") => {
                let schema = MySql.identifier(&name.schema);
                Err(Error::invalid_job(error.message)
                    .advise(format_args!("Grant the sink's user CREATE on {schema}.*")))
            }
            Ok(_) | Err(mysql_async::Error::Server(_)) => Ok(()),
            Err(error) => Err(translate(error)),
        }
    }
}

/// An expression that prints the column's value in full, and as PostgreSQL would.
fn readable(column: &TargetColumn) -> String {
    let name = MySql.identifier(&column.name);
    match column.ty.spelling {
        Spelling::Binary => format!("HEX({name})"),
        Spelling::Float4 => format!("{name} * 1e0"),
        Spelling::Integer | Spelling::Numeric => format!("{name} + 0"),
        _ if column.ty.name == "bit" => format!("LPAD(BIN({name}), {}, '0')", column.ty.modifier),
        _ => name,
    }
}

/// In the text protocol, every value is bytes or NULL.
fn datums(row: &Row) -> impl Iterator<Item = Datum<'_>> {
    (0..row.len()).map(|index| match row.as_ref(index) {
        Some(Value::Bytes(text)) => Datum::Text(text),
        _ => Datum::Null,
    })
}

fn texts(row: &Row) -> Vec<String> {
    let text = |datum| {
        if let Datum::Text(text) = datum { String::from_utf8_lossy(text).into() } else { String::new() }
    };
    datums(row).map(text).collect()
}

fn fields<const N: usize>(row: &[String]) -> Result<&[String; N]> {
    row.try_into().map_err(|_| Error::fatal("the server's catalog is not that of MySQL or MariaDB"))
}
