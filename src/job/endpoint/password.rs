//! Passwords that are kept outside the URL.

use std::path::Path;

use crate::job::file::text::read_text;
use crate::job::{Endpoint, Options, Secret};

/// `password`, or the first line of `password-file`.
pub fn read_password(options: &Options) -> Option<Secret> {
    let (password, file) = (options.get("password"), options.get("password-file"));
    if password.is_given() && file.is_given() {
        file.error("and `password` are both given; keep one");
    }
    let from_file = file.parse(|path| match read_text(Path::new(path)) {
        Ok(text) => Ok(Secret::new(text.lines().next().unwrap_or_default())),
        Err(error) => Err(format!("cannot be read: {error}")),
    });
    password.secret().or(from_file)
}

/// Looks the endpoint up in a file of libpq's `.pgpass` format. The error says why a file that
/// exists was not used.
pub(in crate::job) fn from_pgpass(path: &Path, endpoint: &Endpoint) -> Result<Option<Secret>, String> {
    let Ok(metadata) = path.metadata() else { return Ok(None) };
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
        return Err(format!("others can read it. Run: chmod 600 {}", path.display()));
    }
    let text = read_text(path).map_err(|error| error.to_string())?;
    Ok(endpoint.hosts.iter().find_map(|host| {
        let port = host.port.to_string();
        let find = |name| {
            let wanted = [name, port.as_str(), &endpoint.database, &endpoint.user];
            text.lines().filter(|line| !line.starts_with('#')).find_map(|line| password_for(line, wanted))
        };
        find(&host.name).or_else(|| host.name.starts_with('/').then(|| find("localhost"))?)
    }))
}

/// The password of a line `host:port:database:user:password`, if the line matches.
fn password_for(mut line: &str, wanted: [&str; 4]) -> Option<Secret> {
    for value in wanted {
        let is_wildcard = line.starts_with("*:");
        let (text, rest) = field(line);
        line = rest.filter(|_| is_wildcard || text == value)?;
    }
    Some(Secret::new(field(line).0))
}

/// The first field without its escapes, and what follows its colon.
fn field(line: &str) -> (String, Option<&str>) {
    let mut text = String::new();
    let mut characters = line.chars();
    while let Some(character) = characters.next() {
        match character {
            ':' => return (text, Some(characters.as_str())),
            '\\' => text.push(characters.next().unwrap_or('\\')),
            _ => text.push(character),
        }
    }
    (text, None)
}
