//! Damaged frames give an error or an event, and never a panic.

use gauss_cdc::internals::{BatchBuilder, Charset, Event, Plugin, copy_row};

use super::{Recording, opengauss, postgres, show};

fn recordings() -> impl Iterator<Item = Recording> {
    let postgres = postgres::PLUGINS.map(Recording::of_postgres);
    postgres.into_iter().chain([opengauss::pgoutput(), opengauss::serial(), opengauss::parallel()])
}

fn mutate(frame: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut frame = frame.to_vec();
    for _ in 0..random.usize(1..4) {
        let start = random.usize(..=frame.len());
        let end = random.usize(start..=frame.len().min(start + 8));
        let replacement = match random.u8(..5) {
            0 => Vec::new(),
            1 => vec![0xFF; end - start],
            2 => frame[start..end].repeat(2),
            3 => vec![*random.choice(b"\"'\\,:[]{}.\t\n\0").unwrap(); end - start],
            _ => (start..end).map(|_| random.u8(..)).collect(),
        };
        frame.splice(start..end, replacement);
    }
    frame
}

#[test]
fn no_decoder_panics_on_a_mutated_frame() {
    let mut random = fastrand::Rng::with_seed(4);
    for recording in recordings() {
        let (mut read, mut refused) = (0, 0);
        for charset in [Charset::UTF8, Charset::for_server_encoding("GB18030").unwrap()] {
            let mut decoder = recording.decoder(charset);
            for (position, frame) in &recording.frames {
                for _ in 0..300 {
                    let damaged = mutate(frame, &mut random);
                    let peeked = decoder.peek_commit(*position, &damaged);
                    match peeked.and(decoder.decode(*position, &damaged)) {
                        Ok(Event::Row(row)) => {
                            for image in [row.old, row.new].into_iter().flatten() {
                                show(row.relation, image);
                                read += 1;
                            }
                        }
                        Ok(_) => {}
                        Err(_) => refused += 1,
                    }
                }
                decoder.decode(*position, frame).expect("the damage outlived its frame");
            }
        }
        assert!(read > 0 && refused > 0, "{:?}: {read} read, {refused} refused", recording.plugin);
    }
}

#[test]
fn a_row_that_is_cut_short_is_never_taken_for_a_row() {
    // Protocol Buffers cannot tell a message that ends between two fields.
    for recording in recordings().filter(|recording| recording.plugin != Plugin::Decoderbufs) {
        let mut decoder = recording.decoder(Charset::UTF8);
        for (position, frame) in &recording.frames {
            if matches!(decoder.decode(*position, frame).unwrap(), Event::Row(_)) {
                for length in 0..frame.len() {
                    let outcome = decoder.decode(*position, &frame[..length]);
                    assert!(outcome.is_err(), "{:?} read {length} bytes as {outcome:?}", recording.plugin);
                }
            }
        }
    }
}

#[test]
fn a_mutated_row_of_copy_is_read_only_if_it_keeps_its_shape() {
    let mut random = fastrand::Rng::with_seed(5);
    for line in crate::recorded::copy_data("snapshot") {
        for _ in 0..2000 {
            let damaged = mutate(&line, &mut random);
            let in_shape = damaged.ends_with(b"\n") && damaged.split(|&byte| byte == b'\t').count() == 28;
            assert_eq!(copy_row(&damaged, 28, &mut BatchBuilder::default()).is_ok(), in_shape);
        }
    }
}
