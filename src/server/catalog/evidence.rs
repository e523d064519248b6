//! The traces that DDL leaves in the catalog. None of this needs any right but to read a table.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::describe::expressions;
use super::{Listed, fill, oid_array, wal_position};
use crate::coordinator::{Attribute, Store};
use crate::model::{Lsn, Result};
use crate::server::{Connection, Dialect, Record};

const OPEN_TRANSACTIONS: &str =
    "SELECT transactionid FROM pg_catalog.pg_locks WHERE locktype = 'transactionid' AND granted";

/// What the catalog has of one relation. Its columns lack what a description tells.
#[derive(Debug, Default)]
pub struct Traces {
    /// With those that were dropped.
    pub attributes: BTreeMap<u32, Attribute>,
    /// The relation itself, or on openGauss its partitions, by OID.
    pub stores: BTreeMap<u32, Store>,
    /// For each attribute, the entries of [`Evidence::types`](crate::coordinator::Evidence::types).
    pub types: Vec<(u32, u32, (u32, u64))>,
    /// For each attribute that is an enum, a digest of each label.
    pub labels: BTreeMap<u32, HashSet<u32>>,
    pub partitions_made: usize,
    pub name: u64,
    pub publication: Option<(u64, u32)>,
}

impl Traces {
    /// Of the `tables`, and of the files of their `partitions`.
    pub async fn read(
        connection: &mut Connection,
        tables: &[u32],
        partitions: &[u32],
        publication: Option<&str>,
    ) -> Result<HashMap<u32, Self>> {
        let (dialect, oids) = (connection.dialect(), oid_array(tables.iter().copied()));
        let mut found = HashMap::<u32, Self>::new();
        let query = fill(include_str!("../../../sql/catalog/versions.sql"), &expressions(dialect));
        for record in connection.query(&query, &[&oids]).await? {
            let (ty, version, default) = (record.parse(2)?, record.parse(3)?, record.parse_optional(4)?);
            let attribute = Attribute {
                ty,
                version,
                default,
                backfill: record.flag(5)?.then_some(false),
                ..Attribute::default()
            };
            found.entry(record.parse(0)?).or_default().attributes.insert(record.parse(1)?, attribute);
        }
        for record in connection.query(include_str!("../../../sql/catalog/spellings.sql"), &[&oids]).await? {
            let spelling =
                (crc32fast::hash(record.optional(3).unwrap_or_default().as_bytes()), record.parse(4)?);
            let (traces, id) = (found.entry(record.parse(0)?).or_default(), record.parse(1)?);
            traces.types.push((id, record.parse(2)?, spelling));
            if traces.attributes.get(&id).map(|it| it.ty) == record.parse_optional(5)? {
                traces.labels.entry(id).or_default().insert(spelling.0);
            }
        }

        let schema_entry = match dialect {
            Dialect::Postgres { major: 15.. } => {
                "(SELECT n.oid FROM pg_catalog.pg_publication_namespace n JOIN pg_catalog.pg_publication p ON p.oid = n.pnpubid \
                 WHERE n.pnnspid = c.relnamespace AND p.pubname::text = $2::text)"
            }
            _ => "NULL",
        };
        let query = fill(include_str!("../../../sql/catalog/stores.sql"), &[("schema_entry", schema_entry)]);
        let relations = oid_array(tables.iter().chain(partitions).copied());
        let mut stores = connection.query(&query, &[&relations, publication.unwrap_or("-")]).await?;
        for record in &stores {
            let (traces, schema) =
                (found.entry(record.parse(0)?).or_default(), record.parse_optional(8)?.unwrap_or(0));
            traces.name = record.parse_optional(6)?.unwrap_or(0);
            traces.publication =
                record.parse_optional(7)?.filter(|_| publication.is_some()).map(|version| (version, schema));
        }
        if let Dialect::OpenGauss { major } = dialect {
            let made = if major >= 5 { "abs(r.partitionno)" } else { "0" };
            let query = fill(include_str!("../../../sql/catalog/partitions.sql"), &[("made", made)]);
            let partitions = connection.query(&query, &[&oids]).await?;
            for record in &partitions {
                found.entry(record.parse(0)?).or_default().partitions_made =
                    record.parse_optional(6)?.unwrap_or(0);
            }
            let partitioned: HashSet<_> =
                partitions.iter().map(|record| record.optional(0).map(str::to_owned)).collect();
            stores.retain(|record| !partitioned.contains(&record.optional(0).map(str::to_owned)));
            stores.extend(partitions);
        }
        for record in &stores {
            let (file, toast, version) = (record.parse(2)?, record.parse(3)?, record.parse(4)?);
            let store =
                Store { file, toast, version, name: None, link: record.parse_optional(5)?.unwrap_or(0) };
            found.entry(record.parse(0)?).or_default().stores.insert(record.parse(1)?, store);
        }
        Ok(found)
    }
}

/// For each of the tables, the transactions that last wrote its rows of the catalog.
pub async fn writers(connection: &mut Connection, tables: Vec<u32>) -> Result<HashMap<u32, Vec<u64>>> {
    let mut found = HashMap::<_, Vec<_>>::new();
    let query = include_str!("../../../sql/catalog/writers.sql");
    for record in connection.query(query, &[&oid_array(tables)]).await? {
        found.entry(record.parse(0)?).or_default().push(record.parse(1)?);
    }
    Ok(found)
}

/// For some relations, text that changes with any DDL. Cheap enough to ask for every few seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stamps(HashMap<u32, String>);

impl Stamps {
    pub async fn read(connection: &mut Connection, relations: impl IntoIterator<Item = u32>) -> Result<Self> {
        let (partitions, others) = match connection.dialect() {
            Dialect::OpenGauss { .. } => (
                "(SELECT sum(p.xmin::text::bigint) FROM pg_catalog.pg_partition p WHERE c.parttype <> 'n' AND (p.parentid = c.oid \
                 OR p.parentid IN (SELECT q.oid FROM pg_catalog.pg_partition q WHERE q.parentid = c.oid)))",
                "(SELECT sum(xid::bigint) FROM (SELECT xmin::text AS xid FROM pg_catalog.pg_subscription_rel \
                 UNION ALL SELECT xmin::text FROM pg_catalog.pg_replication_origin) origins)",
            ),
            Dialect::Postgres { major } => (
                "(SELECT sum(i.xmin::text::bigint) FROM pg_catalog.pg_inherits i WHERE i.inhparent = c.oid)",
                if major >= 15 {
                    "(SELECT sum(n.xmin::text::bigint) FROM pg_catalog.pg_publication_namespace n)"
                } else {
                    "NULL"
                },
            ),
        };
        let expressions = [("partitions", partitions), ("others", others)];
        let query = fill(include_str!("../../../sql/catalog/stamps.sql"), &expressions);
        let records = connection.query(&query, &[&oid_array(relations)]).await?;
        let stamp =
            |record: &Record| [1, 2, 3, 4].map(|index| record.optional(index).unwrap_or_default()).join(" ");
        records.iter().map(|record| Ok((record.parse(0)?, stamp(record)))).collect::<Result<_>>().map(Self)
    }

    pub fn relations(&self) -> impl Iterator<Item = u32> {
        self.0.keys().copied()
    }

    /// Whether these relations, and all types, are as they were at `earlier`. One that is gone has no more DDL.
    pub fn agree_with(&self, earlier: &Self) -> bool {
        self.0.iter().all(|(oid, stamp)| earlier.0.get(oid) == Some(stamp))
    }
}

/// Tells commits that every later query is sure to see.
#[derive(Clone, Debug, Default)]
pub struct Visibility {
    before: Lsn,
    open: HashSet<u64>,
}

impl Visibility {
    pub async fn now(connection: &mut Connection) -> Result<Self> {
        let before = wal_position(connection).await?;
        let open = connection
            .query(OPEN_TRANSACTIONS, &[])
            .await?
            .iter()
            .map(|record| record.parse(0))
            .collect::<Result<_>>()?;
        Ok(Self { before, open })
    }

    pub fn covers(&self, commit: Lsn, xid: u64) -> bool {
        commit < self.before && !self.open.contains(&xid)
    }
}

/// A commit is streamed before other sessions can see it. Its lock on its own id goes after that.
pub async fn wait_until_visible(connection: &mut Connection, xid: u64) -> Result<()> {
    const POLL: Duration = Duration::from_millis(5);
    const POLLS_BEFORE_LOG: u32 = 200;
    let query = format!("{OPEN_TRANSACTIONS} AND transactionid::text = '{xid}'");
    let mut polls = 0;
    while !connection.query(&query, &[]).await?.is_empty() {
        polls += 1;
        if polls == POLLS_BEFORE_LOG {
            tracing::info!(
                "waiting for transaction {xid} to become visible; it may be waiting for a synchronous standby"
            );
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

/// Whether a partition of PostgreSQL may have had rows before one of these `links` to its root was made.
pub async fn came_with_rows(connection: &mut Connection, partition: &Listed, links: &[u32]) -> Result<bool> {
    const INSUFFICIENT_PRIVILEGE: &str = "42501";
    const UNDEFINED_TABLE: &str = "42P01";
    let links = format!(
        "pg_catalog.pg_inherits i WHERE i.inhrelid = ANY ('{}'::oid[])",
        oid_array(links.iter().copied())
    );
    let (table, oid) = (partition.target(), partition.oid);
    // An update hides a row's age, but leaves its first place empty. ATTACH writes every attribute anew.
    let probe = format!(
        "(SELECT 1 FROM {table} r, {links} \
          AND (age(r.xmin) > age(i.xmin) OR r.xmin = i.xmin AND r.cmin::text::bigint < i.cmin::text::bigint) LIMIT 1) \
         UNION ALL SELECT 1 WHERE pg_catalog.pg_relation_size({oid}) > 0 AND NOT EXISTS (SELECT 1 FROM {table} WHERE ctid = '(0,1)') \
         AND NOT EXISTS (SELECT 1 FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_type t ON t.typrelid = a.attrelid \
                         WHERE a.attrelid = {oid} AND a.attnum > 0 AND a.xmin = t.xmin AND a.cmin = t.cmin)"
    );
    let found = match connection.query(&probe, &[]).await {
        // Without a grant of its own, it is taken for empty if it was attached by the transaction that made it.
        Err(error) if matches!(error.sqlstate(), Some(INSUFFICIENT_PRIVILEGE | UNDEFINED_TABLE)) => {
            let query = format!(
                "SELECT 1 FROM pg_catalog.pg_type t, {links} AND t.typrelid = {} AND age(t.xmin) > age(i.xmin)",
                partition.oid
            );
            connection.query(&query, &[]).await?
        }
        found => found?,
    };
    Ok(!found.is_empty())
}
