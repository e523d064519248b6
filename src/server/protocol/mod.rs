//! The wire protocol without I/O: bytes in, messages out.

mod cursor;
mod login;
mod read_buffer;
mod record;
mod reply;
mod request;
mod server_error;
mod streaming;

pub use login::{Greeting, Login, LoginStep};
pub use read_buffer::ReadBuffer;
pub use record::Record;
pub use reply::{Progress, Reply};
pub use request::{Format, ProtocolVersion, Requests};
pub use server_error::{bare_refusal, server_error};
pub use streaming::{Frame, parse_frame, status_update};

use crate::model::Error;

/// The tags of the messages that a server sends.
pub mod tag {
    pub const AUTHENTICATION: u8 = b'R';
    pub const BACKEND_KEY: u8 = b'K';
    pub const COMMAND_COMPLETE: u8 = b'C';
    pub const COPY_BOTH: u8 = b'W';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const COPY_IN: u8 = b'G';
    pub const COPY_OUT: u8 = b'H';
    pub const DATA_ROW: u8 = b'D';
    pub const ERROR: u8 = b'E';
    pub const NEGOTIATE_VERSION: u8 = b'v';
    pub const NOTICE: u8 = b'N';
    pub const PARAMETER_STATUS: u8 = b'S';
    pub const READY: u8 = b'Z';
}

#[cold]
fn violation(what: impl std::fmt::Display) -> Error {
    Error::fatal(format!(
        "the server sent {what}. Check that the address is that of an openGauss or PostgreSQL server"
    ))
}
