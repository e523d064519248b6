//! Reads a partition of the mock cluster as a `read_committed` consumer of Apache Kafka sees it.
//!
//! librdkafka's mock cluster logs each batch's producer and each transaction's marker, but hides
//! nothing from a consumer. So this fetches the raw log, and keeps only what a commit marker covers.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::{Buf, BufMut};

const TRANSACTIONAL: i16 = 0x10;
const CONTROL: i16 = 0x20;
const COMMIT_MARKER: &[u8] = &[0, 0, 0, 1];

/// The committed values of a partition.
pub fn read(server: &str, topic: &str, partition: i32) -> Vec<String> {
    let mut connection = TcpStream::connect(server).unwrap();
    let (mut committed, mut next) = (Vec::new(), 0);
    let mut open = HashMap::<_, Vec<String>>::new();
    loop {
        let batches = fetch(&mut connection, topic, partition, next);
        let mut batches = &batches[..];
        if batches.is_empty() {
            return committed;
        }
        while !batches.is_empty() {
            let (base_offset, length) = (batches.get_i64(), batches.get_i32());
            let mut batch = &batches.split_off(..length as usize).unwrap()[9..];
            let attributes = batch.get_i16();
            next = base_offset + i64::from(batch.get_i32()) + 1;
            batch.advance(16);
            let values = open.entry((batch.get_i64(), batch.get_i16())).or_default();
            batch.advance(4);
            assert_eq!(attributes & !CONTROL, TRANSACTIONAL, "a batch is outside any transaction");
            for _ in 0..batch.get_i32() {
                let (key, value) = record(&mut batch);
                match (attributes & CONTROL, key) {
                    (0, _) => values.push(String::from_utf8(value.to_vec()).unwrap()),
                    (_, COMMIT_MARKER) => committed.append(values),
                    _ => values.clear(),
                }
            }
        }
    }
}

/// The batches that version 4 of the Fetch request gives.
fn fetch(connection: &mut TcpStream, topic: &str, partition: i32, offset: i64) -> Vec<u8> {
    let mut request = vec![0, 1, 0, 4, 0, 0, 0, 0, 0, 0];
    // The replica, the longest wait, and the fewest and most bytes.
    [-1, 0, 0, i32::MAX].into_iter().for_each(|field| request.put_i32(field));
    request.put_slice(&[0, 0, 0, 0, 1]);
    request.put_u16(topic.len() as u16);
    request.put_slice(topic.as_bytes());
    [1, partition].into_iter().for_each(|field| request.put_i32(field));
    request.put_i64(offset);
    request.put_i32(i32::MAX);
    connection.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat()).unwrap();

    let mut length = [0; 4];
    connection.read_exact(&mut length).unwrap();
    let mut response = vec![0; u32::from_be_bytes(length) as usize];
    connection.read_exact(&mut response).unwrap();
    let mut partition = &response[22 + topic.len()..];
    assert_eq!(partition.get_i16(), 0, "the fetch failed");
    // Two watermarks, an empty list of aborted transactions, and the size of the rest.
    partition[24..].to_vec()
}

/// The key and value of the next record.
fn record<'a>(batch: &mut &'a [u8]) -> (&'a [u8], &'a [u8]) {
    let mut record = &sized(batch)[1..];
    let (_time, _offset) = (varint(&mut record), varint(&mut record));
    (sized(&mut record), sized(&mut record))
}

fn sized<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let length = varint(bytes).max(0) as usize;
    bytes.split_off(..length).unwrap()
}

fn varint(bytes: &mut &[u8]) -> i64 {
    let zigzag = prost::encoding::decode_varint(bytes).unwrap();
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}
