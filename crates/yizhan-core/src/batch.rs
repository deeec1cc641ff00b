//! Envelopes laid end to end, which is how messages travel and are stored.

use std::fmt;

use arrayvec::ArrayVec;
use bytes::Bytes;

use crate::{
    Message, MessageId, Result, Timestamp,
    envelope::{self, Envelope},
    limits,
    message::Field,
};

/// Any number of whole envelopes in one buffer.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Batch(Bytes);

/// Bytes that drop something once no part of them is in use.
pub fn keeping(bytes: Bytes, kept: impl Send + 'static) -> Bytes {
    struct Keeper<T>(Bytes, T);

    impl<T> AsRef<[u8]> for Keeper<T> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }

    Bytes::from_owner(Keeper(bytes, kept))
}

impl Batch {
    /// Takes bytes from outside, checking each message's checksum, form and limits.
    pub fn parse(bytes: Bytes) -> Result<Self> {
        let batch = Self(bytes);
        let mut checked = 0;
        for envelope in batch.iter() {
            envelope.check()?;
            checked += envelope.size();
        }
        if checked == batch.0.len() { Ok(batch) } else { Err(envelope::malformed()) }
    }

    /// The encoded messages.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// The same, which drops something once no part of it is in use.
    #[must_use]
    pub fn keeping(self, kept: impl Send + 'static) -> Self {
        Self(keeping(self.0, kept))
    }

    /// Each message, borrowed.
    pub fn iter(&self) -> impl Iterator<Item = Envelope<&[u8]>> {
        Self::envelopes_in(&self.0)
    }

    /// Each message, sharing this batch's buffer.
    pub fn into_envelopes(mut self) -> impl Iterator<Item = Envelope> {
        std::iter::from_fn(move || Some(Envelope(self.0.split_to(envelope::length(&self.0)?))))
    }

    /// Pairs the items that an answer lists with its messages, which leave the damaged ones out.
    pub fn pair_with<T>(
        self,
        items: Vec<T>,
        is_damaged: impl Fn(&T) -> bool,
    ) -> impl Iterator<Item = (T, Option<Envelope>)> {
        let mut envelopes = self.into_envelopes();
        items.into_iter().map(move |item| {
            let message = if is_damaged(&item) { None } else { envelopes.next() };
            (item, message)
        })
    }

    /// Each message in the bytes of a batch that was checked before it was stored.
    pub fn envelopes_in(mut bytes: &[u8]) -> impl Iterator<Item = Envelope<&[u8]>> {
        std::iter::from_fn(move || bytes.split_off(..envelope::length(bytes)?).map(Envelope))
    }

    /// Makes some bytes so many blank envelopes, to stand in for damaged ones, if they fit.
    #[doc(hidden)]
    pub fn fill_with_blanks(bytes: &mut [u8], count: usize) -> Option<()> {
        let each = bytes.len().checked_div(count).filter(|each| *each > 0)?;
        let (others, last) = bytes.split_at_mut(each * (count - 1));
        others.chunks_mut(each).chain([last]).try_for_each(envelope::blank)
    }
}

impl fmt::Debug for Batch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// What a message is given on its way to another broker.
#[doc(hidden)]
#[derive(Clone, Copy, Default)]
pub struct Carriage<'a> {
    pub note: Option<(&'a str, &'a str)>,
    pub due: Option<Timestamp>,
    pub dedup_key: Option<&'a str>,
}

/// A [`Batch`] being filled.
#[derive(Default)]
pub struct BatchBuilder(Vec<u8>);

impl BatchBuilder {
    /// A builder with room for that many bytes.
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// How many bytes [`push`](Self::push) adds for a message whose id is made from a number.
    pub fn size_of(message: &Message) -> usize {
        envelope::encoded_size(message)
    }

    /// Encodes a message, unless it breaks a rule or a limit.
    pub fn push(&mut self, id: MessageId, message: &Message) -> Result<()> {
        message.check()?;
        envelope::encode(id, message, &mut self.0);
        Ok(())
    }

    /// Copies in an envelope that was read back from storage. Returns `false`, and adds nothing,
    /// if it fails its checksum.
    #[must_use]
    pub fn push_stored(&mut self, envelope: &[u8]) -> bool {
        let intact = Envelope(envelope).is_intact();
        if intact {
            self.0.extend_from_slice(envelope);
        }
        intact
    }

    /// Copies in a message of another batch.
    pub fn push_envelope(&mut self, envelope: &Envelope<impl AsRef<[u8]>>) {
        self.0.extend_from_slice(envelope.bytes());
    }

    /// Copies in a message that is going to another broker, where its own timer and de-duplication
    /// key are spent. It adds nothing if what is put in their place takes it past a limit.
    #[doc(hidden)]
    pub fn push_carried(
        &mut self,
        message: &Envelope,
        Carriage { note, due, dedup_key }: Carriage,
    ) -> Result<()> {
        let (start, due) = (self.0.len(), due.map(|due| due.as_micros().to_string()));
        let note = note
            .into_iter()
            .flat_map(|(name, value)| [(Field::NoteName, name), (Field::NoteValue, value)]);
        let others = due
            .iter()
            .map(|due| (Field::Time, due.as_str()))
            .chain(dedup_key.map(|key| (Field::DedupKey, key)));
        envelope::copy(
            message.borrowed(),
            &note.chain(others).collect::<ArrayVec<_, 4>>(),
            &mut self.0,
        );
        let copy = Envelope(&self.0[start..]);
        let is_small = copy.size() - copy.body().len() < limits::METADATA.max;
        let checked = if is_small { Ok(()) } else { copy.check() };
        checked.inspect_err(|_| self.0.truncate(start))
    }

    /// The bytes so far.
    pub fn size(&self) -> usize {
        self.0.len()
    }

    /// The finished batch.
    pub fn finish(self) -> Batch {
        Batch(self.0.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_parses_only_when_cut_between_messages() {
        let mut builder = BatchBuilder::default();
        let mut boundaries = vec![0];
        for number in 0..3 {
            builder.push(MessageId::from_number(number), &Message::text("body")).unwrap();
            boundaries.push(builder.size());
        }
        let batch = builder.finish();
        for cut in 0..=batch.bytes().len() {
            let count = Batch::parse(batch.bytes().slice(..cut)).ok().map(|b| b.iter().count());
            assert_eq!(count, boundaries.iter().position(|boundary| *boundary == cut));
        }
    }
}
