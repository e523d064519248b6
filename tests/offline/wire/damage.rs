//! Whatever a server sends, the client neither panics nor takes memory on its word.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use gauss_cdc::Result;
use gauss_cdc::internals::Connection;

use super::stream::{read_snapshot, read_stream, recorded_data, snapshot_script, stream_script};
use super::*;

/// Far more than a recording holds, and far less than a damaged length claims.
const MOST_BYTES: usize = 128 << 10;

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) };
}

struct Measuring;

#[global_allocator]
static ALLOCATOR: Measuring = Measuring;

// SAFETY: every call goes to the system's allocator unchanged.
#[expect(unsafe_code)]
unsafe impl GlobalAlloc for Measuring {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// What the server says, message by message: on the SQL connection, and on the replication one.
type Speeches = [Vec<Vec<u8>>; 2];

fn speech(script: Script) -> Vec<Vec<u8>> {
    script
        .into_iter()
        .filter_map(|step| if let Step::Say(bytes) = step { Some(bytes) } else { None })
        .collect()
}

fn speeches() -> Speeches {
    [snapshot_script(), stream_script()].map(speech)
}

/// Reads the snapshot and the stream from a server that says all this at once, and hangs up.
fn listen_to(speeches: &Speeches) -> (Result<()>, Vec<Vec<u8>>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let scripts = speeches.each_ref().map(|speech| vec![Step::Say(speech.concat()), Step::HangUp]);
    let mut data = Vec::new();
    LARGEST_ALLOCATION.set(0);
    let outcome = runtime.block_on(async {
        let stage = Stage::new(scripts).await;
        let client = async {
            let mut connection = Connection::open(&stage.endpoint("u_md5")).await?;
            read_snapshot(&mut connection).await?;
            read_stream(&connection, &mut data).await.map(drop)
        };
        stage.play(client).await.0
    });
    assert!(LARGEST_ALLOCATION.get() <= MOST_BYTES, "allocated {} bytes", LARGEST_ALLOCATION.get());
    (outcome, data)
}

#[test]
fn a_connection_cut_anywhere_is_an_outage_and_gives_only_whole_messages() {
    let (whole, recorded) = (speeches(), recorded_data());
    listen_to(&whole).0.unwrap();
    for side in 0..2 {
        let bytes = whole[side].concat();
        for length in (0..bytes.len()).step_by(13) {
            let mut cut = whole.clone();
            cut[side] = vec![bytes[..length].to_vec()];
            let (outcome, data) = listen_to(&cut);
            assert!(outcome.unwrap_err().is_retryable() && recorded.starts_with(&data), "{side}: {length}");
        }
    }
}

#[test]
fn a_claimed_length_is_never_believed() {
    let whole = speeches();
    for (side, index) in (0..2).flat_map(|side| (0..whole[side].len()).map(move |index| (side, index))) {
        for length in [3_u32, 0x3fff_ffff, u32::MAX] {
            let mut damaged = whole.clone();
            damaged[side][index][1..5].copy_from_slice(&length.to_be_bytes());
            assert!(listen_to(&damaged).0.is_err(), "{side}: message {index} of length {length}");
        }
    }
}

#[test]
fn messages_that_are_cut_short_changed_or_out_of_order_do_no_harm() {
    let (whole, mut refused) = (speeches(), 0);
    for seed in 0..600 {
        let (mut rng, mut damaged) = (fastrand::Rng::with_seed(seed), whole.clone());
        let speech = &mut damaged[rng.usize(..2)];
        for _ in 0..rng.usize(1..6) {
            let [index, other] = [(); 2].map(|()| rng.usize(..speech.len()));
            let (mut tag, mut body) = (speech[index][0], speech[index][5..].to_vec());
            // Counts and lengths come first in a body.
            let at = rng.usize(..=body.len().min(30));
            match rng.u8(..4) {
                0 => body.truncate(at),
                1 => body.iter_mut().skip(at).take(rng.usize(1..5)).for_each(|byte| *byte = rng.u8(0x7f..)),
                2 => tag = rng.choice(*b"RKCWdcGHDEvNSZ?").unwrap(),
                _ => (tag, body) = (speech[other][0], speech[other][5..].to_vec()),
            }
            speech[index] = framed(tag, &body);
        }
        refused += usize::from(listen_to(&damaged).0.is_err());
    }
    assert!(refused > 100, "the damage reached nothing");
}

#[test]
fn a_challenge_that_is_cut_short_or_asks_for_endless_work_is_refused() {
    for login in ["login-sha256", "login-sm3"] {
        let challenge = &speech(script(login))[0][5..];
        let (fields, count) = challenge.split_last_chunk::<4>().unwrap();
        let cut = (0..challenge.len()).filter(|&length| length != fields.len());
        let counts = [0, -1, i32::MAX].map(|count| [fields, &i32::to_be_bytes(count)].concat());
        let not_hex = [&fields[..8], &[b'z'; 72], count].concat();
        for body in cut.map(|length| challenge[..length].to_vec()).chain(counts).chain([not_hex]) {
            let error = listen_to(&[vec![framed(b'R', &body)], Vec::new()]).0.unwrap_err();
            assert!(!error.is_retryable(), "{} bytes: {error}", body.len());
        }
    }
}
