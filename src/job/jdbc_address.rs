//! Where the `Jdbc` sink connects.

use std::path::PathBuf;
use std::time::Duration;

use super::password::read_password;
use super::setting::choose;
use super::url::Url;
use super::{Endpoint, Host, Options, Setting, SslMode, Template, TlsOptions};

/// The target's address and login, and the protocol that it speaks.
#[derive(Clone, Debug)]
pub enum JdbcAddress {
    /// PostgreSQL or openGauss.
    Postgres(Endpoint),
    /// MySQL or MariaDB: one host, and a database that may be empty.
    MySql(Endpoint),
}

const MYSQL_SSL_MODES: [(&str, SslMode); 8] = [
    ("DISABLED", SslMode::Disable),
    ("PREFERRED", SslMode::Prefer),
    ("REQUIRED", SslMode::Require),
    ("VERIFY_CA", SslMode::VerifyCa),
    ("VERIFY_IDENTITY", SslMode::VerifyFull),
    ("disable", SslMode::Disable),
    ("trust", SslMode::Require),
    ("verify-full", SslMode::VerifyFull),
];

impl JdbcAddress {
    pub(super) fn parse(
        options: &Options,
        database: Option<&Template>,
        source: Option<&Endpoint>,
    ) -> Option<Self> {
        let setting = options.any(&["url", "base-url"]);
        let url = setting.text().and_then(|text| Url::parse(&text).ok());
        let mut address = match url.as_ref().map(|url| url.scheme.as_str()) {
            Some("mysql" | "mariadb") => Self::MySql(mysql(options, &setting, url?, database)?),
            Some("postgres" | "postgresql" | "opengauss") | None => {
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
        if let Some(seconds) = options.get("connection_check_timeout_sec").number(1..=86_400) {
            endpoint.timeout = Duration::from_secs(seconds);
        }
        Some(address)
    }
}

/// A PostgreSQL session reaches one database, so its name must be known before any table is.
fn one_database(options: &Options, database: &Template, source: Option<&Endpoint>) -> Option<String> {
    let mut name = database.as_str().to_owned();
    if let Some(source) = source {
        name = name.replace("${database_name}", &source.database);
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
    let timeout = options.get("connect.timeout.ms").millis(1).or(in_url).unwrap_or(Duration::from_secs(30));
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
    let default = database.filter(|_| options.get("query").is_given()).map(Template::as_str);
    if url.database.is_none() && database.is_none_or(|database| database.as_str().contains("${")) {
        setting.error("must name a database, unless `database` names the same one for every table");
    }
    Some(Endpoint {
        hosts: vec![host],
        database: default
            .filter(|name| !name.contains("${"))
            .or(url.database.as_deref())
            .unwrap_or("")
            .to_owned(),
        user: user?,
        password,
        tls,
        replication_port: None,
        timeout,
        application_name: "gauss-cdc".to_owned(),
    })
}

fn mysql_tls(options: &Options, setting: &Setting, url: &mut Url) -> TlsOptions {
    let mut flag = |name| url.take(&[name]).map(|value| value.eq_ignore_ascii_case("true"));
    let implied = match (flag("useSSL"), flag("requireSSL"), flag("verifyServerCertificate")) {
        (Some(false), ..) => SslMode::Disable,
        (_, _, Some(true)) => SslMode::VerifyCa,
        (Some(true), ..) | (_, Some(true), _) => SslMode::Require,
        _ => SslMode::Prefer,
    };
    let named = url.take(&["sslMode"]).and_then(|name| {
        choose(&name, &MYSQL_SSL_MODES)
            .map_err(|why| setting.error(format_args!("has an `sslMode` that {why}")))
            .ok()
    });
    if url.take(&["trustCertificateKeyStoreUrl", "clientCertificateKeyStoreUrl"]).is_some() {
        setting.error("names a Java key store; give PEM files in `sslrootcert`, `sslcert` and `sslkey`");
    }
    let mut path = |name| {
        let parameter = url.take(&[name]);
        options.get(name).name().or(parameter).map(PathBuf::from)
    };
    let tls = TlsOptions {
        mode: options.get("sslmode").choice(&MYSQL_SSL_MODES).or(named).unwrap_or(implied),
        root_certificate: path("sslrootcert"),
        client_certificate: path("sslcert"),
        client_key: path("sslkey"),
    };
    if tls.client_certificate.is_some() != tls.client_key.is_some() {
        options.error("`sslcert` and `sslkey` go together; give both");
    }
    tls
}
