use super::{Record, server_error, tag};
use crate::model::{Error, Result};

/// Gathers what a server answers to one request.
#[derive(Default)]
pub struct Reply {
    pub records: Vec<Record>,
    /// The rows that the last statement affected.
    pub last_count: u64,
    /// The first error. The server still ends its answer in the usual way.
    pub error: Option<Error>,
}

/// A point in an answer at which the client has to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    CopyIn,
    CopyOut,
    CopyBoth,
    /// The answer is complete, and the server waits for the next request.
    Ready,
}

impl Reply {
    pub fn accept(&mut self, tag: u8, body: &[u8]) -> Option<Progress> {
        match tag {
            tag::READY => return Some(Progress::Ready),
            tag::COPY_IN => return Some(Progress::CopyIn),
            tag::COPY_OUT => return Some(Progress::CopyOut),
            tag::COPY_BOTH => return Some(Progress::CopyBoth),
            tag::DATA_ROW => match Record::from_data_row(body) {
                Ok(record) => self.records.push(record),
                Err(error) => self.fail(error),
            },
            tag::COMMAND_COMPLETE => {
                self.last_count = affected_rows(body).unwrap_or(0);
            }
            tag::ERROR => self.fail(server_error(body)),
            tag::NOTICE => tracing::debug!("the server notes: {}", server_error(body)),
            _ => {}
        }
        None
    }

    pub fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
    }

    /// Fails with the server's error, if it sent one.
    pub fn check(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }
}

/// The count that ends a command tag such as `INSERT 0 5`.
fn affected_rows(body: &[u8]) -> Option<u64> {
    str::from_utf8(body).ok()?.trim_end_matches('\0').rsplit(' ').next()?.parse().ok()
}
