//! How a password is stored is a setting of the whole server, so the environment names the users
//! that need another. They have the password of the URL's user.

use std::path::PathBuf;

use super::*;

const USERS: [&str; 3] = ["OPENGAUSS_SM3_USER", "OPENGAUSS_MD5_USER", "OPENGAUSS_ITERATIONS_USER"];
const AUTHORITY: &str = "OPENGAUSS_CA";

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_new_user_logs_in),
        case!(a_new_user_logs_in_over_tls).on_request(AUTHORITY),
        case!(a_refused_password_counts_once),
        case!(a_locked_account_is_explained),
    ];
    for user in USERS {
        cases.push(case!(logs_in, user).on_request(user));
        cases.push(case!(logs_in_over_tls, user).on_request(user).on_request(AUTHORITY));
    }
    cases.into_iter().map(Case::opengauss_only).collect()
}

async fn a_new_user_logs_in(server: Server) {
    log_in(&server.create_user("REPLICATION").await.endpoint("postgres")).await.unwrap();
}

async fn a_new_user_logs_in_over_tls(server: Server) {
    with_each_tls_mode(&server, &server.create_user("REPLICATION").await.user).await;
}

async fn logs_in(server: Server, variable: &str) {
    log_in(&endpoint_of(&server, &setting::<String>(variable).unwrap(), SslMode::Disable, None))
        .await
        .unwrap();
}

async fn logs_in_over_tls(server: Server, variable: &str) {
    with_each_tls_mode(&server, &setting::<String>(variable).unwrap()).await;
}

async fn with_each_tls_mode(server: &Server, user: &str) {
    let authority: PathBuf = setting(AUTHORITY).unwrap();
    for (mode, root) in [(SslMode::Require, None), (SslMode::VerifyFull, Some(&*authority))] {
        log_in(&endpoint_of(server, user, mode, root)).await.unwrap();
    }
}

async fn a_refused_password_counts_once(server: Server) {
    let user = server.create_user("REPLICATION").await;
    let failures = format!(
        "SELECT failcount FROM pg_user_status JOIN pg_user ON usesysid = roloid WHERE usename = '{}'",
        user.user
    );
    for (count, mode) in [(1, SslMode::Prefer), (2, SslMode::Allow)] {
        assert_refused(&wrong_password(&user, mode), "password").await;
        assert_eq!(server.session().value::<u32>(&failures).await, count);
    }
}

async fn a_locked_account_is_explained(server: Server) {
    let user = server.create_user("REPLICATION").await;
    server.session().execute(&format!("ALTER USER {} ACCOUNT LOCK", user.user)).await;
    assert_refused(&user.endpoint("postgres"), "ACCOUNT UNLOCK").await;
}
