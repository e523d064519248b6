use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::job::syntax::MAX_BYTES;

/// Reads a job or password file, of bounded size, without its byte order mark.
pub fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20)));
    }
    match str::from_utf8(&bytes) {
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Err(error) => {
            let line = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count();
            Err(io::Error::other(format!("line {line} is not UTF-8; save the file in that encoding")))
        }
    }
}
