//! Job files and their typed options.

mod database_source;
mod endpoint;
mod env;

pub use database_source::*;
pub use endpoint::*;
pub use env::*;
