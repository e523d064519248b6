//! A socket with its buffers: moves bytes, and knows nothing of time limits.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

use super::protocol::{Progress, ReadBuffer, Record, Reply, Requests, bare_refusal, tag};
use super::socket::Socket;
use super::tls;
use crate::job::{Host, TlsOptions};
use crate::model::{Error, Result};

/// A socket, with or without TLS.
pub trait Transport: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Transport for T {}

pub struct Wire {
    pub transport: Box<dyn Transport>,
    /// What lies under `transport`.
    pub socket: Socket,
    pub encrypted: bool,
    pub buffer: ReadBuffer,
    pub requests: Requests,
    /// A walsender of openGauss follows every notice with a ReadyForQuery that means nothing.
    pub echoes_notices: bool,
    awaits_echo: bool,
    /// TLS may hold written bytes back.
    unflushed: bool,
}

pub fn connection_lost(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => {
            Error::transient("the server closed the connection").with_source(cause)
        }
        _ if tls::refuses_certificate(&cause) => Error::invalid_job("TLS failed")
            .because(cause)
            .advise("The server needs a current sslcert from an authority that it trusts, and its sslkey"),
        _ => Error::transient("the connection to the server was lost").because(cause),
    }
}

/// Reads what has arrived into `buffer`. The end of the stream is an error.
pub fn poll_receive(
    reader: &mut (impl AsyncRead + Unpin),
    buffer: &mut ReadBuffer,
    cx: &mut Context<'_>,
) -> Poll<Result<()>> {
    let mut space = ReadBuf::new(buffer.space());
    ready!(Pin::new(reader).poll_read(cx, &mut space)).map_err(connection_lost)?;
    let count = space.filled().len();
    buffer.received(count);
    Poll::Ready(if count == 0 { Err(connection_lost(io::ErrorKind::UnexpectedEof.into())) } else { Ok(()) })
}

impl Wire {
    /// Connects, and with `tls` encrypts the connection if the server is able to.
    pub async fn connect(host: &Host, tls: Option<&TlsOptions>) -> Result<Self> {
        let mut socket = Socket::connect(host).await.map_err(|cause| {
            Error::transient(&cause)
                .with_source(cause)
                .advise("Check the host and port, and that the server is running")
        })?;
        let (transport, encrypted): (Box<dyn Transport>, _) = match tls {
            Some(options) if offers_tls(&mut socket).await? => {
                (Box::new(tls::handshake(socket.clone(), &host.name, options).await?), true)
            }
            _ => (Box::new(socket.clone()), false),
        };
        let (buffer, requests) = Default::default();
        Ok(Self {
            transport,
            socket,
            encrypted,
            buffer,
            requests,
            echoes_notices: false,
            awaits_echo: false,
            unflushed: false,
        })
    }

    pub fn has_unsent(&self) -> bool {
        self.unflushed || !self.requests.unsent().is_empty()
    }

    /// Waits until some bytes have moved, either way. Doing both at once keeps a long COPY from
    /// deadlocking with its own replies. Cancel-safe.
    pub async fn transfer(&mut self) -> Result<()> {
        poll_fn(|cx| {
            let sent = self.poll_send(cx);
            match (poll_receive(&mut self.transport, &mut self.buffer, cx), sent) {
                // What the server said before it hung up explains more than a failed write does, and
                // the runtime is about to notice that there is something to read.
                (Poll::Pending, Poll::Ready(Err(cause))) if is_hang_up(&cause) => Poll::Pending,
                (Poll::Pending, sent) => sent.map_err(connection_lost),
                (received, _) => received,
            }
        })
        .await
    }

    /// Pending if there is nothing to send.
    fn poll_send(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.has_unsent() {
            return Poll::Pending;
        }
        if !self.requests.unsent().is_empty() {
            match ready!(Pin::new(&mut self.transport).poll_write(cx, self.requests.unsent()))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.requests.sent(count),
            }
            self.unflushed = Pin::new(&mut self.transport).poll_flush(cx)?.is_pending();
        } else {
            ready!(Pin::new(&mut self.transport).poll_flush(cx))?;
            self.unflushed = false;
        }
        Poll::Ready(Ok(()))
    }

    /// Hands `reply` the messages that have arrived, up to the first that calls for action.
    pub fn drain_into(&mut self, reply: &mut Reply) -> Result<Option<Progress>> {
        while let Some((tag, body)) = self.buffer.pop()? {
            let follows_notice =
                std::mem::replace(&mut self.awaits_echo, self.echoes_notices && tag == tag::NOTICE);
            if let Some(progress) = reply.accept(tag, body).filter(|_| !(follows_notice && tag == tag::READY))
            {
                return Ok(Some(progress));
            }
        }
        Ok(None)
    }

    /// Runs a quick query for a caller that has set its own time limit.
    pub async fn ask(&mut self, sql: &str) -> Result<Vec<Record>> {
        self.requests.query(sql)?;
        let mut reply = Reply::default();
        while self.drain_into(&mut reply)? != Some(Progress::Ready) {
            self.transfer().await.or_else(|lost| reply.check().and(Err(lost)))?;
        }
        reply.check().map(|()| reply.records)
    }

    /// Tells the server that we are leaving, if that takes no waiting.
    pub fn say_goodbye(&mut self) {
        self.requests.terminate();
        let _ = self.poll_send(&mut Context::from_waker(std::task::Waker::noop()));
    }
}

fn is_hang_up(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}

/// Reads exactly one byte, so that nothing sent in the clear can pass for encrypted.
async fn offers_tls(socket: &mut Socket) -> Result<bool> {
    let mut request = BytesMut::new();
    frontend::ssl_request(&mut request);
    socket.write_all(&request).await.map_err(connection_lost)?;
    match socket.read_u8().await.map_err(connection_lost)? {
        b'S' => Ok(true),
        b'N' => Ok(false),
        other => Err(bare_refusal(other).unwrap_or_else(|| {
            Error::invalid_job("what answers is not an openGauss or PostgreSQL server. Check the port")
        })),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;
    use std::time::Duration;

    use super::*;

    /// Nothing is awaited between the reset and the write, so the runtime has not seen the last words.
    async fn ask_after_a_reset(last_words: &[u8]) -> Error {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let host = Host { name: "127.0.0.1".into(), port: listener.local_addr().unwrap().port() };
        let mut wire = Wire::connect(&host, None).await.unwrap();
        let (mut server, _) = listener.accept().unwrap();
        server.write_all(last_words).unwrap();
        socket2::SockRef::from(&server).set_linger(Some(Duration::ZERO)).unwrap();
        drop(server);
        wire.ask("SELECT 1").await.err().unwrap()
    }

    #[tokio::test]
    async fn a_failed_write_does_not_hide_why_the_server_hung_up() {
        let refusal = ask_after_a_reset(b"E\0\0\0\x1cSFATAL\0C28000\0Mgo away\0\0").await;
        assert_eq!(refusal.sqlstate(), Some("28000"), "{refusal}");
        assert!(ask_after_a_reset(b"").await.is_retryable());
    }
}
