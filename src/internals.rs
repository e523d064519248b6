//! What this crate's own tests and benchmarks need beyond the API. No promise covers it.

pub use crate::model::{BatchBuilder, Datum, Lsn};
