//! What lists and searches give, put together from a broker's answers.

use std::collections::BTreeMap;

use crate::{
    Batch, Envelope, ErrorKind, Failure, GroupName, MessageId, Result, Sequence, Timestamp,
    TopicName,
    operation::{
        GroupReport, GroupState, Handle, Place, Position, Query, Reply, Story, TopicReport,
    },
};

/// A message that is released between being found and being explained has to be found again.
const SEARCHES: usize = 5;

/// A message as it lies in a topic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredMessage {
    /// Where it is.
    pub position: Position,
    /// Which of the topic's queues it was put in.
    pub queue: u16,
    /// When it was stored.
    pub stored_at: Timestamp,
    /// The message, or `None` if its stored bytes are damaged.
    pub message: Option<Envelope>,
    /// For a dead letter, each failed attempt, oldest first.
    pub failures: Vec<Failure>,
}

/// A message that is stored, and that no group can see yet.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct UnreleasedMessage {
    /// Its topic.
    pub topic: TopicName,
    /// The message, or `None` if its stored bytes are damaged.
    pub message: Option<Envelope>,
    /// When it was stored.
    pub stored_at: Timestamp,
    /// When it is due, if it is delayed.
    pub due: Option<Timestamp>,
    /// Its producer group, if it is an undecided half message.
    pub producers: Option<GroupName>,
    /// How often a producer has been asked about it since the broker started.
    pub checks: u32,
    #[doc(hidden)]
    pub handle: Handle,
}

/// One message, and what has become of it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The message, or `None` if its stored bytes are damaged or it has been removed.
    pub message: Option<Envelope>,
    /// When it was stored and by whom, and where it stands with each group.
    pub story: Story,
    /// The ids of the messages that it waits [behind](GroupState::Behind).
    pub ahead: BTreeMap<Sequence, MessageId>,
}

impl TopicReport {
    #[doc(hidden)]
    pub fn all_in((reply, _): (Reply, Batch)) -> Result<Vec<Self>> {
        if let Reply::Topics(topics) = reply { Ok(topics) } else { Err(Reply::unexpected()) }
    }
}

impl GroupReport {
    #[doc(hidden)]
    pub fn all_in((reply, _): (Reply, Batch)) -> Result<Vec<Self>> {
        if let Reply::Groups(groups) = reply { Ok(groups) } else { Err(Reply::unexpected()) }
    }
}

impl StoredMessage {
    #[doc(hidden)]
    pub fn all_in((reply, batch): (Reply, Batch)) -> Result<Vec<Self>> {
        let Reply::Listed(listings) = reply else { return Err(Reply::unexpected()) };
        let stored = batch.pair_with(listings, |own| own.damaged).map(|(listing, message)| Self {
            message,
            position: listing.position,
            queue: listing.queue,
            stored_at: listing.stored_at,
            failures: listing.failures,
        });
        Ok(stored.collect())
    }

    /// Whether it is from this topic, has this business key, and last failed with an error that
    /// contains this text. Each that is `None` matches all.
    #[doc(hidden)]
    pub fn matches(&self, topic: Option<&str>, key: Option<&str>, error: Option<&str>) -> bool {
        let mut keys = self.message.iter().flat_map(|message| message.keys());
        let last_error = self.failures.last().map_or("", |failure| failure.reason.as_str());
        topic.is_none_or(|topic| self.position.topic.as_str() == topic)
            && key.is_none_or(|wanted| keys.any(|key| key == wanted))
            && error.is_none_or(|text| last_error.contains(text))
    }
}

impl UnreleasedMessage {
    #[doc(hidden)]
    pub fn all_in((reply, batch): (Reply, Batch)) -> Result<Vec<Self>> {
        let Reply::Waiting(list) = reply else { return Err(Reply::unexpected()) };
        let messages = batch.pair_with(list, |own| own.damaged).map(|(waiting, message)| Self {
            message,
            topic: waiting.topic,
            stored_at: waiting.stored_at,
            due: waiting.due,
            producers: waiting.producers,
            checks: waiting.checks,
            handle: waiting.handle,
        });
        Ok(messages.collect())
    }
}

impl Explanation {
    /// Asks a broker about the messages that have an id or a key, and gives them oldest first.
    #[doc(hidden)]
    pub async fn gather<F>(id_or_key: &str, ask: impl Fn(Query) -> F) -> Result<Vec<Self>>
    where
        F: Future<Output = Result<(Reply, Batch)>>,
    {
        let mut searches = 0;
        'search: loop {
            searches += 1;
            let (Reply::Found(places), _) = ask(Query::Find(id_or_key.to_owned())).await? else {
                return Err(Reply::unexpected());
            };
            let mut all = Vec::new();
            for place in places.into_iter().rev() {
                match Self::of(place, &ask).await {
                    Err(error) if error.kind() == ErrorKind::NotFound && searches < SEARCHES => {
                        continue 'search;
                    }
                    outcome => all.push(outcome?),
                }
            }
            all.sort_by_key(|explanation| explanation.story.stored_at);
            return Ok(all);
        }
    }

    async fn of<F>(place: Place, ask: &impl Fn(Query) -> F) -> Result<Self>
    where
        F: Future<Output = Result<(Reply, Batch)>>,
    {
        let (Reply::Story(story), batch) = ask(Query::Explain(place)).await? else {
            return Err(Reply::unexpected());
        };
        let mut ahead = BTreeMap::new();
        for group in &story.groups {
            if let GroupState::Behind { sequence } = group.state {
                let head = Place::Released(Position { topic: story.topic.clone(), sequence });
                let (_, batch) = ask(Query::Explain(head)).await?;
                ahead.extend(batch.iter().next().map(|message| (sequence, message.id())));
            }
        }
        Ok(Self { message: batch.into_envelopes().next(), story: *story, ahead })
    }
}
