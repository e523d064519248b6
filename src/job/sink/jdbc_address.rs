//! Where the `Jdbc` sink connects.

use std::path::PathBuf;
use std::time::Duration;

use crate::job::endpoint::password::read_password;
use crate::job::endpoint::url::Url;
use crate::job::options::setting::choose;
use crate::job::{Endpoint, Host, Options, Setting, SourceSpec, SslMode, Template, TlsOptions};

/// The target's address and login, and the protocol that it speaks.
#[derive(Clone, Debug)]
pub enum JdbcAddress {
    /// PostgreSQL or openGauss.
    Postgres(Endpoint),
    /// MySQL or MariaDB: one host, and a database that may be empty.
    MySql(Endpoint),
}

/// How the sink's statements name their tables.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::job) enum Naming {
    /// With the schema that the job gives.
    Qualified,
    /// With the connection's default schema.
    Default,
    /// As the user's `query` does.
    Query,
}

const MYSQL_SSL_MODES: [(&str, SslMode); 10] = [
    ("DISABLED", SslMode::Disable),
    ("PREFERRED", SslMode::Prefer),
    ("REQUIRED", SslMode::Require),
    ("VERIFY_CA", SslMode::VerifyCa),
    ("VERIFY_IDENTITY", SslMode::VerifyFull),
    ("disable", SslMode::Disable),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("trust", SslMode::Require),
    ("verify-full", SslMode::VerifyFull),
];

impl JdbcAddress {
    pub(in crate::job) fn parse(
        options: &Options,
        database: Option<&Template>,
        source: Option<&SourceSpec>,
        naming: Naming,
    ) -> Option<Self> {
        let timeout = options.get("connection_check_timeout_sec");
        if options.get("connect.timeout.ms").is_given() && timeout.is_given() {
            timeout.error("and `connect.timeout.ms` are both given; keep one");
        }
        let setting = options.any(&["url", "base-url"]);
        let url = setting.text().and_then(|text| Url::parse(&text).ok());
        let mut address = match url.as_ref().map(|url| url.scheme.as_str()) {
            Some("mysql" | "mariadb") => Self::MySql(mysql(options, &setting, url?, database, naming)?),
            Some("postgres" | "postgresql" | "opengauss") | None => {
                if naming != Naming::Qualified && url.is_some_and(sets_search_path) {
                    setting.error(
                        "sets the default schema, which is not supported; remove that, and name the schema in \
                         `schema` or in `query`",
                    );
                }
                let database = database.and_then(|database| one_database(options, database, source));
                Self::Postgres(Endpoint::parse(options, database.as_deref())?)
            }
            Some(_) => {
                setting.error(
                    "must start with jdbc:postgresql://, jdbc:opengauss://, jdbc:mysql:// or jdbc:mariadb://",
                );
                options.abandon();
                return None;
            }
        };
        let (Self::Postgres(endpoint) | Self::MySql(endpoint)) = &mut address;
        if let Some(seconds) = timeout.number(1..=86_400) {
            endpoint.timeout = Duration::from_secs(seconds);
        }
        Some(address)
    }
}

/// To ignore that would write to the tables of another schema, or drop them.
fn sets_search_path(mut url: Url) -> bool {
    url.take(&["currentSchema"]).is_some()
        || url.take(&["options"]).is_some_and(|text| text.contains("search_path"))
}

/// A PostgreSQL session reaches one database, so its name must be known before any table is.
fn one_database(options: &Options, database: &Template, source: Option<&SourceSpec>) -> Option<String> {
    let mut name = database.as_str().to_owned();
    if let Some(source) = source?.database() {
        name = name.replace("${database_name}", &source.endpoint.database);
    }
    if name.contains("${") {
        options.get("database").error("must be the same for every table, unless the target is MySQL");
        return None;
    }
    Some(name)
}

fn mysql(
    options: &Options,
    setting: &Setting,
    mut url: Url,
    database: Option<&Template>,
    naming: Naming,
) -> Option<Endpoint> {
    if !cfg!(feature = "mysql") {
        setting.error("names MySQL, but this gauss-cdc was built without the feature `mysql`");
    }
    let user = options.any(&["username", "user"]);
    let user = if url.user.is_some() { user } else { user.required() }.name().or(url.user.take());
    let password = read_password(options).or(url.password.take());
    let tls = mysql_tls(options, setting, &mut url);
    let millis = url.take(&["connectTimeout"]).and_then(|text| {
        text.parse::<u32>().map_err(|_| setting.error("needs `connectTimeout` to be in milliseconds")).ok()
    });
    let in_url = millis.filter(|&millis| millis > 0).map(|millis| Duration::from_millis(millis.into()));
    let timeout = options.get("connect.timeout.ms").millis(1).or(in_url).unwrap_or(Endpoint::DEFAULT_TIMEOUT);
    // Connector/J needs these to be told to do what is always done here.
    url.take(&["rewriteBatchedStatements", "useUnicode", "characterEncoding", "allowPublicKeyRetrieval"]);
    url.warn_of_the_rest(setting);

    let host = match &url.hosts[..] {
        [(name, port)] if !name.is_empty() => Host { name: name.clone(), port: port.unwrap_or(3306) },
        _ => {
            setting.error("must name one MySQL host");
            return None;
        }
    };
    // Generated statements name their database, which may not exist yet; a `query` may not name it.
    let default = database.filter(|_| naming == Naming::Query).and_then(Template::fixed);
    if url.database.is_none() && database.and_then(Template::fixed).is_none() {
        setting.error("must name a database, unless `database` names the same one for every table");
    }
    Some(Endpoint {
        hosts: vec![host],
        database: default.or(url.database.as_deref()).unwrap_or("").to_owned(),
        user: user?,
        password,
        tls,
        replication_port: None,
        needs_boolean_letters: false,
        timeout,
        application_name: Endpoint::DEFAULT_APPLICATION.to_owned(),
    })
}

fn mysql_tls(options: &Options, setting: &Setting, url: &mut Url) -> TlsOptions {
    let flags = [("true", true), ("false", false), ("yes", true), ("no", false), ("1", true), ("0", false)];
    let mut flag = |name| parameter(setting, url, name, &flags);
    let implied = match (flag("useSSL"), flag("requireSSL"), flag("verifyServerCertificate")) {
        (Some(false), ..) => Some(SslMode::Disable),
        (_, _, Some(true)) => Some(SslMode::VerifyCa),
        (Some(true), ..) | (_, Some(true), _) => Some(SslMode::Require),
        _ => None,
    };
    let named = parameter(setting, url, "sslMode", &MYSQL_SSL_MODES);
    if url.take(&["trustCertificateKeyStoreUrl", "clientCertificateKeyStoreUrl"]).is_some() {
        setting.error("names a Java key store; give PEM files in `sslrootcert`, `sslcert` and `sslkey`");
    }
    let mut path = |name| {
        let parameter = url.take(&[name]);
        options.get(name).name().or(parameter).map(PathBuf::from)
    };
    let mode = options.get("sslmode").choice(&MYSQL_SSL_MODES).or(named).or(implied);
    let root_certificate = path("sslrootcert");
    let tls = TlsOptions {
        mode: mode.unwrap_or(TlsOptions::default_mode(root_certificate.as_deref())),
        root_certificate,
        client_certificate: path("sslcert"),
        client_key: path("sslkey"),
    };
    if tls.client_certificate.is_some() != tls.client_key.is_some() {
        options.error("`sslcert` and `sslkey` go together; give both");
    }
    tls
}

fn parameter<T: Clone>(
    setting: &Setting,
    url: &mut Url,
    name: &'static str,
    choices: &[(&str, T)],
) -> Option<T> {
    let value = choose(&url.take(&[name])?, choices);
    value.map_err(|why| setting.error(format_args!("parameter `{name}` {why}"))).ok()
}
