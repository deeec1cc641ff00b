//! Spring Boot's `application.yml` and `.properties`, as programs for Aliyun ONS write them.

mod lookup;
mod names;
mod profiles;
mod properties;
mod sections;
mod yaml;

use std::collections::BTreeSet;

use lookup::Lookup;
use names::*;
use profiles::Configuration;
use sections::Section;
use yizhan_core::Error;

use super::{
    Broker, Problem, Secret, Source,
    entry::{Entry, Value},
    files::Declared,
    problem::{Problems, excerpt, misspelt},
    settings::{PROFILES, Settings, canonical},
};

pub(super) const DEFAULT_ROOT: &str = "aliyun";

struct Reader<'a> {
    lookup: &'a Lookup<'a>,
    section: &'a Section,
    problems: &'a mut Problems,
}

pub(super) fn read(
    source: &Source,
    root: &str,
    settings: &Settings,
    problems: &mut Problems,
) -> Result<Declared, Problem> {
    let prefix = canonical(root.trim_matches('.')) + ".";
    let Configuration { lookup, overlays, inactive } =
        Configuration::load(source, &prefix, settings, problems)?;
    let mut declared = Declared { overlays, ..Declared::default() };
    let sections = sections::find(&lookup, &prefix);
    if sections.is_empty() {
        return Err(source.place().error(nothing_found(&lookup, root, &inactive)));
    }
    for section in &sections {
        let mut reader = Reader { lookup: &lookup, section, problems };
        declared.queues.extend(reader.queue());
        declared.brokers.push((reader.broker(), section.place.clone()));
    }
    warn_of_unused(&lookup, &prefix, &sections, problems);
    Ok(declared)
}

/// Whether they are `application-PROFILE.yml` and `application.yml`, or the like, in one folder.
pub(super) fn is_profile_of(file: &Source, base: &Source) -> bool {
    let stem = |source: &Source| {
        let is_spring = matches!(source.extension().as_str(), "yml" | "yaml" | "properties");
        Some(source.path.file_stem()?.to_str()?.to_owned())
            .filter(|_| is_spring && source.built_in.is_none())
    };
    stem(file).is_some_and(|stem| stem.starts_with("application-"))
        && stem(base).is_some_and(|stem| stem == "application")
        && file.path.parent() == base.path.parent()
}

/// A queue that is indented wrongly, or a setting that is misspelt, would otherwise just be missing.
fn warn_of_unused(lookup: &Lookup, root: &str, sections: &[Section], problems: &mut Problems) {
    let whole = BTreeSet::from_iter(sections.iter().filter(|s| s.is_whole).map(|s| &s.prefix[..]));
    let around = BTreeSet::from_iter(sections.iter().flat_map(|section| levels(&section.prefix)));
    for (rest, value) in lookup.starting_with(root) {
        let path = format!(
            "{root}{}",
            rest.rsplit_once(".[").filter(|_| rest.ends_with(']')).map_or(rest, |(list, _)| list)
        );
        let (parent, key) = path.split_at(path.rfind('.').map_or(0, |dot| dot + 1));
        let value = Value {
            name: value
                .name
                .rsplit('.')
                .find(|key| !key.starts_with('['))
                .unwrap_or_default()
                .to_owned(),
            ..value.clone()
        };
        let is_one_of =
            |names: &[Names]| misspelt(key, names.iter().map(|names| names[0])).is_some();
        if lookup.was_sought(&path) {
            continue;
        } else if levels(&path).any(|level| whole.contains(level)) {
            if !ALL.iter().copied().flatten().any(|name| name.eq_ignore_ascii_case(key)) {
                value.ignore("queue", &ALL.map(|names| names[0]), problems);
            }
        } else if is_one_of(&TELLING) || (around.contains(parent) && TAGS.contains(&key)) {
            let message = "belongs to no queue, and is ignored; check its spelling and indentation";
            problems.add(value.place.warning(format_args!("{} {message}", excerpt(&value.name))));
        }
    }
}

/// The sections around a path, from the nearest outwards.
fn levels(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('.').map(|(dot, _)| &path[..=dot])
}

fn nothing_found(lookup: &Lookup, root: &str, inactive: &BTreeSet<String>) -> String {
    let mut message = format!("no queue is declared under {root}, as with {root}.queue.NAME.topic");
    if let Some((_, topic)) = lookup.starting_with("").find(|(path, _)| path.ends_with(".topic")) {
        let (path, place) = (excerpt(&topic.name), &topic.place);
        message += &format!("; {place} has {path}, so name its root, or give it a groupId");
    }
    if !inactive.is_empty() {
        let profiles = Vec::from_iter(inactive.iter().take(10).map(String::as_str)).join(", ");
        message += &format!("; {PROFILES} leaves out the documents for {profiles}");
    }
    message
}

impl Reader<'_> {
    fn queue(&mut self) -> Option<Entry> {
        let Section { name, place, prefix, .. } = self.section;
        if self.lookup.find(prefix, TOPIC).is_none_or(|topic| topic.text.trim().is_empty()) {
            let message =
                format!("the queue {} has no topic; check its indentation", excerpt(name));
            self.problems.add(place.error(message));
            return None;
        }
        let topic = self.own(TOPIC)?;
        if topic.text.is_empty() {
            self.problems.add(topic.place.error(format_args!("{} is empty", topic.name)));
            return None;
        }
        // An item of a list has no key to be known by.
        let name = match name.starts_with('[') {
            true => self.own(NAME).unwrap_or(topic.clone()),
            false => Value { text: name.clone(), ..topic.clone() },
        };
        let ids = [PRODUCER, CONSUMER, GROUP];
        let shared = ids.map(|id| self.nearest(id));
        let has_own_id = ids.iter().any(|id| self.lookup.find(prefix, id).is_some());
        let [producer, consumer, both] = std::array::from_fn(|at| {
            let id = if has_own_id {
                self.own(ids[at])
            } else {
                self.resolved(shared[at].clone()?, ids[at])
            };
            id.filter(|id| !id.text.is_empty())
        });
        let producer = producer.or(both.clone()).filter(|_| !self.section.is_for("consumer"));
        let consumer = consumer.or(both).filter(|_| !self.section.is_for("producer"));
        let mut queue = Entry::new(place.clone());
        queue.consumers.extend(consumer.map(|group| self.consumer(group, &name)));
        for (key, value) in [("name", Some(name)), ("topic", Some(topic)), ("producer", producer)] {
            value.into_iter().for_each(|value| queue.set(key, value, self.problems));
        }
        Some(queue)
    }

    fn consumer(&mut self, group: Value, queue: &Value) -> Entry {
        let is = |value: &Value, word: &str| value.text.eq_ignore_ascii_case(word);
        let is_sql = self.own(FILTER_TYPE).is_some_and(|kind| is(&kind, "SQL92"));
        // A command's placeholders are its shell's to fill in.
        let command = self.lookup.find(&self.section.prefix, COMMAND);
        let handler = self.own(HANDLER).or(command.is_none().then(|| queue.clone()));
        let in_minutes = |value: Value| match value.text.parse::<f64>() {
            Ok(_) => Value { text: value.text + "m", ..value },
            Err(_) => value,
        };
        let is_broadcast = |text: &str| match text.to_ascii_uppercase().as_str() {
            "BROADCASTING" => Ok(true),
            "CLUSTERING" | "" => Ok(false),
            _ => Err(Error::invalid("write BROADCASTING or CLUSTERING")),
        };
        let broadcast = self.inherited(MODEL).and_then(|model| {
            let text = self.problems.pass(model.parse(is_broadcast))?.to_string();
            Some(Value { text, ..model })
        });
        let mut consumer = Entry::new(group.place.clone());
        // Such a program often has its tags in its code, and the file must not undo them.
        consumer.default_filter = None;
        let values = [
            ("group", Some(group)),
            ("handler", handler),
            ("command", command),
            (if is_sql { "sql" } else { "tags" }, self.own(TAGS)),
            ("concurrency", self.inherited(THREADS)),
            // To RocketMQ, -1 means the default.
            ("max_retries", self.inherited(RETRIES).filter(|retries| !is(retries, "-1"))),
            ("timeout", self.inherited(TIMEOUT).map(in_minutes)),
            ("batch_size", self.inherited(BATCH_SIZE)),
            ("broadcast", broadcast),
        ];
        for (key, value) in values {
            value.into_iter().for_each(|value| consumer.set(key, value, self.problems));
        }
        consumer
    }

    fn broker(&mut self) -> Broker {
        let [address, access_key, secret_key] = [ADDRESS, ACCESS_KEY, SECRET_KEY]
            .map(|names| self.inherited(names).filter(|value| !value.text.is_empty()));
        Broker {
            url: address.and_then(|address| self.problems.pass(address.parse(Broker::url_of))),
            access_key: access_key.map(|value| Secret::from(value.text)),
            secret_key: secret_key.map(|value| Secret::from(value.text)),
        }
    }

    fn own(&mut self, names: Names) -> Option<Value> {
        self.resolved(self.lookup.find(&self.section.prefix, names)?, names)
    }

    /// From the queue's own section, or else from the nearest one around it.
    fn inherited(&mut self, names: Names) -> Option<Value> {
        self.resolved(self.nearest(names)?, names)
    }

    /// It looks at every level, so that a value which is only overridden is not taken for a stray.
    fn nearest(&self, names: Names) -> Option<Value> {
        let prefix = &self.section.prefix[..];
        let found = [prefix]
            .into_iter()
            .chain(levels(prefix))
            .filter_map(|prefix| self.lookup.find(prefix, names));
        found.reduce(|nearest, _| nearest)
    }

    fn resolved(&mut self, value: Value, names: Names) -> Option<Value> {
        self.problems
            .pass(self.lookup.resolve(value, [ADDRESS, ACCESS_KEY, SECRET_KEY].contains(&names)))
    }
}
