//! The process of an Apache Kafka broker, on loopback.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::support::*;

pub const KAFKA: Peer = Peer::Jars("kafka");
/// The values of `security.protocol`. Each has a listener.
const PROTOCOLS: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

pub struct Node {
    process: Option<Child>,
    addresses: [String; 4],
    folder: Scratch,
}

impl Node {
    pub fn create() -> Self {
        let address = || format!("127.0.0.1:{}", free_port());
        let (addresses, controller) = (PROTOCOLS.map(|_| address()), address());
        let listeners = PROTOCOLS.iter().zip(&addresses).map(|(name, address)| format!("{name}://{address}"));
        let listeners = Vec::from_iter(listeners).join(",");
        let mut node = Self { process: None, addresses, folder: Scratch::new() };
        let settings = format!(
            "listeners={listeners},CONTROLLER://{controller}\nadvertised.listeners={listeners}\n\
             controller.quorum.voters=1@{controller}\n"
        );
        node.folder.write("server.properties", settings + include_str!("server.properties"));
        ["broker", "cdc", "stranger"].into_iter().for_each(|name| node.certify(name));
        node.folder.write("Node.java", include_str!("Node.java"));
        let options = "-J-XX:TieredStopAtLevel=1 -Xlint:all,-path,-classfile -Werror -proc:none";
        node.tool("javac", &format!("{options} Node.java"));
        node.start();
        node
    }

    pub fn address(&self, protocol: &str) -> &str {
        &self.addresses[PROTOCOLS.iter().position(|name| *name == protocol).unwrap()]
    }

    /// `broker`, `cdc` and `stranger` each have a `.crt`, a `.key`, and both in a `.pem`. The broker trusts `cdc`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn start(&mut self) {
        let mut java = self.command("java");
        java.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
        java.args(["-Djava.io.tmpdir=.", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
        java.args(["Node", "server.properties", self.address("PLAINTEXT")]);
        java.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(File::create(self.file("log")).unwrap());
        let pid = self.process.insert(java.spawn().unwrap()).id();
        self.folder.write("broker.pid", format!("{pid}\n"));
        self.wait_until_ready();
    }

    /// Sends SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = fs::remove_file(self.file("broker.pid"));
            let _ = process.kill().and_then(|()| process.wait());
        }
    }

    /// Has `Node.java` carry out a line.
    pub fn tell(&mut self, line: &str) {
        writeln!(self.process.as_mut().unwrap().stdin.as_mut().unwrap(), "{line}").unwrap();
        self.wait_until_ready();
    }

    /// Runs a program in the node's folder.
    pub fn tool(&self, program: &str, arguments: &str) {
        let output = self.command(program).args(arguments.split_whitespace()).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn wait_until_ready(&mut self) {
        let output = BufReader::new(self.process.as_mut().unwrap().stdout.as_mut().unwrap());
        let is_ready = output.lines().any(|line| line.unwrap() == "ready");
        assert!(is_ready, "the broker has ended:\n{}", fs::read_to_string(self.file("log")).unwrap());
    }

    fn certify(&self, name: &str) {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        let subject = format!("-subj /CN={name} -addext subjectAltName=IP:127.0.0.1");
        self.tool("openssl", &format!("req -x509 {key} {subject} -out {name}.crt"));
        let parts = ["key", "crt"].map(|part| fs::read(self.file(&format!("{name}.{part}"))).unwrap());
        self.folder.write(&format!("{name}.pem"), parts.concat());
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.folder.path());
        command.env("CLASSPATH", format!("{}/*:.", KAFKA.path().unwrap().display()));
        command
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}
