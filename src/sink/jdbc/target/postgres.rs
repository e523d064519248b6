//! The connection to PostgreSQL or openGauss, and its catalog.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Profile, Target, TargetColumn, TargetName, TargetTable, Visitor};
use crate::decode::copy_row;
use crate::job::{Endpoint, JdbcSink};
use crate::model::{Batch, BatchBuilder, ChangeKind, Column, ColumnType, Error, Result, Table, TableName};
use crate::server::{self, Connection, Record, quote_identifier, quote_literal};
use crate::sink::jdbc::admission::Admits;
use crate::sink::jdbc::catalog::{Stamp, Trigger};
use crate::sink::jdbc::dialect::Dialect;
use crate::sink::jdbc::dialect::dolphin::Dolphin;
use crate::sink::jdbc::dialect::opengauss::OpenGauss;
use crate::sink::jdbc::dialect::postgres::{Postgres, type_sql};
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::shard;
use crate::sink::jdbc::value::Empty;

/// A commit must be durable before the source forgets its changes, and the locks of a session whose
/// client has vanished must not hold up its successor for hours.
const SETTINGS: &str = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; \
    SET tcp_keepalives_count = 3; \
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off'";

const TYPES: &str = "SELECT typname FROM pg_catalog.pg_type \
    WHERE typtype IN ('b', 'r', 'm') AND pg_catalog.pg_type_is_visible(oid)";

/// The first key of the sink's advisory locks.
const LOCKS: i32 = i32::from_be_bytes(*b"gcdt");

struct Client {
    connection: Connection,
    profile: Profile,
    table_query: String,
    columns_query: String,
    /// A truncate also shows in the catalog, where no mark says whose it is.
    may_truncate: bool,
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
    let (dialect, generated, identity, folds): (Arc<dyn Dialect>, _, _, _) = match connection.dialect() {
        server::Dialect::OpenGauss { .. } => {
            let has_shorter_strings =
                own.is_mode_a && !source.as_ref().is_some_and(|source| source.is_mode_a);
            let empty = if options.empty_as_null { Empty::Null } else { Empty::Refused };
            let empty = if own.is_mode_a { empty } else { Empty::Kept };
            let dialect = OpenGauss { types, has_shorter_strings, empty };
            (
                if connection.dolphin().is_some() { Arc::new(Dolphin(dialect)) } else { Arc::new(dialect) },
                "d.adgencol = 's'",
                "'n'::text",
                "c.collname ~ '_ci$'",
            )
        }
        server::Dialect::Postgres { major } => {
            let generated = if major < 12 { "false" } else { "a.attgenerated <> ''" };
            let folds = if major < 12 { "false" } else { "NOT c.collisdeterministic" };
            (Arc::new(Postgres { types }), generated, "a.attidentity", folds)
        }
    };
    let columns_query = include_str!("../../../../sql/target/columns.sql");
    let columns_query = columns_query
        .replace("{generated}", generated)
        .replace("{identity}", identity)
        .replace("{folds}", folds);
    let may_get_heirs = matches!(connection.dialect(), server::Dialect::Postgres { .. }).to_string();
    let table_query =
        include_str!("../../../../sql/target/table.sql").replace("{may_get_heirs}", &may_get_heirs);
    let is_source = source.is_some_and(|source| source.identity == own.identity);
    let profile = Profile { dialect, is_source, default_schema: own.schema, table_options: String::new() };
    Ok(Box::new(Client {
        connection,
        profile,
        table_query,
        columns_query,
        may_truncate: !options.marks_writes,
    }))
}

/// The same on a physical standby, and different in any other cluster or database.
pub async fn identify(connection: &mut Connection) -> Result<String> {
    let cluster = crate::server::catalog::system_identifier(connection).await?.unwrap_or_default();
    let sql = "SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()";
    Ok(format!("{cluster}/{}", connection.query_one(sql, &[]).await?.text(0)?))
}

/// Whether two addresses lead to the very same database.
pub async fn is_same_database(one: &Endpoint, other: &Endpoint) -> Result<bool> {
    let one = Facts::read(&mut Connection::open(one).await?).await?;
    Ok(one.identity == Facts::read(&mut Connection::open(other).await?).await?.identity)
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

    async fn scan(&mut self, table: &str, columns: &[&TargetColumn], visit: Visitor<'_>) -> Result<()> {
        let columns = columns.iter().map(|column| Column::new(&column.name, column.ty.clone()));
        let described = Arc::new(Table::new(TableName::new("", "", table), columns.collect(), Vec::new()));
        let visit = |batch: Batch, _: &[u64]| {
            let mut values = Vec::new();
            for row in batch.changes().filter_map(|change| change.after()) {
                values.clear();
                values.extend(row.datums());
                visit(&values);
            }
            Ok(())
        };
        scan_batches(&mut self.connection, table, &described, false, visit).await
    }

    async fn describe(&mut self, name: &TargetName) -> Result<Option<TargetTable>> {
        let found = self.connection.query(&self.table_query, &[&name.schema, &name.table]).await?;
        let Some(record) = found.first() else { return Ok(None) };
        let (oid, is_referenced) = (record.text(0)?, record.flag(2)?);
        let mut table = TargetTable {
            name: name.clone(),
            stamp: oid.to_owned(),
            needs_only: record.flag(5)?,
            can_truncate: record.flag(1)? && !is_referenced && self.may_truncate,
            is_referenced,
            is_linked: is_referenced || record.flag(3)?,
            cascades: record.flag(4)?,
            ..TargetTable::default()
        };
        let columns = self.connection.query(&self.columns_query, &[oid]).await?;
        table.columns = columns.iter().map(column).collect::<Result<_>>()?;
        if self.connection.dolphin().is_some() {
            let traits =
                self.connection.query(include_str!("../../../../sql/target/dolphin.sql"), &[oid]).await?;
            table.columns.iter_mut().for_each(|column| amend_for_dolphin(column, &traits));
        }
        let sql = include_str!("../../../../sql/target/unique.sql");
        let parts = self.connection.query(sql, &[oid]).await?;
        for index in parts.chunk_by(|left, right| left.optional(0) == right.optional(0)) {
            table.unique.push(table.places(index.iter().map(|part| part.optional(1).unwrap_or(""))));
        }
        for record in
            self.connection.query(include_str!("../../../../sql/target/attached.sql"), &[oid]).await?
        {
            let (name, detail) = (record.text(1)?.to_owned(), record.optional(2).unwrap_or("").to_owned());
            match record.text(0)? {
                "key" => {
                    let key = table.primary_key.get_or_insert_default();
                    key.name = name;
                    key.columns.insert(detail);
                }
                "trigger" => table.triggers.push(Trigger {
                    name,
                    fires_ordinarily: matches!(&*detail, "O" | "A"),
                    fires_on_replica: matches!(&*detail, "R" | "A"),
                }),
                "parent" => table.parents.push(TargetName { schema: name, table: detail }),
                _ => {
                    let column = table.columns.iter_mut().find(|column| column.name == name);
                    column.into_iter().for_each(|column| _ = column.labels.insert(detail.clone()));
                }
            }
        }
        Ok(Some(table))
    }

    async fn stamps(&mut self, names: &[&TargetName]) -> Result<Vec<Option<Stamp>>> {
        let sql = format!(
            "SELECT n.nspname, c.relname, c.oid, a.attname FROM pg_catalog.pg_class c \
             JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace \
             LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid AND a.attname = '{}' \
             WHERE c.relname IN ({})",
            shard::COLUMN,
            join(names, ", ", |name| quote_literal(&name.table))
        );
        let rows = self.query(&sql).await?;
        let mut found = HashMap::new();
        for row in &rows {
            if let [schema, table, oid, column] = &row[..] {
                found.insert((schema, table), Stamp { stamp: oid.clone(), has_shards: !column.is_empty() });
            }
        }
        Ok(names.iter().map(|name| found.get(&(&name.schema, &name.table)).cloned()).collect())
    }

    async fn try_lock(&mut self, key: u32) -> Result<bool> {
        let sql = format!("SELECT pg_catalog.pg_try_advisory_lock({LOCKS}, {})", key >> 1);
        self.connection.query_one(&sql, &[]).await?.flag(0)
    }

    async fn unlock(&mut self, key: u32) -> Result<()> {
        self.query(&format!("SELECT pg_catalog.pg_advisory_unlock({LOCKS}, {})", key >> 1)).await.map(drop)
    }

    async fn identity(&mut self) -> Result<String> {
        identify(&mut self.connection).await
    }

    async fn check_alter(&mut self, name: &TargetName) -> Result<()> {
        let is_granted = match self.connection.dialect() {
            server::Dialect::OpenGauss { .. } => "has_table_privilege(oid, 'ALTER')",
            server::Dialect::Postgres { .. } => "false",
        };
        let table = self.dialect().table(name);
        let sql = format!(
            "SELECT pg_has_role(relowner, 'USAGE') OR {is_granted} FROM pg_catalog.pg_class WHERE oid = {}::regclass",
            quote_literal(&table)
        );
        if self.connection.query_one(&sql, &[]).await?.flag(0)? {
            return Ok(());
        }
        let user = quote_identifier(&self.connection.endpoint().user);
        Err(Error::invalid_job(format!(
            "the sink's user may not alter it. Run: ALTER TABLE {table} OWNER TO {user};"
        )))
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
        is_required: record.flag(8)?,
        is_fixed: record.flag(9)?,
        folds_text: record.flag(10)?,
        ..TargetColumn::new(record.text(0)?, ty, record.text(1)?)
    })
}

/// Names the column's type as dolphin reads it back, and notes what the column takes.
fn amend_for_dolphin(column: &mut TargetColumn, traits: &[Record]) {
    let TargetColumn { name, ty, .. } = column;
    *ty = ColumnType {
        array_delimiter: ty.array_delimiter,
        ..ColumnType::new(server::Dolphin::type_name(&ty.name), ty.modifier)
    };
    if matches!(&*ty.name, "float4" | "bpchar" | "numeric" | "bit") {
        (column.cast, column.declared) = (server::Dolphin::sql_type(ty), type_sql(ty, true));
    }
    // Every comparison of strings ignores trailing spaces.
    column.folds_text |= matches!(&*ty.name, "text" | "varchar" | "nvarchar2" | "clob");
    let own = || traits.iter().filter(|record| record.optional(0) == Some(name));
    let labels = || own().map(|record| record.optional(2).unwrap_or_default().to_owned()).collect();
    column.admits = own().next().map(|record| match record.optional(1) {
        Some("e") => Admits::Label(labels()),
        Some("c") => Admits::Ascii,
        Some("s") => Admits::Labels(labels()),
        _ => Admits::Counted { is_required: column.is_required },
    });
}

/// Reads the rows of `relation`, which is what follows `FROM`, as inserts into `table`. A row's ordinal is its place
/// in its batch, and with `has_versions` also in a list of the transactions that wrote the rows.
pub async fn scan_batches(
    connection: &mut Connection,
    relation: &str,
    table: &Arc<Table>,
    has_versions: bool,
    mut visit: impl FnMut(Batch, &[u64]) -> Result<()>,
) -> Result<()> {
    let selected = |column: &Column| match connection.dolphin() {
        Some(_) => server::Dolphin::in_full(quote_identifier(column.name()), &column.ty),
        None => quote_identifier(column.name()),
    };
    let names: Vec<_> = table.columns().iter().map(selected).collect();
    let has_versions = has_versions && !names.is_empty();
    let list = format!("{}{}", if has_versions { "xmin, " } else { "" }, names.join(", "));
    let mut copy = connection.copy_out(&format!("COPY (SELECT {list} FROM {relation}) TO STDOUT")).await?;
    let (mut builder, mut versions) = (BatchBuilder::default(), Vec::new());
    while copy.fill().await? {
        while let Some(mut line) = copy.next_buffered()? {
            if has_versions && let Some(tab) = memchr::memchr(b'\t', line) {
                versions.push(str::from_utf8(&line[..tab]).ok().and_then(|it| it.parse().ok()).unwrap_or(0));
                line = &line[tab + 1..];
            }
            let row = copy_row(line, names.len(), &mut builder)?;
            builder.push(ChangeKind::Insert, table, builder.len() as u64, None, Some(row));
        }
        visit(builder.finish()?, &versions)?;
        versions.clear();
    }
    Ok(())
}
