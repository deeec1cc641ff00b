//! A topic's messages that have no sequence: delayed, undecided, cancelled or rolled back.

use minicbor::{Decode, Decoder, Encode, Encoder, decode, encode};
use smallvec::SmallVec;
use yizhan_core::{
    Sequence, Timestamp,
    operation::{CheckBack, Handle, Place, Position},
};

use super::{Common, Topic};
use crate::{
    address::Address,
    paged::{Lookup, Mention, Run, Value},
    state::{Entry, hashes::Term},
};

/// Marks a mention's place as an address, where others are sequences.
const UNRELEASED: u64 = 1 << 63;

/// Most messages have an id and one key.
type Terms = SmallVec<[Term; 2]>;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) struct Unreleased {
    #[n(0)]
    pub entry: Entry,
    #[n(1)]
    pub wait: Wait,
    /// Where its timer is, if it has one.
    #[n(2)]
    run: Run,
    #[cbor(n(3), encode_with = "encode_terms", decode_with = "decode_terms")]
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub(crate) enum Wait {
    #[n(0)]
    Decision(#[n(0)] Box<CheckBack>, #[n(1)] Option<Timestamp>),
    #[n(1)]
    Timer(#[n(0)] Timestamp),
    #[n(2)]
    Cancelled(#[n(0)] Timestamp),
    #[n(3)]
    RolledBack(#[n(0)] Timestamp),
}

impl Value for Unreleased {
    fn heap_bytes(&self) -> usize {
        if self.terms.spilled() { self.terms.capacity() * size_of::<Term>() } else { 0 }
    }
}

impl Topic {
    /// Where the messages are that have a term and may yet be released. These come in no order, and
    /// some are stale or repeated.
    pub fn mentions_of(&self, term: Term, waiting: &Lookup) -> Vec<Mention> {
        let mut mentions = waiting.find(term.0);
        mentions.retain(|mention| mention.topic == self.id.0);
        mentions
    }

    /// The message that is mentioned, if it may yet be released.
    pub fn waiting_at(&self, mention: &Mention) -> Option<Unreleased> {
        let message = self.unreleased.get(Address(mention.place & !UNRELEASED));
        message.filter(|message| message.wait.withdrawn_at().is_none())
    }

    /// Whether the message that is mentioned has been cancelled or rolled back.
    pub fn is_withdrawn(&self, mention: &Mention) -> bool {
        mention.place & UNRELEASED != 0 && self.waiting_at(mention).is_none()
    }

    /// Whether anything is still known of the message that is mentioned.
    pub fn knows(&self, mention: &Mention) -> bool {
        let sequence = Sequence(mention.place);
        if mention.place & UNRELEASED != 0 {
            return self.unreleased.contains(Address(mention.place & !UNRELEASED));
        }
        sequence >= self.index.start
            || self.removals.contains(sequence)
            || self.index.pinned.contains(sequence)
    }

    /// Where a mention points, if the message is known.
    pub fn place_of(&self, mention: &Mention) -> Option<Place> {
        let topic = self.knows(mention).then(|| self.name.clone())?;
        Some(match mention.place & UNRELEASED {
            0 => Place::Released(Position { topic, sequence: Sequence(mention.place) }),
            _ => Place::Unreleased(topic, Handle(mention.place & !UNRELEASED)),
        })
    }

    pub(in crate::state::ledger) fn add_unreleased(
        &mut self,
        entry: Entry,
        wait: Wait,
        terms: Terms,
        common: &mut Common,
    ) {
        let message = Unreleased { entry, wait, run: 0, terms };
        self.mention(&message, &mut common.waiting);
        self.start_wait(message, common);
    }

    /// Ends some messages' waits, and starts the ones that `next` gives.
    pub(super) fn set_waits(
        &mut self,
        addresses: &[Address],
        next: impl Fn(&Wait) -> Wait,
        common: &mut Common,
    ) -> Option<()> {
        for message in self.take_unreleased(addresses, common)? {
            let wait = next(&message.wait);
            if let Some(at) = wait.withdrawn_at() {
                self.dedup.decide(message.entry.address, at, true);
            }
            self.start_wait(Unreleased { wait, ..message }, common);
        }
        Some(())
    }

    /// Takes messages out, in the order given.
    pub(super) fn take_unreleased(
        &mut self,
        addresses: &[Address],
        common: &mut Common,
    ) -> Option<Vec<Unreleased>> {
        let (mut messages, mut timers) = (Vec::with_capacity(addresses.len()), Vec::new());
        for rising in addresses.chunk_by(|address, next| address < next) {
            self.unreleased.remove_each(rising, |message| messages.push(message));
        }
        for Unreleased { entry: Entry { address, .. }, wait, run, .. } in &messages {
            match *wait {
                Wait::Timer(due) => timers.push((*run, due, *address)),
                Wait::Decision(..) => {
                    common.undecided.remove(*address);
                    self.undecided -= 1;
                }
                Wait::Cancelled(at) | Wait::RolledBack(at) => {
                    _ = self.withdrawn.remove((at, *address))
                }
            }
        }
        self.timers.remove(timers);
        (messages.len() == addresses.len()).then_some(messages)
    }

    fn start_wait(&mut self, mut message: Unreleased, common: &mut Common) {
        let address = message.entry.address;
        match message.wait {
            Wait::Timer(due) => message.run = self.timers.insert(due, address),
            Wait::Decision(..) => {
                common.undecided.insert(address, self.id);
                self.undecided += 1;
            }
            Wait::Cancelled(at) | Wait::RolledBack(at) => {
                self.withdrawn.insert((at, address), ());
                self.mention(&message, &mut common.past);
            }
        }
        self.unreleased.insert(address, message);
    }

    fn mention(&self, message: &Unreleased, lookup: &mut Lookup) {
        let (topic, place) = (self.id.0, message.entry.address.0 | UNRELEASED);
        message.terms.iter().for_each(|term| lookup.add(Mention { hash: term.0, topic, place }));
    }
}

impl Wait {
    /// When the message is due, if it is delayed and may yet be released.
    pub fn due(&self) -> Option<Timestamp> {
        match self {
            Self::Decision(_, due) => *due,
            Self::Timer(due) => Some(*due),
            Self::Cancelled(_) | Self::RolledBack(_) => None,
        }
    }

    pub fn withdrawn_at(&self) -> Option<Timestamp> {
        match self {
            Self::Cancelled(at) | Self::RolledBack(at) => Some(*at),
            Self::Decision(..) | Self::Timer(_) => None,
        }
    }
}

fn encode_terms<C, W: encode::Write>(
    terms: &Terms,
    encoder: &mut Encoder<W>,
    _: &mut C,
) -> Result<(), encode::Error<W::Error>> {
    encoder.encode(&terms[..])?.ok()
}

fn decode_terms<C>(decoder: &mut Decoder<'_>, _: &mut C) -> Result<Terms, decode::Error> {
    decoder.array_iter()?.collect()
}
