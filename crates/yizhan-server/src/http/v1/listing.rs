//! Lists, a page at a time, and searches.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize, Serializer};
use yizhan_core::{
    Batch, Error, GroupName, MessageId, Result, Sequence, Timestamp, TopicName, json,
    listed::{Explanation, StoredMessage, UnreleasedMessage},
    operation::{GroupReport, Handle, Position, Query, Reply, TopicReport, Which},
};

use crate::http::{api::Nothing, front::Asker};

const USUAL_ITEMS: u16 = 100;
const MOST_ITEMS: u16 = 1000;
/// A page ends early once its filter has been through this many of the engine's, or it is this large.
const MOST_LOOKS: usize = 16;
const ENOUGH_BYTES: usize = 4 << 20;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "PageOf{T}")]
pub(super) struct Page<T> {
    items: Vec<T>,
    /// What to give as `after` for the next page, or null at the end. A page before that can be short, or empty.
    next: Option<String>,
}

/// An item of a list, with the text that names its place.
trait Listed: Sized {
    fn all_in(answer: (Reply, Batch)) -> Result<Vec<Self>>;
    fn place(&self) -> String;
}

async fn page<T: Listed>(
    asker: Asker,
    (mut after, max): (Option<String>, Option<u16>),
    query: impl Fn(Option<&str>) -> Option<Query>,
    mut keeps: impl FnMut(&T) -> bool,
) -> Result<Page<T>> {
    let (max, mut items, mut bytes) =
        (usize::from(max.unwrap_or(USUAL_ITEMS).clamp(1, MOST_ITEMS)), Vec::new(), 0);
    for _ in 0..MOST_LOOKS {
        let unknown = || Error::invalid("after is not the next of a page of this list");
        let answer = asker.ask(query(after.as_deref()).ok_or_else(unknown)?).await?;
        let (size, before, found) = (answer.1.bytes().len(), items.len(), T::all_in(answer)?);
        if found.is_empty() {
            return Ok(Page { items, next: None });
        }
        for item in found {
            let (is_kept, place) = (keeps(&item), item.place());
            if is_kept && items.len() == max {
                return Ok(Page { items, next: after });
            }
            items.extend(is_kept.then_some(item));
            after = Some(place);
        }
        bytes += if items.len() > before { size } else { 0 };
        if bytes >= ENOUGH_BYTES {
            break;
        }
    }
    Ok(Page { items, next: after })
}

/// Gives `None` for a text that `read` can't, and `Some(None)` for none.
fn place<T>(text: Option<&str>, read: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    text.map_or(Some(None), |text| read(text).map(Some))
}

fn position(text: &str) -> Option<Position> {
    let (topic, sequence) = text.split_once(':')?;
    Some(Position { topic: topic.parse().ok()?, sequence: Sequence(sequence.parse().ok()?) })
}

fn timer(text: &str) -> Option<(Timestamp, Handle)> {
    let (due, handle) = text.split_once(':')?;
    Some((Timestamp::from_micros(due.parse().ok()?), Handle(handle.parse().ok()?)))
}

/// Makes a type that owns what its view in JSON borrows.
macro_rules! viewed {
    ($($name:ident($owned:ty) as $view:ident;)*) => {$(
        pub(super) struct $name($owned);

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                json::$view::from(&self.0).serialize(serializer)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                json::$view::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                json::$view::json_schema(generator)
            }
        }
    )*};
}

viewed! {
    Stored(StoredMessage) as Stored;
    Unreleased(UnreleasedMessage) as Unreleased;
    Explained(Explanation) as Explained;
}

impl Listed for TopicReport {
    fn all_in(answer: (Reply, Batch)) -> Result<Vec<Self>> {
        Self::all_in(answer)
    }

    fn place(&self) -> String {
        self.name.to_string()
    }
}

impl Listed for GroupReport {
    fn all_in(answer: (Reply, Batch)) -> Result<Vec<Self>> {
        Self::all_in(answer)
    }

    fn place(&self) -> String {
        self.name.to_string()
    }
}

impl Listed for Stored {
    fn all_in(answer: (Reply, Batch)) -> Result<Vec<Self>> {
        Ok(StoredMessage::all_in(answer)?.into_iter().map(Self).collect())
    }

    fn place(&self) -> String {
        format!("{}:{}", self.0.position.topic, self.0.position.sequence)
    }
}

impl Listed for Unreleased {
    fn all_in(answer: (Reply, Batch)) -> Result<Vec<Self>> {
        Ok(UnreleasedMessage::all_in(answer)?.into_iter().map(Self).collect())
    }

    fn place(&self) -> String {
        format!("{}:{}", self.0.due.unwrap_or_default().as_micros(), self.0.handle.0)
    }
}

/// Makes a list's parameters.
macro_rules! paged {
    ($name:ident { $($(#[$about:meta])* $field:ident: $type:ty),* $(,)? }) => {
        #[derive(Deserialize, JsonSchema)]
        pub(super) struct $name {
            $($(#[$about])* $field: $type,)*
            /// The `next` of the page before.
            after: Option<String>,
            /// The most items. The default is 100.
            #[schemars(range(min = 1, max = MOST_ITEMS))]
            max: Option<u16>,
        }
    };
}

paged!(All {});

pub(super) async fn topics(
    asker: Asker,
    All { after, max }: All,
    _: Nothing,
) -> Result<Page<TopicReport>> {
    page(
        asker,
        (after, max),
        |after| place(after, |name| name.parse().ok()).map(Query::Topics),
        |_| true,
    )
    .await
}

pub(super) async fn groups(
    asker: Asker,
    All { after, max }: All,
    _: Nothing,
) -> Result<Page<GroupReport>> {
    page(
        asker,
        (after, max),
        |after| place(after, |name| name.parse().ok()).map(Query::Groups),
        |_| true,
    )
    .await
}

pub(super) async fn undecided(
    asker: Asker,
    All { after, max }: All,
    _: Nothing,
) -> Result<Page<Unreleased>> {
    let query = |after: Option<&str>| {
        Some(Query::Undecided(place(after, timer)?.map(|(_, handle)| handle)))
    };
    page(asker, (after, max), query, |_| true).await
}

paged!(Peeking {
    topic: TopicName,
    /// The sequence that the first page starts at. The default is the oldest.
    from: Option<Sequence>,
});

pub(super) async fn peek(
    asker: Asker,
    Peeking { topic, from, after, max }: Peeking,
    _: Nothing,
) -> Result<Page<Stored>> {
    let query = |after: Option<&str>| {
        let sequence =
            place(after, position)?.map(|last| last.sequence + 1).or(from).unwrap_or_default();
        Some(Query::Peek(Position { topic: topic.clone(), sequence }))
    };
    page(asker, (after, max), query, |_| true).await
}

paged!(Timers {
    topic: TopicName,
    /// Only the one with this id.
    id: Option<MessageId>,
    /// Only those with this business key.
    key: Option<String>,
});

pub(super) async fn scheduled(
    asker: Asker,
    Timers { topic, id, key, after, max }: Timers,
    _: Nothing,
) -> Result<Page<Unreleased>> {
    let which = id.map(Which::Id).or(key.map(Which::Key)).unwrap_or(Which::All);
    let query = |after: Option<&str>| {
        Some(Query::Scheduled(topic.clone(), which.clone(), place(after, timer)?))
    };
    page(asker, (after, max), query, |_| true).await
}

paged!(Letters {
    group: GroupName,
    /// Only those from this topic.
    topic: Option<String>,
    /// Only those with this business key.
    key: Option<String>,
    /// Only those whose last error contains this.
    error: Option<String>,
});

pub(super) async fn dead(asker: Asker, asked: Letters, _: Nothing) -> Result<Page<Stored>> {
    let Letters { group, topic, key, error, after, max } = asked;
    let query =
        |after: Option<&str>| Some(Query::DeadLetters(group.clone(), place(after, position)?));
    let keeps =
        |letter: &Stored| letter.0.matches(topic.as_deref(), key.as_deref(), error.as_deref());
    page(asker, (after, max), query, keeps).await
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Tallying {
    group: GroupName,
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct Tally {
    error: String,
    /// Among those that this page has been through.
    count: u64,
}

pub(super) async fn errors(
    asker: Asker,
    Tallying { group, after }: Tallying,
    _: Nothing,
) -> Result<Page<Tally>> {
    let mut counts = BTreeMap::<String, u64>::new();
    let query =
        |after: Option<&str>| Some(Query::DeadLetters(group.clone(), place(after, position)?));
    let count = |letter: &Stored| {
        *counts
            .entry(letter.0.failures.last().map_or("", |last| last.reason.as_str()).into())
            .or_default() += 1;
        false
    };
    let next = page(asker, (after, None), query, count).await?.next;
    Ok(Page {
        items: counts.into_iter().map(|(error, count)| Tally { error, count }).collect(),
        next,
    })
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Search {
    /// A message's id, one of its business keys, or its order key.
    q: String,
}

pub(super) async fn explain(
    asker: Asker,
    Search { q }: Search,
    _: Nothing,
) -> Result<Page<Explained>> {
    let found = Explanation::gather(&q, |query| asker.ask(query)).await?;
    Ok(Page { items: found.into_iter().map(Explained).collect(), next: None })
}
