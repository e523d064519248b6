//! Requests to read a table again. They are files, so that they reach a job whether it runs or not.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::durable::{create_directory, file_error, remove_if_there, replace_file, seal, unseal};
use crate::model::{Error, Result, TableName};

const KIND: &str = "gauss-cdc-resnapshot";
const VERSION: u32 = 1;

/// The requests in a state directory.
#[derive(Clone)]
pub struct Requests(Option<PathBuf>);

pub struct Request {
    pub table: TableName,
    path: PathBuf,
}

impl Requests {
    pub fn of(state_dir: Option<&Path>) -> Self {
        Self(state_dir.map(|directory| directory.join("resnapshot")))
    }

    pub fn request(&self, table: &TableName) -> Result<()> {
        let Some(directory) = &self.0 else { return Ok(()) };
        create_directory(directory)?;
        let json = serde_json::json!([table.database(), table.schema(), table.table()]).to_string();
        // A name of its own keeps the request from being dismissed along with an earlier one.
        let name = format!(
            "{}-{}",
            chrono::Utc::now().timestamp_nanos_opt().unwrap_or_default(),
            std::process::id()
        );
        replace_file(&directory.join(name), seal(KIND, VERSION, &json).as_bytes())
    }

    pub fn pending(&self) -> Result<Vec<Request>> {
        let Some(directory) = &self.0 else { return Ok(Vec::new()) };
        let entries = match fs::read_dir(directory).and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => entries.map_err(|error| file_error("read", directory, error))?,
        };
        let finished = entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        finished.map(|entry| Request::read(entry.path())).collect()
    }

    pub fn remove(&self) -> Result<()> {
        self.0.as_deref().map_or(Ok(()), |directory| remove_if_there(directory, fs::remove_dir_all))
    }
}

impl Request {
    fn read(path: PathBuf) -> Result<Self> {
        let bytes = fs::read(&path).map_err(|error| file_error("read", &path, error))?;
        let table = parse(&bytes).map_err(|error| {
            error
                .context(format_args!("cannot read {}", path.display()))
                .advise("Delete it, and run `gauss-cdc resnapshot` again")
        })?;
        Ok(Self { table, path })
    }

    pub fn is_pending(&self) -> bool {
        self.path.exists()
    }

    /// Call once a checkpoint records the request.
    pub fn dismiss(self) -> Result<()> {
        remove_if_there(&self.path, fs::remove_file)
    }
}

fn parse(bytes: &[u8]) -> Result<TableName> {
    let (VERSION, json) = unseal(KIND, bytes)? else { return Err(Error::fatal("a later release wrote it")) };
    let [database, schema, table]: [String; 3] = serde_json::from_str(json).map_err(Error::fatal)?;
    Ok(TableName::new(&database, &schema, &table))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens_whole_and_a_later_one_is_refused() {
        let table = parse(include_bytes!("resnapshot-v1.txt")).unwrap();
        assert_eq!(table, TableName::new("shop", "public", "订单"));
        assert!(parse(seal(KIND, 2, "[]").as_bytes()).unwrap_err().to_string().contains("later release"));
    }
}
