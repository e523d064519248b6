//! Who may write under a replication origin. openGauss's pgoutput sends none of their changes.

use std::collections::HashSet;

use crate::model::Result;
use crate::server::Connection;

#[derive(Debug, Default)]
pub struct Origins {
    /// The tables that a subscription fills.
    pub subscribed: HashSet<u32>,
    /// The origins of which nothing tells where they write.
    pub others: Vec<String>,
}

impl Origins {
    /// Those whose changes pgoutput leaves out on this server.
    pub async fn left_out(connection: &mut Connection) -> Result<Self> {
        let mut origins = Self::default();
        if connection.dialect().is_opengauss() {
            for record in connection.query(include_str!("../../../sql/catalog/origins.sql"), &[]).await? {
                origins.subscribed.extend(record.parse_optional::<u32>(0)?);
                origins.others.extend(record.optional(1).map(str::to_owned));
            }
        }
        Ok(origins)
    }
}
