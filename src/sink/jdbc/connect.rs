//! Chooses the driver that the URL calls for.

use super::target::{self, Target};
use crate::job::{JdbcAddress, JdbcSink};
use crate::model::Result;

pub async fn connect(options: &JdbcSink) -> Result<Box<dyn Target>> {
    let target: Result<Box<dyn Target>> = match &options.address {
        JdbcAddress::Postgres(endpoint) => target::postgres::connect(endpoint, options).await,
        #[cfg(feature = "mysql")]
        JdbcAddress::MySql(endpoint) => target::mysql::connect(endpoint).await,
        #[cfg(not(feature = "mysql"))]
        JdbcAddress::MySql(_) => {
            Err(crate::Error::invalid_job("this gauss-cdc was built without the feature `mysql`"))
        }
    };
    target.map_err(|error| error.context("the Jdbc sink cannot connect"))
}
