//! The stage between the source and a sink: batches to batches, and tables to tables. No I/O.

mod metadata;

use std::sync::Arc;

use metadata::Metadata;

use crate::job::MetadataKey;
use crate::model::{Batch, Result, Table};

/// The transforms on one sink's path. The default changes nothing.
///
/// It keeps every change, with its position and its marks, so the sink's progress needs no translation.
#[derive(Default)]
pub struct Transform {
    metadata: Option<Metadata>,
}

impl Transform {
    pub fn new(fields: &[(MetadataKey, String)]) -> Self {
        Self { metadata: (!fields.is_empty()).then(|| Metadata::new(fields.to_vec())) }
    }

    /// The table as the sink sees it.
    pub fn table(&mut self, table: &Arc<Table>) -> Result<Arc<Table>> {
        self.metadata.as_mut().map_or_else(|| Ok(Arc::clone(table)), |metadata| metadata.table(table))
    }

    /// The batch as the sink sees it. `now` is in milliseconds since the Unix epoch.
    pub fn batch(&mut self, batch: Arc<Batch>, now: i64) -> Result<Arc<Batch>> {
        match &mut self.metadata {
            Some(metadata) => metadata.batch(&batch, now).map(Arc::new),
            None => Ok(batch),
        }
    }
}
