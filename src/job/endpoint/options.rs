//! Reads an [`Endpoint`]. Each setting comes from the first of: its option, the URL, libpq's
//! environment variable, libpq's default.

use std::path::PathBuf;
use std::time::Duration;

use super::password::{from_pgpass, read_password};
use super::url::{Url, port};
use crate::job::options::setting::choose;
use crate::job::{Endpoint, Host, Options, Secret, Setting, SslMode, TlsOptions};

const SSL_MODES: [(&str, SslMode); 6] = [
    ("disable", SslMode::Disable),
    ("allow", SslMode::Allow),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-ca", SslMode::VerifyCa),
    ("verify-full", SslMode::VerifyFull),
];

type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

impl Endpoint {
    /// Reads `url`, the login and the TLS options. `database` overrides the URL's.
    pub(in crate::job) fn parse(options: &Options, database: Option<&str>) -> Option<Self> {
        Self::parse_in(options, database, &|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    pub(in crate::job) fn parse_in(
        options: &Options,
        database: Option<&str>,
        variable: Environment,
    ) -> Option<Self> {
        let setting = options.any(&["url", "base-url"]).required();
        let url = setting.parse(|text| match Url::parse(text)? {
            url if matches!(url.scheme.as_str(), "postgres" | "postgresql" | "opengauss") => Ok(url),
            _ => Err("must start with postgres://, postgresql://, opengauss://, jdbc:postgresql:// or \
                      jdbc:opengauss://"
                .to_owned()),
        });
        let has_url = url.is_some();
        let mut sources = Sources { options, setting, url: url.unwrap_or_default(), variable };
        sources.endpoint(database, has_url)
    }
}

struct Sources<'a> {
    options: &'a Options<'a>,
    setting: Setting<'a>,
    url: Url,
    variable: Environment<'a>,
}

impl Sources<'_> {
    fn endpoint(&mut self, database: Option<&str>, has_url: bool) -> Option<Endpoint> {
        let Self { options, variable, .. } = *self;
        let user = options.any(&["username", "user"]).name().or(self.url.user.take());
        let user = user.or_else(|| ["PGUSER", "USER", "LOGNAME", "USERNAME"].into_iter().find_map(variable));
        let password = read_password(options).or(self.url.password.take());
        let password = password.or_else(|| variable("PGPASSWORD").map(Secret::new));
        let (hosts, tls, timeout) = (self.hosts(), self.tls(), self.timeout());
        let application_name = self.parameter(&["application_name", "ApplicationName"], "PGAPPNAME");
        let pgpass = self.parameter(&["passfile"], "PGPASSFILE").map(PathBuf::from);
        self.other_parameters();
        if !has_url {
            return None;
        }

        let Some(user) = user else {
            options.error("`username` is required, unless the URL or PGUSER names the user");
            return None;
        };
        let database = database.map(str::to_owned).or(self.url.database.take());
        let mut endpoint = Endpoint {
            hosts: hosts?,
            database: database.or_else(|| variable("PGDATABASE")).unwrap_or_else(|| user.clone()),
            user,
            password,
            tls,
            replication_port: None,
            needs_boolean_letters: false,
            timeout,
            application_name: application_name.unwrap_or_else(|| Endpoint::DEFAULT_APPLICATION.to_owned()),
        };
        if endpoint.password.is_none()
            && let Some(path) = pgpass.or_else(|| Some(PathBuf::from(variable("HOME")?).join(".pgpass")))
        {
            match from_pgpass(&path, &endpoint) {
                Ok(password) => endpoint.password = password,
                Err(why) => options.warn(format_args!("{} is not used: {why}", path.display())),
            }
        }
        Some(endpoint)
    }

    fn parameter(&mut self, names: &[&'static str], variable: &str) -> Option<String> {
        self.url.take(names).or_else(|| (self.variable)(variable))
    }

    fn hosts(&mut self) -> Option<Vec<Host>> {
        let mut hosts = std::mem::take(&mut self.url.hosts);
        let unnamed = hosts.len() <= 1 && hosts.iter().all(|(name, _)| name.is_empty());
        if let Some(names) =
            self.url.take(&["host"]).or_else(|| unnamed.then(|| (self.variable)("PGHOST"))?)
        {
            let ports = hosts.iter().map(|&(_, port)| port).cycle().chain(std::iter::repeat(None));
            hosts = names.split(',').map(str::to_owned).zip(ports).collect();
        }
        if hosts.is_empty() {
            hosts.push((String::new(), None));
        }

        // As in libpq, a parameter wins over what stands before the `?`.
        let given = self.url.take(&["port"]);
        if given.is_some() {
            hosts.iter_mut().for_each(|(_, port)| *port = None);
        }
        let ports = given.or_else(|| (self.variable)("PGPORT")).unwrap_or_default();
        let ports = match ports.split(',').map(port).collect::<Result<Vec<_>, _>>() {
            Ok(ports) if ports.len() == 1 || hosts.iter().all(|(_, port)| port.is_some()) => ports,
            Ok(ports) if ports.len() == hosts.len() => ports,
            _ => {
                self.setting.error("needs `port` or PGPORT to be one port number, or one for each host");
                return None;
            }
        };
        let hosts = hosts.into_iter().zip(ports.into_iter().cycle()).map(|((name, port), fallback)| Host {
            name: if name.is_empty() { "localhost".to_owned() } else { name },
            port: port.or(fallback).unwrap_or(5432),
        });
        Some(hosts.collect())
    }

    fn tls(&mut self) -> TlsOptions {
        let options = self.options;
        let option = |name: &str| options.any(&[name, &format!("debezium.database.{name}")]);
        let mut path = |name, variable| {
            let parameter = self.parameter(&[name], variable);
            option(name).name().or(parameter).map(PathBuf::from)
        };
        let root_certificate = path("sslrootcert", "PGSSLROOTCERT");
        let (client_certificate, client_key) = (path("sslcert", "PGSSLCERT"), path("sslkey", "PGSSLKEY"));

        let jdbc_ssl = self.url.take(&["ssl"]).filter(|value| !value.eq_ignore_ascii_case("false"));
        let named = self.url.take(&["sslmode"]).or(jdbc_ssl.map(|_| "verify-full".to_owned()));
        let mode = option("sslmode").choice(&SSL_MODES).or_else(|| {
            let mode = choose(&named.or_else(|| (self.variable)("PGSSLMODE"))?, &SSL_MODES);
            mode.map_err(|message| options.error(format_args!("`sslmode` or PGSSLMODE {message}"))).ok()
        });
        let mode = mode.unwrap_or(TlsOptions::default_mode(root_certificate.as_deref()));
        TlsOptions { mode, root_certificate, client_certificate, client_key }
    }

    fn timeout(&mut self) -> Duration {
        let seconds = self.parameter(&["connect_timeout", "connectTimeout"], "PGCONNECT_TIMEOUT");
        let timeout =
            self.options.get("connect.timeout.ms").millis(1).or_else(|| match seconds?.parse::<u32>() {
                Ok(seconds) => (seconds > 0).then(|| Duration::from_secs(seconds.into())),
                Err(_) => {
                    self.options.error("`connect_timeout` or PGCONNECT_TIMEOUT must be a number of seconds");
                    None
                }
            });
        timeout.unwrap_or(Endpoint::DEFAULT_TIMEOUT)
    }

    fn other_parameters(&mut self) {
        // The JDBC driver's own log, of which there is none to turn off.
        self.url.take(&["loggerLevel"]);
        let server = self.url.take(&["target_session_attrs", "targetServerType"]);
        if server.is_some_and(|kind| {
            !["any", "read-write", "primary", "preferPrimary", "master"].contains(&kind.as_str())
        }) {
            self.setting.warn("asks for a standby, but the primary is always used");
        }
        // To go on without a protection that was asked for would be worse than to stop.
        for (names, variable) in [
            (&["channel_binding", "channelBinding"][..], "PGCHANNELBINDING"),
            (&["gssencmode"], "PGGSSENCMODE"),
            (&["require_auth"], "PGREQUIREAUTH"),
            (&["sslcrl"], "PGSSLCRL"),
            (&["sslcrldir"], "PGSSLCRLDIR"),
        ] {
            let demand = self.parameter(names, variable);
            if demand.is_some_and(|value| !["", "disable", "allow", "prefer"].contains(&value.as_str())) {
                let name = names[0];
                self.setting.error(format_args!(
                    "or {variable} asks for `{name}`, which is not supported; remove it"
                ));
            }
        }
        self.url.warn_of_the_rest(&self.setting);
    }
}
