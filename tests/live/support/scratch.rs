//! Folders and ports for throwaway servers.

use std::net::Ipv4Addr;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::net::TcpSocket;

const NOBODY: u32 = 65534;

/// Waits for the tests to close its input, which also happens when they are killed. Then it ends
/// each server that has a pid file in the folder, and removes the folder.
const JANITOR: &str = r#"
    read -r _
    for file in "$1"/*.pid "$1"/*/*.pid; do
        read -r pid < "$file" && kill -QUIT "$pid" || continue
        tries=0
        while [ -e "$file" ] && kill -0 "$pid" && [ $((tries += 1)) -lt 200 ]; do sleep 0.05; done
    done
    rm -rf "$1"
"#;

/// A server's folder. However the tests end, it goes away, and so does every process that keeps a
/// `*.pid` file in it or one level down.
pub struct Scratch {
    path: PathBuf,
    janitor: Child,
    as_root: bool,
}

impl Scratch {
    pub fn new() -> Self {
        let path = tempfile::Builder::new().prefix("gauss-cdc-server-").tempdir().unwrap().keep();
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "janitor"])
            .arg(&path)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let scratch = Self { as_root: path.metadata().unwrap().uid() == 0, path, janitor };
        scratch.hand_over(&scratch.path);
        scratch
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A command that runs in this folder as its owner, who is never root: servers refuse that.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.current_dir(&self.path).stdin(Stdio::null());
        if self.as_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// Writes a file that only the folder's owner can read.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        use std::os::unix::fs::PermissionsExt;

        let path = self.path.join(name);
        std::fs::write(&path, content).unwrap();
        std::fs::set_permissions(&path, std::fs::Permissions::from_mode(0o600)).unwrap();
        self.hand_over(&path);
        path
    }

    fn hand_over(&self, path: &Path) {
        if self.as_root {
            chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the janitor's input.
        let _ = self.janitor.wait();
    }
}

/// A free loopback port whose successor is free too, for openGauss's HA port.
///
/// It lies below the ephemeral range, so no outgoing connection takes it while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..7000)));
    // The probe does not listen: a process that another case forks meanwhile would keep the port busy.
    let is_free = |port| {
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).and_then(|()| probe.bind((Ipv4Addr::LOCALHOST, port).into())).is_ok()
    };
    std::iter::repeat_with(|| 10_000 + 2 * (NEXT.fetch_add(1, Ordering::Relaxed) % 7000) as u16)
        .find(|&port| is_free(port) && is_free(port + 1))
        .unwrap()
}
