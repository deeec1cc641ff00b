//! The one vocabulary of queues and consumers. Each kind of file is only translated into entries.

use std::{collections::BTreeMap, str::FromStr};

use yizhan_core::{
    Error, Filter, GroupChange, GroupName, OrderBy, Result, TopicChange, TopicName, limits,
    notation::{Choice, parse_duration, parse_ladder, parse_limit, parse_size},
};

use super::{
    Action, ConsumerEntry, Place, Queue,
    problem::{Problems, excerpt, misspelt},
    settings::canonical,
};
use crate::consumer::{DEFAULT_TIMEOUT, check_count, check_timeout, check_wait};

/// A queue or a consumer as a file has it.
pub(super) struct Entry {
    pub place: Place,
    /// By their canonical names in our vocabulary.
    values: BTreeMap<String, Value>,
    pub consumers: Vec<Entry>,
    /// The filter of a consumer that states none.
    pub default_filter: Option<Filter>,
}

#[derive(Clone)]
pub(super) struct Value {
    /// What the file calls it.
    pub name: String,
    pub text: String,
    pub place: Place,
}

impl Entry {
    pub fn new(place: Place) -> Self {
        Self {
            place,
            values: BTreeMap::new(),
            consumers: Vec::new(),
            default_filter: Some(Filter::everything()),
        }
    }

    /// An empty value is as good as none.
    pub fn set(&mut self, name: &str, value: Value, problems: &mut Problems) {
        let (value, place) =
            (Value { text: value.text.trim().to_owned(), ..value }, self.place.clone());
        if !value.text.is_empty()
            && let Some(first) = self.values.insert(canonical(name), value)
        {
            problems.add(
                place.error(format_args!("{} is given twice; keep one", excerpt(&first.name))),
            );
        }
    }

    pub fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    /// Gives nothing if the queue has no valid name or topic. Other mistakes leave only their own
    /// setting out.
    pub fn into_queue(self, standard: bool, problems: &mut Problems) -> Option<Queue> {
        let (mut own, consumers) = Reading::of(self, problems);
        let (has_name, has_topic) = (own.has("name"), own.has("topic"));
        let (region, name) = (own.get("region", text), own.get("name", text));
        let stated = own.get("topic", name_of::<TopicName>);
        let name = name.or_else(|| stated.as_ref().map(ToString::to_string));
        let topic = match (&region, &name) {
            _ if has_topic => stated,
            (Some(region), Some(name)) => own.default_topic(&format!("{region}.{name}")),
            (None, Some(name)) => own.default_topic(name),
            (_, None) => None,
        };
        if !has_name && !has_topic {
            own.error("the queue has no name; give it one");
        }
        let (appid, producer) = (own.get("appid", text), own.get("producer", name_of));
        let sequential = own.get("sequential", bool::from_word);
        let message_type = own.get("message_type", Choice::from_word);
        let settings = TopicChange {
            queues: own.get("queues", |text| number(text).and_then(positive)),
            dedup_window: own.get("dedup_window", parse_duration),
            max_age: own.get("max_age", parse_limit),
            max_bytes: own.get("max_size", parse_size),
            quota: own.get("quota", parse_size),
            standard: None,
        };
        own.check(settings.check().and(limits::CONSUMERS.check(consumers.len())));
        if sequential == Some(true) && consumers.is_empty() {
            let message =
                "sequential is a rule for the consumers declared with it, and it has none";
            own.problems.add(own.place.warning(message));
        }
        let place = own.finish("queue");
        let consumers = consumers.into_iter().take(limits::CONSUMERS.max);
        let consumers =
            consumers.filter_map(|entry| entry.into_consumer(topic.as_ref(), sequential, problems));
        let consumers = consumers.collect();
        Some(Queue {
            region,
            name: name?,
            topic: topic?,
            standard,
            appid,
            producer,
            settings,
            message_type,
            consumers,
            place,
        })
    }

    fn into_consumer(
        self,
        topic: Option<&TopicName>,
        sequential: Option<bool>,
        problems: &mut Problems,
    ) -> Option<ConsumerEntry> {
        let default_filter = self.default_filter.clone();
        let (mut own, _) = Reading::of(self, problems);
        let action = own.action();
        let group = own.get("group", name_of::<GroupName>).or_else(|| topic?.as_str().parse().ok());
        let filter = own.filter().or(default_filter);
        let order = match (sequential, own.get("order", OrderBy::from_word)) {
            (Some(true), Some(order)) if order != OrderBy::Sequential => {
                own.error("its queue is sequential, so it can't have an order of its own");
                None
            }
            (Some(true), _) => Some(OrderBy::Sequential),
            (Some(false), order) => order.or(Some(OrderBy::Key)),
            (None, order) => order,
        };
        let settings = GroupChange {
            ladder: own.get("retry", parse_ladder),
            max_retries: own.get("max_retries", number),
            order,
            on_dead: own.get("on_dead", Choice::from_word),
            rate: own.get("rate", number),
            idle_expiry: own.get("idle_expiry", parse_limit),
        };
        own.check(settings.check());
        let count = |text: &str| number(text).and_then(|n| check_count("it", n).map(|()| n));
        let wait =
            |text: &str| parse_limit(text).and_then(|d| limits::check_delay("it", d).map(|()| d));
        let timeout = |text: &str| parse_limit(text).and_then(|d| check_timeout(d).map(|()| d));
        let broadcast = own.get("broadcast", bool::from_word).unwrap_or_default();
        let (concurrency, batch_size) =
            (own.get("concurrency", count), own.get("batch_size", count));
        let (pull_interval, batch_wait) =
            (own.get("pull_interval", wait), own.get("batch_wait", wait));
        let timeout = own.get("timeout", timeout);
        own.check(check_wait(batch_wait.unwrap_or_default(), timeout.unwrap_or(DEFAULT_TIMEOUT)));
        if matches!(action, Some(Action::Command(_)))
            && (batch_size.is_some() || batch_wait.is_some())
        {
            own.problems
                .add(own.place.warning("a command gets one message at a time, not a batch"));
        }
        let place = own.finish("consumer");
        let (group, action) = (group?, action?);
        Some(ConsumerEntry {
            group,
            action,
            filter,
            settings,
            broadcast,
            concurrency,
            timeout,
            pull_interval,
            batch_size,
            batch_wait,
            place,
        })
    }
}

/// An entry whose values are being taken out. What is left at the end is unknown.
struct Reading<'a> {
    place: Place,
    values: BTreeMap<String, Value>,
    known: Vec<&'static str>,
    problems: &'a mut Problems,
}

impl<'a> Reading<'a> {
    fn of(
        Entry { place, values, consumers, .. }: Entry,
        problems: &'a mut Problems,
    ) -> (Self, Vec<Entry>) {
        (Self { place, values, known: Vec::new(), problems }, consumers)
    }

    fn has(&self, name: &str) -> bool {
        self.values.contains_key(name)
    }

    fn get<T>(&mut self, name: &'static str, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
        self.known.push(name);
        let value = self.values.remove(&canonical(name))?;
        self.problems.pass(value.parse(parse))
    }

    fn action(&mut self) -> Option<Action> {
        match ["handler", "class", "command"].into_iter().filter(|name| self.has(name)).count() {
            0 => self.error(
                "the consumer names nothing to run; give it a class, a handler or a command",
            ),
            1 => {}
            _ => {
                self.error("the consumer has more than one of class, handler and command; keep one")
            }
        }
        let handler = self.get("handler", text).or(self.get("class", text));
        self.get("command", text).map(Action::Command).or(handler.map(Action::Handler))
    }

    fn filter(&mut self) -> Option<Filter> {
        if self.has("tags") && self.has("sql") {
            self.error("the consumer has both tags and sql; test TAGS in the sql instead");
        }
        let is_doubtful = |tags: &&Value| {
            tags.text.contains([',', '，', '｜', '#'])
                || (tags.text.contains('|') && !tags.text.contains("||"))
        };
        if let Some(tags) = self.values.get("tags").filter(is_doubtful) {
            let message =
                "only || separates tags, so a comma, a # or a single bar is part of a tag";
            self.problems.add(tags.place.warning(message));
        }
        self.get("tags", tags).or(self.get("sql", Filter::sql))
    }

    fn default_topic(&mut self, name: &str) -> Option<TopicName> {
        let advice = |cause: Error| format!("{}, or give the queue a topic", cause.message());
        self.problems.pass(name_of(name).map_err(|cause| self.place.error(advice(cause))))
    }

    fn check(&mut self, result: Result<()>) {
        result.unwrap_or_else(|refusal| self.error(refusal.message()));
    }

    fn error(&mut self, message: &str) {
        self.problems.add(self.place.error(message));
    }

    fn finish(self, what: &str) -> Place {
        self.values.values().for_each(|value| value.ignore(what, &self.known, self.problems));
        self.place
    }
}

impl Value {
    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Result<T>) -> Result<T, super::Problem> {
        let name = excerpt(&self.name);
        if self.text.contains(char::REPLACEMENT_CHARACTER) {
            return Err(self.place.error(format_args!("{name} {NOT_TEXT}")));
        }
        parse(&self.text)
            .map_err(|cause| self.place.error(format_args!("{name}: {}", cause.message())))
    }

    /// Warns that it is none of the `known` settings.
    pub fn ignore(&self, what: &str, known: &[&str], problems: &mut Problems) {
        let (name, nearest) = (excerpt(&self.name), misspelt(&self.name, known.iter().copied()));
        let hint = nearest.map(|nearest| format!("; the nearest that is known is {nearest}"));
        let message = format!("{name} is not a setting of a {what}, and is ignored");
        problems.add(self.place.warning(message + &hint.unwrap_or_default()));
    }
}

pub(super) const NOT_TEXT: &str = "has bytes that are not in the file's encoding; save it as UTF-8";

fn text(text: &str) -> Result<String> {
    Ok(text.to_owned())
}

/// The refusal repeats the name, so it gets none of what follows a space, as an excerpt doesn't.
fn name_of<T: FromStr<Err = Error>>(text: &str) -> Result<T> {
    text.split_inclusive(char::is_whitespace).next().unwrap_or_default().parse()
}

/// A properties file keeps its quotes, and such a filter would pass every message by.
fn tags(text: &str) -> Result<Filter> {
    match ['"', '\''].iter().any(|quote| text.starts_with(*quote) && text.ends_with(*quote)) {
        true => Err(Error::invalid("the quotes would be part of the tags; remove them")),
        false => text.parse(),
    }
}

fn number<T: FromStr>(text: &str) -> Result<T> {
    let refusal = |_| format!("{} is not a whole number in the range allowed", excerpt(text));
    text.parse().map_err(refusal).map_err(Error::invalid)
}

fn positive(count: u16) -> Result<u16> {
    check_count("it", count.into()).map(|()| count)
}
