//! The Kafka sink and source, through the binary.

mod acls;
pub mod broker;
pub mod committed;
mod exactly_once;
mod examples;
mod login;
pub mod node;
mod partial;
mod restarts;
mod routes;

use crate::support::Case;

pub fn cases() -> Vec<Case> {
    [
        routes::cases(),
        partial::cases(),
        restarts::cases(),
        exactly_once::cases(),
        login::cases(),
        acls::cases(),
        examples::cases(),
    ]
    .into_iter()
    .flatten()
    .collect()
}
