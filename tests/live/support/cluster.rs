//! A throwaway PostgreSQL or openGauss on loopback.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use super::peer::cache;
use super::{Kind, Peer, Scratch, free_port, setting};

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

/// What keeps an openGauss small and quiet, beside the above. Commits wait for no standby.
const OPENGAUSS_SETTINGS: &str = "
local_bind_address = '127.0.0.1'
hot_standby = on
enable_slot_log = on
synchronous_commit = local
enable_thread_pool = off
cstore_buffers = 16MB
wal_buffers = 16MB
enable_double_write = off
enable_incremental_checkpoint = off
wal_file_init_num = 0
advance_xlog_file_num = 0
wal_keep_segments = 2
checkpoint_segments = 2
walwriter_sleep_threshold = 1
wal_sender_timeout = 180s
wal_receiver_timeout = 180s
auth_iteration_count = 2048
audit_enabled = off
enable_alarm = off
enable_asp = off
enable_stmt_track = off
use_workload_manager = off
logging_collector = off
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

/// One of PostgreSQL's programs, of the release that the tests start.
pub fn postgres_program(name: &str) -> PathBuf {
    Installation::find().expect("PostgreSQL is not installed").bin.join(name)
}

fn first_line(program: &Path, option: &str) -> Option<String> {
    let output = Command::new(program).arg(option).output().ok()?;
    Some(String::from_utf8(output.stdout).ok()?.lines().next()?.to_owned())
}

/// The installation that `GAUSS_CDC_TEST_OPENGAUSS_HOME` names.
pub fn opengauss_home() -> Option<PathBuf> {
    setting("OPENGAUSS_HOME")
}

/// The major version of that installation.
pub fn opengauss_version() -> Option<u32> {
    let home = opengauss_home()?;
    let mut command = Command::new(home.join("bin/gaussdb"));
    let output = command.arg("--version").env("LD_LIBRARY_PATH", home.join("lib")).output().ok()?;
    let banner = String::from_utf8(output.stdout).ok()?;
    banner.split_once("openGauss")?.1.split(|c: char| !c.is_ascii_digit()).find_map(|it| it.parse().ok())
}

/// A cluster of its own. On PostgreSQL the superuser logs in with md5, which costs an unoptimised build far
/// less than SCRAM.
pub struct Cluster {
    scratch: Scratch,
    pub kind: Kind,
    pub port: u16,
    /// The `-M` that openGauss starts with, once it is one of a pair.
    role: Mutex<Option<&'static str>>,
}

impl Cluster {
    fn empty(kind: Kind) -> Self {
        Self { scratch: Scratch::new(), kind, port: free_port(), role: Mutex::default() }
    }

    /// Creates a cluster and starts it with these further lines of `postgresql.conf`.
    pub fn create(kind: Kind, settings: &str) -> Self {
        static TEMPLATE: LazyLock<Cluster> = LazyLock::new(Cluster::opengauss_template);
        let cluster = Self::empty(kind);
        if kind == Kind::OpenGauss {
            copy(&TEMPLATE.folder().join("data"), &cluster.folder().join("data"));
            return cluster.launch(settings);
        }
        cluster.scratch.write("password", PASSWORD);
        let login = ["-U", USER, "--pwfile=password", "--auth=md5"];
        cluster
            .tool("initdb", &[&login[..], &["-D", "data", "-E", "UTF8", "--locale=C", "--no-sync"]].concat());
        cluster.configure(SETTINGS);
        cluster.launch(settings)
    }

    fn opengauss_template() -> Self {
        let template = Self::empty(Kind::OpenGauss);
        template.initialise_opengauss();
        template.configure(&format!("{SETTINGS}{OPENGAUSS_SETTINGS}"));
        // The two servers of a pair log in to each other as the owner of their files.
        let id = template.scratch.command("id").arg("-un").output().unwrap();
        let owner = String::from_utf8(id.stdout).unwrap();
        let rules = ["all", "replication"].map(|database| {
            let owner = owner.trim();
            format!(
                "local {database} all trust\nhost {database} {owner} 127.0.0.1/32 trust\n\
                 host {database} all 127.0.0.1/32 sha256\n"
            )
        });
        template.write("pg_hba.conf", rules.concat());
        let template = template.launch("");
        let user =
            format!("CREATE USER {USER} SYSADMIN REPLICATION CREATEDB CREATEROLE PASSWORD '{PASSWORD}'");
        let address = ["-h", template.folder().to_str().unwrap(), "-p", &template.port.to_string()];
        template.tool("gsql", &[&address[..], &["-X", "-d", "postgres", "-c", &user]].concat());
        template.stop("fast");
        template
    }

    /// That takes a minute, so each build's result is kept in the cache.
    fn initialise_opengauss(&self) {
        let (program, data) = (opengauss_home().unwrap().join("bin/gaussdb"), self.folder().join("data"));
        let build = fs::metadata(&program).expect("GAUSS_CDC_TEST_OPENGAUSS_HOME holds no bin/gaussdb");
        let kept = cache().join(format!("opengauss-data-{}-{}", build.len(), build.mtime()));
        if kept.exists() {
            return copy(&kept, &data);
        }
        let names = ["-D", data.to_str().unwrap(), "--nodename=test", "-w", PASSWORD];
        self.tool("gs_initdb", &[&names[..], &["-E", "UTF8", "--locale=C"]].concat());
        fs::create_dir_all(cache()).unwrap();
        let staging = tempfile::tempdir_in(cache()).unwrap();
        copy(&data, &staging.path().join("data"));
        // Another run may have been faster.
        let _ = fs::rename(staging.path().join("data"), kept);
    }

    /// Starts a streaming standby of this cluster. For that, openGauss is restarted as a primary.
    pub fn standby(&self, settings: &str) -> Self {
        let standby = Self::empty(self.kind);
        if self.kind == Kind::Postgres {
            let arguments = ["-D", "data", "-d", &self.conninfo(), "-R", "--checkpoint=fast", "--no-sync"];
            standby.tool("pg_basebackup", &arguments);
            return standby.launch(settings);
        }
        self.stop("fast");
        copy(&self.folder().join("data"), &standby.folder().join("data"));
        for (own, other, role) in [(self, &standby, "primary"), (&standby, self, "standby")] {
            own.configure(&format!(
                "replconninfo1 = 'localhost=127.0.0.1 localport={} remotehost=127.0.0.1 remoteport={}'\n\
                 application_name = 'node{}'",
                own.port + 1,
                other.port + 1,
                own.port,
            ));
            own.set_role(role);
        }
        self.start();
        standby.launch(settings)
    }

    fn conninfo(&self) -> String {
        format!(
            "host=127.0.0.1 port={} user={USER} password={PASSWORD} dbname=postgres application_name=standby",
            self.port
        )
    }

    fn set_role(&self, role: &'static str) {
        *self.role.lock().unwrap() = Some(role);
    }

    fn launch(self, settings: &str) -> Self {
        let sockets = self.scratch.path().display();
        let option = if self.kind == Kind::Postgres { "directories" } else { "directory" };
        self.configure(&format!("port = {}\nunix_socket_{option} = '{sockets}'\n{settings}", self.port));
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

    /// Adds lines to `postgresql.conf`, for the next start or [`reload`](Self::reload).
    pub fn configure(&self, settings: &str) {
        let present = fs::read_to_string(self.folder().join("data/postgresql.conf")).unwrap();
        self.write("postgresql.conf", format!("{present}\n{settings}\n"));
    }

    pub fn reload(&self) {
        self.control(&["reload"]);
    }

    pub fn start(&self) {
        let (log, role) = (self.folder().join("log"), *self.role.lock().unwrap());
        let mut arguments = vec!["start", "-l", log.to_str().unwrap()];
        arguments.extend(role.into_iter().flat_map(|role| ["-M", role]));
        self.control(&arguments);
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
        copy(&self.folder().join(from), &self.folder().join(to));
        self.start();
    }

    /// Makes a standby the primary, whatever has become of that.
    pub fn promote(&self) {
        if self.kind == Kind::Postgres {
            return self.control(&["promote"]);
        }
        self.control(&["failover"]);
        self.set_role("primary");
    }

    /// Has a standby and its running primary change places, with nothing lost.
    pub fn take_over_from(&self, primary: &Self) {
        if self.kind == Kind::OpenGauss {
            self.control(&["switchover"]);
            self.set_role("primary");
            return primary.set_role("standby");
        }
        primary.stop("fast");
        self.promote();
        primary.configure(&format!("primary_conninfo = '{}'", self.conninfo()));
        primary.write("standby.signal", "");
        primary.start();
    }

    fn control(&self, arguments: &[&str]) {
        let (program, data) =
            (if self.kind == Kind::Postgres { "pg_ctl" } else { "gs_ctl" }, self.folder().join("data"));
        self.tool(program, &[arguments, &["-D", data.to_str().unwrap(), "-w", "-t", "180"]].concat());
    }

    fn tool(&self, name: &str, arguments: &[&str]) {
        let home = opengauss_home().filter(|_| self.kind == Kind::OpenGauss);
        let bin = match &home {
            Some(home) => home.join("bin"),
            None => Installation::find().expect("PostgreSQL is not installed").bin.clone(),
        };
        let program = bin.join(name);
        let mut command = self.scratch.command(&program);
        command.args(arguments).env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C");
        command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        if let Some(home) = &home {
            command
                .env("GAUSSHOME", home)
                .env("LD_LIBRARY_PATH", home.join("lib"))
                .env("HOME", self.folder());
            command.env("PATH", format!("{}:/usr/bin:/bin", bin.display())).env("PGHOST", self.folder());
        }
        let output = command.output().unwrap_or_else(|error| panic!("{}: {error}", program.display()));
        assert!(
            output.status.success(),
            "{name} {arguments:?} failed:\n{}{}\n{}",
            super::process::tail(&String::from_utf8_lossy(&output.stdout)),
            String::from_utf8_lossy(&output.stderr),
            super::process::tail(&String::from_utf8_lossy(
                &fs::read(self.folder().join("log")).unwrap_or_default()
            )),
        );
    }
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").args(["-a", "--sparse=always"]).args([from, to]).status().unwrap().success());
}
