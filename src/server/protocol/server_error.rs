use std::borrow::Cow;

use crate::model::{Error, ErrorKind};

/// Turns an ErrorResponse or a NoticeResponse into an error of the right kind.
pub fn server_error(body: &[u8]) -> Error {
    let field = |code: u8| -> Option<Cow<'_, str>> {
        let text = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[code]))?;
        // openGauss fills fields that it has nothing to say in.
        (text != b"N/A").then(|| String::from_utf8_lossy(text))
    };
    let sqlstate = field(b'C').unwrap_or(Cow::Borrowed("XX000"));
    let message = field(b'M').unwrap_or(Cow::Borrowed("the server reported an error without a message"));
    let error = Error::new(kind_of(&sqlstate), message.trim_end()).with_sqlstate(&sqlstate);
    [b'D', b'H'].into_iter().filter_map(field).fold(error, |error, more| error.advise(more.trim_end()))
}

/// A server that cannot start a session says so in bare text, whatever it was asked: `Ecould not
/// fork…`, or on openGauss, while it shuts down, `could not fork…`.
pub fn bare_refusal(first_byte: u8) -> Option<Error> {
    matches!(first_byte, b'E' | b'c')
        .then(|| Error::transient("the server cannot take a connection now; its log says why"))
}

fn kind_of(sqlstate: &str) -> ErrorKind {
    const INSUFFICIENT_PRIVILEGE: &str = "42501";
    const PASSING: [&str; 9] = [
        "08",    // connection exceptions
        "57P",   // shutting down, starting up
        "53300", // too many connections
        "40001", // serialization failure
        "40P01", // deadlock
        "55P03", // lock not available
        "55006", // object in use
        "YY003", // openGauss's lock wait timeout
        "YY006", // openGauss's "memory is temporarily unavailable"
    ];
    if PASSING.iter().any(|prefix| sqlstate.starts_with(prefix)) {
        ErrorKind::Transient
    } else if sqlstate == INSUFFICIENT_PRIVILEGE {
        ErrorKind::InvalidJob
    } else {
        ErrorKind::Fatal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_sqlstate_detail_and_hint() {
        let error = server_error(b"SERROR\0C40P01\0Mdeadlock detected\0DA waits for B.\0HSee the log.\0\0");
        assert_eq!(error.to_string(), "deadlock detected. A waits for B. See the log.");
        assert_eq!((error.sqlstate(), error.kind()), (Some("40P01"), ErrorKind::Transient));
        assert_eq!(server_error(b"C42P01\0Mno such table\0\0").kind(), ErrorKind::Fatal);
        assert_eq!(server_error(b"C42501\0Mpermission denied\0\0").kind(), ErrorKind::InvalidJob);
    }
}
