//! Tests that need no server.

mod decoders;
mod recorded;
mod wire;
