//! What wiring files need of a RocketMQ cluster, which makes nothing on first use.

use std::collections::{BTreeMap, BTreeSet};

use yizhan_core::{GroupChange, GroupName, OrderBy, TopicName};
use yizhan_wire::rocketmq::Names;

use super::{Problem, Report};
use crate::{
    MessageType,
    backend::cluster::{check_settings, mqadmin::Mqadmin},
};

#[derive(Default)]
struct Topic {
    takes: Option<MessageType>,
    queues: Option<u16>,
    is_one_line: bool,
}

impl Report {
    /// Gives the shell commands that make the topics and groups on the Apache RocketMQ cluster of
    /// this name, and an error for each entry that a cluster can't honour. They can be repeated.
    #[doc(hidden)]
    pub fn mqadmin(&self, cluster: &str) -> (Vec<String>, Vec<Problem>) {
        let (mut topics, mut problems) = (BTreeMap::<&TopicName, Topic>::new(), Vec::new());
        let mut groups = BTreeMap::<&GroupName, (GroupChange, BTreeSet<&TopicName>)>::new();
        for queue in &self.queues {
            let topic = topics.entry(&queue.topic).or_default();
            topic.takes = topic.takes.or(queue.message_type);
            topic.queues = topic.queues.or(queue.settings.queues);
            problems.extend(
                check_settings::topic(&queue.settings)
                    .err()
                    .map(|no| queue.place.error(no.message())),
            );
            for consumer in &queue.consumers {
                let refusal = check_settings::group(&consumer.settings, consumer.broadcast).err();
                problems.extend(refusal.map(|no| consumer.place.error(no.message())));
                let (settings, read) = groups.entry(&consumer.group).or_default();
                *settings = consumer.settings.clone().or(settings);
                read.insert(&queue.topic);
            }
        }
        for (settings, read) in groups.values() {
            let is_one_line = matches!(settings.order, Some(OrderBy::Topic | OrderBy::Sequential));
            read.iter().for_each(|name| topics.entry(name).or_default().is_one_line |= is_one_line);
        }

        let (mqadmin, name) = (Mqadmin(cluster), |name: &str| Names::default().outward(name));
        let mut commands =
            Vec::from_iter(topics.iter().map(|(topic, own)| match own.is_one_line {
                true => mqadmin.one_line(&name(topic.as_str())),
                false => mqadmin.topic(
                    &name(topic.as_str()),
                    own.takes.unwrap_or(MessageType::Normal),
                    own.queues,
                ),
            }));
        if topics.values().any(|own| own.takes == Some(MessageType::Fifo)) {
            commands.push("# Keys keep their order through a broker's absence only if each name server has orderMessageEnable=true.".into());
        }
        let mut rewinds = Vec::new();
        for (group, (settings, read)) in &groups {
            let is_fifo =
                |topic| topics[topic].is_one_line || topics[topic].takes == Some(MessageType::Fifo);
            let is_ordered = settings.order == Some(OrderBy::Queue) || read.iter().any(is_fifo);
            let group = name(group.as_str());
            commands.push(mqadmin.group(&group, is_ordered, settings));
            rewinds.extend(
                read.iter()
                    .map(|topic| format!("# {}", Mqadmin::rewind(&group, &name(topic.as_str())))),
            );
        }
        if !rewinds.is_empty() {
            commands.push("# A new group may skip what its topic already holds, unless you run this for it, once:".into());
        }
        ([commands, rewinds].concat(), problems)
    }
}
