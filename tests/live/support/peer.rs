//! What a case may need besides its server, and where to find it.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;

use super::cluster::Installation;

/// The value of `GAUSS_CDC_TEST_<name>`, unless it is unset or empty.
pub fn setting<T: FromStr>(name: &str) -> Option<T> {
    let name = format!("GAUSS_CDC_TEST_{name}");
    let text = env::var(&name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} has an unusable value")))
}

/// Something that `./dev test --all` installs.
#[derive(Clone, Copy, Debug)]
pub enum Peer {
    /// A decoding plugin of the PostgreSQL under test, such as `wal2json`.
    Plugin(&'static str),
    /// An extension of the PostgreSQL under test, such as `postgis`.
    Extension(&'static str),
    /// A program in the cache's `bin` or on the path, such as `mariadbd` or `promtool`.
    Program(&'static str),
    /// A folder of jars in the cache, such as `kafka` or `flink`, and a `java` to run them.
    Jars(&'static str),
    /// The interpreter in the cache that has DuckDB and pyarrow.
    Python,
}

impl Peer {
    /// The file or folder that holds this peer.
    pub fn path(self) -> Option<PathBuf> {
        let candidates = match self {
            Self::Plugin(name) => {
                vec![Installation::find()?.folder("--pkglibdir")?.join(format!("{name}.so"))]
            }
            Self::Extension(name) => {
                vec![Installation::find()?.folder("--sharedir")?.join(format!("extension/{name}.control"))]
            }
            Self::Program(name) => {
                let path = env::var_os("PATH").unwrap_or_default();
                let folders = [cache().join("bin")].into_iter().chain(env::split_paths(&path));
                folders.chain(["/usr/sbin".into()]).map(|folder| folder.join(name)).collect()
            }
            Self::Jars(name) => vec![cache().join(name)],
            Self::Python => vec![cache().join("python/bin/python")],
        };
        candidates.into_iter().find(|path| path.exists())
    }

    pub(super) fn is_part_of_postgres(self) -> bool {
        matches!(self, Self::Plugin(_) | Self::Extension(_))
    }

    pub fn is_present(self) -> bool {
        match self {
            Self::Jars(_) if !Self::Program("java").is_present() => false,
            _ => self.path().is_some(),
        }
    }
}

/// Where `./dev` keeps what it installs.
pub fn cache() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("GAUSS_CDC_CACHE").unwrap_or_else(|| {
        let home = || variable("HOME").unwrap_or_default().join(".cache");
        variable("XDG_CACHE_HOME").unwrap_or_else(home).join("gauss-cdc")
    })
}
