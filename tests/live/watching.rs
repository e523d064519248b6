//! What an operator sees: metrics, health, logs, bars and help. None of it holds a password.

use std::os::unix::fs::PermissionsExt;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::startup::{inserts, one_table};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(metrics_count_and_health_notices_a_dead_stream),
        case!(json_logs_are_one_object_a_line),
        case!(a_terminal_gets_bars_and_then_a_live_line).needs(Peer::Program("script")).postgres_only(),
        case!(a_password_may_come_from_anywhere_and_shows_nowhere),
        case!(serverless help_has_examples_and_completions_load),
        case!(serverless the_alert_rules_fire_when_they_should).needs(Peer::Program("promtool")),
    ]
}

/// The address that a job which was given `--metrics 0` listens at.
pub struct Monitor(String);

impl Monitor {
    async fn of(process: &mut Running) -> Self {
        process.wait_for_log("streaming from").await;
        Self::serving(process).await
    }

    pub async fn serving(process: &mut Running) -> Self {
        process.wait_for_log("/metrics and /health").await;
        Self(process.stderr().split_once("serving http://").unwrap().1.split('/').next().unwrap().to_owned())
    }

    /// The whole response.
    pub async fn get(&self, path: &str) -> String {
        let (mut socket, mut response) = (TcpStream::connect(&self.0).await.unwrap(), String::new());
        socket.write_all(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).await.unwrap();
        socket.read_to_string(&mut response).await.unwrap();
        response
    }

    pub async fn wait_for(&self, path: &str, text: &str) {
        eventually(&format!("{text:?} at {path}"), async || self.get(path).await.contains(text)).await;
    }
}

async fn metrics_count_and_health_notices_a_dead_stream(server: Server) {
    let (db, job) = one_table(&server).await;
    let proxy = Proxy::start(&server).await;
    let job = job.via(&proxy.server).env("job.name", "orders");
    let mut process = job.command("run").args(&["--metrics", "0", "--health-timeout", "2"]).start();
    let monitor = Monitor::of(&mut process).await;
    db.execute("INSERT INTO t VALUES (2)").await;
    for sample in [
        r#"info{name="orders""#,
        r#"phase{phase="streaming"} 1"#,
        &format!(r#"snapshot_rows_total{{table="{}"}} 1"#, db.qualify("t")),
        "changes_total 2",
        "lag_bytes ",
        "lag_seconds ",
        "retained_wal_bytes ",
    ] {
        monitor.wait_for("/metrics", &format!("\ngauss_cdc_{sample}")).await;
    }
    let words = include_str!("../../deploy/alerts.yml").split(|c: char| c != '_' && !c.is_alphanumeric());
    for alerted_on in words.filter(|word| word.starts_with("gauss_cdc_")) {
        monitor.wait_for("/metrics", &format!("# TYPE {alerted_on} ")).await;
    }
    monitor.wait_for("/health", "200 OK").await;
    assert!(monitor.get("/other").await.starts_with("HTTP/1.1 404"));

    proxy.freeze();
    monitor.wait_for("/health", "503 Service Unavailable").await;
    monitor.wait_for("/health", "the source has been silent").await;
    assert!(monitor.get("/metrics").await.contains("\ngauss_cdc_healthy 0"));
    proxy.cut();
    monitor.wait_for("/health", "ok: streaming").await;
    assert!(!monitor.get("/metrics").await.contains("\ngauss_cdc_retries_total 0"));
    assert_eq!(process.stop().await.changes(), inserts([1, 2]));
}

async fn json_logs_are_one_object_a_line(server: Server) {
    let (_db, job) = one_table(&server).await;
    for (job, level) in [(job.clone(), "INFO"), (job.tables(&["gone", "gone too"]), "ERROR")] {
        let log = job.command("run").args(&["--until-caught-up", "--log-format", "json"]).run().await.stderr;
        let lines: Vec<serde_json::Value> =
            log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(
            lines.iter().all(|line| line["timestamp"].is_string() && line["message"].is_string()),
            "{log}"
        );
        assert!(lines.iter().filter(|line| line["level"] == level).count() >= 2, "{log}");
    }
}

async fn a_terminal_gets_bars_and_then_a_live_line(server: Server) {
    let (db, job) = one_table(&server).await;
    db.execute("INSERT INTO t SELECT generate_series(2, 300)").await;
    let job = job.env("read_limit.rows_per_second", 100).writing_files("rows");
    std::fs::write(job.path("job.conf"), job.text()).unwrap();
    let command = r#"stty cols 120 rows 30; exec "$PROGRAM" run job.conf"#;
    let terminal = Invocation::of("script").args(&["-qfec", command, "/dev/null"]).in_folder(&job.path(""));
    let terminal =
        terminal.env("PROGRAM", env!("CARGO_BIN_EXE_gauss-cdc")).env("SHELL", "sh").env("TERM", "xterm");
    let mut process = terminal.start();
    for text in [" rows ", "/s ", " left", "0 of 1 tables read", "streaming: 300 changes", "; lag "] {
        process.wait_for_screen(text).await;
    }
}

async fn a_password_may_come_from_anywhere_and_shows_nowhere(server: Server) {
    let (db, job) = one_table(&server).await;
    let password = &server.password;
    let (file, pgpass) = (job.path("password"), job.path("pgpass"));
    for (path, prefix) in [(&file, ""), (&pgpass, "*:*:*:*:")] {
        std::fs::write(path, format!("{prefix}{password}\n")).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o600)).unwrap();
    }
    let bare = job.clone().source("password", ());
    let with_variable = job.text().replace(&format!("{password:?}"), "${SECRET}");
    std::fs::write(job.path("variable.conf"), with_variable).unwrap();
    let copying = Target::new(&server, To::Same).await.job(&db, &["t"], "is_exactly_once = true");
    let mut seen = String::new();
    for invocation in [
        job.command("run"),
        bare.clone().source("url", db.url()).command("run"),
        bare.clone().source("password-file", file.to_str()).command("run"),
        gauss_cdc(&["run", "variable.conf", "--state", "state"])
            .in_folder(&job.path(""))
            .env("SECRET", password),
        bare.command("run").env("PGPASSWORD", password),
        bare.command("run").env("PGPASSFILE", &pgpass),
        copying.command("run"),
    ] {
        let mut process = invocation.args(&["--metrics", "0", "--log-level", "trace"]).start();
        seen += &Monitor::of(&mut process).await.get("/metrics").await;
        seen += &process.stop().await.stderr;
    }
    for (invocation, code) in [
        (job.command("check"), 0),
        (job.command("status"), 0),
        (copying.command("check"), 0),
        (copying.command("verify"), 0),
        (job.clone().source("pasword", &**password).command("check"), 0),
        (job.clone().source("password", vec![&**password]).command("run"), 2),
        (job.clone().sink(format!("Console {{ password = {password} {{")).command("run"), 2),
        (bare.clone().source("url", db.url().replace("://", "x://")).command("run"), 2),
        (bare.clone().source("url", db.url() + "?sslmode=nonsense").command("run"), 2),
        (gauss_cdc(&["plan", "--url", &(db.url() + "_gone"), "--table", "s.t"]), 2),
        (gauss_cdc(&["run", &db.url()]), 2),
        (gauss_cdc(&[&db.url()]), 2),
        (job.command("run").args(&["-i", password]), 2),
    ] {
        let output = invocation.run().await.exited(code);
        seen += &(output.stdout + &output.stderr);
    }
    seen += &(read_files(job.state()) + &read_files(copying.state()));
    for secret in [password, db.url().split([':', '@']).nth(2).unwrap()] {
        assert_eq!(seen.lines().find(|line| line.contains(secret)), None);
    }
}

async fn help_has_examples_and_completions_load() {
    for command in
        ["run", "check", "plan", "status", "verify", "resnapshot", "drop", "convert", "completions"]
    {
        let help = gauss_cdc(&[command, "--help"]).run().await.succeeded().stdout;
        assert!(help.split_once("Example").unwrap().1.contains(&format!("gauss-cdc {command} ")), "{help}");
    }
    let script = gauss_cdc(&["completions", "bash"]).run().await.succeeded().stdout;
    let complete = r#"COMP_WORDS=(gauss-cdc run --unt) COMP_CWORD=2
        "$(complete -p gauss-cdc | sed 's/.*-F \([^ ]*\).*/\1/')" gauss-cdc --unt run; echo "${COMPREPLY[@]}""#;
    let output = Invocation::of("bash").args(&["-c", &(script + complete)]).run().await.succeeded();
    assert_eq!(output.stdout, "--until-caught-up\n", "{output}");
}

async fn the_alert_rules_fire_when_they_should() {
    for (command, file) in [("check", "deploy/alerts.yml"), ("test", "deploy/alerts.test.yml")] {
        let promtool = Invocation::of(Peer::Program("promtool").path().unwrap());
        promtool
            .args(&[command, "rules", file])
            .in_folder(env!("CARGO_MANIFEST_DIR").as_ref())
            .run()
            .await
            .succeeded();
    }
}
