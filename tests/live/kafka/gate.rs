//! Puts TLS and a SASL PLAIN login in front of a broker that has neither.

use std::io;
use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::support::Invocation;

pub const USER: &str = "cdc";
pub const PASSWORD: &str = "open-sesame";

const SASL_HANDSHAKE: u8 = 17;
const SASL_AUTHENTICATE: u8 = 36;
const SASL_AUTHENTICATION_FAILED: u8 = 58;

/// Listens on `port` until the case ends, with a new certificate that is written to `ca.pem`.
pub async fn open(port: u16, broker: u16, folder: &Path) {
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem \
                   -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1";
    Invocation::of("openssl")
        .args(&Vec::from_iter(request.split(' ')))
        .in_folder(folder)
        .run()
        .await
        .succeeded();
    let certificate = CertificateDer::from_pem_file(folder.join("ca.pem")).unwrap();
    let key = PrivateKeyDer::from_pem_file(folder.join("key.pem")).unwrap();
    #[expect(deprecated, reason = "ring is the only provider that is built")]
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()));
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let handshake = acceptor.accept(client);
            tokio::spawn(async move { serve(handshake.await?, broker).await });
        }
    });
}

async fn serve(mut client: impl AsyncRead + AsyncWrite + Unpin, broker: u16) -> io::Result<()> {
    let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, broker)).await?;
    loop {
        let request = receive(&mut client).await?;
        let (api, correlation) = (request[1], &request[4..8]);
        if api == SASL_HANDSHAKE {
            send(&mut client, &[correlation, b"\0\0\0\0\0\x01\0\x05PLAIN"].concat()).await?;
        } else if api != SASL_AUTHENTICATE {
            send(&mut broker, &request).await?;
            send(&mut client, &receive(&mut broker).await?).await?;
        } else if request.ends_with(format!("\0{USER}\0{PASSWORD}").as_bytes()) {
            send(&mut client, &[correlation, &[0; 16]].concat()).await?;
            return copy_bidirectional(&mut client, &mut broker).await.map(drop);
        } else {
            let refusal = [correlation, &[0, SASL_AUTHENTICATION_FAILED], b"\0\x0ewrong password", &[0; 12]];
            return send(&mut client, &refusal.concat()).await;
        }
    }
}

async fn receive(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await.map(|_| frame)
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    stream.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?;
    stream.flush().await
}
