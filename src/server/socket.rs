//! A TCP or Unix socket that the runtime can be told to stop watching.
//!
//! A watched socket wakes the runtime for every packet, even while no task reads it, and the sender
//! pays for each wake-up. Letting data gather therefore takes more than not reading.

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpSocket, TcpStream, lookup_host};

use crate::job::Host;

const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));

/// At this round trip, a narrow window still carries more than a server can decode.
const NEAR: Duration = Duration::from_micros(250);
const NARROW: usize = 32 << 10;
/// A sender whose next segment is larger than the window waits 200 ms for a timer, and loopback's are up to 64 KB.
#[cfg(unix)]
const LARGEST_SEGMENT: u32 = NARROW as u32 / 2;

/// Clones share the socket, which closes with the last of them.
#[derive(Clone)]
pub struct Socket(Arc<Mutex<State>>);

/// At most one of the streams is present; neither, if moving between them failed.
struct State {
    watched: Option<TcpStream>,
    unwatched: Option<std::net::TcpStream>,
    /// A writer waits for a wake-up, which only a watched socket gives.
    write_blocked: bool,
    /// As long as connecting took. `None` on a Unix socket, where messages never merge.
    round_trip: Option<Duration>,
}

pub fn is_unix(host: &Host) -> bool {
    host.name.starts_with('/')
}

/// The host and port, or the socket's path.
pub fn address(host: &Host) -> String {
    match host {
        Host { name, port } if is_unix(host) => format!("{}/.s.PGSQL.{port}", name.trim_end_matches('/')),
        Host { name, port } if name.contains(':') => format!("[{name}]:{port}"),
        Host { name, port } => format!("{name}:{port}"),
    }
}

impl Socket {
    pub async fn connect(host: &Host) -> io::Result<Self> {
        let (stream, round_trip) = if is_unix(host) {
            (connect_unix(&address(host)).await?, None)
        } else {
            let (stream, round_trip) = connect_tcp(host).await?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
            (stream, Some(round_trip))
        };
        Ok(Self(Arc::new(Mutex::new(State {
            watched: Some(stream),
            unwatched: None,
            write_blocked: false,
            round_trip,
        }))))
    }

    /// Makes TCP's window narrow for good, and returns the round trip; unless that would bound the speed.
    pub fn narrow(&self) -> Option<Duration> {
        let state = self.state();
        let round_trip = state.round_trip.filter(|&it| it < NEAR)?;
        state.socket()?.set_recv_buffer_size(NARROW).ok().map(|()| round_trip)
    }

    /// Stops wake-ups until a read or write would block. No read may be waiting.
    pub fn unwatch(&self) -> io::Result<()> {
        let mut state = self.state();
        if !state.write_blocked
            && let Some(stream) = state.watched.take()
        {
            state.unwatched = Some(stream.into_std()?);
        }
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Tries each of the host's addresses. Also returns the round trip.
async fn connect_tcp(host: &Host) -> io::Result<(TcpStream, Duration)> {
    let mut failure = io::Error::other("the name has no address");
    for address in lookup_host((host.name.as_str(), host.port)).await? {
        let began = Instant::now();
        match connect_to(address).await {
            Ok(stream) if address.ip().is_loopback() => return Ok((stream, Duration::ZERO)),
            Ok(stream) => return Ok((stream, began.elapsed())),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

async fn connect_to(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // Only the handshake can tell the server. A system that refuses it loses just speed.
    #[cfg(unix)]
    let _ = SockRef::from(&socket).set_tcp_mss(LARGEST_SEGMENT);
    socket.connect(address).await
}

/// Only reads and writes follow, and those are the same calls on either kind of socket.
#[cfg(unix)]
async fn connect_unix(path: &str) -> io::Result<TcpStream> {
    let stream = tokio::net::UnixStream::connect(path).await?.into_std()?;
    TcpStream::from_std(std::os::fd::OwnedFd::from(stream).into())
}

#[cfg(not(unix))]
async fn connect_unix(_path: &str) -> io::Result<TcpStream> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Drop for State {
    fn drop(&mut self) {
        // Closing is not enough if the program that embeds us has forked.
        _ = self.socket().map(|socket| socket.shutdown(std::net::Shutdown::Both));
    }
}

impl State {
    fn socket(&self) -> Option<SockRef<'_>> {
        self.watched.as_ref().map(SockRef::from).or(self.unwatched.as_ref().map(SockRef::from))
    }

    /// Runs `call` on an unwatched socket. `None` means that the caller has to wait.
    fn attempt(
        &mut self,
        call: impl FnOnce(&mut std::net::TcpStream) -> io::Result<usize>,
    ) -> Option<io::Result<usize>> {
        let outcome = call(self.unwatched.as_mut()?);
        (!matches!(&outcome, Err(error) if error.kind() == io::ErrorKind::WouldBlock)).then_some(outcome)
    }

    fn watch(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if let Some(stream) = self.unwatched.take() {
            self.watched = Some(TcpStream::from_std(stream)?);
        }
        self.watched.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut state = self.state();
        match state.attempt(|stream| stream.read(buf.initialize_unfilled())) {
            Some(outcome) => Poll::Ready(outcome.map(|count| buf.advance(count))),
            None => state.watch()?.poll_read(cx, buf),
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        let mut state = self.state();
        let outcome = match state.attempt(|stream| stream.write(buf)) {
            Some(outcome) => Poll::Ready(outcome),
            None => state.watch()?.poll_write(cx, buf),
        };
        state.write_blocked = outcome.is_pending();
        outcome
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.state().watch()?.poll_shutdown(cx)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[tokio::test]
    async fn two_of_the_servers_segments_fit_a_narrow_window() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let host = Host { name: "localhost".to_owned(), port: listener.local_addr().unwrap().port() };
        let _client = Socket::connect(&host).await.unwrap();
        let (server, _) = listener.accept().unwrap();
        assert!(2 * SockRef::from(&server).tcp_mss().unwrap() as usize <= NARROW);
    }
}
