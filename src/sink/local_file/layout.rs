use std::path::{Path, PathBuf};

use crate::format::Format;
use crate::job::{LocalFileSink, Template};
use crate::model::Table;

/// Where each of a sink's files lies.
pub struct Layout {
    /// The part of `path` that every table shares.
    root: PathBuf,
    /// The rest of `path`.
    folder: Template,
    /// Holds all that readers must not see. Sinks that share a root have one each.
    pub private: PathBuf,
    /// What follows the number in a file's name.
    suffix: String,
}

/// Enough for any `u64`, so that names sort as their numbers do.
const DIGITS: usize = 20;

impl Layout {
    pub fn new(options: &LocalFileSink, id: &str) -> Self {
        let path = options.path.as_str();
        let shared = match path.find("${") {
            Some(placeholder) => path[..placeholder].rfind('/').map_or(0, |slash| slash + 1),
            None => path.len(),
        };
        let root = PathBuf::from(if shared == 0 { "." } else { &path[..shared] });
        let extension = match options.format.lines().map(|lines| lines.format) {
            Some(Format::Csv) => "csv",
            Some(Format::Text) => "txt",
            Some(_) => "json",
            None => "parquet",
        };
        Self {
            private: root.join(format!(".gauss-cdc-{id}")),
            root,
            folder: Template::new(&path[shared..]),
            suffix: format!("-{id}.{extension}"),
        }
    }

    pub fn lock(&self) -> PathBuf {
        self.private.join(".lock")
    }

    pub fn manifest(&self) -> PathBuf {
        self.private.join(".manifest")
    }

    pub fn staged(&self, number: u64) -> PathBuf {
        self.private.join(format!(".{number}.staged"))
    }

    /// Where a file's rows go until it is closed.
    pub fn draft(&self, number: u64, is_journal: bool) -> PathBuf {
        if is_journal { self.private.join(format!(".{number}.journal")) } else { self.staged(number) }
    }

    pub fn is_work_in_progress(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "staged" || extension == "journal")
    }

    /// The directory of a table's files, relative to the root: empty, or ending in a slash.
    pub fn folder(&self, table: &Table) -> String {
        let filled = self.folder.fill_with(table, escape);
        filled.split('/').filter(|part| !part.is_empty()).flat_map(|part| [part, "/"]).collect()
    }

    /// The folder of every table, if `path` has no placeholder.
    pub fn fixed_folder(&self) -> Option<String> {
        self.folder.as_str().is_empty().then(String::new)
    }

    /// The name that a file is published under, relative to the root.
    pub fn name(&self, folder: &str, number: u64) -> String {
        format!("{folder}{number:0DIGITS$}{}", self.suffix)
    }

    /// The number in the name of a file that any sink of any job published.
    pub fn number(file_name: &str) -> Option<u64> {
        let (digits, _) = file_name.split_once('-')?;
        digits.parse().ok().filter(|_| digits.len() == DIGITS)
    }

    /// Whether a sink of the source with this slot or consumer group published the file.
    pub fn is_of_source(file_name: &str, source: &str) -> bool {
        let id = Self::number(file_name).and_then(|_| file_name.get(DIGITS + 1..)?.strip_prefix(source));
        id.is_some_and(|sink| sink.starts_with(".localfile"))
    }

    pub fn resolve(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }
}

/// Percent-encodes what would lead out of the directory, hide it, or not be a name at all.
fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for (at, character) in name.char_indices() {
        if matches!(character, '/' | '\\' | '%')
            || character.is_ascii_control()
            || (at, character) == (0, '.')
        {
            escaped += &format!("%{:02X}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
