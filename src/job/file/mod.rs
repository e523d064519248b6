//! A job file's blocks, and how they are connected.

pub mod document;
pub mod env;
pub mod text;
pub mod wiring;
