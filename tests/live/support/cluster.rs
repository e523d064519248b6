//! A throwaway PostgreSQL on loopback.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::{Peer, Scratch, free_port, setting};

pub const USER: &str = "tester";
/// Strong enough for openGauss's password policy.
pub const PASSWORD: &str = "Tester@2468";

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
wal_level = logical
max_replication_slots = 64
max_wal_senders = 64
max_connections = 300
max_prepared_transactions = 8
shared_buffers = 64MB
fsync = off
full_page_writes = off
autovacuum = off
timezone = 'UTC'
";

/// The PostgreSQL programs under test.
pub struct Installation {
    bin: PathBuf,
    pub major_version: u32,
}

impl Installation {
    /// The one that `GAUSS_CDC_TEST_PG_BIN` names, else Debian's newest, else the one on the path.
    pub fn find() -> Option<&'static Self> {
        static FOUND: LazyLock<Option<Installation>> = LazyLock::new(|| {
            if let Some(bin) = setting("PG_BIN") {
                return Some(Installation::at(bin).expect("GAUSS_CDC_TEST_PG_BIN holds no `postgres`"));
            }
            let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
            let newest = debian.filter_map(|entry| Installation::at(entry.path().join("bin")));
            newest.max_by_key(|found| found.major_version).or_else(|| {
                Installation::at(Peer::Program("initdb").path()?.canonicalize().ok()?.parent()?.to_owned())
            })
        });
        FOUND.as_ref()
    }

    fn at(bin: PathBuf) -> Option<Self> {
        let banner = first_line(&bin.join("postgres"), "--version")?;
        let digits = banner.split(|c: char| !c.is_ascii_digit()).find(|digits| !digits.is_empty())?;
        Some(Self { bin, major_version: digits.parse().ok()? })
    }

    /// The folder that `pg_config` gives for this option.
    pub fn folder(&self, option: &str) -> Option<PathBuf> {
        first_line(&self.bin.join("pg_config"), option).map(PathBuf::from)
    }
}

fn first_line(program: &Path, option: &str) -> Option<String> {
    let output = Command::new(program).arg(option).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.lines().next()?.to_owned())
}

/// A cluster whose superuser logs in with md5, which costs an unoptimised build far less than SCRAM.
pub struct Cluster {
    scratch: Scratch,
    pub port: u16,
}

impl Cluster {
    /// Creates a cluster and starts it with these further lines of `postgresql.conf`.
    pub fn create(settings: &str) -> Self {
        let cluster = Self { scratch: Scratch::new(), port: free_port() };
        cluster.scratch.write("password", PASSWORD);
        let login = ["-U", USER, "--pwfile=password", "--auth=md5"];
        cluster
            .tool("initdb", &[&login[..], &["-D", "data", "-E", "UTF8", "--locale=C", "--no-sync"]].concat());
        cluster.configure(SETTINGS);
        cluster.launch(settings)
    }

    /// Starts a streaming standby of this cluster.
    pub fn standby(&self, settings: &str) -> Self {
        let standby = Self { scratch: Scratch::new(), port: free_port() };
        let primary =
            format!("host=127.0.0.1 port={} user={USER} password={PASSWORD} dbname=postgres", self.port);
        standby
            .tool("pg_basebackup", &["-D", "data", "-d", &primary, "-R", "--checkpoint=fast", "--no-sync"]);
        standby.launch(settings)
    }

    fn launch(self, settings: &str) -> Self {
        let sockets = self.scratch.path().display();
        self.configure(&format!("port = {}\nunix_socket_directories = '{sockets}'\n{settings}", self.port));
        self.start();
        self
    }

    /// The folder that holds `data`, `log` and the Unix socket.
    pub fn folder(&self) -> &Path {
        self.scratch.path()
    }

    /// Writes a file, such as `pg_hba.conf` or a key, into the data folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        self.scratch.write(&format!("data/{name}"), content)
    }

    /// Adds lines to `postgresql.conf`, for the next start.
    pub fn configure(&self, settings: &str) {
        let present = fs::read_to_string(self.folder().join("data/postgresql.conf")).unwrap();
        self.write("postgresql.conf", format!("{present}\n{settings}\n"));
    }

    pub fn start(&self) {
        self.control(&["start", "-l", "log"]);
    }

    /// Stops in `pg_ctl`'s mode `fast` or `immediate`.
    pub fn stop(&self, mode: &str) {
        self.control(&["stop", "-m", mode]);
    }

    /// Takes a cold backup, slots and all.
    pub fn back_up(&self) {
        self.copy_while_stopped("data", "backup");
    }

    pub fn restore(&self) {
        self.copy_while_stopped("backup", "data");
    }

    fn copy_while_stopped(&self, from: &str, to: &str) {
        self.stop("fast");
        let _ = fs::remove_dir_all(self.folder().join(to));
        assert!(self.scratch.command("cp").args(["-a", from, to]).status().unwrap().success());
        self.start();
    }

    pub fn promote(&self) {
        self.control(&["promote"]);
    }

    fn control(&self, arguments: &[&str]) {
        self.tool("pg_ctl", &[arguments, &["-D", "data", "-w", "-t", "180"]].concat());
    }

    fn tool(&self, name: &str, arguments: &[&str]) {
        let program = Installation::find().expect("PostgreSQL is not installed").bin.join(name);
        let mut command = self.scratch.command(&program);
        command.args(arguments).env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C");
        command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        let output = command.output().unwrap_or_else(|error| panic!("{}: {error}", program.display()));
        assert!(
            output.status.success(),
            "{name} {arguments:?} failed:\n{}\n{}",
            String::from_utf8_lossy(&output.stderr),
            super::process::tail(&fs::read_to_string(self.folder().join("log")).unwrap_or_default()),
        );
    }
}
