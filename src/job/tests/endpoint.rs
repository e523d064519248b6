use std::time::Duration;

use crate::job::{Endpoint, SslMode, read_pairs};

type Pairs<'a> = &'a [(&'a str, &'a str)];

fn parse(options: Pairs, environment: Pairs) -> Result<(Endpoint, Vec<String>), String> {
    let options: Vec<_> = options.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    let variable = |name: &str| environment.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
    read_pairs(&options, |options| Endpoint::parse_in(options, None, &variable))
        .map_err(|error| error.to_string())
}

/// `user password hosts database`.
fn summary(options: Pairs, environment: Pairs) -> String {
    let (Endpoint { user, password, hosts, database, .. }, warnings) = parse(options, environment).unwrap();
    assert_eq!(warnings, [""; 0]);
    let hosts: Vec<_> = hosts.iter().map(|host| format!("{}#{}", host.name, host.port)).collect();
    format!(
        "{user} {} {} {database}",
        password.as_ref().map_or("-", |secret| secret.expose()),
        hosts.join(",")
    )
}

#[test]
fn reads_every_form_of_url() {
    for (url, expected) in [
        ("postgres://u:p%40%2F+@h:1/d%20b", "u p@/+ h#1 d b"),
        ("postgresql://u:Gauss@123@a:1,b,[::1]:3/d", "u Gauss@123 a#1,b#5432,::1#3 d"),
        ("OpenGauss://", "me - localhost#5432 me"),
        ("postgres://%2Frun%2Fpg/d", "me - /run/pg#5432 d"),
        ("postgres:///d?host=a,b&port=1,2&user=u", "u - a#1,b#2 d"),
        ("postgres://h:1/d?port=2", "me - h#2 d"),
        ("postgres://a:1,b:2/d?host=x,y", "me - x#1,y#2 d"),
        ("postgres://h/d?password=password=x", "me password=x h#5432 d"),
        ("postgres://:7?host=/tmp&dbname=d", "me - /tmp#7 d"),
        ("jdbc:postgresql://h:1/d?loggerLevel=OFF&user=u&password=a+b@c", "u a b@c h#1 d"),
        ("jdbc:opengauss://[fe80::1]/d?targetServerType=master", "me - fe80::1#5432 d"),
    ] {
        assert_eq!(summary(&[("url", url)], &[("USER", "me")]), expected, "{url}");
    }
}

#[test]
fn options_beat_the_url_which_beats_the_environment() {
    let environment =
        [("PGHOST", "eh"), ("PGPORT", "9"), ("PGUSER", "eu"), ("PGPASSWORD", "ep"), ("PGDATABASE", "ed")];
    let url = ("url", "postgres://u:p@h:1/d");
    assert_eq!(summary(&[("url", "postgres://")], &environment), "eu ep eh#9 ed");
    assert_eq!(summary(&[url], &environment), "u p h#1 d");
    assert_eq!(summary(&[url, ("username", "ou"), ("password", "op")], &environment), "ou op h#1 d");
}

#[test]
fn reads_tls_and_the_timeout() {
    let endpoint = |query: &str, options: Pairs, environment: Pairs| {
        let url = format!("postgres://u@h/d?{query}");
        parse(&[&[("url", url.as_str())], options].concat(), environment).unwrap().0
    };
    let require = [("PGSSLMODE", "require")];
    assert_eq!(endpoint("", &[], &[]).tls.mode, SslMode::Prefer);
    assert_eq!(endpoint("", &[], &require).tls.mode, SslMode::Require);
    assert_eq!(endpoint("sslmode=verify-ca", &[], &require).tls.mode, SslMode::VerifyCa);
    assert_eq!(endpoint("ssl=true", &[], &[]).tls.mode, SslMode::VerifyFull);
    assert_eq!(endpoint("sslrootcert=system", &[], &[]).tls.mode, SslMode::VerifyFull);
    assert_eq!(
        endpoint("ssl=true", &[("debezium.database.sslmode", "disable")], &[]).tls.mode,
        SslMode::Disable
    );
    assert_eq!(endpoint("sslkey=k", &[], &[]).tls.client_key, Some("k".into()));
    assert_eq!(endpoint("connect_timeout=2", &[], &[]).timeout, Duration::from_secs(2));
}

#[test]
fn no_message_about_a_url_shows_its_password() {
    for (url, expected) in [
        ("u:s3cret@h/d", "must look like"),
        ("mysql://u:s3cret@h/d", "must start with"),
        ("postgres://u:s3cret/x@h/d", "has an @ after its host"),
        ("postgres://u:1/s3cret@h/d", "has an @ after its host"),
        ("postgres://u:1?s3cret@h/d?a=b", "is not name=value"),
        ("postgres://u:s3cret", "has a port that is not a number"),
        ("postgres://u:s3cret%ff@h", "is not UTF-8"),
        ("postgres://u:s3cret@[::1/d", "IPv6"),
        ("jdbc:postgresql://h/d&password=s3cret", "must have a ? before"),
        ("jdbc:postgresql://h;Password=s3cret", "must have a ? before"),
        ("jdbc:postgresql://h/d?user=u;password=s3cret", "must have a ? before"),
        ("postgres://u@h?sslmode=s3cret", "must be one of: disable"),
        ("postgres://u@h?channel_binding=require", "is not supported"),
        ("postgres://u@?host=a,b,c&port=1,2", "one for each host"),
    ] {
        let error = parse(&[("url", url)], &[]).unwrap_err();
        assert!(error.contains(expected) && !error.contains("s3cret"), "{url}: {error}");
    }
    let (_, warnings) = parse(&[("url", "postgres://u@h?password=a&tail=b&sslmod=require")], &[]).unwrap();
    let expected = [
        "`url` parameter number 2 has no effect",
        "`url` parameter number 3 has no effect; did you mean `sslmode`?",
    ];
    assert_eq!(warnings, expected);
}

#[test]
fn a_protection_that_the_environment_demands_is_refused() {
    let environment = [("PGCHANNELBINDING", "require")];
    let error = parse(&[("url", "postgres://u@h")], &environment).unwrap_err();
    assert!(error.contains("PGCHANNELBINDING asks for `channel_binding`"), "{error}");
    parse(&[("url", "postgres://u@h?channel_binding=disable")], &environment).unwrap();
}

#[cfg(unix)]
#[test]
fn finds_passwords_in_files() {
    use std::os::unix::fs::PermissionsExt;

    let home = tempfile::tempdir().unwrap();
    let path = home.path().join(".pgpass");
    let lines =
        "#h:*:*:*:comment\nh:1:*:u:one\\:\\\\:rest\r\n\\*:*:*:*:star\nlocalhost:*:d:*:local\nh:*:*:u:any\n";
    std::fs::write(&path, lines).unwrap();
    let environment = [("HOME", home.path().to_str().unwrap())];
    let set_mode = |mode| std::fs::set_permissions(&path, std::fs::Permissions::from_mode(mode)).unwrap();

    set_mode(0o600);
    for (url, expected) in [
        ("postgres://u@h:1/d", "u one:\\ h#1 d"),
        ("postgres://u@g,h:2/d", "u any g#5432,h#2 d"),
        ("postgres://u@%2Ftmp/d", "u local /tmp#5432 d"),
        ("postgres://v@h:1/d", "v - h#1 d"),
    ] {
        assert_eq!(summary(&[("url", url)], &environment), expected);
    }
    set_mode(0o644);
    let (endpoint, warnings) = parse(&[("url", "postgres://u@h:1/d")], &environment).unwrap();
    assert!(endpoint.password.is_none() && warnings[0].contains("chmod 600"));

    std::fs::write(&path, " pass word \r\n").unwrap();
    let options = [("url", "postgres://u:old@h:1/d"), ("password-file", path.to_str().unwrap())];
    assert_eq!(summary(&options, &[]), "u  pass word  h#1 d");
    assert!(parse(&[options[0], ("password-file", "missing")], &[]).unwrap_err().contains("cannot be read"));
}
