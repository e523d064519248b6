//! Chooses a partition as the Java client and SeaTunnel do.

use memchr::memmem;

use crate::job::Partitioning;

/// The partition of a message, among `count`. The topic has been checked with [`needed`].
#[inline]
pub fn choose(partitioning: &Partitioning, key: &[u8], value: &[u8], count: usize) -> i32 {
    let among = |hash: u32, count: usize| (hash & 0x7fff_ffff) as usize % count;
    match partitioning {
        Partitioning::ByKey => among(murmur2(key), count) as i32,
        Partitioning::Fixed(number) => *number,
        Partitioning::ByContent(texts) => {
            let found = texts.iter().position(|text| memmem::find(value, text.as_bytes()).is_some());
            found.unwrap_or_else(|| texts.len() + among(java_hash(value), count - texts.len())) as i32
        }
    }
}

/// The fewest partitions that a topic must have.
pub fn needed(partitioning: &Partitioning) -> usize {
    match partitioning {
        Partitioning::ByKey => 1,
        Partitioning::Fixed(number) => *number as usize + 1,
        Partitioning::ByContent(texts) => texts.len() + 1,
    }
}

fn murmur2(data: &[u8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const MIX: u32 = 0x5bd1_e995;
    let (words, tail) = data.as_chunks::<4>();
    let mut hash = SEED ^ data.len() as u32;
    for word in words {
        let word = u32::from_le_bytes(*word).wrapping_mul(MIX);
        hash = hash.wrapping_mul(MIX) ^ (word ^ word >> 24).wrapping_mul(MIX);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte))).wrapping_mul(MIX);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MIX);
    hash ^ hash >> 15
}

/// `String.hashCode`.
fn java_hash(text: &[u8]) -> u32 {
    String::from_utf8_lossy(text)
        .encode_utf16()
        .fold(0, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn murmur2_gives_the_java_clients_values() {
        let known = [
            ("21", -973_932_308),
            ("foobar", -790_332_482),
            ("a-little-bit-long-string", -985_981_536),
            ("a-little-bit-longer-string", -1_486_304_829),
            ("lkjh234lh9fiuh90y23oiuhsafujhadof229phr9h19h89h8", -58_897_971),
            ("abc", 479_470_107),
        ];
        for (key, hash) in known {
            assert_eq!(murmur2(key.as_bytes()) as i32, hash, "{key}");
        }
        // Java clears the sign bit; the absolute value would give 2.
        assert_eq!(choose(&Partitioning::ByKey, b"foobar", b"", 8), 6);
    }

    #[test]
    fn content_picks_its_partition_or_one_of_the_rest() {
        let partitioning = Partitioning::ByContent(vec!["shoe".into(), "hat".into()]);
        assert_eq!(choose(&partitioning, b"", b"a hat", 5), 1);
        assert_eq!(java_hash(b"hello"), 99_162_322);
        assert_eq!(choose(&partitioning, b"", b"hello", 5), 2 + 99_162_322 % 3);
    }
}
