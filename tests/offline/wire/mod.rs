//! Recorded openGauss traffic, played to the real client over a loopback socket.

mod damage;
mod login;
mod stream;

use std::net::Ipv4Addr;
use std::time::Duration;

use gauss_cdc::internals::{Endpoint, Host, Secret, SslMode, TlsOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::recorded::{Message, trace};

/// The password of the recorded logins.
const PASSWORD: &str = "Sample@2468";

/// One thing that a scripted server does.
#[derive(Clone)]
enum Step {
    /// Waits for a message. One with no tag opens a connection.
    Hear(Option<u8>),
    Say(Vec<u8>),
    HangUp,
}

type Script = Vec<Step>;

fn framed(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

fn say(tag: u8, body: &[u8]) -> Step {
    Step::Say(framed(tag, body))
}

/// The server's part in a recording.
fn script(recording: &str) -> Script {
    let step = |message: Message| match message.tag {
        Some(tag) if !message.is_from_client => say(tag, &message.body),
        tag => Step::Hear(tag),
    };
    trace(recording).into_iter().map(step).collect()
}

/// The bodies of the client's messages in a recording.
fn requests(recording: &str) -> Vec<Vec<u8>> {
    trace(recording)
        .into_iter()
        .filter(|message| message.is_from_client)
        .map(|message| message.body)
        .collect()
}

/// A recorded login, and the answer to the query that follows it.
fn opening(login: &str, row: &[&str]) -> Script {
    let field = |text: &&str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let row: Vec<_> =
        (row.len() as u16).to_be_bytes().into_iter().chain(row.iter().flat_map(field)).collect();
    [script(login), vec![Step::Hear(Some(b'Q')), say(b'D', &row), say(b'Z', b"I")]].concat()
}

fn sql_opening(login: &str) -> Script {
    opening(login, &["(openGauss-lite 6.0.2 build )", "f", "7", "30000"])
}

fn replication_opening() -> Script {
    opening("login-md5", &["8"])
}

/// Plays one script to each connection in turn, and hangs up on any further one.
struct Stage {
    listener: TcpListener,
    scripts: Vec<Script>,
}

impl Stage {
    async fn new(scripts: impl Into<Vec<Script>>) -> Self {
        Self { listener: TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap(), scripts: scripts.into() }
    }

    fn endpoint(&self, user: &str) -> Endpoint {
        Endpoint {
            hosts: vec![Host { name: "127.0.0.1".into(), port: self.listener.local_addr().unwrap().port() }],
            database: "pgmode".into(),
            user: user.into(),
            password: Some(Secret::new(PASSWORD)),
            tls: TlsOptions { mode: SslMode::Disable, ..TlsOptions::default() },
            replication_port: None,
            needs_boolean_letters: false,
            timeout: Duration::from_secs(3600),
            application_name: "tests".into(),
        }
    }

    /// The client's outcome, and the bodies of the messages that it sent on each connection.
    async fn play<T>(&self, client: impl Future<Output = T>) -> (T, Vec<Vec<Vec<u8>>>) {
        let (mut performances, mut client) = (JoinSet::new(), std::pin::pin!(client));
        let outcome = loop {
            tokio::select! {
                outcome = &mut client => break outcome,
                accepted = self.listener.accept() => {
                    let index = performances.len();
                    let script = self.scripts.get(index).cloned().unwrap_or(vec![Step::HangUp]);
                    performances.spawn(async move { (index, perform(accepted.unwrap().0, script).await) });
                }
            }
        };
        let mut heard = performances.join_all().await;
        heard.sort();
        (outcome, heard.into_iter().map(|(_, bodies)| bodies).collect())
    }
}

/// Follows the script, and then listens until the client leaves.
async fn perform(mut socket: TcpStream, script: Script) -> Vec<Vec<u8>> {
    let mut heard = Vec::new();
    let performance = async {
        socket.set_nodelay(true)?;
        for step in script {
            match step {
                Step::Hear(tag) => {
                    if let Some(expected) = tag {
                        assert_eq!(char::from(socket.read_u8().await?), char::from(expected));
                    }
                    heard.push(read_body(&mut socket).await?);
                }
                Step::Say(bytes) => socket.write_all(&bytes).await?,
                Step::HangUp => {
                    socket.shutdown().await?;
                    // Closing with bytes unread would reset the connection, and lose what was said.
                    return tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop);
                }
            }
        }
        while socket.read_u8().await? != b'X' {
            heard.push(read_body(&mut socket).await?);
        }
        Ok(())
    };
    // A client that leaves early shows in its own outcome.
    drop(performance.await);
    heard
}

async fn read_body(socket: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut body = vec![0; socket.read_u32().await? as usize - 4];
    socket.read_exact(&mut body).await.map(|_| body)
}
