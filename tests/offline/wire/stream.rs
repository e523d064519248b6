//! A snapshot and a stream, from the first command to the last confirmation.

use gauss_cdc::Result;
use gauss_cdc::internals::{Connection, Frame, Lsn, Replication, ReplicationStream, SlotKind};

use super::*;
use crate::recorded::{RELEASES, as_printed_by, copy_data};

/// Where the recorded stream ends.
const END: Lsn = Lsn(0x459_5260);

/// The recording up to the client's status update, which this client sends when it sees fit.
pub fn stream_script() -> Script {
    let steps =
        script("stream-pgoutput").into_iter().take_while(|step| !matches!(step, Step::Hear(Some(b'd'))));
    replication_opening().into_iter().chain(steps).collect()
}

pub fn snapshot_script() -> Script {
    [sql_opening("login-md5"), script("snapshot")].concat()
}

/// Sends the recorded queries. Gives the CSN and the rows.
pub async fn read_snapshot(connection: &mut Connection) -> Result<(String, Vec<Vec<u8>>)> {
    connection.execute("START TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
    let export = connection.query_one("SELECT * FROM pg_export_snapshot_and_csn()", &[]).await?;
    let mut copy = connection.copy_out("COPY (SELECT * FROM ONLY shop.kinds) TO STDOUT").await?;
    let mut rows = Vec::new();
    while copy.fill().await? {
        rows.extend(copy.next_buffered()?.map(<[u8]>::to_vec));
    }
    connection.execute("COMMIT").await?;
    Ok((export.text(1)?.to_owned(), rows))
}

/// Sends the recorded commands, and adds the plugin's messages to `data` until the stream's end.
pub async fn read_stream(via: &Connection, data: &mut Vec<Vec<u8>>) -> Result<ReplicationStream> {
    let mut replication = Replication::open(via, false).await?;
    replication.identify().await?;
    let start = replication.create_slot("shop0", "pgoutput", SlotKind::Permanent).await?.consistent_point;
    let options = [("proto_version", "1".to_owned()), ("publication_names", "shop_pub".to_owned())];
    let mut stream = replication.start("shop0", start, &options, Duration::from_secs(3600)).await?;
    loop {
        match stream.next_buffered()? {
            Some(Frame::Data { data: message, .. }) => data.push(message.to_vec()),
            Some(Frame::Keepalive { wal_end: END }) => return Ok(stream),
            Some(Frame::Keepalive { .. }) => {}
            None => stream.fill().await?,
        }
    }
}

/// The plugin's messages, each of which follows a tag, two positions and a time.
pub fn recorded_data() -> Vec<Vec<u8>> {
    copy_data("stream-pgoutput")
        .into_iter()
        .filter(|body| body[0] == b'w')
        .map(|body| body[25..].to_vec())
        .collect()
}

#[tokio::test]
async fn a_snapshot_gives_its_csn_and_every_row() {
    let stage = Stage::new([snapshot_script()]).await;
    let client = async { read_snapshot(&mut Connection::open(&stage.endpoint("u_md5")).await?).await };
    let (snapshot, heard) = stage.play(client).await;
    assert_eq!(snapshot.unwrap(), ("12F33".to_owned(), copy_data("snapshot")));
    assert_eq!(heard[0][3..], requests("snapshot"));
}

#[tokio::test]
async fn every_release_takes_the_login_and_gives_the_same_snapshot() {
    for release in RELEASES {
        let (login, snapshot) = (format!("{release}/login"), format!("{release}/snapshot"));
        let stage = Stage::new([[sql_opening(&login), script(&snapshot)].concat()]).await;
        let client = async { read_snapshot(&mut Connection::open(&stage.endpoint("u_sha")).await?).await };
        let (snapshot, heard) = stage.play(client).await;
        assert_eq!(heard[0][1], requests(&login)[1], "{release}");
        let text = |rows: Vec<Vec<u8>>| String::from_utf8(rows.concat()).unwrap();
        assert_eq!(
            text(snapshot.unwrap().1),
            as_printed_by(release, text(copy_data("snapshot"))),
            "{release}"
        );
    }
}

#[tokio::test]
async fn a_stream_gives_every_message_and_is_confirmed_as_the_server_expects() {
    let stage = Stage::new([sql_opening("login-md5"), stream_script()]).await;
    let mut data = Vec::new();
    let client = async {
        let connection = Connection::open(&stage.endpoint("u_md5")).await.unwrap();
        let stream = read_stream(&connection, &mut data).await.unwrap();
        stream.confirm(END);
        stream.close().await;
    };
    let ((), heard) = stage.play(client).await;
    assert_eq!(data, recorded_data());

    let (sent, recorded) = (&heard[1][3..], requests("stream-pgoutput"));
    let unquoted = |command: &Vec<u8>| String::from_utf8_lossy(command).replace('"', "");
    assert!(sent[..3].iter().map(unquoted).eq(recorded[..3].iter().map(unquoted)));
    // The time and the wish for a reply differ.
    let lasting = |update: &[u8]| [&update[..49], &update[58..]].concat();
    assert_eq!(lasting(sent.last().unwrap()), lasting(&recorded[3]));
}
