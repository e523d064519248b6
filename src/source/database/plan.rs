//! How a snapshot would split each table.

use std::sync::Arc;

use serde::Serialize;

use super::capture::Captured;
use super::split::{Splitter, Strategy, sizes};
use super::{capture, preflight};
use crate::coordinator::{Chunk, Edge, KeyRange};
use crate::job::DatabaseSource;
use crate::model::Result;
use crate::server::catalog::{self, TypeCatalog};
use crate::server::{Connection, View};
use crate::source::Finding;

/// How one table would be split.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TablePlan {
    /// The source's slot, if the job has several sources.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// `database.schema.table`.
    pub table: String,
    /// How the bounds are found.
    pub strategy: Strategy,
    /// The columns that the bounds are values of; `ctid` for ranges of pages.
    pub columns: Vec<String>,
    /// The chunks, in order. Rows with a NULL in those columns are read after the last.
    pub chunks: Vec<ChunkPlan>,
}

/// The rows from `start` up to, and without, `end`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ChunkPlan {
    /// The server's text for each column; `None` where the chunk is open.
    pub start: Option<Vec<String>>,
    /// As `start`.
    pub end: Option<Vec<String>>,
}

/// The tables that the job names, for a command that needs no slot.
pub async fn find_tables(connection: &mut Connection, source: &DatabaseSource) -> Result<Vec<Arc<Captured>>> {
    connection.check_release()?;
    let listed = catalog::list_tables(connection).await?;
    let selected = capture::select(source, &listed)?;
    let tables = capture::capture(connection, &mut TypeCatalog::default(), source, selected).await?;
    let mut findings = preflight::selection(source, &listed, &tables, preflight::Absence::Fails);
    findings.extend(tables.iter().flat_map(|table| table.findings.clone()));
    let unreadable =
        tables.iter().flat_map(|table| preflight::readability(source, connection.dialect(), table));
    findings.extend(unreadable.filter(Finding::is_error));
    Finding::refuse(&findings)?;
    findings.iter().for_each(|warning| tracing::warn!("{warning}"));
    Ok(tables)
}

pub async fn plan(source: &DatabaseSource) -> Result<Vec<TablePlan>> {
    let (mut view, _) = View::share(&source.endpoint, None).await?;
    let tables = find_tables(view.connection(), source).await?;
    let mut plans = Vec::new();
    for table in &tables {
        plans.push(plan_table(&mut view, table, source).await.map_err(|error| error.context(table.name()))?);
    }
    Ok(plans)
}

async fn plan_table(view: &mut View, table: &Captured, source: &DatabaseSource) -> Result<TablePlan> {
    let key = |edge| match edge {
        Edge::Before(key) | Edge::After(key) => Some(key),
        Edge::Start | Edge::BeforeNulls | Edge::End => None,
    };
    let page = |page: u64| vec![format!("({page},0)")];
    let size = sizes(view, &[table]).await?.pop().unwrap_or_default();
    let splitter = Splitter::new(view, table, size, &source.split).await?;
    let mut pending = splitter.split(view, KeyRange::WHOLE).await?;
    let mut chunks = Vec::new();
    while let Some(chunk) = pending.next(view).await? {
        chunks.push(match chunk {
            Chunk::Keys(KeyRange { from: Edge::BeforeNulls, .. }) => continue,
            Chunk::Keys(KeyRange { from, to }) => ChunkPlan { start: key(from), end: key(to) },
            Chunk::Pages { from, to } => ChunkPlan { start: from.map(page), end: to.map(page) },
        });
    }
    let columns = match splitter.strategy {
        Strategy::Pages => vec!["ctid".to_owned()],
        _ => table.split_key.0.iter().map(|column| column.name.clone()).collect(),
    };
    Ok(TablePlan {
        source: None,
        table: table.name().to_string(),
        strategy: splitter.strategy,
        columns,
        chunks,
    })
}
