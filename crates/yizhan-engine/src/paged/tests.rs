//! Each collection against its plain counterpart, with pages written and let go at random.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use rangemap::RangeMap;
use yizhan_core::{Sequence, Timestamp};

use super::*;

const SEEDS: u64 = 40;
const STEPS: usize = 1500;

#[derive(Default)]
struct Written(Mutex<BTreeMap<PageNumber, Vec<u8>>>);

impl PageSource for Written {
    fn read_page(&self, number: PageNumber) -> Result<Vec<u8>, crate::files::Flaw> {
        Ok(self.0.lock()[&number].clone())
    }

    fn location(&self) -> String {
        "memory".into()
    }
}

struct Bench {
    written: Arc<Written>,
    pages: Pages,
    random: fastrand::Rng,
}

impl Bench {
    fn new(seed: u64) -> Self {
        let written = Arc::new(Written::default());
        let pages = Pager::new(written.clone(), 2 + seed as usize % 5, seed as usize % 2 * 1000);
        Self { written, pages, random: fastrand::Rng::with_seed(seed) }
    }

    /// Writes the table, lets it go, and keeps exactly the pages that are said to be in use.
    fn checkpoint(&self, table: &mut dyn AnyTable) {
        table.freeze();
        let (frozen, bytes) = self.pages.take_frozen();
        for (number, encode) in frozen {
            encode(self.written.0.lock().entry(number).or_default());
        }
        self.pages.note_written(bytes);
        let (in_use, mut reached) = (self.pages.in_use(), PageSet::new());
        self.written.0.lock().retain(|number, _| in_use.contains(*number));
        table.numbers(&mut |number| assert!(reached.insert(number)));
        assert_eq!(reached, in_use);
        self.pages.trim(|| table.sweep());
    }
}

#[test]
fn a_table_is_a_sorted_map() {
    for mut bench in (0..SEEDS).map(Bench::new) {
        let (mut table, mut plain) = (Table::<u16, bool>::new(&bench.pages), BTreeMap::new());
        for _ in 0..STEPS {
            let (key, value) = (bench.random.u16(..300), bench.random.bool());
            let keys = key..key + bench.random.u16(..30);
            match bench.random.u8(..40) {
                0..24 => assert_eq!(table.insert(key, value), plain.insert(key, value)),
                24..35 => assert_eq!(table.remove(key), plain.remove(&key)),
                35 => {
                    let (some, mut taken) = (Vec::from_iter(keys.clone().step_by(2)), Vec::new());
                    table.remove_each(&some, |value| taken.push(value));
                    assert!(taken.into_iter().eq(some.iter().filter_map(|key| plain.remove(key))));
                }
                36 => {
                    let mut expected = plain.extract_if(keys.clone(), |_, _| true);
                    table.drain(keys.clone(), |k, v| assert_eq!(Some((k, v)), expected.next()));
                    assert_eq!(expected.next(), None);
                }
                _ => bench.checkpoint(&mut table),
            }
            let copied = |(key, value): (&u16, &bool)| (*key, *value);
            assert!(table.range(keys.clone()).eq(plain.range(keys).map(copied)));
            let last = plain.range(..key).next_back().map(copied);
            assert_eq!(table.last_where(|other| *other < key), last);
            assert_eq!(table.count_below(key), plain.range(..key).count() as u64);
            assert_eq!(table.first_key(), plain.keys().next().copied());
        }
        table.clear();
        assert!(bench.pages.in_use().is_empty());
    }
}

#[test]
fn a_table_that_is_thinned_out_keeps_few_pages() {
    let bench = Bench {
        pages: Pager::new(Arc::new(Written::default()), 64, usize::MAX / 2),
        ..Bench::new(0)
    };
    let mut table = Table::<u32>::new(&bench.pages);
    (0..64_000).for_each(|key| _ = table.insert(key, ()));
    (0..64_000).filter(|key| key % 64 != 0).for_each(|key| _ = table.remove(key));

    assert!(table.keys(..).eq((0..64_000).step_by(64)));
    bench.checkpoint(&mut table);
    assert!(
        bench.pages.in_use().len() < 100,
        "{} pages for 1,000 rows",
        bench.pages.in_use().len()
    );
}

#[test]
fn spans_split_and_join_as_a_range_map_does() {
    for mut bench in (0..SEEDS).map(Bench::new) {
        let (mut spans, mut plain) = (Spans::new(&bench.pages), RangeMap::new());
        for _ in 0..STEPS {
            let (start, value) = (Sequence(bench.random.u64(..200)), bench.random.bool());
            let range = start..start + bench.random.u64(1..8);
            assert!(spans.gaps(range.clone()).into_iter().eq(plain.gaps(&range)));
            match bench.random.u8(..20) {
                0..12 => drop((spans.insert(range.clone(), value), plain.insert(range, value))),
                12..19 => drop((spans.remove(range.clone()), plain.remove(range))),
                _ => spans.tables(&mut |table| bench.checkpoint(table)),
            }
            assert!(spans.iter().eq(plain.iter().map(|(span, value)| (span.clone(), *value))));
            assert_eq!(
                spans.count(),
                plain.iter().map(|(span, _)| span.end - span.start).sum::<u64>()
            );
        }
    }
}

#[test]
fn a_schedule_gives_its_timers_soonest_first() {
    for mut bench in (0..SEEDS).map(Bench::new) {
        let (mut schedule, mut plain) = (Schedule::new(&bench.pages), BTreeMap::new());
        for step in 0..STEPS as u64 {
            let time = Timestamp::from_micros(bench.random.u64(..500));
            match bench.random.u8(..20) {
                0..10 => drop(plain.insert((time, step), schedule.insert(time, step))),
                10..19 => {
                    let some = plain.extract_if((time, 0).., |_, _| true).take(step as usize % 3);
                    schedule.remove(some.map(|((due, what), run)| (run, due, what)).collect());
                }
                _ => schedule.tables(&mut |table| bench.checkpoint(table)),
            }
            let after = (Timestamp::from_micros(time.as_micros() / 2), u64::MAX);
            let expected = plain.range(after..=(time, u64::MAX)).map(|(timer, _)| *timer);
            assert!(schedule.between(Some(after), time).eq(expected));
            assert_eq!(schedule.next_due(), plain.keys().next().map(|(due, _)| *due));
        }
    }
}

#[test]
fn a_lookup_finds_all_that_is_true_and_in_the_end_keeps_nothing_else() {
    let hash_of = |place: u64| (place % 97).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    for mut bench in (0..SEEDS).map(Bench::new) {
        let (mut lookup, mut truth) = (Lookup::new(&bench.pages), BTreeSet::new());
        for place in 0..STEPS as u64 {
            match bench.random.u8(..40) {
                0..18 => {
                    lookup.add(Mention { hash: hash_of(place), topic: 1, place });
                    truth.insert(place);
                }
                18..28 => drop(truth.remove(&bench.random.u64(..=place))),
                28..39 => drop(lookup.tidy(|mention| truth.contains(&mention.place))),
                _ => {
                    lookup.file();
                    lookup.tables(&mut |table| bench.checkpoint(table));
                }
            }
            let (hash, mut in_parts) = (hash_of(bench.random.u64(..)), Vec::new());
            let mut rest = Some(0);
            while let Some(from) = rest {
                rest = lookup.find_some(hash, from, &mut in_parts);
            }
            let expected = BTreeSet::from_iter(truth.iter().filter(|at| hash_of(**at) == hash));
            for found in [in_parts, lookup.find(hash)] {
                let found = found.iter().map(|m| &m.place).filter(|at| truth.contains(at));
                assert_eq!(BTreeSet::from_iter(found), expected);
            }
        }
        lookup.file();
        (0..2).for_each(|_| while lookup.tidy(|_| false) {});
        assert!(bench.pages.in_use().is_empty());
    }
}
