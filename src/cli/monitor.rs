//! The HTTP endpoint of `--metrics`: `/metrics` and `/health`.

use std::io;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gauss_cdc::{Error, Handle, Phase, Report, Result};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::metrics::Metrics;
use crate::progress::phase_name;

// Bounds on clients, so that none can take the memory or descriptors that the job needs.
const MAX_CLIENTS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Monitor {
    job_name: String,
    handle: Handle,
    started: SystemTime,
    /// How long the source may be silent.
    max_silence: Duration,
}

impl Monitor {
    pub fn new(job_name: String, handle: Handle, max_silence: Duration) -> Self {
        Self { job_name, handle, started: SystemTime::now(), max_silence }
    }

    /// Binds the address, then serves in the background.
    pub async fn serve(self, address: &str) -> Result<()> {
        let listener = match address.parse::<u16>() {
            Ok(port) => TcpListener::bind(("127.0.0.1", port)).await,
            Err(_) => TcpListener::bind(address).await,
        };
        let (bound, listener) =
            listener.and_then(|listener| Ok((listener.local_addr()?, listener))).map_err(|error| {
                Error::invalid_job(format!(
                    "cannot serve metrics at {address}: {error}. Give --metrics a free HOST:PORT"
                ))
            })?;
        tracing::info!("serving http://{bound}/metrics and /health");
        tokio::spawn(Arc::new(self).accept(listener));
        Ok(())
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let mut clients = JoinSet::new();
        loop {
            if clients.len() == MAX_CLIENTS {
                clients.join_next().await;
            }
            match listener.accept().await {
                Ok((socket, _)) => {
                    drop(clients.spawn(timeout(CLIENT_TIMEOUT, Arc::clone(&self).answer(socket))))
                }
                Err(error) => {
                    tracing::warn!("cannot accept a metrics client: {error}");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn answer(self: Arc<Self>, mut socket: TcpStream) -> io::Result<()> {
        let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST_BYTES)).lines();
        let request = lines.next_line().await?.unwrap_or_default();
        while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

        let mut words = request.split([' ', '?']);
        let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
        let (status, body) = self.respond(method, path);
        let response = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
             Content-Length: {}\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
            body.len(),
            if method == "HEAD" { "" } else { &body },
        );
        socket.write_all(response.as_bytes()).await?;
        socket.shutdown().await
    }

    fn respond(&self, method: &str, path: &str) -> (&'static str, String) {
        let report = self.handle.report();
        let silence = report.last_contact.unwrap_or(self.started).elapsed().unwrap_or_default();
        let (phase, healthy) = (phase_name(report.phase), is_healthy(&report, silence > self.max_silence));
        match (method, path) {
            ("GET" | "HEAD", "/metrics") => {
                ("200 OK", Metrics { job_name: &self.job_name, report: &report, healthy }.to_string())
            }
            ("GET" | "HEAD", "/health") if healthy => ("200 OK", format!("ok: {phase}\n")),
            ("GET" | "HEAD", "/health") => {
                let seconds = silence.as_secs();
                ("503 Service Unavailable", format!("{phase}; the source has been silent for {seconds} s\n"))
            }
            ("GET" | "HEAD", _) => ("404 Not Found", "the paths are /metrics and /health\n".to_owned()),
            _ => ("405 Method Not Allowed", "use GET\n".to_owned()),
        }
    }
}

fn is_healthy(report: &Report, is_silent: bool) -> bool {
    match report.phase {
        Phase::Standby => true,
        Phase::Stopped => false,
        _ => !is_silent,
    }
}
