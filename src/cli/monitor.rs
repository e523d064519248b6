//! The HTTP endpoint of `--metrics`: `/metrics` and `/health`.

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use gauss_cdc::{Error, Handle, Phase, Report, Result};
use hyper::{Method, Response, http, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::metrics::{Metrics, Source};
use crate::progress::phase_name;

// Bounds on clients, so that none can take the memory or descriptors that the job needs.
const MAX_CLIENTS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(5);

/// A wait as short as this explains nothing.
const BRIEF_WAIT: Duration = Duration::from_secs(1);

pub struct Monitor {
    job_name: String,
    handle: Handle,
    started: SystemTime,
    /// How long the source may be silent, or anything else hold the job up.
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

    async fn answer(self: Arc<Self>, socket: TcpStream) -> hyper::Result<()> {
        let service = service_fn(|request| ready(self.respond(request.method(), request.uri().path())));
        let mut http = http1::Builder::new();
        http.keep_alive(false).half_close(true).title_case_headers(true).max_buf_size(MAX_REQUEST_BYTES);
        http.serve_connection(TokioIo::new(socket), service).await
    }

    fn respond(&self, method: &Method, path: &str) -> http::Result<Response<String>> {
        let reports = self.handle.reports();
        let is_running = reports.iter().any(|(_, report)| report.phase != Phase::Stopped);
        let (mut sources, mut lines, is_alone) = (Vec::new(), String::new(), reports.len() == 1);
        for (name, report) in reports {
            // A source that has failed stops the others, so one that has stopped alone is done.
            let trouble = self.trouble(&report).filter(|_| !is_running || report.phase != Phase::Stopped);
            let (name, phase) = ((!is_alone).then_some(name), phase_name(report.phase));
            lines.extend(name.as_ref().map(|name| format!("{name}: ")));
            lines += &trouble.as_ref().map_or(format!("ok: {phase}\n"), |why| format!("{phase}; {why}\n"));
            sources.push(Source { name, report, healthy: trouble.is_none() });
        }
        let (status, body) = match path {
            _ if !matches!(*method, Method::GET | Method::HEAD) => (405, "use GET\n".to_owned()),
            "/metrics" => (200, Metrics { job_name: self.job_name.clone(), sources }.into_text()),
            "/health" if sources.iter().all(|source| source.healthy) => (200, lines),
            "/health" => (503, lines),
            _ => (404, "the paths are /metrics and /health\n".to_owned()),
        };
        let response = Response::builder().status(status).header("Content-Type", CONTENT_TYPE);
        response.header("Allow", "GET, HEAD").body(body)
    }

    /// What keeps the job from being healthy.
    fn trouble(&self, report: &Report) -> Option<String> {
        let age = |since: SystemTime| since.elapsed().unwrap_or_default();
        let silence = age(report.last_contact.unwrap_or(self.started));
        let is_silent = silence > self.max_silence;
        // A job that waits does not listen to its source, so a wait explains the silence that it overlaps.
        let wait = report.waits.first().filter(|wait| {
            age(wait.since) > self.max_silence || (is_silent && age(wait.since) > BRIEF_WAIT.min(silence / 2))
        });
        match (report.phase, wait) {
            (Phase::Standby, _) => None,
            (Phase::Stopped, _) => Some("the job has ended".to_owned()),
            (_, Some(wait)) => Some(format!("stalled for {} s: {}", age(wait.since).as_secs(), wait.reason)),
            _ => is_silent.then(|| format!("the source has been silent for {} s", silence.as_secs())),
        }
    }
}
