//! MySQL's errors, with the SQLSTATE that PostgreSQL would give them.

use mysql_async::{DriverError, IoError, ServerError};

use crate::model::Error;
use crate::sink::jdbc::dialect::mysql::LARGEST_INTEGER;
use crate::sink::jdbc::sqlstate::{LIMIT_EXCEEDED, NOT_NULL_VIOLATION, UNDEFINED_TABLE, UNIQUE_VIOLATION};

pub fn translate(error: mysql_async::Error) -> Error {
    match error {
        mysql_async::Error::Server(error) => of_server(error),
        mysql_async::Error::Io(IoError::Io(error)) if error.kind() != std::io::ErrorKind::InvalidData => {
            Error::transient(error)
        }
        mysql_async::Error::Io(error) => {
            Error::invalid_job(error).advise("Check `sslMode` and the certificates")
        }
        mysql_async::Error::Driver(error @ DriverError::ConnectionClosed) => Error::transient(error),
        mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer) => {
            Error::invalid_job("the server has no TLS. Turn it on there, or lower `sslMode`")
        }
        other => Error::fatal(other),
    }
}

fn of_server(ServerError { code, message, state }: ServerError) -> Error {
    let sqlstate = match code {
        // Too many connections, shutting down, lock timeout, deadlock, read-only, killed, table redefined.
        1040 | 1053 | 1203 | 1205 | 1213 | 1290 | 1317 | 1412 | 1836 | 1927 | 4031 => {
            return Error::transient(message);
        }
        _ if state.starts_with("08") => return Error::transient(message),
        1044 | 1045 | 1049 => {
            return Error::invalid_job(message).advise("Check the sink's login and database");
        }
        1690 if message.contains(LARGEST_INTEGER) => {
            return Error::fatal("a unique index holds the value under another key")
                .with_sqlstate(UNIQUE_VIOLATION);
        }
        1062 | 1586 => UNIQUE_VIOLATION,
        1048 | 1364 => NOT_NULL_VIOLATION,
        1146 => UNDEFINED_TABLE,
        1118 => LIMIT_EXCEEDED,
        // A value that is cut short, outside the column's character set or against a check.
        1265 | 1267 | 1270 | 1366 | 3819 | 3988 => "22000",
        _ => &state,
    };
    Error::fatal(message).with_sqlstate(sqlstate)
}
