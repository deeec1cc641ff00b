//! Topics and groups, as RocketMQ's clients name them.

use std::borrow::Cow;

use yizhan_core::{Error, GroupName, Result, TopicName, operation::Source};

const RETRY: &str = "%RETRY%";
const DEAD: &str = "%DLQ%";

/// How one client's names differ from ours. RocketMQ forbids dots, so `|` stands for one. Most
/// clients put a namespace in their names themselves. For those that send it apart, it goes here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    prefix: String,
}

impl Names {
    /// Those of a client that sends this namespace apart, or none if it is empty.
    pub fn within(namespace: &str) -> Self {
        Self { prefix: if namespace.is_empty() { String::new() } else { format!("{namespace}%") } }
    }

    /// Reads a group's name.
    pub fn group(&self, name: &str) -> Result<GroupName> {
        self.inward(name)?.parse()
    }

    /// Reads the name of a topic that is no group's retry queue or dead letters.
    pub fn topic(&self, name: &str) -> Result<TopicName> {
        self.inward(name)?.parse()
    }

    /// Reads any topic's name.
    pub fn source(&self, name: &str) -> Result<Source> {
        Ok(match (name.strip_prefix(RETRY), name.strip_prefix(DEAD)) {
            (Some(group), _) => Source::Retries(self.group(group)?),
            (_, Some(group)) => Source::DeadLetters(self.group(group)?),
            _ => Source::Topic(self.topic(name)?),
        })
    }

    /// Writes the name of a topic or a group.
    pub fn outward(&self, name: &str) -> String {
        name.strip_prefix(&self.prefix).unwrap_or(name).replace('.', "|")
    }

    /// Writes any topic's name.
    pub fn of_source(&self, source: &Source) -> String {
        match source {
            Source::Topic(topic) => self.outward(topic.as_str()),
            Source::Retries(group) => RETRY.to_owned() + &self.outward(group.as_str()),
            Source::DeadLetters(group) => DEAD.to_owned() + &self.outward(group.as_str()),
        }
    }

    /// A client would not know a name again that it had written with a dot, and would drop its messages.
    fn inward<'a>(&self, name: &'a str) -> Result<Cow<'a, str>> {
        if name.contains('.') {
            return Err(Error::invalid(format!(
                "{name:?} has a dot, which a RocketMQ client writes as |"
            )));
        }
        let is_plain = self.prefix.is_empty() && !name.contains('|');
        Ok(if is_plain {
            name.into()
        } else {
            (self.prefix.clone() + &name.replace('|', ".")).into()
        })
    }
}
