//! A sorted map, as a B-tree of pages. Rows are given out by value, since their page may not stay.

use std::{
    fmt,
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::{
    PageNumber, Pager, Pages,
    page::{Node, Page, Rows},
};
use crate::files::Flaw;

pub(crate) trait Stored:
    Encode<()> + for<'b> Decode<'b, ()> + Send + Sync + 'static
{
}
impl<T: Encode<()> + for<'b> Decode<'b, ()> + Send + Sync + 'static> Stored for T {}

pub(crate) trait Key: Copy + Ord + Stored {}
impl<T: Copy + Ord + Stored> Key for T {}

pub(crate) trait Value: Clone + Stored {
    /// How many things the row stands for, which is at least one.
    fn count(&self) -> u64 {
        1
    }

    /// About how much memory it owns beyond its own size.
    fn heap_bytes(&self) -> usize {
        0
    }
}

impl Value for () {}
impl Value for bool {}

/// A table must be [cleared](Self::clear) before it is dropped, or its pages stay on the disk.
pub(crate) struct Table<K, V = ()> {
    root: Option<Page<K, V>>,
    pages: Pages,
}

/// A table of any type, for work that concerns only its pages.
pub(crate) trait AnyTable {
    /// Hands its changed pages to the pager.
    fn freeze(&mut self);
    /// Lets idle pages go, and returns the size of those that stay.
    fn sweep(&mut self) -> usize;
    fn numbers(&self, visit: &mut dyn FnMut(PageNumber));
    fn clear(&mut self);
    /// Drops the pages that can't be read, and returns what was wrong with each.
    fn salvage(&mut self) -> Vec<Flaw>;
}

/// What the owner of tables calls with each of them.
pub(crate) type Visit<'a> = &'a mut dyn FnMut(&mut dyn AnyTable);

/// What a change to a leaf gives, and the leaf to go after it, if it made one.
type Edited<K, V, R> = (R, Option<Page<K, V>>);

impl<K: Key, V: Value> Table<K, V> {
    pub fn new(pages: &Pages) -> Self {
        Self { root: None, pages: pages.clone() }
    }

    pub fn pages(&self) -> &Pages {
        &self.pages
    }

    /// The sum of the values' [`count`](Value::count)s.
    pub fn count(&self) -> u64 {
        self.root.as_ref().map_or(0, |root| root.count)
    }

    /// The same, for the rows below a key.
    pub fn count_below(&self, key: K) -> u64 {
        let Some(mut page) = self.root.as_ref().filter(|root| root.first < key) else { return 0 };
        let mut count = 0;
        while let children @ [_, ..] = page.children(&self.pages) {
            let at = children.partition_point(|child| child.first < key) - 1;
            count += children[..at].iter().map(|child| child.count).sum::<u64>();
            page = &children[at];
        }
        page.with_rows(&self.pages, |rows| {
            let below = rows.iter().take_while(|(other, _)| *other < key);
            below.fold(count, |count, (_, value)| count + value.count())
        })
    }

    pub fn is_empty(&self) -> bool {
        self.root.is_none()
    }

    pub fn first_key(&self) -> Option<K> {
        self.root.as_ref().map(|root| root.first)
    }

    pub fn get(&self, key: K) -> Option<V> {
        self.look(|other| *other <= key, |(found, value)| (*found == key).then(|| value.clone()))?
    }

    pub fn contains(&self, key: K) -> bool {
        self.look(|other| *other <= key, |(found, _)| *found == key) == Some(true)
    }

    /// The last row whose key passes a test that all lower keys pass too.
    pub fn last_where(&self, passes: impl Fn(&K) -> bool) -> Option<(K, V)> {
        self.look(passes, Clone::clone)
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> Range<'_, K, V> {
        let (from, end) = (keys.start_bound().cloned(), keys.end_bound().cloned());
        Range { table: self, rest: self.root.as_ref().map(|_| from), end, leaf: None }
    }

    pub fn keys(&self, keys: impl RangeBounds<K>) -> impl Iterator<Item = K> {
        self.range(keys).map(|(key, _)| key)
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: K, value: V) -> Option<V> {
        self.pages.note_change(size_of::<(K, V)>() + value.heap_bytes());
        self.edit_rows(key, |rows, count| {
            *count += value.count();
            let place = match rows.last() {
                Some((last, _)) if *last < key => Err(rows.len()),
                _ => rows.binary_search_by_key(&key, |(other, _)| *other),
            };
            match place {
                Ok(at) => {
                    *count -= rows[at].1.count();
                    return Some(std::mem::replace(&mut rows[at].1, value));
                }
                Err(at) => rows.insert(at, (key, value)),
            }
            None
        })
    }

    /// Adds a large row, whose key is the highest so far, in a page of its own.
    pub fn push_page(&mut self, key: K, value: V) {
        let leaf = Page::leaf(vec![(key, value)]);
        match self.root {
            None => self.root = Some(leaf),
            Some(_) => self.edit(key, |_, _| ((), Some(leaf))),
        }
    }

    pub fn remove(&mut self, key: K) -> Option<V> {
        self.contains(key).then(|| {
            self.edit_rows(key, |rows, count| {
                let (_, value) = rows.remove(rows.partition_point(|(other, _)| *other < key));
                *count -= value.count();
                value
            })
        })
    }

    /// Removes the rows with some rising keys, a leaf at a time, and gives each to `take`.
    pub fn remove_each(&mut self, mut keys: &[K], mut take: impl FnMut(V)) {
        while let Some(&first) = keys.first() {
            self.edit_rows(first, |rows, count| {
                let last = rows.last().map_or(first, |(last, _)| first.max(*last));
                let (mut here, later) = keys.split_at(keys.partition_point(|key| *key <= last));
                keys = later;
                let from = rows.partition_point(|(key, _)| *key < first);
                let to = rows.partition_point(|(key, _)| Some(key) <= here.last());
                let is_wanted = |(key, _): &mut (K, V)| {
                    here = &here[here.iter().take_while(|wanted| *wanted < key).count()..];
                    here.first() == Some(key)
                };
                for (_, value) in rows.extract_if(from..to, is_wanted) {
                    *count -= value.count();
                    take(value);
                }
            });
        }
    }

    /// Removes the rows in a range, and gives each to `take`.
    pub fn drain(&mut self, keys: impl RangeBounds<K>, mut take: impl FnMut(K, V)) {
        let keys = (keys.start_bound().cloned(), keys.end_bound().cloned());
        while let Some(first) = { self.keys(keys).next() } {
            let done = self.edit_rows(first, |rows, count| {
                let from = rows.partition_point(|(key, _)| *key < first);
                let to = from + rows[from..].partition_point(|(key, _)| keys.contains(key));
                let done = to < rows.len();
                for (key, value) in rows.drain(from..to) {
                    *count -= value.count();
                    take(key, value);
                }
                done
            });
            if done {
                return;
            }
        }
    }

    pub fn remove_range(&mut self, keys: impl RangeBounds<K>) {
        self.drain(keys, |_, _| ());
    }

    fn look<R>(&self, passes: impl Fn(&K) -> bool, look: impl FnOnce(&(K, V)) -> R) -> Option<R> {
        let mut page = self.root.as_ref().filter(|root| passes(&root.first))?;
        while let children @ [_, ..] = page.children(&self.pages) {
            page = &children[children.partition_point(|child| passes(&child.first)) - 1];
        }
        let last = |rows: &Rows<K, V>| rows.partition_point(|(key, _)| passes(key)) - 1;
        Some(page.with_rows(&self.pages, |rows| look(&rows[last(rows)])))
    }

    /// Changes the rows of the leaf where `key` belongs, and their count.
    fn edit_rows<R>(&mut self, key: K, change: impl FnOnce(&mut Rows<K, V>, &mut u64) -> R) -> R {
        self.edit(key, |leaf, pager| {
            let mut count = leaf.count;
            let Node::Leaf(rows) = leaf.node_mut(pager) else { unreachable!("it has height 0") };
            let rows = Arc::make_mut(rows);
            let result = change(rows, &mut count);
            let appended = rows.last().is_some_and(|(last, _)| *last == key);
            let next = split(rows, pager.page_rows, appended).map(Page::leaf);
            leaf.first = rows.first().map_or(key, |(first, _)| *first);
            leaf.count = count - next.as_ref().map_or(0, |next| next.count);
            (result, next)
        })
    }

    fn edit<R>(
        &mut self,
        key: K,
        change: impl FnOnce(&mut Page<K, V>, &Pager) -> Edited<K, V, R>,
    ) -> R {
        let root = self.root.get_or_insert_with(|| Page::blank(key));
        let (result, next) = edit_under(root, key, &self.pages, change);
        if root.count == 0 {
            self.root = None;
        } else if let Some(next) = next {
            self.root = self.root.take().map(|root| Page::branch(vec![root, next]));
        } else if root.height > 0
            && let Node::Branch(children) = root.node_mut(&self.pages)
            && children.len() == 1
        {
            self.root = children.pop();
        }
        result
    }
}

/// Pages that become empty are dropped, and those that become sparse are merged, so that a step of so
/// many rows reads few pages.
fn edit_under<K: Key, V: Value, R>(
    page: &mut Page<K, V>,
    key: K,
    pager: &Pager,
    change: impl FnOnce(&mut Page<K, V>, &Pager) -> Edited<K, V, R>,
) -> Edited<K, V, R> {
    if page.height == 0 {
        return change(page, pager);
    }
    let mut count = page.count;
    let Node::Branch(children) = page.node_mut(pager) else { unreachable!("it has a height") };
    let at = match children.last() {
        Some(last) if last.first <= key => children.len() - 1,
        _ => children.partition_point(|child| child.first <= key).saturating_sub(1),
    };
    let before = children[at].count;
    let (result, next) = edit_under(&mut children[at], key, pager, change);
    let after = children[at].count;
    count = count - before + after;
    if let Some(next) = next {
        count += next.count;
        children.insert(at + 1, next);
    } else if after == 0 {
        children.remove(at);
    } else if after < before
        && let [.., earlier, page] = &mut children[..=at]
        && earlier.absorb(page, pager)
    {
        children.remove(at);
    }
    let appended = at + 2 == children.len();
    let next = split(children, pager.branch_pages(), appended).map(Page::branch);
    page.first = children.first().map_or(key, |child| child.first);
    page.count = count - next.as_ref().map_or(0, |next| next.count);
    (result, next)
}

/// Cuts a page that has grown past `most`. Growth at the end leaves full pages behind it.
fn split<T>(items: &mut Vec<T>, most: usize, appended: bool) -> Option<Vec<T>> {
    (items.len() > most).then(|| {
        let rest = items.split_off(if appended { most } else { items.len() / 2 });
        items.shrink_to(most);
        rest
    })
}

/// Rows in order of key.
pub(crate) struct Range<'a, K, V> {
    table: &'a Table<K, V>,
    /// Where the leaves that it has not come to start, if there are any.
    rest: Option<Bound<K>>,
    end: Bound<K>,
    leaf: Option<(Arc<Rows<K, V>>, usize)>,
}

impl<K: Key, V: Value> Iterator for Range<'_, K, V> {
    type Item = (K, V);

    fn next(&mut self) -> Option<(K, V)> {
        let (pager, before_end) = (&self.table.pages, (Bound::Unbounded, self.end));
        loop {
            if let Some((rows, at)) = &mut self.leaf
                && let Some(row) = rows.get(*at)
            {
                *at += 1;
                return before_end.contains(&row.0).then(|| row.clone());
            }
            let from = (self.rest.take()?, Bound::Unbounded);
            let reached = |first: &K| match from.0 {
                Bound::Included(key) | Bound::Excluded(key) => *first <= key,
                Bound::Unbounded => false,
            };
            let mut page = self.table.root.as_ref()?;
            while let children @ [_, ..] = page.children(pager) {
                let at = children.partition_point(|child| reached(&child.first)).saturating_sub(1);
                self.rest = children.get(at + 1).map(|c| Bound::Included(c.first)).or(self.rest);
                page = &children[at];
            }
            before_end.contains(&page.first).then_some(())?;
            let rows = page.with_rows(pager, Arc::clone);
            let at = rows.partition_point(|(key, _)| !from.contains(key));
            self.leaf = Some((rows, at));
        }
    }
}

impl<K: Key, V: Value> AnyTable for Table<K, V> {
    fn freeze(&mut self) {
        self.root.iter_mut().for_each(|root| root.freeze(&self.pages));
    }

    fn sweep(&mut self) -> usize {
        self.root.as_mut().map_or(0, |root| root.sweep(&self.pages))
    }

    fn numbers(&self, visit: &mut dyn FnMut(PageNumber)) {
        self.root.iter().for_each(|root| root.numbers(&self.pages, visit));
    }

    fn clear(&mut self) {
        self.numbers(&mut |number| self.pages.give_up(number));
        self.root = None;
    }

    fn salvage(&mut self) -> Vec<Flaw> {
        let mut lost = Vec::new();
        self.root = self.root.take().and_then(|root| root.salvage(&self.pages, &mut lost));
        lost
    }
}

/// A frozen table is stored as what is known of its root.
impl<C, K: Key, V> Encode<C> for Table<K, V> {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        _: &mut C,
    ) -> Result<(), encode::Error<W::Error>> {
        self.root.encode(encoder, &mut ())
    }
}

impl<C: AsRef<Pages>, K: Key, V> Decode<'_, C> for Table<K, V> {
    fn decode(decoder: &mut Decoder<'_>, context: &mut C) -> Result<Self, decode::Error> {
        Ok(Self { root: decoder.decode()?, pages: context.as_ref().clone() })
    }
}

impl<K: Key, V: Value + PartialEq> PartialEq for Table<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.range(..).eq(other.range(..))
    }
}

impl<K: Key + fmt::Debug, V: Value + fmt::Debug> fmt::Debug for Table<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.range(..)).finish()
    }
}
