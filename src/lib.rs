//! Change data capture for openGauss and PostgreSQL.

mod convert;
mod decode;
mod durable;
mod fail_point;
mod format;
mod job;
mod model;
mod pipeline;
mod server;
mod sink;
mod source;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;

pub use async_trait::async_trait;

pub use convert::{Converter, Reader, Skipped};
pub use format::Format;
pub use job::{Job, JobBuilder, StartupMode};
pub use model::{
    Batch, Change, ChangeKind, Checkpoint, Column, DataType, Date, Error, ErrorKind, Position, Result, Row,
    Table, TableName, Time, Timestamp, Value,
};
pub use pipeline::{
    Acknowledgement, ChangeStream, CheckpointStore, Event, Handle, Pipeline, Status, check, drop_job, plan,
    resnapshot, status,
};
pub use sink::{Sink, SinkContext};
pub use source::database::{ChunkPlan, Strategy, TablePlan};
pub use source::{Finding, Phase, Report, TableReport};
