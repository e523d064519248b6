//! TLS with libpq's rules for what is verified and where certificates are found.

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;

use super::socket::Socket;
use super::wire::{Transport, connection_lost};
use crate::job::{SslMode, TlsOptions};
use crate::model::{Error, Result};

/// rustls would read the socket 4 KiB at a time.
const READ_SIZE: usize = 64 << 10;

pub async fn handshake(socket: Socket, host: &str, options: &TlsOptions) -> Result<impl Transport + use<>> {
    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| Error::invalid_job(format!("{host:?} is not a host name that TLS can use")))?;
    let socket = BufReader::with_capacity(READ_SIZE, socket);
    TlsConnector::from(Arc::new(configure(options)?)).connect(name, socket).await.map_err(explain)
}

/// An error that TLS itself raised is a matter of set-up; any other is the network's.
fn explain(cause: io::Error) -> Error {
    let fix = match cause.get_ref().and_then(|inner| inner.downcast_ref()) {
        None => return connection_lost(cause),
        Some(rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        )) => "Connect by a name in the certificate's subjectAltName, or use sslmode=verify-ca",
        Some(rustls::Error::InvalidCertificate(_)) => {
            "The server needs a current X.509 v3 certificate, signed by an authority in sslrootcert"
        }
        Some(_) => "The server must offer TLS 1.2 or 1.3 with an ECDHE cipher, and accept sslcert if given",
    };
    Error::invalid_job("TLS failed").because(cause).advise(fix)
}

/// In TLS 1.3 a server judges the client's certificate after the handshake, so its refusal is met
/// by the first read.
pub fn refuses_certificate(cause: &io::Error) -> bool {
    use rustls::AlertDescription as Alert;
    const REFUSALS: [Alert; 8] = [
        Alert::BadCertificate,
        Alert::CertificateExpired,
        Alert::CertificateRequired,
        Alert::CertificateRevoked,
        Alert::CertificateUnknown,
        Alert::DecryptError,
        Alert::UnknownCA,
        Alert::UnsupportedCertificate,
    ];
    let inner = cause.get_ref().and_then(|inner| inner.downcast_ref());
    matches!(inner, Some(rustls::Error::AlertReceived(alert)) if REFUSALS.contains(alert))
}

fn configure(options: &TlsOptions) -> Result<ClientConfig> {
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but needs no system library or CMake"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { trust: Trust::load(options)?, algorithms };
    let identity = client_identity(options, &provider)?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Error::fatal)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    Ok(match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    })
}

fn client_identity(options: &TlsOptions, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    let Some(certificate) = given_or_default(&options.client_certificate, "postgresql.crt") else {
        return Ok(None);
    };
    let path = given_or_default(&options.client_key, "postgresql.key")
        .ok_or_else(|| Error::invalid_job("a client certificate needs its private key: set sslkey"))?;
    let bytes = std::fs::read(&path).map_err(|cause| unusable("sslkey", &path, cause))?;
    // The JDBC driver's keys are DER.
    let key = (PrivateKeyDer::from_pem_slice(&bytes).ok())
        .or_else(|| PrivateKeyDer::try_from(bytes).ok())
        .and_then(|key| provider.key_provider.load_private_key(key).ok())
        .ok_or_else(|| unusable("sslkey", &path, "it is not an unencrypted private key in PEM or DER"))?;
    Ok(Some(CertifiedKey::new(read_certificates("sslcert", &certificate)?, key)))
}

fn given_or_default(given: &Option<PathBuf>, default: &str) -> Option<PathBuf> {
    let default = || Some(std::env::home_dir()?.join(".postgresql").join(default)).filter(|it| it.exists());
    given.clone().or_else(default)
}

fn read_certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(certificates) if certificates.is_empty() => {
            Err(unusable(option, path, "it holds no PEM certificate"))
        }
        outcome => outcome.map_err(|cause| unusable(option, path, cause)),
    }
}

fn unusable(option: &str, path: &Path, cause: impl Display) -> Error {
    Error::invalid_job(format!("cannot use {} as {option}: {cause}", path.display()))
}

/// What a server's certificate is checked against.
#[derive(Debug)]
struct Trust {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    check_name: bool,
}

impl Trust {
    /// As in libpq, having root certificates turns verification on, whatever the mode.
    fn load(options: &TlsOptions) -> Result<Option<Self>> {
        let (certificates, check_name) = match given_or_default(&options.root_certificate, "root.crt") {
            // Anyone can get a certificate from a public authority, so the name has to match.
            Some(path) if path == Path::new("system") => {
                (rustls_native_certs::load_native_certs().certs, true)
            }
            Some(path) => (read_certificates("sslrootcert", &path)?, options.mode == SslMode::VerifyFull),
            None if matches!(options.mode, SslMode::VerifyCa | SslMode::VerifyFull) => {
                return Err(Error::invalid_job(
                    "sslmode verifies the server, but there is no root certificate. Set sslrootcert to a \
                     PEM file, or to system",
                ));
            }
            None => return Ok(None),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        Ok(Some(Self { certificates, roots, check_name }))
    }
}

/// Without `trust` the certificate is not even parsed: any key would do, and many servers have
/// X.509 v1 certificates, which rustls cannot read.
#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &trust.roots, intermediates, now, algorithms)
        {
            // A self-signed certificate given as its own root fails only for being an authority.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if trust.certificates.contains(certificate) => {}
            outcome => outcome?,
        }
        if trust.check_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Some(_) => {
                rustls::crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
            }
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.trust {
            Some(_) => {
                rustls::crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
            }
            None => Ok(HandshakeSignatureValid::assertion()),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
