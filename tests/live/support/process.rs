//! Running the real binary, or any other program.

use std::ffi::OsStr;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

use serde::Deserialize;
use serde_json::value::RawValue;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::Database;
use super::wait::poll;

/// `gauss-cdc` with these arguments, and none of the caller's `PG*` variables.
pub fn gauss_cdc(arguments: &[&str]) -> Invocation {
    Invocation::of(env!("CARGO_BIN_EXE_gauss-cdc")).args(arguments)
}

/// A command line that has not run yet.
pub struct Invocation {
    command: Command,
    line_limit: usize,
    keeps_output: bool,
    folder: Option<Arc<TempDir>>,
}

impl Invocation {
    pub fn of(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        Self { command, line_limit: usize::MAX, keeps_output: true, folder: None }
    }

    pub fn args(mut self, arguments: &[impl AsRef<OsStr>]) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn in_folder(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    /// Runs in a temporary folder, which then lasts as long as the process.
    pub fn in_temporary(self, folder: &Arc<TempDir>) -> Self {
        Self { folder: Some(Arc::clone(folder)), ..self.in_folder(folder.path()) }
    }

    /// Stops reading stdout once it has given this many lines, until [`Running::resume_output`].
    pub fn stall_after(self, lines: usize) -> Self {
        Self { line_limit: lines, ..self }
    }

    /// Counts the lines of stdout without keeping them.
    pub fn discard_output(self) -> Self {
        Self { keeps_output: false, ..self }
    }

    pub fn start(mut self) -> Running {
        let mut child = self.command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", self.command));
        let stdout = Pipe::read(child.stdout.take().unwrap(), self.line_limit, self.keeps_output);
        let stderr = Pipe::read(child.stderr.take().unwrap(), usize::MAX, true);
        Running { pid: child.id().unwrap(), child, stdout, stderr, peak_memory: 0, _folder: self.folder }
    }

    /// Runs to the end, whatever the exit code.
    pub async fn run(self) -> Finished {
        self.start().finish().await
    }
}

#[derive(Default)]
struct Captured {
    bytes: Vec<u8>,
    lines: usize,
}

/// One output of a process, read in the background.
struct Pipe {
    captured: Arc<Mutex<Captured>>,
    line_limit: watch::Sender<usize>,
    reader: JoinHandle<()>,
}

impl Pipe {
    fn read(mut pipe: impl AsyncRead + Send + Unpin + 'static, line_limit: usize, keep: bool) -> Self {
        let captured = Arc::<Mutex<Captured>>::default();
        let (line_limit, mut limit) = watch::channel(line_limit);
        let shared = Arc::clone(&captured);
        let reader = tokio::spawn(async move {
            let mut buffer = vec![0; 1 << 16];
            let mut lines = 0;
            while limit.wait_for(|&limit| lines < limit).await.is_ok() {
                let Ok(length @ 1..) = pipe.read(&mut buffer).await else { break };
                lines += memchr::memchr_iter(b'\n', &buffer[..length]).count();
                let mut captured = shared.lock().unwrap();
                captured.lines = lines;
                captured.bytes.extend_from_slice(&buffer[..if keep { length } else { 0 }]);
            }
        });
        Self { captured, line_limit, reader }
    }

    /// Whether all has been read that is going to be.
    fn is_drained(&self) -> bool {
        self.reader.is_finished() || self.captured.lock().unwrap().lines >= *self.line_limit.borrow()
    }

    /// Whole lines only: a killed process may leave the last one torn.
    fn text(&self) -> String {
        let bytes = &self.captured.lock().unwrap().bytes;
        let end = memchr::memrchr(b'\n', bytes).map_or(0, |newline| newline + 1);
        String::from_utf8(bytes[..end].to_vec()).expect("the output is not UTF-8")
    }

    fn contains(&self, text: &str) -> bool {
        let bytes = &self.captured.lock().unwrap().bytes;
        memchr::memmem::find(bytes, text.as_bytes()).is_some_and(|start| bytes[start..].contains(&b'\n'))
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Interrupt = libc::SIGINT as isize,
    Terminate = libc::SIGTERM as isize,
    Kill = libc::SIGKILL as isize,
}

/// A process in the background. Dropping it kills it.
pub struct Running {
    child: Child,
    pid: u32,
    stdout: Pipe,
    stderr: Pipe,
    peak_memory: u64,
    _folder: Option<Arc<TempDir>>,
}

impl Running {
    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    pub fn stderr(&self) -> String {
        self.stderr.text()
    }

    pub fn line_count(&self) -> usize {
        self.stdout.captured.lock().unwrap().lines
    }

    pub fn is_running(&mut self) -> bool {
        self.peak_memory();
        self.child.try_wait().unwrap().is_none()
    }

    fn has_ended(&mut self) -> bool {
        !self.is_running() && self.stdout.is_drained() && self.stderr.is_drained()
    }

    /// The most memory that the process has held so far, in bytes; 0 where there is no `/proc`.
    pub fn peak_memory(&mut self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.pid)).unwrap_or_default();
        let kilobytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        // The latest figure counts, not the highest: just after the spawn it can still be our own.
        if let Some(kilobytes) = kilobytes {
            self.peak_memory = kilobytes.parse::<u64>().unwrap() << 10;
        }
        self.peak_memory
    }

    /// Polls until `ready` holds. Fails at once, with the log, if the process ends first.
    pub async fn wait_until(&mut self, what: &str, mut ready: impl AsyncFnMut(&Self) -> bool) {
        let mut reached = false;
        poll(async || {
            let ended = self.has_ended();
            reached = ready(self).await;
            reached || ended
        })
        .await;
        assert!(
            reached,
            "gave up waiting for {what}; exit: {:?}\n{}",
            self.child.try_wait().unwrap(),
            describe(&self.stdout(), &self.stderr())
        );
    }

    pub async fn wait_for_lines(&mut self, count: usize) {
        self.wait_until(&format!("{count} lines"), async |process| process.line_count() >= count).await;
    }

    /// Waits until a line of stdout holds this text.
    pub async fn wait_for_output(&mut self, text: &str) {
        self.wait_until(&format!("{text:?} on stdout"), async |process| process.stdout.contains(text)).await;
    }

    /// As [`Running::wait_for_output`], for a terminal, whose last line does not end.
    pub async fn wait_for_screen(&mut self, text: &str) {
        let shows =
            |screen: &Pipe| String::from_utf8_lossy(&screen.captured.lock().unwrap().bytes).contains(text);
        self.wait_until(&format!("{text:?} on the screen"), async |process| shows(&process.stdout)).await;
    }

    /// Waits until a line of stderr holds this text.
    pub async fn wait_for_log(&mut self, text: &str) {
        self.wait_until(&format!("{text:?} on stderr"), async |process| process.stderr.contains(text)).await;
    }

    /// Waits until the job has read this table beside the stream so many times.
    pub async fn wait_until_read(&mut self, table: &str, times: usize) {
        let line = format!(".{table} has been read");
        self.wait_until(&line, async |process| process.stderr().matches(&line).count() >= times).await;
    }

    /// Waits until the job has confirmed its slot past everything committed so far.
    pub async fn wait_until_confirmed(&mut self, db: &Database, slot: &str) {
        let end = db.wal_end().await;
        let what = format!("the slot to be confirmed at {end}");
        self.wait_until(&what, async |_| db.confirmed(slot).await >= Some(end)).await;
    }

    pub fn resume_output(&self) {
        self.stdout.line_limit.send_replace(usize::MAX);
    }

    /// Closes our end of stdout, as `head` does.
    pub async fn close_output(&self) {
        self.stdout.reader.abort();
        poll(async || self.stdout.reader.is_finished()).await;
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            // SAFETY: `kill` touches no memory, and the pid is still that of our child.
            #[expect(unsafe_code)]
            unsafe {
                libc::kill(self.pid as libc::pid_t, signal as libc::c_int)
            };
        }
    }

    /// Sends SIGTERM and expects exit code 0.
    pub async fn stop(mut self) -> Finished {
        self.signal(Signal::Terminate);
        self.finish().await.succeeded()
    }

    pub async fn kill(mut self) -> Finished {
        self.signal(Signal::Kill);
        self.finish().await
    }

    /// Waits for the process to end, whatever its exit code.
    pub async fn finish(mut self) -> Finished {
        self.resume_output();
        // Output counts as a sign of life, so a long run is not taken for a hang.
        loop {
            let lines = self.line_count();
            if poll(async || self.has_ended()).await {
                break;
            }
            assert!(
                self.line_count() > lines,
                "the process hangs\n{}",
                describe(&self.stdout(), &self.stderr())
            );
        }
        Finished {
            status: self.child.wait().await.unwrap(),
            stdout: self.stdout(),
            stderr: self.stderr(),
            line_count: self.line_count(),
            peak_memory: self.peak_memory,
        }
    }
}

/// A process that has ended.
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    pub line_count: usize,
    /// In bytes, as last seen before the end.
    pub peak_memory: u64,
}

impl Finished {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        assert!(self.status.code() == Some(code), "expected exit code {code}, but {self}");
        self
    }

    /// Expects exit code 1 or 2: an error, and no crash.
    #[track_caller]
    pub fn failed(self) -> Self {
        assert!(matches!(self.status.code(), Some(1 | 2)), "expected an error, but {self}");
        self
    }

    /// Expects each of these texts, in either case, on stderr.
    #[track_caller]
    pub fn logged(self, texts: &[&str]) -> Self {
        let log = self.stderr.to_lowercase();
        for text in texts {
            assert!(log.contains(&text.to_lowercase()), "expected {text:?} on stderr, but {self}");
        }
        self
    }

    /// Whether a signal or a fail point ended the process.
    pub fn crashed(&self) -> bool {
        self.status.signal().is_some()
    }

    /// Output in the format `rows`, each line shortened to the like of `+I t {"id":1}`.
    pub fn changes(&self) -> Vec<String> {
        #[derive(Deserialize)]
        struct Line<'a> {
            kind: String,
            table: String,
            #[serde(borrow)]
            row: Option<&'a RawValue>,
        }
        let shorten = |text| {
            let line: Line = serde_json::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"));
            let table = line.table.rsplit('.').next().unwrap();
            format!("{} {table} {}", line.kind, line.row.map_or("", RawValue::get)).trim_end().to_owned()
        };
        self.stdout.lines().map(shorten).collect()
    }

    /// Each line of stdout as JSON.
    pub fn messages(&self) -> Vec<serde_json::Value> {
        let parse = |line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{line}: {error}"));
        self.stdout.lines().map(parse).collect()
    }
}

impl std::fmt::Display for Finished {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the process ended with {}\n{}", self.status, describe(&self.stdout, &self.stderr))
    }
}

fn describe(stdout: &str, stderr: &str) -> String {
    format!("--- stdout\n{}--- stderr\n{}", tail(stdout), tail(stderr))
}

/// The last lines of a text, each cut to a readable length.
pub fn tail(text: &str) -> String {
    let skipped = text.lines().count().saturating_sub(20);
    text.lines().skip(skipped).flat_map(|line| line.chars().take(600).chain(['\n'])).collect()
}
