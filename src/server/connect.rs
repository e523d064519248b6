//! From a host to a logged-in [`Wire`].
//!
//! Ten refused passwords lock an openGauss account, so a second attempt (with or without TLS, or at
//! another protocol version) follows only one that ended before the password was used.

use super::protocol::{Greeting, Login, LoginStep, ProtocolVersion, bare_refusal, tag};
use super::socket::{address, is_unix};
use super::wire::Wire;
use crate::job::{Endpoint, Host, SslMode};
use crate::model::{Error, ErrorKind, Result};

/// Bounds a whole attempt to connect by the endpoint's timeout, and names the host in its errors.
pub async fn within_timeout<T>(
    endpoint: &Endpoint,
    host: &Host,
    attempt: impl Future<Output = Result<T>>,
) -> Result<T> {
    let late = || {
        Error::transient(format!("no answer within {} ms (connect.timeout.ms)", endpoint.timeout.as_millis()))
    };
    let outcome = tokio::time::timeout(endpoint.timeout, attempt).await.unwrap_or_else(|_| Err(late()));
    outcome.map_err(|error| error.context(format_args!("cannot connect to {}", address(host))))
}

/// Logs in, with `extra` start-up parameters.
pub async fn log_in(endpoint: &Endpoint, host: &Host, extra: &[(&str, &str)]) -> Result<(Wire, Greeting)> {
    let mode = if is_unix(host) { SslMode::Disable } else { endpoint.tls.mode };
    let mut parameters = vec![
        ("user", endpoint.user.as_str()),
        ("database", &endpoint.database),
        ("application_name", &endpoint.application_name),
    ];
    parameters.extend(extra);
    let mut version = ProtocolVersion::OpenGauss;
    let mut try_tls = !matches!(mode, SslMode::Disable | SslMode::Allow);
    let mut first_refusal: Option<Error> = None;
    loop {
        let (error, encrypted) = match Wire::connect(host, try_tls.then_some(&endpoint.tls)).await {
            Ok(wire) if !wire.encrypted && is_mandatory(mode) => {
                return Err(Error::invalid_job(
                    "sslmode requires TLS, which the server does not offer. Set ssl = on there",
                ));
            }
            Ok(mut wire) => {
                wire.requests.startup(version, &parameters)?;
                match exchange(&mut wire, Login::new(&endpoint.user, endpoint.password.clone())).await {
                    Ok(greeting) => return Ok((wire, greeting)),
                    Err(Refusal { error, answered: true }) => return Err(error),
                    Err(Refusal { error, .. }) => (error, wire.encrypted),
                }
            }
            Err(error) => (error, try_tls),
        };
        if version == ProtocolVersion::OpenGauss && matches!(error.sqlstate(), Some("0A000" | "08P01")) {
            version = ProtocolVersion::Classic;
            continue;
        }
        let has_other_way = if encrypted { mode == SslMode::Prefer } else { mode == SslMode::Allow };
        match first_refusal {
            None if has_other_way && error.kind() == ErrorKind::InvalidJob => {
                first_refusal = Some(error);
                try_tls = !encrypted;
            }
            Some(first) if first.sqlstate() != error.sqlstate() => {
                return Err(error.advise(format_args!("An earlier attempt failed too: {first}")));
            }
            _ => return Err(error),
        }
    }
}

fn is_mandatory(mode: SslMode) -> bool {
    matches!(mode, SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull)
}

struct Refusal {
    error: Error,
    /// Whether the password was used.
    answered: bool,
}

async fn exchange(wire: &mut Wire, mut login: Login) -> Result<Greeting, Refusal> {
    loop {
        let answered = login.has_answered();
        let refusal = |error| Refusal { error, answered };
        let first_byte = wire.buffer.first_byte();
        let unframed = |error| refusal(first_byte.and_then(bare_refusal).unwrap_or(error));
        let step = match wire.buffer.pop().map_err(unframed)? {
            // Deriving a key takes as long as the server's iteration count says.
            Some((tag::AUTHENTICATION, body)) => {
                let body = body.to_vec();
                let derive = move || (login.accept(tag::AUTHENTICATION, &body), login);
                let step;
                (step, login) = tokio::task::spawn_blocking(derive)
                    .await
                    .map_err(|cause| refusal(Error::fatal(cause)))?;
                step
            }
            Some((tag, body)) => login.accept(tag, body),
            None => wire.transfer().await.map(|()| LoginStep::Listen),
        };
        match step.map_err(refusal)? {
            LoginStep::Listen => {}
            LoginStep::Answer(body) => wire.requests.credentials(&body).map_err(refusal)?,
            LoginStep::Done(greeting) => return Ok(greeting),
        }
    }
}
