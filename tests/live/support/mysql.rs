//! MariaDB or MySQL, spoken to through its own command-line client.

use std::process::Stdio;
use std::sync::LazyLock;
use std::time::Instant;

use super::cluster::{PASSWORD, USER};
use super::server::unique_name;
use super::wait::{POLL, patience};
use super::{Invocation, Peer, Scratch, free_port, setting};

/// The server that these tests start, unless `GAUSS_CDC_TEST_MYSQL_PORT` names a loopback port where
/// one takes the tests' user and password.
static SERVER: LazyLock<(u16, Option<Scratch>)> =
    LazyLock::new(|| setting("MYSQL_PORT").map_or_else(start, |port| (port, None)));

fn start() -> (u16, Option<Scratch>) {
    let (scratch, port) = (Scratch::new(), free_port());
    let folder = scratch.path().display();
    let login = format!(
        "CREATE USER {USER} IDENTIFIED BY '{PASSWORD}';\nGRANT ALL ON *.* TO {USER} WITH GRANT OPTION;\n"
    );
    let common = [
        "--no-defaults".to_owned(),
        format!("--datadir={folder}/data"),
        "--innodb-log-file-size=16M".to_owned(),
    ];
    let installed =
        scratch.command(program("mariadb-install-db")).args(&common).arg("--skip-test-db").output().unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    let mut server = scratch
        .command(program("mariadbd"))
        .args(&common)
        .args(["--bind-address=127.0.0.1", "--innodb-flush-log-at-trx-commit=2", "--max-allowed-packet=8M"])
        .args([
            format!("--port={port}"),
            format!("--socket={folder}/socket"),
            format!("--pid-file={folder}/server.pid"),
        ])
        .arg(format!("--init-file={}", scratch.write("login.sql", login).display()))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let started = Instant::now();
    while !scratch.path().join("server.pid").exists() {
        assert!(
            server.try_wait().unwrap().is_none() && started.elapsed() < patience(),
            "MariaDB did not start"
        );
        std::thread::sleep(POLL);
    }
    std::thread::spawn(move || server.wait());
    (port, Some(scratch))
}

fn program(name: &'static str) -> std::path::PathBuf {
    Peer::Program(name).path().unwrap_or_else(|| panic!("{name} is not installed"))
}

/// A case's own database. The case needs [`MySql::PEER`].
pub struct MySql {
    pub port: u16,
    pub name: String,
    pub user: &'static str,
    pub password: &'static str,
}

impl MySql {
    pub const PEER: Peer = Peer::Program("mariadbd");

    pub async fn database() -> Self {
        let port = tokio::task::spawn_blocking(|| SERVER.0).await.unwrap();
        let (name, user, password) = (unique_name(), USER, PASSWORD);
        Self { port, name: "mysql".into(), user, password }.query(&format!("CREATE DATABASE {name}")).await;
        Self { port, name, user, password }
    }

    /// The client, set to run statements in which `"` quotes names.
    pub fn client(&self, sql: &str) -> Invocation {
        Invocation::of(program("mariadb"))
            .args(&["--no-defaults", "--batch", "--skip-column-names", "--default-character-set=utf8mb4"])
            .args(&["--host=127.0.0.1", "--port", &self.port.to_string(), "--user", self.user, &self.name])
            .args(&["--execute", &format!("SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'; {sql}")])
            .env("MYSQL_PWD", self.password)
    }

    /// Runs such statements. Gives each row with `|` between its values.
    pub async fn query(&self, sql: &str) -> Vec<String> {
        let finished = self.client(sql).run().await;
        let unescape = |part: &str| part.replace('\t', "|").replace("\\t", "\t").replace("\\n", "\n");
        let row = |line: &str| line.split("\\\\").map(unescape).collect::<Vec<_>>().join("\\");
        finished.succeeded().stdout.lines().map(row).collect()
    }

    /// The ids of this database's sessions that are in this state.
    pub async fn sessions(&self, state: &str) -> Vec<String> {
        let list = "information_schema.PROCESSLIST";
        self.query(&format!("SELECT id FROM {list} WHERE db = '{}' AND state = '{state}'", self.name)).await
    }
}
