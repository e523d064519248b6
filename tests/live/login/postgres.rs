//! Each case has a cluster of its own, with its own rules and certificates.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use gauss_cdc::internals::Host;
use gauss_cdc::internals::SslMode::{Allow, Disable, Prefer, Require, VerifyCa, VerifyFull};
use tempfile::TempDir;

use super::*;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(each_password_method_logs_in_and_is_refused_once),
        case!(each_sslmode_encrypts_when_libpq_would),
        case!(the_servers_certificate_is_verified),
        case!(a_client_certificate_logs_in),
    ];
    cases.map(|case| case.postgres_only().alone().needs(Peer::Program("openssl"))).into()
}

/// The authorities `ca` and `stranger`, and what they have signed.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        for authority in ["ca", "stranger"] {
            certificates.request(
                authority,
                &format!("-x509 -subj /CN={authority} -addext subjectAltName=IP:127.0.0.1"),
            );
        }
        fs::write(certificates.path("server.ext"), "subjectAltName = IP:127.0.0.1").unwrap();
        certificates.sign("server", "ca", "/CN=server", "-extfile server.ext");
        certificates
    }

    fn request(&self, name: &str, options: &str) {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
        self.openssl(&format!("req -new {key} -keyout {name}.key -out {name}.crt {options}"));
    }

    fn sign(&self, name: &str, authority: &str, subject: &str, options: &str) {
        self.request(name, &format!("-subj {subject}"));
        fs::rename(self.path(&format!("{name}.crt")), self.path("request")).unwrap();
        let signer = format!("-CA {authority}.crt -CAkey {authority}.key -CAcreateserial");
        self.openssl(&format!("x509 -req -in request {signer} -out {name}.crt {options}"));
    }

    fn openssl(&self, arguments: &str) {
        let command =
            Command::new("openssl").args(arguments.split_whitespace()).current_dir(&self.0).output();
        let output = command.unwrap();
        assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    /// Restarts the server with the certificate `name`, and these rules before the usual one.
    async fn serve(&self, server: &Server, name: &str, rules: &[String]) {
        let cluster = server.cluster();
        for (file, source) in [("server.crt", format!("{name}.crt")), ("server.key", format!("{name}.key"))] {
            cluster.write(file, fs::read(self.path(&source)).unwrap());
        }
        cluster.write("root.crt", fs::read(self.path("ca.crt")).unwrap());
        let usual = format!("host all {0} all md5\nlocal all {0} md5\n", server.user);
        cluster.write("pg_hba.conf", format!("{}\n{usual}", rules.join("\n")));
        cluster.configure("ssl = on\nssl_ca_file = 'root.crt'");
        server.restart().await;
    }
}

/// Whether the connections are encrypted, as the server sees them.
async fn is_encrypted(endpoint: &Endpoint) -> bool {
    let (mut connection, replication) =
        log_in(endpoint).await.unwrap_or_else(|error| panic!("{endpoint:?}: {error}"));
    let sql =
        format!("SELECT ssl FROM pg_stat_ssl WHERE pid IN (pg_backend_pid(), {})", replication.backend_pid());
    let rows = connection.query(&sql, &[]).await.unwrap();
    assert_eq!(rows[0], rows[1]);
    rows[0].flag(0).unwrap()
}

async fn each_password_method_logs_in_and_is_refused_once(server: Server) {
    // SCRAM normalises the Roman numeral.
    const PASSWORD: &str = "密码 Ⅸ'\\";
    let methods = ["scram-sha-256", "md5", "password"];
    let users = methods.map(|_| server.reserve_user());
    let mut rules = Vec::new();
    for (method, Server { user, .. }) in methods.iter().zip(&users) {
        let stored = if *method == "md5" { "md5" } else { "scram-sha-256" };
        let create = format!("CREATE USER {user} REPLICATION PASSWORD $${PASSWORD}$$");
        server.session().execute(&format!("SET password_encryption = '{stored}'; {create}")).await;
        rules.push(format!("host all {user} all {method}"));
    }
    Certificates::new().serve(&server, "server", &rules).await;

    for user in &users {
        for mode in [Prefer, Allow] {
            let endpoint = endpoint_of(user, &user.user, mode, None);
            let right = Endpoint { password: Some(Secret::new(PASSWORD)), ..endpoint.clone() };
            assert_eq!(is_encrypted(&right).await, mode == Prefer);
            assert_refused(&Endpoint { password: None, ..endpoint }, "wants a password").await;
            assert_refused(&wrong_password(user, mode), "its password").await;
        }
        let log = fs::read_to_string(server.cluster().folder().join("log")).unwrap();
        assert_eq!(
            log.matches(&format!("authentication failed for user \"{}\"", user.user)).count(),
            2,
            "{log}"
        );
    }
}

async fn each_sslmode_encrypts_when_libpq_would(server: Server) {
    let certificates = Certificates::new();
    let root = certificates.path("ca.crt");
    let with = |user: &str, mode| endpoint_of(&server, user, mode, Some(&root));
    for mode in [Disable, Allow, Prefer] {
        assert!(!is_encrypted(&with(&server.user, mode)).await);
    }
    for mode in [Require, VerifyCa, VerifyFull] {
        assert_refused(&with(&server.user, mode), "does not offer").await;
    }

    let (tls, plain) =
        (server.create_user("REPLICATION").await.user, server.create_user("REPLICATION").await.user);
    let rules = [format!("hostssl all {tls} all md5"), format!("hostnossl all {plain} all md5")];
    certificates.serve(&server, "server", &rules).await;
    // For a user who may connect either way, only with TLS and only without; none for a refusal.
    let (on, off) = (Some(true), Some(false));
    for (mode, outcomes) in [
        (Disable, [off, None, off]),
        (Allow, [off, on, off]),
        (Prefer, [on, on, off]),
        (Require, [on, on, None]),
        (VerifyCa, [on, on, None]),
        (VerifyFull, [on, on, None]),
    ] {
        for (user, outcome) in [&server.user, &tls, &plain].into_iter().zip(outcomes) {
            match outcome {
                Some(encrypted) => assert_eq!(is_encrypted(&with(user, mode)).await, encrypted, "{mode:?}"),
                None => assert_refused(&with(user, mode), "Add a rule").await,
            }
        }
    }

    let socket = Host { name: server.cluster().folder().display().to_string(), port: server.port };
    assert!(!is_encrypted(&Endpoint { hosts: vec![socket], ..with(&server.user, Require) }).await);
}

async fn the_servers_certificate_is_verified(server: Server) {
    let certificates = Certificates::new();
    let trusting = |root, mode| endpoint_of(&server, &server.user, mode, Some(&certificates.path(root)));
    fs::write(certificates.path("other.ext"), "subjectAltName = DNS:db.example.com").unwrap();
    certificates.sign("other", "ca", "/CN=other", "-extfile other.ext");
    certificates.serve(&server, "other", &[]).await;
    assert!(is_encrypted(&trusting("ca.crt", VerifyCa)).await);
    assert_refused(&trusting("ca.crt", VerifyFull), "subjectAltName").await;
    for mode in [Require, VerifyCa, VerifyFull] {
        assert_refused(&trusting("stranger.crt", mode), "signed by an authority in sslrootcert").await;
    }
    assert_refused(&trusting("ca.key", VerifyCa), "no PEM certificate").await;

    certificates.serve(&server, "stranger", &[]).await;
    assert!(is_encrypted(&trusting("stranger.crt", VerifyFull)).await);
    assert_refused(&trusting("ca.crt", VerifyCa), "sslrootcert").await;
}

async fn a_client_certificate_logs_in(server: Server) {
    let (certificates, user) = (Certificates::new(), server.create_user("REPLICATION").await.user);
    certificates.sign("client", "ca", &format!("/CN={user}"), "");
    certificates.sign("forged", "stranger", &format!("/CN={user}"), "");
    certificates.sign("another", "ca", "/CN=another", "");
    certificates.openssl("pkcs8 -topk8 -nocrypt -outform DER -in client.key -out client.pk8");
    certificates.serve(&server, "server", &[format!("hostssl all {user} all cert")]).await;

    let anonymous = Endpoint { password: None, ..endpoint_of(&server, &user, Require, None) };
    let presenting = |certificate, key| {
        let mut endpoint = anonymous.clone();
        endpoint.tls.client_certificate = Some(certificates.path(certificate));
        endpoint.tls.client_key = Some(certificates.path(key));
        endpoint
    };
    for key in ["client.key", "client.pk8"] {
        assert!(is_encrypted(&presenting("client.crt", key)).await);
    }
    assert_refused(&anonymous, "Set sslcert").await;
    assert_refused(&presenting("another.crt", "another.key"), "Set sslcert").await;
    assert_refused(&presenting("forged.crt", "forged.key"), "sslcert").await;
    assert_refused(&presenting("client.crt", "another.key"), "sslcert").await;
    assert_refused(&presenting("client.crt", "client.crt"), "not an unencrypted private key").await;
}
