//! Tests against real servers: every case is written once and runs on PostgreSQL and openGauss.
//!
//! To add a file of cases, declare it here and list its `cases()`. `docs/development.md` has the
//! environment variables, and `support/mod.rs` an example.

mod support;

mod charsets;
mod connection;
mod convert;
#[cfg(feature = "kafka")]
mod debezium;
mod embedding;
mod every_type;
mod faults;
mod fixtures;
mod flink;
mod handover;
mod jdbc;
#[cfg(feature = "kafka")]
mod kafka;
mod login;
mod plugins;

fn main() -> std::process::ExitCode {
    let mut cases = Vec::new();
    cases.extend(charsets::cases());
    cases.extend(connection::cases());
    cases.extend(convert::cases());
    #[cfg(feature = "kafka")]
    cases.extend(debezium::cases());
    cases.extend(faults::cases());
    cases.extend(embedding::cases());
    cases.extend(fixtures::cases());
    cases.extend(flink::cases());
    cases.extend(handover::cases());
    #[cfg(feature = "kafka")]
    cases.extend(kafka::cases());
    cases.extend(login::cases());
    cases.extend(jdbc::cases());
    cases.extend(plugins::cases());
    support::run(cases)
}
