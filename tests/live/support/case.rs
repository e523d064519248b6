//! Cases, and the runner that gives each its server.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

use futures_util::future::LocalBoxFuture;
use libtest_mimic::{Arguments, Completion, Trial};
use tokio::runtime::{Builder, Runtime};

use super::cluster::{Cluster, Installation, opengauss_home, opengauss_version};
use super::{Kind, Peer, Server, setting};

/// Makes a [`Case`] of an async function, named after its file and itself.
///
/// - `case!(f)` calls `f(server)`.
/// - `case!(f, x)` calls `f(server, x)`, and adds `x`, which is `Copy` and `Display`, to the name.
/// - `case!(serverless f)` calls `f()`, once.
macro_rules! case {
    (serverless $function:ident) => {
        $crate::support::Case::new(module_path!(), stringify!($function), |_| Box::pin($function()))
            .serverless()
    };
    ($function:ident) => {
        $crate::support::Case::new(module_path!(), stringify!($function), |server| {
            Box::pin($function(server.unwrap()))
        })
    };
    ($function:ident, $variant:expr) => {{
        let variant = $variant;
        let name = format!("{}::{variant}", stringify!($function));
        $crate::support::Case::new(module_path!(), &name, move |server| {
            Box::pin($function(server.unwrap(), variant))
        })
    }};
}
pub(crate) use case;

type Body = dyn Fn(Option<Server>) -> LocalBoxFuture<'static, ()> + Send + Sync;

/// A test, and what it needs.
pub struct Case {
    name: String,
    body: Box<Body>,
    servers: Vec<Option<Kind>>,
    since_postgres: u32,
    since_opengauss: u32,
    peers: Vec<Peer>,
    /// The settings of the case's own PostgreSQL cluster.
    alone: Option<&'static str>,
    restarts: bool,
    /// Whether it has a cluster of its own on openGauss too.
    own_cluster: bool,
    needs_dolphin: bool,
    /// The settings that ask for this case.
    on_request: Vec<&'static str>,
}

/// Started by the first case that needs it.
static SHARED_CLUSTER: Mutex<Option<Arc<Cluster>>> = Mutex::new(None);
/// Held for writing by a case that needs openGauss to itself.
static OPENGAUSS_USE: RwLock<()> = RwLock::new(());

impl Case {
    pub fn new(
        module: &str,
        name: &str,
        body: impl Fn(Option<Server>) -> LocalBoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: format!("{}::{name}", module.trim_start_matches("live::")),
            body: Box::new(body),
            servers: vec![Some(Kind::Postgres), Some(Kind::OpenGauss)],
            since_postgres: 0,
            since_opengauss: 0,
            peers: Vec::new(),
            alone: None,
            restarts: false,
            own_cluster: false,
            needs_dolphin: false,
            on_request: Vec::new(),
        }
    }

    pub fn serverless(self) -> Self {
        Self { servers: vec![None], ..self }
    }

    pub fn postgres_only(self) -> Self {
        Self { servers: vec![Some(Kind::Postgres)], ..self }
    }

    pub fn opengauss_only(self) -> Self {
        Self { servers: vec![Some(Kind::OpenGauss)], ..self }
    }

    /// Runs on an openGauss whose mode B has the dolphin extension.
    pub fn needs_dolphin(self) -> Self {
        Self { needs_dolphin: true, ..self.opengauss_only() }
    }

    /// The first major version of PostgreSQL that this case applies to.
    pub fn since_postgres(self, major: u32) -> Self {
        Self { since_postgres: major, ..self }
    }

    /// The first major version of openGauss that this case applies to.
    pub fn since_opengauss(self, major: u32) -> Self {
        Self { since_opengauss: major, ..self }
    }

    /// A plugin or an extension also makes the case `postgres_only`.
    pub fn needs(mut self, peer: Peer) -> Self {
        self.peers.push(peer);
        if peer.is_part_of_postgres() { self.postgres_only() } else { self }
    }

    /// Runs on the servers that have this decoding plugin.
    pub fn with_plugin(self, plugin: &'static str) -> Self {
        match plugin {
            "pgoutput" => self,
            "mppdb_decoding" => self.opengauss_only(),
            _ => self.needs(Peer::Plugin(plugin)),
        }
    }

    /// Gives the case a PostgreSQL cluster of its own, or runs no other case on openGauss meanwhile.
    /// A case that holds a transaction open needs this: it keeps others from creating slots.
    pub fn alone(self) -> Self {
        Self { alone: self.alone.or(Some("")), ..self }
    }

    /// As `alone`, with these lines added to `postgresql.conf`.
    pub fn alone_with(self, settings: &'static str) -> Self {
        Self { alone: Some(settings), ..self }
    }

    /// As `alone`, and the case may restart its server.
    pub fn restarts(self) -> Self {
        Self { restarts: true, ..self.alone() }
    }

    /// Gives the case a cluster of its own on either server, to stop, restore, or give a standby.
    pub fn own_cluster(self) -> Self {
        Self { own_cluster: true, ..self.alone() }
    }

    /// Runs only when `GAUSS_CDC_TEST_<name>` is set. `./dev test --all` sets `ALL`.
    pub fn on_request(mut self, name: &'static str) -> Self {
        self.on_request.push(name);
        self
    }

    /// The server that the environment names, if this case can use it.
    fn named_server(&self, kind: Kind) -> Option<Server> {
        let is_local = self.alone.is_some() || self.peers.iter().any(|peer| peer.is_part_of_postgres());
        let named = Server::named(kind, self.alone.is_some()).filter(|_| !self.own_cluster);
        named.filter(|server| server.is_opengauss() || !is_local)
    }

    /// Why the case cannot run on this server, if it cannot.
    fn obstacle(&self, kind: Option<Kind>) -> Option<String> {
        let unset =
            |name: &str| setting::<String>(name).is_none().then(|| format!("needs GAUSS_CDC_TEST_{name}"));
        let absent =
            || self.peers.iter().find(|peer| !peer.is_present()).map(|peer| format!("needs {peer:?}"));
        if let Some(obstacle) = self.on_request.iter().find_map(|name| unset(name)).or_else(absent) {
            return Some(obstacle);
        }
        let kind = kind?;
        if self.own_cluster && kind == Kind::OpenGauss {
            let since = self.since_opengauss;
            return match opengauss_home() {
                None => unset("OPENGAUSS_HOME"),
                Some(_) => opengauss_version()
                    .filter(|&it| it < since)
                    .map(|_| format!("needs version {since} or later")),
            };
        }
        if let Some(server) = self.named_server(kind).filter(|_| self.needs_dolphin) {
            let _shared = OPENGAUSS_USE.read();
            if !runtime().block_on(server.has_dolphin()) {
                return Some("needs the dolphin extension".into());
            }
        }
        let (since, restart) = match kind {
            Kind::Postgres => (self.since_postgres, None),
            Kind::OpenGauss => (self.since_opengauss, unset("OPENGAUSS_RESTART").filter(|_| self.restarts)),
        };
        let version = match (self.named_server(kind), kind) {
            (Some(_), _) if since == 0 => 0,
            (Some(server), _) => {
                let _shared = OPENGAUSS_USE.read();
                runtime().block_on(server.major_version())
            }
            (None, Kind::OpenGauss) => return unset("OPENGAUSS_URL"),
            (None, Kind::Postgres) => match Installation::find() {
                Some(found) => found.major_version,
                None => return Some("needs PostgreSQL's programs".into()),
            },
        };
        restart.or_else(|| (version < since).then(|| format!("needs version {since} or later")))
    }

    fn server(&self, kind: Kind) -> Server {
        self.named_server(kind).unwrap_or_else(|| match self.alone {
            Some(settings) => Server::of(Cluster::create(kind, settings).into(), true),
            None => {
                let mut shared = SHARED_CLUSTER.lock().unwrap_or_else(PoisonError::into_inner);
                Server::of(shared.get_or_insert_with(|| Cluster::create(kind, "").into()).clone(), false)
            }
        })
    }

    fn run_on(&self, kind: Option<Kind>) {
        let on_opengauss = kind == Some(Kind::OpenGauss) && !self.own_cluster;
        let _exclusive = (on_opengauss && self.alone.is_some()).then(|| OPENGAUSS_USE.write());
        let _shared = (on_opengauss && self.alone.is_none()).then(|| OPENGAUSS_USE.read());
        let server = kind.map(|kind| self.server(kind));
        // Dropping the case's runtime ends its processes and connections, also after a panic.
        let outcome = catch_unwind(AssertUnwindSafe(|| runtime().block_on((self.body)(server.clone()))));
        if let Some(server) = server {
            runtime().block_on(server.clean_up());
        }
        outcome.unwrap_or_else(|panic| resume_unwind(panic));
    }
}

fn runtime() -> Runtime {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap()
}

/// Runs the cases that the command line selects. One that lacks something is reported as ignored.
pub fn run(cases: Vec<Case>) -> ExitCode {
    let mut trials = Vec::new();
    for case in cases.into_iter().map(Arc::new) {
        for &kind in &case.servers {
            let server = kind.map_or("serverless".into(), |kind| format!("{kind:?}").to_lowercase());
            let case = Arc::clone(&case);
            trials.push(Trial::ignorable_test(format!("{server}::{}", case.name), move || {
                Ok(case.obstacle(kind).map(Completion::ignored_with).unwrap_or_else(|| {
                    case.run_on(kind);
                    Completion::Completed
                }))
            }));
        }
    }
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    SHARED_CLUSTER.lock().unwrap_or_else(PoisonError::into_inner).take();
    conclusion.exit_code()
}
