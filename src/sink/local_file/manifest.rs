use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};

use crate::durable::{self, file_error};
use crate::model::{Error, Position, Result};

/// A sink's last commit.
#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub checkpoint: Option<String>,
    /// Above the number of every file so far, including those that readers have removed.
    pub next_number: u64,
    /// The files that the commit closed, in the order of their numbers.
    pub files: Vec<Committed>,
    /// Those that it left open, likewise. Version 1 has none.
    #[serde(default)]
    pub open: Vec<Open>,
    /// Whether the rows up to the checkpoint are in Parquet files.
    #[serde(default)]
    pub is_parquet: bool,
    /// The last `_pos` in a Parquet file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Committed {
    pub number: u64,
    /// Relative to the root, so that the whole tree can be moved.
    pub name: String,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Open {
    pub file: Committed,
    /// How many of the draft's bytes are committed.
    pub length: u64,
    /// Their CRC-32.
    pub checksum: u32,
    pub is_journal: bool,
}

/// `drop` needs the dot folder intact, or gone.
pub const RESTORE: &str =
    "Restore the output from a backup, or move it away, run `gauss-cdc drop` and start again";

const KIND: &str = "gauss-cdc-manifest";
const VERSION: u32 = 2;

impl Manifest {
    /// The stored manifest, or an empty one if there is none.
    pub fn load(path: &Path) -> Result<Self> {
        match fs::read(path) {
            Ok(bytes) => Self::parse(&bytes)
                .map_err(|error| error.context(format_args!("cannot use {}", path.display()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(file_error("read", path, error)),
        }
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let restore = |error: Error| error.advise(RESTORE);
        match durable::unseal(KIND, bytes).map_err(restore)? {
            (1..=VERSION, json) => serde_json::from_str(json).map_err(|error| restore(Error::fatal(error))),
            (version, _) => Err(Error::fatal(format!(
                "it has version {version}, and this gauss-cdc reads up to version {VERSION}. Upgrade gauss-cdc"
            ))),
        }
    }

    pub fn store(&self, path: &Path) -> Result<()> {
        let json = serde_json::to_string(self).map_err(Error::fatal)?;
        durable::replace_file(path, format!("{}\n", durable::seal(KIND, VERSION, &json)).as_bytes())
    }
}
