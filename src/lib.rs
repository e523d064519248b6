//! Change data capture for openGauss and PostgreSQL: a consistent snapshot of some tables, read in
//! parallel, and then every later change, in order.
//!
//! Describe the work as a [`Job`], and run it with a [`Pipeline`]: into the job's own sinks, into a
//! [`Sink`] of yours, or as a stream of [`Batch`]es.
//!
//! ```no_run
//! use gauss_cdc::{Event, Job, Pipeline};
//!
//! # async fn example() -> gauss_cdc::Result<()> {
//! let job = Job::builder("opengauss://cdc@db:5432/shop").table("public.orders").build()?;
//! let mut events = Pipeline::new(job).stream();
//! while let Some(event) = events.next().await {
//!     match event? {
//!         Event::Batch(batch) => batch.changes().for_each(|change| println!("{change:?}")),
//!         Event::Checkpoint(acknowledgement) => acknowledgement.send(),
//!         _ => {}
//!     }
//! }
//! # Ok(())
//! # }
//! ```

// What that feature exposes is no part of the API.
#![cfg_attr(feature = "internals", allow(missing_docs))]

#[cfg(feature = "arrow")]
pub mod arrow;
mod convert;
mod coordinator;
mod cutover;
mod decode;
mod durable;
mod fail_point;
#[cfg_attr(not(feature = "kafka"), allow(dead_code, unused_imports, reason = "only Kafka has keys"))]
mod format;
mod job;
#[cfg(feature = "kafka")]
mod kafka;
mod model;
mod pipeline;
mod server;
mod sink;
mod source;
pub mod testing;
mod transform;
mod verify;

#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;

#[cfg(feature = "engine")]
#[doc(hidden)]
pub use pipeline::engine;

pub use async_trait::async_trait;

pub use convert::{Converter, Reader, Skipped};
pub use cutover::{Cutover, cutover};
pub use format::Format;
pub use job::{Job, JobBuilder, StartupMode};
pub use model::{
    Batch, Change, ChangeKind, Checkpoint, Column, DataType, Date, Error, ErrorKind, KeyChange, Position,
    Result, Row, Table, TableName, Time, Timestamp, Value,
};
pub use pipeline::{
    Acknowledgement, ChangeStream, CheckpointStore, Enumerator, Event, Handle, Pipeline, SplitReader, Status,
    check, drop_job, plan, resnapshot, status,
};
pub use sink::{Capabilities, History, Sink, SinkContext};
pub use source::database::{Assignment, ChunkPlan, Split, Strategy, TablePlan};
pub use source::{Failure, Finding, Phase, Report, TableReport, Wait};
pub use verify::{Comparison, Difference, DifferenceKind, Verifier, verify};
