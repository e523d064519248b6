//! Tests that need no server.

mod decoders;
