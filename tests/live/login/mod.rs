//! Logins and TLS, each on an SQL connection and on a replication connection.

mod opengauss;
mod postgres;

use std::path::Path;

use gauss_cdc::internals::{Connection, Endpoint, Replication, Secret, SslMode, TlsOptions};
use gauss_cdc::{ErrorKind, Result};

use crate::support::*;

pub fn cases() -> Vec<Case> {
    opengauss::cases().into_iter().chain(postgres::cases()).collect()
}

/// Logs in on both kinds of connection, and uses each.
async fn log_in(endpoint: &Endpoint) -> Result<(Connection, Replication)> {
    let mut connection = Connection::open(endpoint).await?;
    assert_eq!(connection.query_one("SELECT current_user", &[]).await?.text(0)?, endpoint.user);
    let mut replication = Replication::open(&connection, false).await?;
    assert!(replication.identify().await?.timeline > 0);
    Ok((connection, replication))
}

/// Expects an error that no job would retry, and that says this.
async fn assert_refused(endpoint: &Endpoint, text: &str) {
    let error = log_in(endpoint).await.err().unwrap_or_else(|| panic!("{endpoint:?} was let in"));
    assert!(error.kind() == ErrorKind::InvalidJob && error.to_string().contains(text), "{error:?}");
}

fn endpoint_of(server: &Server, user: &str, mode: SslMode, root: Option<&Path>) -> Endpoint {
    let tls = TlsOptions { mode, root_certificate: root.map(Path::to_owned), ..TlsOptions::default() };
    Endpoint { user: user.into(), tls, ..server.endpoint("postgres") }
}

/// A login that has a wrong password, a second way to connect and a second host to try.
fn wrong_password(user: &Server, mode: SslMode) -> Endpoint {
    let mut endpoint = endpoint_of(user, &user.user, mode, None);
    endpoint.password = Some(Secret::new("Wrong@1357"));
    endpoint.hosts.extend(endpoint.hosts.clone());
    endpoint
}
