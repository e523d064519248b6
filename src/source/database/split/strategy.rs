//! The pure planner: which strategy a table gets, and how bounds become chunks.

use serde::Serialize;

use crate::coordinator::{Edge, Key, KeyRange};
use crate::job::SplitOptions;

/// How a table is split into chunks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Strategy {
    /// Not at all.
    Single,
    /// In equal steps of a numeric key.
    Even,
    /// At keys that the server sampled.
    Sampled,
    /// By walking the key's index.
    Uneven,
    /// By page number, for want of a key.
    Pages,
}

/// What is known of a table before it is split.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub rows: u64,
    pub has_key: bool,
    /// The least and greatest key, if it is one number.
    pub extent: Option<(i128, i128)>,
    pub can_scan_pages: bool,
}

pub fn choose(facts: Facts, chunk_rows: u64, options: &SplitOptions) -> Strategy {
    let spread_evenly =
        |extent| (options.lower_bound..=options.upper_bound).contains(&spread(extent, facts.rows));
    if !options.enabled || facts.rows <= chunk_rows {
        Strategy::Single
    } else if !facts.has_key {
        if facts.can_scan_pages { Strategy::Pages } else { Strategy::Single }
    } else if facts.extent.is_some_and(spread_evenly) {
        Strategy::Even
    } else if options.allow_sampling && facts.rows / chunk_rows > options.sample_threshold {
        Strategy::Sampled
    } else {
        Strategy::Uneven
    }
}

/// The manual's distribution factor: key values per row.
fn spread((least, greatest): (i128, i128), rows: u64) -> f64 {
    (greatest.abs_diff(least) as f64 + 1.0) / rows.max(1) as f64
}

/// The width that gives a chunk about `chunk_rows` of the `rows` spread over `extent`.
pub fn even_step(extent: (i128, i128), rows: u64, chunk_rows: u64) -> i128 {
    ((spread(extent, rows) * chunk_rows as f64) as i128).max(1)
}

/// Every `step`th number above the least, up to the greatest.
pub fn even_bounds((least, greatest): (i128, i128), step: i128) -> impl Iterator<Item = i128> + Send {
    std::iter::successors(least.checked_add(step), move |bound| bound.checked_add(step))
        .take_while(move |&bound| bound <= greatest)
}

/// Rounds down a number as the server prints it; `None` for NaN, infinity or over 38 digits.
pub fn floor(number: &str) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let truncated = if matches!(whole, "" | "-") { 0 } else { whole.parse::<i128>().ok()? };
    truncated.checked_sub((whole.starts_with('-') && fraction.bytes().any(|digit| digit != b'0')).into())
}

/// Turns ascending bounds into adjacent chunks that cover a range, whatever the bounds are.
#[derive(Debug)]
pub struct Tiler {
    rest: KeyRange,
}

impl Tiler {
    pub fn new(range: KeyRange) -> Self {
        Self { rest: range }
    }

    /// The chunk that ends before `bound`, unless that repeats an edge.
    pub fn cut(&mut self, bound: Key) -> Option<KeyRange> {
        self.cut_at(Edge::Before(bound))
    }

    /// The last chunks. Rows with a NULL in their key have no order, so they get one to themselves.
    pub fn finish(mut self, nullable: bool) -> impl Iterator<Item = KeyRange> {
        let keyed = (nullable && self.rest.to == Edge::End).then(|| self.cut_at(Edge::BeforeNulls));
        keyed.flatten().into_iter().chain([self.rest])
    }

    fn cut_at(&mut self, edge: Edge) -> Option<KeyRange> {
        (edge != self.rest.from && edge != self.rest.to)
            .then(|| KeyRange { from: std::mem::replace(&mut self.rest.from, edge.clone()), to: edge })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{ProptestConfig, any, prop, prop_assert, prop_assert_eq, proptest};
    use proptest::test_runner::RngSeed;

    use super::*;

    fn strategy(rows: u64, extent: Option<(i128, i128)>, options: &SplitOptions) -> Strategy {
        choose(Facts { rows, has_key: true, extent, can_scan_pages: true }, 100, options)
    }

    #[test]
    fn strategies_follow_the_manual() {
        let options = SplitOptions::default();
        assert_eq!(strategy(100, Some((1, 100)), &options), Strategy::Single);
        assert_eq!(strategy(1000, Some((1, 100_000)), &options), Strategy::Even);
        assert_eq!(strategy(1000, Some((1, 100_001)), &options), Strategy::Uneven);
        assert_eq!(strategy(1000, Some((1, 49)), &options), Strategy::Uneven);
        assert_eq!(strategy(100_099, None, &options), Strategy::Uneven);
        assert_eq!(strategy(100_100, None, &options), Strategy::Sampled);
        assert_eq!(
            strategy(100_100, None, &SplitOptions { allow_sampling: false, ..options.clone() }),
            Strategy::Uneven
        );
        assert_eq!(strategy(100_100, None, &SplitOptions { enabled: false, ..options }), Strategy::Single);
    }

    #[test]
    fn a_keyless_table_is_split_by_pages_only_where_the_server_can() {
        let keyless = |can_scan_pages| {
            choose(
                Facts { rows: 1000, has_key: false, extent: None, can_scan_pages },
                100,
                &SplitOptions::default(),
            )
        };
        assert_eq!((keyless(true), keyless(false)), (Strategy::Pages, Strategy::Single));
    }

    #[test]
    fn ten_keys_in_fours_are_cut_at_five_and_nine() {
        assert_eq!(even_bounds((1, 10), even_step((1, 10), 10, 4)).collect::<Vec<_>>(), [5, 9]);
    }

    #[test]
    fn numbers_are_rounded_down_in_both_servers_spellings() {
        let parts = ["12.9", "-.5", ".5", "-7.0", "NaN", "Infinity"].map(floor);
        assert_eq!(parts, [Some(12), Some(-1), Some(0), Some(-7), None, None]);
    }

    fn is_before(key: Option<i64>, edge: &Edge) -> bool {
        let number = |bound: &Key| bound[0].parse::<i64>().unwrap();
        match (key, edge) {
            (_, Edge::End) | (Some(_), Edge::BeforeNulls) => true,
            (Some(key), Edge::Before(bound)) => key < number(bound),
            (Some(key), Edge::After(bound)) => key <= number(bound),
            _ => false,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn even_bounds_rise_within_the_extent_and_are_few(
            ends in any::<[i128; 2]>(), shift in 0..127u32, rows in 1..5_000u64, chunk_rows in 1..500u64,
        ) {
            let ends = ends.map(|end| end >> shift);
            let extent = (ends[0].min(ends[1]), ends[0].max(ends[1]));
            let bounds: Vec<_> = even_bounds(extent, even_step(extent, rows, chunk_rows)).collect();
            prop_assert!(bounds.is_sorted_by(|a, b| a < b));
            prop_assert!(bounds.iter().all(|bound| extent.0 < *bound && *bound <= extent.1));
            prop_assert!(bounds.len() as u64 <= 2 * rows / chunk_rows + 2);
        }

        #[test]
        fn every_key_lies_in_exactly_one_chunk(
            mut bounds in prop::collection::vec(prop::sample::select(vec![i64::MIN, -2, -1, 0, 1, 7, i64::MAX]), 0..12),
            key in prop::option::of(prop::sample::select(vec![i64::MIN, -3, -1, 0, 1, 2, 7, i64::MAX])),
        ) {
            bounds.sort_unstable();
            let mut tiler = Tiler::new(KeyRange::WHOLE);
            let mut chunks: Vec<_> = bounds.iter().filter_map(|bound| tiler.cut(vec![bound.to_string()])).collect();
            chunks.extend(tiler.finish(true));
            prop_assert!(chunks.iter().all(|chunk| chunk.from != chunk.to));
            prop_assert!(chunks.windows(2).all(|pair| pair[0].to == pair[1].from));
            let holders = chunks.iter().filter(|chunk| !is_before(key, &chunk.from) && is_before(key, &chunk.to));
            prop_assert_eq!(holders.count(), 1);
        }
    }
}
