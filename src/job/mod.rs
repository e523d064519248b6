//! Job files and their typed options.
//!
//! [`syntax`] turns text into a tree, [`mod@file`] splits the tree into blocks, and each plugin reads
//! its block through [`Options`], which gathers every problem before the job is refused.

mod builder;
mod database;
mod definition;
mod endpoint;
mod file;
mod format;
#[cfg(feature = "kafka")]
mod kafka;
mod lane;
mod options;
mod plugins;
mod sink;
mod syntax;
#[cfg(test)]
mod tests;
mod transform;

pub use builder::JobBuilder;
pub use database::selection::{ColumnSelection, TableSelection, table_name};
pub use database::*;
use definition::Form;
pub use definition::Job;
pub use endpoint::*;
pub use file::env::Env;
pub use format::inherited::Inherited;
pub use format::time_zone::time_zone;
#[cfg(feature = "kafka")]
pub use kafka::*;
pub use lane::Lane;
use options::setting::Setting;
pub use options::template::Template;
pub use options::{Options, nearest, read_pairs};
pub use plugins::{Feed, SinkKind, SinkSpec, SourceSpec};
pub use sink::*;
pub use transform::{Conditions, MetadataKey, Replace, Rule, TransformSpec, Transforms, WHERE_CONDITION};
