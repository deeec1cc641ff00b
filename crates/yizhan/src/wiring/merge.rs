//! Makes one wiring of several files: what is standard stands, and the rest must agree.

use std::collections::{BTreeMap, btree_map};

use yizhan_core::{GroupChange, GroupName, Result, TopicChange, TopicName};

use super::{Action, Broker, ConsumerEntry, Place, Queue, problem::Problems};

/// Takes queues in, the standard ones first.
#[derive(Default)]
pub(super) struct Merge {
    pub queues: Vec<Queue>,
    /// The first queue to have each name, topic and group.
    names: BTreeMap<(Option<String>, String), usize>,
    topics: BTreeMap<TopicName, usize>,
    groups: BTreeMap<GroupName, usize>,
    standard_producers: BTreeMap<GroupName, Place>,
    /// What each group does with each topic, and the first queue and place to say so.
    actions: BTreeMap<(GroupName, TopicName), (Action, usize, Place)>,
    /// Each setting that has been stated, by what it is called in a message.
    facts: BTreeMap<String, (String, Place)>,
}

impl Merge {
    pub fn add(&mut self, mut queue: Queue, problems: &mut Problems) {
        let (key, index) = ((queue.region.clone(), queue.name.clone()), self.queues.len());
        let (name, place) = (queue.full_name().to_string(), queue.place.clone());
        let namesake = self.names.get(&key).map(|first| &self.queues[*first]);
        if let Some(first) = namesake.filter(|first| first.standard && !queue.standard) {
            return problems.add(place.warning(format_args!(
                "the queue {name} is not added, since {} declares it as standard",
                first.place
            )));
        }
        let is_repeat = namesake.is_some_and(|first| {
            (&first.producer, &first.settings, first.message_type)
                == (&queue.producer, &queue.settings, queue.message_type)
        });
        self.protect_standard(&mut queue, problems);
        self.protect_producer(&mut queue, problems);
        self.check_topic(&queue, problems);

        let topic = queue.topic.clone();
        queue.consumers.retain(|consumer| self.add_consumer(consumer, &topic, index, problems));
        if is_repeat && queue.consumers.is_empty() {
            return;
        }
        self.names.entry(key).or_insert(index);
        self.topics.entry(topic).or_insert(index);
        for consumer in &queue.consumers {
            self.groups.entry(consumer.group.clone()).or_insert(index);
        }
        self.queues.push(queue);
    }

    /// A custom queue may give a standard topic another name, and send to it, and no more.
    fn protect_standard(&self, queue: &mut Queue, problems: &mut Problems) {
        if queue.standard
            || (queue.consumers.is_empty()
                && queue.settings == TopicChange::default()
                && queue.message_type.is_none())
        {
            return;
        }
        let groups = queue.consumers.iter().filter_map(|consumer| self.groups.get(&consumer.group));
        let mut shared = self.topics.get(&queue.topic).into_iter().chain(groups);
        let Some(first) = shared.find(|first| self.queues[**first].standard) else { return };
        problems.add(queue.place.warning(format_args!(
            "the consumers and settings of {} are not added, since it has the topic or the group of \
             the standard queue at {}",
            queue.full_name(),
            self.queues[*first].place
        )));
        (queue.consumers, queue.settings, queue.message_type) = Default::default();
    }

    /// Any producer of a group can be asked to decide its half messages.
    fn protect_producer(&mut self, queue: &mut Queue, problems: &mut Problems) {
        let Some(producer) = &queue.producer else { return };
        if queue.standard {
            self.standard_producers.entry(producer.clone()).or_insert(queue.place.clone());
        } else if let Some(first) = self.standard_producers.get(producer) {
            problems.add(queue.place.warning(format_args!(
                "the producer {producer} is not used, since the standard queue at {first} has it"
            )));
            queue.producer = None;
        }
    }

    fn check_topic(&mut self, queue: &Queue, problems: &mut Problems) {
        let Queue { topic, place, .. } = queue;
        let TopicChange { queues, dedup_window, max_age, max_bytes, quota, .. } = &queue.settings;
        let of_queue = [("topic", fact(&Some(topic))), ("producer", fact(&queue.producer))];
        self.agree(format_args!("the queue {}", queue.full_name()), of_queue, place, problems);
        // The regions a and a.b, with the queues b.c and c, would otherwise share one by accident.
        let derived = |region: &&String| topic.as_str() == format!("{region}.{}", queue.name);
        let of_topic = [
            ("region", fact(&queue.region.as_ref().filter(derived))),
            ("number of queues", fact(queues)),
            ("dedup_window", fact(dedup_window)),
            ("max_age", fact(max_age)),
            ("max_size", fact(max_bytes)),
            ("quota", fact(quota)),
            ("message_type", fact(&queue.message_type)),
        ];
        self.agree(format_args!("the topic {topic}"), of_topic, place, problems);
    }

    /// Says whether to keep it, which is unless it only repeats an earlier one.
    fn add_consumer(
        &mut self,
        consumer: &ConsumerEntry,
        topic: &TopicName,
        queue: usize,
        problems: &mut Problems,
    ) -> bool {
        let ConsumerEntry { group, action, place, .. } = consumer;
        let GroupChange { ladder, max_retries, order, on_dead, rate, idle_expiry } =
            &consumer.settings;
        let of_group = [
            ("retry", fact(ladder)),
            ("max_retries", fact(max_retries)),
            ("order", fact(order)),
            ("on_dead", fact(on_dead)),
            ("rate", fact(rate)),
            ("idle_expiry", fact(idle_expiry)),
        ];
        self.agree(format_args!("the group {group}"), of_group, place, problems);
        let of_pair = [
            ("filter", consumer.filter.as_ref().map(ToString::to_string)),
            ("broadcast", fact(&Some(consumer.broadcast))),
        ];
        self.agree(format_args!("the group {group} on {topic}"), of_pair, place, problems);

        let own = (action.clone(), queue, place.clone());
        let (first_action, first_queue, first) =
            match self.actions.entry((group.clone(), topic.clone())) {
                btree_map::Entry::Vacant(vacant) => return vacant.insert(own).1 == queue,
                btree_map::Entry::Occupied(first) => first.into_mut(),
            };
        if first_action == action {
            return false;
        }
        let sharing = format!(
            "this consumer and the one at {first} share the messages of {topic}, so each gets only some"
        );
        problems.add(match *first_queue == queue {
            true => place.warning(format_args!("{sharing}; give it a group if it is to get all")),
            false => place.error(format_args!("{sharing}; rename a queue, or give it a group")),
        });
        true
    }

    fn agree<const N: usize>(
        &mut self,
        subject: std::fmt::Arguments,
        facts: [(&str, Option<String>); N],
        place: &Place,
        problems: &mut Problems,
    ) {
        for (name, value) in facts.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            let what = format!("the {name} of {subject}");
            match self.facts.get(&what) {
                Some((first, at)) if *first != value => {
                    problems.add(place.error(format_args!("{what} differs from that at {at}")));
                }
                Some(_) => {}
                None => drop(self.facts.insert(what, (value, place.clone()))),
            }
        }
    }
}

fn fact(value: &Option<impl std::fmt::Debug>) -> Option<String> {
    value.as_ref().map(|value| format!("{value:?}"))
}

/// The first to name a broker decides, so a custom file can't send a product elsewhere.
pub(super) fn broker(named: Vec<(Broker, Place)>, problems: &mut Problems) -> Broker {
    let mut named = named.into_iter().filter(|(broker, _)| *broker != Broker::default());
    let Some((first, at)) = named.next() else { return Broker::default() };
    for (_, place) in named.filter(|(other, _)| *other != first) {
        let message = format!("its address or access key is not used, since that for {at} is");
        problems.add(place.warning(message));
    }
    first
}

/// Gives a queue a developer's own topic and groups.
pub(super) fn make_private(queue: &mut Queue, tag: &str) -> Result<()> {
    let groups = queue.consumers.iter_mut().map(|consumer| &mut consumer.group);
    for group in groups.chain(&mut queue.producer) {
        *group = format!("{tag}%{group}").parse()?;
    }
    queue.topic = format!("{tag}%{}", queue.topic).parse()?;
    Ok(())
}
