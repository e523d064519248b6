//! Tests against real servers: every case is written once and runs on PostgreSQL and openGauss.
//!
//! To add a file of cases, declare it here and list its `cases()`. `docs/development.md` has the
//! environment variables, and `support/mod.rs` an example.

mod support;

mod charsets;
mod check;
mod conditions;
mod connection;
mod continuity;
mod convert;
#[cfg(feature = "kafka")]
mod debezium;
mod dolphin;
mod embedding;
mod enumerator;
mod every_type;
mod failover;
mod faults;
mod fixtures;
mod flink;
mod generated;
mod handover;
mod health;
mod identity;
mod images;
mod jdbc;
#[cfg(feature = "kafka")]
mod kafka;
mod login;
mod marks;
mod memory;
mod migrations;
mod opengauss;
mod operating;
mod options;
mod outages;
mod overlooked;
#[cfg(feature = "parquet")]
mod parquet;
mod plugins;
mod races;
mod recording;
mod refusals;
mod rereads;
mod restores;
mod resuming;
mod sources;
mod splitting;
mod sql;
mod standby;
mod startup;
mod tables;
mod transforms;
#[cfg(feature = "kafka")]
mod upgrade;
mod watching;

fn main() -> std::process::ExitCode {
    let mut cases = Vec::new();
    cases.extend(charsets::cases());
    cases.extend(check::cases());
    cases.extend(conditions::cases());
    cases.extend(connection::cases());
    cases.extend(continuity::cases());
    cases.extend(convert::cases());
    #[cfg(feature = "kafka")]
    cases.extend(debezium::cases());
    cases.extend(dolphin::cases());
    cases.extend(embedding::cases());
    cases.extend(enumerator::cases());
    cases.extend(failover::cases());
    cases.extend(faults::cases());
    cases.extend(fixtures::cases());
    cases.extend(flink::cases());
    cases.extend(generated::cases());
    cases.extend(handover::cases());
    cases.extend(health::cases());
    cases.extend(identity::cases());
    cases.extend(images::cases());
    cases.extend(jdbc::cases());
    #[cfg(feature = "kafka")]
    cases.extend(kafka::cases());
    cases.extend(login::cases());
    cases.extend(outages::cases());
    cases.extend(overlooked::cases());
    #[cfg(feature = "parquet")]
    cases.extend(parquet::cases());
    cases.extend(plugins::cases());
    cases.extend(races::cases());
    cases.extend(rereads::cases());
    cases.extend(restores::cases());
    cases.extend(resuming::cases());
    cases.extend(tables::cases());
    cases.extend(marks::cases());
    cases.extend(memory::cases());
    cases.extend(migrations::cases());
    cases.extend(opengauss::cases());
    cases.extend(operating::cases());
    cases.extend(options::cases());
    cases.extend(recording::cases());
    cases.extend(refusals::cases());
    cases.extend(sources::cases());
    cases.extend(splitting::cases());
    cases.extend(sql::cases());
    cases.extend(standby::cases());
    cases.extend(startup::cases());
    cases.extend(transforms::cases());
    #[cfg(feature = "kafka")]
    cases.extend(upgrade::cases());
    cases.extend(watching::cases());
    support::run(cases)
}
