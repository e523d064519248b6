//! The server that a case runs on.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use gauss_cdc::internals::{Endpoint, Host, Secret, SslMode, TlsOptions};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use super::cluster::{Cluster, PASSWORD, USER};
use super::{Database, Session, eventually, setting};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Postgres,
    OpenGauss,
}

/// An address and a login. What a case creates through it is dropped when the case ends.
#[derive(Clone)]
pub struct Server {
    pub kind: Kind,
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: String,
    cluster: Option<Arc<Cluster>>,
    /// Whether no other case uses this server meanwhile.
    alone: bool,
    created: Arc<Mutex<Created>>,
}

#[derive(Default)]
struct Created {
    databases: Vec<String>,
    users: Vec<String>,
}

/// A name that no other case, in this run or another, has.
pub fn unique_name() -> String {
    static RUN: LazyLock<u32> = LazyLock::new(|| fastrand::u32(..));
    static NEXT: AtomicU32 = AtomicU32::new(0);
    format!("cdc_{:08x}_{}", *RUN, NEXT.fetch_add(1, Ordering::Relaxed))
}

impl Server {
    pub(super) fn of(cluster: Arc<Cluster>, alone: bool) -> Self {
        Self {
            kind: cluster.kind,
            host: "127.0.0.1".into(),
            port: cluster.port,
            user: USER.into(),
            password: PASSWORD.into(),
            cluster: Some(cluster),
            alone,
            created: Arc::default(),
        }
    }

    /// A further PostgreSQL, for a case that needs two servers.
    pub fn own_postgres() -> Self {
        Self::of(Cluster::create(Kind::Postgres, "").into(), true)
    }

    /// A further cluster of this kind.
    pub fn another(&self) -> Self {
        Self::of(Cluster::create(self.kind, "").into(), true)
    }

    pub fn has_own_cluster(&self) -> bool {
        self.alone && self.cluster.is_some()
    }

    /// The server that `GAUSS_CDC_TEST_OPENGAUSS_URL` or `GAUSS_CDC_TEST_POSTGRES_URL` names.
    pub(super) fn named(kind: Kind, alone: bool) -> Option<Self> {
        let variable = format!("{kind:?}_URL").to_uppercase();
        let url: String = setting(&variable)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let parse = || {
            let (login, address) = url.split_once("://")?.1.rsplit_once('@')?;
            let (user, password) = login.split_once(':')?;
            let (host, port) = address.split('/').next()?.rsplit_once(':')?;
            Some(Self {
                kind,
                host: host.into(),
                port: port.parse().ok()?,
                user: decode(user),
                password: decode(password),
                cluster: None,
                alone,
                created: Arc::default(),
            })
        };
        Some(parse().unwrap_or_else(|| panic!("GAUSS_CDC_TEST_{variable} lacks a user, password or port")))
    }

    pub fn is_opengauss(&self) -> bool {
        self.kind == Kind::OpenGauss
    }

    /// Whichever of the two fits this server.
    pub fn pick<T>(&self, postgres: T, opengauss: T) -> T {
        if self.is_opengauss() { opengauss } else { postgres }
    }

    pub async fn major_version(&self) -> u32 {
        let version = self.pick("current_setting('server_version')", "opengauss_version()");
        self.session().value(&format!("SELECT substring({version} FROM '^[0-9]+')")).await
    }

    /// Whether a database in mode B gets the dolphin extension.
    pub async fn has_dolphin(&self) -> bool {
        !self.session().query("SELECT 1 FROM pg_available_extensions WHERE name = 'dolphin'").await.is_empty()
    }

    pub async fn streams_truncates(&self) -> bool {
        self.major_version().await >= self.pick(11, 6)
    }

    /// SQL that empties these tables in a way that this version streams.
    pub async fn emptying(&self, tables: &[&str]) -> String {
        match self.streams_truncates().await {
            true => format!("TRUNCATE {}", tables.join(", ")),
            false => tables.iter().map(|table| format!("DELETE FROM {table}")).collect::<Vec<_>>().join("; "),
        }
    }

    pub fn url(&self, database: &str) -> String {
        let Self { host, port, user, .. } = self;
        let password = utf8_percent_encode(&self.password, NON_ALPHANUMERIC);
        format!("{}://{user}:{password}@{host}:{port}/{database}", self.pick("postgres", "opengauss"))
    }

    pub fn endpoint(&self, database: &str) -> Endpoint {
        Endpoint {
            hosts: vec![Host { name: self.host.clone(), port: self.port }],
            database: database.into(),
            user: self.user.clone(),
            password: Some(Secret::new(&self.password)),
            tls: TlsOptions { mode: SslMode::Disable, ..TlsOptions::default() },
            replication_port: None,
            needs_boolean_letters: false,
            timeout: Duration::from_secs(3600),
            application_name: "tests".into(),
        }
    }

    /// A session on the database `postgres`.
    pub fn session(&self) -> Session {
        Session::new(self.endpoint("postgres"))
    }

    /// A new UTF-8 database; on openGauss, in compatibility mode PG or that of `GAUSS_CDC_TEST_OPENGAUSS_MODE`.
    pub async fn database(&self) -> Database {
        let mode = setting("OPENGAUSS_MODE").unwrap_or("PG".to_owned());
        let database = self.database_with(&mode, "UTF8").await;
        if mode == "B" && database.has_dolphin().await {
            // The cases' own SQL needs PostgreSQL's operators. A job's sessions are not affected.
            database.execute("SET dolphin.b_compatibility_mode = off").await;
        }
        database
    }

    /// A new database. The compatibility mode (`A`, `B` or `PG`) applies to openGauss alone.
    pub async fn database_with(&self, mode: &str, encoding: &str) -> Database {
        let name = unique_name();
        let mode = self.pick(String::new(), format!("DBCOMPATIBILITY '{mode}'"));
        let locale = "LC_COLLATE 'C' LC_CTYPE 'C'";
        self.created.lock().unwrap().databases.push(name.clone());
        let create =
            format!("CREATE DATABASE {name} TEMPLATE template0 ENCODING '{encoding}' {locale} {mode}");
        self.session().execute(&create).await;
        let database = Database::new(self.clone(), name);
        if mode.contains("'B'") {
            // The first connection installs dolphin, and on a busy machine fails before that has ended.
            eventually("the database to open", async || database.try_execute("SELECT 1").await.is_ok()).await;
        }
        database
    }

    /// Creates a user with these attributes, such as `REPLICATION`, and gives the server as that user.
    pub async fn create_user(&self, attributes: &str) -> Self {
        let login = self.reserve_user();
        self.session()
            .execute(&format!("CREATE USER {} {attributes} PASSWORD '{PASSWORD}'", login.user))
            .await;
        login
    }

    /// The server as a user that the case is going to create.
    pub fn reserve_user(&self) -> Self {
        let user = unique_name();
        self.created.lock().unwrap().users.push(user.clone());
        Self { user, password: PASSWORD.into(), ..self.clone() }
    }

    /// The cluster of a case that has its own, to configure, stop and start.
    pub fn cluster(&self) -> &Cluster {
        self.cluster.as_deref().filter(|_| self.alone).expect("the case must have its `own_cluster`")
    }

    /// A streaming standby of [`Server::cluster`], with these further settings.
    pub fn standby(&self, settings: &str) -> Self {
        Self::of(Arc::new(self.cluster().standby(settings)), true)
    }

    /// Shuts down in order and starts again. The case must be marked `restarts`.
    pub async fn restart(&self) {
        self.restart_by("fast").await;
    }

    /// As [`Server::restart`], but a cluster of the case's own goes down as in a crash.
    pub async fn crash(&self) {
        self.restart_by("immediate").await;
    }

    async fn restart_by(&self, mode: &'static str) {
        assert!(self.alone, "the case must be marked `restarts`");
        let server = self.clone();
        let restart = move || match &server.cluster {
            Some(cluster) => {
                cluster.stop(mode);
                cluster.start();
            }
            None => {
                let command: String =
                    setting("OPENGAUSS_RESTART").expect("the case must be marked `restarts`");
                let output = Command::new("sh").args(["-c", &command]).output().unwrap();
                assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
            }
        };
        tokio::task::spawn_blocking(restart).await.unwrap();
        let session = self.session();
        eventually("the server to start", async || session.try_execute("SELECT 1").await.is_ok()).await;
    }

    /// Drops the case's databases, their slots, and its users.
    pub(super) async fn clean_up(&self) {
        if self.has_own_cluster() {
            return;
        }
        let created = std::mem::take(&mut *self.created.lock().unwrap());
        let session = self.session();
        for name in created.databases {
            let steps = [
                format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"),
                format!(
                    "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = '{name}'"
                ),
                format!("DROP DATABASE IF EXISTS {name}"),
            ];
            eventually(&format!("database {name} to be dropped"), async || {
                let mut outcome = Ok(());
                for step in &steps {
                    outcome = session.try_execute(step).await;
                }
                outcome.is_ok()
            })
            .await;
        }
        for name in created.users {
            session.execute(&format!("DROP USER IF EXISTS {name}")).await;
        }
    }
}
