//! One page of a table's tree: loading it, changing it, freezing it and letting it go.

use std::{
    cell::{Cell, OnceCell},
    sync::Arc,
};

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};

use super::{Key, PageNumber, Pager, Value};
use crate::files::Flaw;

/// Large rows keep pages of their own.
const MERGED_HEAP_BYTES: usize = 4 << 10;

pub(super) type Rows<K, V> = Vec<(K, V)>;

pub(super) enum Node<K, V> {
    /// Shared, so that a checkpoint can encode it while the table goes on changing.
    Leaf(Arc<Rows<K, V>>),
    Branch(Vec<Page<K, V>>),
}

/// What is known of a page without reading it, and its content if that is in memory.
pub(super) struct Page<K, V> {
    /// Its lowest key.
    pub first: K,
    /// The sum of its values' [`count`](Value::count)s, which is never 0 in a tree.
    pub count: u64,
    /// 0 for a leaf.
    pub height: u8,
    /// `None` if it has changed since the last checkpoint, as then have all the pages above it.
    number: Option<PageNumber>,
    node: OnceCell<Box<Node<K, V>>>,
    used: Cell<bool>,
}

impl<K: Key, V: Value> Page<K, V> {
    pub fn leaf(rows: Rows<K, V>) -> Self {
        let count = rows.iter().map(|(_, value)| value.count()).sum();
        Self::of(rows[0].0, count, 0, Node::Leaf(rows.into()))
    }

    pub fn branch(children: Vec<Self>) -> Self {
        let count = children.iter().map(|child| child.count).sum();
        Self::of(children[0].first, count, children[0].height + 1, Node::Branch(children))
    }

    /// A leaf for a first row to go into.
    pub fn blank(first: K) -> Self {
        Self::of(first, 0, 0, Node::Leaf(Arc::default()))
    }

    fn of(first: K, count: u64, height: u8, node: Node<K, V>) -> Self {
        let (node, used) = (Box::new(node).into(), false.into());
        Self { first, count, height, number: None, node, used }
    }

    /// The pages under a branch. A leaf has none, and is not read.
    pub fn children(&self, pager: &Pager) -> &[Self] {
        match (self.height > 0).then(|| self.node(pager)) {
            Some(Node::Branch(children)) => children,
            _ => &[],
        }
    }

    /// Looks at the rows of a leaf.
    pub fn with_rows<R>(&self, pager: &Pager, look: impl FnOnce(&Arc<Rows<K, V>>) -> R) -> R {
        let passing;
        let node = if self.node.get().is_some() || pager.has_room() {
            self.node(pager)
        } else {
            passing = self.load(pager).unwrap_or_else(|flaw| pager.abandon(flaw));
            &passing
        };
        match node {
            Node::Leaf(rows) => look(rows),
            Node::Branch(_) => unreachable!("a page of height 0 is a leaf"),
        }
    }

    /// The content, to change.
    pub fn node_mut(&mut self, pager: &Pager) -> &mut Node<K, V> {
        if let Some(number) = self.number {
            pager.note_change(self.node(pager).bytes());
            pager.give_up(number);
            self.number = None;
        }
        self.used.set(true);
        self.node.get_mut().expect("a changed page is in memory")
    }

    /// Takes over what is in the next page, which has just changed, and says whether it did. It does if
    /// this one has changed too, so that nothing more is read or written, and the two leave room to grow.
    pub fn absorb(&mut self, next: &mut Self, pager: &Pager) -> bool {
        let (None, Some(own), Some(other)) =
            (self.number, self.node.get_mut(), next.node.get_mut())
        else {
            return false;
        };
        let fits = |size: usize, most: usize| 4 * size <= 3 * most;
        match (&mut **own, &mut **other) {
            (Node::Leaf(rows), Node::Leaf(more))
                if fits(rows.len() + more.len(), pager.page_rows)
                    && heap_bytes(rows) + heap_bytes(more) <= MERGED_HEAP_BYTES =>
            {
                Arc::make_mut(rows).append(Arc::make_mut(more));
            }
            (Node::Branch(pages), Node::Branch(more))
                if fits(pages.len() + more.len(), pager.branch_pages()) =>
            {
                pages.append(more);
            }
            _ => return false,
        }
        self.count += next.count;
        true
    }

    /// Numbers the changed pages, and hands them to the pager for the next checkpoint.
    pub fn freeze(&mut self, pager: &Pager) {
        let (None, Some(node)) = (self.number, self.node.get_mut()) else { return };
        const INFALLIBLE: &str = "writing to a Vec can't fail";
        self.number = Some(match &mut **node {
            Node::Leaf(rows) => {
                let rows = rows.clone();
                pager.freeze(move |bytes| minicbor::encode(&*rows, bytes).expect(INFALLIBLE))
            }
            Node::Branch(children) => {
                children.iter_mut().for_each(|child| child.freeze(pager));
                let names = Vec::from_iter(children.iter().map(Self::name));
                pager.freeze(move |bytes| minicbor::encode(&names, bytes).expect(INFALLIBLE))
            }
        });
    }

    /// Lets go of written pages that have not been used since the last sweep, and returns the
    /// size of those that stay.
    pub fn sweep(&mut self, pager: &Pager) -> usize {
        let written = self.number.is_some_and(|number| pager.is_written(number));
        if written && !self.used.take() {
            self.node.take();
        }
        let Some(node) = self.node.get_mut() else { return 0 };
        let own = if written { node.bytes() } else { 0 };
        match &mut **node {
            Node::Leaf(_) => own,
            Node::Branch(children) => children.iter_mut().fold(own, |sum, c| sum + c.sweep(pager)),
        }
    }

    /// Calls `visit` with the number of this page and of each under it. It reads no leaf.
    pub fn numbers(&self, pager: &Pager, visit: &mut dyn FnMut(PageNumber)) {
        self.children(pager).iter().for_each(|child| child.numbers(pager, visit));
        self.number.into_iter().for_each(visit);
    }

    /// The page without the parts that can't be read, if anything is left. It adds why to `lost`.
    /// Any frozen page must have been written.
    pub fn salvage(mut self, pager: &Pager, lost: &mut Vec<Flaw>) -> Option<Self> {
        let before = lost.len();
        let changed = self.node.take().filter(|_| self.number.is_none());
        let node = changed.map_or_else(|| self.load(pager), |node| Ok(*node));
        match node.map_err(|error| lost.push(error)).ok()? {
            Node::Leaf(rows) if self.number.is_none() => {
                Some(Self::leaf(Arc::unwrap_or_clone(rows)))
            }
            Node::Leaf(_) => Some(self),
            Node::Branch(children) => {
                let kept =
                    Vec::from_iter(children.into_iter().flat_map(|c| c.salvage(pager, lost)));
                if lost.len() == before && self.number.is_some() {
                    return Some(self);
                }
                (!kept.is_empty()).then(|| Self::branch(kept))
            }
        }
    }

    fn node(&self, pager: &Pager) -> &Node<K, V> {
        self.used.set(true);
        self.node.get_or_init(|| {
            let node = self.load(pager).unwrap_or_else(|flaw| pager.abandon(flaw));
            pager.note_cached(node.bytes());
            node.into()
        })
    }

    #[cold]
    fn load(&self, pager: &Pager) -> Result<Node<K, V>, Flaw> {
        let number = self.number.expect("a page that is not in memory has been written");
        let bytes = pager.read(number)?;
        let node = match self.height {
            0 => minicbor::decode(&bytes).map(|rows| Node::Leaf(Arc::new(rows))),
            _ => minicbor::decode(&bytes).map(Node::Branch),
        };
        let problem = |cause| format!("has a page {number} that this version can't read ({cause})");
        node.map_err(|cause| Flaw::corrupt("checkpoint", problem(cause)))
    }
}

impl<K, V: Value> Node<K, V> {
    fn bytes(&self) -> usize {
        match self {
            Self::Leaf(rows) => rows.capacity() * size_of::<(K, V)>() + heap_bytes(rows),
            Self::Branch(children) => children.capacity() * size_of::<Page<K, V>>(),
        }
    }
}

fn heap_bytes<K, V: Value>(rows: &Rows<K, V>) -> usize {
    rows.iter().map(|(_, value)| value.heap_bytes()).sum()
}

impl<K: Key, V> Page<K, V> {
    /// What a frozen page is stored as in the page or the checkpoint above it.
    fn name(&self) -> (K, u64, u8, Option<PageNumber>) {
        (self.first, self.count, self.height, self.number)
    }
}

impl<K: Key, V> Encode<()> for Page<K, V> {
    fn encode<W: encode::Write>(
        &self,
        encoder: &mut Encoder<W>,
        (): &mut (),
    ) -> Result<(), encode::Error<W::Error>> {
        encoder.encode(self.name())?.ok()
    }
}

impl<K: Key, V> Decode<'_, ()> for Page<K, V> {
    fn decode(decoder: &mut Decoder<'_>, (): &mut ()) -> Result<Self, decode::Error> {
        let (first, count, height, number) = decoder.decode()?;
        Ok(Self {
            first,
            count,
            height,
            number: Some(number),
            node: OnceCell::new(),
            used: false.into(),
        })
    }
}
