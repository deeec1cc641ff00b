//! What all tables share: where pages come from, which are in use, and how much memory they take.

use std::{
    panic,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;
use roaring::RoaringTreemap;
use yizhan_core::Result;

use crate::files::Flaw;

pub(crate) type PageNumber = u64;
pub(crate) type PageSet = RoaringTreemap;

/// A page that a checkpoint is to write, and what appends its bytes to a buffer.
pub(crate) type FrozenPage = (PageNumber, Box<dyn Fn(&mut Vec<u8>) + Send>);

/// A handle on the one [`Pager`].
pub(crate) type Pages = Arc<Pager>;

/// Where written pages are read from.
pub(crate) trait PageSource: Send + Sync {
    fn read_page(&self, number: PageNumber) -> Result<Vec<u8>, Flaw>;
    /// Where that is, for messages.
    fn location(&self) -> String;
}

/// It is used under the engine's lock, and is `Sync` only so that tables can move between threads.
pub(crate) struct Pager {
    source: Arc<dyn PageSource>,
    /// The most rows in a leaf. Every other size of page follows from it.
    pub page_rows: usize,
    cache_bytes: usize,
    /// Estimates of the memory in pages that have changed, and in those that could be let go.
    changed: AtomicUsize,
    cached: AtomicUsize,
    in_use: Mutex<PageSet>,
    next: AtomicU64,
    written_below: AtomicU64,
    frozen: Mutex<Vec<FrozenPage>>,
}

impl Pager {
    pub fn new(source: Arc<dyn PageSource>, page_rows: usize, cache_bytes: usize) -> Pages {
        let (changed, cached, in_use, next, written_below, frozen) = Default::default();
        let page_rows = page_rows.max(2);
        Self {
            source,
            page_rows,
            cache_bytes,
            changed,
            cached,
            in_use,
            next,
            written_below,
            frozen,
        }
        .into()
    }

    /// Picks up from a checkpoint.
    pub fn resume(&self, in_use: PageSet, next: PageNumber) {
        *self.in_use.lock() = in_use;
        self.next.store(next, Relaxed);
        self.written_below.store(next, Relaxed);
    }

    /// The most pages in a branch.
    pub(super) fn branch_pages(&self) -> usize {
        (self.page_rows / 2).max(3)
    }

    /// How many rows one step of long work may read, so that it holds up no other work.
    pub fn rows_per_step(&self) -> usize {
        self.page_rows * self.page_rows.min(64)
    }

    pub fn in_use(&self) -> PageSet {
        self.in_use.lock().clone()
    }

    /// Gives up every page but these.
    pub fn keep_only(&self, pages: PageSet) {
        *self.in_use.lock() = pages;
    }

    pub fn next_number(&self) -> PageNumber {
        self.next.load(Relaxed)
    }

    /// About how much memory only a checkpoint can free.
    pub fn changed_bytes(&self) -> usize {
        self.changed.load(Relaxed)
    }

    pub fn note_change(&self, bytes: usize) {
        self.changed.store(self.changed_bytes().saturating_add(bytes), Relaxed);
    }

    /// Takes the pages that tables have frozen, and the memory that they hold.
    pub fn take_frozen(&self) -> (Vec<FrozenPage>, usize) {
        (std::mem::take(&mut self.frozen.lock()), self.changed.swap(0, Relaxed))
    }

    /// Learns that every frozen page, of so many bytes, can now be read back.
    pub fn note_written(&self, bytes: usize) {
        self.written_below.store(self.next_number(), Relaxed);
        self.cached.fetch_add(bytes, Relaxed);
    }

    /// If the cache is too large, calls `sweep`, which lets idle pages go and says what is left.
    pub fn trim(&self, mut sweep: impl FnMut() -> usize) {
        if self.cached.load(Relaxed) > self.cache_bytes {
            let left = sweep();
            let left = if left > self.cache_bytes / 4 * 3 { sweep() } else { left };
            self.cached.store(left, Relaxed);
        }
    }

    pub(super) fn freeze(&self, encode: impl Fn(&mut Vec<u8>) + Send + 'static) -> PageNumber {
        let number = self.next.fetch_add(1, Relaxed);
        self.in_use.lock().insert(number);
        self.frozen.lock().push((number, Box::new(encode)));
        number
    }

    pub(super) fn give_up(&self, number: PageNumber) {
        self.in_use.lock().remove(number);
    }

    pub(super) fn is_written(&self, number: PageNumber) -> bool {
        number < self.written_below.load(Relaxed)
    }

    /// Whether a page that is only being read is worth keeping. One long scan can't trim the cache
    /// as it goes, and must not fill memory.
    pub(super) fn has_room(&self) -> bool {
        self.cached.load(Relaxed) <= 2 * self.cache_bytes
    }

    pub(super) fn note_cached(&self, bytes: usize) {
        self.cached.fetch_add(bytes, Relaxed);
    }

    pub(super) fn read(&self, number: PageNumber) -> Result<Vec<u8>, Flaw> {
        self.source.read_page(number)
    }

    /// Abandons the work in hand because a page can't be had. No rule could carry on without it,
    /// so the error goes straight to the enclosing [`attempt`](Self::attempt).
    pub(super) fn abandon(&self, flaw: Flaw) -> ! {
        panic::resume_unwind(Box::new(flaw.explain(&self.source.location())))
    }

    /// Does work that reads tables. After an error they may be half changed, and are unusable.
    pub fn attempt<T>(work: impl FnOnce() -> T) -> Result<T> {
        panic::catch_unwind(panic::AssertUnwindSafe(work)).map_err(|cause| match cause.downcast() {
            Ok(error) => *error,
            Err(_) => crate::runner::panicked(),
        })
    }
}
