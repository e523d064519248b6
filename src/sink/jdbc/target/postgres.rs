//! The connection to PostgreSQL or openGauss, and its catalog.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Profile, Target, TargetColumn, TargetName, TargetTable, Visitor};
use crate::decode::copy_row;
use crate::job::{Endpoint, JdbcSink};
use crate::model::{BatchBuilder, ChangeKind, Column, ColumnType, Error, Result, Table, TableName};
use crate::server::{self, Connection, Record, quote_identifier, quote_literal};
use crate::sink::jdbc::dialect::Dialect;
use crate::sink::jdbc::dialect::opengauss::OpenGauss;
use crate::sink::jdbc::dialect::postgres::Postgres;
use crate::sink::jdbc::value::Empty;

/// A commit must be durable before the source forgets its changes, and the locks of a session whose
/// client has vanished must not hold up its successor for hours.
const SETTINGS: &str = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; \
    SET tcp_keepalives_count = 3; \
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

const TYPES: &str = "SELECT typname FROM pg_catalog.pg_type \
    WHERE typtype IN ('b', 'r', 'm') AND pg_catalog.pg_type_is_visible(oid)";

struct Client {
    connection: Connection,
    profile: Profile,
    columns_query: String,
}

pub async fn connect(endpoint: &Endpoint, options: &JdbcSink) -> Result<Box<dyn Target>> {
    let mut connection = Connection::open(endpoint).await?;
    connection.execute(SETTINGS).await?;
    let own = Facts::read(&mut connection).await?;
    // Host names prove nothing, and mistaking the source for another database could empty it.
    let source = match &options.source {
        Some(source) if own.is_mode_a || source.database == endpoint.database => {
            Some(Facts::read(&mut Connection::open(source).await?).await?)
        }
        _ => None,
    };
    let types = connection.query(TYPES, &[]).await?;
    let types = types.iter().filter_map(|record| record.optional(0)).map(str::to_owned).collect();
    let (dialect, generated, identity): (Arc<dyn Dialect>, _, _) = match connection.dialect() {
        server::Dialect::OpenGauss { .. } => {
            let has_shorter_strings =
                own.is_mode_a && !source.as_ref().is_some_and(|source| source.is_mode_a);
            let empty = if options.empty_as_null { Empty::Null } else { Empty::Refused };
            let empty = if own.is_mode_a { empty } else { Empty::Kept };
            (Arc::new(OpenGauss { types, has_shorter_strings, empty }), "d.adgencol = 's'", "false")
        }
        server::Dialect::Postgres { major } => {
            let generated = if major < 12 { "false" } else { "a.attgenerated <> ''" };
            (Arc::new(Postgres { types }), generated, "a.attidentity <> ''")
        }
    };
    let columns_query = include_str!("../../../../sql/target/columns.sql");
    let columns_query = columns_query.replace("{generated}", generated).replace("{identity}", identity);
    let is_source = source.is_some_and(|source| source.identity == own.identity);
    let profile = Profile { dialect, is_source, default_schema: own.schema };
    Ok(Box::new(Client { connection, profile, columns_query }))
}

struct Facts {
    schema: String,
    is_mode_a: bool,
    identity: String,
}

impl Facts {
    async fn read(connection: &mut Connection) -> Result<Self> {
        let sql =
            "SELECT current_schema(), '' IS NULL, current_database() || pg_postmaster_start_time()::text";
        let record = connection.query_one(sql, &[]).await?;
        let schema = record.optional(0).unwrap_or("public").to_owned();
        Ok(Self { schema, is_mode_a: record.flag(1)?, identity: record.text(2)?.to_owned() })
    }
}

#[async_trait]
impl Target for Client {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn copier(&mut self) -> Option<&mut Connection> {
        Some(&mut self.connection)
    }

    async fn execute(&mut self, sql: &str) -> Result<u64> {
        self.connection.execute(sql).await
    }

    async fn query(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        let records = self.connection.query(sql, &[]).await?;
        let fields = |record: &Record| record.fields().map(|field| field.unwrap_or("").to_owned()).collect();
        Ok(records.iter().map(fields).collect())
    }

    async fn scan(
        &mut self,
        table: &TargetName,
        columns: &[&TargetColumn],
        visit: Visitor<'_>,
    ) -> Result<()> {
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        scan_copy(&mut self.connection, &self.profile.dialect.table(table), &names, visit).await
    }

    async fn describe(&mut self, name: &TargetName) -> Result<Option<TargetTable>> {
        let sql = include_str!("../../../../sql/target/table.sql");
        let found = self.connection.query(sql, &[&name.schema, &name.table]).await?;
        let Some(record) = found.first() else { return Ok(None) };
        let (oid, is_referenced) = (record.text(0)?, record.flag(2)?);
        let mut table = TargetTable {
            name: name.clone(),
            can_truncate: record.flag(1)? && !is_referenced,
            is_referenced,
            is_linked: is_referenced || record.flag(3)?,
            cascades: record.flag(4)?,
            ..TargetTable::default()
        };
        let columns = self.connection.query(&self.columns_query, &[oid]).await?;
        table.columns = columns.iter().map(column).collect::<Result<_>>()?;
        let sql = include_str!("../../../../sql/target/unique.sql");
        let parts = self.connection.query(sql, &[oid]).await?;
        for index in parts.chunk_by(|left, right| left.optional(0) == right.optional(0)) {
            table.unique.push(table.places(index.iter().map(|part| part.optional(1).unwrap_or(""))));
        }
        Ok(Some(table))
    }

    async fn create_table(&mut self, name: &TargetName, definition: &str) -> Result<()> {
        // `IF NOT EXISTS` would need the right to create schemas even where there is one.
        let schema = quote_literal(&name.schema);
        if self
            .query(&format!("SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = {schema}"))
            .await?
            .is_empty()
        {
            self.execute(&format!("CREATE SCHEMA {}", quote_identifier(&name.schema))).await?;
        }
        self.execute(&format!("CREATE TABLE {} ({definition})", self.dialect().table(name))).await.map(drop)
    }

    async fn check_create(&mut self, name: &TargetName) -> Result<()> {
        let sql = "SELECT coalesce(\
              (SELECT has_schema_privilege(oid, 'CREATE') FROM pg_catalog.pg_namespace WHERE nspname = $1), \
              has_database_privilege(current_database(), 'CREATE'))";
        if self.connection.query_one(sql, &[&name.schema]).await?.flag(0)? {
            return Ok(());
        }
        let (schema, user) =
            (quote_identifier(&name.schema), quote_identifier(&self.connection.endpoint().user));
        Err(Error::invalid_job(format!(
            "the sink's user may not create it. Create the schema if it is missing, and run: \
             GRANT USAGE, CREATE ON SCHEMA {schema} TO {user};"
        )))
    }
}

fn column(record: &Record) -> Result<TargetColumn> {
    let mut ty = ColumnType::new(record.text(3)?, record.parse(4)?);
    if let Some(delimiter) = record.optional(5).and_then(|text| text.bytes().next()) {
        ty = ty.into_array(delimiter);
    }
    Ok(TargetColumn {
        cast: record.text(2)?.to_owned(),
        is_generated: record.flag(6)?,
        is_computed: record.flag(7)?,
        ..TargetColumn::new(record.text(0)?, ty, record.text(1)?)
    })
}

/// Reads these columns of every row of `relation`, which is what follows `FROM`.
pub async fn scan_copy(
    connection: &mut Connection,
    relation: &str,
    columns: &[&str],
    visit: Visitor<'_>,
) -> Result<()> {
    let names: Vec<_> = columns.iter().map(|name| quote_identifier(name)).collect();
    let texts = columns.iter().map(|name| Column::new(name, ColumnType::new("text", -1)));
    let table = Arc::new(Table::new(TableName::new("", "", relation), texts.collect(), Vec::new()));
    let mut copy =
        connection.copy_out(&format!("COPY (SELECT {} FROM {relation}) TO STDOUT", names.join(", "))).await?;
    let mut builder = BatchBuilder::default();
    while copy.fill().await? {
        while let Some(line) = copy.next_buffered()? {
            let row = copy_row(line, columns.len(), &mut builder)?;
            builder.push(ChangeKind::Insert, &table, 0, None, Some(row));
        }
        let (batch, mut values) = (builder.finish()?, Vec::new());
        for row in batch.changes().filter_map(|change| change.after()) {
            values.clear();
            values.extend(row.datums());
            visit(&values);
        }
    }
    Ok(())
}
