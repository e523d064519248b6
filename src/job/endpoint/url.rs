//! Database URLs in libpq's and JDBC's forms. No message quotes one, since it may hold a password.

use percent_encoding::percent_decode_str;

use crate::job::options::nearest;
use crate::job::{Secret, Setting};

/// `[jdbc:]scheme://[user[:password]@][host[:port],…][/database][?name=value&…]`, decoded.
#[derive(Default)]
pub struct Url {
    /// In lower case, without `jdbc:`.
    pub scheme: String,
    pub user: Option<String>,
    pub password: Option<Secret>,
    /// Each host's name, which may be empty, and port.
    pub hosts: Vec<(String, Option<u16>)>,
    pub database: Option<String>,
    /// A parameter that has been taken leaves `None`, so that the others keep their numbers.
    parameters: Vec<Option<(String, String)>>,
    known: Vec<&'static str>,
}

const ENCODE: &str = "write any of / ? @ & in a password as %2F %3F %40 %26, or use the `password` option";

impl Url {
    /// The error goes after the option's name.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) =
            text.trim().split_once("://").ok_or("must look like postgres://user@host:5432/database")?;
        let scheme = scheme.to_ascii_lowercase();
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if database.contains('@') {
            return Err(format!("has an @ after its host; {ENCODE}"));
        }
        refuse_stray_password(hosts)?;
        refuse_stray_password(database)?;

        let mut url = Self { scheme: scheme.trim_start_matches("jdbc:").to_owned(), ..Self::default() };
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter
                .split_once('=')
                .filter(|(name, _)| !name.contains('@'))
                .ok_or_else(|| format!("has a parameter that is not name=value; {ENCODE}"))?;
            if !name.eq_ignore_ascii_case("password") {
                refuse_stray_password(value)?;
            }
            // JDBC drivers read a plus as a space, and libpq does not.
            let value = if scheme.starts_with("jdbc:") { value.replace('+', " ") } else { value.to_owned() };
            url.parameters.push(Some((decode(name)?, decode(&value)?)));
        }
        let given = |text: &str| (!text.is_empty()).then(|| decode(text)).transpose();
        url.user = url.take(&["user"]).or(given(user)?);
        url.password = url.take(&["password"]).or(given(password)?).map(Secret::new);
        url.database = url.take(&["dbname"]).or(given(database)?);
        if !hosts.is_empty() {
            url.hosts = hosts.split(',').map(host).collect::<Result<_, _>>()?;
        }
        Ok(url)
    }

    /// Removes a parameter, under all of its names, and returns its last value.
    pub fn take(&mut self, names: &[&'static str]) -> Option<String> {
        self.known.extend(names);
        let taken = self.parameters.iter_mut().filter_map(|parameter| {
            parameter.take_if(|(name, _)| names.iter().any(|known| known.eq_ignore_ascii_case(name)))
        });
        taken.fold(None, |_, (_, value)| Some(value))
    }

    /// Warns of each parameter that was not taken. It goes by its number, since what looks like its
    /// name may be the end of a password.
    pub fn warn_of_the_rest(&self, setting: &Setting) {
        for (number, parameter) in (1..).zip(&self.parameters) {
            let Some((name, _)) = parameter else { continue };
            let hint =
                nearest(name, self.known.iter().copied()).map(|near| format!("; did you mean `{near}`?"));
            setting.warn(format_args!("parameter number {number} has no effect{}", hint.unwrap_or_default()));
        }
    }
}

/// After a wrong separator, a password would become part of a name, and messages show names.
fn refuse_stray_password(part: &str) -> Result<(), &'static str> {
    if part.to_ascii_lowercase().contains("password=") {
        return Err("must have a ? before its first parameter, and an & before each other one");
    }
    Ok(())
}

fn host(text: &str) -> Result<(String, Option<u16>), String> {
    let (name, number) = match text.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once(']') {
            Some((address, "")) => (address, ""),
            Some((address, rest)) if let Some(number) = rest.strip_prefix(':') => (address, number),
            _ => return Err("must write an IPv6 address as [::1]:5432".to_owned()),
        },
        None => text.split_once(':').unwrap_or((text, "")),
    };
    let number = port(number).map_err(|message| format!("{message}; {ENCODE}"))?;
    Ok((decode(name)?, number))
}

/// A port's number, or `None` for an empty text.
pub(in crate::job) fn port(text: &str) -> Result<Option<u16>, &'static str> {
    let number = || text.parse().ok().filter(|&number| number > 0);
    (!text.is_empty()).then(|| number().ok_or("has a port that is not a number from 1 to 65535")).transpose()
}

fn decode(text: &str) -> Result<String, String> {
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err("has a % escape that is not UTF-8 text; write a percent sign as %25".to_owned()),
    }
}
