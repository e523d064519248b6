//! The `gauss-cdc` command.

fn main() {}
