//! Sending to a declared queue.

use yizhan_core::{Error, ErrorKind, GroupName, Message, MessageId, Result, TopicName};

use super::{Queue, QueueName, problem::nearest};
use crate::{Client, PartlySent, ProducerBuilder};

/// Sends to one declared queue, under its producer's name. Clone it freely; it needs no closing.
///
/// A reference to it stands for its topic in any other call, as in `mq.cancel(&publisher, which)`.
#[derive(Clone, Debug)]
pub struct Publisher {
    client: Client,
    topic: TopicName,
    pub(crate) producer: Option<GroupName>,
}

impl Publisher {
    pub(super) fn find(queues: &[Queue], mq: &Client, wanted: QueueName) -> Result<Self> {
        let QueueName { region, name } = wanted;
        let in_region = |queue: &&Queue| region.is_none() || queue.region.as_deref() == region;
        let mut found = Vec::from_iter(queues.iter().filter(|q| q.name == name).filter(in_region));
        // A name by itself is the full name of a queue that has no region. And no custom file may
        // divert or break a product's sends by taking the name in another region.
        for narrow in [|queue: &&Queue| queue.standard, |queue: &&Queue| queue.region.is_none()] {
            if found.iter().any(narrow) {
                found.retain(narrow);
            }
        }
        let Some(first) = found.first() else {
            let names = Vec::from_iter(queues.iter().map(|queue| queue.full_name().to_string()));
            let hint = nearest(&wanted.to_string(), names.iter().map(String::as_str));
            let hint = hint.map(|name| format!("; the nearest is {name}")).unwrap_or_default();
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("no file declares the queue {wanted}{hint}"),
            ));
        };
        if let Some(other) = found.iter().find(|other| other.topic != first.topic) {
            return Err(Error::invalid(format!(
                "{name} could be {} at {}, or {} at {}; name its region too",
                first.full_name(),
                first.place,
                other.full_name(),
                other.place
            )));
        }
        let producer = found.iter().find_map(|queue| queue.producer.clone());
        let client = match &producer {
            Some(producer) => Client { link: mq.link.renamed(producer.as_str().parse()?) },
            None => mq.clone(),
        };
        Ok(Self { client, topic: first.topic.clone(), producer })
    }

    /// The topic that it sends to.
    pub fn topic(&self) -> &str {
        self.topic.as_str()
    }

    /// Sends a message, as [`Client::send`] does.
    pub async fn send(&self, message: Message) -> Result<MessageId> {
        self.client.send(self, message).await
    }

    /// Sends a value as JSON.
    pub fn send_json<T: serde::Serialize + ?Sized>(
        &self,
        value: &T,
    ) -> impl Future<Output = Result<MessageId>> + Send + use<'_, T> {
        let message = Message::json(value);
        async { self.send(message?).await }
    }

    /// Sends messages in order, as [`Client::send_batch`] does.
    pub async fn send_batch(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<MessageId>, PartlySent> {
        self.client.send_batch(self, messages).await
    }

    /// Sends all the messages or none, as [`Client::send_atomic`] does.
    pub async fn send_atomic(
        &self,
        messages: impl IntoIterator<Item = Message>,
    ) -> Result<Vec<MessageId>> {
        self.client.send_atomic(self, messages).await
    }

    /// Starts describing a producer of transactional messages. Check-back goes to the queue's
    /// producer group, or if it names none, to one that is named like its topic.
    pub fn producer(&self) -> ProducerBuilder {
        self.client
            .producer(self.producer.as_ref().map_or(self.topic(), GroupName::as_str))
            .topic(self)
    }
}

impl AsRef<str> for Publisher {
    fn as_ref(&self) -> &str {
        self.topic()
    }
}
