//! A loopback proxy that breaks connections on request.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::broadcast;
use tokio::task::JoinSet;

use super::{Server, free_port};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Cut,
    Freeze,
    Abandon,
}

/// Stands in front of a server, and of its HA port on openGauss. A fault strikes the connections
/// that are open at that moment; later ones work.
pub struct Proxy {
    /// The server at the proxy's address.
    pub server: Server,
    faults: broadcast::Sender<Fault>,
    refusing: Arc<AtomicBool>,
    _listeners: JoinSet<()>,
}

impl Proxy {
    pub async fn start(target: &Server) -> Self {
        let mut server = target.clone();
        (server.host, server.port) = (Ipv4Addr::LOCALHOST.to_string(), free_port());
        let faults = broadcast::Sender::new(16);
        let refusing = Arc::new(AtomicBool::new(false));
        let mut listeners = JoinSet::new();
        for offset in 0..target.pick(1, 2) {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, server.port + offset)).await.unwrap();
            let address = (target.host.clone(), target.port + offset);
            let (faults, refusing) = (faults.clone(), Arc::clone(&refusing));
            listeners.spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    if !refusing.load(Ordering::Relaxed) {
                        tokio::spawn(relay(client, address.clone(), faults.subscribe()));
                    }
                }
            });
        }
        Self { server, faults, refusing, _listeners: listeners }
    }

    /// Closes both sides, also of frozen connections.
    pub fn cut(&self) {
        let _ = self.faults.send(Fault::Cut);
    }

    /// Passes nothing on any more, and tells neither side.
    pub fn freeze(&self) {
        let _ = self.faults.send(Fault::Freeze);
    }

    /// Closes the server's side and leaves the client waiting.
    pub fn abandon(&self) {
        let _ = self.faults.send(Fault::Abandon);
    }

    /// Whether to close new connections at once, as during an outage.
    pub fn refuse(&self, refusing: bool) {
        self.refusing.store(refusing, Ordering::Relaxed);
    }
}

async fn relay(
    mut client: TcpStream,
    address: (String, u16),
    mut faults: broadcast::Receiver<Fault>,
) -> std::io::Result<()> {
    let Ok(mut server) = TcpStream::connect(address).await else {
        // Keeps a client that retries at once from taking the processor from a restarting server.
        tokio::time::sleep(Duration::from_millis(100)).await;
        return Ok(());
    };
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    // Nothing that was sent after a fault may slip past it.
    let mut fault = tokio::select! {
        biased;
        fault = faults.recv() => fault,
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return Ok(()),
    };
    let mut server = Some(server);
    while let Ok(silent @ (Fault::Freeze | Fault::Abandon)) = fault {
        server.take_if(|_| silent == Fault::Abandon);
        fault = faults.recv().await;
    }
    Ok(())
}
