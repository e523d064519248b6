//! Where a database is, and how to log in to it.

mod options;
pub(super) mod password;
pub(super) mod url;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How to reach and log in to an openGauss or PostgreSQL database.
#[derive(Clone, Debug)]
pub struct Endpoint {
    /// Tried in order until one is the primary.
    pub hosts: Vec<Host>,
    pub database: String,
    pub user: String,
    pub password: Option<Secret>,
    pub tls: TlsOptions,
    /// `replication.port`: where replication connects, instead of the SQL port or the HA port.
    pub replication_port: Option<u16>,
    /// `connect.timeout.ms`: how long connecting may take, and how long a server may stay silent.
    pub timeout: Duration,
    pub application_name: String,
    /// Whether the job's plugin needs the server to print booleans as `t` and `f`.
    pub needs_boolean_letters: bool,
}

impl Endpoint {
    pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
    pub(super) const DEFAULT_APPLICATION: &str = "gauss-cdc";
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// A host name, an IP address, or the directory of a Unix socket.
    pub name: String,
    pub port: u16,
}

/// libpq's TLS settings.
#[derive(Clone, Debug, Default)]
pub struct TlsOptions {
    pub mode: SslMode,
    /// `sslrootcert`; the value `system` names the system's roots.
    pub root_certificate: Option<PathBuf>,
    pub client_certificate: Option<PathBuf>,
    pub client_key: Option<PathBuf>,
}

impl TlsOptions {
    /// The mode where none is named. Anyone can get a certificate from the system's roots, so with
    /// them only the host name proves anything.
    pub(super) fn default_mode(root_certificate: Option<&Path>) -> SslMode {
        if root_certificate == Some(Path::new("system")) { SslMode::VerifyFull } else { SslMode::Prefer }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    Allow,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// A password. It cannot be displayed, and debug output hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}
