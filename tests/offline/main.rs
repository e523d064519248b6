//! Tests that need no server.

mod decoders;
mod library;
mod recorded;
mod wire;
