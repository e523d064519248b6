//! What the target says of a sink, to another process. Changes nothing.

use super::catalog::TargetName;
use super::checkpoint::CheckpointRow;
use super::records::has_waiting_rows;
use super::reload;
use super::target::Target;
use crate::job::JdbcSink;
use crate::model::{Checkpoint, Result};

pub struct Standing {
    pub checkpoint: Option<Checkpoint>,
    /// Whether the sink has committed changes that the table does not show yet.
    pub holds_back: bool,
}

impl Standing {
    /// For the sink with this [id](crate::SinkContext::id), and one of its tables.
    pub async fn read(
        options: &JdbcSink,
        target: &mut dyn Target,
        id: &str,
        table: &TargetName,
    ) -> Result<Self> {
        let mut row = CheckpointRow::new(options, target, id)?;
        row.peek(target).await?;
        // The queue's changes may go on to a journal, and those of either to the waiting rows.
        let holds_back = reload::holds_back(target, &row, table).await?
            || has_waiting_rows(options, target, table).await?;
        Ok(Self { checkpoint: row.stored().cloned(), holds_back })
    }
}
