//! Job files and their typed options.

mod database_source;
mod endpoint;
mod env;
mod options;
mod problems;
mod setting;
mod syntax;
mod template;

pub use database_source::*;
pub use endpoint::*;
pub use env::*;
pub use options::Options;
pub use setting::Setting;
pub use template::Template;
