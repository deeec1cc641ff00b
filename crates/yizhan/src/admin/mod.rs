//! Inspecting and changing topics, groups and dead letters.
//!
//! ```
//! # #[tokio::main] async fn main() -> yizhan::Result<()> {
//! # use yizhan::{Client, Message};
//! use futures_util::TryStreamExt;
//!
//! # let mq = Client::connect("memory:").await?;
//! # mq.send("orders", Message::text("order 123")).await?;
//! # let billing = mq.consumer("billing").subscribe("orders", "*").receiver().await?;
//! # billing.receive().await?.1.dead_letter("no such customer").await?;
//! let admin = mq.admin();
//! let dead: Vec<_> = admin.dead_letters("billing").try_collect().await?;
//! assert_eq!(dead[0].failures[0].reason.as_str(), "no such customer");
//!
//! let results = admin.redrive("billing", dead.iter().map(|letter| &letter.position)).await?;
//! assert!(results[0].is_ok());
//! # Ok(()) }
//! ```

mod backup;
mod keys;
mod unreleased;

pub use backup::BackupProgress;
use futures_util::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use yizhan_core::{
    Batch, Filter, GroupName, Result,
    operation::{Command, Query, Reply, Request, RewindTo},
};
pub use yizhan_core::{
    Failure, GroupChange, GroupSettings, Ladder, Reason, Retention, RetryPolicy, Sequence,
    TopicChange,
    listed::{Explanation, StoredMessage, UnreleasedMessage},
    operation::{
        GroupReport, GroupState, GroupStory, KeyReport, MemberReport, Position, Removal, Secret,
        Stage, Story, SubscriptionReport, TopicReport,
    },
    rights::{KeyName, Pattern, Right, Rights},
};

use crate::link::Link;

const POSITIONS_PER_CALL: usize = 4096;

/// A list of any length, fetched a page at a time as it is read.
pub type Listing<T> = BoxStream<'static, Result<T>>;

/// A broker's administration. Get one from [`Client::admin`](crate::Client::admin).
#[derive(Clone)]
pub struct Admin(Link);

impl Admin {
    pub(crate) fn new(link: Link) -> Self {
        Self(link)
    }

    /// Every topic, by name.
    pub fn topics(&self) -> Listing<TopicReport> {
        self.list(TopicReport::all_in, |last| {
            Ok(Query::Topics(last.map(|topic| topic.name.clone())))
        })
    }

    /// One topic.
    pub async fn topic(&self, name: impl AsRef<str>) -> Result<TopicReport> {
        self.one(TopicReport::all_in, Query::Topic(name.as_ref().parse()?)).await
    }

    /// A topic's retained messages from a sequence on. Reading them changes nothing.
    pub fn peek(&self, topic: impl AsRef<str>, from: Sequence) -> Listing<StoredMessage> {
        let topic = topic.as_ref().to_owned();
        self.list(StoredMessage::all_in, move |last| {
            let sequence = last.map_or(from, |last| last.position.sequence + 1);
            Ok(Query::Peek(Position { topic: topic.parse()?, sequence }))
        })
    }

    /// Makes a topic if it is missing, and changes its settings.
    pub async fn set_topic(&self, name: impl AsRef<str>, change: TopicChange) -> Result<()> {
        self.command(Command::SetTopic(name.as_ref().parse()?, change)).await
    }

    /// Drops a topic's messages for every group, consumed or not, and cancels the scheduled ones.
    /// Dead letters and undecided half messages stay.
    pub async fn purge_topic(&self, name: impl AsRef<str>) -> Result<()> {
        self.command(Command::PurgeTopic(name.as_ref().parse()?)).await
    }

    /// Removes a topic with all its messages and dead letters. It must have no live consumer.
    pub async fn delete_topic(&self, name: impl AsRef<str>) -> Result<()> {
        self.command(Command::DeleteTopic(name.as_ref().parse()?)).await
    }

    /// Every group, by name.
    pub fn groups(&self) -> Listing<GroupReport> {
        self.list(GroupReport::all_in, |last| {
            Ok(Query::Groups(last.map(|group| group.name.clone())))
        })
    }

    /// One group.
    pub async fn group(&self, name: impl AsRef<str>) -> Result<GroupReport> {
        self.one(GroupReport::all_in, Query::Group(name.as_ref().parse()?)).await
    }

    /// Makes a group if it is missing, and changes its settings.
    pub async fn set_group(&self, name: impl AsRef<str>, change: GroupChange) -> Result<()> {
        self.command(Command::SetGroup(name.as_ref().parse()?, change)).await
    }

    /// Subscribes a group to a topic, making what is missing. A filter replaces the present one, and
    /// `start` counts only if the subscription is new.
    pub async fn subscribe(
        &self,
        group: impl AsRef<str>,
        topic: impl AsRef<str>,
        filter: Option<Filter>,
        start: RewindTo,
    ) -> Result<()> {
        self.command(Command::Subscribe(
            group.as_ref().parse()?,
            topic.as_ref().parse()?,
            filter,
            start,
        ))
        .await
    }

    /// Stops a group's deliveries. What its members already hold is not taken from them.
    pub async fn pause(&self, group: impl AsRef<str>) -> Result<()> {
        self.command(Command::PauseGroup(group.as_ref().parse()?, true)).await
    }

    /// Lets a paused group's deliveries go on.
    pub async fn resume(&self, group: impl AsRef<str>) -> Result<()> {
        self.command(Command::PauseGroup(group.as_ref().parse()?, false)).await
    }

    /// Moves a group's place in a topic, back to replay or ahead to skip. Dead letters stay dead,
    /// and earlier messages that are leased or awaiting a retry carry on.
    pub async fn rewind(
        &self,
        group: impl AsRef<str>,
        topic: impl AsRef<str>,
        to: RewindTo,
    ) -> Result<()> {
        self.command(Command::Rewind(group.as_ref().parse()?, topic.as_ref().parse()?, to)).await
    }

    /// Removes a group with its progress and dead letters. It must have no live consumer.
    pub async fn delete_group(&self, name: impl AsRef<str>) -> Result<()> {
        self.command(Command::DeleteGroup(name.as_ref().parse()?)).await
    }

    /// A group's dead letters, by topic and sequence.
    pub fn dead_letters(&self, group: impl AsRef<str>) -> Listing<StoredMessage> {
        let group = group.as_ref().to_owned();
        self.list(StoredMessage::all_in, move |last| {
            Ok(Query::DeadLetters(group.parse()?, last.map(|last| last.position.clone())))
        })
    }

    /// Delivers dead letters to their group again, with all their retries, and gives a result for
    /// each. They keep their ids and their history.
    pub async fn redrive<'a>(
        &self,
        group: impl AsRef<str>,
        letters: impl IntoIterator<Item = &'a Position>,
    ) -> Result<Vec<Result<()>>> {
        self.decide_dead(group.as_ref(), Vec::from_iter(letters), Command::Redrive).await
    }

    /// Gives dead letters up for good, and gives a result for each.
    pub async fn drop_dead<'a>(
        &self,
        group: impl AsRef<str>,
        letters: impl IntoIterator<Item = &'a Position>,
    ) -> Result<Vec<Result<()>>> {
        self.decide_dead(group.as_ref(), Vec::from_iter(letters), Command::DropDead).await
    }

    async fn decide_dead(
        &self,
        group: &str,
        letters: Vec<&Position>,
        decision: fn(GroupName, Vec<Position>) -> Command,
    ) -> Result<Vec<Result<()>>> {
        let group: GroupName = group.parse()?;
        let mut results = Vec::with_capacity(letters.len());
        for chunk in letters.chunks(POSITIONS_PER_CALL) {
            let command = decision(group.clone(), chunk.iter().copied().cloned().collect());
            match self.0.ask(Request::Command(command)).await {
                Ok((reply, _)) => results.extend(reply.for_each_letter(chunk.iter().copied())),
                Err(error) if results.is_empty() => return Err(error),
                Err(error) => results.extend(chunk.iter().map(|_| Err(error.clone()))),
            }
        }
        Ok(results)
    }

    pub(crate) async fn explain(&self, id_or_key: &str) -> Result<Vec<Explanation>> {
        Explanation::gather(id_or_key, |query| self.0.ask(Request::Query(query))).await
    }

    async fn command(&self, command: Command) -> Result<()> {
        self.0.ask(Request::Command(command)).await.map(drop)
    }

    async fn page<T>(&self, items: Items<T>, query: Query) -> Result<Vec<T>> {
        items(self.0.ask(Request::Query(query)).await?)
    }

    async fn one<T>(&self, items: Items<T>, query: Query) -> Result<T> {
        self.page(items, query).await?.pop().ok_or_else(Reply::unexpected)
    }

    /// Pages through a list. `after` makes the query for what follows an item, or for the start.
    fn list<T: Send + 'static>(
        &self,
        items: Items<T>,
        after: impl Fn(Option<&T>) -> Result<Query> + Send + 'static,
    ) -> Listing<T> {
        let start = (self.clone(), after(None), after);
        let pages = stream::try_unfold(start, move |(admin, query, after)| async move {
            let page = admin.page(items, query?).await?;
            let next = page.last().map(|last| after(Some(last)));
            Result::<_>::Ok(next.map(|next| (stream::iter(page).map(Ok), (admin, next, after))))
        });
        pages.try_flatten().boxed()
    }
}

/// Takes a page's items out of an answer.
type Items<T> = fn((Reply, Batch)) -> Result<Vec<T>>;
