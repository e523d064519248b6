//! Servers, jobs, traffic and checks for the live tests. Every helper panics on failure.
//!
//! ```ignore
//! use crate::support::*;
//!
//! pub fn cases() -> Vec<Case> {
//!     vec![case!(prints_rows), case!(decodes, "wal2json").needs(Peer::Plugin("wal2json"))]
//! }
//!
//! async fn prints_rows(server: Server) {
//!     let db = server.database().await;
//!     db.create_table("t", "id int PRIMARY KEY, v text").await;
//!     db.execute("INSERT INTO t VALUES (1, 'a')").await;
//!     let output = db.job(&["t"]).source("snapshot.split.size", 100).catch_up().await;
//!     assert_eq!(output.changes(), [r#"+I t {"id":1,"v":"a"}"#]);
//! }
//! ```

mod case;
mod cluster;
mod database;
mod job;
mod mysql;
mod peer;
mod process;
mod proxy;
mod replica;
mod scratch;
mod server;
mod storm;
mod target;
mod traffic;
mod wait;

pub(crate) use case::case;
pub use case::{Case, run};
pub use cluster::postgres_program;
pub use database::{Database, Session};
pub use job::{Job, read_files};
pub use mysql::MySql;
pub use peer::{Peer, setting};
pub use process::{Finished, Invocation, Running, Signal, gauss_cdc};
pub use proxy::Proxy;
pub use replica::{Replica, Verdict};
pub use scratch::{Scratch, free_port};
pub use server::{Kind, Server, unique_name};
pub use storm::{Aftermath, Storm, Tally};
pub use target::{Target, To};
pub use traffic::{Shape, Workload};
pub use wait::{eventually, within};
