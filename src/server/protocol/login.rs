//! The login exchange of both servers.

use std::collections::HashMap;

use hmac::{Hmac, KeyInit, Mac};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use sha1::Sha1;
use sha2::{Digest, Sha256};
use sm3::Sm3;

use super::cursor::Cursor;
use super::{server_error, tag, violation};
use crate::job::Secret;
use crate::model::{Error, ErrorKind, Result};

/// What openGauss assumes when it does not say, and the most that it can be set to.
const DEFAULT_ITERATIONS: i32 = 10_000;
const MAX_ITERATIONS: i32 = 1 << 27;

/// What a server says about itself as it lets us in.
#[derive(Default)]
pub struct Greeting {
    pub parameters: HashMap<String, String>,
    /// Identifies the session in a cancel request.
    pub backend_key: Vec<u8>,
}

pub enum LoginStep {
    Listen,
    /// Send these credentials.
    Answer(Vec<u8>),
    Done(Greeting),
}

/// One attempt to log in.
pub struct Login {
    user: String,
    password: Option<Secret>,
    /// Present until the server has proved that it knows the password too.
    scram: Option<ScramSha256>,
    answered: bool,
    used_sm3: bool,
    accepted: bool,
    greeting: Greeting,
}

impl Login {
    pub fn new(user: &str, password: Option<Secret>) -> Self {
        let (user, greeting) = (user.to_owned(), Greeting::default());
        Self { user, password, scram: None, answered: false, used_sm3: false, accepted: false, greeting }
    }

    /// Whether the password has been used. From then on a refusal counts towards locking the account.
    pub fn has_answered(&self) -> bool {
        self.answered
    }

    pub fn accept(&mut self, tag: u8, body: &[u8]) -> Result<LoginStep> {
        let mut cursor = Cursor(body);
        match tag {
            tag::AUTHENTICATION => {
                if let Some(answer) = self.answer(cursor)? {
                    self.answered = true;
                    return Ok(LoginStep::Answer(answer));
                }
            }
            tag::PARAMETER_STATUS => {
                let mut text = || cursor.c_string().map(|text| String::from_utf8_lossy(text).into_owned());
                self.greeting.parameters.insert(text()?, text()?);
            }
            tag::BACKEND_KEY => self.greeting.backend_key = body.to_vec(),
            tag::READY if self.accepted => return Ok(LoginStep::Done(std::mem::take(&mut self.greeting))),
            tag::ERROR => return Err(self.explain(server_error(body))),
            tag::NOTICE | tag::NEGOTIATE_VERSION => {}
            _ => return Err(violation(format_args!("a message of type {:?} during login", tag as char))),
        }
        Ok(LoginStep::Listen)
    }

    fn answer(&mut self, mut challenge: Cursor<'_>) -> Result<Option<Vec<u8>>> {
        let bad_scram = |cause| Error::invalid_job(format!("the server failed the SCRAM exchange: {cause}"));
        let code = challenge.i32()?;
        let text = match (code, &mut self.scram) {
            (0, None) => {
                self.accepted = true;
                return Ok(None);
            }
            (11, Some(scram)) => {
                scram.update(challenge.0).map_err(bad_scram)?;
                return Ok(Some(scram.message().to_vec()));
            }
            (12, Some(scram)) => {
                scram.finish(challenge.0).map_err(bad_scram)?;
                self.scram = None;
                return Ok(None);
            }
            (_, Some(_)) => return Err(violation("no proof that it knows the password")),
            _ if self.answered || self.accepted => return Err(violation("a second login challenge")),
            (3, _) => self.password()?.to_owned(),
            (5, _) => md5_hash(self.user.as_bytes(), self.password()?.as_bytes(), challenge.array()?),
            // PostgreSQL lists mechanisms by name here, where openGauss sends a small integer.
            (10, _) if challenge.0.first() != Some(&0) => return self.begin_scram(challenge.0).map(Some),
            (10, _) => opengauss_proof::<Sha256>(self.password()?, challenge)?,
            (13, _) => {
                self.used_sm3 = true;
                opengauss_proof::<Sm3>(self.password()?, challenge)?
            }
            (11, _) => {
                return Err(Error::invalid_job(format!(
                    "the password of {:?} is stored as sha256, but its pg_hba.conf rule says md5. \
                     Change the rule's method to sha256 and reload the server",
                    self.user
                )));
            }
            _ => {
                return Err(Error::invalid_job(format!(
                    "the server asks for a login method that is not supported (code {code}). In pg_hba.conf, \
                     give {:?} the method scram-sha-256, sha256, sm3, md5 or cert",
                    self.user
                )));
            }
        };
        Ok(Some([text.as_bytes(), b"\0"].concat()))
    }

    fn begin_scram(&mut self, mechanisms: &[u8]) -> Result<Vec<u8>> {
        if !mechanisms.split(|&byte| byte == 0).any(|name| name == SCRAM_SHA_256.as_bytes()) {
            return Err(Error::invalid_job(
                "the server offers no supported SASL mechanism. Use scram-sha-256 in pg_hba.conf",
            ));
        }
        let scram = ScramSha256::new(self.password()?.as_bytes(), ChannelBinding::unsupported());
        let first = self.scram.insert(scram).message();
        Ok([SCRAM_SHA_256.as_bytes(), b"\0", &(first.len() as u32).to_be_bytes(), first].concat())
    }

    fn password(&self) -> Result<&str> {
        self.password.as_ref().map(Secret::expose).ok_or_else(|| {
            Error::invalid_job(format!(
                "the server wants a password for {:?}. Give it in the job, the URL, PGPASSWORD or .pgpass",
                self.user
            ))
        })
    }

    /// Makes a refusal that waiting will not cure an invalid job, with its fix.
    fn explain(&self, error: Error) -> Error {
        let sqlstate = error.sqlstate().unwrap_or_default();
        let unavailable = sqlstate.starts_with("57P") || sqlstate.starts_with("53");
        let says = |text| error.to_string().contains(text);
        // Poolers refuse a password under other codes than 28P01, some of which look passing.
        let is_password_refused = sqlstate == "28P01" || (self.answered && !self.accepted && !unavailable);
        let fix = if says("account has been locked") {
            format!(
                "Correct the password wherever it is used, then run ALTER USER {:?} ACCOUNT UNLOCK",
                self.user
            )
        } else if is_password_refused && self.used_sm3 {
            // openGauss sends an sm3 challenge that nothing can answer if only one of the two is sm3.
            format!(
                "Check the user name {:?} and its password, and that the password is stored as sm3 and its \
                 pg_hba.conf rule says sm3: both or neither",
                self.user
            )
        } else if is_password_refused {
            format!("Check the user name {:?} and its password", self.user)
        } else if says("with initial user") {
            "openGauss lets its initial user in only locally: create another user".to_owned()
        } else if sqlstate.starts_with("28") && says("certificate") {
            format!("Set sslcert and sslkey to a certificate that the server trusts for {:?}", self.user)
        } else if says("pg_hba.conf") {
            format!(
                "Add a rule for {:?} to pg_hba.conf and reload the server (openGauss needs one for the \
                 database \"replication\" too), or check sslmode",
                self.user
            )
        } else if sqlstate == "3D000" {
            "Check the database name in the URL".to_owned()
        } else if sqlstate.starts_with("28") || sqlstate == "42501" {
            format!(
                "Check that {0:?} exists and may connect to the database. To let it stream, run ALTER ROLE {0:?} \
                 REPLICATION;",
                self.user
            )
        } else {
            return error;
        };
        error.with_kind(ErrorKind::InvalidJob).advise(fix)
    }
}

/// The answer to openGauss's sha256 and sm3 challenges, which differ only in the digest `D`.
fn opengauss_proof<D: Digest>(password: &str, mut challenge: Cursor<'_>) -> Result<String> {
    let _stored_method = challenge.i32()?;
    let mut hex_field =
        |digits| hex::decode(challenge.take(digits)?).map_err(|_| violation("a malformed login challenge"));
    let (salt, token) = (hex_field(64)?, hex_field(8)?);
    let iterations = match challenge.0.len() {
        4 => challenge.i32()?,
        // At protocol 3.0 a signature stands where the count would.
        0 | 64 => DEFAULT_ITERATIONS,
        _ => return Err(violation("a malformed login challenge")),
    };
    if !(1..=MAX_ITERATIONS).contains(&iterations) {
        return Err(violation(format_args!("a login challenge with {iterations} iterations")));
    }
    let key = pbkdf2::pbkdf2_hmac_array::<Sha1, 32>(password.as_bytes(), &salt, iterations as u32);
    let client_key = hmac_sha256(&key, b"Client Key");
    let signature = hmac_sha256(&D::digest(client_key), &token);
    Ok(hex::encode(std::array::from_fn::<u8, 32, _>(|i| signature[i] ^ client_key[i])))
}

fn hmac_sha256(key: &[u8], message: &[u8]) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}
