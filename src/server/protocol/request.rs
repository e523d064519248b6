use std::io;

use bytes::{Buf, BufMut, BytesMut};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;

use crate::model::{Error, Result};

/// A drained queue that has grown past this gives its memory back.
const RETAINED_SIZE: usize = 4 << 20;

/// The protocol version that a start-up packet asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolVersion {
    /// 3.0, for poolers and proxies that refuse any other.
    Classic = 0x3_0000,
    /// 3.51, at which openGauss reveals a password's iteration count. PostgreSQL negotiates it down.
    OpenGauss = 0x3_0033,
}

/// How a statement's parameters are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Binary,
}

/// Messages that wait to be sent. A request that cannot be encoded leaves nothing behind.
#[derive(Default)]
pub struct Requests {
    bytes: BytesMut,
    grown: bool,
}

impl Requests {
    pub fn unsent(&self) -> &[u8] {
        &self.bytes
    }

    pub fn sent(&mut self, count: usize) {
        self.grown |= self.bytes.len() > RETAINED_SIZE;
        self.bytes.advance(count);
        if self.grown && self.bytes.is_empty() {
            *self = Self::default();
        }
    }

    pub fn startup(&mut self, version: ProtocolVersion, parameters: &[(&str, &str)]) -> Result<()> {
        self.encode(|out| {
            let version_at = out.len() + 4;
            frontend::startup_message(parameters.iter().copied(), out)?;
            out[version_at..][..4].copy_from_slice(&(version as u32).to_be_bytes());
            Ok(())
        })
    }

    /// Asks to cancel the query of the backend that sent this key, whose length varies by release.
    pub fn cancel(&mut self, backend_key: &[u8]) {
        const CANCEL_REQUEST: u32 = 80_877_102;
        self.bytes.put_u32(backend_key.len() as u32 + 8);
        self.bytes.put_u32(CANCEL_REQUEST);
        self.bytes.put_slice(backend_key);
    }

    /// An answer to a login challenge.
    pub fn credentials(&mut self, body: &[u8]) -> Result<()> {
        self.encode(|out| frontend::sasl_response(body, out))
    }

    pub fn query(&mut self, sql: &str) -> Result<()> {
        self.encode(|out| frontend::query(sql, out))
    }

    /// One statement, with its parameters.
    pub fn bound_query<T: AsRef<[u8]>>(&mut self, sql: &str, params: &[T], format: Format) -> Result<()> {
        let write_value = |value: &T, out: &mut BytesMut| {
            out.put_slice(value.as_ref());
            Ok(IsNull::No)
        };
        self.encode(|out| {
            frontend::parse("", sql, [], out)?;
            frontend::bind("", "", (format == Format::Binary).then_some(1), params, write_value, [], out)
                .map_err(|_| io::Error::other("it has too many parameters, or too large a one"))?;
            frontend::execute("", 0, out)?;
            frontend::sync(out);
            Ok(())
        })
    }

    pub fn copy_data(&mut self, data: &[u8]) -> Result<()> {
        self.encode(|out| frontend::CopyData::new(data).map(|message| message.write(out)))
    }

    pub fn copy_done(&mut self) {
        frontend::copy_done(&mut self.bytes);
    }

    pub fn copy_fail(&mut self) -> Result<()> {
        self.encode(|out| frontend::copy_fail("the client has no data for this statement", out))
    }

    pub fn terminate(&mut self) {
        frontend::terminate(&mut self.bytes);
    }

    fn encode(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let before = self.bytes.len();
        write(&mut self.bytes).map_err(|cause| {
            self.bytes.truncate(before);
            Error::fatal(format!("a request cannot be sent to the server: {cause}"))
        })
    }
}
