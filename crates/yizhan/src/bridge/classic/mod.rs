//! RocketMQ as a bridge's source or target. A lane is a queue, named as `broker-a/0` is.

mod failed;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::{join_all, try_join_all};
use serde_json::{Value, json};
use yizhan_core::{Envelope, Error, ErrorKind, GroupName, Result, TopicName};
use yizhan_wire::{
    remoting::{LEVELS, Packet, Stored, code},
    rocketmq::check_carried,
};

use super::log::{Cursor, Item, Lane, Load, Page, Places};
use crate::backend::classic::Classic;

/// The most that a broker gives in one pull, unless it is set otherwise.
const PULL_MESSAGES: u32 = 32;
/// So many pulls are made of a lane at once, where it has a backlog.
const PULLS_AHEAD: u32 = 4;

/// A group that any broker lets pull, and that has no offsets.
const LOOKERS: &str = "TOOLS_CONSUMER";
const SYSTEM_PREFIXES: [&str; 6] =
    ["%RETRY%", "%DLQ%", "rmq_sys_", "RMQ_SYS_", "SCHEDULE_TOPIC_", "TRANS_CHECK_MAX_TIME_TOPIC"];
const SYSTEM_TOPICS: [&str; 6] = [
    "TBW102",
    "SELF_TEST_TOPIC",
    "BenchmarkTest",
    "OFFSET_MOVED_EVENT",
    "DefaultHeartBeatSyncerTopic",
    "CHECKPOINT_TOPIC",
];

pub(super) struct RocketMq {
    pub classic: Arc<Classic>,
    /// The group that it pulls as. Aliyun lets only one of the user's own.
    pub reader: String,
}

/// The answer to a pull.
struct Pulled {
    lane: Lane,
    records: bytes::Bytes,
}

impl RocketMq {
    pub fn new(classic: Arc<Classic>) -> Self {
        Self { classic, reader: LOOKERS.into() }
    }

    pub async fn identity(&self, topics: &[TopicName]) -> Result<String> {
        for topic in
            topics.iter().map(|topic| self.classic.name(topic.as_str())).chain(["TBW102".into()])
        {
            match self.classic.route(&topic).await {
                Ok(route) => {
                    return Ok(format!("rocketmq:{}{}", self.classic.prefix, route.cluster)
                        .replace(' ', "_"));
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        self.lanes(&topics[0]).await.map(|_| String::new())
    }

    pub async fn topics(&self) -> Result<Vec<TopicName>> {
        let listed = self.classic.ask_name_server(Packet::request(code::TOPICS, 0), &[]).await?;
        let names = strings(&listed, "topicList").into_iter().filter(|name| {
            !SYSTEM_TOPICS.contains(&name.as_str())
                && !SYSTEM_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        });
        let mut topics = Vec::new();
        for name in names {
            let (Some(own), route) = (self.inward(&name), self.classic.route(&name).await?) else {
                continue;
            };
            // A cluster and each of its brokers have a topic of their own name.
            let is_system = name.strip_suffix("_REPLY_TOPIC").unwrap_or(&name) == route.cluster
                || route.masters.contains_key(&name);
            topics.extend((!is_system).then_some(own));
        }
        Ok(topics)
    }

    pub async fn lanes(&self, topic: &TopicName) -> Result<Vec<Lane>> {
        self.lanes_of(&self.classic.name(topic.as_str())).await
    }

    /// It fails if a broker is away, since its lanes would be taken for empty.
    async fn lanes_of(&self, topic: &str) -> Result<Vec<Lane>> {
        let route = self.classic.route(topic).await?;
        try_join_all(route.readable.iter().map(async |place| {
            let name = place.to_string();
            let ask = async |code| {
                self.ask(topic, &name, Packet::request(code, 0), &[]).await?.fields.need("offset")
            };
            let (first, end) = tokio::try_join!(ask(code::MIN_OFFSET), ask(code::MAX_OFFSET))?;
            Ok(Lane { name, first, end })
        }))
        .await
    }

    pub async fn read(
        &self,
        topic: &TopicName,
        cursors: &[Cursor<'_>],
        max: u32,
        _is_whole: bool,
    ) -> Result<Page> {
        let (topic, mut page) = (self.classic.name(topic.as_str()), Page::default());
        let pulls = (max / cursors.len().max(1) as u32 / PULL_MESSAGES).clamp(1, PULLS_AHEAD);
        let lanes = cursors
            .iter()
            .enumerate()
            .map(|(place, cursor)| self.read_lane(&topic, (place, *cursor), pulls));
        for outcome in join_all(lanes).await {
            page.lanes.push(outcome.map(|(lane, items)| {
                page.items.extend(items);
                lane
            }));
        }
        Ok(page)
    }

    /// After the first pull, the others go together, each from where it expects the last to end.
    async fn read_lane(
        &self,
        topic: &str,
        (place, (lane, offset)): (usize, Cursor<'_>),
        pulls: u32,
    ) -> Result<(Lane, Vec<Item>)> {
        let items_of = |pulled: &Pulled| {
            let item = |stored: &Stored| Item {
                lane: place,
                offset: stored.offset,
                stored_at: stored.stored_at.as_micros(),
                message: envelope(stored),
            };
            Stored::all_in(&pulled.records).map(|records| Vec::from_iter(records.iter().map(item)))
        };
        let first = self.pull(topic, (lane, offset)).await?;
        let mut items = items_of(&first)?;
        let (step, end) = (items.len() as u64, first.lane.end);
        let offsets = (1..pulls.into())
            .map(|number| offset + number * step)
            .filter(|from| step > 0 && *from < end);
        for (from, pulled) in offsets
            .clone()
            .zip(try_join_all(offsets.map(|from| self.pull(topic, (lane, from)))).await?)
        {
            let next = items.last().map_or(offset, |last| last.offset + 1);
            if from <= next {
                items.extend(items_of(&pulled)?.into_iter().filter(|item| item.offset >= next));
            }
        }
        Ok((first.lane, items))
    }

    pub async fn places(
        &self,
        group: &GroupName,
        topic: &TopicName,
        _keeps_retries: bool,
    ) -> Result<Option<Places>> {
        let (group, topic, mut reads) =
            (self.classic.name(group.as_str()), self.classic.name(topic.as_str()), false);
        // RocketMQ 4 gives an offset of 0 for any group, so it must be asked who reads the topic.
        for address in self.classic.route(&topic).await?.masters.values() {
            let request = Packet::request(code::GROUPS_OF_TOPIC, 0).with("topic", &topic);
            let told = self
                .classic
                .ask(address, request, &[code::NOT_SUPPORTED, code::NO_PERMISSION])
                .await?;
            reads |= told.code != code::OK || strings(&told, "groupList").contains(&group);
        }
        if !reads {
            return Ok(None);
        }
        let route = self.classic.route(&topic).await?;
        let places = route.readable.iter().map(async |place| {
            let lane = place.to_string();
            self.offset(&group, &topic, &lane)
                .await
                .map(|offset| (lane, offset.unwrap_or_default()))
        });
        Ok(Some(try_join_all(places).await?.into_iter().collect()))
    }

    pub async fn subscribe(&self, group: &GroupName, topic: &TopicName) -> Result<()> {
        let (group, topic) = (self.classic.name(group.as_str()), self.classic.name(topic.as_str()));
        for Lane { name, first, .. } in self.lanes_of(&topic).await? {
            // A 0 may be what RocketMQ 4 says where it has none.
            if self.offset(&group, &topic, &name).await?.is_none_or(|offset| offset == 0) {
                self.commit(&group, &topic, (&name, first)).await?;
            }
        }
        Ok(())
    }

    pub async fn advance(
        &self,
        group: &GroupName,
        topic: &TopicName,
        to: Cursor<'_>,
    ) -> Result<()> {
        let (group, topic) = (self.classic.name(group.as_str()), self.classic.name(topic.as_str()));
        if self.offset(&group, &topic, to.0).await? < Some(to.1) {
            self.commit(&group, &topic, to).await
        } else {
            Ok(())
        }
    }

    pub async fn write(&self, topic: &TopicName, Load { messages, runs, .. }: Load) -> Result<()> {
        let (topic, deadline) = (self.classic.name(topic.as_str()), self.classic.deadline());
        let (route, mut queues) =
            (self.classic.route(&topic).await?, BTreeMap::<_, Vec<Envelope>>::new());
        let lanes =
            runs.iter().flat_map(|(count, lane)| std::iter::repeat_n(*lane, *count as usize));
        for (message, lane) in messages.into_envelopes().zip(lanes) {
            check_carried(&message)?;
            queues
                .entry(route.place_for(message.order_key(), lane.into())?)
                .or_default()
                .push(message);
        }
        let sends = queues.iter().map(|(queue, messages)| {
            self.classic.send_run(&topic, Some(queue), messages, deadline)
        });
        join_all(sends).await.into_iter().try_for_each(|sent| sent.map_err(|(_, error)| error))
    }

    /// The longest that a retry or a delayed message can wait unseen, by the brokers' own settings.
    pub async fn longest_wait(&self, topic: &TopicName) -> Duration {
        let usual = Duration::from_secs(if self.classic.is_ons {
            40 * 86_400
        } else {
            LEVELS[LEVELS.len() - 1]
        });
        let settings = async {
            let route = self.classic.route(&self.classic.name(topic.as_str())).await.ok()?;
            let asked = route.masters.values().map(|address| {
                self.classic.ask(address, Packet::request(code::BROKER_SETTINGS, 0), &[])
            });
            let texts = Vec::from_iter(
                try_join_all(asked)
                    .await
                    .ok()?
                    .iter()
                    .map(|told| String::from_utf8_lossy(&told.body).into_owned()),
            );
            let waits = texts.iter().flat_map(|text| text.lines()).flat_map(|line| {
                match line.split_once('=') {
                    Some(("messageDelayLevel", levels)) => {
                        levels.split(' ').map(String::from).collect()
                    }
                    Some(("timerMaxDelaySec", seconds)) => vec![format!("{seconds}s")],
                    _ => Vec::new(),
                }
            });
            waits.filter_map(|wait| yizhan_core::notation::parse_duration(&wait).ok()).max()
        };
        settings.await.filter(|_| !self.classic.is_ons).unwrap_or(usual)
    }

    /// Makes the group if the broker wants that first.
    pub async fn commit(&self, group: &str, topic: &str, (lane, offset): Cursor<'_>) -> Result<()> {
        let request = Packet::request(code::COMMIT_OFFSET, 0)
            .with("consumerGroup", group)
            .with("commitOffset", offset);
        if self.ask(topic, lane, request.clone(), &[code::NO_GROUP]).await?.code == code::OK {
            return Ok(());
        }
        let making = Packet::request(code::UPDATE_GROUP, 0)
            .with_body(json!({ "groupName": group }).to_string());
        let (route, broker) =
            (self.classic.route(topic).await?, lane.rsplit_once('/').unwrap_or_default().0);
        self.classic.ask(route.master(broker)?, making, &[]).await.map_err(|error| {
            let fix = format!("mqadmin updateSubGroup -c {} -g '{group}'", route.cluster);
            Error::new(
                error.kind(),
                format!("can't make the group {group}: {}; or run: {fix}", error.message()),
            )
        })?;
        self.ask(topic, lane, request, &[]).await.map(drop)
    }

    async fn offset(&self, group: &str, topic: &str, lane: &str) -> Result<Option<u64>> {
        let request = Packet::request(code::READ_OFFSET, 0).with("consumerGroup", group);
        self.ask(topic, lane, request, &[code::NOT_FOUND, code::NO_GROUP])
            .await?
            .fields
            .parse("offset")
    }

    async fn pull(&self, topic: &str, (lane, offset): Cursor<'_>) -> Result<Pulled> {
        const HAS_FILTER: u8 = 4;
        let request = Packet::request(code::PULL, 0).with("consumerGroup", &self.reader);
        let request = request
            .with("queueOffset", offset)
            .with("maxMsgNums", PULL_MESSAGES)
            .with("sysFlag", HAS_FILTER);
        let request =
            request.with("commitOffset", 0).with("suspendTimeoutMillis", 0).with("subVersion", 0);
        let request = request.with("subscription", "*").with("expressionType", "TAG");
        let Packet { fields, body, .. } = self
            .ask(topic, lane, request, &[code::NO_NEW_MESSAGE, code::NO_MATCH, code::OFFSET_MOVED])
            .await?;
        let lane = Lane {
            name: lane.into(),
            first: fields.need("minOffset")?,
            end: fields.need("maxOffset")?,
        };
        Ok(Pulled { lane, records: body })
    }

    /// Asks a lane's broker about it.
    async fn ask(
        &self,
        topic: &str,
        lane: &str,
        request: Packet,
        expected: &[i32],
    ) -> Result<Packet> {
        let ((broker, number), route) =
            (lane.rsplit_once('/').unwrap_or_default(), self.classic.route(topic).await?);
        let asking = async {
            self.classic
                .ask(
                    route.master(broker)?,
                    request.with("topic", topic).with("queueId", number),
                    expected,
                )
                .await
        };
        asking.await.inspect_err(|_| self.classic.doubt_route(topic))
    }

    /// Our name for a topic, if it is in the URL's namespace.
    fn inward(&self, name: &str) -> Option<TopicName> {
        name.strip_prefix(&self.classic.name(""))?.replace('|', ".").parse().ok()
    }
}

fn envelope(stored: &Stored) -> Result<Envelope> {
    let (id, message) = stored.convert()?;
    message.into_envelope(id)
}

fn strings(told: &Packet, name: &str) -> Vec<String> {
    let mut body: Value = serde_json::from_slice(&told.body).unwrap_or_default();
    serde_json::from_value(body.get_mut(name).map(Value::take).unwrap_or_default())
        .unwrap_or_default()
}
