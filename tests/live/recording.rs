//! Records what a release of openGauss sends for the scenario that `tests/offline` replays.

use std::fs;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gauss_cdc::internals::{Charset, Connection, DecoderSetup, Frame, Lsn, Plugin, Replication};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![case!(records_the_scenario).opengauss_only().alone().on_request("TRAFFIC")]
}

/// A proxy that writes down each message, one a line.
#[derive(Clone, Default)]
struct Tap(Arc<Mutex<Vec<String>>>);

impl Tap {
    /// Returns the server at the tap's address.
    async fn before(&self, server: &Server) -> Server {
        let (listener, mut tapped) =
            (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap(), server.clone());
        (tapped.host, tapped.port) = (Ipv4Addr::LOCALHOST.to_string(), listener.local_addr().unwrap().port());
        let (tap, address) = (self.clone(), (server.host.clone(), server.port));
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (client, server) =
                    (client.into_split(), TcpStream::connect(&address).await.unwrap().into_split());
                tokio::spawn(tap.clone().relay("client", client.0, server.1));
                tokio::spawn(tap.clone().relay("server", server.0, client.1));
            }
        });
        tapped
    }

    async fn relay(
        self,
        from: &str,
        mut input: OwnedReadHalf,
        mut output: OwnedWriteHalf,
    ) -> std::io::Result<()> {
        // The start-up packet has no tag.
        let mut tag = if from == "client" { Vec::new() } else { vec![input.read_u8().await?] };
        loop {
            let length = input.read_u32().await?;
            let mut body = vec![0; length as usize - 4];
            input.read_exact(&mut body).await?;
            let (name, hex) = (tag.escape_ascii(), hex::encode(&body));
            self.0.lock().unwrap().push(format!(r#"{{"from": "{from}", "tag": "{name}", "hex": "{hex}"}}"#));
            output.write_all(&[&tag[..], &length.to_be_bytes(), &body].concat()).await?;
            tag = vec![input.read_u8().await?];
        }
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

async fn records_the_scenario(server: Server) {
    let (folder, db, tap) = (setting::<PathBuf>("TRAFFIC").unwrap(), server.database().await, Tap::default());
    let save = |name: &str, lines: &[String]| {
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(format!("{name}.jsonl")), lines.join("\n") + "\n").unwrap();
    };
    db.execute(include_str!("../fixtures/opengauss/scenario-setup.sql")).await;
    let mut streams = vec![
        ("pgoutput", Plugin::Pgoutput, "shop_pub"),
        ("mppdb", Plugin::Mppdb, ""),
        ("parallel", Plugin::MppdbParallel { workers: 2 }, ""),
    ];
    if server.major_version().await >= 6 {
        db.execute("CREATE PUBLICATION with_ddl FOR ALL TABLES WITH (ddl = 'table')").await;
        streams.push(("ddl", Plugin::Pgoutput, "with_ddl"));
    }
    for (name, plugin, _) in &streams {
        db.execute(&format!("SELECT pg_create_logical_replication_slot('{name}', '{}')", plugin.name()))
            .await;
    }
    for statement in include_str!("../fixtures/opengauss/scenario-changes.sql").lines() {
        db.execute(statement).await;
    }
    db.execute("ALTER TABLE shop.items ALTER price TYPE float8").await;
    // Parallel decoding tells how far it is only with a commit.
    let end = db.wal_end().await;
    db.execute("CREATE TEMPORARY TABLE mark (id int)").await;

    let mut reader = server.reserve_user();
    reader.password = "Sample@2468".into();
    db.execute(&format!("CREATE USER {} SYSADMIN REPLICATION PASSWORD '{}'", reader.user, reader.password))
        .await;
    let mut connection = Connection::open(&tap.before(&reader).await.endpoint(&db.name)).await.unwrap();
    save("login", tap.take().split_inclusive(|line| line.contains(r#""tag": "Z""#)).next().unwrap());

    connection.execute("START TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY").await.unwrap();
    connection.execute("SELECT * FROM pg_export_snapshot_and_csn()").await.unwrap();
    connection.execute("COPY (SELECT * FROM ONLY shop.kinds) TO STDOUT").await.unwrap();
    connection.execute("COMMIT").await.unwrap();
    save("snapshot", &tap.take());

    for (name, plugin, publication) in streams {
        let setup = DecoderSetup { opengauss: true, charset: Charset::UTF8, publication: publication.into() };
        let replication = Replication::open(&connection, false).await.unwrap();
        tap.take();
        let options = plugin.decoder(setup).options();
        let mut stream = replication.start(name, Lsn(0), &options, Duration::from_secs(3600)).await.unwrap();
        let mut frames = 0;
        loop {
            match stream.next_buffered().unwrap() {
                Some(Frame::Data { position, .. }) if position > end => break,
                Some(Frame::Keepalive { wal_end }) if wal_end > end && plugin.has_exact_keepalives() => break,
                Some(_) => frames += 1,
                None => stream.fill().await.unwrap(),
            }
        }
        stream.close().await;
        assert!(frames > 20, "{name} sent {frames} frames");
        save(&format!("stream-{name}"), &tap.take());
    }
}
