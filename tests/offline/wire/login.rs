//! Logins that openGauss accepted and refused.

use gauss_cdc::internals::{Connection, Dialect, Replication};
use gauss_cdc::{ErrorKind, Result};

use super::*;

async fn log_in(endpoint: &Endpoint) -> Result<Dialect> {
    Ok(Connection::open(endpoint).await?.dialect())
}

/// The error of a login to a server with this script, and what that server heard.
async fn refusal(script: Script, mode: SslMode) -> (gauss_cdc::Error, Vec<Vec<Vec<u8>>>) {
    let stage = Stage::new([script]).await;
    let mut endpoint = stage.endpoint("u_sha");
    endpoint.tls.mode = mode;
    let (outcome, heard) = stage.play(log_in(&endpoint)).await;
    (outcome.unwrap_err(), heard)
}

#[tokio::test]
async fn each_challenge_gets_the_answer_that_the_server_accepted() {
    for (login, user) in [
        ("login-sha256", "u_sha"),
        ("login-sha256-4096-iterations", "u_iter"),
        ("login-sha256-protocol-3.0", "u_sha"),
        ("login-sm3", "u_sm3"),
        ("login-md5", "u_md5"),
    ] {
        let stage = Stage::new([sql_opening(login)]).await;
        let (dialect, heard) = stage.play(log_in(&stage.endpoint(user))).await;
        assert_eq!(dialect.unwrap(), Dialect::OpenGauss { major: 6 });
        assert!(heard[0][0].starts_with(format!("\0\x03\0\x33user\0{user}\0database\0pgmode\0").as_bytes()));
        assert_eq!(heard[0][1], requests(login)[1], "{login}");
    }
}

#[tokio::test]
async fn a_refused_password_is_sent_once_whatever_else_could_be_tried() {
    let stage = Stage::new([script("login-wrong-password")]).await;
    let mut endpoint = stage.endpoint("u_sha");
    endpoint.tls.mode = SslMode::Allow;
    endpoint.hosts.extend(endpoint.hosts.clone());
    let (outcome, heard) = stage.play(log_in(&endpoint)).await;
    let error = outcome.unwrap_err();
    assert_eq!((error.kind(), error.sqlstate(), heard.len()), (ErrorKind::InvalidJob, Some("28P01"), 1));
    assert!(!format!("{error} {error:?} {endpoint:?}").contains(PASSWORD));
}

#[tokio::test]
async fn a_refusal_after_an_sm3_challenge_points_at_the_rule_too() {
    let script = [&script("login-sm3")[..3], &script("login-wrong-password")[3..]].concat();
    let (error, _) = refusal(script, SslMode::Disable).await;
    assert!(error.to_string().contains("rule says sm3"), "{error}");
}

#[tokio::test]
async fn a_second_challenge_is_not_answered() {
    let cleartext = say(b'R', &3_i32.to_be_bytes());
    let script = [&script("login-md5")[..3], &[cleartext, Step::Hear(Some(b'p')), Step::HangUp]].concat();
    let (error, heard) = refusal(script, SslMode::Disable).await;
    assert_eq!((error.kind(), heard.concat().len()), (ErrorKind::Fatal, 2), "{error}");
}

#[tokio::test]
async fn a_server_cannot_skip_its_proof_or_the_whole_login() {
    let scram = [Step::Hear(None), say(b'R', b"\0\0\0\x0aSCRAM-SHA-256\0\0"), Step::Hear(Some(b'p'))];
    let welcome = [say(b'R', &[0; 4]), say(b'Z', b"I")];
    for script in [[&scram[..], &welcome].concat(), vec![Step::Hear(None), say(b'Z', b"I")]] {
        assert_eq!(refusal(script, SslMode::Disable).await.0.kind(), ErrorKind::Fatal);
    }
}

#[tokio::test]
async fn a_server_that_cannot_start_a_session_is_waited_for() {
    for text in
        ["Ecould not fork new process for connection: \n\0", "could not fork new process for connection\0"]
    {
        for mode in [SslMode::Disable, SslMode::Prefer, SslMode::Require] {
            let (error, _) = refusal(vec![Step::Say(text.into()), Step::HangUp], mode).await;
            assert_eq!(error.kind(), ErrorKind::Transient, "{error}");
        }
    }
    let (error, _) =
        refusal(vec![Step::Say("HTTP/1.1 400 Bad Request\r\n".into()), Step::HangUp], SslMode::Disable).await;
    assert!(!error.is_retryable() && error.to_string().contains("Check that the address"), "{error}");
}

#[tokio::test]
async fn a_pooler_that_refuses_the_protocol_version_gets_the_classic_one() {
    let refusal = vec![Step::Hear(None), say(b'E', b"SFATAL\0C08P01\0Mbad packet header\0\0")];
    let stage = Stage::new([refusal, sql_opening("login-md5")]).await;
    let (dialect, heard) = stage.play(log_in(&stage.endpoint("u_md5"))).await;
    assert!(dialect.is_ok() && heard[1][0].starts_with(b"\0\x03\0\0"));
}

#[tokio::test]
async fn the_thread_pool_sends_replication_to_the_next_port() {
    let (sql, ha) = loop {
        let sql = Stage::new([sql_opening("login-md5"), script("login-thread-pool-refusal")]).await;
        let Some(next) = sql.endpoint("").hosts[0].port.checked_add(1) else { continue };
        if let Ok(listener) = TcpListener::bind((Ipv4Addr::LOCALHOST, next)).await {
            break (sql, Stage { listener, scripts: vec![replication_opening()] });
        }
    };
    let client = async {
        let connection = Connection::open(&sql.endpoint("u_md5")).await?;
        Replication::open(&connection, false).await.map(|replication| replication.backend_pid())
    };
    let ((pid, _), _) = ha.play(sql.play(client)).await;
    assert_eq!(pid.unwrap(), 8);
}
